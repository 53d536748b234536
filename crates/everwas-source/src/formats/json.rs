//! JSON Lines and arrays of objects. Values are kept as they were written until a type is chosen
//! for them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use everwas_core::error::{Error, Result};

use crate::input::Input;
use crate::limits::MAX_COLUMNS;
use crate::morsel::{CHUNK_ROWS, Morsels};
use crate::reader::SourceReader;
use crate::settings::SourceSettings;
use crate::text::cells::{CellSpan, CellTable};
use crate::text::chunks::{RowSyntax, TextChunk};
use crate::text::encoding::{SAMPLE_BYTES, TextInput};
use crate::text::file::{CellLayout, Extent, TextFile};
use crate::text::json_value::JsonObject;
use crate::text::{chunks, json_value};

pub(super) fn reader(input: Input, settings: Arc<SourceSettings>) -> Arc<dyn SourceReader> {
    Arc::new(TextFile::new(input, settings, |input, settings| {
        Ok(Arc::new(Json::open(input.clone(), settings)?))
    }))
}

#[derive(Clone)]
struct Json {
    text: Arc<TextInput>,
    is_array: bool,
    /// Whether each line is one object, so that the file can be cut without following its brackets.
    is_by_line: bool,
    bytes_per_row: usize,
    /// The offset and line of the first object.
    start: (usize, u64),
}

impl Json {
    fn open(input: Input, settings: &SourceSettings) -> Result<Self> {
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
        let is_gap = |c: char| c.is_ascii_whitespace() || (self.is_array && c == ',');
        text.len() - text[at..].trim_start_matches(is_gap).len()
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
                // A string, in which brackets do not count.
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

    fn cells(
        self: Arc<Self>,
        _: &dyn Fn(&str) -> bool,
        extent: Extent,
    ) -> Result<Morsels<CellTable>> {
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
}

impl RowSyntax for Json {
    fn whole_rows(&self, bytes: &[u8]) -> usize {
        if self.is_by_line {
            return memchr::memrchr(self.text.newline, bytes).map_or(0, |at| at + 1);
        }
        object_ends(bytes).last().unwrap_or(0)
    }

    fn parse(&self, chunk: TextChunk) -> Result<CellTable> {
        let TextChunk {
            mut text,
            mut line,
            is_last,
        } = chunk;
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
            let mut objects =
                serde_json::Deserializer::from_str(rest).into_iter::<JsonObject<'_>>();
            let invalid = |error: serde_json::Error| invalid_json(input, line, error);
            let Some(JsonObject(entries)) = objects.next().transpose().map_err(invalid)? else {
                break;
            };
            table.add_row(line, &entries).map_err(|error| {
                input
                    .error_at(line, error.message())
                    .with_hint(error.hint().unwrap_or("correct the line"))
                    .with_source(error)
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
        Ok(CellTable {
            text,
            columns,
            lines,
        })
    }
}

/// The error for an object that starts on `line` and does not parse.
fn invalid_json(input: &Input, line: u64, error: serde_json::Error) -> Error {
    let message = json_value::message(&error);
    let ours = if error.is_eof() {
        input
            .error_at(line, message)
            .with_hint("the file may be cut off; export or copy it again")
    } else {
        let line = line + error.line().saturating_sub(1) as u64;
        input
            .error_at(line, message)
            .with_hint("the file must hold one object a line, or one array of objects")
    };
    ours.with_source(error)
}

/// The rows of a chunk so far.
#[derive(Default)]
struct CellsBuilder<'a> {
    /// The chunk's text, which most cells point into.
    base: &'a str,
    /// The strings that had escapes, unescaped. Their spans are as if this came after `base`.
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
            let span = match json_value::value(raw)
                .map_err(|error| Error::input(json_value::message(&error)).with_source(error))?
            {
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
                return Err(json_value::repeated_key(key));
            }
            spans.resize(row, CellSpan::default());
            spans.push(span);
        }
        Ok(())
    }
}
