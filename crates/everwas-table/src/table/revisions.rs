//! What each entry of a table's log did to its past, and what a history keeps of the rows that were
//! taken back. These are a part of its state, and outlive `undo`.

use std::collections::BTreeMap;

use everwas_rules::model::Validity;
use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

use super::records::JournalFile;

/// Ranges of time, each with its start and the first instant after it.
pub type Spans = Vec<(Time, Time)>;

/// What one entry of the log changed. Entries from releases that kept no such record have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// The entry's number.
    pub run: u64,
    /// Why the rows changed.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Cause,
    /// In a history, the earliest time at which it now says something else. In another table, the
    /// earliest batch or run that was applied or taken back.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<Time>,
    /// For each column whose values a history replaced in place, the earliest start of such a version.
    #[serde(skip_serializing_if = "is_default")]
    pub overwritten: BTreeMap<String, Time>,
    /// In a table that is no history, the times that the rows which came or went have in each date
    /// or timestamp column.
    #[serde(skip_serializing_if = "is_default")]
    pub times: BTreeMap<String, Spans>,
    /// Whether rows have changed that the other fields do not tell of: by `forget`, or by another
    /// program.
    #[serde(skip_serializing_if = "is_default")]
    pub is_partial: bool,
    /// In a history, the highest run number of any entry so far.
    #[serde(skip_serializing_if = "is_default")]
    pub order: u64,
    /// Whether the history had no rows before it. What it opened then has no entries.
    #[serde(skip_serializing_if = "is_default")]
    pub was_empty: bool,
    /// Whether its entries are just those of `order`, which are its net effect. The journal's tell
    /// of batches that were applied again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_net: bool,
}

/// Why a table's rows changed. A later cause goes further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Deliveries came in their turn.
    #[default]
    News,
    /// A delivery came late, or grew.
    Late,
    /// `restate`, `undo` or `redo` took something back.
    Repair,
}

/// What it takes, besides the journal, to tell what a history held after each entry of its log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    /// The columns that the key reads. With its start, they name a version.
    #[serde(skip_serializing_if = "is_default")]
    pub key_columns: Vec<String>,
    /// The columns that say when a version holds.
    #[serde(skip_serializing_if = "is_default")]
    pub validity: Option<Validity>,
    /// The highest run number of the journal before the first [`Revision`].
    #[serde(skip_serializing_if = "is_default")]
    pub first_order: u64,
    /// The first entry of the log that can be told of, if the versions before it had other names.
    #[serde(skip_serializing_if = "is_default")]
    pub since: u64,
    /// The entries that the journal does not have, or no longer has.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<KnownFile>,
    /// The columns that the table has had and that were not just added to, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub layouts: Vec<Layout>,
}

/// A file of entries that say which versions were opened, closed and dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFile {
    /// Where it is, and the times of its entries.
    #[serde(flatten)]
    pub file: JournalFile,
    /// The position of its columns among the layouts, unless they are the table's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Option<usize>,
}

/// The columns that a table once had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The last entry of the log after which it had them.
    pub until: u64,
    /// The columns, as Delta writes a schema.
    pub schema: serde_json::Value,
    /// What each is called now.
    pub names: Vec<String>,
}

/// How far a table has taken in the changes of a model that it reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ParentMark {
    /// The id of that model's Delta table.
    pub table: String,
    /// The last entry of its log.
    pub run: u64,
    /// The run that had left its rows, which is another one after an `undo`.
    pub rows_of: u64,
    /// The time from which this table has not followed those changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale_from: Option<Time>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
