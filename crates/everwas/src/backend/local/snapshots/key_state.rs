//! The key state: whether each key of a history is open, since when and with which change token.

use std::collections::{HashMap, HashSet};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_rules::history::{ChangeToken, Standing};
use everwas_rules::time::Time;
use everwas_table::{Chunk, DataFile, Deletions, Draft, Reader, Select, Store};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::facts::VersionFacts;
use super::open_versions::{Matches, OpenVersions, OpenVersionsBuilder};
use super::slot::{KeySlot, OpenFiles, Origin};
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::errors::two_open_versions;
use crate::backend::files::may_hold_last_end;
use crate::keys::encoded::{HashPartition, Keys};
use crate::keys::fixed::BuildError;
use crate::keys::growing::GrowingKeyTable;
use crate::keys::matched::MatchedTwice;
use crate::schema::bound::{BoundModel, ScopeHash};

/// The keys and the scopes that a run's snapshots have. They leave any other version alone.
pub(super) struct Reach {
    pub keys: GrowingKeyTable<()>,
    pub scopes: HashSet<ScopeHash>,
}

/// Gives the positions of the versions to load of one open file, by its place among those. With
/// `None`, all are loaded.
pub(super) type Chooser<'a> =
    &'a (dyn Fn(usize, &Reader<'_>) -> Result<Option<RoaringTreemap>> + Sync);

impl Reach {
    /// The positions of the versions of `file` that it reaches.
    pub(super) fn positions(
        &self,
        bound: &BoundModel,
        store: &Store,
        file: &DataFile,
        reader: &Reader<'_>,
    ) -> Result<RoaringTreemap> {
        let reached = Deletions::default();
        let columns = bound.keyed(bound.read_by(&bound.scope));
        reader.read(&columns, file.live(store)?, |chunk| {
            let mut is_reached = Vec::with_capacity(chunk.positions.len());
            for same in bound.scopes(&chunk.batch)?.chunk_by(|a, b| a == b) {
                is_reached.resize(
                    is_reached.len() + same.len(),
                    self.scopes.contains(&same[0]),
                );
            }
            self.keys
                .find(&bound.keys(&chunk.batch)?, |row, ()| is_reached[row] = true);
            let positions = chunk.positions.into_iter().zip(is_reached);
            reached.add(file, positions.filter_map(|(at, is)| is.then_some(at)));
            Ok::<_, Error>(())
        })?;
        Ok(reached.of(file))
    }
}

/// The state of the keys of one hash partition.
pub(super) struct KeyState {
    pub partition: HashPartition,
    pub open_versions: OpenVersions,
    pub facts: VersionFacts,
    /// Whether every row of a key that is not open opens a version.
    has_no_deletes: bool,
    /// The keys that `open_versions` lacks: those that were closed at the start, or came later.
    other_keys: GrowingKeyTable<KeySlot>,
    /// Builds `open_versions` from the current snapshot, if there were no keys before it.
    builder: Option<OpenVersionsBuilder>,
    /// The number of the current snapshot.
    snapshot: usize,
    /// Whether it is the run's last snapshot. Its changes then need not be kept for a later one.
    is_last: bool,
    /// How many keys are open.
    pub open: u64,
    /// For each open version that a snapshot could still drop, the end of the version before it.
    /// That becomes the key's last end again if the key is deleted.
    pub earlier_ends: Mutex<HashMap<Origin, Time>>,
}

impl KeyState {
    /// The number of hash partitions for about this many keys.
    ///
    /// It is an estimate: a key in [`OpenVersions`] takes less unless it has a start of its own or
    /// changes. A partition that outgrows its share restarts the run.
    pub(super) fn partitions(context: &RunContext<'_>, keys: u64, extra_per_key: u64) -> u32 {
        let per_key = GrowingKeyTable::<KeySlot>::bytes_per_key(context.bound.key_length()) as u64;
        let facts = VersionFacts::bytes_per_version(context.bound);
        context.partitions(keys.saturating_mul(per_key + facts + extra_per_key))
    }

