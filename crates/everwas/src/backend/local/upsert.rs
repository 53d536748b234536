//! `INCREMENTAL_BY_UNIQUE_KEY` and `INCREMENTAL_BY_PARTITION`: each key or partition belongs to the
//! newest batch that has it.
//!
//! Stored rows carry their batch's time, so the batches can be taken newest first and a late one
//! needs no other.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_rules::history::ChangeToken;
use everwas_rules::time::Time;
use everwas_table::{Deletions, Draft, Role, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchSource;
use super::partitioned::PartitionedInput;
use crate::attempt::context::{RestartReason, RunContext, counted};
use crate::discovery::plan::BatchPlan;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::kinds::add;
use crate::report::Counts;
use crate::run::Outcome;

/// This many partitions of a run get files of their own, so that replacing one later drops whole
/// files.
pub(crate) const OWN_FILES: u64 = 1000;

#[derive(Clone, Copy, Default)]
struct KeySlot {
    /// The batch time of the key's rows or, without an ingest column, the hash of its row. `None`
    /// if it has no row.
    token: Option<ChangeToken>,
    /// The time of the batch that wrote the stored rows, if that batch is being taken back.
    taken_back: Option<ChangeToken>,
    /// The number, plus one, of the last batch that had the key.
    seen: u32,
    /// The same of the batch whose rows are written.
    winner: u32,
    group: u16,
}

pub(crate) fn apply(
    source: BatchSource<'_>,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let (mut outcome, keys_to_restore) = pass(source, &plan.apply, &plan.redo, draft)?;
    let Some(last) = plan.redo.last().filter(|_| keys_to_restore > 0) else {
        return Ok(outcome);
    };
    // What a batch that was taken back had overwritten is in older batches. One that is lost hides
    // all before it.
    let older = || {
        plan.backlog
            .applied()
            .rev()
            .filter(|time| time < last && !plan.redo.contains(time))
    };
    let intact: Vec<_> = older().take_while(|time| plan.is_intact(*time)).collect();
    outcome.counts += pass(source, &intact, &BTreeSet::new(), draft)?.0.total();
    if let Some(lost) = older().nth(intact.len()) {
        let what = counted(
            keys_to_restore,
            if source.context.bound.has_unique_key {
                "key"
            } else {
                "partition"
            },
        );
        source.context.warn(format!(
            "the batches that were done again no longer have {what}; rows that those had \
             overwritten cannot come back from the batch of {lost} or older ones, as the source \
             no longer has it as it was; `everwas undo` can go back to before them"
        ));
    }
    Ok(outcome)
}

/// Takes back the batches of `redo` and applies those of `times`. Also counts the keys that fall
/// back to an older batch.
fn pass(
    source: BatchSource<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &mut Draft<'_>,
) -> Result<(Outcome, u64)> {
    if let Some(spark) = source.context.spark() {
        return spark.upsert(source, times, redo, draft);
    }
    let context = source.context;
    let bound = source.context.bound;
    let store = draft.store();
    let keys = if bound.has_unique_key {
        draft.live_rows().max(source.largest(times))
    } else {
        0
    };
    let per_key = GrowingKeyTable::<KeySlot>::bytes_per_key(bound.key_length()) as u64
        + if context.expects_duplicates() {
            bound.row_length()
        } else {
            0
        };
    let partitions = context.partitions(keys.saturating_mul(per_key));
    let reader = source.reader(times.iter().copied());
    let input = PartitionedInput::new(&reader, partitions)?;
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let mut keys_to_restore = 0;
    let winners = Winners {
        context,
        sink: &sink,
        counts: vec![Counts::default(); times.len()].into(),
        groups: 0.into(),
        null_keys: 0.into(),
    };
    for partition in HashPartition::all(partitions) {
        let index = GrowingKeyTable::<KeySlot>::new(partition, keys);
        draft.files.par_iter().try_for_each(|file| {
            let reader = file.open(store)?;
            reader.read(
                &bound.keyed(bound.token_columns(&reader)),
                file.live(store)?,
                |chunk| {
                    let tokens = bound.detector.tokens(&chunk.batch)?;
                    index.upsert(&bound.keys(&chunk.batch)?, |row, slot| {
                        let is_redone =
                            !redo.is_empty() && redo.contains(&Time::from_micros(tokens[row]));
                        *(if is_redone {
                            &mut slot.taken_back
                        } else {
                            &mut slot.token
                        }) = Some(tokens[row]);
                    });
                    context.check_memory(partition, index.bytes())
                },
            )
        })?;
        for number in (0..times.len()).rev() {
            let upsert = |batch: RecordBatch| winners.upsert(&index, number, &batch);
            if bound.has_unique_key {
                input.read_unique(number, partition, index.bytes(), upsert)
            } else {
                input.read(number, partition, upsert)
            }?;
        }
        draft.files.par_iter().try_for_each(|file| {
            file.open(store)?
                .read(&bound.keyed([]), file.live(store)?, |chunk| {
                    let mut to_delete = vec![false; chunk.positions.len()];
                    index.find(&bound.keys(&chunk.batch)?, |row, slot| {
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
                    Ok(())
                })
        })?;
        keys_to_restore += index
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
    Ok((outcome, keys_to_restore))
}

struct Winners<'a> {
    context: &'a RunContext<'a>,
    sink: &'a Sink<'a>,
    /// By batch.
    counts: Mutex<Vec<Counts>>,
    groups: AtomicU64,
    null_keys: AtomicU64,
}

impl Winners<'_> {
    /// Writes those of a batch's rows whose key no newer batch has.
    fn upsert(
        &self,
        index: &GrowingKeyTable<KeySlot>,
        number: usize,
        batch: &RecordBatch,
    ) -> Result<()> {
        let bound = self.context.bound;
        let this = rows::number(number + 1);
        let keys = bound.keys(batch)?;
        let tokens = bound.detector.tokens(batch)?;
        let mut groups = vec![None; batch.num_rows()];
        let mut has_duplicates = false;
        index.upsert(&keys, |row, slot| {
            let is_first_row = std::mem::replace(&mut slot.seen, this) != this;
            has_duplicates |= !is_first_row && bound.has_unique_key;
            let token = Some(tokens[row]);
            let wins = if bound.ingest.is_some() {
                token > slot.token
            } else {
                token != slot.token || !bound.has_unique_key
            };
            if is_first_row && wins {
                let group = (!bound.has_unique_key)
                    .then(|| self.groups.fetch_add(1, Ordering::Relaxed).min(OWN_FILES));
                slot.token = token;
                slot.winner = this;
                slot.group = group.and_then(|group| group.try_into().ok()).unwrap_or(0);
            }
            groups[row] = (slot.winner == this).then_some(slot.group);
        });
        if has_duplicates {
            return Err(self.context.strategy.raise(RestartReason::DuplicateKeys));
        }
        add(&self.null_keys, keys.null_count());
        let added = groups.iter().flatten().count() as u64;
        self.counts.lock()[number] += Counts::default()
            .with_added(added)
            .with_unchanged(batch.num_rows() as u64 - added);
        for (group, part) in rows::split(batch, |row| groups[row])? {
            bound.store(self.sink, Role::Rows, group.into(), &part)?;
        }
        self.context.check_memory(index.partition(), index.bytes())
    }
}
