//! Whether a table is one that everwas made, and may change.

use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;
use everwas_rules::names::TableName;

use super::place::Place;
use super::record::Record;
use crate::connection::Connection;
use crate::vendor::Vendor;

/// Fails unless the table is the one of the record, as everwas left it, and changing its rows changes no
/// other table's.
pub(super) fn require(
    connection: &mut dyn Connection,
    place: &Place,
    record: Option<&Record>,
    model: &TableName,
) -> Result<()> {
    let refusal = |what: &str| {
        Error::refused(format!("the database's `{}` {what}", place.label()))
            .with_hint("rename or drop it there, or give the model another name")
    };
    let record = match record {
        Some(record) if is_marked(connection, place, &record.mark)? => record,
        _ => return Err(refusal("was not made by everwas")),
    };
    if record.model != model.to_string() {
        return Err(refusal(&format!("holds the model `{}`", record.model)));
    }
    if record.described != describe(connection, place)? {
        return Err(refusal("has had its columns changed by another program"));
    }

    if connection.vendor() == Vendor::Postgres {
        let table = place.sql();
        let dependent = connection.text(&format!(
            "SELECT conrelid::regclass::text FROM pg_constraint
             WHERE confrelid = '{table}'::regclass AND confdeltype NOT IN ('a', 'r')
             UNION ALL SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = '{table}'::regclass"
        ))?;
        if !dependent.is_empty() {
            let what = format!("would take rows of `{dependent}` along when it loses one");
            return Err(
                refusal(&what).with_hint("drop that table's foreign key, or its inheritance")
            );
        }
    }
    Ok(())
}

/// Whether the table has the constraint that it was made with. That goes when the table is dropped, so
/// another table which then takes the name lacks it.
fn is_marked(connection: &mut dyn Connection, place: &Place, mark: &str) -> Result<bool> {
    let table = place.literal();
    let definitions = match connection.vendor() {
        // `LIKE` copies a constraint, so only the oldest table that has it counts.
        Vendor::Postgres => format!(
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint AS own
             WHERE conrelid = '{}'::regclass AND contype = 'c' AND NOT EXISTS (
               SELECT FROM pg_constraint
               WHERE conname = own.conname AND conrelid < own.conrelid
                 AND pg_get_constraintdef(oid) = pg_get_constraintdef(own.oid))",
            place.sql()
        ),
        Vendor::Sqlite => format!("SELECT sql FROM sqlite_master WHERE name = {table}"),
        Vendor::Duckdb => format!("SELECT sql FROM duckdb_tables() {}", in_duckdb(place)),
        // Its driver makes the table, so only the record and the columns can tell.
        Vendor::Other(_) => return Ok(true),
    };
    Ok(connection
        .texts(&definitions)?
        .concat()
        .concat()
        .contains(mark))
}

/// The name and the type of each of the table's columns, as the database gives them.
pub(super) fn describe(connection: &mut dyn Connection, place: &Place) -> Result<Vec<Vec<String>>> {
    let query = match connection.vendor() {
        Vendor::Postgres => format!(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = '{}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            place.sql()
        ),
        Vendor::Sqlite => format!(
            "SELECT name, type FROM pragma_table_info({})",
            place.literal()
        ),
        // The text of a nested type depends on which words a release of DuckDB quotes.
        Vendor::Duckdb => format!(
            "SELECT column_name, replace(data_type, '\"', '') FROM duckdb_columns() {} ORDER BY column_index",
            in_duckdb(place)
        ),
        Vendor::Other(_) => {
            let mut columns = Vec::new();
            let query = format!("SELECT * FROM {} WHERE 1 = 0", place.sql());
            connection.read(&query, &mut |chunk| {
                let fields = chunk.schema_ref().fields().iter();
                columns = fields
                    .map(|it| vec![it.name().clone(), sql_name(it.data_type())])
                    .collect();
                Ok(())
            })?;
            return Ok(columns);
        }
    };
    connection.texts(&query)
}

fn in_duckdb(place: &Place) -> String {
    format!(
        "WHERE database_name = current_database() AND lower(schema_name) = '{}' AND table_name = {}",
        place.schema,
        place.literal()
    )
}
