//! The matched bitmap: which entries of a key table a snapshot has had, and whether any came twice.
//!
//! Each thread has a bit of its own for every entry. Shared bits would travel between the cores'
//! caches all the time.

use std::cell::Cell;

use prefetch_index::prefetch_index;
use rayon::prelude::*;
use thread_local::ThreadLocal;

/// A set of numbers that many threads add to without sharing memory.
pub(crate) struct MatchedBitmap {
    words: usize,
    by_thread: ThreadLocal<Vec<Cell<u64>>>,
}

/// One thread's part of a [`MatchedBitmap`].
#[derive(Clone, Copy)]
pub(crate) struct ThreadBits<'a>(&'a [Cell<u64>]);

/// Two threads matched the same number.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MatchedTwice;

/// A set of numbers.
pub(crate) struct Bits(Vec<u64>);

impl MatchedBitmap {
    /// An empty bitmap for the numbers below `end`.
    pub(crate) fn new(end: usize) -> Self {
        Self {
            words: end.div_ceil(64),
            by_thread: ThreadLocal::new(),
        }
    }

    /// About the memory that so many numbers take, in the threads' bits and in their union.
    pub(crate) fn bytes(numbers: usize) -> usize {
        numbers * (rayon::current_num_threads() + 1) / 8
    }

    pub(crate) fn for_this_thread(&self) -> ThreadBits<'_> {
        ThreadBits(self.by_thread.get_or(|| vec![Cell::new(0); self.words]))
    }

    /// The numbers that any thread matched. It drops the threads' bits, as the next snapshot may
    /// come to other threads.
    pub(crate) fn take(&mut self) -> Result<Bits, MatchedTwice> {
        const TOGETHER: usize = 1 << 14;
        let mut all = vec![0; self.words];
        let mut overlap = 0;
        for mut bits in std::mem::take(&mut self.by_thread) {
            let parts = all
                .par_chunks_mut(TOGETHER)
                .zip(bits.par_chunks_mut(TOGETHER));
            overlap |= parts
                .map(|(all, bits)| add_to(all, bits))
                .reduce(|| 0, |a, b| a | b);
        }
        if overlap == 0 {
            Ok(Bits(all))
        } else {
            Err(MatchedTwice)
        }
    }
}

/// Adds `bits` to `all`, and returns other than zero if any was there already.
fn add_to(all: &mut [u64], bits: &[Cell<u64>]) -> u64 {
    let mut overlap = 0;
    for (all, word) in all.iter_mut().zip(bits.iter().map(Cell::get)) {
        overlap |= *all & word;
        *all |= word;
    }
    overlap
}

impl ThreadBits<'_> {
    #[inline]
    pub(crate) fn prefetch(self, number: usize) {
        prefetch_index(self.0, number / 64);
    }

    /// Sets a number's bit, and returns whether this thread had set it already.
    #[inline]
    pub(crate) fn insert(self, number: usize) -> bool {
        let word = &self.0[number / 64];
        let bit = 1 << (number % 64);
        word.replace(word.get() | bit) & bit != 0
    }
}

impl Bits {
    /// An empty set for the numbers below `end`.
    pub(crate) fn new(end: usize) -> Self {
        Self(vec![0; end.div_ceil(64)])
    }

    #[inline]
    pub(crate) fn has(&self, number: usize) -> bool {
        self.0[number / 64] >> (number % 64) & 1 != 0
    }

    pub(crate) fn set(&mut self, number: usize, has: bool) {
        let word = &mut self.0[number / 64];
        let bit = 1 << (number % 64);
        *word = if has { *word | bit } else { *word & !bit };
    }

    /// The numbers of a range that are not in the set.
    pub(crate) fn lacking(&self, numbers: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
        let words =
            (numbers.start / 64..numbers.end.div_ceil(64)).filter(|word| self.0[*word] != u64::MAX);
        words
            .flat_map(|word| word * 64..word * 64 + 64)
            .filter(move |it| numbers.contains(it) && !self.has(*it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each list is matched by a thread of its own, and all are alive at once.
    fn unmatched(
        bitmap: &mut MatchedBitmap,
        lists: &[&[usize]],
    ) -> Result<Vec<usize>, MatchedTwice> {
        let all_there = std::sync::Barrier::new(lists.len());
        std::thread::scope(|scope| {
            for numbers in lists {
                scope.spawn(|| {
                    let bits = bitmap.for_this_thread();
                    all_there.wait();
                    assert!(!numbers.iter().any(|number| bits.insert(*number)));
                });
            }
        });
        Ok(bitmap.take()?.lacking(62..67).collect())
    }

    #[test]
    fn threads_add_up_and_each_call_starts_afresh() {
        let mut bitmap = MatchedBitmap::new(67);
        assert_eq!(
            unmatched(&mut bitmap, &[&[0, 63], &[64], &[66]]),
            Ok(vec![62, 65])
        );
        assert_eq!(
            unmatched(&mut bitmap, &[&[62, 65], &[65]]),
            Err(MatchedTwice)
        );
        assert_eq!(
            unmatched(&mut bitmap, &[&[65], &[62]]),
            Ok(vec![63, 64, 66])
        );
    }

    #[test]
    fn a_thread_sees_its_own_repeat_at_once() {
        let bitmap = MatchedBitmap::new(100);
        assert_eq!(
            [99, 35, 99].map(|number| bitmap.for_this_thread().insert(number)),
            [false, false, true]
        );
    }
}
