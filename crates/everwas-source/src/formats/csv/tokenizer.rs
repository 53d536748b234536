//! The syntax of delimited text.
//!
//! The `csv` crate is not used here because it accepts a quote that is never closed, which is how a
//! cut-off file looks, and because it copies every cell. This tokenizer only notes where cells are.

use std::ops::Range;

use memchr::memchr;

use crate::limits::MAX_COLUMNS;

/// How cells are separated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CsvDialect {
    pub delimiter: u8,
    /// Whether a space follows each delimiter, and so is not part of the next cell.
    pub is_spaced: bool,
    /// Whether a cell that starts with `"` is quoted.
    pub has_quotes: bool,
}

impl CsvDialect {
    /// Whether a cell starts after these bytes, unless they end inside quotes.
    pub(super) fn starts_cell(self, before: &[u8]) -> bool {
        match before {
            [] | [.., b'\n' | b'\r'] => true,
            [.., delimiter, b' '] if self.is_spaced => *delimiter == self.delimiter,
            [.., last] => *last == self.delimiter,
        }
    }
}

/// The quote that closes the one at `opening`, and whether there are doubled ones between them.
fn closing_quote(bytes: &[u8], opening: usize) -> Option<(usize, bool)> {
    let mut at = opening + 1;
    loop {
        let quote = at + memchr(b'"', &bytes[at..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((quote, at > opening + 1));
        }
        at = quote + 2;
    }
}

/// Why a row cannot be cut into cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BadRow {
    NeverClosed,
    TextAfter,
    TooWide,
}

/// Reads rows one at a time.
pub(super) struct CsvTokenizer<'a> {
    text: &'a str,
    dialect: CsvDialect,
    ends: CellEnds<'a>,
    at: usize,
    /// The line that `at` is on.
    pub line: u64,
    /// Cells with doubled quotes, undoubled. Their ranges are as if this came straight after the
    /// text.
    pub copies: String,
}

