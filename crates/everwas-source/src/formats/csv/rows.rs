//! Cutting the rows of a delimited file into cells, and checking each against the layout.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use everwas_core::error::Result;

use super::Csv;
use super::tokenizer::CsvTokenizer;
use crate::text::cells::{CellKind, CellSpan, CellTable, column_name};
use crate::text::chunks::{RowSyntax, TextChunk};
use crate::text::header;

/// A row of the footer may have line ends in its cells.
const LINES_PER_FOOTER_ROW: usize = 8;

/// The rows of one file, for one scan.
pub(super) struct CsvRows {
    pub csv: Arc<Csv>,
    /// The position and name of each column to keep.
    pub kept: Vec<(usize, String)>,
}

impl RowSyntax for CsvRows {
    fn whole_rows(&self, bytes: &[u8]) -> usize {
        let body = &bytes[..self.csv.tail_start(bytes)];
        self.csv.dialect.whole_rows(body, self.csv.text.newline)
    }

    fn row_ends(&self, bytes: &[u8]) -> Vec<usize> {
        self.csv.dialect.row_ends(bytes, self.csv.text.newline)
    }

    fn parse(&self, chunk: TextChunk) -> Result<CellTable> {
        let TextChunk {
            mut text,
            line,
            is_last,
        } = chunk;
        if is_last {
            text.truncate(self.csv.footer_start(&text, line)?);
        }
        let regular = (!is_last).then(|| self.parse_regular(&text, line));
        let cells = regular
            .flatten()
            .map_or_else(|| self.tokenize(&text, line, is_last), Ok)?;
        text.push_str(&cells.text);
        Ok(CellTable { text, ..cells })
    }
}

impl CsvRows {
    /// Like [`Self::parse_regular`], for any rows.
    pub(super) fn tokenize(&self, text: &str, line: u64, is_last: bool) -> Result<CellTable> {
        let csv = &self.csv;
        let capacity = memchr::memchr_iter(csv.text.newline, text.as_bytes()).count() + 1;
        let mut columns: Vec<_> = self
            .kept
            .iter()
            .map(|(_, name)| (name.clone(), Vec::with_capacity(capacity)))
            .collect();
        let mut lines = Vec::with_capacity(capacity);
        let mut cells = Vec::new();
        let mut extents = Vec::with_capacity(capacity);
        let may_stray = csv.may_stray();
        let mut tokenizer = CsvTokenizer::new(text, csv.dialect, line);
        // The first filled cell of the latest row, which tells a total.
        let mut label = 0..0;
        let first_name = csv.first_name();
        while !tokenizer.is_done() {
            let (start, line) = (tokenizer.offset(), tokenizer.line);
            let is_ended = tokenizer
                .row(&mut cells)
                .map_err(|problem| super::bad_row(&csv.text.input, line, problem))?;
            if csv.is_blank(&tokenizer, &cells) {
                continue;
            }
            if cells.len() != csv.names.len() || may_stray {
                csv.check_row(&tokenizer, &cells, line, is_ended)?;
            }
            if tokenizer.line > line + 1 || tokenizer.cell(cells[0].clone()).ends_with(first_name) {
                csv.check_odd_row(&tokenizer, &cells, line)?;
            }
            for ((at, _), (_, spans)) in self.kept.iter().zip(&mut columns) {
                let cell = cells.get(*at).filter(|cell| !cell.is_empty());
                spans.push(cell.map_or_else(CellSpan::default, |cell| {
                    CellSpan::new(cell.start, cell.end, CellKind::Plain)
                }));
            }
            lines.push(line);
            extents.push(start..tokenizer.offset());
            label = cells
                .iter()
                .find(|cell| !cell.is_empty())
                .cloned()
                .unwrap_or_default();
        }
        if let Some(line) = lines.last()
            && is_last
            && csv.footer_rows.is_none()
        {
            header::refuse_total(&csv.text.input, *line, tokenizer.cell(label))?;
        }
        Ok(CellTable {
            text: tokenizer.copies,
            columns,
            lines,
            extents,
        })
    }
}

impl Csv {
    /// Whether a row may have a value where it must have none.
    pub(super) fn may_stray(&self) -> bool {
        self.reads_all && self.names.iter().any(Option::is_none)
    }

    /// What a row starts with if it repeats the header.
    pub(super) fn first_name(&self) -> &str {
        self.names
            .first()
            .and_then(Option::as_deref)
            .unwrap_or("\0")
    }

    #[inline]
    fn is_blank(&self, tokenizer: &CsvTokenizer<'_>, cells: &[Range<usize>]) -> bool {
        match cells {
            // DOS programs end a file with Ctrl-Z.
            [only] if self.names.len() > 1 => {
                matches!(tokenizer.cell(only.clone()).trim(), "" | "\u{1a}")
            }
            cells => cells.iter().all(Range::is_empty),
        }
    }

