//! The window planner: which range of time to load from each of several overlapping batches.

use std::cmp::Reverse;
use std::str::FromStr;
use std::time::Duration;

use chrono::DateTime;
use chrono_tz::Tz;

use crate::time::{DAY, Time};

/// One batch, as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// When it was ingested.
    pub ingest_time: Time,
    /// The time of its earliest row.
    pub min: Time,
    /// The time of its latest row.
    pub max: Time,
    /// Whether its ingest time stands for a date, which is the same day in every zone.
    pub is_dated: bool,
}

impl Batch {
    /// A batch ingested at `ingest_time` whose rows lie from `min` to `max`.
    pub fn new(ingest_time: Time, min: Time, max: Time) -> Self {
        Self {
            ingest_time,
            min,
            max,
            is_dated: false,
        }
    }
}

/// The range to load from one batch. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// When the batch was ingested.
    pub ingest_time: Time,
    /// The first time to load.
    pub min: Time,
    /// The last time to load.
    pub max: Time,
}

/// Whether windows start at midnight or at the batch's own time of day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Watermark {
    /// Starts are cut to the day.
    #[default]
    Date,
    /// Starts are not cut.
    Timestamp,
}

/// A time zone. It parses from its name, such as `Asia/Tokyo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeZone(Tz);

impl TimeZone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self(Tz::UTC);
}

/// Text that is not the name of a time zone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a time zone; write one such as `Asia/Tokyo`")]
pub struct ParseTimeZoneError(String);

impl FromStr for TimeZone {
    type Err = ParseTimeZoneError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let zone = name.parse().map(Self);
        zone.map_err(|_| ParseTimeZoneError(name.to_owned()))
    }
}

/// The settings of [`plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanOptions {
    /// How many days before its ingest time a batch starts.
    pub period_days: u32,
    /// How far before one window's start the next window ends. One day by default.
    pub step: Duration,
    /// Whether starts are cut to the day.
    pub watermark: Watermark,
    /// Take the oldest batch first, rather than the newest.
    pub oldest_first: bool,
    /// With [`Watermark::Date`], whose calendar says on which day a batch was ingested. UTC by
    /// default.
    pub time_zone: TimeZone,
}

impl PlanOptions {
    /// The default options for batches that each deliver the last `period_days` days again.
    pub fn new(period_days: u32) -> Self {
        Self {
            period_days,
            step: Duration::from_hours(24),
            watermark: Watermark::Date,
            oldest_first: false,
            time_zone: TimeZone::UTC,
        }
    }
}

/// Options that the planner cannot follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// With [`Watermark::Date`], the step is not a whole number of days.
    #[error("a step that is not whole days cannot separate windows of dates")]
    StepIsNotWholeDays,
}

/// Says which range to load from each batch, so that no time is loaded twice.
///
/// The batches are taken newest first, and those with equal ingest times in the order given. A
/// batch starts `period_days` before its ingest time. The first yields the range from its start to
/// its `max`. Each further batch is skipped unless its `min` is before the last window's start.
/// Otherwise it yields the range from its own start to one step before that window's start.
pub fn plan(batches: &[Batch], options: PlanOptions) -> Result<Vec<Window>, PlanError> {
    let step = i64::try_from(options.step.as_micros()).unwrap_or(i64::MAX);
    if options.watermark == Watermark::Date && step % DAY != 0 {
        return Err(PlanError::StepIsNotWholeDays);
    }
    let mut batches = batches.to_vec();
    if options.oldest_first {
        batches.sort_by_key(|batch| batch.ingest_time);
    } else {
        batches.sort_by_key(|batch| Reverse(batch.ingest_time));
    }
    let start = |batch: &Batch| {
        let end = match options.watermark {
            Watermark::Date if batch.is_dated => batch.ingest_time.start_of_day(),
            Watermark::Date => day_in(batch.ingest_time, options.time_zone.0),
            Watermark::Timestamp => batch.ingest_time,
        };
        days_before(end, options.period_days)
    };
    Ok(tile(
        batches.iter().map(|batch| (*batch, start(batch))),
        step,
    ))
}

/// The date that the calendars of `zone` show at `time`.
pub(super) fn day_in(time: Time, zone: Tz) -> Time {
    let local = DateTime::from_timestamp_micros(time.micros()).map_or(time, |time| {
        let clock = time.with_timezone(&zone).naive_local();
        Time::from_micros(clock.and_utc().timestamp_micros())
    });
    local.start_of_day()
}

pub(super) fn days_before(time: Time, days: u32) -> Time {
    time.plus_micros(i64::from(days).saturating_mul(-DAY))
}

/// The windows of batches that come in order of precedence, each with its start.
pub(super) fn tile(batches: impl Iterator<Item = (Batch, Time)>, step: i64) -> Vec<Window> {
    let mut windows: Vec<Window> = Vec::new();
    for (batch, start) in batches {
        let max = match windows.last() {
            None => batch.max,
            Some(last) if batch.min < last.min => last.min.plus_micros(-step),
            Some(_) => continue,
        };
        windows.push(Window {
            ingest_time: batch.ingest_time,
            min: start,
            max,
        });
    }
    windows
}
