//! From a source's name to its files and columns.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType::{Int64, Null, Utf8View};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_spark::Cluster;
use everwas_table::storage::{Storage, StorageUrl, TableLocation};
use parking_lot::Mutex;

use crate::columns::{Column, MergedColumns, Usage};
use crate::delta::DeltaTable;
use crate::input::Input;
use crate::listing::ListedFile;
use crate::parquet::ParquetFile;
use crate::reader::Reader;
use crate::settings::{Format, SourceSettings};
use crate::text::TextFile;
use crate::{
    FILE_TIME, SourceKind, SourcePart, Seen, Source, SourceFile, change_feed, columns, delta, file_name,
    limits, listing, morsel, postgres, remote, spark, text,
};

/// Opens the sources of one query.
pub struct Opener<'a> {
    /// The project's folder.
    pub root: &'a Path,
    pub storage: &'a Storage,
    pub usage: &'a Usage,
    pub seen: Option<&'a Seen<'a>>,
    /// The cluster that will read them, and the catalog in which it looks for a name of two parts.
    pub spark: Option<(&'a Arc<Cluster>, Option<&'a str>)>,
}

enum Found {
    Delta(Box<TableLocation>),
    Files {
        listed: Vec<ListedFile>,
        is_folder: bool,
    },
}

