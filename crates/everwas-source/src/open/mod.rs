//! From a source's name to its files and columns.
//!
//! This module finds out what kind of thing a name stands for. [`files`] opens files and folders,
//! [`tables`] opens Delta tables and catalogs, [`database`] the tables of databases, and [`feed`] a
//! Delta table's changes.
//! [`recall`] holds a source against what earlier runs saw of it, and [`survey`] lists its faults.

mod database;
mod feed;
mod files;
mod recall;
pub(crate) mod survey;
mod tables;

use std::path::Path;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_core::warning::Warning;
use everwas_database::Databases;
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_spark::Cluster;
use everwas_table::storage::{Storage, StorageUrl, TableLocation};

pub use self::recall::{Coverage, Reading};
use crate::columns::Usage;
use crate::formats::{delta, split_format};
use crate::input::Input;
use crate::listing::{FileListing, ListedFile};
use crate::settings::{Format, SourceSettings};
use crate::source::{Source, SourceFile};
use crate::{listing, to_spark};

/// What earlier runs learnt of a query's sources.
pub struct Seen<'a> {
    /// An earlier `Query::source_columns`.
    pub columns: &'a serde_json::Value,
    /// Whether those columns cover this file, so that it need not be opened.
    pub is_known: &'a (dyn Fn(&SourceFile) -> bool + Sync),
    /// How the model that remembers them reads its sources.
    pub reading: Reading<'a>,
}

/// Opens the sources of one query.
pub struct Opener<'a> {
    /// The project's folder.
    pub root: &'a Path,
    /// Gives access to Delta tables and object stores.
    pub storage: &'a Storage,
    /// The project's databases.
    pub databases: &'a Databases,
    /// The one of them that has the tables which are nowhere else.
    pub default_database: Option<&'a str>,
    /// How the query uses the columns, which decides whose types are worked out.
    pub usage: &'a Usage,
    /// What earlier runs learnt, if the query is that of a model's table.
    pub seen: Option<&'a Seen<'a>>,
    /// The cluster that will read them, and the catalog in which it looks for a name of two parts.
    pub spark: Option<(&'a Arc<Cluster>, Option<&'a str>)>,
}

/// What lies at a source's path.
enum PathContent {
    Nothing,
    Delta(Box<TableLocation>),
    Files(FileListing),
}

