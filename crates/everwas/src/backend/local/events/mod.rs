//! Applies change events, for `SCD_TYPE_2_BY_EVENT`.
//!
//! Every event ever seen is either a version in the table or an entry in the journal. So a key's
//! history can be worked out again at any time, and events may come in any order. [`seen`] says
//! which rows of the source are new. Then, for each hash partition of the keys:
//!
//! 1. [`buffer`] gathers the new events and, for their keys, the stored ones from the same time on.
//! 2. [`changes`] folds each key's events into versions, and compares those with the stored ones.
//!    [`imported`] keeps it from reaching into an imported history.
//! 3. [`write()`] writes what differs.
//!
//! # Example
//!
//! A key has had the events (1 March, 10) and (5 March, 10). The second changed nothing, so the
//! table has one version, `[1 March, open)` at 10, and the journal has the second event. Now (3
//! March, 12) arrives late. The three events fold into:
//!
//! | Version | Value | What is written |
//! | --- | --- | --- |
//! | `[1 March, 3 March)` | 10 | The stored row is deleted, and written again with its end |
//! | `[3 March, 5 March)` | 12 | The new event |
//! | `[5 March, open)` | 10 | The journal's event, which now changes something |

mod buffer;
mod changes;
mod errors;
mod imported;
mod seen;

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::CHUNK_ROWS;
use everwas_core::warning::WarningCode;
use everwas_rules::history::Ending;
use everwas_rules::time::{DAY, Time};
use everwas_table::{Deletions, Draft, Role, Sink, WritePartition, journal};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::buffer::{EventBuffer, EventOrigin, EventRecord};
use self::changes::EventChanges;
use self::errors::{check_corrections, check_not_purged, tie_error};
use self::seen::Arrivals;
use super::batches::BatchReader;
use super::dedupe::Ranks;
use super::partitioned::PartitionedInput;
use crate::attempt::batches::{BatchSource, FeedPlan};
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::keys::encoded::HashPartition;
use crate::report::Counts;

pub(super) fn apply(
    source: BatchSource<'_>,
    feed: &FeedPlan,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let context = source.context;
    let reader = BatchReader::new(source, &[context.now]);
    let Some(driver) = context.driver() else {
        return apply_rows(source, &reader, feed, draft);
    };
    if !feed.unrecorded.is_empty() {
        Arrivals::find(context, driver, &feed.unrecorded, None, draft)?;
    }
    let files: Vec<_> = source.batch_files.files(context.now).collect();
    let mut arrivals = Arrivals::find(context, driver, &files, feed.restate_from, draft)?;
    check_not_purged(context, &arrivals.lost)?;
    let is_restate = feed.restate_from.is_some();
    if arrivals.new_rows == 0 && !is_restate {
        return Ok(Outcome::default());
    }
    let fresh_files = std::mem::take(&mut arrivals.fresh_files);
    let old_rows = arrivals.old_rows;
    let mut outcome = if old_rows == 0 && driver.is_row_wise && !is_restate {
        apply_rows(source, &reader, feed, draft)?
    } else {
        let marked = arrivals.into_query(context)?;
        apply_rows(source, &reader.with_marks(&marked), feed, draft)?
    };
    outcome.counts.unchanged += old_rows;
    outcome.fresh_files = fresh_files;
    Ok(outcome)
}

