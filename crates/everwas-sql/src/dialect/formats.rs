//! The formats of times: those of `strftime` in DuckDB, and Java's in Spark.
//!
//! Both are compiled to pairs of characters: `'` and a character that stands for itself, or a
//! field's letter as in `strftime` and its least number of digits. So `%Y-%m` and `yyyy-MM`
//! are both compiled to `Y4'-m2`.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use everwas_rules::dialect::Dialect;
use everwas_rules::time::java;
use everwas_rules::time::scan::{OffsetSyntax, Scanner};

use super::regex::Refusal;

/// The fields that [`read`] knows.
const READ: &str = "'YymdHIMSfpbBzX";

/// Compiles a format. With `is_parsed` it is for [`read`], which knows fewer fields than
/// [`write()`].
pub(super) fn compile(dialect: Dialect, format: &str, is_parsed: bool) -> Result<String, Refusal> {
    let mut out = String::new();
    let mut chars = format.chars().peekable();
    let mut is_quoted = false;
    while let Some(next) = chars.next() {
        let mut written = next.to_string();
        let pairs = if dialect == Dialect::DuckDb && next == '%' {
            written.extend(chars.next_if_eq(&'-').into_iter().chain(chars.next()));
            percent(&written[1..]).map(String::from)
        } else if dialect == Dialect::Spark && next == '\'' && chars.next_if_eq(&'\'').is_none() {
            is_quoted = !is_quoted;
            continue;
        } else if dialect == Dialect::Spark
            && !is_quoted
            && (next.is_ascii_alphabetic() || "[]{}#".contains(next))
        {
            written.extend(std::iter::from_fn(|| chars.next_if_eq(&next)));
            java::field(&written).map(|field| format!("{}{}", field.letter, field.digits))
        } else {
            out.extend(['\'', next]);
            continue;
        };
        let pairs = pairs.filter(|pairs| {
            !is_parsed || pairs.chars().step_by(2).all(|field| READ.contains(field))
        });
        let hint = "use numbers for the fields, or put the text together from its parts";
        out.push_str(
            &pairs.ok_or_else(|| (format!("`{written}` in the format `{format}`"), hint))?,
        );
    }
    Ok(out)
}

/// The compiled form of what follows a `%` in DuckDB.
fn percent(specifier: &str) -> Option<&'static str> {
    let known = "Y=Y4 y=y2 m=m2 -m=m1 d=d2 -d=d1 j=j3 -j=j1 H=H2 -H=H1 I=I2 -I=I1 M=M2 -M=M1 S=S2 \
                 -S=S1 f=f6 g=f3 p=p1 b=b1 h=b1 B=B1 a=a1 A=A1 u=u1 w=w1 U=U2 W=W2 V=V2 G=G4 z=z1 \
                 %='% x=Y4'-m2'-d2 X=H2':M2':S2 T=H2':M2':S2";
    known
        .split(' ')
        .filter_map(|entry| entry.split_once('='))
        .find(|(known, _)| *known == specifier)
        .map(|(_, pairs)| pairs)
}

fn pairs(compiled: &str) -> impl Iterator<Item = (char, char)> {
    let mut chars = compiled.chars();
    std::iter::from_fn(move || chars.next().zip(chars.next()))
}

/// `time`, which is in UTC, as text in a compiled format.
pub(super) fn write(time: NaiveDateTime, compiled: &str) -> String {
    let mut out = String::new();
    for (field, detail) in pairs(compiled) {
        let digits = detail.to_digit(10).unwrap_or_default();
        let number = match field {
            'Y' => time.year().unsigned_abs(),
            'y' => time.year().unsigned_abs() % 100,
            'q' => time.quarter(),
            'm' => time.month(),
            'd' => time.day(),
            'j' => time.ordinal(),
            'H' => time.hour(),
            'I' => time.hour12().1,
            'M' => time.minute(),
            'S' => time.second(),
            'f' => time.nanosecond() / 10_u32.pow(9 - digits),
            _ => {
                let _ = match field {
                    '\'' => out.write_char(detail),
                    'z' => out.write_str("+00"),
                    'X' => out.write_char('Z'),
                    _ => write!(out, "{}", time.format(&format!("%{field}"))),
                };
                continue;
            }
        };
        let _ = write!(out, "{number:0width$}", width = digits as usize);
    }
    out
}

/// The time in UTC that all of `text` spells in a compiled format.
pub(super) fn read(dialect: Dialect, text: &str, compiled: &str) -> Option<NaiveDateTime> {
    let is_spark = dialect == Dialect::Spark;
    let text = if is_spark { text } else { text.trim_ascii() };
    let mut text = Scanner::new(text.as_bytes());
    let mut year = if is_spark { 1970 } else { 1900 };
    let mut month = 1;
    let mut day = 1;
    let mut hour = 0;
    let mut minute = 0;
    let mut second = 0;
    let mut micros = 0;
    let mut offset = 0;
    let mut is_pm = None;
    let mut pairs = pairs(compiled).peekable();
    while let Some((field, detail)) = pairs.next() {
        // Java wants as many digits as the format has letters.
        let digits = detail.to_digit(10).unwrap_or_default() as usize;
        let least = if is_spark { digits } else { 1 };
        match field {
            '\'' if detail == ' ' && !is_spark => {
                // In DuckDB, any run of spaces matches any run of white space.
                while pairs.next_if_eq(&('\'', ' ')).is_some() {}
                if !text.spaces() {
                    return None;
                }
            }
            '\'' => {
                if !text.literal(detail.encode_utf8(&mut [0; 4])) {
                    return None;
                }
            }
            'Y' => year = text.number(least, 4)?,
            'y' => {
                year = text
                    .number(least, 2)
                    .map(|short| short + if is_spark || short < 69 { 2000 } else { 1900 })?;
            }
            'm' => month = text.number(least, 2)?,
            'd' => day = text.number(least, 2)?,
            'H' => hour = text.number(least, 2)?,
            'I' => {
                hour = text
                    .number(least, 2)
                    .filter(|hour| (1..=12).contains(hour))
                    .map(|hour| hour % if is_spark { 12 } else { 24 })?;
            }
            'M' => minute = text.number(least, 2)?,
            'S' => second = text.number(least, 2)?,
            'f' => micros = text.fraction(digits)?.micros,
            'p' if text.word("am") => is_pm = Some(false),
            'p' if text.word("pm") => is_pm = Some(true),
            'p' => return None,
            'b' | 'B' => month = month_name(&mut text, field == 'b')?,
            _ if is_spark && text.word("z") => offset = 0,
            _ => offset = text.offset(OffsetSyntax::Lenient)?,
        }
    }
    if !text.is_done() {
        return None;
    }
    let hour = is_pm.map_or(hour, |is_pm| hour % 12 + 12 * u32::from(is_pm));
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)?;
    date.and_hms_micro_opt(hour, minute, second, micros)?
        .checked_sub_signed(TimeDelta::microseconds(offset))
}

/// Takes the English name of a month or, with `is_short`, its first three letters.
fn month_name(text: &mut Scanner<'_>, is_short: bool) -> Option<u32> {
    let mut months = (1..=12_u8).filter_map(|number| chrono::Month::try_from(number).ok());
    let month = months.find(|month| {
        let name = month.name();
        text.word(if is_short { &name[..3] } else { name })
    })?;
    Some(month.number_from_month())
}
