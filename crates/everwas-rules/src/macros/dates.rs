//! The date macros, such as `@start_ds`.

use chrono::{DateTime, Timelike, Utc};

use crate::intervals::Interval;
use crate::time::{DAY, Time};

/// What the date macros give.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// The run's execution time.
    pub execution: Time,
    /// The range that is being read, if the model reads one.
    pub interval: Option<Interval>,
}

impl Times {
    pub(crate) const PLACEHOLDER: Self = Self {
        execution: Time::from_micros(DAY),
        interval: Some(Interval {
            start: Time::EPOCH,
            end: Time::from_micros(DAY),
        }),
    };

    /// The times of a query that reads no range.
    pub fn at(execution: Time) -> Self {
        Self {
            execution,
            interval: None,
        }
    }
}

/// The SQL of a time in the form that a macro's suffix asks for.
pub(super) fn sql(time: Time, suffix: &str) -> Option<String> {
    let instant = DateTime::<Utc>::from_timestamp_micros(time.micros())?;
    let fraction = if instant.nanosecond() == 0 {
        ""
    } else {
        "%.6f"
    };
    let day = time.day_text();
    let moment = instant
        .format(&format!("%Y-%m-%d %H:%M:%S{fraction}"))
        .to_string();
    Some(match suffix {
        "ds" => format!("'{day}'"),
        "ts" => format!("'{moment}'"),
        "tstz" => format!("'{moment}+00:00'"),
        "date" => format!("CAST('{day}' AS DATE)"),
        "dt" | "dtntz" => format!("CAST('{moment}' AS TIMESTAMP)"),
        "epoch" => format!(
            "{}.{:03}",
            instant.timestamp(),
            instant.timestamp_subsec_millis()
        ),
        "millis" => instant.timestamp_millis().to_string(),
        "hour" => instant.hour().to_string(),
        _ => return None,
    })
}
