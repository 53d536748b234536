//! The guard of an upsert against mass deletes.

use everwas_core::error::Result;
use everwas_rules::guards::{KeyCounts, USUAL_BATCHES};
use everwas_table::Contents;

use super::{DELETE_OPTION, judges, refusal};
use crate::attempt::outcome::Outcome;
use crate::kinds::work::Work;
use crate::words::counted;

/// Refuses a batch that deletes too many of the `keys` that the table had before the run.
pub(in crate::kinds) fn check_deletes(
    work: Work<'_>,
    outcome: &Outcome,
    keys: u64,
    contents: &Contents,
) -> Result<()> {
    let counts = |open, deleted| KeyCounts {
        open,
        deleted,
        changed: 0,
    };
    let records = contents.batches.values().rev().take(USUAL_BATCHES).rev();
    let earlier = records.filter_map(|it| Some(counts(it.replaced?, it.counts.deleted)));
    let earlier: Vec<_> = earlier.collect();
    for (time, batch) in &outcome.batches {
        let deleted = batch.counts.deleted;
        let limits = work.context.model.limits;
        if limits.deletes_too_many(counts(keys, deleted), &earlier) && judges(work, *time) {
            let fault = format!("would delete {deleted} of {}", counted(keys, "key"));
            return Err(refusal(work, *time, &fault, Some(DELETE_OPTION)));
        }
    }
    Ok(())
}
