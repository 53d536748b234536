//! A project folder: its settings and its models.

mod broken;
mod byte_size;
mod dotenv;
mod files;
mod load;
mod order;
mod overlap;
mod ranges;
mod select;
mod settings;
mod sqlmesh;
mod unit_tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use everwas_core::error::{Error, Result};
use everwas_core::stop::Stop;
use everwas_database::Databases;
use everwas_rules::audits::{Audit, Call};
use everwas_rules::model::Defaults;
use everwas_rules::names::{self, TableName};
use everwas_rules::time::Time;
use everwas_source::SourceSettings;
use everwas_spark::{EngineSetting, Server};
pub(crate) use everwas_sql::ProjectModel;
use everwas_sql::{Catalog, Session};
use everwas_table::storage::{DurableFileSystem, Storage, StorageUrl};
use object_store::ObjectStore;
use tokio::runtime::Handle;

use self::broken::Mistakes;
pub use self::byte_size::ByteSize;
use self::load::Loader;
pub(crate) use self::select::fits;
pub(crate) use self::settings::Settings;
use self::sqlmesh::SqlmeshConfig;

/// A folder of models.
#[derive(Clone, Debug)]
pub struct Project {
    root: PathBuf,
    settings: Settings,
    pub(crate) defaults: Defaults,
    models: Arc<BTreeMap<TableName, ProjectModel>>,
    /// The audits in `audits/`, each with its file.
    audits: Arc<[(PathBuf, Audit)]>,
    mistakes: Arc<Mistakes>,
    /// The names of the sources that [`Self::with_source`] has set.
    given: Vec<TableName>,
    /// A file of SQLMesh's unit tests for each model that has any.
    pub(crate) unit_tests: Arc<BTreeMap<TableName, PathBuf>>,
    /// The name of the database that SQLMesh's gateway has, if that is a DuckDB file.
    gateway_database: Option<String>,
    warehouse: StorageUrl,
    /// What stops the calls that take no options.
    pub(crate) stop: Stop,
    /// What local tables are read and written through. Tests put one here that fails.
    pub(crate) disk: Arc<dyn ObjectStore>,
}

impl Project {
    /// Reads the settings, the models and the audits. No source or table is opened.
    ///
    /// A mistake in the file of a model or an audit is no error here. It fails the models that
    /// depend on that file, when they are used.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let root = fs::canonicalize(folder)
            .ok()
            .filter(|root| root.is_dir())
            .ok_or_else(|| {
                Error::project(format!("there is no project folder `{}`", folder.display()))
                    .with_hint(
                        "check the path, which is `--project` on the command line, or make a \
                         project with `everwas init`",
                    )
            })?;
        let mut settings = Settings::read(&root)?;
        let config = SqlmeshConfig::read(&root, &settings.variables)?;
        if let Some(engine) = std::env::var_os("EVERWAS_ENGINE").filter(|engine| !engine.is_empty())
        {
            settings.engine = Some(EngineSetting::new(
                engine.to_string_lossy().into(),
                "`EVERWAS_ENGINE`",
            ));
        }

