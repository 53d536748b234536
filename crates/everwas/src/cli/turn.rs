//! `everwas undo` and `everwas redo`.

use clap::Args;
use everwas::{ModelReport, Project, Result, RunOptions, Time};

#[derive(Args)]
pub(super) struct Turn {
    /// The model's name
    model: String,
    /// The number of that run in the log, so that a repeat changes nothing
    #[arg(long, value_name = "N")]
    run: Option<u64>,
    /// The time to take for now, in UTC unless it has an offset [default: the clock]
    #[arg(long, value_name = "TIME")]
    execution_time: Option<Time>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Turn {
    pub(super) fn undo(&self, project: &Project) -> Result<ModelReport> {
        project.undo_with(&self.model, self.run, &self.options())
    }

    pub(super) fn redo(&self, project: &Project) -> Result<ModelReport> {
        project.redo_with(&self.model, self.run, &self.options())
    }

    fn options(&self) -> RunOptions {
        let options = RunOptions::default();
        match self.execution_time {
            Some(time) => options.execution_time(time),
            None => options,
        }
    }
}
