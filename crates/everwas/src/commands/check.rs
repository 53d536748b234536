//! `everwas check`.

use everwas_core::error::{Error, Result};
use tracing::info_span;

use super::models::each_table;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, RunReport};
use crate::run::invariants::{check_foreign_changes, check_rules};
use crate::schema::frozen;

impl Project {
    /// Reads every file of the models' tables, and tests the rules that always hold. It writes
    /// nothing.
    ///
    /// As with [`run`](Self::run), what is wrong with a table is in the report. A model with no
    /// table is skipped.
    pub fn check(&self, options: &RunOptions) -> Result<RunReport> {
        each_table(self, options, check)
    }
}

fn check(engine: &Engine<'_>, model: &ProjectModel) -> Result<ModelReport> {
    engine.on_newest(model, |table| {
        frozen::check(&model.definition, table)?;
        let damaged = info_span!("read_files").in_scope(|| engine.backend.damaged_files(table))?;
        if !damaged.is_empty() {
            let lines: Vec<_> = damaged.iter().map(Error::message).collect();
            let error = Error::table(lines.join("\n"));
            return Err(error
                .with_hint("restore each such file from a backup")
                .into());
        }
        // If another program has changed the table, this tests the rules too.
        let foreign = check_foreign_changes(&engine.session, model, table, false)?;
        if foreign.is_none() {
            check_rules(&engine.session, model, table)?;
        }
        Ok(ModelReport::unchanged(model, foreign))
    })
}
