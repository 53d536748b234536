//! `everwas run`.

use everwas_core::error::Result;
use everwas_core::warning::{Warning, WarningCode};

use super::models::run_each;
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::{Progress, RunReport};
use crate::run::run_model;

impl Project {
    /// Brings the models' tables up to date, each in one commit or none. Models that do not read each
    /// other run side by side.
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
        let models = self.select(&options.models)?;
        self.require_models()?;
        self.require_given_read()?;
        run_each(self, &models, options, &progress, |engine, model| {
            let mut report = run_model(engine, model, None)?;
            report.warn(self.unit_tests.get(&model.definition.name).map(|file| {
                let message = format!(
                    "its unit tests in `{}` were passed over; run them with `sqlmesh test`",
                    file.display()
                );
                Warning::new(WarningCode::UnitTestsSkipped, message)
            }));
            Ok(report)
        })
    }
}
