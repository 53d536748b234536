//! JSON Lines and arrays of objects. Values are kept as they were written until a type is chosen
//! for them.

mod records;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::names;

use crate::columns::MAX_FIELDS;
use crate::input::Input;
use crate::limits::MAX_COLUMNS;
use crate::morsel::{CHUNK_ROWS, Morsels};
use crate::reader::{ReadRules, SourceReader};
use crate::text::cells::{CellSpan, CellTable, column_name};
use crate::text::chunks::{RowSyntax, TextChunk};
use crate::text::encoding::{SAMPLE_BYTES, TextInput};
use crate::text::file::{CellLayout, Extent, TextFile};
use crate::text::json_value::JsonObject;
use crate::text::line_ends::line_ends;
use crate::text::{chunks, json_value};

pub(super) fn reader(input: Input, rules: Arc<ReadRules>) -> Arc<dyn SourceReader> {
    Arc::new(TextFile::new(input, rules, |input, rules| {
        Ok(Arc::new(Json::open(input.clone(), rules)?))
    }))
}

#[derive(Clone)]
struct Json {
    text: Arc<TextInput>,
    rules: Arc<ReadRules>,
    is_array: bool,
    /// Whether each line is one object, so that the file can be cut without following its brackets.
    is_by_line: bool,
    /// Whether its rows are at the top although `records_at` is set.
    is_bare: bool,
    bytes_per_row: usize,
    /// The bytes from the first object on, and the line on which they start.
    rows: (Range<u64>, u64),
}

impl Json {
    fn open(input: Input, rules: &Arc<ReadRules>) -> Result<Self> {
        let (text, head) = TextInput::new(input, &rules.settings)?;
        let mut body = head.bytes.trim_ascii_start();
        let mut is_array = body.starts_with(b"[");
        let offset = head.bytes.len() - body.len() + usize::from(is_array);
        let line = 1 + text.count_lines(&head.bytes[..offset]);
        let is_bare = is_array && rules.settings.records_at.is_some();
        let mut rows = (offset as u64..u64::MAX, line);
        if let Some(path) = rules.settings.records_at.as_deref().filter(|_| !is_array) {
            rows = records::find(&text, path)?;
            is_array = true;
            let start = usize::try_from(rows.0.start).unwrap_or(usize::MAX);
            body = head.bytes.get(start..).unwrap_or(body);
        }
        let mut lines = body
            .split(|byte| *byte == text.newline)
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty() && *line != b"null");
        let is_by_line = !is_array
            && lines
                .next()
                .is_some_and(|line| line.ends_with(b"}") && object_ends(line).count() == 1);
        let bytes_per_row = body.len() / object_ends(body).count().max(1);
        Ok(Self {
            text,
            rules: Arc::clone(rules),
            is_array,
            is_by_line,
            is_bare,
            bytes_per_row: bytes_per_row.max(1),
            rows,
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
        let usual = self.bytes_per_row.saturating_mul(CHUNK_ROWS);
        let (size, sieve) = extent.into_parts(usual.clamp(SAMPLE_BYTES, 8 << 20));
        chunks::cut(
            Arc::clone(&self.text),
            self.rows.clone(),
            size,
            sieve,
            Self::clone(&self),
        )
    }

    fn line_basis(&self) -> Option<String> {
        let as_written = self.rules.keeps_json_as_written;
        self.is_by_line.then(|| format!("JSON {as_written}"))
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

    fn row_ends(&self, bytes: &[u8]) -> Vec<usize> {
        let ends = line_ends(bytes, self.text.newline);
        // Inside an object, no `{` follows a `}`. So none of these lines is a part of another's.
        let is_alone = |(start, end): (&usize, &usize)| {
            matches!(
                bytes[*start..*end].trim_ascii(),
                [] | [b'{', .., b'}'] | b"null"
            )
        };
        let are_alone = [0].iter().chain(&ends).zip(&ends).all(is_alone);
        if are_alone { ends } else { Vec::new() }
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
            rules: &self.rules,
            copies: String::new(),
            columns: Vec::new(),
            places: HashMap::new(),
            lines: Vec::new(),
            widest: 0,
        };
        let mut at = self.skip_gap(&text, 0);
        let mut counted = 0;
        let mut extents = Vec::new();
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
                serde_json::Deserializer::from_str(rest).into_iter::<Option<JsonObject<'_>>>();
            let invalid = |error: serde_json::Error| invalid_json(input, line, error);
            // A `null` is no row. A dump of a Kafka topic has one for each tombstone.
            if let Some(Some(JsonObject(entries))) = objects.next().transpose().map_err(invalid)? {
                if self.is_bare {
                    records::refuse_wrapped(input, &self.rules.settings, &entries)?;
                }
                table.add_row(line, &entries).map_err(|error| {
                    input
                        .error_at(line, error.message())
                        .with_hint(error.hint().unwrap_or("correct the line"))
                        .with_source(error)
                })?;
                extents.push(at..at + objects.byte_offset());
            }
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
            extents,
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
        input.error_at(line, message).with_hint(
            "the file must hold one object a line, or one array of objects, in JSON with no \
                 comments, `NaN` or `Infinity`",
        )
    };
    ours.with_source(error)
}

/// The rows of a chunk so far.
struct CellsBuilder<'a> {
    /// The chunk's text, which most cells point into.
    base: &'a str,
    rules: &'a ReadRules,
    /// The strings that had escapes, unescaped. Their spans are as if this came after `base`.
    copies: String,
    columns: Vec<(String, Vec<CellSpan>)>,
    places: HashMap<String, usize>,
    lines: Vec<u64>,
    /// The most keys that one row has.
    widest: usize,
}

impl CellsBuilder<'_> {
    fn add_row(&mut self, line: u64, entries: &[(Cow<'_, str>, &str)]) -> Result<()> {
        let row = self.lines.len();
        self.lines.push(line);
        self.widest = self.widest.max(entries.len());
        for (index, (key, raw)) in entries.iter().enumerate() {
            // Most files give their keys in one order, which spares the lookup.
            let place = match self.columns.get(index) {
                Some((name, _)) if name == key => index,
                _ => self.place(key, entries)?,
            };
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
            if spans.len() <= row {
                spans.resize(row, CellSpan::default());
                spans.push(span);
            } else if self.rules.may_read(column_name(key)) {
                return Err(json_value::repeated_key(key));
            }
        }
        Ok(())
    }

    /// The place of the column for one `key` of a row's `entries`.
    fn place(&mut self, key: &str, entries: &[(Cow<'_, str>, &str)]) -> Result<usize> {
        // A key may be renamed in the middle of a file. A row that has both names has two columns.
        let key = column_name(key);
        let mut name = self.rules.renames.current(key);
        if name != key && entries.iter().any(|(other, _)| names::same(other, name)) {
            name = key;
        }
        let place = *self.places.entry(name.to_lowercase()).or_insert_with(|| {
            self.columns.push((name.to_owned(), Vec::new()));
            self.columns.len() - 1
        });
        // Each column takes memory for every row, whether the row has it or not.
        let most = (8 * self.widest).clamp(MAX_FIELDS, MAX_COLUMNS);
        if place >= most {
            let keys = if most == MAX_COLUMNS {
                "10,000"
            } else {
                "1,000"
            };
            return Err(
                Error::input(format!("the objects have over {keys} different keys"))
                    .with_hint("each object must be one row, with the column names as its keys"),
            );
        }
        Ok(place)
    }
}
