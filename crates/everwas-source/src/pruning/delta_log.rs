//! The statistics of a file in a Delta log, read as loosely as other writers make them.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use everwas_rules::time::{DAY, Time};
use serde_json::Value;

use super::ColumnBounds;

/// Writers mark a text that they cut with one of these, and not all of them sort after what was cut
/// off.
const CUT_MARKS: [char; 3] = ['\u{7f}', '\u{fffd}', char::MAX];
/// Spark's old calendar differs from Parquet's before 1900.
const EARLIEST: Time = Time::from_micros(-25_567 * DAY);

/// What a file's `stats` say of a column, given by its physical name.
pub(crate) fn bounds(stats: &Value, column: &str, data_type: &DataType) -> ColumnBounds {
    let nulls = stats["nullCount"][column].as_u64();
    ColumnBounds {
        min: bound(&stats["minValues"][column], data_type, -1),
        max: bound(&stats["maxValues"][column], data_type, 1),
        is_never_null: nulls == Some(0),
        is_always_null: nulls.is_some() && nulls == stats["numRecords"].as_u64(),
    }
}

/// `outwards` is -1 for a minimum and 1 for a maximum. Decimals have none, as some writers put them
/// through a float.
fn bound(value: &Value, data_type: &DataType, outwards: i64) -> Option<ScalarValue> {
    let time = || {
        value
            .as_str()?
            .parse::<Time>()
            .ok()
            .filter(|time| *time >= EARLIEST)
    };
    match data_type {
        _ if data_type.is_signed_integer() => {
            ScalarValue::from(value.as_i64()?).cast_to(data_type).ok()
        }
        DataType::Utf8View => Some(ScalarValue::Utf8View(Some(
            value.as_str()?.trim_end_matches(CUT_MARKS).into(),
        ))),
        DataType::Date32 => Some(ScalarValue::Date32(Some(
            time()?.micros().div_euclid(DAY).try_into().ok()?,
        ))),
        DataType::Timestamp(_, zone) => {
            // Times are cut to the millisecond, and offsets to the minute.
            let slack = if value.as_str()?.ends_with('Z') {
                999
            } else {
                60_000_000
            };
            Some(ScalarValue::TimestampMicrosecond(
                Some(time()?.micros() + outwards * slack),
                zone.clone(),
            ))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Test;
    use super::*;

    fn may_equal(min: &Value, max: &Value, value: ScalarValue) -> bool {
        let stats = json!({"numRecords": 2, "minValues": {"x": min}, "maxValues": {"x": max}});
        bounds(&stats, "x", &value.data_type()).allow(&Test::Equal(value))
    }

    #[test]
    fn a_cut_maximum_still_covers_its_value() {
        let text = |text: &str| ScalarValue::Utf8View(Some(text.into()));
        for max in ["pear", "pear\u{fffd}", "pear\u{7f}"] {
            assert!(
                may_equal(&json!("apple"), &json!(max), text("pear😀")),
                "{max}"
            );
            assert!(
                !may_equal(&json!("apple"), &json!(max), text("plum")),
                "{max}"
            );
        }
        let time = |text: &str| {
            ScalarValue::TimestampMicrosecond(
                Some(text.parse::<Time>().unwrap().micros()),
                Some("UTC".into()),
            )
        };
        let cut = json!("2024-03-01T00:00:00.123Z");
        assert!(may_equal(&cut, &cut, time("2024-03-01 00:00:00.123999")));
        assert!(!may_equal(&cut, &cut, time("2024-03-01 00:00:00.124")));
    }

    #[test]
    fn a_number_that_went_through_a_float_rules_nothing_out() {
        let rounded = json!(9.007_199_254_740_992e15);
        assert!(may_equal(
            &rounded,
            &rounded,
            ScalarValue::Int64(Some(9_007_199_254_740_993))
        ));
        assert!(may_equal(
            &rounded,
            &rounded,
            ScalarValue::Decimal128(Some(9_007_199_254_740_993), 20, 0)
        ));
        assert!(!may_equal(
            &json!(1),
            &json!(5),
            ScalarValue::Int32(Some(6))
        ));
    }
}
