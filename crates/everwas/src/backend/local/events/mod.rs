//! Applies change events, for `SCD_TYPE_2_BY_EVENT`.
//!
//! Every event ever seen is either a version in the table or an entry in the journal. So a key's
//! history can be worked out again at any time, and events may come in any order. [`seen`] says
//! which rows of the source are new. Then, for each hash partition of the keys:
//!
//! 1. [`gather`] buffers the new events and, for their keys, the stored ones that they can affect.
//! 2. [`rivals`] picks one event for each key and place in the order, [`truncates`] puts those among
//!    them, and [`fill`] gives them the values that are "as before". [`imported`] keeps all that from
//!    reaching into an imported history.
//! 3. [`changes`] folds each key's events into versions, and compares those with the stored ones.
//! 4. [`writer`] writes what differs.
//!
//! Where a version has other values than its event had, the event is in the journal as well.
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
mod fill;
mod gather;
mod imported;
mod rivals;
mod seen;
mod truncates;
mod writer;

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_core::warning::WarningCode;
use everwas_rules::time::{DAY, Time};
use everwas_table::journal::Action;
use everwas_table::{Deletions, Draft, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::buffer::{EventBuffer, EventOrigin, EventRecord};
use self::changes::Decider;
use self::errors::{check_corrections, tie_error};
use self::seen::Arrivals;
use self::truncates::Truncates;
use self::writer::EventWriter;
use super::batches::BatchReader;
use super::dedupe::Ranks;
use super::differences::{self, Differ};
use super::partitioned::PartitionedInput;
use crate::attempt::batches::{BatchSource, FeedPlan};
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::check_not_purged;
use crate::backend::feeds::{self, FeedRules};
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

/// What the hash partitions so far have done.
#[derive(Default)]
struct Tally {
    counts: Counts,
    null_keys: u64,
    future_rows: u64,
    contradicting: u64,
    /// The times of the new truncates.
    truncates: BTreeSet<Time>,
}

/// Applies the events that `reader` gives.
fn apply_rows(
    source: BatchSource<'_>,
    reader: &BatchReader<'_>,
    feed: &FeedPlan,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let context = source.context;
    let rules = FeedRules::new(feed, &draft.state.contents);
    // Each new event tends to bring one stored version with it.
    let per_event = context.bound.row_length() + buffer::BYTES_PER_EVENT as u64;
    let partitions =
        context.partitions(source.largest(&[context.now]).saturating_mul(2 * per_event));
    let input = PartitionedInput::new(reader, partitions)?;
    let sink = context.sink(draft);
    let diff = differences::of_run(context, draft)?;
    let pass = Pass {
        differ: (diff.as_ref()).map(|diff| Differ::new(diff, draft, context.budget)),
        context,
        feed,
        rules,
        draft,
        sink: &sink,
        deletions: Deletions::default(),
        tally: Mutex::default(),
    };
    for partition in HashPartition::all(partitions) {
        let new = input.gather(0, partition, 0, buffer::BYTES_PER_EVENT)?;
        let truncates = new_truncates(reader, rules)?;
        let buffer = gather::gather(context, draft, rules, partition, &new, &truncates)?;
        pass.apply(&buffer, partition)?;
    }

    let Pass {
        deletions,
        tally,
        differ,
        ..
    } = pass;
    let (effect, known) = differ.map(Differ::finish).transpose()?.unwrap_or_default();
    let tally = tally.into_inner();
    context.warn_of_null_keys(tally.null_keys);
    feeds::warn_of_future(context, tally.future_rows);
    context.warn_of_rows(
        WarningCode::BeforeImport,
        tally.contradicting,
        "left out, as the imported history says otherwise and has a change of that key no earlier",
    );
    let mut written = sink.finish()?;
    written += known;
    if let Some(from) = feed.restate_from {
        draft.cut_journal(from);
    }
    draft.state.contents.feed.truncates.extend(tally.truncates);
    draft.apply(deletions, written)?;
    let batches = reader.finish(source.batch_files)?;
    Ok(Outcome {
        effect,
        ..Outcome::new(batches, [tally.counts])
    })
}

/// The truncates that `reader` has met, with no values but those that put them in order. An
/// imported history has already been through those of its time.
fn new_truncates(reader: &BatchReader<'_>, rules: FeedRules) -> Result<Vec<RecordBatch>> {
    let bound = reader.context.bound;
    let kept = Schema::new(bound.order_columns());
    let bare = |chunk: &RecordBatch| {
        bound.require_row_times(chunk)?;
        bound.require_sequence(chunk)?;
        let times = gather::event_times(bound, chunk)?;
        let is_later = |row: usize| Some(Time::from_micros(times[row])) > rules.imported_until;
        rows::only(&rows::filter(chunk, is_later)?, &kept, &bound.data)
    };
    reader.truncates.lock().iter().map(bare).collect()
}

/// One pass over the new events.
struct Pass<'a> {
    context: &'a RunContext<'a>,
    feed: &'a FeedPlan,
    rules: FeedRules,
    draft: &'a Draft<'a>,
    sink: &'a Sink<'a>,
    differ: Option<Differ<'a>>,
    deletions: Deletions,
    tally: Mutex<Tally>,
}

