//! The functions of time that we add to DataFusion's.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use everwas_core::error::Error;
use everwas_core::types::timestamp;
use everwas_rules::time::Time;

use crate::errors::carry;

/// `now`, which gives the run's execution time, and the two functions that shift between time
/// zones.
pub(super) fn functions(now: Time) -> [ScalarUDF; 3] {
    // In microseconds, so that it can be compared with the year 9999.
    let now = ScalarValue::TimestampMicrosecond(Some(now.micros()), Some("UTC".into()));
    let now = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(now.clone())));
    [
        create_udf("now", vec![], timestamp(), Volatility::Stable, now)
            .with_aliases(["current_timestamp"]),
        shifter("from_utc_timestamp", |time, zone| {
            time.checked_add_offset(zone.offset_from_utc_datetime(&time).fix())
        }),
        shifter("to_utc_timestamp", |time, zone| {
            // A time that the clocks skipped is read as if they had not yet changed.
            let before = || {
                Some(zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?))
            };
            time.checked_sub_offset(
                zone.offset_from_local_datetime(&time)
                    .earliest()
                    .or_else(before)?
                    .fix(),
            )
        }),
    ]
}

/// A function that shifts a timestamp by the offset of a named time zone.
fn shifter(name: &str, shift: fn(NaiveDateTime, Tz) -> Option<NaiveDateTime>) -> ScalarUDF {
    let body = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let [times, zones] = &arrays[..] else {
            return exec_err!("a time and a zone are needed");
        };
        let mut last = None;
        let rows = times
            .as_primitive::<TimestampMicrosecondType>()
            .iter()
            .zip(zones.as_string_view());
        let shifted = rows.map(|(time, name)| {
            let Some((time, name)) = time.zip(name) else {
                return Ok(None);
            };
            let zone = last
                .filter(|(known, _)| *known == name)
                .map_or_else(|| zone(name), |(_, zone)| Ok(zone))?;
            last = Some((name, zone));
            let time = DateTime::from_timestamp_micros(time)
                .and_then(|time| shift(time.naive_utc(), zone));
            time.map_or_else(
                || exec_err!("a timestamp is out of range"),
                |time| Ok(Some(time.and_utc().timestamp_micros())),
            )
        });
        let shifted: TimestampMicrosecondArray = shifted.collect::<Result<_>>()?;
        Ok(ColumnarValue::Array(
            Arc::new(shifted.with_timezone("UTC")) as ArrayRef
        ))
    };
    create_udf(
        name,
        vec![timestamp(), DataType::Utf8View],
        timestamp(),
        Volatility::Immutable,
        Arc::new(body),
    )
}

fn zone(name: &str) -> Result<Tz> {
    let unknown = || {
        Error::project(format!("`{name}` is not a time zone"))
            .with_hint("name one such as `Europe/Berlin`")
    };
    name.parse()
        .map_err(|error| carry(unknown().with_source(error)))
}
