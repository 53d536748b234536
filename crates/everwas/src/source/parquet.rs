//! Parquet files, a row group at a time.

use std::iter;
use std::sync::{Arc, OnceLock};

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use everwas_rules::names;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelector,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use roaring::RoaringTreemap;

use super::cast::deliver;
use super::columns::{Column, Usage};
use super::input::Input;
use super::morsel::{self, BATCH_ROWS, Morsel, Morsels};
use super::reader::{Decoded, Reader, Wanted};
use crate::error::{Error, OrBug, Result};

/// A row group is shared between threads in pieces of at least this many rows, when there are too few groups.
const PIECE_ROWS: usize = 32 * BATCH_ROWS;

pub(super) struct ParquetFile {
    input: Input,
    metadata: OnceLock<Result<ArrowReaderMetadata>>,
}

/// Rows of one row group.
struct Piece {
    group: usize,
    skip: usize,
    rows: usize,
    /// The position of the first in the file.
    first: u64,
}

impl ParquetFile {
    pub(super) fn new(input: Input) -> Self {
        Self { input, metadata: OnceLock::new() }
    }

    fn metadata(&self) -> Result<&ArrowReaderMetadata> {
        let load = || {
            // The writer's own Arrow schema would ask for dictionaries and large types, which would be unpacked again.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain =
                ArrowReaderMetadata::load(&self.input.file()?, options).map_err(|error| self.damaged(&error))?;
            let mut leaves = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
            let fields: Vec<_> =
                plain.schema().fields().iter().map(|field| decoded_as(field, &mut leaves, true)).collect();
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options).map_err(|error| self.damaged(&error))
        };
        self.metadata.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn damaged(&self, cause: &dyn std::fmt::Display) -> Error {
        self.input.check().err().unwrap_or_else(|| self.input.damaged(cause))
    }

    /// The named columns as the file holds them, without the rows at the `deleted` positions.
    pub(super) fn read_raw<'a>(
        self: Arc<Self>,
        columns: impl Iterator<Item = &'a str>,
        deleted: Option<RoaringTreemap>,
    ) -> Result<Morsels<Decoded>> {
        let metadata = self.metadata()?;
        let fields = metadata.schema().fields();
        let found: Vec<_> =
            columns.map(|name| fields.iter().position(|field| names::same(field.name(), name))).collect();
        let mut roots: Vec<_> = found.iter().flatten().copied().collect();
        roots.sort_unstable();
        roots.dedup();
        let places: Arc<[_]> = found.iter().map(|root| roots.binary_search(root.as_ref()?).ok()).collect();
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        let deleted = deleted.map(Arc::new);
        Ok(Box::new(pieces(metadata).into_iter().map(move |piece| {
            let (file, mask, deleted, places) = (Arc::clone(&self), mask.clone(), deleted.clone(), Arc::clone(&places));
            let batches = iter::once_with(move || file.decode(&piece, mask, deleted).unwrap_or_else(morsel::failed));
            Box::new(batches.flatten().map(move |batch| {
                let batch = batch?;
                let columns = places.iter().map(|place| place.map(|place| Arc::clone(batch.column(place)))).collect();
                Ok(Decoded { rows: batch.num_rows(), columns })
            })) as Morsel<Decoded>
        })))
    }

    fn decode(
        self: Arc<Self>,
        piece: &Piece,
        mask: ProjectionMask,
        deleted: Option<Arc<RoaringTreemap>>,
    ) -> Result<Morsel<RecordBatch>> {
        let metadata = self.metadata()?.clone();
        let is_whole = usize::try_from(metadata.metadata().row_group(piece.group).num_rows()) == Ok(piece.rows);
        // Clones of one handle share a position, so each thread opens its own.
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.input.file()?, metadata)
            .with_row_groups(vec![piece.group])
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS);
        if !is_whole {
            let selection = vec![RowSelector::skip(piece.skip), RowSelector::select(piece.rows)];
            builder = builder.with_row_selection(RowSelection::from(selection));
        }
        let mut reader = builder.build().map_err(|error: ParquetError| self.damaged(&error))?;
        let (mut position, end) = (piece.first, piece.first + piece.rows as u64);
        let mut next = move || {
            let batch = reader.next().ok_or_else(|| self.damaged(&"it has fewer rows than its footer says"))?;
            let batch = batch.map_err(|error| self.damaged(&error))?;
            let first = position;
            position += batch.num_rows() as u64;
            if position >= end {
                self.input.check()?;
            }
            let kept = match &deleted {
                Some(deleted) => without(&batch, first, deleted)?,
                None => batch,
            };
            Ok((kept, position < end))
        };
        let mut has_more = true;
        Ok(Box::new(iter::from_fn(move || {
            let step: Result<_> = has_more.then(&mut next)?;
            has_more = matches!(step, Ok((_, true)));
            Some(step.map(|(batch, _)| batch))
        })))
    }
}