impl Pass<'_> {
    /// Applies the events of one hash partition.
    fn apply(&self, buffer: &EventBuffer, partition: HashPartition) -> Result<()> {
        let context = self.context;
        let bound = context.bound;
        let truncates = Truncates::settle(&buffer.truncates, self.rules.restated_from);
        let decider = Decider {
            bound,
            columns: bound.history()?,
            rules: self.rules,
            buffer,
            ranks: &Ranks::new(bound, &buffer.chunks)?,
            truncates: &truncates,
        };
        let writer = EventWriter {
            bound,
            buffer,
            sink: self.sink,
        };
        // The record of rows tells a purge from a query that now leaves an event out, if it is
        // complete.
        let check_kept = |times: &[Time]| {
            if self.draft.state.contents.has_seen_all {
                return Ok(());
            }
            check_not_purged(context, &times.iter().copied().collect())
        };
        if partition.number == 0 {
            check_kept(&truncates.unreplaced)?;
            let fresh = truncates.fresh.iter();
            writer.note(
                &fresh
                    .clone()
                    .map(|it| (*it, Action::Truncate))
                    .collect::<Vec<_>>(),
            )?;
            self.tally.lock().truncates.extend(fresh.map(|it| it.time));
        }

        let ties = Mutex::new(Vec::new());
        let corrections = Mutex::new(Vec::new());
        buffer.portions().into_par_iter().try_for_each(|records| {
            let (changes, versions) = decider.decide(records)?;
            let is_future = |it: &&EventRecord| {
                it.origin == EventOrigin::New && it.time > context.now.plus_micros(DAY)
            };
            let mut tally = self.tally.lock();
            tally.future_rows += records.iter().filter(is_future).count() as u64;
            tally.contradicting += changes.contradicting;
            tally.counts += changes.counts;
            drop(tally);
            ties.lock().extend(&changes.ties);
            if let Some(before) = self.feed.doubts_before {
                let doubted = changes.corrections.iter().filter(|new| new.time < before);
                corrections.lock().extend(doubted);
            }
            check_kept(&changes.unreplaced)?;
            let came = writer.store(&versions)?;
            if let Some(differ) = &self.differ {
                let places = changes.displaced.iter().map(|it| (it.chunk, it.row));
                differ.compare([&[rows::pick(&buffer.chunks, &bound.table, places)?], &came])?;
            }
            writer.note(&changes.noted)?;
            writer.delete(&changes.displaced, self.draft, &self.deletions);
            Ok::<_, Error>(())
        })?;
        self.tally.lock().null_keys += buffer.null_keys;
        let ties: Vec<&EventRecord> = ties.into_inner();
        if !ties.is_empty() {
            return Err(tie_error(context, buffer, &ties)?);
        }
        check_corrections(context, buffer, &corrections.into_inner())
    }
}
