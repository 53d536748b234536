//! The kinds that keep no history: each batch overwrites some part of the table, or none.

pub(crate) mod snapshots;
pub(crate) mod time_range;
pub(crate) mod window;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::batches::Drift;
use everwas_rules::guards;
use everwas_rules::model::Kind;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Deletions, Draft, Role, Written};
use rayon::prelude::*;

use crate::attempt::context::{RunContext, counted, listed};
use crate::backend::local::batches::BatchSource;
use crate::backend::local::upsert;
use crate::discovery::plan::BatchPlan;
use crate::report::Counts;
use crate::run::Outcome;

/// Days that no later batch will overwrite share files, this many to one.
pub(crate) const OLD_DAYS_PER_FILE: i64 = 64;

/// The group of files that a day's rows go to. Days count from 1970.
fn file_group(day: i64, is_old: bool) -> i64 {
    if is_old {
        i64::MIN / 2 + day.div_euclid(OLD_DAYS_PER_FILE)
    } else {
        day
    }
}

pub(crate) fn apply(
    source: BatchSource<'_>,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let context = source.context;
    let outcome = match &context.model.kind {
        Kind::Full if context.bound.ingest.is_some() => keep_newest(source, plan, draft)?,
        Kind::Full => replace(source, plan, draft)?,
        _ if plan.apply.is_empty() && plan.redo.is_empty() => Outcome::default(),
        Kind::Append => append(source, plan, draft)?,
        Kind::TimeRange {
            time_column,
            format,
        } => time_range::apply(source, time_column, format, plan, draft)?,
        Kind::Window { rules, .. } => window::apply(source, *rules, plan, draft)?,
        _ => upsert::apply(source, plan, draft)?,
    };
    let Counts { added, removed, .. } = outcome.total();
    if context.model.ingest_column.is_some()
        && !context.engine.options.force
        && guards::removes_too_many(added, removed)
    {
        let batches = if plan.apply.is_empty() {
            String::new()
        } else {
            format!(", for the batches of {}", listed(&plan.apply))
        };
        return Err(Error::refused(format!(
            "the run would remove {} and add only {added}{batches}",
            counted(removed, "row")
        ))
        .with_hint("if the delivery is complete, pass `--force`"));
    }
    Ok(outcome)
}

/// `FULL` without an ingest column. The table's one record of a batch is of the rows that it holds.
fn replace(source: BatchSource<'_>, plan: &BatchPlan, draft: &mut Draft<'_>) -> Result<Outcome> {
    let base = draft.base;
    let before = draft.live_rows();
    draft.files.clear();
    let mut outcome = add_batches(source, plan.apply.iter().copied(), |_| true, draft)?;
    let held = base
        .state
        .contents
        .batches
        .values()
        .map(|record| &record.applied);
    let is_repeat =
        draft.schema == base.schema && held.eq(outcome.batches.values().map(|batch| &batch.stats));
    if is_repeat && !base.has_foreign_changes()? {
        draft.files.clone_from(&base.files);
        return Ok(Outcome {
            counts: Counts::default().with_unchanged(before),
            ..Outcome::default()
        });
    }
    if before > 0 && draft.files.is_empty() {
        source.context.warn(
            "the query gave no rows, which leaves the table empty; once that is committed, \
             `everwas undo` brings its rows back"
                .to_owned(),
        );
    }
    outcome.counts.removed = before;
    Ok(outcome)
}

/// `FULL` with an ingest column: the table is the newest batch.
fn keep_newest(
    source: BatchSource<'_>,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let applied = || draft.state.contents.batches.keys().copied();
    let newest = applied()
        .filter(|time| !plan.redo.contains(time))
        .chain(plan.apply.iter().copied())
        .max();
    let is_waiting = newest.is_some_and(|newest| plan.apply.contains(&newest));
    if !is_waiting && newest == applied().next_back() {
        // The rows stay, and so must their columns.
        if !draft.files.is_empty() {
            draft.schema = draft.base.schema.clone();
        }
        return add_batches(source, plan.apply.iter().copied(), |_| false, draft);
    }
    if let Some(lost) = newest.filter(|time| !is_waiting && !plan.is_intact(*time)) {
        return Err(Error::refused(format!(
            "the table would go back to the batch of {lost}, which the source no longer has as it \
             was"
        ))
        .with_hint("put that batch back, or use `everwas undo`"));
    }
    let removed = draft.live_rows();
    draft.files.clear();
    let mut outcome = add_batches(
        source,
        plan.apply.iter().copied().chain(newest),
        |time| Some(time) == newest,
        draft,
    )?;
    outcome.counts.removed = removed;
    Ok(outcome)
}

