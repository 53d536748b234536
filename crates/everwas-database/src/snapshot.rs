//! A copy of a table or a query.
//!
//! The rows are copied once, as of one moment, into a temporary Parquet file. So the database's
//! transaction is short, every pass of a run sees the same rows, and a lost connection fails the run
//! before any row has been used.

use std::fs::File;

use arrow::array::RecordBatch;
use everwas_core::error::{Cause, Error, OrBug, Result};
use everwas_core::rows::CHUNK_ROWS;
use everwas_core::stop::Stop;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tempfile::{NamedTempFile, TempPath};

use crate::connection::Connection;
use crate::vendor::Vendor;

/// Wide rows end a chunk or a row group early, so that memory stays bounded.
pub(crate) const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// Rows in a temporary Parquet file, which is removed when this is dropped.
pub struct Snapshot(pub TempPath);

impl Snapshot {
    /// `table` is a name in the database's SQL.
    pub(crate) fn of_table(
        connection: &mut dyn Connection,
        table: &str,
        stop: &Stop,
    ) -> Result<Self> {
        if connection.vendor() == Vendor::Postgres {
            // Rows that a policy hides would look deleted. With this, the server refuses instead.
            connection.execute("SET LOCAL row_security = off")?;
        }
        Self::of_query(connection, &format!("SELECT * FROM {table}"), stop)
    }

    pub(crate) fn of_query(
        connection: &mut dyn Connection,
        query: &str,
        stop: &Stop,
    ) -> Result<Self> {
        let query = query.trim_end_matches(|c: char| c.is_whitespace() || c == ';');
        let mut writer = None;
        connection.read(query, &mut |chunk| {
            stop.check()?;
            let writer = match &mut writer {
                Some(writer) => writer,
                none => none.insert(start(&chunk)?),
            };
            writer.write(&chunk).map_err(unwritable)
        })?;
        let writer = writer.ok_or("the query gave no chunk").or_bug()?;
        Ok(Self(
            writer.into_inner().map_err(unwritable)?.into_temp_path(),
        ))
    }

    /// Its rows, in chunks.
    pub fn chunks(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let unreadable = |cause: Cause| Error::storage("read the temporary folder", cause);
        let file = File::open(&self.0).map_err(|error| unreadable(error.into()))?;
        let reader = ParquetRecordBatchReaderBuilder::try_new(file)
            .and_then(|it| it.with_batch_size(CHUNK_ROWS).build())
            .map_err(|error| unreadable(error.into()))?;
        Ok(reader.map(move |chunk| chunk.map_err(|error| unreadable(error.into()))))
    }
}

fn start(first: &RecordBatch) -> Result<ArrowWriter<NamedTempFile>> {
    if first.num_columns() == 0 {
        return Err(no_columns());
    }
    let properties = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(Some(16 * CHUNK_ROWS))
        .set_max_row_group_bytes(Some(MAX_BUFFERED_BYTES));
    let file = NamedTempFile::with_prefix("everwas-").map_err(unwritable)?;
    ArrowWriter::try_new(file, first.schema(), Some(properties.build())).or_bug()
}

pub(crate) fn no_columns() -> Error {
    Error::project("the `query` gives no columns").with_hint("write a `SELECT`")
}

/// The error for a value that a database has, and a Delta table cannot.
pub(crate) fn misfit(column: &str, what: &str) -> Error {
    Error::input(format!(
        "the column `{column}` holds {what}, which a Delta table cannot"
    ))
    .with_hint("give the source a `query` that casts the column to text or replaces such values")
}

fn unwritable(cause: impl Into<Cause>) -> Error {
    Error::storage("write to the temporary folder", cause)
}
