//! Brings each key's rows together, mends them, and writes the versions.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::{CHUNK_ROWS, hash, times};
use everwas_core::spill::SpillBuffer;
use everwas_core::{rows, types};
use everwas_rules::events::Version;
use everwas_rules::history::Ending;
use everwas_rules::import;
use everwas_rules::import::Row;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_table::{Role, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Import;
use super::findings::Findings;
use super::old_rows::{FROM, IS_CORRECTED, IS_MARKER, OldRows, TO};
use crate::attempt::budget::Budget;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason, Strategy};
use crate::backend::local::dedupe::Ranks;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::bound::BoundModel;
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::widen;

/// The memory that a row takes besides its values and its key.
const BYTES_PER_ROW: usize = 2 * size_of::<OldRecord>() + 48;

/// A row of the old table, and where its values are.
#[derive(Clone, Copy)]
struct OldRecord {
    /// A number that stands for the key.
    key: u32,
    chunk: u32,
    row: u32,
    old: Row<()>,
}

/// One attempt at writing the old table's rows as versions.
pub(super) struct Adopter<'a> {
    pub import: &'a Import<'a>,
    pub bound: &'a BoundModel,
    pub sink: &'a Sink<'a>,
    pub budget: Budget,
    pub strategy: &'a Strategy,
}

