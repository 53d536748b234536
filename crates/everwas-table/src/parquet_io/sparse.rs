//! Picks a few rows out of a row group, such as the versions that a run closes.
//!
//! The Parquet library skips and reads once for each wanted row of each column, which takes longer
//! than undoing Snappy. Here each page is cut down to the wanted rows, and the library decodes those.

use std::collections::{HashMap, VecDeque};
use std::iter;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use everwas_core::rows::{self, CHUNK_ROWS};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::runs::{self, Run};

/// Cutting copies each wanted value once more, so it is for at most one row in so many. The number
/// is a guess: only one in a hundred has been timed.
const ONE_IN: usize = 8;

/// A decoder of a row group's `wanted` rows, whose numbers rise. There is none if they are many, or
/// if a column is nested or damaged, or has other pages than plain or dictionary ones of version 1.
pub(super) fn decoder(
    bytes: impl ChunkReader + 'static,
    footer: &ArrowReaderMetadata,
    group: usize,
    projection: &ProjectionMask,
    wanted: &[usize],
) -> Result<Option<ParquetRecordBatchReader>> {
    let metadata = footer.metadata().row_group(group);
    let length = usize::try_from(metadata.num_rows())?;
    let columns = metadata.columns().iter().enumerate();
    let columns = columns.filter(|(leaf, _)| projection.leaf_included(*leaf));
    let is_flat = |it: &ColumnDescriptor| it.max_rep_level() == 0 && it.max_def_level() <= 1;
    if wanted.len() > length / ONE_IN || !columns.clone().all(|(_, it)| is_flat(it.column_descr()))
    {
        return Ok(None);
    }
    let bytes = Arc::new(bytes);
    let mut pages = HashMap::new();
    for (leaf, column) in columns {
        let reader = SerializedPageReader::new(Arc::clone(&bytes), column, length, None)?;
        let Some(cut) = cut_column(reader, column.column_descr(), length, wanted)? else {
            return Ok(None);
        };
        pages.insert(leaf, cut);
    }
    let group = CutGroup {
        file: footer.metadata(),
        metadata,
        rows: wanted.len(),
        pages,
    };
    let types = Some(footer.schema().fields());
    let levels = parquet_to_arrow_field_levels(footer.parquet_schema(), projection.clone(), types)?;
    let batch_rows = wanted.len().min(CHUNK_ROWS);
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &group, batch_rows, None).map(Some)
}

fn cut_column(
    mut reader: impl PageReader,
    column: &ColumnDescriptor,
    length: usize,
    mut wanted: &[usize],
) -> Result<Option<CutPages>> {
    let mut pages = VecDeque::new();
    let mut first = 0;
    while !wanted.is_empty() {
        let Some(next) = reader.peek_next_page()? else {
            return Ok(None);
        };
        if next.is_dict {
            pages.extend(reader.get_next_page()?);
            continue;
        }
        let Some(rows) = next.num_levels.filter(|rows| *rows <= length - first) else {
            return Ok(None);
        };
        let end = first + rows;
        let (here, later) = wanted.split_at(wanted.partition_point(|row| *row < end));
        if here.is_empty() {
            reader.skip_next_page()?;
        } else {
            let here = here.iter().map(|row| row - first).collect();
            let page = reader.get_next_page()?;
            let Some(page) = page.and_then(|page| cut_page(&page, column, here)) else {
                return Ok(None);
            };
            pages.push_back(page);
        }
        (first, wanted) = (end, later);
    }
    Ok(Some(CutPages(pages)))
}

/// A page with only these of its rows.
fn cut_page(page: &Page, column: &ColumnDescriptor, mut wanted: Vec<usize>) -> Option<Page> {
    let Page::DataPage {
        buf,
        num_values,
        encoding,
        def_level_encoding,
        ..
    } = page
    else {
        return None;
    };
    let rows = rows::number(wanted.len());
    let mut values = &buf[..];
    let mut cut = Vec::new();
    if column.max_def_level() == 1 {
        let levels = take_sized(&mut values).filter(|_| *def_level_encoding == Encoding::RLE)?;
        let validity = validity(&levels[4..], *num_values as usize)?;
        let kept = BooleanBuffer::collect_bool(wanted.len(), |at| validity.value(wanted[at]));
        runs::append_levels(&kept, &mut cut);
        wanted = places_of_values(&validity, wanted);
    }
    match (encoding, column.physical_type()) {
        (Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY, _) => {
            cut_codes(values, &wanted, &mut cut)?;
        }
        (Encoding::PLAIN, Type::BYTE_ARRAY) => {
            let mut next = 0;
            for place in wanted {
                (next..place).try_for_each(|_| take_sized(&mut values).map(drop))?;
                cut.extend_from_slice(take_sized(&mut values)?);
                next = place + 1;
            }
        }
        (Encoding::PLAIN, Type::BOOLEAN) => {
            let bit = |place: &usize| runs::unpack(values, 1, *place).map(|bit| bit == 1);
            let bits: BooleanBuffer = wanted.iter().map(bit).collect::<Option<_>>()?;
            cut.extend_from_slice(bits.values());
        }
        (Encoding::PLAIN, fixed) => {
            let width = match fixed {
                Type::INT32 | Type::FLOAT => 4,
                Type::INT64 | Type::DOUBLE => 8,
                Type::INT96 => 12,
                _ => usize::try_from(column.type_length()).ok()?,
            };
            for place in wanted {
                cut.extend_from_slice(values.get(place * width..(place + 1) * width)?);
            }
        }
        _ => return None,
    }
    Some(Page::DataPage {
        buf: cut.into(),
        num_values: rows,
        encoding: *encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })
}

