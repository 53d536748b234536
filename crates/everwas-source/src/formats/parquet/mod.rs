//! Parquet files, a row group at a time.

use std::fs::File;
use std::iter;
use std::sync::{Arc, OnceLock};

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::names;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelector,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use roaring::RoaringTreemap;

use crate::cast::deliver;
use crate::columns::{Column, Usage};
use crate::input::Input;
use crate::morsel;
use crate::morsel::{CHUNK_ROWS, Morsel, Morsels};
use crate::reader::{DecodedRows, Reader, Wanted};
use crate::skip::{Condition, footer};
use crate::spark::SparkInput;

/// A row group is shared between threads in pieces of at least this many rows, when there are too
/// few groups.
const MIN_RANGE_ROWS: usize = 32 * CHUNK_ROWS;

/// Skipping from row to row is faster than decoding them all only while at most one in this many is
/// wanted.
const SPARSE: usize = 32;

pub(crate) struct ParquetFile {
    pub input: Input,
    metadata: OnceLock<Result<ArrowReaderMetadata>>,
}

/// Rows of one row group.
struct RowRange {
    group: usize,
    skip: usize,
    rows: usize,
    /// The position of the first in the file.
    first: u64,
}

impl RowRange {
    fn lies_in(&self, positions: &RoaringTreemap) -> bool {
        let before = self
            .first
            .checked_sub(1)
            .map_or(0, |last| positions.rank(last));
        positions.rank(self.first + self.rows as u64 - 1) - before == self.rows as u64
    }
}

/// What is read of each piece.
struct ReadPlan {
    columns: ProjectionMask,
    deleted: Option<RoaringTreemap>,
    /// The values that are asked for, and the columns that they are in. Those are decoded first.
    lookup: Option<(Condition, ProjectionMask)>,
}

impl ParquetFile {
    pub(crate) fn new(input: Input) -> Self {
        Self {
            input,
            metadata: OnceLock::new(),
        }
    }

