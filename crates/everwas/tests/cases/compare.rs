//! Compares rows with those that a case expects.

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::util::display::array_value_to_string;
use everwas::Time;

/// How a case writes NULL.
const NULL: &str = r"\N";

/// A row's cells as text. `None` is NULL.
type Row = Vec<Option<String>>;

/// The table must have the expected columns in order, and the expected rows in any order. Each
/// expected cell is read in its column's type, so text must be the same to the letter.
pub(crate) fn table(table: &RecordBatch, expected: &str) -> Result<(), String> {
    let mut reader = csv::Reader::from_reader(expected.as_bytes());
    let fields = table.schema_ref().fields();
    let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
    if *reader.headers().unwrap() != names {
        return Err(format!("the table has the columns {names:?}"));
    }
    let records: Vec<_> = reader.records().map(Result::unwrap).collect();
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let mut columns = Vec::new();
    for (column, field) in fields.iter().enumerate() {
        let cells = records.iter().map(|record| &record[column]);
        let texts: StringArray = cells.map(|cell| (cell != NULL).then_some(cell)).collect();
        let values = cast_with_options(&texts, field.data_type(), &strict);
        columns.push((field.name(), values.map_err(|error| error.to_string())?));
    }
    let expected = sorted_rows(&RecordBatch::try_from_iter(columns).unwrap());
    let found = sorted_rows(table);
    if found == expected {
        return Ok(());
    }
    let lacking = |these: &[Row], those: &[Row]| {
        let rows = these.iter().filter(|row| !those.contains(row));
        rows.map(|row| format!("  {row:?}"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    Err(format!(
        "it has {} rows, and should have {}\nmissing:\n{}\nunexpected:\n{}",
        found.len(),
        expected.len(),
        lacking(&expected, &found),
        lacking(&found, &expected)
    ))
}

fn sorted_rows(table: &RecordBatch) -> Vec<Row> {
    let mut rows = vec![Row::new(); table.num_rows()];
    for column in table.columns() {
        for (number, row) in rows.iter_mut().enumerate() {
            let text = || array_value_to_string(column, number).unwrap();
            row.push(column.is_valid(number).then(text));
        }
    }
    rows.sort();
    rows
}

/// Whether printed CSV has the expected rows, in order. As in the output, an empty cell is NULL and
/// `""` is empty text.
pub(crate) fn is_same_csv(printed: &str, expected: &str) -> bool {
    printed_rows(printed) == printed_rows(expected)
}

/// The `csv` crate cannot tell a quoted empty cell from a bare one, so this cuts the cells itself.
fn printed_rows(text: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for line in split_outside_quotes(text.trim_end_matches('\n'), '\n') {
        let cells = split_outside_quotes(line, ',');
        rows.push(match cells[..] {
            // With one column, the output has `""` for both.
            ["\"\""] => vec![None],
            _ => cells.into_iter().map(printed_cell).collect(),
        });
    }
    rows
}

fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let splits = |letter: char| {
        is_quoted ^= letter == '"';
        letter == separator && !is_quoted
    };
    text.split(splits).collect()
}

/// A cell in a form that does not depend on how a time or a whole number is spelt.
fn printed_cell(cell: &str) -> Option<String> {
    if cell.is_empty() || cell == NULL {
        return None;
    }
    let unquoted = cell
        .strip_prefix('"')
        .and_then(|cell| cell.strip_suffix('"'));
    let text = unquoted.unwrap_or(cell).replace("\"\"", "\"");
    Some(match (text.parse::<Time>(), text.parse::<f64>()) {
        (Ok(time), _) => time.to_string(),
        (_, Ok(number)) if text.ends_with(".0") => number.to_string(),
        _ => text,
    })
}
