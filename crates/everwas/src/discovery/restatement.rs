//! What stands in the way of a restatement.

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Model, Restatement};
use everwas_rules::time::Time;

use crate::attempt::context::RunContext;
use crate::words::listed;

/// Fails, with the reason, if this model cannot be restated.
pub(crate) fn check_restatable(model: &Model, reads_intervals: bool) -> Result<()> {
    let name = &model.name;
    let (reason, hint) = match model.kind.traits().restatement {
        _ if model.disable_restatement => (
            "it has `disable_restatement true`",
            "remove that option first",
        ),
        Restatement::ByTimeColumn => return Ok(()),
        _ if reads_intervals => (
            "its rows do not say which range of time they were read for",
            "take runs back with `everwas undo`",
        ),
        Restatement::ByIngestColumn if model.ingest_column.is_none() => (
            "without an `ingest_column`, its rows do not say which run wrote them",
            "take runs back with `everwas undo`",
        ),
        Restatement::ByBatch | Restatement::ByIngestColumn | Restatement::ByEventTime => {
            return Ok(());
        }
    };
    Err(Error::project(format!("`{name}` cannot be restated: {reason}")).with_hint(hint))
}

/// Fails if a restatement needs batches that the source has `lost`, unless the user allows that.
pub(super) fn check_not_lost(
    context: &RunContext<'_>,
    lost: impl Iterator<Item = Time>,
    from: Time,
) -> Result<()> {
    let lost = listed(lost);
    if lost.is_empty() || context.options.allow_missing {
        return Ok(());
    }
    let what = if context.model.ingest_column.is_some() {
        "some or all rows of the batches"
    } else {
        "the snapshots of the runs"
    };
    Err(Error::refused(format!(
        "cannot restate from {from}: the source has lost {what} of {lost}"
    ))
    .with_hint(
        "put them back, restate from a later time, or pass `--allow-missing` to go on with what \
         the source has now",
    ))
}
