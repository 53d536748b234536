//! Functions of text. Places and lengths count characters.

use arrow::datatypes::DataType;
use everwas_core::error::Result;
use everwas_core::types::list_of;

use super::{KernelBody, KernelRow, KernelValue, Returns, bad};

/// The characters that padding may make.
const MAX_PADDED: i64 = 1 << 24;

pub(super) fn find(name: &str) -> Option<(Returns, KernelBody)> {
    let body: KernelBody = match name {
        "duckdb_substring" => |row| Ok(duckdb_substring(row)),
        "spark_substring" => |row| Ok(spark_substring(row)),
        "slice" => |row| Ok(slice(row)),
        "duckdb_split_part" => |row| Ok(part(&split(row), row.int(2))),
        "spark_split_part" => |row| match (row.text(1), row.int(2)) {
            (_, 0) => Err(bad("`split_part` counts from 1")),
            ("", place) => Ok(part(&[row.text(0)], place)),
            (_, place) => Ok(part(&split(row), place)),
        },
        "split" => {
            let body: KernelBody = |row| {
                Ok(KernelValue::Texts(
                    split(row).into_iter().map(Into::into).collect(),
                ))
            };
            return Some((Returns::Always(list_of(DataType::Utf8)), body));
        }
        "substring_index" => substring_index,
        "duckdb_upper" => |row| Ok(duckdb_upper(row)),
        "duckdb_lower" => |row| {
            Ok(KernelValue::Text(
                row.text(0)
                    .chars()
                    .filter_map(|c| c.to_lowercase().next())
                    .collect(),
            ))
        },
        "initcap" => |row| Ok(initcap(row)),
        "lpad" => |row| pad(row).map(|(text, padding)| KernelValue::Text(padding + &text)),
        "rpad" => |row| pad(row).map(|(text, padding)| KernelValue::Text(text + &padding)),
        "replace" => |row| {
            Ok(KernelValue::Text(if row.text(1).is_empty() {
                row.text(0).into()
            } else {
                row.text(0).replace(row.text(1), row.text(2))
            }))
        },
        "concat" => |row| {
            Ok(KernelValue::Text(
                (0..)
                    .take_while(|at| row.has(*at))
                    .map(|at| row.text(at))
                    .collect(),
            ))
        },
        // The characters that DuckDB trims.
        "spaces" => |_| {
            let spaces = " \u{a0}\u{1680}\u{202f}\u{205f}\u{3000}"
                .chars()
                .chain('\u{2000}'..='\u{200a}');
            Ok(KernelValue::Text(spaces.collect()))
        },
        "sha_name" => |row| match row.int(0) {
            0 => Ok(KernelValue::Text("sha256".into())),
            bits @ (224 | 256 | 384 | 512) => Ok(KernelValue::Text(format!("sha{bits}"))),
            bits => Err(bad(format_args!("`sha2` has no form of {bits} bits"))
                .with_hint("give 224, 256, 384 or 512")),
        },
        "spark_ended" => |row| {
            let breaks = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
            if row.text(0).ends_with(breaks)
                && row.text(1).contains(crate::dialect::regex::JAVA_END)
            {
                let hint = "trim the line break first, or write `\\\\z` for the very end";
                return Err(bad(
                    "`$` in a pattern is not supported on text that ends in a line break",
                )
                .with_hint(hint));
            }
            Ok(KernelValue::Text(row.text(0).into()))
        },
        "like_pattern" => like_pattern,
        "uuid" => |row| {
            let parsed = uuid::Uuid::try_parse(row.text(0)).map_err(|error| {
                bad(format_args!("`{}` is not a UUID", row.text(0))).with_source(error)
            });
            Ok(KernelValue::Text(parsed?.to_string()))
        },
        // A pattern that matches a whole text, and whose group 1 is the first match of the given
        // one, if there is any.
        "whole_pattern" => |row| {
            Ok(KernelValue::Text(format!(
                r"\A(?:(?s:.*?)({})(?s:.*)|(?s:.*))\z",
                row.text(0)
            )))
        },
        "group" => |row| {
            Ok(KernelValue::Text(format!(
                "${{{}}}",
                row.int(0).saturating_add(1)
            )))
        },
        _ => return None,
    };
    Some((Returns::Always(DataType::Utf8View), body))
}

/// DuckDB's `substring`. A negative start counts from the end, and a negative length reaches back.
fn duckdb_substring(row: &KernelRow<'_>) -> KernelValue {
    let start = if row.int(1) < 0 {
        length(row) + row.int(1)
    } else {
        row.int(1) - 1
    };
    let end = if row.has(2) {
        start.saturating_add(row.int(2))
    } else {
        i64::MAX
    };
    between(row, start.min(end), start.max(end))
}

