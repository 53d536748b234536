//! The steps of a run that touch rows, on this machine.

pub(crate) mod backfill;
pub(crate) mod batches;
pub(crate) mod dedupe;
pub(crate) mod events;
pub(crate) mod partitioned;
pub(crate) mod rewind;
pub(crate) mod rewrite;
pub(crate) mod snapshots;
pub(crate) mod spill;
pub(crate) mod upsert;