impl Reader for ParquetFile {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        let fields = self.metadata()?.schema().fields();
        for (at, field) in fields.iter().enumerate() {
            if fields[..at].iter().any(|earlier| names::same(earlier.name(), field.name())) {
                return Err(Error::input(format!("`{}` has two columns named `{}`", self.input.label, field.name()))
                    .with_hint("rename one of them; letter case does not tell columns apart"));
            }
        }
        let column =
            |field: &FieldRef| Column { name: field.name().clone(), data_type: Some(field.data_type().clone()) };
        Ok(fields.iter().map(column).collect())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<Decoded>> {
        let place = format!("`{}`", self.input.label);
        let raw = self.read_raw(wanted.iter().map(|wanted| wanted.name.as_str()), None)?;
        Ok(morsel::map(raw, move |mut decoded: Decoded| {
            for (column, wanted) in decoded.columns.iter_mut().zip(wanted.iter()) {
                *column = column.as_ref().map(|array| deliver(array, wanted, &place)).transpose()?;
            }
            Ok(decoded)
        }))
    }

    fn estimated_rows(&self) -> Option<u64> {
        u64::try_from(self.metadata.get()?.as_ref().ok()?.metadata().file_metadata().num_rows()).ok()
    }
}

/// Asks for string views, which point into the page, and for Spark's old timestamps in a unit that reaches 9999.
fn decoded_as(field: &Field, leaves: &mut dyn Iterator<Item = PhysicalType>, is_top: bool) -> Field {
    let mut inner = |field: &FieldRef| Arc::new(decoded_as(field, leaves, false));
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        leaf => match (leaf, leaves.next()) {
            (_, Some(PhysicalType::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (DataType::Utf8, _) if is_top => DataType::Utf8View,
            (DataType::Binary, _) if is_top => DataType::BinaryView,
            _ => leaf.clone(),
        },
    };
    field.clone().with_data_type(data_type)
}

fn pieces(metadata: &ArrowReaderMetadata) -> Vec<Piece> {
    let groups = metadata.metadata().row_groups();
    let share = morsel::cores().div_ceil(groups.len().max(1));
    let mut pieces = Vec::new();
    let mut first = 0;
    for (group, description) in groups.iter().enumerate() {
        let total = usize::try_from(description.num_rows()).unwrap_or(0);
        let step = total.div_ceil(share).max(PIECE_ROWS);
        for skip in (0..total).step_by(step) {
            let rows = step.min(total - skip);
            pieces.push(Piece { group, skip, rows, first });
            first += rows as u64;
        }
    }
    pieces
}

fn without(batch: &RecordBatch, first: u64, deleted: &RoaringTreemap) -> Result<RecordBatch> {
    let mut kept = BooleanBufferBuilder::new(batch.num_rows());
    kept.append_n(batch.num_rows(), true);
    let mut positions = deleted.iter();
    positions.advance_to(first);
    for row in positions.map_while(|at| usize::try_from(at - first).ok().filter(|row| *row < batch.num_rows())) {
        kept.set_bit(row, false);
    }
    filter_record_batch(batch, &BooleanArray::new(kept.finish(), None)).or_bug()
}
