//! Numbers as people write them.

use everwas_rules::decimal::DecimalDigits;

use crate::settings::DecimalMark;

const DIGIT_LIMIT: u128 = 10_u128.pow(38);
/// Up to the most digits that a double is sure to hold.
const TENS: [f64; 16] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
];

/// A number, taken apart but not yet rounded to any type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WrittenNumber<'a> {
    negative: bool,
    /// The digits before the mark, with any marks that group them.
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: Option<i32>,
    /// The first byte of what groups the digits.
    pub grouped_by: Option<u8>,
    /// Whether it is spelt in a way that a code or a phone number might be too: `007`, `+49`,
    /// `1e5`, `(12)`.
    pub may_be_code: bool,
}

/// What a cell says when the decimal mark is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NumberReading<'a> {
    /// One number, whichever the mark is.
    Sure(WrittenNumber<'a>),
    /// A number under this mark only.
    Shows(DecimalMark, WrittenNumber<'a>),
    /// `1.234` or `1,234`, with the mark that it holds.
    Either(DecimalMark),
}

impl<'a> NumberReading<'a> {
    #[inline]
    pub(crate) fn of(text: &'a str) -> Option<Self> {
        let (mark, other, number) = match WrittenNumber::scan(text, DecimalMark::Point) {
            Some(number) => (DecimalMark::Point, DecimalMark::Comma, number),
            None => (
                DecimalMark::Comma,
                DecimalMark::Point,
                WrittenNumber::scan(text, DecimalMark::Comma)?,
            ),
        };
        Some(match (number.whole, number.fraction, number.grouped_by) {
            // `1.234`: the mark may as well group thousands.
            ([b'1'..=b'9', more @ ..], [_, _, _], None)
                if more.len() < 3 && number.exponent.is_none() =>
            {
                Self::Either(mark)
            }
            // `123,456`: the one group mark may as well be the decimal mark.
            (whole, [], Some(b',' | b'.')) if whole.len() <= 7 => Self::Either(other),
            // An integer whose groups, if any, are set off by neither mark.
            (_, [], None | Some(b' ' | b'\'' | 0x80..)) => Self::Sure(number),
            _ => Self::Shows(mark, number),
        })
    }
}

impl<'a> WrittenNumber<'a> {
    /// Reads `text`, which has no white space around it, with this decimal mark.
    #[inline]
    pub(crate) fn scan(text: &'a str, mark: DecimalMark) -> Option<Self> {
        Self::scan_plain(text.as_bytes(), mark).or_else(|| Self::scan_any(text, mark))
    }

    /// What nearly every number looks like: `12` or `-12.5`.
    #[inline]
    fn scan_plain(text: &'a [u8], mark: DecimalMark) -> Option<Self> {
        let decimal = if mark == DecimalMark::Point {
            b'.'
        } else {
            b','
        };
        let negative = text.first() == Some(&b'-');
        let body = &text[usize::from(negative)..];
        let (whole, rest) = body.split_at(count_digits(body));
        let fraction = match rest {
            [] => rest,
            [mark, fraction @ ..]
                if *mark == decimal && count_digits(fraction) == fraction.len().max(1) =>
            {
                fraction
            }
            _ => return None,
        };
        let may_be_code = *whole.first()? == b'0' && whole.len() > 1;
        Some(Self {
            negative,
            whole,
            fraction,
            may_be_code,
            ..Self::default()
        })
    }

    #[inline(never)]
    fn scan_any(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let (decimal, group) = if mark == DecimalMark::Point {
            (b'.', b',')
        } else {
            (b',', b'.')
        };
        let (negative, is_odd, body) = match text.as_bytes() {
            // The three bytes are Unicode's minus sign.
            [b'-', body @ ..] | [0xe2, 0x88, 0x92, body @ ..] => (true, false, body),
            [b'+', body @ ..] => (false, true, body),
            [b'(', body @ .., b')'] | [body @ .., b'-'] => (true, true, body),
            body => (false, false, body),
        };
        let mut number = Self {
            negative,
            ..Self::default()
        };
        let mut end = count_digits(body);
        number.may_be_code |= end > 1 && body[0] == b'0';
        if end < body.len() && body[end] != decimal && (1..=3).contains(&end) && body[0] != b'0' {
            let groups = count_groups(&body[end..], group);
            number.grouped_by = (groups > 0).then_some(body[end]);
            end += groups;
        }
        let mut rest;
        (number.whole, rest) = body.split_at(end);
        if let Some(after) = rest.strip_prefix(&[decimal]) {
            (number.fraction, rest) = after.split_at(count_digits(after));
            number.may_be_code |= number.fraction.is_empty();
        }
        // Accountants write `(2.50)` and `2.50-`.
        number.may_be_code |= is_odd && (!negative || number.fraction.is_empty());
        match rest {
            [] => {}
            [b'e' | b'E', exponent @ ..] if number.grouped_by.is_none() => {
                number.exponent = Some(str::from_utf8(exponent).ok()?.parse::<i16>().ok()?.into());
                number.may_be_code |=
                    number.fraction.is_empty() && exponent.first().is_some_and(u8::is_ascii_digit);
            }
            _ => return None,
        }
        (!number.whole.is_empty() || !number.fraction.is_empty()).then_some(number)
    }

    #[inline]
    fn decimal(&self) -> DecimalDigits<'a> {
        DecimalDigits {
            is_negative: self.negative,
            whole: self.whole,
            is_grouped: self.grouped_by.is_some(),
            fraction: self.fraction,
            exponent: self.exponent.unwrap_or(0),
        }
    }

    /// Its digits, without any sign, mark or exponent.
    fn digit_text(&self) -> String {
        let digits = self.decimal().digits();
        digits.map(|digit| char::from(b'0' + digit)).collect()
    }

    /// Whether it is written with neither a fraction nor an exponent.
    pub(crate) fn is_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_none()
    }

    pub(crate) fn has_exponent(&self) -> bool {
        self.exponent.is_some()
    }

    /// Whether its first group of digits is shorter than the others, as a code's seldom is.
    pub(crate) fn has_short_group(&self) -> bool {
        self.grouped_by.is_some() && count_digits(self.whole) < 3
    }

    /// The digits that it needs before and after the point.
    pub(crate) fn width(&self) -> (usize, usize) {
        let whole = match self.grouped_by {
            Some(_) => self
                .whole
                .iter()
                .filter(|byte| byte.is_ascii_digit())
                .count(),
            None => self.whole.len(),
        };
        let shift = self.exponent.unwrap_or(0) as isize;
        (
            whole.saturating_add_signed(shift),
            self.fraction.len().saturating_add_signed(-shift),
        )
    }

    /// The number times ten to the `scale`, rounded half away from zero, and whether that lost
    /// nothing. `None` if it has over 38 digits.
    pub(crate) fn scaled(&self, scale: u8) -> Option<(i128, bool)> {
        let (value, is_exact) = self.decimal().scaled(scale.into())?;
        (value.unsigned_abs() < DIGIT_LIMIT).then_some((value, is_exact))
    }

    /// The nearest double, or `None` if it is beyond them all.
    #[inline]
    pub(crate) fn to_f64(self) -> Option<f64> {
        if self.grouped_by.is_none() && self.is_short() {
            let add = |value: u64, digit: &u8| value * 10 + u64::from(digit - b'0');
            let digits = self.whole.iter().chain(self.fraction).fold(0, add);
            let places = self.fraction.len();
            let size = exact_double(digits, self.whole.len() + places, places)?;
            return Some(if self.negative { -size } else { size });
        }
        self.standard()
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
    }

    /// The nearest float. Going through a double would round twice.
    pub(crate) fn to_f32(self) -> Option<f32> {
        self.standard()
            .parse()
            .ok()
            .filter(|value: &f32| value.is_finite())
    }

    /// The number as Rust parses it, such as `-125e-1`.
    fn standard(&self) -> String {
        let digits = self.digit_text();
        let exponent = self.exponent.unwrap_or(0) as isize - self.fraction.len().cast_signed();
        format!(
            "{}{digits}e{exponent}",
            if self.negative { "-" } else { "" }
        )
    }

    /// Whether it has no exponent, and so few digits that a double holds them all.
    fn is_short(&self) -> bool {
        self.exponent.is_none() && self.whole.len() + self.fraction.len() < TENS.len()
    }

    /// Whether the nearest double prints as this same number.
    pub(crate) fn fits_double(&self) -> bool {
        self.is_short()
            || self.to_f64().is_some_and(|value| {
                let printed = format!("{:e}", value.abs()).replace('.', "");
                let written = self.digit_text();
                printed
                    .split('e')
                    .next()
                    .unwrap_or_default()
                    .trim_matches('0')
                    == written.trim_matches('0')
            })
    }
}

