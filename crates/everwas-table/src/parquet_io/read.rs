//! Reads a table's Parquet files directly, because a deletion vector needs each row's position.

use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use everwas_core::error::{Cause, Error, OrBug, Result};
use everwas_core::rows::CHUNK_ROWS;
use everwas_core::{rows, types};
use everwas_rules::names;
use flate2::CrcWriter;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::ChunkReader;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::decoding::Decoding;
use super::fetched::FetchedColumns;
use super::local_file::LocalFile;
use super::sparse;
use crate::checksum;
use crate::damage::guarded;
use crate::storage::Store;

/// A remote file up to this size is fetched whole, and so verified, however little of it is read.
const SMALL_BYTES: u64 = 8 << 20;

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

/// A row group to read.
#[derive(Clone, Copy)]
struct RowGroup<'a> {
    number: usize,
    /// The file's bytes, if they have been fetched already.
    whole_file: Option<&'a Bytes>,
}

/// A Parquet file whose footer has been read.
pub struct Reader<'a> {
    store: &'a Store,
    path: &'a str,
    size: u64,
    checksum: Option<u32>,
    decoding: Decoding,
}

impl<'a> Reader<'a> {
    /// Reads the footer of the file at `path`, which has `size` bytes.
    pub fn open(store: &'a Store, path: &'a str, size: u64) -> Result<Self> {
        let mut footer = ParquetMetaDataReader::new();
        // The footer's size is not known yet, so this is a guess that fits most.
        let mut tail = 1 << 14;
        loop {
            let bytes = store.get_tail(path, size, tail)?;
            match guarded(|| footer.try_parse_sized(&bytes, size)) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > tail => {
                    tail = needed as u64;
                }
                parsed => break parsed.map_err(|error| store.unparsable(path, error))?,
            }
        }
        let decoding = footer
            .finish()
            .and_then(|metadata| Decoding::new(Arc::new(metadata)));
        Ok(Self {
            store,
            path,
            size,
            checksum: None,
            decoding: decoding.map_err(|error| store.unparsable(path, error))?,
        })
    }

    /// Has the file compared with its checksum before its rows are read.
    pub(crate) fn expecting(self, checksum: Option<u32>) -> Self {
        Self { checksum, ..self }
    }

    /// Fails if the file differs from its checksum. Returns its bytes if they have been fetched.
    pub(crate) fn verify(&self) -> Result<Option<Bytes>> {
        let Self { store, path, .. } = *self;
        let Some(expected) = self.checksum.filter(|_| !store.is_verified(path)) else {
            return Ok(store.kept_tail(path, self.size));
        };
        let Some(file) = store.open_local(path)? else {
            let whole = if self.size <= SMALL_BYTES {
                store.get_tail(path, self.size, self.size)?
            } else {
                store.get(path)?
            };
            store.verify(path, expected, checksum::of([&whole]))?;
            return Ok(Some(whole));
        };
        let mut found = CrcWriter::new(io::sink());
        io::copy(&mut BufReader::with_capacity(1 << 17, file), &mut found)
            .map_err(|error| self.outage(error))?;
        store.verify(path, expected, found.crc().sum())?;
        Ok(None)
    }

    /// Whether to verify the file before these columns are read. Only a few columns of a large
    /// remote file are not worth it, so rows are never copied from a file that is not verified.
    fn is_worth_verifying(&self, schema: &Schema) -> bool {
        if self.store.location.folder.is_some() || self.size <= SMALL_BYTES {
            return true;
        }
        let projection = self.projection(schema);
        let groups = 0..self.footer().metadata().num_row_groups();
        let ranges = groups.flat_map(|group| self.decoding.byte_ranges(group, &projection));
        ranges.map(|range| range.end - range.start).sum::<u64>() >= self.size / 2
    }

    fn projection(&self, schema: &Schema) -> ProjectionMask {
        let fields = schema.fields().iter();
        let columns = fields.filter_map(|field| self.column(field.name()));
        ProjectionMask::roots(self.footer().parquet_schema(), columns)
    }

    fn outage(&self, error: io::Error) -> Error {
        let doing = format!("read `{}/{}`", self.store, self.path);
        self.store.location.failed(doing, error)
    }

    /// The number of rows in the file, deleted ones included.
    pub fn rows(&self) -> u64 {
        self.footer()
            .metadata()
            .file_metadata()
            .num_rows()
            .unsigned_abs()
    }

    pub(crate) fn footer(&self) -> &ArrowReaderMetadata {
        &self.decoding.footer
    }

    /// Whether the file has a column of this name, in any case.
    pub fn has_column(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    fn column(&self, name: &str) -> Option<usize> {
        let fields = self.footer().schema().fields();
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
        if matches!(select, Select::Only(wanted) if wanted.is_empty()) {
            return Ok(());
        }
        let whole = if self.is_worth_verifying(schema) {
            self.verify()?
        } else {
            None
        };
        let mut start = 0;
        let groups = self.footer().metadata().row_groups().iter().map(|group| {
            let rows = start..start + group.num_rows().unsigned_abs();
            start = rows.end;
            rows
        });
        let groups: Vec<_> = groups.collect();
        groups
            .into_par_iter()
            .enumerate()
            .try_for_each(|(number, rows)| {
                let group = RowGroup {
                    number,
                    whole_file: whole.as_ref(),
                };
                self.read_group(group, rows, schema, select, &each)
            })
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "a row group's rows fit in memory"
    )]
    fn read_group<E: From<Error>>(
        &self,
        group: RowGroup<'_>,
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
                let offsets: Vec<_> = wanted.iter().map(offset).collect();
                self.decode(group, schema, Some(&offsets), |done, records| {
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

    /// Decodes one row group, or its `wanted` rows. Calls `each` with the number of rows decoded so
    /// far and the next chunk.
    fn decode<E: From<Error>>(
        &self,
        group: RowGroup<'_>,
        schema: &SchemaRef,
        wanted: Option<&[usize]>,
        each: impl Fn(usize, RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let sources: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| self.column(field.name()))
            .collect();
        let projection = self.projection(schema);
        let RowGroup { number, whole_file } = group;
        // Read a page at a time, a local file needs a few small buffers that stay in the cache.
        let local = self.store.open_local(self.path)?;
        let local = local.map(|file| LocalFile::new(file, self.size));
        let decoder = if let Some(file) = &local {
            guarded(|| self.decoder(file.clone(), number, projection, wanted))
        } else {
            let fetched = if let Some(whole) = whole_file {
                vec![(0, whole.clone())]
            } else {
                let ranges = self.decoding.byte_ranges(number, &projection);
                let starts = ranges.iter().map(|range| range.start);
                starts
                    .zip(self.store.get_ranges(self.path, &ranges)?)
                    .collect()
            };
            guarded(|| self.decoder(FetchedColumns(fetched), number, projection, wanted))
        };
        let failed = |error: Cause| match local.as_ref().and_then(LocalFile::take_failure) {
            Some(failure) => self.outage(failure),
            None => self.store.unparsable(self.path, error),
        };
        let mut decoder = decoder.map_err(|error| failed(error.into()))?;
        let mut next = || guarded(|| decoder.next().transpose());
        let mut done = 0;
        while let Some(records) = next().map_err(|error| failed(error.into()))? {
            each(done, self.conform(&records, schema, &sources)?)?;
            done += records.num_rows();
        }
        Ok(())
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
            let decoded = source.and_then(|at| {
                Some((
                    at,
                    records.column_by_name(self.decoding.schema.field(at).name())?,
                ))
            });
            let column = match decoded {
                Some((at, column)) => (self.decoding.mend(at, column))
                    .and_then(|column| types::convert(&column, field.data_type()))
                    .map_err(|error| self.store.unparsable(self.path, error))?,
                None => new_null_array(field.data_type(), records.num_rows()),
            };
            columns.push(column);
        }
        rows::batch(schema, columns, records.num_rows())
    }

    fn decoder(
        &self,
        bytes: impl ChunkReader + Clone + 'static,
        group: usize,
        columns: ProjectionMask,
        wanted: Option<&[usize]>,
    ) -> Result<ParquetRecordBatchReader, ParquetError> {
        if let Some(wanted) = wanted
            && let Some(decoder) =
                sparse::decoder(bytes.clone(), self.footer(), group, &columns, wanted)?
        {
            return Ok(decoder);
        }
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.footer().clone())
                .with_row_groups(vec![group])
                .with_projection(columns)
                .with_batch_size(CHUNK_ROWS);
        if let Some(wanted) = wanted {
            let rows = usize::try_from(self.footer().metadata().row_group(group).num_rows())?;
            let ranges = wanted.iter().map(|row| *row..row + 1);
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows));
        }
        builder.build()
    }
}
