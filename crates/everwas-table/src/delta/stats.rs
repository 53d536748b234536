//! The statistics that the Delta log keeps for each file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, StringViewArray,
    downcast_primitive_array,
};
use arrow::compute::{max, max_string_view, min, min_string_view};
use arrow::datatypes::{
    ArrowNumericType, DataType, Date32Type, Decimal128Type, DecimalType, Field, FieldRef,
    Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Schema,
    TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike};
use everwas_core::error::{OrBug, Result};
use everwas_rules::time::DAY;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::parquet_io::is_bounded;

/// About how many bytes of a text's minimum and maximum are kept.
const TEXT_PREFIX: usize = 64;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct FileStats<'a> {
    num_records: usize,
    min_values: BTreeMap<&'a str, Box<RawValue>>,
    max_values: BTreeMap<&'a str, Box<RawValue>>,
    null_count: BTreeMap<&'a str, usize>,
}

/// Statistics as the log holds them. Nothing is parsed further until it is asked for.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LoggedStats<'a> {
    #[serde(borrow)]
    pub min_values: HashMap<Cow<'a, str>, &'a RawValue>,
    pub max_values: HashMap<Cow<'a, str>, &'a RawValue>,
    pub null_count: HashMap<Cow<'a, str>, &'a RawValue>,
}

/// A file's number of rows, from its statistics.
pub(crate) fn rows(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Counted {
        num_records: u64,
    }
    serde_json::from_str::<Counted>(stats)
        .ok()
        .map(|counted| counted.num_records)
}

/// Gathers a file's statistics while its rows are written.
pub(crate) struct StatsCollector {
    rows: usize,
    columns: Vec<ColumnStats>,
}

struct ColumnStats {
    index: usize,
    field: FieldRef,
    nulls: usize,
    /// The least and the greatest value of each chunk.
    extremes: Vec<ArrayRef>,
}

impl StatsCollector {
    /// For chunks whose leading columns are those of `schema`.
    pub(crate) fn new(schema: &Schema, searched: &[String]) -> Self {
        let fields = schema.fields().iter().enumerate();
        let bounded = fields
            .filter(|(index, field)| is_bounded(*index, field.name(), field.data_type(), searched));
        let column = |(index, field): (usize, &FieldRef)| ColumnStats {
            index,
            field: field.clone(),
            nulls: 0,
            extremes: Vec::new(),
        };
        Self {
            rows: 0,
            columns: bounded.map(column).collect(),
        }
    }

    pub(crate) fn add(&mut self, chunk: &RecordBatch) {
        self.rows += chunk.num_rows();
        for column in &mut self.columns {
            column.nulls += chunk.column(column.index).null_count();
            column.extremes.extend(extremes(chunk.column(column.index)));
        }
    }

    /// Takes a whole file, of which `summary` tells each column's number of NULLs and its bounds. A
    /// column that it does not know gets no statistics.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a file has far fewer than 2^32 rows"
    )]
    pub(crate) fn add_summary(
        &mut self,
        rows: u64,
        summary: impl Fn(&Field) -> Option<(u64, Vec<ArrayRef>)>,
    ) {
        self.rows += rows as usize;
        self.columns.retain_mut(|column| {
            let Some((nulls, bounds)) = summary(&column.field) else {
                return false;
            };
            column.nulls = nulls as usize;
            column.extremes = bounds;
            true
        });
    }

    /// The `stats` field of the file's `add` action.
    pub(crate) fn json(&self) -> Result<String> {
        let mut stats = FileStats {
            num_records: self.rows,
            ..FileStats::default()
        };
        for ColumnStats {
            field,
            nulls,
            extremes,
            ..
        } in &self.columns
        {
            stats.null_count.insert(field.name(), *nulls);
            if let Some((min, max)) =
                bounds(field.data_type(), &extremes.iter().collect::<Vec<_>>())
            {
                stats
                    .min_values
                    .insert(field.name(), RawValue::from_string(min).or_bug()?);
                stats
                    .max_values
                    .insert(field.name(), RawValue::from_string(max).or_bug()?);
            }
        }
        serde_json::to_string(&stats).or_bug()
    }
}

/// An array's least and greatest value, as an array of two.
fn extremes(array: &dyn Array) -> Option<ArrayRef> {
    fn of<T: ArrowNumericType>(array: &PrimitiveArray<T>) -> ArrayRef {
        Arc::new(
            [min(array), max(array)]
                .into_iter()
                .collect::<PrimitiveArray<T>>(),
        )
    }
    downcast_primitive_array!(
        array => Some(of(array)),
        _ => {
            let text = array.as_string_view_opt()?;
            let ends = vec![min_string_view(text), max_string_view(text)];
            Some(Arc::new(StringViewArray::from(ends)))
        }
    )
}

