//! The sheets and cells of an `.xlsx`, `.xls` or `.ods` file.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::ControlFlow;

use calamine::{
    Data, Dimensions, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsx,
};
use everwas_core::error::{Cause, Error, Result};
use everwas_rules::names;

use super::ods;
use crate::input::Input;
use crate::limits;
use crate::settings::{Pattern, SheetChoice};
use crate::text::cells::CellKind;

/// The number of the day after 9999-12-31.
const END_OF_DATES: f64 = 2_958_466.0;

/// The cells of one row that are not empty, by column. There is at least one.
#[derive(Default)]
pub(super) struct SparseRow {
    pub line: u64,
    pub cells: Vec<(usize, String, CellKind)>,
}

pub(super) struct Workbook<'a> {
    input: &'a Input,
    sheets: Sheets<BufReader<File>>,
    /// The merged cells of an `.ods` file.
    merges: ods::Merges,
}

impl<'a> Workbook<'a> {
    pub(super) fn open(input: &'a Input) -> Result<Self> {
        let damaged = |error: Cause| input.changed_or_damaged(error);
        limits::check_archive(&input.label, input.file()?)?;
        let mut start = Vec::new();
        let read = input.file()?.take(38).read_to_end(&mut start);
        read.map_err(|error| input.unreadable(error))?;
        let file = BufReader::new(input.file()?);
        let mut merges = ods::Merges::new();
        let sheets = if start.starts_with(b"\xd0\xcf\x11\xe0") {
            Sheets::Xls(Xls::new(file).map_err(|error| damaged(error.into()))?)
        } else if !start.starts_with(b"PK") {
            let error = Error::input(format!("`{}` is damaged, or is no workbook", input.label));
            return Err(error.with_hint(
                "save it again in a spreadsheet program; if it is delimited text, set the \
                 source's `format = \"csv\"`",
            ));
        } else if start.ends_with(b"mimetype") || input.label.to_lowercase().ends_with(".ods") {
            merges = ods::survey(input)?;
            Sheets::Ods(Ods::new(file).map_err(|error| damaged(error.into()))?)
        } else {
            Sheets::Xlsx(Xlsx::new(file).map_err(|error| damaged(error.into()))?)
        };
        Ok(Self {
            input,
            sheets,
            merges,
        })
    }

    /// The sheet to read, and the others that it was chosen among for want of a setting.
    pub(super) fn choose(&self, set: Option<&SheetChoice>) -> Result<(String, Vec<String>)> {
        let all = self.sheets.sheets_metadata().iter();
        let all = all.filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let visible = all.clone().filter(|it| it.visible == SheetVisible::Visible);
        let visible = visible.map(|sheet| sheet.name.clone());
        let known = all.map(|sheet| sheet.name.as_str());
        let (wanted, found): (_, Vec<_>) = match set {
            None => {
                let first = visible.clone().next().ok_or_else(|| self.input.empty())?;
                return Ok((first, visible.skip(1).collect()));
            }
            Some(SheetChoice::Position(place)) => (
                place.to_string(),
                visible.skip(place.get() - 1).take(1).collect(),
            ),
            Some(SheetChoice::Name(wanted)) => {
                if let Some(name) = known.clone().find(|it| names::same(it, wanted)) {
                    return Ok((name.to_owned(), Vec::new()));
                }
                let pattern = Pattern::from(wanted.clone());
                (
                    wanted.clone(),
                    visible.filter(|it| pattern.matches(it)).collect(),
                )
            }
        };
        let label = &self.input.label;
        match &found[..] {
            [name] => Ok((name.clone(), Vec::new())),
            [] => Err(Error::input(format!("`{label}` has no sheet `{wanted}`"))
                .with_hint(names::suggestion(&wanted, "sheets", known))),
            [first, second, ..] => Err(Error::input(format!(
                "the sheets `{first}` and `{second}` of `{label}` both match `{wanted}`"
            ))
            .with_hint("narrow the source's `sheet`, or give a position from 1")),
        }
    }

    /// The cells of a sheet that span several rows, the last first.
    pub(super) fn merges(&mut self, sheet: &str) -> Result<Vec<Dimensions>> {
        let found: Result<_, Cause> = match &mut self.sheets {
            Sheets::Xlsx(book) => book.merge_cells_by_sheet_name(sheet).map_err(Into::into),
            Sheets::Xls(book) => book.merge_cells_by_sheet_name(sheet).map_err(Into::into),
            _ => Ok(self.merges.remove(sheet).unwrap_or_default()),
        };
        let mut merges = found.map_err(|error| self.input.changed_or_damaged(error))?;
        merges.retain(|merge| merge.end.0 > merge.start.0);
        merges.sort_by_key(|merge| Reverse(merge.start));
        Ok(merges)
    }

    /// Gives `each` the rows of a sheet that are not empty.
    pub(super) fn rows(
        &mut self,
        sheet: &str,
        each: &mut dyn FnMut(SparseRow) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let input = self.input;
        let mut row = SparseRow::default();
        let mut add = |line: u64, column: usize, value: Data| {
            let mut flow = ControlFlow::Continue(());
            if line != row.line && !row.cells.is_empty() {
                flow = each(std::mem::take(&mut row))?;
            }
            row.line = line;
            row.cells
                .extend(text_of(value).map(|(text, kind)| (column, text, kind)));
            Ok::<_, Error>(flow.is_break())
        };
        if let Sheets::Xlsx(book) = &mut self.sheets {
            // A range would take memory for each empty cell too.
            let damaged = |error| input.changed_or_damaged(error);
            let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
            while let Some(cell) = cells.next_cell_with_formula().map_err(damaged)? {
                let line = u64::from(cell.pos.0) + 1;
                let column = cell.pos.1 as usize;
                let value = Data::from(cell.value);
                if cell.formula.is_some() && value == Data::Empty {
                    let message = format!("the formula in column {} has no value", column + 1);
                    let error = input.error_at(line, message);
                    return Err(
                        error.with_hint("open the workbook in a spreadsheet program and save it")
                    );
                }
                if add(line, column, value)? {
                    return Ok(());
                }
            }
        } else {
            let range = self.sheets.worksheet_range(sheet);
            let range = range.map_err(|error| input.changed_or_damaged(error))?;
            let (top, left) = range.start().unwrap_or_default();
            for (down, right, value) in range.used_cells() {
                if add(
                    u64::from(top) + down as u64 + 1,
                    left as usize + right,
                    value.clone(),
                )? {
                    return Ok(());
                }
            }
        }
        add(0, 0, Data::Empty).map(drop)
    }
}

/// A cell's value, whatever the format that it is shown in.
fn text_of(value: Data) -> Option<(String, CellKind)> {
    let (text, kind) = match value {
        Data::Empty => return None,
        Data::Int(number) => (number.to_string(), CellKind::Typed),
        Data::Float(number) if number.abs() >= 1e18 => (format!("{number:e}"), CellKind::Typed),
        Data::Float(number) => (number.to_string(), CellKind::Typed),
        Data::Bool(value) => (value.to_string(), CellKind::Typed),
        Data::String(text) => (text, CellKind::Plain),
        // Someone has typed a number such as 20240301 into a column of dates.
        Data::DateTime(time) if !time.is_duration() && time.as_f64() >= END_OF_DATES => {
            return text_of(Data::Float(time.as_f64()));
        }
        Data::DateTime(time) => (time_text(&time), CellKind::String),
        Data::DateTimeIso(text) => (ods::date_text(&text), CellKind::String),
        Data::DurationIso(text) => (ods::duration_text(&text), CellKind::String),
        Data::Error(error) => (error.to_string(), CellKind::String),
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
