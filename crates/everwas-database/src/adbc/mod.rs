//! Any database that has an ADBC driver.

pub(crate) mod driver;
mod objects;
mod sqlite;
mod values;

use std::fs;
use std::path::Path;

use adbc_core::options::{
    InfoCode, IngestMode, ObjectDepth, OptionConnection, OptionDatabase, OptionStatement,
};
use adbc_core::{Connection as _, Database, Driver, Optionable, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedStatement};
use arrow::array::{AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::Field;
use everwas_core::error::{Error, OrBug, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;

use crate::connection::{
    Access, Connection, Destination, Reader, TableInfo, TableState, add_texts,
};
use crate::postgres;
use crate::secrets::Secrets;
use crate::settings::DatabaseSettings;
use crate::vendor::Vendor;

/// A database that its driver has opened.
#[derive(Clone)]
pub(crate) struct AdbcDatabase {
    database: ManagedDatabase,
    secrets: Secrets,
}

impl AdbcDatabase {
    pub(crate) fn open(
        name: &str,
        settings: &DatabaseSettings,
        url: Option<&str>,
        root: &Path,
        access: Access,
    ) -> Result<Self> {
        let secrets = Secrets::of(url, &settings.options);
        let file = settings.path.as_ref().map(|path| root.join(path));
        // A driver would make the file, whose tables would then look dropped.
        if let Some(path) = &settings.path
            && access == Access::Read
            && !root.join(path).is_file()
        {
            return Err(Error::input(format!("`{}` does not exist", path.display()))
                .with_hint("put the file there, or correct its `path` in `everwas.toml`"));
        }

        let mut driver = driver::load(name, root)?;
        let is_duckdb = driver::is_duckdb(name);
        let mut open = |file: Option<&Path>| {
            let url = url.map(str::to_owned);
            let mut options = settings.options.clone();
            if is_duckdb {
                let file = file.map(|file| file.to_string_lossy().into_owned());
                options.extend(file.or(url).map(|place| ("path".to_owned(), place)));
                if access == Access::Read {
                    let mode = options.entry("access_mode".to_owned());
                    mode.or_insert_with(|| "read_only".to_owned());
                }
            } else {
                let uri = file.map(|file| file_uri(file, access)).or(url);
                options.extend(uri.map(|uri| ("uri".to_owned(), uri)));
            }
            let options = options.into_iter();
            let options = options.map(|(name, value)| (OptionDatabase::Other(name), value.into()));
            driver.new_database_with_opts(options)
        };
        // DuckDB makes its file before it writes the header, and refuses one without. A second
        // publisher could find it so, and a kill would leave it so. Therefore it is made aside.
        if is_duckdb
            && let Some(file) = file.as_ref().filter(|file| !file.exists())
            && let Some(Ok(aside)) = file.parent().map(TempDir::new_in)
        {
            let made = aside.path().join("new");
            if open(Some(&made)).is_ok() {
                // If another process was first, its file counts. After any other failure, DuckDB
                // makes the file itself, or says why it cannot.
                let _ = fs::hard_link(made, file);
            }
        }
        Ok(Self {
            database: open(file.as_deref()).map_err(|error| unreachable(&secrets, &error))?,
            secrets,
        })
    }

    pub(crate) fn connect(self, access: Access) -> Result<Adbc> {
        let unreachable = |error| unreachable(&self.secrets, &error);
        let mut connection = self.database.new_connection().map_err(unreachable)?;
        // This comes first, as DuckDB passes over it while an answer is still being read.
        let transaction = connection.set_option(OptionConnection::AutoCommit, "false".into());
        let vendor = Vendor::named(&vendor_name(&connection).unwrap_or_default());
        // Reading is one statement, so an unknown database need not have transactions for it.
        if access == Access::Write || !matches!(vendor, Vendor::Other(_)) {
            transaction.map_err(unreachable)?;
        }

        let mut this = Adbc {
            connection,
            vendor,
            catalog: None,
            recalled: Vec::new(),
            secrets: self.secrets,
        };
        if vendor == Vendor::Duckdb {
            this.catalog = Some(this.text("SELECT current_database()")?);
        }
        if vendor == Vendor::Sqlite {
            // It then waits for other programs' locks, and overwrites what `forget` takes out.
            this.execute("PRAGMA busy_timeout = 30000")?;
            this.execute("PRAGMA secure_delete = on")?;
        }
        if vendor == Vendor::Postgres && access == Access::Write {
            return Err(
                Error::project("only the built-in client publishes to Postgres")
                    .with_hint("write the URL as `postgres://user:password@host:5432/database`"),
            );
        }
        if vendor == Vendor::Postgres {
            // With an older snapshot, a table that is being loaded again would look empty.
            this.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        }
        Ok(this)
    }
}

/// The URI by which SQLite opens a file.
fn file_uri(file: &Path, access: Access) -> String {
    let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let mode = if access == Access::Read { "ro" } else { "rwc" };
    format!("file:{path}?mode={mode}")
}

fn vendor_name(connection: &ManagedConnection) -> Option<String> {
    let mut answer = connection
        .get_info(Some([InfoCode::VendorName].into()))
        .ok()?;
    let chunk = answer.next()?.ok().filter(|chunk| chunk.num_rows() > 0)?;
    let value = chunk.columns().get(1)?.as_union_opt()?.value(0);
    Some(value.as_string_opt::<i32>()?.value(0).to_owned())
}

/// The driver's error is kept only as text, without the secrets.
fn unreachable(secrets: &Secrets, error: &adbc_core::error::Error) -> Error {
    let hint = if error.message.contains("lock") {
        "close the other program that has the file open, and try again"
    } else {
        "check its settings in `everwas.toml`, and that it can be reached"
    };
    Error::storage("connect", secrets.hide(error.message.trim())).with_hint(hint)
}

pub(crate) struct Adbc {
    connection: ManagedConnection,
    vendor: Vendor,
    /// In DuckDB, the name of the file's catalog. A schema of the same name cannot be named without it.
    catalog: Option<String>,
    recalled: Vec<Field>,
    secrets: Secrets,
}

impl Adbc {
    fn failed(&self, message: &str) -> Error {
        let message = message
            .trim_start_matches("C Data interface error: ")
            .trim();
        // Some drivers add the statement, which is ours and long.
        let message = message.split("\nQuery was:").next().unwrap_or(message);
        let message = message.split("\nquery: ").next().unwrap_or(message);
        Error::storage("finish a statement", self.secrets.hide(message))
    }

    fn checked<T>(&self, result: adbc_core::error::Result<T>) -> Result<T> {
        result.map_err(|error| self.failed(&error.message))
    }

    fn statement(&mut self, sql: Option<&str>) -> Result<ManagedStatement> {
        let statement = self.connection.new_statement();
        let mut statement = self.checked(statement)?;
        if let Some(sql) = sql {
            self.checked(statement.set_sql_query(sql))?;
        }
        Ok(statement)
    }

    /// Gives `each` a chunk with no rows, and then the driver's.
    fn stream(&mut self, query: &str, each: Reader<'_>) -> Result<()> {
        let mut statement = self.statement(Some(query))?;
        let mut chunks = self.checked(statement.execute())?;
        each(RecordBatch::new_empty(chunks.schema()))?;
        chunks.try_for_each(|chunk| each(chunk.map_err(|error| self.failed(&error.to_string()))?))
    }

    /// Like [`Connection::texts`], without the steps that [`Connection::read`] takes first.
    fn plain_texts(&mut self, query: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.stream(query, &mut |chunk| add_texts(&chunk, &mut rows))?;
        Ok(rows)
    }

    /// Has DuckDB turn into text the types that it cannot give as Arrow without loss.
    fn read_duckdb(&mut self, query: &str, each: Reader<'_>) -> Result<()> {
        const LOSSY: [&str; 4] = ["BIGNUM", "BIT", "TIME WITH TIME ZONE", "UHUGEINT"];
        let mut casts = Vec::new();
        for column in self.plain_texts(&format!("DESCRIBE SELECT * FROM (\n{query}\n)"))? {
            if let [name, kind, ..] = column.as_slice()
                && LOSSY.contains(&kind.as_str())
            {
                casts.push(format!("{0}::VARCHAR AS {0}", self.vendor.name(name)));
            }
        }
        if casts.is_empty() {
            return self.stream(query, each);
        }
        let casts = casts.join(", ");
        self.stream(
            &format!("SELECT * REPLACE ({casts}) FROM (\n{query}\n)"),
            each,
        )
    }

    fn read_sqlite(&mut self, query: &str, each: Reader<'_>) -> Result<()> {
        let mut names = Vec::new();
        self.stream(&format!("SELECT * FROM (\n{query}\n) LIMIT 0"), &mut |it| {
            names = it
                .schema()
                .fields()
                .iter()
                .map(|it| it.name().clone())
                .collect();
            Ok(())
        })?;
        let typing = sqlite::Typing { query, names };
        let survey = self.plain_texts(&typing.survey())?;
        let bits = typing.bits(&survey.concat(), &self.recalled)?;

        let mut made_up = 1;
        self.stream(&typing.typed(&bits), &mut |chunk| {
            let skipped = chunk.num_rows().min(made_up);
            made_up -= skipped;
            each(typing.named(&bits, &chunk.slice(skipped, chunk.num_rows() - skipped))?)
        })
    }
}

impl Connection for Adbc {
    fn vendor(&self) -> Vendor {
        self.vendor
    }

    fn schema_sql(&self, schema: &str) -> String {
        let parts = self.catalog.as_deref().into_iter().chain([schema]);
        let parts = parts
            .filter(|it| !it.is_empty())
            .map(|it| self.vendor.name(it));
        parts.collect::<Vec<_>>().join(".")
    }

    fn recall(&mut self, columns: &[Field]) {
        self.recalled = columns.to_vec();
    }

    fn default_schema(&mut self) -> Result<String> {
        match self.vendor {
            Vendor::Postgres | Vendor::Duckdb => self.text("SELECT current_schema()"),
            Vendor::Sqlite | Vendor::Other(_) => {
                let schema = self
                    .connection
                    .get_option_string(OptionConnection::CurrentSchema);
                Ok(schema.unwrap_or_default())
            }
        }
    }

    fn tables(&mut self, schema: &str, with_columns: bool) -> Result<Vec<TableInfo>> {
        // The driver cannot tell a partition from a table, and garbles some names.
        if self.vendor == Vendor::Postgres {
            return postgres::catalog::tables(self, schema, with_columns);
        }
        let depth = if with_columns {
            ObjectDepth::All
        } else {
            ObjectDepth::Tables
        };
        let is_main = self.vendor == Vendor::Sqlite && schema.eq_ignore_ascii_case("main");
        let schema = if is_main { "" } else { schema };
        let current = || {
            self.connection
                .get_option_string(OptionConnection::CurrentCatalog)
                .ok()
        };
        let catalog = self.catalog.clone().or_else(current);
        let catalog = catalog.as_deref().filter(|it| !it.is_empty());
        // The driver's own filters are patterns, and mind the letter case.
        let answer = self
            .connection
            .get_objects(depth, None, None, None, None, None);
        let answer = self.checked(answer)?.collect::<Result<Vec<_>, _>>();
        let answer = answer.map_err(|error| self.failed(&error.to_string()))?;
        objects::tables(&answer, catalog, schema)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        let done = self.statement(Some(sql))?.execute_update();
        self.checked(done).map(drop)
    }

    fn read(&mut self, query: &str, each: Reader<'_>) -> Result<()> {
        let each = &mut |chunk| each(values::received(&chunk)?);
        match self.vendor {
            Vendor::Sqlite => self.read_sqlite(query, each)?,
            Vendor::Postgres => {
                self.execute(&postgres::lock_tables(query))?;
                // The driver puts a bracket after it, which a comment at its end would hide.
                self.stream(&format!("{query}\n"), each)?;
            }
            Vendor::Duckdb => self.read_duckdb(query, each)?,
            Vendor::Other(_) => self.stream(query, each)?,
        }
        // A driver might take a lost connection for the end of the rows. Then this fails.
        self.stream("SELECT 1", &mut |_| Ok(()))
    }

    fn append(&mut self, to: Destination<'_>, chunks: &[RecordBatch]) -> Result<()> {
        let mode = match to.state {
            TableState::Missing => IngestMode::Create,
            TableState::New | TableState::Old | TableState::Temporary => IngestMode::Append,
        };
        let mut options = vec![
            (OptionStatement::TargetTable, to.table.to_owned()),
            (OptionStatement::IngestMode, mode.into()),
        ];
        if to.state == TableState::Temporary {
            options.push((OptionStatement::Temporary, "true".to_owned()));
        } else if !to.schema.is_empty() {
            options.push((OptionStatement::TargetDbSchema, to.schema.to_owned()));
            options.extend(
                self.catalog
                    .clone()
                    .map(|it| (OptionStatement::TargetCatalog, it)),
            );
        }
        let mut statement = self.statement(None)?;
        for (option, value) in options {
            self.checked(statement.set_option(option, value.into()))?;
        }

        let sent = chunks.iter().map(|chunk| values::sent(chunk, self.vendor));
        let sent: Vec<_> = sent.collect::<Result<_>>()?;
        let schema = sent.first().ok_or("there is no chunk").or_bug()?.schema();
        let chunks = RecordBatchIterator::new(sent.into_iter().map(Ok), schema);
        self.checked(statement.bind_stream(Box::new(chunks)))?;
        self.checked(statement.execute_update())?;
        // DuckDB reports success for rows that it has refused, and only ends the transaction.
        if self.vendor == Vendor::Duckdb && self.execute("SELECT 1").is_err() {
            return Err(
                Error::storage("add the rows", "DuckDB has refused them").with_hint(
                    "drop any unique index or other constraint that was added to the table",
                ),
            );
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let done = self.connection.commit();
        self.checked(done)
    }
}