impl Adopter<'_> {
    pub(super) fn run(
        &self,
        old_rows: &OldRows<'_>,
        erased_filter: Option<&ErasedKeyFilter<'_>>,
    ) -> AttemptResult<Findings> {
        let bound = self.bound;
        let stop = &self.import.engine.options.stop;
        let per_row = bound.row_length() + (BYTES_PER_ROW + bound.key_length()) as u64;
        let partitions = self
            .budget
            .partitions(old_rows.estimated_rows().saturating_mul(per_row))
            .max(self.strategy.partitions);
        let spill = SpillBuffer::new(self.budget.spill);
        let corrected = AtomicU64::new(0);
        old_rows.read(&bound.data, |chunk| {
            stop.check()?;
            let is_corrected = flags(&chunk, IS_CORRECTED)?;
            let believed = rows::filter(&chunk, |row| !is_corrected(row))?;
            corrected.fetch_add(
                (chunk.num_rows() - believed.num_rows()) as u64,
                Ordering::Relaxed,
            );
            let kept = match erased_filter {
                Some(filter) => filter.without_erased(&believed)?,
                None => believed,
            };
            let keys = bound.keys(&kept)?;
            let parts = rows::split(&kept, |row| {
                Some(HashPartition::of(keys.hashes[row], partitions))
            })?;
            Ok(parts
                .iter()
                .try_for_each(|(partition, part)| spill.push(*partition, part))?)
        })?;

        let findings = Mutex::new(Findings::new(
            self.import.options.repair,
            corrected.into_inner(),
        ));
        for partition in HashPartition::all(partitions) {
            let chunks = self.gather(&spill, partition)?;
            let records = self.records(&chunks, partition)?;
            let ranks = Ranks::new(bound, &chunks)?;
            let mut portions = Vec::new();
            let mut rest = records.as_slice();
            while let Some(last) = rest.get(CHUNK_ROWS).or(rest.last()) {
                portions.extend(
                    rest.split_off(..rest.partition_point(|record| record.key <= last.key)),
                );
            }
            portions.into_par_iter().try_for_each(|records| {
                stop.check()?;
                let (versions, mut found) = self.mend(&chunks, &ranks, records)?;
                // Once the import is sure to be refused, it goes on only to count what else is
                // wrong.
                if !found.is_refused() && !findings.lock().is_refused() {
                    self.write(&chunks, &versions, &mut found)?;
                }
                findings.lock().add(found);
                Ok::<_, Error>(())
            })?;
        }
        Ok(findings.into_inner())
    }

    fn gather(
        &self,
        spill: &SpillBuffer<u32>,
        partition: HashPartition,
    ) -> AttemptResult<Vec<RecordBatch>> {
        let chunks = Mutex::new(Vec::new());
        let bytes = AtomicUsize::new(0);
        spill.drain(partition.number, |chunk| {
            let size =
                rows::size(&chunk) + chunk.num_rows() * (BYTES_PER_ROW + self.bound.key_length());
            if bytes.fetch_add(size, Ordering::Relaxed) + size > self.budget.work {
                return Err(AttemptError::Restart(RestartReason::Memory(
                    partition.count,
                )));
            }
            chunks.lock().push(chunk);
            Ok(())
        })?;
        Ok(chunks.into_inner())
    }

    /// A record for each row of one hash partition, sorted by key.
    fn records(
        &self,
        chunks: &[RecordBatch],
        partition: HashPartition,
    ) -> AttemptResult<Vec<OldRecord>> {
        let keys = GrowingKeyTable::<u32>::new(HashPartition::WHOLE, 0);
        let numbered = AtomicU32::new(0);
        let open_ends = [
            self.import.options.valid_to_current,
            self.import.history.validity.valid_to_current,
        ];
        let all = Mutex::new(Vec::with_capacity(
            chunks.iter().map(RecordBatch::num_rows).sum(),
        ));
        chunks
            .par_iter()
            .zip(rows::numbers(chunks.len()))
            .try_for_each(|(chunk, number)| {
                let from = rows::column(chunk, FROM)?;
                let to = rows::column(chunk, TO)?;
                let is_marker = flags(chunk, IS_MARKER)?;
                let mut values = vec![0; chunk.num_rows()];
                hash::add_columns(&rows::select(chunk, &self.bound.data)?, &mut values)?;
                let mut records = Vec::with_capacity(chunk.num_rows());
                keys.upsert(&self.bound.keys(chunk)?, |row, key| {
                    if *key == 0 {
                        *key = numbered.fetch_add(1, Ordering::Relaxed) + 1;
                    }
                    let from = times::value(from, row);
                    let to = times::value(to, row);
                    let to = to.filter(|to| !open_ends.contains(&Some(*to)));
                    let old = Row {
                        from,
                        to,
                        is_marker: is_marker(row),
                        values: values[row],
                        rank: (),
                    };
                    records.push(OldRecord {
                        key: *key,
                        chunk: number,
                        row: rows::number(row),
                        old,
                    });
                });
                all.lock().append(&mut records);
                Ok::<_, Error>(())
            })?;
        if keys.bytes() > self.budget.work {
            return Err(AttemptError::Restart(RestartReason::Memory(
                partition.count,
            )));
        }
        let mut all = all.into_inner();
        all.par_sort_unstable_by_key(|record| record.key);
        Ok(all)
    }

    /// Mends the rows of some keys into versions. `records` must hold all the rows of each.
    fn mend(
        &self,
        chunks: &[RecordBatch],
        ranks: &Ranks,
        records: &[OldRecord],
    ) -> Result<(Vec<(OldRecord, Version)>, Findings)> {
        let grain = self.bound.history()?.grain;
        let soon = self.soon();
        let mut versions = Vec::with_capacity(records.len());
        let mut found = Findings::new(self.import.options.repair, 0);
        for records in records.chunk_by(|a, b| a.key == b.key) {
            let ranked = |record: &OldRecord| Row {
                from: record.old.from,
                to: record.old.to,
                is_marker: record.old.is_marker,
                values: record.old.values,
                rank: ranks.of(record.chunk, record.row),
            };
            let mended = import::mend(&records.iter().map(ranked).collect::<Vec<_>>(), grain);
            let late_delete = mended
                .versions
                .last()
                .and_then(|last| last.end)
                .filter(|(end, _)| *end > soon);
            if !mended.changes.is_empty() || mended.tie.is_some() || late_delete.is_some() {
                let row = chunks[records[0].chunk as usize].slice(records[0].row as usize, 1);
                let key = self.bound.key_text(&row, 0)?;
                for change in &mended.changes {
                    found.note_change(&key, &records[change.row].old, change);
                }
                if let Some(row) = mended.tie {
                    let start = records[row].old.from.unwrap_or(Time::EPOCH);
                    found.ties.push((key.clone(), start));
                }
                if let Some((end, _)) = late_delete {
                    found.late_deletes.push((key, end));
                }
            }
            for version in mended.versions {
                let record = records[version.event];
                // Note all three times: the row's own are not cut to the day, and the version's end
                // may be the start of a delete marker.
                let end = version.end.map(|(end, _)| end);
                for time in [record.old.from, record.old.to, end].into_iter().flatten() {
                    found.note_time(time, soon);
                }
                found.future_rows += u64::from(version.from > soon);
                versions.push((record, version));
            }
        }
        Ok((versions, found))
    }

    /// The latest time that is not taken for a mistake. Up to here, a time may be from a clock in
    /// another zone.
    fn soon(&self) -> Time {
        self.import.engine.now.plus_micros(DAY)
    }

    fn write(
        &self,
        chunks: &[RecordBatch],
        versions: &[(OldRecord, Version)],
        found: &mut Findings,
    ) -> Result<()> {
        let bound = self.bound;
        let chunks = chunks.iter().collect::<Vec<_>>();
        for ending in [None, Some(Ending::Changed), Some(Ending::Deleted)] {
            let chosen: Vec<_> = versions
                .iter()
                .filter(|(_, v)| v.end.map(|(_, ending)| ending) == ending)
                .collect();
            for chosen in chosen.chunks(CHUNK_ROWS) {
                let places: Vec<_> = chosen
                    .iter()
                    .map(|(at, _)| (at.chunk as usize, at.row as usize))
                    .collect();
                let data = rows::select(
                    &interleave_record_batch(&chunks, &places).or_bug()?,
                    &bound.data,
                )?;
                let starts: Vec<_> = chosen
                    .iter()
                    .map(|(_, version)| version.from.micros())
                    .collect();
                let data = self.as_events(rows::compact(&data)?, chosen, found)?;
                for column in [bound.row_time, bound.ingest].into_iter().flatten() {
                    for time in &times::micros(data.column(column))? {
                        found.note_time(Time::from_micros(*time), self.soon());
                    }
                }
                found.null_keys += bound.keys(&data)?.null_count() as u64;
                let opened = bound.opened(&data, starts)?;
                let ends = chosen
                    .iter()
                    .filter_map(|(_, version)| version.end.map(|(at, _)| at.micros()));
                match ending {
                    None => bound.store(self.sink, Role::Open, 0, &opened)?,
                    Some(ending) => {
                        bound.close(self.sink, &opened, ends.collect(), ending)?;
                    }
                }
            }
            let count = chosen.len() as u64;
            found.counts.opened += count;
            if ending == Some(Ending::Changed) {
                found.counts.closed += count;
            } else if ending == Some(Ending::Deleted) {
                found.counts.deleted += count;
            }
        }
        Ok(())
    }

    /// In a history of events, sets each row's time to its version's start. A version of a change
    /// feed is its own event, so the two must agree.
    fn as_events(
        &self,
        data: RecordBatch,
        versions: &[&(OldRecord, Version)],
        found: &mut Findings,
    ) -> Result<RecordBatch> {
        let Some(column) = self.bound.row_time.filter(|_| self.import.is_events()) else {
            return Ok(data);
        };
        let grain = self.bound.history()?.grain;
        let mut columns = data.columns().to_vec();
        let field = data.schema_ref().field(column);
        let is_finer = times::grain(field.data_type()) != Some(grain);
        let mut row_times = Vec::with_capacity(versions.len());
        for (row, (record, version)) in versions.iter().enumerate() {
            let stored = times::value(&columns[column], row);
            // By date, the time of day says which of that day's events the version already
            // reflects.
            let known = [stored, record.old.from.filter(|_| is_finer)];
            let time = known
                .into_iter()
                .flatten()
                .find(|time| grain.cut(*time) == version.from)
                .unwrap_or(version.from);
            found.redated_rows += u64::from(stored.is_some_and(|stored| stored != time));
            row_times.push(time.micros());
        }
        let row_times = times::array(row_times, Grain::Timestamp);
        columns[column] = widen::without_loss(&row_times, field.data_type()).ok_or_else(|| {
            Error::input(format!(
                "`{}` is {}, so it cannot hold the imported starts",
                field.name(),
                types::sql_name(field.data_type())
            ))
            .with_hint("cast it to TIMESTAMP in the query, or set `time_data_type DATE`")
        })?;
        rows::batch(data.schema_ref(), columns, data.num_rows())
    }
}

/// Whether a boolean column is true, by row.
fn flags<'a>(chunk: &'a RecordBatch, name: &str) -> Result<impl Fn(usize) -> bool + use<'a>> {
    let flags = rows::column(chunk, name)?.as_boolean();
    Ok(move |row| flags.is_valid(row) && flags.value(row))
}
