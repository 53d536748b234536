//! The open versions that a run starts from: those of the table, or else those of its first
//! snapshot.
//!
//! They are most of a run's memory, and few of them change. So each has only its key and its change
//! token at hand, in a [`StaticKeyTable`], and gets a whole [`KeySlot`] when something happens to
//! it. An *entry* here is a version's number in that table.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_rules::history::{ChangeToken, Standing};
use everwas_rules::time::Time;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::run_lengths::RunLengths;
use super::slot::{KeySlot, Origin};
use crate::keys::encoded::Keys;
use crate::keys::fixed;
use crate::keys::fixed::{BuildError, StaticKeyTable};
use crate::keys::matched::{Bits, MatchedBitmap, MatchedTwice};

/// About what an entry takes in both parts of [`ChunkChanges`], with their spare room.
const CHANGED_BYTES: usize = 4 * size_of::<KeySlot>();

/// The open versions of one hash partition, and what the run has done to them so far.
pub(super) struct OpenVersions {
    /// Each key's change token before the current snapshot.
    tokens: StaticKeyTable,
    /// The entries that had no open version before the current snapshot, once there has been one.
    closed: Option<Bits>,
    /// The entries whose keys the current snapshot has had so far.
    matched: MatchedBitmap,
    /// The entries whose keys the last finished snapshot had.
    present: Bits,
    /// The first entry of each chunk that was added, rising.
    firsts: Vec<usize>,
    /// One item for each of `firsts`.
    details: Vec<ChunkDetails>,
    bytes: AtomicUsize,
}

/// What is known of one chunk's versions, besides their keys and change tokens.
struct ChunkDetails {
    first: Origin,
    count: usize,
    /// For each version, how many rows since `first` were not added, because they are deleted or in
    /// another hash partition.
    skipped: RunLengths<u32>,
    /// Each version's start, or `None` if that equals its change token, as with `updated_at`.
    starts: RunLengths<Option<Time>>,
    changes: Mutex<ChunkChanges>,
}

/// What this run has done to one chunk's versions.
#[derive(Default)]
struct ChunkChanges {
    /// The state of each entry that has changed in this run.
    slots: HashMap<usize, KeySlot>,
    /// The entries that the current snapshot changed, each with its change token if it is open.
    recent: Vec<(usize, Option<ChangeToken>)>,
}

/// The result of looking up some rows of a snapshot.
#[derive(Default)]
pub(super) struct Matches {
    /// The rows whose keys are not here.
    pub absent: Vec<u32>,
    /// The rows that differ from their key's open version, if it has one, each with its entry.
    pub different: Vec<(usize, usize)>,
    pub has_duplicates: bool,
}

/// Builds [`OpenVersions`] from many threads.
#[derive(Default)]
pub(super) struct OpenVersionsBuilder {
    tokens: fixed::StaticKeyTableBuilder,
    details: Mutex<BTreeMap<usize, ChunkDetails>>,
    bytes: AtomicUsize,
}

