//! Opening the sources that are files: which of them must be looked into, and the columns that they
//! have together.

use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Map, Null, Struct, Utf8View};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;
use everwas_rules::names::TableName;
use parking_lot::Mutex;

use super::Opener;
use crate::adapted::adapt;
use crate::columns::{Column, MergedColumns, Usage};
use crate::conventions::Shown;
use crate::file_name::FILE_TIME;
use crate::listing::{FileListing, ListedFile};
use crate::memory::FileColumns;
use crate::reader::ReadRules;
use crate::settings::{Format, SourceSettings};
use crate::source::{MisfitColumn, Source, SourceFile, SourceKind, SourcePart};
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
        let omits_nulls = formats.iter().any(|it| formats::support(*it).omits_nulls);
        let rules = self.rules(name, settings);
        let settings = &*rules.settings;
        let parts: Vec<_> = listed.into_iter().map(|file| part(file, &rules)).collect();

        let (mut merged, covers_known_files) = self.recalled(remembered, &parts, &rules);
        let is_covered = |at: &usize| covers_known_files && self.is_known(&parts[*at].file);
        let (covered, new): (Vec<_>, Vec<_>) = (0..parts.len()).partition(is_covered);
        let new_parts: Vec<_> = new.iter().map(|at| &parts[*at]).collect();
        let mut found = columns_of(&new_parts, &rules.usage)?;
        for (part, columns) in new_parts.iter().zip(&mut found) {
            self.rename(columns, &part.file.name)?;
            for column in columns {
                merged.add(column.clone());
            }
        }
        let mut misfits = Vec::new();
        let mut new_files = Vec::new();
        for (at, mut columns) in new.iter().copied().zip(found) {
            if parts[at].reader.is_text() {
                note_misfits((at, &parts[at]), &columns, &rules, &mut misfits);
            }
            for column in path_columns(&parts[at], settings) {
                merged.add(column.clone());
                columns.push(column);
            }
            new_files.push(file_columns(&parts[at], formats[at], columns, is_folder));
        }
        // A table of format 1 remembers only the columns, so its last file must tell the rest.
        let lacks_memory = self.remembered(name).is_some_and(|it| it.memory.is_none());
        let last_known = covered
            .into_iter()
            .filter(|_| lacks_memory)
            .max_by_key(|at| memory::order(&parts[*at].file.name, settings))
            .and_then(|at| {
                let reader = &parts[at].reader;
                let mut columns = Arc::clone(reader).columns(&rules.usage, 1).ok()?;
                reader.note_conventions();
                self.rename(&mut columns, "").ok()?;
                Some(file_columns(&parts[at], formats[at], columns, is_folder))
            });
        self.settle_conventions(name, &new_parts, &rules)?;
        self.add_absent(name, &mut merged, omits_nulls);
        if formats.iter().any(|it| formats::support(*it).has_cells) {
            self.keep_types(name, &mut merged, &misfits, settings);
        }
        if has_cells {
            self.widen_for_literals(&mut merged, settings);
            misfits.retain(|it| {
                merged
                    .get_mut(&it.column)
                    .is_some_and(|it| it.cell_type.is_none())
            });
        }
        self.type_empty_sums(&mut merged);
        limits::check_width(&name.to_string(), merged.columns.len())?;

        let mut source = Source::new(
            name.to_string(),
            SourceKind::Files,
            merged.columns,
            Vec::new(),
        );
        source.memory.settings = settings.signature();
        source.memory.json_as_written = rules.keeps_json_as_written;
        source.rules = Arc::clone(&rules);
        self.find_lacked(name, &mut source, new_files, last_known);
        if source.is_hidden(FILE_TIME) {
            source.undated = self.check_file_times(name, &new_parts, &parts, settings)?;
        }
        Ok(Source {
            has_cells: has_cells || settings.zone().is_some(),
            misfits,
            is_purged: parts.is_empty(),
            parts,
            warnings,
            ..source
        })
    }

    /// Adds what the `new` files show of their conventions to the precedents, oldest first. Fails
    /// if one shows that the table has misread earlier cells.
    fn settle_conventions(
        &self,
        name: &TableName,
        new: &[&SourcePart],
        rules: &ReadRules,
    ) -> Result<()> {
        let mut new = new.to_vec();
        new.sort_by_cached_key(|part| memory::order(&part.file.name, &rules.settings));
        for SourcePart { file, reader, .. } in new {
            reader.note_conventions();
            let precedents = rules.precedents.lock();
            if let Some((column, line)) = precedents.misread(&rules.settings)
                && !self.is_forced()
            {
                return Err(Error::input(format!(
                    "`{}` of `{name}` writes `{column}` another way than earlier exports were \
                     taken to, whose cells could be read in two ways",
                    file.name
                ))
                .with_hint(format!(
                    "if they were misread, set the source's `{line}` and restate; if not, pass \
                     `--force` to read each file as its own cells show"
                )));
            }
        }
        if self.is_forced() {
            let precedents = &mut *rules.precedents.lock();
            precedents.columns.values_mut().for_each(Shown::let_differ);
        }
        Ok(())
    }

    /// The `remembered` columns, and whether they say all that is needed of the known files.
    fn recalled(
        &self,
        remembered: Option<Vec<Column>>,
        parts: &[SourcePart],
        rules: &ReadRules,
    ) -> (MergedColumns, bool) {
        let mut merged = MergedColumns::default();
        let mut covers_known_files = remembered.is_some();
        for mut column in remembered.into_iter().flatten() {
            // An edited query may need a type that was not worked out before, and other settings
            // may give another. Then every file has a say.
            let is_typed = rules.types.contains_key(&column.name.to_lowercase());
            if !is_typed && rules.usage.needs_type(&column.name) && !parts.is_empty() {
                covers_known_files &= column.data_type.is_some();
                if !covers_known_files || !parts.iter().any(|part| self.is_known(&part.file)) {
                    column = Column::new(column.name, Some(Null));
                }
            }
            merged.add(column);
        }
        (merged, covers_known_files)
    }

    /// Widens each column to its remembered type, so that no type narrows when the cells that
    /// needed it have gone.
    fn keep_types(
        &self,
        name: &TableName,
        merged: &mut MergedColumns,
        misfits: &[MisfitColumn],
        settings: &SourceSettings,
    ) {
        for known in self.typed_columns(name, settings) {
            if let Some(column) = merged.get_mut(&known.name) {
                // The fields of a struct keep their remembered order.
                let name = column.name.clone();
                let today = std::mem::replace(column, Column { name, ..known });
                merged.add(today);
            }
        }
        // A stored struct can become text, but no map.
        for misfit in misfits.iter().filter(|it| matches!(it.known, Struct(_))) {
            if let Some(Column {
                data_type: data_type @ Some(Map(..)),
                ..
            }) = merged.get_mut(&misfit.column)
            {
                *data_type = Some(Utf8View);
            }
        }
    }

    /// Fails if the query reads `_file_time`, and that of a `new` file is in doubt. Returns a
    /// warning for the first whose path holds no time.
    fn check_file_times(
        &self,
        name: &TableName,
        new: &[&SourcePart],
        all: &[SourcePart],
        settings: &SourceSettings,
    ) -> Result<Option<Warning>> {
        let new: Vec<_> = new.iter().map(|part| part.file.name.as_str()).collect();
        if self.usage.names(FILE_TIME) && !new.is_empty() {
            let all: Vec<_> = all.iter().map(|part| part.file.name.as_str()).collect();
            let checked = settings.refuse_part_numbers(&new, &all);
            checked.map_err(|error| error.within(format_args!("`{name}`")))?;
        }
        let reason = match settings.file_time_format {
            Some(_) => "its path does not match the source's `file_time_format`",
            None => "its name does not hold one date",
        };
        let undated = new.iter().find(|file| settings.file_time(file).is_none());
        Ok(undated.map(|file| {
            let message = format!("`{FILE_TIME}` is NULL for `{file}` of `{name}`: {reason}");
            Warning::new(WarningCode::NoFileTime, message)
        }))
    }

    /// Makes text of each column that the query compares with a literal that its type cannot hold.
    fn widen_for_literals(&self, merged: &mut MergedColumns, settings: &SourceSettings) {
        for (name, literal) in &self.usage.literals {
            let Some(column) = merged.get_mut(name) else {
                continue;
            };
            let Some(data_type) = column.data_type.clone().filter(|it| !it.is_nested()) else {
                continue;
            };
            let of_literal = standalone::type_of(Some(literal), settings);
            let needs_text = literal.is_empty()
                || of_literal == Utf8View
                || (data_type != Utf8View
                    && columns::common_type(&data_type, &of_literal) == Utf8View);
            if needs_text {
                column.cell_type.get_or_insert(data_type);
                column.data_type = Some(Utf8View);
            }
        }
    }

    /// Makes a number of each column without values that the query adds up.
    fn type_empty_sums(&self, merged: &mut MergedColumns) {
        for name in &self.usage.summed {
            if let Some(column) = merged.get_mut(name)
                && column.data_type == Some(Null)
            {
                column.cell_type = column.data_type.replace(Int64);
            }
        }
    }
}

