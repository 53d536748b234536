//! `everwas run`.

use std::collections::BTreeSet;

use everwas_core::error::Result;

use super::models::report_on;
use crate::engine;
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::{ModelReport, Progress, RunReport, Status};
use crate::run::run_model;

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
            // The models that read one that has failed.
            let mut blocked = BTreeSet::new();
            let mut reports = Vec::new();
            for model in models {
                let name = &model.definition.name;
                let report = if blocked.contains(name) {
                    ModelReport::new(model, Status::Skipped)
                } else {
                    report_on(model, || run_model(engine, model, None))
                };
                if report.status == Status::Failed {
                    blocked.extend(
                        self.downstream(name)?
                            .iter()
                            .map(|model| &model.definition.name),
                    );
                }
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
}
