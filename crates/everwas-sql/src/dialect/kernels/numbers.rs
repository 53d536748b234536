//! Exact arithmetic, and rounding.

use arrow::datatypes::{DataType, i256};
use everwas_core::error::Result;
use everwas_core::types::sql_name;
use everwas_rules::dialect::Dialect;

use super::{KernelBody, KernelRow, KernelValue, Returns, bad};
use crate::dialect::{parse, types};

pub(super) fn find(name: &str) -> Option<(Returns, KernelBody)> {
    let same = Returns::From(|from, _| from.clone());
    let double = Returns::Always(DataType::Float64);
    Some(match name {
        "duckdb_round" => (
            Returns::From(|from, kept| shortened(from, kept, |dropped| dropped)),
            round,
        ),
        "spark_round" => (
            Returns::From(|from, kept| shortened(from, kept, |_| 1)),
            round,
        ),
        "duckdb_round_float" => (same, |row| {
            let value = row.float(0);
            let unit = power_of_ten(kept(row).abs());
            let rounded = if kept(row) < 0 {
                (value / unit).round() * unit
            } else {
                (value * unit).round() / unit
            };
            Ok(KernelValue::Float(if rounded.is_finite() {
                rounded
            } else {
                value
            }))
        }),
        // Spark rounds the digits that it would print.
        "spark_round_float" => (same, |row| {
            let rounded = i8::try_from(kept(row))
                .ok()
                .and_then(|kept| parse::scaled(&format!("{:e}", row.float(0)), kept));
            let rounded =
                rounded.and_then(|digits| format!("{digits}e{}", -kept(row)).parse().ok());
            Ok(KernelValue::Float(rounded.unwrap_or(row.float(0))))
        }),
        // DataFusion's own functions fail for some arguments, and are rewritten into other
        // functions for some.
        "power" => (double, |row| {
            Ok(KernelValue::Float(row.float(0).powf(row.float(1))))
        }),
        "nearest" => (Returns::Always(DataType::Int64), |row| {
            whole(row.float(0).round_ties_even())
                .map(KernelValue::Exact)
                .ok_or_else(|| bad("a number is out of range"))
        }),
        "quantile" => (double, quantile),
        "sqrt" => (double, |row| Ok(KernelValue::Float(row.float(0).sqrt()))),
        "seconds" => (double, |row| {
            Ok(KernelValue::Float(ratio(row.exact(0).0, 1_000_000)))
        }),
        "duckdb_average" => (double, |row| {
            let (sum, scale) = row.exact(0);
            Ok(KernelValue::Float(ratio(
                sum,
                row.exact(1)
                    .0
                    .saturating_mul(10_i128.pow(scale.unsigned_abs().into())),
            )))
        }),
        // Checks a place in a list, counted from 1 or from the end, against the list's length.
        "place" => (Returns::Always(DataType::Int64), |row| {
            if row.int(0) == 0 || row.int(0).saturating_abs() > row.int(1) {
                return Err(bad("an index is outside its array")
                    .with_hint("use `get` or `try_element_at` to get NULL"));
            }
            Ok(KernelValue::Exact(row.int(0).into()))
        }),
        "floor" => (Returns::From(integral), |row| {
            Ok(cut(row, i128::div_euclid))
        }),
        "ceil" => (Returns::From(integral), |row| {
            Ok(cut(row, |value, unit| -(-value).div_euclid(unit)))
        }),
        "trunc" => (Returns::From(integral), |row| {
            Ok(cut(row, |value, unit| value / unit))
        }),
        // From a sum, which has ten more digits than its values, and a count.
        "spark_average" => (
            Returns::From(|sum, _| {
                let (whole, scale) = types::digits(Dialect::Spark, sum);
                types::decimal(
                    if whole + scale < types::MAX_DIGITS.into() {
                        whole - 10
                    } else {
                        whole
                    },
                    scale + 4,
                )
            }),
            divide,
        ),
        _ => return None,
    })
}

/// The type of a rounded number. `carry` gives the digits that its whole part gains, from those
/// that are dropped.
fn shortened(from: &DataType, kept: i32, carry: fn(i32) -> i32) -> DataType {
    let (whole, scale) = types::digits(Dialect::DuckDb, from);
    let kept = kept.clamp(0, scale);
    if from.is_integer() {
        from.clone()
    } else {
        types::decimal(whole + carry(scale - kept), kept)
    }
}

#[expect(clippy::cast_precision_loss, reason = "the result is a float")]
fn ratio(dividend: i128, divisor: i128) -> f64 {
    dividend as f64 / divisor as f64
}

/// The quantile of a list, interpolated. DataFusion's own function interpolates only to six digits.
#[expect(clippy::cast_precision_loss, reason = "it is a count of rows")]
fn quantile(row: &KernelRow<'_>) -> Result<KernelValue> {
    let mut values = row.floats(0);
    let share = row.float(1);
    if !(0.0..=1.0).contains(&share) {
        return Err(bad(format_args!(
            "the share {share} is not between 0 and 1"
        )));
    }
    values.sort_by(f64::total_cmp);
    let place = (values.len() as f64 - 1.0) * share;
    let at = |place: f64| values.get(usize::try_from(whole(place)?).ok()?);
    let between = |(low, high): (&f64, &f64)| low * (1.0 - place.fract()) + high * place.fract();
    Ok(at(place.floor())
        .zip(at(place.ceil()))
        .map(between)
        .map_or(KernelValue::Null, KernelValue::Float))
}

