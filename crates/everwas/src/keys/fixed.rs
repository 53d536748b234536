//! A hash table from keys to numbers, for keys that are all known before the first is looked up.
//!
//! Unlike a [`GrowingKeyTable`](super::growing::GrowingKeyTable) it never grows. So its entries
//! stay where they were first put, those of one chunk of rows are numbered consecutively, and
//! threads search it without locks. It compares whole keys, never just their hashes. On Linux its
//! slots and entries lie in huge pages.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use everwas_core::error::{Error, OrBug};
use everwas_core::rows::CHUNK_ROWS;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x8};
use parking_lot::Mutex;
use prefetch_index::prefetch_index;
use rayon::prelude::*;
use zerocopy::FromBytes;

use super::encoded::{Arena, Keys};
use super::growing::LEAD;
use super::huge_pages::{HUGE_BYTES, Pages};

/// An entry as it lies in a block: see [`key`] and [`value`].
type Packed = [[u8; 8]; 2];

pub(crate) const BLOCK_ENTRIES: usize = HUGE_BYTES / size_of::<Packed>();
/// How many blocks can be filled at once. Each leaves memory and numbers unused at the end, so the
/// count does not grow with the cores.
const OPEN_BLOCKS: usize = 8;
/// How many slots are looked at together. Few searches go further.
const WINDOW: usize = 8;
/// With fewer slots for each key, many more searches go past their first slot.
const SLOTS_PER_KEY: usize = 2;

/// The finished table. Each entry has a key and a 64-bit value.
pub(crate) struct StaticKeyTable {
    blocks: Blocks,
    slots: Pages,
    layout: SlotLayout,
    /// The entry whose key is NULL, when each key is one 64-bit word. No hash is left to stand for
    /// it.
    null: Option<usize>,
}

/// Gathers keys from many threads.
#[derive(Default)]
pub(crate) struct StaticKeyTableBuilder {
    open_blocks: [Mutex<Option<Block>>; OPEN_BLOCKS],
    /// Spreads the threads that find all blocks in use over those blocks.
    waits: AtomicUsize,
    full: Mutex<Vec<Block>>,
    begun: AtomicUsize,
    /// The entries of one-word keys that are NULL.
    nulls: Mutex<Vec<usize>>,
    bytes: AtomicUsize,
}

/// Why a [`StaticKeyTable`] could not be built. `At` says which key: by default, with its entry's
/// number.
#[derive(Debug)]
pub(crate) enum BuildError<At = usize> {
    /// This key was added twice.
    DuplicateKey(At),
    TooMany,
    Failed(Error),
}

/// All blocks, in the order of their entries' numbers.
struct Blocks(Vec<Block>);

/// One huge page of entries, and the bytes of their keys.
struct Block {
    /// The numbers of its entries. The first is a multiple of [`BLOCK_ENTRIES`].
    numbers: Range<usize>,
    entries: Pages,
    arena: Arena,
}

/// How entries are found. A slot of the table holds zero, or an entry's number plus one, with some
/// bits of its hash above.
#[derive(Clone, Copy)]
struct SlotLayout {
    slots: usize,
    number_mask: u32,
}

impl StaticKeyTableBuilder {
    /// Adds the keys of at most [`BLOCK_ENTRIES`] rows, and returns the first one's number. The
    /// others follow it.
    pub(crate) fn add(
        &self,
        keys: &Keys,
        rows: &[u32],
        value: impl Fn(usize) -> i64,
    ) -> Result<usize, Error> {
        let wait = || self.open_blocks[self.waits.fetch_add(1, Relaxed) % OPEN_BLOCKS].lock();
        let mut open_block = self
            .open_blocks
            .iter()
            .find_map(Mutex::try_lock)
            .unwrap_or_else(wait);
        let block = match &mut *open_block {
            Some(block) if block.numbers.len() + rows.len() <= BLOCK_ENTRIES => block,
            open_block => {
                let first = self.begun.fetch_add(1, Relaxed) * BLOCK_ENTRIES;
                // A huge page is cleared whole, which a table of a few keys should not wait for.
                let entries = if first == 0 && rows.len() < CHUNK_ROWS / 2 {
                    Pages::ordinary(HUGE_BYTES)?
                } else {
                    Pages::huge(HUGE_BYTES)?
                };
                self.full.lock().extend(open_block.take());
                open_block.insert(Block {
                    numbers: first..first,
                    entries,
                    arena: Arena::for_keys_like(keys, BLOCK_ENTRIES),
                })
            }
        };
        let first = block.numbers.end;
        let before = block.arena.len();
        let rows = rows.iter().map(|row| *row as usize);
        let free = &mut packed_mut(&mut block.entries)[block.numbers.len()..][..rows.len()];
        for (entry, row) in free.iter_mut().zip(rows.clone()) {
            *entry = [
                block
                    .arena
                    .store(keys.hashes[row], keys.bytes(row))
                    .to_ne_bytes(),
                value(row).to_ne_bytes(),
            ];
        }
        block.numbers.end += rows.len();
        let bytes = rows.len() * (size_of::<Packed>() + SLOTS_PER_KEY * size_of::<u32>())
            + block.arena.len()
            - before;
        self.bytes.fetch_add(bytes, Relaxed);
        if keys.nulls.is_some() {
            self.nulls.lock().extend(
                rows.zip(first..)
                    .filter(|(row, _)| keys.is_null_word(*row))
                    .map(|(_, it)| it),
            );
        }
        Ok(first)
    }

