//! What a file's path says: its format, its time and its `k=v` columns.

use chrono::NaiveDate;
use everwas_rules::time::{DAY, Time};
use percent_encoding::percent_decode_str;

use crate::settings::Format;

/// The name without its data and compression extensions, and the format that they stand for.
pub(crate) fn split_format(name: &str) -> Option<(&str, Format)> {
    let (stem, extension) = name.rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "csv" | "tsv" | "tab" => Some((stem, Format::Csv)),
        "json" | "jsonl" | "ndjson" => Some((stem, Format::Json)),
        "parquet" => Some((stem, Format::Parquet)),
        "xlsx" | "xlsm" => Some((stem, Format::Xlsx)),
        "gz" | "zst" => {
            split_format(stem).filter(|(_, format)| matches!(format, Format::Csv | Format::Json))
        }
        _ => None,
    }
}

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
        .map(move |(key, value)| {
            (
                decode(key),
                (!matches!(value, "" | "__HIVE_DEFAULT_PARTITION__")).then(|| decode(value)),
            )
        })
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

fn time_at(name: &[u8], at: usize) -> Option<Time> {
    let mut rest = &name[at..];
    let year = digits(&mut rest, 4).filter(|year| (1900..2200).contains(year))?;
    let mark = rest.first().copied().filter(|mark| b"-_.".contains(mark));
    let mut part = || skip(&mut rest, mark).and_then(|()| digits(&mut rest, 2));
    let month = part()?;
    let day = part()?;
    let day =
        i64::from(NaiveDate::from_ymd_opt(i32::try_from(year).ok()?, month, day)?.to_epoch_days());
    let clock = match rest {
        [b'0'..=b'9', ..] => clock(rest)?,
        [b'T' | b't' | b' ' | b'_' | b'-' | b'.', after @ ..] => clock(after).unwrap_or(0),
        _ => 0,
    };
    // Eight digits of a UUID or a hash can look like a date.
    let in_hex = at > 0
        && name[at - 1].is_ascii_hexdigit()
        && rest.first().is_some_and(u8::is_ascii_hexdigit);
    (!in_hex && !is_uuid_start(&name[at..])).then(|| Time::from_micros(day * DAY + clock))
}

fn is_uuid_start(text: &[u8]) -> bool {
    text.get(..36)
        .is_some_and(|text| uuid::Uuid::try_parse_ascii(text).is_ok())
}

/// `HHMM` or `HHMMSS`, with or without marks, then perhaps a fraction and an offset. In
/// microseconds.
fn clock(mut rest: &[u8]) -> Option<i64> {
    let hour = digits(&mut rest, 2).filter(|hour| *hour < 24)?;
    let mark = rest.first().copied().filter(|mark| b":-_.".contains(mark));
    skip(&mut rest, mark)?;
    let minute = digits(&mut rest, 2).filter(|minute| *minute < 60)?;
    let mut micros = i64::from(hour * 60 + minute) * 60_000_000;
    let mut after = rest;
    if let Some(second) = skip(&mut after, mark)
        .and_then(|()| digits(&mut after, 2))
        .filter(|second| *second < 60)
    {
        micros += i64::from(second) * 1_000_000;
        rest = after;
        if let [b'.', fraction @ ..] = rest {
            let (fraction, after) = fraction.split_at(
                fraction
                    .iter()
                    .take_while(|byte| byte.is_ascii_digit())
                    .count(),
            );
            let places = [100_000, 10_000, 1000, 100, 10, 1];
            micros += fraction
                .iter()
                .zip(places)
                .map(|(digit, place)| i64::from(digit - b'0') * place)
                .sum::<i64>();
            rest = after;
        }
    }
    match rest {
        [b'0'..=b'9', ..] => None,
        // Only `+`: after a `-` come sequence numbers far more often than offsets.
        [b'+', offset @ ..] => Some(micros - clock(offset).unwrap_or(0)),
        _ => Some(micros),
    }
}

fn skip(rest: &mut &[u8], mark: Option<u8>) -> Option<()> {
    if let Some(mark) = mark {
        *rest = rest.strip_prefix(&[mark])?;
    }
    Some(())
}

fn digits(rest: &mut &[u8], count: usize) -> Option<u32> {
    let (head, tail) = rest
        .split_at_checked(count)
        .filter(|(head, _)| head.iter().all(u8::is_ascii_digit))?;
    *rest = tail;
    Some(
        head.iter()
            .fold(0, |number, digit| number * 10 + u32::from(digit - b'0')),
    )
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

    #[test]
    fn the_format_is_under_the_compression() {
        assert_eq!(split_format("a.b.CSV.gz"), Some(("a.b", Format::Csv)));
        assert_eq!(split_format("a.gz"), None);
    }
}