/// The columns of each file. Many files are shared out among the cores, and a few are each read on
/// all of them.
fn columns_of(parts: &[&SourcePart], usage: &Usage) -> Result<Vec<Vec<Column>>> {
    let (across, within) = if parts.len() >= 2 * morsel::cores() {
        (morsel::cores(), 1)
    } else {
        (1, morsel::cores())
    };
    let found = Mutex::new(vec![Vec::new(); parts.len()]);
    let indexes = (0..parts.len()).map(|index| morsel::once(move || Ok(index)));
    morsel::drive(Box::new(indexes), across, &|index| {
        let columns = Arc::clone(&parts[index].reader).columns(usage, within)?;
        found.lock()[index] = columns;
        Ok::<_, Error>(())
    })?;
    Ok(found.into_inner())
}

/// Adds those of the `columns` of a file that are the first not to fit their remembered types.
fn note_misfits(
    (at, part): (usize, &SourcePart),
    columns: &[Column],
    rules: &ReadRules,
    misfits: &mut Vec<MisfitColumn>,
) {
    for Column {
        name, data_type, ..
    } in columns
    {
        if let (Some(given), Some(known)) = (data_type, rules.types.get(&name.to_lowercase()))
            && !columns::fits(given, known)
            && !misfits.iter().any(|it| names::same(&it.column, name))
        {
            misfits.push(MisfitColumn {
                column: name.clone(),
                known: known.clone(),
                file: part.file.name.clone(),
                part: at,
            });
        }
    }
}

/// Whether the file, or a `k=v` folder on its path, gives values as text.
fn has_cells(file: &ListedFile) -> bool {
    formats::support(file.format).has_cells
        || file_name::folder_columns(&file.name).next().is_some()
}

/// The columns that the `k=v` folders on a file's path give it.
fn path_columns(part: &SourcePart, settings: &SourceSettings) -> impl Iterator<Item = Column> {
    file_name::folder_columns(&part.file.name).map(|(name, value)| {
        Column::new(name, Some(standalone::type_of(value.as_deref(), settings)))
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

fn source_file(listed: &ListedFile, settings: &SourceSettings) -> SourceFile {
    let has_footer = formats::support(listed.format).has_footer;
    SourceFile {
        name: listed.name.clone(),
        signature: listed.input.signature(&settings.signature(), has_footer),
    }
}

/// A listed file, with the reader of its format.
pub(super) fn part(listed: ListedFile, rules: &Arc<ReadRules>) -> SourcePart {
    let file = source_file(&listed, &rules.settings);
    let size = listed.input.size;
    let reader = (formats::support(listed.format).reader)(listed.input, Arc::clone(rules));
    let reader = adapt(reader, rules, &file.name, None);
    SourcePart { file, size, reader }
}
