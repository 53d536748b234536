//! A published table's name in its database, and the statements that are about the table as a whole.

use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::names::TableName;

use super::grants::Grants;
use crate::connection::Connection;
use crate::vendor::Vendor;

/// Postgres cuts a longer name short without an error.
const POSTGRES_NAME_BYTES: usize = 63;

/// Its names have no quote or backslash, so they can stand in a literal of any database.
pub(super) struct Place {
    vendor: Vendor,
    /// The schema in SQL.
    above: String,
    /// Empty where the database has no schemas.
    pub schema: String,
    pub table: String,
}

impl Place {
    pub(super) fn of(model: &TableName, connection: &dyn Connection) -> Result<Self> {
        let vendor = connection.vendor();
        let parts = Some(model.parts()).filter(|_| model.is_plain());
        let parts = parts.and_then(<[_]>::split_last);
        let (table, above) = parts.ok_or("a model's name is not plain").or_bug()?;
        let (schema, table) = match vendor {
            Vendor::Sqlite => (String::new(), model.parts().join("_")),
            _ => (above.join("_"), table.clone()),
        };
        let place = Self {
            vendor,
            above: connection.schema_sql(&schema),
            schema,
            table,
        };
        place.check_name(&place.schema)?;
        place.check_name(&place.table)?;
        Ok(place)
    }

    pub(super) fn check_name(&self, name: &str) -> Result<()> {
        if self.vendor == Vendor::Postgres && name.len() > POSTGRES_NAME_BYTES {
            return Err(Error::project(format!(
                "Postgres takes names of up to {POSTGRES_NAME_BYTES} bytes, and `{name}` is longer"
            ))
            .with_hint("give it a shorter name in the model"));
        }
        Ok(())
    }

    /// What messages call it.
    pub(super) fn label(&self) -> String {
        let label = format!("{}.{}", self.schema, self.table);
        label.trim_start_matches('.').to_owned()
    }

    pub(super) fn sql(&self) -> String {
        self.beside(&self.table)
    }

    /// A table of its schema, in SQL.
    pub(super) fn beside(&self, table: &str) -> String {
        self.vendor.table(&self.above, table)
    }

    /// The table's own name as a literal.
    pub(super) fn literal(&self) -> String {
        format!("'{}'", self.table)
    }

    /// Makes the schema if it is missing, and has other publishers to it wait.
    pub(super) fn prepare_schema(&self, connection: &mut dyn Connection) -> Result<()> {
        let schema = &self.schema;
        match self.vendor {
            Vendor::Sqlite => return Ok(()),
            Vendor::Postgres => {
                let lock = format!("SELECT pg_advisory_xact_lock(hashtext('everwas {schema}'))");
                connection.execute(&lock)?;
                // Even with `IF NOT EXISTS`, it takes the right to make one.
                let find = format!("SELECT nspname FROM pg_namespace WHERE nspname = '{schema}'");
                if !connection.text(&find)?.is_empty() {
                    return Ok(());
                }
            }
            Vendor::Duckdb | Vendor::Other(_) => {}
        }
        connection.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", self.above))
    }

    /// Makes the table, with a constraint that always holds and has the text `mark`.
    pub(super) fn create(
        &self,
        connection: &mut dyn Connection,
        columns: &[(String, String)],
        mark: &str,
    ) -> Result<()> {
        let column = |(name, kind): &(String, String)| format!("{} {kind}", self.vendor.name(name));
        let columns: Vec<_> = columns.iter().map(column).collect();
        connection.execute(&format!(
            "CREATE TABLE {} ({}, CHECK ('{mark}' <> ''))",
            self.sql(),
            columns.join(", ")
        ))?;
        allow_replication(connection, &self.sql())
    }

    /// Runs a statement that waits for the table's readers, and so holds up those that come after it.
    pub(super) fn alter(&self, connection: &mut dyn Connection, sql: &str) -> Result<()> {
        let done = match self.vendor {
            Vendor::Postgres => connection
                .execute("SET LOCAL lock_timeout = '30s'")
                .and_then(|()| connection.execute(sql)),
            _ => connection.execute(sql),
        };
        done.map_err(|error| {
            let error = error.within("its columns have changed");
            if error.message().contains("lock timeout") {
                error.with_hint("publish again once the queries that read it have ended")
            } else if error.message().contains("depend") {
                error.with_hint("drop the views that read it, publish it, and make them again")
            } else {
                error
            }
        })
    }

    /// Drops the table, and returns its grants.
    pub(super) fn drop(&self, connection: &mut dyn Connection) -> Result<Option<Grants>> {
        let table = self.sql();
        let mut grants = None;
        if self.vendor == Vendor::Postgres {
            let guarded = format!(
                "SELECT relname FROM pg_class WHERE oid = '{table}'::regclass AND relrowsecurity"
            );
            if !connection.text(&guarded)?.is_empty() {
                return Err(Error::project(
                    "its columns have changed, and a new table would lack its row security",
                )
                .with_hint("drop the table, publish it, and then set its policies again"));
            }
            grants = Some(Grants::of(connection, &table)?);
        }
        self.alter(connection, &format!("DROP TABLE {table}"))?;
        Ok(grants)
    }

    /// Indexes a table that has just been filled, so that later changes find their rows.
    pub(super) fn index(&self, connection: &mut dyn Connection, key: &[String]) -> Result<()> {
        let table = self.sql();
        let columns = self.vendor.names(key);
        match self.vendor {
            _ if key.is_empty() => Ok(()),
            Vendor::Postgres => {
                connection.execute(&format!("CREATE INDEX ON {table} ({columns})"))?;
                connection.execute(&format!("ANALYZE {table} ({columns})"))
            }
            Vendor::Sqlite => {
                let index = self.vendor.name(&format!("_everwas_key_{}", self.table));
                connection.execute(&format!("CREATE INDEX {index} ON {table} ({columns})"))
            }
            // These store columns, and scan them faster than they keep an index.
            Vendor::Duckdb | Vendor::Other(_) => Ok(()),
        }
    }
}

/// A Postgres that replicates all its tables refuses to delete from one that has no primary key, unless it may
/// log whole rows.
pub(super) fn allow_replication(connection: &mut dyn Connection, table: &str) -> Result<()> {
    if connection.vendor() != Vendor::Postgres {
        return Ok(());
    }
    connection.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL"))
}
