//! The types that a table's columns have in a database, and their values there.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, SchemaRef};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::FormatOptions;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::types::{any_within, convert, entry_types, sql_name};

use crate::vendor::Vendor;

/// The columns of a target in their order there, with the types that their values are sent in.
#[derive(Clone)]
pub struct Layout {
    pub(super) vendor: Vendor,
    /// Those columns.
    pub schema: SchemaRef,
}

impl Layout {
    /// Stored rows as they are sent. Fails for a value that the database would change.
    pub fn of_stored(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.schema.fields().iter();
        let columns = columns.map(|it| values(self.vendor, rows::column(chunk, it.name())?, it));
        rows::batch(
            &self.schema,
            columns.collect::<Result<_>>()?,
            chunk.num_rows(),
        )
    }

    /// Rows of [`Target::copy`](super::Target::copy) as they were sent.
    pub fn of_copied(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let pairs = self.schema.fields().iter().zip(chunk.columns());
        let columns = pairs.map(|(field, column)| {
            convert(column, field.data_type()).map_err(|_| {
                Error::table(format!(
                    "another program has put a value of another type into `{}`",
                    field.name()
                ))
                .with_hint("drop the published table, and publish it again")
            })
        });
        rows::batch(
            &self.schema,
            columns.collect::<Result<_>>()?,
            chunk.num_rows(),
        )
    }
}

/// The type in a `CREATE TABLE`, and that of the values that are sent.
pub(super) fn types(vendor: Vendor, stored: &DataType) -> (String, DataType) {
    use DataType as T;
    use Vendor as V;
    let (name, sent) = match (vendor, stored) {
        (V::Duckdb, _) => return (duckdb_type(stored), stored.clone()),
        (V::Other(_), _) if !stored.is_nested() => return (sql_name(stored), stored.clone()),
        (V::Postgres, _) if stored.is_nested() => ("json", T::Utf8View),

        (V::Postgres, T::Boolean) => ("boolean", T::Boolean),
        (V::Postgres, T::Int8 | T::Int16) => ("smallint", T::Int16),
        (V::Postgres, T::Int32) => ("integer", T::Int32),
        (V::Postgres, T::Int64) => ("bigint", T::Int64),
        (V::Postgres, T::Float32) => ("real", T::Float32),
        (V::Postgres, T::Float64) => ("double precision", T::Float64),
        // With all the digits, the column stays as it is when a larger number arrives.
        (V::Postgres, T::Decimal128(_, scale)) => {
            return (format!("numeric(38, {scale})"), T::Decimal128(38, *scale));
        }
        (V::Postgres, T::Date32) => ("date", T::Date32),
        (V::Postgres, T::Timestamp(..)) => ("timestamptz", stored.clone()),
        (V::Postgres, T::BinaryView) => ("bytea", T::BinaryView),

        (V::Sqlite, T::Boolean) => ("BOOLEAN", T::Int64),
        (V::Sqlite, T::Decimal128(_, 0)) => ("INTEGER", T::Int64),
        (V::Sqlite, _) if stored.is_integer() => ("INTEGER", T::Int64),
        (V::Sqlite, _) if stored.is_numeric() => ("REAL", T::Float64),
        (V::Sqlite, T::Date32) => ("DATE", T::Utf8View),
        (V::Sqlite, T::Timestamp(..)) => ("TIMESTAMP", T::Utf8View),
        (V::Sqlite, T::BinaryView) => ("BLOB", T::BinaryView),
        _ => ("TEXT", T::Utf8View),
    };
    (name.to_owned(), sent)
}

fn duckdb_type(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) => format!("{}[]", duckdb_type(item.data_type())),
        DataType::Struct(fields) => {
            let field = |it: &Arc<Field>| {
                format!(
                    "{} {}",
                    Vendor::Duckdb.name(it.name()),
                    duckdb_type(it.data_type())
                )
            };
            let fields: Vec<_> = fields.iter().map(field).collect();
            format!("STRUCT({})", fields.join(", "))
        }
        DataType::Map(entries, _) if let Some((key, value)) = entry_types(entries) => {
            format!("MAP({}, {})", duckdb_type(key), duckdb_type(value))
        }
        other => sql_name(other),
    }
}

/// A stored column's values as they are sent for `field`. Fails if the database would change one.
fn values(vendor: Vendor, column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let refused = |what: &str| {
        Error::input(format!(
            "the column `{}` holds {what}, which this database cannot",
            field.name()
        ))
        .with_hint("publish a `FULL` model that casts the column or replaces such values")
    };
    let values = match (column.data_type(), field.data_type()) {
        (from, DataType::Utf8View) if from.is_nested() => {
            if any_within(column, &has_no_json) {
                return Err(refused(
                    "NaN or an infinity inside a list, a struct or a map",
                ));
            }
            json(column).map_err(|_| refused("a map whose keys are not text"))?
        }
        (DataType::Timestamp(..) | DataType::Date32, DataType::Utf8View) => {
            let format = Some("%Y-%m-%d %H:%M:%S%.f");
            let options = CastOptions {
                safe: false,
                format_options: FormatOptions::new().with_timestamp_tz_format(format),
            };
            cast_with_options(column, &DataType::Utf8View, &options)
                .map_err(|_| refused("a time beyond the calendar"))?
        }
        (DataType::Decimal128(_, scale), DataType::Float64) => {
            floats(column, *scale).ok_or_else(|| refused("a number of over 15 digits"))?
        }
        (_, to) => convert(column, to).map_err(|_| refused("a number of over 18 digits"))?,
    };

    match (vendor, values.data_type()) {
        // SQLite would store NULL.
        (Vendor::Sqlite, DataType::Float64) => {
            let mut floats = values.as_primitive::<Float64Type>().iter().flatten();
            if floats.any(f64::is_nan) {
                return Err(refused("NaN"));
            }
        }
        (Vendor::Postgres, DataType::Utf8View) => {
            let mut texts = values.as_string_view().iter().flatten();
            if texts.any(|text| text.contains('\0')) {
                return Err(refused("the character NUL"));
            }
        }
        _ => {}
    }
    Ok(values)
}

/// Decimals as floats, if each of those is printed with the same digits.
fn floats(column: &ArrayRef, scale: i8) -> Option<ArrayRef> {
    let float = |unscaled: i128| {
        let digits = unscaled.to_string();
        let float: f64 = format!("{digits}e{}", -scale).parse().ok()?;
        let printed = format!("{float:e}").replace('.', "");
        let (printed, _) = printed.split_once('e')?;
        (printed.trim_end_matches('0') == digits.trim_end_matches('0')).then_some(float)
    };
    let values = column.as_primitive::<Decimal128Type>().iter();
    let floats = values.map(|value| value.map_or(Some(None), |it| float(it).map(Some)));
    Some(Arc::new(floats.collect::<Option<Float64Array>>()?))
}

/// Whether it has a float that JSON would write as `null`.
fn has_no_json(column: &ArrayRef) -> bool {
    column.data_type().is_floating()
        && convert(column, &DataType::Float64).is_ok_and(|floats| {
            let mut floats = floats.as_primitive::<Float64Type>().iter().flatten();
            floats.any(|float| !float.is_finite())
        })
}

fn json(column: &ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("value", column.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, column, &options).or_bug()?;
    let text = |row: usize| {
        column.is_valid(row).then(|| {
            let mut bytes = Vec::new();
            encoder.encode(row, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        })
    };
    Ok(Arc::new(
        (0..column.len()).map(text).collect::<StringViewArray>(),
    ))
}
