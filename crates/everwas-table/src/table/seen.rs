//! The files that say which rows of a change feed have been applied. They hold a hash of each row,
//! and none of its values but its time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_rules::time::Time;

use super::draft::{Deletions, Draft, Written};
use super::journal::{self, Action};
use super::records::JournalFile;
use super::sink::{Sink, WritePartition};
use super::state::SeenFile;
use crate::parquet_io::Select;
use crate::storage::Store;

/// One row of the driving source.
#[derive(Clone, Copy, Debug)]
pub struct SeenRow {
    /// The event's time.
    pub time: Time,
    /// The hash of its cells.
    pub hash: u64,
    /// The microseconds of its file's `_file_time`, or zero.
    pub file_time: i64,
    /// The number of the run that first read it.
    pub run: u64,
}

fn columns() -> SchemaRef {
    let fields = ["_everwas_hash", "_everwas_file_time", "_everwas_run"]
        .map(|name| Field::new(name, DataType::Int64, true));
    Arc::new(Schema::new(fields.to_vec()))
}

/// Writes entries to a sink that gets nothing else.
pub fn write(sink: &Sink<'_>, seen: &[SeenRow]) -> Result<()> {
    let column = |value: fn(&SeenRow) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(seen.iter().map(value)))
    };
    let values = vec![
        column(|row| row.hash.cast_signed()),
        column(|row| row.file_time),
        column(|row| row.run.cast_signed()),
    ];
    let times = seen.iter().map(|row| row.time.micros()).collect();
    let entries = journal::entries(
        &rows::batch(&columns(), values, seen.len())?,
        times,
        std::iter::repeat(Action::Seen),
    )?;
    sink.push(WritePartition::Journal { whole_rows: false }, &entries)
}

impl SeenFile {
    /// Calls `each` from many threads with the entries that no repair has taken back.
    pub fn read(
        &self,
        store: &Store,
        each: impl Fn(Vec<SeenRow>) -> Result<()> + Sync,
    ) -> Result<()> {
        let schema = journal::schema(&columns());
        self.file.open(store)?.read(&schema, Select::All, |chunk| {
            let times = journal::times(&chunk.batch)?;
            let [hashes, file_times, runs] = [0, 1, 2].map(|column| {
                chunk
                    .batch
                    .column(column)
                    .as_primitive::<Int64Type>()
                    .values()
            });
            let entry = |row: usize| SeenRow {
                time: Time::from_micros(times[row]),
                hash: hashes[row].cast_unsigned(),
                file_time: file_times[row],
                run: runs[row].cast_unsigned(),
            };
            let entries = (0..times.len()).map(entry);
            each(
                entries
                    .filter(|entry| entry.time <= self.file.last)
                    .collect(),
            )?;
            Ok::<_, Error>(())
        })
    }
}

impl Draft<'_> {
    /// Adds the files that [`write()`] has filled. `describe` says what their entries are of.
    pub fn add_seen(
        &mut self,
        written: Written,
        describe: impl Fn(JournalFile) -> SeenFile,
    ) -> Result<()> {
        self.state
            .contents
            .seen
            .extend(written.journal.into_iter().map(describe));
        self.apply(Deletions::default(), Written::default())
    }
}
