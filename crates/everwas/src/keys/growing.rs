//! A hash table from exact keys to small values, filled and probed a chunk of rows at a time from
//! many threads.
//!
//! A general hash map waits for one cache miss after another. This one fetches the memory of the
//! next keys ahead, so that the misses overlap, and keeps long keys in one arena rather than one
//! allocation each.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use super::encoded::{Arena, HashPartition, KeyEntry, Keys};

/// How many keys ahead memory is fetched: about as many as the processor has misses in flight.
pub(super) const LEAD: usize = 16;
/// A slot is 8 bits of the hash and, in the rest, an entry's number plus one.
const NUMBER_BITS: u32 = 24;
const NUMBER_MASK: u32 = (1 << NUMBER_BITS) - 1;

/// A value for each key of one hash partition. It compares whole keys, never just their hashes.
pub(crate) struct GrowingKeyTable<V> {
    partition: HashPartition,
    /// The parts of the table, each with its own lock. The last holds only the NULL of a one-word
    /// key.
    stripes: Vec<Mutex<Stripe<V>>>,
    bytes: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
struct Probe {
    hash: u64,
    row: usize,
}

/// One part of the table, with linear probing.
struct Stripe<V> {
    slots: Vec<u32>,
    entries: Vec<KeyEntry<V>>,
    arena: Arena,
}

impl<V: Copy + Default + Send> GrowingKeyTable<V> {
    /// A table for the keys in `partition`, which ignores all other keys. `expected` counts the
    /// keys of all partitions.
    pub(crate) fn new(partition: HashPartition, expected: u64) -> Self {
        let expected = usize::try_from(expected / u64::from(partition.count)).unwrap_or(0);
        // More stripes keep threads apart and hold more keys, and fewer give each a longer run of a
        // chunk's rows.
        let count = (8 * rayon::current_num_threads())
            .max(expected >> (NUMBER_BITS - 2))
            .next_power_of_two()
            .clamp(16, 256);
        let each = expected / count;
        let each = (each + each / 16).min(NUMBER_MASK as usize);
        let stripe = |room: usize| Stripe {
            slots: vec![0; room * 2 + 8],
            entries: Vec::with_capacity(room),
            arena: Arena::default(),
        };
        let stripes: Vec<_> = (0..=count)
            .into_par_iter()
            .map(|number| stripe(if number < count { each } else { 0 }))
            .collect();
        let bytes = stripes.iter().map(Stripe::bytes).sum();
        Self {
            partition,
            stripes: stripes.into_iter().map(Mutex::new).collect(),
            bytes: AtomicUsize::new(bytes),
        }
    }

    /// About how many bytes the table needs for each key of this encoded length.
    pub(crate) fn bytes_per_key(length: usize) -> usize {
        size_of::<KeyEntry<V>>() + 9 + if length == 0 { 0 } else { length + 4 }
    }

    pub(crate) fn partition(&self) -> HashPartition {
        self.partition
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stripes
            .iter()
            .all(|stripe| stripe.lock().entries.is_empty())
    }

    /// The memory in use. A table that has lost keys, because a stripe was full, reports more than
    /// any limit allows.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Calls `visit` with each row and its key's value, which starts as the default. Rows with one
    /// key come in order.
    #[inline]
    pub(crate) fn upsert(&self, keys: &Keys, visit: impl FnMut(usize, &mut V)) {
        self.probe::<true>(keys, 0..keys.hashes.len(), visit);
    }

    /// Like [`Self::upsert`], for only these rows.
    #[inline]
    pub(crate) fn upsert_rows(&self, keys: &Keys, rows: &[u32], visit: impl FnMut(usize, &mut V)) {
        self.probe::<true>(keys, rows.iter().map(|row| *row as usize), visit);
    }

    /// Calls `visit` with each row whose key is in the table.
    #[inline]
    pub(crate) fn find(&self, keys: &Keys, visit: impl FnMut(usize, &mut V)) {
        self.probe::<false>(keys, 0..keys.hashes.len(), visit);
    }

    /// Calls `visit` with every value, from many threads, and gathers what it returns.
    pub(crate) fn scan<T: Send>(&self, visit: impl Fn(&mut V) -> Option<T> + Sync) -> Vec<T> {
        let of = |stripe: &Mutex<Stripe<V>>| -> Vec<T> {
            stripe
                .lock()
                .entries
                .iter_mut()
                .filter_map(|entry| visit(&mut entry.value))
                .collect()
        };
        self.stripes.par_iter().flat_map_iter(of).collect()
    }

