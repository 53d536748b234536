//! Writes a Parquet file in memory, with encodings chosen by column.

use std::mem;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::{DataType, Decimal128Type};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::hash;
use object_store::{PutPayload, PutPayloadMut};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::dictionary::Dictionary;
use super::statistics;

/// Row groups are the unit of parallel reading.
const GROUP_ROWS: usize = 1 << 17;
/// A page is copied several times as it is written or read, which is quick while it stays in the cache.
const PAGE_BYTES: usize = 96 << 10;
const SAMPLE_ROWS: usize = 2048;
const BLOCK_BYTES: usize = 256 << 10;

/// A file's bytes. One growing vector would be copied, into fresh pages, each time that it doubled.
struct BlockBuffer(PutPayloadMut);

impl std::io::Write for BlockBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// One Parquet file while it is being written.
pub(crate) struct ParquetEncoder {
    file: SerializedFileWriter<BlockBuffer>,
    factory: ArrowRowGroupWriterFactory,
    /// The columns of text that gets a [`Dictionary`], in the order of their leaves.
    repeating: Vec<usize>,
    /// The unfinished row group, by leaf column, and its number of rows.
    leaves: Vec<LeafEncoder>,
    rows: usize,
}

/// What encodes one leaf column of a row group.
enum LeafEncoder {
    Text(Dictionary),
    Other(Box<ArrowColumnWriter>),
}

impl ParquetEncoder {
    /// For rows like those of `sample`. Readers search by the `searched` columns. Every run reads a
    /// file that `is_hot`.
    pub(crate) fn new(sample: &RecordBatch, searched: &[String], is_hot: bool) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(rows::CHUNK_ROWS)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        let mut repeating = Vec::new();
        for (index, (field, column)) in sample
            .schema_ref()
            .fields()
            .iter()
            .zip(sample.columns())
            .enumerate()
        {
            let path = || ColumnPath::new(vec![field.name().clone()]);
            let is_bounded = !rows::is_reserved(field.name())
                && statistics::is_bounded(index, field.name(), field.data_type(), searched);
            if is_bounded {
                properties =
                    properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
            }
            // Building a dictionary only to give it up is the largest avoidable cost of a write.
            if !field.data_type().is_nested() && is_mostly_distinct(column)? {
                properties = properties.set_column_dictionary_enabled(path(), false);
                // A key is read from every file whenever one is looked up.
                let is_key = field.data_type().is_integer() && searched.contains(field.name());
                if is_key || (is_hot && !packs_well(column)?) {
                    properties =
                        properties.set_column_compression(path(), Compression::UNCOMPRESSED);
                }
            } else if column.as_string_view_opt().is_some() && field.is_nullable() && !is_bounded {
                repeating.push(index);
            }
        }
        // Without Arrow's own schema in the footer, other readers see plain strings rather than
        // views.
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let blocks = BlockBuffer(PutPayloadMut::new().with_block_size(BLOCK_BYTES));
        let writer =
            ArrowWriter::try_new_with_options(blocks, sample.schema(), options).or_bug()?;
        let (file, factory) = writer.into_serialized_writer().or_bug()?;
        Ok(Self {
            file,
            factory,
            repeating,
            leaves: Vec::new(),
            rows: 0,
        })
    }

    pub(crate) fn write(&mut self, chunk: &RecordBatch) -> Result<()> {
        let mut done = 0;
        while done < chunk.num_rows() {
            let part = chunk.slice(done, (chunk.num_rows() - done).min(GROUP_ROWS - self.rows));
            if self.leaves.is_empty() {
                self.begin_group()?;
            }
            // A column cannot change its encoder within a row group, so the group ends early.
            if let Some(column) = self.outgrown(&part) {
                self.repeating.retain(|other| *other != column);
                self.end_group()?;
                continue;
            }
            self.add_to_group(&part)?;
            done += part.num_rows();
            if self.rows == GROUP_ROWS {
                self.end_group()?;
            }
        }
        Ok(())
    }

    /// The memory that the file takes so far.
    pub(crate) fn bytes(&self) -> usize {
        let of = |leaf: &LeafEncoder| match leaf {
            LeafEncoder::Text(dictionary) => dictionary.memory(),
            LeafEncoder::Other(writer) => writer.memory_size(),
        };
        self.file.bytes_written() + self.leaves.iter().map(of).sum::<usize>()
    }

    pub(crate) fn finish(mut self) -> Result<PutPayload> {
        self.end_group()?;
        Ok(self.file.into_inner().or_bug()?.0.freeze())
    }

    fn begin_group(&mut self) -> Result<()> {
        let writers = self
            .factory
            .create_column_writers(self.file.flushed_row_groups().len())
            .or_bug()?;
        let leaf = |(leaf, writer)| {
            let repeats = self
                .repeating
                .contains(&self.file.schema_descr().get_column_root_idx(leaf));
            if repeats {
                LeafEncoder::Text(Dictionary::new())
            } else {
                LeafEncoder::Other(Box::new(writer))
            }
        };
        self.leaves = writers.into_iter().enumerate().map(leaf).collect();
        Ok(())
    }

    /// A column whose dictionary has no room for these rows.
    fn outgrown(&self, chunk: &RecordBatch) -> Option<usize> {
        let dictionaries = self.leaves.iter().filter_map(|leaf| match leaf {
            LeafEncoder::Text(dictionary) => Some(dictionary),
            LeafEncoder::Other(_) => None,
        });
        let fits = |column: usize, dictionary: &Dictionary| {
            chunk
                .column(column)
                .as_string_view_opt()
                .is_some_and(|text| dictionary.has_room_for(text))
        };
        self.repeating
            .iter()
            .zip(dictionaries)
            .find(|(column, it)| !fits(**column, it))
            .map(|(column, _)| *column)
    }

    fn add_to_group(&mut self, chunk: &RecordBatch) -> Result<()> {
        let mut leaves = self.leaves.iter_mut();
        for (field, column) in chunk.schema_ref().fields().iter().zip(chunk.columns()) {
            for values in compute_leaves(field, column).or_bug()? {
                match leaves
                    .next()
                    .ok_or("a batch has more columns than its file")
                    .or_bug()?
                {
                    LeafEncoder::Text(dictionary) => dictionary.write(column.as_string_view())?,
                    LeafEncoder::Other(writer) => writer.write(&values).or_bug()?,
                }
            }
        }
        self.rows += chunk.num_rows();
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        let leaves = mem::take(&mut self.leaves);
        let rows = mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(());
        }
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group().or_bug()?;
        for (leaf, column) in leaves.into_iter().zip(columns) {
            match leaf {
                LeafEncoder::Text(dictionary) => {
                    let (bytes, description) = dictionary.close(column)?;
                    group.append_column(&bytes, description).or_bug()?;
                }
                LeafEncoder::Other(writer) => writer
                    .close()
                    .and_then(|it| it.append_to_row_group(&mut group))
                    .or_bug()?,
            }
        }
        group.close().map(drop).or_bug()
    }
}

