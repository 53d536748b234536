//! How commands go about one model, or about many.

use std::time::Instant;

use everwas_core::error::Result;
use everwas_sql::Catalog;

use super::schedule::{Needs, Work, model_span, side_by_side};
use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Progress, RunReport, Status};

/// Does `work` on each of `models`, after those that it reads. One that fails stops only its readers.
pub(super) fn run_each(
    project: &Project,
    models: &[&ProjectModel],
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    work: impl Fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Sync,
) -> Result<RunReport> {
    let started = Instant::now();
    engine::with(project, options, progress, |engine| {
        gather(engine, models, &Needs::of(engine, models), &work, started)
    })
}

/// Does `work` on each of the chosen models that has a table.
pub(super) fn each_table(
    project: &Project,
    options: &RunOptions,
    work: fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport>,
) -> Result<RunReport> {
    let started = Instant::now();
    let models = project.select(&options.models)?;
    project.require_models()?;
    let on_table = |engine: &Engine<'_>, model: &ProjectModel| {
        if project.is_named(&options.models, model) {
            // A model that was asked for by name must have a table.
            engine.stored_table(model)?;
        } else if !engine.has_table(model)? {
            return Ok(ModelReport::new(model, Status::Skipped));
        }
        work(engine, model)
    };
    let needs = vec![Needs::default(); models.len()];
    engine::with(project, options, &|_| {}, |engine| {
        gather(engine, &models, &needs, &on_table, started)
    })
}

fn gather(
    engine: &Engine<'_>,
    models: &[&ProjectModel],
    needs: &[Needs],
    work: Work<'_>,
    started: Instant,
) -> Result<RunReport> {
    Ok(RunReport {
        execution_time: engine.now,
        models: side_by_side(engine, models, needs, work)?,
        duration: started.elapsed(),
    })
}

/// Does `work` on the table of one model, and reports the models that are stale after that.
pub(super) fn repair(
    project: &Project,
    model: &str,
    options: &RunOptions,
    work: impl FnOnce(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Send,
) -> Result<ModelReport> {
    let started = Instant::now();
    let model = project.find_model(model)?.sound()?;
    let mut report = engine::with(project, options, &|_| {}, |engine| {
        let _span = model_span(model).entered();
        engine.stored_table(model)?;
        work(engine, model)
    })?;
    list_readers(project, model, &mut report);
    report.duration = started.elapsed();
    Ok(report)
}

/// If a repair has changed a model, lists the stored models that read it in its report.
pub(super) fn list_readers(project: &Project, model: &ProjectModel, report: &mut ModelReport) {
    if report.status == Status::Changed {
        let readers = project.downstream(&model.definition.name).into_iter();
        let stored = readers.filter(|reader| reader.definition.kind.has_table());
        report.stale = stored.map(|it| it.definition.name.to_string()).collect();
    }
}
