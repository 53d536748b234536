//! Where one key of a history stands, and which row holds its open version.

use everwas_rules::history::{Mark, Standing};
use everwas_rules::time::Time;

use crate::engine::job::Job;
use crate::error::Result;
use crate::table::{DataFile, Draft};

/// Numbers the rows that can hold an open version: first those of the stored files, then those of
/// this run.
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
    /// The open version's origin, or that there is none, and below it the number of the last
    /// snapshot with the key.
    origin_and_seen: u64,
}

impl Slot {
    #[inline]
    pub(super) fn standing(&self) -> Standing {
        match self.origin() {
            UNSEEN => Standing::Unseen,
            CLOSED => Standing::Closed { to: self.time },
            _ => Standing::Open {
                from: self.time,
                mark: self.mark,
            },
        }
    }

    #[inline]
    pub(super) fn origin(&self) -> Origin {
        self.origin_and_seen >> SNAPSHOT_BITS
    }

    /// The open version's origin, start and mark.
    #[inline]
    pub(super) fn version(&self) -> (Origin, Time, Mark) {
        (self.origin(), self.time, self.mark)
    }

    #[inline]
    pub(super) fn is_in(&self, snapshot: usize) -> bool {
        self.origin_and_seen & MAX_SNAPSHOTS as u64 == snapshot as u64 + 1
    }

    #[inline]
    pub(super) fn see_in(&mut self, snapshot: usize) {
        self.origin_and_seen = self.origin() << SNAPSHOT_BITS | (snapshot as u64 + 1);
    }

    #[inline]
    pub(super) fn open(&mut self, origin: Origin, from: Time, mark: Mark) {
        let seen = self.origin_and_seen & MAX_SNAPSHOTS as u64;
        *self = Self {
            mark,
            time: from,
            origin_and_seen: origin << SNAPSHOT_BITS | seen,
        };
    }

    /// Leaves the key with no open version, and with `last_end` as the end of its last one if it
    /// has any.
    pub(super) fn close(&mut self, last_end: Option<Time>) {
        self.open(
            if last_end.is_some() { CLOSED } else { UNSEEN },
            last_end.unwrap_or_default(),
            0,
        );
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
        let mut this = Self {
            files: Vec::new(),
            end: CLOSED + 1,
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

    pub(super) fn live_rows(&self) -> u64 {
        self.files.iter().map(|(_, file)| file.live_rows()).sum()
    }
}
