//! What a table has applied, and what it last saw of its source. These are a part of its state.

use std::collections::BTreeMap;

use everwas_rules::batches::BatchStats;
use everwas_rules::digest::Digest;
use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

use super::log_entry::Counts;

/// What is remembered of one batch that was applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchRecord {
    /// The rows that the query gave for it.
    pub applied: BatchStats,
    /// The rows that the driving source had for it. Empty if the query has no driving source, and
    /// in a record of format 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// What else the query's rows depended on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// The source's rows when a run last warned that they differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noticed: Option<BatchStats>,
    /// For a batch with no `parts`, the checksum of its values as they were applied, if `applied`
    /// has since been set to those of an edited query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_edit: Option<String>,
    /// Where its window starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// How many rows stood in its window, or keys in its scopes, just before it. Other batches are
    /// judged by that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<u64>,
    /// With `scope_by`, its window in each scope that it has rows for, by the scope's digest.
    /// Without, it speaks for every scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scopes: Option<BTreeMap<String, WindowRecord>>,
    /// What it did to the table's rows.
    pub counts: Counts,
    /// For a batch with no `parts`, the source files that it came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

/// A batch's window in one scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowRecord {
    /// Where it starts. `None` if it has no row inside.
    pub start: Option<Time>,
    /// How many rows stood in it just before the batch.
    pub replaced: Option<u64>,
}

impl BatchRecord {
    /// The source files that it came from.
    pub fn file_names(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().map(|part| &part.file).chain(&self.files)
    }
}

/// The rows of one batch in one file of the driving source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The file's name when it was last seen with these rows.
    pub file: String,
    /// Its signature then.
    pub signature: String,
    /// The key in `column_sets` of the columns that were hashed. Empty if the rows were only
    /// counted.
    pub columns: String,
    /// The rows.
    #[serde(flatten)]
    pub digest: Digest,
    /// Whether they had left the source when later rows were added to the batch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub purged: bool,
}

/// What the query's rows for a batch depend on, besides the driving source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// The fingerprint of the query.
    pub query: String,
    /// The fingerprint of its lookups. `None` if one is a table that does not tell when it changes.
    pub lookups: Option<String>,
    /// The key in `column_sets` of the columns that the query gave.
    pub columns: String,
}

impl Basis {
    /// Whether the query is known to give the same for the same rows under both.
    pub fn is_same(&self, other: &Self) -> bool {
        self.query == other.query && self.lookups.is_some() && self.lookups == other.lookups
    }
}

/// What was last seen of the driving source, so that a run reads only what is new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The fingerprint of the query.
    pub query: String,
    /// The fingerprint of its lookups, as in a [`Basis`].
    #[serde(default)]
    pub lookups: Option<String>,
    /// The fingerprint of the SQL that gave the ingest column.
    pub ingest: String,
    /// The fingerprint of the expression that gives each row of the driving source its time. Empty
    /// if the query has no driving source, and in format 1. `files` then counts the query's rows.
    #[serde(default)]
    pub times: String,
    /// The sources' columns, by source. Their form is the source reader's business.
    pub columns: serde_json::Value,
    /// Each file that was seen, by its name.
    pub files: BTreeMap<String, FileRecord>,
}

impl SourceRecord {
    /// Whether no run has looked for batches in the source, as when the model had no ingest column.
    pub fn is_blank(&self) -> bool {
        self.query.is_empty()
    }

    /// Whether `files` counts the rows of a driving source. It counts the query's if that has no
    /// such source, and in format 1.
    pub fn counts_source_rows(&self) -> bool {
        !self.times.is_empty()
    }

    /// Whether `files` has one nameless entry for all that the query read, and so does not say
    /// which files those were.
    pub fn is_whole(&self) -> bool {
        self.files.contains_key("")
    }
}

/// What was last seen of one source file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// A text that changes when the file does, such as its size and modification time.
    pub signature: String,
    /// How many rows it has of each batch.
    pub rows: BTreeMap<Time, u64>,
    /// The file that it is a copy of. Its own rows then do not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
}

/// A Parquet file of journal entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalFile {
    /// Its path, relative to the table's folder.
    pub path: String,
    /// Its size in bytes.
    pub size: u64,
    /// The CRC-32 of its bytes. A file of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u32>,
    /// Its number of entries.
    pub rows: u64,
    /// Whether it holds all columns, or only those that identify a version.
    pub whole_rows: bool,
    /// The number of the run that wrote it, which orders entries with one time. In a file that was
    /// written again, each entry has its own, and this is the highest.
    pub run: u64,
    /// The earliest time of its entries.
    pub first: Time,
    /// Entries after this time do not count: there are none, or a repair has taken them back.
    pub last: Time,
}