impl OpenVersionsBuilder {
    /// Adds some rows of a chunk. `version` gives each one's origin, start and change token. Both
    /// the rows and their origins rise. It returns the rows' entries.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "the origins are of one batch"
    )]
    pub(super) fn add(
        &self,
        keys: &Keys,
        rows: &[u32],
        version: impl Fn(usize) -> (Origin, Time, ChangeToken),
    ) -> Result<Vec<Range<usize>>, Error> {
        let mut entries = Vec::new();
        for rows in rows.chunks(fixed::BLOCK_ENTRIES) {
            let versions = rows.iter().map(|row| version(*row as usize));
            let first = version(rows[0] as usize).0;
            let skipped = versions
                .clone()
                .zip(first..)
                .map(|((origin, ..), dense)| origin - dense);
            debug_assert!(skipped.clone().all(|skipped| skipped <= u32::MAX.into()));
            let skipped = RunLengths::new(skipped.map(|skipped| skipped as u32));
            let starts = RunLengths::new(
                versions.map(|(_, start, token)| (start.micros() != token).then_some(start)),
            );
            let entry = self.tokens.add(keys, rows, |row| version(row).2)?;
            entries.push(entry..entry + rows.len());
            // Besides its bits in `matched`, each entry has one in `present` and one in `closed`.
            let bits = MatchedBitmap::bytes(rows.len()) + 2 * rows.len() / 8;
            self.bytes
                .fetch_add(skipped.bytes() + starts.bytes() + bits, Relaxed);
            self.details.lock().insert(
                entry,
                ChunkDetails {
                    first,
                    count: rows.len(),
                    skipped,
                    starts,
                    changes: Mutex::default(),
                },
            );
        }
        Ok(entries)
    }

    /// The memory that the finished [`OpenVersions`] will take.
    pub(super) fn bytes(&self) -> usize {
        self.tokens.bytes() + self.bytes.load(Relaxed)
    }

    pub(super) fn finish(self) -> Result<OpenVersions, BuildError<Origin>> {
        let bytes = self.bytes().into();
        let (firsts, details): (Vec<_>, Vec<_>) = self.details.into_inner().into_iter().unzip();
        let tokens = self.tokens.finish().map_err(|error| match error {
            BuildError::DuplicateKey(entry) => {
                let (chunk, place) = locate(&firsts, entry);
                BuildError::DuplicateKey(details[chunk].origin(place))
            }
            BuildError::TooMany => BuildError::TooMany,
            BuildError::Failed(error) => BuildError::Failed(error),
        })?;
        let matched = MatchedBitmap::new(tokens.end());
        let present = Bits::new(tokens.end());
        Ok(OpenVersions {
            tokens,
            closed: None,
            matched,
            present,
            firsts,
            details,
            bytes,
        })
    }
}

