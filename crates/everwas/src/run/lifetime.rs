//! What `start` and `end` mean to a model that reads no range of time.

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;

use crate::project::ProjectModel;

/// The model's `end`, if `now` has reached it. As in SQLMesh, the first run from then on is its
/// last.
///
/// Fails if the model cannot keep to its `start` or its `end`.
pub(super) fn reached_end(model: &ProjectModel, now: Time) -> Result<Option<Time>> {
    let definition = &model.definition;
    if let Some(at) = definition.own_start
        && let Some(start) = definition.schedule.start(now)
        && now < start
    {
        return Err(Error::project(format!(
            "`start` is {start}, which is after the execution time"
        ))
        .with_hint("remove it, or set `enabled false` until then")
        .at(&model.path, at));
    }
    let end = definition.schedule.end(now);
    // The last run would apply the batches and events from after the end too.
    if end != Time::MAX && definition.remembers_files() {
        return Err(Error::project(
            "`end` has no meaning for a model whose batches or events have their own times",
        )
        .with_hint("remove it, and leave the later rows out with a `WHERE`"));
    }
    Ok((end <= now).then_some(end))
}