/// Whether Snappy saves a third of the column's first values. Undoing it takes longer than all the rest
/// of reading them, which less is not worth in a file that every run reads.
fn packs_well(column: &ArrayRef) -> Result<bool> {
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    let sample = filter(&sample, &is_not_null(&sample).or_bug()?).or_bug()?;
    let plain: Vec<u8> = match sample.data_type() {
        DataType::Utf8View => {
            let texts = sample.as_string_view().bytes_iter();
            let with_length =
                |text: &'_ [u8]| [&rows::number(text.len()).to_le_bytes(), text].concat();
            texts.flat_map(with_length).collect()
        }
        // Parquet holds so few digits in eight bytes, or in four.
        DataType::Decimal128(digits @ ..=18, _) => {
            let width = if *digits <= 9 { 4 } else { 8 };
            let values = sample.as_primitive::<Decimal128Type>().values().iter();
            values
                .flat_map(|it| it.to_le_bytes().into_iter().take(width))
                .collect()
        }
        other => match other.primitive_width() {
            Some(width) => sample.to_data().buffers()[0][..width * sample.len()].to_vec(),
            None => return Ok(true),
        },
    };
    let packed = snap::raw::Encoder::new().compress_vec(&plain).or_bug()?;
    Ok(packed.len() * 3 <= plain.len() * 2)
}

