//! The query's batches on the cluster: a view of their rows, and their statistics.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::batches::{BatchStats, Checksum};
use everwas_rules::time::{DAY, Time};
use everwas_source::PART;
use everwas_spark::text;
use everwas_spark::text::{joined, list, name};

use super::fit::MISFIT;
use super::steps::{BATCH, SparkSteps, row_hash};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::checksum;
use crate::backend::errors::{check_rows, no_batch};
use crate::backend::steps::{BatchSummary, RowsByFile};

/// The most pairs of a file and a batch whose row counts are fetched.
const MAX_COUNTS: usize = 1_000_000;
/// Checksums are sums modulo this, the greatest prime that a `BIGINT` holds.
const MODULUS: &str = "9223372036854775783";

/// Some batches of the query, as a view on the cluster.
pub(super) struct BatchView {
    /// The name of the view. It has the data's columns and [`BATCH`].
    pub rows: String,
    /// Oldest first.
    pub batches: Vec<ViewBatch>,
    pub null_keys: u64,
    /// The rows whose own time is over a day after their batch's.
    pub future_rows: u64,
    /// The query's files that hold the batches.
    files: Vec<usize>,
}

/// One batch of a [`BatchView`].
pub(super) struct ViewBatch {
    pub time: Time,
    pub stats: BatchStats,
    /// The checksum without the columns that this run adds.
    pub old_checksum: String,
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
    old_values: u64,
    null_keys: u64,
    future_rows: u64,
    misfit: i64,
}

impl BatchView {
    /// Each batch's statistics. Call it once Spark has read all that it will: it fails if a file
    /// changed meanwhile.
    pub(super) fn finish(&self, source: BatchSource<'_>) -> Result<Vec<(Time, BatchStats)>> {
        source.context.query.check_files(&self.files)?;
        Ok(self
            .batches
            .iter()
            .map(|batch| (batch.time, batch.stats.clone()))
            .collect())
    }
}

