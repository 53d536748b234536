//! One attempt at running a model, and the setbacks that call for another.
//!
//! A run starts on the fastest path. If it meets duplicate keys, values that outgrow a column, or
//! the memory limit, it drops its draft and starts again with tactics for that. So the usual run
//! pays nothing for the unusual.

use everwas_core::error::{Error, Result};
use everwas_rules::intervals::Interval;
use everwas_rules::model::{Kind, Model};
use everwas_rules::time::Time;
use everwas_sql::Query;
use everwas_table::{Draft, Sink};
use parking_lot::Mutex;

use crate::backend::spark::Spark;
use crate::engine::Engine;
use crate::keys::encoded::HashPartition;
use crate::report::TimeRange;
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::widen::Widening;

/// More than this many passes over a table would not end in useful time.
const MAX_PARTITIONS: u32 = 4096;

#[derive(Clone, Debug)]
pub(crate) enum RestartReason {
    DuplicateKeys,
    Outgrown(Widening),
    /// This many shards were too few.
    Memory(u32),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Strategy {
    /// Gather each batch and settle its duplicates before applying it.
    pub dedupe: bool,
    pub widenings: Vec<Widening>,
    /// The least number of shards.
    pub partitions: u32,
    reason: std::sync::Arc<Mutex<Option<RestartReason>>>,
}

impl Strategy {
    /// Stops the attempt. The error is never shown.
    pub(crate) fn raise(&self, reason: RestartReason) -> Error {
        self.reason.lock().get_or_insert(reason);
        Error::internal("a run did not start again after a setback")
    }

    /// Does `attempt` until it ends without a setback.
    pub(crate) fn retry<T>(attempt: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let mut strategy = Self::default();
        loop {
            let outcome = attempt(&strategy);
            let reason = strategy.reason.lock().take();
            match reason {
                Some(RestartReason::DuplicateKeys) if !strategy.dedupe => strategy.dedupe = true,
                Some(RestartReason::Outgrown(widening))
                    if !strategy.widenings.contains(&widening) =>
                {
                    strategy.widenings.push(widening);
                }
                Some(RestartReason::Memory(partitions)) if partitions < MAX_PARTITIONS => {
                    strategy.partitions = (partitions * 4).min(MAX_PARTITIONS)
                }
                Some(RestartReason::Memory(_)) => {
                    return Err(Error::input(
                        "the run does not fit in the memory limit, even a few keys at a time",
                    )
                    .with_hint(
                        "raise `--memory-limit`, and check that the `unique_key` tells the rows \
                         apart",
                    ));
                }
                _ => return outcome,
            }
        }
    }
}

/// How the memory limit is shared out. The rest is left for the batches in flight.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// Indexes, and rows that must be at hand together.
    pub work: usize,
    pub spill: usize,
    pub sink: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        // A sink with no room would write a file for every few rows.
        Self {
            work: (limit / 2).max(1 << 20),
            spill: limit / 8,
            sink: (limit / 4).max(16 << 20),
        }
    }

    /// How many shards leave room to spare for work that takes about this many bytes in all.
    pub(crate) fn partitions(&self, bytes: u64) -> u32 {
        u32::try_from((bytes + bytes / 4).div_ceil(self.work as u64))
            .unwrap_or(MAX_PARTITIONS)
            .clamp(1, MAX_PARTITIONS)
    }
}

pub(crate) struct RunContext<'a> {
    pub engine: &'a Engine<'a>,
    pub model: &'a Model,
    pub query: &'a Query,
    /// The range of time that the query reads, if it reads one.
    pub interval: Option<Interval>,
    /// The time of its rows, if they have no ingest column.
    pub time: Time,
    pub columns: &'a Columns,
    pub bound: &'a BoundModel,
    pub strategy: &'a Strategy,
    pub budget: Budget,
    pub warnings: Mutex<Vec<String>>,
}

impl RunContext<'_> {
    pub(crate) fn spark(&self) -> Option<Spark<'_>> {
        self.engine.spark(self.bound)
    }

    /// Whether a batch's values are summed up, so that a later run can tell if they have changed.
    pub(crate) fn has_checksums(&self) -> bool {
        self.bound.ingest.is_some() || matches!(self.model.kind, Kind::Full)
    }

    pub(crate) fn warn(&self, warning: String) {
        self.warnings.lock().push(warning);
    }

    /// Warns of `count` rows, if there are any. `what` follows "3 rows".
    pub(crate) fn warn_of_rows(&self, count: u64, what: impl std::fmt::Display) {
        if count > 0 {
            self.warn(format!("{} {what}", counted(count, "row")));
        }
    }

    pub(crate) fn warn_of_null_keys(&self, count: u64) {
        self.warn_of_rows(
            count,
            "with NULL in the `unique_key`; NULL counts as a key value like any other",
        );
    }

    /// Whether each batch is gathered and its duplicates settled before it is applied.
    pub(crate) fn expects_duplicates(&self) -> bool {
        self.strategy.dedupe || self.bound.dedupe_by.is_some()
    }

    pub(crate) fn sink<'d>(&'d self, draft: &'d Draft<'_>) -> Sink<'d> {
        Sink::new(draft, &self.bound.searched, self.budget.sink)
    }

    /// The number of shards for work that is expected to take this many bytes.
    pub(crate) fn partitions(&self, bytes: u64) -> u32 {
        self.budget.partitions(bytes).max(self.strategy.partitions)
    }

    /// Raises a setback if a shard holds more than its share.
    pub(crate) fn check_memory(&self, partition: HashPartition, bytes: usize) -> Result<()> {
        if bytes > self.budget.work {
            Err(self.strategy.raise(RestartReason::Memory(partition.count)))
        } else {
            Ok(())
        }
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

/// "1 row" or "2 rows".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

/// The first few of `items`, and how many more there are.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
