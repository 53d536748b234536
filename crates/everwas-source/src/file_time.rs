//! The time in a file's path.

use std::collections::HashSet;
use std::ops::Range;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use everwas_core::error::{Error, Result};
use everwas_rules::time::scan::{Scanner, clock_micros, epoch_days};
use everwas_rules::time::{DAY, SECOND, Time};
use percent_encoding::percent_decode_str;

use crate::file_name::{folder_columns, folder_value};
use crate::settings::SourceSettings;

const YEARS: Range<u32> = 1900..2200;

/// A time as a path spells it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Stamp {
    /// The start of its day, in microseconds.
    day: i64,
    clock: Option<i64>,
    offset: Option<i64>,
    counter: Option<Counter>,
}

/// The last digits of a time, where they could also number the parts of one export.
#[derive(Clone, Copy, PartialEq)]
struct Counter {
    value: u32,
    /// The time of day without them.
    after: i64,
    /// Whether they are doubtful even with no file of the next number beside them.
    is_likely: bool,
}

impl SourceSettings {
    /// The `_file_time` of the file at this path within the source.
    pub(crate) fn file_time(&self, path: &str) -> Option<Time> {
        let stamp = self.stamp(path)?;
        let clock = Time::from_micros(stamp.day + stamp.clock.unwrap_or(0));
        Some(match (stamp.offset, self.zone()) {
            (None, Some(zone)) => clock.from_clock_in(zone),
            (offset, _) => clock.plus_micros(-offset.unwrap_or(0)),
        })
    }

    fn stamp(&self, path: &str) -> Option<Stamp> {
        let Some(format) = &self.file_time_format else {
            return find(path);
        };
        let pieces: Vec<_> = format.0.split('*').collect();
        let mut tails = path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]);
        let read = |text| by_format(Parsed::new(), text, &pieces);
        tails.find_map(read).or_else(|| read(path))
    }

    /// Fails if the time of one of the `new` files may as well be the number of a part. The parts
    /// of one export would each be a batch, and each would close the keys of the others.
    pub(crate) fn refuse_part_numbers(&self, new: &[&str], all: &[&str]) -> Result<()> {
        let numbered = |path: &str| {
            let stamp = self.stamp(path)?;
            let counter = stamp.counter?;
            let rest: String = path.chars().filter(|c| !c.is_ascii_digit()).collect();
            Some(((rest, stamp.day + counter.after), counter))
        };
        let known: HashSet<_> = all
            .iter()
            .filter_map(|path| numbered(path))
            .map(|(series, counter)| (series, counter.value))
            .collect();
        for path in new {
            let Some((series, counter)) = numbered(path) else {
                continue;
            };
            let is_there = |value| known.contains(&(series.clone(), value));
            let neighbours = [counter.value.wrapping_sub(1), counter.value + 1];
            if counter.is_likely || neighbours.into_iter().any(is_there) {
                return Err(Error::input(format!(
                    "the last digits of the time in `{path}` may as well be the number of a part"
                ))
                .with_hint(
                    "set the source's `file_time_format` to say which digits are the time: for \
                     `a_20240301_0001.csv`, \"*_%Y%m%d_*\" if they number parts, or \
                     \"*_%Y%m%d_%H%M*\" if they are the time of day",
                )
                .mended_by(r#"file_time_format = "*%Y%m%d*"  # or with the time of day"#));
            }
        }
        Ok(())
    }
}

/// Reads all of `text` by the `pieces` of a format, between which any text may stand.
fn by_format(mut parsed: Parsed, text: &str, pieces: &[&str]) -> Option<Stamp> {
    let (piece, later) = pieces.split_first()?;
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(piece)).ok()?;
    if later.is_empty() {
        return rest.is_empty().then(|| from_fields(parsed))?;
    }
    let is_digit = |at: usize| rest.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    (0..=rest.len())
        .filter(|at| *at == 0 || !(is_digit(at - 1) && is_digit(*at)))
        .find_map(|at| by_format(parsed.clone(), rest.get(at..)?, later))
}