    fn metadata(&self) -> Result<&ArrowReaderMetadata> {
        let load = || {
            // The writer's own Arrow schema would ask for dictionaries and large types, which would
            // be unpacked again.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = match self.input.ranges() {
                Some(ranges) => ArrowReaderMetadata::load(&ranges, options),
                None => ArrowReaderMetadata::load(&self.input.file()?, options),
            };
            let plain = plain.map_err(|error| self.damaged(&error))?;
            let mut leaves = plain
                .parquet_schema()
                .columns()
                .iter()
                .map(|leaf| leaf.physical_type());
            let fields: Vec<_> = plain
                .schema()
                .fields()
                .iter()
                .map(|field| decoded_as(field, &mut leaves, true))
                .collect();
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options)
                .map_err(|error| self.damaged(&error))
        };
        self.metadata
            .get_or_init(load)
            .as_ref()
            .map_err(Clone::clone)
    }

    fn damaged(&self, cause: &dyn std::fmt::Display) -> Error {
        self.input
            .check()
            .err()
            .unwrap_or_else(|| self.input.damaged(cause))
    }

    pub(crate) fn rows(&self) -> Result<u64> {
        Ok(self
            .metadata()?
            .metadata()
            .file_metadata()
            .num_rows()
            .unsigned_abs())
    }

    /// The named columns as the file holds them, without the rows at the `deleted` positions.
    pub(crate) fn read_raw<'a>(
        self: Arc<Self>,
        columns: impl Iterator<Item = &'a str>,
        deleted: Option<RoaringTreemap>,
    ) -> Result<Morsels<DecodedRows>> {
        self.read_raw_where(columns, deleted, &Condition::ALWAYS)
    }

    /// The same, but it may leave out rows that do not meet the condition.
    pub(crate) fn read_raw_where<'a>(
        self: Arc<Self>,
        columns: impl Iterator<Item = &'a str>,
        deleted: Option<RoaringTreemap>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let metadata = self.metadata()?;
        let fields = metadata.schema().fields();
        let found: Vec<_> = columns
            .map(|name| {
                fields
                    .iter()
                    .position(|field| names::same(field.name(), name))
            })
            .collect();
        let mut roots: Vec<_> = found.iter().flatten().copied().collect();
        roots.sort_unstable();
        roots.dedup();
        let places: Arc<[_]> = found
            .iter()
            .map(|root| roots.binary_search(root.as_ref()?).ok())
            .collect();
        let projection = |roots| ProjectionMask::roots(metadata.parquet_schema(), roots);
        let lookup = condition.lookup();
        let searched: Vec<_> = (0..fields.len())
            .filter(|root| lookup.reads(fields[*root].name()))
            .collect();
        let spares_work = !lookup.is_always() && (1..roots.len()).contains(&searched.len());
        let lookup = spares_work.then(|| (lookup, projection(searched)));
        let plan = Arc::new(ReadPlan {
            columns: projection(roots),
            deleted,
            lookup,
        });
        let mut row_ranges = row_ranges(metadata);
        row_ranges.retain(|range| {
            plan
                .deleted
                .as_ref()
                .is_none_or(|deleted| !range.lies_in(deleted))
                && condition.may_hold(&|column| footer::bounds(metadata, range.group, column))
        });
        Ok(Box::new(row_ranges.into_iter().map(move |range| {
            let file = Arc::clone(&self);
            let plan = Arc::clone(&plan);
            let places = Arc::clone(&places);
            let chunks = iter::once_with(move || {
                file.read_range(&range, plan)
                    .unwrap_or_else(morsel::failed)
            });
            Box::new(chunks.flatten().map(move |records| {
                let records = records?;
                let columns = places
                    .iter()
                    .map(|place| place.map(|place| Arc::clone(records.column(place))))
                    .collect();
                Ok(DecodedRows {
                    rows: records.num_rows(),
                    columns,
                })
            })) as Morsel<DecodedRows>
        })))
    }

    fn read_range(
        self: Arc<Self>,
        range: &RowRange,
        plan: Arc<ReadPlan>,
    ) -> Result<Morsel<RecordBatch>> {
        let Some(rows) = self.look_up(range, &plan)? else {
            return self.decode(range, plan);
        };
        if rows.is_empty() {
            return Ok(Box::new(iter::empty()));
        }
        let ranges = rows
            .iter()
            .map(|row| range.skip + row..range.skip + row + 1);
        let selection = RowSelection::from_consecutive_ranges(ranges, range.skip + range.rows);
        let reader = self
            .builder(range, &plan.columns)?
            .with_row_selection(selection)
            .build();
        let chunks = reader
            .map_err(|error| self.damaged(&error))?
            .collect::<Result<Vec<_>, _>>();
        let chunks = chunks.map_err(|error| self.damaged(&error))?;
        if chunks.iter().map(RecordBatch::num_rows).sum::<usize>() != rows.len() {
            return Err(self.damaged(&"it has fewer rows than its footer says"));
        }
        self.input.check()?;
        Ok(Box::new(chunks.into_iter().map(Ok)))
    }

    /// The rows of a piece that may have the values that are asked for, if they are few.
    fn look_up(self: &Arc<Self>, range: &RowRange, plan: &ReadPlan) -> Result<Option<Vec<usize>>> {
        let Some((lookup, columns)) = &plan.lookup else {
            return Ok(None);
        };
        let mut found = Vec::new();
        let mut done = 0;
        let searched = ReadPlan {
            columns: columns.clone(),
            deleted: None,
            lookup: None,
        };
        for records in Arc::clone(self).decode(range, Arc::new(searched))? {
            let records = records?;
            found.extend(
                lookup
                    .candidates(&records)
                    .set_indices()
                    .map(|row| done + row),
            );
            done += records.num_rows();
            if found.len() > done / SPARSE + 1 {
                return Ok(None);
            }
        }
        found.retain(|row| {
            plan
                .deleted
                .as_ref()
                .is_none_or(|deleted| !deleted.contains(range.first + *row as u64))
        });
        Ok(Some(found))
    }

    fn builder(
        &self,
        range: &RowRange,
        columns: &ProjectionMask,
    ) -> Result<ParquetRecordBatchReaderBuilder<File>> {
        // Clones of one handle share a position, so each thread opens its own.
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input.file()?,
            self.metadata()?.clone(),
        )
        .with_row_groups(vec![range.group])
        .with_projection(columns.clone())
        .with_batch_size(CHUNK_ROWS))
    }

    fn decode(
        self: Arc<Self>,
        range: &RowRange,
        plan: Arc<ReadPlan>,
    ) -> Result<Morsel<RecordBatch>> {
        let is_whole = usize::try_from(
            self.metadata()?
                .metadata()
                .row_group(range.group)
                .num_rows(),
        ) == Ok(range.rows);
        let mut builder = self.builder(range, &plan.columns)?;
        if !is_whole {
            let selection = vec![
                RowSelector::skip(range.skip),
                RowSelector::select(range.rows),
            ];
            builder = builder.with_row_selection(RowSelection::from(selection));
        }
        let mut reader = builder
            .build()
            .map_err(|error: ParquetError| self.damaged(&error))?;
        let mut position = range.first;
        let end = range.first + range.rows as u64;
        let mut next = move || {
            let records = reader
                .next()
                .ok_or_else(|| self.damaged(&"it has fewer rows than its footer says"))?;
            let records = records.map_err(|error| self.damaged(&error))?;
            let first = position;
            position += records.num_rows() as u64;
            if position >= end {
                self.input.check()?;
            }
            let kept = match &plan.deleted {
                Some(deleted) => without(&records, first, deleted)?,
                None => records,
            };
            Ok((kept, position < end))
        };
        let mut has_more = true;
        Ok(Box::new(iter::from_fn(move || {
            let step: Result<_> = has_more.then(&mut next)?;
            has_more = matches!(step, Ok((_, true)));
            Some(step.map(|(records, _)| records))
        })))
    }
}

