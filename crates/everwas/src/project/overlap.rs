//! Keeps sources out of the folders of tables, where any engine's `VACUUM` would delete them.

use std::path::Path;

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_sql::Catalog;
use everwas_table::storage::StorageUrl;

use super::{Project, ProjectModel};

impl Project {
    /// Fails if `model` reads a source that lies inside the folder of a model's table.
    pub(crate) fn require_sources_outside_tables(&self, model: &ProjectModel) -> Result<()> {
        let sources = model.definition.reads.iter();
        let mut paths = sources.filter_map(|it| Some((it, self.source_path(it)?)));
        paths.try_for_each(|(source, path)| self.require_outside(source, path))
    }

    /// A source that is a table's folder itself reads the table, which is fine. A `path` that makes no
    /// sense is left for the query to refuse.
    pub(super) fn require_outside(&self, source: &TableName, path: &Path) -> Result<()> {
        if let Ok(url) = StorageUrl::parse(&self.root, path, "`path`")
            && let Some(owner) = self.table_around(&url)
        {
            return Err(Error::project(format!(
                "the source `{source}`, at `{}`, lies inside the folder of the table `{owner}`",
                url.label(&self.root)
            ))
            .with_hint(
                "move its files out of that folder and correct its `path`, or set another \
                 `warehouse` in `everwas.toml`",
            ));
        }
        Ok(())
    }

    /// The models whose folders are the `path` of a source that `model` reads.
    pub(crate) fn tables_read_by_path(&self, model: &ProjectModel) -> Vec<TableName> {
        let table = |source| {
            let url = StorageUrl::parse(&self.root, self.source_path(source)?, "`path`").ok()?;
            self.table_around(&url.join("_delta_log")).cloned()
        };
        model.definition.reads.iter().filter_map(table).collect()
    }

    fn source_path(&self, name: &TableName) -> Option<&Path> {
        self.source_settings(name)?.path.as_deref()
    }

    fn table_around(&self, url: &StorageUrl) -> Option<&TableName> {
        // This spelling has links and `..` resolved.
        let warehouse = self.warehouse.for_spark();
        let url = url.for_spark();
        let inside = url.strip_prefix(warehouse.trim_end_matches('/'))?;
        let mut tables = self
            .models
            .iter()
            .filter(|(_, model)| model.definition.kind.has_table());
        let holds = |name: &TableName| inside.starts_with(&format!("/{}/", name.parts().join("/")));
        tables.find(|(name, _)| holds(name)).map(|(name, _)| name)
    }
}
