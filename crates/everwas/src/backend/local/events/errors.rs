//! What stops a run of a change feed.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;

use super::buffer::{EventBuffer, EventRecord};
use crate::attempt::context::RunContext;
use crate::backend::errors::conflict;
use crate::words::{counted, listed};

/// The error for different events that have one key, time and rank.
pub(super) fn tie_error(
    context: &RunContext<'_>,
    buffer: &EventBuffer,
    ties: &[&EventRecord],
) -> Result<Error> {
    let mut examples = Vec::new();
    for tie in ties.iter().take(1000) {
        let key = context
            .bound
            .key_text(buffer.chunk_of(tie), tie.row as usize)?;
        examples.push(format!("{key} at {}", tie.time));
    }
    Ok(conflict(
        context,
        "the query",
        "key and time",
        ties.len(),
        examples,
    ))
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

/// Fails if there are any `doubted` corrections, unless the user forces them.
pub(super) fn check_corrections(
    context: &RunContext<'_>,
    buffer: &EventBuffer,
    doubted: &[&EventRecord],
) -> Result<()> {
    let Some(first) = doubted
        .iter()
        .min_by_key(|record| record.time)
        .filter(|_| !context.options.force)
    else {
        return Ok(());
    };
    let key = context
        .bound
        .key_text(buffer.chunk_of(first), first.row as usize)?;
    Err(Error::refused(format!(
        "the query gives other values for {} that the table has, such as that of {key} at {}, and \
         the cause may be an edit or a lookup rather than a correction",
        counted(doubted.len() as u64, "event"),
        first.time
    ))
    .with_hint(format!(
        "put the query back, pass `--force` to take them for corrections, or run `{}`",
        context.restate_command(first.time, false)
    )))
}
