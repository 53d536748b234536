//! Which ranges of time are due, for a model whose query reads one.

use std::num::NonZeroU32;
use std::str::FromStr;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, Utc};
use chrono_tz::Tz;
use croner::Cron;

use crate::time::{DAY, Time};

const MINUTE: i64 = 60_000_000;

/// The times with `start <= t < end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    /// Its first instant.
    pub start: Time,
    /// The first instant after it.
    pub end: Time,
}

impl From<(Time, Time)> for Interval {
    fn from((start, end): (Time, Time)) -> Self {
        Self { start, end }
    }
}

impl From<Interval> for (Time, Time) {
    fn from(interval: Interval) -> Self {
        (interval.start, interval.end)
    }
}

impl Interval {
    /// All of time.
    pub const ALL: Self = Self::since(Time::MIN);

    /// The times from `start` on.
    pub const fn since(start: Time) -> Self {
        Self {
            start,
            end: Time::MAX,
        }
    }

    /// The times from `first` up to and including `last`.
    pub const fn through(first: Time, last: Time) -> Self {
        Self {
            start: first,
            end: last.plus_micros(1),
        }
    }

    /// The interval, widened to the whole calendar units of this name, such as `month`. Weeks start on
    /// Monday, and units of less than an hour change nothing.
    #[must_use]
    pub fn in_whole(self, name: &str) -> Self {
        // 1970 began on a Thursday.
        let (unit, offset) = match name {
            "year" => (IntervalUnit::Months(12), 0),
            "quarter" => (IntervalUnit::Months(3), 0),
            "month" => (IntervalUnit::Months(1), 0),
            "week" => (IntervalUnit::Micros(7 * DAY), 3 * DAY),
            "day" => (IntervalUnit::Micros(DAY), 0),
            "hour" => (IntervalUnit::Micros(60 * MINUTE), 0),
            _ => return self,
        };
        Self {
            start: unit
                .floor(self.start.plus_micros(offset))
                .plus_micros(-offset),
            end: unit.ceil(self.end.plus_micros(offset)).plus_micros(-offset),
        }
    }

    /// Its last instant, which is what the `@end_*` macros give.
    pub fn last(self) -> Time {
        self.end.plus_micros(-1)
    }
}

/// The fewest intervals that cover the same times, in order.
pub fn merged(intervals: impl IntoIterator<Item = Interval>) -> Vec<Interval> {
    let mut intervals: Vec<_> = intervals
        .into_iter()
        .filter(|interval| interval.start < interval.end)
        .collect();
    intervals.sort();
    intervals.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    intervals
}

/// The times of `all` that `taken` lacks. Both must be [`merged`], and so is the result.
pub fn without(all: &[Interval], taken: &[Interval]) -> Vec<Interval> {
    let mut left = Vec::new();
    for Interval { mut start, end } in all.iter().copied() {
        let reaching = &taken[taken.partition_point(|gap| gap.end <= start)..];
        for gap in reaching.iter().take_while(|gap| gap.start < end) {
            left.push(Interval::from((start, gap.start)));
            start = gap.end;
        }
        left.push(Interval { start, end });
    }
    merged(left)
}

/// The times that both have. They must be [`merged`], and so is the result.
pub fn shared(ours: &[Interval], theirs: &[Interval]) -> Vec<Interval> {
    without(ours, &without(ours, theirs))
}

/// The length of the pieces that time is read in. Their bounds are in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalUnit {
    /// This many months of the calendar.
    Months(u32),
    /// This many microseconds.
    Micros(i64),
}

const UNITS: [(&str, IntervalUnit); 7] = [
    ("year", IntervalUnit::Months(12)),
    ("month", IntervalUnit::Months(1)),
    ("day", IntervalUnit::Micros(DAY)),
    ("hour", IntervalUnit::Micros(60 * MINUTE)),
    ("half_hour", IntervalUnit::Micros(30 * MINUTE)),
    ("quarter_hour", IntervalUnit::Micros(15 * MINUTE)),
    ("five_minute", IntervalUnit::Micros(5 * MINUTE)),
];

impl IntervalUnit {
    /// The smallest unit that times written in this `strftime` format tell apart.
    pub fn of_format(format: &str) -> Self {
        let fields = [
            ("%S", Self::Micros(1_000_000)),
            ("%M", Self::Micros(MINUTE)),
            ("%H", Self::Micros(60 * MINUTE)),
            ("%d", Self::Micros(DAY)),
            ("%m", Self::Months(1)),
        ];
        let smallest = fields.into_iter().find(|(field, _)| format.contains(field));
        smallest.map_or(Self::Months(12), |(_, unit)| unit)
    }

