//! Delimited text, cut into cells by Spark SQL.
//!
//! Spark's own CSV reader is not used. It lets a quote that is never closed swallow the rest of the
//! file, changes the line ends inside quotes, and keeps a stray `\r` in a value, each of which
//! would write false versions. The patterns here take only what
//! the tokenizer in `formats::csv` reads the same way, and any other row fails the query.

use everwas_spark::text::{joined, list, string};
use everwas_spark::{FILE, Files, raise};

use crate::reader::DelimitedLayout;

impl DelimitedLayout {
    pub(super) fn cell(index: usize) -> String {
        format!("cell_{index}")
    }

    pub(super) fn files(&self) -> Files {
        Files {
            format: "text",
            schema: "value STRING".into(),
            options: [("wholetext", self.is_whole.to_string())].into(),
        }
    }

    /// A query for the cells and [`FILE`], on a view of [`Self::files`]. `place` is SQL that names
    /// a row's file.
    pub(super) fn rows(&self, view: &str, place: &str) -> String {
        let fail = |what: &str, hint: &str| raise(&format!("{place}, {what}"), hint);
        let delimiter = format!(r"\x{:02x}", self.delimiter);
        // A cell is quoted, with `""` for a quote and perhaps spaces after it, or starts with no
        // quote. The `+` after each repetition stops the backtracking that long rows would cause.
        let cell = format!(r#"(?:"(?:[^"]++|"")*+" *+|(?!")[^{delimiter}\r\n]*+)"#);
        let row = format!("{cell}(?:{delimiter}{cell})*+");

        let text = format!(
            "IF(is_valid_utf8(value), value, {})",
            fail("'the text is not valid UTF-8'", "save the file as UTF-8")
        );
        let lines = if self.is_whole {
            // Text that is not a row is matched together with all that follows it, and fails below.
            let next = string(&format!(
                r"\G(?!\z)({row}(?![^\r\n])|(?s:.++))(?:\r\n|\n|\r|\z)"
            ));
            format!(
                "(SELECT posexplode(regexp_extract_all({text}, {next}, 1)) AS (number, line), \
                 {FILE} FROM {view}) WHERE number > 0"
            )
        } else {
            format!("(SELECT explode(array({text})) AS line, {FILE} FROM {view}) WHERE true")
        };
        let hint = if self.is_whole {
            "the file may be cut off; `--engine embedded` names the line"
        } else {
            "the file may be cut off; on Spark, a cell may have a line break only in a file of up \
             to 64 MiB, or 8 MiB as `.gz`"
        };
        let cells = format!(
            concat!(
                r"CASE WHEN NOT contains(line, '\u0022') THEN split(line, {})",
                "\n",
                r"  WHEN line RLIKE {} THEN ",
                r"transform(regexp_extract_all(concat(line, {}), {}, 1), cell ->",
                "\n",
                r"    IF(startswith(cell, '\u0022'), ",
                r"replace(substring(cell, 2, length(rtrim(cell)) - 2), ",
                r"'\u0022\u0022', '\u0022'), cell))",
                "\n",
                r"  ELSE {} END"
            ),
            string(&delimiter),
            string(&format!(r"^{row}\z")),
            string(&char::from(self.delimiter).to_string()),
            string(&format!(r"\G({cell}){delimiter}")),
            fail(
                "'a quote is never closed, or text follows it, in the row `', left(line, 80), '`'",
                hint
            ),
        );

        let width = self.names.len();
        let is_name = |(index, name): (usize, &String)| {
            format!(
                r"trim(replace(cells[{index}], '\ufeff')) = {}",
                string(name)
            )
        };
        let is_header = joined(self.names.iter().enumerate().map(is_name), " AND ");
        let again = fail(
            "'the column names come again'",
            "if files were joined into this one, put them in a folder instead",
        );
        let misfit = fail(
            &format!(
                "'a row has ', size(cells), ' cells, not {width}: `', left(array_join(cells, ', \
                 '), 80), '`'"
            ),
            "correct the file; `--engine embedded` names the line",
        );
        let (is_blank, header) = match (width, self.is_whole) {
            (1, _) => ("array_max(cells) = ''", "true"),
            (_, is_whole) => (
                r"array_max(cells) = '' OR (size(cells) = 1 AND trim(cells[0]) IN ('', '\u001a'))",
                if is_whole { &again } else { "false" },
            ),
        };
        format!(
            "SELECT {}, {FILE} FROM (SELECT explode(array({cells})) AS cells, {FILE} FROM {lines} \
             AND line <> '')
WHERE CASE WHEN {is_blank} THEN false WHEN size(cells) <> {width} THEN {misfit} WHEN {is_header} \
             THEN {header} ELSE true END",
            list((0..width).map(|index| format!("get(cells, {index}) AS {}", Self::cell(index)))),
        )
    }
}
