//! Reads the query's rows, batch by batch or all at once, ready to be applied.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::{hash, times};
use everwas_rules::batches::BatchStats;
use everwas_rules::digest::Digest;
use everwas_rules::time::Time;
use everwas_source::{LINE, Lines};
use everwas_sql::{MARK, Query};
use parking_lot::Mutex;

use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::column_sets::fingerprint;
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::backend::checksum;
use crate::backend::errors::{check_rows, no_batch};
use crate::backend::steps::{Digested, Digests};
use crate::report::Progress;
use crate::schema::bound::ScopeHash;
use crate::schema::erased::ErasedKeyFilter;

/// Reads some batches of the query, and adds up their statistics on the way. Without an ingest
/// column there is one batch, and all rows belong to it.
pub(super) struct BatchReader<'a> {
    pub context: &'a RunContext<'a>,
    /// The batches' times, rising.
    pub times: Vec<Time>,
    batch_files: &'a BatchFiles,
    /// The model's query, or the same with [marks](MARK).
    query: &'a Query,
    lines: Option<Lines>,
    /// For each batch, the files that hold its rows. Those that must be read together count as one.
    files: Vec<Vec<usize>>,
    reading: Reading,
    /// The columns that checksums are of.
    checksummed: Option<Schema>,
    /// Whether the files' digests are of just those columns, so that the rows are hashed once for both.
    shares_hashes: bool,
    erased_filter: Option<ErasedKeyFilter<'a>>,
    /// For each batch, the sums of the rows that have been read so far.
    sums: Mutex<Vec<BatchSums>>,
    /// For each batch of a history, the scopes of those rows.
    scopes: Mutex<Vec<HashSet<ScopeHash>>>,
    /// The rows for which `truncate_when` is true. They have no key, and so are kept apart.
    pub truncates: Mutex<Vec<RecordBatch>>,
}

/// How a query takes the files of its driving source.
enum Reading {
    /// Any of them, at any time.
    ByFile,
    /// These at once, or whatever it reads.
    Together(Option<Vec<usize>>),
}

/// The row count and the checksum of a batch. They are sums, so the rows can come in any order.
#[derive(Clone, Copy, Default)]
struct BatchSums {
    rows: u64,
    values: u64,
}

impl<'a> BatchReader<'a> {
    /// A reader of the batches of these `times`, which rise.
    pub(super) fn new(source: BatchSource<'a>, times: &[Time]) -> Self {
        let context = source.context;
        // A query with lookups would read those again for each file.
        let reading = if context.is_row_wise() && context.query.is_cheap_to_start() {
            Reading::ByFile
        } else {
            Reading::Together(source.files_to_read(times))
        };
        let files_of = |time: &Time| match reading {
            Reading::ByFile => source.batch_files.files(*time).collect(),
            Reading::Together(_) => vec![0],
        };
        let checksummed = context.has_checksums().then(|| context.steady_columns());
        let shares_hashes = matches!(reading, Reading::ByFile)
            && checksummed
                .as_ref()
                .zip(context.query.digested_columns())
                .is_some_and(|(ours, theirs)| fingerprint(ours) == fingerprint(&theirs));
        Self {
            context,
            shares_hashes,
            times: times.to_vec(),
            batch_files: source.batch_files,
            query: context.query,
            lines: None,
            files: times.iter().map(files_of).collect(),
            reading,
            checksummed,
            erased_filter: source
                .forgotten
                .map(|forgotten| ErasedKeyFilter::new(context.bound, forgotten)),
            sums: Mutex::new(vec![BatchSums::default(); times.len()]),
            scopes: Mutex::new(vec![HashSet::new(); times.len()]),
            truncates: Mutex::default(),
        }
    }

    /// Reads `marked` in place of the model's query. Rows with no mark are left out, and the others
    /// keep theirs.
    pub(super) fn with_marks(self, marked: &'a Query) -> Self {
        Self {
            query: marked,
            ..self
        }
    }

