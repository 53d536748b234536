//! Finding the column names among the first rows of a table that a person may have saved.

use std::collections::{BTreeMap, HashSet};

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;

use super::cells::column_name;
use super::moment::Moment;
use super::number::NumberReading;
use crate::input::Input;
use crate::limits;
use crate::reader::ReadRules;
use crate::settings::SourceSettings;

/// The header is looked for in this many rows.
pub(crate) const SAMPLE_ROWS: usize = 100;
const HEADER_HINT: &str = "set the source's `header_line` to the line of the column names, or its \
                           `column_names` if the file has none";
/// What people write for a value that is missing, and for a unit.
const MISSING: &str = "|-|--|?|.|na|n/a|#n/a|n.a.|nan|null|none|unknown|missing|tbd|\\N";
const UNITS: &str = "mg g kg t lb lbs oz mm cm m km ft mi m2 m3 ha ml l ms s sec min h hours days years w kw mw kwh mwh v hz pa hpa bar ppm degc pcs units count percent pct thousands millions usd eur gbp chf jpy cny yyyy-mm-dd utc";

/// What spreadsheets and reports call a row that sums up the others, in lower case.
pub(crate) const TOTAL_LABELS: [&str; 15] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "total général",
    "total general",
    "totale",
    "totaal",
    "итого",
    "合計",
    "合计",
];
pub(crate) const TOTAL_HINT: &str =
    "set the source's `footer_rows = 1` to leave it out, or `footer_rows = 0` if it is data";
const TITLE_HINT: &str = "set the source's `header_line` to the line of the column names, and for \
                          a file of one column a `delimiter` that it does not hold";

/// One of a file's first rows.
pub(crate) struct SampleRow {
    pub line: u64,
    pub cells: Vec<String>,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count()
    }

    fn first_filled(&self) -> Option<&str> {
        self.cells
            .iter()
            .map(|cell| cell.trim())
            .find(|cell| !cell.is_empty())
    }

    fn cell(&self, at: usize) -> &str {
        self.cells.get(at).map_or("", |cell| cell.trim())
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.filled() == 0
    }
}

