//! What every step of an attempt can see.

use std::fmt;

use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::Interval;
use everwas_rules::model::{Model, RunRecord};
use everwas_rules::time::Time;
use everwas_source::SourceFile;
use everwas_sql::{Query, Session};
use everwas_table::{Draft, Sink};
use parking_lot::Mutex;

use super::budget::Budget;
use super::restart::{AttemptResult, RestartReason, Strategy};
use crate::keys::encoded::HashPartition;
use crate::options::RunOptions;
use crate::report::{Progress, TimeRange};
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::words::counted;

/// One attempt at applying one query to a model's table.
pub(crate) struct RunContext<'a> {
    pub model: &'a Model,
    pub options: &'a RunOptions,
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
    /// The execution time.
    pub now: Time,
    /// The real time when the command started.
    pub clock: Time,
    pub session: &'a Session,
    pub query: &'a Query,
    /// The range of time that the query reads, if it reads one.
    pub interval: Option<Interval>,
    /// The time of the query's one batch, if the model has no ingest column.
    pub time: Time,
    pub columns: &'a Columns,
    pub bound: &'a BoundModel,
    pub strategy: &'a Strategy,
    pub budget: Budget,
    pub warnings: Mutex<Vec<Warning>>,
}

impl RunContext<'_> {
    /// The query's files. A query that does not work row by row counts as one file with no name.
    pub(crate) fn files(&self) -> Vec<SourceFile> {
        match self.query.files() {
            Some(files) => files.to_vec(),
            None => vec![SourceFile {
                name: String::new(),
                signature: String::new(),
            }],
        }
    }

    /// Whether each batch gets a checksum, so that a later run can tell if its values have changed.
    pub(crate) fn has_checksums(&self) -> bool {
        self.bound.ingest.is_some() || self.model.kind.traits().run_record == RunRecord::LastRun
    }

    pub(crate) fn warn(&self, code: WarningCode, message: impl Into<String>) {
        self.warnings.lock().push(Warning::new(code, message));
    }

    /// Warns of `count` rows, if there are any. `what` follows "3 rows".
    pub(crate) fn warn_of_rows(&self, code: WarningCode, count: u64, what: impl fmt::Display) {
        if count > 0 {
            self.warn(code, format!("{} {what}", counted(count, "row")));
        }
    }

    pub(crate) fn warn_of_null_keys(&self, count: u64) {
        self.warn_of_rows(
            WarningCode::NullKey,
            count,
            "with NULL in the `unique_key`; NULL counts as a key value like any other",
        );
    }

    /// Whether each batch is gathered and its duplicates settled before it is applied.
    pub(crate) fn expects_duplicates(&self) -> bool {
        self.strategy.dedupe || self.bound.dedupe_by.is_some()
    }

    /// A sink that writes new files for `draft`.
    pub(crate) fn sink<'d>(&'d self, draft: &'d Draft<'_>) -> Sink<'d> {
        Sink::new(draft, &self.bound.searched, self.budget.sink)
    }

    /// The number of hash partitions for work that is expected to take this many bytes.
    pub(crate) fn partitions(&self, bytes: u64) -> u32 {
        self.budget.partitions(bytes).max(self.strategy.partitions)
    }

    /// Restarts the run if a hash partition holds more than its share of memory.
    pub(crate) fn check_memory(&self, partition: HashPartition, bytes: usize) -> AttemptResult<()> {
        if bytes > self.budget.work {
            return Err(RestartReason::Memory(partition.count).into());
        }
        Ok(())
    }

    /// What a message calls the rows of this time.
    pub(crate) fn batch_name(&self, time: Time) -> String {
        match self.interval {
            Some(interval) => format!("the query for {}", TimeRange::from(interval)),
            None if self.model.ingest_column.is_some() => format!("the batch of {time}"),
            None => "the query".to_owned(),
        }
    }
}
