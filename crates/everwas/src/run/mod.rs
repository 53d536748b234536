//! One model's run, from its query to its commit.
//!
//! [`run_model`] loads the table, works out which [`intervals`] are due, and plans the [`query`].
//! Then [`draft`] takes the steps that change the table, in order, and the result is committed.

mod audits;
pub(crate) mod auto_compaction;
mod draft;
mod features;
mod intervals;
pub(crate) mod invariants;
mod key_widening;
mod lifetime;
mod old_names;
pub(crate) mod query;
mod sources;
mod to_text;

use everwas_core::error::Result;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::Interval;
use everwas_rules::time::{DAY, Time};
use everwas_table::{CommitError, Table};

use self::draft::{Drafted, Run};
use crate::attempt::restart::retry;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::report::ModelReport;
use crate::schema::frozen;

/// Applies what is waiting or, with `restate_from`, everything from that time on.
pub(crate) fn run_model(
    engine: &Engine<'_>,
    model: &ProjectModel,
    restate_from: Option<Time>,
) -> Result<ModelReport> {
    let reads_intervals = engine.project.reads_intervals(model)?;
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
        run_on(engine, model, table, reads_intervals, restate_from)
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

/// Runs the model on one version of its table.
fn run_on(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    reads_intervals: bool,
    restate_from: Option<Time>,
) -> Result<ModelReport, CommitError> {
    frozen::check_for_run(&model.definition, table)?;
    let mut warnings = Vec::new();
    warnings.extend(invariants::check_foreign_changes(
        &engine.session,
        model,
        table,
        restate_from.is_some(),
    )?);

    let mut due = None;
    let mut first_interval = None;
    let mut end = None;
    if reads_intervals {
        let found = intervals::due(engine, model, table, restate_from, &mut warnings)?;
        if found.queries.is_empty() && table.state.contents.frozen.is_some() {
            return Ok(ModelReport::unchanged(model, warnings));
        }
        // With nothing due yet, the table is still made, so that other models can read it.
        let nothing = Interval {
            start: engine.now,
            end: engine.now,
        };
        first_interval = Some(found.queries.first().copied().unwrap_or(nothing));
        due = Some(found);
    } else {
        end = lifetime::reached_end(model, engine.now)?;
        if end.is_some() && end <= table.state.contents.ended && restate_from.is_none() {
            return Ok(ModelReport::unchanged(model, warnings));
        }
    }
    let query = query::plan(engine, model, table, first_interval)?;

    let run = Run {
        engine,
        model,
        table,
        query: &query,
        due: due.as_ref(),
        restate_from,
    };
    let Drafted {
        mut draft,
        mut report,
        warnings: own_warnings,
        mut note,
    } = retry(|strategy| run.attempt(strategy))?;
    // Only now has the query read its files, which may have added to its warnings.
    report.warn(
        warnings
            .into_iter()
            .chain(query.warnings())
            .chain(own_warnings),
    );
    if end > draft.state.contents.ended {
        draft.state.contents.ended = end;
        note.get_or_insert_default();
    }
    if let Some(note) = note {
        engine.commit(model, draft, note, &mut report)?;
    }
    Ok(report)
}
