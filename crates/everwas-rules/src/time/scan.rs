//! The one scanner for the parts of dates and times: numbers, marks, fractions and offsets.
//!
//! Cells of text files, file names, and the casts and formats of each SQL dialect accept different
//! spellings on purpose. So each keeps its own short grammar, and builds it from these pieces.
//!
//! They run for each cell of a file, from other crates, so they are `#[inline]` and never allocate.

use chrono::NaiveDate;

use super::SECOND;

/// Days since 1970, or `None` if the calendar has no such date.
#[inline]
pub fn epoch_days(year: u32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day).map(|date| date.to_epoch_days())
}

/// Microseconds since midnight, or `None` if a clock never shows this time.
#[inline]
pub fn clock_micros(hour: u32, minute: u32, second: u32) -> Option<i64> {
    let is_valid = hour < 24 && minute < 60 && second < 60;
    is_valid.then(|| i64::from((hour * 60 + minute) * 60 + second) * SECOND)
}

/// The fraction of a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fraction {
    /// Its first six digits. The rest are cut off, not rounded.
    pub micros: u32,
    /// Whether a digit other than 0 was cut off.
    pub is_cut: bool,
}

/// Which spellings of an offset from UTC are accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSyntax {
    /// `+2`, `+02`, `-0530` or `+05:30`, of under 24 hours. For cells of files, where a doubtful
    /// value must not pass for a time.
    Strict,
    /// Also `+053`, `+5:3` and `+99:99`. For the casts and formats of the SQL dialects.
    Lenient,
}