    /// The first start of a unit at or after `time`.
    pub fn ceil(self, time: Time) -> Time {
        self.add(self.floor(time.plus_micros(-1)), 1)
    }

    /// The start of the unit that holds `time`.
    pub fn floor(self, time: Time) -> Time {
        match self {
            Self::Micros(length) => time.plus_micros(-time.micros().rem_euclid(length)),
            Self::Months(months) => {
                let date = instant(time).date_naive();
                NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)
                    .map_or(time, midnight)
            }
        }
    }

    fn add(self, time: Time, count: i64) -> Time {
        match self {
            Self::Micros(length) => time.plus_micros(length.saturating_mul(count)),
            Self::Months(months) => {
                let months = Months::new(
                    u32::try_from(count.unsigned_abs())
                        .unwrap_or(u32::MAX)
                        .saturating_mul(months),
                );
                match count {
                    ..0 => instant(time)
                        .checked_sub_months(months)
                        .map_or(Time::MIN, from_instant),
                    _ => instant(time)
                        .checked_add_months(months)
                        .map_or(Time::MAX, from_instant),
                }
            }
        }
    }

    fn shortest(self) -> i64 {
        match self {
            Self::Micros(length) => length,
            Self::Months(12) => 365 * DAY,
            Self::Months(_) => 28 * DAY,
        }
    }
}

fn instant(time: Time) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time.micros()).unwrap_or_default()
}

fn from_instant(instant: impl Into<DateTime<Utc>>) -> Time {
    Time::from_micros(instant.into().timestamp_micros())
}

fn midnight(date: NaiveDate) -> Time {
    from_instant(date.and_time(NaiveTime::MIN).and_utc())
}

/// A `start` or an `end`, as SQLMesh lets it be written.
#[derive(Clone, Copy, Debug)]
enum ScheduleBound {
    Day(Time),
    Instant(Time),
    Ago(IntervalUnit, i64),
}

impl ScheduleBound {
    fn parse(text: &str) -> Option<Self> {
        let formats = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%B %d %Y", "%B %d, %Y"];
        let day = formats
            .iter()
            .find_map(|format| NaiveDate::parse_from_str(text, format).ok());
        if let Some(day) = day.filter(|day| (1000..=9999).contains(&day.year())) {
            return Some(Self::Day(midnight(day)));
        }
        let lower = text.to_lowercase();
        match lower.split_whitespace().collect::<Vec<_>>().as_slice() {
            ["yesterday"] => Some(Self::Ago(IntervalUnit::Micros(DAY), 1)),
            [count, unit, "ago"] => {
                let mut units = UNITS
                    .into_iter()
                    .chain([("week", IntervalUnit::Micros(7 * DAY))]);
                let (_, unit) = units.find(|(name, _)| *name == unit.trim_end_matches('s'))?;
                Some(Self::Ago(unit, count.parse::<u16>().ok()?.into()))
            }
            _ => text.parse().ok().map(Self::Instant),
        }
    }

    fn at(self, now: Time) -> Time {
        match self {
            Self::Day(time) | Self::Instant(time) => time,
            Self::Ago(unit, count) => unit.add(now, -count).max(Time::EPOCH),
        }
    }
}

/// When a model's intervals start and fall due, and how they are grouped into queries.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    start: Option<ScheduleBound>,
    end: Option<ScheduleBound>,
    /// When the model falls due. The default is midnight each day.
    cron: Option<Box<Cron>>,
    cron_tz: Option<Tz>,
    unit: Option<IntervalUnit>,
    /// Whether a unit is read before it has ended, and then again.
    pub allow_partials: bool,
    /// The most units in one query.
    pub batch_size: Option<NonZeroU32>,
    /// How many units before a due one are read again with it.
    pub lookback: u32,
}

impl Schedule {
    /// The properties of a model that [`Self::set`] takes.
    pub const PROPERTIES: [&str; 6] = [
        "start",
        "end",
        "cron",
        "cron_tz",
        "interval_unit",
        "allow_partials",
    ];

