//! The table on one sheet of a workbook.

mod ods;
mod workbook;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use calamine::Dimensions;
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;

use self::workbook::{SparseRow, Workbook};
use crate::input::Input;
use crate::morsel;
use crate::morsel::{CHUNK_ROWS, Morsels};
use crate::reader::{ReadRules, SourceReader};
use crate::text::cells::{CellKind, CellSpan, CellTable};
use crate::text::file::{CellLayout, Extent, TextFile};
use crate::text::header;
use crate::text::header::{Header, SampleRow};

pub(super) fn reader(input: Input, rules: Arc<ReadRules>) -> Arc<dyn SourceReader> {
    Arc::new(TextFile::new(input, rules, |input, rules| {
        Ok(Arc::new(Sheet::open(input, rules)?))
    }))
}

/// A sheet is held in memory, since unpacking it is slow and it has a million rows at most.
#[derive(Default)]
struct Sheet {
    names: Vec<String>,
    chunks: Vec<CellTable>,
    warnings: Vec<Warning>,
}

impl Sheet {
    fn open(input: &Input, rules: &ReadRules) -> Result<Self> {
        let mut workbook = Workbook::open(input)?;
        let (name, others) = workbook.choose(rules.settings.sheet.as_ref())?;
        let mut table = SheetBuilder {
            input,
            rules,
            start: Vec::new(),
            end: VecDeque::new(),
            merges: workbook.merges(&name)?,
            merged: Vec::new(),
            places: None,
            sheet: Self::default(),
        };
        let read = workbook.rows(&name, &mut |row| table.push(row).map(ControlFlow::Continue));
        let read = read.and_then(|()| table.finish());
        input.check()?;
        let mut sheet = table.sheet;
        let label = &input.label;
        if others.is_empty() {
            return read.map(|()| sheet);
        }
        // A workbook often opens on a page of notes.
        if sheet.names.len() < 2 && !read.as_ref().is_err_and(|error| error.setting().is_some()) {
            let is_clear = others.len() == 1;
            let others = others.join("`, `");
            let error = Error::input(format!(
                "`{label}` has several sheets, and `{name}` holds no clear table"
            ))
            .with_hint(format!(
                "set the source's `sheet` to the one to read; the others are `{others}`"
            ));
            return Err(if is_clear {
                error.mended_by("sheet = 2")
            } else {
                error
            });
        }
        read?;
        for other in &others {
            if has_header(&mut workbook, other, &sheet.names) {
                return Err(Error::input(format!(
                    "`{label}` has like tables on the sheets `{name}` and `{other}`"
                ))
                .with_hint(
                    "set the source's `sheet` to the one to read; for both, make each a source",
                ));
            }
        }
        let message =
            format!("`{label}` has several sheets and `{name}` was read; set the source's `sheet`");
        sheet
            .warnings
            .push(Warning::new(WarningCode::SheetGuessed, message));
        Ok(sheet)
    }
}

/// Whether one of the first rows of a sheet has most of these column `names`. Its rows may then be
/// the rest of the export, or a newer one.
fn has_header(workbook: &mut Workbook<'_>, sheet: &str, names: &[String]) -> bool {
    let mut is_found = false;
    // The sheet is not read, so its faults do not matter.
    let _ = workbook.rows(sheet, &mut |row| {
        let is_name = |text: &str| names.iter().any(|name| names::same(name, text.trim()));
        is_found |= 2 * row.cells.iter().filter(|it| is_name(&it.1)).count() > names.len();
        Ok(if row.line < header::SAMPLE_ROWS as u64 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        })
    });
    is_found
}

/// Rows on their way into a sheet.
struct SheetBuilder<'a> {
    input: &'a Input,
    rules: &'a ReadRules,
    /// The first rows, held back until the header is found among them.
    start: Vec<SparseRow>,
    /// The latest rows, held back as they may be the footer.
    end: VecDeque<SparseRow>,
    /// The merged cells that are yet to come, the last first.
    merges: Vec<Dimensions>,
    /// The values of those that have begun, each with its last line.
    merged: Vec<(u64, (usize, String, CellKind))>,
    /// For each column of the grid, its place among the named ones.
    places: Option<Vec<Option<usize>>>,
    sheet: Sheet,
}

