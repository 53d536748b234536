//! Tables in the cluster's catalogs.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::convert;
use everwas_rules::names;
use everwas_rules::names::TableName;

use super::Cluster;
use crate::text;

/// The classes of Spark's errors that say that there is no such table.
const ABSENT: [&str; 5] = [
    "TABLE_OR_VIEW_NOT_FOUND",
    "SCHEMA_NOT_FOUND",
    "CATALOG_NOT_FOUND",
    "NO_SUCH_CATALOG",
    "REQUIRES_SINGLE_PART_NAMESPACE",
];

/// A table or a view that the cluster's catalog knows.
pub struct CatalogTable {
    /// What stands for it after `FROM`.
    pub relation: String,
    /// Its columns.
    pub schema: SchemaRef,
    /// Whether `relation` names one version, as it does of a Delta table, and so gives the same
    /// rows each time.
    pub is_fixed: bool,
}

impl Cluster {
    /// The table or view of this name, if there is one.
    pub fn find_table(self: &Arc<Self>, name: &TableName) -> Result<Option<CatalogTable>> {
        if self.client.is_none() {
            return Ok(None);
        }
        let name = text::path(name.parts());
        let Some(schema) = unless_absent(self.schema(&format!("SELECT * FROM {name}")))? else {
            return Ok(None);
        };
        // Only a Delta table has a history. Any other is copied before it is read twice, which is
        // safe for all.
        let version = self
            .ask(&format!("DESCRIBE HISTORY {name} LIMIT 1"))
            .ok()
            .and_then(|history| {
                history
                    .column_by_name("version")?
                    .as_primitive_opt::<Int64Type>()?
                    .iter()
                    .next()
                    .flatten()
            });
        let relation = version.map_or_else(
            || name.clone(),
            |version| format!("{name} VERSION AS OF {version}"),
        );
        Ok(Some(CatalogTable {
            relation,
            schema,
            is_fixed: version.is_some(),
        }))
    }

    /// Whether the cluster has a catalog of this name, in any case.
    pub fn has_catalog(self: &Arc<Self>, name: &str) -> Result<bool> {
        Ok(texts(&self.ask("SHOW CATALOGS")?, "catalog")?
            .iter()
            .any(|known| names::same(known, name)))
    }

    /// Whether the catalog knows the Delta table at `url` by this name. Fails if the name is
    /// another table's.
    pub fn is_registered(self: &Arc<Self>, name: &TableName, url: &str) -> Result<bool> {
        let described = self.ask(&format!("DESCRIBE DETAIL {}", text::path(name.parts())));
        let Some(detail) = unless_absent(described)? else {
            return Ok(false);
        };
        let location = texts(&detail, "location")?.concat();
        // Spark may spell the scheme otherwise, and may encode the path.
        let path = |url: &str| {
            url.split_once(':')
                .map_or(url, |(_, path)| path)
                .trim_matches('/')
                .to_owned()
        };
        let decoded = percent_encoding::percent_decode_str(&location).decode_utf8_lossy();
        if path(&location) != path(url) && path(&decoded) != path(url) {
            return Err(Error::project(format!(
                "the catalog's table `{name}` is at `{location}`, not at `{url}`"
            ))
            .with_hint(
                "give the model another name, correct `warehouse`, or drop that table from the \
                 catalog",
            ));
        }
        Ok(true)
    }

    /// Enters the Delta table at `url` in the catalog, as an external table.
    pub fn register(&self, name: &TableName, url: &str) -> Result<()> {
        let parts = name.parts();
        self.execute(&format!(
            "CREATE SCHEMA IF NOT EXISTS {}",
            text::path(&parts[..parts.len() - 1])
        ))?;
        self.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {} USING delta LOCATION {}",
            text::path(parts),
            text::string(url)
        ))
    }
}

fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error)
            if ABSENT
                .iter()
                .any(|class| error.message().contains(&format!("[{class}"))) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn texts(records: &RecordBatch, column: &str) -> Result<Vec<String>> {
    let column = convert(
        everwas_core::rows::column(records, column)?,
        &DataType::Utf8,
    )
    .or_bug()?;
    Ok(column
        .as_string::<i32>()
        .iter()
        .flatten()
        .map(str::to_owned)
        .collect())
}
