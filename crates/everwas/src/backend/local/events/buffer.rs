//! The new events of one hash partition, together with the stored events that they affect.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Int64Type;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::{CHUNK_ROWS, hash, times};
use everwas_rules::history::ChangeToken;
use everwas_rules::time::Time;
use everwas_sql::MARK;
use everwas_table::journal::Action;
use everwas_table::{Chunk, Deletions, Draft, Select, journal};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::bound::BoundModel;

/// The memory that an event takes besides its row.
pub(super) const BYTES_PER_EVENT: usize = 2 * size_of::<EventRecord>() + 32;

/// Where an event was found. Events with one key and time are looked at in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EventOrigin {
    Version,
    Journal,
    Replaced,
    New,
}

/// One event, new or stored, and where its row is in the [`EventBuffer`].
#[derive(Clone, Copy)]
pub(super) struct EventRecord {
    /// A number that stands for the key.
    pub key: u32,
    pub time: Time,
    pub origin: EventOrigin,
    pub is_delete: bool,
    /// For a new event, the number of the run that first read it, if a restatement needs that.
    pub run: u32,
    pub token: ChangeToken,
    /// A hash of the columns that the query gives.
    pub identity: u64,
    pub chunk: u32,
    pub row: u32,
}

/// What is known of a key that has new events.
#[derive(Clone, Copy, Default)]
struct KeyEvents {
    /// The key's number, from 1. Zero until it has been given one.
    number: u32,
    /// Where the key's history may start to change: the time of its first new event, cut as
    /// versions' times are.
    from: Time,
}

/// The events of one hash partition, in memory.
pub(super) struct EventBuffer {
    pub chunks: Vec<RecordBatch>,
    /// Sorted by key, time, origin, identity and run.
    pub records: Vec<EventRecord>,
    pub null_keys: u64,
    /// The time from which the stored events are taken back.
    pub restated_from: Time,
    /// For each chunk of stored versions, the number of its file in the draft and its rows'
    /// positions.
    places: HashMap<u32, (usize, Vec<u64>)>,
}

/// Fills an [`EventBuffer`] from many threads.
struct Collector<'a> {
    context: &'a RunContext<'a>,
    keys: GrowingKeyTable<KeyEvents>,
    buffer: Mutex<EventBuffer>,
    bytes: AtomicUsize,
}

impl EventBuffer {
    /// Buffers the `new` events, and the stored versions and journal entries that they affect.
    pub(super) fn gather(
        context: &RunContext<'_>,
        draft: &Draft<'_>,
        partition: HashPartition,
        new: Vec<RecordBatch>,
        restate_from: Option<Time>,
    ) -> AttemptResult<Self> {
        let bound = context.bound;
        let versions = context.bound.history()?;
        let grain = versions.grain;
        let new_rows: u64 = new.iter().map(|chunk| chunk.num_rows() as u64).sum();
        let expected = new_rows * u64::from(partition.count);
        let keys = GrowingKeyTable::<KeyEvents>::new(partition, expected);
        let numbered = AtomicU32::new(0);
        let null_keys = AtomicU64::new(0);
        let note = |key: &mut KeyEvents, from: Time| {
            if key.number == 0 {
                *key = KeyEvents {
                    number: numbered.fetch_add(1, Ordering::Relaxed) + 1,
                    from,
                };
            }
            key.from = key.from.min(from);
        };
        let firsts = new.par_iter().map(|chunk| {
            bound.require_row_times(chunk)?;
            let times = event_times(bound, chunk)?;
            let chunk_keys = bound.keys(chunk)?;
            null_keys.fetch_add(chunk_keys.null_count() as u64, Ordering::Relaxed);
            keys.upsert(&chunk_keys, |row, key| {
                note(key, grain.cut(Time::from_micros(times[row])));
            });
            Ok(times
                .iter()
                .min()
                .map(|first| grain.cut(Time::from_micros(*first))))
        });
        let mut first = firsts
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .min();

        if let Some(from) = restate_from {
            let from_cut = grain.cut(from);
            first = Some(first.map_or(from_cut, |first| first.min(from_cut)));
            read_stored_from(bound, draft, from, |chunk| {
                keys.upsert(&bound.keys(&chunk)?, |_, key| note(key, from_cut));
                Ok(())
            })?;
        }
        let buffer = Self {
            restated_from: restate_from.unwrap_or(Time::MAX),
            chunks: Vec::new(),
            records: Vec::new(),
            null_keys: null_keys.into_inner(),
            places: HashMap::new(),
        };
        let collector = Collector {
            context,
            bytes: keys.bytes().into(),
            keys,
            buffer: buffer.into(),
        };
        new.into_par_iter().try_for_each(|chunk| {
            collector
                .add(&chunk, |_| (EventOrigin::New, false))
                .map(drop)
        })?;
        if let Some(first) = first {
            collector.add_versions(draft, first)?;
            collector.add_journal(draft, first)?;
        }
        let mut buffer = collector.buffer.into_inner();
        buffer.records.par_sort_unstable_by_key(|record| {
            (
                record.key,
                record.time,
                record.origin,
                record.identity,
                record.run,
            )
        });
        Ok(buffer)
    }

