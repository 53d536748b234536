//! What every kind of file offers to a scan.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use everwas_core::error::Result;
use everwas_core::warning::Warning;
use everwas_spark::TableFile;

use crate::columns::{Column, Usage, Wanted};
use crate::morsel::Morsels;
use crate::pruning::Condition;

/// A chunk of the rows of one file.
pub(crate) struct DecodedRows {
    pub rows: usize,
    /// One for each [`Wanted`], or `None` where the file lacks the column.
    pub columns: Vec<Option<ArrayRef>>,
}

/// A file that is opened when it is first needed.
pub(crate) trait SourceReader: Send + Sync {
    /// Its columns. Finding their types may take a pass over the file, on `threads` threads.
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>>;

    /// Its rows, in order. It may leave out rows that do not meet the condition, but need not.
    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>>;

    /// About how many rows it has, if that is known without reading more of it.
    fn estimated_rows(&self) -> Option<u64>;

    /// Whether its values are cells of text.
    fn is_text(&self) -> bool {
        false
    }

    /// How Spark can read it.
    fn on_spark(&self) -> Result<SparkInput> {
        Err(everwas_spark::unsupported("reading this kind of source"))
    }

    /// Fails if it is no longer as it was listed.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The guesses that the user should know of.
    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }
}

/// How Spark can read one file.
pub(crate) enum SparkInput {
    Parquet {
        url: String,
        schema: SchemaRef,
    },
    Delimited {
        url: String,
        layout: DelimitedLayout,
    },
    /// A data file of a Delta table, which may have deleted rows.
    Table(TableFile),
}

/// What Spark must know to cut a delimited file into cells.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DelimitedLayout {
    pub names: Vec<String>,
    pub delimiter: u8,
    /// Whether `1.234` might mean a thousand and more.
    pub doubts_point: bool,
    /// Whether a quoted cell that looks like several rows must fail.
    pub doubts_quotes: bool,
    /// How many rows at the end are no data. If that is not set, a total there must fail.
    pub footer_rows: Option<usize>,
    /// Whether one task takes the file whole. Otherwise many take its lines, and no cell can span
    /// two of them.
    pub is_whole: bool,
}
