//! `everwas publish`: keeps a copy of each model's table in a database.
//!
//! The database records which Delta version it has. Usually the files that differ from that version give the
//! changes. When that version is gone, as after `forget`, the database's rows are read and compared instead.

mod changes;

use std::time::{Duration, Instant};

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::rows::hash;
use everwas_database::{Publisher, Shaped, Stamp, Target};
use everwas_rules::names;
use everwas_table::{DataFile, Draft, Table};
use serde::Serialize;
use tracing::info_span;

use self::changes::{Changes, Rows, insert};
use super::schedule::model_span;
use crate::engine::{self, Engine};
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{Status, seconds};

/// The hint for what the database itself refuses.
const RIGHTS: &str = "check that the user owns the table, and may make schemas, tables and temporary \
                      tables; if the database was busy or gone, try again";

/// What [`Project::publish`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PublishReport {
    /// The database's name in `everwas.toml`.
    pub database: String,
    /// One report for each model that has a table, or was asked for by name.
    pub models: Vec<Published>,
}

/// What was sent for one model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// The model's name.
    pub model: String,
    /// Its table's name in the database, once that is known.
    pub table: Option<String>,
    /// How it went. A model that has not run yet is skipped.
    pub status: Status,
    /// The Delta version whose rows the database now has.
    pub version: Option<u64>,
    /// Whether the table was made, or made again for other columns.
    pub created: bool,
    /// Whether the database's rows were read, to find the changes.
    pub compared: bool,
    /// The rows that were sent. A changed row is deleted and inserted.
    pub inserted: u64,
    /// The rows that were deleted.
    pub deleted: u64,
    /// How long it took.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// Why it failed. The database then has the table as it was.
    pub error: Option<Error>,
}

impl Published {
    fn new(model: &ProjectModel) -> Self {
        Self {
            model: model.definition.name.to_string(),
            table: None,
            status: Status::Skipped,
            version: None,
            created: false,
            compared: false,
            inserted: 0,
            deleted: 0,
            duration: Duration::ZERO,
            error: None,
        }
    }
}

impl Project {
    /// Makes a table of `database`, one of the `[databases]` of `everwas.toml`, equal to each model that
    /// `options` choose. Each takes one transaction, and only what has changed is sent.
    ///
    /// As with [`run`](Self::run), a model's error is in the report. `progress` is called as each is done.
    pub fn publish(
        &self,
        database: &str,
        options: &RunOptions,
        progress: impl Fn(&Published) + Sync,
    ) -> Result<PublishReport> {
        let mut models = self.select(&options.models)?;
        self.require_models()?;
        models.retain(|it| {
            it.definition.kind.has_table()
                || it.mistake.is_some()
                || self.is_named(&options.models, it)
        });
        // The rows go through this machine, wherever they were written.
        let project = self.clone().with_engine("embedded")?;
        engine::with(&project, options, &|_| {}, |engine| {
            let databases = &engine.session.databases;
            let mut idle = Some(databases.publisher(database)?);
            let mut reports = Vec::new();
            for model in models {
                let _span = model_span(model).entered();
                let started = Instant::now();
                let publisher = idle
                    .take()
                    .map_or_else(|| databases.publisher(database), Ok);
                // After an error the connection is dropped, which rolls back.
                let done = publisher.and_then(|mut publisher| {
                    let report = publish(engine, model, &mut publisher)?;
                    idle = Some(publisher);
                    Ok(report)
                });
                let mut report = done.unwrap_or_else(|error| Published {
                    status: Status::Failed,
                    error: model.mistake.clone().or(Some(error.or_hint(RIGHTS))),
                    ..Published::new(model)
                });
                report.duration = started.elapsed();
                progress(&report);
                reports.push(report);
                if options.stop.check().is_err() {
                    break;
                }
            }
            // Otherwise a stop between two models would look like success.
            if reports.iter().all(|it| it.error.is_none()) {
                options.stop.check()?;
            }
            Ok(PublishReport {
                database: databases.name(database)?.to_owned(),
                models: reports,
            })
        })
    }
}

fn publish(
    engine: &Engine<'_>,
    model: &ProjectModel,
    publisher: &mut Publisher,
) -> Result<Published> {
    let mut report = Published::new(model.sound()?);
    let mut table = if engine.project.is_named(&engine.options.models, model) {
        engine.stored_table(model)?
    } else {
        engine.table(model)?
    };
    if table.version().is_none() {
        return Ok(report);
    }
    let mut target = publisher.target(&model.definition.name)?;
    // Another publisher may have sent a newer version while this one waited for its turn.
    if table.is_outdated()? {
        table = engine.stored_table(model)?;
    }
    report.table = Some(target.name());
    report.version = table.version();

    let key = identity(model, &table);
    let rows: u64 = table.files.iter().map(DataFile::live_rows).sum();
    let known = target.stamp();
    let own = stamp(&table);
    // A table may have been moved, or made again in its folder. If both differ, it is another one.
    if known
        .as_ref()
        .is_some_and(|it| it.table != own.table && it.folder != own.folder)
        && !engine.options.force
    {
        return Err(Error::refused(format!(
            "the database's `{}` was published from another project or warehouse",
            target.name()
        ))
        .with_hint("publish to another database, or pass `--force` to replace its rows"));
    }
    let shaped = target.shape(&table.schema)?;
    let mut job = Job {
        target,
        table: &table,
        key: &key,
        rows,
        report,
    };
    match known.filter(|_| shaped != Shaped::Created) {
        None => job.fill()?,
        Some(known) if !engine.options.verify && job.send_since(&known)? => {}
        Some(_) => job.compare()?,
    }

    let Job {
        target, mut report, ..
    } = job;
    info_span!("commit").in_scope(|| target.commit(own, &key))?;
    report.status = if shaped != Shaped::Kept || report.inserted + report.deleted > 0 {
        Status::Changed
    } else {
        Status::Unchanged
    };
    Ok(report)
}