impl OpenVersions {
    pub(super) fn is_empty(&self) -> bool {
        self.details.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.numbers().map(|numbers| numbers.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// A number above that of any entry.
    pub(super) fn end(&self) -> usize {
        self.tokens.end()
    }

    /// The entries of one stored file, which has these `origins`, each with its own.
    pub(super) fn entries_of(
        &self,
        origins: Range<Origin>,
    ) -> impl Iterator<Item = (usize, Origin)> {
        let chunks = self.firsts.iter().zip(&self.details);
        let own = chunks.filter(move |(_, details)| origins.contains(&details.first));
        own.flat_map(|(first, details)| {
            (0..details.count).map(move |place| (first + place, details.origin(place)))
        })
    }

    /// Calls `visit` with each row whose key is here, and its slot. Returns the other rows.
    pub(super) fn find(&self, keys: &Keys, mut visit: impl FnMut(usize, &KeySlot)) -> Vec<u32> {
        let mut absent = Vec::new();
        self.tokens.find(keys, drop, |row, found| match found {
            Some((entry, _)) => visit(row, &self.slot(entry)),
            None => absent.push(rows::number(row)),
        });
        absent
    }

    /// Takes in what the last snapshot changed. A snapshot has each key once, so it need not see
    /// its own changes.
    pub(super) fn begin_snapshot(&mut self) {
        let end = self.tokens.end();
        for (entry, token) in self
            .details
            .iter_mut()
            .flat_map(|it| std::mem::take(&mut it.changes.get_mut().recent))
        {
            if let Some(token) = token {
                self.tokens.set_value(entry, token);
            }
            if token.is_none() || self.closed.is_some() {
                self.closed
                    .get_or_insert_with(|| Bits::new(end))
                    .set(entry, token.is_none());
            }
        }
    }

    /// Notes that the snapshot has these keys, and compares their change tokens. It calls `same` with
    /// each row that equals an open version, and that one's entry.
    pub(super) fn match_keys(
        &self,
        keys: &Keys,
        tokens: &[ChangeToken],
        mut same: impl FnMut(usize, usize),
    ) -> Matches {
        let mut matches = Matches::default();
        let own_bits = self.matched.for_this_thread();
        let ahead = |entry| own_bits.prefetch(entry);
        self.tokens.find(keys, ahead, |row, found| {
            let Some((entry, token)) = found else {
                return matches.absent.push(rows::number(row));
            };
            matches.has_duplicates |= own_bits.insert(entry);
            if token != tokens[row] || self.was_closed(entry) {
                matches.different.push((row, entry));
            } else {
                same(row, entry);
            }
        });
        matches
    }

    /// Fails on the duplicates that `match_keys` did not see, as they came to different threads.
    pub(super) fn end_snapshot(&mut self) -> Result<(), MatchedTwice> {
        self.present = self.matched.take()?;
        Ok(())
    }

    /// The entries with an open version whose keys the last finished snapshot lacked.
    pub(super) fn missing(&self) -> impl ParallelIterator<Item = usize> {
        let blocks = self.tokens.numbers().collect::<Vec<_>>().into_par_iter();
        blocks
            .flat_map_iter(|numbers| self.present.lacking(numbers))
            .filter(|entry| !self.was_closed(*entry))
    }

    #[inline]
    fn was_closed(&self, entry: usize) -> bool {
        self.closed.as_ref().is_some_and(|closed| closed.has(entry))
    }

    /// An entry's state, with the changes of this run.
    pub(super) fn slot(&self, entry: usize) -> KeySlot {
        let (chunk, place) = locate(&self.firsts, entry);
        let details = &self.details[chunk];
        let changed = details.changes.lock().slots.get(&entry).copied();
        changed.unwrap_or_else(|| details.slot(place, self.tokens.value(entry)))
    }

    /// Records an entry's new state. Only a duplicate key brings two threads to one entry, and the
    /// run then starts again with duplicates settled.
    pub(super) fn set_slot(&self, entry: usize, slot: KeySlot) {
        let mut changes = self.details[locate(&self.firsts, entry).0].changes.lock();
        if changes.slots.insert(entry, slot).is_none() {
            self.bytes.fetch_add(CHANGED_BYTES, Relaxed);
        }
        let token = match slot.standing() {
            Standing::Open { token, .. } => Some(token),
            Standing::Closed { .. } | Standing::Unseen => None,
        };
        changes.recent.push((entry, token));
    }
}

/// The number of an entry's chunk, and the entry's position in it.
fn locate(firsts: &[usize], entry: usize) -> (usize, usize) {
    let chunk = firsts.partition_point(|first| *first <= entry) - 1;
    (chunk, entry - firsts[chunk])
}

impl ChunkDetails {
    fn origin(&self, place: usize) -> Origin {
        self.first + place as u64 + u64::from(self.skipped.get(place))
    }

    fn slot(&self, place: usize, token: ChangeToken) -> KeySlot {
        let mut slot = KeySlot::default();
        slot.open(
            self.origin(place),
            self.starts.get(place).unwrap_or(Time::from_micros(token)),
            token,
        );
        slot
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};

    use super::*;

    fn keys(values: &[i64]) -> Keys {
        Keys::new(&[Arc::new(Int64Array::from(values.to_vec())) as ArrayRef]).unwrap()
    }

    /// The entries that a snapshot lacks. Its two parts come to two threads.
    fn missing(
        open_versions: &mut OpenVersions,
        here: &[i64],
        there: &[i64],
    ) -> Result<Vec<usize>, MatchedTwice> {
        open_versions.begin_snapshot();
        let match_keys = |part: &[i64]| {
            let matches = open_versions.match_keys(&keys(part), &vec![0; part.len()], |_, _| {});
            assert!(!matches.has_duplicates);
        };
        match_keys(here);
        std::thread::scope(|scope| scope.spawn(|| match_keys(there)).join().unwrap());
        open_versions.end_snapshot()?;
        Ok(open_versions.missing().collect())
    }

    #[test]
    fn a_key_that_comes_to_two_threads_fails_its_snapshot() {
        let builder = OpenVersionsBuilder::default();
        builder
            .add(&keys(&[10, 11, 12]), &[0, 1, 2], |row| {
                (row as Origin, Time::from_micros(0), 0)
            })
            .unwrap();
        let mut open_versions = builder.finish().unwrap();
        assert_eq!(missing(&mut open_versions, &[10], &[12]), Ok(vec![1]));
        assert_eq!(
            missing(&mut open_versions, &[10, 11], &[11]),
            Err(MatchedTwice)
        );
    }
}
