//! `everwas restate`.

use everwas_core::error::Result;
use everwas_rules::time::Time;

use super::models::repair;
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::ModelReport;
use crate::run::run_model;

impl Project {
    /// Keeps what the batches before `from` wrote to a model's table, and does the rest again from
    /// the source.
    pub fn restate(&self, model: &str, from: Time, options: &RunOptions) -> Result<ModelReport> {
        repair(self, model, options, |engine, model| {
            run_model(engine, model, Some(from))
        })
    }
}
