//! Reads the query's rows, batch by batch or all at once, ready to be applied.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use everwas_core::error::{Error, Result};
use everwas_core::rows::{hash, times};
use everwas_core::{rows, types};
use everwas_rules::batches::{BatchStats, Checksum};
use everwas_rules::time::Time;
use everwas_table::Forgotten;
use parking_lot::Mutex;

use crate::attempt::context::RunContext;
use crate::commands::forget::ErasedKeyFilter;
use crate::discovery::BatchFiles;
use crate::report::Progress;
use crate::schema::bound::BoundModel;
use crate::schema::change::ChangeDetector;
use crate::schema::columns;

/// Some batches of the query. Without an ingest column there is one, and all rows belong to it.
pub(crate) struct BatchReader<'a> {
    pub context: &'a RunContext<'a>,
    /// The batches' times, rising.
    pub times: Vec<Time>,
    /// For each batch, the query's files that hold its rows.
    files: Vec<Vec<usize>>,
    erased: Option<ErasedKeyFilter<'a>>,
    /// By batch.
    sums: Mutex<Vec<Sums>>,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    rows: u64,
    values: u64,
    /// The same without the columns that this run adds to the table.
    old_values: u64,
}

/// Where a run finds its batches.
#[derive(Clone, Copy)]
pub(crate) struct BatchSource<'a> {
    pub context: &'a RunContext<'a>,
    pub batch_files: &'a BatchFiles,
    pub forgotten: Option<&'a Forgotten>,
}

impl<'a> BatchSource<'a> {
    pub(crate) fn reader(&self, times: impl IntoIterator<Item = Time>) -> BatchReader<'a> {
        let times: Vec<_> = times
            .into_iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let files = times
            .iter()
            .map(|time| self.batch_files.files(*time).collect())
            .collect();
        let erased = self
            .forgotten
            .map(|forgotten| ErasedKeyFilter::new(self.context.bound, forgotten));
        BatchReader {
            context: self.context,
            sums: Mutex::new(vec![Sums::default(); times.len()]),
            times,
            files,
            erased,
        }
    }

    /// Reads these batches, whose times rise, and gives each one's tally, and its checksum without
    /// this run's new columns.
    pub(crate) fn stats(&self, times: &[Time]) -> Result<Vec<(Time, BatchStats, String)>> {
        if let Some(spark) = self.context.spark() {
            return spark.stats(*self, times);
        }
        let reader = self.reader(times.iter().copied());
        reader.read_all(|_, _| Ok(()))?;
        let batch_stats = reader.finish(self.batch_files)?.into_iter().enumerate();
        Ok(batch_stats
            .map(|(number, (time, stats))| (time, stats, reader.checksum_of_old_columns(number)))
            .collect())
    }

    /// About how many rows the largest of these batches has.
    pub(crate) fn largest(&self, times: &[Time]) -> u64 {
        times
            .iter()
            .map(|time| self.batch_files.rows(*time))
            .max()
            .unwrap_or(0)
    }
}