    /// Loads the table's open versions, and the ends of the closed ones that may matter.
    ///
    /// `first` is the time of the first snapshot to come, cut to the grain. `keys` is about how
    /// many keys all hash partitions will have together.
    pub(super) fn load(
        context: &RunContext<'_>,
        draft: &Draft<'_>,
        open: &OpenFiles<'_>,
        choose: Chooser<'_>,
        first: Time,
        partition: HashPartition,
        keys: u64,
    ) -> AttemptResult<Self> {
        let columns = context.bound.keyed([context.bound.history()?.to.clone()]);
        let store = draft.store();
        let facts = VersionFacts::new(context.bound);
        let open_versions = load_open_versions(context, store, open, choose, &facts, partition)?;
        // With no stored keys, the first snapshot builds `open_versions`, and few others are
        // expected.
        let expected = if open_versions.is_empty() {
            0
        } else {
            keys.saturating_sub(open.live_rows())
        };
        let other_keys = GrowingKeyTable::new(partition, expected);
        let state = Self {
            partition,
            open: open_versions.len() as u64,
            open_versions,
            facts,
            has_no_deletes: context.bound.delete_when.is_none(),
            other_keys,
            builder: None,
            snapshot: 0,
            is_last: false,
            earlier_ends: Mutex::default(),
        };
        let is_relevant = may_hold_last_end(context, draft, first)?;
        draft
            .files
            .par_iter()
            .filter(|file| is_relevant(file))
            .try_for_each(|file| {
                file.open(store)?
                    .read(&columns, file.live(store)?, |chunk| {
                        state.add_closed(context, first, &chunk)?;
                        context.check_memory(partition, state.bytes())
                    })
            })?;
        Ok(state)
    }

    /// Notes the ends of these closed versions, where a key's next version may depend on them.
    fn add_closed(
        &self,
        context: &RunContext<'_>,
        first: Time,
        Chunk { batch: chunk, .. }: &Chunk,
    ) -> Result<()> {
        let keys = context.bound.keys(chunk)?;
        let end = context.bound.history()?.ends(chunk)?;
        let absent = self.open_versions.find(&keys, |row, slot| {
            if let (Standing::Open { from, .. }, Some(end)) = (slot.standing(), end(row))
                && from >= first
            {
                self.earlier_ends
                    .lock()
                    .entry(slot.origin())
                    .and_modify(|last| *last = end.max(*last))
                    .or_insert(end);
            }
        });
        self.other_keys
            .upsert_rows(&keys, &absent, |row, slot| match slot.standing() {
                Standing::Closed { to } => slot.close(end(row).max(Some(to))),
                _ => slot.close(end(row)),
            });
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.open_versions.bytes()
            + self.facts.bytes()
            + self.other_keys.bytes()
            + self.builder.as_ref().map_or(0, OpenVersionsBuilder::bytes)
    }

    pub(super) fn begin_snapshot(&mut self, number: usize, is_last: bool) {
        self.snapshot = number;
        self.is_last = is_last;
        let has_keys = !self.open_versions.is_empty() || !self.other_keys.is_empty();
        self.builder = (!has_keys && self.has_no_deletes).then(OpenVersionsBuilder::default);
        self.facts.begin_snapshot();
        self.open_versions.begin_snapshot();
    }

    /// Restarts the run if the snapshot had a key twice.
    pub(super) fn end_snapshot(&mut self) -> AttemptResult<()> {
        let Some(builder) = self.builder.take() else {
            return self
                .open_versions
                .end_snapshot()
                .map_err(|MatchedTwice| AttemptError::Restart(RestartReason::DuplicateKeys));
        };
        self.open_versions = builder
            .finish()
            .map_err(|error| in_snapshot(error, self.partition))?;
        Ok(())
    }

    /// Notes that the snapshot has these keys, and calls `change` with each row whose key has no
    /// open version with the same change token. `same` is as for [`OpenVersions::match_keys`].
    ///
    /// Without `delete_when`, `change` must open a version for a key that never had one. A key that
    /// the snapshot has twice restarts the run, here or in [`Self::end_snapshot`].
    pub(super) fn match_keys(
        &self,
        keys: &Keys,
        tokens: &[ChangeToken],
        same: impl FnMut(usize, usize),
        mut change: impl FnMut(usize, &mut KeySlot),
    ) -> AttemptResult<()> {
        if let Some(builder) = &self.builder {
            let mut slots = vec![KeySlot::default(); tokens.len()];
            slots
                .iter_mut()
                .enumerate()
                .for_each(|(row, slot)| change(row, slot));
            let all: Vec<_> = rows::numbers(tokens.len()).collect();
            builder.add(keys, &all, |row| slots[row].version())?;
            return Ok(());
        }
        let Matches {
            absent,
            different,
            mut has_duplicates,
        } = self.open_versions.match_keys(keys, tokens, same);
        for (row, entry) in different {
            self.change_open_version(entry, |slot| change(row, slot));
        }
        self.other_keys.upsert_rows(keys, &absent, |row, slot| {
            has_duplicates |= slot.is_in(self.snapshot);
            slot.see_in(self.snapshot);
            if !matches!(slot.standing(), Standing::Open { token, .. } if token == tokens[row]) {
                change(row, slot);
            }
        });
        if has_duplicates {
            Err(AttemptError::Restart(RestartReason::DuplicateKeys))
        } else {
            Ok(())
        }
    }

