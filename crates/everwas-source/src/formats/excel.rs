//! One sheet of an Excel workbook.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;

use crate::input::Input;
use crate::morsel::{CHUNK_ROWS, Morsels};
use crate::reader::SourceReader;
use crate::settings::SourceSettings;
use crate::text::cells::{CellKind, CellSpan, CellTable};
use crate::text::file::{CellLayout, Extent, TextFile};
use crate::text::header;
use crate::text::header::SampleRow;
use crate::{limits, morsel};

pub(super) fn reader(input: Input, settings: Arc<SourceSettings>) -> Arc<dyn SourceReader> {
    Arc::new(TextFile::new(input, settings, |input, settings| {
        Ok(Arc::new(Sheet::open(input, settings)?))
    }))
}

/// A sheet is held in memory, since unpacking it is slow and it has a million rows at most.
#[derive(Default)]
struct Sheet {
    names: Vec<String>,
    chunks: Vec<CellTable>,
    warnings: Vec<Warning>,
}

/// The cells of one row that are not empty, by column.
struct SparseRow {
    line: u64,
    cells: Vec<(usize, String, CellKind)>,
}

impl Sheet {
    fn open(input: &Input, settings: &SourceSettings) -> Result<Self> {
        let damaged = |error: XlsxError| input.changed_or_damaged(error);
        limits::check_archive(&input.label, input.file()?)?;
        let mut workbook = Xlsx::new(BufReader::new(input.file()?)).map_err(damaged)?;
        let (name, others) = choose(input, workbook.sheets_metadata(), settings.sheet.as_deref())?;
        let mut reader = workbook.worksheet_cells_reader(&name).map_err(damaged)?;
        let mut table = SheetBuilder {
            input,
            settings,
            start: Vec::new(),
            end: VecDeque::new(),
            places: None,
            sheet: Self::default(),
        };
        let mut row = SparseRow {
            line: 0,
            cells: Vec::new(),
        };
        while let Some(cell) = reader.next_cell_with_formula().map_err(damaged)? {
            let line = u64::from(cell.pos.0) + 1;
            let column = cell.pos.1 as usize;
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                let error = input.error_at(
                    line,
                    format_args!("the formula in column {} has no value", column + 1),
                );
                return Err(
                    error.with_hint("open the workbook in a spreadsheet program and save it")
                );
            }
            let Some((text, kind)) = text_of(cell.value) else {
                continue;
            };
            if line != row.line {
                table.push(row)?;
                row = SparseRow {
                    line,
                    cells: Vec::new(),
                };
            }
            row.cells.push((column, text, kind));
        }
        input.check()?;
        if let Some((_, label, _)) = row.cells.first()
            && settings.footer_rows.is_none()
            && table.has_rows()
        {
            header::refuse_total(input, row.line, label)?;
        }
        table.push(row)?;
        drop(reader);
        let found = table.find_header();
        let mut sheet = table.sheet;
        // A workbook often opens on a page of notes.
        if !others.is_empty() && sheet.names.len() < 2 {
            return Err(Error::input(format!(
                "`{}` has several sheets, and `{name}` holds no clear table",
                input.label
            ))
            .with_hint("set the source's `sheet` to the one to read"));
        }
        found?;

        for other in &others {
            if has_header(&mut workbook, other, &sheet.names).map_err(damaged)? {
                return Err(Error::input(format!(
                    "`{}` has like tables on the sheets `{name}` and `{other}`",
                    input.label
                ))
                .with_hint(
                    "set the source's `sheet` to the one to read; for both, make each a source",
                ));
            }
        }
        if !others.is_empty() {
            let file = &input.label;
            let message = format!(
                "`{file}` has several sheets and `{name}` was read; set the source's `sheet`"
            );
            sheet
                .warnings
                .push(Warning::new(WarningCode::SheetGuessed, message));
        }
        Ok(sheet)
    }
}

/// Whether one of the first rows of a sheet has most of these column `names`. Its rows may then be
/// the rest of the export, or a newer one.
fn has_header(
    workbook: &mut Xlsx<BufReader<File>>,
    sheet: &str,
    names: &[String],
) -> Result<bool, XlsxError> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let mut found = [0; header::SAMPLE_ROWS];
    while let Some(cell) = reader.next_cell_with_formula()? {
        let Some(count) = found.get_mut(cell.pos.0 as usize) else {
            break;
        };
        if let Some((text, _)) = text_of(cell.value) {
            *count += usize::from(names.iter().any(|name| names::same(name, text.trim())));
        }
    }
    Ok(found.iter().any(|count| 2 * count > names.len()))
}

/// The sheet to read, and the others that it was chosen among.
fn choose(
    input: &Input,
    sheets: &[calamine::Sheet],
    set: Option<&str>,
) -> Result<(String, Vec<String>)> {
    let sheets = sheets
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let Some(wanted) = set else {
        let mut visible = sheets.filter(|sheet| sheet.visible == SheetVisible::Visible);
        let first = visible.next().ok_or_else(|| input.empty())?;
        return Ok((
            first.name.clone(),
            visible.map(|sheet| sheet.name.clone()).collect(),
        ));
    };
    let known = sheets.map(|sheet| sheet.name.as_str());
    known
        .clone()
        .find(|name| names::same(name, wanted))
        .map(|name| (name.to_owned(), Vec::new()))
        .ok_or_else(|| {
            Error::input(format!("`{}` has no sheet `{wanted}`", input.label))
                .with_hint(names::suggestion(wanted, "sheets", known))
        })
}

