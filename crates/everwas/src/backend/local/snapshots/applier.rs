//! Decides what each row of a snapshot, and each key that it lacks, does to the history.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::ScalarBuffer;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::history::{ChangeToken, Ending, Snapshot, SnapshotRules, Standing, Step};
use everwas_rules::time::{DAY, Time};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::key_state::KeyState;
use super::lines::LineLearner;
use super::slot::{KeySlot, Origin};
use super::writer::{HeldVersions, Overwrite, Overwrites, VersionEnd, VersionWriter};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::local::partitioned::PartitionedInput;
use crate::report::Counts;
use crate::schema::bound::ScopeHash;

/// The change token of a row that deletes its key. No version's time equals it.
const DELETE: ChangeToken = ChangeToken::MAX;

/// What a pass over the snapshots has decided so far.
pub(super) struct SnapshotApplier<'a> {
    context: &'a RunContext<'a>,
    rules: SnapshotRules,
    writer: &'a VersionWriter<'a>,
    learner: Option<&'a LineLearner<'a>>,
    next_origin: AtomicU64,
    /// The versions that a later snapshot of this run may still end.
    held: Mutex<Vec<HeldVersions>>,
    ends: Mutex<Vec<VersionEnd>>,
    overwrites: Mutex<Overwrites>,
    /// The memory that those three take.
    bytes: AtomicUsize,
    pub tally: Mutex<Tally>,
}

/// What a pass has counted.
#[derive(Default)]
pub(super) struct Tally {
    /// The counts of each snapshot.
    pub counts: Vec<Counts>,
    /// How many open keys the current snapshot has had a row for.
    present: u64,
    pub uncovered_days: BTreeSet<Time>,
    pub null_keys: u64,
    pub stale_rows: u64,
    pub future_rows: u64,
}

/// What the rows of one chunk do.
struct Decisions {
    /// The origin of the chunk's first row.
    first_origin: Origin,
    /// The rows that open a version, rising, and the starts of those.
    opening: Vec<u32>,
    starts: Vec<i64>,
    /// The rows that overwrite a version, rising, each with its origin.
    overwriting: Vec<(u32, Origin)>,
    ends: Vec<VersionEnd>,
}

impl<'a> SnapshotApplier<'a> {
    pub(super) fn new(
        context: &'a RunContext<'a>,
        rules: SnapshotRules,
        writer: &'a VersionWriter<'a>,
        learner: Option<&'a LineLearner<'a>>,
        first_origin: Origin,
    ) -> Self {
        Self {
            context,
            rules,
            writer,
            learner,
            next_origin: first_origin.into(),
            held: Mutex::default(),
            ends: Mutex::default(),
            overwrites: Mutex::default(),
            bytes: 0.into(),
            tally: Mutex::new(Tally {
                counts: vec![Counts::default(); writer.times.len()],
                ..Tally::default()
            }),
        }
    }

    fn snapshot_of(&self, number: usize) -> Snapshot {
        Snapshot {
            time: self.writer.times[number],
            is_first: self.writer.is_first && number == 0,
        }
    }

    /// Applies one snapshot, and returns how many of the keys that it speaks for were open before it.
    pub(super) fn apply_snapshot(
        &mut self,
        input: &PartitionedInput<'_>,
        state: &mut KeyState,
        number: usize,
    ) -> AttemptResult<u64> {
        state.begin_snapshot(number, number + 1 == self.writer.times.len());
        let before = self.tally.get_mut().counts[number];
        let in_use = state.bytes() + *self.bytes.get_mut();
        input.read_unique(number, state.partition, in_use, |rows| {
            self.apply_rows(state, number, &rows)
        })?;
        state.end_snapshot()?;
        let is_scoped = !self.context.bound.scope.is_empty();
        let scopes = is_scoped.then(|| input.reader.scopes(number));
        let open_before = scopes
            .as_ref()
            .map_or(state.open, |it| state.facts.open_in(it));

        // If the snapshot had every open key, there is no need to look for missing ones.
        let present = std::mem::take(&mut self.tally.get_mut().present);
        if self.rules.invalidate_hard_deletes && present < state.open {
            self.delete_missing(state, number, scopes.as_ref());
        }
        let after = self.tally.get_mut().counts[number];
        state.open += after.opened - before.opened;
        state.open -= after.closed - before.closed + after.deleted - before.deleted;
        Ok(open_before)
    }

