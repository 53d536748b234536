//! Parquet files, a row group at a time.

mod row_range;

use std::iter;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as PhysicalType;
use roaring::RoaringTreemap;

use self::row_range::ReadPlan;
use crate::cast::deliver;
use crate::columns::{Column, Usage, Wanted};
use crate::input::Input;
use crate::morsel;
use crate::morsel::{Morsel, Morsels};
use crate::pruning::{Condition, footer};
use crate::reader::{DecodedRows, SourceReader, SparkInput};

pub(crate) struct ParquetFile {
    pub input: Input,
    metadata: OnceLock<Result<ArrowReaderMetadata>>,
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
            let plain = plain.map_err(|error| self.input.changed_or_damaged(error))?;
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
                .map_err(|error| self.input.changed_or_damaged(error))
        };
        self.metadata
            .get_or_init(load)
            .as_ref()
            .map_err(Clone::clone)
    }

    pub(crate) fn rows(&self) -> Result<u64> {
        Ok(self
            .metadata()?
            .metadata()
            .file_metadata()
            .num_rows()
            .unsigned_abs())
    }

    /// The named columns as the file holds them, without the rows at the `deleted` positions. It
    /// may also leave out rows that do not meet the condition.
    pub(crate) fn read_raw<'a>(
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
        // The reader gives each column once, in the order of the file.
        let places: Arc<[_]> = found
            .iter()
            .map(|root| roots.binary_search(root.as_ref()?).ok())
            .collect();
        let projection = |roots| ProjectionMask::roots(metadata.parquet_schema(), roots);
        let lookup = condition.lookup();
        let searched: Vec<_> = (0..fields.len())
            .filter(|root| lookup.reads(fields[*root].name()))
            .collect();
        // Searching first pays only if it decodes fewer columns than the scan does.
        let spares_work = !lookup.is_always() && (1..roots.len()).contains(&searched.len());
        let lookup = spares_work.then(|| (lookup, projection(searched)));
        let plan = Arc::new(ReadPlan {
            columns: projection(roots),
            deleted,
            lookup,
        });
        let mut row_ranges = row_range::split(metadata);
        row_ranges.retain(|range| {
            let is_deleted = plan
                .deleted
                .as_ref()
                .is_some_and(|deleted| range.lies_in(deleted));
            !is_deleted
                && condition.may_hold(&|column| footer::bounds(metadata, range.group, column))
        });
        Ok(Box::new(row_ranges.into_iter().map(move |range| {
            let file = Arc::clone(&self);
            let plan = Arc::clone(&plan);
            let places = Arc::clone(&places);
            let chunks = iter::once_with(move || {
                file.read_range(&range, plan).unwrap_or_else(morsel::failed)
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
}

impl SourceReader for ParquetFile {
    fn columns(self: Arc<Self>, usage: &Usage, _: usize) -> Result<Vec<Column>> {
        let fields = self.metadata()?.schema().fields();
        for (at, field) in fields.iter().enumerate() {
            if (usage.all || usage.names(field.name()))
                && fields[..at]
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
        Ok(Column::all_of(fields))
    }

    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let place = format!("`{}`", self.input.label);
        let raw = self.read_raw(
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
        let metadata = self.metadata.get()?.as_ref().ok()?;
        u64::try_from(metadata.metadata().file_metadata().num_rows()).ok()
    }
}

/// Converts raw columns to what the scan wants. `place` names their file in messages.
pub(super) fn delivered(
    raw: Morsels<DecodedRows>,
    wanted: Arc<[Wanted]>,
    place: String,
) -> Morsels<DecodedRows> {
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
            (_, Some(PhysicalType::INT96)) => everwas_core::types::timestamp(),
            (DataType::Utf8, _) if is_top => DataType::Utf8View,
            (DataType::Binary, _) if is_top => DataType::BinaryView,
            _ => leaf.clone(),
        },
    };
    field.clone().with_data_type(data_type)
}
