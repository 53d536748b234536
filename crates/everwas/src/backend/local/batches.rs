//! Reads the query's rows, batch by batch or all at once, ready to be applied.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::{hash, times};
use everwas_rules::batches::{BatchStats, Checksum};
use everwas_rules::time::Time;
use parking_lot::Mutex;

use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::checksum;
use crate::backend::errors::{check_rows, no_batch};
use crate::backend::steps::{BatchSummary, RowsByFile};
use crate::report::Progress;
use crate::schema::change::ChangeDetector;
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::lookup::without;

/// Reads some batches of the query, and adds up their statistics on the way. Without an ingest
/// column there is one batch, and all rows belong to it.
pub(super) struct BatchReader<'a> {
    pub context: &'a RunContext<'a>,
    /// The batches' times, rising.
    pub times: Vec<Time>,
    /// For each batch, the query's files that hold its rows.
    files: Vec<Vec<usize>>,
    erased_filter: Option<ErasedKeyFilter<'a>>,
    /// For each batch, the sums of the rows that have been read so far.
    sums: Mutex<Vec<BatchSums>>,
}

/// The row count and the checksums of a batch. They are sums, so the rows can come in any order.
#[derive(Clone, Copy, Default)]
struct BatchSums {
    rows: u64,
    values: u64,
    /// The checksum without the columns that this run adds to the table.
    old_values: u64,
}

impl<'a> BatchReader<'a> {
    /// A reader of the batches of these `times`, which rise.
    pub(super) fn new(source: BatchSource<'a>, times: &[Time]) -> Self {
        let context = source.context;
        let files_of = |time: &Time| source.batch_files.files(*time).collect();
        Self {
            context,
            times: times.to_vec(),
            files: times.iter().map(files_of).collect(),
            erased_filter: source
                .forgotten
                .map(|forgotten| ErasedKeyFilter::new(context.bound, forgotten)),
            sums: Mutex::new(vec![BatchSums::default(); times.len()]),
        }
    }

    /// The query's files that hold the rows of the batch with this number.
    pub(super) fn files(&self, batch: usize) -> &[usize] {
        &self.files[batch]
    }

