//! The guard against times in the future. A batch with a mistyped year would be the newest for
//! good, and a row with one would hide every later change of its key.

use arrow::datatypes::{FieldRef, Schema};
use everwas_core::error::{Error, Result};
use everwas_rules::guards::horizon;
use everwas_rules::time::Time;
use everwas_table::{Contents, DataFile, Draft, Role};

use super::samples::{Samples, is_from};
use super::{count_rows, files_of, files_of_events, hint, judges, refusal};
use crate::backend::cuts::Cuts;
use crate::backend::files::files_since;
use crate::kinds::work::Work;
use crate::words::counted;

const FAULT: &str = "lies in the future, over two days after both the clock and the execution time";

const WAY_OUT: &str =
    "correct that time, take the file out of the source, or filter those rows out in the query";

/// Refuses a batch whose time lies in the future.
pub(in crate::kinds) fn check_batches(work: Work<'_>) -> Result<()> {
    let horizon = horizon(work.context.clock, work.context.now);
    let mut times = work.plan.apply.iter().copied();
    match times.find(|time| *time > horizon && judges(work, *time)) {
        Some(time) => Err(refusal(work, time, FAULT, None)),
        None => Ok(()),
    }
}

/// Refuses a draft of a history that has gained versions whose own time lies in the future.
pub(in crate::kinds) fn check_rows(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let bound = work.context.bound;
    match bound.row_time {
        Some(column) => check_column(work, &bound.data.fields()[column], |_| true, draft),
        None => Ok(()),
    }
}

/// Refuses a draft in which rows of `delete_when` have closed versions in the future.
pub(in crate::kinds) fn check_deletes(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let bound = work.context.bound;
    if bound.delete_when.is_none() || bound.row_time.is_none() {
        return Ok(());
    }
    let is_ended = |file: &DataFile| file.role() == Some(Role::Ended);
    check_column(work, &bound.history()?.to, is_ended, draft)
}

/// Refuses a draft whose chosen files have gained rows with a `column` in the future.
fn check_column(
    work: Work<'_>,
    column: &FieldRef,
    is_chosen: fn(&DataFile) -> bool,
    draft: &Draft<'_>,
) -> Result<()> {
    let context = work.context;
    if context.options.force {
        return Ok(());
    }
    // A batch that was forced through takes its rows with it.
    let latest = work.plan.apply.iter().copied().fold(context.now, Time::max);
    let future = horizon(context.clock, latest).plus_micros(1);
    let may_reach =
        |file: &&DataFile| is_chosen(file) && *file.time_range(column.name()).end() >= future;
    let mut files = files_since(&draft.base.files, draft);
    files.retain(may_reach);
    if files.is_empty() {
        return Ok(());
    }

    // Rows that were forced through are written again when they close, so only a gain counts.
    let in_future = |schema: &Schema, files: &[DataFile]| -> Result<u64> {
        // Before this run, the column may have been missing or of a narrower type.
        let stored = schema.fields().find(column.name());
        let Some((_, field)) = stored.filter(|(_, field)| field.data_type().is_temporal()) else {
            return Ok(0);
        };
        let cuts = Cuts::new(field, [future]);
        let counts = count_rows(work, &cuts, draft, files.iter().filter(may_reach))?;
        Ok(counts.get(&future).copied().unwrap_or(0))
    };
    let had = in_future(&draft.base.schema, &draft.base.files)?;
    let gained = in_future(&draft.schema, &draft.files)?.saturating_sub(had);
    if gained == 0 {
        return Ok(());
    }

    let samples = Samples {
        context,
        draft,
        files,
    };
    let is_future = is_from(column, future);
    // A closed version has the time of the batch that opened it.
    let is_own_time = context.bound.data.fields()[..].contains(column);
    let ingest = context.bound.ingest.filter(|_| is_own_time);
    let ingest = ingest.map(|at| &context.bound.data.fields()[at]);
    let place = match ingest.and_then(|ingest| samples.earliest(ingest, &is_future)) {
        Some(time) => context.batch_name(time) + &files_of(work, time),
        None => format!("the query{}", files_of_events(work, future..)),
    };
    let keys = counted(gained, "key") + &samples.keys(&is_future);
    let own_time = context
        .bound
        .data
        .field(context.bound.row_time.unwrap_or_default());
    let message = format!("in {place}, `{}` {FAULT}, for {keys}", own_time.name());
    Err(Error::refused(message).with_hint(hint(WAY_OUT, None)))
}

/// Refuses a feed's event in the future that holds no version, as a delete does. Such events are
/// in the journal.
pub(in crate::kinds) fn check_events(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let context = work.context;
    let last_event = |contents: &Contents| {
        let lasts = contents.journal.iter().map(|file| file.last);
        lasts.fold(horizon(context.clock, context.now), Time::max)
    };
    let last = last_event(&draft.state.contents);
    if context.options.force || last <= last_event(&draft.base.state.contents) {
        return Ok(());
    }
    let files = files_of_events(work, last..);
    let message = format!("in the query{files}, an event of {last} {FAULT}");
    Err(Error::refused(message).with_hint(hint(WAY_OUT, None)))
}
