//! Spark's old calendar. Before version 3, and since then in the `LEGACY` mode that Databricks has had
//! as its default, it counts the days before 15 October 1582 by the Julian calendar.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::error::ArrowError;
use everwas_core::types::{convert, timestamp};
use everwas_rules::time::DAY;
use parquet::file::metadata::FileMetaData;

/// 15 October 1582, in days from 1970.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1 January 1900. Before it, Spark's two calendars also disagree on the offsets of time zones.
const FIRST_ZONED_DAY: i64 = -25_567;

/// Which columns of a file are in the old calendar.
#[derive(Clone, Copy)]
pub(super) struct OldCalendar {
    pub in_int96: bool,
    pub in_others: bool,
    /// Whether the writer's time zone is known to have been UTC.
    is_utc: bool,
}

impl OldCalendar {
    pub(super) fn of(file: &FileMetaData) -> Self {
        let value = |name: &str| {
            let mut all = file.key_value_metadata().into_iter().flatten();
            let found = all.find(|it| it.key.strip_prefix("org.apache.spark.") == Some(name))?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let is_before = |release: &str| value("version").is_some_and(|it| it < release);
        Self {
            in_int96: is_before("3.1.0") || value("legacyINT96").is_some(),
            in_others: is_before("3.0.0") || value("legacyDateTime").is_some(),
            is_utc: matches!(value("timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z")),
        }
    }

    /// The timestamps as Spark reads them.
    pub(super) fn rebase_times(self, times: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let micros = convert(times, &timestamp())?;
        let micros = micros.as_primitive::<TimestampMicrosecondType>();
        if arrow::compute::min(micros).is_none_or(|first| first >= FIRST_ZONED_DAY * DAY) {
            return Ok(times.clone());
        }
        if !self.is_utc {
            return Err(ArrowError::NotYetImplemented(
                "it has times before 1900 in Spark's legacy calendar, outside UTC; write the file \
                 again with the rebase mode CORRECTED"
                    .into(),
            ));
        }
        let rebased = micros.unary::<_, TimestampMicrosecondType>(|time| {
            let day = i32::try_from(time.div_euclid(DAY)).unwrap_or_default();
            time + i64::from(rebase_day(day) - day) * DAY
        });
        convert(
            &(std::sync::Arc::new(rebased) as ArrayRef),
            times.data_type(),
        )
    }
}

/// The day that has the same year, month and day as `day` has in the old calendar.
pub(super) fn rebase_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Years start in March here, so that a leap day is the last of its year.
    let since_year_0 = i64::from(day) + 719_470;
    let year = (4 * since_year_0 + 3).div_euclid(1461);
    let skipped_leap_days = year.div_euclid(100) - year.div_euclid(400);
    day.saturating_add(i32::try_from(2 - skipped_leap_days).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Date32Type;

    use super::*;

    #[test]
    fn a_julian_day_keeps_its_name() {
        for (stored, name) in [
            (-719_164, "0001-01-01"),
            (-354_280, "1000-01-01"),
            (-354_220, "1000-03-01"),
            (-141_428, "1582-10-04"),
            (-141_427, "1582-10-15"),
        ] {
            let date = Date32Type::to_naive_date_opt(rebase_day(stored)).unwrap();
            assert_eq!(date.to_string(), name);
        }
    }
}
