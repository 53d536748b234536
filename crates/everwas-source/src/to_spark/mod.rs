//! Sources as Spark reads them.
//!
//! This machine lists the files and looks at their starts and footers, so that both engines agree
//! on the columns and on which files are new. Their rows stay on the cluster.

mod delimited;

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use everwas_core::error::{Error, Result};
use everwas_core::types::{stored_type, timestamp};
use everwas_rules::names;
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{list, string};
use everwas_spark::{Cluster, FILE, Files, TableFile, text, unsupported, with_file_values};

pub(crate) use self::delimited::DelimitedLayout;
use crate::listing::ListedFile;
use crate::reader::Wanted;
use crate::settings::{Format, SourceSettings};
use crate::{FILE_NAME, FILE_TIME, SourceKind, Source, Usage, file_name};

/// The column that holds the index of each row's file.
pub const PART: &str = "_everwas_part";
/// A text file up to this size is small: this machine may pass over it to find a column's type, and
/// Spark takes it whole.
pub(crate) const SMALL_BYTES: u64 = 64 << 20;

/// How Spark can read one file.
pub(crate) enum SparkInput {
    Parquet { url: String, schema: SchemaRef },
    Delimited { url: String, layout: DelimitedLayout },
    Table(TableFile),
}

/// Files that one view reads.
struct FileGroup {
    /// Each column's name in the source, its value in SQL, and its type.
    columns: Vec<(String, String, DataType)>,
    layout: Option<DelimitedLayout>,
    /// Each file's index and URL.
    files: Vec<(usize, String)>,
}

/// Fails for settings that only the embedded engine can follow.
pub(crate) fn check_settings(name: &str, settings: &SourceSettings) -> Result<()> {
    let refused = [
        ("Postgres", settings.url_env.is_some()),
        (
            "standard input",
            settings
                .path
                .as_ref()
                .is_some_and(|path| path.as_os_str() == "-"),
        ),
        ("`change_feed`", settings.change_feed),
        ("`pad_short_rows`", settings.pad_short_rows),
        (
            "a decimal comma",
            settings.decimal_mark == Some(crate::settings::DecimalMark::Comma),
        ),
    ];
    let refused = refused.into_iter().find(|(_, is_set)| *is_set);
    refused.map_or(Ok(()), |(what, _)| {
        Err(unsupported(format_args!("reading `{name}` with {what}")))
    })
}

/// Fails for a file that Spark cannot read, before this machine has read all of it.
pub(crate) fn check_file(file: &ListedFile) -> Result<()> {
    let label = &file.input.label;
    let url = file.input.url_for_spark()?;
    let name = url.rsplit('/').next().unwrap_or_default();
    // Spark would take the first kind for a marker, and so for no rows. Hadoop takes the second for
    // a URL.
    if name.starts_with(['_', '.'])
        || name.ends_with("._COPYING_")
        || (name.contains(':') && url.starts_with("file:"))
    {
        return Err(
            Error::project(format!("Spark cannot read `{label}`, because of its name"))
                .with_hint("rename it, so that it starts with no `_` or `.`, and has no `:`"),
        );
    }
    match file.format {
        Format::Parquet | Format::Csv => Ok(()),
        Format::Json => Err(unsupported(format_args!(
            "reading JSON, such as `{label}`,"
        ))),
        Format::Xlsx => Err(unsupported(format_args!(
            "reading Excel, such as `{label}`,"
        ))),
    }
}

/// Fails if the types of a large text file's columns would have to be found.
pub(crate) fn check_inference(
    label: &str,
    size: u64,
    names: &[String],
    usage: &Usage,
) -> Result<()> {
    match names
        .iter()
        .find(|name| size > SMALL_BYTES && usage.needs_type(name))
    {
        Some(name) => Err(Error::project(format!(
            "on Spark, `{label}` is too large to find the type of `{name}` in"
        ))
        .with_hint("cast each column that the query reads, as in `id::INT`")),
        None => Ok(()),
    }
}

impl Source {
    /// Whether Spark gets the same rows each time that it reads them.
    pub fn is_fixed(&self) -> bool {
        !matches!(
            self.kind,
            SourceKind::Catalog {
                is_fixed: false,
                ..
            }
        )
    }

    /// Fails if one of these files is no longer as it was listed. Spark does not look.
    pub fn check_files(&self, files: &[usize]) -> Result<()> {
        files
            .iter()
            .try_for_each(|file| self.parts[*file].reader.check())
    }

