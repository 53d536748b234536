//! Running a function over arrays one row at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    IntervalMonthDayNanoArray, ListArray, ListBuilder, StringBuilder, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Date32Type, Float64Type, IntervalMonthDayNano, IntervalUnit};
use chrono::{DateTime, NaiveDateTime};
use datafusion::logical_expr::ColumnarValue;
use everwas_core::error::{OrBug, Result};
use everwas_core::floats::one_nan;
use everwas_core::types::{convert, list_of, sql_name, timestamp};

use super::bad;
use crate::dialect::types::TypeKind;

/// What a kernel gives for one row.
pub(crate) enum KernelValue {
    Null,
    Bool(bool),
    /// An integer, or a decimal in the scale of the result.
    Exact(i128),
    Float(f64),
    Text(String),
    Texts(Vec<String>),
    /// A date or a timestamp.
    Time(NaiveDateTime),
    Interval(IntervalMonthDayNano),
}

/// The values of one argument, in the widest type of their kind.
enum ArgumentColumn {
    Ints(Int64Array),
    Decimals(Decimal128Array),
    Floats(Float64Array),
    Texts(StringViewArray),
    /// Lists of doubles.
    Lists(ListArray),
    Times(TimestampMicrosecondArray),
    Intervals(IntervalMonthDayNanoArray),
}

impl ArgumentColumn {
    fn new(array: &ArrayRef) -> Result<Self> {
        let as_type =
            |to: DataType| convert(array, &to).map_err(|error| bad(&error).with_source(error));
        Ok(match TypeKind::of(array.data_type()) {
            TypeKind::Null | TypeKind::Bool | TypeKind::Int => {
                Self::Ints(as_type(DataType::Int64)?.as_primitive().clone())
            }
            TypeKind::Decimal => Self::Decimals(array.as_primitive().clone()),
            TypeKind::Float => Self::Floats(as_type(DataType::Float64)?.as_primitive().clone()),
            TypeKind::Date | TypeKind::Timestamp => {
                Self::Times(as_type(timestamp())?.as_primitive().clone())
            }
            TypeKind::Interval => Self::Intervals(
                as_type(DataType::Interval(IntervalUnit::MonthDayNano))?
                    .as_primitive()
                    .clone(),
            ),
            TypeKind::List => Self::Lists(as_type(list_of(DataType::Float64))?.as_list().clone()),
            _ => Self::Texts(as_type(DataType::Utf8View)?.as_string_view().clone()),
        })
    }
}

/// The arguments of one call, none of them NULL. The overload has seen to their types.
pub(crate) struct KernelRow<'a> {
    /// Each argument's values, and whether it is a constant.
    columns: &'a [(ArgumentColumn, bool)],
    index: usize,
    /// The type of the result.
    pub to: &'a DataType,
}

impl KernelRow<'_> {
    fn at(&self, argument: usize) -> Option<(&ArgumentColumn, usize)> {
        self.columns
            .get(argument)
            .map(|(column, is_constant)| (column, if *is_constant { 0 } else { self.index }))
    }

    pub(crate) fn has(&self, argument: usize) -> bool {
        argument < self.columns.len()
    }

    /// The digits of an integer or a decimal, and its scale. A time counts as seconds with a scale
    /// of 6.
    pub(crate) fn exact(&self, argument: usize) -> (i128, i8) {
        match self.at(argument) {
            Some((ArgumentColumn::Ints(values), index)) => (values.value(index).into(), 0),
            Some((ArgumentColumn::Decimals(values), index)) => {
                (values.value(index), values.scale())
            }
            Some((ArgumentColumn::Times(values), index)) => (values.value(index).into(), 6),
            _ => (0, 0),
        }
    }

    pub(crate) fn int(&self, argument: usize) -> i64 {
        if let Some((ArgumentColumn::Ints(values), index)) = self.at(argument) {
            values.value(index)
        } else {
            0
        }
    }

    pub(crate) fn float(&self, argument: usize) -> f64 {
        if let Some((ArgumentColumn::Floats(values), index)) = self.at(argument) {
            values.value(index)
        } else {
            0.0
        }
    }

    /// The items of a list that are not NULL.
    pub(crate) fn floats(&self, argument: usize) -> Vec<f64> {
        let Some((ArgumentColumn::Lists(lists), index)) = self.at(argument) else {
            return Vec::new();
        };
        lists
            .value(index)
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .collect()
    }

    pub(crate) fn text(&self, argument: usize) -> &str {
        if let Some((ArgumentColumn::Texts(values), index)) = self.at(argument) {
            values.value(index)
        } else {
            ""
        }
    }

    pub(crate) fn time(&self, argument: usize) -> NaiveDateTime {
        let Some((ArgumentColumn::Times(values), index)) = self.at(argument) else {
            return NaiveDateTime::MIN;
        };
        let micros = values.value(index);
        let beyond = if micros < 0 {
            NaiveDateTime::MIN
        } else {
            NaiveDateTime::MAX
        };
        DateTime::from_timestamp_micros(micros).map_or(beyond, |time| time.naive_utc())
    }

    pub(crate) fn interval(&self, argument: usize) -> IntervalMonthDayNano {
        let Some((ArgumentColumn::Intervals(values), index)) = self.at(argument) else {
            return IntervalMonthDayNano::ZERO;
        };
        values.value(index)
    }
}

