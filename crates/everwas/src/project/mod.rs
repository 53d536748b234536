//! A project folder: its settings and its models.

mod example;
mod order;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use everwas_rules::model::{Defaults, Model};
use everwas_rules::names::{self, TableName};
use everwas_rules::sql::MAX_TEXT_BYTES;
use object_store::ObjectStore;
use walkdir::WalkDir;

pub use self::settings::ByteSize;
pub(crate) use self::settings::Settings;
use crate::error::{Error, Result};
use crate::source::SourceSettings;
use crate::storage::{Address, DurableFileSystem};

/// A folder of models.
#[derive(Clone, Debug)]
pub struct Project {
    root: PathBuf,
    settings: Settings,
    models: BTreeMap<TableName, ProjectModel>,
    warehouse: Address,
    /// What local tables are read and written through. Tests put one here that fails.
    pub(crate) disk: Arc<dyn ObjectStore>,
}

/// A model and the file that it came from.
#[derive(Clone, Debug)]
pub(crate) struct ProjectModel {
    /// Relative to the project.
    pub path: PathBuf,
    pub definition: Model,
    /// The mistake in its file. The definition is then only a stand-in.
    mistake: Option<Error>,
}

impl ProjectModel {
    /// The model, unless its file has a mistake.
    pub(crate) fn sound(&self) -> Result<&Self> {
        self.mistake.clone().map_or(Ok(self), Err)
    }
}

impl Project {
    /// Reads `everwas.toml` and every model under `models/`. No source or table is opened.
    ///
    /// A mistake in a model is an error here only if it hides the model's name. Otherwise that model fails when it is used.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let root = fs::canonicalize(folder).ok().filter(|root| root.is_dir()).ok_or_else(|| {
            Error::project(format!("there is no project folder `{}`", folder.display()))
                .with_hint("name the folder with `--project`, or make one with `everwas init`")
        })?;
        let settings = Settings::read(&root)?;
        let defaults = Defaults { sqlmesh: ["config.yaml", "config.yml"].iter().any(|name| root.join(name).is_file()) };
        let mut models = BTreeMap::new();
        for path in sql_files(&root)? {
            let text = read_text(&root, &path)?;
            let (definition, mistake) = match Model::parse(&text, defaults).map_err(|error| Error::syntax(&path, error))
            {
                Ok(definition) => (definition, None),
                Err(error) => (Model::stand_in(&text).ok_or_else(|| error.clone())?, Some(error)),
            };
            if definition.enabled {
                add_model(&mut models, ProjectModel { path, definition, mistake })?;
            }
        }
        let mut project = Self::new(root, settings, models)?;
        project.break_circles();
        Ok(project)
    }

    /// A project with no models, whose one source, `name`, is the file at `path`.
    pub(crate) fn around(path: &Path, name: &str) -> Result<Self> {
        let root = std::env::current_dir().map_err(|error| Error::storage("find the working folder", error))?;
        let source = SourceSettings { path: Some(path.to_owned()), ..SourceSettings::default() };
        let settings = Settings { sources: [(name.to_owned(), source)].into(), ..Settings::default() };
        Self::new(root, settings, BTreeMap::new())
    }

    fn new(root: PathBuf, settings: Settings, models: BTreeMap<TableName, ProjectModel>) -> Result<Self> {
        let warehouse = Address::parse(&root, &settings.warehouse, "`warehouse` in `everwas.toml`")?;
        Ok(Self { root, settings, models, warehouse, disk: Arc::new(DurableFileSystem::default()) })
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

    /// The same project, but what it writes to its tables goes into the folder `changes`.
    pub(crate) fn overlaid(&self, changes: &Path) -> Self {
        Self { warehouse: Address::Overlaid(Box::new(self.warehouse.clone()), changes.to_owned()), ..self.clone() }
    }

    /// The folder of a model's Delta table.
    pub(crate) fn table_address(&self, name: &TableName) -> Address {
        name.parts().iter().fold(self.warehouse.clone(), |address, part| address.join(part))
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

/// The model files, relative to the project and sorted.
fn sql_files(root: &Path) -> Result<Vec<PathBuf>> {
    let (folder, mut found) = (root.join("models"), Vec::new());
    if !folder.is_dir() {
        return Ok(found);
    }
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'));
    let is_sql = |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"));
    for entry in WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_sql(entry.path()) => {
                found.extend(entry.path().strip_prefix(root).map(Path::to_owned));
            }
            Ok(_) => {}
            // An editor marks an open file with a hidden link to nowhere.
            Err(error) if error.path().is_some_and(is_hidden) => {}
            Err(error) => return Err(Error::storage("list `models`", error)),
        }
    }
    found.sort();
    Ok(found)
}

fn read_text(root: &Path, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(root.join(path))
        .and_then(|file| file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::storage(format_args!("read `{}`", path.display()), error))?;
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Error::project(format!("`{}` is over {} MiB long", path.display(), MAX_TEXT_BYTES >> 20))
            .with_hint("keep data in a file under `sources/`, and read it from there"));
    }
    String::from_utf8(bytes)
        .map_err(|_| Error::project(format!("`{}` is not UTF-8 text", path.display())).with_hint("save it as UTF-8"))
}
