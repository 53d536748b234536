//! Reads a table's Parquet files directly, because a deletion vector needs each row's position.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use bytes::{Buf, Bytes};
use everwas_core::error::{Cause, Error, OrBug, Result};
use everwas_core::rows::CHUNK_ROWS;
use everwas_core::{rows, types};
use everwas_rules::names;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::storage::Store;

/// Some rows of a file.
pub struct Chunk {
    /// The rows, in the schema that was asked for.
    pub batch: RecordBatch,
    /// Each row's position in the file, rising.
    pub positions: Vec<u64>,
}

/// Which rows of a file to read.
#[derive(Clone, Copy)]
pub enum Select<'a> {
    /// All rows, even those that a deletion vector deletes.
    All,
    /// All but the rows at these positions.
    Except(&'a RoaringTreemap),
    /// The rows at these positions.
    Only(&'a RoaringTreemap),
}

/// A Parquet file whose footer has been read.
pub struct Reader<'a> {
    store: &'a Store,
    path: &'a str,
    metadata: ArrowReaderMetadata,
}

impl<'a> Reader<'a> {
    /// Reads the footer of the file at `path`, which has `size` bytes.
    pub fn open(store: &'a Store, path: &'a str, size: u64) -> Result<Self> {
        let mut footer = ParquetMetaDataReader::new();
        // The footer's size is not known yet, so this is a guess that fits most.
        let mut tail = 1 << 14;
        loop {
            let bytes = store
                .get_ranges(
                    path,
                    std::slice::from_ref(&(size.saturating_sub(tail)..size)),
                )?
                .concat();
            match footer.try_parse_sized(&Bytes::from(bytes), size) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > tail => {
                    tail = needed as u64;
                }
                parsed => break parsed.map_err(|error| store.unparsable(path, error))?,
            }
        }
        let metadata = footer
            .finish()
            .and_then(|metadata| with_views(Arc::new(metadata)));
        Ok(Self {
            store,
            path,
            metadata: metadata.map_err(|error| store.unparsable(path, error))?,
        })
    }

    /// The number of rows in the file, deleted ones included.
    pub fn rows(&self) -> u64 {
        self.metadata
            .metadata()
            .file_metadata()
            .num_rows()
            .unsigned_abs()
    }

    pub(crate) fn footer(&self) -> &ArrowReaderMetadata {
        &self.metadata
    }

    /// Whether the file has a column of this name, in any case.
    pub fn has_column(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    fn column(&self, name: &str) -> Option<usize> {
        let fields = self.metadata.schema().fields();
        let exact = fields.iter().position(|field| field.name() == name);
        exact.or_else(|| {
            fields
                .iter()
                .position(|field| names::same(field.name(), name))
        })
    }

    /// Calls `each` from many threads with the selected rows, as `schema` has them. A column that
    /// the file lacks is NULL.
    pub fn read<E: From<Error> + Send>(
        &self,
        schema: &SchemaRef,
        select: Select<'_>,
        each: impl Fn(Chunk) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let mut start = 0;
        let groups = self.metadata.metadata().row_groups().iter().map(|group| {
            let rows = start..start + group.num_rows().unsigned_abs();
            start = rows.end;
            rows
        });
        let groups: Vec<_> = groups.collect();
        groups
            .into_par_iter()
            .enumerate()
            .try_for_each(|(group, rows)| self.read_group(group, rows, schema, select, &each))
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "a row group's rows fit in memory"
    )]
    fn read_group<E: From<Error>>(
        &self,
        group: usize,
        rows: Range<u64>,
        schema: &SchemaRef,
        select: Select<'_>,
        each: &impl Fn(Chunk) -> Result<(), E>,
    ) -> Result<(), E> {
        let length = (rows.end - rows.start) as usize;
        let within = |set: &RoaringTreemap| -> Vec<u64> {
            let mut positions = set.iter();
            positions.advance_to(rows.start);
            positions
                .take_while(|position| *position < rows.end)
                .collect()
        };
        let offset = |position: &u64| (position - rows.start) as usize;
        match select {
            Select::Only(wanted) => {
                let wanted = within(wanted);
                if wanted.is_empty() {
                    return Ok(());
                }
                let selection = RowSelection::from_consecutive_ranges(
                    wanted.iter().map(offset).map(|row| row..row + 1),
                    length,
                );
                self.decode(group, schema, Some(selection), |done, records| {
                    each(Chunk {
                        positions: wanted[done..done + records.num_rows()].to_vec(),
                        batch: records,
                    })
                })
            }
            // Deleted rows are scattered and the fewer, so decoding all and filtering beats
            // skipping them.
            Select::All | Select::Except(_) => {
                let mut live = BooleanBufferBuilder::new(length);
                live.append_n(length, true);
                if let Select::Except(deleted) = select {
                    for position in &within(deleted) {
                        live.set_bit(offset(position), false);
                    }
                }
                let live = live.finish();
                self.decode(group, schema, None, |done, records| {
                    let live = live.slice(done, records.num_rows());
                    let first = rows.start + done as u64;
                    let mut positions = Vec::with_capacity(live.len());
                    for (start, end) in live.set_slices() {
                        positions.extend(first + start as u64..first + end as u64);
                    }
                    each(Chunk {
                        batch: filter_record_batch(&records, &BooleanArray::new(live, None))
                            .or_bug()?,
                        positions,
                    })
                })
            }
        }
    }

    /// Decodes one row group. Calls `each` with the number of rows decoded so far and the next
    /// chunk.
    fn decode<E: From<Error>>(
        &self,
        group: usize,
        schema: &SchemaRef,
        selection: Option<RowSelection>,
        each: impl Fn(usize, RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let sources: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| self.column(field.name()))
            .collect();
        let projection = ProjectionMask::roots(
            self.metadata.parquet_schema(),
            sources.iter().flatten().copied(),
        );
        let ranges = self.byte_ranges(group, &projection);
        let fetch = || self.store.get_ranges(self.path, &ranges);
        // Read a page at a time, a local file needs a few small buffers that stay in the cache.
        let local = self.store.open_local(self.path)?;
        let is_local = local.is_some();
        let decoder = if let Some(file) = local {
            self.decoder(file, group, projection, selection)
        } else {
            let fetched = FetchedColumns(
                ranges
                    .iter()
                    .map(|range| range.start)
                    .zip(fetch()?)
                    .collect(),
            );
            self.decoder(fetched, group, projection, selection)
        };
        // Parquet's errors do not tell a failing disk from a damaged file, and the store's do.
        let failed = |error: Cause| {
            if is_local && let Err(outage) = fetch() {
                return outage;
            }
            self.store.unparsable(self.path, error)
        };
        let mut done = 0;
        for records in decoder.map_err(|error| failed(error.into()))? {
            let records = records.map_err(|error| failed(error.into()))?;
            each(done, self.conform(&records, schema, &sources)?)?;
            done += records.num_rows();
        }
        Ok(())
    }

    /// Where the projected columns of a row group lie in the file.
    fn byte_ranges(&self, group: usize, projection: &ProjectionMask) -> Vec<Range<u64>> {
        let columns = self.metadata.metadata().row_group(group).columns();
        let mut ranges = Vec::new();
        for (leaf, column) in columns.iter().enumerate() {
            if projection.leaf_included(leaf) {
                let start = column
                    .dictionary_page_offset()
                    .unwrap_or(column.data_page_offset())
                    .unsigned_abs();
                ranges.push(start..start.saturating_add(column.compressed_size().unsigned_abs()));
            }
        }
        ranges
    }

    /// Decoded rows as `schema` has them. `sources` has the file's column for each of its fields.
    fn conform(
        &self,
        records: &RecordBatch,
        schema: &SchemaRef,
        sources: &[Option<usize>],
    ) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(sources.len());
        for (field, source) in schema.fields().iter().zip(sources) {
            let stored_name = source.map(|source| self.metadata.schema().field(source).name());
            let column = match stored_name.and_then(|name| records.column_by_name(name)) {
                Some(column) => types::convert(column, field.data_type())
                    .map_err(|error| self.store.unparsable(self.path, error))?,
                None => new_null_array(field.data_type(), records.num_rows()),
            };
            columns.push(column);
        }
        rows::batch(schema, columns, records.num_rows())
    }

    fn decoder(
        &self,
        bytes: impl ChunkReader + 'static,
        group: usize,
        columns: ProjectionMask,
        selection: Option<RowSelection>,
    ) -> Result<ParquetRecordBatchReader, ParquetError> {
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(columns)
                .with_batch_size(CHUNK_ROWS);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        builder.build()
    }
}

