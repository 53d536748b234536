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
//! A model with `overwrite_columns` has a token that covers those too, and [`facts`] tells which
//! part differs. With `scope_by`, a small delivery loads only the versions that it can touch. So
//! does a text export, once its unchanged [`lines`] are known.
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

mod applier;
mod facts;
mod key_state;
mod lines;
mod open_versions;
mod run_lengths;
mod slot;
pub(super) mod writer;

use everwas_rules::history::SnapshotRules;
use everwas_rules::time::Time;
use everwas_table::{Deletions, Draft, Reader};
use parking_lot::Mutex;

use self::applier::SnapshotApplier;
use self::key_state::{KeyState, Reach};
use self::lines::{LineLearner, LineUse, Unknown};
use self::slot::OpenFiles;
use self::writer::VersionWriter;
use super::batches::BatchReader;
use super::partitioned::PartitionedInput;
use crate::attempt::batches::BatchSource;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::SnapshotPass;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;

/// A delivery with scopes is small if the table has this many open versions for each of its rows.
const SMALL_ONE_IN: u64 = 4;

/// Which of the open versions a pass loads. It leaves the others as they are.
enum Loaded {
    All,
    Reached(Reach),
    Unknown(Unknown),
}

pub(super) fn apply(
    source: BatchSource<'_>,
    rules: SnapshotRules,
    times: &[Time],
    is_first: bool,
    draft: &Draft<'_>,
) -> AttemptResult<SnapshotPass> {
    let context = source.context;
    let first = rules.grain.cut(times.first().copied().unwrap_or_default());
    let open = OpenFiles::new(context, draft)?;
    let holds_rows = times.len() > 1 || context.expects_duplicates();
    let keys = open.live_rows().max(source.largest(times));
    let extra_per_key = if holds_rows {
        context.bound.row_length()
    } else {
        0
    };
    let partitions = KeyState::partitions(context, keys, extra_per_key);

    let store = draft.store();
    let mut line_use = LineUse::new(source, times, &open, draft)?;
    let mut line_cache = line_use
        .take_if(|it| it.rests(draft))
        .map(LineUse::into_cache);
    let known = line_use.as_ref().map(|it| it.load(context, store, &open));
    let known = known.transpose()?.flatten();
    let lines = line_use.as_ref().map(|it| it.lines(known.clone()));
    let reader = BatchReader::new(source, times).with_lines(lines);

    let rows: u64 = times.iter().map(|it| source.batch_files.rows(*it)).sum();
    let is_small = rows.saturating_mul(SMALL_ONE_IN) < open.live_rows();
    let (input, loaded) = if let Some((line_use, known)) = line_use.as_mut().zip(known) {
        let (input, unknown) = line_use.read(&reader, &known, store, &open)?;
        (input, Loaded::Unknown(unknown))
    } else if is_small && partitions == 1 && !context.bound.scope.is_empty() {
        let (input, reach) = read_with_reach(&reader, rows)?;
        (input, Loaded::Reached(reach))
    } else {
        (PartitionedInput::new(&reader, partitions)?, Loaded::All)
    };
    let choose = |place: usize, file: &Reader<'_>| match &loaded {
        Loaded::All => Ok(None),
        Loaded::Unknown(unknown) => Ok(unknown.positions[place].clone()),
        Loaded::Reached(reach) => reach
            .positions(context.bound, store, open.files[place].1, file)
            .map(Some),
    };
    let known_rows = match &loaded {
        Loaded::Unknown(unknown) => unknown.known_rows,
        Loaded::All | Loaded::Reached(_) => 0,
    };
    let learner = line_use.map(|it| LineLearner::new(it, context.bound, known_rows > 0));

    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let writer = VersionWriter {
        bound: context.bound,
        sink: &sink,
        times,
        is_first,
        effect: Mutex::default(),
    };
    let mut applier = SnapshotApplier::new(context, rules, &writer, learner.as_ref(), open.end);
    let mut open_before = vec![known_rows; times.len()];
    let mut stored_ends = Vec::new();
    for partition in HashPartition::all(partitions) {
        let mut state = KeyState::load(context, draft, &open, &choose, first, partition, keys)?;
        for (number, open_before) in open_before.iter_mut().enumerate() {
            *open_before += applier.apply_snapshot(&input, &mut state, number)?;
        }
        if let Some(learner) = &learner {
            let counts = &mut applier.tally.get_mut().counts[0];
            counts.unchanged += known_rows;
            line_cache = Some(learner.finish(&state.open_versions, &open, draft, *counts)?);
        }
        drop(state);
        let (held, mut ends, overwrites) = applier.take();
        // The origins from `open.end` on are of versions that this run opened.
        let held_ends = ends.split_off(ends.partition_point(|end| end.origin < open.end));
        writer.settle_held(held, &held_ends, &overwrites)?;

        // Fetching stored versions means decoding their files, so it is done as seldom as memory
        // allows.
        stored_ends.append(&mut ends);
        if partition.number + 1 == partitions
            || !overwrites.list.is_empty()
            || size_of_val(stored_ends.as_slice()) > context.budget.spill
        {
            let ends = std::mem::take(&mut stored_ends);
            writer.settle_stored(store, &open, ends, &overwrites, &deletions)?;
        }
    }

    let tally = applier.tally.into_inner();
    Ok(SnapshotPass {
        outcome: Outcome {
            effect: writer.effect.into_inner(),
            ..Outcome::new(reader.finish(source.batch_files)?, tally.counts)
        },
        open_before,
        uncovered_days: tally.uncovered_days,
        null_keys: tally.null_keys,
        stale_rows: tally.stale_rows,
        future_rows: tally.future_rows,
        deletions,
        written: sink.finish()?,
        lines: line_cache,
    })
}

/// Reads all the snapshots, of about this many `rows`, and notes their keys and scopes.
fn read_with_reach<'a>(
    reader: &'a BatchReader<'a>,
    rows: u64,
) -> AttemptResult<(PartitionedInput<'a>, Reach)> {
    let context = reader.context;
    let keys = GrowingKeyTable::new(HashPartition::WHOLE, rows);
    let input = PartitionedInput::looked_at(reader, |chunk| {
        keys.upsert(&context.bound.keys(chunk)?, |_, ()| {});
        context.check_memory(HashPartition::WHOLE, keys.bytes())
    })?;
    let scopes = (0..reader.times.len()).flat_map(|number| reader.scopes(number));
    let scopes = scopes.collect();
    Ok((input, Reach { keys, scopes }))
}