    /// Calls `change` from many threads with each open key that the snapshot lacked, and gathers
    /// what it returns.
    pub(super) fn scan_missing<T: Send>(
        &self,
        change: impl Fn(&mut KeySlot) -> Option<T> + Sync,
    ) -> Vec<T> {
        let is_missing = |slot: &KeySlot| {
            !slot.is_in(self.snapshot) && matches!(slot.standing(), Standing::Open { .. })
        };
        let mut gathered = self
            .other_keys
            .scan(|slot| if is_missing(slot) { change(slot) } else { None });
        gathered.par_extend(
            self.open_versions
                .missing()
                .filter_map(|entry| self.change_open_version(entry, &change)),
        );
        gathered
    }

    fn change_open_version<T>(&self, entry: usize, change: impl FnOnce(&mut KeySlot) -> T) -> T {
        let mut slot = self.open_versions.slot(entry);
        let outcome = change(&mut slot);
        if !self.is_last {
            self.open_versions.set_slot(entry, slot);
        }
        outcome
    }
}

/// What to do if the keys of a snapshot's rows make no table.
pub(super) fn in_snapshot<At>(error: BuildError<At>, partition: HashPartition) -> AttemptError {
    match error {
        BuildError::DuplicateKey(_) => RestartReason::DuplicateKeys.into(),
        BuildError::TooMany => RestartReason::Memory(partition.count).into(),
        BuildError::Failed(error) => error.into(),
    }
}

/// Loads the stored open versions of one hash partition, or those of them that are chosen.
fn load_open_versions(
    context: &RunContext<'_>,
    store: &Store,
    open: &OpenFiles<'_>,
    choose: Chooser<'_>,
    facts: &VersionFacts,
    partition: HashPartition,
) -> AttemptResult<OpenVersions> {
    let bound = context.bound;
    let versions = context.bound.history()?;
    let builder = OpenVersionsBuilder::default();
    open.try_for_each(|place, origin, file| {
        let reader = file.open(store)?;
        let mut columns = bound.token_columns(&reader);
        columns.extend(bound.overwritten.hash_columns(&reader));
        columns.extend(bound.read_by(&bound.scope));
        columns.push(versions.from.clone());
        // A file that another program wrote has no role, and may hold closed versions too.
        if file.role().is_none() {
            columns.push(versions.to.clone());
        }
        let columns = bound.keyed(columns);
        let chosen = choose(place, &reader)?;
        reader.read(
            &columns,
            chosen.as_ref().map_or(file.live(store)?, Select::Only),
            |Chunk {
                 batch: chunk,
                 positions,
             }| {
                let keys = bound.keys(&chunk)?;
                let tracked = bound.detector.tokens(&chunk)?;
                let tokens = bound.overwritten.add_to(&tracked, &chunk)?;
                let starts = versions.starts(&chunk)?;
                let mut rows: Vec<_> = rows::numbers(chunk.num_rows()).collect();
                if partition != HashPartition::WHOLE {
                    rows.retain(|row| partition.has(keys.hashes[*row as usize]));
                }
                if file.role().is_none() {
                    let end = versions.ends(&chunk)?;
                    rows.retain(|row| end(*row as usize).is_none());
                }
                builder.add(&keys, &rows, |row| {
                    (
                        origin + positions[row],
                        Time::from_micros(starts[row]),
                        tokens[row],
                    )
                })?;
                facts.add(
                    bound,
                    &chunk,
                    &rows,
                    |row| origin + positions[row],
                    &tracked,
                )?;
                context.check_memory(partition, builder.bytes() + facts.bytes())
            },
        )
    })?;
    match builder.finish() {
        Ok(open_versions) => Ok(open_versions),
        Err(BuildError::DuplicateKey(origin)) => {
            Err(two_open_versions(&key_at(context, store, open, origin)?).into())
        }
        Err(BuildError::TooMany) => Err(AttemptError::Restart(RestartReason::Memory(
            partition.count,
        ))),
        Err(BuildError::Failed(error)) => Err(error.into()),
    }
}

/// The key of a stored version, for a message.
fn key_at(
    context: &RunContext<'_>,
    store: &Store,
    open: &OpenFiles<'_>,
    origin: Origin,
) -> Result<String> {
    let (first, file) = open
        .files
        .iter()
        .rfind(|(first, _)| *first <= origin)
        .ok_or("an origin is in no file")
        .or_bug()?;
    let position = RoaringTreemap::from([origin - first]);
    let key = Mutex::default();
    file.open(store)?
        .read(&context.bound.keyed([]), Select::Only(&position), |chunk| {
            context
                .bound
                .key_text(&chunk.batch, 0)
                .map(|text| *key.lock() = text)
        })?;
    Ok(key.into_inner())
}