impl Opener<'_> {
    /// A model's table, or `None` if it has no commit yet.
    pub fn table(&self, name: &TableName, url: &StorageUrl) -> Result<Option<Source>> {
        let location = self.storage.open(url)?;
        location
            .has_log()?
            .then(|| self.delta(name, location, Arc::default()))
            .transpose()
    }

    /// The rows that left a table's files between two of its versions, and those that came. A row
    /// that only moved is among both. With `as_after`, the first have the columns of the later
    /// version too.
    pub fn changes(
        &self,
        before: &StorageUrl,
        after: &StorageUrl,
        as_after: bool,
    ) -> Result<[Source; 2]> {
        let before = self.storage.open(before)?;
        let after = DeltaTable::load(self.storage.open(after)?)?;
        let before = before
            .has_log()?
            .then(|| DeltaTable::load(before))
            .transpose()?;
        let source = |table: &DeltaTable, parts| Source {
            name: table.label.clone(),
            columns: table.columns(),
            has_cells: false,
            kind: SourceKind::Delta(None),
            parts,
            settings: Arc::default(),
            warnings: Vec::new(),
        };
        let Some(before) = before else {
            return Ok([source(&after, Vec::new()), source(&after, after.parts()?)]);
        };
        let reader = if as_after { &after } else { &before };
        Ok([
            source(reader, reader.parts_between(&before, &after)?),
            source(&after, after.parts_between(&after, &before)?),
        ])
    }

    /// A source, or `None` if nothing has this name.
    pub fn source(
        &self,
        name: &TableName,
        settings: Option<&SourceSettings>,
    ) -> Result<Option<Source>> {
        let settings = Arc::new(settings.cloned().unwrap_or_default());
        if let Some(conflict) = settings.conflict() {
            return Err(
                Error::project(format!("under `[sources.\"{name}\"]`, {conflict}"))
                    .with_hint("correct `everwas.toml`"),
            );
        }
        if self.spark.is_some() {
            spark::check_settings(&name.to_string(), &settings)?;
        }
        if let (Some(table), None) = (&settings.table, &settings.url_env) {
            let missing = if self.spark.is_some() {
                "Spark has no such table"
            } else {
                "only Spark can read a catalog"
            };
            return self
                .in_catalog(name, &TableName::from_dotted(table))?
                .map(Some)
                .ok_or_else(|| {
                    Error::project(format!(
                        "`{name}` is the catalog table `{table}`, but {missing}"
                    ))
                    .with_hint(
                        "check `table` and `engine` in `everwas.toml`; a table of Postgres needs \
                         `url_env`",
                    )
                });
        }
        if let Some(variable) = &settings.url_env {
            let source = self.database(name, variable, Arc::clone(&settings));
            return source
                .map(Some)
                .map_err(|error| error.within(format_args!("`{name}`")));
        }
        let remembered = self
            .seen
            .and_then(|seen| columns::from_json(seen.columns.get(name.to_string())?));
        if settings.path.as_deref() == Some(Path::new("-")) {
            let format = settings.format.unwrap_or(Format::Csv);
            let stdin = ListedFile {
                name: "stdin".into(),
                input: Input::stdin()?,
                format,
            };
            return self
                .files(name, settings, vec![stdin], None, Vec::new())
                .map(Some);
        }
        let url = match &settings.path {
            Some(path) => Some(StorageUrl::parse(
                self.root,
                path,
                &format!("the `path` of `{name}`"),
            )?),
            None => listing::find(self.root, name)?.map(StorageUrl::Local),
        };
        if url.is_none()
            && let Some(table) = self.in_catalog(name, name)?
        {
            return Ok(Some(table));
        }
        let mut warnings = Vec::new();
        let found = url
            .as_ref()
            .map(|url| self.look(url, settings.format, &mut warnings))
            .transpose()?;
        let label = url
            .as_ref()
            .map(|url| url.label(self.root))
            .unwrap_or_default();
        let (listed, is_folder) = match found.flatten() {
            Some(Found::Delta(location)) => return self.delta(name, *location, settings).map(Some),
            Some(Found::Files { listed, is_folder }) => (listed, is_folder),
            None if remembered.is_some() => {
                return self
                    .files(name, settings, Vec::new(), remembered, Vec::new())
                    .map(Some);
            }
            None if url.is_none() => return Ok(None),
            None => {
                return Err(Error::input(format!(
                    "`{label}`, the `path` of `{name}`, does not exist"
                ))
                .with_hint("put the export there, or correct the path in `everwas.toml`"));
            }
        };
        if settings.change_feed {
            return Err(Error::project(format!(
                "`{name}` has `change_feed` set, but is not a Delta table"
            ))
            .with_hint("remove the setting, or correct the source's `path`"));
        }
        if listed.is_empty() && remembered.is_none() {
            let skipped = warnings
                .pop()
                .map_or(String::new(), |warning| format!(" ({warning})"));
            return Err(
                Error::input(format!("`{label}` holds no data files{skipped}")).with_hint(
                    "put an export in it; for files with another extension, set the source's \
                     `format`",
                ),
            );
        }
        // A folder keeps the columns of the files that have left it. A single file that was
        // replaced does not.
        let is_replaced = |file: &ListedFile| !self.is_known(&source_file(file, &settings));
        let remembered = remembered.filter(|_| is_folder || !listed.iter().any(is_replaced));
        self.files(name, settings, listed, remembered, warnings)
            .map(Some)
    }

    /// What is at `url`, if anything is.
    fn look(
        &self,
        url: &StorageUrl,
        format: Option<Format>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Found>> {
        let StorageUrl::Local(path) = url else {
            let location = self.storage.open(url)?;
            if location.has_log()? {
                return Ok(Some(Found::Delta(location.into())));
            }
            return Ok(remote::list(&location, format, warnings)?
                .map(|(listed, is_folder)| Found::Files { listed, is_folder }));
        };
        let unreadable =
            |error| Error::storage(format_args!("read `{}`", url.label(self.root)), error);
        Ok(if !path.try_exists().map_err(unreadable)? {
            None
        } else if delta::is_table(path) {
            Some(Found::Delta(self.storage.open(url)?.into()))
        } else {
            Some(Found::Files {
                listed: listing::list(self.root, path, format, warnings)?,
                is_folder: path.is_dir(),
            })
        })
    }

    fn in_catalog(&self, name: &TableName, table: &TableName) -> Result<Option<Source>> {
        let Some((cluster, catalog)) = self.spark else {
            return Ok(None);
        };
        let catalog = catalog.filter(|_| table.parts().len() == 2);
        let table = TableName::new(
            catalog
                .into_iter()
                .chain(table.parts().iter().map(String::as_str)),
        );
        Ok(cluster.find_table(&table)?.map(|table| {
            let fields = table.schema.fields().iter();
            Source {
                name: name.to_string(),
                columns: fields
                    .map(|it| Column {
                        name: it.name().clone(),
                        data_type: Some(it.data_type().clone()),
                    })
                    .collect(),
                has_cells: false,
                kind: SourceKind::Catalog {
                    relation: table.relation,
                    is_fixed: table.is_fixed,
                },
                parts: Vec::new(),
                settings: Arc::default(),
                warnings: Vec::new(),
            }
        }))
    }

    fn is_known(&self, file: &SourceFile) -> bool {
        self.seen.is_some_and(|seen| (seen.is_known)(file))
    }

    fn database(
        &self,
        name: &TableName,
        variable: &str,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        let name = name.to_string();
        let copy = postgres::copy(&postgres::url(variable)?, self.root, &name, &settings)?;
        let metadata = copy
            .metadata()
            .map_err(|error| Error::storage("read the temporary folder", error))?;
        let input = Input::listed(name.clone(), copy.to_path_buf(), &metadata);
        let part = part(
            ListedFile {
                name: name.clone(),
                input,
                format: Format::Parquet,
            },
            &settings,
        );
        let columns = Arc::clone(&part.reader).columns(self.usage, 1)?;
        let kind = SourceKind::Database { _copy: copy };
        Ok(Source {
            name,
            columns,
            has_cells: false,
            kind,
            parts: vec![part],
            settings,
            warnings: Vec::new(),
        })
    }

    fn delta(
        &self,
        name: &TableName,
        location: TableLocation,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        let table = DeltaTable::load(location)?;
        let mut warnings = Vec::new();
        let (columns, parts) =
            if settings.change_feed {
                let parts = change_feed::parts(&table)?;
                let first = parts.first().filter(|first| !self.is_known(&first.file));
                if let Some(first) = first
                    .map(|first| first.file.name.trim_start_matches('0'))
                    .filter(|v| !v.is_empty())
                {
                    warnings.push(Warning::new(WarningCode::ChangeFeedStartsLate, format!(
                    "the change feed of `{name}` starts at version {first}; it lacks earlier \
                     changes"
                )));
                }
                (change_feed::columns(&table), parts)
            } else {
                (table.columns(), table.parts()?)
            };
        let kind = SourceKind::Delta(
            (!table.location.is_overlaid())
                .then(|| (table.location.url_to_read(""), table.snapshot.version())),
        );
        Ok(Source {
            name: name.to_string(),
            columns,
            has_cells: false,
            kind,
            parts,
            settings,
            warnings,
        })
    }

    fn files(
        &self,
        name: &TableName,
        settings: Arc<SourceSettings>,
        mut listed: Vec<ListedFile>,
        remembered: Option<Vec<Column>>,
        mut warnings: Vec<Warning>,
    ) -> Result<Source> {
        for file in listed.iter_mut().filter(|_| self.spark.is_some()) {
            spark::check_file(file)?;
            file.input.is_for_spark = true;
        }
        let has_folder_columns =
            |file: &ListedFile| file_name::folder_columns(&file.name).next().is_some();
        let has_cells = listed
            .iter()
            .any(|file| file.format != Format::Parquet || has_folder_columns(file));
        let parts: Vec<_> = listed
            .into_iter()
            .map(|file| part(file, &settings))
            .collect();

        // An edited query may need a type that was not worked out before, and then every file has a
        // say.
        let lacks_type =
            |column: &Column| column.data_type.is_none() && self.usage.needs_type(&column.name);
        let covers_known = remembered
            .as_ref()
            .is_some_and(|columns| !columns.iter().any(lacks_type));
        let new: Vec<_> = parts
            .iter()
            .filter(|part| !(covers_known && self.is_known(&part.file)))
            .collect();
        let mut merged = MergedColumns::default();
        for mut column in remembered.into_iter().flatten() {
            if lacks_type(&column) {
                column.data_type = Some(Null);
            }
            merged.add(column);
        }
        let found = self.columns_of(&new)?;
        if self.usage.mentions_file_time || self.seen.is_some() {
            warnings.extend(lost_columns(name, &parts, &new, &found));
        }
        found
            .into_iter()
            .flatten()
            .for_each(|column| merged.add(column));
        for (key, value) in new
            .iter()
            .flat_map(|part| file_name::folder_columns(&part.file.name))
        {
            merged.add(Column {
                name: key,
                data_type: Some(text::type_of(value.as_deref(), &settings)),
            });
        }
        for (key, literal) in self.usage.literals.iter().filter(|_| has_cells) {
            if let Some(Column {
                data_type: Some(data_type),
                ..
            }) = merged.get_mut(key)
                && !data_type.is_nested()
                && (literal.is_empty()
                    || columns::common_type(data_type, &text::type_of(Some(literal), &settings))
                        == Utf8View)
            {
                *data_type = Utf8View;
            }
        }
        for name in &self.usage.summed {
            if let Some(Column {
                data_type: Some(data_type @ Null),
                ..
            }) = merged.get_mut(name)
            {
                *data_type = Int64;
            }
        }
        if self.usage.mentions_file_time
            && merged.get_mut(FILE_TIME).is_none()
            && let Some(part) = new
                .iter()
                .find(|part| file_name::file_time(&part.file.name).is_none())
        {
            let file = &part.file.name;
            warnings.push(Warning::new(WarningCode::NoFileTime, format!(
                "`{FILE_TIME}` is NULL for `{file}` of `{name}`: its name does not hold one date"
            )));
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

/// A warning for each new file that lacks columns of the file before it. In a history, every key
/// may change for that.
fn lost_columns(
    name: &TableName,
    parts: &[SourcePart],
    new: &[&SourcePart],
    found: &[Vec<Column>],
) -> Vec<Warning> {
    let found: HashMap<_, _> = new.iter().map(|part| &part.file.name).zip(found).collect();
    let warning =
        |pair: &[SourcePart]| {
            let (file, columns) = found.get_key_value(&pair[1].file.name)?;
            // A column that is only ever NULL may be left out of JSON.
            let is_json = |part: &SourcePart| part.file.name.to_lowercase().contains(".json");
            let read_again = || {
                Arc::clone(&pair[0].reader)
                    .columns(&Usage::default(), 1)
                    .ok()
            };
            let before = (!pair.iter().any(is_json)).then(|| {
                found
                    .get(&pair[0].file.name)
                    .map(|it| (*it).clone())
                    .or_else(read_again)
            })??;
            let is_lost = |old: &&Column| {
                !columns.is_empty()
                    && !columns
                        .iter()
                        .any(|column| names::same(&column.name, &old.name))
            };
            let lost: Vec<_> = before
                .iter()
                .filter(is_lost)
                .map(|column| format!("`{}`", column.name))
                .collect();
            (!lost.is_empty()).then(|| {
            Warning::new(WarningCode::FileLacksColumns, format!(
                "`{file}` of `{name}` lacks {}, unlike the file before it; that is NULL in its \
                 rows",
                lost.join(", ")
            ))
        })
        };
    parts.windows(2).filter_map(warning).collect()
}

fn source_file(listed: &ListedFile, settings: &SourceSettings) -> SourceFile {
    SourceFile {
        name: listed.name.clone(),
        signature: listed.input.signature() + &settings.signature(),
    }
}

fn part(listed: ListedFile, settings: &Arc<SourceSettings>) -> SourcePart {
    let file = source_file(&listed, settings);
    let size = listed.input.size;
    let reader: Arc<dyn Reader> = match listed.format {
        Format::Parquet => Arc::new(ParquetFile::new(listed.input)),
        format => Arc::new(TextFile::new(listed.input, format, Arc::clone(settings))),
    };
    SourcePart { file, size, reader }
}