    /// Calls `each` from many threads with rows and the number of their batch, reading each file
    /// once.
    pub(super) fn read_all(
        &self,
        each: impl Fn(usize, RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let files: BTreeSet<_> = self.files.iter().flatten().copied().collect();
        let files: Vec<_> = files.into_iter().collect();
        self.read(&files, each)
    }

    /// Like [`Self::read_all`], for only these files. No file may be read twice, or its rows would
    /// be counted twice.
    pub(super) fn read(
        &self,
        files: &[usize],
        each: impl Fn(usize, RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let RunContext {
            query,
            columns,
            bound,
            options,
            progress,
            ..
        } = self.context;
        if files.is_empty() {
            return Ok(());
        }
        // A query that does not work row by row has no files to choose from.
        let files = query.files().map(|_| files);
        query.read(files, None, &|_, chunk| {
            progress(Progress::Read(chunk.num_rows() as u64));
            options.stop.check()?;
            for (number, chunk) in self.split(&columns.conform(&chunk)?)? {
                let chunk = bound.detector.with_cache(&chunk, &bound.data)?;
                self.add_to_sums(number, &chunk)?;
                // The statistics are of the source, so they count the rows of erased keys too.
                let chunk = match &self.erased_filter {
                    Some(filter) => filter.without_erased(&chunk)?,
                    None => chunk,
                };
                each(number, chunk)?;
            }
            Ok(())
        })
    }

    /// Splits rows by their batch's number. Rows of batches that are not being read are dropped.
    fn split(&self, chunk: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let Some(column) = self.context.bound.ingest.filter(|_| chunk.num_rows() > 0) else {
            return Ok(vec![(0, chunk.clone())]);
        };
        let number = |time: Time| self.times.binary_search(&time).ok();
        if let Some(time) = times::sole(chunk.column(column))? {
            return Ok(match number(time) {
                Some(number) => vec![(number, chunk.clone())],
                None => Vec::new(),
            });
        }
        let micros = times::micros(chunk.column(column))?;
        rows::split(chunk, |row| number(Time::from_micros(micros[row])))
    }

    /// Adds rows to the sums of their batch.
    fn add_to_sums(&self, number: usize, chunk: &RecordBatch) -> Result<()> {
        let bound = self.context.bound;
        let mut values = 0;
        let mut old_values = 0;
        if self.context.has_checksums() {
            values = hash::checksum(&bound.detector.row_hashes(chunk, &bound.data)?);
            old_values = match self.context.columns.new.as_slice() {
                [] => values,
                new => hash::checksum(
                    &ChangeDetector::NOTHING.row_hashes(chunk, &without(&bound.data, new))?,
                ),
            };
        }
        let sums = &mut self.sums.lock()[number];
        sums.rows += chunk.num_rows() as u64;
        sums.values = sums.values.wrapping_add(values);
        sums.old_values = sums.old_values.wrapping_add(old_values);
        Ok(())
    }

    /// The checksum that a batch's values have without the columns that this run adds.
    fn checksum_of_old_columns(&self, number: usize) -> String {
        format!("{:016x}", self.sums.lock()[number].old_values)
    }

    /// The statistics of the rows of a batch that have been read so far.
    fn stats_of(&self, number: usize) -> BatchStats {
        let BatchSums {
            rows, values: sum, ..
        } = self.sums.lock()[number];
        let types = checksum::types(self.context.bound);
        BatchStats {
            rows,
            checksum: self.context.has_checksums().then(|| Checksum {
                types,
                values: format!("{sum:016x}"),
            }),
        }
    }

    /// Each batch's statistics. Call it once all rows have been read: it fails if a batch has
    /// another number of rows than discovery counted.
    pub(super) fn finish(&self, batch_files: &BatchFiles) -> Result<Vec<(Time, BatchStats)>> {
        let batch_stats: Vec<_> = self
            .times
            .iter()
            .enumerate()
            .map(|(number, time)| (*time, self.stats_of(number)))
            .collect();
        for (time, stats) in &batch_stats {
            check_rows(self.context, batch_files, *time, stats.rows)?;
        }
        Ok(batch_stats)
    }
}

/// Reads these batches only to work out their statistics.
pub(super) fn summarize(
    source: BatchSource<'_>,
    times: &[Time],
) -> AttemptResult<Vec<BatchSummary>> {
    let reader = BatchReader::new(source, times);
    reader.read_all(|_, _| Ok(()))?;
    let summary = |(number, (time, stats))| BatchSummary {
        time,
        stats,
        old_checksum: reader.checksum_of_old_columns(number),
    };
    Ok(reader
        .finish(source.batch_files)?
        .into_iter()
        .enumerate()
        .map(summary)
        .collect())
}

/// Counts the rows of each batch in each of the `unread` files. Only the ingest column is read.
pub(super) fn count(context: &RunContext<'_>, unread: &[usize]) -> AttemptResult<RowsByFile> {
    let column = context
        .bound
        .ingest
        .ok_or("batches need an ingest column")
        .or_bug()?;
    let in_query = context
        .columns
        .source(column)
        .ok_or("the query lacks the ingest column")
        .or_bug()?;
    let counts: RowsByFile = unread.iter().map(|file| (*file, BTreeMap::new())).collect();
    let counts = Mutex::new(counts);
    let count = |file: Option<usize>, chunk: RecordBatch| -> AttemptResult<()> {
        let file = file.unwrap_or(0);
        let values = context.columns.conform_column(column, chunk.column(0))?;
        if values.null_count() > 0 {
            return Err(no_batch(context, column, &context.files()[file]).into());
        }
        let mut here = BTreeMap::<Time, u64>::new();
        if let Some(time) = times::sole(&values)? {
            here.insert(time, values.len() as u64);
        } else {
            for same in times::micros(&values)?.chunk_by(|a, b| a == b) {
                *here.entry(Time::from_micros(same[0])).or_default() += same.len() as u64;
            }
        }
        let mut counts = counts.lock();
        for (time, rows) in here {
            *counts.entry(file).or_default().entry(time).or_default() += rows;
        }
        Ok(())
    };
    let files = context.query.files().map(|_| unread);
    context.query.read(files, Some(&[in_query]), &count)?;
    Ok(counts.into_inner())
}
