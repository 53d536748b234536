//! Opening the sources that are files: which of them must be looked into, and the columns that they
//! have together.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Null, Utf8View};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;
use everwas_rules::names::TableName;
use parking_lot::Mutex;

use super::Opener;
use crate::columns::{Column, MergedColumns, Usage};
use crate::file_name::FILE_TIME;
use crate::listing::{FileListing, ListedFile};
use crate::settings::SourceSettings;
use crate::source::{Source, SourceFile, SourceKind, SourcePart};
use crate::text::standalone;
use crate::{columns, file_name, formats, limits, morsel, to_spark};

impl Opener<'_> {
    /// The source for the files that were found at `label`.
    pub(super) fn listed_files(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
        label: &str,
        found: FileListing,
        mut warnings: Vec<Warning>,
    ) -> Result<Source> {
        if settings.change_feed {
            return Err(Error::project(format!(
                "`{name}` has `change_feed` set, but is not a Delta table"
            ))
            .with_hint("remove the setting, or correct the source's `path`"));
        }
        let mut remembered = self.remembered(name);
        if found.files.is_empty() && remembered.is_none() {
            let skipped = warnings
                .pop()
                .map_or(String::new(), |warning| format!(" ({warning})"));
            let hint =
                "put an export in it; for files with another extension, set the source's `format`";
            let error = Error::input(format!("`{label}` holds no data files{skipped}"));
            return Err(error.with_hint(hint));
        }
        // A folder keeps the columns of the files that have left it. A single file that was
        // replaced does not.
        let is_replaced = |file: &ListedFile| !self.is_known(&source_file(file, &settings));
        if !found.is_folder && found.files.iter().any(is_replaced) {
            remembered = None;
        }
        self.files(name, settings, found.files, remembered, warnings)
    }

    /// A source with no files left but the columns that it had, if an earlier run saw it.
    pub(super) fn purged(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
    ) -> Result<Option<Source>> {
        let Some(columns) = self.remembered(name) else {
            return Ok(None);
        };
        self.files(name, settings, Vec::new(), Some(columns), Vec::new())
            .map(Some)
    }

    /// The columns that the source had in earlier runs.
    fn remembered(&self, name: &TableName) -> Option<Vec<Column>> {
        columns::from_json(self.seen?.columns.get(name.to_string())?)
    }

    /// A source of these files. Those that the `remembered` columns cover are not opened.
    pub(super) fn files(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
        mut listed: Vec<ListedFile>,
        remembered: Option<Vec<Column>>,
        mut warnings: Vec<Warning>,
    ) -> Result<Source> {
        if self.spark.is_some() {
            for file in &mut listed {
                to_spark::checks::check_file(file)?;
                file.input.is_for_spark = true;
            }
        }
        let has_cells = listed.iter().any(has_cells);
        let parts: Vec<_> = listed
            .into_iter()
            .map(|file| part(file, &settings))
            .collect();

        let mut merged = MergedColumns::default();
        let mut covers_known_files = remembered.is_some();
        for mut column in remembered.into_iter().flatten() {
            // An edited query may need a type that was not worked out before, and then every file
            // has a say.
            if column.data_type.is_none() && self.usage.needs_type(&column.name) {
                column.data_type = Some(Null);
                covers_known_files = false;
            }
            merged.add(column);
        }
        let is_covered = |part: &SourcePart| covers_known_files && self.is_known(&part.file);
        let new: Vec<_> = parts.iter().filter(|part| !is_covered(part)).collect();
        let found = self.columns_of(&new)?;
        if self.usage.mentions_file_time || self.seen.is_some() {
            warnings.extend(lost_columns(name, &parts, &new, &found));
        }
        for column in found.into_iter().flatten() {
            merged.add(column);
        }
        for part in &new {
            for (name, value) in file_name::folder_columns(&part.file.name) {
                let data_type = Some(standalone::type_of(value.as_deref(), &settings));
                merged.add(Column { name, data_type });
            }
        }
        if has_cells {
            self.widen_for_literals(&mut merged, &settings);
        }
        self.type_empty_sums(&mut merged);
        if self.usage.mentions_file_time && merged.get_mut(FILE_TIME).is_none() {
            warnings.extend(no_file_time(name, &new));
        }

        let name = name.to_string();
        let columns = merged.columns;
        limits::check_width(&name, columns.len())?;
        Ok(Source {
            name,
            columns,
            has_cells,
            kind: SourceKind::Files,
            parts,
            settings,
            warnings,
        })
    }

    /// Makes text of each column that the query compares with a literal that its type cannot hold.
    fn widen_for_literals(&self, merged: &mut MergedColumns, settings: &SourceSettings) {
        for (name, literal) in &self.usage.literals {
            let Some(data_type) = merged
                .get_mut(name)
                .and_then(|column| column.data_type.as_mut())
            else {
                continue;
            };
            let of_literal = standalone::type_of(Some(literal), settings);
            let needs_text =
                literal.is_empty() || columns::common_type(data_type, &of_literal) == Utf8View;
            if needs_text && !data_type.is_nested() {
                *data_type = Utf8View;
            }
        }
    }

    /// Makes a number of each column without values that the query adds up.
    fn type_empty_sums(&self, merged: &mut MergedColumns) {
        for name in &self.usage.summed {
            if let Some(column) = merged.get_mut(name)
                && column.data_type == Some(Null)
            {
                column.data_type = Some(Int64);
            }
        }
    }

    /// The columns of each file. Many files are shared out among the cores, and a few are each read
    /// on all of them.
    fn columns_of(&self, parts: &[&SourcePart]) -> Result<Vec<Vec<Column>>> {
        let (across, within) = if parts.len() >= 2 * morsel::cores() {
            (morsel::cores(), 1)
        } else {
            (1, morsel::cores())
        };
        let found = Mutex::new(vec![Vec::new(); parts.len()]);
        let indexes = (0..parts.len()).map(|index| morsel::once(move || Ok(index)));
        morsel::drive(Box::new(indexes), across, &|index| {
            let columns = Arc::clone(&parts[index].reader).columns(self.usage, within)?;
            found.lock()[index] = columns;
            Ok::<_, Error>(())
        })?;
        Ok(found.into_inner())
    }
}

