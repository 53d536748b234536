//! Postgres's types as Arrow's.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BinaryBuilder, BooleanArray,
    ListArray, ListBuilder, PrimitiveArray,
};
use arrow::datatypes::{
    DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    TimeUnit, TimestampMicrosecondType,
};
use everwas_core::error::{OrBug, Result};
use everwas_core::types::{convert, list_of, timestamp};
use everwas_rules::time::DAY;
use postgres::binary_copy::BinaryCopyOutRow;
use postgres::types::{Kind, Type};

use crate::snapshot::misfit;

/// The days from 1970 to 2000, where Postgres starts to count.
pub(super) const EPOCH_DAYS: i32 = 10_957;

/// One column of a result, and the bytes of its values in the current chunk.
pub(super) struct ResultColumn {
    name: String,
    /// The type of the values, or of the elements of an array.
    scalar: DataType,
    /// What the server must cast it to before it sends it.
    sent_as: &'static str,
    /// Whether its text depends on the time zone, as that of a `tstzrange` does.
    pub has_zone: bool,
    bytes: RawValues,
}

enum RawValues {
    Scalars(BinaryBuilder),
    Arrays(ListBuilder<BinaryBuilder>),
}

impl ResultColumn {
    /// A type that Delta lacks comes as the server's own text for it, which loses nothing.
    pub(super) fn new(column: &postgres::Column) -> Self {
        let (mut scalar, is_array) = match column.type_().kind() {
            Kind::Array(element) => (element, true),
            _ => (column.type_(), false),
        };
        while let Kind::Domain(base) = scalar.kind() {
            scalar = base;
        }
        let has_zone = *scalar != Type::TIMESTAMPTZ && holds_zoned_time(scalar);
        let (scalar, [one, many]) = match *scalar {
            Type::BOOL => (DataType::Boolean, ["", ""]),
            Type::INT2 => (DataType::Int16, ["", ""]),
            Type::INT4 => (DataType::Int32, ["", ""]),
            Type::INT8 => (DataType::Int64, ["", ""]),
            Type::FLOAT4 => (DataType::Float32, ["", ""]),
            Type::FLOAT8 => (DataType::Float64, ["", ""]),
            Type::DATE => (DataType::Date32, ["", ""]),
            Type::TIMESTAMP => (DataType::Timestamp(TimeUnit::Microsecond, None), ["", ""]),
            Type::TIMESTAMPTZ => (timestamp(), ["", ""]),
            Type::BYTEA => (DataType::Binary, ["", ""]),
            // `char(n)` is cast below, which drops the padding that Postgres itself ignores.
            Type::TEXT | Type::VARCHAR => (DataType::Utf8, ["", ""]),
            Type::NUMERIC => (
                decimal(column.type_modifier()).unwrap_or(DataType::Utf8),
                ["::text", "::text[]"],
            ),
            // Its own text depends on the server's locale.
            Type::MONEY => (DataType::Utf8, ["::numeric::text", "::numeric[]::text[]"]),
            _ => (DataType::Utf8, ["::text", "::text[]"]),
        };
        let bytes = if is_array {
            RawValues::Arrays(ListBuilder::new(BinaryBuilder::new()))
        } else {
            RawValues::Scalars(BinaryBuilder::new())
        };
        Self {
            name: column.name().into(),
            scalar,
            sent_as: if is_array { many } else { one },
            has_zone,
            bytes,
        }
    }

    /// The SQL for what the server sends of the column, which has this `name` there.
    pub(super) fn sent(&self, name: &str) -> String {
        let cast = self.sent_as;
        if !self.has_zone {
            return format!("{name}{cast}");
        }
        // The items of an array are worked out in order, so only the cast is done in UTC.
        format!(
            "(ARRAY[set_config('TimeZone', 'UTC', true), {name}{cast}::text, \
             set_config('TimeZone', current_setting('everwas.zone'), true)])[2]{cast}"
        )
    }

    pub(super) fn field(&self) -> Field {
        let is_array = matches!(self.bytes, RawValues::Arrays(_));
        Field::new(
            &self.name,
            if is_array {
                list_of(self.scalar.clone())
            } else {
                self.scalar.clone()
            },
            true,
        )
    }

    /// A type under which the driver hands over the values' bytes as they are.
    pub(super) fn raw_type(&self) -> Type {
        if matches!(self.bytes, RawValues::Arrays(_)) {
            Type::BYTEA_ARRAY
        } else {
            Type::BYTEA
        }
    }

