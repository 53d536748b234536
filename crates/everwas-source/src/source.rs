//! A source as it was when a query was planned: its columns, and its files with their readers.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;
use everwas_core::warning::Warning;
use everwas_rules::names;
use everwas_rules::time::Time;

use crate::columns::{COMMIT_TIMESTAMP, Column};
use crate::file_name::{FILE_NAME, FILE_TIME};
use crate::file_time;
use crate::memory::{LackedColumn, Memory};
use crate::outcome::shown;
use crate::reader::{ReadRules, SourceReader};
use crate::settings::SourceSettings;
use crate::text::notation::Notation;

/// One file of a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// Relative to the source, with `/` between folders.
    pub name: String,
    /// Changes when the file's rows may have.
    pub signature: String,
}

/// One file of a source, with its reader.
pub(crate) struct SourcePart {
    pub file: SourceFile,
    pub size: u64,
    pub reader: Arc<dyn SourceReader>,
}

/// A column that has cells which do not fit the type that is remembered for it.
pub struct MisfitColumn {
    /// The source's spelling of its name.
    pub column: String,
    pub(crate) known: DataType,
    /// The name of the first file that has such a cell.
    pub file: String,
    /// Its place among the source's files.
    pub(crate) part: usize,
}

/// A source, or a model's table, as it was when a query was planned.
pub struct Source {
    /// What queries and messages call it.
    pub name: String,
    /// The columns of all its files, merged. The [hidden ones](Self::hidden_columns) are not here.
    pub columns: Vec<Column>,
    /// Whether a cast of its text must be done as it is read: some of its values are cells, which
    /// are parsed as they were written, or its times have a zone.
    pub has_cells: bool,
    /// The columns that new files lack, although earlier ones had values for them.
    pub lacked: Vec<LackedColumn>,
    /// The columns whose cells in new files do not fit the types that the table remembers. They
    /// are text in this run.
    pub misfits: Vec<MisfitColumn>,
    /// Whether it has no files left, and only what is remembered of it gives its columns.
    pub is_purged: bool,
    /// The warning to give if the query reads its `_file_time`.
    pub undated: Option<Warning>,
    pub(crate) memory: Memory,
    pub(crate) kind: SourceKind,
    pub(crate) parts: Vec<SourcePart>,
    pub(crate) rules: Arc<ReadRules>,
    /// If it is a table, its columns under its own names.
    pub(crate) own_columns: Option<Arc<[Column]>>,
    pub(crate) warnings: Vec<Warning>,
    /// Of its `columns`. It is made at the first search, when the source has been opened.
    pub(crate) index: OnceLock<names::Index>,
}

/// Where a source's rows come from.
pub(crate) enum SourceKind {
    /// A file, a folder of files, or standard input.
    Files,
    /// A Delta table, with its URL and version if another engine would find just these rows there.
    Delta(Option<(String, u64)>),
    /// A table or view that only Spark can read.
    Catalog {
        /// What stands for it after `FROM`.
        relation: String,
        is_fixed: bool,
    },
    /// Rows, such as a database's, that were copied to a temporary file. It is removed with the source.
    Copied { _copy: tempfile::TempPath },
}

/// What differs by [`SourceKind`], apart from the SQL in [`Source::on_spark`].
pub(crate) struct KindFacts {
    /// Whether its rows come in files that a later run can recognise.
    pub has_lasting_files: bool,
    /// Whether its files' paths give columns: the hidden ones, and those of `k=v` folders.
    pub has_path_columns: bool,
    /// Whether Spark gets the same rows each time that it reads them.
    pub is_fixed: bool,
}

impl SourceKind {
    pub(crate) fn facts(&self) -> KindFacts {
        match self {
            Self::Files => KindFacts {
                has_lasting_files: true,
                has_path_columns: true,
                is_fixed: true,
            },
            Self::Delta(_) => KindFacts {
                has_lasting_files: true,
                has_path_columns: false,
                is_fixed: true,
            },
            Self::Catalog { is_fixed, .. } => KindFacts {
                has_lasting_files: false,
                has_path_columns: false,
                is_fixed: *is_fixed,
            },
            Self::Copied { .. } => KindFacts {
                has_lasting_files: false,
                has_path_columns: false,
                is_fixed: true,
            },
        }
    }
}

impl Source {
    /// A source of typed values, with default settings and no warnings.
    pub(crate) fn new(
        name: String,
        kind: SourceKind,
        columns: Vec<Column>,
        parts: Vec<SourcePart>,
    ) -> Self {
        Self {
            name,
            columns,
            has_cells: false,
            lacked: Vec::new(),
            misfits: Vec::new(),
            is_purged: false,
            undated: None,
            memory: Memory::default(),
            kind,
            parts,
            rules: Arc::default(),
            own_columns: None,
            warnings: Vec::new(),
            index: OnceLock::new(),
        }
    }

    /// Its files, in order. `None` for a database or a catalog, whose rows come in no parts that a
    /// later run could recognise.
    pub fn files(&self) -> Option<Vec<SourceFile>> {
        if !self.kind.facts().has_lasting_files {
            return None;
        }
        Some(self.parts.iter().map(|part| part.file.clone()).collect())
    }

    /// How many files a [`Scan`](crate::Scan) can read, the copy of a database included.
    pub fn file_count(&self) -> usize {
        self.parts.len()
    }

    /// The columns that come from the files' names, which `*` leaves out. A real column of the same
    /// name wins.
    pub fn hidden_columns(&self) -> Vec<Column> {
        if !self.kind.facts().has_path_columns {
            return Vec::new();
        }
        let hidden = [
            (FILE_NAME, DataType::Utf8View),
            (FILE_TIME, everwas_core::types::timestamp()),
        ];
        let is_free = |name: &str| {
            !self
                .columns
                .iter()
                .any(|column| column.name.eq_ignore_ascii_case(name))
        };
        hidden
            .into_iter()
            .filter(|(name, _)| is_free(name))
            .map(|(name, data_type)| Column::new(name, Some(data_type)))
            .collect()
    }

