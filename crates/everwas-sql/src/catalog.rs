//! What planning a query needs to know of a project.

use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Defaults, Model};
use everwas_rules::names::TableName;
use everwas_source::SourceSettings;
use everwas_table::storage::StorageUrl;

/// The models and sources that a query can name.
pub trait Catalog: Send + Sync {
    /// The folder that relative paths start from.
    fn root(&self) -> &Path;

    /// What the project sets for all its models.
    fn defaults(&self) -> &Defaults;

    /// The Spark catalog that holds the tables whose names have two parts, if one is set.
    fn spark_catalog(&self) -> Option<&str>;

    /// The database that has the tables which are no models and have no files, if there is one.
    fn default_database(&self) -> Option<&str>;

    /// The model with exactly this name.
    fn model(&self, name: &TableName) -> Option<&ProjectModel>;

    /// The model that a user named. The error suggests a similar name.
    fn find_model(&self, name: &str) -> Result<&ProjectModel>;

    /// The mistake in a model file that hides the model's name, if any file has one.
    fn unnamed_mistake(&self) -> Option<&Error>;

    /// The settings of a source, if it has any.
    fn source_settings(&self, name: &TableName) -> Option<&SourceSettings>;

    /// Fails if the `path` of a source lies inside the folder of a model's table.
    fn require_outside_tables(&self, source: &TableName, path: &Path) -> Result<()>;

    /// The names of the models, and then of the sources that have settings.
    fn names(&self) -> Vec<TableName>;

    /// The folder of a model's Delta table.
    fn table_url(&self, name: &TableName) -> StorageUrl;
}

/// A model and the file that it came from.
#[derive(Clone, Debug)]
pub struct ProjectModel {
    /// The model's file, relative to the project.
    pub path: PathBuf,
    /// What the file says.
    pub definition: Model,
    /// The mistake in the file, if it has one. The definition is then only a stand-in.
    pub mistake: Option<Error>,
}

impl ProjectModel {
    /// The name of its kind. It is empty if its file has a mistake.
    pub fn kind_name(&self) -> &str {
        self.sound()
            .map_or("", |it| it.definition.kind_name.as_str())
    }

    /// The model, unless its file has a mistake.
    pub fn sound(&self) -> Result<&Self> {
        match &self.mistake {
            Some(mistake) => Err(mistake.clone()),
            None => Ok(self),
        }
    }
}