    /// The records in portions for threads to take, with no key split between two.
    pub(super) fn portions(&self) -> Vec<&[EventRecord]> {
        let mut portions = Vec::new();
        let mut rest = self.records.as_slice();
        while let Some(last) = rest.get(CHUNK_ROWS).or(rest.last()) {
            let portion;
            (portion, rest) = rest.split_at(rest.partition_point(|record| record.key <= last.key));
            portions.push(portion);
        }
        portions
    }

    pub(super) fn chunk_of(&self, record: &EventRecord) -> &RecordBatch {
        &self.chunks[record.chunk as usize]
    }

    /// A stored version's file and its position there. `None` for any other event.
    pub(super) fn place(&self, record: &EventRecord) -> Option<(usize, u64)> {
        self.places
            .get(&record.chunk)
            .map(|(file, positions)| (*file, positions[record.row as usize]))
    }

    /// The rows of these records, with the columns of `bound.data`.
    pub(super) fn rows(&self, bound: &BoundModel, records: &[&EventRecord]) -> Result<RecordBatch> {
        let mut used = HashMap::new();
        let mut chunks = Vec::new();
        let mut picks = Vec::with_capacity(records.len());
        for record in records {
            let number = *used.entry(record.chunk).or_insert(chunks.len());
            if number == chunks.len() {
                chunks.push(rows::select(self.chunk_of(record), &bound.data)?);
            }
            picks.push((number, record.row as usize));
        }
        interleave_record_batch(&chunks.iter().collect::<Vec<_>>(), &picks).or_bug()
    }
}

/// Calls `each` from many threads with the keys of the stored events from `from` on.
fn read_stored_from(
    bound: &BoundModel,
    draft: &Draft<'_>,
    from: Time,
    each: impl Fn(RecordBatch) -> Result<()> + Sync,
) -> Result<()> {
    let store = draft.store();
    let time = &bound.data.fields()[bound.row_time.ok_or("events need a time").or_bug()?];
    let columns = bound.keyed([time.clone()]);
    let until = |last: Time, chunk: Chunk| {
        let times = event_times(bound, &chunk.batch)?;
        each(rows::filter(&chunk.batch, |row| {
            (from..=last).contains(&Time::from_micros(times[row]))
        })?)
    };
    let files = draft
        .files
        .par_iter()
        .filter(|file| *file.time_range(time.name()).end() >= from);
    files.try_for_each(|file| {
        file.open(store)?
            .read(&columns, file.live(store)?, |chunk| until(Time::MAX, chunk))
    })?;
    let journal = draft
        .state
        .contents
        .journal
        .par_iter()
        .filter(|file| file.last >= from);
    journal.try_for_each(|file| {
        file.open(store)?
            .read(&columns, Select::All, |chunk| until(file.last, chunk))
    })
}

fn event_times(
    bound: &BoundModel,
    chunk: &RecordBatch,
) -> Result<arrow::buffer::ScalarBuffer<i64>> {
    let column = bound.row_time.ok_or("events need a time").or_bug()?;
    times::micros(rows::column(chunk, bound.data.field(column).name())?)
}

