//! `everwas track`: from an export to a history in one call.

mod encoding;
mod keys;
mod text;
mod undo;

use std::path::{Path, PathBuf};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_source::{Source, SourceSettings, Usage};
use everwas_spark::EngineSetting;
use everwas_sql::Catalog;
use everwas_table::storage::StorageUrl;
use serde::Serialize;

use self::undo::FileChanges;
use crate::engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{Progress, RunReport};

/// An export to [`track`](Project::track).
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    path: PathBuf,
    key: Vec<String>,
    name: Option<String>,
    encoding: Option<String>,
    engine: Option<EngineSetting>,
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
            engine: None,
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

    /// The engine that runs the model, as for [`Project::with_engine`].
    pub fn engine(mut self, engine: &str) -> Self {
        self.engine = Some(EngineSetting::given(engine));
        self
    }
}

/// What [`Project::track`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tracked {
    /// The files that were written or added to, relative to the project. None if the export was
    /// tracked already.
    pub written: Vec<PathBuf>,
    /// The run of the one model.
    #[serde(flatten)]
    pub run: RunReport,
}

/// The export as a source of the project.
struct ExportSource {
    name: TableName,
    settings: SourceSettings,
    /// Whether `everwas.toml` needs an entry for it.
    is_new: bool,
}

impl Project {
    /// Writes a model into `folder` that tracks all columns and deletes of an export, and runs it.
    ///
    /// The folder need not exist, or hold a project. No file is overwritten, and after an error all
    /// is as it was. If the model is there already, it is only run.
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
        let project = Self::open(folder)?.with_engine("embedded")?;
        let path = project.locate(&export.path)?;
        let name = text::model_name(export.name.as_deref(), &path)?;
        let mut origin = project.origin(&path, &name);
        let encoding = encoding::set(&project, &name, &mut origin, export)?;
        let mut written = Vec::new();
        let mut warnings = Vec::new();
        if let Some(model) = project.model(&name) {
            check_same(model.sound()?, &origin, export)?;
        } else {
            let sql = project
                .model_text(&name, &origin, export, options, &mut warnings)
                .map_err(|error| noting(error, &warnings))?;
            if origin.is_new {
                undo.append(
                    &project.root().join("everwas.toml"),
                    &(text::source_entry(&origin.name, &path)? + &encoding),
                )?;
                written.push("everwas.toml".into());
            }
            let file = text::free_file(project.root(), &name);
            undo.create(&project.root().join(&file), &sql)?;
            written.insert(0, file);
        }
        if let StorageUrl::Local(table) = project.table_url(&name) {
            undo.expect_folder(&table.join("_everwas"));
        }

        // The project is opened again, so that it has the new model and its own engine.
        let mut project = Self::open(project.root())?;
        if let Some(engine) = &export.engine {
            project = project.on(engine.clone());
        }
        let options = options.clone().models([name.to_string()]);
        let mut run = project.run_with_progress(&options, progress)?;
        let report = run.models.last_mut().ok_or("no model ran").or_bug()?;
        if let Some(error) = report
            .error
            .take_if(|error| !written.is_empty() && !error.may_have_landed())
        {
            return Err(noting(explained(error, &origin, &path), &warnings));
        }
        undo.keep();
        if let Some(error) = report.error.take() {
            return Err(error);
        }
        report.warn(warnings);
        Ok(Tracked { written, run })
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