/// Takes a length of four bytes and so many more.
#[inline]
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(*bytes.first_chunk()?);
    bytes.split_off(..4 + length as usize)
}

/// Which of a page's rows are not NULL.
fn validity(mut levels: &[u8], rows: usize) -> Option<BooleanBuffer> {
    let mut validity = BooleanBufferBuilder::new(rows);
    while validity.len() < rows {
        let (count, run) = runs::take(&mut levels, 1)?;
        let count = count.min(rows - validity.len());
        match run {
            Run::Repeated(level) => validity.append_n(count, level == 1),
            Run::Packed(bits) => validity.append_packed_range(0..count, bits),
        }
    }
    Some(validity.finish())
}

/// A page has no value for NULL. This says where the values of the other `rows` are.
fn places_of_values(validity: &BooleanBuffer, rows: Vec<usize>) -> Vec<usize> {
    if validity.count_set_bits() == validity.len() {
        return rows;
    }
    let (mut counted, mut place) = (0, 0);
    let rows = rows.into_iter().filter(|row| validity.value(*row));
    rows.map(|row| {
        place += (validity.inner()).count_set_bits_offset(counted, row - counted);
        counted = row;
        place
    })
    .collect()
}

/// Appends the dictionary's codes at these places, each in four bytes.
fn cut_codes(codes: &[u8], places: &[usize], cut: &mut Vec<u8>) -> Option<()> {
    let (width, mut codes) = codes.split_first()?;
    let width = usize::from(*width);
    let mut picked = Vec::with_capacity(places.len() * 4 + 32);
    let (mut start, mut end, mut run) = (0, 0, Run::Repeated(0));
    for place in places {
        while *place >= end {
            let (count, next) = runs::take(&mut codes, width)?;
            (start, end, run) = (end, end + count, next);
        }
        let code = match run {
            Run::Repeated(code) => code,
            Run::Packed(bits) => runs::unpack(bits, width, place - start)?,
        };
        picked.extend(code.to_le_bytes());
    }
    picked.resize(picked.len().next_multiple_of(32), 0);
    cut.push(32);
    runs::append_packed(&picked, 32, cut);
    Some(())
}

/// A row group that has been cut down, as the library's decoder asks for it.
struct CutGroup<'a> {
    file: &'a ParquetMetaData,
    metadata: &'a RowGroupMetaData,
    rows: usize,
    /// By leaf column.
    pages: HashMap<usize, CutPages>,
}

impl RowGroups for CutGroup<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(self.pages.get(&leaf).cloned())))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(iter::once(self.metadata))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}

