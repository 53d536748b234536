//! Functions of dates, timestamps and intervals. An argument that is a date is its midnight.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use everwas_core::error::Result;
use everwas_core::types::timestamp;
use everwas_rules::dialect::Dialect;

use super::{KernelBody, KernelRow, KernelValue, Returns, bad};
use crate::dialect::{formats, parse, types};

const DAY: i64 = 86_400_000_000;

/// The units that time can be counted in.
pub(crate) const STEPS: [&str; 10] = [
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
];

/// The usual name of a unit, or of a part of a time.
pub(crate) fn unit(written: &str) -> Option<&'static str> {
    let spellings = "year years y yr yrs yy yyyy,quarter quarters qtr,month months mon mons \
                     mm,week weeks w weekofyear,day days d dd dayofmonth,hour hours h hr \
                     hrs,minute minutes m min mins,second seconds s sec secs,millisecond \
                     milliseconds ms msec,microsecond microseconds us usec,dow dayofweek \
                     weekday,isodow dow_iso dayofweek_iso,doy dayofyear,isoyear yearofweek,epoch";
    let found = spellings.split(',').find(|names| {
        names
            .split(' ')
            .any(|name| name.eq_ignore_ascii_case(written))
    });
    found?.split(' ').next()
}

/// The usual name of a unit that time can be counted in.
pub(crate) fn time_step(written: &str) -> Option<&'static str> {
    unit(written).filter(|unit| STEPS.contains(unit))
}

/// A unit in months, days and microseconds.
fn step(unit: &str) -> (i64, i64, i64) {
    match unit {
        "year" => (12, 0, 0),
        "quarter" => (3, 0, 0),
        "month" => (1, 0, 0),
        "week" => (0, 7, 0),
        "day" => (0, 1, 0),
        "hour" => (0, 0, 3_600_000_000),
        "minute" => (0, 0, 60_000_000),
        "second" => (0, 0, 1_000_000),
        "millisecond" => (0, 0, 1000),
        _ => (0, 0, 1),
    }
}

pub(super) fn find(name: &str) -> Option<(Returns, KernelBody)> {
    use DataType::{Date32, Float64, Int64, Utf8View};
    let (to, body): (_, KernelBody) = match name {
        "part" => (Int64, |row| {
            Ok(KernelValue::Exact(part(row.text(0), row.time(1)).into()))
        }),
        "micros" => (Int64, |row| {
            Ok(KernelValue::Exact(micros(row.time(0)).into()))
        }),
        "floor_seconds" => (Int64, |row| {
            Ok(KernelValue::Exact(row.time(0).and_utc().timestamp().into()))
        }),
        "from_micros" => (timestamp(), |row| time(from_micros(row.int(0)))),
        "zoned" => (types::zoned(), |row| time(Some(row.time(0)))),
        "date" => (Date32, |row| time(Some(row.time(0)))),
        "truncate" => (timestamp(), |row| time(truncate(row.text(0), row.time(1)))),
        "parse" => (timestamp(), parse_chrono),
        "strftime" => (Utf8View, |row| {
            let mut text = String::new();
            let written = row
                .time(0)
                .and_utc()
                .format(row.text(1))
                .write_to(&mut text);
            written.map_err(|_| bad(format_args!("`{}` is not a format of times", row.text(1))))?;
            Ok(KernelValue::Text(text))
        }),
        "bin" => (timestamp(), bin),
        "boundaries" => (Int64, |row| {
            Ok(KernelValue::Exact(
                boundaries(row.text(0), row.time(1), row.time(2)).into(),
            ))
        }),
        "whole_units" => (Int64, |row| {
            Ok(KernelValue::Exact(
                whole_units(row.text(0), row.time(1), row.time(2)).into(),
            ))
        }),
        "months_between" => (Float64, |row| {
            Ok(KernelValue::Float(months_between(row.time(0), row.time(1))))
        }),
        "add" => (timestamp(), |row| time(shift(row.time(0), row.interval(1)))),
        "subtract" => (timestamp(), |row| {
            time(
                row.interval(1)
                    .checked_neg()
                    .and_then(|back| shift(row.time(0), back)),
            )
        }),
        "last_day" => (Date32, |row| {
            time(row.time(0).with_day(row.time(0).num_days_in_month().into()))
        }),
        "make" => (timestamp(), make),
        "format" => (Utf8View, |row| {
            Ok(KernelValue::Text(formats::write(row.time(0), row.text(1))))
        }),
        "duckdb_parse" => (timestamp(), |row| read(Dialect::DuckDb, row)),
        "spark_parse" => (timestamp(), |row| read(Dialect::Spark, row)),
        "duckdb_try_parse" => (timestamp(), |row| {
            read(Dialect::DuckDb, row).or(Ok(KernelValue::Null))
        }),
        "spark_try_parse" => (timestamp(), |row| {
            read(Dialect::Spark, row).or(Ok(KernelValue::Null))
        }),
        "spark_try_timestamp" => (timestamp(), |row| {
            parse::check_known(Dialect::Spark, row.text(0), row.to)?;
            Ok(parse::timestamp(Dialect::Spark, row.text(0), false)
                .map_or(KernelValue::Null, KernelValue::Time))
        }),
        _ => return find_for_intervals(name),
    };
    Some((Returns::Always(to), body))
}

