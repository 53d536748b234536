//! A published table's name in its database, and the statements that are about the table as a whole.

use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::names::TableName;

use crate::connection::Connection;
use crate::vendor::Vendor;

/// A constraint that always holds. It goes when the table is dropped, so that another table which then
/// takes the name is not taken for ours.
const MARK: &str = "published by everwas";

/// Postgres cuts a longer name short without an error.
const POSTGRES_NAME_BYTES: usize = 63;

pub(super) struct Place {
    vendor: Vendor,
    /// Empty where the database has no schemas.
    pub schema: String,
    pub table: String,
}

impl Place {
    pub(super) fn of(model: &TableName, vendor: Vendor) -> Result<Self> {
        // Such a name has no quote or backslash, so it can stand in a literal of any database.
        let parts = Some(model.parts()).filter(|_| model.is_plain());
        let parts = parts.and_then(<[_]>::split_last);
        let (table, above) = parts.ok_or("a model's name is not plain").or_bug()?;
        let (schema, table) = match vendor {
            Vendor::Sqlite => (String::new(), model.parts().join("_")),
            _ => (above.join("_"), table.clone()),
        };
        let place = Self {
            vendor,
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
        self.vendor.table(&self.schema, &self.table)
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
        let schema = self.vendor.name(schema);
        connection.execute(&format!("CREATE SCHEMA IF NOT EXISTS {schema}"))
    }

    /// Whether the table has the mark that [`Self::create`] gives it.
    pub(super) fn is_marked(&self, connection: &mut dyn Connection) -> Result<bool> {
        let table = self.literal();
        let definitions = match self.vendor {
            Vendor::Postgres => format!(
                "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = '{}'::regclass",
                self.sql()
            ),
            Vendor::Sqlite => format!("SELECT sql FROM sqlite_master WHERE name = {table}"),
            Vendor::Duckdb => format!(
                "SELECT sql FROM duckdb_tables() WHERE database_name = current_database() AND \
                 lower(schema_name) = '{}' AND table_name = {table}",
                self.schema
            ),
            // Its driver makes the table, so only the record and the columns can tell.
            Vendor::Other(_) => return Ok(true),
        };
        Ok(connection
            .texts(&definitions)?
            .concat()
            .concat()
            .contains(MARK))
    }

    pub(super) fn create(
        &self,
        connection: &mut dyn Connection,
        columns: &[(String, String)],
    ) -> Result<()> {
        let column = |(name, kind): &(String, String)| format!("{} {kind}", self.vendor.name(name));
        let columns: Vec<_> = columns.iter().map(column).collect();
        connection.execute(&format!(
            "CREATE TABLE {} ({}, CHECK ('{MARK}' <> ''))",
            self.sql(),
            columns.join(", ")
        ))
    }

    /// Drops the table. Returns the statements that give the next one its grants.
    pub(super) fn drop(&self, connection: &mut dyn Connection) -> Result<Vec<String>> {
        let table = self.sql();
        let mut grants = Vec::new();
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
            let query = format!(
                "SELECT format('GRANT %s ON %s TO %s%s', privilege_type, '{table}', CASE grantee \
                 WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN \
                 ' WITH GRANT OPTION' END) FROM pg_class, aclexplode(relacl) WHERE oid = \
                 '{table}'::regclass"
            );
            grants = connection.texts(&query)?.concat();
        }
        let dropped = connection.execute(&format!("DROP TABLE {table}"));
        dropped.map_err(|error| {
            let error = error.within("its columns have changed, so it must be made again");
            error.with_hint("drop the views that read it, publish it, and make them again")
        })?;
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
