//! A range of time, as values of a time column of any type.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Scalar, StringViewArray};
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::datatypes::{DataType, Schema};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::types;
use everwas_rules::intervals::{Interval, IntervalUnit};
use everwas_rules::time::{DAY, Grain, Time};

/// The first and the last value of a range, in the column's own type.
pub(crate) struct Period {
    /// The position of the time column in the data.
    pub column: usize,
    name: String,
    pub first: Scalar<ArrayRef>,
    pub last: Scalar<ArrayRef>,
    /// How the first value is written, if the column holds text or numbers.
    example: Option<String>,
}

impl Period {
    pub(crate) fn new(
        interval: Interval,
        data: &Schema,
        column: usize,
        format: &str,
    ) -> Result<Self> {
        let name = data.field(column).name();
        let data_type = data.field(column).data_type();
        let grain = times::grain(data_type);
        let text = |time: Time| written(time, format);
        let bound = |time: Time| match grain {
            Some(grain) => Some(times::array(vec![time.micros()], grain)),
            None if data_type.is_string() || data_type.is_integer() => types::convert(
                &(Arc::new(StringViewArray::from(vec![text(time)])) as ArrayRef),
                data_type,
            )
            .ok(),
            None => None,
        };
        let (first, last) = bound(interval.start)
            .zip(bound(interval.last()))
            .ok_or_else(|| {
                Error::project(format!(
                    "`{name}` is {}, which cannot hold a time such as `{}`",
                    types::sql_name(data_type),
                    text(interval.start)
                ))
                .with_hint(format!(
                    "make it a DATE in the query, or give its format, as in `time_column ({name}, \
                     '%Y%m%d')`"
                ))
            })?;
        Ok(Self {
            column,
            name: name.clone(),
            first: Scalar::new(first),
            last: Scalar::new(last),
            example: grain.is_none().then(|| text(interval.start)),
        })
    }

    /// Which of `values` are inside the period. NULL is not.
    pub(crate) fn contains(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let inside = arrow::compute::and(
            &gt_eq(values, &self.first).or_bug()?,
            &lt_eq(values, &self.last).or_bug()?,
        )
        .or_bug()?;
        Ok(if values.null_count() > 0 {
            arrow::compute::prep_null_mask_filter(&inside)
        } else {
            inside
        })
    }

    /// Fails on a time that is written another way than the format says. It would compare as
    /// outside every range, and be lost without a word.
    pub(super) fn check_spelling(&self, values: &ArrayRef) -> Result<()> {
        let name = &self.name;
        let Some(example) = &self.example else {
            return Ok(());
        };
        let texts = types::convert(values, &DataType::Utf8View).or_bug()?;
        let is_alike = |text: &str| {
            text.len() == example.len()
                && text
                    .bytes()
                    .zip(example.bytes())
                    .all(|(a, b)| a == b || (a.is_ascii_digit() && b.is_ascii_digit()))
        };
        match arrow::array::AsArray::as_string_view(&texts)
            .iter()
            .flatten()
            .find(|text| !is_alike(text))
        {
            Some(other) => Err(Error::input(format!(
                "`{name}` holds `{other}`, but its times should be written as `{example}`"
            ))
            .with_hint(format!(
                "make it a DATE or a TIMESTAMP in the query, or give its format, as in \
                 `time_column ({name}, '%Y%m%d')`"
            ))),
            None => Ok(()),
        }
    }
}

/// The first of `ranges` that does not end before `time`. They rise and do not overlap.
pub(crate) fn first_reaching(
    ranges: &[RangeInclusive<Time>],
    time: Time,
) -> Option<&RangeInclusive<Time>> {
    ranges.get(ranges.partition_point(|range| *range.end() < time))
}

/// A time as a column of text or numbers holds it.
pub(super) fn written(time: Time, format: &str) -> String {
    let time = chrono::DateTime::from_timestamp_micros(time.micros()).unwrap_or_default();
    time.format(format).to_string()
}

/// The smallest unit that a time column of this type tells apart.
pub(crate) fn resolution(data_type: &DataType, format: &str) -> IntervalUnit {
    match times::grain(data_type) {
        Some(Grain::Timestamp) => IntervalUnit::Micros(1),
        Some(Grain::Date) => IntervalUnit::Micros(DAY),
        None => IntervalUnit::of_format(format),
    }
}
