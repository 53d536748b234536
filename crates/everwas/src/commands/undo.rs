//! `everwas undo`: takes back a table's last run.

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_table::{Draft, Restore, Table};

use super::models::repair;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Operation, Status};

impl Project {
    /// Puts a model's table back to before its last run, in a new commit.
    pub fn undo(&self, model: &str) -> Result<ModelReport> {
        repair(self, model, &RunOptions::default(), undo)
    }
}

/// A race is not retried: the last run would then be another one than the user meant.
fn undo(engine: &Engine<'_>, model: &ProjectModel) -> Result<ModelReport> {
    let table = engine.table(model)?;
    let restore = table.state.undo.ok_or_else(|| {
        let error = Error::refused(format!(
            "`{}` has no run left to undo",
            model.definition.name
        ));
        error.with_hint(
            "`everwas log` shows the runs; those from before a `forget` cannot be undone",
        )
    })?;
    let before = before(&table, restore).map_err(|error| {
        if error.kind() != ErrorKind::Table {
            return error;
        }
        Error::refused(format!(
            "cannot undo run {}, as the table from before it is no longer kept: {}",
            restore.run,
            error.message()
        ))
        .with_hint("use `everwas restate` to redo it from the source")
    })?;

    let mut draft = Draft::new(&table);
    if before.version().is_some() {
        draft.schema = before.schema;
    }
    draft.files = before.files;
    draft.state.contents = before.state.contents;
    draft.state.undo = before.state.undo;
    let mut report = ModelReport::new(model, Status::Changed);
    if table.has_foreign_changes()? && !table.was_restored()? {
        report.warn([Warning::new(
            WarningCode::ForeignChangesUndone,
            format!(
                "another program had changed rows since that run, and that is taken back too; \
                 Delta version {} still has them",
                table.next_version() - 1
            ),
        )]);
    }
    for entry in draft
        .state
        .log
        .iter_mut()
        .filter(|entry| entry.run == restore.run)
    {
        entry.undone = true;
        report.undone = Some(entry.clone());
    }
    let now = Draft::new(&table).live_rows();
    let then = draft.live_rows();
    report.counts.added = then.saturating_sub(now);
    report.counts.removed = now.saturating_sub(then);
    engine.commit(model, draft, Operation::Undo.into(), &mut report)?;
    Ok(report)
}

fn before(table: &Table, restore: Restore) -> Result<Table> {
    let Some(version) = restore.version else {
        return Ok(Table::empty(table.store.clone()));
    };
    if version < table.state.kept_from {
        return Err(Error::table(
            "`compact` has deleted the files that were past retention",
        ));
    }
    let before = Table::load_version(table.store.clone(), Some(version))?;
    match before.first_missing(table)? {
        Some(path) => Err(Error::table(format!("`{path}` has been deleted"))),
        None => Ok(before),
    }
}