/// Whether the file, or a `k=v` folder on its path, gives values as text.
fn has_cells(file: &ListedFile) -> bool {
    formats::support(file.format).has_cells
        || file_name::folder_columns(&file.name).next().is_some()
}

/// A warning for the first of these files whose path holds no time.
fn no_file_time(name: &TableName, parts: &[&SourcePart]) -> Option<Warning> {
    let mut files = parts.iter().map(|part| &part.file.name);
    let file = files.find(|file| file_name::file_time(file).is_none())?;
    let message =
        format!("`{FILE_TIME}` is NULL for `{file}` of `{name}`: its name does not hold one date");
    Some(Warning::new(WarningCode::NoFileTime, message))
}

/// A warning for each `new` file that lacks columns of the file before it, since that may change
/// every key of a history. `found` has the columns of each new file.
fn lost_columns(
    name: &TableName,
    parts: &[SourcePart],
    new: &[&SourcePart],
    found: &[Vec<Column>],
) -> Vec<Warning> {
    let found: HashMap<_, _> = new.iter().map(|part| &part.file.name).zip(found).collect();
    // A column that is only ever NULL may be left out of JSON.
    let is_json = |part: &SourcePart| part.file.name.to_lowercase().contains(".json");
    let warning = |(earlier, part): (&SourcePart, &SourcePart)| {
        let file = &part.file.name;
        let columns = found.get(file)?;
        if is_json(earlier) || is_json(part) {
            return None;
        }
        let before = match found.get(&earlier.file.name) {
            Some(columns) => (*columns).clone(),
            None => Arc::clone(&earlier.reader)
                .columns(&Usage::default(), 1)
                .ok()?,
        };
        let is_kept = |old: &Column| {
            columns
                .iter()
                .any(|column| names::same(&column.name, &old.name))
        };
        let lost: Vec<_> = before
            .iter()
            .filter(|old| !is_kept(old))
            .map(|column| format!("`{}`", column.name))
            .collect();
        if lost.is_empty() || columns.is_empty() {
            return None;
        }
        let lost = lost.join(", ");
        let message = format!(
            "`{file}` of `{name}` lacks {lost}, unlike the file before it; that is NULL in its \
             rows"
        );
        Some(Warning::new(WarningCode::FileLacksColumns, message))
    };
    parts
        .iter()
        .zip(parts.iter().skip(1))
        .filter_map(warning)
        .collect()
}

fn source_file(listed: &ListedFile, settings: &SourceSettings) -> SourceFile {
    SourceFile {
        name: listed.name.clone(),
        signature: listed.input.signature() + &settings.signature() + &listed.input.change_mark(),
    }
}

/// A listed file, with the reader of its format.
pub(super) fn part(listed: ListedFile, settings: &Arc<SourceSettings>) -> SourcePart {
    let file = source_file(&listed, settings);
    let size = listed.input.size;
    let reader = (formats::support(listed.format).reader)(listed.input, Arc::clone(settings));
    SourcePart { file, size, reader }
}