/// Whether the column has too many distinct values for a dictionary, to judge by its first ones.
///
/// Names or postcodes seldom repeat in a sample, but often in a row group. So the values still to come
/// are estimated from those that came once and twice, as Chao1 does it.
fn is_mostly_distinct(column: &ArrayRef) -> Result<bool> {
    /// A dictionary pays if a value comes this often in a group.
    const REPEATS: usize = 4;
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    let mut hashes = hash::of_values(&sample)?;
    // Equal neighbours say nothing of how many values there are.
    hashes.dedup();
    hashes.sort_unstable();
    let counts = hashes.chunk_by(|a, b| a == b).map(<[_]>::len);
    let [once, twice] = [1, 2].map(|times| counts.clone().filter(|it| *it == times).count());
    let unseen = once * once.saturating_sub(1) / (2 * (twice + 1));
    let in_group = (counts.count() + unseen).min(hashes.len() * (GROUP_ROWS / SAMPLE_ROWS));
    Ok(in_group * REPEATS > sample.len() * (GROUP_ROWS / SAMPLE_ROWS))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, StringViewArray, StructArray};
    use arrow::compute::concat_batches;
    use bytes::Bytes;
    use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

    use super::*;

    /// Writes a text column after one that has two leaves, reads it back, and returns the rows of
    /// each group.
    fn round_trip(rows: usize, text: impl Fn(usize) -> Option<String>) -> Vec<i64> {
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values((0..).take(rows)));
        let pair = StructArray::try_from(vec![("a", numbers.clone()), ("b", numbers)]).unwrap();
        let text: StringViewArray = (0..rows).map(text).collect();
        let columns = [
            ("pair", Arc::new(pair) as ArrayRef, true),
            ("text", Arc::new(text), true),
        ];
        let chunk = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let mut encoder = ParquetEncoder::new(&chunk, &[], true).unwrap();
        assert_eq!(encoder.repeating, [1]);
        for start in (0..rows).step_by(3001) {
            encoder
                .write(&chunk.slice(start, 3001.min(rows - start)))
                .unwrap();
        }
        let bytes = Bytes::from(encoder.finish().unwrap());
        let options = ArrowReaderOptions::new();
        let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(
            bytes,
            options.with_schema(chunk.schema()),
        );
        let reader = reader.unwrap();
        let groups = reader
            .metadata()
            .row_groups()
            .iter()
            .map(parquet::file::metadata::RowGroupMetaData::num_rows);
        let groups = groups.collect();
        let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        assert!(concat_batches(chunk.schema_ref(), &read).unwrap() == chunk);
        groups
    }

    #[test]
    fn repeated_text_comes_back_at_every_width() {
        for (rows, distinct) in [
            (2, 1),
            (9, 2),
            (505, 3),
            (16_385, 256),
            (20_000, 257),
            (140_000, 65_537),
        ] {
            let value = |row: usize| {
                // The first rows decide on a dictionary.
                let known = if row < SAMPLE_ROWS { 100 } else { distinct };
                let number = row / 2 % distinct % known;
                "é".repeat(number % 12) + &number.to_string()
            };
            round_trip(rows, |row| Some(value(row)));
            round_trip(rows, |row| (row % 7 != 5).then(|| value(row)));
        }
    }

    #[test]
    fn a_group_may_be_all_null_or_empty_text() {
        assert_eq!(
            round_trip(GROUP_ROWS + 5, |row| (row < 100).then(String::new)),
            [131_072, 5]
        );
    }

    #[test]
    fn a_dictionary_is_for_values_that_repeat_within_a_group() {
        let is_distinct = |value: fn(u64) -> u64| {
            let values = (0..4096).map(|row| value(row).to_string());
            is_mostly_distinct(&(Arc::new(StringViewArray::from_iter_values(values)) as ArrayRef))
        };
        assert!(!is_distinct(|row| hash::mix(row) % 20_000).unwrap());
        assert!(is_distinct(|row| hash::mix(row) % 200_000).unwrap());
        // One common value does not make up for the rest.
        assert!(is_distinct(|row| if row % 4 == 0 { 0 } else { row }).unwrap());
        // Neither do a few equal neighbours, as long runs do.
        assert!(is_distinct(|row| row - row / 20).unwrap());
        assert!(!is_distinct(|row| row / 6).unwrap());
    }

    #[test]
    fn a_column_that_starts_with_nulls_is_still_packed() {
        let chunk = |text: StringViewArray| {
            RecordBatch::try_from_iter_with_nullable([("text", Arc::new(text) as ArrayRef, true)])
                .unwrap()
        };
        for values in [0, 3] {
            let first = chunk(
                (0..4096)
                    .map(|row| (row < values).then(|| row.to_string()))
                    .collect(),
            );
            let mut encoder = ParquetEncoder::new(&first, &[], true).unwrap();
            encoder.write(&first).unwrap();
            encoder
                .write(&chunk(
                    std::iter::repeat_n(Some("the same note again"), 50_000).collect(),
                ))
                .unwrap();
            assert!(encoder.finish().unwrap().content_length() < 10_000);
        }
    }

    #[test]
    fn text_that_stops_repeating_leaves_the_dictionary() {
        assert_eq!(
            round_trip(12_000, |row| Some(format!(
                "{:>3000}",
                row.saturating_sub(3000)
            ))),
            [6002, 5998]
        );
    }
}