impl SparkSteps<'_> {
    /// Counts the rows of each batch in each of the `unread` files.
    pub(super) fn count(
        self,
        context: &RunContext<'_>,

        unread: &[usize],
    ) -> AttemptResult<RowsByFile> {
        let mut counts: BTreeMap<_, _> =
            unread.iter().map(|file| (*file, BTreeMap::new())).collect();
        let Some(column) = self.bound.ingest.filter(|_| !unread.is_empty()) else {
            return Ok(counts);
        };
        let query = self.cluster.view(
            "query",
            &context.query.on_spark(self.cluster, Some(unread), true)?,
        )?;
        let items = self.fitted(context, [column].into_iter())?;
        let time = self.micros(column);
        let found = self.cluster.numbers::<5>(&format!(
            "SELECT {PART}, {time}, {time} IS NULL, count(*), max({MISFIT})\nFROM (SELECT \
             {items}, {PART} FROM {query}) GROUP BY 1, 2, 3 LIMIT {}",
            MAX_COUNTS + 1
        ))?;
        self.check_fit(
            context,
            &query,
            found.iter().map(|[.., misfit]| *misfit).max().unwrap_or(0),
        )?;
        if found.len() > MAX_COUNTS {
            return Err(Error::input(format!(
                "the ingest column has over {MAX_COUNTS} values in the source's files"
            ))
            .with_hint("it should hold the time of a whole delivery, not of each row")
            .into());
        }
        for [file, time, is_null, rows, _] in found {
            let file = usize::try_from(file).or_bug()?;
            if is_null != 0 {
                return Err(no_batch(
                    context,
                    column,
                    context.files().get(file).ok_or("no such file").or_bug()?,
                )
                .into());
            }
            counts
                .entry(file)
                .or_default()
                .insert(Time::from_micros(time), rows.unsigned_abs());
        }
        context.query.check_files(unread)?;
        Ok(counts)
    }

    /// Reads these batches only to work out their statistics.
    pub(super) fn summarize_batches(
        self,
        source: BatchSource<'_>,
        times: &[Time],
    ) -> AttemptResult<Vec<BatchSummary>> {
        if times.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.define_view(source, times, false)?;
        view.finish(source)?;
        Ok(view
            .batches
            .into_iter()
            .map(|batch| BatchSummary {
                time: batch.time,
                stats: batch.stats,
                old_checksum: batch.old_checksum,
            })
            .collect())
    }

    /// A view of these batches, whose times rise. It can be read several times.
    pub(super) fn batch_view(
        self,
        source: BatchSource<'_>,
        times: &[Time],
    ) -> AttemptResult<BatchView> {
        self.define_view(source, times, !source.context.query.is_cheap_to_repeat())
    }

    /// Defines the view and sums up its batches. With `keeps`, Spark stores the rows rather than
    /// running the query each time.
    fn define_view(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        keeps: bool,
    ) -> AttemptResult<BatchView> {
        let context = source.context;
        let bound = self.bound;
        let files: BTreeSet<_> = times
            .iter()
            .flat_map(|time| source.batch_files.files(*time))
            .collect();
        let files: Vec<_> = files.into_iter().collect();
        let query = self.cluster.view(
            "query",
            &context.query.on_spark(self.cluster, Some(&files), false)?,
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
        let found = self.sum_up(context, &rows, is_forgotten.as_deref().unwrap_or("false"))?;
        self.check_fit(
            context,
            &query,
            found.values().map(|sums| sums.misfit).max().unwrap_or(0),
        )?;
        if let Some(is_forgotten) = is_forgotten {
            rows = self.cluster.view(
                "rows",
                &format!("SELECT * FROM {rows} WHERE NOT {is_forgotten}"),
            )?;
        }

        let batch = |time: &Time| {
            let BatchTotals {
                all,
                kept,
                values,
                old_values,
                ..
            } = found.get(time).copied().unwrap_or_default();
            let checksum = Checksum {
                types: format!("{} {}", checksum::SPARK, checksum::types(bound)),
                values: format!("{values:016x}"),
            };
            let stats = BatchStats {
                rows: all,
                checksum: context.has_checksums().then_some(checksum),
            };
            if !self.cluster.is_scripted() {
                check_rows(context, source.batch_files, *time, stats.rows)?;
            }
            Ok(ViewBatch {
                time: *time,
                stats,
                old_checksum: format!("{old_values:016x}"),
                rows: kept,
            })
        };
        let total = |count: fn(&BatchTotals) -> u64| found.values().map(count).sum();
        let batches = times.iter().map(batch).collect::<Result<_>>()?;
        Ok(BatchView {
            rows,
            batches,
            null_keys: total(|sums| sums.null_keys),
            future_rows: total(|sums| sums.future_rows),
            files,
        })
    }

    /// A query for the rows of `fitted` that are in the batches of `times`, with [`BATCH`].
    fn with_batch(self, context: &RunContext<'_>, fitted: &str, times: &[Time]) -> String {
        match self.bound.ingest {
            None => format!(
                "SELECT *, {} AS {BATCH} FROM ({fitted})",
                text::time(context.time)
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

    /// Works out the sums of each batch in one pass over the view `rows`.
    fn sum_up(
        self,
        context: &RunContext<'_>,
        rows: &str,
        is_forgotten: &str,
    ) -> Result<BTreeMap<Time, BatchTotals>> {
        let checksum = |hash: String| {
            let sum =
                format!("CAST(pmod(sum(CAST({hash} AS DECIMAL(19, 0))), {MODULUS}) AS BIGINT)");
            if context.has_checksums() {
                sum
            } else {
                "0".to_owned()
            }
        };
        let given = || self.bound.given.fields().iter();
        let all = row_hash(given());
        let old = row_hash(given().filter(|field| !context.columns.new.contains(field.name())));
        let nulls = self
            .key_parts()?
            .into_iter()
            .map(|part| format!("{part} IS NULL"))
            .chain(["false".to_owned()]);
        let is_future = format!("{} > {BATCH} + {DAY}L", self.row_time());
        let found = self.cluster.numbers(&format!(
            "SELECT {BATCH}, count(*), count_if(NOT {is_forgotten}),\n  {},\n  {},\n  \
             count_if(({}) AND NOT {is_forgotten}), count_if({is_future} AND NOT {is_forgotten}), \
             max({MISFIT})\nFROM {rows} GROUP BY 1",
            checksum(all),
            checksum(old),
            joined(nulls, " OR "),
        ))?;
        let sums = |[time, counts @ .., misfit]: [i64; 8]| {
            let [all, kept, values, old_values, null_keys, future_rows] =
                counts.map(i64::unsigned_abs);
            (
                Time::from_micros(time),
                BatchTotals {
                    all,
                    kept,
                    values,
                    old_values,
                    null_keys,
                    future_rows,
                    misfit,
                },
            )
        };
        Ok(found.into_iter().map(sums).collect())
    }
}
