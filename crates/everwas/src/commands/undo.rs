//! `everwas undo` and `everwas redo`: take back a table's last run, and bring it back.
//!
//! Both commit an older version again. Neither retries a race, as the last run would then be
//! another one than the user meant.

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_table::{CommitError, Draft, Restore, Table};

use super::models::repair;
use crate::engine::{Engine, has_lost_race};
use crate::options::RunOptions;
use crate::past::revision;
use crate::project::{Project, ProjectModel};
use crate::report::{LogEntry, ModelReport, Operation, Status};
use crate::run::invariants::check_foreign_changes;
use crate::words::shell_word;

impl Project {
    /// Puts a model's table back to before its last run, in a new commit. Each call goes one more
    /// run back.
    pub fn undo(&self, model: &str) -> Result<ModelReport> {
        self.undo_with(model, None, &RunOptions::of(self))
    }

    /// [`undo`](Self::undo), if the last run has this number in the [`log`](Self::log). If that run
    /// is undone already it changes nothing, so it is safe to repeat.
    pub fn undo_run(&self, model: &str, run: u64) -> Result<ModelReport> {
        self.undo_with(model, Some(run), &RunOptions::of(self))
    }

    /// [`undo`](Self::undo) or, with a `run`, [`undo_run`](Self::undo_run). Of `options`, the
    /// execution time, the memory limit and the stop flag apply.
    pub fn undo_with(
        &self,
        model: &str,
        run: Option<u64>,
        options: &RunOptions,
    ) -> Result<ModelReport> {
        repair(self, model, options, |engine, model| {
            undo(engine, model, run)
        })
    }

    /// Takes back the last [`undo`](Self::undo), in a new commit, unless a run, a restate, an
    /// import or a `forget` has followed it. Each call takes back one more.
    pub fn redo(&self, model: &str) -> Result<ModelReport> {
        self.redo_with(model, None, &RunOptions::of(self))
    }

    /// [`redo`](Self::redo), if that brings back the run with this number. If that run is not
    /// undone it changes nothing, so it is safe to repeat.
    pub fn redo_run(&self, model: &str, run: u64) -> Result<ModelReport> {
        self.redo_with(model, Some(run), &RunOptions::of(self))
    }

    /// What [`undo_with`](Self::undo_with) is to `undo`.
    pub fn redo_with(
        &self,
        model: &str,
        run: Option<u64>,
        options: &RunOptions,
    ) -> Result<ModelReport> {
        repair(self, model, options, |engine, model| {
            redo(engine, model, run)
        })
    }
}

fn undo(engine: &Engine<'_>, model: &ProjectModel, run: Option<u64>) -> Result<ModelReport> {
    let name = &model.definition.name;
    let table = engine.table(model)?;
    let _scratch = engine.backend.work_in(&table.store.location);
    if let Some(run) = run
        && logged_run(model, &table, run)?.undone
    {
        return Ok(ModelReport::unchanged(model, None));
    }
    let restore = table.state.undo.ok_or_else(|| {
        Error::refused(format!("`{name}` has no run left to undo")).with_hint(
            "`everwas log` shows the runs; those from before a `forget` cannot be undone",
        )
    })?;
    require_turn(Operation::Undo, run, restore)?;
    let before = load(
        &table,
        restore,
        Operation::Undo,
        "use `everwas restate` to do it again from the source",
    )?;

    let mut report = ModelReport::new(model, Status::Changed);
    if table.has_foreign_changes()? && !table.was_restored()? {
        let message = format!(
            "another program had changed rows since that run, and that is taken back too; \
             `everwas redo {}` brings both back",
            shell_word(name)
        );
        report.warn([Warning::new(WarningCode::ForeignChangesUndone, message)]);
    }
    let mut draft = restored(&table, &before, &mut report);
    draft.state.redo = Some(Restore {
        run: restore.run,
        version: table.version(),
    });
    report.undone = mark(&mut draft, restore.run, true);
    commit(
        engine,
        model,
        draft,
        (Operation::Undo, restore),
        &mut report,
    )?;
    Ok(report)
}

