//! Applies snapshots: streams each one past the state of the keys, in order.
//!
//! 1. [`KeyState::load`] reads each open version's key, start and change token. The token is the
//!    version's `updated_at`, or the cached hash of its compared columns, so no other column is
//!    decoded.
//! 2. Each snapshot streams past that state on all cores. A row with its key's token needs nothing
//!    more. [`SnapshotRules::step`] decides every other row.
//! 3. After each snapshot, the open keys that it lacked are closed, if the model tracks deletes.
//! 4. Only at the end does [`writer`] fetch the stored versions that ended, by their position, and
//!    write them as closed. So any number of snapshots costs one load and one fetch.
//!
//! If the keys do not fit in memory, this is done for one hash partition of them at a time.
//!
//! # Example
//!
//! The table has the open versions `a = 1` and `b = 1`. A run brings two snapshots:
//!
//! | Snapshot | Key `a` | Key `b` | Key `c` |
//! | --- | --- | --- | --- |
//! | Monday: `a = 1`, `b = 2` | Unchanged | Stored version ends, `b = 2` opens | |
//! | Tuesday: `b = 3`, `c = 1` | Stored version ends | `b = 2` ends, `b = 3` opens | Opens |
//!
//! `b = 2` is held in memory, as a later snapshot may end it, and is written once, already closed.
//! Tuesday is the last snapshot, so `b = 3` and `c = 1` are written at once. At the end, `a = 1`
//! and `b = 1` are fetched, deleted from their file, and written to the files of closed versions.

mod key_state;
mod open_versions;
mod slot;
pub(super) mod writer;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::history::{Ending, Snapshot, SnapshotRules, Standing, Step};
use everwas_rules::time::{DAY, Time};
use everwas_table::{Deletions, Draft};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::key_state::KeyState;
use self::slot::{KeySlot, OpenFiles, Origin};
use self::writer::{HeldVersions, VersionEnd, VersionWriter};
use super::batches::BatchReader;
use super::partitioned::PartitionedInput;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::SnapshotPass;
use crate::keys::encoded::HashPartition;
use crate::report::Counts;

pub(super) fn apply(
    source: BatchSource<'_>,
    rules: SnapshotRules,
    times: &[Time],
    is_first: bool,
    draft: &Draft<'_>,
) -> AttemptResult<SnapshotPass> {
    let context = source.context;
    let first = times.first().copied().unwrap_or_default();
    let open = OpenFiles::new(context, draft)?;
    let holds_rows = times.len() > 1 || context.expects_duplicates();
    let keys = open.live_rows().max(source.largest(times));
    let extra_per_key = if holds_rows {
        context.bound.row_length()
    } else {
        0
    };
    let partitions = KeyState::partitions(context, keys, extra_per_key);

    let reader = BatchReader::new(source, times);
    let input = PartitionedInput::new(&reader, partitions)?;

    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let writer = VersionWriter {
        bound: context.bound,
        sink: &sink,
        times,
        is_first,
    };
    let mut applier = SnapshotApplier::new(context, rules, &writer, open.end);
    let mut open_before = vec![0; times.len()];
    let mut stored_ends = Vec::new();
    for partition in HashPartition::all(partitions) {
        let mut state = KeyState::load(
            context,
            draft,
            &open,
            rules.grain.cut(first),
            partition,
            keys,
        )?;
        for (number, open_before) in open_before.iter_mut().enumerate() {
            *open_before += state.open;
            state.open = applier.apply_snapshot(&input, &mut state, number)?;
        }
        drop(state);
        let (held, mut ends) = applier.take();
        // The origins from `open.end` on are of versions that this run opened.
        let held_ends = ends.split_off(ends.partition_point(|end| end.origin < open.end));
        writer.settle_held(held, held_ends)?;

        // Fetching stored versions means decoding their files, so it is done as seldom as memory
        // allows.
        stored_ends.append(&mut ends);
        if partition.number + 1 == partitions
            || size_of_val(stored_ends.as_slice()) > context.budget.spill
        {
            writer.settle_stored(
                draft.store(),
                &open,
                std::mem::take(&mut stored_ends),
                &deletions,
            )?;
        }
    }

    let outcome = Outcome::new(
        reader.finish(source.batch_files)?,
        applier.counts.lock().iter().copied(),
    );
    let SnapshotApplier {
        uncovered_days,
        null_keys,
        stale_rows,
        future_rows,
        ..
    } = applier;
    Ok(SnapshotPass {
        outcome,
        open_before,
        uncovered_days,
        null_keys: null_keys.into_inner(),
        stale_rows: stale_rows.into_inner(),
        future_rows: future_rows.into_inner(),
        deletions,
        written: sink.finish()?,
    })
}