/// Spark's `substring`. A negative start counts from the end, and a start of 0 is taken for 1.
fn spark_substring(row: &KernelRow<'_>) -> KernelValue {
    let start = if row.int(1) < 0 {
        length(row) + row.int(1)
    } else {
        (row.int(1) - 1).max(0)
    };
    let end = if row.has(2) {
        start.saturating_add(row.int(2))
    } else {
        i64::MAX
    };
    between(row, start, end)
}

/// `text[from:to]`, with both ends included. A negative place counts from the end.
fn slice(row: &KernelRow<'_>) -> KernelValue {
    let from_end = |place: i64| {
        if place < 0 {
            length(row) + place + 1
        } else {
            place
        }
    };
    between(row, from_end(row.int(1)) - 1, from_end(row.int(2)))
}

/// DuckDB maps each character to exactly one other.
fn duckdb_upper(row: &KernelRow<'_>) -> KernelValue {
    let upper = |c: char| {
        if c == 'ß' {
            'ẞ'
        } else {
            only(c.to_uppercase()).unwrap_or(c)
        }
    };
    KernelValue::Text(row.text(0).chars().map(upper).collect())
}

/// Each word between spaces in lower case, with a capital first.
fn initcap(row: &KernelRow<'_>) -> KernelValue {
    let capital = |word: &str| {
        let mut chars = word.chars();
        chars
            .next()
            .into_iter()
            .flat_map(char::to_uppercase)
            .chain(chars)
            .collect::<String>()
    };
    KernelValue::Text(
        row.text(0)
            .to_lowercase()
            .split(' ')
            .map(capital)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

/// The character, if there is exactly one.
fn only(mut chars: impl ExactSizeIterator<Item = char>) -> Option<char> {
    if chars.len() == 1 { chars.next() } else { None }
}

fn length(row: &KernelRow<'_>) -> i64 {
    row.text(0).chars().count().try_into().unwrap_or(i64::MAX)
}

fn size(number: i64) -> usize {
    number.try_into().unwrap_or_default()
}

/// The characters from `start` up to `end`, counted from 0.
fn between(row: &KernelRow<'_>, start: i64, end: i64) -> KernelValue {
    KernelValue::Text(
        row.text(0)
            .chars()
            .take(size(end))
            .skip(size(start))
            .collect(),
    )
}

/// With no separator, each character is a part.
fn split<'a>(row: &'a KernelRow<'_>) -> Vec<&'a str> {
    match (row.text(0), row.text(1)) {
        ("", _) => vec![""],
        (text, "") => text.split_inclusive(|_| true).collect(),
        (text, separator) => text.split(separator).collect(),
    }
}

fn part(parts: &[&str], place: i64) -> KernelValue {
    let index = if place < 0 {
        parts.len().checked_sub(size(place.saturating_neg()))
    } else {
        size(place).checked_sub(1)
    };
    KernelValue::Text(
        index
            .and_then(|index| parts.get(index))
            .copied()
            .unwrap_or_default()
            .into(),
    )
}

#[expect(clippy::unnecessary_wraps, reason = "it is a body")]
fn substring_index(row: &KernelRow<'_>) -> Result<KernelValue> {
    let text = row.text(0);
    let separator = row.text(1);
    let count = row.int(2);
    // Occurrences of the separator may overlap.
    let mut places = text
        .char_indices()
        .map(|(at, _)| at)
        .filter(|at| text[*at..].starts_with(separator));
    let part = match count {
        _ if separator.is_empty() || count == 0 => Some(""),
        1.. => places.nth(size(count - 1)).map(|at| &text[..at]),
        _ => places
            .nth_back(size(-(count + 1)))
            .map(|at| &text[at + separator.len()..]),
    };
    Ok(KernelValue::Text(part.unwrap_or(text).into()))
}

/// The text, cut to the length, and what fills it up.
fn pad(row: &KernelRow<'_>) -> Result<(String, String)> {
    if row.int(1) > MAX_PADDED {
        return Err(bad(format_args!(
            "a text cannot be padded to {} characters",
            row.int(1)
        )));
    }
    let padding = row
        .text(2)
        .chars()
        .cycle()
        .take(size(row.int(1).saturating_sub(length(row))));
    Ok((
        row.text(0).chars().take(size(row.int(1))).collect(),
        padding.collect(),
    ))
}

/// A pattern of `LIKE` that has the given escape, or none, with the backslash as its escape.
fn like_pattern(row: &KernelRow<'_>) -> Result<KernelValue> {
    let mut out = String::new();
    let mut chars = row.text(0).chars();
    let escape = row.text(1).chars().next();
    while let Some(next) = chars.next() {
        let is_escaped = Some(next) == escape;
        let next = if is_escaped {
            chars
                .next()
                .ok_or_else(|| bad("a pattern of `LIKE` ends in its escape"))?
        } else {
            next
        };
        if next == '\\' || (is_escaped && matches!(next, '%' | '_')) {
            out.push('\\');
        }
        out.push(next);
    }
    Ok(KernelValue::Text(out))
}
