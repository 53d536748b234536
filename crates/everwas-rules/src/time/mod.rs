//! Instants in UTC, to the microsecond.
//!
//! [`scan`] has the pieces from which the other crates build their grammars of dates and times, and
//! [`java`] has the letters of Java's date formats.

pub mod java;
pub mod scan;

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Utc};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a day.
pub const DAY: i64 = 86_400_000_000;

/// An instant in UTC, to the microsecond.
///
/// It parses from a date (`2024-03-01`) or a date and a time (`2024-03-01 06:30`,
/// `2024-03-01T06:30:00.5+09:00`). Without an offset it is UTC.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// 1970-01-01, where a version starts when its real start is unknown.
    pub const EPOCH: Self = Self(0);
    /// Before every other time.
    pub const MIN: Self = Self(i64::MIN);
    /// After every other time.
    pub const MAX: Self = Self(i64::MAX);

    /// The time this many microseconds after 1970-01-01.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Microseconds since 1970-01-01.
    pub const fn micros(self) -> i64 {
        self.0
    }

    /// The midnight that starts this time's day.
    #[must_use]
    pub const fn start_of_day(self) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(DAY)))
    }

    /// This time moved by some microseconds, stopping at the ends of the range.
    #[must_use]
    pub const fn plus_micros(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// The instant at which the clocks of `zone` show this time. A time that they show twice is the
    /// earlier one, and one that they skip has the offset from before the change.
    #[must_use]
    pub fn from_clock_in(self, zone: Tz) -> Self {
        let offset_at = |clock: Self| {
            let clock = DateTime::from_timestamp_micros(clock.0)?.naive_utc();
            let offset = zone.offset_from_local_datetime(&clock).earliest()?;
            Some(i64::from(offset.fix().local_minus_utc()))
        };
        let seconds = offset_at(self).or_else(|| offset_at(self.plus_micros(-DAY)));
        self.plus_micros(-seconds.unwrap_or(0) * SECOND)
    }

    /// The day alone, as `2024-03-01`.
    pub fn day_text(self) -> String {
        self.text("%Y-%m-%d")
    }

    fn text(self, format: &str) -> String {
        match DateTime::<Utc>::from_timestamp_micros(self.0) {
            Some(time) => time.format(format).to_string(),
            None => format!("@{}", self.0),
        }
    }
}

/// The first instant of the year 10000, which the leap second `9999-12-31T23:59:60Z` would reach.
const END_OF_9999: i64 = 253_402_300_800_000_000;

/// Text that is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a time; write it as `2024-03-01`, `2024-03-01 06:30:00` or \
     `2024-03-01T06:30:00+09:00`"
)]
pub struct ParseTimeError(String);

impl FromStr for Time {
    type Err = ParseTimeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim())
            .map(Self)
            .ok_or_else(|| ParseTimeError(text.to_owned()))
    }
}

/// Microseconds since 1970. This grammar is ISO 8601 as chrono reads it, leap seconds included, and
/// stored tables depend on it. So it is left to chrono and not built on [`scan`].
fn parse(text: &str) -> Option<i64> {
    // A fast path: a table's state and statistics hold thousands of times in RFC 3339.
    if text.ends_with('Z')
        && let Ok(time) = DateTime::parse_from_rfc3339(text)
    {
        let micros = time.timestamp_micros();
        return (micros < END_OF_9999).then_some(micros);
    }
    // chrono reads `24-03-01` as the year 24, which nobody means.
    if !text.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    if rest.is_empty() {
        return Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_micros());
    }
    let rest = rest.strip_prefix(['T', 't', ' '])?;
    let (time, zone) = NaiveTime::parse_and_remainder(rest, "%H:%M:%S%.f")
        .or_else(|_| NaiveTime::parse_and_remainder(rest, "%H:%M"))
        .ok()?;
    let offset_seconds = match zone.trim() {
        "" | "UTC" => 0,
        zone => DateTime::parse_from_str(&format!("2000-01-01 00:00 {zone}"), "%F %R %#z")
            .ok()?
            .offset()
            .local_minus_utc(),
    };
    let micros = NaiveDateTime::new(date, time).and_utc().timestamp_micros()
        - i64::from(offset_seconds) * SECOND;
    // An offset can lead into a year that has no four digits, which could be printed but not read
    // again.
    (0..=9999)
        .contains(&DateTime::from_timestamp_micros(micros)?.year())
        .then_some(micros)
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text("%Y-%m-%d %H:%M:%S%.f"))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// RFC 3339, or `@` and the microseconds for a year that RFC 3339 cannot write.
impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match DateTime::from_timestamp_micros(self.0)
            .filter(|time| (0..=9999).contains(&time.year()))
        {
            Some(time) => {
                serializer.serialize_str(&time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
            }
            None => serializer.serialize_str(&format!("@{}", self.0)),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match text.strip_prefix('@') {
            Some(micros) => micros.parse().map(Self).map_err(serde::de::Error::custom),
            None => text.parse().map_err(serde::de::Error::custom),
        }
    }
}

/// How finely a column holds time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grain {
    /// To the microsecond.
    #[default]
    Timestamp,
    /// To the day.
    Date,
}

impl Grain {
    /// `time` as a column of this grain holds it.
    #[inline]
    pub fn cut(self, time: Time) -> Time {
        match self {
            Self::Timestamp => time,
            Self::Date => time.start_of_day(),
        }
    }

    /// The last time that a column of this grain holds as `time`.
    pub fn last_instant(self, time: Time) -> Time {
        match self {
            Self::Timestamp => time,
            Self::Date => time.start_of_day().plus_micros(DAY - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings_as_utc() {
        for (text, shown) in [
            ("2024-03-01", "2024-03-01 00:00:00"),
            ("2024-03-01 06:30", "2024-03-01 06:30:00"),
            ("2024-03-03T09:00:00+09:00", "2024-03-03 00:00:00"),
            ("2024-03-03 09:00:00 -0130", "2024-03-03 10:30:00"),
            ("2024-03-03 09:00:00+02", "2024-03-03 07:00:00"),
            ("2024-03-01T06:30:00.125Z", "2024-03-01 06:30:00.125"),
            ("9999-12-31", "9999-12-31 00:00:00"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refuses_what_is_no_time() {
        for text in [
            "",
            "yesterday",
            "24-03-01",
            "2024-02-30",
            "03/04/2024",
            "2024-03-01 25:00",
            "2024-03-01 06:30 CET",
        ] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
        assert!("9999-12-31T23:59:59-08:00".parse::<Time>().is_err());
    }

    #[test]
    fn a_day_before_1970_starts_at_its_own_midnight() {
        assert_eq!(
            "1969-12-31 23:00"
                .parse::<Time>()
                .unwrap()
                .start_of_day()
                .micros(),
            -DAY
        );
    }
}
