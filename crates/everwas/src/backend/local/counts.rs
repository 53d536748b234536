//! Counts rows for the guards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft, Store};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use super::partitioned::PartitionedInput;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::cuts::{Cuts, RowsByStretch, add_up};
use crate::backend::scopes::Scopes;
use crate::backend::steps::{DayOfDeletes, Replacement};
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::bound::BoundModel;
use crate::schema::versions::VersionColumns;

pub(super) fn by_stretch(
    bound: &BoundModel,
    cuts: &Cuts,
    scopes: &Scopes,
    store: &Store,
    files: &[&DataFile],
) -> Result<Vec<RowsByStretch>> {
    let schema = scopes.columns(bound, &cuts.field);
    let totals = Mutex::new(vec![RowsByStretch::new(); scopes.len()]);
    files.par_iter().try_for_each(|file| -> Result<()> {
        file.open(store)?.read(&schema, file.live(store)?, |chunk| {
            let stretches = cuts.stretches(chunk.batch.column(0))?;
            let numbers = scopes.of_rows(bound, &chunk.batch)?;
            let places: Vec<_> = numbers.into_iter().zip(stretches).collect();
            let mut totals = totals.lock();
            for same in places.chunk_by(|a, b| a == b) {
                if let (Some(scope), Some(start)) = same[0] {
                    add_up(&mut totals[scope], [(start, same.len() as u64)]);
                }
            }
            Ok(())
        })
    })?;
    Ok(totals.into_inner())
}

/// The rows that one batch has for one partition of the table.
#[derive(Clone, Copy, Default)]
struct Delivery {
    /// The batch's time in microseconds.
    time: i64,
    rows: u64,
}

/// What is known of one partition of the table.
#[derive(Clone, Copy, Default)]
struct PartitionSlot {
    stored: Delivery,
    /// The last batch that has been read and has rows for it.
    read: Delivery,
}

impl PartitionSlot {
    /// The rows of the newest batch before `time`.
    fn rows_before(self, time: i64) -> u64 {
        let earlier = [self.stored, self.read]
            .into_iter()
            .filter(|it| it.rows > 0 && it.time < time);
        earlier.max_by_key(|it| it.time).map_or(0, |it| it.rows)
    }
}

pub(super) fn replaced_partitions(
    source: BatchSource<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &Draft<'_>,
) -> AttemptResult<Vec<Replacement>> {
    let context = source.context;
    let bound = context.bound;
    let store = draft.store();
    let partitions = context.partitions(0);
    let reader = BatchReader::new(source, times);
    let input = PartitionedInput::new(&reader, partitions)?;
    let replacements = Mutex::new(vec![Replacement::default(); times.len()]);

    for partition in HashPartition::all(partitions) {
        let slots = GrowingKeyTable::<PartitionSlot>::new(partition, 0);
        draft.files.par_iter().try_for_each(|file| {
            let reader = file.open(store)?;
            let columns = bound.keyed(bound.token_columns(&reader));
            reader.read(&columns, file.live(store)?, |chunk| {
                let batches = bound.detector.tokens(&chunk.batch)?;
                slots.upsert(&bound.keys(&chunk.batch)?, |row, slot| {
                    if !redo.contains(&Time::from_micros(batches[row])) {
                        slot.stored.time = batches[row];
                        slot.stored.rows += 1;
                    }
                });
                context.check_memory(partition, slots.bytes())
            })
        })?;

        for (number, time) in times.iter().map(|time| time.micros()).enumerate() {
            input.read(number, partition, |chunk| {
                let mut removed = 0;
                slots.upsert(&bound.keys(&chunk)?, |_, slot| {
                    if slot.read.rows == 0 || slot.read.time != time {
                        removed += slot.rows_before(time);
                        slot.read = Delivery { time, rows: 0 };
                    }
                    slot.read.rows += 1;
                });
                let replacement = &mut replacements.lock()[number];
                replacement.added += chunk.num_rows() as u64;
                replacement.removed += removed;
                context.check_memory(partition, slots.bytes())
            })?;
        }
    }
    Ok(replacements.into_inner())
}

pub(super) fn deletes_by_day(
    versions: &VersionColumns,
    since: Time,
    store: &Store,
    files: &[&DataFile],
) -> Result<BTreeMap<Time, DayOfDeletes>> {
    let schema = Arc::new(Schema::new(versions.span()));
    let days = Mutex::new(BTreeMap::<Time, DayOfDeletes>::new());
    // Calls `visit` with the day, the start and the end of each version.
    let scan = |visit: fn(&mut DayOfDeletes, Time, Time)| {
        files.par_iter().try_for_each(|file| -> Result<()> {
            file.open(store)?.read(&schema, file.live(store)?, |chunk| {
                let starts = versions.starts(&chunk.batch)?;
                let end = versions.ends(&chunk.batch)?;
                let mut days = days.lock();
                for (row, start) in starts.iter().enumerate() {
                    if let Some(end) = end(row).filter(|end| *end >= since) {
                        let fresh = DayOfDeletes {
                            first: end,
                            keys: 0,
                        };
                        let day = days.entry(end.start_of_day()).or_insert(fresh);
                        visit(day, Time::from_micros(*start), end);
                    }
                }
                Ok(())
            })
        })
    };
    scan(|day, _, end| day.first = day.first.min(end))?;
    scan(|day, start, _| day.keys += u64::from(start < day.first))?;
    Ok(days.into_inner())
}
