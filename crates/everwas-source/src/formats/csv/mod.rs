//! CSV and its kin: working out a file's layout from its start, and checking its rows against that.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};

use super::cells::{Cells, CellKind, CellSpan};
use super::chunks::{TextChunk, RowSyntax, SAMPLE_BYTES};
use super::delimited::{BadQuote, CsvDialect, CsvTokenizer};
use super::encoding::TextInput;
use super::header::{SampleRow, SAMPLE_ROWS};
use super::{Extent, CellLayout, chunks, header};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::settings::SourceSettings;
use crate::spark::DelimitedLayout;

/// A comma is likeliest to be part of a value, so it loses a tie.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub(super) struct Csv {
    text: Arc<TextInput>,
    dialect: CsvDialect,
    /// One for each cell of a row. A column without a name must be empty.
    names: Vec<Option<String>>,
    /// The fewest cells that a row may have. It is less than `names` where only some lines end in a
    /// delimiter.
    least: usize,
    pads: bool,
    /// The offset and line of the first row after the header.
    start: (usize, u64),
    /// Set once the last row has been read, if it looks like a total.
    total: OnceLock<Warning>,
    /// A warning of a line that may have been the header.
    title: Option<Warning>,
    /// A warning of a quoted cell that may have swallowed rows.
    swallowed: OnceLock<Warning>,
}

/// The start of a file as one delimiter cuts it.
struct CsvSample {
    dialect: CsvDialect,
    /// From the header on.
    rows: Vec<SampleRow>,
    /// The line after the header.
    next_line: u64,
    problem: Option<(u64, BadQuote)>,
}

impl Csv {
    pub(super) fn open(input: Input, settings: &SourceSettings) -> Result<Self> {
        let (text, mut head) = TextInput::new(input, settings.encoding.map(|charset| charset.0))?;
        if !head.is_whole {
            let end = memchr::memrchr(text.newline, &head.bytes);
            head.bytes.truncate(
                end.ok_or_else(|| text.input.error_at(1, "the line is over 1 MiB long"))? + 1,
            );
        }
        let decoded = text.decode(head.bytes.clone(), 1)?;
        let first_line = &decoded[..line_start(decoded.as_bytes(), 2)];
        if [r#"{""#, "[{"]
            .iter()
            .any(|start| first_line.starts_with(start))
        {
            let hint = "set the source's `format = \"json\"`";
            return Err(text
                .input
                .error_at(1, "this looks like JSON, not delimited text")
                .with_hint(hint));
        }
        let announced = match first_line
            .trim_end_matches(['\r', '\n'])
            .trim_matches('"')
            .as_bytes()
        {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] if *delimiter != b'"' => {
                Some(*delimiter)
            }
            _ => None,
        };
        let line = settings
            .header_line
            .map_or(1 + u64::from(announced.is_some()), u64::from);
        let body = &decoded[line_start(decoded.as_bytes(), line)..];
        let take = |delimiter, is_spaced| {
            CsvSample::take(
                body,
                CsvDialect {
                    delimiter,
                    is_spaced,
                },
                line,
                settings.header_line.is_some(),
            )
        };
        let cut_at = |delimiter| {
            let sample = take(delimiter, false);
            if sample.is_spaced() {
                take(delimiter, true)
            } else {
                sample
            }
        };
        let sample = if let Some(delimiter) = settings
            .delimiter
            .map(|delimiter| delimiter.0)
            .or(announced)
        {
            cut_at(delimiter)
        } else {
            let best = DELIMITERS
                .into_iter()
                .map(cut_at)
                .filter(|sample| sample.width() > 1)
                .max_by_key(CsvSample::score);
            best.unwrap_or_else(|| {
                cut_at(if text.input.label.to_lowercase().contains(".tsv") {
                    b'\t'
                } else {
                    b','
                })
            })
        };
        if let Some((line, problem)) = sample.problem.filter(|_| sample.rows.is_empty()) {
            return Err(bad_quote(&text.input, line, problem));
        }
        let mut names = header::names(&text.input, &sample.rows, settings.header_line.is_some())?;
        let start = (line_start(&head.bytes, sample.next_line), sample.next_line);
        if head.is_whole
            && start.0 == head.bytes.len()
            && !matches!(head.bytes.last(), Some(b'\n' | b'\r'))
        {
            return Err(text
                .input
                .damaged("it ends in the line of the column names"));
        }
        // Some writers end the header in a delimiter, and some the rows. One row alone that is
        // longer is a mistake.
        let data = || sample.rows.iter().skip(1).filter(|row| !row.is_blank());
        let width = names
            .iter()
            .rposition(Option::is_some)
            .map_or(0, |last| last + 1);
        let is_trailing =
            |row: &SampleRow| row.cells.len() == width + 1 && row.cells[width].trim().is_empty();
        let mut least = data()
            .map(|row| row.cells.len())
            .max()
            .unwrap_or(0)
            .clamp(width, names.len());
        if data().next().is_some() && data().all(is_trailing) {
            least = width + 1;
            names.resize(names.len().max(least), None);
        }
        let above = sample
            .rows
            .first()
            .map(|header| header.line - 1)
            .filter(|above| *above >= line);
        let title = above.and_then(|above| {
            let [start, end] = [above, above + 1].map(|line| line_start(decoded.as_bytes(), line));
            header::title_warning(&text.input, above, &decoded[start..end])
        });
        Ok(Self {
            title,
            swallowed: OnceLock::new(),
            text,
            dialect: sample.dialect,
            names,
            least,
            pads: settings.pad_short_rows,
            start,
            total: OnceLock::new(),
        })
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
            cell.trim_start_matches('\u{feff}').trim() == name.as_deref().unwrap_or("")
        };
        if self.names.len() > 1 && cells().zip(&self.names).all(is_name) {
            let hint = "if files were joined into this one, put them in a folder instead";
            return Err(input
                .error_at(line, "the column names come again")
                .with_hint(hint));
        }
        // Many writers of tab-separated text never quote, so to them a quote is an inch mark.
        if self.dialect.delimiter == b'\t'
            && cells().any(|cell| cell.contains('\t') && cell.contains('\n'))
        {
            let warning = "starts a quoted cell that holds tabs and line ends; if its quote is \
                           plain text, rows are lost";
            self.swallowed.get_or_init(|| {
                Warning::new(
                    WarningCode::SuspectQuote,
                    format!("`{}` line {line} {warning}", input.label),
                )
            });
        }
        Ok(())
    }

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
            return Err(
                error.with_hint("export or copy the file again; if it is whole, end its last line")
            );
        }
        if found < width && !self.pads {
            let hint =
                "correct the row, or set the source's `pad_short_rows = true` to fill it with NULL";
            return Err(input.error_at(line, counts()).with_hint(hint));
        }
        if found > self.names.len().max(width) {
            let delimiter = char::from(self.dialect.delimiter).escape_debug();
            let hint = format!(
                "put quotes around values that hold `{delimiter}`, or set the source's `delimiter`"
            );
            return Err(input.error_at(line, counts()).with_hint(hint));
        }
        let is_stray = |(name, cell): (&Option<_>, &Range<_>)| {
            name.is_none() && !tokenizer.cell(cell.clone()).trim().is_empty()
        };
        match self.names.iter().zip(cells).position(is_stray) {
            Some(at) => Err(header::unnamed_value(input, line, at)),
            None => Ok(()),
        }
    }
}

