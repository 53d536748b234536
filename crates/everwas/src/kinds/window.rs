//! `INCREMENTAL_BY_INGEST_WINDOW`: each range of time belongs to the newest batch whose window
//! reaches back to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::batches::BatchStats;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_rules::windows::WindowRules;
use everwas_table::{Deletions, Draft, Role, Written};
use parking_lot::Mutex;

use super::{file_group, remove_times};
use crate::attempt::context::{RunContext, listed};
use crate::backend::local::batches::BatchSource;
use crate::discovery::plan::BatchPlan;
use crate::report::{Counts, TimeRange};
use crate::run::Outcome;

type Owners = BTreeMap<Time, RangeInclusive<Time>>;

/// Which rows of a batch count.
pub(crate) struct BatchWindow {
    pub batch: Time,
    /// Where its window starts.
    pub start: Time,
    /// The same, but for a full first batch.
    pub earliest: Time,
    pub owned: Option<RangeInclusive<Time>>,
}

/// What loading some batches found and wrote.
#[derive(Default)]
pub(crate) struct WindowLoad {
    pub batch_stats: Vec<(Time, BatchStats)>,
    /// By batch.
    pub added: Vec<u64>,
    /// The days that have rows in a batch that a later one overwrites.
    pub overwritten: BTreeSet<Time>,
    pub filled: BTreeSet<Time>,
    pub early_rows: u64,
    pub null_rows: u64,
    pub written: Written,
}

pub(crate) fn apply(
    source: BatchSource<'_>,
    rules: WindowRules,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let context = source.context;
    let column = context
        .bound
        .row_time
        .ok_or("a window needs a time column")
        .or_bug()?;
    let grain = times::grain(context.bound.data.field(column).data_type()).unwrap_or_default();
    let is_dated = context.bound.ingest.is_some_and(|ingest| {
        times::grain(context.bound.data.field(ingest).data_type()) == Some(Grain::Date)
    });
    let rules = if is_dated {
        rules.for_dated_batches()
    } else {
        rules
    };
    let mut starts: BTreeMap<_, _> = draft
        .state
        .contents
        .batches
        .iter()
        .map(|(time, record)| (*time, record.start))
        .collect();
    let before = rules.owners(&starts);
    starts.retain(|time, _| !plan.redo.contains(time));
    starts.extend(new_starts(source, rules, column, grain, &plan.apply)?);
    let after = rules.owners(&starts);

    // When a later batch is taken back, an older one owns more than it did, and its rows for that
    // are in the source alone.
    let has_gained = |time: &Time| {
        before
            .get(time)
            .is_none_or(|old| after[time].start() < old.start() || after[time].end() > old.end())
    };
    let gainers = after
        .keys()
        .copied()
        .filter(|time| plan.apply.binary_search(time).is_err() && has_gained(time));
    let (refilled, lost): (Vec<_>, Vec<_>) = gainers.partition(|time| plan.is_intact(*time));
    if !lost.is_empty() {
        context.warn(format!(
            "the batch of {} now owns days that it had lost to later batches, but the source no \
             longer has it as it was, so they are empty; `everwas undo` can go back to before \
             they were overwritten",
            listed(&lost)
        ));
    }
    let times: Vec<_> = plan
        .apply
        .iter()
        .copied()
        .chain(refilled)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let cleared = cleared(&before, &after, &times);
    let had_rows = Mutex::new(BTreeSet::new());
    let removed = remove_times(context, column, &cleared, draft, |day| {
        _ = had_rows.lock().insert(day)
    })?;

    let full = starts.keys().next().filter(|_| rules.first_batch_is_full);
    let window = |batch: &Time| {
        let start = rules.start(*batch, grain);
        let earliest = if Some(batch) == full {
            Time::MIN.plus_micros(1)
        } else {
            start
        };
        BatchWindow {
            batch: *batch,
            start,
            earliest,
            owned: after.get(batch).cloned(),
        }
    };
    let windows: Vec<_> = times.iter().map(window).collect();
    let loaded = match context.spark() {
        Some(spark) => spark.load_windows(source, column, &windows, draft)?,
        None => load_here(source, column, &windows, draft)?,
    };
    warn_of_losses(context, column, &loaded, had_rows.into_inner(), &cleared);
    warn_of_gaps(context, rules, grain, &starts, plan);
    draft.apply(Deletions::default(), loaded.written)?;

    let counts = loaded
        .added
        .into_iter()
        .map(|added| Counts::default().with_added(added));
    let mut outcome = Outcome::new(loaded.batch_stats, counts);
    outcome.counts.removed = removed;
    for (time, applied) in &mut outcome.batches {
        applied.start = starts[time];
        applied.supplied = after.get(time).map(time_range);
    }
    Ok(outcome)
}

