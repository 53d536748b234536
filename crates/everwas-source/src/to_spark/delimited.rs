//! Delimited text, cut into cells by Spark SQL.
//!
//! Spark's own CSV reader is not used. It lets a quote that is never closed swallow the rest of the
//! file, changes the line ends inside quotes, and keeps a stray `\r` in a value, each of which
//! would write false versions. The patterns here take only what
//! the tokenizer in `formats::csv` reads the same way, and any other row fails the query.

use everwas_spark::text::{joined, list, string};
use everwas_spark::{FILE, Files, raise};

use crate::formats::csv::QUOTES_HINT;
use crate::reader::DelimitedLayout;
use crate::text::encoding::ENCODING_HINT;
use crate::text::header::{TOTAL_HINT, TOTAL_LABELS};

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
        let delimiter = self.pattern();
        // A cell is quoted, with `""` for a quote and perhaps spaces after it, or starts with no
        // quote. The `+` after each repetition stops the backtracking that long rows would cause.
        let cell = format!(r#"(?:"(?:[^"]++|"")*+" *+|(?!")[^{delimiter}\r\n]*+)"#);
        let row = format!("{cell}(?:{delimiter}{cell})*+");

        let text = format!(
            "IF(is_valid_utf8(value), value, {})",
            fail("'the text is not valid UTF-8'", ENCODING_HINT)
        );
        let lines = self.lines(view, &text, &row);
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
        let is_total = self.is_total();
        let total = fail(
            "'a row may be a total: `', left(array_join(cells, ', '), 80), '`'",
            TOTAL_HINT,
        );
        let is_rows = self.is_several_rows();
        let rows = fail(
            "'a quote starts either one cell of several lines, or several rows'",
            QUOTES_HINT,
        );
        format!(
            "SELECT {}, {FILE} FROM (SELECT explode(array({cells})) AS cells, {is_total} AS \
             is_total, {FILE} FROM {lines} AND line <> '')
WHERE CASE WHEN {is_blank} THEN false WHEN size(cells) <> {width} THEN {misfit} WHEN {is_header} \
             THEN {header} WHEN is_total THEN {total} WHEN {is_rows} THEN {rows} ELSE true END",
            list((0..width).map(|index| format!("get(cells, {index}) AS {}", Self::cell(index)))),
        )
    }

    /// The delimiter in a regular expression.
    fn pattern(&self) -> String {
        format!(r"\x{:02x}", self.delimiter)
    }

    /// What follows `FROM` to give each `line` that matches `row` in the files' `text`, up to the
    /// end of a `WHERE` clause. `below` counts the rows after it, and is 0 where that is not known.
    fn lines(&self, view: &str, text: &str, row: &str) -> String {
        if !self.is_whole {
            return format!(
                "(SELECT explode(array({text})) AS line, 0 AS below, {FILE} FROM {view}) WHERE \
                 true"
            );
        }
        // Text that is not a row is matched together with all that follows it, and fails later.
        let next = string(&format!(
            r"\G(?!\z)({row}(?![^\r\n])|(?s:.++))(?:\r\n|\n|\r|\z)"
        ));
        let spaces = if self.names.len() > 1 {
            r"| *+\x1a? *+"
        } else {
            ""
        };
        let blank = string(&format!(
            r#"^(?:(?:"")?(?:{}(?:"")?)*+{spaces})\z"#,
            self.pattern()
        ));
        let rows = format!(
            "filter(regexp_extract_all({text}, {next}, 1), (l, i) -> i >= {} AND NOT (l RLIKE \
             {blank}))",
            self.top_rows
        );
        // Asking for the array's size beside each of its rows would copy it for each.
        let counted = format!(
            "reverse(transform(reverse({rows}), (l, i) -> named_struct('line', l, 'below', i)))"
        );
        let footer = self.footer_rows.unwrap_or(0);
        format!(
            "(SELECT inline({counted}) AS (line, below), {FILE} FROM {view}) WHERE below >= \
             {footer}"
        )
    }

    /// Whether a `line` that may be the last has the label of a total, unless the settings say what
    /// such a row is.
    fn is_total(&self) -> String {
        if self.footer_rows.is_some() {
            return "false".into();
        }
        let delimiter = self.pattern();
        let labels = TOTAL_LABELS.join("|");
        let total = string(&format!(
            r#"(?iu)^[{delimiter}" ]*+(?:{labels})[: "]*(?:{delimiter}|\z)"#
        ));
        format!("(below = 0 AND line RLIKE {total})")
    }

    /// Whether the `cells` would be several whole rows if their quotes were plain text.
    fn is_several_rows(&self) -> String {
        if !self.doubts_quotes || !self.is_whole {
            return "false".into();
        }
        let width = self.names.len();
        let tab = string("\t");
        let newline = string("\n");
        format!(
            "(exists(cells, c -> contains(c, {tab}) AND contains(c, {newline})) AND \
             forall(split(array_join(cells, {tab}), {newline}), l -> l = '' OR size(split(l, \
             {tab})) = {width}))"
        )
    }
}