    /// The memory that the finished table will take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn finish(self) -> Result<StaticKeyTable, BuildError> {
        let mut blocks = Blocks(self.full.into_inner());
        blocks
            .0
            .extend(self.open_blocks.into_iter().filter_map(Mutex::into_inner));
        blocks.0.sort_unstable_by_key(|block| block.numbers.start);
        let null = match self.nulls.into_inner()[..] {
            [first, _, ..] => return Err(BuildError::DuplicateKey(first)),
            [only] => Some(only),
            [] => None,
        };
        let end = i32::try_from(blocks.end()).map_err(|_| BuildError::TooMany)?;
        let keys: usize = blocks.0.iter().map(|block| block.numbers.len()).sum();
        let layout = SlotLayout {
            slots: keys * SLOTS_PER_KEY + 1,
            number_mask: u32::MAX >> (end | 1).leading_zeros(),
        };
        let mut slots = Pages::huge(layout.slots * size_of::<u32>()).map_err(BuildError::Failed)?;
        // Left to the searches, each page would be faulted in twice: to be read, and then to be
        // written.
        slots
            .par_chunks_mut(HUGE_BYTES)
            .for_each(|page| page.fill(0));
        // The cast's error borrows the slots, so only its text can be kept.
        let shared = &*<[AtomicU32]>::mut_from_bytes(&mut slots)
            .map_err(|error| error.to_string())
            .or_bug()
            .map_err(BuildError::Failed)?;
        blocks.0.par_iter().try_for_each(|block| {
            let parts = block.numbers.clone().into_par_iter().step_by(CHUNK_ROWS);
            parts.try_for_each(|first| {
                blocks.enter(
                    first..block.numbers.end.min(first + CHUNK_ROWS),
                    null,
                    layout,
                    shared,
                )
            })
        })?;
        Ok(StaticKeyTable {
            blocks,
            slots,
            layout,
            null,
        })
    }
}

impl StaticKeyTable {
    /// A number above that of any entry.
    pub(crate) fn end(&self) -> usize {
        self.blocks.end()
    }

    /// The numbers that entries have, as one range for each block. There may be gaps between them.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = Range<usize>> {
        self.blocks.0.iter().map(|block| block.numbers.clone())
    }

    #[inline]
    pub(crate) fn value(&self, number: usize) -> i64 {
        value(self.blocks.entry(number))
    }

    pub(crate) fn set_value(&mut self, number: usize, value: i64) {
        let [_, held] = &mut packed_mut(&mut self.blocks.0[number / BLOCK_ENTRIES].entries)
            [number % BLOCK_ENTRIES];
        *held = value.to_ne_bytes();
    }

    /// Calls `visit` with each row, in order, and the number and value of its key's entry if there
    /// is one. A little earlier it calls `ahead` with what that number will likely be, so that the
    /// caller can fetch memory of its own.
    #[inline]
    pub(crate) fn find(
        &self,
        keys: &Keys,
        ahead: impl Fn(usize),
        mut visit: impl FnMut(usize, Option<(usize, i64)>),
    ) {
        let Self { blocks, layout, .. } = self;
        let slots: &[[u8; 4]] = self.slots.as_chunks().0;
        let held = |slot: usize| u32::from_ne_bytes(slots[slot]);
        let guesses = layout.guess(&keys.hashes, slots);
        let guess = |row: usize| {
            let number = (*guesses.get(row)? as usize).checked_sub(1)?;
            Some((number, blocks.entry(number)))
        };
        for (row, hash) in keys.hashes.iter().enumerate() {
            if let Some((number, entry)) = guess(row + 2 * LEAD) {
                prefetch_index(entry, 0);
                ahead(number);
            }
            let bytes = keys.bytes(row);
            if let Some(bytes) = bytes
                && let Some((number, entry)) = guess(row + LEAD)
            {
                blocks.arena(number).prefetch(key(entry), bytes.len());
            }
            let with_value = |number| (number, self.value(number));
            let found = match guess(row) {
                _ if keys.is_null_word(row) => self.null.map(with_value),
                None => None,
                Some((number, entry)) if blocks.has_key(number, entry, *hash, bytes) => {
                    Some((number, value(entry)))
                }
                Some(_) => {
                    let is_same =
                        |number| blocks.has_key(number, blocks.entry(number), *hash, bytes);
                    layout.search(*hash, held, is_same).ok().map(with_value)
                }
            };
            visit(row, found);
        }
    }
}

