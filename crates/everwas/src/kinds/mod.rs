//! What each kind of model does with its batches. Each has a file, but a partition is applied as an
//! upsert, and events are all the back end's work.
//!
//! A kind decides what to take out and what to load, and gives its own guards and warnings. It
//! touches no row itself: for that it calls the [`Backend`], so it runs alike on this machine and
//! on Spark.

mod append;
mod full;
mod remove;
mod snapshots;
mod time_range;
mod upsert;
mod window;
mod work;

use everwas_core::error::{Error, Result};
use everwas_rules::guards;
use everwas_rules::model::{Delivery, Kind};
use everwas_table::Draft;

use self::work::Work;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;
use crate::discovery::plan::BatchPlan;
use crate::report::Counts;
use crate::words::{counted, listed};

/// Takes back and applies the batches that `plan` names.
pub(crate) fn apply(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let source = BatchSource {
        context,
        batch_files: &plan.batch_files,
        forgotten: draft.base.state.forgotten.as_ref(),
    };
    let work = Work {
        backend,
        context,
        source,
        plan,
    };
    let outcome = match &context.model.kind {
        Kind::View => return Err(Error::internal("a view has no table to change").into()),
        Kind::Full => full::apply(work, draft)?,
        Kind::Append => append::apply(work, draft)?,
        Kind::Upsert(_) | Kind::Partition(_) => upsert::apply(work, draft)?,
        Kind::Window { rules, .. } => window::apply(work, *rules, draft)?,
        Kind::TimeRange {
            time_column,
            format,
        } => time_range::apply(work, time_column, format, draft)?,
        Kind::History(history) => match &history.delivery {
            Delivery::Snapshots(rules) => snapshots::apply(work, *rules, draft)?,
            // Events need no plan: each is put in its place by its own time.
            Delivery::Events { .. } => backend.apply_events(source, &plan.feed, draft)?,
        },
    };
    // A history guards its open keys instead.
    if context.model.kind.history().is_none() {
        guard_removed_rows(work, outcome.total())?;
    }
    Ok(outcome)
}

/// Refuses batches that remove far more rows than they add.
fn guard_removed_rows(
    Work { context, plan, .. }: Work<'_>,
    Counts { added, removed, .. }: Counts,
) -> Result<()> {
    let is_guarded = context.model.ingest_column.is_some() && !context.options.force;
    if !is_guarded || !guards::removes_too_many(added, removed) {
        return Ok(());
    }
    let removed = counted(removed, "row");
    let batches = if plan.apply.is_empty() {
        String::new()
    } else {
        format!(", for the batches of {}", listed(&plan.apply))
    };
    Err(Error::refused(format!(
        "the run would remove {removed} and add only {added}{batches}"
    ))
    .with_hint("if the delivery is complete, pass `--force`"))
}