    /// Whether `name` is one of the [hidden columns](Self::hidden_columns).
    pub(crate) fn is_hidden(&self, name: &str) -> bool {
        self.hidden_columns()
            .iter()
            .any(|column| column.name == name)
    }

    /// Each file's name, and the time in it. `None` for a source that has no `_file_time`.
    pub fn file_times(&self) -> Option<Vec<(&str, Option<Time>)>> {
        if !self.is_hidden(FILE_TIME) {
            return None;
        }
        let names = self.parts.iter().map(|part| part.file.name.as_str());
        Some(
            names
                .map(|name| (name, self.settings().file_time(name)))
                .collect(),
        )
    }

    /// The columns of the `k=v` folders that `_file_time` comes from, as `dt` or `hour` do.
    pub fn time_columns(&self) -> Result<Vec<String>> {
        let Some(last) = self.parts.last().filter(|_| self.is_hidden(FILE_TIME)) else {
            return Ok(Vec::new());
        };
        let own = Arc::clone(&last.reader).columns(&self.rules.usage, 1)?;
        let mut found = file_time::folder_fields(&last.file.name);
        found.retain(|name| !own.iter().any(|column| names::same(&column.name, name)));
        Ok(found)
    }

    /// Its columns, and all else that is remembered of it, in their stored form.
    pub fn columns_json(&self) -> serde_json::Value {
        let memory = Memory {
            conventions: self.rules.precedents.lock().clone(),
            ..self.memory.clone()
        };
        memory.to_json(&self.columns)
    }

    /// Its entry in `everwas.toml`.
    pub fn settings(&self) -> &SourceSettings {
        &self.rules.settings
    }

    /// How one of its columns writes its values.
    pub fn notation(&self, column: &str) -> Notation {
        Notation {
            settings: Arc::clone(&self.rules.settings),
            shown: self.rules.precedents.lock().of(&self.rules.key(column)),
        }
    }

    /// Whether its delimiters or any of its cells speak for a decimal comma.
    pub fn leans_to_commas(&self) -> bool {
        let precedents = self.rules.precedents.lock();
        precedents.semicolons == Some(true) || precedents.has_decimal_commas()
    }

    /// The name under which a column is among its [`columns`](Self::columns).
    pub fn current_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.column(name).map_or(name, |column| &column.name)
    }

    /// Whether it is a change feed, and this column has the times of its commits.
    pub fn is_commit_time(&self, column: &str) -> bool {
        self.memory.feed.is_some() && column == COMMIT_TIMESTAMP
    }

    /// The column that has this name, or once had.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let names = self.columns.iter().map(|it| &it.name);
        let index = self.index.get_or_init(|| names::Index::of(names));
        let place = index
            .find(name)
            .or_else(|| index.find(self.rules.renames.current(name)));
        self.columns.get(place?)
    }

    /// Its renamed columns, under each of their earlier names. `*` leaves those out.
    pub fn former_columns(&self) -> Vec<Column> {
        let mut former = Vec::<Column>::new();
        for column in &self.columns {
            for name in self.rules.renames.former(&column.name) {
                let mut taken = self.columns.iter().chain(&former);
                if !taken.any(|other| names::same(&other.name, name)) {
                    former.push(Column {
                        name: name.to_owned(),
                        ..column.clone()
                    });
                }
            }
        }
        former
    }

    /// The error for one of its [`misfits`](Self::misfits), which names the first such cell.
    pub fn misfit_error(&self, misfit: &MisfitColumn) -> Error {
        let part = &self.parts[misfit.part];
        let column = &misfit.column;
        let (line, cell) = match part.reader.first_misfit(column) {
            Ok(Some((line, cell))) => (
                format!(" line {line}"),
                format!("the value {}", shown(&cell)),
            ),
            Ok(None) => (String::new(), "a value".to_owned()),
            Err(error) => return error,
        };
        let file = &misfit.file;
        let known = sql_name(&misfit.known);
        let name = names::identifier(column);
        Error::input(format!(
            "`{file}` of `{}`{line}: {cell} of `{column}` does not fit the column's type, {known}",
            self.name
        ))
        .with_hint(format!(
            "correct it, or list it in the source's `null_values` if it means NULL; to make the \
             column text, select `{name}::STRING AS {name}` or pass `--force`"
        ))
    }

    /// Fails unless the files bear out the types that they were [trusted](crate::Trust) to have.
    /// Those that no query has read whole are read now.
    pub fn confirm(&self) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.reader.confirm())
    }

    /// Whether a scan of it may skip [lines](crate::Lines).
    pub fn has_lines(&self) -> bool {
        self.rules.trust.is_some() && self.has_text()
    }

    pub(crate) fn has_text(&self) -> bool {
        self.parts.iter().any(|part| part.reader.is_text())
    }

    /// The size of the files on disk.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum()
    }

    /// About how many rows it has. Files that were not opened are taken to be as dense as the
    /// others.
    pub fn estimated_rows(&self) -> Option<u64> {
        if self.parts.is_empty() {
            return Some(0);
        }
        let mut known_rows = 0;
        let mut known_bytes = 0;
        for part in &self.parts {
            if let Some(rows) = part.reader.estimated_rows() {
                known_rows += u128::from(rows);
                known_bytes += u128::from(part.size);
            }
        }
        let rows = (known_rows * u128::from(self.bytes())).checked_div(known_bytes)?;
        u64::try_from(rows).ok()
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
