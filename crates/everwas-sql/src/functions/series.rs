//! Lists of evenly spaced timestamps.

use std::sync::Arc;

use arrow::array::{AsArray, ListBuilder, TimestampMicrosecondBuilder};
use arrow::datatypes::{
    DataType, IntervalMonthDayNanoType, IntervalUnit, TimestampMicrosecondType,
};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use everwas_core::error::Error;
use everwas_core::types::timestamp;

use crate::dialect::shift_micros;
use crate::errors::carry;

/// The most timestamps in the lists of one chunk of rows.
const MAX_LENGTH: usize = 100_000_000;

pub(super) fn takes() -> Vec<DataType> {
    let step = DataType::Interval(IntervalUnit::MonthDayNano);
    vec![timestamp(), timestamp(), step]
}

pub(super) fn gives() -> DataType {
    DataType::new_list(timestamp(), true)
}

/// `generate_series(start, end, step)`, or `range` if the end is left out.
pub(super) fn function(has_end: bool) -> ScalarUDF {
    let name = if has_end { "series_to" } else { "series_until" };
    let body = Arc::new(move |arguments: &[ColumnarValue]| lists(arguments, has_end));
    create_udf(name, takes(), gives(), Volatility::Immutable, body)
}

fn lists(arguments: &[ColumnarValue], has_end: bool) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let times = |at: usize| arrays[at].as_primitive::<TimestampMicrosecondType>().iter();
    let steps = arrays[2].as_primitive::<IntervalMonthDayNanoType>();
    let mut lists = ListBuilder::new(TimestampMicrosecondBuilder::new().with_timezone("UTC"));
    let mut length = 0;
    for ((start, end), step) in times(0).zip(times(1)).zip(steps) {
        let (Some(start), Some(end), Some(step)) = (start, end, step) else {
            lists.append_null();
            continue;
        };
        let parts = [
            step.months.into(),
            step.days.into(),
            step.nanoseconds / 1000,
        ];
        let [rises, falls] = [1, -1].map(|sign| parts.iter().any(|part| part.signum() == sign));
        if rises == falls {
            return Err(bad(
                "has a step that is zero, or both positive and negative",
            ));
        }
        let is_in = |time: &i64| {
            if *time == end {
                has_end
            } else {
                (*time < end) == rises
            }
        };
        let all = std::iter::successors(Some(start), |time| shift_micros(*time, step));
        for time in all.take_while(is_in) {
            length += 1;
            if length > MAX_LENGTH {
                return Err(bad("has over 100,000,000 values"));
            }
            lists.values().append_value(time);
        }
        lists.append(true);
    }
    Ok(ColumnarValue::Array(Arc::new(lists.finish())))
}

fn bad(what: &str) -> datafusion::common::DataFusionError {
    let error = Error::input(format!("a series of timestamps {what}"));
    carry(error.with_hint("check its start, its end and its step"))
}
