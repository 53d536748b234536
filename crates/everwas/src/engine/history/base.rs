//! The open versions that a run starts from: those of the table, or else those of its first snapshot.
//!
//! They are most of a run's memory, and few of them change. So each has only its key and its mark at hand, and gets a
//! whole [`Slot`] when something happens to it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};

use everwas_rules::history::{Mark, Standing};
use everwas_rules::time::Time;
use parking_lot::Mutex;
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use super::slot::{Origin, Slot};
use crate::rows;
use crate::rows::keys::Keys;
use crate::rows::roster::{Block, Roster, Unfit};

/// About what a slot takes in a map.
const CHANGED_BYTES: usize = 2 * size_of::<Slot>();

pub(super) struct Base {
    /// Each key's mark, kept up to date.
    marks: Roster<AtomicI64>,
    /// By block of the roster.
    details: Vec<Details>,
    /// By entry of the roster, 64 at a time.
    flags: Vec<Flags>,
    bytes: AtomicUsize,
}

/// The rest of what is known of a block's versions.
struct Details {
    first: Origin,
    /// For each version, how many rows since `first` are not in the block, being masked or of another shard.
    skipped: Runs<u32>,
    /// `None` for a version that starts at its mark.
    starts: Runs<Option<Time>>,
    changed: Mutex<BTreeMap<usize, Slot>>,
}

#[derive(Default)]
struct Flags {
    /// The current snapshot has the key.
    seen: AtomicU64,
    /// The key has no open version any more.
    closed: AtomicU64,
}

/// What a snapshot's rows found.
#[derive(Default)]
pub(super) struct Met {
    /// The rows whose keys are not here.
    pub absent: Vec<u32>,
    /// The rows that differ from their key's open version, if it has one, each with its entry.
    pub different: Vec<(usize, usize)>,
    pub has_duplicates: bool,
}

/// Gathers versions from many threads.
#[derive(Default)]
pub(super) struct Builder {
    blocks: Mutex<Vec<(Block<AtomicI64>, Details)>>,
    bytes: AtomicUsize,
}

impl Builder {
    /// Adds some rows of a batch. `version` gives each one's origin, start and mark. Both the rows and their origins rise.
    #[expect(clippy::cast_possible_truncation, reason = "the origins are of one batch")]
    pub(super) fn add(&self, keys: &Keys, rows: &[u32], version: impl Fn(usize) -> (Origin, Time, Mark)) {
        let versions = rows.iter().map(|row| version(*row as usize));
        let Some((first, ..)) = versions.clone().next() else { return };
        debug_assert!(versions.clone().zip(first..).all(|((origin, ..), dense)| origin - dense <= u32::MAX.into()));
        let skipped = Runs::new(versions.clone().zip(first..).map(|((origin, ..), dense)| (origin - dense) as u32));
        let starts = Runs::new(versions.map(|(_, start, mark)| (start.micros() != mark).then_some(start)));
        let block = Block::new(keys, rows, |row| version(row).2.into());
        self.bytes.fetch_add(block.bytes() + skipped.bytes() + starts.bytes(), Relaxed);
        self.blocks.lock().push((block, Details { first, skipped, starts, changed: Mutex::default() }));
    }

    /// The memory that the base will take.
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn finish(self) -> Result<Base, Unfit<Origin>> {
        let (blocks, details): (_, Vec<_>) = self.blocks.into_inner().into_iter().unzip();
        let marks = Roster::new(blocks).map_err(|unfit| match unfit {
            Unfit::Twice((block, place)) => Unfit::Twice(details[block].origin(place)),
            Unfit::TooMany => Unfit::TooMany,
        })?;
        let flags = std::iter::repeat_with(Flags::default).take(marks.end().div_ceil(64)).collect();
        Ok(Base { marks, details, flags, bytes: self.bytes })
    }
}

