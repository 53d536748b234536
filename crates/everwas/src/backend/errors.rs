//! The errors that both back ends give, in the same words.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_table::Store;

use super::scopes::MAX_SCOPES;
use crate::attempt::batches::BatchFiles;
use crate::attempt::context::RunContext;
use crate::schema::bound::BoundModel;
use crate::words::{counted, listed};

/// The error for rows of `files` in which the ingest `column` is NULL.
pub(super) fn no_batch(context: &RunContext<'_>, column: usize, files: Option<&[usize]>) -> Error {
    let place = match files {
        Some([file]) => format!(" of `{}`", context.files()[*file].name),
        _ => String::new(),
    };
    Error::input(format!(
        "the ingest column `{}` is NULL in some rows{place}",
        context.bound.data.field(column).name()
    ))
    .with_hint(
        "every row must belong to a batch; for `_file_time`, the file's name needs a date such as \
         2024-03-01",
    )
}

/// Fails if the query's number of `rows` for a batch does not fit what discovery counted.
pub(super) fn check_rows(
    context: &RunContext<'_>,
    batch_files: &BatchFiles,
    time: Time,
    rows: u64,
) -> Result<()> {
    let counted = batch_files.rows(time);
    let fits = match context.driver() {
        Some(driver) => !driver.keeps_rows || rows >= counted,
        None => rows == counted,
    };
    if context.bound.ingest.is_none() || fits {
        return Ok(());
    }
    Err(changed_while_read(time, counted, rows))
}

/// The error for a batch that had one number of rows, and then another.
pub(crate) fn changed_while_read(time: Time, first: u64, then: u64) -> Error {
    Error::input(format!(
        "the batch of {time} had {first} rows, and then {then} when read again"
    ))
    .with_hint(
        "run again when the source is at rest, and keep the clock and random values out of the \
         query",
    )
}

/// The error for `count` cases of different rows that share `what`.
pub(super) fn conflict(
    context: &RunContext<'_>,
    place: &str,
    what: &str,
    count: usize,
    mut examples: Vec<String>,
) -> Error {
    examples.sort();
    examples.truncate(5);
    let count = counted(count as u64, "case");
    let examples = listed(examples);
    let error = Error::input(format!(
        "{place} has different rows with the same {what} ({count}), such as {examples}"
    ));
    let key = context.model.kind.key();
    error.with_hint(if key.is_some_and(|key| key.dedupe_by.is_some()) {
        "they tie on `dedupe_by`; make it an expression that tells them apart"
    } else {
        "fix the source or the `unique_key`, or add `dedupe_by EXPR` so that the row with the \
         greatest value wins"
    })
}

/// What the rows of a [`conflict`] in an upsert share.
pub(super) fn same_rank(bound: &BoundModel) -> &'static str {
    if bound.sequence.is_empty() {
        "key"
    } else {
        "key and sequence"
    }
}

/// The error for `count` cases of different events that have one key, place in the order, and rank.
pub(super) fn tied_events(context: &RunContext<'_>, count: usize, examples: Vec<String>) -> Error {
    let what = if context.bound.sequence.is_empty() {
        "key and time"
    } else {
        "key and sequence"
    };
    conflict(context, "the query", what, count, examples)
}

/// Fails if a restatement would drop the events of these times, unless the user allows that.
pub(super) fn check_not_purged(context: &RunContext<'_>, times: &BTreeSet<Time>) -> Result<()> {
    if times.is_empty() || context.options.allow_missing {
        return Ok(());
    }
    Err(Error::refused(format!(
        "cannot restate: the source has lost events of {}",
        listed(times)
    ))
    .with_hint(
        "put them back, restate from a later time, or pass `--allow-missing` to go on without them",
    ))
}

/// The error for `count` events that may be corrections or not. The first has this key and time.
pub(super) fn doubted_corrections(
    context: &RunContext<'_>,
    count: u64,
    key: &str,
    time: Time,
) -> Error {
    Error::refused(format!(
        "the query gives other values for {} that the table has, such as that of {key} at {time}, \
         and the cause may be an edit or a lookup rather than a correction",
        counted(count, "event"),
    ))
    .with_hint(format!(
        "put the query back, pass `--force` to take them for corrections, or run `{}`",
        context.restate_command(time, false)
    ))
}

/// The error for a batch that has more scopes than a table keeps windows for.
pub(super) fn too_many_scopes() -> Error {
    Error::input(format!(
        "`scope_by` has over {MAX_SCOPES} values in one batch"
    ))
    .with_hint("it should name who delivers, such as a store, and not what a row is about")
}

/// The error for a key that the query of a history gives twice at `time`.
pub(super) fn two_rows_at_once(key: &str, time: Time) -> Error {
    Error::input(format!("the query gives two rows for key {key} at {time}")).with_hint(
        "make the `unique_key` tell them apart, or look for a join that matches several rows",
    )
}

pub(super) fn two_open_versions(key: &str) -> Error {
    Error::table(format!("the table has two open versions of key {key}"))
        .with_hint("another program must have written one; remove it with that program")
}

pub(super) fn lacks_versions(store: &Store) -> Error {
    Error::table(format!(
        "`{store}` does not have the closed versions that its journal lists"
    ))
    .with_hint("another program must have changed them; restate from the table's first batch")
}

/// The error for a source in which the ingest column has too many values to keep track of.
pub(super) fn too_many_batches(limit: usize) -> Error {
    Error::input(format!(
        "the ingest column has over {limit} values in the source's files"
    ))
    .with_hint("it should hold the time of a whole delivery, not of each row")
}