fn find_for_intervals(name: &str) -> Option<(Returns, KernelBody)> {
    use DataType::Int64;
    let span = DataType::Interval(IntervalUnit::MonthDayNano);
    let (to, body): (_, KernelBody) = match name {
        "interval" => (span, |row| interval(times(step(row.text(1)), row.int(0)))),
        "scale" => (span, |row| {
            interval(times(parts(row.interval(0)), row.int(1)))
        }),
        "read_interval" => (span, |row| {
            let hint = "write whole numbers and their units, as in '1 day 2 hours'";
            let unread = || {
                bad(format_args!(
                    "the interval `{}` is not supported",
                    row.text(0)
                ))
                .with_hint(hint)
            };
            read_interval(row.text(0))
                .map(KernelValue::Interval)
                .ok_or_else(unread)
        }),
        "difference" => (span, |row| {
            let length = micros(row.time(0)) - micros(row.time(1));
            interval(pack((0, length / DAY, length % DAY)))
        }),
        "span" => (span, |row| {
            interval(pack((0, row.int(0) / DAY, row.int(0) % DAY)))
        }),
        // A month has 30 days.
        "interval_micros" => (Int64, |row| {
            let (months, days, micros) = parts(row.interval(0));
            Ok(KernelValue::Exact(
                i128::from(months * 30 + days) * i128::from(DAY) + i128::from(micros),
            ))
        }),
        "interval_epoch" => (Int64, |row| {
            let (months, days, micros) = parts(row.interval(0));
            let quarter_days = months / 12 * 1461 + (months % 12 * 30 + days) * 4;
            Ok(KernelValue::Exact(
                i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(micros),
            ))
        }),
        "interval_days" => (Int64, |row| {
            Ok(KernelValue::Exact(row.interval(0).days.into()))
        }),
        _ => return None,
    };
    Some((Returns::Always(to), body))
}

fn time(time: Option<NaiveDateTime>) -> Result<KernelValue> {
    time.map(KernelValue::Time)
        .ok_or_else(|| bad("a date or a timestamp is out of range"))
}

fn interval(interval: Option<IntervalMonthDayNano>) -> Result<KernelValue> {
    interval
        .map(KernelValue::Interval)
        .ok_or_else(|| bad("an interval is too long"))
}

fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

fn from_micros(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

fn months(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

fn parts(interval: IntervalMonthDayNano) -> (i64, i64, i64) {
    (
        interval.months.into(),
        interval.days.into(),
        interval.nanoseconds / 1000,
    )
}

fn pack((months, days, micros): (i64, i64, i64)) -> Option<IntervalMonthDayNano> {
    Some(IntervalMonthDayNano::new(
        months.try_into().ok()?,
        days.try_into().ok()?,
        micros.checked_mul(1000)?,
    ))
}

fn times((months, days, micros): (i64, i64, i64), count: i64) -> Option<IntervalMonthDayNano> {
    pack((
        months.checked_mul(count)?,
        days.checked_mul(count)?,
        micros.checked_mul(count)?,
    ))
}

fn read_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let words: Vec<_> = text.split_whitespace().collect();
    words.first()?;
    words
        .chunks(2)
        .try_fold(IntervalMonthDayNano::ZERO, |sum, pair| {
            let unit = time_step(pair.get(1)?)?;
            sum.checked_add(times(step(unit), pair[0].parse().ok()?)?)
        })
}

fn shift(time: NaiveDateTime, by: IntervalMonthDayNano) -> Option<NaiveDateTime> {
    let months = Months::new(by.months.unsigned_abs());
    let time = if by.months < 0 {
        time.checked_sub_months(months)
    } else {
        time.checked_add_months(months)
    }?;
    time.checked_add_signed(
        TimeDelta::days(by.days.into()) + TimeDelta::nanoseconds(by.nanoseconds),
    )
}

pub(crate) fn shift_micros(time: i64, by: IntervalMonthDayNano) -> Option<i64> {
    shift(from_micros(time)?, by).map(micros)
}

/// Text as a time, in the first of the `chrono` formats after it that fits, or else as SQL has it.
fn parse_chrono(row: &KernelRow<'_>) -> Result<KernelValue> {
    let text = row.text(0);
    let in_format = |at: usize| {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(row.text(at))).ok()?;
        // A part that has been read keeps its value.
        if parsed.timestamp().is_none() {
            if parsed.hour_mod_12().is_none() {
                parsed.set_hour(0).ok()?;
            }
            let _ = parsed.set_minute(0);
        }
        let offset = parsed.offset().unwrap_or(0);
        let local = parsed.to_naive_datetime_with_offset(offset).ok()?;
        local.checked_sub_signed(TimeDelta::seconds(offset.into()))
    };
    let time = if row.has(1) {
        (1..).take_while(|at| row.has(*at)).find_map(in_format)
    } else {
        string_to_datetime(&chrono::Utc, text)
            .ok()
            .map(|time| time.naive_utc())
    };
    time.map(KernelValue::Time)
        .ok_or_else(|| bad(format_args!("`{text}` cannot be read as a time")))
}