        let mut loader = Loader {
            root: &root,
            config: &config,
            models: BTreeMap::new(),
            mistakes: Mistakes::default(),
        };
        loader.read_models(&mut settings)?;
        let audits = loader.read_audits()?.into();
        loader.read_externals(&settings)?;
        let Loader {
            models, mistakes, ..
        } = loader;
        let mut project = Self {
            audits,
            mistakes: Arc::new(mistakes),
            unit_tests: unit_tests::find(&root, &config.defaults)?.into(),
            gateway_database: add_gateway(&root, &config, &mut settings),
            defaults: config.defaults,
            ..Self::new(root, settings, models)?
        };
        project.break_circles();
        Ok(project)
    }

    /// This project with the files that it has now.
    pub(crate) fn reopen(&self) -> Result<Self> {
        let mut project = Self::open(&self.root)?;
        project.settings.engine.clone_from(&self.settings.engine);
        project.warehouse = self.warehouse.clone();
        project.stop = self.stop.clone();
        Ok(project)
    }

    /// A project with no models, whose one source, `name`, is the file at `path`.
    pub(crate) fn around(path: &Path, name: &str) -> Result<Self> {
        let root = std::env::current_dir()
            .map_err(|error| Error::storage("find the working folder", error))?;
        let source = SourceSettings {
            path: Some(path.to_owned()),
            ..SourceSettings::default()
        };
        let settings = Settings {
            sources: [(name.to_owned(), source)].into(),
            ..Settings::default()
        };
        Self::new(root, settings, BTreeMap::new())
    }

    fn new(
        root: PathBuf,
        settings: Settings,
        models: BTreeMap<TableName, ProjectModel>,
    ) -> Result<Self> {
        let warehouse =
            StorageUrl::parse(&root, &settings.warehouse, "`warehouse` in `everwas.toml`")?;
        Ok(Self {
            root,
            settings,
            models: Arc::new(models),
            defaults: Defaults::default(),
            audits: Arc::default(),
            mistakes: Arc::default(),
            given: Vec::new(),
            unit_tests: Arc::default(),
            gateway_database: None,
            stop: Stop::default(),
            warehouse,
            disk: Arc::new(DurableFileSystem::default()),
        })
    }

    /// Has the source `name` be the file, folder or Delta table at `path`, whatever `everwas.toml`
    /// says of it.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let project = everwas::Project::init(folder.path())?;
    /// std::fs::write(folder.path().join("today.csv"), "id,name,price\n7,Tea egg,2.00\n")?;
    /// let report = project.with_source("exports.menu", "today.csv")?.run(&Default::default())?;
    /// assert_eq!(report.models[0].counts.opened, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_source(mut self, name: &str, path: impl Into<PathBuf>) -> Result<Self> {
        let name = TableName::from_dotted(name);
        if self
            .model(&name)
            .is_some_and(|model| !model.definition.is_external())
        {
            return Err(Error::project(format!(
                "`{name}` is a model, so it cannot be given as a source"
            ))
            .with_hint("use the name that its query reads"));
        }
        self.settings
            .sources
            .retain(|known, _| TableName::from_dotted(known) != name);
        let source = SourceSettings {
            path: Some(path.into()),
            ..SourceSettings::default()
        };
        self.settings.sources.insert(name.to_string(), source);
        self.given.push(name);
        Ok(self)
    }

    /// Has commands run on this engine, whatever `EVERWAS_ENGINE` and `everwas.toml` say.
    ///
    /// It is the URL of a Spark Connect server, such as `sc://host:15002`, or `embedded` for this
    /// machine.
    pub fn with_engine(self, engine: &str) -> Result<Self> {
        let project = self.on(EngineSetting::given(engine));
        project.server()?;
        Ok(project)
    }

    /// Keeps the tables in this folder or under this URL, whatever `everwas.toml` says. A relative path
    /// starts at the project's folder.
    pub fn with_warehouse(mut self, place: impl AsRef<Path>) -> Result<Self> {
        self.warehouse = StorageUrl::parse(&self.root, place.as_ref(), "the warehouse")?;
        Ok(self)
    }

    /// Has the calls that take no [`RunOptions`](crate::RunOptions), such as [`query`](Self::query), stop
    /// soon after another thread sets `flag`.
    #[must_use]
    pub fn with_stop_flag(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = Stop::new(flag);
        self
    }

    pub(crate) fn on(mut self, engine: EngineSetting) -> Self {
        self.settings.engine = Some(engine);
        self
    }

    /// The Spark server to run on. `None` on the embedded engine.
    pub(crate) fn server(&self) -> Result<Option<Server>> {
        self.settings
            .engine
            .as_ref()
            .map_or(Ok(None), EngineSetting::server)
    }

    /// Fails if the project is set to run on Spark.
    pub(crate) fn require_embedded(&self, command: &str) -> Result<()> {
        match self.server()? {
            Some(_) => Err(everwas_spark::unsupported(format_args!("`{command}`"))),
            None => Ok(()),
        }
    }

    /// Fails if no model reads a source that [`Self::with_source`] has set. With a misspelt name, a
    /// run would quietly read an old file in place of the rows that it was given.
    pub(crate) fn require_given_read(&self) -> Result<()> {
        let read = || {
            self.models()
                .flat_map(|model| &model.definition.reads)
                .filter(|name| {
                    self.model(name)
                        .is_none_or(|model| model.definition.is_external())
                })
        };
        // What a model with a mistake reads is not known.
        if self.models().any(|model| model.mistake.is_some()) {
            return Ok(());
        }
        let Some(unread) = self
            .given
            .iter()
            .find(|name| !read().any(|read| read == *name))
        else {
            return Ok(());
        };
        let known: std::collections::BTreeSet<_> = read().map(ToString::to_string).collect();
        Err(
            Error::project(format!("no model reads the source `{unread}`")).with_hint(
                names::suggestion(
                    &unread.to_string(),
                    "sources",
                    known.iter().map(String::as_str),
                ),
            ),
        )
    }

    /// The project's folder, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A session that plans queries over this project's models and sources.
    pub(crate) fn session(
        &self,
        runtime: &Handle,
        now: Time,
        memory_limit: usize,
        stop: &Stop,
    ) -> Result<Session> {
        let storage = Storage::new(&self.root, self.disk.clone(), runtime);
        let databases = Databases::new(&self.root, &self.settings.databases, stop.clone());
        let catalog = Arc::new(self.clone());
        let mut session = Session::new(catalog, storage, databases, runtime, now, memory_limit)?;
        session.stop = stop.clone();
        Ok(session)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The audit that a model calls, and the file that defines it.
    pub(crate) fn find_audit<'a>(
        &'a self,
        model: &'a ProjectModel,
        call: &Call,
    ) -> Result<(&'a Path, &'a Audit)> {
        let own = &model.definition.own_audits;
        if let Some(mistake) = self.mistakes.audits.get(&call.name)
            && own.iter().all(|audit| audit.name != call.name)
        {
            return Err(mistake.clone());
        }
        let known = own.iter().chain(self.audits.iter().map(|(_, audit)| audit));
        let audit = call
            .find(known)
            .map_err(|error| Error::syntax(&model.path, error))?;
        let file = self
            .audits
            .iter()
            .find(|(_, other)| std::ptr::eq(other, audit));
        Ok((file.map_or(&model.path, |(path, _)| path), audit))
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &ProjectModel> {
        self.models.values()
    }

    /// Fails if there are no models. A run with nothing to do would look like a success to a
    /// scheduler that is in the wrong folder.
    pub(crate) fn require_models(&self) -> Result<()> {
        if self.models.is_empty() {
            return Err(Error::project(format!(
                "there are no models in `{}`",
                self.root.join("models").display()
            ))
            .with_hint(
                "name the project's folder with `--project`, or start one with `everwas init`",
            ));
        }
        Ok(())
    }

    /// The `[sources."a.b"]` tables of `everwas.toml`.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (TableName, &SourceSettings)> {
        let named = self
            .settings
            .sources
            .iter()
            .filter(|(name, _)| !name.contains('*'));
        named.map(|(name, settings)| (TableName::from_dotted(name), settings))
    }

    /// The `[sources."a.*"]` tables of `everwas.toml`.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = (&str, &SourceSettings)> {
        let all = self
            .settings
            .sources
            .iter()
            .map(|(name, it)| (name.as_str(), it));
        all.filter(|(name, _)| name.contains('*'))
    }

    /// A copy of this project whose writes to its tables go into the folder `changes`.
    pub(crate) fn overlaid(&self, changes: StorageUrl) -> Self {
        Self {
            warehouse: StorageUrl::Overlaid(Box::new(self.warehouse.clone()), Box::new(changes)),
            ..self.clone()
        }
    }

    pub(crate) fn warehouse(&self) -> &StorageUrl {
        &self.warehouse
    }
}

