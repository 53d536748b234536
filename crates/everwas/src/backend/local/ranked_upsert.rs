//! An upsert with `sequence_by` or `delete_when`: each key gets its greatest row, by sequence and then
//! by batch, and that row may be a delete.
//!
//! A key has either a row in the table or a remembered delete in the journal, never both. The two are
//! compared, replaced and taken back alike.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::iter::repeat;
use std::slice;
use std::sync::atomic::{self, AtomicU64};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use everwas_core::error::{Error, Result};
use everwas_core::rows::{self, times};
use everwas_rules::time::Time;
use everwas_table::journal::{self, Action};
use everwas_table::{Chunk, Deletions, Draft, Role, Select, Sink, WritePartition};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::batches::BatchReader;
use super::dedupe::{self, Ranks};
use super::partitioned::PartitionedInput;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::{conflict, same_rank};
use crate::backend::steps::Upserted;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::report::Counts;

/// The number of a chunk of new rows, and a row in it.
type Place = (u32, u32);

/// The greatest of a key's new rows, and how it fares against what is stored.
#[derive(Clone, Copy, Default)]
struct Challenger {
    place: Option<Place>,
    hash: u64,
    /// Another new row ranks as high and has other values.
    is_tied: bool,
    loses: bool,
    /// It takes the place of a row of the table.
    replaces: bool,
}

/// The new rows of one hash partition.
struct Contest<'a> {
    context: &'a RunContext<'a>,
    is_addition: bool,
    redo: &'a BTreeSet<Time>,
    chunks: Vec<RecordBatch>,
    /// For each chunk, the number and the time of its batch.
    batches: Vec<(usize, Time)>,
    deletes: Vec<BooleanBuffer>,
    sequences: Ranks,
    ranks: Ranks,
    keys: GrowingKeyTable<Challenger>,
    /// How many keys lose a row to `redo`, and get none as great.
    keys_to_restore: AtomicU64,
}

pub(super) fn upsert(
    source: BatchSource<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &mut Draft<'_>,
) -> AttemptResult<Upserted> {
    let context = source.context;
    let bound = context.bound;
    let store = draft.store();
    let rows: u64 = times.iter().map(|it| source.batch_files.rows(*it)).sum();
    let per_row = (dedupe::BYTES_PER_ROW + bound.key_length()) as u64 + bound.row_length();
    let partitions = context.partitions(rows.saturating_mul(per_row));
    let reader = BatchReader::new(source, times);
    let input = PartitionedInput::new(&reader, partitions)?;
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let outdated = Mutex::new(HashMap::<String, RoaringTreemap>::new());
    let mut counts = vec![Counts::default(); times.len()];
    let mut keys_to_restore = 0;
    let mut null_keys = 0;

    let compared = [bound.order_columns(), bound.read_by(&bound.dedupe_by)].concat();
    for partition in HashPartition::all(partitions) {
        let contest = Contest::gather(source, &input, partition, redo)?;
        null_keys += contest.choose()?;
        draft.files.par_iter().try_for_each(|file| {
            let reader = file.open(store)?;
            let columns = bound.keyed([compared.clone(), bound.token_columns(&reader)].concat());
            reader.read(&columns, file.live(store)?, |chunk| {
                deletions.add(file, contest.judge(&chunk, false)?);
                Ok::<_, Error>(())
            })
        })?;
        let columns = bound.keyed(compared.clone());
        let remembered = draft.state.contents.journal.par_iter();
        remembered.try_for_each(|file| {
            file.open(store)?.read(&columns, Select::All, |chunk| {
                let positions = contest.judge(&chunk, true)?;
                if !positions.is_empty() {
                    let mut outdated = outdated.lock();
                    outdated
                        .entry(file.path.clone())
                        .or_default()
                        .extend(positions);
                }
                Ok::<_, Error>(())
            })
        })?;
        contest.write(&sink, &mut counts)?;
        keys_to_restore += contest.keys_to_restore.into_inner();
    }

    let outdated = outdated.into_inner();
    for file in &draft.state.contents.journal {
        if let Some(positions) = outdated.get(&file.path) {
            let columns = journal::schema(&bound.table);
            file.open(store)?
                .read(&columns, Select::Except(positions), |chunk| {
                    sink.push(WritePartition::Journal { whole_rows: true }, &chunk.batch)
                })?;
        }
    }
    context.warn_of_null_keys(null_keys);
    let mut outcome = Outcome::new(reader.finish(source.batch_files)?, counts);
    outcome.counts.removed = deletions.rows();
    let written = sink.finish()?;
    let remembered = &mut draft.state.contents.journal;
    remembered.retain(|file| !outdated.contains_key(&file.path));
    draft.apply(deletions, written)?;
    Ok(Upserted {
        outcome,
        keys_to_restore,
    })
}