impl<'a> CsvTokenizer<'a> {
    pub(super) fn new(text: &'a str, dialect: CsvDialect, line: u64) -> Self {
        Self {
            text,
            dialect,
            ends: CellEnds::new(text.as_bytes(), dialect.delimiter),
            at: 0,
            line,
            copies: String::new(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    /// Where the next row starts.
    pub(super) fn offset(&self) -> usize {
        self.at
    }

    pub(super) fn cell(&self, range: Range<usize>) -> &str {
        match range.start.checked_sub(self.text.len()) {
            Some(start) => &self.copies[start..start + range.len()],
            None => &self.text[range],
        }
    }

    /// Puts the next row's cells in `cells`, and says whether a line end came after it.
    pub(super) fn row(&mut self, cells: &mut Vec<Range<usize>>) -> Result<bool, BadRow> {
        let bytes = self.text.as_bytes();
        cells.clear();
        loop {
            let start = self.at;
            if bytes.get(start) == Some(&b'"') && self.dialect.has_quotes {
                cells.push(self.quoted()?);
            } else {
                self.at = self.ends.next(start);
                cells.push(start..self.at);
            }
            let Some(&end) = bytes.get(self.at) else {
                return Ok(false);
            };
            self.at += 1;
            if end != self.dialect.delimiter {
                self.at += usize::from(end == b'\r' && bytes.get(self.at) == Some(&b'\n'));
                self.line += 1;
                return Ok(true);
            }
            if cells.len() > MAX_COLUMNS {
                return Err(BadRow::TooWide);
            }
            self.at += usize::from(self.dialect.is_spaced && bytes.get(self.at) == Some(&b' '));
        }
    }

    /// Reads a cell that starts with a quote.
    fn quoted(&mut self) -> Result<Range<usize>, BadRow> {
        let bytes = self.text.as_bytes();
        let opening = self.at;
        let (closing, has_doubled) = closing_quote(bytes, opening).ok_or(BadRow::NeverClosed)?;
        let inside = &bytes[opening + 1..closing];
        let first_end = self.ends.next(opening);
        // No delimiter or line end lies between the quotes.
        let is_simple = first_end > closing;
        self.at = if is_simple {
            first_end
        } else {
            self.ends.next(closing + 1)
        };
        if bytes[closing + 1..self.at].iter().any(|byte| *byte != b' ') {
            // `"Weird Al" Yankovic`, from a writer that never quotes. Anything more tangled would
            // be a guess.
            let is_literal = is_simple && !inside.ends_with(b"\\");
            return if is_literal {
                Ok(opening..self.at)
            } else {
                Err(BadRow::TextAfter)
            };
        }
        if !is_simple {
            let ends_line = |at: &usize| inside[*at] == b'\n' || inside.get(at + 1) != Some(&b'\n');
            self.line += memchr::memchr2_iter(b'\n', b'\r', inside)
                .filter(ends_line)
                .count() as u64;
        }
        if !has_doubled {
            return Ok(opening + 1..closing);
        }
        let start = bytes.len() + self.copies.len();
        for (index, piece) in self.text[opening + 1..closing].split("\"\"").enumerate() {
            self.copies.extend((index > 0).then_some('"'));
            self.copies.push_str(piece);
        }
        Ok(start..bytes.len() + self.copies.len())
    }
}

/// Finds delimiters and line ends. Cells are too short for `memchr` to earn back its set-up, so
/// this marks those in 64 bytes at once, in a way that the compiler turns into vector instructions,
/// and then hands them out one by one.
struct CellEnds<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    base: usize,
    /// A bit for each of the 64 bytes from `base` on.
    marks: u64,
}

impl<'a> CellEnds<'a> {
    fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        let mut ends = Self {
            bytes,
            delimiter,
            base: 0,
            marks: 0,
        };
        ends.mark(0);
        ends
    }

    /// The first delimiter or line end from `at` on, or the end of the text. `at` never goes back.
    #[inline]
    fn next(&mut self, mut at: usize) -> usize {
        loop {
            if at - self.base < 64 {
                let ahead = self.marks >> (at - self.base);
                if ahead != 0 {
                    return at + ahead.trailing_zeros() as usize;
                }
                at = self.base + 64;
            }
            self.mark(at);
        }
    }

    fn mark(&mut self, base: usize) {
        // Multiplying by this gathers the low bits of eight bytes in the top byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let rest = &self.bytes[base..];
        let block = rest.first_chunk::<64>().copied().unwrap_or_else(|| {
            let mut padded = [b'\n'; 64];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let mut flags = [0; 64];
        for (flag, byte) in flags.iter_mut().zip(block) {
            *flag = u8::from(byte == self.delimiter)
                | u8::from(byte == b'\n')
                | u8::from(byte == b'\r');
        }
        let words = flags
            .as_chunks::<8>()
            .0
            .iter()
            .map(|eight| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56);
        self.base = base;
        self.marks = words.rev().fold(0, |marks, word| marks << 8 | word);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const COMMA: CsvDialect = CsvDialect {
        delimiter: b',',
        is_spaced: false,
        has_quotes: true,
    };

    fn rows(text: &str, dialect: CsvDialect) -> Result<Vec<Vec<String>>, BadRow> {
        let mut tokenizer = CsvTokenizer::new(text, dialect, 1);
        let mut cells = Vec::new();
        let mut rows = Vec::new();
        while !tokenizer.is_done() {
            tokenizer.row(&mut cells)?;
            rows.push(
                cells
                    .iter()
                    .map(|range| tokenizer.cell(range.clone()).to_owned())
                    .collect(),
            );
        }
        Ok(rows)
    }

    #[test]
    fn a_stray_quote_is_text_and_a_tangled_one_is_an_error() {
        assert_eq!(
            rows("5\" disk,\"Al\" Yank\n", COMMA).unwrap(),
            [["5\" disk", "\"Al\" Yank"]]
        );
        assert_eq!(rows("1,\"open\n", COMMA), Err(BadRow::NeverClosed));
        assert_eq!(rows("1,\"a\n2,\"b\"\n", COMMA), Err(BadRow::TextAfter));
        assert_eq!(rows(r#"1,"a \"b\" c""#, COMMA), Err(BadRow::TextAfter));
    }

    fn random_text(random: &mut StdRng, most: usize) -> String {
        let pieces = [
            "a",
            "a word that fills over half of a block",
            "é",
            ",",
            "\"",
            "\"",
            "\n",
            "\r\n",
            " ",
        ];
        (0..random.random_range(0..most))
            .map(|_| pieces[random.random_range(0..pieces.len())])
            .collect()
    }

    #[test]
    fn reads_what_the_csv_crate_writes() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..2000 {
            let written: Vec<Vec<_>> = (0..4)
                .map(|_| (0..3).map(|_| random_text(&mut random, 5)).collect())
                .collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            for row in &written {
                writer.write_record(row).unwrap();
            }
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            assert_eq!(rows(&text, COMMA).unwrap(), written, "{text:?}");
        }
    }

    #[test]
    fn a_cut_never_changes_the_rows() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..50_000 {
            let text = random_text(&mut random, 20);
            let dialect = CsvDialect {
                is_spaced: random.random(),
                has_quotes: random.random_ratio(9, 10),
                ..COMMA
            };
            let end = dialect.whole_rows(
                &text.as_bytes()[..random.random_range(0..=text.len())],
                b'\n',
            );
            let apart = rows(&text[..end], dialect)
                .and_then(|first| Ok([first, rows(&text[end..], dialect)?].concat()));
            assert_eq!(
                apart.ok(),
                rows(&text, dialect).ok(),
                "{text:?} cut at {end}"
            );
            let ends = dialect.row_ends(&text.as_bytes()[..end], b'\n');
            assert_eq!(ends.last().copied().unwrap_or(0), end, "{text:?}");
        }
    }
}
