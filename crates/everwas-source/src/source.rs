//! Sources: the files and tables that queries read.
//!
//! A [`Source`] is a list of files, fixed when the query is planned, and their merged columns. Each
//! file has a [`Reader`] for its format. A [`Scan`] turns some of the files into Arrow batches, as
//! pieces of work for many threads.

mod cast;
mod change_feed;
mod columns;
mod delta;
mod draft;
mod file_name;
mod input;
mod limits;
mod listing;
pub mod morsel;
mod open;
mod parquet;
mod postgres;
mod reader;
mod remote;
mod scan;
mod settings;
mod skip;
mod spark;
mod text;

use std::fmt;
use std::sync::Arc;

use everwas_core::warning::Warning;
use everwas_rules::time::Time;

pub use self::cast::Outcome;
pub use self::columns::{Column, Usage};
pub use self::listing::known_names;
pub use self::open::Opener;
use self::reader::Reader;
pub use self::reader::Wanted;
pub use self::scan::Scan;
pub use self::settings::SourceSettings;
pub use self::skip::{Condition, Test};
pub use self::spark::PART;

/// The column that holds a file's path within its source.
pub const FILE_NAME: &str = "_file_name";
/// The column that holds the time in a file's name.
pub const FILE_TIME: &str = "_file_time";

/// One file of a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// Relative to the source, with `/` between folders.
    pub name: String,
    /// Changes when the file's rows may have.
    pub signature: String,
}

impl SourceFile {
    /// Whether it stands for all of a query that does not work row by row.
    pub fn is_whole_query(&self) -> bool {
        self.name.is_empty()
    }
}

/// What earlier runs learnt of a query's sources.
pub struct Seen<'a> {
    /// An earlier `Query::source_columns`.
    pub columns: &'a serde_json::Value,
    /// Whether those columns cover this file, so that it need not be opened.
    pub is_known: &'a (dyn Fn(&SourceFile) -> bool + Sync),
}

struct SourcePart {
    file: SourceFile,
    size: u64,
    reader: Arc<dyn Reader>,
}

/// A source, or a model's table, as it was when a query was planned.
pub struct Source {
    pub name: String,
    pub columns: Vec<Column>,
    /// Whether some of its values are cells of text, which a cast should parse as they were
    /// written.
    pub has_cells: bool,
    kind: SourceKind,
    parts: Vec<SourcePart>,
    settings: Arc<SourceSettings>,
    warnings: Vec<Warning>,
}

enum SourceKind {
    Files,
    /// With its URL and version, if another engine would find just these rows there.
    Delta(Option<(String, u64)>),
    /// A table or view that only Spark can read, and what stands for it after `FROM`.
    Catalog {
        relation: String,
        is_fixed: bool,
    },
    /// Its rows are in a temporary file, which is removed with the source.
    Database {
        _copy: tempfile::TempPath,
    },
}

impl Source {
    /// `None` for a database or a catalog, whose rows come in no parts that a later run could know
    /// again.
    pub fn files(&self) -> Option<Vec<SourceFile>> {
        matches!(self.kind, SourceKind::Files | SourceKind::Delta(_))
            .then(|| self.parts.iter().map(|part| part.file.clone()).collect())
    }

    pub fn file_count(&self) -> usize {
        self.parts.len()
    }

    /// The columns that come from the files' names, which `*` leaves out. A real column of the same
    /// name wins.
    pub fn hidden_columns(&self) -> Vec<Column> {
        let hidden = [
            (FILE_NAME, arrow::datatypes::DataType::Utf8View),
            (FILE_TIME, everwas_core::types::timestamp()),
        ];
        let is_free = |name: &str| {
            !self
                .columns
                .iter()
                .any(|column| column.name.eq_ignore_ascii_case(name))
        };
        let hidden = hidden
            .into_iter()
            .filter(|(name, _)| matches!(self.kind, SourceKind::Files) && is_free(name));
        hidden
            .map(|(name, data_type)| Column {
                name: name.into(),
                data_type: Some(data_type),
            })
            .collect()
    }

    /// Each file's name, and the time in it. `None` for a source that has no `_file_time`.
    pub fn file_times(&self) -> Option<Vec<(&str, Option<Time>)>> {
        let names = self.parts.iter().map(|part| part.file.name.as_str());
        let has_times = self
            .hidden_columns()
            .iter()
            .any(|column| column.name == FILE_TIME);
        has_times.then(|| {
            names
                .map(|name| (name, file_name::file_time(name)))
                .collect()
        })
    }

    /// The columns in their stored form.
    pub fn columns_json(&self) -> serde_json::Value {
        // Remembered columns stand for a source that has been purged, and a catalog's table is only
        // out of sight.
        if matches!(self.kind, SourceKind::Catalog { .. }) {
            serde_json::Value::Null
        } else {
            columns::to_json(&self.columns)
        }
    }

    /// The size of the files on disk.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum()
    }

    /// About how many rows it has. Files that were not opened are taken to be as dense as the
    /// others.
    pub fn estimated_rows(&self) -> Option<u64> {
        let known = self
            .parts
            .iter()
            .filter_map(|part| Some((part.reader.estimated_rows()?, part.size)));
        let (rows, bytes) = known.fold((0, 0), |sum, (rows, bytes)| (sum.0 + rows, sum.1 + bytes));
        if self.parts.is_empty() {
            return Some(0);
        }
        u64::try_from((u128::from(rows) * u128::from(self.bytes())).checked_div(u128::from(bytes))?)
            .ok()
    }

    /// What was skipped or guessed so far. Reading can add to it. Of the warnings about single
    /// files, only those of the last file that has any are given.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let mut by_file = self.parts.iter().rev().map(|part| part.reader.warnings());
        let of_last_file = by_file
            .find(|warnings| !warnings.is_empty())
            .unwrap_or_default();
        self.warnings.iter().cloned().chain(of_last_file)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
