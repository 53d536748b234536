//! Rows on their way from and to a driver.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Date32Type, Field, Int64Type, Schema, TimeUnit};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::types::{convert, sql_name, stored_type};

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
        if has_infinity(column)? {
            return Err(misfit(name, "`infinity`"));
        }
        let held = match (column.data_type(), stored_type(column.data_type())) {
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

/// Whether it has DuckDB's `infinity` or `-infinity`, which come as the greatest number.
fn has_infinity(column: &ArrayRef) -> Result<bool> {
    Ok(match column.data_type() {
        DataType::Date32 => {
            let mut days = column.as_primitive::<Date32Type>().iter().flatten();
            days.any(|day| day.saturating_abs() == i32::MAX)
        }
        DataType::Timestamp(..) => {
            let numbers = convert(column, &DataType::Int64).or_bug()?;
            let mut times = numbers.as_primitive::<Int64Type>().iter().flatten();
            times.any(|time| time.saturating_abs() == i64::MAX)
        }
        _ => false,
    })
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