/// The index of the first row that is no title, comment or gap.
///
/// Taking the header for a title would lose a row of data unseen, so a row is skipped only on clear
/// signs.
pub(crate) fn find(rows: &[SampleRow], settings: &SourceSettings) -> Option<usize> {
    if settings.header_line.is_some() {
        return Some(0);
    }
    if !settings.column_names.is_empty() {
        return rows.iter().position(|row| !row.is_blank());
    }
    let mut counts = BTreeMap::<usize, usize>::new();
    for row in rows.iter().filter(|row| !row.is_blank()) {
        *counts.entry(row.cells.len()).or_default() += 1;
    }
    let (usual_length, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    let fullest = rows
        .iter()
        .filter(|row| row.cells.len() == usual_length)
        .map(SampleRow::filled)
        .max()?;
    let is_preamble = |at: usize, row: &SampleRow| {
        let filled = row.filled();
        let is_usual = row.cells.len() == usual_length;
        let first = row.first_filled().unwrap_or_default();
        let before_gap = rows[at..]
            .iter()
            .take_while(|row| row.filled() < fullest)
            .any(SampleRow::is_blank);
        let is_comment = first.starts_with("# ") && (!is_usual || filled < fullest);
        let is_title = filled == 1
            && fullest > 1
            && (before_gap || first.contains(' ') || (is_usual && fullest > 2));
        // Such as `Report date: | 2024-01-01`, which in a narrow table is as full as the rows.
        let is_dated = row
            .cells
            .get(1)
            .is_some_and(|cell| Moment::scan(cell.trim()).is_some());
        let is_label = filled == 2
            && (first.ends_with(':') || is_dated)
            && rows.get(at + 1).is_some_and(SampleRow::is_blank);
        filled == 0 || is_comment || is_title || is_label || (before_gap && filled * 2 <= fullest)
    };
    rows.iter()
        .enumerate()
        .position(|(at, row)| !is_preamble(at, row))
}

/// The top of a table.
pub(crate) struct Header {
    /// The name of each column, or `None` for one that is not read.
    pub names: Vec<Option<String>>,
    /// How many of the rows that it was found in come before the data.
    pub rows: usize,
}

/// The header that the settings give, or else that is the first of `rows`.
pub(crate) fn read(input: &Input, rows: &[SampleRow], rules: &ReadRules) -> Result<Header> {
    let settings = &rules.settings;
    let given = SampleRow {
        line: 1,
        cells: settings.column_names.clone(),
    };
    let is_given = |row: &SampleRow| {
        let mut pairs = row.cells.iter().zip(&given.cells);
        pairs.all(|(cell, name)| names::same(column_name(cell), name))
    };
    let (header, mut top) = match rows.first() {
        Some(row) if given.cells.is_empty() && !row.is_blank() => (row, 1),
        _ if given.cells.is_empty() => {
            let error = Error::input(format!("`{}` has no column names", input.label));
            return Err(error.with_hint(HEADER_HINT));
        }
        first => {
            let has_own = first.is_some_and(|row| settings.header_line.is_some() || is_given(row));
            (&given, usize::from(has_own))
        }
    };
    let mut below = (top..rows.len()).filter(|at| !rows[*at].is_blank());
    let skipped: Vec<_> = below
        .by_ref()
        .take(settings.skip_rows.unwrap_or(0))
        .collect();
    top = skipped.last().map_or(top, |last| last + 1);
    let data: Vec<_> = below.map(|at| &rows[at]).collect();
    let names = column_names(input, header, &data, rules)?;
    if settings.skip_rows.is_none()
        && let [first, rest @ ..] = &data[..]
        && let Some(word) = unit(first, rest, &settings.null_values)
    {
        let message = format!("the first row has `{word}` above values, so it may hold units");
        let error = input.error_at(first.line, message).with_hint(
            "set the source's `skip_rows = 1` to leave it out, or `skip_rows = 0` if it is data",
        );
        return Err(error.mended_by("skip_rows = 1  # or 0, if that row is data"));
    }
    let mut skipped = skipped.iter().map(|at| &rows[*at]);
    let has_units = skipped
        .clone()
        .any(|row| unit(row, &data, &settings.null_values).is_some());
    if (has_units || skipped.any(|row| row.cells.iter().any(|cell| is_value(cell.trim()))))
        && let Some(file) =
            rules
                .precedents
                .lock()
                .top
                .note(&input.label, has_units, rules.is_forced)
    {
        return Err(would_lose_rows(file, "row of units", "skip_rows"));
    }
    Ok(Header { names, rows: top })
}

fn column_names(
    input: &Input,
    header: &SampleRow,
    data: &[&SampleRow],
    rules: &ReadRules,
) -> Result<Vec<Option<String>>> {
    limits::check_width(&input.label, header.cells.len())?;
    let is_set = rules.settings.header_line.is_some() || !rules.settings.column_names.is_empty();
    let refuse = |message: String| Err(input.error_at(header.line, message).with_hint(HEADER_HINT));

    // Years and dates do head columns, but seldom the first.
    if let Some(value) = header
        .first_filled()
        .filter(|cell| !is_set && is_value(cell))
    {
        return refuse(format!(
            "`{value}` looks like a value, not the name of a column"
        ));
    }
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for (at, cell) in header.cells.iter().enumerate() {
        let mut name = match column_name(cell) {
            "" if data.iter().all(|row| row.cell(at).is_empty()) => None,
            // A data frame writes its index first, with no name.
            "" if is_set || at == 0 => Some(format!("column_{}", at + 1)),
            "" if rules.usage.all => {
                return refuse(format!("column {} has values but no name", at + 1));
            }
            "" => None,
            name => Some(name.to_owned()),
        };
        if let Some(name) = name.take_if(|name| !taken.insert(name.to_lowercase()))
            && rules.may_read(&name)
        {
            let error = input.error_at(header.line, format_args!("two columns are named `{name}`"));
            return Err(error.with_hint(
                "rename one of them, or set the source's `header_line` and give all columns other \
                 names with `column_names`",
            ));
        }
        names.push(name);
    }
    Ok(names)
}

/// A word that the `first` row has where the `rest` have numbers or dates, if that row looks more
/// like their units than like one whose values are missing.
fn unit<'a>(first: &'a SampleRow, rest: &[&SampleRow], null_values: &[String]) -> Option<&'a str> {
    let holds_values = |at: &usize| {
        let filled = rest
            .iter()
            .map(|row| row.cell(*at))
            .filter(|cell| !cell.is_empty());
        2 * filled.clone().filter(|cell| is_value(cell)).count() > filled.count()
    };
    let (measured, others): (Vec<_>, Vec<_>) = (0..first.cells.len()).partition(holds_values);
    let is_word = |cell: &&str| {
        !MISSING
            .split('|')
            .any(|word| word.eq_ignore_ascii_case(cell))
            && !null_values.iter().any(|null| null == cell)
    };
    let words: Vec<_> = measured
        .iter()
        .map(|at| first.cell(*at))
        .filter(is_word)
        .collect();
    let is_unit = |word: &&str| {
        word.starts_with(['(', '['])
            || (word.contains(['%', '°', '/', '$', '€', '£', '¥', '²', '³', 'µ'])
                && !word.contains(|c: char| c.is_ascii_digit()))
            || UNITS.split(' ').any(|unit| unit.eq_ignore_ascii_case(word))
    };
    let stands_alone = first.cell(0).is_empty()
        && first.filled() == 1
        && (others.iter().chain(&measured)).any(|at| {
            first.cell(*at).is_empty() && rest.iter().all(|row| !row.cell(*at).is_empty())
        });
    let are_names = words
        .iter()
        .filter(|word| {
            word.starts_with(char::is_alphabetic) && !word.contains(|c: char| c.is_ascii_digit())
        })
        .count()
        > 1;
    let are_units = !words.iter().any(|word| is_value(word))
        && (are_names || stands_alone || words.iter().any(is_unit));
    words.first().copied().filter(|_| are_units)
}