impl CsvSample {
    fn take(text: &str, dialect: CsvDialect, line: u64, starts_at_header: bool) -> Self {
        let mut tokenizer = CsvTokenizer::new(text, dialect, line);
        let mut rows = Vec::new();
        let mut next_lines = Vec::new();
        let mut cells = Vec::new();
        let mut problem = None;
        while !tokenizer.is_done() && rows.len() < SAMPLE_ROWS && problem.is_none() {
            let line = tokenizer.line;
            match tokenizer.row(&mut cells) {
                Ok(is_ended) => {
                    rows.push(SampleRow {
                        line,
                        cells: cells
                            .iter()
                            .map(|cell| tokenizer.cell(cell.clone()).into())
                            .collect(),
                    });
                    next_lines.push(tokenizer.line + u64::from(!is_ended));
                }
                Err(error) => problem = Some((line, error)),
            }
        }
        let header = if starts_at_header {
            0
        } else {
            header::find(&rows).unwrap_or(rows.len())
        };
        rows.drain(..header);
        Self {
            dialect,
            rows,
            next_line: next_lines.get(header).copied().unwrap_or(line),
            problem,
        }
    }

    fn width(&self) -> usize {
        self.rows.first().map_or(0, |header| header.cells.len())
    }

    /// Whether a space follows the delimiters, in the header and in the rows alike.
    fn is_spaced(&self) -> bool {
        let delimiter = char::from(self.dialect.delimiter);
        // A quoted cell may have lost its space, or have been cut in two because the space hid the
        // quote.
        let is_telling = |cell: &&String| !cell.is_empty() && !cell.contains([delimiter, '\n']);
        let is_padded = |cell: &String| cell.starts_with(' ') || cell.contains('"');
        let Some(names) = self.rows.first().and_then(|header| header.cells.get(1..)) else {
            return false;
        };
        let mut cells = self
            .rows
            .iter()
            .flat_map(|row| row.cells.iter().skip(1))
            .filter(is_telling);
        delimiter != ' ' && names.iter().any(|name| name.starts_with(' ')) && cells.all(is_padded)
    }

    /// The share of rows that are as wide as the header, then how early the header is, then its
    /// width.
    fn score(&self) -> (usize, std::cmp::Reverse<u64>, usize) {
        let rows = || self.rows.iter().filter(|row| !row.is_blank());
        let fitting = rows().filter(|row| row.cells.len() == self.width()).count();
        let broken = usize::from(matches!(self.problem, Some((_, BadQuote::TextAfter))));
        (
            100 * fitting / (rows().count() + broken).max(1),
            std::cmp::Reverse(self.next_line),
            self.width(),
        )
    }
}

