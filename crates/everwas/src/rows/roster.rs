//! A hash table for keys that are all known before the first is looked up.
//!
//! Unlike an [`Index`](super::index::Index) it never grows. So its entries stay in the blocks that they came in, with no
//! room to spare, an entry's number tells where its row came from, and threads share it without locks.

use std::sync::atomic::{AtomicU32, Ordering};

use prefetch_index::prefetch_index;
use rayon::prelude::*;

use super::index::LEAD;
use super::keys::{Arena, Entry, Keys};

pub(crate) struct Roster<V> {
    blocks: Vec<Block<V>>,
    /// Zero, or an entry's number plus one, with some bits of its hash above that.
    slots: Vec<AtomicU32>,
    /// An entry's number is its block's, and then this many bits for its place there.
    place_bits: u32,
    number_mask: u32,
    /// The entry whose key is NULL, when each key is one 64-bit word. No hash is left to stand for it.
    null: Option<usize>,
}

/// Some keys of one batch, with their values.
pub(crate) struct Block<V> {
    entries: Vec<Entry<V>>,
    arena: Arena,
    /// The places of one-word keys that are NULL.
    nulls: Vec<usize>,
}

/// Why blocks make no roster. It points at a key by its block and its place there, unless told otherwise.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unfit<At = (usize, usize)> {
    /// This key is also somewhere else.
    Twice(At),
    TooMany,
}

impl<V> Block<V> {
    pub(crate) fn new(keys: &Keys, rows: &[u32], value: impl Fn(usize) -> V) -> Self {
        let rows = rows.iter().map(|row| *row as usize);
        let mut arena = Arena::for_keys(keys, rows.clone());
        let entry = |row| Entry { key: arena.store(keys.hashes[row], keys.bytes(row)), value: value(row) };
        let entries = rows.clone().map(entry).collect();
        let nulls = rows.enumerate().filter(|(_, row)| keys.is_null_word(*row)).map(|(place, _)| place).collect();
        Self { entries, arena, nulls }
    }

    /// The memory that it will take in a roster.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.entries.as_slice()) + self.arena.len() + slots_for(self.entries.len()) * size_of::<u32>()
    }
}

fn slots_for(keys: usize) -> usize {
    keys + keys / 2 + 1
}

#[expect(clippy::cast_possible_truncation, reason = "numbers and slots fit in 32 bits, and hashes are taken apart")]
impl<V: Sync> Roster<V> {
    pub(crate) fn new(blocks: Vec<Block<V>>) -> Result<Self, Unfit> {
        let lengths = blocks.iter().map(|block| block.entries.len());
        let place_bits = lengths.clone().max().unwrap_or(0).next_power_of_two().ilog2();
        let numbers = i32::try_from(blocks.len() << place_bits).map_err(|_| Unfit::TooMany)?;
        // The first touch of a page costs more than filling it, so all threads share in that.
        let slots = (0..slots_for(lengths.sum())).into_par_iter().map(|_| AtomicU32::new(0)).collect();
        let nulls = blocks.iter().enumerate().flat_map(|(block, it)| it.nulls.iter().map(move |place| (block, *place)));
        let null = match nulls.take(2).collect::<Vec<_>>()[..] {
            [first, _] => return Err(Unfit::Twice(first)),
            [(block, place)] => Some(block << place_bits | place),
            _ => None,
        };
        let roster = Self { blocks, slots, place_bits, number_mask: u32::MAX >> (numbers | 1).leading_zeros(), null };
        (0..roster.blocks.len()).into_par_iter().try_for_each(|block| roster.enter(block))?;
        Ok(roster)
    }

    /// More than any entry's number.
    pub(crate) fn end(&self) -> usize {
        self.blocks.len() << self.place_bits
    }

    /// The numbers of a block's entries.
    pub(crate) fn numbers(&self, block: usize) -> std::ops::Range<usize> {
        let first = block << self.place_bits;
        first..first + self.blocks[block].entries.len()
    }

    /// An entry's block, and its place there.
    #[inline]
    pub(crate) fn locate(&self, number: usize) -> (usize, usize) {
        (number >> self.place_bits, number & ((1 << self.place_bits) - 1))
    }

    #[inline]
    pub(crate) fn value(&self, number: usize) -> &V {
        let (block, place) = self.locate(number);
        &self.blocks[block].entries[place].value
    }

