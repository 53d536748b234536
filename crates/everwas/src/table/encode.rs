//! Sets up a Parquet writer, with encodings chosen by column.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use object_store::PutPayloadMut;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::stats;
use crate::error::{OrBug, Result};
use crate::rows::{self, hash};

/// Row groups are the unit of parallel reading.
const GROUP_ROWS: usize = 1 << 17;
const SAMPLE_ROWS: usize = 2048;
const BLOCK_BYTES: usize = 256 << 10;

/// A file's bytes. One growing vector would be copied, into fresh pages, each time that it doubled.
pub(super) struct Blocks(pub PutPayloadMut);

impl std::io::Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A writer for rows like those of `sample`. Readers search by the `searched` columns. Every run reads a file that `is_hot`.
pub(super) fn writer(sample: &RecordBatch, searched: &[String], is_hot: bool) -> Result<ArrowWriter<Blocks>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_write_batch_size(rows::BATCH_ROWS)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for (index, (field, column)) in sample.schema_ref().fields().iter().zip(sample.columns()).enumerate() {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        let is_ours = rows::is_reserved(field.name());
        if !is_ours && stats::is_bounded(index, field.name(), field.data_type(), searched) {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
        }
        // Building a dictionary only to give it up is the largest avoidable cost of a write.
        if !field.data_type().is_nested() && is_mostly_distinct(column)? {
            properties = properties.set_column_dictionary_enabled(path(), false);
            // Snappy saves a few bytes of each short value, and takes longer to undo than all the rest of reading it.
            // A key is read from every file whenever one is looked up.
            let is_key = field.data_type().is_integer() && searched.contains(field.name());
            if is_key || (is_hot && is_short(column)) {
                properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
            }
        }
    }
    // Without Arrow's own schema in the footer, other readers see plain strings rather than views.
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(
        Blocks(PutPayloadMut::new().with_block_size(BLOCK_BYTES)),
        sample.schema(),
        options,
    )
    .or_bug()
}

/// Whether the column holds numbers, times, or text such as names and addresses.
fn is_short(column: &ArrayRef) -> bool {
    const SHORT_BYTES: u64 = 32;
    let bytes = |text: &StringViewArray| text.lengths().map(u64::from).sum::<u64>();
    let values = (column.len() - column.null_count()) as u64;
    column.data_type().is_primitive()
        || column.as_string_view_opt().is_some_and(|text| bytes(text) <= SHORT_BYTES * values)
}

fn is_mostly_distinct(column: &ArrayRef) -> Result<bool> {
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    let mut hashes = vec![0; sample.len()];
    hash::add_column(&sample, 0, &mut hashes)?;
    Ok(hashes.iter().collect::<HashSet<_>>().len() * 10 > (sample.len() - sample.null_count()) * 9)
}
