//! Reading numbers, booleans and times from text, as the dialects' casts do.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use chrono::{NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use everwas_core::error::{Error, Result};
use everwas_rules::dialect::Dialect;

/// The text that is left to read.
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    fn digits(&mut self, most: usize) -> &'a str {
        let digits;
        (digits, self.0) = self.0.split_at(
            self.0
                .bytes()
                .take(most)
                .take_while(u8::is_ascii_digit)
                .count(),
        );
        digits
    }

    pub(super) fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        Some(self.digits(most))
            .filter(|digits| digits.len() >= least)?
            .parse()
            .ok()
    }

    /// The digits after a point, as microseconds.
    pub(super) fn fraction(&mut self, most: usize) -> Option<u32> {
        let digits = Some(self.digits(most)).filter(|digits| !digits.is_empty())?;
        format!("{digits:0<6.6}").parse().ok()
    }

    /// Skips `word`, in any letter case, if it is next.
    pub(super) fn word(&mut self, word: &str) -> bool {
        let rest = self
            .0
            .split_at_checked(word.len())
            .filter(|(next, _)| next.eq_ignore_ascii_case(word));
        rest.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// The seconds of `+02`, `-0530` or `+05:30`.
    pub(super) fn offset(&mut self) -> Option<i64> {
        let sign = if self.word("-") {
            -1
        } else {
            self.word("+").then_some(1)?
        };
        let hours = self.number(1, 2)?;
        let has_minutes = self.word(":") || self.0.starts_with(|c: char| c.is_ascii_digit());
        Some(
            sign * i64::from(
                hours * 3600
                    + if has_minutes {
                        self.number(1, 2)? * 60
                    } else {
                        0
                    },
            ),
        )
    }
}

/// The number times ten to the power of `scale`, rounded with halves away from zero.
pub(super) fn scaled(text: &str, scale: i8) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if (whole.is_empty() && fraction.is_empty())
        || !digits.clone().all(|digit| digit.is_ascii_digit())
    {
        return None;
    }
    let kept = i64::try_from(whole.len()).ok()?
        + i64::from(exponent.parse::<i16>().ok()?)
        + i64::from(scale);
    let mut next = || digits.next().map_or(0, |digit| i128::from(digit - b'0'));
    let value = (0..kept).try_fold(0_i128, |value, _| {
        value.checked_mul(10)?.checked_add(next())
    })?;
    let value = value.checked_add((kept >= 0 && next() >= 5).into())?;
    Some(if mantissa.starts_with('-') {
        -value
    } else {
        value
    })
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

pub(super) fn integer(dialect: Dialect, text: &str) -> Option<i128> {
    let text = bare(dialect, text);
    match text.split_at_checked(2) {
        _ if dialect == Dialect::Spark => text.parse().ok(),
        Some(("0x" | "0X", digits)) => i128::from_str_radix(digits, 16).ok(),
        Some(("0b" | "0B", digits)) => i128::from_str_radix(digits, 2).ok(),
        _ => scaled(&text, 0),
    }
}

pub(super) fn float<T: std::str::FromStr>(dialect: Dialect, text: &str) -> Option<T> {
    let text = bare(dialect, text);
    let suffixed = text
        .strip_suffix(['d', 'D', 'f', 'F'])
        .filter(|_| dialect == Dialect::Spark);
    text.parse().ok().or_else(|| suffixed?.parse().ok())
}

pub(super) fn boolean(dialect: Dialect, text: &str) -> Option<bool> {
    match (if dialect == Dialect::Spark {
        text.trim_ascii()
    } else {
        text
    })
    .to_ascii_lowercase()
    .as_str()
    {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// The date that starts the text. Spark takes a year or a month for its first day.
fn day(dialect: Dialect, text: &mut Cursor<'_>) -> Option<NaiveDate> {
    let is_spark = dialect == Dialect::Spark;
    let year = text.number(if is_spark { 4 } else { 1 }, 6)?;
    let marks: &[&str] = if is_spark {
        &["-"]
    } else {
        &["-", "/", " ", "\\"]
    };
    let mark = marks
        .iter()
        .find(|mark| text.0.starts_with(**mark))
        .unwrap_or(&"-");
    let mut next = || {
        if is_spark && text.0.is_empty() {
            Some(1)
        } else {
            text.word(mark).then(|| text.number(1, 2))?
        }
    };
    NaiveDate::from_ymd_opt(year.try_into().ok()?, next()?, next()?)
}

pub(super) fn date(dialect: Dialect, text: &str) -> Option<NaiveDateTime> {
    if dialect == Dialect::DuckDb {
        return timestamp(dialect, text, true);
    }
    let mut rest = Cursor(text.trim_ascii());
    let date = day(dialect, &mut rest)?;
    (rest.0.is_empty() || rest.0.starts_with([' ', 'T'])).then_some(date.into())
}

/// Fails at a time that the engine may read and we do not, of which `TRY_CAST` must not make NULL.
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

/// With `is_local`, a zone or an offset in the text is ignored.
pub(super) fn timestamp(dialect: Dialect, text: &str, is_local: bool) -> Option<NaiveDateTime> {
    let mut text = Cursor(text.trim_ascii());
    let midnight = NaiveDateTime::from(day(dialect, &mut text)?);
    if text.0.is_empty() {
        return Some(midnight);
    }
    text.0 = text.0.strip_prefix([' ', 'T'])?.trim_ascii_start();
    let hour = text.number(1, 2)?;
    let minute = if text.word(":") {
        text.number(1, 2)?
    } else {
        (dialect == Dialect::Spark).then_some(0)?
    };
    let second = if text.word(":") {
        text.number(1, 2)?
    } else {
        0
    };
    let micros = if text.word(".") {
        text.fraction(usize::MAX).unwrap_or_default()
    } else {
        0
    };
    let local = match (hour, minute + second + micros, dialect) {
        (24, 0, Dialect::DuckDb) => midnight.checked_add_signed(TimeDelta::days(1))?,
        _ => midnight
            .date()
            .and_hms_micro_opt(hour, minute, second, micros)?,
    };
    let mut zone = Cursor(text.0.trim_ascii_start());
    let utc = match zone.0 {
        "" | "Z" => local,
        name if name.starts_with(['+', '-']) => local.checked_sub_signed(TimeDelta::seconds(
            zone.offset().filter(|_| zone.0.is_empty())?,
        ))?,
        name if is_local
            && dialect == Dialect::DuckDb
            && !name.contains(' ')
            && text.0.starts_with(' ') =>
        {
            local
        }
        name => name
            .parse::<Tz>()
            .ok()?
            .from_local_datetime(&local)
            .earliest()?
            .naive_utc(),
    };
    Some(if is_local { local } else { utc })
}
