//! What a run did. These types serialize to the JSON that `--json` prints.

use std::fmt;
use std::ops::AddAssign;

use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// What a run did to each of its models, in the order they ran.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The time that the run took for now.
    pub execution_time: Time,
    /// One report for each model. After an interruption, the models that never started have none.
    pub models: Vec<ModelReport>,
}

impl RunReport {
    /// The errors of the models that failed.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.models.iter().filter_map(|model| model.error.as_ref())
    }
}

/// What a run or a repair did to one model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// The model's name.
    pub model: String,
    /// Its kind, such as `SCD_TYPE_2_BY_TIME`. Empty if its file has a mistake.
    pub kind: String,
    /// How it went.
    pub status: Status,
    /// The Delta version that was committed, if any was.
    pub version: Option<u64>,
    /// What happened to the rows.
    #[serde(flatten)]
    pub counts: Counts,
    /// The batches that were applied, oldest first. Empty without an `ingest_column`.
    pub batches: Vec<BatchReport>,
    /// The ranges of time that were read, for a model whose query reads one.
    pub intervals: Vec<TimeRange>,
    /// For `undo`, the run that was taken back.
    pub undone: Option<LogEntry>,
    /// For `compact`, what happened to the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Compaction>,
    /// After a repair, the models that read this one and now need a repair or a run themselves.
    pub stale: Vec<String>,
    /// What deserves a look, although it did not stop the run.
    pub warnings: Vec<String>,
    /// Why it failed.
    pub error: Option<Error>,
}

/// How one model's run went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The table was made, or its rows or columns changed.
    Changed,
    /// The rows are as they were. A view is always unchanged.
    Unchanged,
    /// It failed, and its table is as it was, unless the error says otherwise.
    Failed,
    /// It did not run, because a model that it reads failed. For `check` and `compact`, it has no
    /// table.
    Skipped,
}

/// What happened to a table's rows. A history counts the first four, and other kinds the last
/// three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Versions opened, for new, changed and returning keys.
    pub opened: u64,
    /// Versions closed because their key changed.
    pub closed: u64,
    /// Versions closed because their key went away.
    pub deleted: u64,
    /// Rows of the query that changed nothing.
    pub unchanged: u64,
    /// Rows put into the table.
    pub added: u64,
    /// Rows taken out of it. In a history, only a repair does that.
    pub removed: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.opened += other.opened;
        self.closed += other.closed;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.added += other.added;
        self.removed += other.removed;
    }
}

/// What `compact` did to a table's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// Files whose rows were moved. They are kept until their retention ends.
    pub merged_files: u64,
    /// Files that now hold those rows.
    pub written_files: u64,
    /// Files deleted, as they were past retention.
    pub deleted_files: u64,
    /// The size of those.
    pub deleted_bytes: u64,
}

/// One batch that a run applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BatchReport {
    /// Its value of the ingest column.
    pub time: Time,
    /// How many rows it has in the source.
    pub rows: u64,
    /// What it did.
    #[serde(flatten)]
    pub counts: Counts,
    /// The times that it supplied, for `INCREMENTAL_BY_INGEST_WINDOW`, unless later batches cover
    /// all of its window.
    pub supplied: Option<TimeRange>,
}

/// The times with `from <= t < to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TimeRange {
    /// `None` if it has no start.
    pub from: Option<Time>,
    /// `None` if it has no end.
    pub to: Option<Time>,
}

/// Whole days are shown as the first and the last day.
impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_days = [self.from, self.to]
            .iter()
            .flatten()
            .all(|time| time.start_of_day() == *time);
        let from = self.from.map(|from| {
            if is_days {
                from.day_text()
            } else {
                from.to_string()
            }
        });
        let to = self.to.map(|to| {
            if is_days {
                to.plus_micros(-1).day_text()
            } else {
                format!("before {to}")
            }
        });
        match (from, to) {
            (Some(from), Some(to)) if from == to => f.write_str(&from),
            (Some(from), Some(to)) => write!(f, "{from} to {to}"),
            (Some(from), None) => write!(f, "{from} onwards"),
            (None, Some(to)) => write!(f, "everything up to {to}"),
            (None, None) => f.write_str("everything"),
        }
    }
}

/// One entry of a table's log.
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
    /// Whether `undo` has taken it back.
    pub undone: bool,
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
            Self::Forget => "forget",
            Self::Import => "import",
        })
    }
}

/// What a run tells its caller while it works.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A model starts to read its query, or starts again.
    #[non_exhaustive]
    Started {
        /// The model's name.
        model: &'a str,
        /// About how many rows it will read, if that is known.
        expected_rows: Option<u64>,
    },
    /// It has read this many more rows.
    Read(u64),
    /// It is done, however that went.
    Finished(&'a ModelReport),
}