fn redo(engine: &Engine<'_>, model: &ProjectModel, run: Option<u64>) -> Result<ModelReport> {
    const FROM_THE_SOURCE: &str = "`everwas run` applies what the source still has";
    let name = &model.definition.name;
    let table = engine.table(model)?;
    let _scratch = engine.backend.work_in(&table.store.location);
    if let Some(run) = run
        && !logged_run(model, &table, run)?.undone
    {
        return Ok(ModelReport::unchanged(model, None));
    }
    let restore = table.state.redo.ok_or_else(|| {
        Error::refused(format!("`{name}` has no `undo` left to redo")).with_hint(format!(
            "one that a run, a restate, an import or a `forget` has followed cannot be redone; \
             {FROM_THE_SOURCE}"
        ))
    })?;
    require_turn(Operation::Redo, run, restore)?;
    if table.has_foreign_changes()? {
        return Err(Error::refused(format!(
            "another program has changed rows of `{name}` since the `undo`, and `redo` would lose \
             that"
        ))
        .with_hint(FROM_THE_SOURCE));
    }
    let before = load(&table, restore, Operation::Redo, FROM_THE_SOURCE)?;

    let mut report = ModelReport::new(model, Status::Changed);
    let mut draft = restored(&table, &before, &mut report);
    draft.state.redo = before.state.redo;
    // The commit answers for all its rows, and no run has checked those of other programs.
    let session = engine.session_on(name, &draft)?;
    report.warn(check_foreign_changes(&session, model, &before, false)?);
    report.redone = mark(&mut draft, restore.run, false);
    commit(
        engine,
        model,
        draft,
        (Operation::Redo, restore),
        &mut report,
    )?;
    Ok(report)
}

/// Commits a draft that is the version of `restore` again.
fn commit(
    engine: &Engine<'_>,
    model: &ProjectModel,
    mut draft: Draft<'_>,
    (operation, restore): (Operation, Restore),
    report: &mut ModelReport,
) -> Result<()> {
    let table = draft.base;
    let committed = revision::of_restore(engine, model, restore.run, &mut draft)
        .map_err(CommitError::from)
        .and_then(|()| engine.commit(model, draft, operation.into(), report));
    match committed {
        Err(error) if has_lost_race(&error, table) => {
            Err(CommitError::conflict(&table.store).into())
        }
        committed => Ok(committed?),
    }
}

/// The log's entry with this number, which must be of a run, a restate or an import.
fn logged_run<'a>(model: &ProjectModel, table: &'a Table, run: u64) -> Result<&'a LogEntry> {
    let name = &model.definition.name;
    let message = match table.state.log.iter().rfind(|entry| entry.run == run) {
        Some(LogEntry {
            operation: operation @ (Operation::Undo | Operation::Redo | Operation::Forget),
            ..
        }) => {
            format!("entry {run} of `{name}` is no run, but its `{operation}`")
        }
        Some(entry) => return Ok(entry),
        None => format!("`{name}` has no run {run}"),
    };
    Err(Error::refused(message)
        .with_hint(format!("`everwas log {}` shows the runs", shell_word(name))))
}

/// Fails if the user named another run than the one whose turn it is.
fn require_turn(operation: Operation, named: Option<u64>, next: Restore) -> Result<()> {
    match named {
        Some(run) if run != next.run => Err(Error::refused(format!(
            "cannot {operation} run {run}, as the next to {operation} is run {}",
            next.run
        ))
        .with_hint(format!(
            "`{operation}` takes the runs in turn, and `everwas restate` does those from a time \
             on again"
        ))),
        Some(_) | None => Ok(()),
    }
}

/// The version to go back to. If it is no longer whole, the refusal has this hint.
fn load(table: &Table, restore: Restore, operation: Operation, hint: &str) -> Result<Table> {
    let side = if operation == Operation::Undo {
        "before"
    } else {
        "after"
    };
    load_whole(table, restore).map_err(|error| {
        if error.kind() != ErrorKind::Table {
            return error;
        }
        Error::refused(format!(
            "cannot {operation} run {}, as the table from {side} it is no longer kept: {}",
            restore.run,
            error.message()
        ))
        .with_hint(hint)
    })
}

fn load_whole(table: &Table, restore: Restore) -> Result<Table> {
    let Some(version) = restore.version else {
        return Ok(Table::empty(table.store.clone()));
    };
    if version < table.state.kept_from {
        return Err(Error::table(
            "the files that were past retention have been deleted",
        ));
    }
    let before = Table::load_version(table.store.clone(), Some(version))?;
    match before.first_missing(table)? {
        Some(path) => Err(Error::table(format!("`{path}` has been deleted"))),
        None => Ok(before),
    }
}

/// A draft that makes `table` what `older` was. The report gets the change in the number of rows.
fn restored<'a>(table: &'a Table, older: &Table, report: &mut ModelReport) -> Draft<'a> {
    let mut draft = Draft::new(table);
    let now = draft.live_rows();
    if older.version().is_some() {
        draft.schema = older.schema.clone();
    }
    draft.files.clone_from(&older.files);
    draft.state.contents = older.state.contents.clone();
    draft.state.undo = older.state.undo;
    let then = draft.live_rows();
    report.counts.added = then.saturating_sub(now);
    report.counts.removed = now.saturating_sub(then);
    draft
}

/// Notes in the log whether a run is undone, and returns its entry.
fn mark(draft: &mut Draft<'_>, run: u64, is_undone: bool) -> Option<LogEntry> {
    let entry = draft.state.log.iter_mut().rfind(|entry| entry.run == run)?;
    entry.undone = is_undone;
    Some(entry.clone())
}