/// The double nearest to `count` digits, of which some are decimal `places`, if they are few enough.
/// Both operands are then exact, so the one rounding of the division is the right one.
#[inline]
#[expect(
    clippy::cast_precision_loss,
    reason = "15 digits are exact in a double"
)]
pub(crate) fn exact_double(digits: u64, count: usize, places: usize) -> Option<f64> {
    (count < TENS.len()).then(|| digits as f64 / TENS[places])
}

/// How many digits `text` starts with.
#[inline]
fn count_digits(text: &[u8]) -> usize {
    text.iter()
        .position(|byte| !byte.is_ascii_digit())
        .unwrap_or(text.len())
}

/// The length of the `,000,000` at the start of `text`. Commas may also group as in India:
/// `12,34,567`.
fn count_groups(text: &[u8], group: u8) -> usize {
    let marks: [&[u8]; 6] = [
        &[group],
        b" ",
        b"'",
        "\u{a0}".as_bytes(),
        "\u{202f}".as_bytes(),
        "\u{2019}".as_bytes(),
    ];
    let Some(mark) = marks.into_iter().find(|mark| text.starts_with(mark)) else {
        return 0;
    };
    let mut at = 0;
    let mut end = 0;
    while let Some(after) = text[at..].strip_prefix(mark) {
        let digits = count_digits(after);
        at += mark.len() + digits;
        match digits {
            3 => end = at,
            2 if mark == b"," && end == 0 => {}
            _ => break,
        }
    }
    end
}

