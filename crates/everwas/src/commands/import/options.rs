//! What to import, and what an import did.

use std::fmt;

pub use everwas_rules::import::Fault;
use everwas_rules::time::Time;
use serde::Serialize;

use crate::report::{ModelReport, TimeRange};

/// The tool that wrote a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// A dbt snapshot.
    Dbt,
    /// A table of dlt's `scd2` strategy.
    Dlt,
    /// A type 2 target of `AUTO CDC` or `APPLY CHANGES`.
    Databricks,
    /// The table of an `SCD_TYPE_2` model.
    Sqlmesh,
}

/// What to import, and how to read it. Start from [`ImportOptions::new`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ImportOptions {
    pub(crate) tool: Tool,
    pub(crate) source: String,
    pub(crate) repair: bool,
    pub(crate) renamed: Vec<(String, String)>,
    pub(crate) dropped: Vec<String>,
    pub(crate) valid_to_current: Option<Time>,
    pub(crate) to_time: Option<String>,
    pub(crate) last_run: Option<Time>,
}

impl ImportOptions {
    /// `source` is the name of a source or a model, or else a path from the project's folder, or a
    /// URL.
    pub fn new(tool: Tool, source: impl Into<String>) -> Self {
        Self {
            tool,
            source: source.into(),
            repair: false,
            renamed: Vec::new(),
            dropped: Vec::new(),
            valid_to_current: None,
            to_time: None,
            last_run: None,
        }
    }

    /// Mends the rows that break the rules of a history, rather than refusing them.
    pub fn repair(mut self, repair: bool) -> Self {
        self.repair = repair;
        self
    }

    /// Reads a column of the old table under another name: the query's, or the tool's usual one.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.renamed.push((old.into(), new.into()));
        self
    }

    /// Leaves out a column of the old table.
    pub fn drop_column(mut self, name: impl Into<String>) -> Self {
        self.dropped.push(name.into());
        self
    }

    /// Takes this end for "open", besides NULL, the model's `valid_to_current` and any from the
    /// year 2099 on.
    pub fn valid_to_current(mut self, end: Time) -> Self {
        self.valid_to_current = Some(end);
        self
    }

    /// Gives the SQL that makes a time of a start or an end, which it calls `value`.
    pub fn to_time(mut self, sql: impl Into<String>) -> Self {
        self.to_time = Some(sql.into());
        self
    }

    /// Says that the history is complete up to this time, which may be after its last change.
    pub fn last_run(mut self, time: Time) -> Self {
        self.last_run = Some(time);
        self
    }
}

/// What an import did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImportReport {
    /// The commit and the warnings. `opened` counts all versions, and `closed` and `deleted` those
    /// that have ended.
    #[serde(flatten)]
    pub model: ModelReport,
    /// The time from which runs carry the history on.
    pub until: Time,
    /// The rows that were mended, by key and start.
    pub repairs: Vec<Repair>,
}

/// A row of the old table that was not taken as it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// Its key, as messages show it.
    pub key: String,
    /// What was wrong with it.
    pub fault: Fault,
    /// Its start and end in the old table.
    pub before: TimeRange,
    /// Its start and end now, or `None` if it was left out.
    pub after: Option<TimeRange>,
}

impl Repair {
    /// The row and its fault, without the remedy.
    pub(crate) fn problem(&self) -> String {
        format!(
            "key {}: the row {} {}",
            self.key,
            span(self.before),
            self.fault
        )
    }
}

fn span(TimeRange { from, to }: TimeRange) -> String {
    let shown = |time: Option<Time>, none: &str| {
        time.map_or_else(|| none.to_owned(), |time| time.to_string())
    };
    format!("[{}, {})", shown(from, "NULL"), shown(to, "open"))
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.after {
            Some(after) => write!(f, "{}, and is now {}", self.problem(), span(after)),
            None => write!(f, "{}, and is left out", self.problem()),
        }
    }
}