impl BatchReader<'_> {
    pub(crate) fn files(&self, batch: usize) -> &[usize] {
        &self.files[batch]
    }

    /// Calls `each` from many threads with rows and the number of their batch, reading each file
    /// once.
    pub(crate) fn read_all(
        &self,
        each: impl Fn(usize, RecordBatch) -> Result<()> + Sync,
    ) -> Result<()> {
        self.read(
            &self
                .files
                .iter()
                .flatten()
                .copied()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>(),
            each,
        )
    }

    /// The same for some of the files. No file may be read twice.
    pub(crate) fn read(
        &self,
        files: &[usize],
        each: impl Fn(usize, RecordBatch) -> Result<()> + Sync,
    ) -> Result<()> {
        let RunContext {
            query,
            columns,
            bound,
            strategy,
            engine,
            ..
        } = self.context;
        if files.is_empty() {
            return Ok(());
        }
        query.read(query.files().map(|_| files), None, &|_, batch| {
            (engine.progress)(Progress::Read(batch.num_rows() as u64));
            engine.options.stop.check()?;
            for (number, batch) in self.split(&columns.conform(&batch, strategy)?)? {
                let batch = bound.detector.with_cache(&batch, &bound.data)?;
                self.count(number, &batch)?;
                each(
                    number,
                    self.erased
                        .as_ref()
                        .map_or_else(|| Ok(batch.clone()), |erased| erased.pass(&batch))?,
                )?;
            }
            Ok(())
        })
    }

    fn split(&self, batch: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let Some(column) = self.context.bound.ingest.filter(|_| batch.num_rows() > 0) else {
            return Ok(vec![(0, batch.clone())]);
        };
        let number = |time: Time| self.times.binary_search(&time).ok();
        if let Some(time) = times::sole(batch.column(column))? {
            return Ok(number(time)
                .map(|number| (number, batch.clone()))
                .into_iter()
                .collect());
        }
        let micros = times::micros(batch.column(column))?;
        rows::split(batch, |row| number(Time::from_micros(micros[row])))
    }

    fn count(&self, number: usize, batch: &RecordBatch) -> Result<()> {
        let bound = self.context.bound;
        let mut values = 0;
        let mut old_values = 0;
        if self.context.has_checksums() {
            values = hash::checksum(&bound.detector.row_hashes(batch, &bound.data)?);
            old_values = match self.context.columns.new.as_slice() {
                [] => values,
                new => hash::checksum(
                    &ChangeDetector::NOTHING
                        .row_hashes(batch, &columns::without(&bound.data, new))?,
                ),
            };
        }
        let sums = &mut self.sums.lock()[number];
        sums.rows += batch.num_rows() as u64;
        sums.values = sums.values.wrapping_add(values);
        sums.old_values = sums.old_values.wrapping_add(old_values);
        Ok(())
    }

    /// The checksum that a batch's values have without the columns that this run adds.
    fn checksum_of_old_columns(&self, number: usize) -> String {
        format!("{:016x}", self.sums.lock()[number].old_values)
    }

    /// What has been read of a batch.
    fn stats(&self, number: usize) -> BatchStats {
        let Sums {
            rows, values: sum, ..
        } = self.sums.lock()[number];
        let types = types(self.context.bound);
        BatchStats {
            rows,
            checksum: self.context.has_checksums().then(|| Checksum {
                types,
                values: format!("{sum:016x}"),
            }),
        }
    }

    /// Each batch's tally, once all of it has been read.
    pub(crate) fn finish(&self, batch_files: &BatchFiles) -> Result<Vec<(Time, BatchStats)>> {
        let batch_stats: Vec<_> = self
            .times
            .iter()
            .enumerate()
            .map(|(number, time)| (*time, self.stats(number)))
            .collect();
        batch_stats.iter().try_for_each(|(time, stats)| {
            check_rows(self.context, batch_files, *time, stats.rows)
        })?;
        Ok(batch_stats)
    }
}

/// Starts the `types` of a checksum that Spark worked out. It has another hash, so the two engines'
/// never compare.
pub(crate) const SPARK: &str = "spark";

/// The fingerprint of the names and types of the query's columns.
pub(crate) fn types(bound: &BoundModel) -> String {
    let columns = bound.given.fields().iter();
    hash::fingerprint(
        columns.map(|field| format!("{} {}", field.name(), types::sql_name(field.data_type()))),
    )
}

/// Fails if a batch has other than the `rows` that the survey counted.
pub(crate) fn check_rows(
    context: &RunContext<'_>,
    batch_files: &BatchFiles,
    time: Time,
    rows: u64,
) -> Result<()> {
    if context.bound.ingest.is_none() || rows == batch_files.rows(time) {
        return Ok(());
    }
    Err(Error::input(format!(
        "the batch of {time} had {} rows, and then {rows} when read again",
        batch_files.rows(time)
    ))
    .with_hint(
        "run again when the source is at rest, and keep the clock and random values out of the \
         query",
    ))
}