/// NaN and the infinities, in any letter case.
pub(crate) fn special_float(text: &str) -> Option<f64> {
    text.ends_with(['n', 'N', 'f', 'F', 'y', 'Y'])
        .then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::settings::DecimalMark::{Comma, Point};

    fn point(text: &str) -> WrittenNumber<'_> {
        WrittenNumber::scan(text, Point).unwrap()
    }

    #[test]
    fn a_cell_shows_its_mark_or_does_not() {
        for (text, shown, cents) in [
            ("12", None, 1200),
            ("1 234", None, 123_400),
            ("0.125", Some(Point), 13),
            ("1234.567", Some(Point), 123_457),
            ("1,234.5", Some(Point), 123_450),
            ("1,234,567", Some(Point), 123_456_700),
            ("12,34,567", Some(Point), 123_456_700),
            ("-2,25", Some(Comma), -225),
            ("1.234,50", Some(Comma), 123_450),
            ("1\u{a0}234,5", Some(Comma), 123_450),
            ("(1.5)", Some(Point), -150),
            ("\u{2212}1.5E+2", Some(Point), -15000),
        ] {
            let (mark, number) = match NumberReading::of(text).unwrap() {
                NumberReading::Sure(number) => (None, number),
                NumberReading::Shows(mark, number) => (Some(mark), number),
                NumberReading::Either(_) => panic!("{text} is not ambiguous"),
            };
            assert_eq!(
                (mark, number.scaled(2).unwrap().0),
                (shown, cents),
                "{text}"
            );
        }
        assert_eq!(
            NumberReading::of("1.234"),
            Some(NumberReading::Either(Point))
        );
        assert_eq!(
            NumberReading::of("-123,456"),
            Some(NumberReading::Either(Comma))
        );
        for text in [
            "", "-", ".", "1.2.3", "1,23,4", "1 23", "1e", "12 kg", "1,234,56", "--1", "0x10",
        ] {
            assert_eq!(NumberReading::of(text), None, "{text}");
        }
    }

    #[test]
    fn scaling_says_what_it_lost() {
        assert_eq!(point("12.0").scaled(0), Some((12, true)));
        assert_eq!(point("-12.5").scaled(0), Some((-13, false)));
        assert_eq!(point("5e-3").scaled(1), Some((0, false)));
        assert_eq!(
            point(&"9".repeat(38)).scaled(0),
            Some((10_i128.pow(38) - 1, true))
        );
        assert_eq!(point(&"9".repeat(38)).scaled(1), None);
        assert_eq!(point("1e300").scaled(0), None);
    }

    #[test]
    fn only_digits_that_survive_fit_a_double() {
        for text in [
            "0.30000000000000004",
            "1e+300",
            "9007199254740992",
            "1.100000000000000000",
        ] {
            assert!(point(text).fits_double(), "{text}");
        }
        for text in [
            "9007199254740993",
            "0.12345678901234567891",
            "1e+400",
            "1e-400",
        ] {
            assert!(!point(text).fits_double(), "{text}");
        }
    }

    #[test]
    fn doubles_agree_with_the_standard_library() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..50_000 {
            let mut digits = |most| {
                (0..random.random_range(1..most))
                    .map(|_| random.random_range('0'..='9'))
                    .collect()
            };
            let whole: String = digits(10);
            let fraction: String = digits(12);
            let text = format!("-{whole}.{fraction}");
            assert_eq!(
                point(&text).to_f64().map(f64::to_bits),
                text.parse().ok().map(f64::to_bits),
                "{text}"
            );
        }
    }
}
