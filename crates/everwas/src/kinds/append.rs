//! `INCREMENTAL_UNMANAGED`: each batch is appended.

use everwas_rules::time::Time;
use everwas_table::{Deletions, Draft};

use super::remove::remove_times;
use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Appended;
use crate::discovery::plan::Addition;
use crate::report::Counts;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let Work { context, plan, .. } = work;
    let mut outcome = Outcome::default();
    if !plan.is_empty() {
        let mut removed = 0;
        if let Some(column) = context.bound.ingest {
            let redone: Vec<_> = plan.redo.iter().map(|time| *time..=*time).collect();
            removed = remove_times(work, column, redone, draft)?;
        }
        outcome = add_batches(work, &plan.apply, &plan.apply, draft)?;
        outcome.counts.removed = removed;
    }
    for addition in &plan.additions {
        outcome
            .batches
            .extend(add_rows(work.for_addition(addition), addition, draft)?.batches);
    }
    Ok(outcome)
}

/// Appends new rows of batches that were applied before.
fn add_rows(work: Work<'_>, addition: &Addition, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let times = &addition.times;
    let Some(columns) = &addition.repeats_by else {
        return add_batches(work, times, times, draft);
    };
    let mut outcome = Outcome::default();
    for time in times {
        let compared = work
            .backend
            .compare_stored(work.source, *time, columns, true, draft)?;
        let counts = Counts::default().with_added(compared.added.rows());
        draft.apply(Deletions::default(), compared.added)?;
        outcome
            .batches
            .extend(Outcome::new(compared.batch_stats, [counts]).batches);
    }
    Ok(outcome)
}

/// Reads the batches of `times`, and adds the rows of those that are also in `kept`. Both lists
/// rise.
pub(super) fn add_batches(
    work: Work<'_>,
    times: &[Time],
    kept: &[Time],
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let Appended {
        batch_stats,
        written,
    } = work.backend.append(work.source, times, kept, draft)?;
    draft.apply(Deletions::default(), written)?;
    let mut counts = Vec::new();
    for (time, stats) in &batch_stats {
        let is_kept = kept.binary_search(time).is_ok();
        counts.push(Counts::default().with_added(if is_kept { stats.rows } else { 0 }));
    }
    Ok(Outcome::new(batch_stats, counts))
}
