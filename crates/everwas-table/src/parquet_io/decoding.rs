//! How the columns of any Parquet file are decoded, where the Parquet library alone would give other
//! values than their writer meant.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, make_array};
use arrow::datatypes::{DataType, Date32Type, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use everwas_core::types::timestamp;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::calendar::{self, OldCalendar};

/// What must be done to the values of one of the file's leaf columns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mend {
    Uuid,
    /// A date or a timestamp in the Julian calendar.
    Rebase,
    /// An interval, whose months the library drops.
    Refuse,
}

/// A file's footer, and the way to its values.
#[derive(Clone)]
pub struct Decoding {
    /// What the Parquet library's reader is given.
    pub footer: ArrowReaderMetadata,
    /// The file's columns, as [`Self::mend`] gives them.
    pub schema: SchemaRef,
    calendar: OldCalendar,
    /// For each column, what each of its leaves needs. It is empty if none needs anything.
    mends: Vec<Vec<Option<Mend>>>,
}

impl Decoding {
    /// Text is decoded as views, which point into the page.
    pub fn new(footer: Arc<ParquetMetaData>) -> Result<Self, ParquetError> {
        // The writer's own Arrow schema would ask for dictionaries and large types, which would be
        // unpacked again.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone())?;
        let calendar = OldCalendar::of(footer.file_metadata());
        let mut leaves = plain.parquet_schema().columns().iter();
        let (mut asked, mut given, mut mends) = (Vec::new(), Vec::new(), Vec::new());
        for field in plain.schema().fields() {
            let mut needs = Vec::new();
            let mut field = map_leaves(field, &mut |data_type| {
                let leaf = leaves.next();
                needs.push(leaf.and_then(|leaf| mend_of(leaf, data_type, calendar)));
                // In nanoseconds, Spark's old timestamps would end in the year 2262.
                let is_int96 = leaf.is_some_and(|it| it.physical_type() == PhysicalType::INT96);
                if is_int96 {
                    timestamp()
                } else {
                    data_type.clone()
                }
            });
            match field.data_type() {
                DataType::Utf8 => field.set_data_type(DataType::Utf8View),
                DataType::Binary => field.set_data_type(DataType::BinaryView),
                _ => {}
            }
            let mut each = needs.iter();
            given.push(map_leaves(&field, &mut |data_type| match each.next() {
                Some(Some(Mend::Uuid)) => DataType::Utf8,
                _ => data_type.clone(),
            }));
            asked.push(field);
            if needs.iter().all(Option::is_none) {
                needs.clear();
            }
            mends.push(needs);
        }
        let options = options.with_schema(Arc::new(Schema::new(asked)));
        Ok(Self {
            footer: ArrowReaderMetadata::try_new(footer, options)?,
            schema: Arc::new(Schema::new(given)),
            calendar,
            mends,
        })
    }

    /// Whether the file's statistics and the library's values of this column are what it holds.
    pub fn is_plain(&self, column: usize) -> bool {
        self.mends[column].is_empty()
    }

    /// Where the projected columns of a row group lie in the file.
    pub fn byte_ranges(&self, group: usize, projection: &ProjectionMask) -> Vec<Range<u64>> {
        let columns = self.footer.metadata().row_group(group).columns();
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

    /// Whether the file has a UUID or an interval, which Spark does not read as everwas does.
    pub fn has_rare_types(&self) -> bool {
        let mut mends = self.mends.iter().flatten();
        mends.any(|mend| matches!(mend, Some(Mend::Uuid | Mend::Refuse)))
    }

    /// The values of the file's column at this place, from those that the library has decoded.
    pub fn mend(&self, column: usize, values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        if self.is_plain(column) {
            return Ok(Arc::clone(values));
        }
        let to = self.schema.field(column).data_type();
        self.mend_leaves(values, to, &mut self.mends[column].iter())
    }

    fn mend_leaves(
        &self,
        values: &ArrayRef,
        to: &DataType,
        mends: &mut std::slice::Iter<'_, Option<Mend>>,
    ) -> Result<ArrayRef, ArrowError> {
        let fields = match to {
            DataType::Struct(fields) => &fields[..],
            DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
            _ => return self.mend_leaf(values, mends.next().copied().flatten()),
        };
        let data = values.to_data();
        let children = data.child_data().iter().zip(fields).map(|(child, field)| {
            let child = make_array(child.clone());
            Ok(self
                .mend_leaves(&child, field.data_type(), mends)?
                .to_data())
        });
        let children = children.collect::<Result<_, ArrowError>>()?;
        let mended = data
            .into_builder()
            .data_type(to.clone())
            .child_data(children);
        Ok(make_array(mended.build()?))
    }

    fn mend_leaf(&self, values: &ArrayRef, mend: Option<Mend>) -> Result<ArrayRef, ArrowError> {
        Ok(match mend {
            None => Arc::clone(values),
            Some(Mend::Uuid) => {
                let text = |bytes| uuid::Uuid::from_slice(bytes).map(|it| it.to_string());
                let texts = values
                    .as_fixed_size_binary()
                    .iter()
                    .map(|it| it.map(text).transpose());
                let texts: Result<StringArray, _> = texts.collect();
                Arc::new(texts.map_err(|error| ArrowError::ParseError(error.to_string()))?)
            }
            Some(Mend::Rebase) => match values.as_primitive_opt::<Date32Type>() {
                Some(days) => Arc::new(days.unary::<_, Date32Type>(calendar::rebase_day)),
                None => self.calendar.rebase_times(values)?,
            },
            Some(Mend::Refuse) => {
                let why = "Parquet's INTERVAL is not supported; write it as text or as numbers";
                return Err(ArrowError::NotYetImplemented(why.into()));
            }
        })
    }
}

fn mend_of(leaf: &ColumnDescPtr, data_type: &DataType, calendar: OldCalendar) -> Option<Mend> {
    let is_old = match (leaf.physical_type(), data_type) {
        (_, DataType::Interval(_)) => return Some(Mend::Refuse),
        (_, DataType::FixedSizeBinary(16)) => {
            return (leaf.logical_type_ref() == Some(&LogicalType::Uuid)).then_some(Mend::Uuid);
        }
        (PhysicalType::INT96, _) => calendar.in_int96,
        (_, DataType::Date32 | DataType::Timestamp(_, Some(_))) => calendar.in_others,
        _ => false,
    };
    is_old.then_some(Mend::Rebase)
}

/// `field` with another type for each of its leaves, which are visited in the file's order.
fn map_leaves(field: &Field, each: &mut dyn FnMut(&DataType) -> DataType) -> Field {
    let mut inner = |field: &FieldRef| Arc::new(map_leaves(field, each));
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        leaf => each(leaf),
    };
    field.clone().with_data_type(data_type)
}