/// Where each of these batches starts.
fn new_starts(
    source: BatchSource<'_>,
    rules: WindowRules,
    column: usize,
    grain: Grain,
    batches: &[Time],
) -> Result<Vec<(Time, Option<Time>)>> {
    if !rules.start_at_first_row {
        return Ok(batches
            .iter()
            .map(|time| (*time, Some(rules.start(*time, grain))))
            .collect());
    }
    if let Some(spark) = source.context.spark() {
        let starts: Vec<_> = batches
            .iter()
            .map(|time| (*time, rules.start(*time, grain)))
            .collect();
        return spark.first_rows(source, column, &starts);
    }
    let firsts: Mutex<Vec<_>> = Mutex::new(batches.iter().map(|time| (*time, None)).collect());
    source
        .reader(batches.iter().copied())
        .read_all(|number, batch| {
            let start = rules.start(batches[number], grain);
            let first = times::micros(batch.column(column))?
                .iter()
                .copied()
                .map(Time::from_micros)
                .filter(|time| *time >= start)
                .min();
            let (_, known) = &mut firsts.lock()[number];
            *known = first.into_iter().chain(*known).min();
            Ok(())
        })?;
    Ok(firsts.into_inner())
}

/// All of time, but for what a batch that is not `loaded` owned before and still owns.
fn cleared(before: &Owners, after: &Owners, loaded: &[Time]) -> Vec<RangeInclusive<Time>> {
    let kept = after
        .iter()
        .filter(|(time, _)| loaded.binary_search(time).is_err())
        .filter_map(|(time, new)| {
            let old = before.get(time)?;
            Some(*old.start().max(new.start())..=*old.end().min(new.end()))
                .filter(|both| !both.is_empty())
        });
    let mut cleared = Vec::new();
    let mut next = Time::MIN;
    for kept in kept {
        cleared.extend((next < *kept.start()).then(|| next..=kept.start().plus_micros(-1)));
        next = kept.end().plus_micros(1);
    }
    cleared.extend((next < Time::MAX).then_some(next..=Time::MAX));
    cleared
}

fn time_range(range: &RangeInclusive<Time>) -> TimeRange {
    TimeRange {
        from: Some(*range.start()).filter(|from| *from != Time::MIN),
        to: Some(range.end().plus_micros(1)).filter(|to| *to != Time::MAX),
    }
}

fn warn_of_gaps(
    context: &RunContext<'_>,
    rules: WindowRules,
    grain: Grain,
    starts: &BTreeMap<Time, Option<Time>>,
    plan: &BatchPlan,
) {
    let is_new = |time: &Time| plan.apply.binary_search(time).is_ok();
    let neighbours = starts
        .keys()
        .zip(starts.keys().skip(1))
        .filter(|(earlier, later)| is_new(earlier) || is_new(later));
    let gaps = neighbours.filter_map(|(earlier, later)| rules.gap(*earlier, *later, grain));
    let gaps = listed(gaps.map(|gap| time_range(&(*gap.start()..=grain.last_instant(*gap.end())))));
    if !gaps.is_empty() {
        context.warn(format!(
            "no batch's window covers {gaps}; a batch that arrives late for that time will be put \
             in its place"
        ));
    }
}

