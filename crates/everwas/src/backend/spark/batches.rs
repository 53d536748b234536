//! The query's batches on the cluster: a view of their rows, and their statistics.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::batches::BatchStats;
use everwas_rules::time::{DAY, Time};
use everwas_spark::text;
use everwas_spark::text::{joined, list, name};

use super::fit::MISFIT;
use super::steps::{BATCH, SparkSteps, hash_as};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::checksum;
use crate::backend::errors::{check_rows, no_batch, too_many_batches};

/// The most batches, or pairs of a file and a batch, whose row counts are fetched.
pub(super) const MAX_COUNTS: usize = 1_000_000;
/// Starts the names of the column sets that Spark has hashed.
pub(super) const HASH_TAG: &str = "spark ";
/// Checksums are sums modulo this, the greatest prime that a `BIGINT` holds.
const MODULUS: &str = "9223372036854775783";

/// Some batches of the query, as a view on the cluster.
pub(super) struct BatchView {
    /// The name of the view. It has the data's columns and [`BATCH`].
    pub rows: String,
    /// The same, with the rows of forgotten keys and with all duplicates.
    pub all_rows: String,
    /// Oldest first.
    pub batches: Vec<ViewBatch>,
    pub null_keys: u64,
    /// The rows whose own time is over a day after their batch's.
    pub future_rows: u64,
    /// The files of the driving source that it reads.
    files: Option<Vec<usize>>,
}

/// One batch of a [`BatchView`].
pub(super) struct ViewBatch {
    pub time: Time,
    pub stats: BatchStats,

    /// Its rows in the view, which lacks forgotten keys and settled duplicates.
    pub rows: u64,
}

/// What one pass over a batch finds.
#[derive(Clone, Copy, Default)]
struct BatchTotals {
    all: u64,
    /// The rows whose key is not forgotten.
    kept: u64,
    values: u64,

    null_keys: u64,
    future_rows: u64,
    misfit: i64,
}

impl BatchView {
    /// Each batch's statistics. Call it once Spark has read all that it will: it fails if a file
    /// changed meanwhile.
    pub(super) fn finish(&self, source: BatchSource<'_>) -> Result<Vec<(Time, BatchStats)>> {
        source.context.query.check_files(self.files.as_deref())?;
        Ok(self
            .batches
            .iter()
            .map(|batch| (batch.time, batch.stats.clone()))
            .collect())
    }
}

