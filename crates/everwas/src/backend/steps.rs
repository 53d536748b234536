//! What the steps of a back end take and give.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use everwas_rules::batches::BatchStats;
use everwas_rules::time::Time;
use everwas_table::{Deletions, Written};

use super::cuts::RowsByStretch;
use crate::attempt::outcome::Outcome;

/// For each file of the query, by its position, how many rows it has of each batch.
pub(crate) type RowsByFile = BTreeMap<usize, BTreeMap<Time, u64>>;

/// A batch that was read, but not applied.
pub(crate) struct BatchSummary {
    pub time: Time,
    pub stats: BatchStats,
    /// The checksum of its values without the columns that this run adds to the table.
    pub old_checksum: String,
}

/// What appending some batches read and wrote.
#[derive(Default)]
pub(crate) struct Appended {
    pub batch_stats: Vec<(Time, BatchStats)>,
    pub written: Written,
}

/// What an upsert did.
pub(crate) struct Upserted {
    pub outcome: Outcome,
    /// How many keys lost their row with a batch that was taken back, and may have one in an older
    /// batch.
    pub keys_to_restore: u64,
}

/// What loading one range of time wrote.
pub(crate) struct PeriodLoad {
    pub written: Written,
    /// The rows that were left out for having no time.
    pub null_rows: u64,
}

/// Which rows of a batch count.
pub(crate) struct BatchWindow {
    pub batch: Time,
    /// Where its window starts.
    pub start: Time,
    /// The time before which its rows are ignored: `start`, unless it is a full first batch.
    pub earliest: Time,
    /// The times that no later batch covers.
    pub owned: Option<RangeInclusive<Time>>,
}

/// What loading some batches found and wrote.
#[derive(Default)]
pub(crate) struct WindowLoad {
    pub batch_stats: Vec<(Time, BatchStats)>,
    /// How many rows each batch added.
    pub added: Vec<u64>,
    /// Each batch's rows in its window, whether or not a later batch overwrites them.
    pub delivered: BTreeMap<Time, RowsByStretch>,
    /// The days that have rows in a batch that a later one overwrites.
    pub overwritten: BTreeSet<Time>,
    pub filled: BTreeSet<Time>,
    pub early_rows: u64,
    pub null_rows: u64,
    pub written: Written,
}

/// The rows that one batch puts in the place of others.
#[derive(Clone, Copy, Default)]
pub(crate) struct Replacement {
    pub added: u64,
    pub removed: u64,
}

/// The deletes of one day in a history.
#[derive(Clone, Copy)]
pub(crate) struct DayOfDeletes {
    /// The time of the first.
    pub first: Time,
    /// How many are of versions that were open just before that time.
    pub keys: u64,
}

/// What a pass over snapshots found and wrote.
pub(crate) struct SnapshotPass {
    pub outcome: Outcome,
    /// How many keys were open before each snapshot.
    pub open_before: Vec<u64>,
    /// The days on which a deleted key's version was dropped.
    pub uncovered_days: BTreeSet<Time>,
    pub null_keys: u64,
    pub stale_rows: u64,
    pub future_rows: u64,
    pub deletions: Deletions,
    pub written: Written,
}

/// The most snapshots that one run can tell apart.
pub(crate) const MAX_SNAPSHOTS: usize = (1 << 24) - 1;