fn integral(from: &DataType, _: i32) -> DataType {
    let (whole, scale) = types::digits(Dialect::DuckDb, from);
    types::decimal(whole + scale.min(1), 0)
}

fn cut(row: &KernelRow<'_>, divide: fn(i128, i128) -> i128) -> KernelValue {
    let (value, scale) = row.exact(0);
    KernelValue::Exact(divide(value, 10_i128.pow(scale.unsigned_abs().into())))
}

fn kept(row: &KernelRow<'_>) -> i32 {
    row.int(1).clamp(-400, 400).try_into().unwrap_or_default()
}

fn round(row: &KernelRow<'_>) -> Result<KernelValue> {
    let (value, scale) = row.exact(0);
    let kept = kept(row).clamp(-38, scale.into());
    fitted(
        row,
        rescale(value, scale.into(), kept).map(i256::from_i128),
        kept,
    )
}

/// The float that is nearest to a power of ten, which repeated multiplication would miss.
pub(crate) fn power_of_ten(exponent: i32) -> f64 {
    #[expect(clippy::cast_precision_loss, reason = "this rounds to the nearest")]
    u32::try_from(exponent)
        .ok()
        .and_then(|exponent| 10_u128.checked_pow(exponent))
        .map_or_else(|| 10_f64.powi(exponent), |power| power as f64)
}

/// A float that has no fraction, as an integer.
pub(crate) fn whole(value: f64) -> Option<i128> {
    #[expect(clippy::cast_possible_truncation, reason = "it is in range")]
    (value.abs() < 1e38).then_some(value as i128)
}

fn shifted(value: i256, places: i32) -> Option<i256> {
    value.checked_mul(i256::from_i128(10).checked_pow(places.try_into().ok()?)?)
}

/// The quotient, with halves rounded away from zero.
fn quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let quotient = dividend.checked_div(divisor)?;
    let rest = dividend.checked_rem(divisor)?.wrapping_abs();
    let is_far = rest >= divisor.wrapping_abs() - rest;
    quotient.checked_add(if is_far {
        dividend.signum() * divisor.signum()
    } else {
        i256::ZERO
    })
}

fn rescale_wide(value: i256, from: i32, to: i32) -> Option<i128> {
    match to - from {
        0 => Some(value),
        more @ 1.. => shifted(value, more),
        fewer => quotient(value, shifted(i256::ONE, -fewer)?),
    }?
    .to_i128()
}

/// The digits of a decimal in another scale.
pub(crate) fn rescale(value: i128, from: i32, to: i32) -> Option<i128> {
    rescale_wide(i256::from_i128(value), from, to)
}

fn scale_of(row: &KernelRow<'_>) -> i32 {
    types::digits(Dialect::DuckDb, row.to).1
}

/// A result of this `scale`, in the scale of the result's type. Fails if it has overflowed.
fn fitted(row: &KernelRow<'_>, value: Option<i256>, scale: i32) -> Result<KernelValue> {
    let value = value.and_then(|value| rescale_wide(value, scale, scale_of(row)));
    value.map(KernelValue::Exact).ok_or_else(|| {
        bad(format_args!(
            "a result does not fit in {}",
            sql_name(row.to)
        ))
    })
}

/// The two operands in one scale, and that scale. Twice 38 digits fit.
fn aligned(row: &KernelRow<'_>) -> (i256, i256, i32) {
    let left = row.exact(0);
    let right = row.exact(1);
    let scale = left.1.max(right.1);
    let align = |(value, own): (i128, i8)| {
        shifted(i256::from_i128(value), (scale - own).into()).unwrap_or(i256::MAX)
    };
    (align(left), align(right), scale.into())
}

pub(crate) fn add(row: &KernelRow<'_>) -> Result<KernelValue> {
    let (left, right, scale) = aligned(row);
    fitted(row, left.checked_add(right), scale)
}

pub(crate) fn subtract(row: &KernelRow<'_>) -> Result<KernelValue> {
    let (left, right, scale) = aligned(row);
    fitted(row, left.checked_sub(right), scale)
}

pub(crate) fn multiply(row: &KernelRow<'_>) -> Result<KernelValue> {
    let (left, first) = row.exact(0);
    let (right, second) = row.exact(1);
    fitted(
        row,
        i256::from_i128(left).checked_mul(i256::from_i128(right)),
        i32::from(first) + i32::from(second),
    )
}

fn check_divisor(row: &KernelRow<'_>) -> Result<()> {
    if row.float(1) == 0.0 && row.exact(1).0 == 0 {
        return Err(bad("division by zero").with_hint("divide by `NULLIF(x, 0)` to get NULL"));
    }
    Ok(())
}

/// Divides. A result that is an integer is cut towards zero.
pub(crate) fn divide(row: &KernelRow<'_>) -> Result<KernelValue> {
    check_divisor(row)?;
    if row.to.is_floating() {
        return Ok(KernelValue::Float(row.float(0) / row.float(1)));
    }
    let (left, right, _) = aligned(row);
    let scale = scale_of(row);
    let exact = if row.to.is_integer() {
        left.checked_div(right)
    } else {
        shifted(left, scale).and_then(|left| quotient(left, right))
    };
    fitted(row, exact, scale)
}

pub(crate) fn modulo(row: &KernelRow<'_>) -> Result<KernelValue> {
    check_divisor(row)?;
    if row.to.is_floating() {
        return Ok(KernelValue::Float(row.float(0) % row.float(1)));
    }
    let (left, right, scale) = aligned(row);
    fitted(row, left.checked_rem(right), scale)
}