    fn probe<const INSERT: bool>(
        &self,
        keys: &Keys,
        rows: impl Iterator<Item = usize> + Clone,
        mut visit: impl FnMut(usize, &mut V),
    ) {
        let (probes, starts) = self.by_stripe(keys, rows);
        // Threads start at different stripes, and so seldom meet.
        let first = keys.hashes.first().map_or(0, |hash| self.stripe_of(*hash));
        for number in (first..self.stripes.len()).chain(0..first) {
            let probes = &probes[starts[number]..starts[number + 1]];
            if probes.is_empty() {
                continue;
            }
            let stripe = &mut *self.stripes[number].lock();
            let before = stripe.bytes();
            if INSERT && !stripe.make_room(probes.len()) {
                self.bytes.fetch_max(usize::MAX / 4, Ordering::Relaxed);
                continue;
            }
            if keys.are_words() {
                stripe.probe::<INSERT>(probes, |_| None, &mut visit);
            } else {
                stripe.probe::<INSERT>(probes, |row| keys.bytes(row), &mut visit);
            }
            self.bytes
                .fetch_add(stripe.bytes() - before, Ordering::Relaxed);
        }
    }

    /// The rows sorted by stripe, and where each stripe's rows start. Those of other hash
    /// partitions come last.
    fn by_stripe(
        &self,
        keys: &Keys,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> (Vec<Probe>, Vec<usize>) {
        let elsewhere = self.stripes.len();
        let stripe = |row: usize| match keys.hashes[row] {
            hash if !self.partition.has(hash) => elsewhere,
            _ if keys.is_null_word(row) => elsewhere - 1,
            hash => self.stripe_of(hash),
        };
        let stripes: Vec<_> = rows.clone().map(stripe).collect();
        let mut starts = vec![0; elsewhere + 2];
        for stripe in &stripes {
            starts[stripe + 1] += 1;
        }
        (1..starts.len()).for_each(|number| starts[number] += starts[number - 1]);
        let mut probes = vec![Probe::default(); stripes.len()];
        let mut next = starts.clone();
        for (row, stripe) in rows.zip(stripes) {
            probes[next[stripe]] = Probe {
                hash: keys.hashes[row],
                row,
            };
            next[stripe] += 1;
        }
        (probes, starts)
    }

    #[inline]
    fn stripe_of(&self, hash: u64) -> usize {
        (usize::from(hash.to_le_bytes()[5]) * (self.stripes.len() - 1)) >> 8
    }
}

#[inline]
fn tag_of(hash: u64) -> u32 {
    u32::from(hash.to_le_bytes()[4]) << NUMBER_BITS
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "a stripe has fewer than 2^24 entries"
)]
impl<V: Copy + Default> Stripe<V> {
    fn bytes(&self) -> usize {
        self.slots.len() * size_of::<u32>()
            + self.entries.len() * size_of::<KeyEntry<V>>()
            + self.arena.len()
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() {
            0
        } else {
            slot + 1
        }
    }

    /// The first slot from `slot` on that is empty or has this tag, and its entry if it has one.
    #[inline]
    fn candidate(&self, mut slot: usize, tag: u32) -> (usize, Option<usize>) {
        loop {
            match self.slots[slot] {
                0 => return (slot, None),
                held if held & !NUMBER_MASK == tag => {
                    return (slot, Some((held & NUMBER_MASK) as usize - 1));
                }
                _ => slot = self.next(slot),
            }
        }
    }

    /// Each key passes four steps, `LEAD` keys apart: its slot is fetched, then its entry, then its
    /// stored bytes, and then it is compared. So each step finds in the cache what the one before
    /// asked for.
    #[inline]
    fn probe<'k, const INSERT: bool>(
        &mut self,
        probes: &[Probe],
        bytes: impl Fn(usize) -> Option<&'k [u8]>,
        visit: &mut impl FnMut(usize, &mut V),
    ) {
        let mut candidates = [(0, None); 4 * LEAD];
        for step in 0..probes.len() + 3 * LEAD {
            let behind = |leads: usize| {
                step.checked_sub(leads * LEAD)
                    .and_then(|at| Some((at % (4 * LEAD), probes.get(at)?)))
            };
            if let Some((_, probe)) = behind(0) {
                prefetch_index(&self.slots, self.home(probe.hash));
            }
            if let Some((at, probe)) = behind(1) {
                candidates[at] = self.candidate(self.home(probe.hash), tag_of(probe.hash));
                prefetch_index(&self.entries, candidates[at].1.unwrap_or(0));
            }
            if let Some((at, probe)) = behind(2)
                && let (Some(bytes), Some(entry)) = (bytes(probe.row), candidates[at].1)
            {
                self.arena.prefetch(self.entries[entry].key, bytes.len());
            }
            if let Some((at, probe)) = behind(3)
                && let Some(value) =
                    self.value::<INSERT>(candidates[at].0, probe.hash, bytes(probe.row))
            {
                visit(probe.row, value);
            }
        }
    }