    /// Where the lines start that may turn out to be the file's last rows. They are held back, so
    /// that the last chunk has the footer however many blank rows follow it.
    fn tail_start(&self, bytes: &[u8]) -> usize {
        let is_filler =
            |byte: &u8| *byte == self.dialect.delimiter || b"\" \t\r\n\x1a".contains(byte);
        let rows = self.footer_rows.unwrap_or(0);
        let mut lines_left = rows.saturating_mul(LINES_PER_FOOTER_ROW).max(1);
        let mut start = bytes.len();
        for line in bytes
            .split_inclusive(|byte| *byte == self.text.newline)
            .rev()
        {
            if lines_left == 0 {
                break;
            }
            start -= line.len();
            lines_left -= usize::from(!line.iter().all(is_filler));
        }
        start
    }

    /// Where the footer starts in the file's last chunk, which starts on `line`.
    fn footer_start(&self, text: &str, line: u64) -> Result<usize> {
        let Some(rows @ 1..) = self.footer_rows else {
            return Ok(text.len());
        };
        let input = &self.text.input;
        let mut tokenizer = CsvTokenizer::new(text, self.dialect, line);
        let mut cells = Vec::new();
        let mut last = VecDeque::new();
        while !tokenizer.is_done() {
            let start = tokenizer.offset();
            let line = tokenizer.line;
            tokenizer
                .row(&mut cells)
                .map_err(|problem| super::bad_row(input, line, problem))?;
            if !self.is_blank(&tokenizer, &cells) {
                if last.len() == rows {
                    last.pop_front();
                }
                last.push_back((start, cells.clone()));
            }
        }
        if last.len() < rows {
            return Err(header::no_footer(input, rows));
        }
        let filled = |(_, cells): &(usize, Vec<Range<usize>>)| {
            let filled = cells.iter().filter(|cell| !cell.is_empty());
            filled.map(|cell| tokenizer.cell(cell.clone())).collect()
        };
        let footer: Vec<_> = last.iter().map(filled).collect();
        header::check_footer(input, &footer, &self.rules)?;
        Ok(last[0].0)
    }

    /// Looks at a row that spans lines, or that starts as the header does.
    fn check_odd_row(
        &self,
        tokenizer: &CsvTokenizer<'_>,
        cells: &[Range<usize>],
        line: u64,
    ) -> Result<()> {
        let input = &self.text.input;
        let cells = || cells.iter().map(|cell| tokenizer.cell(cell.clone()));
        let is_name = |(cell, name): (&str, &Option<String>)| {
            column_name(cell) == name.as_deref().unwrap_or("")
        };
        if self.names.len() > 1 && cells().zip(&self.names).all(is_name) {
            let hint = "if files were joined into this one, put them in a folder instead";
            return Err(input
                .error_at(line, "the column names come again")
                .with_hint(hint));
        }
        if self.doubts_quotes && cells().any(|cell| cell.contains('\t') && cell.contains('\n')) {
            let unquoted = cells().collect::<Vec<_>>().join("\t");
            let is_row = |line: &str| {
                let found = line.split('\t').count();
                found == self.names.len()
                    || (found < self.names.len() && self.pads)
                    || line.is_empty()
            };
            if unquoted.lines().all(is_row) {
                let message = "a quote starts either one cell of several lines, or several rows";
                return Err(input.error_at(line, message).with_hint(super::QUOTES_HINT));
            }
        }
        Ok(())
    }

    /// Fails for a row of the wrong width, or with a value in a column that has no name.
    /// `is_ended` says that a line end came after it.
    fn check_row(
        &self,
        tokenizer: &CsvTokenizer<'_>,
        cells: &[Range<usize>],
        line: u64,
        is_ended: bool,
    ) -> Result<()> {
        let input = &self.text.input;
        let found = cells.len();
        let width = self.least;
        let counts = || {
            format!(
                "the row has {found} {}, not {width}",
                if found == 1 { "cell" } else { "cells" }
            )
        };
        if found < width && !is_ended {
            let error = input.error_at(line, format_args!("the file ends too early: {}", counts()));
            return Err(error.with_hint(
                "export or copy the file again; if it is whole, end its last line, or leave that \
                 out with the source's `footer_rows`",
            ));
        }
        if found < width && !self.pads {
            let hint = "correct the row, or set the source's `pad_short_rows = true` to fill it \
                        with NULL, or `footer_rows` to leave out rows at the end";
            let error = input.error_at(line, counts()).with_hint(hint);
            return Err(if found == 1 {
                error
            } else {
                error.mended_by("pad_short_rows = true")
            });
        }
        if found > self.names.len().max(width) {
            let delimiter = char::from(self.dialect.delimiter).escape_debug();
            let hint = format!(
                "put quotes around values that hold `{delimiter}`, or set the source's `delimiter`"
            );
            return Err(input.error_at(line, counts()).with_hint(hint));
        }
        let is_stray = |(name, cell): (&Option<_>, &Range<_>)| {
            self.reads_all && name.is_none() && !tokenizer.cell(cell.clone()).trim().is_empty()
        };
        match self.names.iter().zip(cells).position(is_stray) {
            Some(at) => Err(header::unnamed_value(input, line, at)),
            None => Ok(()),
        }
    }
}
