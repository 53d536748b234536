//! How commands go about one model, or about each in turn.

use std::collections::BTreeSet;

use everwas_core::error::Result;
use everwas_sql::Catalog;
use tracing::info_span;

use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Progress, RunReport, Status};

/// Does `work` on one of several models. A failure goes into the report, so that others can go on.
fn report_on(model: &ProjectModel, work: impl FnOnce() -> Result<ModelReport>) -> ModelReport {
    let _span = model_span(model).entered();
    model
        .sound()
        .and_then(|_| work())
        .unwrap_or_else(|error| ModelReport::failed(model, error))
}

pub(super) fn model_span(model: &ProjectModel) -> tracing::Span {
    info_span!("model", name = ?model.definition.name.to_string())
}

/// Does `work` on each of `models` in turn. One that fails stops only those that read it.
pub(super) fn run_each(
    project: &Project,
    models: &[&ProjectModel],
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    work: impl Fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Sync,
) -> Result<RunReport> {
    let mut blocked = BTreeSet::new();
    in_turn(project, models, options, progress, |engine, model| {
        let name = &model.definition.name;
        if blocked.contains(name) {
            return Ok(ModelReport::new(model, Status::Skipped));
        }
        let report = report_on(model, || work(engine, model));
        if report.status == Status::Failed {
            let readers = project.downstream(name)?.into_iter();
            blocked.extend(readers.map(|it| it.definition.name.clone()));
        }
        Ok(report)
    })
}

/// Does `work` on each of the chosen models that has a table.
pub(super) fn each_table(
    project: &Project,
    options: &RunOptions,
    work: fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport>,
) -> Result<RunReport> {
    let models = project.in_order(&options.models)?;
    project.require_models()?;
    in_turn(project, &models, options, &|_| {}, |engine, model| {
        Ok(report_on(model, || {
            if !options.models.is_empty() {
                // A model that was asked for by name must have a table.
                engine.stored_table(model)?;
            } else if !engine.has_table(model)? {
                return Ok(ModelReport::new(model, Status::Skipped));
            }
            work(engine, model)
        }))
    })
}

/// Gathers the report of each of `models`, until one is interrupted.
fn in_turn(
    project: &Project,
    models: &[&ProjectModel],
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    mut report_of: impl FnMut(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Send,
) -> Result<RunReport> {
    engine::with(project, options, progress, |engine| {
        let mut reports = Vec::new();
        for model in models {
            let report = report_of(engine, model)?;
            progress(Progress::Finished(&report));
            let was_interrupted = report.was_interrupted();
            reports.push(report);
            if was_interrupted {
                break;
            }
        }
        Ok(RunReport {
            execution_time: engine.now,
            models: reports,
        })
    })
}

/// Does `work` on the table of one model, and reports the models that are stale after that.
pub(super) fn repair(
    project: &Project,
    model: &str,
    options: &RunOptions,
    work: impl FnOnce(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Send,
) -> Result<ModelReport> {
    let model = project.find_model(model)?.sound()?;
    let mut report = engine::with(project, options, &|_| {}, |engine| {
        let _span = model_span(model).entered();
        engine.stored_table(model)?;
        work(engine, model)
    })?;
    list_readers(project, model, &mut report)?;
    Ok(report)
}

/// If a repair has changed a model, lists the stored models that read it in its report.
pub(super) fn list_readers(
    project: &Project,
    model: &ProjectModel,
    report: &mut ModelReport,
) -> Result<()> {
    if report.status == Status::Changed {
        let readers = project.downstream(&model.definition.name)?.into_iter();
        let stored = readers.filter(|reader| reader.definition.kind.has_table());
        report.stale = stored.map(|it| it.definition.name.to_string()).collect();
    }
    Ok(())
}
