//! Digests, which recognise a set of rows again in any order, and samples, which say how much two
//! sets share.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// How many hashes a sample holds at most.
pub const SAMPLE_SIZE: usize = 32;
/// Sums have 63 bits, so that they fit SQL's `BIGINT`.
const SUM_MASK: u64 = u64::MAX >> 1;
/// So many shared hashes show that a small set lies inside a large one, rather than meets it.
const ENOUGH_SHARED: usize = 8;

/// What is remembered of a set of rows, from their 64-bit hashes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// How many rows there are.
    pub rows: u64,
    /// The sum of their hashes.
    pub sum: u64,
    /// The least of their [`short`] hashes, rising and distinct. Since hashes are as good as
    /// random, this is a random sample that any other set of the same rows would draw too.
    pub sample: Vec<u32>,
}

/// The part of a row's hash that samples hold.
#[inline]
pub fn short(hash: u64) -> u32 {
    (hash >> 32) as u32
}

impl Digest {
    /// The digest of the rows with these hashes, which must be well mixed.
    pub fn of(hashes: &[u64]) -> Self {
        let sum = hashes
            .iter()
            .fold(0_u64, |sum, hash| sum.wrapping_add(*hash));
        let mut digest = Self {
            rows: hashes.len() as u64,
            sum: sum & SUM_MASK,
            sample: Vec::new(),
        };
        digest.draw(hashes.iter().copied().map(short));
        digest
    }

    /// Adds the rows of `other`.
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum) & SUM_MASK;
        self.draw(other.sample.iter().copied());
    }

    /// The digest of all the rows of `digests`.
    pub fn total<'a>(digests: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        digests.into_iter().for_each(|digest| total.add(digest));
        total
    }

    /// Offers short hashes to the sample.
    pub fn draw(&mut self, hashes: impl IntoIterator<Item = u32>) {
        let mut limit = self.limit();
        for hash in hashes {
            if hash <= limit
                && let Err(place) = self.sample.binary_search(&hash)
            {
                self.sample.insert(place, hash);
                self.sample.truncate(SAMPLE_SIZE);
                limit = self.limit();
            }
        }
    }

    /// The sample has every one of the rows' short hashes up to this.
    fn limit(&self) -> u32 {
        self.sample
            .get(SAMPLE_SIZE - 1)
            .copied()
            .unwrap_or(u32::MAX)
    }

    /// Whether the sample has every row.
    pub fn is_sampled_whole(&self) -> bool {
        self.sample.len() < SAMPLE_SIZE
    }

    /// Whether both are of the same rows.
    pub fn is_same(&self, other: &Self) -> bool {
        self.rows == other.rows && self.sum == other.sum
    }

    /// Whether the samples show a row that `other` lacks.
    pub fn has_rows_beyond(&self, other: &Self) -> bool {
        let limit = other.limit();
        self.sample
            .iter()
            .any(|hash| *hash <= limit && !other.sample.contains(hash))
    }

    /// Whether the two mostly hold the same rows, or most of one lies inside the other.
    fn mostly_shares(&self, other: &Self) -> bool {
        let limit = self.limit().min(other.limit());
        let drawn = |digest: &Self| digest.sample.partition_point(|hash| *hash <= limit);
        let shared = self
            .sample
            .iter()
            .filter(|hash| other.sample.contains(hash))
            .count();
        let fewer = drawn(self).min(drawn(other));
        let more = drawn(self).max(drawn(other));
        2 * shared > more || (2 * shared > fewer && shared >= ENOUGH_SHARED)
    }

    /// Whether the rows are so few kinds that sharing them says nothing.
    pub fn is_repetitive(&self) -> bool {
        2 * (self.sample.len() as u64) <= self.rows.min(SAMPLE_SIZE as u64)
    }
}

/// The positions of the pairs of `digests` that mostly hold the same rows.
pub fn overlapping(digests: &[&Digest]) -> Vec<(usize, usize)> {
    // Only two that share a hash can overlap, so the others are never compared.
    let mut first_with = HashMap::new();
    let mut pairs = Vec::new();
    for (place, digest) in digests.iter().enumerate() {
        if digest.is_repetitive() {
            continue;
        }
        let holders = digest
            .sample
            .iter()
            .map(|hash| *first_with.entry(*hash).or_insert(place));
        let mut holders: Vec<_> = holders.filter(|holder| *holder != place).collect();
        holders.sort_unstable();
        holders.dedup();
        holders.retain(|holder| digests[*holder].mostly_shares(digest));
        pairs.extend(holders.into_iter().map(|holder| (holder, place)));
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(rows: impl IntoIterator<Item = u64>) -> Digest {
        let hash = |row: u64| (row + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Digest::of(&rows.into_iter().map(hash).collect::<Vec<_>>())
    }

    #[test]
    fn order_and_grouping_do_not_matter() {
        let parts = [digest((500..1000).rev()), digest(0..500)];
        assert_eq!(Digest::total(&parts), digest(0..1000));
        assert!(!digest(0..1000).is_same(&digest(1..1001)));
    }

    #[test]
    fn a_subset_has_no_rows_beyond_its_set() {
        assert!(!digest(0..300).has_rows_beyond(&digest(0..1000)));
        assert!(digest(0..1000).has_rows_beyond(&digest(0..300)));
        assert!(digest([1, 2, 9]).has_rows_beyond(&digest(0..5)));
    }

    #[test]
    fn two_exports_overlap_and_two_parts_do_not() {
        let overlap = |a, b| overlapping(&[&digest(7000..7100), &a, &b]);
        assert_eq!(overlap(digest(0..3), digest(0..2)), [(1, 2)]);
        assert_eq!(overlap(digest(0..5000), digest(100..5100)), [(1, 2)]);
        assert_eq!(overlap(digest(0..5000), digest(0..2000)), [(1, 2)]);
        assert_eq!(overlap(digest(0..1000), digest(990..2000)), []);
        assert_eq!(overlap(digest(0..20), digest([3])), []);
        assert_eq!(overlap(digest([1, 1, 1, 2]), digest([1, 2, 2, 2])), []);
    }
}
