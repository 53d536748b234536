//! Reads the query's rows, batch by batch or all at once, ready to be applied.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use everwas_rules::batches::{Checksum, Tally};
use everwas_rules::model::Kind;
use everwas_rules::time::Time;
use parking_lot::Mutex;

use super::forget::Sieve;
use super::job::Job;
use super::survey::Holdings;
use crate::error::{Error, Result};
use crate::report::Progress;
use crate::rows::{self, hash, times};
use crate::table::Forgotten;
use crate::types;

/// Some batches of the query. Without an ingest column there is one, and all rows belong to it.
pub(super) struct Feed<'a> {
    pub job: &'a Job<'a>,
    /// The batches' times, rising.
    pub times: Vec<Time>,
    /// For each batch, the query's files that hold its rows.
    files: Vec<Vec<usize>>,
    sieve: Option<Sieve<'a>>,
    /// For each batch, the number of rows read and the sum of their hashes.
    sums: Mutex<Vec<(u64, u64)>>,
}

/// Where a run finds its batches.
#[derive(Clone, Copy)]
pub(super) struct Supply<'a> {
    pub job: &'a Job<'a>,
    pub holdings: &'a Holdings,
    pub forgotten: Option<&'a Forgotten>,
}

impl<'a> Supply<'a> {
    pub(super) fn feed(&self, times: impl IntoIterator<Item = Time>) -> Feed<'a> {
        let times: Vec<_> = times.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        let files = times.iter().map(|time| self.holdings.files(*time).collect()).collect();
        let sieve = self.forgotten.map(|forgotten| Sieve::new(self.job.shape, forgotten));
        Feed { job: self.job, sums: Mutex::new(vec![(0, 0); times.len()]), times, files, sieve }
    }

    /// About how many rows the largest of these batches has.
    pub(super) fn largest(&self, times: &[Time]) -> u64 {
        times.iter().map(|time| self.holdings.rows(*time)).max().unwrap_or(0)
    }
}

impl Feed<'_> {
    pub(super) fn files(&self, batch: usize) -> &[usize] {
        &self.files[batch]
    }

    /// Calls `each` from many threads with rows and the number of their batch, reading each file once.
    pub(super) fn read_all(&self, each: impl Fn(usize, RecordBatch) -> Result<()> + Sync) -> Result<()> {
        self.read(&self.files.iter().flatten().copied().collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>(), each)
    }

    /// The same for some of the files. No file may be read twice.
    pub(super) fn read(&self, files: &[usize], each: impl Fn(usize, RecordBatch) -> Result<()> + Sync) -> Result<()> {
        let Job { query, columns, shape, tactics, engine, .. } = self.job;
        if files.is_empty() {
            return Ok(());
        }
        query.read(query.files().map(|_| files), None, &|_, batch| {
            (engine.progress)(Progress::Read(batch.num_rows() as u64));
            engine.options.stop.check()?;
            for (number, batch) in self.split(&columns.conform(&batch, tactics)?)? {
                let batch = shape.marker.with_cache(&batch, &shape.data)?;
                self.count(number, &batch)?;
                each(number, self.sieve.as_ref().map_or_else(|| Ok(batch.clone()), |sieve| sieve.pass(&batch))?)?;
            }
            Ok(())
        })
    }

    fn split(&self, batch: &RecordBatch) -> Result<Vec<(usize, RecordBatch)>> {
        let Some(column) = self.job.shape.ingest.filter(|_| batch.num_rows() > 0) else {
            return Ok(vec![(0, batch.clone())]);
        };
        let micros = times::micros(batch.column(column))?;
        let number = |row: usize| self.times.binary_search(&Time::from_micros(micros[row])).ok();
        if micros.iter().all(|time| *time == micros[0]) {
            return Ok(number(0).map(|number| (number, batch.clone())).into_iter().collect());
        }
        rows::split(batch, number)
    }

    fn has_checksums(&self) -> bool {
        self.job.shape.ingest.is_some() || matches!(self.job.model.kind, Kind::Full)
    }

    fn count(&self, number: usize, batch: &RecordBatch) -> Result<()> {
        let shape = self.job.shape;
        let hashes = if self.has_checksums() { shape.marker.row_hashes(batch, &shape.data)? } else { Vec::new() };
        let sum = hash::checksum(&hashes);
        let (rows, total) = &mut self.sums.lock()[number];
        (*rows, *total) = (*rows + batch.num_rows() as u64, total.wrapping_add(sum));
        Ok(())
    }

    /// What has been read of a batch.
    pub(super) fn tally(&self, number: usize) -> Tally {
        let (rows, sum) = self.sums.lock()[number];
        let columns = self.job.shape.given.fields().iter();
        let types =
            hash::fingerprint(columns.map(|field| format!("{} {}", field.name(), types::sql_name(field.data_type()))));
        Tally { rows, checksum: self.has_checksums().then(|| Checksum { types, values: format!("{sum:016x}") }) }
    }

    /// Each batch's tally, once all of it has been read.
    pub(super) fn finish(&self, holdings: &Holdings) -> Result<Vec<(Time, Tally)>> {
        let tallies: Vec<_> = self.times.iter().enumerate().map(|(number, time)| (*time, self.tally(number))).collect();
        match tallies.iter().find(|(time, tally)| self.job.shape.ingest.is_some() && tally.rows != holdings.rows(*time))
        {
            Some((time, tally)) => Err(Error::input(format!(
                "the batch of {time} had {} rows, and then {} when read again",
                holdings.rows(*time),
                tally.rows
            ))
            .with_hint("run again when the source is at rest, and keep the clock and random values out of the query")),
            None => Ok(tallies),
        }
    }
}
