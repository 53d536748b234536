//! Fills an [`EventBuffer`]: finds the keys that a run touches, and loads their stored events from
//! where their history may change.
//!
//! In a plain feed that is the time of the key's first new event. Where versions are derived from
//! several events, it is so only if all that is stored of the key comes before what is new, as it
//! usually does. The open version then tells enough. Any other key's whole past is loaded.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use arrow::row::Row;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::{hash, times};
use everwas_rules::time::{Grain, Time};
use everwas_sql::MARK;
use everwas_table::journal::Action;
use everwas_table::{DataFile, Deletions, Draft, JournalFile, Select, journal};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::buffer::{BYTES_PER_EVENT, EventBuffer, EventOrigin, EventRecord, Place};
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::backend::feeds::FeedRules;
use crate::backend::local::dedupe::Ranks;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::bound::BoundModel;
use crate::schema::unchanged::marked;

/// What is known of a key whose history may change.
#[derive(Clone, Copy, Default)]
struct KeyEvents {
    /// The key's number, from 1. Zero until it has been given one.
    number: u32,
    /// Where the key's history may start to change: the time of its first new event, cut as
    /// versions' times are. It is the least time if the whole past is needed.
    from: Time,
    /// The chunk and the row of the new event or truncate with the least sequence.
    first: Option<(u32, u32)>,
}

/// Fills an [`EventBuffer`] from many threads.
struct Collector<'a> {
    context: &'a RunContext<'a>,
    draft: &'a Draft<'a>,
    rules: FeedRules,
    grain: Grain,
    keys: GrowingKeyTable<KeyEvents>,
    numbered: AtomicU32,
    /// The sequences of the new events' chunks, and then of the new truncates'.
    sequences: Ranks,
    buffer: Mutex<EventBuffer>,
    bytes: AtomicUsize,
}

/// Buffers the `new` events and `truncates`, and the stored versions and journal entries that they
/// affect.
pub(super) fn gather(
    context: &RunContext<'_>,
    draft: &Draft<'_>,
    rules: FeedRules,
    partition: HashPartition,
    new: &[RecordBatch],
    truncates: &[RecordBatch],
) -> AttemptResult<EventBuffer> {
    let bound = context.bound;
    let new_rows: u64 = new.iter().map(|chunk| chunk.num_rows() as u64).sum();
    let collector = Collector {
        context,
        draft,
        rules,
        grain: bound.history()?.grain,
        keys: GrowingKeyTable::new(partition, new_rows * u64::from(partition.count)),
        numbered: 0.into(),
        sequences: Ranks::by_sequence(bound, &[new, truncates].concat())?,
        buffer: Mutex::default(),
        bytes: 0.into(),
    };
    let numbered = new.par_iter().zip(rows::numbers(new.len()));
    let masked = numbered.map(|(chunk, number)| collector.note_new(chunk, number));
    let masked: Vec<_> = masked.collect::<Result<_>>()?;
    let stored_truncates = collector.stored_truncates()?;
    collector.note_stored(truncates, new.len())?;
    if rules.is_derived {
        collector.find_late_keys(&stored_truncates)?;
    }
    collector.hold(collector.keys.bytes())?;

    masked.into_par_iter().try_for_each(|chunk| {
        let deletes = bound.deletes(&chunk)?;
        let marks = chunk.column_by_name(MARK);
        let runs = marks.and_then(|runs| runs.as_primitive_opt::<Int64Type>());
        let run = |row| runs.map_or(0, |runs| runs.value(row));
        let describe = |row| (EventOrigin::New, deletes.value(row), run(row));
        collector.add(&chunk, describe).map(drop)
    })?;
    if let Some(first) = collector.first() {
        collector.add_versions(first)?;
        collector.add_journal(first)?;
    }
    let mut buffer = collector.buffer.into_inner();
    add_truncates(bound, &mut buffer, &stored_truncates, EventOrigin::Journal)?;
    add_truncates(bound, &mut buffer, truncates, EventOrigin::New)?;
    if !bound.sequence.is_empty() {
        place_by_sequence(bound, &mut buffer, rules.sequenced_from)?;
    }
    let order = |it: &EventRecord| (it.key, it.place, it.origin, it.identity, it.run);
    buffer.records.par_sort_unstable_by_key(order);
    Ok(buffer)
}

