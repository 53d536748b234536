//! Keeps runs from changing what `import` brought. The journal does not reach into it, so nothing
//! could put it back.

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_table::Contents;

use super::plan::BatchPlan;
use crate::attempt::context::RunContext;

/// Fails if taking back the batches from `from` on would take back some of an imported history.
pub(crate) fn check_rewind(
    context: &RunContext<'_>,
    contents: &Contents,
    from: Time,
) -> Result<()> {
    let Some(until) = contents.imported_until.filter(|until| from <= *until) else {
        return Ok(());
    };
    let name = &context.model.name;
    Err(Error::refused(format!(
        "the history of `{name}` up to {until} was imported, so it cannot be restated"
    ))
    .with_hint("restate from a later time, or `everwas undo` back to before the import"))
}

/// The columns that the old table lacked, which are new to the first snapshot after the import.
pub(crate) fn new_columns(
    context: &RunContext<'_>,
    plan: &BatchPlan,
    contents: &Contents,
) -> Vec<String> {
    let Some(until) = contents.imported_until else {
        return Vec::new();
    };
    let is_next = contents
        .batches
        .keys()
        .all(|time| *time <= until || plan.redo.contains(time));
    let is_unfilled = |name: &&String| {
        context.bound.given.index_of(name).is_ok() && !contents.filled_columns.contains_key(*name)
    };
    contents
        .unimported_columns
        .iter()
        .filter(|_| is_next && !plan.apply.is_empty())
        .filter(is_unfilled)
        .cloned()
        .collect()
}
