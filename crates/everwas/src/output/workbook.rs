//! Rows as an Excel workbook. No cell is a formula, and a value that Excel would change is text.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::rows::times;
use everwas_rules::time::DAY;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::cells::CellTexts;
use super::unwritable;

/// The rows of a sheet, with its header.
const ROWS: usize = 1 << 20;

/// The significant digits that Excel keeps.
const DIGITS: usize = 15;

/// Excel's number for 1970-01-01.
const EPOCH: f64 = 25_569.0;
/// From 1900-03-01, before which Excel's calendar is wrong, to the end of 9999.
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;

pub(super) struct WorkbookWriter<W> {
    workbook: Workbook,
    next_row: u32,
    date: Format,
    time: Format,
    out: W,
}

impl<W: Write + Send> WorkbookWriter<W> {
    pub(super) fn new(schema: &Schema, out: W) -> Result<Self> {
        // The rows wait in the temporary folder.
        let mut workbook = Workbook::new();
        let sheet = workbook
            .add_worksheet_with_constant_memory()
            .map_err(unwritable)?;
        sheet.set_freeze_panes(1, 0).map_err(unwritable)?;
        let bold = Format::new().set_bold();
        for (field, column) in schema.fields().iter().zip(0..=u16::MAX) {
            // A date in a column that is too narrow shows as `###`.
            let least = if field.data_type().is_temporal() {
                19
            } else {
                10
            };
            let width = u8::try_from(field.name().chars().count().clamp(least, 40) + 2);
            sheet
                .write_string_with_format(0, column, field.name(), &bold)
                .and_then(|it| it.set_column_width(column, width.unwrap_or(u8::MAX)))
                .map_err(|error| too_large(error, field.name()))?;
        }
        Ok(Self {
            workbook,
            next_row: 1,
            date: Format::new().set_num_format("yyyy-mm-dd"),
            time: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
            out,
        })
    }

    pub(super) fn write(&mut self, chunk: &RecordBatch) -> Result<()> {
        // The library notices only a cell that has a value.
        if self.next_row as usize + chunk.num_rows() > ROWS {
            return Err(too_large(XlsxError::RowColumnLimitError, ""));
        }
        let texts = CellTexts::new(chunk)?;
        let sheet = self.workbook.worksheet_from_index(0).map_err(unwritable)?;
        for row in 0..chunk.num_rows() {
            for (values, column) in chunk.columns().iter().zip(0..=u16::MAX) {
                let Some(text) = texts.get(row, column.into()) else {
                    continue;
                };
                let place = (self.next_row, column);
                let format = match values.data_type() {
                    DataType::Date32 => &self.date,
                    _ => &self.time,
                };
                write_cell(sheet, place, (values, row), text, format).map_err(|error| {
                    too_large(error, chunk.schema_ref().field(column.into()).name())
                })?;
            }
            self.next_row += 1;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.workbook.save_to_writer(self.out).map_err(unwritable)
    }
}

#[expect(clippy::cast_precision_loss, reason = "Excel's times are floats")]
fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    (values, index): (&dyn Array, usize),
    text: String,
    time_format: &Format,
) -> Result<(), XlsxError> {
    let day = match values.data_type() {
        DataType::Date32 | DataType::Timestamp(..) => times::value(values, index),
        _ => None,
    };
    let day = day.map(|time| EPOCH + time.micros() as f64 / DAY as f64);
    let written = if let Some(day) = day.filter(|day| DAYS.contains(day)) {
        sheet.write_number_with_format(row, column, day, time_format)
    } else if let Some(number) = number(values.data_type(), &text) {
        sheet.write_number(row, column, number)
    } else if let Some(flags) = values.as_boolean_opt() {
        sheet.write_boolean(row, column, flags.value(index))
    } else {
        sheet.write_string(row, column, text)
    };
    written.map(drop)
}

/// The value of a number that Excel can hold.
fn number(data_type: &DataType, text: &str) -> Option<f64> {
    let digits = text.trim_start_matches('-').replace('.', "");
    let is_exact = data_type.is_floating() || digits.trim_matches('0').len() <= DIGITS;
    let value = text.parse().ok().filter(|value: &f64| value.is_finite());
    value.filter(|_| data_type.is_numeric() && is_exact)
}

fn too_large(error: XlsxError, column: &str) -> Error {
    let message = match error {
        XlsxError::RowColumnLimitError => {
            "a sheet holds 1,048,575 rows and 16,384 columns, and the result has more".to_owned()
        }
        XlsxError::MaxStringLengthExceeded => {
            format!("a cell holds 32,767 characters, and a value of `{column}` has more")
        }
        other => return unwritable(other),
    };
    Error::input(message).with_hint("narrow the query, or write `.csv` or `.parquet`")
}