pub(super) fn event_times(bound: &BoundModel, chunk: &RecordBatch) -> Result<ScalarBuffer<i64>> {
    let column = bound.row_time.ok_or("events need a time").or_bug()?;
    times::micros(rows::column(chunk, bound.data.field(column).name())?)
}

fn add_truncates(
    bound: &BoundModel,
    buffer: &mut EventBuffer,
    chunks: &[RecordBatch],
    origin: EventOrigin,
) -> Result<()> {
    for chunk in chunks {
        for (micros, row) in event_times(bound, chunk)?.iter().zip(0..) {
            let time = Time::from_micros(*micros);
            buffer.truncates.push(EventRecord {
                key: 0,
                place: Place::Time(time),
                time,
                origin,
                is_delete: true,
                has_past: true,
                run: 0,
                token: 0,
                identity: 0,
                chunk: rows::number(buffer.chunks.len()),
                row,
            });
        }
        buffer.chunks.push(chunk.clone());
    }
    Ok(())
}

/// Gives the events from `since` on their places by `sequence_by`.
fn place_by_sequence(bound: &BoundModel, buffer: &mut EventBuffer, since: Time) -> Result<()> {
    let sequences = Ranks::by_sequence(bound, &buffer.chunks)?;
    let all = buffer.records.iter_mut().chain(&mut buffer.truncates);
    let sequenced = all.filter(|record| record.time >= since);
    let mut sorted: Vec<_> = sequenced
        .map(|record| (sequences.of(record.chunk, record.row), record))
        .collect();
    sorted.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
    for (rank, same) in sorted.chunk_by_mut(|a, b| a.0 == b.0).enumerate() {
        for (_, record) in same {
            record.place = Place::Sequence(rank);
        }
    }
    Ok(())
}