/// What a pass over the snapshots has decided so far.
struct SnapshotApplier<'a> {
    context: &'a RunContext<'a>,
    rules: SnapshotRules,
    writer: &'a VersionWriter<'a>,
    next_origin: AtomicU64,
    /// The versions that a later snapshot of this run may still end.
    held: Mutex<Vec<HeldVersions>>,
    ends: Mutex<Vec<VersionEnd>>,
    /// The memory that `held` and `ends` take.
    bytes: AtomicUsize,
    /// The counts of each snapshot.
    counts: Mutex<Vec<Counts>>,
    uncovered_days: BTreeSet<Time>,
    null_keys: AtomicU64,
    stale_rows: AtomicU64,
    future_rows: AtomicU64,
}

impl<'a> SnapshotApplier<'a> {
    fn new(
        context: &'a RunContext<'a>,
        rules: SnapshotRules,
        writer: &'a VersionWriter<'a>,
        first_origin: Origin,
    ) -> Self {
        Self {
            context,
            rules,
            writer,
            next_origin: first_origin.into(),
            held: Mutex::default(),
            ends: Mutex::default(),
            bytes: 0.into(),
            counts: vec![Counts::default(); writer.times.len()].into(),
            uncovered_days: BTreeSet::new(),
            null_keys: 0.into(),
            stale_rows: 0.into(),
            future_rows: 0.into(),
        }
    }

    fn snapshot_of(&self, number: usize) -> Snapshot {
        Snapshot {
            time: self.writer.times[number],
            is_first: self.writer.is_first && number == 0,
        }
    }

    /// Applies one snapshot, and returns how many keys are open after it.
    fn apply_snapshot(
        &mut self,
        input: &PartitionedInput<'_>,
        state: &mut KeyState,
        number: usize,
    ) -> AttemptResult<u64> {
        state.begin_snapshot(number, number + 1 == self.writer.times.len());
        let before = self.counts.get_mut()[number];
        let in_use = state.bytes() + *self.bytes.get_mut();
        input.read_unique(number, state.partition, in_use, |rows| {
            self.apply_rows(state, number, &rows)
        })?;
        state.end_snapshot()?;
        let after = self.counts.get_mut()[number];
        let opened = after.opened - before.opened;
        let closed = after.closed - before.closed;
        let present = closed + after.unchanged - before.unchanged;
        // If the snapshot had every open key, there is no need to look for missing ones.
        let deleted = if self.rules.invalidate_hard_deletes && present < state.open {
            self.delete_missing(state, number)
        } else {
            0
        };
        self.counts.get_mut()[number].deleted += deleted;
        Ok(state.open + opened - closed - deleted)
    }

