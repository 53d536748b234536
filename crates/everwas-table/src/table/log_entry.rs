//! The entries of a table's log of runs. They are part of the stored state, and of the public API.

use std::fmt;
use std::ops::AddAssign;

use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

/// One entry of a table's log of runs, as `everwas log` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its number, from 1.
    pub run: u64,
    /// What was done.
    pub operation: Operation,
    /// The execution time.
    pub execution_time: Time,
    /// The Delta version that it committed.
    pub version: u64,
    /// What happened to the rows.
    #[serde(flatten)]
    pub counts: Counts,
    /// How many batches it applied. Zero without an `ingest_column`.
    pub batches: u64,
    /// The time of the oldest of them.
    pub first_batch: Option<Time>,
    /// The time of the newest of them.
    pub last_batch: Option<Time>,
    /// The sources and models that it read.
    pub sources: Vec<String>,
    /// Whether `undo` has taken it back, and `redo` has not brought it back since.
    pub undone: bool,
}

impl LogEntry {
    /// An entry that counts nothing yet.
    #[doc(hidden)]
    pub fn new(run: u64, operation: Operation, execution_time: Time, version: u64) -> Self {
        Self {
            run,
            operation,
            execution_time,
            version,
            counts: Counts::default(),
            batches: 0,
            first_batch: None,
            last_batch: None,
            sources: Vec::new(),
            undone: false,
        }
    }
}

/// What an entry of the log did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// `everwas run`.
    Run,
    /// `everwas restate`.
    Restate,
    /// `everwas undo`.
    Undo,
    /// `everwas redo`.
    Redo,
    /// `everwas forget`.
    Forget,
    /// `everwas import`.
    Import,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Run => "run",
            Self::Restate => "restate",
            Self::Undo => "undo",
            Self::Redo => "redo",
            Self::Forget => "forget",
            Self::Import => "import",
        })
    }
}

/// What happened to a table's rows. A run of a history counts the first five. A run of another
/// kind counts the last three, and an upsert `deleted` too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Versions opened, for new, changed and returning keys.
    pub opened: u64,
    /// Versions closed because their key changed.
    pub closed: u64,
    /// Versions closed because their key went away.
    pub deleted: u64,
    /// Versions that got other values in place, as those of `overwrite_columns` do.
    #[serde(default)]
    pub updated: u64,
    /// Rows of the query that changed nothing.
    pub unchanged: u64,
    /// Rows put into the table.
    pub added: u64,
    /// Rows taken out of it. In a history, only a repair, `undo` and `forget` do that.
    pub removed: u64,
}

/// Other crates cannot write a literal of a struct that may gain fields.
#[doc(hidden)]
impl Counts {
    #[must_use]
    pub fn with_opened(self, opened: u64) -> Self {
        Self { opened, ..self }
    }

    #[must_use]
    pub fn with_closed(self, closed: u64) -> Self {
        Self { closed, ..self }
    }

    #[must_use]
    pub fn with_unchanged(self, unchanged: u64) -> Self {
        Self { unchanged, ..self }
    }

    #[must_use]
    pub fn with_added(self, added: u64) -> Self {
        Self { added, ..self }
    }

    #[must_use]
    pub fn with_removed(self, removed: u64) -> Self {
        Self { removed, ..self }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.opened += other.opened;
        self.closed += other.closed;
        self.deleted += other.deleted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.added += other.added;
        self.removed += other.removed;
    }
}
