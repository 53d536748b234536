//! `everwas undo` and `everwas redo`.

use clap::Args;
use everwas::{ModelReport, Project, Result};

#[derive(Args)]
pub(super) struct Turn {
    /// The model's name
    model: String,
    /// The number of that run in the log, so that a repeat changes nothing
    #[arg(long, value_name = "N")]
    run: Option<u64>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Turn {
    pub(super) fn undo(&self, project: &Project) -> Result<ModelReport> {
        match self.run {
            Some(run) => project.undo_run(&self.model, run),
            None => project.undo(&self.model),
        }
    }

    pub(super) fn redo(&self, project: &Project) -> Result<ModelReport> {
        match self.run {
            Some(run) => project.redo_run(&self.model, run),
            None => project.redo(&self.model),
        }
    }
}
