//! Where each key of a history stands, in memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use everwas_rules::history::{Mark, SnapshotRules, Standing};
use everwas_rules::time::{DAY, Time};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::engine::job::Job;
use crate::error::{Error, Result};
use crate::rows::index::Index;
use crate::rows::keys::Shard;
use crate::table::{Chunk, DataFile, Draft, Role};

/// Numbers the rows that can hold an open version: first those of the stored files, then those of this run.
pub(super) type Origin = u64;

const UNSEEN: Origin = 0;
const CLOSED: Origin = 1;
const SNAPSHOT_BITS: u32 = 24;
/// The most snapshots that one run can tell apart.
pub(super) const MAX_SNAPSHOTS: usize = (1 << SNAPSHOT_BITS) - 1;

/// One key. With the key itself it fills half a cache line.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    mark: Mark,
    /// The open version's start, or else the last version's end.
    time: Time,
    /// The open version's origin, or that there is none, and below it the number of the last snapshot with the key.
    place: u64,
}

impl Slot {
    #[inline]
    pub(super) fn standing(&self) -> Standing {
        match self.origin() {
            UNSEEN => Standing::Unseen,
            CLOSED => Standing::Closed { to: self.time },
            _ => Standing::Open { from: self.time, mark: self.mark },
        }
    }

    #[inline]
    pub(super) fn origin(&self) -> Origin {
        self.place >> SNAPSHOT_BITS
    }

    #[inline]
    pub(super) fn is_in(&self, snapshot: usize) -> bool {
        self.place & MAX_SNAPSHOTS as u64 == snapshot as u64 + 1
    }

    #[inline]
    pub(super) fn see_in(&mut self, snapshot: usize) {
        self.place = self.origin() << SNAPSHOT_BITS | (snapshot as u64 + 1);
    }

    #[inline]
    pub(super) fn open(&mut self, origin: Origin, from: Time, mark: Mark) {
        *self = Self { mark, time: from, place: origin << SNAPSHOT_BITS | self.place & MAX_SNAPSHOTS as u64 };
    }

    /// Leaves the key with no open version, and with `last_end` as the end of its last one if it has any.
    pub(super) fn close(&mut self, last_end: Option<Time>) {
        self.open(if last_end.is_some() { CLOSED } else { UNSEEN }, last_end.unwrap_or_default(), 0);
    }
}

/// The stored files that may hold open versions, each with the origin of its first row.
pub(super) struct OpenFiles<'a> {
    pub files: Vec<(Origin, &'a DataFile)>,
    /// The first origin after them.
    pub end: Origin,
}

impl<'a> OpenFiles<'a> {
    pub(super) fn new(job: &Job<'_>, draft: &'a Draft<'_>) -> Result<Self> {
        let versions = job.shape.history()?;
        let mut this = Self { files: Vec::new(), end: CLOSED + 1 };
        for file in draft.files.iter().filter(|file| versions.may_hold_open(file)) {
            this.files.push((this.end, file));
            this.end += file.rows;
        }
        Ok(this)
    }

    pub(super) fn live_rows(&self) -> u64 {
        self.files.iter().map(|(_, file)| file.live_rows()).sum()
    }
}

/// The keys of one shard.
pub(super) struct Ledger {
    pub index: Index<Slot>,
    /// How many keys are open.
    pub open: u64,
    /// For each open version that a snapshot could still drop, the end of the version before it. The key stands there
    /// again if it is deleted.
    pub earlier_ends: Mutex<HashMap<Origin, Time>>,
}

impl Ledger {
    /// `first` is the time of the first snapshot to come.
    pub(super) fn load(
        job: &Job<'_>,
        draft: &Draft<'_>,
        rules: &SnapshotRules,
        open: &OpenFiles<'_>,
        first: Time,
        index: Index<Slot>,
    ) -> Result<Self> {
        let (shape, versions, store) = (job.shape, job.shape.history()?, draft.store());
        let mut ledger = Self { index, open: 0, earlier_ends: Mutex::default() };
        let count = AtomicU64::new(0);
        open.files.par_iter().try_for_each(|(origin, file)| {
            let reader = file.open(store)?;
            let ends = file.role().is_none().then(|| versions.to.clone());
            let columns =
                shape.keyed(shape.mark_columns(&reader).into_iter().chain([versions.from.clone()]).chain(ends));
            reader.read(&columns, file.live(store)?, |chunk| {
                count.fetch_add(ledger.add_open(job, file, *origin, &chunk)?, Ordering::Relaxed);
                job.check_memory(ledger.index.shard(), ledger.index.bytes())
            })
        })?;
        ledger.open = count.into_inner();

        let first = rules.grain.cut(first);
        let is_relevant = may_hold_last_end(job, draft, first)?;
        draft.files.par_iter().filter(|file| is_relevant(file)).try_for_each(|file| {
            file.open(store)?.read(&shape.keyed([versions.to.clone()]), file.live(store)?, |chunk| {
                ledger.add_closed(job, first, &chunk)?;
                job.check_memory(ledger.index.shard(), ledger.index.bytes())
            })
        })?;
        Ok(ledger)
    }

    fn add_open(
        &self,
        job: &Job<'_>,
        file: &DataFile,
        origin: Origin,
        Chunk { batch, positions }: &Chunk,
    ) -> Result<u64> {
        let (shape, versions) = (job.shape, job.shape.history()?);
        let (marks, starts) = (shape.marker.marks(batch)?, versions.starts(batch)?);
        let end = file.role().is_none().then(|| versions.ends(batch)).transpose()?;
        let (mut added, mut doubled) = (0, None);
        self.index.upsert(&shape.keys(batch)?, |row, slot| {
            if end.as_ref().is_none_or(|end| end(row).is_none()) {
                doubled = doubled.or((slot.origin() != UNSEEN).then_some(row));
                slot.open(origin + positions[row], Time::from_micros(starts[row]), marks[row]);
                added += 1;
            }
        });
        match doubled {
            Some(row) => Err(two_open_versions(&shape.key_text(batch, row)?)),
            None => Ok(added),
        }
    }

    fn add_closed(&self, job: &Job<'_>, first: Time, Chunk { batch, .. }: &Chunk) -> Result<()> {
        let end = job.shape.history()?.ends(batch)?;
        self.index.upsert(&job.shape.keys(batch)?, |row, slot| match (slot.standing(), end(row)) {
            (Standing::Unseen, end) => slot.close(end),
            (Standing::Closed { to }, end) => slot.close(end.max(Some(to))),
            (Standing::Open { from, .. }, Some(end)) if from >= first => {
                self.earlier_ends.lock().entry(slot.origin()).and_modify(|last| *last = end.max(*last)).or_insert(end);
            }
            (Standing::Open { .. }, _) => {}
        });
        Ok(())
    }
}

/// An empty index for a shard, and the number of shards, for about this many keys.
pub(super) fn indexes(job: &Job<'_>, keys: u64, extra_per_key: u64) -> (u32, impl Fn(Shard) -> Index<Slot> + use<>) {
    let bytes = Index::<Slot>::bytes_per_key(job.shape.key_length()) as u64 + extra_per_key;
    (job.shards(keys.saturating_mul(bytes)), move |shard| Index::new(shard, keys))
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
