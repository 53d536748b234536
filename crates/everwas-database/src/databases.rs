//! The databases of one command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::Field;
use everwas_core::error::{Error, Result};
use everwas_core::stop::Stop;
use everwas_rules::names;
use parking_lot::Mutex;

use crate::adbc::AdbcDatabase;
use crate::connection::{Access, Connection, TableInfo};
use crate::postgres::Postgres;
use crate::settings::DatabaseSettings;
use crate::snapshot::Snapshot;
use crate::target::{Publisher, RECORDS};
use crate::vendor::Vendor;

const READING: &str = "check the source's `table` or `query`, and that the user may read it; if the \
                       database was busy or gone, try again";

/// The rows of a database to copy.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    /// A table or a view that [`Databases::find`] has given.
    Table(&'a TableInfo),
    /// A `SELECT` in the database's own SQL.
    Query(&'a str),
}

/// The databases that a project names. Nothing is opened until it is needed.
pub struct Databases {
    root: PathBuf,
    all: BTreeMap<String, Database>,
    stop: Stop,
}

struct Database {
    settings: DatabaseSettings,
    /// All connections share it, as one process can open a DuckDB file only once.
    opened: Mutex<BTreeMap<Access, AdbcDatabase>>,
    /// By the schema that was asked for. Hundreds of models then share one listing.
    listings: Mutex<BTreeMap<Option<String>, Arc<[TableInfo]>>>,
}

impl Databases {
    /// `root` is the folder that relative paths start from.
    pub fn new(root: &Path, settings: &BTreeMap<String, DatabaseSettings>, stop: Stop) -> Self {
        let entry = |(name, settings): (&String, &DatabaseSettings)| {
            let database = Database {
                settings: settings.clone(),
                opened: Mutex::default(),
                listings: Mutex::default(),
            };
            (name.clone(), database)
        };
        Self {
            root: root.to_owned(),
            all: settings.iter().map(entry).collect(),
            stop,
        }
    }

    /// The name that the settings have for the database `name`, which may be in another letter case.
    pub fn name(&self, name: &str) -> Result<&str> {
        let known = || self.all.keys().map(String::as_str);
        let exact = known().find(|it| *it == name);
        let found = exact.or_else(|| known().find(|it| names::same(it, name)));
        found.ok_or_else(|| {
            // It may be a URL, which holds a password.
            let is_shown = !name.contains([':', '@', '=']);
            let name = if is_shown { name } else { "NAME" };
            let block =
                format!("add `[databases.{name}]` to `everwas.toml`, with a `url_env` or a `path`");
            let hint = match known().next() {
                Some(_) => format!("{block}; {}", names::suggestion(name, "databases", known())),
                None => block,
            };
            Error::project(format!("the project has no database `{name}`")).with_hint(hint)
        })
    }

    /// Does `work` on a new connection, and names the database in any error.
    pub(crate) fn with<T>(
        &self,
        name: &str,
        access: Access,
        work: impl FnOnce(Box<dyn Connection>) -> Result<T>,
    ) -> Result<T> {
        self.stop.check()?;
        let name = self.name(name)?;
        let connection = self.connect(&self.all[name], access);
        let done = connection.and_then(work);
        done.map_err(|error| error.within(format_args!("the database `{name}`")))
    }

    fn connect(&self, database: &Database, access: Access) -> Result<Box<dyn Connection>> {
        let settings = &database.settings;
        settings.check()?;
        let url = settings.url()?;
        // Postgres's driver cannot fill a new table so that a reader with an older snapshot sees its rows.
        let is_built_in = access == Access::Write && url.as_deref().is_some_and(Postgres::takes);
        let Some(driver) = settings.driver().filter(|_| !is_built_in) else {
            let url = url.unwrap_or_default();
            if !Postgres::takes(&url) {
                return Err(Error::project("its URL is not one of Postgres").with_hint(
                    "write it as `postgres://user:password@host:5432/database`, or name an ADBC \
                     driver in `driver`",
                ));
            }
            return Ok(Box::new(Postgres::connect(&url, &self.root, access)?));
        };

        let mut opened = database.opened.lock();
        let shared = if let Some(shared) = opened.get(&access) {
            shared.clone()
        } else {
            let new = AdbcDatabase::open(driver, settings, url.as_deref(), &self.root, access)?;
            opened.entry(access).or_insert(new).clone()
        };
        drop(opened);
        Ok(Box::new(shared.connect(access)?))
    }

    /// The tables and views of a schema, with their columns and keys. `None` is the default schema.
    pub fn describe(&self, name: &str, schema: Option<&str>) -> Result<Vec<TableInfo>> {
        self.with(name, Access::Read, |mut it| list(&mut *it, schema, true))
    }

    /// The names of the tables and views of a schema.
    pub fn tables(&self, name: &str, schema: Option<&str>) -> Result<Arc<[TableInfo]>> {
        let mut listings = self.all[self.name(name)?].listings.lock();
        let key = schema.map(String::from);
        if let Some(listing) = listings.get(&key) {
            return Ok(Arc::clone(listing));
        }
        let listing = self.with(name, Access::Read, |mut it| list(&mut *it, schema, false))?;
        Ok(Arc::clone(listings.entry(key).or_insert(listing.into())))
    }

    /// The table or view of this name, or else the only one that has it in another letter case. With no
    /// `schema`, the name may start with one.
    pub fn find(&self, name: &str, schema: Option<&str>, table: &str) -> Result<Option<TableInfo>> {
        let found = TableInfo::among(&self.tables(name, schema)?, table)?.cloned();
        match (found, schema, table.split_once('.')) {
            (None, None, Some((schema, table))) => self.find(name, Some(schema), table),
            (found, ..) => Ok(found),
        }
    }

    /// Copies rows as they are at one moment. `recalled` are the columns that the last copy had.
    pub fn copy(
        &self,
        name: &str,
        selection: Selection<'_>,
        recalled: &[Field],
    ) -> Result<Snapshot> {
        let copy = self.with(name, Access::Read, |mut connection| {
            let connection = &mut *connection;
            connection.recall(recalled);
            match selection {
                Selection::Table(table) => {
                    let schema = connection.schema_sql(&table.schema);
                    let table = connection.vendor().table(&schema, &table.name);
                    Snapshot::of_table(connection, &table, &self.stop)
                }
                Selection::Query(query) => Snapshot::of_query(connection, query, &self.stop),
            }
        });
        copy.map_err(|error| error.or_hint(READING))
    }

    /// Copies the `query`, or else the `table`, of the Postgres whose URL is in the variable `url_env`.
    pub fn copy_from_url(
        &self,
        url_env: &str,
        table: &str,
        query: Option<&str>,
    ) -> Result<Snapshot> {
        let settings = DatabaseSettings {
            url_env: Some(url_env.to_owned()),
            ..DatabaseSettings::default()
        };
        let url = settings.url()?.unwrap_or_default();
        let mut connection = Postgres::connect(&url, &self.root, Access::Read)?;
        let copy = match query {
            Some(query) => Snapshot::of_query(&mut connection, query, &self.stop),
            None => (connection.parse_name(table))
                .and_then(|table| Snapshot::of_table(&mut connection, &table, &self.stop)),
        };
        copy.map_err(|error| error.or_hint(READING))
    }

    /// Connects in order to publish.
    pub fn publisher(&self, name: &str) -> Result<Publisher> {
        let stop = self.stop.clone();
        self.with(name, Access::Write, |it| Ok(Publisher::new(it, stop)))
    }
}

fn list(
    connection: &mut dyn Connection,
    schema: Option<&str>,
    with_columns: bool,
) -> Result<Vec<TableInfo>> {
    let schema = match schema {
        Some(schema) => schema.to_owned(),
        None => connection.default_schema()?,
    };
    let mut tables = connection.tables(&schema, with_columns)?;
    let is_sqlite = connection.vendor() == Vendor::Sqlite;
    let is_internal = |name: &str| name == RECORDS || (is_sqlite && name.starts_with("sqlite_"));
    tables.retain(|it| !is_internal(&it.name));
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

impl TableInfo {
    /// The one of `tables` that has this name, or else the only one that has it in another letter case.
    pub fn among<'a>(tables: &'a [Self], name: &str) -> Result<Option<&'a Self>> {
        if let Some(exact) = tables.iter().find(|it| it.name == name) {
            return Ok(Some(exact));
        }
        Self::only(tables, name)
    }

    /// The one of `tables` that has this name in any letter case. Fails if several have.
    pub fn only<'a>(tables: &'a [Self], name: &str) -> Result<Option<&'a Self>> {
        let mut alike = tables.iter().filter(|it| names::same(&it.name, name));
        match (alike.next(), alike.next()) {
            (Some(one), Some(other)) => Err(Error::project(format!(
                "`{name}` may be the table `{}` or `{}`",
                one.name, other.name
            ))
            .with_hint("spell it as the database does; a source takes that in its `table`")),
            (found, _) => Ok(found),
        }
    }
}
