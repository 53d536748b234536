//! Warnings: problems that deserve a look, although they did not stop a command.

use std::fmt;

use serde::Serialize;

/// A warning: its code for programs, and its text for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// What it is about.
    pub code: WarningCode,
    /// What happened, and the next step.
    pub message: String,
}

impl Warning {
    /// A warning with this code and text.
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// What a warning is about. A warning's text may change between releases, and its code does not.
///
/// JSON spells a code in lower case with underscores, as in `null_key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningCode {
    /// A source's folder holds files that are of no known format.
    FilesSkipped,
    /// A workbook has several sheets, and the first was read.
    SheetGuessed,
    /// `track` took the rows from a list in a JSON object that has the key itself.
    RecordsGuessed,
    /// A line above a file's header was skipped as a title.
    TitleSkipped,
    /// A column is NULL because a file lacks it, where that decides nothing or was forced.
    FileLacksColumns,
    /// A file's name holds no date, so its `_file_time` is NULL.
    NoFileTime,
    /// A Delta change feed is read from a later version than its table's first, or than was due.
    ChangeFeedStartsLate,
    /// The query no longer gives a column that the table has.
    ColumnGone,
    /// Rows have NULL in the `unique_key`.
    NullKey,
    /// Rows were ignored, because their `time_column` is NULL.
    NullTime,
    /// Rows are dated over a day in the future.
    FutureTime,
    /// Rows were ignored, because their `updated_at` is before the open version's.
    UpdatedAtWentBack,
    /// Rows were ignored, because they lie before their batch's window.
    BeforeWindow,
    /// Batches or events were left out, because the imported history covers their time.
    BeforeImport,
    /// A file, a batch or the query gave no rows.
    NoRows,
    /// The source has fewer rows for a batch than were applied.
    BatchShrunk,
    /// The source has other values for a batch than were applied.
    BatchAltered,
    /// A file is a copy of another, and its rows count once.
    FileCopied,
    /// A batch's values cannot be compared with those that the other engine saw.
    BatchNotComparable,
    /// Batches were left out, because the model had no `ingest_column` at their time.
    BatchBeforeLastRun,
    /// No batch's window covers some time.
    WindowGap,
    /// A day had rows, and the batch that now owns it has none.
    DayEmptied,
    /// A range of time is not read, because the table holds later rows.
    RangeSkipped,
    /// An earlier run has read past the execution time.
    ReadPastExecutionTime,
    /// The model waits for a range of time that a model which it reads has yet to read.
    ParentBehind,
    /// The past of a model that this one reads has changed, and this one has not followed.
    Stale,
    /// An entry of `physical_properties` asks for a Delta feature that everwas cannot write.
    PropertyNotSet,
    /// `restate` found nothing from its time on.
    NothingToRestate,
    /// An audit that does not block found rows.
    AuditFailed,
    /// The model has SQLMesh unit tests, which everwas does not run.
    UnitTestsSkipped,
    /// Another program has changed rows of the table.
    ForeignChanges,
    /// `undo` took back another program's changes too.
    ForeignChangesUndone,
    /// A forced `forget` found the key in no file.
    KeyNotFound,
    /// The store reported an error, but the commit landed.
    CommitLandedDespiteError,
    /// The commit landed, but its checkpoint or the clean-up after it failed.
    CleanupFailed,
    /// The table is up to date, but could not be entered in Spark's catalog.
    NotInCatalog,
    /// `plan` counted the changes by column in only some of the rows.
    PlanSampled,
    /// `track` takes a file, or a folder with no dates in its names, for one export.
    TrackedAsOneExport,
    /// The imported table has columns that the query lacks.
    ImportColumnKept,
    /// The imported table lacks columns of the query.
    ImportColumnMissing,
    /// The first run after an import will open a version for columns that it lacked.
    ImportOpensVersions,
    /// The history's own flag of open versions replaces that of the imported table.
    ImportColumnReplaced,
    /// An imported column is stored in a wider type than the query's.
    ImportColumnWidened,
    /// Imported rows were left out, because a correction had replaced them.
    ImportCorrectedRows,
    /// Imported rows were given their start as their `updated_at`.
    ImportRedatedRows,
    /// The imported table has deletes, and the model closes no missing keys.
    ImportDeletesIgnored,
}