    /// Takes its value from `row`, and returns the size of that.
    pub(super) fn push(&mut self, row: &BinaryCopyOutRow, index: usize) -> Result<usize> {
        match &mut self.bytes {
            RawValues::Scalars(values) => {
                let value: Option<&[u8]> = row.try_get(index).or_bug()?;
                values.append_option(value);
                Ok(value.map_or(0, <[u8]>::len))
            }
            RawValues::Arrays(arrays) => {
                let array: Option<Vec<Option<&[u8]>>> = row.try_get(index).map_err(|error| {
                    misfit(&self.name, "an array of more than one dimension").with_source(error)
                })?;
                let size = array
                    .iter()
                    .flatten()
                    .flatten()
                    .map(|value| value.len())
                    .sum();
                arrays.append_option(array);
                Ok(size)
            }
        }
    }

    /// The values pushed since the last call.
    pub(super) fn finish(&mut self) -> Result<ArrayRef> {
        match &mut self.bytes {
            RawValues::Scalars(values) => decode(&values.finish(), &self.scalar, &self.name),
            RawValues::Arrays(arrays) => {
                let (_, offsets, values, nulls) = arrays.finish().into_parts();
                let values = decode(values.as_binary(), &self.scalar, &self.name)?;
                let element = Arc::new(Field::new("element", self.scalar.clone(), true));
                Ok(Arc::new(
                    ListArray::try_new(element, offsets, values, nulls).or_bug()?,
                ))
            }
        }
    }
}

fn holds_zoned_time(data_type: &Type) -> bool {
    match data_type.kind() {
        Kind::Array(inner) | Kind::Range(inner) | Kind::Multirange(inner) | Kind::Domain(inner) => {
            holds_zoned_time(inner)
        }
        Kind::Composite(fields) => fields.iter().any(|it| holds_zoned_time(it.type_())),
        _ => [Type::TIMESTAMPTZ, Type::RECORD].contains(data_type),
    }
}

/// The type of a `numeric(p, s)`, if it has limits and Delta can hold them.
fn decimal(modifier: i32) -> Option<DataType> {
    let packed = u32::try_from(modifier - 4).ok()?;
    let digits = u8::try_from(packed >> 16).ok()?;
    let scale = i8::try_from(packed & 0xffff).ok()?;
    (digits <= 38 && scale.unsigned_abs() <= digits).then_some(DataType::Decimal128(digits, scale))
}

fn decode(bytes: &BinaryArray, to: &DataType, name: &str) -> Result<ArrayRef> {
    // The least value stands for `-infinity`, and the greatest, `infinity`, overflows.
    let day = |raw| {
        Some(i32::from_be_bytes(raw))
            .filter(|day| *day != i32::MIN)?
            .checked_add(EPOCH_DAYS)
    };
    let time = |raw| {
        Some(i64::from_be_bytes(raw))
            .filter(|time| *time != i64::MIN)?
            .checked_add(i64::from(EPOCH_DAYS) * DAY)
    };
    let array = match to {
        DataType::Int16 => fixed::<Int16Type, _>(bytes, to, |raw| Some(i16::from_be_bytes(raw))),
        DataType::Int32 => fixed::<Int32Type, _>(bytes, to, |raw| Some(i32::from_be_bytes(raw))),
        DataType::Int64 => fixed::<Int64Type, _>(bytes, to, |raw| Some(i64::from_be_bytes(raw))),
        DataType::Float32 => {
            fixed::<Float32Type, _>(bytes, to, |raw| Some(f32::from_be_bytes(raw)))
        }
        DataType::Float64 => {
            fixed::<Float64Type, _>(bytes, to, |raw| Some(f64::from_be_bytes(raw)))
        }
        DataType::Date32 => fixed::<Date32Type, _>(bytes, to, day),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, _>(bytes, to, time),
        DataType::Boolean => {
            Some(Arc::new(BooleanArray::from_unary(bytes, |raw| raw == [1])) as ArrayRef)
        }
        DataType::Binary => Some(Arc::new(bytes.clone()) as ArrayRef),
        _ => {
            let text = convert(&(Arc::new(bytes.clone()) as ArrayRef), &DataType::Utf8);
            let text =
                text.map_err(|error| misfit(name, "text that is not UTF-8").with_source(error))?;
            return convert(&text, to).map_err(|error| misfit(name, "NaN").with_source(error));
        }
    };
    array.ok_or_else(|| misfit(name, "`infinity`"))
}

fn fixed<T: ArrowPrimitiveType, const SIZE: usize>(
    bytes: &BinaryArray,
    to: &DataType,
    value: impl Fn([u8; SIZE]) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let values = bytes.iter().map(|raw| {
        raw.map_or(Some(T::Native::default()), |raw| {
            value(raw.try_into().ok()?)
        })
    });
    let values: Vec<_> = values.collect::<Option<_>>()?;
    Some(Arc::new(
        PrimitiveArray::<T>::new(values.into(), bytes.nulls().cloned()).with_data_type(to.clone()),
    ))
}
