//! Where one key of a history stands, and which row holds its open version.

use everwas_core::error::Result;
use everwas_rules::history::{ChangeToken, Standing};
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft, Store};
use rayon::prelude::*;

use crate::attempt::context::RunContext;
use crate::backend::steps::MAX_SNAPSHOTS;

/// Numbers the rows that can hold an open version: first those of the stored files, then those of
/// this run.
pub(super) type Origin = u64;

/// In place of an origin: the key has no version at all.
const UNSEEN: Origin = 0;
/// In place of an origin: the key has only closed versions.
const CLOSED: Origin = 1;
const SNAPSHOT_BITS: u32 = MAX_SNAPSHOTS.ilog2() + 1;

/// The state of one key. With the key itself it fills half a cache line.
#[derive(Clone, Copy, Default)]
pub(super) struct KeySlot {
    token: ChangeToken,
    /// The open version's start, or else the last version's end.
    time: Time,
    /// In the high bits, the open version's origin, or [`UNSEEN`] or [`CLOSED`]. In the low
    /// [`SNAPSHOT_BITS`], the number plus one of the last snapshot that had the key.
    origin_and_seen: u64,
}

impl KeySlot {
    #[inline]
    pub(super) fn standing(&self) -> Standing {
        match self.origin() {
            UNSEEN => Standing::Unseen,
            CLOSED => Standing::Closed { to: self.time },
            _ => Standing::Open {
                from: self.time,
                token: self.token,
            },
        }
    }

    #[inline]
    pub(super) fn origin(&self) -> Origin {
        self.origin_and_seen >> SNAPSHOT_BITS
    }

    /// The open version's origin, start and change token.
    #[inline]
    pub(super) fn version(&self) -> (Origin, Time, ChangeToken) {
        (self.origin(), self.time, self.token)
    }

    /// Whether the snapshot of this number has had the key.
    #[inline]
    pub(super) fn is_in(&self, snapshot: usize) -> bool {
        self.origin_and_seen & MAX_SNAPSHOTS as u64 == snapshot as u64 + 1
    }

    /// Notes that the snapshot of this number has the key.
    #[inline]
    pub(super) fn see_in(&mut self, snapshot: usize) {
        self.origin_and_seen = self.origin() << SNAPSHOT_BITS | (snapshot as u64 + 1);
    }

    #[inline]
    pub(super) fn open(&mut self, origin: Origin, from: Time, token: ChangeToken) {
        let seen = self.origin_and_seen & MAX_SNAPSHOTS as u64;
        *self = Self {
            token,
            time: from,
            origin_and_seen: origin << SNAPSHOT_BITS | seen,
        };
    }

    /// Leaves the key with no open version, and with `last_end` as the end of its last one if it
    /// has any.
    pub(super) fn close(&mut self, last_end: Option<Time>) {
        match last_end {
            Some(end) => self.open(CLOSED, end, 0),
            None => self.open(UNSEEN, Time::default(), 0),
        }
    }
}

/// The stored files that may hold open versions, each with the origin of its first row.
pub(super) struct OpenFiles<'a> {
    pub files: Vec<(Origin, &'a DataFile)>,
    /// The first origin after those of the stored files.
    pub end: Origin,
    store: &'a Store,
    /// The memory for the files that are being read.
    room: usize,
}

impl<'a> OpenFiles<'a> {
    pub(super) fn new(context: &RunContext<'_>, draft: &'a Draft<'_>) -> Result<Self> {
        let versions = context.bound.history()?;
        let mut this = Self {
            files: Vec::new(),
            end: CLOSED + 1,
            store: draft.store(),
            room: context.budget.spill,
        };
        for file in draft
            .files
            .iter()
            .filter(|file| versions.may_hold_open(file))
        {
            this.files.push((this.end, file));
            this.end += file.rows;
        }
        Ok(this)
    }

    /// Calls `each` from many threads with each file's place, its first origin and itself.
    pub(super) fn try_for_each<E: Send>(
        &self,
        each: impl Fn(usize, Origin, &'a DataFile) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let largest = self.files.iter().map(|(_, file)| file.size()).max();
        self.store
            .side_by_side(largest.unwrap_or(0), self.room, || {
                let files = self.files.par_iter().enumerate().with_max_len(1);
                files.try_for_each(|(place, (first, file))| each(place, *first, file))
            })
    }

    pub(super) fn live_rows(&self) -> u64 {
        self.files.iter().map(|(_, file)| file.live_rows()).sum()
    }
}
