//! Dates and times as people write them.

use chrono_tz::Tz;
use everwas_rules::time::scan::{Fraction, OffsetSyntax, Scanner, clock_micros, epoch_days};
use everwas_rules::time::{DAY, Time};

use crate::settings::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date, perhaps with a time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    pub day: WrittenDay,
    /// Microseconds after the day's start in UTC, so an offset can take it below zero.
    pub clock: Option<i64>,
    /// Whether it says its offset from UTC.
    pub has_offset: bool,
}

/// Days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WrittenDay {
    Sure(i32),
    /// A date in this order only.
    Shows(DateOrder, i32),
    /// `03/04/2024`.
    Either {
        day_first: i32,
        month_first: i32,
    },
}

/// Whether a date that ends with its year has dots between its numbers.
pub(crate) fn is_dotted(text: &str) -> bool {
    text.bytes().take(3).any(|byte| byte == b'.')
}

impl Moment {
    /// Reads `text`, which has no white space around it. A year has four digits, since two leave
    /// the century open.
    #[inline]
    pub(crate) fn scan(text: &str) -> Option<Self> {
        Self::scan_plain(text).or_else(|| Self::scan_any(text))
    }

    /// What nearly every moment looks like: `2024-03-01` or `2024-03-01 06:30:00`.
    #[inline]
    pub(crate) fn scan_plain(text: &str) -> Option<Self> {
        let pair = |tens: u8, ones: u8| {
            let tens = tens.wrapping_sub(b'0');
            let ones = ones.wrapping_sub(b'0');
            (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
        };
        let (&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2], rest) =
            text.as_bytes().split_first_chunk()?
        else {
            return None;
        };
        let clock = match *rest {
            [] => None,
            [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2]
            | [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, b'Z'] => {
                Some(clock_micros(pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?)?)
            }
            _ => return None,
        };
        let day = epoch_days(
            pair(y1, y2)? * 100 + pair(y3, y4)?,
            pair(m1, m2)?,
            pair(d1, d2)?,
        )?;
        Some(Self {
            day: WrittenDay::Sure(day),
            clock,
            has_offset: rest.last() == Some(&b'Z'),
        })
    }

    #[inline(never)]
    fn scan_any(text: &str) -> Option<Self> {
        let mut text = Scanner::new(text.as_bytes());
        let day = date(&mut text)?;
        if text.is_done() {
            return Some(Self {
                day,
                clock: None,
                has_offset: false,
            });
        }
        text.mark(b",");
        if text.mark(b"Tt").is_none() && !spaces(&mut text) {
            return None;
        }
        let clock = clock(&mut text)?;
        let has_offset = !text.is_done();
        let clock = clock - zone(&mut text)?;
        text.is_done().then_some(Self {
            day,
            clock: Some(clock),
            has_offset,
        })
    }

    /// `20240301`, which is a date only where a query says so.
    pub(crate) fn scan_compact(text: &str) -> Option<Self> {
        let mut text = Scanner::new(text.as_bytes());
        let number = text.number(8, 8)?;
        if !text.is_done() || number < 10_000_000 {
            return None;
        }
        let day = WrittenDay::Sure(epoch_days(
            number / 10_000,
            number / 100 % 100,
            number % 100,
        )?);
        Some(Self {
            day,
            clock: None,
            has_offset: false,
        })
    }

    /// Microseconds since 1970, once the day is settled. With no offset it is a time in `zone`.
    #[inline]
    pub(crate) fn micros(self, day: i32, zone: Option<Tz>) -> i64 {
        let micros = i64::from(day) * DAY + self.clock.unwrap_or(0);
        match zone {
            Some(zone) if !self.has_offset => {
                Time::from_micros(micros).from_clock_in(zone).micros()
            }
            _ => micros,
        }
    }
}

fn date(text: &mut Scanner<'_>) -> Option<WrittenDay> {
    // `2024-03-01` or `2024/Mar/1`.
    if let Some(year) = text.whole_number(4, 4) {
        let mark = text.mark(b"-/.")?;
        let month = text.whole_number(1, 2).or_else(|| month_name(text))?;
        text.mark(&[mark])?;
        return epoch_days(year, month, text.whole_number(1, 2)?).map(WrittenDay::Sure);
    }
    // `Sept. 3, 2024`.
    let Some(first) = text.whole_number(1, 2) else {
        let month = month_name(text)?;
        text.mark(b".");
        text.mark(b" -")?;
        let day = text.whole_number(1, 2)?;
        text.mark(b",");
        text.mark(b" -")?;
        return epoch_days(text.whole_number(4, 4)?, month, day).map(WrittenDay::Sure);
    };
    let mark = text.mark(b"-/. ")?;
    // `31-Jan-2024`.
    if let Some(month) = month_name(text) {
        text.mark(&[mark])?;
        return epoch_days(text.whole_number(4, 4)?, month, first).map(WrittenDay::Sure);
    }
    // `31.01.2024` or `1/31/2024`. Spaces alone do not make a date of three numbers.
    if mark == b' ' {
        return None;
    }
    let second = text.whole_number(1, 2)?;
    text.mark(&[mark])?;
    let year = text.whole_number(4, 4)?;
    match (
        epoch_days(year, second, first),
        epoch_days(year, first, second),
    ) {
        (Some(day), Some(_)) if first == second => Some(WrittenDay::Sure(day)),
        (Some(day_first), Some(month_first)) => Some(WrittenDay::Either {
            day_first,
            month_first,
        }),
        (Some(day), None) => Some(WrittenDay::Shows(DateOrder::DayFirst, day)),
        (None, day) => day.map(|day| WrittenDay::Shows(DateOrder::MonthFirst, day)),
    }
}

