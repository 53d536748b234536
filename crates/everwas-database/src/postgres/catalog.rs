//! The tables of a Postgres schema, by whichever client.

use everwas_core::error::{OrBug, Result};

use crate::connection::{Connection, TableInfo};

/// The schema may be in another letter case, unless there is one in just this case.
pub(crate) fn tables(
    connection: &mut dyn Connection,
    schema: &str,
    with_columns: bool,
) -> Result<Vec<TableInfo>> {
    let schema = format!("E'{}'", schema.replace('\\', r"\\").replace('\'', "''"));
    let query = format!(
        "SELECT json_build_array(n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT c.relispartition,
           ARRAY(SELECT attname FROM pg_attribute
                 WHERE {with_columns} AND attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                 ORDER BY attnum),
           ARRAY(SELECT attname
                 FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS k (number, place), pg_attribute
                 WHERE {with_columns} AND conrelid = c.oid AND contype = 'p' AND attrelid = c.oid
                   AND attnum = number
                 ORDER BY place))::text
         FROM pg_class AS c
         JOIN (SELECT oid, nspname FROM pg_namespace WHERE lower(nspname) = lower({schema})
               ORDER BY nspname::text = {schema} DESC LIMIT 1) AS n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"
    );
    let table = |json: String| {
        let (schema, name, is_table, columns, key) = serde_json::from_str(&json).or_bug()?;
        Ok(TableInfo {
            schema,
            name,
            is_table,
            columns,
            key,
        })
    };
    connection
        .texts(&query)?
        .concat()
        .into_iter()
        .map(table)
        .collect()
}
