//! What every kind of file offers to a scan.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use everwas_core::error::Result;
use everwas_core::warning::Warning;
use everwas_rules::renames::Renames;
use everwas_spark::TableFile;
use parking_lot::Mutex;

use crate::columns::{Column, Usage, Wanted};
use crate::conventions::Precedents;
use crate::lines::Sieve;
use crate::morsel::Morsels;
use crate::pruning::Condition;
use crate::settings::SourceSettings;
use crate::trust::Trust;

/// What the files of one source are read by.
#[derive(Default)]
pub(crate) struct ReadRules {
    pub settings: Arc<SourceSettings>,
    /// How the query uses the columns, under each of their names.
    pub usage: Usage,
    pub renames: Renames,
    /// The types that the table remembers, by the columns' [keys](Self::key).
    pub types: HashMap<String, DataType>,
    /// The run's trust, if it has any.
    pub trust: Option<Trust>,
    /// The remembered columns that a file may be trusted to have alike, by their keys.
    pub trusted: HashMap<String, Column>,
    /// Reading a file adds to them.
    pub precedents: Mutex<Precedents>,
    /// Whether a file's own conventions hold even where earlier files had others.
    pub lets_files_differ: bool,
    /// Whether the run has `--force`.
    pub is_forced: bool,
    /// Whether JSON that stays text is given as it was written, rather than in one spelling.
    pub keeps_json_as_written: bool,
}

impl ReadRules {
    /// What a column is remembered under.
    pub(crate) fn key(&self, name: &str) -> String {
        self.renames.current(name).to_lowercase()
    }

    /// Whether the query may read a column of this name. A fault in any other does not matter.
    pub(crate) fn may_read(&self, name: &str) -> bool {
        self.usage.all || self.usage.names(name)
    }
}

/// A chunk of the rows of one file.
pub(crate) struct DecodedRows {
    pub rows: usize,
    /// One for each [`Wanted`], or `None` where the file lacks the column.
    pub columns: Vec<Option<ArrayRef>>,
    /// The hash of each row's line, or nothing if the rows have none.
    pub lines: Vec<u128>,
}

impl DecodedRows {
    /// Rows that came from no lines.
    pub(crate) fn new(rows: usize, columns: Vec<Option<ArrayRef>>) -> Self {
        Self {
            rows,
            columns,
            lines: Vec::new(),
        }
    }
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

    /// Like `read`. If its rows are lines, they come with their hashes and without the known ones.
    fn read_lines(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        _: Sieve,
    ) -> Result<Morsels<DecodedRows>> {
        self.read(wanted, &Condition::ALWAYS)
    }

    /// Fails unless all its cells bear out the columns that it was trusted to have.
    fn confirm(&self) -> Result<()> {
        Ok(())
    }

    /// About how many rows it has, if that is known without reading more of it.
    fn estimated_rows(&self) -> Option<u64>;

    /// Whether its values are cells of text.
    fn is_text(&self) -> bool {
        false
    }

    /// Adds the conventions that its cells have shown so far to the source's precedents.
    fn note_conventions(&self) {}

    /// The line and the text of the first cell that does not [fit](crate::columns::fits) the type
    /// that is remembered for its column.
    fn first_misfit(&self, _column: &str) -> Result<Option<(u64, String)>> {
        Ok(None)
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
    /// How many rows at the start are no data, the header included.
    pub top_rows: usize,
    /// How many rows at the end are no data. If that is not set, a total there must fail.
    pub footer_rows: Option<usize>,
    /// Whether one task takes the file whole. Otherwise many take its lines, and no cell can span
    /// two of them.
    pub is_whole: bool,
}
