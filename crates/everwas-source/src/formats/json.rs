//! JSON Lines and arrays of objects. Values are kept as they were written until a type is chosen
//! for them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_core::warning::Warning;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::cells::{Cells, CellKind, CellSpan};
use super::chunks::{TextChunk, RowSyntax, SAMPLE_BYTES};
use super::encoding::TextInput;
use super::{Extent, CellLayout, chunks};
use crate::input::Input;
use crate::limits::MAX_COLUMNS;
use crate::morsel::{CHUNK_ROWS, Morsels};
use crate::settings::SourceSettings;

#[derive(Clone)]
pub(super) struct Json {
    text: Arc<TextInput>,
    is_array: bool,
    /// Whether each line is one object, so that the file can be cut without following its brackets.
    is_by_line: bool,
    bytes_per_row: usize,
    start: (usize, u64),
}

impl Json {
    pub(super) fn open(input: Input, settings: &SourceSettings) -> Result<Self> {
        let (text, head) = TextInput::new(input, settings.encoding.map(|charset| charset.0))?;
        let body = head.bytes.trim_ascii_start();
        let is_array = body.starts_with(b"[");
        let offset = head.bytes.len() - body.len() + usize::from(is_array);
        let start = (offset, 1 + text.count_lines(&head.bytes[..offset]));
        let mut lines = body
            .split(|byte| *byte == text.newline)
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty());
        let is_by_line = !is_array
            && lines
                .next()
                .is_some_and(|line| line.ends_with(b"}") && object_ends(line).count() == 1);
        let bytes_per_row = body.len() / object_ends(body).count().max(1);
        Ok(Self {
            text,
            is_array,
            is_by_line,
            bytes_per_row: bytes_per_row.max(1),
            start,
        })
    }

    /// Moves past what may stand between two objects. A `]` is left for the caller.
    fn skip_gap(&self, text: &str, at: usize) -> usize {
        text.len()
            - text[at..]
                .trim_start_matches(|c: char| {
                    c.is_ascii_whitespace() || (self.is_array && c == ',')
                })
                .len()
    }
}

/// The offset after each outermost object.
fn object_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut at = 0;
    let mut depth = 0_usize;
    std::iter::from_fn(move || {
        loop {
            at += memchr::memchr3(b'"', b'{', b'}', bytes.get(at..)?)? + 1;
            match bytes[at - 1] {
                b'{' => depth += 1,
                b'}' if depth <= 1 => {
                    depth = 0;
                    return Some(at);
                }
                b'}' => depth -= 1,
                _ => loop {
                    at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                },
            }
        }
    })
}

impl CellLayout for Json {
    fn header(&self) -> Option<Vec<String>> {
        None
    }

    fn cells(self: Arc<Self>, _: &dyn Fn(&str) -> bool, extent: Extent) -> Result<Morsels<Cells>> {
        let size = match extent {
            Extent::Start => SAMPLE_BYTES,
            Extent::Whole => self
                .bytes_per_row
                .saturating_mul(CHUNK_ROWS)
                .clamp(SAMPLE_BYTES, 8 << 20),
        };
        chunks::cut(Arc::clone(&self.text), self.start, size, Self::clone(&self))
    }

    fn estimated_rows(&self) -> u64 {
        self.text.estimated_bytes() / self.bytes_per_row as u64
    }

    fn warnings(&self) -> Vec<Warning> {
        self.text.warning().into_iter().collect()
    }
}

impl RowSyntax for Json {
    fn whole_rows(&self, bytes: &[u8]) -> usize {
        if self.is_by_line {
            return memchr::memrchr(self.text.newline, bytes).map_or(0, |at| at + 1);
        }
        object_ends(bytes).last().unwrap_or(0)
    }

    fn parse(
        &self,
        TextChunk {
            mut text,
            mut line,
            is_last,
        }: TextChunk,
    ) -> Result<Cells> {
        let input = &self.text.input;
        let mut table = CellsBuilder {
            base: &text,
            ..CellsBuilder::default()
        };
        let mut at = self.skip_gap(&text, 0);
        let mut counted = 0;
        loop {
            line += self.text.count_lines(&text.as_bytes()[counted..at]);
            counted = at;
            let rest = &text[at..];
            if self.is_array && is_last && rest.is_empty() {
                return Err(input.damaged("its array is never closed"));
            }
            if rest.is_empty()
                || (self.is_array && is_last && rest.starts_with(']') && rest.trim_end() == "]")
            {
                break;
            }
            let mut objects = serde_json::Deserializer::from_str(rest).into_iter::<JsonObject<'_>>();
            let invalid = |error: serde_json::Error| {
                let within = if error.is_eof() {
                    0
                } else {
                    error.line().saturating_sub(1) as u64
                };
                let hint = if error.is_eof() {
                    "the file may be cut off; export or copy it again"
                } else {
                    "the file must hold one object a line, or one array of objects"
                };
                input
                    .error_at(line + within, message(&error))
                    .with_hint(hint)
            };
            let Some(JsonObject(entries)) = objects.next().transpose().map_err(invalid)? else {
                break;
            };
            table.add_row(line, &entries).map_err(|error| {
                input
                    .error_at(line, error.message())
                    .with_hint(error.hint().unwrap_or("correct the line"))
            })?;
            at = self.skip_gap(&text, at + objects.byte_offset());
        }
        let CellsBuilder {
            mut columns,
            lines,
            copies,
            ..
        } = table;
        for (_, spans) in &mut columns {
            spans.resize(lines.len(), CellSpan::default());
        }
        text.push_str(&copies);
        Ok(Cells {
            text,
            columns,
            lines,
        })
    }
}