    /// A query for the wanted columns, each under its name in SQL, and then [`PART`] if it is asked
    /// for.
    pub fn on_spark(
        &self,
        cluster: &Cluster,
        wanted: &[(&Wanted, String)],
        files: Option<&[usize]>,
        with_part: bool,
    ) -> Result<String> {
        let all: Vec<_> = (0..self.parts.len()).collect();
        let files = files.unwrap_or(&all);
        let projection = Projection {
            source: self,
            wanted,
            with_part,
        };
        let own = || {
            let typed = self
                .columns
                .iter()
                .filter(|column| !column.held_as().is_null());
            typed
                .map(|column| {
                    (
                        column.name.clone(),
                        text::name(&column.name),
                        column.held_as(),
                    )
                })
                .collect()
        };
        let table = |files| FileGroup {
            columns: own(),
            layout: None,
            files,
        };
        match &self.kind {
            SourceKind::Catalog { relation, .. } => {
                return projection.select(&table(Vec::new()), &format!("SELECT * FROM {relation}"));
            }
            SourceKind::Delta(Some((url, version))) if !files.is_empty() => {
                let rows = format!(
                    "SELECT *, _metadata.file_path AS {FILE} FROM delta.{} VERSION AS OF {version}",
                    text::name(url)
                );
                let urls: Vec<_> = self
                    .parts
                    .iter()
                    .map(|part| format!("{url}/{}", part.file.name))
                    .enumerate()
                    .collect();
                if files.len() == all.len() {
                    return projection.select(&table(urls), &rows);
                }
                let flag = |(index, url): &(usize, String)| {
                    (url.clone(), vec![files.contains(index).to_string()])
                };
                let flagged = with_file_values(
                    &rows,
                    &["_everwas_is_read"],
                    &urls.iter().map(flag).collect::<Vec<_>>(),
                );
                return projection.select(
                    &table(urls),
                    &format!("SELECT * FROM ({flagged}) WHERE _everwas_is_read"),
                );
            }
            _ => {}
        }

        let mut groups = BTreeMap::<_, FileGroup>::new();
        let mut listed = Vec::new();
        let mut rest = table(Vec::new());
        for file in files {
            let (url, (files, group)) = match self.parts[*file].reader.on_spark()? {
                SparkInput::Parquet { url, schema } => (url, FileGroup::parquet(&schema)?),
                SparkInput::Delimited { url, layout } => (url, FileGroup::delimited(layout)),
                SparkInput::Table(found) => {
                    rest.files.push((*file, found.url.clone()));
                    listed.push(found);
                    continue;
                }
            };
            groups
                .entry((files, group.columns.clone(), group.layout.clone()))
                .or_insert(group)
                .files
                .push((*file, url));
        }
        let mut parts = Vec::new();
        for ((files, ..), group) in &groups {
            let urls: Vec<_> = group.files.iter().map(|(_, url)| url.clone()).collect();
            parts.push(projection.select(
                group,
                &format!("SELECT * FROM {}", cluster.read("source", files, &urls)?),
            )?);
        }
        if !listed.is_empty() || parts.is_empty() {
            let fields = rest
                .columns
                .iter()
                .map(|(name, _, data_type)| Field::new(name, data_type.clone(), true));
            let schema = Schema::new(fields.collect::<Vec<_>>());
            parts.push(projection.select(&rest, &cluster.table_files("table", &schema, listed)?)?);
        }
        Ok(parts.join("\nUNION ALL\n"))
    }
}

impl FileGroup {
    /// Also gives the columns as Spark must be asked for them.
    fn parquet(schema: &Schema) -> Result<(Files, Self)> {
        let mut asked = Vec::new();
        let mut columns = Vec::new();
        for field in schema.fields() {
            let (name, Some(stored)) = (text::name(field.name()), stored_type(field.data_type()))
            else {
                continue;
            };
            let (value, data_type) = match field.data_type() {
                DataType::Null => continue,
                // Spark has no such type, so a query that wants the column is refused.
                clock @ (DataType::Time32(_) | DataType::Time64(_)) => (name, clock.clone()),
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    asked.push(Field::new(field.name(), DataType::Int64, true));
                    (format!("timestamp_micros({name} div 1000)"), stored)
                }
                _ => {
                    asked.push(Field::new(field.name(), stored.clone(), true));
                    (name, stored)
                }
            };
            columns.push((field.name().clone(), value, data_type));
        }
        Ok((
            Files::parquet(&Schema::new(asked))?,
            Self {
                columns,
                layout: None,
                files: Vec::new(),
            },
        ))
    }

    fn delimited(layout: DelimitedLayout) -> (Files, Self) {
        let column = |(index, name): (usize, &String)| {
            (name.clone(), DelimitedLayout::cell(index), DataType::Utf8View)
        };
        let columns = layout.names.iter().enumerate().map(column).collect();
        (
            layout.files(),
            Self {
                columns,
                layout: Some(layout),
                files: Vec::new(),
            },
        )
    }
}