fn from_fields(mut parsed: Parsed) -> Option<Stamp> {
    if let Some(seconds) = parsed.timestamp() {
        return Some(Stamp {
            clock: Some(seconds.checked_mul(SECOND)?),
            offset: Some(0),
            ..Stamp::default()
        });
    }
    // A field that the format lacks gets its least value. Setting one that it has fails.
    if parsed.to_naive_date().is_err() {
        let _ = (parsed.set_month(1), parsed.set_day(1));
    }
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour(0).ok()?;
    }
    let _ = parsed.set_minute(0);
    let time = parsed.to_naive_datetime_with_offset(0).ok()?;
    let year = u32::try_from(chrono::Datelike::year(&time)).ok()?;
    YEARS.contains(&year).then(|| Stamp {
        clock: Some(time.and_utc().timestamp_micros()),
        offset: parsed.offset().map(|seconds| i64::from(seconds) * SECOND),
        ..Stamp::default()
    })
}

/// The time in a file's name, or else in the nearest of its folders that has one. Folders such as
/// `month=03` and `hour=07` give what that lacks.
///
/// A name with two dates has none, since nothing says which is meant.
fn find(path: &str) -> Option<Stamp> {
    let field = |name| folder_value(path, name)?.parse().ok();
    let mut in_names = path.rsplit('/').map(|name| {
        let name: Vec<_> = percent_decode_str(name).collect();
        let is_start = |at: &usize| *at == 0 || !name[at - 1].is_ascii_digit();
        let stamps = (0..name.len()).filter(is_start);
        stamps.filter_map(|at| stamp_at(&name, at)).collect()
    });
    let mut stamp = match in_names.find(|stamps: &Vec<_>| !stamps.is_empty()) {
        Some(stamps) if stamps.iter().any(|stamp| *stamp != stamps[0]) => return None,
        Some(stamps) => stamps[0],
        None => Stamp {
            day: i64::from(epoch_days(field("year")?, field("month")?, field("day")?)?) * DAY,
            ..Stamp::default()
        },
    };
    if let (None, Some(hour)) = (stamp.clock, field("hour")) {
        stamp.clock = clock_micros(hour, field("minute").unwrap_or(0), 0);
    }
    Some(stamp)
}

/// The names of the `k=v` folders on a path that give its time.
pub(crate) fn folder_fields(path: &str) -> Vec<String> {
    let Some(stamp) = find(path) else {
        return Vec::new();
    };
    let gives_time = |(name, value): &(String, Option<String>)| {
        ["year", "month", "day", "hour", "minute"].contains(&name.to_lowercase().as_str())
            || value
                .as_deref()
                .and_then(find)
                .is_some_and(|own| own.day == stamp.day)
    };
    let folders = folder_columns(path).filter(gives_time);
    folders.map(|(name, _)| name).collect()
}

/// The time that starts at `at`: `YYYYMMDD`, with or without marks, then perhaps a time of day.
fn stamp_at(name: &[u8], at: usize) -> Option<Stamp> {
    let mut text = Scanner::new(&name[at..]);
    let year = text.number(4, 4).filter(|year| YEARS.contains(year))?;
    let mark = text.mark(b"-_.");
    let month = text.number(2, 2)?;
    let day = next_field(&mut text, mark)?;
    let day = i64::from(epoch_days(year, month, day)?) * DAY;
    // Eight digits of a UUID or a hash can look like a date.
    let in_hex = at > 0
        && name[at - 1].is_ascii_hexdigit()
        && text.rest().first().is_some_and(u8::is_ascii_hexdigit);
    let start = name[at..].get(..36);
    if in_hex || start.is_some_and(|start| uuid::Uuid::try_parse_ascii(start).is_ok()) {
        return None;
    }
    let time = if text.is_at_digit() {
        clock(text, false)?
    } else if text.literal(" at ") || text.mark(b"Tt").is_some() {
        clock(text, false).unwrap_or_default()
    } else if text.mark(b" _-.").is_some() {
        clock(text, true).unwrap_or_default()
    } else {
        Stamp::default()
    };
    Some(Stamp { day, ..time })
}

