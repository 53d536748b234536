//! What a file's path says: its time and its `k=v` columns.

use everwas_rules::names;
use everwas_rules::time::scan::{Scanner, clock_micros, epoch_days};
use everwas_rules::time::{DAY, SECOND, Time};
use percent_encoding::percent_decode_str;

/// The column that holds a file's path within its source.
pub const FILE_NAME: &str = "_file_name";

/// The column that holds the time in a file's name.
pub const FILE_TIME: &str = "_file_time";

/// The columns that the `k=v` folders of a relative path give.
pub(crate) fn folder_columns(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let decode = |text: &str| {
        percent_decode_str(text)
            .decode_utf8()
            .map_or_else(|_| text.to_owned(), String::from)
    };
    folders
        .split('/')
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, _)| !key.is_empty())
        .map(move |(key, value)| match value {
            "" | "__HIVE_DEFAULT_PARTITION__" => (decode(key), None),
            value => (decode(key), Some(decode(value))),
        })
}

/// The value that the innermost `k=v` folder of this name gives a column, unless that is NULL.
pub(crate) fn folder_value(path: &str, column: &str) -> Option<String> {
    let (_, value) = folder_columns(path)
        .filter(|(key, _)| names::same(key, column))
        .last()?;
    value
}

/// The time in a file's name, or else in the nearest of its folders that has one.
///
/// A name with two dates has none, since nothing says which is meant.
pub(crate) fn file_time(path: &str) -> Option<Time> {
    for name in path.rsplit('/') {
        let name = percent_decode_str(name).collect::<Vec<_>>();
        let is_start = |at: &usize| *at == 0 || !name[at - 1].is_ascii_digit();
        let times: Vec<_> = (0..name.len())
            .filter(is_start)
            .filter_map(|at| time_at(&name, at))
            .collect();
        if let Some(first) = times.first() {
            return times.iter().all(|time| time == first).then_some(*first);
        }
    }
    None
}

/// The time that starts at `at`: `YYYYMMDD`, with or without marks, then perhaps a time of day.
fn time_at(name: &[u8], at: usize) -> Option<Time> {
    let mut text = Scanner::new(&name[at..]);
    let year = text
        .number(4, 4)
        .filter(|year| (1900..2200).contains(year))?;
    let mark = text.mark(b"-_.");
    let month = text.number(2, 2)?;
    let day = next_field(&mut text, mark)?;
    let day = i64::from(epoch_days(year, month, day)?);
    // Eight digits of a UUID or a hash can look like a date.
    let in_hex = at > 0
        && name[at - 1].is_ascii_hexdigit()
        && text.rest().first().is_some_and(u8::is_ascii_hexdigit);
    if in_hex || is_uuid_start(&name[at..]) {
        return None;
    }
    let clock = if text.is_at_digit() {
        clock(text)?
    } else if text.mark(b"Tt _-.").is_some() {
        clock(text).unwrap_or(0)
    } else {
        0
    };
    Some(Time::from_micros(day * DAY + clock))
}

fn is_uuid_start(text: &[u8]) -> bool {
    text.get(..36)
        .is_some_and(|text| uuid::Uuid::try_parse_ascii(text).is_ok())
}

/// `HHMM` or `HHMMSS`, with or without marks, then perhaps a fraction and an offset. In
/// microseconds.
fn clock(mut text: Scanner<'_>) -> Option<i64> {
    let hour = text.number(2, 2)?;
    let mark = text.mark(b":-_.");
    let minute = text.number(2, 2)?;
    let mut micros = clock_micros(hour, minute, 0)?;
    // What follows the minutes may be no seconds but the rest of the name.
    let mut ahead = text;
    if let Some(second) = next_field(&mut ahead, mark)
        && second < 60
    {
        text = ahead;
        micros += i64::from(second) * SECOND;
        if text.literal(".") {
            micros += i64::from(text.fraction(usize::MAX).unwrap_or_default().micros);
        }
    }
    if text.is_at_digit() {
        return None;
    }
    // Only `+`: after a `-` come sequence numbers far more often than offsets. An offset is read as
    // a clock time, since its `:` too may have been replaced to suit a file system.
    if text.literal("+") {
        micros -= clock(text).unwrap_or(0);
    }
    Some(micros)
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

    #[test]
    fn finds_the_time_in_a_name() {
        for (path, time) in [
            ("2024-03-01.csv", "2024-03-01"),
            ("menu_20240301.csv", "2024-03-01"),
            ("menu20240301.csv", "2024-03-01"),
            ("2024-03-01T063000.csv", "2024-03-01 06:30:00"),
            ("a_2024_03_01_06-30.csv.gz", "2024-03-01 06:30:00"),
            ("20240301063005.csv", "2024-03-01 06:30:05"),
            ("2024-03-01T06:30:05.25+0100.csv", "2024-03-01 05:30:05.25"),
            ("2024-03-01_2.csv", "2024-03-01"),
            ("day=2024-03-01/part-0.parquet", "2024-03-01"),
            (
                "day=2024-03-01/part-0-20190101-1c2d-4e5f-8a9b-0c1d2e3f4a5b.parquet",
                "2024-03-01",
            ),
        ] {
            assert_eq!(file_time(path), Some(time.parse().unwrap()), "{path}");
        }
        for path in [
            "menu.csv",
            "2024-13-01.csv",
            "120240301.csv",
            "202403011.csv",
            "2024-03-01_2024-03-07.csv",
        ] {
            assert_eq!(file_time(path), None, "{path}");
        }
    }

    #[test]
    fn folders_give_columns() {
        let columns: Vec<_> =
            folder_columns("city=S%C3%A3o Paulo/x/n=__HIVE_DEFAULT_PARTITION__/a=b.csv").collect();
        assert_eq!(
            columns,
            [
                ("city".into(), Some("São Paulo".into())),
                ("n".into(), None)
            ]
        );
    }
}
