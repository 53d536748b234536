//! Reading numbers, booleans and times from text, as the dialects' casts do.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use chrono::{NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use everwas_core::error::{Error, Result};
use everwas_rules::booleans::BooleanWords;
use everwas_rules::decimal::DecimalDigits;
use everwas_rules::dialect::Dialect;
use everwas_rules::time::scan::{OffsetSyntax, Scanner};

/// The number times ten to the power of `scale`, rounded with halves away from zero.
pub(super) fn scaled(text: &str, scale: i8) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    if (whole.is_empty() && fraction.is_empty()) || !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let number = DecimalDigits {
        is_negative: mantissa.starts_with('-'),
        whole: whole.as_bytes(),
        is_grouped: false,
        fraction: fraction.as_bytes(),
        exponent: exponent.parse::<i16>().ok()?.into(),
    };
    number.scaled(scale.into()).map(|(value, _)| value)
}

/// The text of a number, without the spaces around it and the `_` that DuckDB allows between
/// digits.
pub(super) fn bare(dialect: Dialect, text: &str) -> std::borrow::Cow<'_, str> {
    let is_between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    if dialect == Dialect::DuckDb
        && text.contains('_')
        && text.match_indices('_').all(is_between_digits)
    {
        return text.trim_ascii().replace('_', "").into();
    }
    text.trim_ascii().into()
}

/// Spark takes only plain digits. DuckDB also takes `0x1f` and `0b101`, and rounds `1.5`.
pub(super) fn integer(dialect: Dialect, text: &str) -> Option<i128> {
    let text = bare(dialect, text);
    match text.split_at_checked(2) {
        _ if dialect == Dialect::Spark => text.parse().ok(),
        Some(("0x" | "0X", digits)) => i128::from_str_radix(digits, 16).ok(),
        Some(("0b" | "0B", digits)) => i128::from_str_radix(digits, 2).ok(),
        _ => scaled(&text, 0),
    }
}

/// Spark also takes Java's suffixes, as in `1.5d`.
pub(super) fn float<T: std::str::FromStr>(dialect: Dialect, text: &str) -> Option<T> {
    let text = bare(dialect, text);
    let suffixed = text
        .strip_suffix(['d', 'D', 'f', 'F'])
        .filter(|_| dialect == Dialect::Spark);
    text.parse().ok().or_else(|| suffixed?.parse().ok())
}

/// Only Spark allows white space around the word.
pub(super) fn boolean(dialect: Dialect, text: &str) -> Option<bool> {
    let word = if dialect == Dialect::Spark {
        text.trim_ascii()
    } else {
        text
    };
    BooleanWords::Sql.parse(word)
}

/// The date that starts the text. Spark takes a year or a month for its first day.
fn day(dialect: Dialect, text: &mut Scanner<'_>) -> Option<NaiveDate> {
    let is_spark = dialect == Dialect::Spark;
    let year = text.number(if is_spark { 4 } else { 1 }, 6)?;
    let marks: &[u8] = if is_spark { b"-" } else { b"-/ \\" };
    // The mark after the year must also follow the month.
    let mark = text.clone().mark(marks);
    let mut next_field = || {
        if is_spark && text.is_done() {
            return Some(1);
        }
        text.mark(&[mark?])?;
        text.number(1, 2)
    };
    let month = next_field()?;
    let day = next_field()?;
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)
}

/// Spark ignores whatever follows the date and a space or a `T`. DuckDB wants a valid time there.
pub(super) fn date(dialect: Dialect, text: &str) -> Option<NaiveDateTime> {
    if dialect == Dialect::DuckDb {
        return timestamp(dialect, text, true);
    }
    let mut text = Scanner::new(text.trim_ascii().as_bytes());
    let date = day(dialect, &mut text)?;
    (text.is_done() || text.mark(b" T").is_some()).then_some(date.into())
}

/// Fails at a time that DuckDB or Spark may read but everwas does not. `TRY_CAST` must not make
/// NULL of it.
pub(super) fn check_known(dialect: Dialect, text: &str, to: &DataType) -> Result<()> {
    let text = text.trim_ascii();
    let is_unknown = if dialect == Dialect::DuckDb {
        ["infinity", "inf", "epoch"]
            .iter()
            .any(|word| text.trim_start_matches('-').eq_ignore_ascii_case(word))
    } else {
        let reads = |text: &str| timestamp(dialect, text, false).is_some();
        let has_zone = |(time, _): (&str, &str)| time.contains(':') && !reads(text) && reads(time);
        *to != DataType::Date32
            && (text.get(1..3).is_some_and(|start| start.contains(':'))
                || text.rsplit_once(' ').is_some_and(has_zone))
    };
    if is_unknown {
        return Err(Error::input(format!("`{text}` is not supported as a time"))
            .with_hint("give a date, and any zone as an offset such as `+02:00`"));
    }
    Ok(())
}

/// A date, perhaps with a time of day and a zone, in UTC. With `is_local`, a zone or an offset in
/// the text is checked but not applied.
pub(super) fn timestamp(dialect: Dialect, text: &str, is_local: bool) -> Option<NaiveDateTime> {
    let mut text = Scanner::new(text.trim_ascii().as_bytes());
    let date = day(dialect, &mut text)?;
    if text.is_done() {
        return Some(date.into());
    }
    text.mark(b" T")?;
    text.spaces();
    let local = time_on(date, dialect, &mut text)?;

    let follows_space = text.literal(" ");
    text.spaces();
    let utc = match str::from_utf8(text.rest()).ok()? {
        "" | "Z" => local,
        zone if zone.starts_with(['+', '-']) => {
            let offset = text.offset(OffsetSyntax::Lenient)?;
            if !text.is_done() {
                return None;
            }
            local.checked_sub_signed(TimeDelta::microseconds(offset))?
        }
        // DuckDB takes any one word for a zone that it need not apply.
        zone if is_local && dialect == Dialect::DuckDb && !zone.contains(' ') && follows_space => {
            local
        }
        zone => {
            let zone: Tz = zone.parse().ok()?;
            zone.from_local_datetime(&local).earliest()?.naive_utc()
        }
    };
    Some(if is_local { local } else { utc })
}

/// The time of day that starts the text, on `date`. Spark takes an hour alone, and DuckDB takes
/// `24:00` for the next midnight.
fn time_on(date: NaiveDate, dialect: Dialect, text: &mut Scanner<'_>) -> Option<NaiveDateTime> {
    let hour = text.number(1, 2)?;
    let minute = if text.literal(":") {
        text.number(1, 2)?
    } else if dialect == Dialect::Spark {
        0
    } else {
        return None;
    };
    let second = if text.literal(":") {
        text.number(1, 2)?
    } else {
        0
    };
    let micros = if text.literal(".") {
        text.fraction(usize::MAX).unwrap_or_default().micros
    } else {
        0
    };
    if dialect == Dialect::DuckDb && hour == 24 && minute + second + micros == 0 {
        return date.succ_opt().map(NaiveDateTime::from);
    }
    date.and_hms_micro_opt(hour, minute, second, micros)
}