/// `HHMM` or `HHMMSS`, with or without marks, then perhaps a fraction, `AM` or `PM`, and an offset.
/// `stands_apart` says that it is set off from the date as the number of a part would be.
fn clock(mut text: Scanner<'_>, stands_apart: bool) -> Option<Stamp> {
    let digits = { text }.run(usize::MAX, u8::is_ascii_digit).len();
    // `630PM` has an hour of one digit.
    let mut hour = text.number(1, if digits == 3 { 1 } else { 2 })?;
    let mut ahead = text;
    let mark = ahead.mark(b":-_.h");
    let minute = ahead.number(2, 2);
    let mut stamp = Stamp::default();
    let mut seconds = 0;
    if let Some(minute) = minute {
        text = ahead;
        let mut value = minute;
        // What follows the minutes may be no seconds but the rest of the name.
        if let Some(second @ ..60) = next_field(&mut ahead, mark) {
            text = ahead;
            value = minute * 100 + second;
            let after = clock_micros(hour, minute, second)?;
            seconds = i64::from(second) * SECOND + fraction(&mut text, after, &mut stamp.counter);
        }
        if stands_apart && mark.is_none() && hour == 0 && stamp.counter.is_none() {
            stamp.counter = Some(Counter {
                value,
                after: 0,
                is_likely: (1..5).contains(&value),
            });
        }
    }
    match half_of_day(&mut text) {
        Some(is_pm) if (1..=12).contains(&hour) => hour = hour % 12 + u32::from(is_pm) * 12,
        // `7h30`, and `T07`.
        _ if mark == Some(b'h') && minute.is_some() => {}
        _ if digits == 2 && minute.is_none() && !stands_apart => {}
        _ if minute.is_none() || matches!(digits, 1 | 3) || text.is_at_digit() => return None,
        _ => {}
    }
    stamp.clock = Some(clock_micros(hour, minute.unwrap_or(0), 0)? + seconds);
    // `_0600-0700` is a span of time.
    let is_span = stands_apart && digits == 4 && text.rest().starts_with(b"-");
    stamp.offset = offset(text, mark).filter(|_| !is_span);
    Some(stamp)
}

/// Takes the digits after the seconds, with or without a point, and gives them in microseconds.
fn fraction(text: &mut Scanner<'_>, after: i64, counter: &mut Option<Counter>) -> i64 {
    let mut ahead = *text;
    let has_point = ahead.literal(".");
    let digits = { ahead }.run(usize::MAX, u8::is_ascii_digit).len();
    let Some(value) = { ahead }.number(1, 9) else {
        return 0;
    };
    // Clocks give milliseconds, microseconds, the ticks of .NET or nanoseconds.
    let is_likely = !has_point && !matches!(digits, 3 | 6 | 7 | 9);
    *counter = Some(Counter {
        value,
        after,
        is_likely,
    });
    let fraction = ahead.fraction(usize::MAX).unwrap_or_default();
    *text = ahead;
    fraction.micros.into()
}

/// Takes `AM` or `PM`, and says whether it was `PM`.
fn half_of_day(text: &mut Scanner<'_>) -> Option<bool> {
    let mut ahead = *text;
    if !ahead.literal("\u{202f}") {
        ahead.mark(b" _-.");
    }
    let mut word = ahead.run(3, u8::is_ascii_alphabetic).to_ascii_lowercase();
    if word.len() == 1 && ahead.literal(".") {
        word.extend(ahead.run(2, u8::is_ascii_alphabetic).to_ascii_lowercase());
    }
    let is_pm = word == b"pm";
    if !is_pm && word != b"am" {
        return None;
    }
    *text = ahead;
    Some(is_pm)
}

