//! What the steps of a back end take and give.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use arrow::datatypes::Schema;
use everwas_rules::batches::BatchStats;
use everwas_rules::digest::Digest;
use everwas_rules::time::Time;
use everwas_table::{Deletions, LineCache, Written};

use super::cuts::{Cuts, RowsByStretch, add_up};
use super::scopes::Scopes;
use crate::attempt::outcome::Outcome;
use crate::schema::change::ChangeDetector;
use crate::schema::spelling::Respelling;

/// For each file of the driving source, by its position, how many rows it has of each batch.
pub(crate) type RowsByFile = BTreeMap<usize, BTreeMap<Time, u64>>;

/// The time under which the rows that have none are counted.
pub(crate) const NO_TIME: Time = Time::MIN;

/// What a backfill changes in open versions.
#[derive(Clone, Copy)]
pub(crate) enum Fill<'a> {
    /// These new columns, in the versions that are otherwise unchanged.
    New(&'a [String]),
    /// The values of these columns that the snapshot only spells otherwise.
    Spelling(&'a [Respelling]),
}

impl Fill<'_> {
    pub(crate) fn columns(self) -> Vec<String> {
        match self {
            Self::New(columns) => columns.to_vec(),
            Self::Spelling(columns) => columns.iter().map(|it| it.column.clone()).collect(),
        }
    }

    /// What must be alike in a version and in its row of the snapshot, of all that `detector` compares.
    pub(crate) fn alike(self, detector: &ChangeDetector) -> ChangeDetector {
        match self {
            Self::New(columns) => detector.without(columns),
            Self::Spelling(_) => ChangeDetector::NOTHING,
        }
    }
}

/// Some rows of one driving source to work out digests of.
pub(crate) struct DigestRequest<'a> {
    /// The position of the source among the driver's.
    pub source: usize,
    /// Each batch of each of these files gets a digest.
    pub parts: &'a RowsByFile,
    /// The columns to hash.
    pub columns: &'a Schema,
    /// Short hashes to look for among the rows.
    pub sought: &'a HashSet<u32>,
}

/// The digest of the rows of one batch in one file.
#[derive(Clone, Default)]
pub(crate) struct Digested {
    pub digest: Digest,
    /// Those of the sought hashes that they have.
    pub found: BTreeSet<u32>,
}

/// Digests by file and batch.
pub(crate) type Digests = BTreeMap<(usize, Time), Digested>;

/// How the stored rows of a batch compare with the query's.
pub(crate) struct StoredComparison {
    /// How many stored rows the query does not give.
    pub missing: u64,
    /// How many it does give.
    pub matched: u64,
    /// The query's rows that are not stored, if they were to be written.
    pub added: Written,
    pub batch_stats: Vec<(Time, BatchStats)>,
}

impl StoredComparison {
    /// Whether the table has every row that the query gave.
    pub(crate) fn is_all_stored(&self) -> bool {
        let given = self.batch_stats.iter().map(|(_, stats)| stats.rows);
        given.sum::<u64>() == self.matched
    }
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

/// The rows that a step takes out of one scope.
#[derive(Clone, Default)]
pub(crate) struct Removed {
    pub rows: u64,
    /// The days that lose rows.
    pub days: BTreeSet<Time>,
}

/// The times to take out of each scope.
#[derive(Clone, Copy)]
pub(crate) struct Clearing<'a> {
    pub scopes: &'a Scopes,
    /// The position of the time column.
    pub column: usize,
    /// For each scope, ranges that rise and do not overlap.
    pub ranges: &'a [Vec<RangeInclusive<Time>>],
}

/// What a batch has for one scope, in rows that have a time.
#[derive(Clone, Default)]
pub(crate) struct ScopeRows {
    /// The scope's values, as messages show them.
    pub label: String,
    /// The earliest time inside the batch's window.
    pub first: Option<Time>,
}

/// What batches have, by their time and a scope's digest.
pub(crate) type Survey = BTreeMap<(Time, String), ScopeRows>;

/// Which rows of a batch count in one scope.
#[derive(Clone)]
pub(crate) struct BatchWindow {
    /// Where its window starts.
    pub start: Time,
    /// The time before which its rows are ignored: `start`, unless it is a full first batch.
    pub earliest: Time,
    /// The times that no later batch covers.
    pub owned: Option<RangeInclusive<Time>>,
}

/// What to load of some batches.
pub(crate) struct WindowRequest<'a> {
    pub scopes: &'a Scopes,
    /// The position of the time column.
    pub column: usize,
    /// By a batch's time and a scope's number. A row that has none is left out.
    pub windows: BTreeMap<(Time, usize), BatchWindow>,
    pub times: Vec<Time>,
    /// The times between which each batch's rows are counted.
    pub cuts: Cuts,
}

/// What loading some batches found in one scope.
#[derive(Clone, Default)]
pub(crate) struct ScopeLoad {
    /// How many rows each batch added.
    pub added: BTreeMap<Time, u64>,
    /// Each batch's rows in its window, whether or not a later batch overwrites them.
    pub delivered: BTreeMap<Time, RowsByStretch>,
    /// The days that have rows in a batch that a later one overwrites.
    pub overwritten: BTreeSet<Time>,
    pub filled: BTreeSet<Time>,
}

impl ScopeLoad {
    /// Counts some rows of a batch that are in its window, and of one day and stretch.
    pub(super) fn add(&mut self, batch: Time, day: Time, stretch: Time, is_owned: bool, rows: u64) {
        add_up(self.delivered.entry(batch).or_default(), [(stretch, rows)]);
        if is_owned {
            *self.added.entry(batch).or_default() += rows;
            self.filled.insert(day);
        } else {
            self.overwritten.insert(day);
        }
    }
}

/// What loading some batches found and wrote.
#[derive(Default)]
pub(crate) struct WindowLoad {
    pub batch_stats: Vec<(Time, BatchStats)>,
    pub scopes: Vec<ScopeLoad>,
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
    /// How many of the keys that it speaks for were open before each snapshot.
    pub open_before: Vec<u64>,
    /// The days on which a deleted key's version was dropped.
    pub uncovered_days: BTreeSet<Time>,
    pub null_keys: u64,
    pub stale_rows: u64,
    pub future_rows: u64,
    pub deletions: Deletions,
    pub written: Written,
    /// The line cache, if the pass has looked at it.
    pub lines: Option<LineCache>,
}

/// The most snapshots that one run can tell apart.
pub(crate) const MAX_SNAPSHOTS: usize = (1 << 24) - 1;
