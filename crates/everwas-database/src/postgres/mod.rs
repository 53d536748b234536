//! The built-in client for Postgres, which needs no driver.

pub(crate) mod catalog;
mod column;
mod connect;
mod encode;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::CHUNK_ROWS;
use postgres::Client;
use postgres::binary_copy::BinaryCopyOutIter;
use postgres::fallible_iterator::FallibleIterator;

use self::column::ResultColumn;
use crate::connection::{Access, Connection, Destination, Reader, TableInfo, TableState};
use crate::snapshot::{MAX_BUFFERED_BYTES, no_columns};
use crate::vendor::Vendor;

/// The text of a value must not depend on the settings of the server or the user, or a change there
/// would make false versions. The time zone stays, as it decides what a view or a query means.
const FIXED_OUTPUT: &str = "SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601'; \
                            SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'; \
                            SELECT set_config('everwas.zone', current_setting('TimeZone'), true)";

/// Has a server that can do so give up a statement, and its locks, once everwas has been stopped.
const WATCH_CLIENT: &str = "SELECT set_config('client_connection_check_interval', '1s', true) \
                            WHERE current_setting('server_version_num')::int >= 140000 \
                            AND version() LIKE '%linux%'";

pub(crate) struct Postgres {
    client: Client,
    access: Access,
}

impl Postgres {
    pub(crate) fn takes(url: &str) -> bool {
        url.starts_with("postgres://") || url.starts_with("postgresql://")
    }

    pub(crate) fn connect(url: &str, root: &Path, access: Access) -> Result<Self> {
        let client = connect::connect(url, root)?;
        let mut this = Self { client, access };
        this.begin()?;
        Ok(this)
    }

    fn begin(&mut self) -> Result<()> {
        let mode = match self.access {
            Access::Read => " READ ONLY",
            Access::Write => "",
        };
        self.execute(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED{mode}; {FIXED_OUTPUT}; {WATCH_CLIENT}"
        ))
    }

    /// Has the server parse a table's name and quote it, so that it can be nothing but a name.
    pub(crate) fn parse_name(&mut self, table: &str) -> Result<String> {
        let row = (self.client).query_one("SELECT $1::text::regclass::text", &[&table]);
        row.and_then(|row| row.try_get(0)).map_err(failed)
    }
}

/// A snapshot from before a `TRUNCATE` sees no rows. This statement takes every lock that the query
/// needs, those of partitions too, and only after that does the query take its snapshot.
pub(crate) fn lock_tables(query: &str) -> String {
    format!("EXPLAIN SELECT * FROM (\n{query}\n) AS source")
}

/// The statement that sends the rows of `query` in the binary format of `COPY`.
fn copy_out(query: &str, columns: &[ResultColumn]) -> String {
    let list = |item: &dyn Fn(usize) -> String| {
        (0..columns.len()).map(item).collect::<Vec<_>>().join(", ")
    };
    let values = list(&|at| columns[at].sent(&format!("c{at}")));
    let names = list(&|at| format!("c{at}"));
    // With `OFFSET`, the query's own expressions are worked out before any of these.
    let fence = if columns.iter().any(|it| it.has_zone) {
        " OFFSET 0"
    } else {
        ""
    };
    format!(
        "COPY (SELECT {values} FROM (SELECT * FROM (\n{query}\n) AS query{fence}) AS source ({names})) \
         TO STDOUT (FORMAT binary)"
    )
}

impl Connection for Postgres {
    fn vendor(&self) -> Vendor {
        Vendor::Postgres
    }

    fn default_schema(&mut self) -> Result<String> {
        self.text("SELECT current_schema()")
    }

    fn tables(&mut self, schema: &str, with_columns: bool) -> Result<Vec<TableInfo>> {
        catalog::tables(self, schema, with_columns)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(failed)
    }

    fn read(&mut self, query: &str, each: Reader<'_>) -> Result<()> {
        let statement = self.client.prepare(query).map_err(failed)?;
        let mut columns: Vec<_> = statement.columns().iter().map(ResultColumn::new).collect();
        if columns.is_empty() {
            return Err(no_columns());
        }
        self.client
            .execute(&lock_tables(query), &[])
            .map_err(failed)?;

        let types: Vec<_> = columns.iter().map(ResultColumn::raw_type).collect();
        let copy = self.client.copy_out(&copy_out(query, &columns));
        let mut rows = BinaryCopyOutIter::new(copy.map_err(failed)?, &types);
        let fields: Vec<_> = columns.iter().map(ResultColumn::field).collect();
        let schema = Arc::new(Schema::new(fields));
        let mut has_more = true;
        while has_more {
            let mut count = 0;
            let mut size = 0;
            while count < CHUNK_ROWS && size < MAX_BUFFERED_BYTES {
                let Some(row) = rows.next().map_err(failed)? else {
                    has_more = false;
                    break;
                };
                for (index, column) in columns.iter_mut().enumerate() {
                    size += column.push(&row, index)?;
                }
                count += 1;
            }
            let arrays = columns.iter_mut().map(ResultColumn::finish);
            each(
                RecordBatch::try_new(Arc::clone(&schema), arrays.collect::<Result<_>>()?)
                    .or_bug()?,
            )?;
        }
        drop(rows);
        // This shows that the server saw the copy through.
        self.execute("SELECT 1")
    }

    fn append(&mut self, to: Destination<'_>, chunks: &[RecordBatch]) -> Result<()> {
        let table = Vendor::Postgres.table(&self.schema_sql(to.schema), to.table);
        // A reader whose snapshot is older than a new table then sees its rows, rather than none.
        let freeze = to.state == TableState::New;
        let sql = format!("COPY {table} FROM STDIN (FORMAT binary, FREEZE {freeze})");
        let mut writer = self.client.copy_in(&sql).map_err(failed)?;

        let lost = |_| Error::storage("write to Postgres", "the connection was lost");
        let mut bytes = encode::HEADER.to_vec();
        for chunk in chunks {
            encode::rows(chunk, &mut bytes)?;
            writer.write_all(&bytes).map_err(lost)?;
            bytes.clear();
        }
        writer.write_all(encode::TRAILER).map_err(lost)?;
        writer.finish().map(drop).map_err(failed)
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT")?;
        self.begin()
    }
}

/// The driver's error is kept only as text, since its details may hold parts of the URL.
#[expect(clippy::needless_pass_by_value, reason = "for `map_err`")]
fn failed(error: postgres::Error) -> Error {
    // Class 42 is a mistake in the SQL, or a lack of rights.
    if error
        .code()
        .is_some_and(|code| code.code().starts_with("42"))
    {
        return Error::project(format!("Postgres says: {}", cause(&error)));
    }
    Error::storage("finish a statement on Postgres", cause(&error))
}

/// The driver's own message is only the kind of error, such as "db error".
fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(server), _) => server.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
