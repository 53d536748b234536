//! What can be done with a [`Project`].

pub(crate) mod check;
pub(crate) mod compact;
pub(crate) mod diff;
pub(crate) mod forget;
pub(crate) mod history;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod plan;
pub(crate) mod render;
pub(crate) mod report;
pub(crate) mod track;
pub(crate) mod undo;
pub mod windows;

use std::collections::BTreeSet;

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_rules::model::Kind;
use everwas_rules::time::Time;
use everwas_sql::Catalog;

use crate::engine::{self, Engine};
use crate::options::RunOptions;
use crate::output::{Format, RowWriter};
use crate::project::{Project, ProjectModel};
use crate::report::{LogEntry, ModelReport, Progress, RunReport, Status};

impl Project {
    /// Brings the models' tables up to date, each in one commit or none.
    ///
    /// A model that fails stops only the models that read it, so its error is in the report: see
    /// [`RunReport::errors`]. This returns an error only if no model could be started.
    pub fn run(&self, options: &RunOptions) -> Result<RunReport> {
        self.run_with_progress(options, |_| {})
    }

    /// [`run`](Self::run), calling `progress` from any thread as the work goes on.
    pub fn run_with_progress(
        &self,
        options: &RunOptions,
        progress: impl Fn(Progress<'_>) + Sync,
    ) -> Result<RunReport> {
        let models = self.in_order(&options.models)?;
        self.require_models()?;
        self.require_given_read()?;
        engine::with(self, options, &progress, |engine| {
            let mut stopped = BTreeSet::new();
            let mut reports = Vec::new();
            for model in models {
                let report = if stopped.contains(&model.definition.name) {
                    ModelReport::new(model, Status::Skipped)
                } else {
                    model
                        .sound()
                        .and_then(|model| engine.run(model, None))
                        .unwrap_or_else(|error| ModelReport::failed(model, error))
                };
                if report.status == Status::Failed {
                    stopped.extend(
                        self.downstream(&model.definition.name)?
                            .iter()
                            .map(|model| &model.definition.name),
                    );
                }
                progress(Progress::Finished(&report));
                reports.push(report);
                if was_interrupted(&reports) {
                    break;
                }
            }
            Ok(RunReport {
                execution_time: engine.now,
                models: reports,
            })
        })
    }

    /// Keeps what the batches before `from` wrote to a model's table, and does the rest again from
    /// the source.
    pub fn restate(&self, model: &str, from: Time, options: &RunOptions) -> Result<ModelReport> {
        self.repair(model, options, |engine, model| {
            engine.run(model, Some(from))
        })
    }

    /// Puts a model's table back to before its last run, in a new commit.
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "the method alone has one lifetime, not all"
    )]
    pub fn undo(&self, model: &str) -> Result<ModelReport> {
        self.repair(model, &RunOptions::default(), |engine, model| {
            engine.undo(model)
        })
    }

    /// Erases a key from every file of a model's table, and keeps it out of later runs.
    ///
    /// `key` has one value for each part of the `unique_key`, as text, or `None` for NULL. The
    /// table's older versions are erased with it, so neither time travel nor [`undo`](Self::undo)
    /// reaches back past this call.
    pub fn forget(&self, model: &str, key: &[Option<&str>]) -> Result<ModelReport> {
        self.require_embedded("forget")?;
        self.repair(model, &RunOptions::default(), |engine, model| {
            engine.forget(model, key)
        })
    }

    /// Reads every file of the models' tables, and tests the rules that always hold. It writes
    /// nothing.
    ///
    /// As with [`run`](Self::run), what is wrong with a table is in the report. A model with no
    /// table is skipped.
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "the method alone has one lifetime, not all"
    )]
    pub fn check(&self, options: &RunOptions) -> Result<RunReport> {
        self.each_table(options, |engine, model| engine.check(model))
    }

    /// Merges the small files of the models' tables, and deletes the files that are past retention.
    ///
    /// The rows stay the same, and other writers may be at work. A model with no table is skipped.
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "the method alone has one lifetime, not all"
    )]
    pub fn compact(&self, options: &RunOptions) -> Result<RunReport> {
        self.each_table(options, |engine, model| engine.compact(model))
    }

    /// The runs and repairs of a model's table, oldest first.
    pub fn log(&self, model: &str) -> Result<Vec<LogEntry>> {
        let model = self.find_model(model)?.sound()?;
        engine::with(self, &RunOptions::default(), &|_| {}, |engine| {
            Ok(engine.stored_table(model)?.state.log)
        })
    }

    /// Runs a query over the models and sources, and writes its rows to `out`. Returns warnings
    /// about the sources.
    pub fn query(
        &self,
        sql: &str,
        format: Format,
        out: impl std::io::Write + Send,
    ) -> Result<Vec<String>> {
        engine::with(self, &RunOptions::default(), &|_| {}, |engine| {
            let query = engine.session.plan_sql(sql)?;
            let mut writer = RowWriter::new(format, &query.schema(), out)?;
            query.read_in_order(&mut |batch| writer.write(&batch))?;
            writer.finish()?;
            Ok(query.warnings())
        })
    }

    /// The Spark SQL with which a run would apply one batch of a model, for review. It runs nothing
    /// and needs no server, unless the model uses tables or functions that only Spark knows. Of
    /// `options`, the execution time applies.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// let sql = everwas::Project::init(folder.path())?.render("shop.menu", &Default::default())?;
    /// assert!(sql.contains("`valid_from`"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn render(&self, model: &str, options: &RunOptions) -> Result<String> {
        let model = self.find_model(model)?.sound()?;
        engine::scripted(self, options, |engine| engine.render(model))
    }

    fn each_table(
        &self,
        options: &RunOptions,
        work: impl Fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Sync,
    ) -> Result<RunReport> {
        let models = self.in_order(&options.models)?;
        self.require_models()?;
        engine::with(self, options, &|_| {}, |engine| {
            let attempt = |model: &ProjectModel| {
                model.sound()?;
                // A model that was asked for by name must have a table.
                if !options.models.is_empty() {
                    engine.stored_table(model)?;
                } else if !engine.has_table(model)? {
                    return Ok(ModelReport::new(model, Status::Skipped));
                }
                work(engine, model)
            };
            let mut reports = Vec::new();
            for model in models {
                reports
                    .push(attempt(model).unwrap_or_else(|error| ModelReport::failed(model, error)));
                if was_interrupted(&reports) {
                    break;
                }
            }
            Ok(RunReport {
                execution_time: engine.now,
                models: reports,
            })
        })
    }

    fn repair(
        &self,
        model: &str,
        options: &RunOptions,
        repair: impl FnOnce(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Send,
    ) -> Result<ModelReport> {
        let model = self.find_model(model)?.sound()?;
        let mut report = engine::with(self, options, &|_| {}, |engine| {
            engine.stored_table(model)?;
            repair(engine, model)
        })?;
        if report.status == Status::Changed {
            let stored = self
                .downstream(&model.definition.name)?
                .into_iter()
                .filter(|model| !matches!(model.definition.kind, Kind::View));
            report.stale = stored
                .map(|model| model.definition.name.to_string())
                .collect();
        }
        Ok(report)
    }
}

fn was_interrupted(reports: &[ModelReport]) -> bool {
    reports
        .last()
        .and_then(|report| report.error.as_ref())
        .is_some_and(|error| error.kind() == ErrorKind::Interrupted)
}

impl ModelReport {
    fn failed(model: &ProjectModel, error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::new(model, Status::Failed)
        }
    }

    pub(crate) fn new(model: &ProjectModel, status: Status) -> Self {
        Self {
            model: model.definition.name.to_string(),
            kind: model
                .sound()
                .map_or("", |model| model.definition.kind_name)
                .to_owned(),
            status,
            version: None,
            counts: crate::report::Counts::default(),
            batches: Vec::new(),
            intervals: Vec::new(),
            undone: None,
            compaction: None,
            stale: Vec::new(),
            warnings: Vec::new(),
            error: None,
        }
    }
}