impl<'a> Contest<'a> {
    fn gather(
        source: BatchSource<'a>,
        input: &PartitionedInput<'_>,
        partition: HashPartition,
        redo: &'a BTreeSet<Time>,
    ) -> AttemptResult<Self> {
        let bound = source.context.bound;
        let extra = dedupe::BYTES_PER_ROW + bound.key_length();
        let mut chunks = Vec::new();
        let mut batches = Vec::new();
        let mut held = 0;
        for (number, time) in input.reader.times.iter().enumerate() {
            for chunk in input.gather(number, partition, held, extra)? {
                held += rows::size(&chunk) + chunk.num_rows() * extra;
                chunks.push(chunk);
                batches.push((number, *time));
            }
        }
        let deletes = chunks.par_iter().map(|chunk| {
            bound.require_sequence(chunk)?;
            bound.deletes(chunk)
        });
        Ok(Self {
            context: source.context,
            is_addition: source.batch_files.is_addition,
            redo,
            deletes: deletes.collect::<Result<_>>()?,
            sequences: Ranks::by_sequence(bound, &chunks)?,
            ranks: Ranks::new(bound, &chunks)?,
            keys: GrowingKeyTable::new(partition, 0),
            keys_to_restore: 0.into(),
            chunks,
            batches,
        })
    }

    /// Finds each key's greatest new row, and fails if that has an equal. Returns how many rows have
    /// NULL in their key.
    fn choose(&self) -> AttemptResult<u64> {
        let bound = self.context.bound;
        let order = |(chunk, row): Place| {
            let batch = self.batches[chunk as usize];
            (
                self.sequences.of(chunk, row),
                batch,
                self.ranks.of(chunk, row),
            )
        };
        let numbered = self.chunks.par_iter().zip(rows::numbers(self.chunks.len()));
        let null_keys = numbered.map(|(chunk, number)| {
            let hashes = bound.detector.row_hashes(chunk, &bound.data)?;
            let keys = bound.keys(chunk)?;
            self.keys.upsert(&keys, |row, best| {
                let place = (number, rows::number(row));
                match Some(order(place)).cmp(&best.place.map(order)) {
                    Ordering::Greater => {
                        best.place = Some(place);
                        best.hash = hashes[row];
                        best.is_tied = false;
                    }
                    Ordering::Equal => best.is_tied |= best.hash != hashes[row],
                    Ordering::Less => {}
                }
            });
            Ok(keys.null_count() as u64)
        });
        let null_keys = null_keys.sum::<Result<u64>>()?;
        self.context
            .check_memory(self.keys.partition(), self.keys.bytes())?;

        let mut tied = self.keys.scan(|best| best.place.filter(|_| best.is_tied));
        let batch_of = |(chunk, _): &Place| self.batches[*chunk as usize].1;
        let Some(first) = tied.iter().map(batch_of).min() else {
            return Ok(null_keys);
        };
        tied.retain(|place| batch_of(place) == first);
        let text =
            |(chunk, row): &Place| bound.key_text(&self.chunks[*chunk as usize], *row as usize);
        let keys = tied.iter().take(1000).map(text).collect::<Result<_>>()?;
        let batch = self.context.batch_name(first);
        Err(conflict(self.context, &batch, same_rank(bound), tied.len(), keys).into())
    }