fn append(source: BatchSource<'_>, plan: &BatchPlan, draft: &mut Draft<'_>) -> Result<Outcome> {
    let redone: Vec<_> = plan.redo.iter().map(|time| *time..=*time).collect();
    let removed = source.context.bound.ingest.map_or(Ok(0), |column| {
        remove_times(source.context, column, &redone, draft, |_| {})
    })?;
    let mut outcome = add_batches(source, plan.apply.iter().copied(), |_| true, draft)?;
    outcome.counts.removed = removed;
    Ok(outcome)
}

/// Reads these batches, and adds the rows of those that `is_kept`.
fn add_batches(
    source: BatchSource<'_>,
    times: impl Iterator<Item = Time>,
    is_kept: impl Fn(Time) -> bool + Sync,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let reader = source.reader(times);
    let (batch_stats, written) = if let Some(spark) = source.context.spark() {
        let kept: Vec<_> = reader
            .times
            .iter()
            .copied()
            .filter(|time| is_kept(*time))
            .collect();
        spark.add_batches(source, &reader.times, &kept, draft)?
    } else {
        let sink = source.context.sink(draft);
        reader.read_all(|number, rows| {
            if is_kept(reader.times[number]) {
                source.context.bound.store(&sink, Role::Rows, 0, &rows)
            } else {
                Ok(())
            }
        })?;
        (reader.finish(source.batch_files)?, sink.finish()?)
    };
    draft.apply(Deletions::default(), written)?;
    let counts: Vec<_> = batch_stats
        .iter()
        .map(|(time, stats)| {
            Counts::default().with_added(if is_kept(*time) { stats.rows } else { 0 })
        })
        .collect();
    Ok(Outcome::new(batch_stats, counts))
}

/// Takes out the rows whose time `column` is in one of `ranges`, which rise and do not overlap, and
/// returns how many. `removed` hears the days that lose rows. A file that lies inside one range and
/// one day is dropped unread.
fn remove_times(
    context: &RunContext<'_>,
    column: usize,
    ranges: &[RangeInclusive<Time>],
    draft: &mut Draft<'_>,
    removed: impl Fn(Time) + Sync,
) -> Result<u64> {
    let store = draft.store();
    let name = context.bound.data.field(column).name();
    let before = draft.live_rows();
    let first_reaching =
        |time: Time| ranges.get(ranges.partition_point(|range| *range.end() < time));
    draft.files.retain(|file| {
        let (first, last) = file.time_range(name).into_inner();
        let is_inside = first.start_of_day() == last.start_of_day()
            && first_reaching(first)
                .is_some_and(|range| range.contains(&first) && range.contains(&last));
        if is_inside {
            removed(first.start_of_day());
        }
        !is_inside
    });

    let is_reached = |file: &&DataFile| {
        let (first, last) = file.time_range(name).into_inner();
        first_reaching(first).is_some_and(|range| *range.start() <= last)
    };
    let reached: Vec<_> = draft.files.iter().filter(is_reached).collect();
    if let Some(spark) = context.spark() {
        let (deletions, days) = spark.find_times(column, ranges, draft, &reached)?;
        days.into_iter().for_each(removed);
        draft.apply(deletions, Written::default())?;
        return Ok(before - draft.live_rows());
    }
    let deletions = Deletions::default();
    let schema = context.bound.data.project(&[column]).or_bug()?.into();
    reached.par_iter().try_for_each(|file| {
        file.open(store)?.read(&schema, file.live(store)?, |chunk| {
            let micros = times::micros(chunk.batch.column(0))?;
            let rows = micros
                .iter()
                .map(|micros| Time::from_micros(*micros))
                .zip(&chunk.positions);
            let to_delete: Vec<_> = rows
                .filter(|(time, _)| first_reaching(*time).is_some_and(|range| range.contains(time)))
                .collect();
            to_delete
                .chunk_by(|a, b| a.0.start_of_day() == b.0.start_of_day())
                .for_each(|same| removed(same[0].0.start_of_day()));
            deletions.add(file, to_delete.iter().map(|(_, position)| **position));
            Ok(())
        })
    })?;
    draft.apply(deletions, Written::default())?;
    Ok(before - draft.live_rows())
}

impl BatchPlan {
    /// Whether the source still has an applied batch as it was.
    pub(crate) fn is_intact(&self, time: Time) -> bool {
        self.backlog.0.get(&time) == Some(&Some(Drift::Same))
    }
}

/// A count that many threads add to.
pub(crate) fn add(count: &AtomicU64, more: usize) {
    count.fetch_add(more as u64, Ordering::Relaxed);
}
