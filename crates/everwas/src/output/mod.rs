//! Rows on their way out: a table for people, and CSV, JSON, Parquet, Arrow or a workbook for programs.

mod binary;
mod cells;
mod workbook;

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::json::writer::{JsonArray, Writer, WriterBuilder};
use comfy_table::{Attribute, Cell, CellAlignment, Color, Table};
use everwas_core::error::{Error, OrBug, Result};
use serde::Serialize;
use serde_json::Value;

use self::binary::{BinaryFormat, BinaryWriter};
pub(crate) use self::cells::CellTexts;

/// The most rows of a query that a table shows. All of them are held until their widths are known.
const TABLE_ROWS: usize = 1000;

/// How rows are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Aligned columns, for people: the first 1,000 rows of a query, and how many more there are. The layout
    /// may change between releases.
    #[default]
    Table,
    /// Aligned columns like [`Self::Table`], with terminal codes that highlight what changed.
    ColorTable,
    /// A header and one line a row. NULL is an empty cell, and empty text is `""`.
    Csv,
    /// One array of objects.
    Json,
    /// One Parquet file.
    Parquet,
    /// Arrow's IPC stream format.
    Arrow,
    /// An Excel workbook with one sheet.
    Xlsx,
}

/// How a cell stands out in a [`Format::ColorTable`].
#[derive(Clone, Copy)]
pub(crate) enum Highlight {
    Added,
    Changed,
    Removed,
}

impl Format {
    /// Writes records, such as the entries of [`Project::log`](crate::Project::log), as rows of
    /// these fields.
    pub fn write_records(
        self,
        fields: &[&str],
        records: &[impl Serialize],
        mut out: impl Write,
    ) -> Result<()> {
        let values = |record| {
            let record = serde_json::to_value(record).or_bug()?;
            Ok(fields
                .iter()
                .map(|field| record[field].clone())
                .collect::<Vec<_>>())
        };
        let rows: Vec<_> = records.iter().map(values).collect::<Result<_>>()?;
        let as_text = |layout, out| {
            let is_number = |column: usize| rows.first().is_some_and(|row| row[column].is_number());
            let columns = fields
                .iter()
                .enumerate()
                .map(|(column, name)| (*name, is_number(column)));
            let mut writer = TextWriter::new(layout, columns, out)?;
            for row in &rows {
                writer.row(row.iter().map(cell_text), |_| None)?;
            }
            writer.finish()
        };
        match self.family() {
            Family::Text(layout) => as_text(layout, out),
            Family::Json => {
                let object = |row: Vec<Value>| fields.iter().copied().zip(row).collect::<Value>();
                let objects: Value = rows.into_iter().map(object).collect();
                writeln!(out, "{objects}").map_err(unwritable)
            }
            Family::Binary(format) => {
                let bytes = binary::of_records(format, fields, &rows)?;
                out.write_all(&bytes).map_err(unwritable)
            }
        }
    }

    fn family(self) -> Family {
        match self {
            Self::Table => Family::Text(TextLayout::Table),
            Self::ColorTable => Family::Text(TextLayout::ColorTable),
            Self::Csv => Family::Text(TextLayout::Csv),
            Self::Json => Family::Json,
            Self::Parquet => Family::Binary(BinaryFormat::Parquet),
            Self::Arrow => Family::Binary(BinaryFormat::Arrow),
            Self::Xlsx => Family::Binary(BinaryFormat::Xlsx),
        }
    }
}

/// Which writer a [`Format`] needs, and what that writer must know of it.
enum Family {
    Text(TextLayout),
    Json,
    Binary(BinaryFormat),
}

#[derive(Clone, Copy)]
enum TextLayout {
    Table,
    ColorTable,
    Csv,
}

fn cell_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(
            items
                .iter()
                .filter_map(cell_text)
                .collect::<Vec<_>>()
                .join(" "),
        ),
        other => Some(other.to_string()),
    }
}

fn unwritable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("write the rows", error)
}

/// Writes a query's rows in any [`Format`].
pub(crate) struct RowWriter<W: Write + Send>(FormatWriter<W>);

enum FormatWriter<W: Write + Send> {
    Binary(Box<BinaryWriter<W>>),
    Text(TextWriter<W>),
    Json(Box<Writer<W, JsonArray>>),
}

impl<W: Write + Send> RowWriter<W> {
    pub(crate) fn new(format: Format, schema: &SchemaRef, out: W) -> Result<Self> {
        let writer = match format.family() {
            Family::Text(layout) => {
                let columns = schema
                    .fields()
                    .iter()
                    .map(|field| (field.name().as_str(), field.data_type().is_numeric()));
                FormatWriter::Text(TextWriter::new(layout, columns, out)?)
            }
            Family::Json => FormatWriter::Json(json_writer(schema, out)?.into()),
            Family::Binary(format) => {
                FormatWriter::Binary(BinaryWriter::new(format, schema, out)?.into())
            }
        };
        Ok(Self(writer))
    }

    pub(crate) fn write(&mut self, chunk: &RecordBatch) -> Result<()> {
        self.write_highlighted(chunk, |_, _| None)
    }