/// Reads text from left to right.
#[derive(Clone, Copy, Debug)]
pub struct Scanner<'a> {
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    /// A scanner at the start of `text`. It takes bytes, as a file's name need not be UTF-8.
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    /// What is left to read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Whether nothing is left to read.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Whether a digit is next.
    #[inline]
    pub fn is_at_digit(&self) -> bool {
        self.rest.first().is_some_and(u8::is_ascii_digit)
    }

    /// Takes the next byte, if it is one of `marks`.
    #[inline]
    pub fn mark(&mut self, marks: &[u8]) -> Option<u8> {
        let (first, rest) = self.rest.split_first()?;
        // `contains` would call `memchr`, which is slower for so few bytes.
        let mark = marks.iter().find(|mark| *mark == first)?;
        self.rest = rest;
        Some(*mark)
    }

    /// Skips `text` if it is next, and says whether it was.
    #[inline]
    pub fn literal(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text.as_bytes()) else {
            return false;
        };
        self.rest = rest;
        true
    }

    /// Skips `word` if it is next in any letter case, and says whether it was.
    #[inline]
    pub fn word(&mut self, word: &str) -> bool {
        match self.rest.split_at_checked(word.len()) {
            Some((next, rest)) if next.eq_ignore_ascii_case(word.as_bytes()) => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    /// Takes bytes for as long as they pass the test, but at most `most`.
    #[inline]
    pub fn run(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let count = self
            .rest
            .iter()
            .take(most)
            .take_while(|byte| test(byte))
            .count();
        let (run, rest) = self.rest.split_at(count);
        self.rest = rest;
        run
    }

    /// Skips ASCII white space, and says whether there was any.
    #[inline]
    pub fn spaces(&mut self) -> bool {
        !self.run(usize::MAX, u8::is_ascii_whitespace).is_empty()
    }

    /// Takes a number of `least` to `most` digits, or else nothing. Further digits are left for the
    /// next field, as in `20240301`. `most` is at most 9.
    #[inline]
    pub fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let mut ahead = *self;
        let digits = ahead.run(most, u8::is_ascii_digit);
        if digits.len() < least {
            return None;
        }
        *self = ahead;
        Some(
            digits
                .iter()
                .fold(0, |number, digit| number * 10 + u32::from(digit - b'0')),
        )
    }

    /// Takes a [number](Self::number) that no further digit follows, or else nothing.
    #[inline]
    pub fn whole_number(&mut self, least: usize, most: usize) -> Option<u32> {
        let mut ahead = *self;
        let number = ahead.number(least, most)?;
        if ahead.is_at_digit() {
            return None;
        }
        *self = ahead;
        Some(number)
    }

    /// Takes up to `most` digits that follow the point of the seconds. `None` if there are none.
    #[inline]
    pub fn fraction(&mut self, most: usize) -> Option<Fraction> {
        let digits = self.run(most, u8::is_ascii_digit);
        if digits.is_empty() {
            return None;
        }
        let mut fraction = Fraction::default();
        let mut place = 100_000;
        for digit in digits {
            fraction.micros += u32::from(digit - b'0') * place;
            fraction.is_cut |= place == 0 && *digit != b'0';
            place /= 10;
        }
        Some(fraction)
    }

    /// Takes a signed offset from UTC, in microseconds. If it fails, it may have taken a part.
    #[inline]
    pub fn offset(&mut self, syntax: OffsetSyntax) -> Option<i64> {
        let sign = self.mark(b"+-")?;
        let size = match syntax {
            OffsetSyntax::Strict => self.strict_offset()?,
            OffsetSyntax::Lenient => self.lenient_offset()?,
        };
        Some(if sign == b'-' { -size } else { size })
    }

    #[inline]
    fn strict_offset(&mut self) -> Option<i64> {
        if let Some(both) = self.whole_number(4, 4) {
            return clock_micros(both / 100, both % 100, 0);
        }
        let hours = self.whole_number(1, 2)?;
        let minutes = if self.literal(":") {
            self.whole_number(2, 2)?
        } else {
            0
        };
        clock_micros(hours, minutes, 0)
    }

    #[inline]
    fn lenient_offset(&mut self) -> Option<i64> {
        let hours = self.number(1, 2)?;
        let has_minutes = self.literal(":") || self.is_at_digit();
        let minutes = if has_minutes { self.number(1, 2)? } else { 0 };
        Some(i64::from(hours * 60 + minutes) * 60 * SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanner(text: &str) -> Scanner<'_> {
        Scanner::new(text.as_bytes())
    }

    #[test]
    fn only_a_plain_number_may_end_inside_a_run_of_digits() {
        let mut text = scanner("20240301x");
        assert_eq!(text.whole_number(4, 4), None);
        assert_eq!(text.number(4, 4), Some(2024));
        assert_eq!(text.number(5, 6), None);
        assert_eq!(text.whole_number(1, 4), Some(301));
        assert_eq!(text.rest(), b"x");
    }

    #[test]
    fn text_is_taken_only_if_it_is_next() {
        let mut text = scanner("-PM \tUTC");
        assert_eq!(text.mark(b"/."), None);
        assert_eq!(text.mark(b"/-"), Some(b'-'));
        assert!(!text.literal("pm"));
        assert!(text.word("pm"));
        assert!(text.spaces());
        assert!(!text.word("utc+"));
        assert!(text.literal("UTC"));
        assert!(text.is_done());
    }

    #[test]
    fn a_fraction_is_cut_and_says_so() {
        for (text, most, micros, is_cut) in [
            ("25", 9, 250_000, false),
            ("123456000", 9, 123_456, false),
            ("9999999", 9, 999_999, true),
            ("1234", 2, 120_000, false),
        ] {
            assert_eq!(
                scanner(text).fraction(most),
                Some(Fraction { micros, is_cut }),
                "{text}"
            );
        }
        assert_eq!(scanner("Z").fraction(9), None);
    }

    #[test]
    fn the_lenient_syntax_takes_more_offsets() {
        for (text, strict, lenient) in [
            ("+2", Some(120), Some(120)),
            ("-0530", Some(-330), Some(-330)),
            ("+05:30", Some(330), Some(330)),
            ("+053", None, Some(303)),
            ("+5:3", None, Some(303)),
            ("+24", None, Some(1440)),
            ("+05:", None, None),
            ("05:30", None, None),
        ] {
            let minutes = |syntax| Some(scanner(text).offset(syntax)? / (60 * SECOND));
            assert_eq!(minutes(OffsetSyntax::Strict), strict, "{text}");
            assert_eq!(minutes(OffsetSyntax::Lenient), lenient, "{text}");
        }
    }

    #[test]
    fn dates_and_clock_times_must_exist() {
        assert_eq!(epoch_days(1969, 12, 31), Some(-1));
        assert_eq!(epoch_days(2023, 2, 29), None);
        assert_eq!(clock_micros(23, 59, 59), Some(86_399 * SECOND));
        assert_eq!(clock_micros(23, 59, 60), None);
        assert_eq!(clock_micros(24, 0, 0), None);
    }
}
