//! Keeps runs from changing what `import` brought. The journal does not reach into it, so nothing
//! could put it back.

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_table::Contents;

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
