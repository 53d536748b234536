//! `INCREMENTAL_BY_UNIQUE_KEY` and `INCREMENTAL_BY_PARTITION`: each key or partition belongs to the
//! newest batch that has it.

use std::collections::BTreeSet;

use everwas_core::error::Error;
use everwas_rules::time::Time;
use everwas_table::Draft;

use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Upserted;
use crate::words::counted;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let mut outcome = apply_batches(work, draft)?;
    for addition in &work.plan.additions {
        let source = work.for_addition(addition).source;
        let added = work
            .backend
            .upsert(source, &addition.times, &BTreeSet::new(), draft)?
            .outcome;
        outcome.counts += added.counts;
        outcome.batches.extend(added.batches);
    }
    Ok(outcome)
}

fn apply_batches(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let Work {
        backend,
        context,
        source,
        plan,
    } = work;
    if plan.is_empty() {
        return Ok(Outcome::default());
    }
    let Upserted {
        mut outcome,
        keys_to_restore,
    } = backend.upsert(source, &plan.apply, &plan.redo, draft)?;
    let Some(last_redone) = plan.redo.last() else {
        return Ok(outcome);
    };
    if keys_to_restore == 0 {
        return Ok(outcome);
    }

    // The rows that a batch had overwritten before it was taken back are in older batches. These
    // are read back to the first that the source has lost, as that one may have overwritten all
    // before it.
    let is_older = |time: &Time| time < last_redone && !plan.redo.contains(time);
    let older: Vec<_> = plan.backlog.applied().filter(is_older).collect();
    let lost = older.iter().rposition(|time| !plan.is_intact(*time));
    let intact = &older[lost.map_or(0, |lost| lost + 1)..];
    let restored = backend.upsert(source, intact, &BTreeSet::new(), draft)?;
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
