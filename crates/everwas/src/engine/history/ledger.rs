//! Where each key of a history stands, in memory.

use std::collections::HashMap;

use everwas_rules::history::{Mark, Standing};
use everwas_rules::time::{DAY, Time};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::slot::{OpenFiles, Origin, Slot};
use super::stored::{Met, Stored};
use crate::engine::job::Job;
use crate::error::{Error, Result};
use crate::rows::index::Index;
use crate::rows::keys::{Keys, Shard};
use crate::table::{Chunk, DataFile, Draft, Role};

/// The keys of one shard.
pub(super) struct Ledger {
    pub shard: Shard,
    /// The keys that had an open version before the run.
    stored: Stored,
    others: Index<Slot>,
    /// The number of the current snapshot, and whether another follows it.
    snapshot: (usize, bool),
    /// How many keys are open.
    pub open: u64,
    /// For each open version that a snapshot could still drop, the end of the version before it. The key stands there
    /// again if it is deleted.
    pub earlier_ends: Mutex<HashMap<Origin, Time>>,
}

impl Ledger {
    /// The number of shards for about this many keys.
    pub(super) fn shards(job: &Job<'_>, keys: u64, extra_per_key: u64) -> u32 {
        job.shards(keys.saturating_mul(Index::<Slot>::bytes_per_key(job.shape.key_length()) as u64 + extra_per_key))
    }

    /// `first` is the time of the first snapshot to come, cut to the grain. `keys` is about how many all shards will have.
    pub(super) fn load(
        job: &Job<'_>,
        draft: &Draft<'_>,
        open: &OpenFiles<'_>,
        first: Time,
        shard: Shard,
        keys: u64,
    ) -> Result<Self> {
        let (columns, store) = (job.shape.keyed([job.shape.history()?.to.clone()]), draft.store());
        let stored = Stored::load(job, store, open, shard)?;
        let others = Index::new(shard, keys.saturating_sub(open.live_rows()));
        let open = stored.len() as u64;
        let ledger = Self { shard, stored, others, snapshot: (0, true), open, earlier_ends: Mutex::default() };
        let is_relevant = may_hold_last_end(job, draft, first)?;
        draft.files.par_iter().filter(|file| is_relevant(file)).try_for_each(|file| {
            file.open(store)?.read(&columns, file.live(store)?, |chunk| {
                ledger.add_closed(job, first, &chunk)?;
                job.check_memory(shard, ledger.bytes())
            })
        })?;
        Ok(ledger)
    }

    fn add_closed(&self, job: &Job<'_>, first: Time, Chunk { batch, .. }: &Chunk) -> Result<()> {
        let (keys, end) = (job.shape.keys(batch)?, job.shape.history()?.ends(batch)?);
        let absent = self.stored.find(&keys, |row, slot| {
            if let (Standing::Open { from, .. }, Some(end)) = (slot.standing(), end(row))
                && from >= first
            {
                self.earlier_ends.lock().entry(slot.origin()).and_modify(|last| *last = end.max(*last)).or_insert(end);
            }
        });
        self.others.upsert_rows(&keys, &absent, |row, slot| match slot.standing() {
            Standing::Closed { to } => slot.close(end(row).max(Some(to))),
            _ => slot.close(end(row)),
        });
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.stored.bytes() + self.others.bytes()
    }

    pub(super) fn begin_snapshot(&mut self, number: usize, has_next: bool) {
        self.snapshot = (number, has_next);
        self.stored.begin_snapshot();
    }

    /// Notes that the snapshot has these rows, and calls `change` with each that lacks an open version of its own mark.
    /// Returns whether the snapshot has had a key twice.
    pub(super) fn meet(&self, keys: &Keys, marks: &[Mark], mut change: impl FnMut(usize, &mut Slot)) -> bool {
        let (number, has_next) = self.snapshot;
        let Met { absent, different, mut has_duplicates } = self.stored.meet(keys, marks);
        for (row, entry) in different {
            self.stored.change(entry, has_next, |slot| change(row, slot));
        }
        self.others.upsert_rows(keys, &absent, |row, slot| {
            has_duplicates |= slot.is_in(number);
            slot.see_in(number);
            if !matches!(slot.standing(), Standing::Open { mark, .. } if mark == marks[row]) {
                change(row, slot);
            }
        });
        has_duplicates
    }

    /// Calls `change` from many threads with each open key that the snapshot lacked, and gathers what it returns.
    pub(super) fn sweep_missing<T: Send>(&self, change: impl Fn(&mut Slot) -> Option<T> + Sync) -> Vec<T> {
        let (number, has_next) = self.snapshot;
        let is_missing = |slot: &Slot| !slot.is_in(number) && matches!(slot.standing(), Standing::Open { .. });
        let mut gathered = self.others.sweep(|slot| if is_missing(slot) { change(slot) } else { None });
        gathered.par_extend(self.stored.missing().filter_map(|entry| self.stored.change(entry, has_next, &change)));
        gathered
    }
}

/// Tells the files that may hold a closed version whose end matters to snapshots from `first` on.
pub(in crate::engine) fn may_hold_last_end<'a>(
    job: &'a Job<'_>,
    draft: &'a Draft<'_>,
    first: Time,
) -> Result<impl Fn(&DataFile) -> bool + Sync + use<'a>> {
    // With no time of its own, a row opens at the snapshot's time whether its key is new or has returned.
    let (versions, returns_matter) = (job.shape.history()?, job.shape.row_time.is_some());
    let uncovered_days = &draft.state.contents.uncovered_days;
    let is_uncovered = move |file: &DataFile| {
        let ends = file.time_range(versions.to.name());
        uncovered_days.range(ends.start().plus_micros(1 - DAY)..).next().is_some_and(|day| day <= ends.end())
    };
    Ok(move |file: &DataFile| match file.role() {
        _ if versions.may_end_from(file, first) => true,
        Some(Role::Open) => false,
        Some(Role::Superseded) => returns_matter && is_uncovered(file),
        _ => returns_matter,
    })
}

pub(in crate::engine) fn two_open_versions(key: &str) -> Error {
    Error::table(format!("the table has two open versions of key {key}"))
        .with_hint("another program must have written one; remove it with that program")
}
