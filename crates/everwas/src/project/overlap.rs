//! Keeps sources out of the folders of tables, where any engine's `VACUUM` would delete them.

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_sql::Catalog;
use everwas_table::storage::StorageUrl;

use super::{Project, ProjectModel};

impl Project {
    /// Fails if `model` reads a source that lies inside the folder of a model's table. A source
    /// that is that folder itself reads the table, which is fine.
    pub(crate) fn require_sources_outside_tables(&self, model: &ProjectModel) -> Result<()> {
        for source in &model.definition.reads {
            let Some(url) = self.source_url(source) else {
                continue;
            };
            if let Some(owner) = self.table_around(&url) {
                return Err(Error::project(format!(
                    "the source `{source}`, at `{}`, lies inside the folder of the table `{owner}`",
                    url.label(&self.root)
                ))
                .with_hint(
                    "move its files out of that folder and correct its `path`, or set another \
                     `warehouse` in `everwas.toml`",
                ));
            }
        }
        Ok(())
    }

    /// Where a source's files are. A `path` that makes no sense is left for the query to refuse.
    fn source_url(&self, name: &TableName) -> Option<StorageUrl> {
        let path = self.source_settings(name)?.path.as_ref()?;
        StorageUrl::parse(&self.root, path, "`path`").ok()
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