fn is_value(cell: &str) -> bool {
    NumberReading::of(cell).is_some() || Moment::scan(cell).is_some()
}

/// Whether the first of `rows` is surely their header: it has a name over a column of numbers or
/// dates, or no row follows.
fn is_sure(rows: &[SampleRow]) -> bool {
    let Some((header, data)) = rows.split_first() else {
        return true;
    };
    let heads_values = |(at, name): (usize, &String)| {
        let cells = data.iter().map(|row| row.cell(at));
        let mut filled = cells.filter(|cell| !cell.is_empty()).peekable();
        !is_value(name.trim()) && filled.peek().is_some() && filled.all(is_value)
    };
    data.is_empty() || header.cells.iter().enumerate().any(heads_values)
}

/// A value in a column that [`read`] took to be empty.
pub(crate) fn unnamed_value(input: &Input, line: u64, column: usize) -> Error {
    let error = input.error_at(
        line,
        format_args!("column {} has a value but no name", column + 1),
    );
    error.with_hint("name the column, or correct the row")
}

/// Judges the `title` on the `line` right above the header of `rows`.
///
/// A file of one column whose values hold the delimiter looks just the same, and would lose its
/// first row: `Full name` over `Smith, John`. That fails, unless the rows show their header or the
/// title is padded to their width.
pub(crate) fn check_title(
    input: &Input,
    line: u64,
    title: &str,
    delimiter: u8,
    rows: &[SampleRow],
) -> Result<Option<Warning>> {
    let is_comment = title.trim_start_matches('"').starts_with('#');
    if is_comment || !title.contains(char::is_alphanumeric) {
        return Ok(None);
    }
    if !title.contains(char::from(delimiter)) && !is_sure(rows) {
        let error = input.error_at(line, "this may be a title, or the name of the only column");
        return Err(error.with_hint(TITLE_HINT));
    }
    let file = &input.label;
    let message = format!(
        "`{file}` line {line} was skipped as a title; set the source's `header_line` to be sure"
    );
    Ok(Some(Warning::new(WarningCode::TitleSkipped, message)))
}

