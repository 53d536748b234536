//! Gives a Postgres table that is made again just the grants that the old one had.

use everwas_core::error::Result;

use crate::connection::Connection;
use crate::vendor::Vendor;

const GRANTEE: &str = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END";

/// Each grant's column, which is empty for the whole table, its privilege, and the rest from `TO` on.
pub(super) struct Grants(Vec<Vec<String>>);

impl Grants {
    /// `table` is a name in SQL that has no `'`.
    pub(super) fn of(connection: &mut dyn Connection, table: &str) -> Result<Self> {
        let query = format!(
            "SELECT name, privilege_type, concat({GRANTEE}, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
             FROM (SELECT '' AS name, relacl AS list FROM pg_class WHERE oid = '{table}'::regclass
                   UNION ALL SELECT attname::text, attacl FROM pg_attribute
                   WHERE attrelid = '{table}'::regclass AND NOT attisdropped) AS lists, aclexplode(list)"
        );
        connection.texts(&query).map(Self)
    }

    /// Gives them to the new table, in place of those that it has by default.
    pub(super) fn restore(
        &self,
        connection: &mut dyn Connection,
        table: &str,
        columns: &[(String, String)],
    ) -> Result<()> {
        let by_default = format!(
            "SELECT DISTINCT {GRANTEE} FROM pg_class, aclexplode(relacl)
             WHERE oid = '{table}'::regclass AND grantee <> relowner"
        );
        for grantee in connection.texts(&by_default)?.concat() {
            connection.execute(&format!("REVOKE ALL ON {table} FROM {grantee}"))?;
        }
        for grant in &self.0 {
            let [column, privilege, to] = grant.as_slice() else {
                continue;
            };
            if column.is_empty() {
                connection.execute(&format!("GRANT {privilege} ON {table} TO {to}"))?;
            } else if columns.iter().any(|(name, _)| name == column) {
                let column = Vendor::Postgres.name(column);
                connection.execute(&format!("GRANT {privilege} ({column}) ON {table} TO {to}"))?;
            }
        }
        Ok(())
    }
}
