//! Opening the sources that are tables: Delta tables, and those in Spark's catalog.

use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_rules::renames::Renames;
use everwas_table::storage::{StorageUrl, TableLocation};

use super::Opener;
use crate::adapted::adapt;
use crate::columns::Column;
use crate::formats::delta::DeltaTable;
use crate::input::Input;
use crate::listing::ListedFile;
use crate::reader::ReadRules;
use crate::settings::{Format, SourceSettings};
use crate::source::{Source, SourceKind, SourcePart};

impl Opener<'_> {
    /// A model's table, or `None` if it has no commit yet.
    pub fn table(&self, name: &TableName, url: &StorageUrl) -> Result<Option<Source>> {
        let location = self.storage.open(url)?;
        if !location.has_log()? {
            return Ok(None);
        }
        let source = Self::delta(name, location)?;
        self.adapt_table(name, source, Arc::default()).map(Some)
    }

    /// The rows that left a table's files between two of its versions, and those that came. A row
    /// that only moved is among both. With `as_after`, the first have the columns of the later
    /// version too, which they get by these renames.
    pub fn changes(
        &self,
        before: &StorageUrl,
        after: &StorageUrl,
        as_after: Option<&Renames>,
    ) -> Result<[Source; 2]> {
        let before = self.storage.open(before)?;
        let after = DeltaTable::load(self.storage.open(after)?)?;

        let source = |table: &DeltaTable, parts| {
            Source::new(
                table.label.clone(),
                SourceKind::Delta(None),
                table.columns(),
                parts,
            )
        };
        if !before.has_log()? {
            return Ok([source(&after, Vec::new()), source(&after, after.parts()?)]);
        }
        let before = DeltaTable::load(before)?;
        let came = source(&after, after.parts_between(&after, &before)?);
        let Some(renames) = as_after else {
            return Ok([
                source(&before, before.parts_between(&before, &after)?),
                came,
            ]);
        };
        let rules = Arc::new(ReadRules {
            renames: renames.clone(),
            ..ReadRules::default()
        });
        let reader = if renames.is_empty() { &after } else { &before };
        let own: Arc<[_]> = reader.columns().into();
        let mut gone = reader.parts_between(&before, &after)?;
        for SourcePart { reader, .. } in &mut gone {
            *reader = adapt(
                Arc::clone(reader),
                &rules,
                &before.label,
                Some(Arc::clone(&own)),
            );
        }
        Ok([source(&after, gone), came])
    }

    /// A Delta table's rows.
    pub(super) fn delta(name: &TableName, location: TableLocation) -> Result<Source> {
        let table = DeltaTable::load(location)?;
        // Another engine cannot see the files of an overlay.
        let version = if table.location.is_overlaid() {
            None
        } else {
            Some((table.location.url_to_read(""), table.snapshot.version()))
        };
        let kind = SourceKind::Delta(version);
        Ok(Source::new(
            name.to_string(),
            kind,
            table.columns(),
            table.parts()?,
        ))
    }

    /// The rows of a temporary Parquet file, which is removed with the source.
    pub fn copied(&self, name: String, copy: tempfile::TempPath) -> Result<Source> {
        let metadata = copy
            .metadata()
            .map_err(|error| Error::storage("read the temporary folder", error))?;
        let file = ListedFile {
            name: name.clone(),
            input: Input::listed(name.clone(), copy.to_path_buf(), &metadata),
            format: Format::Parquet,
        };
        let part = super::files::part(file, &Arc::default());
        let columns = Arc::clone(&part.reader).columns(self.usage, 1)?;
        let kind = SourceKind::Copied { _copy: copy };
        Ok(Source::new(name, kind, columns, vec![part]))
    }

    /// The catalog table that the setting `table` names, which must exist.
    pub(super) fn catalog_table(
        &self,
        name: &TableName,
        table: &str,
        settings: &Arc<SourceSettings>,
    ) -> Result<Source> {
        if let Some(source) = self.in_catalog(name, &TableName::from_dotted(table), settings)? {
            return Ok(source);
        }
        let reason = if self.spark.is_some() {
            "Spark has no such table"
        } else {
            "only Spark can read a catalog"
        };
        let hint =
            "check `table` and `engine` in `everwas.toml`; a table of a database needs `database`";
        let error = Error::project(format!(
            "`{name}` is the catalog table `{table}`, but {reason}"
        ));
        Err(error.with_hint(hint))
    }

    /// `table` as the source `name`, if the query runs on Spark and its catalog has that table.
    pub(super) fn in_catalog(
        &self,
        name: &TableName,
        table: &TableName,
        settings: &Arc<SourceSettings>,
    ) -> Result<Option<Source>> {
        let Some((cluster, catalog)) = self.spark else {
            return Ok(None);
        };
        let mut parts: Vec<_> = table.parts().iter().map(String::as_str).collect();
        if parts.len() == 2
            && let Some(catalog) = catalog
        {
            parts.insert(0, catalog);
        }
        let Some(table) = cluster.find_table(&TableName::new(parts))? else {
            return Ok(None);
        };
        let columns = Column::all_of(table.schema.fields());
        let kind = SourceKind::Catalog {
            relation: table.relation,
            is_fixed: table.is_fixed,
        };
        let source = Source::new(name.to_string(), kind, columns, Vec::new());
        self.recall_table(name, source, Arc::clone(settings))
            .map(Some)
    }
}
