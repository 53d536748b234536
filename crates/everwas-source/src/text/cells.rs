//! Cells of text, as every text format hands them on.

use std::ops::Range;

use everwas_rules::names;

/// How a cell was written, which limits what it may be taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellKind {
    /// In a format without types. It may be anything, in any convention.
    Plain,
    /// A string in a format with types, which has no other way to write a date.
    String,
    /// A number or a boolean in a format with types. It is written as in SQL.
    Typed,
    /// A JSON array or object.
    Nested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    pub kind: CellKind,
}

/// Where a cell is in [`CellTable::text`]. It has no kind if it is NULL.
#[derive(Clone, Copy, Default)]
pub(crate) struct CellSpan {
    start: u32,
    end: u32,
    kind: Option<CellKind>,
}

impl CellSpan {
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a chunk and its copies stay under 4 GiB"
    )]
    pub(crate) fn new(start: usize, end: usize, kind: CellKind) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
            kind: Some(kind),
        }
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Some rows of a file.
#[derive(Clone, Default)]
pub(crate) struct CellTable {
    /// The rows as they were read, then a copy of each cell that had to be unescaped.
    pub text: String,
    /// The name of each column, and a span for each row.
    pub columns: Vec<(String, Vec<CellSpan>)>,
    /// The line on which each row starts.
    pub lines: Vec<u64>,
    /// Where each row is in the text, if the format has lines.
    pub extents: Vec<Range<usize>>,
}

impl CellTable {
    /// The column of this name: in the same letter case if there is one, or else in any.
    pub(crate) fn column(&self, name: &str) -> Option<(&str, &[CellSpan])> {
        let mut columns = self.columns.iter();
        let exact = columns.clone().find(|(own, _)| own == name);
        let (own, spans) = exact.or_else(|| columns.find(|(own, _)| names::same(own, name)))?;
        Some((own, spans))
    }

    /// The cell at `span`, unless it is NULL or one of the `null_values`.
    #[inline]
    pub(crate) fn cell(&self, span: CellSpan, null_values: &[String]) -> Option<Cell<'_>> {
        let cell = Cell {
            kind: span.kind?,
            text: self.text.get(span.range())?,
        };
        (!null_values.iter().any(|null| null == cell.text)).then_some(cell)
    }
}

/// A column's name as a header or a key spells it. Files that were joined or saved twice have a
/// byte order mark in it.
pub(crate) fn column_name(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// `text` without the white space around it. Nearly all cells have none, and Unicode's rules are
/// slow.
#[inline]
pub(crate) fn trimmed(text: &str) -> &str {
    let bytes = text.as_bytes();
    let is_solid = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if is_solid(bytes.first()) && is_solid(bytes.last()) {
        text
    } else {
        text.trim()
    }
}