    /// Applies some rows of a snapshot. It is called from many threads.
    fn apply_rows(
        &self,
        state: &KeyState,
        number: usize,
        chunk: &RecordBatch,
    ) -> AttemptResult<()> {
        let bound = self.context.bound;
        let snapshot = self.snapshot_of(number);
        let keys = bound.keys(chunk)?;
        let tokens = bound.detector.tokens(chunk)?;
        let row_times = self.row_times(snapshot, chunk)?;
        self.null_keys
            .fetch_add(keys.null_count() as u64, Ordering::Relaxed);
        let next = self
            .writer
            .times
            .get(number + 1)
            .map(|time| self.rules.grain.cut(*time));
        let first_origin = self
            .next_origin
            .fetch_add(chunk.num_rows() as u64, Ordering::Relaxed);

        // Rows are visited out of order, so the start of each one that opens a version is noted at
        // its place.
        let mut starts = vec![0; chunk.num_rows()];
        let mut ends = Vec::new();
        let mut opens = BooleanBufferBuilder::new(chunk.num_rows());
        opens.append_n(chunk.num_rows(), false);
        let mut stale = 0;
        state.match_keys(&keys, &tokens, |row, slot| {
            let standing = slot.standing();
            let row_time = row_times
                .as_ref()
                .map_or(snapshot.time, |times| Time::from_micros(times[row]));
            let at = match self.rules.step(snapshot, standing, row_time, tokens[row]) {
                Step::Unchanged => return,
                Step::Stale => return stale += 1,
                Step::Open(at) | Step::Replace(at) => at,
            };
            if let Standing::Open { from, .. } = standing {
                ends.push(VersionEnd::new(
                    slot.origin(),
                    at,
                    Ending::Changed.unless_empty(from, at),
                    number,
                ));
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

        let opening: Vec<_> = opens.finish().set_indices_u32().collect();
        let starts = opening.iter().map(|row| starts[*row as usize]).collect();
        let opened = opening.len() as u64;
        let closed = ends.len() as u64;
        self.counts.lock()[number] += Counts::default()
            .with_opened(opened)
            .with_closed(closed)
            .with_unchanged(chunk.num_rows() as u64 - opened);
        self.stale_rows.fetch_add(stale, Ordering::Relaxed);
        let mut bytes = size_of_val(ends.as_slice());
        self.ends.lock().append(&mut ends);
        if opened > 0 {
            let versions = bound.opened(&rows::take(chunk, &opening)?, starts)?;
            self.writer.note_opened(&versions, number)?;
            if next.is_some() {
                let versions = rows::compact(&versions)?;
                bytes += rows::size(&versions) + size_of_val(opening.as_slice());
                self.held.lock().push(HeldVersions {
                    first_origin,
                    rows: opening,
                    versions,
                });
            } else {
                self.writer.keep_open(&versions)?;
            }
        }
        let bytes = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.context
            .check_memory(state.partition, state.bytes() + bytes)
    }

    /// Each row's own time, if the model gives rows one.
    fn row_times(
        &self,
        snapshot: Snapshot,
        chunk: &RecordBatch,
    ) -> Result<Option<arrow::buffer::ScalarBuffer<i64>>> {
        let Some(column) = self.context.bound.row_time else {
            return Ok(None);
        };
        self.context.bound.require_row_times(chunk)?;
        let micros = times::micros(chunk.column(column))?;
        let limit = snapshot.time.plus_micros(DAY).micros();
        self.future_rows.fetch_add(
            micros.iter().filter(|time| **time > limit).count() as u64,
            Ordering::Relaxed,
        );
        Ok(Some(micros))
    }

    /// Ends the open versions whose keys the snapshot lacked, and returns their number.
    fn delete_missing(&mut self, state: &KeyState, number: usize) -> u64 {
        let snapshot = self.snapshot_of(number);
        let ends = state.scan_missing(|slot| {
            let Standing::Open { from, .. } = slot.standing() else {
                return None;
            };
            let at = self.rules.deleted_at(snapshot, from);
            let end = VersionEnd::new(
                slot.origin(),
                at,
                Ending::Deleted.unless_empty(from, at),
                number,
            );
            slot.close(last_end(state, slot, at));
            Some(end)
        });
        self.uncovered_days.extend(
            ends.iter()
                .filter(|end| end.ending == Ending::Dropped)
                .map(|end| end.at.start_of_day()),
        );
        *self.bytes.get_mut() += size_of_val(ends.as_slice());
        self.ends.get_mut().extend(&ends);
        ends.len() as u64
    }

    /// Takes what a hash partition has left to write: its held versions, and the ends by rising
    /// origin.
    fn take(&mut self) -> (Vec<HeldVersions>, Vec<VersionEnd>) {
        *self.bytes.get_mut() = 0;
        let mut ends = std::mem::take(self.ends.get_mut());
        ends.par_sort_unstable_by_key(|end| end.origin);
        (std::mem::take(self.held.get_mut()), ends)
    }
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
