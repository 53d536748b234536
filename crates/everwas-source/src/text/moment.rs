//! Dates and times as people write them.

use chrono::NaiveDate;
use everwas_rules::time::DAY;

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
pub(super) struct Moment {
    pub day: Day,
    /// Microseconds after the day's start in UTC, so an offset can take it below zero.
    pub clock: Option<i64>,
    /// Whether it has digits beyond the microsecond.
    pub is_cut: bool,
}

/// Days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Day {
    Sure(i32),
    /// A date in this order only.
    Shows(DateOrder, i32),
    /// `03/04/2024`. Nobody puts the month first between dots, so `03.04.2024` needs no more
    /// evidence.
    Either {
        day_first: i32,
        month_first: i32,
        is_dotted: bool,
    },
}

impl Moment {
    /// Reads `text`, which has no white space around it. A year has four digits, since two leave
    /// the century open.
    #[inline]
    pub(super) fn scan(text: &str) -> Option<Self> {
        Self::scan_plain(text).or_else(|| Self::scan_any(text))
    }

    /// What nearly every moment looks like: `2024-03-01` or `2024-03-01 06:30:00`.
    #[inline]
    pub(super) fn scan_plain(text: &str) -> Option<Self> {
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
                Some(seconds(pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?)? * 1_000_000)
            }
            _ => return None,
        };
        let day = days(
            pair(y1, y2)? * 100 + pair(y3, y4)?,
            pair(m1, m2)?,
            pair(d1, d2)?,
        )?;
        Some(Self {
            day: Day::Sure(day),
            clock,
            is_cut: false,
        })
    }

    #[inline(never)]
    fn scan_any(text: &str) -> Option<Self> {
        let mut rest = Rest(text.as_bytes());
        let day = rest.date()?;
        if rest.0.is_empty() {
            return Some(Self {
                day,
                clock: None,
                is_cut: false,
            });
        }
        rest.take(b",");
        if rest.take(b"Tt").is_none() && !rest.spaces() {
            return None;
        }
        let (clock, is_cut) = rest.clock()?;
        let clock = clock - rest.offset()?;
        rest.0.is_empty().then_some(Self {
            day,
            clock: Some(clock),
            is_cut,
        })
    }

    /// `20240301`, which is a date only where a query says so.
    pub(super) fn scan_compact(text: &str) -> Option<Self> {
        let mut rest = Rest(text.as_bytes());
        let number = rest
            .number(8, 8)
            .filter(|number| rest.0.is_empty() && *number >= 10_000_000)?;
        let day = Day::Sure(days(number / 10_000, number / 100 % 100, number % 100)?);
        Some(Self {
            day,
            clock: None,
            is_cut: false,
        })
    }

    /// Microseconds since 1970, once the day is settled.
    pub(super) fn micros(self, day: i32) -> i64 {
        i64::from(day) * DAY + self.clock.unwrap_or(0)
    }
}

fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year.cast_signed(), month, day).map(|date| date.to_epoch_days())
}

fn seconds(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then(|| i64::from((hour * 60 + minute) * 60 + second))
}