/// A file's statistics once it has a deletion vector. The minimum or the maximum may have been
/// deleted, so they are marked as mere bounds.
pub(crate) fn loosened(stats: Option<&str>, rows: u64) -> Result<String> {
    let parsed = stats.and_then(|stats| serde_json::from_str(stats).ok());
    let mut fields: BTreeMap<String, Box<RawValue>> = parsed.unwrap_or_default();
    fields.insert(
        "numRecords".into(),
        RawValue::from_string(rows.to_string()).or_bug()?,
    );
    fields.insert(
        "tightBounds".into(),
        RawValue::from_string("false".into()).or_bug()?,
    );
    serde_json::to_string(&fields).or_bug()
}

/// The least and the greatest value as JSON, if every reader will understand them.
fn bounds(data_type: &DataType, arrays: &[&ArrayRef]) -> Option<(String, String)> {
    let float = |value: f64| value.is_finite().then(|| format!("{value:?}"));
    match data_type {
        DataType::Int8 => both(range::<Int8Type>(arrays), |value| Some(value.to_string())),
        DataType::Int16 => both(range::<Int16Type>(arrays), |value| Some(value.to_string())),
        DataType::Int32 => both(range::<Int32Type>(arrays), |value| Some(value.to_string())),
        DataType::Int64 => both(range::<Int64Type>(arrays), |value| Some(value.to_string())),
        DataType::Float32 => both(range::<Float32Type>(arrays), |value| float(value.into())),
        DataType::Float64 => both(range::<Float64Type>(arrays), float),
        DataType::Decimal128(precision, scale) => both(range::<Decimal128Type>(arrays), |value| {
            Some(Decimal128Type::format_decimal(value, *precision, *scale))
        }),
        DataType::Date32 => both(range::<Date32Type>(arrays), |days| {
            time(i64::from(days).checked_mul(DAY)?, "\"%F\"")
        }),
        DataType::Timestamp(..) => {
            // The log holds milliseconds, so the range is rounded outwards.
            let (min, max) = range::<TimestampMicrosecondType>(arrays)?;
            both(Some((min, max.saturating_add(999))), |micros| {
                time(micros, "\"%FT%T%.3fZ\"")
            })
        }
        DataType::Utf8View => {
            let min = arrays
                .iter()
                .filter_map(|array| min_string_view(array.as_string_view()))
                .min()?;
            let max = arrays
                .iter()
                .filter_map(|array| max_string_view(array.as_string_view()))
                .max()?;
            let min = &min[..min.floor_char_boundary(TEXT_PREFIX)];
            let max = text_ceiling(max);
            Some((
                serde_json::to_string(min).ok()?,
                serde_json::to_string(&max).ok()?,
            ))
        }
        _ => None,
    }
}

/// Both ends of a range as JSON, or neither.
fn both<T>(range: Option<(T, T)>, json: impl Fn(T) -> Option<String>) -> Option<(String, String)> {
    let (min, max) = range?;
    Some((json(min)?, json(max)?))
}

fn range<T: ArrowNumericType>(arrays: &[&ArrayRef]) -> Option<(T::Native, T::Native)> {
    let ends = arrays.iter().flat_map(|array| {
        [
            min(array.as_primitive::<T>()),
            max(array.as_primitive::<T>()),
        ]
    });
    let ends: PrimitiveArray<T> = PrimitiveArray::from_iter_values(ends.flatten());
    Some((min(&ends)?, max(&ends)?))
}

fn time(micros: i64, format: &str) -> Option<String> {
    let time =
        DateTime::from_timestamp_micros(micros).filter(|time| (1..=9999).contains(&time.year()))?;
    Some(time.format(format).to_string())
}

/// A short text that is not less than `text`.
fn text_ceiling(text: &str) -> String {
    match text
        .char_indices()
        .find(|(offset, c)| *offset >= TEXT_PREFIX && *c < char::MAX)
    {
        Some((offset, _)) => format!("{}{}", &text[..offset], char::MAX),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, TimestampMicrosecondArray};

    use super::*;

    fn of(array: impl Array + 'static) -> Option<(String, String)> {
        let array: ArrayRef = Arc::new(array);
        bounds(array.data_type(), &[&extremes(&array)?])
    }

    #[test]
    fn bounds_hold_every_value_or_are_left_out() {
        let (min, max) = of(TimestampMicrosecondArray::from(vec![-1, 1001])).unwrap();
        assert_eq!(
            [min, max],
            [
                "\"1969-12-31T23:59:59.999Z\"",
                "\"1970-01-01T00:00:00.002Z\""
            ]
        );
        assert_eq!(of(Float64Array::from(vec![1.0, f64::NAN])), None);
        let long = "é".repeat(100);
        let (min, max) = of(StringViewArray::from(vec![long.as_str()])).unwrap();
        assert!(
            min.trim_matches('"') <= long.as_str()
                && long.as_str() <= max.trim_matches('"')
                && max.len() < 80
        );
    }
}