/// The rows of a chunk so far.
#[derive(Default)]
struct CellsBuilder<'a> {
    base: &'a str,
    copies: String,
    columns: Vec<(String, Vec<CellSpan>)>,
    places: HashMap<String, usize>,
    lines: Vec<u64>,
}

impl CellsBuilder<'_> {
    fn add_row(&mut self, line: u64, entries: &[(Cow<'_, str>, &str)]) -> Result<()> {
        let row = self.lines.len();
        self.lines.push(line);
        for (index, (key, raw)) in entries.iter().enumerate() {
            // Most files give their keys in one order, which spares the lookup.
            let place = match self.columns.get(index) {
                Some((name, _)) if name == key => index,
                _ => *self
                    .places
                    .entry(key.trim().to_lowercase())
                    .or_insert_with(|| {
                        self.columns.push((key.trim().to_owned(), Vec::new()));
                        self.columns.len() - 1
                    }),
            };
            if place >= MAX_COLUMNS {
                return Err(Error::input("the objects have over 10,000 different keys")
                    .with_hint("each object must be one row, with the column names as its keys"));
            }
            let span = match value(raw).map_err(|error| Error::input(message(&error)))? {
                None => CellSpan::default(),
                Some((Cow::Borrowed(text), kind)) => {
                    let start = text.as_ptr().addr() - self.base.as_ptr().addr();
                    CellSpan::new(start, start + text.len(), kind)
                }
                Some((Cow::Owned(text), kind)) => {
                    let start = self.base.len() + self.copies.len();
                    self.copies.push_str(&text);
                    CellSpan::new(start, start + text.len(), kind)
                }
            };
            let spans = &mut self.columns[place].1;
            if spans.len() > row {
                return Err(repeated_key(key));
            }
            spans.resize(row, CellSpan::default());
            spans.push(span);
        }
        Ok(())
    }
}

pub(super) fn repeated_key(key: &str) -> Error {
    Error::input(format!("an object has the key `{key}` twice"))
        .with_hint("remove or rename one; letter case does not tell keys apart")
}

/// The parser's complaint, without its place, which counts from the start of the object.
pub(super) fn message(error: &serde_json::Error) -> String {
    let text = error.to_string();
    format!(
        "the JSON is not valid: {}",
        text.rsplit_once(" at line ")
            .map_or(&*text, |(complaint, _)| complaint)
    )
}

/// The text and kind of a value whose syntax has been checked, or `None` for `null`.
pub(super) fn value(raw: &str) -> serde_json::Result<Option<(Cow<'_, str>, CellKind)>> {
    Ok(Some(match raw.as_bytes() {
        b"null" => return Ok(None),
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => {
            (raw[1..raw.len() - 1].into(), CellKind::String)
        }
        [b'"', ..] => (serde_json::from_str::<String>(raw)?.into(), CellKind::String),
        [b'{' | b'[', ..] => (raw.into(), CellKind::Nested),
        _ => (raw.into(), CellKind::Typed),
    }))
}

/// An object or an array, with its values as they were written.
pub(super) enum NestedJson<'a> {
    Object(Vec<(Cow<'a, str>, &'a str)>),
    Array(Vec<&'a str>),
}

pub(super) fn nested(raw: &str) -> Option<NestedJson<'_>> {
    if raw.starts_with('{') {
        return serde_json::from_str(raw)
            .ok()
            .map(|JsonObject(entries)| NestedJson::Object(entries));
    }
    Some(NestedJson::Array(
        serde_json::from_str::<Vec<&RawValue>>(raw)
            .ok()?
            .into_iter()
            .map(RawValue::get)
            .collect(),
    ))
}

/// An object's entries, in order and with any repeats.
struct JsonObject<'a>(Vec<(Cow<'a, str>, &'a str)>);

/// A bare `Cow` would always be copied.
#[derive(serde::Deserialize)]
struct JsonKey<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for JsonObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(JsonObject(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for JsonObject<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((JsonKey(key), raw)) = map.next_entry::<JsonKey<'de>, &RawValue>()? {
            self.0.push((key, raw.get()));
        }
        Ok(self)
    }
}