    /// Applies some rows of a snapshot. It is called from many threads.
    fn apply_rows(
        &self,
        state: &KeyState,
        number: usize,
        chunk: &RecordBatch,
    ) -> AttemptResult<()> {
        let bound = self.context.bound;
        let is_last = number + 1 == self.writer.times.len();
        let tracked = bound.detector.tokens(chunk)?;
        let mut decided = self.decide(state, number, chunk, &tracked)?;
        let mut bytes = size_of_val(decided.ends.as_slice());
        if !is_last {
            state.facts.end(decided.ends.iter().map(|end| end.origin));
        }
        self.ends.lock().append(&mut decided.ends);

        if !decided.overwriting.is_empty() {
            let (rows, origins): (Vec<_>, Vec<_>) = decided.overwriting.into_iter().unzip();
            if bound.is_scope_overwritten() && !is_last {
                let scopes = bound.scopes(&rows::take(chunk, &rows)?)?;
                state.facts.move_to(origins.iter().copied().zip(scopes));
            }
            let values = rows::select(chunk, &bound.overwritten.columns)?;
            let values = rows::compact(&rows::take(&values, &rows)?)?;
            bytes += rows::size(&values) + rows.len() * size_of::<Overwrite>();
            self.overwrites.lock().add(number, &origins, values);
        }
        if !decided.opening.is_empty() {
            let opening = decided.opening;
            let versions = bound.opened(&rows::take(chunk, &opening)?, decided.starts)?;
            self.writer.note_opened(&versions, number)?;
            if is_last {
                self.writer.keep_open(&versions)?;
            } else {
                let origin = |row: usize| decided.first_origin + row as u64;
                state.facts.add(bound, chunk, &opening, origin, &tracked)?;
                let versions = rows::compact(&versions)?;
                bytes += rows::size(&versions) + size_of_val(opening.as_slice());
                self.held.lock().push(HeldVersions {
                    first_origin: decided.first_origin,
                    rows: opening,
                    versions,
                });
            }
        }
        let bytes = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.context
            .check_memory(state.partition, state.bytes() + bytes)
    }

    /// Takes each row's step in the state of the keys, and counts it.
    fn decide(
        &self,
        state: &KeyState,
        number: usize,
        chunk: &RecordBatch,
        tracked: &ScalarBuffer<ChangeToken>,
    ) -> AttemptResult<Decisions> {
        let bound = self.context.bound;
        let snapshot = self.snapshot_of(number);
        let keys = bound.keys(chunk)?;
        let deletes = bound.deletes(chunk)?;
        let mut tokens = bound.overwritten.add_to(tracked, chunk)?;
        if deletes.count_set_bits() > 0 {
            let token = |(token, is_delete): (&i64, bool)| if is_delete { DELETE } else { *token };
            tokens = tokens.iter().zip(&deletes).map(token).collect();
        }
        let row_times = self.row_times(snapshot, chunk)?;
        let next = self.writer.times.get(number + 1);
        let next = next.map(|time| self.rules.grain.cut(*time));
        let count = chunk.num_rows() as u64;
        let first_origin = self.next_origin.fetch_add(count, Ordering::Relaxed);

        // Rows are visited out of order, so the start of each one that opens a version is noted at
        // its place.
        let mut starts = vec![0; chunk.num_rows()];
        let mut opens = BooleanBufferBuilder::new(chunk.num_rows());
        opens.append_n(chunk.num_rows(), false);
        let mut changed = Vec::new();
        let mut deleted = Vec::new();
        let mut overwriting = Vec::new();
        let mut stale = 0;
        let mut not_open = 0;
        let mut same = Vec::new();
        let note_same = |row, entry| same.extend(self.learner.map(|_| (row, entry)));
        state.match_keys(&keys, &tokens, note_same, |row, slot| {
            let standing = slot.standing();
            let row_time = row_times
                .as_ref()
                .map_or(snapshot.time, |times| Time::from_micros(times[row]));
            match standing {
                Standing::Open { from, .. } if deletes.value(row) => {
                    let at = self.rules.changed_at(snapshot, from, row_time);
                    return deleted.push(delete(state, slot, from, at, number));
                }
                Standing::Open { from, .. }
                    if state.facts.has_token(slot.origin(), tracked[row]) =>
                {
                    overwriting.push((rows::number(row), slot.origin()));
                    return slot.open(slot.origin(), from, tokens[row]);
                }
                Standing::Open { .. } => {}
                Standing::Unseen | Standing::Closed { .. } => not_open += 1,
            }
            let at = match self.rules.step(snapshot, standing, row_time, tokens[row]) {
                _ if deletes.value(row) => return,
                Step::Unchanged => return,
                Step::Stale => return stale += 1,
                Step::Open(at) | Step::Replace(at) => at,
            };
            if let Standing::Open { from, .. } = standing {
                let ending = Ending::Changed.unless_empty(from, at);
                changed.push(VersionEnd::new(slot.origin(), at, ending, number));
            }
            let origin = first_origin + row as u64;
            // A version that starts at or after the next snapshot may be dropped by it.
            if next.is_some_and(|next| at >= next)
                && let Some(end) = last_end(state, slot, at)
            {
                state.earlier_ends.lock().insert(origin, end);
            }
            slot.open(origin, at, tokens[row]);
            starts[row] = at.micros();
            opens.set_bit(row, true);
        })?;

        if let Some(learner) = self.learner {
            // A row that calls for a warning must be read each time.
            let future = future_limit(snapshot);
            same.retain(|(row, _)| {
                keys.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
                    && row_times.as_ref().is_none_or(|times| times[*row] <= future)
            });
            learner.learn(&state.open_versions, chunk, &same)?;
        }

        let opening: Vec<_> = opens.finish().set_indices_u32().collect();
        overwriting.sort_unstable();
        let tally = &mut *self.tally.lock();
        tally.present += count - not_open;
        tally.null_keys += keys.null_count() as u64;
        tally.stale_rows += stale;
        tally.add_deletes(number, &deleted);
        let counts = &mut tally.counts[number];
        counts.opened += opening.len() as u64;
        counts.closed += changed.len() as u64;
        counts.updated += overwriting.len() as u64;
        counts.unchanged += count - (opening.len() + overwriting.len() + deleted.len()) as u64;
        Ok(Decisions {
            first_origin,
            starts: opening.iter().map(|row| starts[*row as usize]).collect(),
            opening,
            overwriting,
            ends: [changed, deleted].concat(),
        })
    }