struct OneChunk(Option<CutPages>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

#[derive(Clone)]
struct CutPages(VecDeque<Page>);

impl Iterator for CutPages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for CutPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.pop_front())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.pop_front();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch};
    use arrow::compute::{cast, concat_batches};
    use arrow::datatypes::{DataType, Int32Type, TimeUnit};
    use bytes::Bytes;
    use everwas_core::rows::hash::mix;
    use parquet::arrow::ArrowWriter;
    use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
    use parquet::basic::Compression;
    use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

    use super::*;

    const ROWS: usize = 6000;

    /// Each physical type but INT96, with values that differ, repeat and stand in runs, and with NULLs
    /// likewise.
    fn sample() -> RecordBatch {
        let values: [fn(u64) -> Option<u64>; 6] = [
            |row| Some(mix(row) % 1_000_000_000),
            |row| (mix(row) % 3 < 2).then(|| mix(row + 1) % 1_000_000_000),
            |row| (row / 700 % 2 == 1).then(|| mix(row) % 300),
            |row| (row % 997 != 0).then_some(row / 100 % 5),
            |_| Some(0),
            |_| None,
        ];
        let types = [
            DataType::Boolean,
            DataType::Int32,
            DataType::Float32,
            DataType::Float64,
            DataType::Timestamp(TimeUnit::Microsecond, None),
            DataType::Decimal128(30, 2),
            DataType::Utf8View,
        ];
        let mut columns = Vec::new();
        for value in values {
            let numbers = (0..ROWS as u64).map(|row| value(row).map(u64::cast_signed));
            let numbers: Int64Array = numbers.collect();
            for to in &types {
                columns.push((columns.len().to_string(), cast(&numbers, to).unwrap()));
            }
        }
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn file(records: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
        let properties = properties
            .set_write_batch_size(250)
            .set_data_page_row_count_limit(1250);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), records.schema(), Some(properties.build())).unwrap();
        writer.write(records).unwrap();
        writer.into_inner().unwrap().into()
    }

    fn pick(file: &Bytes, wanted: &[usize]) -> Option<RecordBatch> {
        let footer = ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).unwrap();
        let decoder = decoder(file.clone(), &footer, 0, &ProjectionMask::all(), wanted);
        let chunks: Vec<_> = decoder.unwrap()?.map(Result::unwrap).collect();
        Some(concat_batches(chunks[0].schema_ref(), &chunks).unwrap())
    }

    #[test]
    fn the_picked_rows_are_those_that_the_library_decodes() {
        let one_in = |count, seed: u64| {
            let is_wanted =
                move |row: &usize| mix(*row as u64 + (seed << 32)).is_multiple_of(count);
            (0..ROWS).filter(is_wanted).collect::<Vec<_>>()
        };
        let mut choices = vec![
            vec![0],
            vec![ROWS - 1],
            vec![1249, 1250, 5000],
            (1000..1700).collect(),
        ];
        choices.extend((1..6).flat_map(|seed| [one_in(10, seed), one_in(300, seed)]));
        for properties in [
            WriterProperties::builder().set_compression(Compression::SNAPPY),
            WriterProperties::builder().set_dictionary_enabled(false),
            // The writer gives up its dictionary midway.
            WriterProperties::builder().set_dictionary_page_size_limit(4000),
        ] {
            let file = file(&sample(), properties);
            let all = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
            let mut all = all.with_batch_size(ROWS).build().unwrap();
            let all = all.next().unwrap().unwrap();
            for wanted in &choices {
                let numbers: Vec<_> = wanted.iter().copied().map(rows::number).collect();
                let expected = rows::take(&all, &numbers).unwrap();
                assert_eq!(pick(&file, wanted).unwrap().columns(), expected.columns());
            }
        }
    }

    #[test]
    fn other_files_and_many_rows_are_left_to_the_library() {
        let usual = WriterProperties::builder;
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
        let numbers = RecordBatch::try_from_iter([("a", numbers)]).unwrap();
        assert!(pick(&file(&numbers, usual()), &[5]).is_some());
        assert!(pick(&file(&numbers, usual()), &(0..50).collect::<Vec<_>>()).is_none());
        assert!(pick(&file(&numbers, usual()), &[100]).is_none());
        let newer = usual().set_writer_version(WriterVersion::PARQUET_2_0);
        assert!(pick(&file(&numbers, newer), &[5]).is_none());
        let deltas =
            (usual().set_dictionary_enabled(false)).set_encoding(Encoding::DELTA_BINARY_PACKED);
        assert!(pick(&file(&numbers, deltas), &[5]).is_none());
        let lists = (0..100).map(|row| Some([Some(row), None]));
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
        let lists = RecordBatch::try_from_iter([("a", lists)]).unwrap();
        assert!(pick(&file(&lists, usual()), &[5]).is_none());
    }

    #[test]
    fn a_wrong_level_or_number_of_rows_is_left_to_the_library() {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
        let numbers = RecordBatch::try_from_iter_with_nullable([("a", numbers, true)]).unwrap();
        let plain = WriterProperties::builder().set_dictionary_enabled(false);
        let file = file(&numbers, plain);
        assert!(pick(&file, &[5]).is_some());
        for (right, wrong) in [
            // A run of 100 levels of 1, which become 2.
            ([0, 0xc8, 1, 1], [0, 0xc8, 1, 2]),
            // The header's 100 rows become -101, and then 101.
            ([0x2c, 0x15, 0xc8, 1], [0x2c, 0x15, 0xc9, 1]),
            ([0x2c, 0x15, 0xc8, 1], [0x2c, 0x15, 0xca, 1]),
        ] {
            let at = file.windows(4).position(|it| it == right).unwrap();
            let damaged = [&file[..at], &wrong, &file[at + 4..]].concat();
            assert!(pick(&damaged.into(), &[5]).is_none());
        }
    }

    #[test]
    fn a_truncated_page_gives_no_rows() {
        let file = file(&sample(), WriterProperties::builder());
        let footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).unwrap();
        // These columns have no NULL, so the last row is at the page's end.
        for column in &footer.metadata().row_group(0).columns()[..7] {
            let pages = SerializedPageReader::new(Arc::new(file.clone()), column, ROWS, None);
            let mut pages = pages.unwrap().map(Result::unwrap);
            let mut page = pages.find(Page::is_data_page).unwrap();
            let last = page.num_values() as usize - 1;
            assert!(cut_page(&page, column.column_descr(), vec![last]).is_some());
            for length in (0..page.buffer().len() * 3 / 4).rev() {
                if let Page::DataPage { buf, .. } = &mut page {
                    buf.truncate(length);
                }
                let cut = cut_page(&page, column.column_descr(), vec![last]);
                assert!(cut.is_none(), "{} {length}", column.column_path());
            }
        }
    }
}
