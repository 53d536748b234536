//! Opening the sources that are files: which of them must be looked into, and the columns that they
//! have together.

use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Null, Utf8View};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names::TableName;
use parking_lot::Mutex;

use super::Opener;
use crate::columns::{Column, MergedColumns};
use crate::file_name::FILE_TIME;
use crate::listing::{FileListing, ListedFile};
use crate::memory::FileColumns;
use crate::settings::{Format, SourceSettings};
use crate::source::{Source, SourceFile, SourceKind, SourcePart};
use crate::text::standalone;
use crate::{columns, file_name, formats, limits, memory, morsel, to_spark};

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
        let mut remembered = self.stand_in(name);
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
        self.files(name, settings, found, remembered, warnings)
    }

    /// A source of these files. Those that the `remembered` columns cover are not opened.
    pub(super) fn files(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
        found: FileListing,
        remembered: Option<Vec<Column>>,
        warnings: Vec<Warning>,
    ) -> Result<Source> {
        let FileListing {
            files: mut listed,
            is_folder,
        } = found;
        if self.spark.is_some() {
            for file in &mut listed {
                to_spark::checks::check_file(file)?;
                file.input.is_for_spark = true;
            }
        }
        let has_cells = listed.iter().any(has_cells);
        let formats: Vec<_> = listed.iter().map(|file| file.format).collect();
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
        let (covered, new): (Vec<_>, Vec<_>) = parts
            .iter()
            .zip(formats)
            .partition(|(part, _)| is_covered(part));
        let new_parts: Vec<_> = new.iter().map(|(part, _)| *part).collect();
        let found = self.columns_of(&new_parts)?;
        for column in found.iter().flatten() {
            merged.add(column.clone());
        }
        let mut new_files = Vec::new();
        for ((part, format), mut columns) in new.into_iter().zip(found) {
            for column in path_columns(part, &settings) {
                merged.add(column.clone());
                columns.push(column);
            }
            new_files.push(file_columns(part, format, columns, is_folder));
        }
        self.add_absent(name, &mut merged);
        if has_cells {
            self.widen_for_literals(&mut merged, &settings);
        }
        self.type_empty_sums(&mut merged);
        limits::check_width(&name.to_string(), merged.columns.len())?;

        let mut source = Source::new(
            name.to_string(),
            SourceKind::Files,
            merged.columns,
            Vec::new(),
        );
        self.find_lacked(name, &mut source, new_files, || {
            let (part, format) = covered
                .into_iter()
                .max_by_key(|(part, _)| memory::order(&part.file.name))?;
            let columns = Arc::clone(&part.reader).columns(self.usage, 1).ok()?;
            Some(file_columns(part, format, columns, is_folder))
        });
        if source.is_hidden(FILE_TIME) {
            source.undated = no_file_time(name, &new_parts);
        }
        Ok(Source {
            has_cells,
            is_purged: parts.is_empty(),
            parts,
            settings,
            warnings,
            ..source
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

/// The columns that the `k=v` folders on a file's path give it.
fn path_columns(part: &SourcePart, settings: &SourceSettings) -> impl Iterator<Item = Column> {
    file_name::folder_columns(&part.file.name).map(|(name, value)| Column {
        name,
        data_type: Some(standalone::type_of(value.as_deref(), settings)),
    })
}

fn file_columns(
    part: &SourcePart,
    format: Format,
    columns: Vec<Column>,
    is_in_folder: bool,
) -> FileColumns<'_> {
    let name = part.file.name.as_str();
    FileColumns {
        place: if is_in_folder { name } else { "" },
        file: Some(name),
        columns,
        omits_nulls: formats::support(format).omits_nulls,
    }
}

/// A warning for the first of these files whose path holds no time.
fn no_file_time(name: &TableName, parts: &[&SourcePart]) -> Option<Warning> {
    let mut files = parts.iter().map(|part| &part.file.name);
    let file = files.find(|file| file_name::file_time(file).is_none())?;
    let message =
        format!("`{FILE_TIME}` is NULL for `{file}` of `{name}`: its name does not hold one date");
    Some(Warning::new(WarningCode::NoFileTime, message))
}

fn source_file(listed: &ListedFile, settings: &SourceSettings) -> SourceFile {
    let has_footer = formats::support(listed.format).has_footer;
    SourceFile {
        name: listed.name.clone(),
        signature: listed.input.signature(&settings.signature(), has_footer),
    }
}

/// A listed file, with the reader of its format.
pub(super) fn part(listed: ListedFile, settings: &Arc<SourceSettings>) -> SourcePart {
    let file = source_file(&listed, settings);
    let size = listed.input.size;
    let reader = (formats::support(listed.format).reader)(listed.input, Arc::clone(settings));
    SourcePart { file, size, reader }
}
