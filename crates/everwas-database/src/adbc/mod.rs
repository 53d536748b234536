//! Any database that has an ADBC driver.

pub(crate) mod driver;
mod objects;
mod sqlite;
mod values;

use std::path::Path;

use adbc_core::options::{
    InfoCode, IngestMode, ObjectDepth, OptionConnection, OptionDatabase, OptionStatement,
};
use adbc_core::{Connection as _, Database, Driver, Optionable, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedStatement};
use arrow::array::{AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader};
use everwas_core::error::{Error, OrBug, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::connection::{Access, Connection, Destination, Reader, TableInfo, TableState};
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
        url: Option<String>,
        root: &Path,
        access: Access,
    ) -> Result<Self> {
        let secrets = Secrets::of(url.as_deref(), &settings.options);
        let file = settings.path.as_ref().map(|path| root.join(path));
        // A driver would make the file, whose tables would then look dropped.
        if let Some(path) = &settings.path
            && access == Access::Read
            && !root.join(path).is_file()
        {
            return Err(Error::input(format!("`{}` does not exist", path.display()))
                .with_hint("put the file there, or correct its `path` in `everwas.toml`"));
        }

        let mut options = settings.options.clone();
        if driver::is_duckdb(name) {
            let file = file.map(|file| file.to_string_lossy().into_owned());
            options.extend(file.or(url).map(|place| ("path".to_owned(), place)));
            if access == Access::Read {
                let mode = options.entry("access_mode".to_owned());
                mode.or_insert_with(|| "read_only".to_owned());
            }
        } else {
            let uri = file.map(|file| file_uri(&file, access)).or(url);
            options.extend(uri.map(|uri| ("uri".to_owned(), uri)));
        }
        let options = options.into_iter();
        let options = options.map(|(name, value)| (OptionDatabase::Other(name), value.into()));
        let database = driver::load(name, root)?.new_database_with_opts(options);
        Ok(Self {
            database: database.map_err(|error| unreachable(&secrets, &error))?,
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
            secrets: self.secrets,
        };
        if vendor == Vendor::Sqlite {
            // It then waits for other programs' locks, and overwrites what `forget` takes out.
            this.execute("PRAGMA busy_timeout = 30000")?;
            this.execute("PRAGMA secure_delete = on")?;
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
        Error::storage("finish a statement", self.secrets.hide(message)).with_hint(
            "check the source's `table` or `query` and the user's rights, or try again if the \
             database was busy or gone",
        )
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
        let mut survey = Vec::new();
        self.stream(&typing.survey(), &mut |chunk| {
            crate::connection::add_texts(&chunk, &mut survey)
        })?;
        let bits = sqlite::bits(&survey.concat())?;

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
        let depth = if with_columns {
            ObjectDepth::All
        } else {
            ObjectDepth::Tables
        };
        let is_main = self.vendor == Vendor::Sqlite && schema.eq_ignore_ascii_case("main");
        let schema = if is_main { "" } else { schema };
        let catalog = match self.vendor {
            Vendor::Duckdb => Some(self.text("SELECT current_database()")?),
            _ => self
                .connection
                .get_option_string(OptionConnection::CurrentCatalog)
                .ok(),
        };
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
                self.execute(&crate::postgres::lock_tables(query))?;
                self.stream(query, each)?;
            }
            Vendor::Duckdb | Vendor::Other(_) => self.stream(query, each)?,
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
        self.checked(statement.execute_update()).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        let done = self.connection.commit();
        self.checked(done)
    }
}
