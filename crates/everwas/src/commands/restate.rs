//! `everwas restate`.

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_sql::Catalog;

use super::models::{list_readers, repair, run_each};
use super::plan::Plan;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, RunReport};
use crate::run::on_table::stale_from;
use crate::run::run_model;

impl Project {
    /// Keeps what the batches before `from` wrote to a model's table, and does the rest again from
    /// the source.
    pub fn restate(&self, model: &str, from: Time, options: &RunOptions) -> Result<ModelReport> {
        repair(self, model, options, |engine, model| {
            run_model(engine, model, Some(from))
        })
    }

    /// [`restate`](Self::restate), and then brings each model that reads this one up to date. One that
    /// is stale is restated from the first time that the repair reaches, and any other is run.
    ///
    /// As in [`run`](Self::run), a model's error is in the report.
    pub fn restate_downstream(
        &self,
        model: &str,
        from: Time,
        options: &RunOptions,
    ) -> Result<RunReport> {
        let restated = self.find_model(model)?.sound()?;
        let mut models = self.downstream(&restated.definition.name);
        models.insert(0, restated);
        self.restate_each(restated, from, &models, options)
    }

    /// Says what [`restate`](Self::restate) would do or, with `downstream`, what
    /// [`restate_downstream`](Self::restate_downstream) would. Like [`plan`](Self::plan), it writes
    /// nothing.
    pub fn plan_restate(
        &self,
        model: &str,
        from: Time,
        downstream: bool,
        options: &RunOptions,
    ) -> Result<Plan> {
        self.rehearse(options, |rehearsal, options, only| {
            let restated = rehearsal.find_model(model)?.sound()?;
            match only {
                None if downstream => rehearsal.restate_downstream(model, from, options),
                _ => {
                    let chosen = rehearsal.find_model(only.unwrap_or(model))?;
                    let mut run = rehearsal.restate_each(restated, from, &[chosen], options)?;
                    for report in run.models.iter_mut().filter(|_| !downstream) {
                        list_readers(rehearsal, restated, report);
                    }
                    Ok(run)
                }
            }
        })
    }

    fn restate_each(
        &self,
        restated: &ProjectModel,
        from: Time,
        models: &[&ProjectModel],
        options: &RunOptions,
    ) -> Result<RunReport> {
        run_each(self, models, options, &|_| {}, |engine, model| {
            if model.definition.name != restated.definition.name {
                return run_model(engine, model, stale_from(engine, model)?);
            }
            engine.stored_table(model)?;
            run_model(engine, model, Some(from))
        })
    }
}
