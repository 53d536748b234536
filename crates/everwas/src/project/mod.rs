//! A project folder: its settings and its models.

mod example;
mod order;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use everwas_rules::model::{Defaults, Model};
use everwas_rules::names::{self, TableName};

pub use self::settings::ByteSize;
pub(crate) use self::settings::Settings;
use crate::error::{Error, Result};
use crate::source::SourceSettings;

/// A folder of models, loaded and checked.
#[derive(Clone, Debug)]
pub struct Project {
    root: PathBuf,
    settings: Settings,
    models: BTreeMap<TableName, ProjectModel>,
}

/// A model and the file that it came from.
#[derive(Clone, Debug)]
pub(crate) struct ProjectModel {
    /// Relative to the project.
    pub path: PathBuf,
    pub definition: Model,
}

impl Project {
    /// Reads `everwas.toml` and every model under `models/`. No source or table is opened.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let root = fs::canonicalize(folder).ok().filter(|root| root.is_dir()).ok_or_else(|| {
            Error::project(format!("there is no project folder `{}`", folder.display()))
                .with_hint("name the folder with `--project`, or make one with `everwas init`")
        })?;
        let settings = Settings::read(&root)?;
        let defaults = Defaults { sqlmesh: ["config.yaml", "config.yml"].iter().any(|name| root.join(name).is_file()) };
        let mut paths = Vec::new();
        find_sql_files(&root, Path::new("models"), &mut paths)?;
        paths.sort();

        let mut models = BTreeMap::new();
        for path in paths {
            let definition =
                Model::parse(&read_text(&root, &path)?, defaults).map_err(|error| Error::syntax(&path, error))?;
            if definition.enabled {
                add_model(&mut models, ProjectModel { path, definition })?;
            }
        }
        let project = Self { root, settings, models };
        project.in_order(&[])?;
        Ok(project)
    }

    /// A project with no models, whose one source, `name`, is the file at `path`.
    pub(crate) fn around(path: &Path, name: &str) -> Result<Self> {
        let root = std::env::current_dir().map_err(|error| Error::storage("find the working folder", error))?;
        let source = SourceSettings { path: Some(path.to_owned()), ..SourceSettings::default() };
        let settings = Settings { sources: [(name.to_owned(), source)].into(), ..Settings::default() };
        Ok(Self { root, settings, models: BTreeMap::new() })
    }

    /// The project's folder, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &ProjectModel> {
        self.models.values()
    }

    pub(crate) fn model(&self, name: &TableName) -> Option<&ProjectModel> {
        self.models.get(name)
    }

    /// A run with nothing to do would look like a success to a scheduler that is in the wrong folder.
    pub(crate) fn require_models(&self) -> Result<()> {
        if self.models.is_empty() {
            return Err(Error::project(format!("there are no models in `{}`", self.root.join("models").display()))
                .with_hint("name the project's folder with `--project`, or start one with `everwas init`"));
        }
        Ok(())
    }

    /// The model that a user named.
    pub(crate) fn find_model(&self, name: &str) -> Result<&ProjectModel> {
        self.model(&TableName::from_dotted(name)).ok_or_else(|| {
            let known: Vec<_> = self.models.keys().map(ToString::to_string).collect();
            Error::project(format!("there is no model `{name}`")).with_hint(names::suggestion(
                name,
                "models",
                known.iter().map(String::as_str),
            ))
        })
    }

    /// The `[sources."a.b"]` tables of `everwas.toml`.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (TableName, &SourceSettings)> {
        self.settings.sources.iter().map(|(name, settings)| (TableName::from_dotted(name), settings))
    }

    /// The folder of a model's Delta table.
    pub(crate) fn table_path(&self, name: &TableName) -> PathBuf {
        name.parts().iter().fold(self.root.join(&self.settings.warehouse), |path, part| path.join(part))
    }
}

fn add_model(models: &mut BTreeMap<TableName, ProjectModel>, model: ProjectModel) -> Result<()> {
    let name = model.definition.name.clone();
    let nested = |other: &TableName| other.parts().starts_with(name.parts()) || name.parts().starts_with(other.parts());
    if let Some((other_name, other)) = models.iter().find(|(other, _)| nested(other)) {
        return Err(Error::project(format!(
            "`{other_name}` in `{}` and `{name}` in `{}` would share a table folder",
            other.path.display(),
            model.path.display()
        ))
        .with_hint("give one of the models another name"));
    }
    models.insert(name, model);
    Ok(())
}

fn find_sql_files(root: &Path, folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    if !root.join(folder).is_dir() {
        return Ok(());
    }
    let unreadable = |error| Error::storage(format_args!("list `{}`", folder.display()), error);
    for entry in fs::read_dir(root.join(folder)).map_err(unreadable)? {
        let name = entry.map_err(unreadable)?.file_name();
        let path = folder.join(&name);
        if name.to_string_lossy().starts_with('.') {
            continue;
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
            found.push(path);
        } else {
            find_sql_files(root, &path, found)?;
        }
    }
    Ok(())
}

fn read_text(root: &Path, path: &Path) -> Result<String> {
    let bytes =
        fs::read(root.join(path)).map_err(|error| Error::storage(format_args!("read `{}`", path.display()), error))?;
    String::from_utf8(bytes)
        .map_err(|_| Error::project(format!("`{}` is not UTF-8 text", path.display())).with_hint("save it as UTF-8"))
}