/// Takes the English name of a month, or three or more of its first letters, or else nothing.
fn month_name(text: &mut Scanner<'_>) -> Option<u32> {
    let mut ahead = *text;
    // One letter more than `september` has, so that a longer word matches no month.
    let word = ahead.run(10, u8::is_ascii_alphabetic);
    let starts = |name: &str| {
        name.as_bytes()
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    let (month, _) = (1..)
        .zip(MONTHS)
        .find(|(_, name)| word.len() >= 3 && starts(name))?;
    *text = ahead;
    Some(month)
}

/// `6:30`, `06:30:05.25` or `6:30 PM` in microseconds. Digits beyond those are cut off.
fn clock(text: &mut Scanner<'_>) -> Option<i64> {
    let mut hour = text.whole_number(1, 2)?;
    text.mark(b":")?;
    let minute = text.whole_number(2, 2)?;
    let mut second = 0;
    let mut fraction = Fraction::default();
    if text.literal(":") {
        second = text.whole_number(2, 2)?;
        if text.mark(b".,").is_some() {
            fraction = text.fraction(usize::MAX)?;
        }
    }
    spaces(text);
    let is_pm = text.word("pm");
    if is_pm || text.word("am") {
        if !(1..=12).contains(&hour) {
            return None;
        }
        hour = hour % 12 + if is_pm { 12 } else { 0 };
        spaces(text);
    }
    Some(clock_micros(hour, minute, second)? + i64::from(fraction.micros))
}

/// The offset of `Z`, `UTC`, `+01:00` or `GMT+1`, in microseconds. No zone at all means UTC.
fn zone(text: &mut Scanner<'_>) -> Option<i64> {
    if text.word("z") {
        return Some(0);
    }
    if !text.literal("UTC") {
        text.literal("GMT");
    }
    if text.is_done() {
        Some(0)
    } else {
        text.offset(OffsetSyntax::Strict)
    }
}

/// Skips spaces, and says whether there were any.
fn spaces(text: &mut Scanner<'_>) -> bool {
    let mut found = false;
    // Newer systems put a narrow no-break space before AM and PM.
    while text.literal(" ") || text.literal("\u{202f}") {
        found = true;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, utc) in [
            ("2024-01-31", "2024-01-31"),
            ("2024-01-31T23:59:58Z", "2024-01-31 23:59:58"),
            ("2024/1/31", "2024-01-31"),
            ("2024-01-31 06:00:00.1234567", "2024-01-31 06:00:00.123456"),
            ("31.01.2024", "2024-01-31"),
            ("1/31/2024 12:05 AM", "2024-01-31 00:05:00"),
            ("1/31/2024, 1:05:09 pm", "2024-01-31 13:05:09"),
            ("31-Jan-2024", "2024-01-31"),
            ("3 September 2024", "2024-09-03"),
            ("Sept. 3, 2024", "2024-09-03"),
            ("05/05/2024", "2024-05-05"),
            ("2024-01-31T00:30:00.25+0100", "2024-01-30 23:30:00.25"),
            ("2024-01-31 06:00:00 -05:30", "2024-01-31 11:30:00"),
            ("2024-01-31 06:00:00+02", "2024-01-31 04:00:00"),
            (
                "9999-12-31 23:59:59.999999 UTC",
                "9999-12-31 23:59:59.999999",
            ),
        ] {
            let moment = Moment::scan(text).unwrap_or_else(|| panic!("{text}"));
            let (WrittenDay::Sure(day) | WrittenDay::Shows(_, day)) = moment.day else {
                panic!("{text} is ambiguous")
            };
            assert_eq!(
                Time::from_micros(moment.micros(day, None)),
                utc.parse().unwrap(),
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_what_would_be_a_guess() {
        for text in [
            "2024-02-30",
            "1/2/24",
            "13/13/2024",
            "2024-01-31 25:00",
            "2024-01-31 06:00 EST",
            "May 2024",
            "2024",
        ] {
            assert_eq!(Moment::scan(text), None, "{text}");
        }
        assert!(matches!(
            Moment::scan("03/04/2024").unwrap().day,
            WrittenDay::Either { .. }
        ));
    }
}