    /// Each row's own time, if the model gives rows one.
    fn row_times(
        &self,
        snapshot: Snapshot,
        chunk: &RecordBatch,
    ) -> Result<Option<ScalarBuffer<i64>>> {
        let Some(column) = self.context.bound.row_time else {
            return Ok(None);
        };
        self.context.bound.require_row_times(chunk)?;
        let micros = times::micros(chunk.column(column))?;
        let limit = future_limit(snapshot);
        let future = micros.iter().filter(|time| **time > limit).count();
        self.tally.lock().future_rows += future as u64;
        Ok(Some(micros))
    }

    /// Ends the open versions whose keys the snapshot lacked, if they are in one of its `scopes`.
    fn delete_missing(
        &mut self,
        state: &KeyState,
        number: usize,
        scopes: Option<&HashSet<ScopeHash>>,
    ) {
        let snapshot = self.snapshot_of(number);
        let ends = state.scan_missing(|slot| {
            let Standing::Open { from, .. } = slot.standing() else {
                return None;
            };
            if scopes.is_some_and(|scopes| !scopes.contains(&state.facts.scope(slot.origin()))) {
                return None;
            }
            let at = self.rules.deleted_at(snapshot, from);
            Some(delete(state, slot, from, at, number))
        });
        state.facts.end(ends.iter().map(|end| end.origin));
        self.tally.get_mut().add_deletes(number, &ends);
        *self.bytes.get_mut() += size_of_val(ends.as_slice());
        self.ends.get_mut().extend(&ends);
    }

    /// Takes what a hash partition has left to write: its held versions, and its ends and
    /// overwrites by rising origin.
    pub(super) fn take(&mut self) -> (Vec<HeldVersions>, Vec<VersionEnd>, Overwrites) {
        *self.bytes.get_mut() = 0;
        let mut ends = std::mem::take(self.ends.get_mut());
        ends.par_sort_unstable_by_key(|end| end.origin);
        let mut overwrites = std::mem::take(self.overwrites.get_mut());
        overwrites.list.par_sort_unstable();
        (std::mem::take(self.held.get_mut()), ends, overwrites)
    }
}

impl Tally {
    fn add_deletes(&mut self, snapshot: usize, ends: &[VersionEnd]) {
        self.counts[snapshot].deleted += ends.len() as u64;
        let dropped = ends.iter().filter(|end| end.ending == Ending::Dropped);
        self.uncovered_days
            .extend(dropped.map(|end| end.at.start_of_day()));
    }
}

/// The microseconds after which a row's time counts as in the future.
fn future_limit(snapshot: Snapshot) -> i64 {
    snapshot.time.plus_micros(DAY).micros()
}

/// Ends the open version of a key that goes away at `at`. It started at `from`.
fn delete(state: &KeyState, slot: &mut KeySlot, from: Time, at: Time, number: usize) -> VersionEnd {
    let ending = Ending::Deleted.unless_empty(from, at);
    let end = VersionEnd::new(slot.origin(), at, ending, number);
    slot.close(last_end(state, slot, at));
    end
}

/// The end of a key's last closed version, once its open version, if any, has ended at `at`.
fn last_end(state: &KeyState, slot: &KeySlot, at: Time) -> Option<Time> {
    match slot.standing() {
        Standing::Unseen => None,
        Standing::Closed { to } => Some(to),
        Standing::Open { from, .. } if at > from => Some(at),
        Standing::Open { .. } => state.earlier_ends.lock().remove(&slot.origin()),
    }
}