/// The offset from UTC that `text` starts with. Its `:` may have been replaced to suit a file
/// system, as that of the clock was by `mark`.
fn offset(mut text: Scanner<'_>, mark: Option<u8>) -> Option<i64> {
    let mut word = text;
    word.mark(b" _-");
    let word = word.run(4, u8::is_ascii_alphabetic);
    if word == b"Z" || word == b"UTC" || word == b"GMT" {
        text.mark(b" _-");
        text.run(3, u8::is_ascii_alphabetic);
        let mut short = text;
        if let (Some(sign), Some(hours)) = (short.mark(b"+-"), short.whole_number(1, 1)) {
            let size = clock_micros(hours, 0, 0)?;
            return Some(if sign == b'-' { -size } else { size });
        }
        return offset(text, mark).or(Some(0));
    }
    let is_behind = text.mark(b"+-")? == b'-';
    let hours = text.number(2, 2)?;
    text.mark(b":-_.");
    let minutes = text.whole_number(2, 2);
    // After a `-`, the number of a part is likelier than any but a real zone's offset.
    let is_real = match minutes {
        Some(minutes) => {
            hours <= 12 && (minutes == 0 || (matches!(hours, 2 | 3 | 9) && minutes == 30))
        }
        None => hours <= 12 && mark == Some(b':') && !text.is_at_digit(),
    };
    let size = clock_micros(hours, minutes.unwrap_or(0), 0)?;
    match (is_behind, is_real) {
        (false, _) => Some(size),
        (true, true) => Some(-size),
        (true, false) => None,
    }
}

