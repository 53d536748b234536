//! What every client of a database offers.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use everwas_core::error::{OrBug, Result};
use everwas_core::types::convert;

use crate::vendor::Vendor;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A table or a view of a database, as that spells its names.
#[derive(Clone, Debug, Default)]
pub struct TableInfo {
    /// Empty where the database has no schemas.
    pub schema: String,
    /// Its name in that schema.
    pub name: String,
    /// Whether it has rows of its own, unlike a view, or a partition whose rows are its parent's too.
    pub is_table: bool,
    /// Its columns, if they were asked for.
    pub columns: Vec<String>,
    /// The columns of its primary key, if columns were asked for and it has one.
    pub key: Vec<String>,
}

/// A table that rows are added to.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub schema: &'a str,
    pub table: &'a str,
    pub state: TableState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TableState {
    /// The driver is to make it, with the types that it thinks best.
    Missing,
    /// It was made in this transaction.
    New,
    Old,
    Temporary,
}

/// Takes the rows of a query.
pub(crate) type Reader<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// A connection with a transaction under way. Dropping it rolls that back, as is due after any error.
pub(crate) trait Connection: Send {
    fn vendor(&self) -> Vendor;

    /// A schema's name in SQL. An empty one stays empty.
    fn schema_sql(&self, schema: &str) -> String {
        self.vendor()
            .names(Some(schema).filter(|it| !it.is_empty()))
    }

    /// Gives the types that earlier reads found, for a database whose columns have none of their own.
    fn recall(&mut self, _columns: &[Field]) {}

    /// The schema that a name with none is looked for in.
    fn default_schema(&mut self) -> Result<String>;

    /// The tables and views of one schema.
    fn tables(&mut self, schema: &str, with_columns: bool) -> Result<Vec<TableInfo>>;

    fn execute(&mut self, sql: &str) -> Result<()>;

    /// Gives `each` at least one chunk, so that it learns the columns. It succeeds only if it has given
    /// all rows.
    fn read(&mut self, query: &str, each: Reader<'_>) -> Result<()>;

    /// Adds at least one chunk, with the table's columns in their order.
    fn append(&mut self, to: Destination<'_>, chunks: &[RecordBatch]) -> Result<()>;

    /// Commits the transaction, and starts the next.
    fn commit(&mut self) -> Result<()>;

    /// The few rows of a query, as text. NULL is empty.
    fn texts(&mut self, query: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.read(query, &mut |chunk| add_texts(&chunk, &mut rows))?;
        Ok(rows)
    }

    /// The first value of a query, as text. It is empty if there is none.
    fn text(&mut self, query: &str) -> Result<String> {
        let mut values = self.texts(query)?.into_iter().flatten();
        Ok(values.next().unwrap_or_default())
    }
}

/// Adds the rows of a chunk to `rows`, as text.
pub(crate) fn add_texts(chunk: &RecordBatch, rows: &mut Vec<Vec<String>>) -> Result<()> {
    let first = rows.len();
    rows.resize(first + chunk.num_rows(), Vec::new());
    for column in chunk.columns() {
        let texts = convert(column, &DataType::Utf8).or_bug()?;
        for (row, text) in rows[first..].iter_mut().zip(texts.as_string::<i32>()) {
            row.push(text.unwrap_or_default().to_owned());
        }
    }
    Ok(())
}
