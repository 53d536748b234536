//! The fast way to cut a chunk into cells, if each of its rows is as wide as the header and calls for
//! no closer look. The cells are those that the tokenizer would give.

use super::blocks::bits;
use super::rows::CsvRows;
use crate::text::cells::{CellKind, CellSpan, CellTable, column_name};

/// Where the cells and the rows of a chunk end.
#[derive(Default)]
struct Ends {
    /// The offset of each delimiter and line end that is outside quotes.
    cells: Vec<u32>,
    rows: Vec<RowEnd>,
    /// The offset of each quote that is the second of a pair.
    doubled: Vec<usize>,
    is_odd: bool,
}

#[derive(Clone, Copy, Default)]
struct RowEnd {
    /// The offset after its line end.
    next: usize,
    /// How many cells and lines there are up to there.
    cells: usize,
    lines: u64,
}

impl CsvRows {
    /// The cells of `text`, which starts on `line`. The table's own text is only what is to follow
    /// that. `None` if the tokenizer must see to the rows.
    pub(super) fn parse_regular(&self, text: &str, line: u64) -> Option<CellTable> {
        let csv = &self.csv;
        if csv.dialect.is_spaced || csv.may_stray() {
            return None;
        }
        let bytes = text.as_bytes();
        let ends = self.find_ends(bytes);
        let width = csv.names.len();
        let first_name = csv.first_name();
        let mut table = CellTable::default();
        let mut before = RowEnd::default();
        for row in &ends.rows {
            let last = ends.cells[row.cells - 1] as usize;
            let first = &text[before.next..ends.cells[before.cells] as usize];
            let is_filler = |byte: &u8| *byte == csv.dialect.delimiter || *byte == b'"';
            if row.cells - before.cells != width
                || bytes[before.next..last].iter().all(is_filler)
                || may_be_name(first, first_name)
                || (csv.doubts_quotes && row.lines > before.lines + 1)
            {
                return None;
            }
            table.lines.push(line + before.lines);
            table.extents.push(before.next..row.next);
            before = *row;
        }
        if ends.is_odd || before.next != bytes.len() {
            return None;
        }

        let has_quotes = csv.dialect.has_quotes;
        for (at, name) in &self.kept {
            let rows = ends.cells.chunks_exact(width).zip(&table.extents);
            let spans = rows.map(|(cells, row)| {
                let start = at
                    .checked_sub(1)
                    .map_or(row.start, |it| cells[it] as usize + 1);
                let quotes = usize::from(has_quotes && bytes[start] == b'"');
                let (start, end) = (start + quotes, cells[*at] as usize - quotes);
                if start == end {
                    CellSpan::default()
                } else {
                    CellSpan::new(start, end, CellKind::Plain)
                }
            });
            table.columns.push((name.clone(), spans.collect()));
        }
        self.undouble(text, &ends, &mut table);
        Some(table)
    }

    #[expect(clippy::cast_possible_truncation, reason = "a chunk stays under 4 GiB")]
    fn find_ends(&self, bytes: &[u8]) -> Ends {
        let mut ends = Ends::default();
        ends.cells.reserve(bytes.len() / 8);
        let (mut lines, mut was_return) = (0, 0);
        self.csv.dialect.scan(bytes, |block| {
            let breaks = block.returns | block.feeds & !(block.returns << 1 | was_return);
            let cells = (block.delimiters | breaks) & !block.quoted;
            for bit in bits(breaks & !block.quoted) {
                let so_far = u64::MAX >> (63 - bit);
                let at = block.start + bit;
                ends.rows.push(RowEnd {
                    next: at + 1 + usize::from(bytes[at..].starts_with(b"\r\n")),
                    cells: ends.cells.len() + (cells & so_far).count_ones() as usize,
                    lines: lines + u64::from((breaks & so_far).count_ones()),
                });
            }
            ends.cells
                .extend(bits(cells).map(|bit| (block.start + bit) as u32));
            ends.doubled
                .extend(bits(block.doubled).map(|bit| block.start + bit));
            ends.is_odd |= block.is_odd;
            lines += u64::from(breaks.count_ones());
            was_return = block.returns >> 63;
        });
        ends
    }

    /// Gives each cell that has doubled quotes a copy with single ones.
    fn undouble(&self, text: &str, ends: &Ends, table: &mut CellTable) {
        let width = self.csv.names.len();
        let cell_of = |at: &usize| ends.cells.partition_point(|end| (*end as usize) < *at);
        let mut cells: Vec<_> = ends.doubled.iter().map(cell_of).collect();
        cells.dedup();
        for cell in cells {
            let Ok(kept) = self.kept.binary_search_by_key(&(cell % width), |it| it.0) else {
                continue;
            };
            let span = &mut table.columns[kept].1[cell / width];
            let start = text.len() + table.text.len();
            table
                .text
                .push_str(&text[span.range()].replace("\"\"", "\""));
            *span = CellSpan::new(start, text.len() + table.text.len(), CellKind::Plain);
        }
    }
}

/// Whether a `cell`, as it is written, may be a column's `name`.
#[inline]
fn may_be_name(cell: &str, name: &str) -> bool {
    let bare = cell.trim_matches('"');
    name.contains('"') || (bare.ends_with(name) && column_name(bare) == name)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::formats::csv::Csv;
    use crate::input::Input;

    #[test]
    fn regular_rows_have_the_cells_that_the_tokenizer_gives() {
        let input = Input::in_memory("a.csv", "id,b,c\n1,2,3\n".into());
        let rows = CsvRows {
            csv: Arc::new(Csv::open(input, &Arc::default()).unwrap()),
            kept: vec![(0, "id".into()), (2, "c".into())],
        };
        let usual = [
            "",
            "7",
            "é and a text of some length",
            "\"\"",
            "\"a,b\"",
            "\"a\r\n\nb\"",
            "\"\"\"a\"\"\"",
        ];
        let odd = [
            "id", "b", "c", "5\" disk", "\"a\" b", "\"open", "a,b", "\r", "\n",
        ];
        let told = |text: &str, mut table: CellTable| {
            table.text.insert_str(0, text);
            let spans = table.columns.iter().flat_map(|(_, spans)| spans);
            let cells = spans.map(|span| table.cell(*span, &[]).map(|it| it.text.to_owned()));
            (cells.collect::<Vec<_>>(), table.lines, table.extents)
        };
        let mut random = StdRng::seed_from_u64(4);
        let mut regular = 0;
        for _ in 0..10_000 {
            let mut text = String::new();
            for number in 0..3 * random.random_range(1..8) {
                let cells = if random.random_ratio(1, 20) {
                    &odd[..]
                } else {
                    &usual
                };
                text += cells[random.random_range(0..cells.len())];
                text += if number % 3 < 2 {
                    ","
                } else {
                    ["\n", "\r\n", "\r"][random.random_range(0..3)]
                };
            }
            if let Some(table) = rows.parse_regular(&text, 2) {
                regular += 1;
                let expected = rows.tokenize(&text, 2, false).unwrap();
                assert_eq!(told(&text, table), told(&text, expected), "{text:?}");
            }
        }
        assert!(regular > 3000, "{regular}");
        assert!(rows.parse_regular("1,2,3\n\"id\",b,c\n", 2).is_none());
    }
}