/// The offset at which a line starts, or the length if there are fewer.
fn line_start(bytes: &[u8], line: u64) -> usize {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes)
        .filter(|at| bytes[*at..].first_chunk() != Some(b"\r\n"));
    let mut starts = std::iter::once(0).chain(ends.map(|at| at + 1));
    usize::try_from(line - 1)
        .ok()
        .and_then(|skipped| starts.nth(skipped))
        .unwrap_or(bytes.len())
}

fn bad_quote(input: &Input, line: u64, problem: BadQuote) -> Error {
    let (message, hint) = match problem {
        BadQuote::NeverClosed => (
            "a quote is never closed",
            "the file may be cut off; export or copy it again",
        ),
        BadQuote::TextAfter => (
            "text follows a closing quote",
            "write a quote inside a value as two quotes",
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
    ) -> Result<Morsels<Cells>> {
        let size = if extent == Extent::Start {
            SAMPLE_BYTES
        } else {
            self.text.chunk_bytes()
        };
        let kept = self
            .names
            .iter()
            .enumerate()
            .filter_map(|(at, name)| Some((at, name.clone().filter(|name| keep(name))?)));
        let kept = kept.collect();
        chunks::cut(
            Arc::clone(&self.text),
            self.start,
            size,
            CsvRows { csv: self, kept },
        )
    }

    fn leans_to_comma(&self) -> bool {
        self.dialect.delimiter == b';'
    }

    fn on_spark(&self) -> Result<DelimitedLayout, &'static str> {
        let is_whole = self.text.is_small_for_spark()?;
        let names = self
            .names
            .iter()
            .cloned()
            .collect::<Option<Vec<_>>>()
            .ok_or("a column that has no name")?;
        match (self.start.1, self.dialect.is_spaced) {
            (3.., _) => Err("lines above its column names, or a line break in one"),
            (_, true) => Err("a space after each delimiter"),
            _ if names.len() == 1 && !is_whole => Err("only one column and a large size"),
            _ => Ok(DelimitedLayout {
                names,
                delimiter: self.dialect.delimiter,
                doubts_point: self.leans_to_comma(),
                is_whole,
            }),
        }
    }

    fn estimated_rows(&self) -> u64 {
        self.text.estimated_lines().saturating_sub(self.start.1 - 1)
    }

    fn warnings(&self) -> Vec<Warning> {
        let all = [
            self.text.warning(),
            self.title.clone(),
            self.swallowed.get().cloned(),
            self.total.get().cloned(),
        ];
        all.into_iter().flatten().collect()
    }
}

struct CsvRows {
    csv: Arc<Csv>,
    kept: Vec<(usize, String)>,
}

impl RowSyntax for CsvRows {
    fn whole_rows(&self, bytes: &[u8]) -> usize {
        self.csv.dialect.whole_rows(bytes, self.csv.text.newline)
    }

    fn parse(
        &self,
        TextChunk {
            mut text,
            line,
            is_last,
        }: TextChunk,
    ) -> Result<Cells> {
        let csv = &self.csv;
        let capacity = memchr::memchr_iter(csv.text.newline, text.as_bytes()).count() + 1;
        let mut columns: Vec<_> = self
            .kept
            .iter()
            .map(|(_, name)| (name.clone(), Vec::with_capacity(capacity)))
            .collect();
        let mut lines = Vec::with_capacity(capacity);
        let mut cells = Vec::new();
        let all_named = csv.names.iter().all(Option::is_some);
        let mut tokenizer = CsvTokenizer::new(&text, csv.dialect, line);
        let mut label = 0..0;
        let first_name = csv.names.first().and_then(Option::as_deref).unwrap_or("\0");
        while !tokenizer.is_done() {
            let line = tokenizer.line;
            let is_ended = tokenizer
                .row(&mut cells)
                .map_err(|problem| bad_quote(&csv.text.input, line, problem))?;
            let is_blank = match &cells[..] {
                // DOS programs end a file with Ctrl-Z.
                [only] if csv.names.len() > 1 => {
                    matches!(tokenizer.cell(only.clone()).trim(), "" | "\u{1a}")
                }
                cells => cells.iter().all(Range::is_empty),
            };
            if is_blank {
                continue;
            }
            if cells.len() != csv.names.len() || !all_named {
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
            label = cells
                .iter()
                .find(|cell| !cell.is_empty())
                .cloned()
                .unwrap_or_default();
        }
        if let Some(line) = lines.last().filter(|_| is_last)
            && let Some(warning) =
                header::total_warning(&csv.text.input, *line, tokenizer.cell(label))
        {
            csv.total.get_or_init(|| warning);
        }
        let copies = tokenizer.copies;
        text.push_str(&copies);
        Ok(Cells {
            text,
            columns,
            lines,
        })
    }
}
