//! Why a run starts again, and what it then does differently.
//!
//! A run starts on the fastest path, which assumes unique keys, values that fit their columns, and
//! enough memory. When one of these fails, it drops its draft and starts again with a [`Strategy`]
//! for that. So the usual run pays nothing for the unusual one.

use std::fmt;

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::types::sql_name;
use tracing::info_span;

use super::budget::MAX_PARTITIONS;
use crate::schema::columns::Misfit;
use crate::schema::widen::Widening;

/// The result of a step that may restart the run.
pub(crate) type AttemptResult<T> = Result<T, AttemptError>;

/// Why an attempt ended early. It does not convert to [`Error`], so only [`retry`] can take it in,
/// and a restart never reaches a user.
#[derive(Debug)]
pub(crate) enum AttemptError {
    Restart(RestartReason),
    Failed(Error),
}

/// The assumption of the fast path that did not hold.
#[derive(Clone, Debug)]
pub(crate) enum RestartReason {
    /// A batch has several rows for one key.
    DuplicateKeys,
    /// A column's values need a wider type.
    Outgrown(Widening),
    /// The keys were split into this many hash partitions, and one did not fit in memory.
    Memory(u32),
    /// Some rows of the driving source cannot be read, though the query may leave those out.
    UnreadableSource,
    /// The line cache has few of the source's lines, or cannot be read.
    UselessLines,
}

/// What earlier attempts have taught a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Strategy {
    /// Gather each batch and settle its duplicates before applying it.
    pub dedupe: bool,
    /// The columns to widen before any row is read.
    pub widenings: Vec<Widening>,
    /// The least number of hash partitions.
    pub partitions: u32,
    /// Know batches and events by the query's result, rather than by its driving source.
    pub by_result: bool,
    /// Drop the line cache, and parse every line.
    pub drops_lines: bool,
}

/// Calls `attempt` until it ends without a restart.
pub(crate) fn retry<T>(attempt: impl Fn(&Strategy) -> AttemptResult<T>) -> Result<T> {
    let mut strategy = Strategy::default();
    let mut number = 1;
    loop {
        match info_span!("attempt", number).in_scope(|| attempt(&strategy)) {
            Ok(done) => return Ok(done),
            Err(AttemptError::Failed(error)) => return Err(error),
            Err(AttemptError::Restart(reason)) => {
                tracing::info!(reason = ?reason.to_string(), "restart");
                strategy.adapt(reason)?;
            }
        }
        number += 1;
    }
}

impl Strategy {
    /// Fails if there is nothing left to try.
    fn adapt(&mut self, reason: RestartReason) -> Result<()> {
        match reason {
            RestartReason::DuplicateKeys if !self.dedupe => self.dedupe = true,
            RestartReason::UnreadableSource if !self.by_result => self.by_result = true,
            RestartReason::UselessLines if !self.drops_lines => self.drops_lines = true,
            RestartReason::Outgrown(widening) if !self.widenings.contains(&widening) => {
                self.widenings.push(widening);
            }
            RestartReason::Memory(partitions) if partitions < MAX_PARTITIONS => {
                self.partitions = (partitions * 4).min(MAX_PARTITIONS);
            }
            RestartReason::Memory(_) => {
                return Err(Error::input(
                    "the run does not fit in the memory limit, even a few keys at a time",
                )
                .with_hint(
                    "raise `--memory-limit`, and check that the `unique_key` tells the rows apart",
                )
                .out_of_memory());
            }
            RestartReason::DuplicateKeys
            | RestartReason::Outgrown(_)
            | RestartReason::UnreadableSource
            | RestartReason::UselessLines => {
                return Err(Error::internal(format_args!(
                    "a run restarted twice because {reason}"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Display for RestartReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DuplicateKeys => f.write_str("a batch has duplicate keys"),
            Self::Outgrown(Widening { column, to, .. }) => {
                write!(f, "the column `{column}` needs the type {}", sql_name(to))
            }
            Self::UnreadableSource => {
                f.write_str("the driving source cannot be read apart from the query")
            }
            Self::UselessLines => f.write_str("the line cache is of no use"),
            Self::Memory(1) => f.write_str("the keys do not fit in memory"),
            Self::Memory(parts) => {
                write!(f, "the keys do not fit in memory, even in {parts} parts")
            }
        }
    }
}

impl AttemptError {
    /// What to do about an error in reading all the rows of the driving source. If the query reads
    /// the row at fault, the next attempt gives the error again.
    pub(crate) fn of_source_rows(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input | ErrorKind::Project => RestartReason::UnreadableSource.into(),
            _ => error.into(),
        }
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<RestartReason> for AttemptError {
    fn from(reason: RestartReason) -> Self {
        Self::Restart(reason)
    }
}

impl From<Misfit> for AttemptError {
    fn from(misfit: Misfit) -> Self {
        match misfit {
            Misfit::Outgrown(widening) => RestartReason::Outgrown(widening).into(),
            Misfit::Failed(error) => Self::Failed(error),
        }
    }
}