    /// Compares stored rows, or remembered deletes, with their keys' new rows. Returns the positions
    /// of those that go.
    fn judge(&self, stored: &Chunk, are_deletes: bool) -> Result<Vec<u64>> {
        let bound = self.context.bound;
        let chunk = &stored.batch;
        let keys = bound.keys(chunk)?;
        let sequences = Ranks::by_sequence(bound, slice::from_ref(chunk))?;
        let ranks = Ranks::new(bound, slice::from_ref(chunk))?;
        let name = bound.ingest.map(|column| bound.data.field(column).name());
        let batches = name.map(|name| times::micros(rows::column(chunk, name)?));
        let batches = batches.transpose()?;
        let batch_of = |row: usize| batches.as_ref().map(|it| Time::from_micros(it[row]));
        let tokens = (!are_deletes).then(|| bound.detector.tokens(chunk));
        let tokens = tokens.transpose()?;

        let is_taken_back = |row: usize| {
            batch_of(row).is_some_and(|time| self.redo.contains(&time))
                && self.keys.partition().has(keys.hashes[row])
        };
        let mut goes: Vec<_> = (0..chunk.num_rows()).map(is_taken_back).collect();
        let mut to_restore = goes.iter().filter(|goes| **goes).count() as u64;
        self.keys.find(&keys, |row, best| {
            let Some((number, place)) = best.place else {
                return;
            };
            let own = rows::number(row);
            let batch = batch_of(row).map(|_| self.batches[number as usize].1);
            let order = (self.sequences.of(number, place), batch)
                .cmp(&(sequences.of(0, own), batch_of(row)));
            if goes[row] {
                to_restore -= u64::from(order.is_ge());
                return;
            }
            let is_delete = self.deletes[number as usize].value(place as usize);
            goes[row] = match (order, &tokens) {
                (Ordering::Greater, _) => true,
                (Ordering::Less, _) => false,
                _ if batch.is_some() => {
                    self.is_addition && self.ranks.of(number, place) >= ranks.of(0, own)
                }
                // Each run is a later batch, and its row wins unless that changes nothing.
                (_, None) => !is_delete,
                (_, Some(tokens)) => is_delete || tokens[row] != best.hash.cast_signed(),
            };
            best.loses = !goes[row];
            best.replaces = goes[row] && !are_deletes;
        });
        self.keys_to_restore
            .fetch_add(to_restore, atomic::Ordering::Relaxed);
        let positions = stored.positions.iter().zip(goes);
        Ok(positions
            .filter_map(|(at, goes)| goes.then_some(*at))
            .collect())
    }

    /// Writes the rows and the deletes that have won, and adds to each batch's `counts`.
    fn write(&self, sink: &Sink<'_>, counts: &mut [Counts]) -> Result<()> {
        let bound = self.context.bound;
        let mut winners = vec![Vec::new(); self.chunks.len()];
        for (chunk, (number, _)) in self.chunks.iter().zip(&self.batches) {
            counts[*number].unchanged += chunk.num_rows() as u64;
        }
        let has_won =
            |best: &mut Challenger| Some((best.place?, best.replaces)).filter(|_| !best.loses);
        for ((chunk, row), replaces) in self.keys.scan(has_won) {
            let is_delete = self.deletes[chunk as usize].value(row as usize);
            let counts = &mut counts[self.batches[chunk as usize].0];
            counts.added += u64::from(!is_delete);
            counts.deleted += u64::from(is_delete && replaces);
            counts.unchanged -= u64::from(!is_delete || replaces);
            winners[chunk as usize].push(row);
        }

        let write = |(number, mut winners): (usize, Vec<u32>)| {
            winners.sort_unstable();
            let chunk = &self.chunks[number];
            let is_delete = |row: &u32| self.deletes[number].value(*row as usize);
            let (deletes, rows): (Vec<_>, Vec<_>) = winners.into_iter().partition(is_delete);
            bound.store(sink, Role::Rows, 0, &rows::take(chunk, &rows)?)?;
            // The whole row is kept, as a later `sequence_by` may read any of it.
            let deleted = rows::select(&rows::take(chunk, &deletes)?, &bound.table)?;
            let times = vec![self.batches[number].1.micros(); deletes.len()];
            sink.push(
                WritePartition::Journal { whole_rows: true },
                &journal::entries(&deleted, times, repeat(Action::Delete))?,
            )
        };
        winners.into_par_iter().enumerate().try_for_each(write)
    }
}