    /// Sets one of [`Self::PROPERTIES`]. The error says what values the property takes.
    pub fn set(&mut self, property: &str, text: &str) -> Result<(), &'static str> {
        let bound = || {
            ScheduleBound::parse(text)
                .ok_or("a date such as '2024-03-01', a time, or '2 weeks ago'")
        };
        match property {
            "start" => self.start = Some(bound()?),
            "end" => self.end = Some(bound()?),
            "cron" => {
                let cron = Cron::from_str(if text == "@midnight" { "@daily" } else { text }).ok();
                let cron = cron.filter(|cron| {
                    cron.find_next_occurrence(&instant(Time::EPOCH), true)
                        .is_ok()
                });
                self.cron = Some(Box::new(
                    cron.ok_or("a schedule such as '@daily' or '0 7 * * *'")?,
                ));
            }
            "cron_tz" => {
                self.cron_tz = Some(
                    text.parse()
                        .map_err(|_| "a time zone such as 'Asia/Tokyo'")?,
                );
            }
            "interval_unit" => {
                let unit = UNITS
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(text));
                self.unit = Some(
                    unit.ok_or("year, month, day, hour, half_hour, quarter_hour or five_minute")?
                        .1,
                );
            }
            _ => {
                self.allow_partials = text
                    .to_lowercase()
                    .parse()
                    .map_err(|_| "`true` or `false`")?;
            }
        }
        Ok(())
    }

    /// The `start`, if there is one.
    pub fn start(&self, now: Time) -> Option<Time> {
        self.start.map(|start| start.at(now))
    }

    /// The first instant after the `end`, or else the end of time.
    pub fn end(&self, now: Time) -> Time {
        match self.end {
            Some(ScheduleBound::Day(day)) => day.plus_micros(DAY),
            Some(end) => end.at(now),
            None => Time::MAX,
        }
    }

    /// Where reading stops for good, or else the end of time.
    pub fn last_end(&self, now: Time) -> Time {
        match self.end {
            None | Some(ScheduleBound::Ago(..)) => Time::MAX,
            Some(_) => self.readable(self.end(now)),
        }
    }

    /// How far a run may read if the rows are complete up to `end`.
    pub fn readable(&self, end: Time) -> Time {
        if self.allow_partials {
            end
        } else {
            self.floor(end)
        }
    }

    /// The start of the unit that holds `time`.
    pub fn floor(&self, time: Time) -> Time {
        self.unit().floor(time)
    }

    /// The cron's last tick at or before `time`.
    fn tick(&self, time: Time) -> Time {
        let second = IntervalUnit::Micros(1_000_000).floor(time);
        let local = instant(second).with_timezone(&self.cron_tz.unwrap_or(Tz::UTC));
        let cron = self
            .cron
            .as_deref()
            .cloned()
            .or_else(|| Cron::from_str("@daily").ok());
        cron.and_then(|cron| cron.find_previous_occurrence(&local, true).ok())
            .map_or(Time::EPOCH, |tick| from_instant(tick.to_utc()))
    }

    /// The `interval_unit`, or else the largest that fits between two ticks.
    pub fn unit(&self) -> IntervalUnit {
        const TICKS: usize = 64;
        let inferred = |cron: &Cron| {
            let ticks: Vec<_> = cron
                .iter_after(instant(Time::EPOCH))
                .take(TICKS)
                .map(from_instant)
                .collect();
            let gap = ticks
                .windows(2)
                .map(|pair| pair[1].micros() - pair[0].micros())
                .min()
                .unwrap_or(i64::MAX);
            UNITS
                .iter()
                .map(|(_, unit)| *unit)
                .find(|unit| unit.shortest() <= gap)
                .unwrap_or(IntervalUnit::Micros(5 * MINUTE))
        };
        self.unit
            .or_else(|| self.cron.as_deref().map(inferred))
            .unwrap_or(IntervalUnit::Micros(DAY))
    }

    /// The range of time that should have been read by `now`, given that `done` has been.
    ///
    /// Without a `start`, it starts where the model's parents do, or else one cron period before
    /// the first run. Only a fixed `start` can leave out time after what was read, so no period is
    /// missed.
    pub fn span(&self, now: Time, parents_start: Option<Time>, done: &[Interval]) -> Interval {
        let unit = self.unit();
        let tick = self.tick(now);
        let start = match (self.start, done.first()) {
            (Some(ScheduleBound::Day(start) | ScheduleBound::Instant(start)), _) => start,
            (_, Some(first)) => self.start(now).unwrap_or(Time::MAX).min(first.start),
            _ => self
                .start(now)
                .or(parents_start)
                .unwrap_or_else(|| self.tick(tick.plus_micros(-1))),
        };
        let end = tick.min(self.end(now));
        Interval {
            start: unit.floor(start),
            end: self.readable(end),
        }
    }

    /// The interval of each query that is due within `span`, oldest first. `done` must be
    /// [`merged`].
    pub fn due(&self, span: Interval, done: &[Interval]) -> Vec<Interval> {
        let unit = self.unit();
        let mut gaps = Vec::new();
        let mut next = span.start;
        // An empty interval at the end closes the last gap.
        for done in done.iter().chain([&Interval {
            start: span.end,
            end: span.end,
        }]) {
            let end = done.start.min(span.end);
            if next < end {
                let start = unit
                    .add(unit.floor(next), -i64::from(self.lookback))
                    .max(span.start);
                gaps.push(Interval {
                    start,
                    end: unit.add(unit.floor(end.plus_micros(-1)), 1).min(span.end),
                });
            }
            next = next.max(done.end);
        }
        self.queries(gaps)
    }

    /// The interval of each query that reads these times, oldest first.
    pub fn queries(&self, times: impl IntoIterator<Item = Interval>) -> Vec<Interval> {
        let unit = self.unit();
        let batches = |whole: Interval| {
            let from = move |start: Time| {
                let end = self
                    .batch_size
                    .map_or(whole.end, |size| unit.add(start, size.get().into()));
                (start < whole.end).then_some(Interval {
                    start,
                    end: end.min(whole.end),
                })
            };
            std::iter::successors(from(whole.start), move |batch| from(batch.end))
        };
        merged(times).into_iter().flat_map(batches).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(properties: &[(&str, &str)]) -> Schedule {
        let mut schedule = Schedule::default();
        for (name, text) in properties {
            schedule.set(name, text).unwrap();
        }
        schedule
    }

    /// What each of these runs reads, without the year and the seconds.
    fn runs(schedule: &Schedule, times: &[&str]) -> Vec<String> {
        let mut done = Vec::new();
        let short = |time: Time| {
            time.to_string()[5..16]
                .trim_end_matches(" 00:00")
                .to_owned()
        };
        let run = |now: &&str| {
            let due = schedule.due(
                schedule.span(format!("2024-{now}").parse().unwrap(), None, &done),
                &done,
            );
            done = merged(done.iter().chain(&due).copied());
            due.iter()
                .map(|due| format!("{}..{}", short(due.start), short(due.end)))
                .collect::<Vec<_>>()
                .join(" ")
        };
        times.iter().map(run).collect()
    }

    #[test]
    fn missed_periods_are_caught_up_without_a_start() {
        assert_eq!(
            runs(&schedule(&[]), &["03-04 06:00", "03-04 18:00", "03-08"]),
            ["03-03..03-04", "", "03-04..03-08"]
        );
        let recent = schedule(&[("start", "2 days ago")]);
        assert_eq!(
            runs(&recent, &["03-04 06:00", "03-09"]),
            ["03-02..03-04", "03-04..03-09"]
        );
    }

    #[test]
    fn a_day_falls_due_at_the_tick_after_it() {
        let tokyo = schedule(&[
            ("start", "March 1 2024"),
            ("cron", "0 16 * * *"),
            ("cron_tz", "Asia/Tokyo"),
        ]);
        assert_eq!(
            runs(&tokyo, &["03-03 06:59", "03-03 07:00"]),
            ["03-01..03-02", "03-02..03-03"]
        );
        let weekly = schedule(&[
            ("start", "20240301"),
            ("cron", "@weekly"),
            ("end", "2024-03-07"),
        ]);
        assert_eq!(
            runs(&weekly, &["03-09", "03-10", "04-01"]),
            ["03-01..03-03", "03-03..03-08", ""]
        );
    }

    #[test]
    fn batches_and_lookback_count_units() {
        let mut monthly = schedule(&[("start", "2024-01-15"), ("cron", "@monthly")]);
        monthly.batch_size = NonZeroU32::new(2);
        monthly.lookback = 1;
        let read = runs(&monthly, &["04-02", "04-30", "05-01"]);
        assert_eq!(read, ["01-01..03-01 03-01..04-01", "", "03-01..05-01"]);
    }

    #[test]
    fn an_unfinished_unit_is_read_again() {
        let properties = [
            ("start", "2024-03-01"),
            ("cron", "@hourly"),
            ("interval_unit", "day"),
            ("allow_partials", "true"),
        ];
        let read = runs(
            &schedule(&properties),
            &["03-02 05:10", "03-02 05:50", "03-03 01:00"],
        );
        assert_eq!(read, ["03-01..03-02 05:00", "", "03-02..03-03 01:00"]);
    }
}
