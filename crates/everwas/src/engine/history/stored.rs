//! The open versions that a table holds when a run begins.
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
use roaring::RoaringTreemap;

use super::ledger::two_open_versions;
use super::slot::{OpenFiles, Origin, Slot};
use crate::engine::job::{Job, Setback};
use crate::error::{Error, Result};
use crate::rows;
use crate::rows::keys::{Keys, Shard};
use crate::rows::roster::{Block, Roster, Unfit};
use crate::table::{Chunk, DataFile, Select, Store};

/// About what a slot takes in a map.
const CHANGED_BYTES: usize = 2 * size_of::<Slot>();

pub(super) struct Stored {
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
    /// How many rows of the file were left out before each.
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

impl Stored {
    pub(super) fn load(job: &Job<'_>, store: &Store, open: &OpenFiles<'_>, shard: Shard) -> Result<Self> {
        let (shape, versions) = (job.shape, job.shape.history()?);
        let (blocks, bytes) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
        open.files.par_iter().try_for_each(|(origin, file)| {
            let reader = file.open(store)?;
            let ends = file.role().is_none().then(|| versions.to.clone());
            let columns =
                shape.keyed(shape.mark_columns(&reader).into_iter().chain([versions.from.clone()]).chain(ends));
            reader.read(&columns, file.live(store)?, |chunk| {
                let Some((block, details)) = block(job, file, *origin, shard, &chunk)? else { return Ok(()) };
                let size = block.bytes() + details.skipped.bytes() + details.starts.bytes();
                blocks.lock().push((block, details));
                job.check_memory(shard, bytes.fetch_add(size, Relaxed) + size)
            })
        })?;
        let (blocks, details): (_, Vec<_>) = blocks.into_inner().into_iter().unzip();
        let marks = Roster::new(blocks).map_err(|unfit| match unfit {
            Unfit::Twice { block, place } => key_at(job, store, open, details[block].origin(place))
                .map_or_else(|error| error, |key| two_open_versions(&key)),
            Unfit::TooMany => job.tactics.raise(Setback::Memory(shard.count)),
        })?;
        let flags = std::iter::repeat_with(Flags::default).take(marks.end().div_ceil(64)).collect();
        Ok(Self { marks, details, flags, bytes })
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
            Some(entry) => self.change(entry, false, |slot| visit(row, slot)),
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
        if self.details.is_empty() {
            return Met { absent: rows::numbers(marks.len()).collect(), ..met };
        }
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

    /// Calls `change` with an entry's slot. What it does to the slot lasts only if it `is_kept`.
    pub(super) fn change<T>(&self, entry: usize, is_kept: bool, change: impl FnOnce(&mut Slot) -> T) -> T {
        let ((block, place), mark) = (self.marks.locate(entry), self.marks.value(entry));
        let details = &self.details[block];
        let mut changed = details.changed.lock();
        let mut slot = changed.get(&place).copied().unwrap_or_else(|| details.slot(place, mark.load(Relaxed)));
        let outcome = change(&mut slot);
        if is_kept {
            if changed.insert(place, slot).is_none() {
                self.bytes.fetch_add(CHANGED_BYTES, Relaxed);
            }
            let (flags, bit) = self.flags(entry);
            if let Standing::Open { mark: new, .. } = slot.standing() {
                mark.store(new, Relaxed);
                flags.closed.fetch_and(!bit, Relaxed);
            } else {
                flags.closed.fetch_or(bit, Relaxed);
            }
        }
        outcome
    }

    #[inline]
    fn flags(&self, entry: usize) -> (&Flags, u64) {
        (&self.flags[entry / 64], 1 << (entry % 64))
    }
}

/// The open versions of `shard` among some rows of a file, if there are any.
#[expect(clippy::cast_possible_truncation, reason = "a chunk spans one batch of the file")]
fn block(
    job: &Job<'_>,
    file: &DataFile,
    origin: Origin,
    shard: Shard,
    Chunk { batch, positions }: &Chunk,
) -> Result<Option<(Block<AtomicI64>, Details)>> {
    let (shape, versions) = (job.shape, job.shape.history()?);
    let (keys, marks, starts) = (shape.keys(batch)?, shape.marker.marks(batch)?, versions.starts(batch)?);
    let mut rows: Vec<_> = rows::numbers(batch.num_rows()).collect();
    if shard != Shard::WHOLE {
        rows.retain(|row| shard.has(keys.hashes[*row as usize]));
    }
    if file.role().is_none() {
        let end = versions.ends(batch)?;
        rows.retain(|row| end(*row as usize).is_none());
    }
    let Some(first) = rows.first().map(|row| positions[*row as usize]) else { return Ok(None) };
    let chosen = rows.iter().map(|row| *row as usize);
    let details = Details {
        first: origin + first,
        skipped: Runs::new(chosen.clone().zip(first..).map(|(row, dense)| (positions[row] - dense) as u32)),
        starts: Runs::new(chosen.map(|row| (starts[row] != marks[row]).then(|| Time::from_micros(starts[row])))),
        changed: Mutex::default(),
    };
    Ok(Some((Block::new(&keys, &rows, |row| marks[row].into()), details)))
}

/// The key of a stored version, for a message.
fn key_at(job: &Job<'_>, store: &Store, open: &OpenFiles<'_>, origin: Origin) -> Result<String> {
    let (first, file) = open
        .files
        .iter()
        .rfind(|(first, _)| *first <= origin)
        .ok_or_else(|| Error::internal("an origin is in no file"))?;
    let (position, key) = (RoaringTreemap::from([origin - first]), Mutex::default());
    file.open(store)?.read(&job.shape.keyed([]), Select::Only(&position), |chunk| {
        job.shape.key_text(&chunk.batch, 0).map(|text| *key.lock() = text)
    })?;
    Ok(key.into_inner())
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
