//! A Postgres table or query as a source.
//!
//! Its rows are copied once, from one snapshot, into a temporary Parquet file. So the server's
//! transaction is short, every pass of a run sees the same rows, and a lost connection fails the
//! run before any row has been used.

mod column;
mod connect;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use everwas_core::error::{Cause, Error, OrBug, Result};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use postgres::binary_copy::BinaryCopyOutIter;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{IsolationLevel, Transaction};
use tempfile::{NamedTempFile, TempPath};

use self::column::ResultColumn;
use crate::morsel::CHUNK_ROWS;
use crate::settings::SourceSettings;

/// Wide rows end a chunk or a row group early, so that memory stays bounded.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// The text of a value must not depend on the settings of the server or the user, or a change there
/// would make false versions. The time zone stays, as it decides what a view or a query means.
const FIXED_OUTPUT: &str = "SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601'; \
                            SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'; \
                            SELECT set_config('everwas.zone', current_setting('TimeZone'), true)";

/// The URL in the environment variable that `url_env` names.
pub(crate) fn url(variable: &str) -> Result<String> {
    if variable.is_empty()
        || !variable
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        // It may be the URL itself, so it is not shown.
        return Err(
            Error::project("`url_env` is not the name of an environment variable").with_hint(
                "put the URL in a variable such as `SHOP_DB`, and set `url_env = \"SHOP_DB\"`",
            ),
        );
    }
    // The cause is dropped: for a value that is not Unicode, it holds the URL.
    std::env::var(variable).map_err(|_| {
        Error::project(format!("the environment variable `{variable}` is not set"))
            .with_hint("set it to a URL such as `postgres://user:password@host/database`")
    })
}

/// Copies the source's `query`, its `table`, or else the table called `name`.
pub(crate) fn copy(
    url: &str,
    root: &Path,
    name: &str,
    settings: &SourceSettings,
) -> Result<TempPath> {
    let mut client = connect::connect(url, root)?;
    let builder = client
        .build_transaction()
        .isolation_level(IsolationLevel::ReadCommitted)
        .read_only(true);
    let mut transaction = builder.start().map_err(failed)?;
    transaction.batch_execute(FIXED_OUTPUT).map_err(failed)?;
    let query = if let Some(query) = &settings.query {
        query
            .trim_end_matches(|c: char| c.is_whitespace() || c == ';')
            .to_owned()
    } else {
        // Rows that a policy hides would look deleted. With this, the server refuses instead.
        transaction
            .batch_execute("SET LOCAL row_security = off")
            .map_err(failed)?;
        // The server parses the name and quotes it, so it can be nothing but a name.
        let table = settings.table.as_deref().unwrap_or(name);
        let quoted = transaction
            .query_one("SELECT $1::text::regclass::text", &[&table])
            .and_then(|row| row.try_get(0));
        quoted
            .map(|quoted: String| format!("SELECT * FROM {quoted}"))
            .map_err(failed)?
    };
    let statement = transaction.prepare(&query).map_err(failed)?;
    let mut columns: Vec<_> = statement.columns().iter().map(ResultColumn::new).collect();
    if columns.is_empty() {
        return Err(Error::project("the `query` gives no columns").with_hint("write a `SELECT`"));
    }
    // A snapshot from before a `TRUNCATE` sees no rows. Planning takes every lock, those of
    // partitions too, and only after that does the copy take its snapshot.
    let explain = format!("EXPLAIN SELECT * FROM (\n{query}\n) AS source");
    transaction.execute(&explain, &[]).map_err(failed)?;
    let file = copy_to_parquet(&mut transaction, &query, &mut columns)?;
    // This also shows that the server saw the copy through.
    transaction.commit().map_err(failed)?;
    Ok(file)
}

/// Streams the rows of `query`, in the binary format of `COPY`, into a temporary Parquet file.
fn copy_to_parquet(
    transaction: &mut Transaction<'_>,
    query: &str,
    columns: &mut [ResultColumn],
) -> Result<TempPath> {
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
    let copy = format!(
        "COPY (SELECT {values} FROM (SELECT * FROM (\n{query}\n) AS query{fence}) AS source ({names})) \
         TO STDOUT (FORMAT binary)"
    );
    let types: Vec<_> = columns.iter().map(ResultColumn::raw_type).collect();
    let mut rows = BinaryCopyOutIter::new(transaction.copy_out(&copy).map_err(failed)?, &types);

    let schema = Arc::new(Schema::new(
        columns.iter().map(ResultColumn::field).collect::<Vec<_>>(),
    ));
    let properties = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(Some(16 * CHUNK_ROWS))
        .set_max_row_group_bytes(Some(MAX_BUFFERED_BYTES));
    let file = NamedTempFile::with_prefix("everwas-").map_err(unwritable)?;
    let mut writer =
        ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties.build())).or_bug()?;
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
        let arrays = columns
            .iter_mut()
            .map(ResultColumn::finish)
            .collect::<Result<_>>()?;
        writer
            .write(&RecordBatch::try_new(Arc::clone(&schema), arrays).or_bug()?)
            .map_err(unwritable)?;
    }
    Ok(writer.into_inner().map_err(unwritable)?.into_temp_path())
}

fn unwritable(cause: impl Into<Cause>) -> Error {
    Error::storage("write to the temporary folder", cause)
}

/// The driver's error is kept only as text, since its details may hold parts of the URL.
#[expect(clippy::needless_pass_by_value, reason = "for `map_err`")]
fn failed(error: postgres::Error) -> Error {
    // Class 42 is a mistake in the SQL, or a lack of rights.
    if error
        .code()
        .is_some_and(|code| code.code().starts_with("42"))
    {
        return Error::project(format!("Postgres says: {}", cause(&error)))
            .with_hint("check the source's `table` or `query`, and that the user may read it");
    }
    Error::storage("read from Postgres", cause(&error))
}

/// The driver's own message is only the kind of error, such as "db error".
fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(server), _) => server.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
