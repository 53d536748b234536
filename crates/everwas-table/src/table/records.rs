//! What a table has applied, and what it last saw of its source. These are a part of its state.

use std::collections::BTreeMap;

use everwas_rules::batches::BatchStats;
use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

use super::log_entry::Counts;

/// What is remembered of one batch that was applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchRecord {
    /// Its rows when it was applied.
    pub applied: BatchStats,
    /// Its rows when a run last warned that they differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noticed: Option<BatchStats>,
    /// The checksum of its values as they were applied, if an edited query now gives others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_edit: Option<String>,
    /// Where its window starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// How many rows stood in its window just before it. A batch that comes late is judged by them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<u64>,
    /// What it did to the table's rows.
    pub counts: Counts,
    /// The source files that it came from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

/// What was last seen of the source, so that a run reads only what is new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The fingerprint of the query that counted the rows.
    pub query: String,
    /// The fingerprint of the SQL that gave the ingest column.
    pub ingest: String,
    /// The sources' columns, by source. Their form is the source reader's business.
    pub columns: serde_json::Value,
    /// Each source file that was seen, by its name.
    pub files: BTreeMap<String, FileRecord>,
}

impl SourceRecord {
    /// Whether no run has looked for batches in the source, as when the model had no ingest column.
    pub fn is_blank(&self) -> bool {
        self.query.is_empty()
    }
}

/// What was last seen of one source file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// A text that changes when the file does, such as its size and modification time.
    pub signature: String,
    /// How many rows it has of each batch.
    pub rows: BTreeMap<Time, u64>,
}