/// Whether a row that starts with this `label` sums up others, as `Total (3 rows):` does.
fn is_total(label: &str) -> bool {
    let label = label.split(['(', ':']).next().unwrap_or_default();
    TOTAL_LABELS.contains(&label.trim().to_lowercase().as_str())
}

/// Fails if the last row of a table starts with a `label` that makes it a sum of the others.
pub(crate) fn refuse_total(input: &Input, line: u64, label: &str) -> Result<()> {
    if !is_total(label) {
        return Ok(());
    }
    let label = label.trim().trim_end_matches(':');
    let message = format!("the last row starts with `{label}`, so it may be a total");
    Err(input
        .error_at(line, message)
        .with_hint(TOTAL_HINT)
        .mended_by("footer_rows = 1"))
}

/// Takes note of the rows that `footer_rows` leaves out, each given by its filled cells. Fails if
/// one file has a total there, and another has what may be data.
pub(crate) fn check_footer(input: &Input, rows: &[Vec<&str>], rules: &ReadRules) -> Result<()> {
    let has_total = rows
        .iter()
        .filter_map(|row| row.first())
        .any(|it| is_total(it));
    let is_remark = |row: &Vec<&str>| matches!(row[..], [only] if only.trim().contains(' '));
    if !has_total && rows.iter().all(is_remark) {
        return Ok(());
    }
    let footer = &mut rules.precedents.lock().footer;
    match footer.note(&input.label, has_total, rules.is_forced) {
        Some(file) => Err(would_lose_rows(file, "total", "footer_rows")),
        None => Ok(()),
    }
}

fn would_lose_rows(file: &str, what: &str, setting: &str) -> Error {
    Error::input(format!(
        "`{file}` has no {what} where other exports have one, so `{setting}` may leave out data"
    ))
    .with_hint(format!(
        "export it again, or add a {what}; if what is left out is no data, pass `--force`"
    ))
}

/// The error for a table with fewer rows than its footer should have.
pub(crate) fn no_footer(input: &Input, rows: usize) -> Error {
    Error::input(format!(
        "`{}` ends without its footer, as `footer_rows` is {rows}",
        input.label
    ))
    .with_hint("export or copy the file again, or correct the source's `footer_rows`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header_of(text: &str) -> Option<usize> {
        let row = |(line, text): (u64, &str)| SampleRow {
            line,
            cells: text.split(';').map(String::from).collect(),
        };
        find(
            &(1..).zip(text.lines()).map(row).collect::<Vec<_>>(),
            &SourceSettings::default(),
        )
    }

    #[test]
    fn skips_titles_and_comments() {
        assert_eq!(header_of("Prices;;\n;;\na;b;c\n1;2;3"), Some(2));
        assert_eq!(header_of("Price list\na;b\n1;2"), Some(1));
        assert_eq!(header_of("# Exported: today\n# By: me\na;b\n1;2"), Some(2));
        assert_eq!(
            header_of("Report\nDate:;today\n\na;b;c;d\n1;2;3;4"),
            Some(3)
        );
    }

    #[test]
    fn never_skips_a_header_that_fits_its_rows_badly() {
        for text in [
            "a;b\n1;2;3\n4;5;6",
            "a;b;\n\nx;y;z\nu;v;w",
            "tags\nx;y\nu;v",
            "# id;b\n1;2",
            ";a\n0;x\n1;y",
        ] {
            assert_eq!(header_of(text), Some(0), "{text}");
        }
    }
}
