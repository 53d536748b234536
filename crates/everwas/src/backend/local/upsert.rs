//! Gives each key or partition the rows of the newest batch that has it.
//!
//! Stored rows carry their batch's time, so the batches can be taken newest first and a late one
//! needs no other.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Error;
use everwas_core::rows;
use everwas_rules::history::ChangeToken;
use everwas_rules::time::Time;
use everwas_table::{Deletions, Draft, Role, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use super::partitioned::PartitionedInput;
use super::stored_batch;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::files::OWN_FILES;
use crate::backend::steps::Upserted;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::report::Counts;

/// The state of one key, or of one partition of the table.
#[derive(Clone, Copy, Default)]
struct UpsertSlot {
    /// The batch time of the key's rows or, without an ingest column, the hash of its row. `None`
    /// if it has no row.
    token: Option<ChangeToken>,
    /// The time of the batch that wrote the stored rows, if that batch is being taken back.
    taken_back: Option<ChangeToken>,
    /// The number, plus one, of the last batch that had the key. Zero if none has.
    seen: u32,
    /// The number, plus one, of the batch whose rows are written. Zero if the stored rows stay.
    winner: u32,
    /// The group of files that its rows go to. Always zero with a `unique_key`.
    group: u16,
}

pub(super) fn upsert(
    source: BatchSource<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &mut Draft<'_>,
) -> AttemptResult<Upserted> {
    let context = source.context;
    let bound = source.context.bound;
    let store = draft.store();
    let keys = if bound.has_unique_key {
        draft.live_rows().max(source.largest(times))
    } else {
        0
    };
    let mut per_key = GrowingKeyTable::<UpsertSlot>::bytes_per_key(bound.key_length()) as u64;
    if context.expects_duplicates() {
        per_key += bound.row_length();
    }
    let partitions = context.partitions(keys.saturating_mul(per_key));
    let reader = BatchReader::new(source, times);
    let input = PartitionedInput::new(&reader, partitions)?;
    let is_addition = source.batch_files.is_addition;
    if is_addition && bound.dedupe_by.is_some() {
        // A stored row of the same batch may rank higher.
        for (number, time) in times.iter().enumerate() {
            stored_batch::read(bound, draft, *time, |chunk| {
                input.add(number, &bound.detector.with_cache(&chunk, &bound.data)?)
            })?;
        }
    }
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let mut keys_to_restore = 0;
    let winners = Winners {
        context,
        sink: &sink,
        is_addition,
        counts: vec![Counts::default(); times.len()].into(),
        groups: 0.into(),
        null_keys: 0.into(),
    };
    for partition in HashPartition::all(partitions) {
        let key_table = GrowingKeyTable::<UpsertSlot>::new(partition, keys);
        // Load the stored keys, setting apart those whose batch is taken back.
        draft.files.par_iter().try_for_each(|file| {
            let reader = file.open(store)?;
            reader.read(
                &bound.keyed(bound.token_columns(&reader)),
                file.live(store)?,
                |chunk| {
                    let tokens = bound.detector.tokens(&chunk.batch)?;
                    key_table.upsert(&bound.keys(&chunk.batch)?, |row, slot| {
                        let is_redone =
                            !redo.is_empty() && redo.contains(&Time::from_micros(tokens[row]));
                        if is_redone {
                            slot.taken_back = Some(tokens[row]);
                        } else {
                            slot.token = Some(tokens[row]);
                        }
                    });
                    context.check_memory(partition, key_table.bytes())
                },
            )
        })?;
        // Newest first, so that no row is written only to be overwritten.
        for number in (0..times.len()).rev() {
            let write = |chunk: RecordBatch| winners.write_winners(&key_table, number, &chunk);
            if bound.has_unique_key {
                input.read_unique(number, partition, key_table.bytes(), write)?;
            } else {
                input.read(number, partition, write)?;
            }
        }
        draft.files.par_iter().try_for_each(|file| {
            file.open(store)?
                .read(&bound.keyed([]), file.live(store)?, |chunk| {
                    let mut to_delete = vec![false; chunk.positions.len()];
                    key_table.find(&bound.keys(&chunk.batch)?, |row, slot| {
                        to_delete[row] = slot.winner > 0 || slot.taken_back.is_some();
                    });
                    deletions.add(
                        file,
                        chunk
                            .positions
                            .iter()
                            .zip(to_delete)
                            .filter_map(|(position, is_deleted)| is_deleted.then_some(*position)),
                    );
                    Ok::<_, Error>(())
                })
        })?;
        // Where no batch as new as the one taken back has the key, an older one may have it.
        keys_to_restore += key_table
            .scan(|slot| (slot.token < slot.taken_back).then_some(()))
            .len() as u64;
    }
    if bound.has_unique_key {
        context.warn_of_null_keys(winners.null_keys.load(Ordering::Relaxed));
    }
    let mut outcome = Outcome::new(
        reader.finish(source.batch_files)?,
        winners.counts.into_inner(),
    );
    outcome.counts.removed = deletions.rows();
    let written = sink.finish()?;
    draft.apply(deletions, written)?;
    Ok(Upserted {
        outcome,
        keys_to_restore,
    })
}

/// Picks the rows that win their key, and writes them.
struct Winners<'a> {
    context: &'a RunContext<'a>,
    sink: &'a Sink<'a>,
    /// Whether a row wins over a stored one of the same batch.
    is_addition: bool,
    /// The counts of each batch.
    counts: Mutex<Vec<Counts>>,
    groups: AtomicU64,
    null_keys: AtomicU64,
}

impl Winners<'_> {
    /// Writes those of a batch's rows whose key no newer batch has.
    fn write_winners(
        &self,
        key_table: &GrowingKeyTable<UpsertSlot>,
        number: usize,
        chunk: &RecordBatch,
    ) -> AttemptResult<()> {
        let bound = self.context.bound;
        let own_number = rows::number(number + 1);
        let keys = bound.keys(chunk)?;
        let tokens = bound.detector.tokens(chunk)?;
        let mut groups = vec![None; chunk.num_rows()];
        let mut has_duplicates = false;
        key_table.upsert(&keys, |row, slot| {
            let is_first_row = std::mem::replace(&mut slot.seen, own_number) != own_number;
            has_duplicates |= !is_first_row && bound.has_unique_key;
            let token = Some(tokens[row]);
            let wins = if bound.ingest.is_some() {
                token > slot.token || (self.is_addition && token == slot.token)
            } else {
                token != slot.token || !bound.has_unique_key
            };
            if is_first_row && wins {
                slot.token = token;
                slot.winner = own_number;
                // Each partition of the table gets files of its own, up to a limit.
                if !bound.has_unique_key {
                    let group = self.groups.fetch_add(1, Ordering::Relaxed).min(OWN_FILES);
                    slot.group = group.try_into().unwrap_or(0);
                }
            }
            groups[row] = (slot.winner == own_number).then_some(slot.group);
        });
        if has_duplicates {
            return Err(AttemptError::Restart(RestartReason::DuplicateKeys));
        }
        self.null_keys
            .fetch_add(keys.null_count() as u64, Ordering::Relaxed);
        let added = groups.iter().flatten().count() as u64;
        self.counts.lock()[number] += Counts::default()
            .with_added(added)
            .with_unchanged(chunk.num_rows() as u64 - added);
        for (group, part) in rows::split(chunk, |row| groups[row])? {
            bound.store(self.sink, Role::Rows, group.into(), &part)?;
        }
        self.context
            .check_memory(key_table.partition(), key_table.bytes())
    }
}