/// Rows on their way into a sheet.
struct SheetBuilder<'a> {
    input: &'a Input,
    settings: &'a SourceSettings,
    /// The first rows, held back until the header is found among them.
    start: Vec<SparseRow>,
    /// The latest rows, held back as they may be the footer.
    end: VecDeque<SparseRow>,
    /// For each column of the grid, its place among the named ones.
    places: Option<Vec<Option<usize>>>,
    sheet: Sheet,
}

impl SheetBuilder<'_> {
    fn has_rows(&self) -> bool {
        self.places.is_some() || !self.start.is_empty()
    }

    /// Takes the sheet's next row.
    fn push(&mut self, row: SparseRow) -> Result<()> {
        self.end.push_back(row);
        if self.end.len() > self.settings.footer_rows.unwrap_or(0)
            && let Some(row) = self.end.pop_front()
        {
            self.add(row)?;
        }
        Ok(())
    }

    fn add(&mut self, row: SparseRow) -> Result<()> {
        if row.cells.is_empty()
            || self
                .settings
                .header_line
                .is_some_and(|line| row.line < line.get())
        {
            return Ok(());
        }
        let Some(places) = &self.places else {
            self.start.push(row);
            return if self.start.len() < header::SAMPLE_ROWS {
                Ok(())
            } else {
                self.find_header()
            };
        };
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
            match places.get(column).copied().flatten() {
                Some(place) => {
                    cells.columns[place].1[at] =
                        CellSpan::new(cells.text.len(), cells.text.len() + text.len(), kind);
                }
                None if text.trim().is_empty() => {}
                None => return Err(header::unnamed_value(self.input, row.line, column)),
            }
            cells.text.push_str(&text);
        }
        chunks.push(cells);
        Ok(())
    }

    /// Finds the column names among the rows held back, and adds the rows below them.
    fn find_header(&mut self) -> Result<()> {
        if self.places.is_some() {
            return Ok(());
        }
        let start = std::mem::take(&mut self.start);
        let width = start
            .iter()
            .flat_map(|row| &row.cells)
            .map(|(column, ..)| column + 1)
            .max()
            .unwrap_or(0);
        let mut rows: Vec<SampleRow> = Vec::new();
        let mut next_line = self.settings.header_line.map_or(1, u64::from);
        for row in &start {
            // A gap is a sign of a title, and one blank row shows it as well as many.
            if row.line > next_line {
                rows.push(SampleRow {
                    line: next_line,
                    cells: vec![String::new(); width],
                });
            }
            let mut cells = vec![String::new(); width];
            for (column, text, _) in &row.cells {
                cells[*column].clone_from(text);
            }
            rows.push(SampleRow {
                line: row.line,
                cells,
            });
            next_line = row.line + 1;
        }
        let is_set = self.settings.header_line.is_some();
        let header_at = if is_set {
            0
        } else {
            header::find(&rows).unwrap_or(rows.len())
        };
        let rows = &rows[header_at..];
        let mut places = Vec::new();
        for name in header::names(self.input, rows, is_set)? {
            if let Some(name) = name {
                places.push(Some(self.sheet.names.len()));
                self.sheet.names.push(name);
            } else {
                places.push(None);
            }
        }
        self.places = Some(places);
        start
            .into_iter()
            .filter(|row| row.line > rows[0].line)
            .try_for_each(|row| self.add(row))
    }
}

/// A cell's value, whatever the format that it is shown in.
fn text_of(value: DataRef<'_>) -> Option<(String, CellKind)> {
    let (text, kind) = match value {
        DataRef::Empty => return None,
        DataRef::Int(number) => (number.to_string(), CellKind::Typed),
        DataRef::Float(number) if number.abs() >= 1e18 => (format!("{number:e}"), CellKind::Typed),
        DataRef::Float(number) => (number.to_string(), CellKind::Typed),
        DataRef::Bool(value) => (value.to_string(), CellKind::Typed),
        DataRef::SharedString(text) => (text.into(), CellKind::Plain),
        DataRef::String(text) => (text, CellKind::Plain),
        DataRef::DateTime(time) => (time_text(&time), CellKind::String),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text, CellKind::String),
        DataRef::Error(error) => (error.to_string(), CellKind::String),
    };
    (!text.is_empty()).then_some((text, kind))
}

/// Excel keeps times as fractions of a day, which are good to the millisecond.
fn time_text(time: &ExcelDateTime) -> String {
    let (mut text, millis) = if time.is_duration() || time.as_f64() < 1.0 {
        #[expect(clippy::cast_possible_truncation, reason = "saturates")]
        let millis = (time.as_f64().abs() * 86_400_000.0).round() as i64;
        let sign = if time.as_f64() < 0.0 { "-" } else { "" };
        (sign.to_owned(), millis)
    } else {
        let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
        let millis = ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1000
            + i64::from(milli);
        let date = format!("{year:04}-{month:02}-{day:02}");
        if millis == 0 {
            return date;
        }
        (date + " ", millis)
    };
    let _ = write!(
        text,
        "{:02}:{:02}:{:02}",
        millis / 3_600_000,
        millis / 60_000 % 60,
        millis / 1000 % 60
    );
    if millis % 1000 != 0 {
        let _ = write!(text, ".{:03}", millis % 1000);
    }
    text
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