/// Makes the DuckDB file of SQLMesh's gateway a database under the gateway's name, unless `everwas.toml` has
/// one of that name, which then takes its place. Returns the name if there is a file to read.
fn add_gateway(root: &Path, config: &SqlmeshConfig, settings: &mut Settings) -> Option<String> {
    let file = config
        .duckdb
        .as_ref()
        .filter(|file| root.join(file).is_file())?;
    let name = if config.gateway.is_empty() {
        "default"
    } else {
        &config.gateway
    };
    let database = settings.databases.entry(name.to_owned()).or_default();
    if database.url_env.is_none() {
        database.path.get_or_insert_with(|| file.clone());
        database.driver.get_or_insert_with(|| "duckdb".to_owned());
    }
    Some(name.to_owned())
}

impl Catalog for Project {
    fn root(&self) -> &Path {
        &self.root
    }

    fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    fn spark_catalog(&self) -> Option<&str> {
        self.settings.catalog.as_deref()
    }

    fn default_database(&self) -> Option<&str> {
        self.gateway_database.as_deref()
    }

    fn require_outside_tables(&self, source: &TableName, path: &Path) -> Result<()> {
        self.require_outside(source, path)
    }

    fn model(&self, name: &TableName) -> Option<&ProjectModel> {
        self.models.get(name)
    }

    fn find_model(&self, name: &str) -> Result<&ProjectModel> {
        self.model(&self.defaults.shortened(TableName::from_dotted(name.trim())))
            .ok_or_else(|| {
                if let Some(mistake) = self.unnamed_mistake() {
                    return mistake.clone().within(format_args!(
                        "there is no model `{name}`, unless it is in a file with a mistake"
                    ));
                }
                let known: Vec<_> = self.models.keys().map(ToString::to_string).collect();
                Error::project(format!("there is no model `{name}`")).with_hint(names::suggestion(
                    name,
                    "models",
                    known.iter().map(String::as_str),
                ))
            })
    }

    fn unnamed_mistake(&self) -> Option<&Error> {
        self.mistakes.unnamed.as_ref()
    }

    fn table_url(&self, name: &TableName) -> StorageUrl {
        name.parts()
            .iter()
            .fold(self.warehouse.clone(), |url, part| url.join(part))
    }

    fn source_settings(&self, name: &TableName) -> Option<&SourceSettings> {
        if let Some((_, own)) = self.sources().find(|(known, _)| known == name) {
            return Some(own);
        }
        let fitting = self.patterns().filter(|(pattern, _)| fits(pattern, name));
        let closest = fitting.max_by_key(|(pattern, _)| pattern.len());
        closest.map(|(_, settings)| settings)
    }

    fn names(&self) -> Vec<TableName> {
        let sources = self.sources().map(|(name, _)| name);
        self.models.keys().cloned().chain(sources).collect()
    }
}