/// What is left to read.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn date(&mut self) -> Option<Day> {
        if let Some(year) = self.number(4, 4) {
            let mark = self.take(b"-/.")?;
            let month = self.number(1, 2).or_else(|| self.month())?;
            self.take(&[mark])?;
            return days(year, month, self.number(1, 2)?).map(Day::Sure);
        }
        let Some(first) = self.number(1, 2) else {
            let month = self.month()?;
            self.take(b".");
            self.take(b" -")?;
            let day = self.number(1, 2)?;
            self.take(b",");
            self.take(b" -")?;
            return days(self.number(4, 4)?, month, day).map(Day::Sure);
        };
        let mark = self.take(b"-/. ")?;
        if let Some(month) = self.month() {
            self.take(&[mark])?;
            return days(self.number(4, 4)?, month, first).map(Day::Sure);
        }
        let second = self.number(1, 2).filter(|_| mark != b' ')?;
        self.take(&[mark])?;
        let year = self.number(4, 4)?;
        match (days(year, second, first), days(year, first, second)) {
            (Some(day), Some(_)) if first == second => Some(Day::Sure(day)),
            (Some(day_first), Some(month_first)) => Some(Day::Either {
                day_first,
                month_first,
                is_dotted: mark == b'.',
            }),
            (Some(day), None) => Some(Day::Shows(DateOrder::DayFirst, day)),
            (None, day) => day.map(|day| Day::Shows(DateOrder::MonthFirst, day)),
        }
    }

    fn month(&mut self) -> Option<u32> {
        let (word, rest) = self.0.split_at(
            self.0
                .iter()
                .take(10)
                .take_while(|byte| byte.is_ascii_alphabetic())
                .count(),
        );
        let starts = |name: &str| {
            name.as_bytes()
                .get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let (month, _) = (1..)
            .zip(MONTHS)
            .find(|(_, name)| word.len() >= 3 && starts(name))?;
        self.0 = rest;
        Some(month)
    }

    fn clock(&mut self) -> Option<(i64, bool)> {
        let mut hour = self.number(1, 2)?;
        self.take(b":")?;
        let minute = self.number(2, 2)?;
        let mut second = 0;
        let mut micros = 0;
        let mut is_cut = false;
        if self.take(b":").is_some() {
            second = self.number(2, 2)?;
            if self.take(b".,").is_some() {
                let mut place = 100_000;
                self.0.first().filter(|byte| byte.is_ascii_digit())?;
                while let Some(digit) = self.take(b"0123456789") {
                    micros += i64::from(digit - b'0') * place;
                    is_cut |= place == 0 && digit != b'0';
                    place /= 10;
                }
            }
        }
        self.spaces();
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..] = self.0 {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12
                + if half.eq_ignore_ascii_case(&b'p') {
                    12
                } else {
                    0
                };
            self.0 = rest;
            self.spaces();
        }
        Some((seconds(hour, minute, second)? * 1_000_000 + micros, is_cut))
    }

    fn offset(&mut self) -> Option<i64> {
        if self.take(b"Zz").is_some() {
            return Some(0);
        }
        self.0 = self
            .0
            .strip_prefix(b"UTC")
            .or_else(|| self.0.strip_prefix(b"GMT"))
            .unwrap_or(self.0);
        let Some(sign) = self.take(b"+-") else {
            return Some(0);
        };
        let (hours, minutes) = match self.number(4, 4) {
            Some(both) => (both / 100, both % 100),
            None => (
                self.number(1, 2)?,
                if self.take(b":").is_some() {
                    self.number(2, 2)?
                } else {
                    0
                },
            ),
        };
        let size =
            (hours < 24 && minutes < 60).then(|| i64::from(hours * 60 + minutes) * 60_000_000)?;
        Some(if sign == b'-' { -size } else { size })
    }

    /// A whole run of digits, if its length is in this range.
    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(
            self.0
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        );
        (least..=most).contains(&digits.len()).then(|| {
            self.0 = rest;
            digits
                .iter()
                .fold(0, |number, digit| number * 10 + u32::from(digit - b'0'))
        })
    }

    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) = self
            .0
            .split_first()
            .filter(|(first, _)| any_of.iter().any(|one| one == *first))?;
        self.0 = rest;
        Some(*first)
    }

    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        // Newer systems put a narrow no-break space before AM and PM.
        while let [b' ', rest @ ..] | [0xe2, 0x80, 0xaf, rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.len() < before
    }
}

#[cfg(test)]
mod tests {
    use everwas_rules::time::Time;

    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, utc) in [
            ("2024-01-31", "2024-01-31"),
            ("2024-01-31T23:59:58Z", "2024-01-31 23:59:58"),
            ("2024/1/31", "2024-01-31"),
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
            let (Day::Sure(day) | Day::Shows(_, day)) = moment.day else {
                panic!("{text} is ambiguous")
            };
            assert_eq!(
                Time::from_micros(moment.micros(day)),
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
            Day::Either {
                is_dotted: false,
                ..
            }
        ));
        assert!(Moment::scan("2024-01-31 06:00:00.1234567").unwrap().is_cut);
        assert!(
            !Moment::scan("2024-01-31 06:00:00.123456000")
                .unwrap()
                .is_cut
        );
    }
}
