//! The guard against times in the future. A batch with a mistyped year would be the newest for
//! good, and a row with one would hide every later change of its key.

use arrow::datatypes::FieldRef;
use everwas_core::error::{Error, Result};
use everwas_rules::guards::horizon;

use everwas_table::{DataFile, Draft, Role};

use super::samples::{Samples, is_from};
use super::{count_rows, files_of, hint, judges, refusal};
use crate::backend::cuts::Cuts;
use crate::backend::files::files_since;
use crate::kinds::work::Work;
use crate::words::counted;

const FAULT: &str = "lies in the future, over two days after both the clock and the execution time";

/// Refuses a batch whose time lies in the future.
pub(in crate::kinds) fn check_batches(work: Work<'_>) -> Result<()> {
    let horizon = horizon(work.context.clock, work.context.now);
    let mut times = work.plan.apply.iter().copied();
    match times.find(|time| *time > horizon && judges(work, *time)) {
        Some(time) => Err(refusal(work, time, FAULT, None)),
        None => Ok(()),
    }
}

/// Refuses a draft of a history that has gained rows whose own time lies in the future.
pub(in crate::kinds) fn check_rows(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let bound = work.context.bound;
    match bound.row_time {
        Some(column) => check_column(work, &bound.data.fields()[column], |_| true, draft),
        None => Ok(()),
    }
}

/// Refuses a draft of a change feed that has gained deletes in the future. They store no row, so
/// their time is only in the version that they close.
pub(in crate::kinds) fn check_deletes(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let is_ended = |file: &DataFile| file.role() == Some(Role::Ended);
    check_column(work, &work.context.bound.history()?.to, is_ended, draft)
}

fn check_column(
    work: Work<'_>,
    column: &FieldRef,
    is_chosen: impl Fn(&DataFile) -> bool,
    draft: &Draft<'_>,
) -> Result<()> {
    let context = work.context;
    if context.options.force {
        return Ok(());
    }
    // A batch that was forced through takes its rows with it.
    let latest = work
        .plan
        .apply
        .last()
        .map_or(context.now, |last| context.now.max(*last));
    let future = horizon(context.clock, latest).plus_micros(1);
    let may_reach =
        |file: &&DataFile| is_chosen(file) && *file.time_range(column.name()).end() >= future;
    let mut files = files_since(&draft.base.files, draft);
    files.retain(may_reach);
    if files.is_empty() {
        return Ok(());
    }

    // Rows that were forced through are written again when they close, so only a gain counts.
    let cuts = Cuts::new(column, [future]);
    let in_future = |files: &[DataFile]| -> Result<u64> {
        let counts = count_rows(work, &cuts, draft, files.iter().filter(may_reach))?;
        Ok(counts.get(&future).copied().unwrap_or(0))
    };
    let gained = in_future(&draft.files)?.saturating_sub(in_future(&draft.base.files)?);
    if gained == 0 {
        return Ok(());
    }
    let samples = Samples {
        context,
        draft,
        files,
    };
    Err(future_rows(
        work,
        &samples,
        &is_from(column, future),
        gained,
    ))
}

fn future_rows(work: Work<'_>, samples: &Samples<'_>, condition: &str, rows: u64) -> Error {
    let bound = work.context.bound;
    let field = |column: usize| &bound.data.fields()[column];
    let batch = bound
        .ingest
        .and_then(|column| samples.earliest(field(column), condition));
    let place = match batch {
        Some(time) => work.context.batch_name(time) + &files_of(work, &[time]),
        None => format!("the query{}", files_of(work, &work.plan.apply)),
    };
    let name = bound.row_time.map_or("", |column| field(column).name());
    let keys = counted(rows, "key") + &samples.keys(condition);
    Error::refused(format!("in {place}, `{name}` {FAULT}, for {keys}")).with_hint(hint(
        "correct that time, take the file out of the source, or filter those rows out in the query",
        None,
    ))
}