impl SheetBuilder<'_> {
    /// Takes the sheet's next row.
    fn push(&mut self, row: SparseRow) -> Result<()> {
        let settings = &self.rules.settings;
        if settings
            .header_line
            .is_none_or(|line| row.line >= line.get())
        {
            self.end.push_back(row);
        }
        if self.end.len() > settings.footer_rows.unwrap_or(1)
            && let Some(row) = self.end.pop_front()
        {
            self.add(row)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.rules.settings.footer_rows.is_none()
            && let Some(last) = self.end.pop_back()
        {
            if self.places.is_some() || !self.start.is_empty() {
                header::refuse_total(self.input, last.line, &last.cells[0].1)?;
            }
            self.add(last)?;
        } else if !self.end.is_empty() {
            let rows = self
                .end
                .iter()
                .map(|row| row.cells.iter().map(|it| it.1.as_str()).collect());
            header::check_footer(self.input, &rows.collect::<Vec<_>>(), self.rules)?;
        }
        self.find_header()
    }

    fn add(&mut self, mut row: SparseRow) -> Result<()> {
        if self.places.is_none() {
            self.start.push(row);
            let is_full = self.start.len() == header::SAMPLE_ROWS;
            return if is_full { self.find_header() } else { Ok(()) };
        }
        self.fill_merged(&mut row);
        let Sheet { names, chunks, .. } = &mut self.sheet;
        let is_open =
            |cells: &mut CellTable| cells.lines.len() < CHUNK_ROWS && cells.text.len() < 64 << 20;
        let mut cells = chunks.pop_if(is_open).unwrap_or_else(|| CellTable {
            columns: names
                .iter()
                .map(|name| (name.clone(), Vec::new()))
                .collect(),
            ..CellTable::default()
        });
        let at = cells.lines.len();
        cells.lines.push(row.line);
        for (_, spans) in &mut cells.columns {
            spans.push(CellSpan::default());
        }
        for (column, text, kind) in row.cells {
            match self.places.as_ref().and_then(|places| *places.get(column)?) {
                Some(place) => {
                    let start = cells.text.len();
                    cells.text.push_str(&text);
                    cells.columns[place].1[at] = CellSpan::new(start, cells.text.len(), kind);
                }
                None if text.trim().is_empty() || !self.rules.usage.all => {}
                None => return Err(header::unnamed_value(self.input, row.line, column)),
            }
        }
        chunks.push(cells);
        Ok(())
    }

    /// Gives a row the values of the merged cells that reach down into it. Only the first row of
    /// such a cell holds its value.
    fn fill_merged(&mut self, row: &mut SparseRow) {
        self.merged.retain(|(last, _)| *last >= row.line);
        row.cells
            .extend(self.merged.iter().map(|(_, cell)| cell.clone()));
        let line = |row: u32| u64::from(row) + 1;
        while let Some(merge) = self.merges.pop_if(|merge| line(merge.start.0) <= row.line) {
            let first = row
                .cells
                .iter()
                .find(|cell| cell.0 == merge.start.1 as usize);
            if let Some(cell) = first.filter(|_| line(merge.start.0) == row.line) {
                self.merged.push((line(merge.end.0), cell.clone()));
            }
        }
    }

    /// Finds the column names among the rows held back, and adds the rows below them.
    fn find_header(&mut self) -> Result<()> {
        if self.places.is_some() {
            return Ok(());
        }
        let settings = &self.rules.settings;
        let start = std::mem::take(&mut self.start);
        let columns = start
            .iter()
            .flat_map(|row| &row.cells)
            .map(|cell| cell.0 + 1);
        let blank = vec![String::new(); columns.max().unwrap_or(0)];
        let mut rows = Vec::new();
        let mut line = settings.header_line.map_or(1, u64::from);
        for row in &start {
            let mut cells = blank.clone();
            // A gap is a sign of a title, and one blank row shows it as well as many.
            if row.line > line {
                let cells = blank.clone();
                rows.push(SampleRow { line, cells });
            }
            for (column, text, _) in &row.cells {
                cells[*column].clone_from(text);
            }
            line = row.line;
            rows.push(SampleRow { line, cells });
            line += 1;
        }
        let rows = &rows[header::find(&rows, settings).unwrap_or(rows.len())..];
        let Header { names, rows: top } = header::read(self.input, rows, self.rules)?;
        let place = |name: Option<String>| {
            self.sheet.names.push(name?);
            Some(self.sheet.names.len() - 1)
        };
        self.places = Some(names.into_iter().map(place).collect());
        let first = rows.get(top).map_or(line, |row| row.line);
        let mut data = start.into_iter().filter(|row| row.line >= first);
        data.try_for_each(|row| self.add(row))
    }
}

impl CellLayout for Sheet {
    fn header(&self) -> Option<Vec<String>> {
        Some(self.names.clone())
    }

    fn cells(self: Arc<Self>, _: &dyn Fn(&str) -> bool, _: Extent) -> Result<Morsels<CellTable>> {
        Ok(Box::new((0..self.chunks.len()).map(move |index| {
            let sheet = Arc::clone(&self);
            morsel::once(move || Ok(sheet.chunks[index].clone()))
        })))
    }

    fn estimated_rows(&self) -> u64 {
        self.chunks
            .iter()
            .map(|cells| cells.lines.len() as u64)
            .sum()
    }

    fn warnings(&self) -> Vec<Warning> {
        self.warnings.clone()
    }
}
