//! What each kind of model does with its batches. Each has a file, but events are all the back
//! end's work.
//!
//! A kind decides what to take out and what to load, and calls its [`guards`]. It
//! touches no row itself: for that it calls the [`Backend`], so it runs alike on this machine and
//! on Spark.

mod append;
mod full;
mod guards;
mod partition;
mod remove;
mod snapshots;
mod time_range;
mod timeline;
mod upsert;
pub(crate) mod window;
mod work;

use everwas_core::error::Error;
use everwas_rules::model::{Delivery, Kind};
use everwas_table::Draft;

use self::work::Work;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;
use crate::discovery::plan::BatchPlan;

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
    guards::future::check_batches(work)?;
    let outcome = match &context.model.kind {
        Kind::View => return Err(Error::internal("a view has no table to change").into()),
        Kind::Full => full::apply(work, draft)?,
        Kind::Append => append::apply(work, draft)?,
        Kind::Upsert(_) => upsert::apply(work, draft)?,
        Kind::Partition(_) => partition::apply(work, draft)?,
        Kind::Window { rules, .. } => window::apply(work, *rules, draft)?,
        Kind::TimeRange {
            time_column,
            format,
        } => time_range::apply(work, time_column, format, draft)?,
        Kind::History(history) => match &history.delivery {
            Delivery::Snapshots(rules) => snapshots::apply(work, *rules, draft)?,
            // Events need no plan: each is put in its place by its own time.
            Delivery::Events(_) => backend.apply_events(source, &plan.feed, draft)?,
            Delivery::Timeline => timeline::apply(work, draft)?,
        },
    };
    match context
        .model
        .kind
        .history()
        .map(|history| &history.delivery)
    {
        Some(Delivery::Snapshots(_)) => {
            guards::future::check_rows(work, draft)?;
            guards::future::check_deletes(work, draft)?;
        }
        Some(Delivery::Events(_)) => {
            guards::future::check_rows(work, draft)?;
            guards::future::check_events(work, draft)?;
            guards::feed::check_deletes(work, draft)?;
        }
        // Its rows have passed the guards of the histories that it reads.
        Some(Delivery::Timeline) => {}
        None if plan.redo.is_empty() => {}
        None => guards::check_repair(work, outcome.total())?,
    }
    Ok(outcome)
}