/// Two digits, after the same mark that came between the first two fields, if any did.
fn next_field(text: &mut Scanner<'_>, mark: Option<u8>) -> Option<u32> {
    if let Some(mark) = mark {
        text.mark(&[mark])?;
    }
    text.number(2, 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_times(settings: &str, times: &[(&str, &str)]) {
        let settings: SourceSettings = toml::from_str(settings).unwrap();
        for (path, time) in times {
            assert_eq!(settings.file_time(path), time.parse().ok(), "{path}");
        }
    }

    #[test]
    fn finds_the_time_in_a_name() {
        let uuid = "day=2024-03-01/part-0-20190101-1c2d-4e5f-8a9b-0c1d2e3f4a5b.parquet";
        let times = [
            ("2024-03-01.csv", "2024-03-01"),
            ("menu_20240301.csv", "2024-03-01"),
            ("menu20240301.csv", "2024-03-01"),
            ("2024-03-01T063000.csv", "2024-03-01 06:30:00"),
            ("a_2024_03_01_06-30.csv.gz", "2024-03-01 06:30:00"),
            ("20240301063005.csv", "2024-03-01 06:30:05"),
            ("2024-03-01T06:30:05.25+0100.csv", "2024-03-01 05:30:05.25"),
            ("20240301-063005123.csv", "2024-03-01 06:30:05.123"),
            ("2024-03-01_06-30PM.csv", "2024-03-01 18:30:00"),
            ("2024-03-01 at 6.30.05 pm.csv", "2024-03-01 18:30:05"),
            ("2024-03-01_1205AM.csv", "2024-03-01 00:05:00"),
            ("2024-03-01_630PM.csv", "2024-03-01 18:30:00"),
            ("2024-03-01 06.30.00 p.m..csv", "2024-03-01 18:30:00"),
            ("2024-03-01T07.csv", "2024-03-01 07:00:00"),
            ("2024-03-01_7h30.csv", "2024-03-01 07:30:00"),
            ("2024-03-01_0600-0700.csv", "2024-03-01 06:00:00"),
            ("2024-03-01T06:30:00 GMT+2.csv", "2024-03-01 04:30:00"),
            ("2024-03-01_6PM.csv", "2024-03-01 18:00:00"),
            ("2024-03-01_0630_americas.csv", "2024-03-01 06:30:00"),
            ("2024-03-01T063000-0500.csv", "2024-03-01 11:30:00"),
            ("2024-03-01T06:30:00-05.csv", "2024-03-01 11:30:00"),
            ("2024-03-01T06_30_00-03_30.csv", "2024-03-01 10:00:00"),
            ("2024-03-01T063000-0001.csv", "2024-03-01 06:30:00"),
            ("2024-03-01T063000-02.csv", "2024-03-01 06:30:00"),
            ("2024-03-01_2.csv", "2024-03-01"),
            ("2024-03-01_12.csv", "2024-03-01"),
            ("2024-03-01_001.csv", "2024-03-01"),
            ("2024-03-01_00001.csv", "2024-03-01"),
            ("day=2024-03-01/part-0.parquet", "2024-03-01"),
            ("day=2024-03-01/hour=07/a.csv", "2024-03-01 07:00:00"),
            ("year=2024/month=3/day=1/hour=7/a.csv", "2024-03-01 07:00"),
            (uuid, "2024-03-01"),
            ("menu.csv", ""),
            ("2024-13-01.csv", ""),
            ("120240301.csv", ""),
            ("202403011.csv", ""),
            ("2024-03-01_2024-03-07.csv", ""),
        ];
        assert_times("", &times);
    }

    #[test]
    fn a_zone_holds_only_where_there_is_no_offset() {
        let times = [
            ("2024-03-01.csv", "2024-02-29 23:00"),
            ("2024-07-01T1200.csv", "2024-07-01 10:00"),
            ("2024-07-01T1200Z.csv", "2024-07-01 12:00"),
            ("2024-07-01T1200+0100.csv", "2024-07-01 11:00"),
            ("2024-03-31T0230.csv", "2024-03-31 01:30"),
            ("2024-10-27T0230.csv", "2024-10-27 00:30"),
        ];
        assert_times("time_zone = 'Europe/Berlin'", &times);
    }

    #[test]
    fn a_format_says_which_digits_are_the_time() {
        for (format, path, time) in [
            (
                "*_%d.%m.%Y_%H.csv",
                "x/a_b_02.03.2024_07.csv",
                "2024-03-02 07:00",
            ),
            ("*%d.%m.%Y*", "a32.03.2024.csv", ""),
            ("*%Y-%m*", "sales-2024-03.csv", "2024-03-01"),
            ("%Y/%m/%d/*", "eu/2024/03/02/a.csv", "2024-03-02"),
            ("*_%Y%m%d_*", "a_20240301_0001.csv", "2024-03-01"),
            ("*_to_%F.csv", "2024-03-01_to_2024-03-07.csv", "2024-03-07"),
            (
                "*%b %d, %Y %I%p*",
                "a Mar 2, 2024 6PM.csv",
                "2024-03-02 18:00",
            ),
            ("%s.json", "1709251200.json", "2024-03-01"),
            ("%Y%m%d.csv", "20240301_a.csv", ""),
        ] {
            assert_times(&format!("file_time_format = '{format}'"), &[(path, time)]);
        }
    }

    #[test]
    fn what_may_be_the_number_of_a_part_is_refused() {
        let is_refused = |names: &[&str]| {
            let settings = SourceSettings::default();
            settings.refuse_part_numbers(names, names).is_err()
        };
        for names in [
            &["a_20240301_0001.csv"][..],
            &["a_20240301_000002.csv"],
            &["a_20240301_0011.csv", "a_20240301_0012.csv"],
            &["20240301T0600001.csv"],
            &["20240301T060000.1.csv", "20240301T060000.2.csv"],
            &["20240301-060000001.csv", "20240301-060000002.csv"],
        ] {
            assert!(is_refused(names), "{names:?}");
        }
        for names in [
            &["a_20240301_0000.csv", "a_20240301_0030.csv"][..],
            &["a_20240301_0005.csv", "a_20240302_0006.csv"],
            &["a_20240301_1001.csv", "a_20240301_1002.csv"],
            &["a_20240301T0001.csv", "a_20240301_00-02.csv"],
            &["20240301-060000001.csv", "20240301-060100002.csv"],
        ] {
            assert!(!is_refused(names), "{names:?}");
        }
    }
}
