//! What stops a run of a change feed, with the keys of the events that are at fault.

use everwas_core::error::{Error, Result};

use super::buffer::{EventBuffer, EventRecord};
use crate::attempt::context::RunContext;
use crate::backend::errors::{doubted_corrections, tied_events};

/// The error for different events that have one key, place and rank.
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
    Ok(tied_events(context, ties.len(), examples))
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
    let count = doubted.len() as u64;
    Err(doubted_corrections(context, count, &key, first.time))
}
