//! `INCREMENTAL_BY_INGEST_WINDOW`: each range of time belongs to the newest batch whose window
//! reaches back to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use everwas_core::error::OrBug;
use everwas_core::rows::times;
use everwas_core::warning::WarningCode;
use everwas_rules::time::{Grain, Time};
use everwas_rules::windows::WindowRules;
use everwas_table::{Deletions, Draft};

use super::remove::remove_times;
use super::work::Work;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::{BatchWindow, WindowLoad};
use crate::discovery::plan::BatchPlan;
use crate::report::{Counts, TimeRange};
use crate::words::listed;

/// The times that each batch owns, by the time of the batch.
type Owners = BTreeMap<Time, RangeInclusive<Time>>;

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
    let mut starts: BTreeMap<_, _> = records
        .map(|(time, record)| (*time, record.start))
        .collect();
    let before = rules.owners(&starts);
    starts.retain(|time, _| !plan.redo.contains(time));
    let new_starts: Vec<_> = plan
        .apply
        .iter()
        .map(|time| (*time, rules.start(*time, grain)))
        .collect();
    if rules.start_at_first_row {
        starts.extend(backend.first_rows(source, column, &new_starts)?);
    } else {
        starts.extend(
            new_starts
                .into_iter()
                .map(|(time, start)| (time, Some(start))),
        );
    }
    let after = rules.owners(&starts);

    let times = batches_to_load(work, &before, &after);
    let cleared = cleared(&before, &after, &times);
    let removed = remove_times(work, column, &cleared, draft)?;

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
    let loaded = backend.load_windows(source, column, &windows, draft)?;
    warn_of_losses(context, column, &loaded, removed.days, &cleared);
    warn_of_gaps(context, rules, grain, &starts, plan);
    draft.apply(Deletions::default(), loaded.written)?;

    let counts = loaded
        .added
        .into_iter()
        .map(|added| Counts::default().with_added(added));
    let mut outcome = Outcome::new(loaded.batch_stats, counts);
    outcome.counts.removed = removed.rows;
    for (time, applied) in &mut outcome.batches {
        applied.start = starts[time];
        applied.supplied = after.get(time).map(time_range);
    }
    Ok(outcome)
}

/// The planned batches, and the older ones that now own more than they did. That happens when a
/// later batch is taken back, and their rows for those times are in the source alone.
fn batches_to_load(work: Work<'_>, before: &Owners, after: &Owners) -> Vec<Time> {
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
    if !lost.is_empty() {
        let lost = listed(lost);
        work.context.warn(
            WarningCode::RowsNotRestored,
            format!(
                "the batch of {lost} now owns days that it had lost to later batches, but the \
                 source no longer has it as it was, so they are empty; `everwas undo` can go back \
                 to before they were overwritten"
            ),
        );
    }
    times.sort_unstable();
    times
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
