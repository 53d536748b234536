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
use everwas_rules::history::Mark;
use everwas_rules::time::Time;
use everwas_table::{Draft, Masks, Role, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::Supply;
use super::partitioned::Queue;
use crate::attempt::context::{Job, Setback, counted};
use crate::discovery::plan::Agenda;
use crate::keys::encoded::Shard;
use crate::keys::growing::Index;
use crate::kinds::add;
use crate::report::Counts;
use crate::run::Outcome;

/// This many partitions of a run get files of their own, so that replacing one later drops whole
/// files.
pub(crate) const OWN_FILES: u64 = 1000;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The batch time of the key's rows or, without an ingest column, the hash of its row. `None`
    /// if it has no row.
    mark: Option<Mark>,
    /// The time of the batch that wrote the stored rows, if that batch is being taken back.
    taken_back: Option<Mark>,
    /// The number, plus one, of the last batch that had the key.
    seen: u32,
    /// The same of the batch whose rows are written.
    winner: u32,
    group: u16,
}

pub(crate) fn apply(supply: Supply<'_>, agenda: &Agenda, draft: &mut Draft<'_>) -> Result<Outcome> {
    let (mut outcome, holes) = pass(supply, &agenda.apply, &agenda.redo, draft)?;
    let Some(last) = agenda.redo.last().filter(|_| holes > 0) else {
        return Ok(outcome);
    };
    // What a batch that was taken back had overwritten is in older batches. One that is lost hides
    // all before it.
    let older = || {
        agenda
            .backlog
            .applied()
            .rev()
            .filter(|time| time < last && !agenda.redo.contains(time))
    };
    let intact: Vec<_> = older().take_while(|time| agenda.is_intact(*time)).collect();
    outcome.counts += pass(supply, &intact, &BTreeSet::new(), draft)?.0.total();
    if let Some(lost) = older().nth(intact.len()) {
        let what = counted(
            holes,
            if supply.job.shape.has_unique_key {
                "key"
            } else {
                "partition"
            },
        );
        supply.job.warn(format!(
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
    supply: Supply<'_>,
    times: &[Time],
    redo: &BTreeSet<Time>,
    draft: &mut Draft<'_>,
) -> Result<(Outcome, u64)> {
    if let Some(spark) = supply.job.spark() {
        return spark.claim(supply, times, redo, draft);
    }
    let job = supply.job;
    let shape = supply.job.shape;
    let store = draft.store();
    let keys = if shape.has_unique_key {
        draft.live_rows().max(supply.largest(times))
    } else {
        0
    };
    let per_key = Index::<Slot>::bytes_per_key(shape.key_length()) as u64
        + if job.expects_duplicates() {
            shape.row_length()
        } else {
            0
        };
    let shards = job.shards(keys.saturating_mul(per_key));
    let feed = supply.feed(times.iter().copied());
    let queue = Queue::new(&feed, shards)?;
    let sink = job.sink(draft);
    let masks = Masks::default();
    let mut holes = 0;
    let claims = Claims {
        job,
        sink: &sink,
        counts: vec![Counts::default(); times.len()].into(),
        groups: 0.into(),
        null_keys: 0.into(),
    };
    for shard in Shard::all(shards) {
        let index = Index::<Slot>::new(shard, keys);
        draft.files.par_iter().try_for_each(|file| {
            let reader = file.open(store)?;
            reader.read(
                &shape.keyed(shape.mark_columns(&reader)),
                file.live(store)?,
                |chunk| {
                    let marks = shape.marker.marks(&chunk.batch)?;
                    index.upsert(&shape.keys(&chunk.batch)?, |row, slot| {
                        let is_redone =
                            !redo.is_empty() && redo.contains(&Time::from_micros(marks[row]));
                        *(if is_redone {
                            &mut slot.taken_back
                        } else {
                            &mut slot.mark
                        }) = Some(marks[row]);
                    });
                    job.check_memory(shard, index.bytes())
                },
            )
        })?;
        for number in (0..times.len()).rev() {
            let claim = |batch: RecordBatch| claims.claim(&index, number, &batch);
            if shape.has_unique_key {
                queue.read_unique(number, shard, index.bytes(), claim)
            } else {
                queue.read(number, shard, claim)
            }?;
        }
        draft.files.par_iter().try_for_each(|file| {
            file.open(store)?
                .read(&shape.keyed([]), file.live(store)?, |chunk| {
                    let mut doomed = vec![false; chunk.positions.len()];
                    index.find(&shape.keys(&chunk.batch)?, |row, slot| {
                        doomed[row] = slot.winner > 0 || slot.taken_back.is_some();
                    });
                    masks.add(
                        file,
                        chunk
                            .positions
                            .iter()
                            .zip(doomed)
                            .filter_map(|(position, is_doomed)| is_doomed.then_some(*position)),
                    );
                    Ok(())
                })
        })?;
        holes += index
            .sweep(|slot| (slot.mark < slot.taken_back).then_some(()))
            .len() as u64;
    }
    if shape.has_unique_key {
        job.warn_of_null_keys(claims.null_keys.load(Ordering::Relaxed));
    }
    let mut outcome = Outcome::new(feed.finish(supply.holdings)?, claims.counts.into_inner());
    outcome.counts.removed = masks.rows();
    let written = sink.finish()?;
    draft.apply(masks, written)?;
    Ok((outcome, holes))
}

struct Claims<'a> {
    job: &'a Job<'a>,
    sink: &'a Sink<'a>,
    /// By batch.
    counts: Mutex<Vec<Counts>>,
    groups: AtomicU64,
    null_keys: AtomicU64,
}

impl Claims<'_> {
    /// Writes those of a batch's rows whose key no newer batch has.
    fn claim(&self, index: &Index<Slot>, number: usize, batch: &RecordBatch) -> Result<()> {
        let shape = self.job.shape;
        let this = rows::number(number + 1);
        let keys = shape.keys(batch)?;
        let marks = shape.marker.marks(batch)?;
        let mut groups = vec![None; batch.num_rows()];
        let mut has_duplicates = false;
        index.upsert(&keys, |row, slot| {
            let is_first_row = std::mem::replace(&mut slot.seen, this) != this;
            has_duplicates |= !is_first_row && shape.has_unique_key;
            let mark = Some(marks[row]);
            let wins = if shape.ingest.is_some() {
                mark > slot.mark
            } else {
                mark != slot.mark || !shape.has_unique_key
            };
            if is_first_row && wins {
                let group = (!shape.has_unique_key)
                    .then(|| self.groups.fetch_add(1, Ordering::Relaxed).min(OWN_FILES));
                slot.mark = mark;
                slot.winner = this;
                slot.group = group.and_then(|group| group.try_into().ok()).unwrap_or(0);
            }
            groups[row] = (slot.winner == this).then_some(slot.group);
        });
        if has_duplicates {
            return Err(self.job.tactics.raise(Setback::DuplicateKeys));
        }
        add(&self.null_keys, keys.null_count());
        let added = groups.iter().flatten().count() as u64;
        self.counts.lock()[number] += Counts::default()
            .with_added(added)
            .with_unchanged(batch.num_rows() as u64 - added);
        for (group, part) in rows::split(batch, |row| groups[row])? {
            shape.store(self.sink, Role::Rows, group.into(), &part)?;
        }
        self.job.check_memory(index.shard(), index.bytes())
    }
}