impl SparkSteps<'_> {
    /// Counts the query's rows of each batch.
    pub(super) fn count(
        self,
        context: &RunContext<'_>,
        files: Option<&[usize]>,
    ) -> AttemptResult<BTreeMap<Time, u64>> {
        let column = self
            .bound
            .ingest
            .ok_or("batches need an ingest column")
            .or_bug()?;
        let query = self
            .cluster
            .view("query", &context.query.on_spark(self.cluster, files)?)?;
        let items = self.fitted(context, [column].into_iter())?;
        let time = self.micros(column);
        let found = self.cluster.numbers::<4>(&format!(
            "SELECT {time}, {time} IS NULL, count(*), max({MISFIT})\nFROM (SELECT {items} FROM \
             {query}) GROUP BY 1, 2 LIMIT {}",
            MAX_COUNTS + 1
        ))?;
        self.check_fit(
            context,
            &query,
            found.iter().map(|[.., misfit]| *misfit).max().unwrap_or(0),
        )?;
        if found.len() > MAX_COUNTS {
            return Err(too_many_batches(MAX_COUNTS).into());
        }
        let mut counts = BTreeMap::new();
        for [time, is_null, rows, _] in found {
            if is_null != 0 {
                return Err(no_batch(context, column, files).into());
            }
            counts.insert(Time::from_micros(time), rows.unsigned_abs());
        }
        context.query.check_files(files)?;
        Ok(counts)
    }

    /// Reads these batches only to work out their checksums over `columns`.
    pub(super) fn summarize_batches(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        columns: &Schema,
    ) -> AttemptResult<Vec<(Time, BatchStats)>> {
        Ok(self
            .define_view(source, times, Some(columns), false)?
            .finish(source)?)
    }

    /// A view of these batches, whose times rise. It can be read several times.
    pub(super) fn batch_view(
        self,
        source: BatchSource<'_>,
        times: &[Time],
    ) -> AttemptResult<BatchView> {
        let context = source.context;
        let checksummed = context.has_checksums().then(|| context.steady_columns());
        self.define_view(
            source,
            times,
            checksummed.as_ref(),
            !context.query.is_cheap_to_repeat(),
        )
    }

    /// Defines the view and sums up its batches. With `keeps`, Spark stores the rows rather than
    /// running the query each time.
    fn define_view(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        checksummed: Option<&Schema>,
        keeps: bool,
    ) -> AttemptResult<BatchView> {
        let context = source.context;
        let bound = self.bound;
        let files = source.files_to_read(times);
        let query = self.cluster.view(
            "query",
            &context.query.on_spark(self.cluster, files.as_deref())?,
        )?;
        let fitted = format!(
            "SELECT {} FROM {query}",
            self.fitted(context, 0..bound.data.fields().len())?
        );
        let rows = self.with_batch(context, &fitted, times);
        let mut rows = if keeps {
            self.cluster.keep("rows", &rows)?
        } else {
            self.cluster.view("rows", &rows)?
        };

        let is_forgotten = source
            .forgotten
            .map(|forgotten| self.is_forgotten(forgotten))
            .transpose()?;
        let found = self.sum_up(
            checksummed,
            &rows,
            is_forgotten.as_deref().unwrap_or("false"),
        )?;
        self.check_fit(
            context,
            &query,
            found.values().map(|sums| sums.misfit).max().unwrap_or(0),
        )?;
        let all_rows = rows.clone();
        if let Some(is_forgotten) = is_forgotten {
            rows = self.cluster.view(
                "rows",
                &format!("SELECT * FROM {rows} WHERE NOT {is_forgotten}"),
            )?;
        }

        let batch = |time: &Time| {
            let BatchTotals {
                all, kept, values, ..
            } = found.get(time).copied().unwrap_or_default();
            let stats = BatchStats {
                rows: all,
                checksum: checksummed.map(|columns| checksum::of_sum(HASH_TAG, columns, values)),
            };
            if !self.cluster.is_scripted() {
                check_rows(context, source.batch_files, *time, stats.rows)?;
            }
            Ok(ViewBatch {
                time: *time,
                stats,

                rows: kept,
            })
        };
        let total = |count: fn(&BatchTotals) -> u64| found.values().map(count).sum();
        let batches = times.iter().map(batch).collect::<Result<_>>()?;
        Ok(BatchView {
            rows,
            all_rows,
            batches,
            null_keys: total(|sums| sums.null_keys),
            future_rows: total(|sums| sums.future_rows),
            files,
        })
    }

    /// A query for the rows of `fitted` that are in the batches of `times`, with [`BATCH`].
    pub(super) fn with_batch(
        self,
        context: &RunContext<'_>,
        fitted: &str,
        times: &[Time],
    ) -> String {
        match self.bound.ingest {
            None => format!(
                "SELECT *, {} AS {BATCH} FROM ({fitted})",
                text::time(times.first().copied().unwrap_or(context.time))
            ),
            Some(column) => {
                let field = self.bound.data.field(column);
                let grain = times::grain(field.data_type()).unwrap_or_default();
                let wanted = times
                    .iter()
                    .map(|time| text::from_micros(&text::time(*time), grain));
                let wanted = if times.is_empty() {
                    "NULL".to_owned()
                } else {
                    list(wanted)
                };
                format!(
                    "SELECT *, {} AS {BATCH} FROM ({fitted})\nWHERE {} IN ({wanted})",
                    self.micros(column),
                    name(field.name())
                )
            }
        }
    }

    /// Two aggregates over the rows that are `counted`: [`BatchView::null_keys`] and
    /// [`BatchView::future_rows`].
    pub(super) fn warning_counts(self, counted: &str) -> Result<String> {
        let parts = self.key_parts()?.into_iter();
        let nulls = parts.map(|part| format!("{part} IS NULL"));
        Ok(format!(
            "count_if(({}) AND {counted}), count_if({} > {BATCH} + {DAY}L AND {counted})",
            joined(nulls.chain(["false".to_owned()]), " OR "),
            self.row_time(),
        ))
    }

    /// Works out the sums of each batch in one pass over the view `rows`.
    fn sum_up(
        self,
        checksummed: Option<&Schema>,
        rows: &str,
        is_forgotten: &str,
    ) -> Result<BTreeMap<Time, BatchTotals>> {
        let checksum = match checksummed {
            Some(columns) => {
                let hash = hash_as(columns, &self.bound.data, |column| {
                    name(self.bound.data.field(column).name())
                })?;
                format!("CAST(pmod(sum(CAST({hash} AS DECIMAL(19, 0))), {MODULUS}) AS BIGINT)")
            }
            None => "0".to_owned(),
        };
        let found = self.cluster.numbers(&format!(
            "SELECT {BATCH}, count(*), count_if(NOT {is_forgotten}),\n  {checksum},\n  \
             {}, max({MISFIT})\nFROM {rows} GROUP BY 1",
            self.warning_counts(&format!("NOT {is_forgotten}"))?,
        ))?;
        let sums = |[time, counts @ .., misfit]: [i64; 7]| {
            let [all, kept, values, null_keys, future_rows] = counts.map(i64::unsigned_abs);
            (
                Time::from_micros(time),
                BatchTotals {
                    all,
                    kept,
                    values,
                    null_keys,
                    future_rows,
                    misfit,
                },
            )
        };
        Ok(found.into_iter().map(sums).collect())
    }
}
