//! What a table remembers besides its rows. `docs/format.md` describes each field; they are a
//! stored format.
//!
//! `fuzz/fuzz_targets/state.rs` compiles this file and those that it imports on their own, so they
//! may import only each other, `everwas-rules` and serde.

use std::collections::{BTreeMap, BTreeSet};

use everwas_rules::model::Validity;
use everwas_rules::renames::Renames;
use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

use super::log_entry::LogEntry;
use super::records::{BatchRecord, JournalFile, Part, SourceRecord};
use super::revisions::{Known, ParentMark, Revision, Spans, is_default};

/// The state of one version. `state_files` stores it as JSON, whatever fields it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The Delta version up to which everwas answers for the rows. Other programs' commits after it
    /// are yet to be checked.
    pub version: u64,
    /// The log of runs, oldest first.
    pub log: Vec<LogEntry>,
    /// Where `undo` goes back to.
    pub undo: Option<Restore>,
    /// Where `redo` goes back to: the table before the last `undo`, with the run that it took back.
    /// That version's state has the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redo: Option<Restore>,
    /// The oldest Delta version that `undo` may go back to, as the files of those before it
    /// are deleted.
    pub kept_from: u64,
    /// The keys that `forget` has erased, if any.
    pub forgotten: Option<Forgotten>,
    /// What the entries of the log changed, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revisions: Vec<Revision>,
    /// What a history needs to tell what it held earlier.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known: Known,
    /// The Delta properties that the model has set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: BTreeMap<String, String>,
    /// Everything that `undo` puts back.
    pub contents: Contents,
}

impl State {
    /// Every Parquet file that the state names. The commit and retention find them only here.
    pub fn side_files(&self) -> impl Iterator<Item = &JournalFile> {
        self.needed_side_files()
            .chain(self.contents.lines.files.values())
    }

    /// The side files that are no cache, which `check` reads.
    pub fn needed_side_files(&self) -> impl Iterator<Item = &JournalFile> {
        let seen = self.contents.seen.iter().map(|seen| &seen.file);
        let known = self.known.files.iter().map(|known| &known.file);
        self.contents.journal.iter().chain(seen).chain(known)
    }

    /// The number of the log's last entry, or zero.
    pub fn last_run(&self) -> u64 {
        self.log.last().map_or(0, |entry| entry.run)
    }

    /// The highest run number that an entry of the journal has had.
    pub fn last_order(&self) -> u64 {
        let known = self.known.files.iter().map(|known| &known.file);
        let files = self.contents.journal.iter().chain(known);
        let recorded = self.revisions.last().map_or(0, |revision| revision.order);
        files.map(|file| file.run).fold(recorded, u64::max)
    }

    /// What a release must know to use the table.
    pub fn features(&self) -> BTreeSet<Feature> {
        let own = (!self.known.files.is_empty()).then_some(Feature::KnownVersions);
        self.contents.features.iter().copied().chain(own).collect()
    }
}

/// The part of the state that describes the rows, and so goes back with them on `undo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The settings that can no longer change. `None` until a run has fixed them.
    #[serde(rename = "layout")]
    pub frozen: Option<FrozenSettings>,
    /// The stored columns that the query no longer gives.
    pub gone_columns: Vec<String>,
    /// The columns that are stored as text only because they have had no value yet.
    pub untyped_columns: Vec<String>,
    /// The columns that were filled into open versions, each with the time of the batch that did
    /// it.
    pub filled_columns: BTreeMap<String, Time>,
    /// The renames that the columns have had.
    #[serde(default, skip_serializing_if = "Renames::is_empty")]
    pub renamed_columns: Renames,
    /// The columns of a history of snapshots that have been widened to text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub widened_to_text: BTreeMap<String, WidenedToText>,
    /// The batches applied. Without an ingest column, a history has one for each run that changed
    /// it.
    pub batches: BTreeMap<Time, BatchRecord>,
    /// The batches that the source had, and that were not applied: the query gave no rows for them,
    /// or they are from before the table's start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<Time, Vec<Part>>,
    /// The lists of columns that the records' hashes are of, by their fingerprints.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub column_sets: BTreeMap<String, serde_json::Value>,
    /// For a change feed, the files that say which rows of the driving source have been applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<SeenFile>,
    /// Whether `seen` covers every event that the table holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_seen_all: bool,
    /// What was last seen of the source.
    pub source: SourceRecord,
    /// The files of the journal.
    pub journal: Vec<JournalFile>,
    /// Days on which a key's last version may end although it lies in a `superseded` file, as its
    /// successor was dropped.
    pub uncovered_days: BTreeSet<Time>,
    /// The ranges of time that have been read, each with its start and the first instant after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intervals: Spans,
    /// The time up to which the history is another tool's. The import is recorded as the batch of
    /// this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_until: Option<Time>,
    /// The query's columns that the imported table lacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unimported_columns: Vec<String>,
    /// The `end` of a model that reads no range of time, once it has had its last run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
    /// What a release must know to use the table.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub features: BTreeSet<Feature>,
    /// What a change feed remembers of the order of its events.
    #[serde(default, skip_serializing_if = "FeedRecord::is_empty")]
    pub feed: FeedRecord,
    /// For each model that the query reads, how far its changes have been taken in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeMap<String, ParentMark>,
    /// By a query's fingerprint, the times of the ranges, batches, events or runs that it gave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queries: BTreeMap<String, Spans>,
    /// In a model that reads the changed ranges of its parents again, its other sources' files. Each has
    /// a time after all of its rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub range_files: BTreeMap<String, Time>,
    /// The time before which such a model's sources may have lost rows that it has read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purged_until: Option<Time>,
    /// In the history of a query, the fingerprint of all that its rows depend on, besides the versions
    /// of its histories.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeline_basis: Option<String>,
    /// In a history of snapshots, the lines of text that its open versions stand for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lines: LineCache,
}

