//! From the digits of a number to the integer that a `DECIMAL` or an integer column holds.
//!
//! Cells of files and casts in SQL spell numbers differently, so each caller finds the digits
//! itself. All of them scale and round here.

/// Any number of this many digits fits in a `u64`.
const U64_DIGITS: usize = 19;

/// A number as it was written, taken apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecimalDigits<'a> {
    /// Whether it has a minus sign.
    pub is_negative: bool,
    /// The ASCII digits before the decimal mark.
    pub whole: &'a [u8],
    /// Whether `whole` also holds marks that group its digits, as `1,234` does.
    pub is_grouped: bool,
    /// The ASCII digits after the decimal mark.
    pub fraction: &'a [u8],
    /// The power of ten that follows an `e`.
    pub exponent: i32,
}

impl DecimalDigits<'_> {
    /// The value of each digit, from left to right.
    #[inline]
    pub fn digits(self) -> impl Iterator<Item = u8> {
        self.whole
            .iter()
            .chain(self.fraction)
            .filter(|byte| byte.is_ascii_digit())
            .map(|digit| digit - b'0')
    }

    /// The number times ten to the `scale`, rounded half away from zero, and whether that lost
    /// nothing. `None` if its size is over `i128::MAX`.
    ///
    /// `-12.345` has the digits 12345, three of them after the mark. A scale of 2 shifts them by
    /// 2 - 3 = -1, so 1234 is kept and the 5 rounds it: `(-1235, false)`. A scale of 4 shifts them
    /// by 1, which adds a zero: `(-123450, true)`.
    #[inline]
    pub fn scaled(self, scale: isize) -> Option<(i128, bool)> {
        let shift = scale + self.exponent as isize - self.fraction.len().cast_signed();
        let is_short = self.whole.len() + self.fraction.len() <= U64_DIGITS;
        let (mut size, is_exact) = if !self.is_grouped && shift >= 0 && is_short {
            // Nearly every cell comes this way, where nothing can overflow or be rounded.
            let add = |value: u64, digit: &u8| value * 10 + u64::from(digit - b'0');
            let whole = self.whole.iter().fold(0, add);
            (self.fraction.iter().fold(whole, add).into(), true)
        } else {
            self.rounded(shift.min(0))?
        };
        if shift > 0 && size > 0 {
            size = size.checked_mul(10_u128.checked_pow(u32::try_from(shift).ok()?)?)?;
        }
        let size = i128::try_from(size).ok()?;
        Some((if self.is_negative { -size } else { size }, is_exact))
    }

    /// The digits as an integer, with the last `-shift` rounded off, and whether those were all 0.
    #[inline]
    fn rounded(self, shift: isize) -> Option<(u128, bool)> {
        let kept = self.digits().count().cast_signed() + shift;
        let mut size = 0_u128;
        let mut is_exact = true;
        for (at, digit) in (0_isize..).zip(self.digits()) {
            if at < kept {
                size = size.checked_mul(10)?.checked_add(digit.into())?;
            } else {
                is_exact &= digit == 0;
                size = size.checked_add((at == kept && digit >= 5).into())?;
            }
        }
        Some((size, is_exact))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaled(text: &str, exponent: i32, scale: isize) -> Option<(i128, bool)> {
        let unsigned = text.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let number = DecimalDigits {
            is_negative: text.starts_with('-'),
            whole: whole.as_bytes(),
            is_grouped: whole.contains(','),
            fraction: fraction.as_bytes(),
            exponent,
        };
        number.scaled(scale)
    }

    #[test]
    fn halves_round_away_from_zero() {
        assert_eq!(scaled("-12.345", 0, 2), Some((-1235, false)));
        assert_eq!(scaled("12.3449", 0, 2), Some((1234, false)));
        assert_eq!(scaled("150", 0, -2), Some((2, false)));
        assert_eq!(scaled("5", -1, 0), Some((1, false)));
        assert_eq!(scaled("5", -2, 0), Some((0, false)));
    }

    #[test]
    fn zeros_and_group_marks_lose_nothing() {
        assert_eq!(scaled("-12.345", 0, 4), Some((-123_450, true)));
        assert_eq!(scaled("1,234.500", 0, 1), Some((12345, true)));
        assert_eq!(scaled("0", 300, 0), Some((0, true)));
    }

    #[test]
    fn the_limit_is_that_of_i128() {
        let max = i128::MAX.to_string();
        assert_eq!(scaled(&max, 0, 0), Some((i128::MAX, true)));
        assert_eq!(scaled(&format!("{max}.5"), 0, 0), None);
        assert_eq!(scaled(&format!("{}.5", u128::MAX), 0, 0), None);
        assert_eq!(scaled("1", 39, 0), None);
    }
}
