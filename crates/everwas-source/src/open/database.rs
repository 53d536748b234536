//! Opening the sources that are tables or queries of a database.

use std::sync::Arc;

use arrow::datatypes::Field;
use everwas_core::error::{Error, Result};
use everwas_database::{Selection, Snapshot, TableInfo};
use everwas_rules::names::{self, TableName};

use super::Opener;
use crate::columns::Column;
use crate::settings::SourceSettings;
use crate::source::Source;

impl Opener<'_> {
    pub(super) fn of_snapshot(
        &self,
        name: &TableName,
        Snapshot(file): Snapshot,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        self.recall_table(name, self.copied(name.to_string(), file)?, settings)
    }

    fn copy(&self, name: &TableName, database: &str, selection: Selection<'_>) -> Result<Snapshot> {
        let columns = self.remembered(name).into_iter().flat_map(|it| it.columns);
        let field = |it: Column| Some(Field::new(it.name, it.data_type?, true));
        self.databases.copy(
            database,
            selection,
            &columns.filter_map(field).collect::<Vec<_>>(),
        )
    }

    /// Copies the source's `query`, its `table`, or else the table that has its name. With no `schema`,
    /// that may be in the default one, or in the one that the name starts with.
    pub(super) fn in_database(
        &self,
        name: &TableName,
        settings: &SourceSettings,
    ) -> Result<Snapshot> {
        let query = settings.query.as_deref();
        let Some(database) = &settings.database else {
            let table = settings.table.clone().unwrap_or_else(|| name.to_string());
            let variable = settings.url_env.as_deref().unwrap_or_default();
            return self.databases.copy_from_url(variable, &table, query);
        };
        if let Some(query) = query {
            return self.copy(name, database, Selection::Query(query));
        }

        let schema = settings.schema.as_deref();
        let table = settings.table.as_ref().or(name.parts().last());
        let table = table.map_or("", String::as_str);
        let mut found = self.databases.find(database, schema, table)?;
        if let (None, None, [.., own, _]) = (schema, &settings.table, name.parts())
            && let Some(named) = self.databases.find(database, Some(own), table)?
            && let Some(other) = found.replace(named)
            && !names::same(&other.schema, own)
            && !other.schema.is_empty()
        {
            return Err(Error::project(format!(
                "the database `{database}` has a table `{table}` in both `{own}` and `{}`",
                other.schema
            ))
            .with_hint("set the source's `schema` in `everwas.toml`"));
        }
        if let Some(found) = found {
            // A source's name has no letter case, so it must not choose between tables by theirs.
            if settings.table.is_none() {
                TableInfo::only(&self.databases.tables(database, schema)?, table)?;
            }
            return self.copy(name, database, Selection::Table(&found));
        }
        let tables = self.databases.tables(database, schema)?;
        let place = match schema {
            Some(schema) => format!("the schema `{schema}`"),
            None => "the default schema".to_owned(),
        };
        let known = names::suggestion(table, "tables", tables.iter().map(|it| it.name.as_str()));
        Err(Error::input(format!(
            "there is no table `{table}` in {place} of the database `{database}`"
        ))
        .with_hint(format!(
            "set the source's `schema` or `table` in `everwas.toml`, or remove its model if it was dropped; {known}"
        )))
    }

    /// Copies the table `schema.table` of the default database, if there are both.
    pub(super) fn in_default_database(&self, name: &TableName) -> Result<Option<Snapshot>> {
        let (schema, table) = match name.parts() {
            [table] => (None, table),
            [schema, table] => (Some(schema.as_str()), table),
            _ => return Ok(None),
        };
        let Some(database) = self.default_database.filter(|_| self.spark.is_none()) else {
            return Ok(None);
        };
        let copy = || match self.databases.find(database, schema, table)? {
            Some(found) => self
                .copy(name, database, Selection::Table(&found))
                .map(Some),
            None => Ok(None),
        };
        copy().map_err(|error| {
            error.within(format_args!(
                "`{name}` is no model, and is not under `sources/`"
            ))
        })
    }
}
