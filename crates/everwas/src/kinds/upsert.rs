//! `INCREMENTAL_BY_UNIQUE_KEY` and `INCREMENTAL_BY_PARTITION`: each key or partition belongs to the
//! newest batch that has it, or with `sequence_by` to its greatest row.

use std::collections::BTreeSet;

use everwas_core::error::Error;
use everwas_rules::time::Time;
use everwas_table::{Draft, Feature};

use super::guards;
use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Upserted;
use crate::words::counted;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let keys = draft.live_rows();
    let mut outcome = apply_batches(work, draft)?;
    for addition in &work.plan.additions {
        let work = work.for_addition(addition);
        let added = upsert(work, &addition.times, &BTreeSet::new(), draft)?.outcome;
        outcome.counts += added.counts;
        outcome.batches.extend(added.batches);
    }
    if work.context.bound.delete_when.is_some() {
        guards::upserts::check_deletes(work, &outcome, keys, &draft.state.contents)?;
        for batch in outcome.batches.values_mut() {
            batch.replaced = Some(keys);
        }
    }
    Ok(outcome)
}

/// Takes back the batches of `redo`, and applies those of `times`.
fn upsert(
    work: Work<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &mut Draft<'_>,
) -> AttemptResult<Upserted> {
    let features = &draft.state.contents.features;
    if features.contains(&Feature::RememberedDeletes) || !work.context.bound.sequence.is_empty() {
        work.backend.ranked_upsert(work.source, times, redo, draft)
    } else {
        work.backend.upsert(work.source, times, redo, draft)
    }
}

fn apply_batches(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let Work { context, plan, .. } = work;
    if plan.is_empty() {
        return Ok(Outcome::default());
    }
    let Upserted {
        mut outcome,
        keys_to_restore,
    } = upsert(work, &plan.apply, &plan.redo, draft)?;
    let Some(last_redone) = plan.redo.last() else {
        return Ok(outcome);
    };
    if keys_to_restore == 0 {
        return Ok(outcome);
    }

    // The rows that a batch had overwritten before it was taken back are in older batches. These
    // are read back to the first that the source has lost, as that one may have overwritten all
    // before it. By sequence, they may be in any batch.
    let is_sequenced = !context.bound.sequence.is_empty();
    let is_older = |time: &Time| (is_sequenced || time < last_redone) && !plan.redo.contains(time);
    let older: Vec<_> = plan.backlog.applied().filter(is_older).collect();
    let lost = older.iter().rposition(|time| !plan.is_intact(*time));
    let mut intact = older[lost.filter(|_| !is_sequenced).unwrap_or(0)..].to_vec();
    intact.retain(|time| plan.is_intact(*time));
    let restored = upsert(work, &intact, &BTreeSet::new(), draft)?;
    outcome.counts += restored.outcome.total();
    if let Some(lost) = lost
        && !context.options.allow_missing
    {
        let noun = if context.bound.has_unique_key {
            "key"
        } else {
            "partition"
        };
        let error = Error::refused(format!(
            "the batches that are done again no longer have {}, and rows that those had \
             overwritten cannot come back from the batch of {} or older ones, as the source no \
             longer has it as it was",
            counted(keys_to_restore, noun),
            older[lost]
        ));
        let restate =
            context.restate_command(plan.redo.first().copied().unwrap_or(*last_redone), true);
        return Err(error
            .with_hint(format!(
                "put that batch back, take the bad runs back with `everwas undo`, or go on \
                 without those rows: `{restate}`"
            ))
            .into());
    }
    Ok(outcome)
}