/// Hashes of the lines that would leave a history's open versions as they are. It only saves time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LineCache {
    /// The fingerprint of the model and the query that made rows of those lines.
    pub basis: String,
    /// By the path of a data file, a file with an entry for each of its rows.
    pub files: BTreeMap<String, JournalFile>,
    /// How many times in a row the cache has been dropped before it was of use.
    pub misses: u32,
    /// The number of the first run that may build it again.
    pub rests_until: u64,
}

/// Something that a table holds, and that an older release would drop or misread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// A feed's versions may differ from the events that opened them, in values or in time.
    DerivedVersions,
    /// An upsert's journal has the keys that were deleted.
    RememberedDeletes,
    /// The batches of a period overwrite have a window for each scope.
    ScopedWindows,
    /// A history has files that tell what it held earlier.
    KnownVersions,
}

/// What a change feed remembers of the order of its events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedRecord {
    /// The times of the truncates in the journal.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub truncates: BTreeSet<Time>,
    /// The events before this time were applied without `sequence_by`, and stay in order of time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequenced_from: Option<Time>,
    /// Events up to this time may have been applied with another query, or other lookups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited_after: Option<Time>,
    /// Events up to this time may have been applied on Spark, which keeps no record of source rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen_until: Option<Time>,
}

impl FeedRecord {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A column whose stored values have become text, in a spelling that need not be the export's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WidenedToText {
    /// The key in `column_sets` of the column as it was.
    pub was: String,
    /// The last batch whose cells count by their values. It is `None` in a history that waits for
    /// its next snapshot.
    pub until: Option<Time>,
}

/// The parts of a model that cannot change once the table holds rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrozenSettings {
    /// The name of the model's kind, such as `SCD_TYPE_2_BY_COLUMN`.
    pub kind: String,
    /// The parts of the key.
    pub unique_key: Vec<String>,
    /// The column that tells each row's batch.
    pub ingest_column: Option<String>,
    /// The column that dates each row.
    pub time_column: Option<String>,
    /// How a history stores when each version is valid.
    pub validity: Option<Validity>,
    /// The `scope_by` of a period overwrite. A table may gain one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scope_by: Vec<String>,
    /// The `sequence_by` of a change feed. A restatement may change it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sequence_by: Vec<String>,
}

/// A Parquet file with an entry for each row of a change feed's driving source that was applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenFile {
    /// Where it is, and the times of its entries.
    pub file: JournalFile,
    /// The name of the source.
    pub source: String,
    /// The key in `column_sets` of the columns that were hashed.
    pub columns: String,
    /// The fingerprint of the expression that gave the rows their times.
    pub times: String,
}

/// The table as it was before a run, or before the `undo` of one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    /// The number of that run in the log.
    pub run: u64,
    /// The Delta version before it, or `None` if it made the table.
    pub version: Option<u64>,
}

/// The keys that are kept out of the table, as salted hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forgotten {
    /// The random text that is hashed before each key.
    pub salt: String,
    /// One record for each erased key.
    pub keys: Vec<ForgottenKey>,
    /// For each commit that has changed types since, the SQL type that each column had before it,
    /// if that is not the one it has now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_types: Vec<BTreeMap<String, String>>,
}

/// What recognises an erased key without holding it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForgottenKey {
    /// SHA-256 of the salt and the key's text.
    pub digest: String,
    /// Sixteen bits of the key's fast hash. Only a row that matches them needs its digest worked
    /// out.
    #[serde(rename = "sieve")]
    pub hash_bits: u16,
    /// The types of the key's parts for which `hash_bits` holds.
    #[serde(rename = "sieve_types")]
    pub key_types: String,
}
