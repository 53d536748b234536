//! `INCREMENTAL_BY_INGEST_WINDOW`: each range of time belongs to the newest batch whose window
//! reaches back to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::warning::WarningCode;
use everwas_rules::time::{Grain, Time};
use everwas_rules::windows::WindowRules;
use everwas_table::{Deletions, Draft};

use super::guards;
use super::guards::windows::{Replay, Starts};
use super::remove::remove_times;
use super::work::Work;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::{BatchWindow, WindowLoad};
use crate::discovery::plan::BatchPlan;
use crate::report::{Counts, TimeRange};
use crate::words::{listed, shell_word};

/// The times that each batch owns, by the time of the batch.
type Owners = BTreeMap<Time, RangeInclusive<Time>>;

/// The start that each batch was applied with, by the time of the batch.
type Recorded = BTreeMap<Time, Option<Time>>;

pub(super) fn apply(
    work: Work<'_>,
    rules: WindowRules,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let Work {
        backend,
        context,
        source,
        plan,
    } = work;
    if plan.is_empty() {
        return Ok(Outcome::default());
    }
    let grain_of = |column: usize| times::grain(context.bound.data.field(column).data_type());
    let column = context
        .bound
        .row_time
        .ok_or("a window needs a time column")
        .or_bug()?;
    let grain = grain_of(column).unwrap_or_default();
    let is_dated = context.bound.ingest.and_then(grain_of) == Some(Grain::Date);
    let rules = if is_dated {
        rules.for_dated_batches()
    } else {
        rules
    };

    let records = draft.state.contents.batches.iter();
    let old_starts: Recorded = records
        .map(|(time, record)| (*time, record.start))
        .collect();
    let starts = new_starts(work, rules, column, grain, old_starts.clone())?;
    let before = rules.owners(&old_starts);
    let after = rules.owners(&starts);
    let field = &context.bound.data.fields()[column];
    let replay = Replay::new(
        work,
        field,
        effective(rules, &old_starts),
        effective(rules, &starts),
    );

    let times = batches_to_load(work, &before, &after)?;
    let cleared = cleared(&before, &after, &times);
    let files = draft.files.clone();
    let removed = remove_times(work, column, &cleared, draft)?;
    let stored = replay.stored_rows(work, &files, removed.rows, draft)?;

    let full_batch = starts.keys().next().filter(|_| rules.first_batch_is_full);
    let window = |batch: &Time| {
        let start = rules.start(*batch, grain);
        let earliest = if Some(batch) == full_batch {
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
    let loaded = backend.load_windows(source, column, &windows, &replay.cuts, draft)?;
    let replaced = replay.judge(work, stored, &loaded.delivered, draft)?;
    warn_of_losses(context, column, &loaded, removed.days, &cleared);
    warn_of_gaps(context, rules, grain, &starts, plan);
    draft.apply(Deletions::default(), loaded.written)?;

    let counts = loaded
        .added
        .into_iter()
        .map(|added| Counts::default().with_added(added));
    let mut outcome = Outcome::new(loaded.batch_stats, counts);
    outcome.counts.removed = removed.rows;
    // A late first batch takes the place of the full one, whose older rows all go.
    if full_batch.is_some_and(|full| old_starts.keys().next().is_some_and(|old| full < old)) {
        guards::check_repair(work, outcome.total())?;
    }

    let records = &mut draft.state.contents.batches;
    for (time, rows) in &replaced {
        if let Some(record) = records.get_mut(time) {
            record.replaced = Some(*rows);
        }
    }
    for (time, applied) in &mut outcome.batches {
        applied.start = starts[time];
        applied.replaced = replaced
            .get(time)
            .copied()
            .or_else(|| records.get(time)?.replaced);
        applied.supplied = after.get(time).map(time_range);
    }
    Ok(outcome)
}

/// The `starts` as they will be after the run.
fn new_starts(
    work: Work<'_>,
    rules: WindowRules,
    column: usize,
    grain: Grain,
    mut starts: Recorded,
) -> AttemptResult<Recorded> {
    starts.retain(|time, _| !work.plan.redo.contains(time));
    let planned = work
        .plan
        .apply
        .iter()
        .map(|time| (*time, rules.start(*time, grain)));
    if rules.start_at_first_row {
        let planned: Vec<_> = planned.collect();
        starts.extend(work.backend.first_rows(work.source, column, &planned)?);
    } else {
        starts.extend(planned.map(|(time, start)| (time, Some(start))));
    }
    Ok(starts)
}

/// The time from which each batch replaces rows. One with no start replaces none.
fn effective(rules: WindowRules, recorded: &Recorded) -> Starts {
    let mut starts: Starts = recorded
        .iter()
        .filter_map(|(time, start)| Some((*time, (*start)?)))
        .collect();
    if let Some(first) = recorded.keys().next()
        && rules.first_batch_is_full
    {
        starts.insert(*first, Time::MIN);
    }
    starts
}

/// The planned batches, and the older ones that now own more than they did. That happens when a
/// later batch is taken back, and their rows for those times are in the source alone.
fn batches_to_load(work: Work<'_>, before: &Owners, after: &Owners) -> Result<Vec<Time>> {
    let mut times = work.plan.apply.clone();
    let mut lost = Vec::new();
    for (time, owned) in after {
        let has_gained = before
            .get(time)
            .is_none_or(|old| owned.start() < old.start() || owned.end() > old.end());
        if !has_gained || work.plan.apply.binary_search(time).is_ok() {
            continue;
        }
        if work.plan.is_intact(*time) {
            times.push(*time);
        } else {
            lost.push(*time);
        }
    }
    if !lost.is_empty() && !work.context.options.allow_missing {
        let from = work.plan.redo.first().or(work.plan.apply.first());
        let restate = format!(
            "everwas restate {} --from '{}' --allow-missing",
            shell_word(&work.context.model.name),
            from.ok_or("the plan is empty").or_bug()?
        );
        return Err(Error::refused(format!(
            "the batch of {} would get back days that later batches had overwritten, but the \
             source no longer has it as it was",
            listed(lost)
        ))
        .with_hint(format!(
            "put that batch back, `everwas undo` to before the days were overwritten, or leave \
             them empty with `{restate}`"
        )));
    }
    times.sort_unstable();
    Ok(times)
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
        if next < *kept.start() {
            cleared.push(next..=kept.start().plus_micros(-1));
        }
        next = kept.end().plus_micros(1);
    }
    if next < Time::MAX {
        cleared.push(next..=Time::MAX);
    }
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
    starts: &Recorded,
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
        context.warn(
            WarningCode::WindowGap,
            format!(
                "no batch's window covers {gaps}; a batch that arrives late for that time will be \
                 put in its place"
            ),
        );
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
        WarningCode::BeforeWindow,
        loaded.early_rows,
        format_args!("ignored, because `{name}` is before the start of the batch's window"),
    );
    context.warn_of_rows(
        WarningCode::NullTime,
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
        context.warn(
            WarningCode::DayEmptied,
            format!(
                "{emptied} had rows and is now empty, because the batch that owns it has none for \
                 it"
            ),
        );
    }
}