impl Collector<'_> {
    /// Notes that a key's history may change from `from` on, and from the sequence at `place` on.
    fn note(&self, key: &mut KeyEvents, from: Time, place: Option<(u32, u32)>) {
        if key.number == 0 {
            key.number = self.numbered.fetch_add(1, Ordering::Relaxed) + 1;
            key.from = from;
        }
        key.from = key.from.min(from);
        let places = key.first.into_iter().chain(place);
        key.first = places.min_by_key(|(chunk, row)| self.sequences.of(*chunk, *row));
    }

    /// The earliest time from which any key's history may change.
    fn first(&self) -> Option<Time> {
        self.keys.scan(|key| Some(key.from)).into_iter().min()
    }

    /// Notes the keys of a chunk of new events, and returns it with its masks.
    fn note_new(&self, chunk: &RecordBatch, number: u32) -> Result<RecordBatch> {
        let bound = self.context.bound;
        bound.require_row_times(chunk)?;
        bound.require_sequence(chunk)?;
        let unchanged = bound.unchanged.as_ref().ok_or("no feed").or_bug()?;
        let masks = unchanged.masks(chunk)?;
        let is_current: Vec<_> = bound
            .data
            .fields()
            .iter()
            .map(|it| bound.is_current(it))
            .collect();
        let times = event_times(bound, chunk)?;
        let keys = bound.keys(chunk)?;
        self.buffer.lock().null_keys += keys.null_count() as u64;
        self.keys.upsert(&keys, |row, key| {
            // The open version may have an older value than the event before this one had.
            let from = if marked(masks.value(row)).any(|column| !is_current[column]) {
                Time::MIN
            } else {
                self.grain.cut(Time::from_micros(times[row]))
            };
            self.note(key, from, Some((number, rows::number(row))));
        });
        let mut columns = chunk.columns().to_vec();
        columns.push(Arc::new(masks));
        rows::batch(
            &bound.with_masks(chunk.schema_ref()),
            columns,
            chunk.num_rows(),
        )
    }

    /// Notes the keys whose events a restatement takes back, and all keys if a truncate comes or goes.
    /// The sequences of the new `truncates` start at the chunk `offset`.
    fn note_stored(&self, truncates: &[RecordBatch], offset: usize) -> Result<()> {
        let bound = self.context.bound;
        let restated_from = self.rules.restated_from;
        let mut all = KeyEvents {
            number: 1,
            from: Time::MAX,
            first: None,
        };
        for (chunk, number) in truncates.iter().zip(rows::number(offset)..) {
            for (time, row) in event_times(bound, chunk)?.iter().zip(0..) {
                self.note(&mut all, Time::from_micros(*time), Some((number, row)));
            }
        }
        let stored = &self.draft.state.contents.feed.truncates;
        if stored.last().is_some_and(|last| *last >= restated_from) {
            all.from = all.from.min(restated_from);
        }
        let since = match (all.from, restated_from) {
            (Time::MAX, Time::MAX) => return Ok(()),
            (Time::MAX, _) => restated_from,
            _ => Time::MIN,
        };
        let from = self.grain.cut(all.from.min(restated_from));
        let time = bound.data.field(bound.row_time.unwrap_or_default()).name();
        let may_reach = |file: &DataFile| *file.time_range(time).end() >= since;
        self.scan_stored(may_reach, since, |chunk, times| {
            let chunk = rows::filter(chunk, |row| times[row] >= since.micros())?;
            let keys = bound.keys(&chunk)?;
            self.keys
                .upsert(&keys, |_, key| self.note(key, from, all.first));
            Ok(())
        })?;
        // A key that has only new events meets the truncates too.
        if since == Time::MIN {
            self.keys.scan(|key| {
                self.note(key, from, all.first);
                None::<()>
            });
        }
        Ok(())
    }

    /// Asks for the whole past of each key that has a stored event no earlier than a new one, in time
    /// or in sequence. A key's last event is its open version, a journal entry or a truncate.
    fn find_late_keys(&self, stored_truncates: &[RecordBatch]) -> Result<()> {
        let bound = self.context.bound;
        let versions = bound.history()?;
        let Some(first) = self.first() else {
            return Ok(());
        };
        let check = |key: &mut KeyEvents, time: Time, sequence: Option<Row<'_>>| {
            let first = key
                .first
                .and_then(|(chunk, row)| self.sequences.of(chunk, row));
            if time >= key.from || (first.is_some() && sequence >= first) {
                key.from = Time::MIN;
            }
        };
        let stored = Ranks::by_sequence(bound, stored_truncates)?;
        let chunks = stored_truncates.iter().zip(0..);
        let places =
            chunks.flat_map(|(it, at)| rows::numbers(it.num_rows()).map(move |row| (at, row)));
        let greatest = places
            .filter_map(|(chunk, row)| stored.of(chunk, row))
            .max();
        if let Some(last) = self.draft.state.contents.feed.truncates.last() {
            self.keys.scan(|key| {
                check(key, *last, greatest);
                None::<()>
            });
        }

        let since = if bound.sequence.is_empty() {
            first
        } else {
            Time::MIN
        };
        let time = bound.data.field(bound.row_time.unwrap_or_default()).name();
        let may_reach =
            |file: &DataFile| versions.may_hold_open(file) && *file.time_range(time).end() >= since;
        self.scan_stored(may_reach, since, |chunk, times| {
            let mut found = Vec::new();
            let keys = bound.keys(chunk)?;
            self.keys
                .find(&keys, |row, _| found.push(rows::number(row)));
            found.sort_unstable();
            let chunk = rows::take(chunk, &found)?;
            let sequences = Ranks::by_sequence(bound, slice::from_ref(&chunk))?;
            self.keys.find(&bound.keys(&chunk)?, |row, key| {
                let time = Time::from_micros(times[found[row] as usize]);
                check(key, time, sequences.of(0, rows::number(row)));
            });
            Ok(())
        })
    }

    /// Calls `each` from many threads with the keys, sequences and times of the versions in the
    /// chosen files, and of the entries in the journal's files that reach `since`.
    fn scan_stored(
        &self,
        is_chosen: impl Fn(&DataFile) -> bool + Sync,
        since: Time,
        each: impl Fn(&RecordBatch, &[i64]) -> Result<()> + Sync,
    ) -> Result<()> {
        let bound = self.context.bound;
        let store = self.draft.store();
        let columns = bound.keyed(bound.order_columns());
        let files = self.draft.files.par_iter().filter(|file| is_chosen(file));
        files.try_for_each(|file| {
            file.open(store)?
                .read(&columns, file.live(store)?, |chunk| {
                    each(&chunk.batch, &event_times(bound, &chunk.batch)?)
                })
        })?;
        self.journal_from(since).try_for_each(|file| {
            file.open(store)?.read(&columns, Select::All, |chunk| {
                let times = event_times(bound, &chunk.batch)?;
                let chunk = rows::filter(&chunk.batch, |row| times[row] <= file.last.micros())?;
                each(&chunk, &event_times(bound, &chunk)?)
            })
        })
    }

    fn journal_from(&self, since: Time) -> impl ParallelIterator<Item = &JournalFile> {
        let files = self.draft.state.contents.journal.par_iter();
        files.filter(move |file| file.last >= since)
    }

    /// Calls `each` from many threads with the entries of `file` that `choose` picks, given their
    /// `columns`. Only those entries are fetched whole.
    fn fetch_entries<E: From<Error> + Send>(
        &self,
        file: &JournalFile,
        columns: &SchemaRef,
        choose: impl Fn(&RecordBatch, &[i64], &[i8]) -> Result<Vec<u32>> + Sync,
        each: impl Fn(RecordBatch) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let bound = self.context.bound;
        let reader = file.open(self.draft.store())?;
        let wanted = Mutex::new(RoaringTreemap::new());
        reader.read(&journal::schema(columns), Select::All, |chunk| {
            let times = journal::times(&chunk.batch)?;
            let mut rows = choose(&chunk.batch, &times, journal::actions(&chunk.batch)?)?;
            rows.retain(|row| times[*row as usize] <= file.last.micros());
            let positions = rows.iter().map(|row| chunk.positions[*row as usize]);
            wanted.lock().extend(positions);
            Ok::<_, Error>(())
        })?;
        let whole = bound.with_masks(&journal::with_run(&journal::schema(&bound.data)));
        reader.read(&whole, Select::Only(&wanted.into_inner()), |chunk| {
            each(chunk.batch)
        })
    }

    fn stored_truncates(&self) -> Result<Vec<RecordBatch>> {
        let times = &self.draft.state.contents.feed.truncates;
        let found = Mutex::new(Vec::new());
        let has_any = |file: &&JournalFile| times.range(file.first..=file.last).next().is_some();
        let choose = |chunk: &RecordBatch, _: &[i64], actions: &[i8]| {
            let rows = rows::numbers(chunk.num_rows());
            Ok(rows
                .filter(|row| actions[*row as usize] == Action::Truncate as i8)
                .collect())
        };
        let no_columns = Schema::empty().into();
        self.journal_from(Time::MIN)
            .filter(has_any)
            .try_for_each(|file| {
                self.fetch_entries(file, &no_columns, choose, |chunk| {
                    found.lock().push(rows::compact(&chunk)?);
                    Ok::<_, Error>(())
                })
            })?;
        Ok(found.into_inner())
    }

    /// Adds the versions that still hold where their key's history may change, and all later ones.
    fn add_versions(&self, first: Time) -> AttemptResult<()> {
        let bound = self.context.bound;
        let versions = bound.history()?;
        let store = self.draft.store();
        let files = self.draft.files.par_iter().enumerate();
        files
            .filter(|(_, file)| versions.may_hold_open(file) || versions.may_end_from(file, first))
            .try_for_each(|(number, file)| {
                let reader = file.open(store)?;
                // Find the positions from the key and the end alone, and then fetch only those
                // rows.
                let wanted = Deletions::default();
                let columns = bound.keyed([versions.to.clone()]);
                reader.read(&columns, file.live(store)?, |chunk| {
                    let end = versions.ends(&chunk.batch)?;
                    let rows = self.affected(&chunk.batch, |row| end(row).unwrap_or(Time::MAX))?;
                    wanted.add(file, rows.iter().map(|row| chunk.positions[*row as usize]));
                    Ok::<_, Error>(())
                })?;
                reader.read(&bound.table, Select::Only(&wanted.of(file)), |chunk| {
                    let added = self.add(&chunk.batch, |_| (EventOrigin::Version, false, 0))?;
                    let positions = &mut self.buffer.lock().positions;
                    positions.insert(added, (number, chunk.positions));
                    Ok::<_, AttemptError>(())
                })
            })
    }

    /// Adds the journal's events from where their key's history may change.
    fn add_journal(&self, first: Time) -> AttemptResult<()> {
        let choose = |chunk: &RecordBatch, times: &[i64], actions: &[i8]| {
            let mut rows = self.affected(chunk, |row| Time::from_micros(times[row]))?;
            rows.retain(|row| actions[*row as usize] != Action::Truncate as i8);
            Ok(rows)
        };
        let keys = self.context.bound.keyed([]);
        self.journal_from(first).try_for_each(|file| {
            self.fetch_entries(file, &keys, choose, |chunk| {
                let actions = journal::actions(&chunk)?;
                let runs = file.runs(&chunk)?;
                // An edit to `delete_when` leaves the stored events as they were read.
                let describe = |row: usize| {
                    let origin = match actions[row] {
                        action if action == Action::Replaced as i8 => EventOrigin::Replaced,
                        action if action == Action::Overwritten as i8 => EventOrigin::Overwritten,
                        _ => EventOrigin::Journal,
                    };
                    (origin, actions[row] == Action::Delete as i8, runs[row])
                };
                self.add(&chunk, describe).map(drop)
            })
        })
    }

    /// The rows that new events affect, rising: those whose key's history may change no later than
    /// the time that `until` gives for the row.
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

    /// Restarts the run unless this many more bytes fit in memory.
    fn hold(&self, bytes: usize) -> AttemptResult<()> {
        let held = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.context.check_memory(self.keys.partition(), held)
    }

    /// Adds a chunk of events, and returns its number. `describe` gives each event's origin, whether
    /// it is a delete, and its run.
    fn add(
        &self,
        chunk: &RecordBatch,
        describe: impl Fn(usize) -> (EventOrigin, bool, i64),
    ) -> AttemptResult<u32> {
        let bound = self.context.bound;
        let chunk = rows::compact(chunk)?;
        let times = event_times(bound, &chunk)?;
        let tokens = bound.detector.tokens(&chunk)?;
        let identities = identities(bound, &chunk)?;
        let mut records = Vec::with_capacity(chunk.num_rows());
        self.keys.find(&bound.keys(&chunk)?, |row, key| {
            let (origin, is_delete, run) = describe(row);
            let time = Time::from_micros(times[row]);
            records.push(EventRecord {
                key: key.number,
                place: Place::Time(time),
                time,
                origin,
                is_delete,
                has_past: key.from == Time::MIN,
                run: u32::try_from(run).unwrap_or(u32::MAX),
                token: tokens[row],
                identity: identities[row],
                chunk: 0,
                row: rows::number(row),
            });
        });
        self.hold(rows::size(&chunk) + records.len() * BYTES_PER_EVENT)?;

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

/// Each row's hash of the columns that the query gives.
pub(super) fn identities(bound: &BoundModel, chunk: &RecordBatch) -> Result<Vec<u64>> {
    let mut hashes = vec![0; chunk.num_rows()];
    hash::add_columns(&rows::select(chunk, &bound.given)?, &mut hashes)?;
    Ok(hashes)
}