impl Reader for ParquetFile {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        let fields = self.metadata()?.schema().fields();
        for (at, field) in fields.iter().enumerate() {
            if fields[..at]
                .iter()
                .any(|earlier| names::same(earlier.name(), field.name()))
            {
                return Err(Error::input(format!(
                    "`{}` has two columns named `{}`",
                    self.input.label,
                    field.name()
                ))
                .with_hint("rename one of them; letter case does not tell columns apart"));
            }
        }
        let column = |field: &FieldRef| Column {
            name: field.name().clone(),
            data_type: Some(field.data_type().clone()),
        };
        Ok(fields.iter().map(column).collect())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>> {
        let place = format!("`{}`", self.input.label);
        Ok(delivered(
            self.read_raw(wanted.iter().map(|wanted| wanted.name.as_str()), None)?,
            wanted,
            place,
        ))
    }

    fn read_where(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let place = format!("`{}`", self.input.label);
        let raw = self.read_raw_where(
            wanted.iter().map(|wanted| wanted.name.as_str()),
            None,
            condition,
        )?;
        Ok(delivered(raw, wanted, place))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        let schema = Arc::clone(self.metadata()?.schema());
        Ok(SparkInput::Parquet {
            url: self.input.url_for_spark()?,
            schema,
        })
    }

    fn check(&self) -> Result<()> {
        self.input.check_afresh()
    }

    fn estimated_rows(&self) -> Option<u64> {
        u64::try_from(
            self.metadata
                .get()?
                .as_ref()
                .ok()?
                .metadata()
                .file_metadata()
                .num_rows(),
        )
        .ok()
    }
}

fn delivered(raw: Morsels<DecodedRows>, wanted: Arc<[Wanted]>, place: String) -> Morsels<DecodedRows> {
    morsel::map(raw, move |mut decoded: DecodedRows| {
        for (column, wanted) in decoded.columns.iter_mut().zip(wanted.iter()) {
            *column = column
                .as_ref()
                .map(|array| deliver(array, wanted, &place))
                .transpose()?;
        }
        Ok(decoded)
    })
}

/// Asks for string views, which point into the page, and for Spark's old timestamps in a unit that
/// reaches 9999.
fn decoded_as(
    field: &Field,
    leaves: &mut dyn Iterator<Item = PhysicalType>,
    is_top: bool,
) -> Field {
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

fn row_ranges(metadata: &ArrowReaderMetadata) -> Vec<RowRange> {
    let groups = metadata.metadata().row_groups();
    let share = morsel::cores().div_ceil(groups.len().max(1));
    let mut row_ranges = Vec::new();
    let mut first = 0;
    for (group, description) in groups.iter().enumerate() {
        let total = usize::try_from(description.num_rows()).unwrap_or(0);
        let step = total.div_ceil(share).max(MIN_RANGE_ROWS);
        for skip in (0..total).step_by(step) {
            let rows = step.min(total - skip);
            row_ranges.push(RowRange {
                group,
                skip,
                rows,
                first,
            });
            first += rows as u64;
        }
    }
    row_ranges
}

fn without(records: &RecordBatch, first: u64, deleted: &RoaringTreemap) -> Result<RecordBatch> {
    let mut kept = BooleanBufferBuilder::new(records.num_rows());
    kept.append_n(records.num_rows(), true);
    let mut positions = deleted.iter();
    positions.advance_to(first);
    for row in positions.map_while(|at| {
        usize::try_from(at - first)
            .ok()
            .filter(|row| *row < records.num_rows())
    }) {
        kept.set_bit(row, false);
    }
    filter_record_batch(records, &BooleanArray::new(kept.finish(), None)).or_bug()
}