    /// The key's value, looking from `slot` on. No slot between the key's home and that one has its
    /// tag.
    #[inline(always)]
    #[expect(
        clippy::inline_always,
        reason = "it is called for every row, and is otherwise left a call"
    )]
    fn value<const INSERT: bool>(
        &mut self,
        mut slot: usize,
        hash: u64,
        bytes: Option<&[u8]>,
    ) -> Option<&mut V> {
        let empty = loop {
            let (at, entry) = self.candidate(slot, tag_of(hash));
            let Some(entry) = entry else { break at };
            if self.arena.is_same(self.entries[entry].key, hash, bytes) {
                return Some(&mut self.entries[entry].value);
            }
            slot = self.next(at);
        };
        if !INSERT {
            return None;
        }
        self.entries.push(KeyEntry {
            key: self.arena.store(hash, bytes),
            value: V::default(),
        });
        self.slots[empty] = tag_of(hash) | self.entries.len() as u32;
        self.entries.last_mut().map(|entry| &mut entry.value)
    }

    /// Grows so that `more` keys leave a third of the slots empty. Returns false if the stripe
    /// cannot number that many.
    fn make_room(&mut self, more: usize) -> bool {
        let needed = self.entries.len() + more;
        if needed * 3 > self.slots.len() * 2 && needed <= NUMBER_MASK as usize {
            self.slots = vec![0; needed * 3];
            for number in 0..self.entries.len() {
                let hash = self.arena.hash(self.entries[number].key);
                let mut slot = self.home(hash);
                while self.slots[slot] != 0 {
                    slot = self.next(slot);
                }
                self.slots[slot] = tag_of(hash) | (number as u32 + 1);
            }
        }
        needed <= NUMBER_MASK as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;

    /// Counts each key through the table of every hash partition, from no room at all, and compares
    /// with a standard map.
    fn counts_like_a_map<K: std::hash::Hash + Eq>(values: &[K], parts: &[ArrayRef]) {
        let mut expected = HashMap::new();
        for value in values {
            *expected.entry(value).or_insert(0_u32) += 1;
        }
        let keys = Keys::new(parts).unwrap();
        let mut counted = vec![0; values.len()];
        for partition in HashPartition::all(3) {
            let key_table = GrowingKeyTable::<u32>::new(partition, 0);
            for start in (0..values.len()).step_by(1000) {
                let some: Vec<_> = parts.iter().map(|part| part.slice(start, 1000)).collect();
                key_table.upsert(&Keys::new(&some).unwrap(), |_, count| *count += 1);
            }
            key_table.find(&keys, |row, count| counted[row] += *count);
        }
        assert_eq!(
            counted,
            values
                .iter()
                .map(|value| expected[value])
                .collect::<Vec<_>>()
        );
    }

    #[test]
    fn numbers_and_null_are_kept_apart() {
        let mut random = StdRng::seed_from_u64(1);
        let values: Vec<_> = (0..20_000)
            .map(|_| {
                random
                    .random_bool(0.99)
                    .then(|| random.random_range(-3000..3000))
            })
            .collect();
        counts_like_a_map(&values, &[Arc::new(Int64Array::from(values.clone()))]);
    }

    #[test]
    fn parts_are_never_joined() {
        let mut random = StdRng::seed_from_u64(2);
        let mut part = || {
            random
                .random_bool(0.95)
                .then(|| "\u{1}".repeat(random.random_range(0..60) * 5))
        };
        let values: Vec<_> = (0..20_000).map(|_| (part(), part())).collect();
        let (left, right): (Vec<_>, Vec<_>) = values.iter().cloned().unzip();
        counts_like_a_map(
            &values,
            &[
                Arc::new(StringViewArray::from(left)),
                Arc::new(StringViewArray::from(right)),
            ],
        );
    }
}
