//! A driver's answers about the database, which are deeply nested.

use arrow::array::RecordBatch;
use arrow::json::ArrayWriter;
use everwas_core::error::{OrBug, Result};
use everwas_rules::names;
use serde_json::Value;

use crate::connection::TableInfo;

/// The tables of a schema in the answer to `GetObjects`. The schema may be in another letter case,
/// unless there is one in just this case.
pub(super) fn tables(
    answer: &[RecordBatch],
    catalog: Option<&str>,
    schema: &str,
) -> Result<Vec<TableInfo>> {
    let mut writer = ArrayWriter::new(Vec::new());
    for chunk in answer {
        writer.write(chunk).or_bug()?;
    }
    writer.finish().or_bug()?;
    let catalogs: Value = serde_json::from_slice(&writer.into_inner()).unwrap_or_default();

    let is_current = |it: &&Value| catalog.is_none_or(|name| it["catalog_name"] == name);
    let schemas = || {
        let current = items(&catalogs).filter(is_current);
        current.flat_map(|it| items(&it["catalog_db_schemas"]))
    };
    let name = |it: &Value| text(&it["db_schema_name"]);
    let exact = schemas().find(|it| name(it) == schema);
    let Some(found) = exact.or_else(|| schemas().find(|it| names::same(&name(it), schema))) else {
        return Ok(Vec::new());
    };
    let tables = items(&found["db_schema_tables"]).filter_map(|it| table(name(found), it));
    Ok(tables.collect())
}

/// `None` for what has no rows to read. SQLite's driver lists indexes and triggers too.
fn table(schema: String, table: &Value) -> Option<TableInfo> {
    let kind = text(&table["table_type"]).to_lowercase();
    if ["index", "trigger"].contains(&kind.as_str()) {
        return None;
    }
    let keys = items(&table["table_constraints"]);
    let key = keys.filter(|it| it["constraint_type"] == "PRIMARY KEY");
    let key = key.flat_map(|it| items(&it["constraint_column_names"]));
    let columns = items(&table["table_columns"]);
    Some(TableInfo {
        schema,
        name: text(&table["table_name"]),
        is_table: !kind.contains("view"),
        columns: columns.map(|it| text(&it["column_name"])).collect(),
        key: key.map(text).collect(),
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