impl Opener<'_> {
    /// A source, or `None` if nothing has this name.
    pub fn source(
        &self,
        name: &TableName,
        settings: Option<&SourceSettings>,
    ) -> Result<Option<Source>> {
        let settings = Arc::new(settings.cloned().unwrap_or_default());
        if let Some(conflict) = settings.conflict() {
            let error = Error::project(format!("under `[sources.\"{name}\"]`, {conflict}"));
            return Err(error.with_hint("correct `everwas.toml`"));
        }
        if self.spark.is_some() {
            to_spark::checks::check_settings(&name.to_string(), &settings)?;
        }
        let source = if settings.is_in_database() {
            let copy = self.in_database(name, &settings);
            let copy = copy.map_err(|error| error.within(format_args!("`{name}`")))?;
            self.of_snapshot(name, copy, settings)?
        } else if let Some(table) = &settings.table {
            self.catalog_table(name, table, &settings)?
        } else if settings.is_stdin() {
            let stdin = ListedFile {
                name: "stdin".into(),
                input: Input::stdin()?,
                format: settings.format.unwrap_or(Format::Csv),
            };
            let found = FileListing {
                files: vec![stdin],
                is_folder: false,
            };
            self.files(name, settings, found, None, Vec::new())?
        } else {
            return self.by_path(name, settings);
        };
        Ok(Some(source))
    }

    /// The source at the `path` of the settings, or else under `sources/`, or else in Spark's
    /// catalog.
    fn by_path(&self, name: &TableName, settings: Arc<SourceSettings>) -> Result<Option<Source>> {
        let url = match &settings.path {
            Some(path) => Some(StorageUrl::parse(
                self.root,
                path,
                &format!("the `path` of `{name}`"),
            )?),
            None => listing::local::find(self.root, name)?.map(StorageUrl::Local),
        };
        let Some(url) = url else {
            return match self.in_catalog(name, name, &settings)? {
                Some(table) => Ok(Some(table)),
                None => self.gone_from_sources(name, settings),
            };
        };
        let label = url.label(self.root);
        let is_remote = !matches!(url, StorageUrl::Local(_));
        let mut warnings = Vec::new();
        let source = match self.look(&url, &settings, &mut warnings)? {
            PathContent::Delta(location) if settings.change_feed => {
                self.change_feed(name, *location, settings)?
            }
            PathContent::Delta(location) => {
                self.recall_table(name, Self::delta(name, *location)?, settings)?
            }
            PathContent::Files(found) => {
                // An object store has no empty folders, and a file that is dropped under `sources/`
                // may be taken away once it is loaded.
                let may_vanish_at = match (found.is_folder, is_remote) {
                    (true, true) => Some(label.clone()),
                    (false, false) if settings.path.is_none() => Some(default_place(name)),
                    _ => None,
                };
                let mut source = self.listed_files(name, settings, &label, found, warnings)?;
                source.memory.may_vanish_at = may_vanish_at;
                source
            }
            PathContent::Nothing => self
                .vanished(name, settings, &label, is_remote)?
                .ok_or_else(|| {
                    Error::input(format!("`{label}`, the `path` of `{name}`, does not exist"))
                        .with_hint(
                            "put the export there, or correct the path in `everwas.toml`; if \
                             exports are taken away once they are loaded, name their folder, \
                             which may be empty",
                        )
                })?,
        };
        Ok(Some(source))
    }

    /// The source for a name that has nothing under `sources/`, if it had once or is in the default
    /// database.
    fn gone_from_sources(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
    ) -> Result<Option<Source>> {
        let place = default_place(name);
        if let Some((last, folders)) = name.parts().split_last()
            && let Some(seen) = self.seen
            && listing::local::find(self.root, &TableName::new(folders))?
                .is_some_and(|folder| folder.is_dir())
        {
            let is_dropped =
                |file: &&str| split_format(file).is_some_and(|(stem, _)| names::same(stem, last));
            let was_one_file = seen.reading.files.iter().all(is_dropped);
            if let Some(source) =
                self.vanished(name, Arc::clone(&settings), &place, was_one_file)?
            {
                return Ok(Some(source));
            }
        }
        if let Some(copy) = self.in_default_database(name)? {
            return self.of_snapshot(name, copy, settings).map(Some);
        }
        if self.stand_in(name).is_none() {
            return Ok(None);
        }
        Err(Error::input(format!(
            "`{name}` was read before, but there is nothing at `{place}` now"
        ))
        .with_hint(
            "put it back, or set the source's `path` in `everwas.toml` to where it has moved; if \
             its files were purged, leave the empty folder",
        ))
    }

    fn look(
        &self,
        url: &StorageUrl,
        settings: &SourceSettings,
        warnings: &mut Vec<Warning>,
    ) -> Result<PathContent> {
        let StorageUrl::Local(path) = url else {
            let location = self.storage.open(url)?;
            let Some(objects) = listing::remote::look(&location)? else {
                return Ok(PathContent::Delta(location.into()));
            };
            let found = listing::remote::list(&location, objects, settings, warnings)?;
            return Ok(found.map_or(PathContent::Nothing, PathContent::Files));
        };
        let unreadable =
            |error| Error::storage(format_args!("read `{}`", url.label(self.root)), error);
        Ok(if !path.try_exists().map_err(unreadable)? {
            PathContent::Nothing
        } else if delta::is_table(path) {
            PathContent::Delta(self.storage.open(url)?.into())
        } else {
            PathContent::Files(FileListing {
                files: listing::local::list(self.root, path, settings, warnings)?,
                is_folder: path.is_dir(),
            })
        })
    }
}

/// Where a source with no `path` is, without any extension.
fn default_place(name: &TableName) -> String {
    format!("sources/{}", name.parts().join("/"))
}
