//! A source's rows as they were delivered, whatever a query makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use everwas_core::error::Result;
use everwas_core::rows::hash;
use everwas_core::types::stored_type;
use everwas_rules::digest::Digest;
use everwas_rules::time::Time;
use parking_lot::Mutex;

use crate::columns::{Column, Usage, Wanted};
use crate::file_name;
use crate::memory::Presence;
use crate::morsel::{self, Morsels};
use crate::pruning::Condition;
use crate::reader::{DecodedRows, SourceReader};
use crate::source::{Source, SourceKind, SourcePart};

/// What the listing tells of a file that someone put into a folder.
#[derive(Clone, Copy, Debug)]
pub struct LooseFile {
    /// Its size in bytes.
    pub size: u64,
    /// Its `_file_time`.
    pub time: Option<Time>,
}

impl Source {
    /// The columns that pass `is_wanted`, in a form that no cast or inferred type changes: the
    /// cells of text files as they were written.
    pub fn content_columns(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Wanted> {
        let has_text = self.has_text();
        let wanted = |column: &Column| {
            let held = stored_type(&column.held_as())?;
            Some(Wanted {
                name: column.name.clone(),
                data_type: if has_text && !held.is_nested() {
                    DataType::Utf8View
                } else {
                    held
                },
                is_cast: false,
            })
        };
        // A table knows the rows from before a rename by the name that the column had then.
        (self.columns.iter().chain(&self.former_columns()))
            .filter(|column| is_wanted(&column.name))
            .filter_map(wanted)
            .collect()
    }

    /// One of its files, unless that belongs to a table.
    pub fn loose_file(&self, index: usize) -> Option<LooseFile> {
        let part = self.parts.get(index)?;
        self.kind.facts().has_path_columns.then(|| LooseFile {
            size: part.size,
            time: self.settings().file_time(&part.file.name),
        })
    }

    /// Whether a column seems to have been renamed in its files.
    pub fn has_renames(&self) -> bool {
        self.memory.held.values().any(Presence::has_successor)
    }

    /// The name that a column seems to have had in `file`, if that is from before a rename.
    pub fn earlier_name(&self, column: &str, file: &str) -> Option<&str> {
        self.memory.earlier_name(column, file, self.settings())
    }

    /// Whether the files' paths give this column its values.
    pub fn is_path_column(&self, name: &str) -> bool {
        let is_in_path =
            |part: &SourcePart| file_name::folder_value(&part.file.name, name).is_some();
        self.is_hidden(name)
            || (self.kind.facts().has_path_columns && self.parts.iter().any(is_in_path))
    }

    /// Whether the type of this column is worked out from cells: those of text files, or the values
    /// of `k=v` folders.
    pub fn is_inferred(&self, name: &str) -> bool {
        self.has_text() || self.is_path_column(name)
    }

    /// This source as if each file had one row, with no values but those of its path.
    #[must_use]
    pub fn with_blank_rows(&self) -> Self {
        let blank = |part: &SourcePart| SourcePart {
            file: part.file.clone(),
            size: 0,
            reader: Arc::new(BlankRow),
        };
        let parts = self.parts.iter().map(blank).collect();
        let mut source = Self::new(
            self.name.clone(),
            SourceKind::Files,
            self.columns.clone(),
            parts,
        );
        source.has_cells = self.has_cells;
        source.rules = Arc::clone(&self.rules);
        source
    }
}

/// A file of one row and no columns.
struct BlankRow;

impl SourceReader for BlankRow {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        Ok(Vec::new())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>, _: &Condition) -> Result<Morsels<DecodedRows>> {
        let row = morsel::once(move || Ok(DecodedRows::new(1, vec![None; wanted.len()])));
        Ok(Box::new(std::iter::once(row)))
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(1)
    }
}

/// Works out the digests of some files while a [`Scan`](crate::Scan) reads them for a query, which
/// saves a pass over them.
#[derive(Debug)]
pub struct Digester {
    pub(crate) columns: Vec<Wanted>,
    files: BTreeSet<usize>,
    digests: Mutex<BTreeMap<usize, Digest>>,
}

impl Digester {
    /// A digester of these [content columns](Source::content_columns) of these files.
    pub fn new(columns: Vec<Wanted>, files: BTreeSet<usize>) -> Self {
        Self {
            columns,
            files,
            digests: Mutex::default(),
        }
    }

    /// For each of some rows of a file, the sum of the hashes of these `columns`, which are `None`
    /// where they do not count. `None` if the file gets no digest.
    pub(crate) fn sums(
        &self,
        file: usize,
        rows: usize,
        columns: impl Iterator<Item = Option<ArrayRef>>,
    ) -> Result<Option<Vec<u64>>> {
        if !self.files.contains(&file) {
            return Ok(None);
        }
        let mut sums = vec![0; rows];
        for (wanted, column) in self.columns.iter().zip(columns) {
            if let Some(column) = column {
                hash::add_column(&column, hash::salt(&wanted.name), &mut sums)?;
            }
        }
        Ok(Some(sums))
    }

    /// Adds some rows of a file, by the [`sums`](Self::sums) of their own cells and that of the
    /// values in its path.
    pub(crate) fn add(&self, file: usize, own: &[u64], of_path: u64) {
        let sums: Vec<_> = own.iter().map(|sum| sum.wrapping_add(of_path)).collect();
        let digest = Digest::of(&hash::mixed(&sums));
        self.digests.lock().entry(file).or_default().add(&digest);
    }

    /// The digests of the rows that were read, by file. A query need not read all of a file, or
    /// read it only once, so the caller must check their counts.
    pub fn take(&self) -> BTreeMap<usize, Digest> {
        std::mem::take(&mut self.digests.lock())
    }
}