/// Applies the events that `reader` gives.
fn apply_rows(
    source: BatchSource<'_>,
    reader: &BatchReader<'_>,
    feed: &FeedPlan,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let context = source.context;
    let now = source.context.now;
    // Each new event tends to bring one stored version with it.
    let per_event = context.bound.row_length() + buffer::BYTES_PER_EVENT as u64;
    let partitions = context.partitions(source.largest(&[now]).saturating_mul(2 * per_event));
    let input = PartitionedInput::new(reader, partitions)?;
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let counts = Mutex::new(Counts::default());
    let null_keys = AtomicU64::new(0);
    let future_rows = AtomicU64::new(0);
    let contradicting = AtomicU64::new(0);
    let imported_until = draft.state.contents.imported_until;
    for partition in HashPartition::all(partitions) {
        let new = input.gather(0, partition, 0, buffer::BYTES_PER_EVENT)?;
        let buffer = EventBuffer::gather(context, draft, partition, new, feed.restate_from)?;
        null_keys.fetch_add(buffer.null_keys, Ordering::Relaxed);
        let is_future = |record: &&EventRecord| {
            record.origin == EventOrigin::New && record.time > now.plus_micros(DAY)
        };
        future_rows.fetch_add(
            buffer.records.iter().filter(is_future).count() as u64,
            Ordering::Relaxed,
        );

        let ranks = Ranks::new(context.bound, &buffer.chunks)?;
        let ties = Mutex::new(Vec::new());
        let corrections = Mutex::new(Vec::new());
        buffer.portions().into_par_iter().try_for_each(|records| {
            let changes = EventChanges::decide(
                context.bound.history()?,
                &buffer,
                &ranks,
                records,
                imported_until,
            );
            contradicting.fetch_add(changes.contradicting, Ordering::Relaxed);
            *counts.lock() += changes.counts;
            ties.lock().extend(&changes.ties);
            if let Some(before) = feed.doubts_before {
                let doubted = changes.corrections.iter().filter(|new| new.time < before);
                corrections.lock().extend(doubted);
            }
            // The record of rows tells a purge from a query that now leaves an event out, if it is
            // complete.
            if !draft.state.contents.has_seen_all {
                check_not_purged(context, &changes.unreplaced.iter().copied().collect())?;
            }
            write(context, draft, &buffer, &changes, &sink, &deletions)
        })?;
        let ties: Vec<&EventRecord> = ties.into_inner();
        if !ties.is_empty() {
            return Err(tie_error(context, &buffer, &ties)?.into());
        }
        check_corrections(context, &buffer, &corrections.into_inner())?;
    }

    context.warn_of_null_keys(null_keys.into_inner());
    context.warn_of_rows(
        WarningCode::FutureTime,
        future_rows.into_inner(),
        "dated in the future, over a day after the execution time",
    );
    context.warn_of_rows(
        WarningCode::BeforeImport,
        contradicting.into_inner(),
        "left out, as the imported history says otherwise and has a change of that key no earlier",
    );
    let written = sink.finish()?;
    if let Some(from) = feed.restate_from {
        draft.cut_journal(from);
    }
    draft.apply(deletions, written)?;
    Ok(Outcome::new(
        reader.finish(source.batch_files)?,
        [counts.into_inner()],
    ))
}

/// Writes the new versions and journal entries, and deletes the displaced versions.
fn write(
    context: &RunContext<'_>,
    draft: &Draft<'_>,
    buffer: &EventBuffer,
    changes: &EventChanges<'_>,
    sink: &Sink<'_>,
    deletions: &Deletions,
) -> Result<()> {
    let bound = context.bound;
    let grain = context.bound.history()?.grain;
    let as_versions = |records: Vec<&EventRecord>| -> Result<RecordBatch> {
        bound.opened(
            &buffer.rows(bound, &records)?,
            records
                .iter()
                .map(|record| grain.cut(record.time).micros())
                .collect(),
        )
    };
    for ending in [None, Some(Ending::Changed), Some(Ending::Deleted)] {
        let chosen: Vec<_> = changes
            .versions
            .iter()
            .filter(|(_, end)| end.map(|(_, ending)| ending) == ending)
            .collect();
        for chosen in chosen.chunks(CHUNK_ROWS) {
            let versions = as_versions(chosen.iter().map(|(record, _)| *record).collect())?;
            let ends = chosen
                .iter()
                .filter_map(|(_, end)| end.map(|(at, _)| at.micros()));
            match ending {
                None => bound.store(sink, Role::Open, 0, &versions)?,
                Some(ending) => drop(bound.close(sink, &versions, ends.collect(), ending)?),
            }
        }
    }
    for noted in changes.noted.chunks(CHUNK_ROWS) {
        let events = rows::select(
            &as_versions(noted.iter().map(|(record, _)| *record).collect())?,
            &bound.table,
        )?;
        let times = noted
            .iter()
            .map(|(record, _)| record.time)
            .map(Time::micros)
            .collect();
        sink.push(
            WritePartition::Journal { whole_rows: true },
            &journal::entries(&events, times, noted.iter().map(|(_, action)| *action))?,
        )?;
    }
    let mut displaced: Vec<_> = changes
        .displaced
        .iter()
        .filter_map(|record| buffer.place(record))
        .collect();
    displaced.sort_unstable();
    for same in displaced.chunk_by(|a, b| a.0 == b.0) {
        deletions.add(
            &draft.files[same[0].0],
            same.iter().map(|(_, position)| *position),
        );
    }
    Ok(())
}
