//! One model's run, from its query to its commit.
//!
//! [`run_model`] loads the table. [`on_table`] works out which [`intervals`] are due, and plans the
//! [`query`]. Then [`draft`] takes the steps that change the table, in order, and the result is
//! committed.

pub(crate) mod audits;
pub(crate) mod auto_compaction;
mod draft;
mod features;
mod intervals;
pub(crate) mod invariants;
mod key_widening;
mod lifetime;
mod old_names;
pub(crate) mod on_table;
pub(crate) mod query;
mod sources;
mod to_text;

use everwas_core::error::Result;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::Interval;
use everwas_rules::time::{DAY, Time};

use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::report::ModelReport;

/// Applies what is waiting or, with `restate_from`, everything from that time on.
pub(crate) fn run_model(
    engine: &Engine<'_>,
    model: &ProjectModel,
    restate_from: Option<Time>,
) -> Result<ModelReport> {
    // This refuses `@start_` and `@end_` macros where they have no value, in a view too.
    engine.project.reads_intervals(model)?;
    engine.project.require_sources_outside_tables(model)?;
    for call in &model.definition.audits {
        engine.project.find_audit(model, call)?;
    }
    if !model.definition.kind.has_table() {
        return run_view(engine, model);
    }

    // A run whose name in the catalog is taken does not start. One that is cut off before it has
    // entered its table there leaves that to the next.
    let location = engine.store(model)?.location;
    let catalog_name = engine
        .backend
        .unregistered_name(&model.definition.name, &location)?;
    let mut report = engine.on_newest(model, |table| {
        on_table::run(engine, model, table, restate_from)
    })?;
    if let Some(name) = catalog_name
        && let Err(error) = engine.backend.register(&name, &location)
    {
        let message =
            format!("the table is up to date, but is not in the catalog as `{name}`: {error}");
        report.warn([Warning::new(WarningCode::NotInCatalog, message)]);
    }
    Ok(report)
}

/// A view stores nothing, so it is only planned and audited.
fn run_view(engine: &Engine<'_>, model: &ProjectModel) -> Result<ModelReport> {
    // An embedded model may need a range, and any will do to show that it can be planned.
    let interval = model
        .definition
        .is_embedded()
        .then(|| yesterday(engine.now));
    let session = engine.session_for(interval);
    let mut warnings = session.plan_model(model, None)?.warnings();
    warnings.extend(audits::run(engine.project, model, &session, None)?);
    Ok(ModelReport::unchanged(model, warnings))
}

/// The last whole day before `now`.
pub(crate) fn yesterday(now: Time) -> Interval {
    let end = now.start_of_day();
    Interval {
        start: end.plus_micros(-DAY),
        end,
    }
}
