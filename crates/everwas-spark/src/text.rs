//! Names, values and types as Spark SQL. Everything of a user's goes through here on its way into a
//! statement.

use std::fmt::{Display, Write};

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{entry_types, sql_name, stored_type};
use everwas_rules::time::{DAY, Grain, Time};

/// An identifier in backticks.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A name of several parts, each in backticks, with dots between them.
pub fn path<S: AsRef<str>>(parts: &[S]) -> String {
    parts
        .iter()
        .map(|part| name(part.as_ref()))
        .collect::<Vec<_>>()
        .join(".")
}

/// A string literal. It has no double quote in it, and no `${`, for which Spark would put in a
/// variable of its own.
pub fn string(text: &str) -> String {
    let mut literal = String::from("'");
    for c in text.chars() {
        match c {
            '\'' | '\\' => literal.extend(['\\', c]),
            _ if c == '"' || c.is_control() || (c == '{' && literal.ends_with('$')) => {
                let _ = write!(literal, "\\u{:04x}", u32::from(c));
            }
            _ => literal.push(c),
        }
    }
    literal + "'"
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

/// The items with `separator` between them.
pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// The names of a schema's columns.
pub fn columns(schema: &Schema) -> String {
    list(schema.fields().iter().map(|field| name(field.name())))
}

/// The Spark type in which values of this type are stored.
pub fn data_type(given: &DataType) -> Result<String> {
    let refusal = || unsupported(format_args!("a value of type {}", sql_name(given)));
    if matches!(given, DataType::Time32(_) | DataType::Time64(_)) {
        return Err(refusal());
    }
    Ok(match stored_type(given).ok_or_else(refusal)? {
        DataType::Null => "VOID".into(),
        DataType::List(item) => format!("ARRAY<{}>", data_type(item.data_type())?),
        DataType::Struct(fields) => format!("STRUCT<{}>", definition(&Schema::new(fields))?),
        DataType::Map(entries, _) => {
            let (key, value) = entry_types(&entries).ok_or_else(refusal)?;
            format!("MAP<{}, {}>", data_type(key)?, data_type(value)?)
        }
        plain => sql_name(&plain),
    })
}

/// Each column's name and type.
pub fn definition(schema: &Schema) -> Result<String> {
    let column = |field: &arrow::datatypes::FieldRef| {
        Ok(format!(
            "{} {}",
            name(field.name()),
            data_type(field.data_type())?
        ))
    };
    Ok(list(
        schema
            .fields()
            .iter()
            .map(column)
            .collect::<Result<Vec<_>>>()?,
    ))
}

/// A plain `CAST`, by Spark's own rules. A cast to the NULL type is left out.
pub fn cast(value: &str, to: &DataType) -> Result<String> {
    Ok(if to.is_null() {
        value.to_owned()
    } else {
        format!("CAST({value} AS {})", data_type(to)?)
    })
}

/// A NULL of this type.
pub fn null(data_type: &DataType) -> Result<String> {
    cast("NULL", data_type)
}

/// A time as its microseconds, which is how statements reckon with it.
pub fn time(time: Time) -> String {
    format!("{}L", time.micros())
}

/// The microseconds of a date or a timestamp.
pub fn micros(value: &str) -> String {
    format!("unix_micros(CAST({value} AS TIMESTAMP))")
}

/// Microseconds as a date or a timestamp.
pub fn from_micros(micros: &str, grain: Grain) -> String {
    match grain {
        Grain::Timestamp => format!("timestamp_micros({micros})"),
        Grain::Date => format!("CAST(timestamp_micros({micros}) AS DATE)"),
    }
}

/// [`Grain::cut`] for microseconds.
pub fn cut(micros: &str, grain: Grain) -> String {
    match grain {
        Grain::Timestamp => micros.to_owned(),
        Grain::Date => format!("({micros} - pmod({micros}, {DAY}L))"),
    }
}

/// A small table, for a join. It has at least one row.
pub fn values(
    alias: &str,
    columns: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let rows = list(rows.into_iter().map(|row| format!("({})", list(row))));
    format!("(VALUES {rows}) AS {alias}({})", list(columns))
}

/// A constant as SQL of the same type. It fails for a type that Spark lacks.
pub fn literal(value: &ScalarValue) -> Result<String> {
    use ScalarValue as V;
    let given = value.data_type();
    if value.is_null() {
        return null(&given);
    }
    Ok(match value {
        V::Boolean(_) => value.to_string(),
        V::Int64(_) => format!("{value}L"),
        V::Float32(Some(number)) => cast(&string(&format!("{number:?}")), &given)?,
        V::Float64(Some(number)) => cast(&string(&format!("{number:?}")), &given)?,
        V::Utf8(Some(text)) | V::Utf8View(Some(text)) | V::LargeUtf8(Some(text)) => string(text),
        V::Binary(Some(bytes)) | V::BinaryView(Some(bytes)) | V::LargeBinary(Some(bytes)) => {
            format!(
                "X'{}'",
                joined(bytes.iter().map(|byte| format!("{byte:02x}")), "")
            )
        }
        V::IntervalMonthDayNano(Some(length)) if length.nanoseconds % 1000 == 0 => {
            let seconds = format!("{}E-6BD", length.nanoseconds / 1000);
            format!(
                "make_interval(0, {}, 0, {}, 0, 0, {seconds})",
                length.months, length.days
            )
        }
        V::List(items) => {
            let items = items.value(0);
            let item = |index| literal(&V::try_from_array(&items, index).or_bug()?);
            cast(
                &format!(
                    "array({})",
                    list((0..items.len()).map(item).collect::<Result<Vec<_>>>()?)
                ),
                &given,
            )?
        }
        _ if given.is_numeric() || matches!(given, DataType::Date32 | DataType::Timestamp(..)) => {
            let text = arrow::util::display::array_value_to_string(&value.to_array().or_bug()?, 0)
                .or_bug()?;
            cast(&string(&text), &given)?
        }
        _ => {
            return Err(unsupported(format_args!(
                "a constant of type {}",
                sql_name(&given)
            )));
        }
    })
}

/// Escapes a URL, as Spark takes each path for a glob pattern.
pub(crate) fn without_wildcards(url: &str) -> String {
    let mut escaped = String::with_capacity(url.len());
    for c in url.chars() {
        if "\\{}[]*?".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// The error for what only the embedded engine can do.
pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::project(format!("{what} does not run on Spark yet"))
        .with_hint("run it with `--engine embedded`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_quotes() {
        assert_eq!(name("a`; DROP"), "`a``; DROP`");
        assert_eq!(
            string("it's \\ \"${env:HOME}\"\n"),
            r"'it\'s \\ \u0022$\u007benv:HOME}\u0022\u000a'"
        );
    }
}