/// A number above that of any entry in a table of so many `keys`, which come a chunk at a time.
pub(crate) fn end_for(keys: u64) -> usize {
    let keys = usize::try_from(keys).unwrap_or(usize::MAX);
    (keys / (BLOCK_ENTRIES - CHUNK_ROWS) + OPEN_BLOCKS + 1) * BLOCK_ENTRIES
}

/// What stands for an entry's key in its block's arena.
#[inline]
fn key([key, _]: &Packed) -> u64 {
    u64::from_ne_bytes(*key)
}

#[inline]
fn value([_, value]: &Packed) -> i64 {
    i64::from_ne_bytes(*value)
}

fn packed_mut(bytes: &mut [u8]) -> &mut [Packed] {
    bytes.as_chunks_mut().0.as_chunks_mut().0
}

impl Blocks {
    fn end(&self) -> usize {
        self.0.last().map_or(0, |block| block.numbers.end)
    }

    #[inline]
    fn entries(&self, number: usize) -> &[Packed] {
        self.0[number / BLOCK_ENTRIES]
            .entries
            .as_chunks()
            .0
            .as_chunks()
            .0
    }

    #[inline]
    fn entry(&self, number: usize) -> &Packed {
        &self.entries(number)[number % BLOCK_ENTRIES]
    }

    #[inline]
    fn arena(&self, number: usize) -> &Arena {
        &self.0[number / BLOCK_ENTRIES].arena
    }

    #[inline]
    fn has_key(&self, number: usize, entry: &Packed, hash: u64, bytes: Option<&[u8]>) -> bool {
        self.arena(number).is_same(key(entry), hash, bytes)
    }

    /// Gives some entries of one block their slots.
    fn enter(
        &self,
        numbers: Range<usize>,
        null: Option<usize>,
        layout: SlotLayout,
        slots: &[AtomicU32],
    ) -> Result<(), BuildError> {
        let entries =
            &self.entries(numbers.start)[numbers.start % BLOCK_ENTRIES..][..numbers.len()];
        let arena = self.arena(numbers.start);
        let hashes: Vec<_> = entries.iter().map(|entry| arena.hash(key(entry))).collect();
        for ((place, hash), number) in hashes
            .iter()
            .enumerate()
            .zip(numbers)
            .filter(|(_, it)| Some(*it) != null)
        {
            if let Some(later) = hashes.get(place + 2 * LEAD) {
                prefetch_index(slots, layout.home(*later));
            }
            loop {
                let is_same = |other| {
                    self.has_key(
                        other,
                        self.entry(other),
                        *hash,
                        arena.bytes(key(&entries[place])),
                    )
                };
                let Err(empty) = layout.search(*hash, |slot| slots[slot].load(Relaxed), is_same)
                else {
                    return Err(BuildError::DuplicateKey(number));
                };
                if slots[empty]
                    .compare_exchange(0, layout.pack(*hash, number), Relaxed, Relaxed)
                    .is_ok()
                {
                    break;
                }
            }
        }
        Ok(())
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "numbers and slots fit in 32 bits, and hashes are taken apart"
)]
impl SlotLayout {
    /// The number of the first entry that has this hash's tag and passes `test`, or else the empty
    /// slot that ends the search.
    #[inline]
    fn search(
        self,
        hash: u64,
        held: impl Fn(usize) -> u32,
        test: impl Fn(usize) -> bool,
    ) -> Result<usize, usize> {
        let tag = self.tag(hash);
        let mut slot = self.home(hash);
        loop {
            let held = held(slot);
            let Some(number) = (held & self.number_mask).checked_sub(1) else {
                return Err(slot);
            };
            if held & !self.number_mask == tag && test(number as usize) {
                return Ok(number as usize);
            }
            slot = self.after(slot);
        }
    }