    /// Calls `visit` with each row, in order, and the number of its key's entry if there is one. A little earlier it calls
    /// `ahead` with what that number will likely be, so that the caller can fetch memory of its own.
    #[inline]
    pub(crate) fn find(&self, keys: &Keys, ahead: impl Fn(usize), mut visit: impl FnMut(usize, Option<usize>)) {
        let mut guesses = Vec::with_capacity(keys.hashes.len());
        for (row, hash) in keys.hashes.iter().enumerate() {
            if let Some(later) = keys.hashes.get(row + LEAD) {
                prefetch_index(&self.slots, self.home(*later));
            }
            guesses.push(self.search(*hash, |_| true));
        }
        let guess = |row: usize| Some(*guesses.get(row)?.as_ref().ok()? as usize);
        for (row, hash) in keys.hashes.iter().enumerate() {
            if let Some(number) = guess(row + 2 * LEAD) {
                let (block, place) = self.locate(number);
                prefetch_index(&self.blocks[block].entries, place);
                ahead(number);
            }
            let bytes = keys.bytes(row);
            if let Some(bytes) = bytes
                && let Some((block, place)) = guess(row + LEAD).map(|number| self.locate(number))
            {
                self.blocks[block].arena.prefetch(self.blocks[block].entries[place].key, bytes.len());
            }
            let is_same = |number| self.has_key(number, *hash, bytes);
            let found = match guess(row) {
                _ if keys.is_null_word(row) => self.null,
                Some(number) if !is_same(number) => self.search(*hash, is_same).ok().map(|number| number as usize),
                guess => guess,
            };
            visit(row, found);
        }
    }

    /// Gives each entry of a block its slot.
    fn enter(&self, block: usize) -> Result<(), Unfit> {
        let Block { entries, arena, nulls } = &self.blocks[block];
        let hashes: Vec<_> = entries.iter().map(|entry| arena.hash(entry.key)).collect();
        for (place, hash) in hashes.iter().enumerate().filter(|(place, _)| !nulls.contains(place)) {
            if let Some(later) = hashes.get(place + LEAD) {
                prefetch_index(&self.slots, self.home(*later));
            }
            let held = self.tag(*hash) | ((block << self.place_bits | place) as u32 + 1);
            loop {
                let is_same = |number| self.has_key(number, *hash, arena.bytes(entries[place].key));
                let Err(empty) = self.search(*hash, is_same) else { return Err(Unfit::Twice((block, place))) };
                if self.slots[empty as usize].compare_exchange(0, held, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The number of the first entry that has this hash's tag and passes `test`, or else the empty slot that ends the search.
    #[inline]
    fn search(&self, hash: u64, test: impl Fn(usize) -> bool) -> Result<u32, u32> {
        let (tag, mut slot) = (self.tag(hash), self.home(hash));
        loop {
            let held = self.slots[slot].load(Ordering::Relaxed);
            let Some(number) = (held & self.number_mask).checked_sub(1) else { return Err(slot as u32) };
            if held & !self.number_mask == tag && test(number as usize) {
                return Ok(number);
            }
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
    }

    #[inline]
    fn has_key(&self, number: usize, hash: u64, bytes: Option<&[u8]>) -> bool {
        let (block, place) = self.locate(number);
        let Block { entries, arena, .. } = &self.blocks[block];
        arena.is_same(entries[place].key, hash, bytes)
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> 16) as u32 & !self.number_mask
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringViewArray};

    use super::*;
    use crate::rows;

    fn numbers(values: &[Option<i64>]) -> Keys {
        Keys::new(&[Arc::new(Int64Array::from(values.to_vec())) as ArrayRef]).unwrap()
    }

    fn texts(values: &[Option<i64>]) -> Keys {
        let texts: StringViewArray = values.iter().map(|value| value.map(|value| format!("key {value}"))).collect();
        Keys::new(&[Arc::new(texts) as ArrayRef]).unwrap()
    }

    fn roster(keys: fn(&[Option<i64>]) -> Keys, blocks: &[&[Option<i64>]]) -> Result<Roster<Option<i64>>, Unfit> {
        let block = |values: &&[_]| {
            Block::new(&keys(values), &rows::numbers(values.len()).collect::<Vec<_>>(), |row| values[row])
        };
        Roster::new(blocks.iter().map(block).collect())
    }

    /// There are enough keys for many tags to match by chance. Zero and NULL have one hash.
    #[test]
    fn a_key_finds_its_own_entry_or_none() {
        let all: Vec<_> = (0..200_000).map(Some).chain([None]).collect();
        for (keys, remainder) in [(numbers as fn(&_) -> _, 0), (numbers, 1), (texts, 0), (texts, 1)] {
            let is_held = |value: &Option<i64>| value.unwrap_or(1) % 2 == remainder;
            let held: Vec<_> = all.iter().copied().filter(is_held).collect();
            let roster = roster(keys, &held.chunks(3000).chain([&[][..]]).collect::<Vec<_>>()).unwrap();
            let mut found = Vec::new();
            roster.find(&keys(&all), drop, |_, number| found.push(number.map(|number| *roster.value(number))));
            assert!(found.into_iter().eq(all.iter().map(|value| is_held(value).then_some(*value))));
        }
    }

    #[test]
    fn a_key_that_comes_twice_is_named() {
        for (keys, twice) in [(numbers as fn(&_) -> _, Some(0)), (numbers, None), (texts, Some(0)), (texts, None)] {
            let unfit = roster(keys, &[&[Some(1), twice], &[Some(2), twice, Some(3)]]).err();
            assert!(matches!(unfit, Some(Unfit::Twice((_, 1)))), "{unfit:?}");
        }
    }
}
