//! The journal's entries: rows shaped like the table's, each with a time and an action.

use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Int8Type, Int64Type, Schema, SchemaRef};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::time::Grain;

use super::records::JournalFile;
use crate::parquet_io::Reader;
use crate::storage::Store;

/// The column that holds an entry's time.
pub const TIME: &str = "_everwas_time";
const ACTION: &str = "_everwas_action";
const RUN: &str = "_everwas_run";
/// The column that says which values an event leaves as they were: text with a `1` at the place of
/// each such column, not counting those that a history adds, or NULL if there is none.
pub const UNCHANGED: &str = "_everwas_unchanged";

/// What happened to a version or an event. The numbers are stored. Within one batch they are also
/// the order of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A version was closed.
    Closed = 1,
    /// A version was taken out of the table.
    Dropped = 2,
    /// A version was opened.
    Opened = 3,
    /// An event that holds no version.
    Quiet = 4,
    /// An event, or a row of an upsert, that deletes its key.
    Delete = 5,
    /// An event that lost to another with the same key and time.
    Replaced = 6,
    /// A row of a change feed's source was read. These entries have [files of their
    /// own](super::seen).
    Seen = 7,
    /// An event that deletes every key.
    Truncate = 8,
    /// A feed's version, as it was before it was overwritten. The first of them is its event.
    Overwritten = 9,
}

/// The schema of entries whose other columns are `columns`.
pub fn schema(columns: &Schema) -> SchemaRef {
    let timed = rows::extended(columns, TIME, times::data_type(Grain::Timestamp));
    rows::extended(&timed, ACTION, DataType::Int8)
}

/// `entries`, a schema of entries, with the number of the run that wrote each. Only files that were
/// written again have that column.
pub fn with_run(entries: &Schema) -> SchemaRef {
    rows::extended(entries, RUN, DataType::Int64)
}

/// Entries for `rows`, at these times in microseconds.
pub fn entries(
    rows: &RecordBatch,
    at: Vec<i64>,
    actions: impl IntoIterator<Item = Action>,
) -> Result<RecordBatch> {
    let actions = Int8Array::from_iter_values(
        actions
            .into_iter()
            .take(rows.num_rows())
            .map(|action| action as i8),
    );
    let columns = [
        rows.columns(),
        &[times::array(at, Grain::Timestamp), Arc::new(actions)],
    ]
    .concat();
    rows::batch(&schema(rows.schema_ref()), columns, rows.num_rows())
}

/// The time of each entry, in microseconds.
pub fn times(entries: &RecordBatch) -> Result<ScalarBuffer<i64>> {
    times::micros(rows::column(entries, TIME)?)
}

/// The number of each entry's [`Action`].
pub fn actions(entries: &RecordBatch) -> Result<&[i8]> {
    Ok(rows::column(entries, ACTION)?
        .as_primitive::<Int8Type>()
        .values())
}

impl JournalFile {
    /// Reads the file's footer.
    pub fn open<'a>(&'a self, store: &'a Store) -> Result<Reader<'a>> {
        Ok(Reader::open(store, &self.path, self.size)?.expecting(self.checksum))
    }

    /// The number of the run that wrote each of its `entries`, which were read [`with_run`].
    pub fn runs(&self, entries: &RecordBatch) -> Result<Vec<i64>> {
        let stored = rows::column(entries, RUN)?
            .as_primitive::<Int64Type>()
            .iter();
        Ok(stored
            .map(|run| run.unwrap_or(self.run.cast_signed()))
            .collect())
    }

    /// Those of its `entries` that no repair has taken back, fit to be written to another file.
    /// They were read [`with_run`].
    pub fn standing(&self, entries: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = entries.columns().to_vec();
        columns.pop();
        columns.push(Arc::new(Int64Array::from(self.runs(entries)?)));
        let numbered = rows::batch(entries.schema_ref(), columns, entries.num_rows())?;
        let times = times(entries)?;
        rows::filter(&numbered, |row| times[row] <= self.last.micros())
    }
}
