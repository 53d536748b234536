//! How the SQL of databases differs.

/// The kinds of database that are tested, and the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Postgres,
    Sqlite,
    Duckdb,
    /// It gets standard SQL, with names between two of this sign.
    Other(char),
}

impl Vendor {
    /// The vendor whose driver gives this name.
    pub(crate) fn named(name: &str) -> Self {
        const WITH_BACKTICKS: [&str; 5] = ["bigquery", "databricks", "mariadb", "mysql", "spark"];
        match name.to_lowercase().as_str() {
            "postgresql" => Self::Postgres,
            "sqlite" => Self::Sqlite,
            "duckdb" => Self::Duckdb,
            name if WITH_BACKTICKS.iter().any(|it| name.contains(it)) => Self::Other('`'),
            _ => Self::Other('"'),
        }
    }

    /// A name as SQL that can only be read as that name.
    pub(crate) fn name(self, name: &str) -> String {
        let (mark, name) = match self {
            // Some of these take a backslash for an escape.
            Self::Other('`') => ('`', name.replace('\\', r"\\")),
            _ => ('"', name.to_owned()),
        };
        let doubled = name.replace(mark, &format!("{mark}{mark}"));
        format!("{mark}{doubled}{mark}")
    }

    /// A list of names.
    pub(crate) fn names(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let names: Vec<_> = names.into_iter().map(|it| self.name(it.as_ref())).collect();
        names.join(", ")
    }

    /// A table's name, after a schema that is SQL already. That is empty where the database has none.
    pub(crate) fn table(self, schema: &str, table: &str) -> String {
        if schema.is_empty() {
            return self.name(table);
        }
        format!("{schema}.{}", self.name(table))
    }
}
