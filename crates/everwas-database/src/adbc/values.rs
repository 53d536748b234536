//! Rows on their way from and to a driver.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, Schema, TimeUnit};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::types::{any_within, convert, sql_name, stored_type};
use everwas_rules::time::DAY;

use crate::snapshot::misfit;
use crate::vendor::Vendor;

fn map(
    chunk: &RecordBatch,
    step: impl Fn(&str, &ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (field, column) in chunk.schema_ref().fields().iter().zip(chunk.columns()) {
        let column = step(field.name(), column)?;
        fields.push(Field::new(field.name(), column.data_type().clone(), true));
        columns.push(column);
    }
    rows::batch(&Schema::new(fields).into(), columns, chunk.num_rows())
}

/// Checks a driver's rows, and turns each type that Delta lacks into text.
pub(super) fn received(chunk: &RecordBatch) -> Result<RecordBatch> {
    map(chunk, |name, column| {
        // Nothing is checked on the way through Arrow's C interface, and SQLite stores any bytes as text.
        if column.to_data().validate_full().is_err() {
            return Err(misfit(name, "text that is not UTF-8"));
        }
        if any_within(column, &is_infinite) {
            return Err(misfit(name, "`infinity`"));
        }
        if any_within(column, &has_too_many_digits) {
            return Err(misfit(name, "a number of over 38 digits"));
        }
        let held = match (column.data_type(), stored_type(column.data_type())) {
            // Parquet has no times in seconds.
            (DataType::Timestamp(TimeUnit::Second, None), _) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            // The source's `time_zone` is for times that have none.
            (DataType::Timestamp(_, None), _) => return Ok(Arc::clone(column)),
            (_, Some(stored)) => stored,
            (_, None) => DataType::Utf8View,
        };
        convert(column, &held).map_err(|error| {
            misfit(name, &format!("values of {}", sql_name(column.data_type()))).with_source(error)
        })
    })
}

/// Whether it has `infinity` or `-infinity`. They come as the greatest number and the least, which the driver
/// for Postgres moves by the 30 years between two epochs.
fn is_infinite(column: &ArrayRef) -> bool {
    const DAYS: i64 = 11_000;
    let limit = match column.data_type() {
        DataType::Date32 => i64::from(i32::MAX) - DAYS,
        DataType::Timestamp(..) => i64::MAX - DAYS * DAY,
        _ => return false,
    };
    convert(column, &DataType::Int64).is_ok_and(|numbers| {
        let mut numbers = numbers.as_primitive::<Int64Type>().iter().flatten();
        numbers.any(|number| number.saturating_abs() > limit)
    })
}

/// DuckDB's largest integers have more digits than their Arrow type.
fn has_too_many_digits(column: &ArrayRef) -> bool {
    let numbers = column.as_primitive_opt::<Decimal128Type>();
    numbers.is_some_and(|it| it.validate_decimal_precision(it.precision()).is_err())
}

/// Rows in the types that every driver takes.
pub(super) fn sent(chunk: &RecordBatch, vendor: Vendor) -> Result<RecordBatch> {
    map(chunk, |_, column| {
        let plain = match column.data_type() {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            // DuckDB would move a time with a zone to that of the machine.
            DataType::Timestamp(..) if vendor == Vendor::Duckdb => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            other => other.clone(),
        };
        convert(column, &plain).or_bug()
    })
}
