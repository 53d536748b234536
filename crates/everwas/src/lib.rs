//! Keeps the history of changing tables in Delta Lake.
//!
//! A [`Project`] is a folder of SQLMesh-style model files. Running it reads each model's query,
//! works out what has changed, and commits that to the model's Delta table. All calls block, and
//! none prints anything.
//!
//! ```
//! use everwas::{Format, Project, RunOptions};
//!
//! let folder = tempfile::tempdir()?;
//! let project = Project::init(folder.path())?;
//! project.run(&RunOptions::default().execution_time("2024-03-01".parse()?))?;
//!
//! let export = folder.path().join("sources/exports/menu.csv");
//! std::fs::write(export, "id,name,price\n1,Dumplings,19.50\n")?;
//! let report = project.run(&RunOptions::default().execution_time("2024-03-02".parse()?))?;
//! assert_eq!(report.errors().count(), 0);
//! assert_eq!((report.models[0].counts.closed, report.models[0].counts.deleted), (1, 2));
//!
//! let mut csv = Vec::new();
//! let sql = "SELECT price, valid_to FROM shop.menu WHERE id = 1 ORDER BY valid_from";
//! project.query(sql, Format::Csv, &mut csv)?;
//! assert_eq!(String::from_utf8(csv)?, "price,valid_to\n18.50,2024-03-02 00:00:00\n19.50,\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Programs should depend on this crate alone. The `everwas-*` crates are its internals.
//!
//! # Inside the crate
//!
//! | Module | Job |
//! | --- | --- |
//! | `commands` | One file or folder for each command, which adds a method to [`Project`] |
//! | `project` | Reads the settings, the models and the audits, and orders the models |
//! | `engine` | What every command works with: a session, a back end and the tables |
//! | `run` | One model's run, from its query to its commit |
//! | `discovery` | Works out which batches to apply, and which to take back |
//! | `past` | Records how a table's past changes, and finds what its parents have changed |
//! | `kinds` | What each kind of model does with its batches |
//! | `backend` | The steps that touch rows, on this machine or on Spark |
//! | `attempt` | What the steps of a run share, and why a run starts again |
//! | `schema` | A table's columns, how they change, and a model bound to them |
//! | `keys` | Exact keys, and the hash tables that hold them |
//! | `reading` | What the commands that read a stored table share |
//! | `output` | Rows as a table, CSV, JSON, Parquet, Arrow or a workbook |
//!
//! `cli` belongs to the binary and to the Python package. It is the only code that prints.

mod attempt;
mod backend;
mod commands;
mod discovery;
mod engine;
pub mod inspect;
mod keys;
mod kinds;
mod options;
mod output;
mod past;
mod project;
mod reading;
mod report;
mod run;
mod schema;
#[cfg(test)]
mod tests;
mod words;

/// Adopting a history that another tool kept: see [`Project::import`].
pub mod import {
    pub use crate::commands::import::options::{Fault, ImportOptions, ImportReport, Repair, Tool};
}

pub use everwas_core::error::{Error, ErrorKind, Location, Result};
pub use everwas_core::warning::WarningCode;
pub use everwas_database::add_driver_folders;
pub use everwas_rules::time::{ParseTimeError, Time};

pub use self::commands::publish::{PublishReport, Published};
pub use self::commands::windows;
pub use self::options::RunOptions;
pub use self::output::Format;
pub use self::project::{ByteSize, Project};
pub use self::report::{
    BatchReport, Compaction, Counts, LogEntry, ModelReport, Operation, Progress, RunReport,
    ScopeReport, Status, TimeRange,
};
