//! Gives the columns of a SQLite query their types.
//!
//! There a value has a type, and a column has none. The driver takes those of the first rows, fails on a
//! later row that differs, and rounds large integers that share a column with fractions. So one pass finds
//! what each column holds, and the query then starts with a made-up row of the types that hold it all.

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::types::is_text;
use everwas_rules::names;

/// The bits that say what a column holds. `LARGE` is for integers that a float would round.
const INTEGER: u8 = 1;
const LARGE: u8 = 2;
const REAL: u8 = 4;
const BLOB: u8 = 8;
const TEXT: u8 = 16;

/// A query, and the names of its columns.
pub(super) struct Typing<'a> {
    pub query: &'a str,
    pub names: Vec<String>,
}

impl Typing<'_> {
    fn with_columns(&self, items: impl Fn(usize) -> String) -> String {
        let all = 0..self.names.len();
        all.map(items).collect::<Vec<_>>().join(", ")
    }

    fn source(&self) -> String {
        let names = self.with_columns(|at| format!("c{at}"));
        let query = self.query;
        format!("WITH _everwas_source ({names}) AS (SELECT * FROM (\n{query}\n))")
    }

    /// The query for one row, with the bits of each column.
    pub(super) fn survey(&self) -> String {
        let bits = self.with_columns(|at| {
            format!(
                "coalesce(sum(DISTINCT CASE typeof(c{at}) WHEN 'integer' THEN iif(c{at} BETWEEN \
                 -9007199254740992 AND 9007199254740992, {INTEGER}, {LARGE}) WHEN 'real' THEN \
                 {REAL} WHEN 'blob' THEN {BLOB} WHEN 'text' THEN {TEXT} END), 0)"
            )
        });
        format!("{} SELECT {bits} FROM _everwas_source", self.source())
    }

    /// The bits in the row of [`Self::survey`].
    ///
    /// A column that has been floats or text stays so. Otherwise 7 would turn into 7.0, or back, when a value
    /// in another row goes.
    pub(super) fn bits(&self, row: &[String], recalled: &[Field]) -> Result<Vec<u8>> {
        let bits = |(text, name): (&String, &String)| {
            let known = recalled.iter().find(|it| names::same(it.name(), name));
            let earlier = match known.map(Field::data_type) {
                Some(DataType::Float64) => REAL,
                Some(other) if is_text(other) => TEXT,
                _ => 0,
            };
            Ok(text.parse::<u8>().or_bug()? | earlier)
        };
        row.iter().zip(&self.names).map(bits).collect()
    }

    /// The query that starts with the made-up row.
    pub(super) fn typed(&self, bits: &[u8]) -> String {
        let first = self.with_columns(|at| {
            match data_type(bits[at]) {
                DataType::Float64 => "0.5",
                DataType::Binary => "x'00'",
                DataType::Utf8 => "''",
                _ => "0",
            }
            .to_owned()
        });
        let values = self.with_columns(|at| match data_type(bits[at]) {
            DataType::Float64 => format!("CAST(c{at} AS REAL)"),
            // `quote` keeps every digit of a float, which a cast may not.
            DataType::Utf8 if bits[at] != TEXT => {
                format!("iif(typeof(c{at}) IN ('text', 'null'), c{at}, quote(c{at}))")
            }
            _ => format!("c{at}"),
        });
        format!(
            "{} SELECT {first} UNION ALL SELECT {values} FROM _everwas_source",
            self.source()
        )
    }

    /// A chunk of that query under the columns' names. One that has only NULLs gets no type.
    pub(super) fn named(&self, bits: &[u8], chunk: &RecordBatch) -> Result<RecordBatch> {
        let mut fields = Vec::new();
        let mut columns = chunk.columns().to_vec();
        for ((name, column), bits) in self.names.iter().zip(&mut columns).zip(bits) {
            if *bits == 0 && column.null_count() == column.len() {
                *column = new_null_array(&DataType::Null, chunk.num_rows());
            }
            fields.push(Field::new(name, column.data_type().clone(), true));
        }
        rows::batch(&Schema::new(fields).into(), columns, chunk.num_rows())
    }
}

fn data_type(bits: u8) -> DataType {
    match bits {
        0 => DataType::Null,
        BLOB => DataType::Binary,
        _ if bits & !(INTEGER | LARGE) == 0 => DataType::Int64,
        _ if bits & !(INTEGER | REAL) == 0 => DataType::Float64,
        _ => DataType::Utf8,
    }
}
