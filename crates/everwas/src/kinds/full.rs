//! `FULL` and `SEED`: a batch replaces the table.

use std::collections::BTreeMap;

use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_table::Draft;

use super::append::add_batches;
use super::guards;
use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Replacement;
use crate::report::Counts;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    if work.context.bound.ingest.is_some() {
        let held = draft.live_rows();
        let outcome = keep_newest(work, draft)?;
        judge_each(work, &outcome, held, draft)?;
        Ok(outcome)
    } else {
        replace(work, draft)
    }
}

/// Without an ingest column, the table's one record of a batch is of the rows that it holds.
fn replace(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let base = draft.base;
    let before = draft.live_rows();
    draft.files.clear();
    let mut outcome = add_batches(work, &work.plan.apply, &work.plan.apply, draft)?;

    let held = base
        .state
        .contents
        .batches
        .values()
        .map(|record| &record.applied);
    let read = outcome.batches.values().map(|batch| &batch.stats);
    let is_repeat = draft.schema == base.schema && held.eq(read);
    if is_repeat && !base.has_foreign_changes()? {
        draft.files.clone_from(&base.files);
        return Ok(Outcome::of_counts(Counts::default().with_unchanged(before)));
    }
    // A query may well give far fewer rows than it did, so by default only none is doubted.
    let added = draft.live_rows();
    if added == 0 || work.context.model.limits.max_delete_fraction.is_some() {
        guards::check_replacement(
            work,
            work.context.time,
            Replacement {
                added,
                removed: before,
            },
        )?;
    }
    if before > 0 && added == 0 {
        work.context.warn(
            WarningCode::NoRows,
            "the query gave no rows, which leaves the table empty; once that is committed, \
             `everwas undo` brings its rows back",
        );
    }
    outcome.counts.removed = before;
    Ok(outcome)
}

/// With an ingest column, the table is the newest batch. Older ones are read only to be recorded.
fn keep_newest(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let plan = work.plan;
    let applied = || draft.state.contents.batches.keys().copied();
    let staying = applied().filter(|time| !plan.redo.contains(time));
    let newest = staying.chain(plan.apply.iter().copied()).max();
    let is_waiting = newest.is_some_and(|newest| plan.apply.contains(&newest));
    // A column gets its new name when the batch is loaded again.
    let is_renamed =
        !work.context.columns.renames.is_empty() && newest.is_some_and(|it| plan.is_intact(it));
    if !is_waiting && !is_renamed && newest == applied().next_back() {
        // The rows stay, and so must their columns.
        if !draft.files.is_empty() {
            draft.schema = draft.base.schema.clone();
        }
        return add_batches(work, &plan.apply, &[], draft);
    }

    let mut times = plan.apply.clone();
    if !is_waiting && let Some(earlier) = newest {
        if !plan.is_intact(earlier) {
            let error = Error::refused(format!(
                "the table would go back to the batch of {earlier}, which the source no longer \
                 has as it was"
            ));
            return Err(error
                .with_hint("put that batch back, or use `everwas undo`")
                .into());
        }
        times.push(earlier);
    }
    let removed = draft.live_rows();
    draft.files.clear();
    let mut outcome = add_batches(work, &times, newest.as_slice(), draft)?;
    outcome.counts.removed = removed;
    Ok(outcome)
}

/// Judges each batch against the one before it. The table `held` this many rows of its newest.
fn judge_each(work: Work<'_>, outcome: &Outcome, held: u64, draft: &Draft<'_>) -> Result<()> {
    let records = &draft.state.contents.batches;
    let mut rows: BTreeMap<_, _> = records
        .iter()
        .map(|(time, record)| (*time, record.applied.rows))
        .collect();
    if let Some(mut newest) = rows.last_entry() {
        newest.insert(held);
    }
    rows.retain(|time, _| !work.plan.redo.contains(time));
    for (time, batch) in &outcome.batches {
        // The first batch of a model that has gained an ingest column replaces its last run.
        let first = if records.is_empty() { held } else { 0 };
        let removed = rows
            .range(..time)
            .next_back()
            .map_or(first, |(_, rows)| *rows);
        let added = batch.stats.rows;
        guards::check_replacement(work, *time, Replacement { added, removed })?;
        rows.insert(*time, added);
    }
    Ok(())
}