/// The start of the stride that a time is in. Strides are counted from a third argument, or 1970.
fn bin(row: &KernelRow<'_>) -> Result<KernelValue> {
    let origin = if row.has(2) {
        row.time(2)
    } else {
        NaiveDateTime::default()
    };
    let at = row.time(1);
    match parts(row.interval(0)) {
        (0, days @ 0..100_000_000, rest @ 0..) if days + rest > 0 => {
            let into = (micros(at) - micros(origin)).rem_euclid(days * DAY + rest);
            time(from_micros(micros(at) - into))
        }
        (length @ 1.., 0, 0) => {
            let start = |count: i64| shift(origin, pack((count * length, 0, 0))?);
            let count = (months(at) - months(origin)).div_euclid(length);
            time(
                start(count)
                    .filter(|start| *start <= at)
                    .or_else(|| start(count - 1)),
            )
        }
        _ => Err(bad(
            "the stride of `date_bin` must be positive, and either months or shorter units",
        )),
    }
}

fn part(unit: &str, time: NaiveDateTime) -> i64 {
    let micros = time.second() * 1_000_000 + time.nanosecond() / 1000;
    match unit {
        "year" => return time.year().into(),
        "isoyear" => return time.iso_week().year().into(),
        "quarter" => time.quarter(),
        "month" => time.month(),
        "week" => time.iso_week().week(),
        "day" => time.day(),
        "dow" => time.weekday().num_days_from_sunday(),
        "isodow" => time.weekday().number_from_monday(),
        "doy" => time.ordinal(),
        "hour" => time.hour(),
        "minute" => time.minute(),
        "second" => time.second(),
        "millisecond" => micros / 1000,
        _ => micros,
    }
    .into()
}

fn truncate(unit: &str, time: NaiveDateTime) -> Option<NaiveDateTime> {
    match step(unit) {
        (0, days, length) => {
            // Weeks start on a Monday, and 1970 did on a Thursday.
            let since_monday = micros(time) + 3 * DAY;
            from_micros(micros(time) - since_monday.rem_euclid(days * DAY + length))
        }
        (length, ..) => {
            let month = time.month() - time.month0() % u32::try_from(length).ok()?;
            NaiveDate::from_ymd_opt(time.year(), month, 1).map(Into::into)
        }
    }
}

/// How often the unit begins anew from one time to the other. DuckDB counts weeks as whole runs of
/// seven days.
fn boundaries(unit: &str, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
    match step(unit) {
        (0, 0, length) => micros(to).div_euclid(length) - micros(from).div_euclid(length),
        (0, days, _) => (micros(to).div_euclid(DAY) - micros(from).div_euclid(DAY)) / days,
        (length, ..) => months(to).div_euclid(length) - months(from).div_euclid(length),
    }
}

fn whole_units(unit: &str, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
    match step(unit) {
        (0, days, length) => (micros(to) - micros(from)) / (days * DAY + length),
        (length, ..) => {
            // As Java does it: a day that is not yet whole is dropped, and then a month that is
            // not.
            let last = match (to.date().cmp(&from.date()), to.time().cmp(&from.time())) {
                (std::cmp::Ordering::Greater, std::cmp::Ordering::Less) => to - TimeDelta::days(1),
                (std::cmp::Ordering::Less, std::cmp::Ordering::Greater) => to + TimeDelta::days(1),
                _ => to,
            };
            let packed = |time: NaiveDateTime| months(time) * 32 + i64::from(time.day());
            (packed(last) - packed(from)) / 32 / length
        }
    }
}

#[expect(clippy::cast_precision_loss, reason = "the numbers are small")]
fn months_between(end: NaiveDateTime, start: NaiveDateTime) -> f64 {
    let whole = (months(end) - months(start)) as f64;
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    if end.day() == start.day() || (is_last(end) && is_last(start)) {
        return whole;
    }
    let seconds =
        |time: NaiveDateTime| f64::from(time.day() * 86_400 + time.num_seconds_from_midnight());
    ((whole + (seconds(end) - seconds(start)) / (31.0 * 86_400.0)) * 1e8 + 0.5).floor() / 1e8
}

/// A timestamp from a year, a month and a day, and perhaps an hour, a minute and microseconds.
fn make(row: &KernelRow<'_>) -> Result<KernelValue> {
    let made = || {
        let number = |argument| u32::try_from(row.int(argument)).ok();
        let date = NaiveDate::from_ymd_opt(row.int(0).try_into().ok()?, number(1)?, number(2)?)?;
        date.and_hms_micro_opt(
            number(3)?,
            number(4)?,
            number(5)? / 1_000_000,
            number(5)? % 1_000_000,
        )
    };
    time(made())
}

fn read(dialect: Dialect, row: &KernelRow<'_>) -> Result<KernelValue> {
    let time = formats::read(dialect, row.text(0), row.text(1));
    time.map(KernelValue::Time).ok_or_else(|| {
        bad(format_args!(
            "`{}` is not a time in the given format",
            row.text(0)
        ))
    })
}
