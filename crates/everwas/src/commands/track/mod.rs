//! `everwas track`: from an export to a history in one call.

pub(crate) mod database;
mod entry;
mod keys;
mod problems;
mod records;
mod renames;
mod roles;
mod text;
mod undo;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::DataType;
use everwas_core::error::{Error, ErrorKind, OrBug, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::model::{Fragment, History};
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_rules::renames::{Rename, Renames};
use everwas_source::{Source, Usage, describe_columns};
use everwas_spark::EngineSetting;
use everwas_sql::{Catalog, Reading, Seen, Session};
use everwas_table::storage::StorageUrl;
use serde::Serialize;

use self::entry::ExportSource;
use self::roles::Roles;
use self::undo::FileChanges;
use crate::engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{Progress, RunReport};

/// What the queries that look at an export call it.
const EXPORT: &str = "_everwas_export";

/// An export to [`track`](Project::track).
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    path: PathBuf,
    key: Vec<String>,
    name: Option<String>,
    encoding: Option<String>,
    renames: Renames,
    roles: Roles,
    engine: Option<EngineSetting>,
    warehouse: Option<PathBuf>,
}

impl Export {
    /// A file that each export replaces, or a folder of exports with dates in their names.
    ///
    /// A relative path starts at the working folder or, if nothing is there, at the project's.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            key: Vec::new(),
            name: None,
            encoding: None,
            renames: Renames::default(),
            roles: Roles::default(),
            engine: None,
            warehouse: None,
        }
    }

    /// The columns that identify a row. Without them tracking fails, with a hint that names the
    /// unique ones.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = columns.into_iter().map(Into::into).collect();
        self
    }

    /// The model's name, rather than `history.` and the export's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The encoding of text that has no byte order mark, such as `windows-1252`, rather than UTF-8.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.encoding = Some(label.into());
        self
    }

    /// Says that the column `old` is called `new` in later exports. It goes into the model's
    /// `renamed_columns`.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.renames.0.push(Rename {
            old: old.into(),
            new: new.into(),
        });
        self
    }

    /// Columns that are stored, but open no version when they change.
    pub fn except(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.except = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Columns whose new values the open version takes in place, as with `overwrite_columns`.
    pub fn overwrite(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.overwrite = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Columns that say which part of the table an export is of, as with `scope_by`.
    pub fn scope(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.scope = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Where the model's table is kept, as for [`Project::with_warehouse`].
    pub fn warehouse(mut self, place: impl Into<PathBuf>) -> Self {
        self.warehouse = Some(place.into());
        self
    }

    /// The engine that runs the model, as for [`Project::with_engine`].
    pub fn engine(mut self, engine: &str) -> Self {
        self.engine = Some(EngineSetting::given(engine));
        self
    }
}

/// What [`Project::track`] or [`Project::track_database`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tracked {
    /// The files that were written or added to, relative to the project. None if the export was
    /// tracked already.
    pub written: Vec<PathBuf>,
    /// The tables of a database that were left out, as they have no primary key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_key: Vec<String>,
    /// The run of the models.
    #[serde(flatten)]
    pub run: RunReport,
}

impl Project {
    /// Writes a model into `folder` that tracks all columns and deletes of an export, and runs it.
    ///
    /// The folder need not exist, or hold a project. After an error all is as it was, and
    /// the error lists every problem of the export. If the model is there already, it is only run,
    /// with any new [renames](Export::rename).
    ///
    /// ```
    /// use everwas::inspect::Export;
    /// use everwas::{Project, RunOptions};
    ///
    /// let folder = tempfile::tempdir()?;
    /// let file = folder.path().join("prices.csv");
    /// std::fs::write(&file, "sku,price\na,10\nb,20\n")?;
    /// let export = Export::new(file).key(["sku"]);
    /// let tracked = Project::track(folder.path(), &export, &RunOptions::default(), |_| {})?;
    /// assert_eq!(tracked.run.models[0].model, "history.prices");
    /// assert_eq!(tracked.run.models[0].counts.opened, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn track(
        folder: impl AsRef<Path>,
        export: &Export,
        options: &RunOptions,
        progress: impl Fn(Progress<'_>) + Sync,
    ) -> Result<Tracked> {
        let mut undo = FileChanges::default();
        undo.make_folder(folder.as_ref())?;
        // The export's columns are looked at on this machine, wherever its model runs.
        let mut project = Self::open(folder)?.with_engine("embedded")?;
        if let Some(place) = &export.warehouse {
            project = project.with_warehouse(place)?;
        }
        let path = project.locate(&export.path)?;
        let name = text::model_name(export.name.as_deref(), &path)?;
        let mut source = ExportSource::find(&project, &path, &name);
        if let Some(label) = &export.encoding {
            source.set_encoding(label)?;
        }
        let is_new = project.model(&name).is_none();
        let mut warnings = Vec::new();
        let tracked = project
            .write_model(
                &name,
                &mut source,
                (export, options),
                &mut undo,
                &mut warnings,
            )
            .and_then(|written| {
                let run = project.run_tracked(&name, export, options, &mut undo, progress)?;
                Ok(Tracked {
                    written,
                    without_key: Vec::new(),
                    run,
                })
            });
        let error = match tracked {
            Ok(mut tracked) => {
                undo.keep();
                let report = tracked
                    .run
                    .models
                    .last_mut()
                    .ok_or("no model ran")
                    .or_bug()?;
                report.warn(warnings);
                if let Some(file) = tracked.written.first().filter(|_| is_new) {
                    // The history is there, whether or not its model gets the comment.
                    let _ = project.note_findings(&name, &source, file, options);
                }
                return Ok(tracked);
            }
            Err(error) if error.may_have_landed() => {
                undo.keep();
                return Err(error);
            }
            Err(error) => error,
        };
        if !is_new || !matches!(error.kind(), ErrorKind::Input | ErrorKind::Refused) {
            return Err(noting(error, &warnings));
        }
        // The model that its hint speaks of is taken back.
        let error = match error.hint() {
            Some(hint) if hint.contains("dedupe_by") => {
                error.with_hint("leave out `--key` to see which columns are unique")
            }
            _ => error,
        };
        engine::with(&project, options, &|_| {}, |engine| {
            let given = (export, options.force);
            Err(noting(
                problems::all(&engine.session, &source, given, error),
                &warnings,
            ))
        })
    }

    /// Writes the model and the source's entry, or what they lack. Returns the files.
    fn write_model(
        &self,
        name: &TableName,
        source: &mut ExportSource,
        (export, options): (&Export, &RunOptions),
        undo: &mut FileChanges,
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<PathBuf>> {
        let mut written = Vec::new();
        if let Some(model) = self.model(name) {
            check_same(model.sound()?, source, export)?;
            if renames::write(self, model, &export.renames, undo)? {
                written.push(model.path.clone());
            }
            written.extend(source.write(self, undo)?);
        } else {
            let sql = engine::with(self, options, &|_| {}, |engine| {
                warnings.extend(records::find(&engine.session, source, &export.key)?);
                self.model_text(&engine.session, name, source, export, warnings)
            })?;
            // The entry comes first, so that a kill leaves no model without its source.
            written.extend(source.write(self, undo)?);
            let file = text::free_file(self.root(), name);
            undo.create(&self.root().join(&file), &sql)?;
            written.insert(0, file);
        }
        Ok(written)
    }

    /// Runs the model that has just been written.
    fn run_tracked(
        &self,
        name: &TableName,
        export: &Export,
        options: &RunOptions,
        undo: &mut FileChanges,
        progress: impl Fn(Progress<'_>) + Sync,
    ) -> Result<RunReport> {
        if let StorageUrl::Local(table) = self.table_url(name) {
            undo.expect_folder(&table.join("_everwas"));
        }
        // The project is opened again, so that it has the new model and its own engine.
        let mut project = Self::open(self.root())?;
        if let Some(engine) = &export.engine {
            project = project.on(engine.clone());
        }
        if let Some(place) = &export.warehouse {
            project = project.with_warehouse(place)?;
        }
        let options = options.clone().models([name.to_string()]);
        let mut run = project.run_with_progress(&options, progress)?;
        match run.models.last_mut().and_then(|report| report.error.take()) {
            Some(error) => Err(error),
            None => Ok(run),
        }
    }

    /// Adds to the model's `file` the types and conventions that its first run has found.
    fn note_findings(
        &self,
        name: &TableName,
        source: &ExportSource,
        file: &Path,
        options: &RunOptions,
    ) -> Result<()> {
        let project = self.reopen()?;
        let model = project.model(name).ok_or("the model has gone").or_bug()?;
        let table = engine::with(&project, options, &|_| {}, |engine| engine.table(model))?;
        let sources = &table.state.contents.source.columns;
        let columns = describe_columns(&sources[source.name.to_string()]);
        if !columns.is_empty() {
            let mut changes = FileChanges::default();
            changes.append(&self.root().join(file), &text::findings(&columns))?;
            changes.keep();
        }
        Ok(())
    }

    /// The export's path as `everwas.toml` has it: relative to the project, so that both can move
    /// together.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let StorageUrl::Local(inside) = StorageUrl::parse(self.root(), path, "the export's path")?
        else {
            return Ok(path.to_owned());
        };
        let found = [path, &inside]
            .into_iter()
            .find(|path| path.exists())
            .ok_or_else(|| {
                Error::input(format!("there is no file or folder `{}`", path.display()))
                    .with_hint("name an export, or a folder of exports with dates in their names")
            })?;
        let unreadable = |error| Error::storage(format_args!("read `{}`", path.display()), error);
        if self
            .root()
            .starts_with(found.canonicalize().map_err(unreadable)?)
        {
            return Err(Error::project(format!(
                "the project would lie among the exports in `{}`",
                path.display()
            ))
            .with_hint("name a folder elsewhere for it with `--project`"));
        }
        // A link such as `latest.csv` must stay a link, so only the folder above is resolved.
        let found = std::path::absolute(found).map_err(unreadable)?;
        let absolute = match (found.parent(), found.file_name()) {
            (Some(folder), Some(name)) => folder.canonicalize().map_err(unreadable)?.join(name),
            _ => found.canonicalize().map_err(unreadable)?,
        };
        Ok(relative(&absolute, self.root()))
    }

    fn model_text(
        &self,
        session: &Session,
        name: &TableName,
        origin: &ExportSource,
        export: &Export,
        warnings: &mut Vec<Warning>,
    ) -> Result<String> {
        let seen = Seen {
            columns: &serde_json::Value::Null,
            is_known: &|_| false,
            reading: Reading {
                renames: export.renames.clone(),
                ..Reading::default()
            },
        };
        let open = |usage: &Usage| {
            let opener = session.opener(usage, Some(&seen));
            let source = opener.source(&origin.name, Some(&origin.settings))?;
            source.ok_or("the export has gone").or_bug()
        };
        let source = open(&Usage::default())?;
        let is_dated = is_dated(&source, &export.path, warnings)?;
        let columns: Vec<_> = source.columns.iter().map(|it| it.name.clone()).collect();
        let require = |name: &str| {
            if columns.iter().any(|column| names::same(column, name)) {
                return Ok(());
            }
            let known = columns.iter().map(String::as_str);
            Err(Error::project(format!(
                "`{}` has no column `{name}`",
                export.path.display()
            ))
            .with_hint(names::suggestion(name, "columns", known)))
        };
        for Rename { new, .. } in &export.renames.0 {
            require(export.renames.current(new))?;
        }
        if export.key.is_empty() {
            return Err(keys::ask(session, source, is_dated, &session.stop)?);
        }
        let key = current(&export.key, &export.renames, &columns);
        let roles = export.roles.spelt(&export.renames, &columns);
        key.iter()
            .chain(roles.columns())
            .try_for_each(|part| require(part))?;

        // As numbers, the codes `1.1` and `1.10` would be one key.
        let mut text_key = Vec::new();
        if key.iter().any(|part| source.is_inferred(part)) {
            let typed = open(&Usage {
                bare: key.iter().map(|part| part.to_lowercase()).collect(),
                ..Usage::default()
            })?;
            let has_fraction = |data_type: &DataType| {
                data_type.is_floating() || matches!(data_type, DataType::Decimal128(_, 1..))
            };
            let columns = typed.columns.into_iter();
            let columns = columns.filter(|it| it.data_type.as_ref().is_some_and(has_fraction));
            text_key.extend(columns.map(|it| it.name).filter(|name| key.contains(name)));
        }
        // They differ in each export, and would give every key a version.
        let mut left_out = source.time_columns()?;
        let named = || key.iter().chain(roles.columns());
        left_out.retain(|name| is_dated && !named().any(|it| names::same(it, name)));
        let text = text::ModelText {
            left_out: &left_out,
            name,
            source: &origin.name,
            key: &key,
            roles: &roles,
            text_key: &text_key,
            renames: &export.renames,
            columns: &columns,
            delivery: if is_dated {
                text::Delivery::DatedFiles
            } else {
                text::Delivery::OneFile
            },
            is_sqlmesh: self.defaults.sqlmesh,
        };
        Ok(text.sql())
    }
}

/// A session in which [`EXPORT`] names `source`.
fn with_export(session: &Session, source: Source) -> Session {
    let mut session = session.clone();
    session
        .given
        .insert(TableName::new([EXPORT]), Arc::new(source));
    session
}

/// The columns of a list, under the names that `columns` have for them after `renames`.
fn current(listed: &[String], renames: &Renames, columns: &[String]) -> Vec<String> {
    let olds = renames.0.iter().map(|rename| rename.old.clone());
    let known: Vec<_> = columns.iter().cloned().chain(olds).collect();
    let mut parts = keys::split(listed, &known);
    renames.apply(&mut parts);
    keys::split(&parts, columns)
}

/// The way from `root`, which has no links, to `path`. Between two drives of Windows there is none,
/// so the path stays whole.
fn relative(path: &Path, root: &Path) -> PathBuf {
    let mut way = PathBuf::new();
    for above in root.ancestors() {
        if let Ok(below) = path.strip_prefix(above) {
            return way.join(below);
        }
        way.push("..");
    }
    path.to_owned()
}

/// Puts the warnings before an error's hint. One may name the real cause, as when the files of a
/// folder were taken for one export.
fn noting(error: Error, warnings: &[Warning]) -> Error {
    let hint = warnings
        .iter()
        .map(|warning| warning.message.as_str())
        .chain(error.hint())
        .collect::<Vec<_>>()
        .join(".\n");
    if warnings.is_empty() {
        error
    } else {
        error.with_hint(hint)
    }
}

/// Whether the source is a folder of dated exports, rather than one export.
fn is_dated(source: &Source, path: &Path, warnings: &mut Vec<Warning>) -> Result<bool> {
    let files = source.file_times().unwrap_or_default();
    let is_one_file = matches!(files[..], [(name, _)] if path.ends_with(name));
    match files.iter().find(|(_, time)| time.is_none()) {
        None if is_one_file => {
            warnings.push(Warning::new(
                WarningCode::TrackedAsOneExport,
                "only this one file is tracked; if each export has a new name, put them in a \
                 folder and track that",
            ));
            Ok(false)
        }
        _ if is_one_file => Ok(false),
        None => Ok(!files.is_empty()),
        Some((name, _)) if files.iter().any(|(_, time)| time.is_some()) => {
            Err(problems::undated_file(name))
        }
        Some(_) => {
            warnings.push(Warning::new(
                WarningCode::TrackedAsOneExport,
                format!(
                    "no file of `{}` has a date in its name, so together they are one export; for \
                     dates in another form, set the source's `file_time_format`",
                    path.display()
                ),
            ));
            Ok(false)
        }
    }
}

/// Fails unless a model that is there already does what was asked for.
fn check_same(model: &ProjectModel, origin: &ExportSource, export: &Export) -> Result<()> {
    let name = &model.definition.name;
    let file = model.path.display();
    let history = model
        .definition
        .kind
        .history()
        .filter(|_| !origin.is_new && model.definition.reads.contains(&origin.name));
    let Some(history) = history else {
        return Err(Error::project(format!(
            "`{name}` in `{file}` is a model already, and no history of this export"
        ))
        .with_hint(
            "choose another name with `--name`, or put the new export where that model reads it",
        ));
    };
    check_key(model, history, &export.key, &export.renames)?;
    export.roles.check_same(model, history)
}

/// Fails if a key was `given`, and a model that is there already has another.
fn check_key(
    model: &ProjectModel,
    history: &History,
    given: &[String],
    renames: &Renames,
) -> Result<()> {
    let name = &model.definition.name;
    let file = model.path.display();
    let renames = model.definition.renamed_columns.followed_by(renames);
    let part = |part: &Fragment| part.as_column().unwrap_or_else(|| part.text.clone());
    let mut key: Vec<_> = history.key.parts.iter().map(part).collect();
    renames.apply(&mut key);
    let is_same = current(given, &renames, &key) == key;
    if !given.is_empty() && !is_same {
        return Err(Error::project(format!(
            "`{name}` in `{file}` tracks this export by `{}`",
            key.join(",")
        ))
        .with_hint("give that key, or start another history with `--name`"));
    }
    Ok(())
}