/// Warns of the rows that were ignored, and of the days that `had_rows` in the table or in a batch
/// and now have none.
fn warn_of_losses(
    context: &RunContext<'_>,
    column: usize,
    loaded: &WindowLoad,
    mut had_rows: BTreeSet<Time>,
    cleared: &[RangeInclusive<Time>],
) {
    let name = context.bound.data.field(column).name();
    context.warn_of_rows(
        loaded.early_rows,
        format_args!("ignored, because `{name}` is before the start of the batch's window"),
    );
    context.warn_of_rows(
        loaded.null_rows,
        format_args!("ignored, because `{name}` is NULL"),
    );
    let is_cleared = |day: &&Time| {
        cleared
            .iter()
            .any(|range| range.contains(day) && range.contains(&Grain::Date.last_instant(**day)))
    };
    had_rows.extend(&loaded.overwritten);
    let emptied = listed(
        had_rows
            .difference(&loaded.filled)
            .filter(is_cleared)
            .map(|day| day.day_text()),
    );
    if !emptied.is_empty() {
        context.warn(format!(
            "{emptied} had rows and is now empty, because the batch that owns it has none for it"
        ));
    }
}

/// Writes the rows that their batch owns, each day to its own files.
fn load_here(
    source: BatchSource<'_>,
    column: usize,
    windows: &[BatchWindow],
    draft: &Draft<'_>,
) -> Result<WindowLoad> {
    let reader = source.reader(windows.iter().map(|window| window.batch));
    let sink = source.context.sink(draft);
    let loaded = Mutex::new(WindowLoad {
        added: vec![0; windows.len()],
        ..WindowLoad::default()
    });
    reader.read_all(|number, batch| {
        let BatchWindow {
            start,
            earliest,
            ref owned,
            ..
        } = windows[number];
        let micros = times::micros(batch.column(column))?;
        let nulls = batch.column(column).null_count();
        let is_owned = |time: Time| {
            time >= earliest && owned.as_ref().is_some_and(|owned| owned.contains(&time))
        };
        let early = micros
            .iter()
            .filter(|time| **time < earliest.micros())
            .count()
            - nulls;

        let mut days = [BTreeSet::new(), BTreeSet::new()];
        let mut last = [None; 16];
        for time in micros
            .iter()
            .map(|time| Time::from_micros(*time))
            .filter(|time| *time >= earliest)
        {
            // A batch has few days, so this remembers nearly all that are in the sets already.
            let seen = (time.micros().div_euclid(DAY), is_owned(time));
            if last[usize::from(seen.0.to_le_bytes()[0] % 16)].replace(seen) != Some(seen) {
                days[usize::from(seen.1)].insert(time.start_of_day());
            }
        }

        // A full first batch reaches back years that no later batch overwrites.
        let group = |time: Time| file_group(time.micros().div_euclid(DAY), time < start);
        let parts = rows::split(&batch, |row| {
            Some(Time::from_micros(micros[row]))
                .filter(|time| is_owned(*time))
                .map(group)
        })?;
        parts.iter().try_for_each(|(group, part)| {
            source.context.bound.store(&sink, Role::Rows, *group, part)
        })?;

        let [overwritten, filled] = days;
        let loaded = &mut *loaded.lock();
        loaded.added[number] += parts
            .iter()
            .map(|(_, part)| part.num_rows() as u64)
            .sum::<u64>();
        loaded.overwritten.extend(overwritten);
        loaded.filled.extend(filled);
        loaded.null_rows += nulls as u64;
        loaded.early_rows += early as u64;
        Ok(())
    })?;
    Ok(WindowLoad {
        written: sink.finish()?,
        batch_stats: reader.finish(source.batch_files)?,
        ..loaded.into_inner()
    })
}
