//! Keys as text: for people in messages, and for digests that must not depend on a column's width.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float32Type, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use sha2::{Digest, Sha256};

use super::times;
use crate::error::{OrBug, Result};

/// One value for a message: text in quotes, and at most a line's worth.
pub fn quoted(array: &dyn Array, row: usize) -> String {
    const LONGEST: usize = 80;
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"));
    let mut text = formatter
        .and_then(|formatter| formatter.value(row).try_to_string())
        .unwrap_or_else(|_| "?".into());
    if text.len() > LONGEST {
        text.replace_range(text.floor_char_boundary(LONGEST).., "...");
    }
    let text = text.replace(char::is_control, "\u{fffd}");
    if array.data_type().is_string() && array.is_valid(row) {
        format!("'{text}'")
    } else {
        text
    }
}

/// One key for a message, such as `'tea'`, or `('tea', 2)` if it has several parts.
pub fn key(parts: &[ArrayRef], row: usize) -> String {
    let parts: Vec<_> = parts.iter().map(|part| quoted(part, row)).collect();
    if parts.len() == 1 {
        parts.concat()
    } else {
        format!("({})", parts.join(", "))
    }
}

/// Appends the text of one row's value.
type WriteValue<'a> = Box<dyn Fn(usize, &mut String) -> std::fmt::Result + 'a>;

/// SHA-256 digests of rows, as `docs/format.md` defines them.
pub struct Digests<'a> {
    parts: Vec<(&'a ArrayRef, WriteValue<'a>)>,
    value: String,
    text: String,
}

impl<'a> Digests<'a> {
    /// For rows whose parts are these columns, in this order.
    pub fn new(parts: &'a [ArrayRef]) -> Result<Self> {
        let parts = parts
            .iter()
            .map(|part| Ok((part, writer(part)?)))
            .collect::<Result<_>>()?;
        Ok(Self {
            parts,
            value: String::new(),
            text: String::new(),
        })
    }

    /// The digest of `prefix` and the row's parts, in hexadecimal. For the parts `'tea'` and NULL,
    /// the text that is hashed is `prefix` and then `3:tea;-;`.
    pub fn of(&mut self, prefix: &str, row: usize) -> Result<&str> {
        prefix.clone_into(&mut self.text);
        for (part, write_value) in &self.parts {
            if part.is_null(row) {
                self.text.push_str("-;");
                continue;
            }
            self.value.clear();
            write_value(row, &mut self.value).or_bug()?;
            write!(self.text, "{}:{};", self.value.len(), self.value).or_bug()?;
        }
        let digest = Sha256::digest(&self.text);
        self.text.clear();
        self.text.extend(hex(&digest));
        Ok(&self.text)
    }
}

fn hex(bytes: &[u8]) -> impl Iterator<Item = char> {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]))
}

/// Writes a value so that widening its column does not change the text.
fn writer(array: &ArrayRef) -> Result<WriteValue<'_>> {
    Ok(match array.data_type() {
        DataType::Date32 | DataType::Timestamp(..) => {
            let micros = times::micros(array)?;
            Box::new(move |row, out| write!(out, "{}", micros[row]))
        }
        DataType::Float32 => Box::new(|row, out| {
            // Adding zero turns `-0.0` into `0.0`.
            let value = array.as_primitive::<Float32Type>().value(row) + 0.0;
            write!(out, "{value}")
        }),
        DataType::Float64 => Box::new(|row, out| {
            let value = array.as_primitive::<Float64Type>().value(row) + 0.0;
            write!(out, "{value}")
        }),
        &DataType::Decimal128(precision, scale) => Box::new(move |row, out| {
            let text = Decimal128Type::format_decimal(
                array.as_primitive::<Decimal128Type>().value(row),
                precision,
                scale,
            );
            out.write_str(if scale > 0 {
                text.trim_end_matches('0').trim_end_matches('.')
            } else {
                &text
            })
        }),
        _ => {
            const OPTIONS: FormatOptions<'_> = FormatOptions::new().with_null("NULL");
            let formatter = ArrayFormatter::try_new(array, &OPTIONS).or_bug()?;
            Box::new(move |row, out| write!(out, "{}", formatter.value(row)))
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int8Array, StringViewArray};

    use super::*;

    fn digest(parts: &[ArrayRef]) -> String {
        Digests::new(parts).unwrap().of("", 0).unwrap().to_owned()
    }

    #[test]
    fn a_digest_follows_the_documented_text() {
        let parts: [ArrayRef; 2] = [
            Arc::new(StringViewArray::from(vec!["é;"])),
            Arc::new(Int8Array::from(vec![None])),
        ];
        assert_eq!(
            digest(&parts),
            hex(&Sha256::digest("3:é;;-;")).collect::<String>()
        );
    }

    #[test]
    fn widening_keeps_the_digest() {
        let narrow = digest(&[Arc::new(Int8Array::from(vec![100]))]);
        assert_eq!(narrow, digest(&[Arc::new(Float64Array::from(vec![100.0]))]));
        assert_eq!(
            narrow,
            digest(&[Arc::new(
                Decimal128Array::from(vec![10000])
                    .with_precision_and_scale(9, 2)
                    .unwrap()
            )])
        );
    }
}
