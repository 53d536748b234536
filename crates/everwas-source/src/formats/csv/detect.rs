//! Working out a delimited file's layout from its start: the delimiter, the header and the width.

use std::sync::Arc;

use everwas_core::error::Result;

use super::Csv;
use super::tokenizer::{BadRow, CsvDialect, CsvTokenizer};
use crate::input::Input;
use crate::reader::ReadRules;
use crate::settings::SourceSettings;
use crate::text::encoding::TextInput;
use crate::text::header;
use crate::text::header::{Header, SAMPLE_ROWS, SampleRow};

/// A comma is likeliest to be part of a value, so it loses a tie.
const DELIMITERS: [u8; 4] = *b",|;\t";

impl Csv {
    pub(super) fn open(input: Input, rules: &Arc<ReadRules>) -> Result<Self> {
        let settings = &*rules.settings;
        let (text, mut head) = TextInput::new(input, settings)?;
        let input = &text.input;
        if !head.is_whole {
            let last_line_end = memchr::memrchr(text.newline, &head.bytes)
                .ok_or_else(|| input.error_at(1, "the line is over 1 MiB long"))?;
            head.bytes.truncate(last_line_end + 1);
        }
        let decoded = text.check(head.bytes, 1)?;
        let first_line = line_text(&decoded, 1);
        if first_line.starts_with(r#"{""#) || first_line.starts_with("[{") {
            let error = input.error_at(1, "this looks like JSON, not delimited text");
            return Err(error
                .with_hint("set the source's `format = \"json\"`")
                .mended_by("format = \"json\""));
        }

        let announced = announced_delimiter(first_line);
        let top_line = match (settings.header_line, announced) {
            (Some(line), _) => line.get(),
            (None, Some(_)) => 2,
            (None, None) => 1,
        };
        let body = &decoded[line_start(decoded.as_bytes(), top_line)..];
        let cut_at = |delimiter| {
            let dialect = CsvDialect {
                delimiter,
                is_spaced: false,
                has_quotes: settings.quotes != Some(false),
            };
            CsvSample::cut_at(body, dialect, top_line, settings)
        };
        let set = settings.delimiter.map(|delimiter| delimiter.0);
        let sample = match set.or(announced) {
            Some(delimiter) => cut_at(delimiter),
            None => best_sample(&input.label, cut_at),
        };
        if sample.rows.is_empty()
            && let Some((line, problem)) = sample.problem
        {
            return Err(super::bad_row(input, line, problem));
        }

        let Header { mut names, rows } = header::read(input, &sample.rows, rules)?;
        let line = sample
            .rows
            .get(rows)
            .map_or(sample.end_line, |row| row.line);
        let offset = line_start(decoded.as_bytes(), line);
        if head.is_whole && rows > 0 && offset == decoded.len() && !decoded.ends_with(['\n', '\r'])
        {
            return Err(input.damaged("it ends in the line of the column names"));
        }
        let least = least_cells(&sample.rows[rows..], &names);
        names.resize(names.len().max(least), None);
        let title = match sample.rows.first() {
            Some(header) if header.line > top_line && rows > 0 => {
                let above = header.line - 1;
                let title = line_text(&decoded, above);
                header::check_title(input, above, title, sample.dialect.delimiter, &sample.rows)?
            }
            _ => None,
        };
        Ok(Self {
            text,
            dialect: sample.dialect,
            names,
            least,
            pads: settings.pad_short_rows,
            reads_all: rules.usage.all,
            top_rows: (line <= rows as u64 + 1).then_some(rows),
            has_odd_top: rows > usize::from(settings.column_names.is_empty()),
            start: (offset as u64, line),
            footer_rows: settings.footer_rows,
            rules: Arc::clone(rules),
            doubts_quotes: settings.quotes.is_none() && sample.dialect.delimiter == b'\t',
            title,
        })
    }
}

/// The delimiter that a first line such as `sep=;` names, as Excel reads it.
fn announced_delimiter(first_line: &str) -> Option<u8> {
    let bare = first_line.trim_end_matches(['\r', '\n']).trim_matches('"');
    match bare.as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] if *delimiter != b'"' => {
            Some(*delimiter)
        }
        _ => None,
    }
}

/// The sample under the delimiter that fits best. If none gives two columns, the file's name picks.
fn best_sample(label: &str, cut_at: impl Fn(u8) -> CsvSample) -> CsvSample {
    let samples = DELIMITERS.into_iter().map(&cut_at);
    match samples
        .filter(|sample| sample.width() > 1)
        .max_by_key(CsvSample::score)
    {
        Some(best) => best,
        None if label.to_lowercase().contains(".tsv") => cut_at(b'\t'),
        None => cut_at(b','),
    }
}

/// The start of a file as one delimiter cuts it.
struct CsvSample {
    dialect: CsvDialect,
    /// The rows from the header on.
    rows: Vec<SampleRow>,
    /// The line after the last of them.
    end_line: u64,
    /// The line and the mistake at which the sample ended early.
    problem: Option<(u64, BadRow)>,
}

impl CsvSample {
    /// Cuts `text`, which starts at `line`, and cuts it again if a space follows each delimiter.
    fn cut_at(text: &str, mut dialect: CsvDialect, line: u64, settings: &SourceSettings) -> Self {
        let sample = Self::take(text, dialect, line, settings);
        if !sample.is_spaced() {
            return sample;
        }
        dialect.is_spaced = true;
        Self::take(text, dialect, line, settings)
    }

    fn take(text: &str, dialect: CsvDialect, line: u64, settings: &SourceSettings) -> Self {
        let mut tokenizer = CsvTokenizer::new(text, dialect, line);
        let mut rows = Vec::new();
        let mut end_line = line;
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
                    end_line = tokenizer.line + u64::from(!is_ended);
                }
                Err(error) => problem = Some((line, error)),
            }
        }
        rows.drain(..header::find(&rows, settings).unwrap_or(rows.len()));
        Self {
            dialect,
            rows,
            end_line,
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

    /// How well the delimiter fits: the share of rows that are as wide as the header, then how
    /// early the header is, then its width.
    fn score(&self) -> (usize, std::cmp::Reverse<u64>, usize) {
        let rows = || self.rows.iter().filter(|row| !row.is_blank());
        let fitting = rows().filter(|row| row.cells.len() == self.width()).count();
        let broken = usize::from(matches!(self.problem, Some((_, BadRow::TextAfter))));
        (
            100 * fitting / (rows().count() + broken).max(1),
            std::cmp::Reverse(self.rows.get(1).map_or(self.end_line, |row| row.line)),
            self.width(),
        )
    }
}

/// The fewest cells that a row may have under a header with these `names`, by the first `rows`.
///
/// Some writers end the header in a delimiter, and some the rows. One row alone that is longer is a
/// mistake.
fn least_cells(rows: &[SampleRow], names: &[Option<String>]) -> usize {
    let data = || rows.iter().filter(|row| !row.is_blank());
    let named = names
        .iter()
        .rposition(Option::is_some)
        .map_or(0, |last| last + 1);
    let ends_in_delimiter =
        |row: &SampleRow| row.cells.len() == named + 1 && row.cells[named].trim().is_empty();
    if data().next().is_some() && data().all(ends_in_delimiter) {
        return named + 1;
    }
    let longest = data().map(|row| row.cells.len()).max().unwrap_or(0);
    longest.clamp(named, names.len())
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

/// One line, with its line end.
fn line_text(text: &str, line: u64) -> &str {
    let start = line_start(text.as_bytes(), line);
    let end = line_start(text.as_bytes(), line + 1);
    &text[start..end]
}
