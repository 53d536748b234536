//! Floats as text, as each dialect prints them.

use everwas_rules::dialect::Dialect;

pub(super) fn double_text(dialect: Dialect, value: f64) -> String {
    float_text(dialect, value, &format!("{:e}", value.abs()))
}

/// The value as the dialect prints it. `shortest` is its magnitude in the fewest digits that give
/// it back, as in `1.5e3`.
pub(super) fn float_text(dialect: Dialect, value: f64, shortest: &str) -> String {
    let is_spark = dialect == Dialect::Spark;
    let sign = if value.is_sign_negative() && !(is_spark && value.is_nan()) {
        "-"
    } else {
        ""
    };
    let Some((mantissa, Ok(exponent))) = shortest
        .split_once('e')
        .map(|(digits, power)| (digits, power.parse::<i32>()))
    else {
        let names = if is_spark {
            ["Infinity", "NaN"]
        } else {
            ["inf", "nan"]
        };
        return format!("{sign}{}", names[usize::from(value.is_nan())]);
    };
    let digits = mantissa.replace('.', "");
    let size = exponent.unsigned_abs() as usize;
    match (exponent, is_spark) {
        (..-3 | 7.., true) => format!(
            "{sign}{mantissa}{}E{exponent}",
            if digits.len() == 1 { ".0" } else { "" }
        ),
        (..-4 | 16.., false) => format!("{sign}{mantissa}e{exponent:+03}"),
        (..0, _) => format!("{sign}0.{}{digits}", "0".repeat(size - 1)),
        _ => {
            let digits = format!("{digits:0<width$}", width = size + 2);
            format!("{sign}{}.{}", &digits[..=size], &digits[size + 1..])
        }
    }
}