/// Calls `body` on each row in which no argument is NULL, and gives the results as an array of the
/// type `to`.
pub(crate) fn map_rows(
    arguments: &[ColumnarValue],
    rows: usize,
    to: &DataType,
    body: impl Fn(&KernelRow<'_>) -> Result<KernelValue>,
) -> Result<ArrayRef> {
    let mut columns = Vec::new();
    let mut nulls = Vec::new();
    for argument in arguments {
        let (array, is_constant) = match argument {
            ColumnarValue::Array(array) => (Arc::clone(array), false),
            ColumnarValue::Scalar(value) => (value.to_array().or_bug()?, true),
        };
        nulls.extend(array.logical_nulls().map(|nulls| (nulls, is_constant)));
        columns.push((ArgumentColumn::new(&array)?, is_constant));
    }
    let mut values = Vec::with_capacity(rows);
    for index in 0..rows {
        let is_null = nulls
            .iter()
            .any(|(nulls, is_constant)| nulls.is_null(if *is_constant { 0 } else { index }));
        values.push(if is_null {
            KernelValue::Null
        } else {
            body(&KernelRow {
                columns: &columns,
                index,
                to,
            })?
        });
    }
    let overflow = |error| {
        bad(format_args!("a result does not fit in {}", sql_name(to)))
            .with_hint("cast an operand to a wider type")
            .with_source(error)
    };
    gather(values, to)
        .and_then(|array| convert(&array, to))
        .map_err(overflow)
}

fn gather(values: Vec<KernelValue>, to: &DataType) -> Result<ArrayRef, arrow::error::ArrowError> {
    macro_rules! all {
        ($array:ty, $variant:ident($value:ident) => $item:expr) => {
            values
                .into_iter()
                .map(|value| {
                    if let KernelValue::$variant($value) = value {
                        Some($item)
                    } else {
                        None
                    }
                })
                .collect::<$array>()
        };
    }
    Ok(match (TypeKind::of(to), to) {
        (TypeKind::Bool, _) => Arc::new(all!(BooleanArray, Bool(value) => value)),
        (_, DataType::Decimal128(digits, scale)) => {
            let array = all!(Decimal128Array, Exact(value) => value)
                .with_precision_and_scale(*digits, *scale)?;
            array.validate_decimal_precision(*digits)?;
            Arc::new(array)
        }
        (TypeKind::Int, _) => {
            Arc::new(all!(Decimal128Array, Exact(value) => value).with_precision_and_scale(38, 0)?)
        }
        (TypeKind::Float, _) => Arc::new(all!(Float64Array, Float(value) => one_nan(value))),
        (TypeKind::Date, _) => {
            Arc::new(all!(Date32Array, Time(time) => Date32Type::from_naive_date(time.date())))
        }
        (TypeKind::Timestamp, _) => Arc::new(
            all!(TimestampMicrosecondArray, Time(time) => time.and_utc().timestamp_micros()),
        ),
        (TypeKind::Interval, _) => {
            Arc::new(all!(IntervalMonthDayNanoArray, Interval(value) => value))
        }
        (TypeKind::List, _) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            lists.extend(all!(Vec<_>, Texts(texts) => texts.into_iter().map(Some)));
            Arc::new(lists.finish())
        }
        _ => Arc::new(all!(StringViewArray, Text(text) => text)),
    })
}