    /// The source for the export at `path`. One that the project already has for it keeps its name
    /// and its settings.
    fn origin(&self, path: &Path, model: &TableName) -> ExportSource {
        let is_free = |name: &TableName| name != model && self.model(name).is_none();
        let by_place = text::name_under_sources(path).filter(is_free);
        let is_it = |name: &TableName, settings: &SourceSettings| match &settings.path {
            Some(other) => {
                is_free(name)
                    && !settings.change_feed
                    && relative(&self.root().join(other), self.root())
                        == relative(&self.root().join(path), self.root())
            }
            None => settings.url_env.is_none() && Some(name) == by_place.as_ref(),
        };
        if let Some((name, settings)) = self
            .sources()
            .find(|(name, settings)| is_it(name, settings))
        {
            return ExportSource {
                name,
                settings: settings.clone(),
                is_new: false,
            };
        }
        let settings = SourceSettings {
            path: Some(path.to_owned()),
            ..SourceSettings::default()
        };
        let is_set = |name: &TableName| self.sources().any(|(other, _)| other == *name);
        if let Some(name) = by_place.filter(|name| !is_set(name)) {
            return ExportSource {
                name,
                settings,
                is_new: false,
            };
        }
        let known = everwas_source::known_names(self.root());
        let table = text::free_name(model.parts().last().map_or("", String::as_str), |table| {
            let name = TableName::new(["exports", table]);
            is_free(&name)
                && !is_set(&name)
                && !known
                    .iter()
                    .any(|other| names::same(other, &name.to_string()))
        });
        ExportSource {
            name: TableName::new(["exports", &table]),
            settings,
            is_new: true,
        }
    }

    fn model_text(
        &self,
        name: &TableName,
        origin: &ExportSource,
        export: &Export,
        options: &RunOptions,
        warnings: &mut Vec<Warning>,
    ) -> Result<String> {
        engine::with(self, options, &|_| {}, |engine| {
            let usage = Usage::default();
            let opener = engine.session.opener(&usage, None);
            let source = opener
                .source(&origin.name, Some(&origin.settings))?
                .ok_or("the export has gone")
                .or_bug()?;
            let is_dated = is_dated(&source, &export.path, warnings)?;
            let columns: Vec<_> = source
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect();
            if export.key.is_empty() {
                return Err(keys::ask(&engine.session, source, is_dated, &options.stop)?);
            }
            let spelt = |name: &String| {
                let found = [name.as_str(), name.trim()]
                    .map(|name| columns.iter().find(|column| names::same(column, name)));
                found
                    .into_iter()
                    .flatten()
                    .next()
                    .map(String::as_str)
                    .ok_or_else(|| {
                        Error::project(format!(
                            "`{}` has no column `{name}`",
                            export.path.display()
                        ))
                        .with_hint(names::suggestion(
                            name,
                            "columns",
                            columns.iter().map(String::as_str),
                        ))
                    })
            };
            let key: Vec<_> = export.key.iter().map(spelt).collect::<Result<_>>()?;
            let is_sqlmesh = self.defaults.sqlmesh;
            Ok(text::ModelText {
                name,
                source: &origin.name,
                key: &key,
                columns: &columns,
                is_dated,
                is_sqlmesh,
            }
            .sql())
        })
    }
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
            Err(Error::input(format!(
                "`{name}` has no date in its name, unlike other files of `{}`",
                path.display()
            ))
            .with_hint(
                "put the date of the export in its name, as in `2024-03-01.csv`, or move it away",
            ))
        }
        Some(_) => {
            warnings.push(Warning::new(
                WarningCode::TrackedAsOneExport,
                format!(
                    "no file of `{}` has a date in its name, so together they are one export",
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
    let key: Vec<_> = history
        .key
        .parts
        .iter()
        .map(|part| part.as_column().unwrap_or_else(|| part.text.clone()))
        .collect();
    let is_same = key.len() == export.key.len()
        && key
            .iter()
            .zip(&export.key)
            .all(|(a, b)| names::same(a, b.trim()));
    if !export.key.is_empty() && !is_same {
        return Err(Error::project(format!(
            "`{name}` in `{file}` tracks this export by `{}`",
            key.join(",")
        ))
        .with_hint("give that key, or start another history with `--name`"));
    }
    Ok(())
}

/// Fits a run's hint to `track`. It may speak of the model and of its settings, and those have been
/// taken back.
fn explained(error: Error, origin: &ExportSource, path: &Path) -> Error {
    let hint = error.hint().unwrap_or_default();
    if hint.contains("dedupe_by") {
        error.with_hint("leave out `--key` to see which columns are unique")
    } else if hint.contains("the source's") && origin.is_new {
        let entry = text::source_entry(&origin.name, path).unwrap_or_default();
        let hint = format!(
            "{hint}\nSettings go into `everwas.toml`, under these lines:\n{}",
            entry.trim_end()
        );
        error.with_hint(hint)
    } else {
        error
    }
}
