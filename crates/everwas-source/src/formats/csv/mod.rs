//! CSV and other delimited text.
//!
//! [`detect`] works out a file's layout from its start, [`tokenizer`] finds the cells of a row, and
//! [`rows`] checks each row against the layout. [`blocks`] finds the quotes and line ends of much
//! text at once, which lets [`regular`] rows do without the tokenizer.

mod blocks;
mod detect;
mod regular;
mod rows;
mod tokenizer;

use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_core::warning::Warning;

use self::rows::CsvRows;
use self::tokenizer::{BadRow, CsvDialect};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::reader::{DelimitedLayout, ReadRules, SourceReader};
use crate::text::cells::CellTable;
use crate::text::chunks;
use crate::text::encoding::TextInput;
use crate::text::file::{CellLayout, Extent, TextFile};

pub(super) fn reader(input: Input, rules: Arc<ReadRules>) -> Arc<dyn SourceReader> {
    Arc::new(TextFile::new(input, rules, |input, rules| {
        Ok(Arc::new(Csv::open(input.clone(), rules)?))
    }))
}

/// The layout of one delimited file.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Csv {
    text: Arc<TextInput>,
    rules: Arc<ReadRules>,
    dialect: CsvDialect,
    /// One for each cell of a row. A column without a name is not read.
    names: Vec<Option<String>>,
    /// Whether the query reads all columns, so that one without a name must be empty.
    reads_all: bool,
    /// How many rows come before the data, if nothing else does.
    top_rows: Option<usize>,
    /// Whether any of those is other than its `names`, and so can be told only by its place.
    has_odd_top: bool,
    /// The fewest cells that a row may have. It is less than `names` where only some lines end in a
    /// delimiter.
    least: usize,
    /// Whether a row with fewer cells is filled with NULL.
    pads: bool,
    /// The offset and line of the first row of data.
    start: (u64, u64),
    /// How many rows at the end are no data, if the settings say.
    footer_rows: Option<usize>,
    /// Whether its quotes may be plain text. Many writers of tab-separated text never quote, so to
    /// them a quote is an inch mark.
    doubts_quotes: bool,
    /// A warning of the title right above the header.
    title: Option<Warning>,
}

pub(crate) const QUOTES_HINT: &str =
    "set the source's `quotes` to `false` if its quotes are plain text, or else to `true`";

fn bad_row(input: &Input, line: u64, problem: BadRow) -> Error {
    let (message, hint) = match problem {
        BadRow::NeverClosed => (
            "a quote is never closed",
            "the file may be cut off; export or copy it again",
        ),
        BadRow::TextAfter => (
            "text follows a closing quote",
            "write a quote inside a value as two quotes, or set the source's `quotes = false` if \
             quotes are plain text",
        ),
        BadRow::TooWide => (
            "the row has over 10,000 columns",
            "check its delimiter and its line ends, or export fewer columns",
        ),
    };
    input.error_at(line, message).with_hint(hint)
}

impl CellLayout for Csv {
    fn header(&self) -> Option<Vec<String>> {
        Some(self.names.iter().flatten().cloned().collect())
    }

    fn cells(
        self: Arc<Self>,
        keep: &dyn Fn(&str) -> bool,
        extent: Extent,
    ) -> Result<Morsels<CellTable>> {
        let (size, sieve) = extent.into_parts(self.text.chunk_bytes());
        let mut kept = Vec::new();
        for (at, name) in self.names.iter().enumerate() {
            if let Some(name) = name
                && keep(name)
            {
                kept.push((at, name.clone()));
            }
        }
        chunks::cut(
            Arc::clone(&self.text),
            (self.start.0..u64::MAX, self.start.1),
            size,
            sieve,
            CsvRows { csv: self, kept },
        )
    }

    fn line_basis(&self) -> Option<String> {
        let rules = (self.least, self.pads, self.reads_all, self.doubts_quotes);
        Some(format!("{:?} {:?} {rules:?}", self.dialect, self.names))
    }

    fn semicolons(&self) -> Option<bool> {
        let delimiter = self.dialect.delimiter;
        (self.names.len() > 1 && b",;".contains(&delimiter)).then_some(delimiter == b';')
    }

    fn on_spark(&self) -> Result<DelimitedLayout, &'static str> {
        let is_whole = self.text.is_small_for_spark()?;
        let names = self.names.iter().cloned().collect::<Option<Vec<_>>>();
        let names = names.ok_or("a column that has no name, or that of another")?;
        match self.top_rows {
            None => Err("lines above its column names, or a line break in one"),
            _ if self.dialect.is_spaced => Err("a space after each delimiter"),
            Some(_) if self.has_odd_top && !is_whole => {
                Err("`skip_rows` or other names, and a large size")
            }
            _ if names.len() == 1 && !is_whole => Err("only one column and a large size"),
            _ if self.footer_rows > Some(0) && !is_whole => Err("`footer_rows` and a large size"),
            Some(top_rows) => Ok(DelimitedLayout {
                top_rows,
                names,
                delimiter: self.dialect.delimiter,
                doubts_point: self.dialect.delimiter == b';',
                doubts_quotes: self.doubts_quotes,
                footer_rows: self.footer_rows,
                is_whole,
            }),
        }
    }

    fn estimated_rows(&self) -> u64 {
        self.text.estimated_lines().saturating_sub(self.start.1 - 1)
    }

    fn warnings(&self) -> Vec<Warning> {
        self.title.iter().cloned().collect()
    }
}