    /// Writes rows. `highlight` is given a row and a column, and says how that cell stands out.
    pub(crate) fn write_highlighted(
        &mut self,
        chunk: &RecordBatch,
        highlight: impl Fn(usize, usize) -> Option<Highlight>,
    ) -> Result<()> {
        let cells = match &mut self.0 {
            FormatWriter::Binary(writer) => return writer.write(chunk),
            FormatWriter::Json(writer) => return writer.write(chunk).map_err(unwritable),
            FormatWriter::Text(cells) => cells,
        };
        let room = cells
            .table
            .as_ref()
            .map_or(usize::MAX, |it| TABLE_ROWS - it.row_count());
        let shown = chunk.num_rows().min(room);
        cells.left_out += chunk.num_rows() - shown;
        let texts = CellTexts::new(chunk)?;
        (0..shown).try_for_each(|row| {
            cells.row(
                (0..chunk.num_columns()).map(|column| texts.get(row, column)),
                |column| highlight(row, column),
            )
        })
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.0 {
            FormatWriter::Binary(writer) => writer.finish(),
            FormatWriter::Text(cells) => cells.finish(),
            FormatWriter::Json(mut writer) => {
                writer.finish().map_err(unwritable)?;
                writeln!(writer.into_inner()).map_err(unwritable)
            }
        }
    }
}

/// A writer of one JSON array. Fails if two columns have one name.
fn json_writer<W: Write>(schema: &SchemaRef, out: W) -> Result<Writer<W, JsonArray>> {
    const TIME: &str = "%Y-%m-%dT%H:%M:%S%.fZ";
    let mut names = std::collections::HashSet::new();
    for field in schema.fields() {
        if !names.insert(field.name()) {
            return Err(Error::project(format!(
                "JSON cannot have two columns named `{}`",
                field.name()
            ))
            .with_hint("rename one with `AS`"));
        }
    }
    let builder = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIME.into());
    Ok(builder.build(out))
}

/// Writes rows as text. CSV goes out row by row. A table waits until the widths are known.
struct TextWriter<W> {
    table: Option<Box<Table>>,
    /// The rows that the table has had no room for.
    left_out: usize,
    out: W,
}

impl<W: Write> TextWriter<W> {
    /// Starts with the header. Each of `columns` is a name, and whether the column holds numbers.
    fn new<'a>(
        layout: TextLayout,
        columns: impl Iterator<Item = (&'a str, bool)>,
        mut out: W,
    ) -> Result<Self> {
        let (names, are_numbers): (Vec<_>, Vec<_>) = columns.unzip();
        let has_colors = match layout {
            TextLayout::Table => false,
            TextLayout::ColorTable => true,
            TextLayout::Csv => {
                write_csv(&mut out, names.iter().map(|name| Some((*name).to_owned())))
                    .map_err(unwritable)?;
                return Ok(Self {
                    table: None,
                    left_out: 0,
                    out,
                });
            }
        };
        let mut table = Table::new();
        table.force_no_tty().style_text_only();
        if has_colors {
            table.enforce_styling();
        }
        table
            .load_preset(comfy_table::presets::UTF8_BORDERS_ONLY)
            .set_header(names.iter().map(|name| printable(name)));
        for (column, _) in table
            .column_iter_mut()
            .zip(are_numbers)
            .filter(|(_, is_number)| *is_number)
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Ok(Self {
            table: Some(table.into()),
            left_out: 0,
            out,
        })
    }

    fn row(
        &mut self,
        cells: impl Iterator<Item = Option<String>>,
        highlight: impl Fn(usize) -> Option<Highlight>,
    ) -> Result<()> {
        let Some(table) = &mut self.table else {
            return write_csv(&mut self.out, cells).map_err(unwritable);
        };
        table.add_row(cells.enumerate().map(|(column, text)| {
            let cell = Cell::new(printable(text.as_deref().unwrap_or("NULL")));
            match highlight(column) {
                Some(Highlight::Added) => cell.fg(Color::DarkGreen),
                Some(Highlight::Changed) => {
                    cell.fg(Color::DarkYellow).add_attribute(Attribute::Bold)
                }
                Some(Highlight::Removed) => cell.fg(Color::DarkRed),
                None => cell,
            }
        }));
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if let Some(table) = self.table {
            writeln!(self.out, "{table}").map_err(unwritable)?;
        }
        if self.left_out > 0 {
            writeln!(
                self.out,
                "These are the first {TABLE_ROWS} rows, and there are {} more. `--format csv` or \
                 `--output` gives all.",
                self.left_out
            )
            .map_err(unwritable)?;
        }
        Ok(())
    }
}

/// Escapes control characters, so that data cannot move the cursor or restyle the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().collect()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Writes one line of CSV. The `csv` crate cannot quote empty text while leaving NULL bare.
fn write_csv(out: &mut impl Write, cells: impl Iterator<Item = Option<String>>) -> io::Result<()> {
    let quote = |text: String| {
        if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    };
    let line = cells
        .map(|cell| cell.map(quote).unwrap_or_default())
        .collect::<Vec<_>>()
        .join(",");
    // Readers skip an empty line, which would lose a row of one NULL.
    writeln!(out, "{}", if line.is_empty() { "\"\"" } else { &line })
}
