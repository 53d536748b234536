//! Which tables of a database to track, and how.

use crate::commands::track::roles::Roles;

/// The tables of a database to [track](crate::Project::track_database).
#[derive(Clone, Debug)]
#[must_use]
pub struct DatabaseTables {
    pub(super) database: String,
    pub(super) schema: Option<String>,
    pub(super) tables: Vec<String>,
    pub(super) key: Vec<String>,
    pub(super) name: Option<String>,
    pub(super) roles: Roles,
}

fn texts(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl DatabaseTables {
    /// Every table of one of the `[databases]` of `everwas.toml`.
    pub fn new(database: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            schema: None,
            tables: Vec::new(),
            key: Vec::new(),
            name: None,
            roles: Roles::default(),
        }
    }

    /// Their schema, rather than the one that the project reads already, or else the database's default.
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// Only these tables or views.
    pub fn tables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tables = texts(names);
        self
    }

    /// The columns that identify a row of the named [`tables`](Self::tables), rather than a primary key.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = texts(columns);
        self
    }

    /// The model's name for a single table, rather than `history.` and the table's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Columns that are stored, but open no version when they change, in the tables that have them.
    pub fn except(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.except = texts(columns);
        self
    }

    /// Columns whose new values the open version takes in place, in the tables that have them.
    pub fn overwrite(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.overwrite = texts(columns);
        self
    }
}
