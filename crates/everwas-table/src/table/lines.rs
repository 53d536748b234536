//! The files of the [line cache](super::state::LineCache). Each has an entry for each row of one data
//! file, in that file's order. An entry is a few 64-bit words, which are all zero if it has no line.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::time::Time;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::draft::Draft;
use super::records::JournalFile;
use crate::checksum;
use crate::file_names::new_lines_path;

/// The two halves of the line's hash, and what its row adds to a batch's digest and to its checksum.
const WORDS: [&str; 4] = [
    "_everwas_line_low",
    "_everwas_line_high",
    "_everwas_digest",
    "_everwas_checksum",
];

/// The schema of entries that have only the first so many words.
pub fn schema(words: usize) -> SchemaRef {
    let field = |name: &&str| Field::new(*name, DataType::Int64, false);
    Arc::new(Schema::new(
        WORDS[..words].iter().map(field).collect::<Vec<_>>(),
    ))
}

impl Draft<'_> {
    /// Starts to store a file of entries, which are given a word at a time.
    pub fn write_lines(&self, words: Vec<Vec<i64>>) -> Result<JournalFile> {
        let schema = schema(words.len());
        let count = words.first().map_or(0, Vec::len);
        let column = |word: Vec<i64>| Arc::new(Int64Array::from(word)) as ArrayRef;
        let entries = rows::batch(&schema, words.into_iter().map(column).collect(), count)?;
        // Hashes neither repeat nor compress.
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        let bytes = Vec::with_capacity(rows::size(&entries) + (1 << 16));
        let mut writer = ArrowWriter::try_new(bytes, schema, Some(properties.build())).or_bug()?;
        writer.write(&entries).or_bug()?;
        let bytes = bytes::Bytes::from(writer.into_inner().or_bug()?);
        let file = JournalFile {
            path: new_lines_path(),
            size: bytes.len() as u64,
            checksum: Some(checksum::of([&bytes])),
            rows: count as u64,
            whole_rows: false,
            run: self.run_number(),
            first: Time::EPOCH,
            last: Time::EPOCH,
        };
        self.staging.put(&file.path, bytes)?;
        Ok(file)
    }

    /// Drops the entries of the data files that have gone.
    pub(super) fn prune_lines(&mut self) {
        let kept = &mut self.state.contents.lines.files;
        let entries = self
            .files
            .iter()
            .filter_map(|it| kept.remove_entry(it.path()));
        *kept = entries.collect();
    }
}
