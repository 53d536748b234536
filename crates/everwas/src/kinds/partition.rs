//! `INCREMENTAL_BY_PARTITION`: an upsert of whole partitions, which may lose rows and so has a
//! guard.

use std::collections::BTreeSet;

use everwas_table::Draft;

use super::work::Work;
use super::{guards, upsert};
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Replacement;
use crate::report::Counts;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let newest = draft.state.contents.batches.keys().next_back();
    let time = match work.plan.apply[..] {
        [time] if work.context.bound.ingest.is_none() => time,
        [time] if work.plan.redo.is_empty() && Some(&time) > newest => time,
        _ => {
            judge_each(work, draft)?;
            return upsert::apply(work, draft);
        }
    };

    // The usual run has one new batch, so the upsert's own counts are that batch's.
    let is_guarded = work.context.bound.ingest.is_some()
        || work.context.model.limits.max_delete_fraction.is_some()
        || is_read_again(work, draft);
    let outcome = upsert::apply(work, draft)?;
    if is_guarded {
        let Counts { added, removed, .. } = outcome.total();
        guards::check_replacement(work, time, Replacement { added, removed })?;
    }
    Ok(outcome)
}

/// Whether the query's range of time reaches into one that was read before.
fn is_read_again(work: Work<'_>, draft: &Draft<'_>) -> bool {
    let read = draft.state.contents.intervals.last();
    let both = work.context.interval.zip(read);
    both.is_some_and(|(interval, (_, end))| interval.start < *end)
}

/// Judges several batches or late ones, in a pass of their own.
fn judge_each(work: Work<'_>, draft: &Draft<'_>) -> AttemptResult<()> {
    let plan = work.plan;
    if !plan.apply.iter().any(|time| guards::judges(work, *time)) {
        return Ok(());
    }
    // Later batches have overwritten rows that a late one would have met, so the batch before it
    // is read too.
    let records = &draft.state.contents.batches;
    let mut times: BTreeSet<_> = plan.apply.iter().copied().collect();
    for late in plan
        .apply
        .iter()
        .filter(|time| records.range(*time..).next().is_some())
    {
        let mut earlier = records.range(..late).map(|(time, _)| *time);
        let previous = earlier.rfind(|time| !plan.redo.contains(time));
        times.extend(previous.filter(|time| plan.is_intact(*time)));
    }
    let times: Vec<_> = times.into_iter().collect();
    let replacements = work
        .backend
        .replaced_partitions(work.source, &times, &plan.redo, draft)?;
    for (time, rows) in times.into_iter().zip(replacements) {
        guards::check_replacement(work, time, rows)?;
    }
    Ok(())
}