impl Base {
    pub(super) fn is_empty(&self) -> bool {
        self.details.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        (0..self.details.len()).map(|block| self.marks.numbers(block).len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Calls `visit` with each row whose key is here, and its slot. Returns the other rows.
    pub(super) fn find(&self, keys: &Keys, mut visit: impl FnMut(usize, &Slot)) -> Vec<u32> {
        let mut absent = Vec::new();
        self.marks.find(keys, drop, |row, entry| match entry {
            Some(entry) => visit(row, &self.slot(entry)),
            None => absent.push(rows::number(row)),
        });
        absent
    }

    /// Forgets which keys the last snapshot had.
    pub(super) fn begin_snapshot(&mut self) {
        self.flags.iter_mut().for_each(|flags| *flags.seen.get_mut() = 0);
    }

    /// Notes that the snapshot has these keys, and compares their marks.
    pub(super) fn meet(&self, keys: &Keys, marks: &[Mark]) -> Met {
        let mut met = Met::default();
        let ahead = |entry| prefetch_index(&self.flags, entry / 64);
        self.marks.find(keys, ahead, |row, entry| {
            let Some(entry) = entry else { return met.absent.push(rows::number(row)) };
            let (flags, bit) = self.flags(entry);
            met.has_duplicates |= flags.seen.fetch_or(bit, Relaxed) & bit != 0;
            if self.marks.value(entry).load(Relaxed) != marks[row] || flags.closed.load(Relaxed) & bit != 0 {
                met.different.push((row, entry));
            }
        });
        met
    }

    /// The entries with an open version whose keys the snapshot lacked.
    pub(super) fn missing(&self) -> impl ParallelIterator<Item = usize> {
        (0..self.details.len()).into_par_iter().flat_map_iter(|block| {
            self.marks.numbers(block).filter(|entry| {
                let (flags, bit) = self.flags(*entry);
                (flags.seen.load(Relaxed) | flags.closed.load(Relaxed)) & bit == 0
            })
        })
    }

    pub(super) fn slot(&self, entry: usize) -> Slot {
        let (block, place) = self.marks.locate(entry);
        let details = &self.details[block];
        let changed = details.changed.lock().get(&place).copied();
        changed.unwrap_or_else(|| details.slot(place, self.marks.value(entry).load(Relaxed)))
    }

    /// Only a duplicate key has two threads at one entry, and the run then starts again with duplicates settled.
    pub(super) fn set_slot(&self, entry: usize, slot: Slot) {
        let ((block, place), (flags, bit)) = (self.marks.locate(entry), self.flags(entry));
        if self.details[block].changed.lock().insert(place, slot).is_none() {
            self.bytes.fetch_add(CHANGED_BYTES, Relaxed);
        }
        if let Standing::Open { mark, .. } = slot.standing() {
            self.marks.value(entry).store(mark, Relaxed);
            flags.closed.fetch_and(!bit, Relaxed);
        } else {
            flags.closed.fetch_or(bit, Relaxed);
        }
    }

    #[inline]
    fn flags(&self, entry: usize) -> (&Flags, u64) {
        (&self.flags[entry / 64], 1 << (entry % 64))
    }
}

impl Details {
    fn origin(&self, place: usize) -> Origin {
        self.first + place as u64 + u64::from(self.skipped.get(place))
    }

    fn slot(&self, place: usize, mark: Mark) -> Slot {
        let mut slot = Slot::default();
        slot.open(self.origin(place), self.starts.get(place).unwrap_or(Time::from_micros(mark)), mark);
        slot
    }
}

/// A list in which neighbours are often equal.
struct Runs<T> {
    firsts: Vec<u32>,
    values: Vec<T>,
}

impl<T: Copy + PartialEq> Runs<T> {
    fn new(items: impl Iterator<Item = T>) -> Self {
        let (mut firsts, mut values, mut last) = (Vec::new(), Vec::new(), None);
        for (item, place) in items.zip(0..) {
            if last != Some(item) {
                firsts.push(place);
                values.push(item);
                last = Some(item);
            }
        }
        firsts.shrink_to_fit();
        values.shrink_to_fit();
        Self { firsts, values }
    }

    fn get(&self, place: usize) -> T {
        self.values[self.firsts.partition_point(|first| *first as usize <= place) - 1]
    }

    fn bytes(&self) -> usize {
        self.firsts.len() * (size_of::<u32>() + size_of::<T>())
    }
}