/// Has text decoded as views, and Spark's INT96 timestamps as microseconds, which reach the year
/// 9999.
fn with_views(
    metadata: Arc<parquet::file::metadata::ParquetMetaData>,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(metadata.clone(), options.clone())?;
    let roots = plain.parquet_schema().root_schema().get_fields();
    let fields = plain
        .schema()
        .fields()
        .iter()
        .zip(roots)
        .map(|(field, root)| {
            let data_type = match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                DataType::Timestamp(_, zone)
                    if root.get_physical_type() == parquet::basic::Type::INT96 =>
                {
                    DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                }
                other => other.clone(),
            };
            field.as_ref().clone().with_data_type(data_type)
        });
    ArrowReaderMetadata::try_new(
        metadata,
        options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>()))),
    )
}

/// The column chunks of one row group, each with its offset in the file.
struct FetchedColumns(Vec<(u64, Bytes)>);

impl FetchedColumns {
    fn starting_at(&self, offset: u64) -> Result<Bytes, ParquetError> {
        let rest = |(start, bytes): &(u64, Bytes)| {
            let skip = usize::try_from(offset.checked_sub(*start)?).ok()?;
            (skip < bytes.len()).then(|| bytes.slice(skip..))
        };
        self.0
            .iter()
            .find_map(rest)
            .ok_or_else(|| ParquetError::EOF(format!("no column holds offset {offset}")))
    }
}

impl Length for FetchedColumns {
    fn len(&self) -> u64 {
        self.0
            .iter()
            .map(|(start, bytes)| start + bytes.len() as u64)
            .max()
            .unwrap_or(0)
    }
}

impl ChunkReader for FetchedColumns {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.starting_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = if length == 0 {
            Bytes::new()
        } else {
            self.starting_at(start)?
        };
        if bytes.len() < length {
            return Err(ParquetError::EOF(format!(
                "a page at offset {start} is cut off"
            )));
        }
        Ok(bytes.slice(..length))
    }
}