    /// Gives each chunk [`LINE`] as its last column, and leaves out the lines that are known.
    pub(super) fn with_lines(self, lines: Option<Lines>) -> Self {
        Self {
            shares_hashes: self.shares_hashes && lines.is_none(),
            lines,
            ..self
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

    /// Like [`Self::read_all`], but it starts with the files of the last batch, where it can choose.
    pub(super) fn read_newest_first(
        &self,
        each: impl Fn(usize, RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let mut seen = HashSet::new();
        let files = self.files.iter().rev().flatten().copied();
        let files: Vec<_> = files.filter(|file| seen.insert(*file)).collect();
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
            columns,
            bound,
            options,
            progress,
            ..
        } = self.context;
        let files = match &self.reading {
            _ if files.is_empty() => return Ok(()),
            Reading::ByFile => Some(files),
            Reading::Together(files) => files.as_deref(),
        };
        let undigested = &self.batch_files.undigested;
        let digests = Mutex::new(BTreeMap::<usize, Digest>::new());
        let read_chunk = |file: Option<usize>, given: RecordBatch| -> AttemptResult<()> {
            progress(Progress::Read(given.num_rows() as u64));
            options.stop.check()?;
            for (number, chunk) in self.split(&self.with_line(columns.conform(&given)?, &given)?)? {
                let chunk =
                    self.with_line(bound.detector.with_cache(&chunk, &bound.data)?, &chunk)?;
                let hashes = self.add_to_sums(number, &chunk)?;
                if let Some(file) = file.filter(|it| self.shares_hashes && undigested.contains(it))
                {
                    let digest = Digest::of(&hashes);
                    digests.lock().entry(file).or_default().add(&digest);
                }
                self.add_to_scopes(number, &chunk)?;
                let chunk = match given.column_by_name(MARK) {
                    Some(marks) => only_marked(&chunk, marks)?,
                    None => chunk,
                };
                let chunk = self.without_truncates(chunk)?;
                // The statistics are of the source, so they count the rows of erased keys too.
                let chunk = match &self.erased_filter {
                    Some(filter) => filter.without_erased(&chunk)?,
                    None => chunk,
                };
                each(number, chunk)?;
            }
            Ok(())
        };
        let none = BTreeSet::new();
        let by_scan = if self.shares_hashes {
            &none
        } else {
            undigested
        };
        let scanned = self
            .query
            .read_digesting(files, by_scan, self.lines.clone(), &read_chunk)?;
        self.batch_files
            .digests
            .lock()
            .extend(digests.into_inner().into_iter().chain(scanned));
        Ok(())
    }

    /// `chunk`, and after it the [`LINE`] that the same rows had `before`, if they have one.
    fn with_line(&self, chunk: RecordBatch, before: &RecordBatch) -> Result<RecordBatch> {
        match before.columns().last().filter(|_| self.lines.is_some()) {
            Some(lines) => with_column(&chunk, LINE, lines),
            None => Ok(chunk),
        }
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

    /// Adds rows to the sums of their batch, and returns their hashes if that has a checksum.
    fn add_to_sums(&self, number: usize, chunk: &RecordBatch) -> Result<Vec<u64>> {
        let bound = self.context.bound;
        let hashes = match &self.checksummed {
            None => Vec::new(),
            // The change tokens save hashing most columns again.
            Some(columns) if columns == bound.given.as_ref() => {
                hash::mixed(&bound.detector.row_hashes(chunk, columns)?)
            }
            Some(columns) => checksum::row_hashes(chunk, columns)?,
        };
        let values = hashes.iter().copied().fold(0, u64::wrapping_add);
        self.add_up(number, chunk.num_rows() as u64, values);
        Ok(hashes)
    }

    /// Counts so many `rows` of a batch, whose hashes have the checksum `values`.
    pub(super) fn add_up(&self, number: usize, rows: u64, values: u64) {
        let sums = &mut self.sums.lock()[number];
        sums.rows += rows;
        sums.values = sums.values.wrapping_add(values);
    }

    fn add_to_scopes(&self, number: usize, chunk: &RecordBatch) -> Result<()> {
        let bound = self.context.bound;
        if !bound.scope.is_empty() && bound.versions.is_some() {
            let mut scopes = bound.scopes(chunk)?;
            scopes.dedup();
            let scopes: HashSet<_> = scopes.into_iter().collect();
            self.scopes.lock()[number].extend(scopes);
        }
        Ok(())
    }

    /// The scopes of the rows of a history's batch that have been read so far.
    pub(super) fn scopes(&self, number: usize) -> HashSet<ScopeHash> {
        self.scopes.lock()[number].clone()
    }

    fn without_truncates(&self, chunk: RecordBatch) -> Result<RecordBatch> {
        let truncates = self.context.bound.truncates(&chunk)?;
        if truncates.count_set_bits() == 0 {
            return Ok(chunk);
        }
        let kept = rows::compact(&rows::filter(&chunk, |row| truncates.value(row))?)?;
        self.truncates.lock().push(kept);
        rows::filter(&chunk, |row| !truncates.value(row))
    }

    /// The statistics of the rows of a batch that have been read so far.
    fn stats_of(&self, number: usize) -> BatchStats {
        let BatchSums { rows, values } = self.sums.lock()[number];
        let checksum = self
            .checksummed
            .as_ref()
            .map(|columns| checksum::of_sum("", columns, values));
        BatchStats { rows, checksum }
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

/// The rows of `chunk` that have one of `marks`, with those as a last column.
fn only_marked(chunk: &RecordBatch, marks: &ArrayRef) -> Result<RecordBatch> {
    rows::filter(&with_column(chunk, MARK, marks)?, |row| marks.is_valid(row))
}

fn with_column(chunk: &RecordBatch, name: &str, column: &ArrayRef) -> Result<RecordBatch> {
    let schema = rows::extended(chunk.schema_ref(), name, column.data_type().clone());
    let columns = [chunk.columns(), std::slice::from_ref(column)].concat();
    rows::batch(&schema, columns, chunk.num_rows())
}

pub(super) fn summarize(
    source: BatchSource<'_>,
    times: &[Time],
    columns: &Schema,
) -> AttemptResult<Vec<(Time, BatchStats)>> {
    let reader = BatchReader {
        checksummed: Some(columns.clone()),
        shares_hashes: false,
        ..BatchReader::new(source, times)
    };
    reader.read_all(|_, _| Ok(()))?;
    Ok(reader.finish(source.batch_files)?)
}

pub(super) fn digest_keys(source: BatchSource<'_>, time: Time) -> AttemptResult<Digests> {
    let mut digests = Digests::new();
    for file in source.batch_files.files(time) {
        let batch_files = &source.batch_files.narrowed(&[time], &[file]);
        let digested = Mutex::new(Digested::default());
        BatchReader::new(
            BatchSource {
                batch_files,
                ..source
            },
            &[time],
        )
        .read_all(|_, chunk| {
            let keys = source.context.bound.keys(&chunk)?;
            let digest = Digest::of(&hash::mixed(&keys.hashes));
            digested.lock().digest.add(&digest);
            Ok(())
        })?;
        digests.insert((file, time), digested.into_inner());
    }
    Ok(digests)
}

/// Counts the query's rows of each batch. Only the ingest column is read.
pub(super) fn count(
    context: &RunContext<'_>,
    files: Option<&[usize]>,
    sought: &[Time],
) -> AttemptResult<BTreeMap<Time, u64>> {
    /// Why the reading ends early.
    enum End {
        FoundAll,
        Failed(AttemptError),
    }
    impl From<Error> for End {
        fn from(error: Error) -> Self {
            Self::Failed(error.into())
        }
    }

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
    let counts = Mutex::new(BTreeMap::new());
    let count = |_, chunk: RecordBatch| {
        context.options.stop.check()?;
        let values = context.columns.conform_column(column, chunk.column(0));
        let values = values.map_err(|misfit| End::Failed(misfit.into()))?;
        if values.null_count() > 0 {
            return Err(no_batch(context, column, files).into());
        }
        let here = count_times(&values)?;
        let mut counts = counts.lock();
        for (time, rows) in here {
            *counts.entry(time).or_default() += rows;
        }
        if !sought.is_empty() && sought.iter().all(|time| counts.contains_key(time)) {
            return Err(End::FoundAll);
        }
        Ok(())
    };
    match context.query.read(files, Some(&[in_query]), &count) {
        Ok(()) | Err(End::FoundAll) => Ok(counts.into_inner()),
        Err(End::Failed(error)) => Err(error),
    }
}

/// How often each time occurs in a column.
pub(super) fn count_times(values: &ArrayRef) -> Result<BTreeMap<Time, u64>> {
    if let Some(time) = times::sole(values)? {
        return Ok([(time, values.len() as u64)].into());
    }
    let mut counts = BTreeMap::new();
    for same in times::micros(values)?.chunk_by(|a, b| a == b) {
        *counts.entry(Time::from_micros(same[0])).or_default() += same.len() as u64;
    }
    Ok(counts)
}
