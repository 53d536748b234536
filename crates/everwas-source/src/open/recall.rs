//! Holds a source against what earlier runs saw of it: whether it may have gone, and which of its
//! columns have.

use std::sync::Arc;

use arrow::datatypes::DataType;
use everwas_core::error::Result;
use everwas_rules::names::TableName;

use super::Opener;
use crate::columns::{Column, MergedColumns};
use crate::listing::FileListing;
use crate::memory::{FileColumns, Memory, Remembered};
use crate::settings::SourceSettings;
use crate::source::{Source, SourceFile};

/// How a model reads its sources.
#[derive(Clone, Debug, Default)]
pub struct Reading<'a> {
    /// How much of a source one run needs.
    pub coverage: Coverage,
    /// The names of the files that the last run listed.
    pub files: Vec<&'a str>,
    /// Whether the table has had runs that left no record of their sources.
    pub is_unrecorded: bool,
    /// Whether a column that leaves a source stays one of its columns, and is NULL.
    pub keeps_columns: bool,
    /// Columns that are NULL until a file has them.
    pub awaited: Vec<String>,
    /// Whether files may lack columns, and a change feed's table may have been replaced.
    pub force: bool,
}

/// How much of a source one run needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The files that no run has read. The others may be purged.
    #[default]
    NewFiles,
    /// The rows of some ranges of time.
    Ranges,
    /// All that it has ever held.
    Whole,
}

impl Opener<'_> {
    pub(super) fn reading(&self) -> Option<&Reading<'_>> {
        self.seen.map(|seen| &seen.reading)
    }

    pub(super) fn coverage(&self) -> Coverage {
        self.reading()
            .map_or(Coverage::Whole, |reading| reading.coverage)
    }

    pub(super) fn is_forced(&self) -> bool {
        self.reading().is_some_and(|reading| reading.force)
    }

    /// Whether an earlier run has seen this file as it is now.
    pub(super) fn is_known(&self, file: &SourceFile) -> bool {
        self.coverage() == Coverage::NewFiles && self.seen.is_some_and(|seen| (seen.is_known)(file))
    }

    pub(super) fn remembered(&self, name: &TableName) -> Option<Remembered> {
        Remembered::from_json(self.seen?.columns.get(name.to_string())?)
    }

    /// The remembered columns, if they stand in for the files that earlier runs have read.
    pub(super) fn stand_in(&self, name: &TableName) -> Option<Vec<Column>> {
        if self.coverage() != Coverage::NewFiles {
            return None;
        }
        Some(self.remembered(name)?.columns)
    }

    /// A source with no files, if finding nothing at `place` means that they were purged.
    /// `is_likely` decides that for a table of format 1, which does not say.
    pub(super) fn vanished(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
        place: &str,
        is_likely: bool,
    ) -> Result<Option<Source>> {
        let is_purged = match self
            .remembered(name)
            .and_then(|remembered| remembered.memory)
        {
            Some(memory) => memory.may_vanish_at.as_deref() == Some(place),
            None => is_likely,
        };
        let columns = self.stand_in(name);
        if !is_purged || columns.is_none() || settings.change_feed {
            return Ok(None);
        }
        let nothing = FileListing {
            files: Vec::new(),
            is_folder: true,
        };
        let mut source = self.files(name, settings, nothing, columns, Vec::new())?;
        source.memory.may_vanish_at = Some(place.to_owned());
        Ok(Some(source))
    }

    /// Adds the columns that are NULL in every row: those that have left the source, and those that
    /// have yet to come.
    pub(super) fn add_absent(&self, name: &TableName, merged: &mut MergedColumns) {
        let Some(reading) = self.reading().filter(|reading| reading.keeps_columns) else {
            return;
        };
        let earlier = self
            .remembered(name)
            .into_iter()
            .flat_map(|remembered| remembered.columns);
        let absent = earlier
            .map(|column| column.name)
            .chain(reading.awaited.iter().cloned());
        for name in absent {
            if self.usage.would_read(&name) && merged.get_mut(&name).is_none() {
                merged.add(Column {
                    name,
                    data_type: Some(DataType::Null),
                });
            }
        }
    }

    /// Finds the columns that the `new` files of a source lack. A table of format 1 does not say
    /// which files had which columns, so it goes by the `last_known` file, or else by all it has
    /// seen.
    pub(super) fn find_lacked<'f>(
        &self,
        name: &TableName,
        source: &mut Source,
        new: Vec<FileColumns<'_>>,
        last_known: impl FnOnce() -> Option<FileColumns<'f>>,
    ) {
        if self.seen.is_none() {
            return;
        }
        let mut memory = Memory::default();
        match self.remembered(name) {
            Some(Remembered {
                memory: Some(earlier),
                ..
            }) => memory.held = earlier.held,
            Some(Remembered { columns, .. }) => {
                memory.note(&last_known().unwrap_or(of_table(columns)));
            }
            None => {}
        }
        source.lacked = memory.follow(&source.columns, new, self.is_forced());
        source.memory.held = memory.held;
    }

    /// Adds the absent columns of a source that is a table, and finds those that it has lost.
    pub(super) fn recall_table(&self, name: &TableName, mut source: Source) -> Source {
        let own = source.columns.clone();
        let mut merged = MergedColumns::default();
        for column in &own {
            merged.add(column.clone());
        }
        let count = merged.columns.len();
        self.add_absent(name, &mut merged);
        source.columns.extend(merged.columns.drain(count..));
        self.find_lacked(name, &mut source, vec![of_table(own)], || None);
        source
    }
}

fn of_table(columns: Vec<Column>) -> FileColumns<'static> {
    FileColumns {
        place: "",
        file: None,
        columns,
        omits_nulls: false,
    }
}
