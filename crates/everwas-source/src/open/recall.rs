//! Holds a source against what earlier runs saw of it: whether it may have gone, and which of its
//! columns have.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::types::is_text;
use everwas_rules::names::{TableName, identifier, same};
use everwas_rules::renames::{Rename, Renames};

use super::Opener;
use crate::adapted::adapt;
use crate::columns::{Column, MergedColumns};
use crate::listing::FileListing;
use crate::memory::{FileColumns, Memory, Remembered};
use crate::reader::ReadRules;
use crate::settings::SourceSettings;
use crate::source::{Source, SourceFile};
use crate::trust::Trust;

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
    /// The model's `renamed_columns`.
    pub renames: Renames,
    /// The renames that the table has had before, whether the model still lists them or not.
    pub earlier_renames: Renames,
    /// Whether files may lack columns and differ in their conventions, and a change feed's table
    /// may have been replaced.
    pub force: bool,
    /// Lets it take shortcuts.
    pub trust: Option<Trust>,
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
        let mut remembered = Remembered::from_json(self.seen?.columns.get(name.to_string())?)?;
        let renames = self.renames();
        remembered.rename(&renames);
        // Earlier files had one name, and later ones the other.
        for Rename { old, new } in &self.reading()?.renames.0 {
            let columns = &mut remembered.columns;
            let is_former = !same(renames.current(old), old) && !self.usage.names(old);
            if is_former && columns.iter().any(|it| same(&it.name, new)) {
                columns.retain(|it| !same(&it.name, old));
            }
        }
        Some(remembered)
    }

    fn renames(&self) -> Renames {
        let all = |reading: &Reading<'_>| reading.earlier_renames.followed_by(&reading.renames);
        self.reading().map(all).unwrap_or_default()
    }

    /// The remembered columns whose types still hold. Text may have been text only for want of a
    /// setting, so it is looked at afresh when the settings change.
    pub(super) fn typed_columns(&self, name: &TableName, settings: &SourceSettings) -> Vec<Column> {
        let Some(Remembered {
            mut columns,
            memory,
        }) = self.remembered(name)
        else {
            return Vec::new();
        };
        let is_same = memory.is_some_and(|memory| memory.settings == settings.signature());
        columns.retain(|it| {
            it.data_type
                .as_ref()
                .is_some_and(|own| is_same || !is_text(own))
        });
        columns
    }

    /// The remembered columns of which it makes no difference whether the next file has values.
    fn trusted_columns(
        &self,
        name: &TableName,
        settings: &SourceSettings,
    ) -> HashMap<String, Column> {
        let Some(Remembered {
            columns,
            memory: Some(memory),
        }) = self.remembered(name)
        else {
            return HashMap::new();
        };
        let is_same = memory.settings == settings.signature();
        let keyed = columns.into_iter().map(|it| (it.name.to_lowercase(), it));
        let is_steady = |(key, column): &(String, Column)| {
            is_same && (column.data_type == Some(DataType::Null) || memory.is_present(key))
        };
        keyed.filter(is_steady).collect()
    }

    /// What the files of a source are read by.
    pub(super) fn rules(&self, name: &TableName, settings: Arc<SourceSettings>) -> Arc<ReadRules> {
        let renames = self.renames();
        let typed = |column: Column| Some((column.name.to_lowercase(), column.data_type?));
        let types = self
            .typed_columns(name, &settings)
            .into_iter()
            .filter_map(typed)
            .collect();
        let memory = self.remembered(name).map(|remembered| remembered.memory);
        let keeps_json_as_written = match &memory {
            Some(memory) => memory.as_ref().is_none_or(|memory| memory.json_as_written),
            None => self.reading().is_some_and(|reading| reading.is_unrecorded),
        };
        let trust = self.reading().and_then(|reading| reading.trust.clone());
        Arc::new(ReadRules {
            trust: trust.filter(|_| !self.is_forced()),
            trusted: self.trusted_columns(name, &settings),
            settings,
            usage: self.usage.across(&renames),
            renames,
            types,
            precedents: memory.flatten().unwrap_or_default().conventions.into(),
            lets_files_differ: self.seen.is_none() || self.is_forced(),
            is_forced: self.is_forced(),
            keeps_json_as_written,
        })
    }

    /// Gives the `columns` of the file or table `label` the names that they have now. It fails if
    /// they have both names of a new rename, unless the query names the old one and so sees to it.
    pub(super) fn rename(&self, columns: &mut [Column], label: &str) -> Result<()> {
        let renames = self.renames();
        let clashes = renames.apply(columns.iter_mut().map(|column| &mut column.name));
        let is_listed =
            |rename: &Rename| self.reading().is_some_and(|it| it.renames.contains(rename));
        match clashes
            .into_iter()
            .find(|it| is_listed(it) && !self.usage.names(&it.old))
        {
            Some(Rename { old, new }) => Err(Error::input(format!(
                "`{label}` has both `{old}` and `{new}`, which `renamed_columns` makes one column"
            ))
            .with_hint(format!(
                "if they are two columns now, take that rename out of the model; if not, name \
                 both in the query, as in `coalesce({1}, {0}) AS {1}`",
                identifier(old),
                identifier(new)
            ))),
            None => Ok(()),
        }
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
    ///
    /// A model with no key takes the columns that its source has now. But a format that
    /// `omits_nulls` still has those that the query names, and all of them if it has no rows.
    pub(super) fn add_absent(
        &self,
        name: &TableName,
        merged: &mut MergedColumns,
        omits_nulls: bool,
    ) {
        let Some(reading) = self.reading() else {
            return;
        };
        let keeps_all = reading.keeps_columns || (omits_nulls && merged.columns.is_empty());
        let is_kept = |name: &str| {
            (keeps_all && self.usage.would_read(name)) || (omits_nulls && self.usage.names(name))
        };
        let earlier = self
            .remembered(name)
            .into_iter()
            .flat_map(|remembered| remembered.columns);
        let absent = earlier
            .map(|column| column.name)
            .chain(reading.awaited.iter().cloned());
        for name in absent {
            if is_kept(&name) && merged.get_mut(&name).is_none() {
                merged.add(Column::new(name, Some(DataType::Null)));
            }
        }
    }

    /// Finds the columns that the `new` files of a source lack. A table of format 1 does not say
    /// which files had which columns, so it goes by the `last_known` file, or else by all it has
    /// seen.
    pub(super) fn find_lacked(
        &self,
        name: &TableName,
        source: &mut Source,
        new: Vec<FileColumns<'_>>,
        last_known: Option<FileColumns<'_>>,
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
                memory.note(&last_known.unwrap_or(of_table(columns)), source.settings());
            }
            None => {}
        }
        source.lacked = memory.follow(&source.columns, new, source.settings(), self.is_forced());
        source.memory.held = memory.held;
    }

    /// Has a source that is a table follow the model's renames and its own `settings`.
    pub(super) fn adapt_table(
        &self,
        name: &TableName,
        mut source: Source,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        let own: Arc<[_]> = source.columns.clone().into();
        self.rename(&mut source.columns, &source.name)?;
        source.has_cells = settings.zone().is_some();
        source.rules = self.rules(name, settings);
        for part in &mut source.parts {
            let reader = Arc::clone(&part.reader);
            part.reader = adapt(reader, &source.rules, &source.name, Some(Arc::clone(&own)));
        }
        source.own_columns = Some(own);
        Ok(source)
    }

    /// [Adapts](Self::adapt_table) a table, adds its absent columns and finds those that it has
    /// lost.
    pub(super) fn recall_table(
        &self,
        name: &TableName,
        source: Source,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        let mut source = self.adapt_table(name, source, settings)?;
        let own = source.columns.clone();
        let mut merged = MergedColumns::default();
        for column in &own {
            merged.add(column.clone());
        }
        let count = merged.columns.len();
        self.add_absent(name, &mut merged, false);
        source.columns.extend(merged.columns.drain(count..));
        self.find_lacked(name, &mut source, vec![of_table(own)], None);
        Ok(source)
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