struct Job<'a> {
    target: Target<'a>,
    table: &'a Table,
    key: &'a [String],
    /// How many rows the table has.
    rows: u64,
    report: Published,
}

impl Job<'_> {
    /// Sends all rows to a new table.
    fn fill(&mut self) -> Result<()> {
        let _span = info_span!("send").entered();
        self.report.created = true;
        let all = Rows::Stored(self.table, &self.table.files);
        self.report.inserted = insert(&mut self.target, all, |_| Ok(None))?;
        if self.target.count()? == self.rows {
            return Ok(());
        }
        Err(self.miscounted())
    }

    /// Sends what has changed since the version that the database has. Returns false if that cannot be told,
    /// or the database turns out to have had other rows.
    fn send_since(&mut self, known: &Stamp) -> Result<bool> {
        let table = self.table;
        let has_same_files = |table: &Table| stamp(table).files == known.files;
        if has_same_files(table) && table.version() == Some(known.version) {
            return Ok(self.target.count()? == self.rows);
        }
        let _span = info_span!("changes").entered();
        let base = if_kept(Table::load_version(
            table.store.clone(),
            Some(known.version),
        ))?;
        let base = base.filter(|base| has_same_files(base) && base.schema == table.schema);
        let Some(base) = base else {
            return Ok(false);
        };
        let Some([gone, came]) = if_kept(Draft::new(table).rows_since(&base.files))? else {
            return Ok(false);
        };
        let [gone, came] = [&gone, &came].map(|files| Rows::Stored(table, files));
        let Some(changes) = if_kept(Changes::find(&self.target.layout(), gone, came))? else {
            return Ok(false);
        };
        self.send(changes, base.files.iter().map(DataFile::live_rows).sum())
    }

    /// Reads the database's rows, and sends what differs.
    fn compare(&mut self) -> Result<()> {
        let _span = info_span!("compare").entered();
        self.report.compared = true;
        let had = self.target.count()?;
        let copy = self.target.copy()?;
        let all = Rows::Stored(self.table, &self.table.files);
        let changes = Changes::find(&self.target.layout(), Rows::Copied(&copy), all)?;
        if self.send(changes, had)? {
            return Ok(());
        }
        Err(self
            .miscounted()
            .with_hint("drop the published table, and publish it again"))
    }

    fn miscounted(&self) -> Error {
        Error::table(format!(
            "`{}` would not have the model's {} rows; a trigger, another writer or the database's way of \
             comparing keys may be the cause",
            self.target.name(),
            self.rows
        ))
    }

    /// Sends changes to a table that `had` so many rows. Returns whether it then has the right number.
    fn send(&mut self, changes: Changes<'_>, had: u64) -> Result<bool> {
        let _span = info_span!("send").entered();
        let inserted = changes.send(&mut self.target, self.table, self.key, had)?;
        let has = info_span!("count").in_scope(|| self.target.count())?;
        self.report.inserted += inserted;
        self.report.deleted += (had + inserted).saturating_sub(has);
        Ok(has == self.rows)
    }
}

/// `None` if that failed because an older version's files have been deleted.
fn if_kept<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::Table | ErrorKind::Storage) => Ok(None),
        other => other.map(Some),
    }
}

fn stamp(table: &Table) -> Stamp {
    let file = |file: &DataFile| {
        let vector = file.add_action().deletion_vector.as_ref();
        let vector = vector.map(|it| format!(" {} {}", it.path_or_inline_dv, it.cardinality));
        format!("{}{}", file.path(), vector.unwrap_or_default())
    };
    Stamp {
        table: table.id().to_owned(),
        folder: hash::fingerprint([table.store.location.url().to_string()]),
        version: table.version().unwrap_or_default(),
        files: hash::fingerprint(table.files.iter().map(file)),
    }
}

/// The columns that identify a row: the key's, and a history's start. None if the key has an expression or a
/// nested column.
fn identity(model: &ProjectModel, table: &Table) -> Vec<String> {
    let kind = &model.definition.kind;
    let parts = kind.key().into_iter().flat_map(|key| &key.parts);
    let start = kind
        .history()
        .map(|it| Some(it.validity.valid_from_name.clone()));
    let stored = |name: Option<String>| {
        let name = name?;
        let field = table
            .schema
            .fields()
            .iter()
            .find(|it| names::same(it.name(), &name))?;
        (!field.data_type().is_nested()).then(|| field.name().clone())
    };
    let columns = parts
        .map(everwas_rules::model::Fragment::as_column)
        .chain(start);
    columns
        .map(stored)
        .collect::<Option<_>>()
        .unwrap_or_default()
}
