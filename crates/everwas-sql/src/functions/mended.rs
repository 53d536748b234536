//! DataFusion's functions that work in nanoseconds, which end in the year 2262, or that find no
//! common type for a timestamp and text. For those arguments they are spelled another way.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::functions::{core, datetime};
use datafusion::functions_nested::range;
use datafusion::logical_expr::{Expr, ScalarUDF, cast, lit};
use everwas_core::types::{is_text, timestamp};

use super::series;
use crate::dialect::{kernel, time_step};
use crate::stand_in::{StandIn, Types};

pub(super) fn functions() -> [ScalarUDF; 12] {
    let mend = StandIn::function;
    let config = &ConfigOptions::new();
    let first = |values, _: &[DataType]| Ok(core::coalesce().call(values));
    [
        mend(core::coalesce(), as_times, first),
        mend(core::nvl(), as_times, first),
        mend(datetime::date_trunc(), unit_and_time, truncate),
        mend(datetime::date_bin(), stride_and_times, bin),
        mend(datetime::to_timestamp(config), text_or_number, to_timestamp),
        mend(datetime::to_timestamp_micros(config), texts, to_timestamp),
        mend(
            datetime::to_timestamp_millis(config),
            texts,
            |arguments, _| parsed_to("millisecond", arguments),
        ),
        mend(
            datetime::to_timestamp_seconds(config),
            texts,
            |arguments, _| parsed_to("second", arguments),
        ),
        mend(
            datetime::to_unixtime(),
            to_seconds,
            |mut arguments, types| {
                if is_text(&types[0]) {
                    arguments = vec![kernel("_parse", arguments)?];
                }
                kernel("_floor_seconds", arguments)
            },
        ),
        mend(datetime::to_char(), time_and_format, |arguments, _| {
            kernel("_strftime", arguments)
        }),
        mend(range::gen_series_udf(), series_types, |arguments, _| {
            Ok(series::function(true).call(arguments))
        }),
        mend(range::range_udf(), series_types, |arguments, _| {
            Ok(series::function(false).call(arguments))
        }),
    ]
}

fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..))
}

fn is_time(data_type: &DataType) -> bool {
    is_timestamp(data_type)
        || is_text(data_type)
        || matches!(data_type, DataType::Date32 | DataType::Null)
}

fn as_timestamps(types: &[DataType]) -> Option<Types> {
    (types.iter().any(is_timestamp) && types.iter().all(is_time))
        .then(|| (vec![timestamp(); types.len()], timestamp()))
}

fn as_times(types: &[DataType]) -> Option<Types> {
    let has_dates = types.contains(&DataType::Date32) && types.iter().all(is_time);
    let dates = || (vec![DataType::Date32; types.len()], DataType::Date32);
    as_timestamps(types).or_else(|| has_dates.then(dates))
}

fn texts(types: &[DataType]) -> Option<Types> {
    (!types.is_empty() && types.iter().all(is_text)).then(|| (types.to_vec(), timestamp()))
}

fn parsed_to(unit: &str, arguments: Vec<Expr>) -> Result<Expr> {
    kernel("_truncate", vec![lit(unit), kernel("_parse", arguments)?])
}

fn to_seconds(types: &[DataType]) -> Option<Types> {
    let (takes, _) = texts(types).or_else(|| as_timestamps(types).filter(|_| types.len() == 1))?;
    Some((takes, DataType::Int64))
}

fn time_and_format(types: &[DataType]) -> Option<Types> {
    matches!(types, [time, format] if is_timestamp(time) && is_text(format))
        .then(|| (vec![timestamp(), types[1].clone()], DataType::Utf8View))
}

fn unit_and_time(types: &[DataType]) -> Option<Types> {
    matches!(types, [unit, time] if is_text(unit) && is_time(time))
        .then(|| (vec![types[0].clone(), timestamp()], timestamp()))
}

fn truncate(mut arguments: Vec<Expr>, _: &[DataType]) -> Result<Expr> {
    let written = arguments[0].as_literal().and_then(|it| it.try_as_str()?);
    let Some(unit) = written.and_then(time_step) else {
        return plan_err!("`date_trunc` needs a constant unit, such as 'month' or 'hour'");
    };
    arguments[0] = lit(unit);
    kernel("_truncate", arguments)
}

fn stride_and_times(types: &[DataType]) -> Option<Types> {
    let (stride, times) = types.split_first()?;
    let is_stride = is_text(stride) || matches!(stride, DataType::Interval(_));
    let mut takes = vec![timestamp(); types.len()];
    takes[0] = DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano);
    (is_stride && (1..=2).contains(&times.len()) && times.iter().all(is_time))
        .then(|| (takes, timestamp()))
}

fn bin(arguments: Vec<Expr>, _: &[DataType]) -> Result<Expr> {
    kernel("_bin", arguments)
}

fn text_or_number(types: &[DataType]) -> Option<Types> {
    let takes = match types {
        [DataType::Date32 | DataType::Timestamp(..)] => vec![timestamp()],
        [number] if number.is_integer() => vec![DataType::Int64],
        [number] if number.is_numeric() => vec![DataType::Float64],
        _ => return texts(types),
    };
    Some((takes, timestamp()))
}

fn to_timestamp(mut arguments: Vec<Expr>, types: &[DataType]) -> Result<Expr> {
    let time = match types {
        [DataType::Timestamp(..)] => arguments.remove(0),
        [DataType::Int64] => datetime::to_timestamp_seconds(&ConfigOptions::new()).call(arguments),
        [DataType::Float64] => {
            let micros =
                datafusion::functions::math::round().call(vec![arguments.remove(0) * lit(1e6)]);
            cast(micros, DataType::Int64)
        }
        _ => kernel("_parse", arguments)?,
    };
    Ok(cast(time, timestamp()))
}

fn series_types(types: &[DataType]) -> Option<Types> {
    let [start, end, DataType::Interval(_)] = types else {
        return None;
    };
    as_timestamps(&[start.clone(), end.clone()]).map(|_| (series::takes(), series::gives()))
}