    /// For each hash, the number plus one of the first entry that has its tag, or zero.
    ///
    /// It looks at a window of slots at once, as the processor would often mispredict a branch for each.
    fn guess(self, hashes: &[u64], slots: &[[u8; 4]]) -> Vec<u32> {
        let mut guesses = vec![0; hashes.len()];
        dispatch!(Level::new(), simd => {
            for (row, (hash, guess)) in hashes.iter().zip(&mut guesses).enumerate() {
                if let Some(later) = hashes.get(row + 2 * LEAD) {
                    prefetch_index(slots, self.home(*later));
                    prefetch_index(slots, self.home(*later) + WINDOW - 1);
                }
                if let Some(window) = slots[self.home(*hash)..].first_chunk::<WINDOW>() {
                    let held = u32x8::from_slice(simd, &window.map(u32::from_ne_bytes));
                    let has_tag = (held & !self.number_mask).simd_eq(self.tag(*hash));
                    let end = (has_tag | held.simd_eq(0)).to_bitmask().trailing_zeros();
                    if let Some(held) = window.get(end as usize) {
                        *guess = u32::from_ne_bytes(*held) & self.number_mask;
                        continue;
                    }
                }
                let found = self.search(*hash, |slot| u32::from_ne_bytes(slots[slot]), |_| true);
                *guess = found.map_or(0, |number| number as u32 + 1);
            }
        });
        guesses
    }

    #[inline]
    fn after(self, slot: usize) -> usize {
        if slot + 1 == self.slots { 0 } else { slot + 1 }
    }

    #[inline]
    fn pack(self, hash: u64, number: usize) -> u32 {
        self.tag(hash) | (number as u32 + 1)
    }

    #[inline]
    fn home(self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.slots as u64) >> 32) as usize
    }

    #[inline]
    fn tag(self, hash: u64) -> u32 {
        (hash >> 16) as u32 & !self.number_mask
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringViewArray};
    use everwas_core::rows;

    use super::*;

    const FOR_NULL: i64 = -1;

    fn numbers(values: &[Option<i64>]) -> Keys {
        Keys::new(&[Arc::new(Int64Array::from(values.to_vec())) as ArrayRef]).unwrap()
    }

    fn texts(values: &[Option<i64>]) -> Keys {
        let texts: StringViewArray = values
            .iter()
            .map(|value| value.map(|value| format!("key {value}")))
            .collect();
        Keys::new(&[Arc::new(texts) as ArrayRef]).unwrap()
    }

    /// Each key is its own value.
    fn add(
        builder: &StaticKeyTableBuilder,
        keys: fn(&[Option<i64>]) -> Keys,
        values: &[Option<i64>],
    ) -> usize {
        let rows: Vec<_> = rows::numbers(values.len()).collect();
        builder
            .add(&keys(values), &rows, |row| values[row].unwrap_or(FOR_NULL))
            .unwrap()
    }

    /// There are enough keys for several blocks, and for many tags to match by chance. Zero and
    /// NULL have one hash.
    #[test]
    fn a_key_finds_its_own_entry_or_none() {
        let all: Vec<_> = (0..600_000).map(Some).chain([None]).collect();
        for (keys, remainder) in [
            (numbers as fn(&_) -> _, 0),
            (numbers, 1),
            (texts, 0),
            (texts, 1),
        ] {
            let is_held = |value: &Option<i64>| value.unwrap_or(1) % 2 == remainder;
            let held = all.iter().copied().filter(is_held).collect::<Vec<_>>();
            let builder = StaticKeyTableBuilder::default();
            let chunks = held.par_chunks(3000).chain([&[][..]]);
            let given =
                chunks.flat_map_iter(|values| (add(&builder, keys, values)..).take(values.len()));
            let mut given = given.collect::<Vec<_>>().into_iter();
            let mut found = Vec::new();
            builder
                .finish()
                .unwrap()
                .find(&keys(&all), drop, |_, entry| found.push(entry));
            let expected = |value: &Option<i64>| {
                is_held(value).then(|| (given.next().unwrap(), value.unwrap_or(FOR_NULL)))
            };
            assert!(found.into_iter().eq(all.iter().map(expected)));
        }
    }

    #[test]
    fn a_key_that_comes_twice_is_named() {
        for (keys, twice) in [
            (numbers as fn(&_) -> _, Some(0)),
            (numbers, None),
            (texts, Some(0)),
            (texts, None),
        ] {
            let builder = StaticKeyTableBuilder::default();
            let places = [&[Some(1), twice][..], &[Some(2), twice, Some(3)]]
                .map(|it| add(&builder, keys, it) + 1);
            let error = builder.finish().err();
            assert!(
                matches!(error, Some(BuildError::DuplicateKey(number)) if places.contains(&number)),
                "{error:?}"
            );
        }
    }

    #[test]
    fn a_block_can_be_filled_to_its_last_entry() {
        let values = (0..).map(Some).take(BLOCK_ENTRIES).collect::<Vec<_>>();
        let builder = StaticKeyTableBuilder::default();
        add(&builder, numbers, &values);
        let mut key_table = builder.finish().unwrap();
        key_table.set_value(BLOCK_ENTRIES - 1, 7);
        let mut found = Vec::new();
        key_table.find(&numbers(&values[BLOCK_ENTRIES - 1..]), drop, |_, entry| {
            found.push(entry);
        });
        assert_eq!(found, [Some((BLOCK_ENTRIES - 1, 7))]);
    }
}
