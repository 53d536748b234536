//! `everwas plan`: what a run would do. It is the real run, on an overlay that sends its writes to
//! a temporary folder.

mod compare;
mod edit;
mod stage;
mod table;

use std::collections::BTreeMap;

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use serde::Serialize;
use tracing::info_span;

pub use self::edit::Edit;
use self::stage::Stage;
use super::schedule::model_span;
use crate::engine;
use crate::options::RunOptions;
use crate::output::Highlight;
use crate::project::Project;
use crate::report::{ModelReport, Progress, RunReport, Status};

/// What a run would do to each of its models. It serializes to the JSON that `plan --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The time that was taken for now.
    pub execution_time: Time,
    /// One plan for each model, in the order they would run.
    pub models: Vec<ModelPlan>,
}

/// What a run would do to one model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelPlan {
    /// What the run would report. A guard that would trip is its error, of the kind
    /// [`ErrorKind::Refused`].
    #[serde(flatten)]
    pub report: ModelReport,
    /// If a guard would trip that `force` lifts, what a forced run would report. The other fields
    /// are then about that.
    pub forced: Option<ModelReport>,
    /// The table's columns, without those that a history adds. Empty if the table would stay as it
    /// is.
    pub columns: Vec<ColumnPlan>,
    /// A few rows for each kind of change.
    pub samples: Vec<Sample>,
    /// If the query has been edited since its last run, or rows of an earlier one would stay, which.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
}

/// What a run would do to one column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnPlan {
    /// Its name.
    pub name: String,
    /// Whether it is a part of the `unique_key`.
    pub is_key: bool,
    /// Whether the table exists and would gain it.
    pub is_new: bool,
    /// In how many changes of a key it would differ. Zero for a column that is not tracked, and for
    /// a kind with no key.
    pub changes: u64,
}

/// One row that a run would change. Values are text, by their column's name, and `None` is NULL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// What would happen to it.
    pub change: Change,
    /// In a history, from when on.
    pub time: Option<Time>,
    /// The row before, unless it is added.
    pub before: Option<BTreeMap<String, Option<String>>>,
    /// The row after, unless it is removed.
    pub after: Option<BTreeMap<String, Option<String>>>,
}

/// What happens to a key or, in a table that has no key, to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// It is new, or it returns.
    Added,
    /// It gets other values.
    Changed,
    /// It goes away.
    Removed,
}

impl Change {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }

    pub(crate) fn highlight(self) -> Highlight {
        match self {
            Self::Added => Highlight::Added,
            Self::Changed => Highlight::Changed,
            Self::Removed => Highlight::Removed,
        }
    }
}

impl ModelPlan {
    /// The guard that would stop the run of this model, if any would.
    pub fn guard(&self) -> Option<&Error> {
        self.report
            .error
            .as_ref()
            .filter(|error| error.kind() == ErrorKind::Refused)
    }
}

impl Project {
    /// Says what [`run`](Self::run) would do with these options, and writes nothing to the project
    /// or its warehouse.
    ///
    /// A model that reads another sees what that one would become. It takes about as long as the
    /// run, and as much room in the temporary folder as the run would write.
    ///
    /// ```
    /// # use everwas::{Project, RunOptions};
    /// # let folder = tempfile::tempdir()?;
    /// let project = Project::init(folder.path())?;
    /// let plan = project.plan(&RunOptions::default())?;
    /// assert_eq!(plan.models[0].report.counts.opened, 3);
    /// assert!(!folder.path().join("warehouse").exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn plan(&self, options: &RunOptions) -> Result<Plan> {
        self.plan_with_progress(options, |_| {})
    }

    /// [`plan`](Self::plan), calling `progress` as [`run_with_progress`](Self::run_with_progress)
    /// does.
    pub fn plan_with_progress(
        &self,
        options: &RunOptions,
        progress: impl Fn(Progress<'_>) + Sync,
    ) -> Result<Plan> {
        self.rehearse(options, |rehearsal, options, only| match only {
            Some(model) => rehearsal.run_with_progress(&options.clone().models([model]), &progress),
            None => rehearsal.run_with_progress(options, &progress),
        })
    }

    /// Does `work` on an overlay of the project, and describes what it changed. `work` may be given
    /// the name of the one model to do again.
    pub(super) fn rehearse(
        &self,
        options: &RunOptions,
        work: impl Fn(&Self, &RunOptions, Option<&str>) -> Result<RunReport>,
    ) -> Result<Plan> {
        let stage = Stage::new(self)?;
        let rehearsal = self.overlaid(stage.url());
        let run = work(&rehearsal, options, None)?;
        let options = options.clone().execution_time(run.execution_time);
        let mut models = Vec::new();
        for report in run.models {
            let mut plan = ModelPlan {
                report,
                forced: None,
                columns: Vec::new(),
                samples: Vec::new(),
                edit: None,
            };
            // Try it with `force`. The models that read it were skipped, so no other model's plan
            // depends on this.
            if plan.guard().is_some() && !options.force {
                let forced = options.clone().force(true);
                let mut reports = work(&rehearsal, &forced, Some(&plan.report.model))?.models;
                plan.forced = reports.pop().filter(|report| report.error.is_none());
            }
            models.push(plan);
        }
        engine::with(&rehearsal, &options, &|_| {}, |engine| {
            for plan in models.iter_mut().filter(|plan| plan.report.error.is_none()) {
                plan.edit = edit::find(engine, self, self.find_model(&plan.report.model)?)?;
            }
            let is_changed = |plan: &ModelPlan| {
                plan.forced.as_ref().unwrap_or(&plan.report).status == Status::Changed
            };
            for plan in models.iter_mut().filter(|plan| is_changed(plan)) {
                let model = self.find_model(&plan.report.model)?;
                if engine.has_table(model)? {
                    let _model = model_span(model).entered();
                    let _span = info_span!("compare").entered();
                    let tables =
                        [self, &rehearsal].map(|project| project.table_url(&model.definition.name));
                    compare::describe(engine, model, &tables, &options.stop, plan).map_err(
                        |error| {
                            error.within(format_args!(
                                "comparing `{}` before and after the run",
                                model.definition.name
                            ))
                        },
                    )?;
                }
            }
            Ok(())
        })?;
        Ok(Plan {
            execution_time: run.execution_time,
            models,
        })
    }
}