impl Collector<'_> {
    /// Adds the versions that still hold where their key's new events begin, and all later ones.
    fn add_versions(&self, draft: &Draft<'_>, first: Time) -> AttemptResult<()> {
        let bound = self.context.bound;
        let versions = self.context.bound.history()?;
        let store = draft.store();
        let files = draft.files.par_iter().enumerate();
        files
            .filter(|(_, file)| versions.may_hold_open(file) || versions.may_end_from(file, first))
            .try_for_each(|(number, file)| {
                let reader = file.open(store)?;
                // Find the positions from the key and the end alone, and then fetch only those
                // rows.
                let wanted = Deletions::default();
                reader.read(
                    &bound.keyed([versions.to.clone()]),
                    file.live(store)?,
                    |chunk| {
                        let end = versions.ends(&chunk.batch)?;
                        let rows =
                            self.affected(&chunk.batch, |row| end(row).unwrap_or(Time::MAX))?;
                        wanted.add(file, rows.iter().map(|row| chunk.positions[*row as usize]));
                        Ok::<_, Error>(())
                    },
                )?;
                reader.read(
                    &bound.table,
                    Select::Only(&wanted.of(file)),
                    |Chunk {
                         batch: chunk,
                         positions,
                     }| {
                        let added = self.add(&chunk, |_| (EventOrigin::Version, false))?;
                        self.buffer.lock().places.insert(added, (number, positions));
                        Ok::<_, AttemptError>(())
                    },
                )
            })
    }

    /// Adds the journal's events from where their key's new events begin.
    fn add_journal(&self, draft: &Draft<'_>, first: Time) -> AttemptResult<()> {
        let columns = journal::schema(&self.context.bound.data);
        draft
            .state
            .contents
            .journal
            .par_iter()
            .filter(|file| file.last >= first)
            .try_for_each(|file| {
                file.open(draft.store())?
                    .read(&columns, Select::All, |chunk| {
                        let times = journal::times(&chunk.batch)?;
                        let mut affected =
                            self.affected(&chunk.batch, |row| Time::from_micros(times[row]))?;
                        affected.retain(|row| times[*row as usize] <= file.last.micros());
                        let chunk = rows::take(&chunk.batch, &affected)?;
                        let actions = journal::actions(&chunk)?;
                        let origin_of = |row: usize| {
                            let origin = if actions[row] == Action::Replaced as i8 {
                                EventOrigin::Replaced
                            } else {
                                EventOrigin::Journal
                            };
                            (origin, actions[row] == Action::Delete as i8)
                        };
                        self.add(&chunk, origin_of).map(drop)
                    })
            })
    }

    /// The rows that new events affect, rising: those whose key has new events that begin no later
    /// than the time that `until` gives for the row.
    fn affected(&self, chunk: &RecordBatch, until: impl Fn(usize) -> Time) -> Result<Vec<u32>> {
        let mut found = Vec::new();
        self.keys
            .find(&self.context.bound.keys(chunk)?, |row, key| {
                if until(row) >= key.from {
                    found.push(rows::number(row));
                }
            });
        found.sort_unstable();
        Ok(found)
    }

    /// Adds a chunk of events, and returns its number. `origin_of` gives each event's origin, and
    /// whether it was stored as a delete.
    fn add(
        &self,
        chunk: &RecordBatch,
        origin_of: impl Fn(usize) -> (EventOrigin, bool),
    ) -> AttemptResult<u32> {
        let bound = self.context.bound;
        let chunk = rows::compact(chunk)?;
        let times = event_times(bound, &chunk)?;
        let tokens = bound.detector.tokens(&chunk)?;
        let mut identities = vec![0; chunk.num_rows()];
        hash::add_columns(&rows::select(&chunk, &bound.given)?, &mut identities)?;
        let deletes = bound
            .delete_when
            .as_ref()
            .map(|condition| condition.evaluate(&chunk))
            .transpose()?;
        let deletes = |row| {
            deletes
                .as_ref()
                .is_some_and(|deletes| deletes.is_valid(row) && deletes.as_boolean().value(row))
        };
        let runs = chunk
            .column_by_name(MARK)
            .and_then(|runs| runs.as_primitive_opt::<Int64Type>());
        let mut records = Vec::with_capacity(chunk.num_rows());
        self.keys.find(&bound.keys(&chunk)?, |row, key| {
            let (origin, was_delete) = origin_of(row);
            let time = Time::from_micros(times[row]);
            records.push(EventRecord {
                key: key.number,
                time,
                origin,
                // An edit to `delete_when` leaves the stored events as they were read.
                is_delete: if origin == EventOrigin::New {
                    deletes(row)
                } else {
                    was_delete
                },
                run: runs.map_or(0, |runs| u32::try_from(runs.value(row)).unwrap_or(u32::MAX)),
                token: tokens[row],
                identity: identities[row],
                chunk: 0,
                row: rows::number(row),
            });
        });
        let size = rows::size(&chunk) + records.len() * BYTES_PER_EVENT;
        self.context.check_memory(
            self.keys.partition(),
            self.bytes.fetch_add(size, Ordering::Relaxed) + size,
        )?;

        let mut buffer = self.buffer.lock();
        let number = rows::number(buffer.chunks.len());
        buffer
            .records
            .extend(records.into_iter().map(|record| EventRecord {
                chunk: number,
                ..record
            }));
        buffer.chunks.push(chunk);
        Ok(number)
    }
}
