//! What every step of an attempt can see.

use std::fmt;
use std::sync::LazyLock;

use arrow::datatypes::Schema;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::Interval;
use everwas_rules::model::{Model, RunRecord, Stores};
use everwas_rules::time::Time;
use everwas_sql::{Driver, DriverFile, Query, Session};
use everwas_table::{Draft, Sink};
use parking_lot::Mutex;

use super::budget::Budget;
use super::restart::{AttemptResult, RestartReason, Strategy};
use crate::keys::encoded::HashPartition;
use crate::options::RunOptions;
use crate::report::{Progress, TimeRange};
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::lookup::{position, without};
use crate::words::{counted, shell_word};

/// What a run does again because the models that it reads have changed.
pub(crate) struct Upstream {
    /// The names of those of them that have a table.
    pub models: Vec<String>,
    /// The ranges that it reads again.
    pub ranges: Vec<Interval>,
    /// In the history of a query, the time from which the versions are worked out.
    pub since: Time,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            models: Vec::new(),
            ranges: Vec::new(),
            since: Time::MIN,
        }
    }
}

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
    pub upstream: &'a Upstream,
    pub budget: Budget,
    pub warnings: Mutex<Vec<Warning>>,
}

impl RunContext<'_> {
    /// The query's driving source. Without one, batches and events are known by the query's result.
    pub(crate) fn driver(&self) -> Option<&Driver> {
        self.query.driver().filter(|_| !self.strategy.by_result)
    }

    /// The files of the driving source. Without one, the whole query counts as one file with no
    /// name.
    pub(crate) fn files(&self) -> &[DriverFile] {
        static WHOLE_QUERY: LazyLock<[DriverFile; 1]> = LazyLock::new(Default::default);
        self.driver().map_or(&*WHOLE_QUERY, |driver| &driver.files)
    }

    /// Whether any of the [`files`](Self::files) can be read without the others.
    pub(crate) fn is_row_wise(&self) -> bool {
        self.driver().is_some_and(|driver| driver.is_row_wise)
    }

    /// Whether the query reads more than one table, so that a lookup may have a say in its rows.
    pub(crate) fn may_have_lookups(&self) -> bool {
        self.query.source_names().len() > 1
    }

    /// The first of the driver's [files](Self::files) to have a cell that does not fit, for each
    /// source of the query's `column`.
    pub(crate) fn files_with_misfits(&self, column: &str) -> Vec<usize> {
        let origins = self.query.origins(position(&self.query.schema(), column));
        let misfits = self.query.misfits_among(&origins).into_iter();
        misfits
            .filter_map(|(source, misfit)| {
                let long = DriverFile::name_among_several(&source.name, &misfit.file);
                let is_it = |file: &DriverFile| file.name == misfit.file || file.name == long;
                self.files().iter().position(is_it)
            })
            .collect()
    }

    /// The columns that the query gives alike whenever it reads the same rows.
    pub(crate) fn steady_columns(&self) -> Schema {
        let query = self.query.schema();
        let varying = self.query.varying_columns().iter();
        let stored =
            varying.filter_map(|column| position(&self.bound.given, query.field(*column).name()));
        let names: Vec<_> = stored
            .map(|column| self.bound.given.field(column).name().clone())
            .collect();
        without(&self.bound.given, &names)
    }

    /// Whether equal rows in files of other names may be different rows to the model.
    pub(crate) fn file_names_matter(&self) -> bool {
        let steady = self.steady_columns();
        let is_in_key = self
            .bound
            .key_columns
            .iter()
            .any(|field| position(&steady, field.name()).is_none());
        is_in_key
            || self
                .driver()
                .is_some_and(|driver| driver.interprets_file_names)
    }

    /// Whether the query's rows for each batch get a checksum. A history needs it to replay a
    /// batch, and any table does that has no driving source to know its batches by.
    pub(crate) fn has_checksums(&self) -> bool {
        let traits = self.model.kind.traits();
        match self.bound.ingest {
            Some(_) => traits.stores == Stores::Versions || self.driver().is_none(),
            None => traits.run_record == RunRecord::LastRun,
        }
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

    /// The command that restates the model from this time, for a hint.
    pub(crate) fn restate_command(&self, from: Time, allow_missing: bool) -> String {
        let flag = if allow_missing {
            " --allow-missing"
        } else {
            ""
        };
        format!(
            "everwas restate {} --from '{from}'{flag}",
            shell_word(&self.model.name)
        )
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
