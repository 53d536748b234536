//! Date and timestamp columns as microseconds, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, TimestampMicrosecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use everwas_rules::time::{DAY, Grain, Time};

use crate::error::{Error, Result};

/// The Arrow type in which times of this grain are stored.
pub fn data_type(grain: Grain) -> DataType {
    match grain {
        Grain::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Grain::Date => DataType::Date32,
    }
}

/// Whether a type holds dates or timestamps. `None` for a type that holds no time.
#[inline]
pub fn grain(data_type: &DataType) -> Option<Grain> {
    match data_type {
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(Grain::Timestamp),
        DataType::Date32 => Some(Grain::Date),
        _ => None,
    }
}

/// The one time that a whole column has, if it has only one and no NULL. That is usual for an
/// ingest column.
pub fn sole(array: &dyn Array) -> Result<Option<Time>> {
    let data = array.to_data();
    let Some(width) = array.data_type().primitive_width() else {
        return Ok(None);
    };
    let [values] = data.buffers() else {
        return Ok(None);
    };
    if array.null_count() > 0 {
        return Ok(None);
    }
    let bytes = &values[data.offset() * width..][..array.len() * width];
    // If the bytes equal themselves shifted by one value, each value equals the next.
    if bytes.is_empty() || bytes[width..] != bytes[..bytes.len() - width] {
        return Ok(None);
    }
    Ok(Some(Time::from_micros(micros(&array.slice(0, 1))?[0])))
}

/// The values of a date or timestamp column. NULL comes out as the least value, before every time.
pub fn micros(array: &dyn Array) -> Result<ScalarBuffer<i64>> {
    let micros: ScalarBuffer<i64> = match grain(array.data_type()) {
        Some(Grain::Timestamp) => array
            .as_primitive::<TimestampMicrosecondType>()
            .values()
            .clone(),
        Some(Grain::Date) => array
            .as_primitive::<Date32Type>()
            .values()
            .iter()
            .map(|days| i64::from(*days).saturating_mul(DAY))
            .collect(),
        None => {
            return Err(Error::internal(format!(
                "{} holds no time",
                array.data_type()
            )));
        }
    };
    Ok(match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => micros
            .iter()
            .zip(nulls)
            .map(|(micros, is_valid)| if is_valid { *micros } else { i64::MIN })
            .collect(),
        None => micros,
    })
}

/// One value of a date or timestamp column, unless it is NULL.
#[inline]
pub fn value(array: &dyn Array, row: usize) -> Option<Time> {
    let grain = grain(array.data_type())?;
    if array.is_null(row) {
        return None;
    }
    let micros = match grain {
        Grain::Timestamp => array.as_primitive::<TimestampMicrosecondType>().value(row),
        Grain::Date => i64::from(array.as_primitive::<Date32Type>().value(row)).saturating_mul(DAY),
    };
    Some(Time::from_micros(micros))
}

/// A column of this grain from microseconds. For dates, each time is cut to its day.
#[expect(
    clippy::cast_possible_truncation,
    reason = "any i64 of microseconds is under 2^27 days"
)]
pub fn array(micros: Vec<i64>, grain: Grain) -> ArrayRef {
    match grain {
        Grain::Timestamp => Arc::new(TimestampMicrosecondArray::from(micros).with_timezone("UTC")),
        Grain::Date => Arc::new(Date32Array::from_iter_values(
            micros
                .into_iter()
                .map(|micros| micros.div_euclid(DAY) as i32),
        )),
    }
}
