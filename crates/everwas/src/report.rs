//! What a run did. These types serialize to the JSON that `--json` prints.

use std::fmt;
use std::time::Duration;

use everwas_core::error::{Error, ErrorKind};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::Interval;
use everwas_rules::time::Time;
use everwas_sql::ProjectModel;
pub use everwas_table::{Counts, LogEntry, Operation};
use serde::Serialize;

/// What a run did to each of its models, each after those that it reads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The time that the run took for now.
    pub execution_time: Time,
    /// One report for each model. After an interruption, the models that never started have none.
    pub models: Vec<ModelReport>,
    /// How long it took in all.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
}

/// Writes a duration in seconds, to the millisecond.
pub(crate) fn seconds<S: serde::Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64((time.as_secs_f64() * 1000.0).round() / 1000.0)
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
    /// For `redo`, the run that was brought back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redone: Option<LogEntry>,
    /// For `compact`, what happened to the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Compaction>,
    /// After a repair, the models that read this one and now need a repair or a run themselves.
    pub stale: Vec<String>,
    /// The time from which this model's rows lack a repair of a model that it reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_from: Option<Time>,
    /// What deserves a look, although it did not stop the run.
    pub warnings: Vec<String>,
    /// The code of each of the `warnings`, in the same order.
    pub warning_codes: Vec<WarningCode>,
    /// How long it took, without the wait for its turn.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// Why it failed.
    pub error: Option<Error>,
}

impl ModelReport {
    /// A report that counts nothing yet.
    pub(crate) fn new(model: &ProjectModel, status: Status) -> Self {
        Self {
            model: model.definition.name.to_string(),
            kind: model.kind_name().to_owned(),
            status,
            version: None,
            counts: Counts::default(),
            batches: Vec::new(),
            intervals: Vec::new(),
            undone: None,
            redone: None,
            compaction: None,
            stale: Vec::new(),
            stale_from: None,
            warnings: Vec::new(),
            warning_codes: Vec::new(),
            duration: Duration::ZERO,
            error: None,
        }
    }

    pub(crate) fn failed(model: &ProjectModel, error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::new(model, Status::Failed)
        }
    }

    /// The report of a model whose rows stay as they are.
    pub(crate) fn unchanged(
        model: &ProjectModel,
        warnings: impl IntoIterator<Item = Warning>,
    ) -> Self {
        let mut report = Self::new(model, Status::Unchanged);
        report.warn(warnings);
        report
    }

    /// Adds warnings. It is the only way in, so that the texts and the codes stay in step.
    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        for Warning { code, message } in warnings {
            self.warnings.push(message);
            self.warning_codes.push(code);
        }
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        self.error
            .as_ref()
            .is_some_and(|error| error.kind() == ErrorKind::Interrupted)
    }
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
    /// With `scope_by`, what it supplied to each scope, in place of `supplied`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<ScopeReport>,
}

/// What a batch of a period overwrite did in one scope.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScopeReport {
    /// The scope's values, such as `'east'` or `('east', 2)`.
    pub scope: String,
    /// How many rows the batch added to it.
    pub added: u64,
    /// The times that the batch supplied, unless later batches cover all of its window.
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

/// What a run tells its caller while it works. The steps of models that run side by side are mixed.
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
    /// A model has read this many more rows.
    Read(u64),
    /// A model is done, however that went.
    #[non_exhaustive]
    Ended {
        /// The model's name.
        model: &'a str,
    },
    /// A model's report. These come in the order of [`RunReport::models`].
    Finished(&'a ModelReport),
}

impl From<Interval> for TimeRange {
    fn from(interval: Interval) -> Self {
        Self {
            from: Some(interval.start),
            to: Some(interval.end),
        }
    }
}