struct Projection<'a> {
    source: &'a Source,
    wanted: &'a [(&'a Wanted, String)],
    with_part: bool,
}

impl Projection<'_> {
    /// The wanted columns of `rows`, which is a query on the files of `group`.
    fn select(&self, group: &FileGroup, rows: &str) -> Result<String> {
        let source = self.source;
        let settings = &self.source.settings;
        let doubts_point = group
            .layout
            .as_ref()
            .is_some_and(|layout| layout.doubts_point);
        let place = match source.kind {
            SourceKind::Files => format!(
                "concat('`', substring_index({FILE}, '/', -1), {})",
                string(&format!("` of `{}`: ", source.name))
            ),
            _ => string(&format!("`{}`: ", source.name)),
        };
        // The columns that the files' paths give, each with its value for each file.
        let mut added: Vec<(String, Vec<String>)> = Vec::new();
        let mut items = Vec::new();
        for (wanted, alias) in self.wanted {
            let found = group
                .columns
                .iter()
                .find(|(name, ..)| names::same(name, &wanted.name));
            let (value, data_type) = match (found, self.in_paths(group, &wanted.name)?) {
                (Some((_, cell, data_type)), _) if group.layout.is_some() => {
                    let blanks = list(
                        [""].into_iter()
                            .chain(settings.null_values.iter().map(String::as_str))
                            .map(string),
                    );
                    (
                        format!("IF({cell} IN ({blanks}), NULL, {cell})"),
                        data_type.clone(),
                    )
                }
                (Some((_, column, data_type)), _) => {
                    (text::cast(column, data_type)?, data_type.clone())
                }
                (None, Some((values, data_type))) => {
                    let column = format!("_everwas_path_{}", added.len());
                    added.push((column.clone(), values));
                    (column, data_type)
                }
                (None, None) => ("NULL".to_owned(), DataType::Null),
            };
            let to = &wanted.data_type;
            let style = Style {
                doubts_point,
                ..Style::default()
            };
            let item = match to {
                DataType::Null => "NULL".to_owned(),
                _ if wanted.is_cast => Attempt::new(&value, &data_type, to, style, &place)?.pack(),
                _ => Attempt::new(&value, &data_type, to, style, &place)?.check(
                    &wanted.name,
                    to,
                    false,
                ),
            };
            items.push(format!("{item} AS {alias}"));
        }
        if self.with_part {
            added.push((
                PART.to_owned(),
                group
                    .files
                    .iter()
                    .map(|(index, _)| index.to_string())
                    .collect(),
            ));
            items.push(format!("CAST({PART} AS INT) AS {PART}"));
        }
        let mut rows = rows.to_owned();
        if let Some(layout) = &group.layout {
            rows = layout.rows(&format!("({rows})"), &place);
        }
        if !added.is_empty() {
            let values = |at: usize| added.iter().map(|(_, values)| values[at].clone()).collect();
            let files: Vec<_> = group
                .files
                .iter()
                .enumerate()
                .map(|(at, (_, url))| (url.clone(), values(at)))
                .collect();
            rows = with_file_values(
                &rows,
                &added
                    .iter()
                    .map(|(name, _)| name.as_str())
                    .collect::<Vec<_>>(),
                &files,
            );
        }
        Ok(format!("SELECT {} FROM ({rows})", list(items)))
    }

    /// The value that each file's path gives a column, and its type, if any gives one.
    fn in_paths(&self, group: &FileGroup, column: &str) -> Result<Option<(Vec<String>, DataType)>> {
        let source = self.source;
        let is_hidden = source
            .hidden_columns()
            .iter()
            .any(|hidden| hidden.name == column);
        let value = |name: &str| match column {
            FILE_NAME if is_hidden => Some(string(name)),
            FILE_TIME if is_hidden => file_name::file_time(name)
                .map(|time| format!("TIMESTAMP {}", string(&time.to_string()))),
            _ => {
                let folder = file_name::folder_columns(name)
                    .filter(|(key, _)| names::same(key, column))
                    .last();
                folder?
                    .1
                    .filter(|value| !source.settings.null_values.contains(value))
                    .as_deref()
                    .map(string)
            }
        };
        let values: Vec<_> = group
            .files
            .iter()
            .map(|(index, _)| value(&source.parts[*index].file.name))
            .collect();
        if !matches!(source.kind, SourceKind::Files) || values.iter().all(Option::is_none) {
            return Ok(None);
        }
        let data_type = if is_hidden && column == FILE_TIME {
            timestamp()
        } else {
            DataType::Utf8View
        };
        let null = text::null(&data_type)?;
        Ok(Some((
            values
                .into_iter()
                .map(|value| value.unwrap_or_else(|| null.clone()))
                .collect(),
            data_type,
        )))
    }
}
