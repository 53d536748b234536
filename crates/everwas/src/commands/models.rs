//! How commands go about one model, or about each in turn.

use everwas_core::error::Result;
use everwas_sql::Catalog;
use tracing::info_span;

use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, RunReport, Status};

/// Does `work` on one of several models. A failure goes into the report, so that others can go on.
pub(super) fn report_on(
    model: &ProjectModel,
    work: impl FnOnce() -> Result<ModelReport>,
) -> ModelReport {
    let _span = model_span(model).entered();
    model
        .sound()
        .and_then(|_| work())
        .unwrap_or_else(|error| ModelReport::failed(model, error))
}

pub(super) fn model_span(model: &ProjectModel) -> tracing::Span {
    info_span!("model", name = ?model.definition.name.to_string())
}

/// Does `work` on each of the chosen models that has a table.
pub(super) fn each_table(
    project: &Project,
    options: &RunOptions,
    work: fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport>,
) -> Result<RunReport> {
    let models = project.in_order(&options.models)?;
    project.require_models()?;
    engine::with(project, options, &|_| {}, |engine| {
        let mut reports = Vec::new();
        for model in models {
            let report = report_on(model, || {
                if !options.models.is_empty() {
                    // A model that was asked for by name must have a table.
                    engine.stored_table(model)?;
                } else if !engine.has_table(model)? {
                    return Ok(ModelReport::new(model, Status::Skipped));
                }
                work(engine, model)
            });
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
    if report.status == Status::Changed {
        for reader in project.downstream(&model.definition.name)? {
            if reader.definition.kind.has_table() {
                report.stale.push(reader.definition.name.to_string());
            }
        }
    }
    Ok(report)
}
