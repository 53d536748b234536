//! The `SELECT` that gives the wanted columns of one group of files, cast as a scan casts them.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use everwas_core::error::Result;
use everwas_core::types::timestamp;
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{list, string};
use everwas_spark::{FILE, text, with_file_values};

use super::group::FileGroup;
use crate::columns::Wanted;
use crate::file_name;
use crate::file_name::{FILE_NAME, FILE_TIME};
use crate::source::Source;

/// The column that holds the index of each row's file.
pub const PART: &str = "_everwas_part";

/// What a query wants of a source.
pub(super) struct Projection<'a> {
    pub source: &'a Source,
    /// Each column, with its name in SQL.
    pub wanted: &'a [(&'a Wanted, String)],
    /// Whether [`PART`] follows them.
    pub with_part: bool,
}

/// A column that has one value for each file of a group.
struct FileColumn {
    name: String,
    /// As SQL, in the order of the files.
    values: Vec<String>,
}

impl Projection<'_> {
    /// The wanted columns of `rows`, which is a query on the files of `group`.
    pub(super) fn select(&self, group: &FileGroup, rows: &str) -> Result<String> {
        let place = self.place();
        let doubts_point = group
            .layout
            .as_ref()
            .is_some_and(|layout| layout.doubts_point);
        let style = Style {
            doubts_point,
            zone: self.source.settings().zone().map(Tz::name),
            ..Style::default()
        };
        let own = group.columns.iter().map(|column| &column.name);
        let places = self.source.rules.renames.places(own);
        let mut file_columns = Vec::new();
        let mut items = Vec::new();
        for (wanted, alias) in self.wanted {
            let (value, from) = self.value((group, &places), &wanted.name, &mut file_columns)?;
            let to = &wanted.data_type;
            let attempt = || Attempt::new(&value, &from, to, style, &place);
            let item = match to {
                DataType::Null => "NULL".to_owned(),
                _ if wanted.is_cast => attempt()?.pack(),
                _ => attempt()?.check(&wanted.name, to, false),
            };
            items.push(format!("{item} AS {alias}"));
        }
        if self.with_part {
            let indexes = group.files.iter().map(|(index, _)| index.to_string());
            file_columns.push(FileColumn {
                name: PART.to_owned(),
                values: indexes.collect(),
            });
            items.push(format!("CAST({PART} AS INT) AS {PART}"));
        }
        let mut rows = rows.to_owned();
        if let Some(layout) = &group.layout {
            rows = layout.rows(&format!("({rows})"), &place);
        }
        if !file_columns.is_empty() {
            rows = with_file_columns(&rows, group, &file_columns);
        }
        Ok(format!("SELECT {} FROM ({rows})", list(items)))
    }

    /// SQL for the start of a message about a row, which names its source and perhaps its file.
    fn place(&self) -> String {
        let name = &self.source.name;
        if self.source.kind.facts().has_path_columns {
            let of_source = string(&format!("` of `{name}`: "));
            format!("concat('`', substring_index({FILE}, '/', -1), {of_source})")
        } else {
            string(&format!("`{name}`: "))
        }
    }

    /// A column's value as SQL, and its type. It comes from the files, or else from their paths by
    /// way of a new entry in `file_columns`, or else it is NULL.
    fn value(
        &self,
        (group, places): (&FileGroup, &HashMap<String, usize>),
        name: &str,
        file_columns: &mut Vec<FileColumn>,
    ) -> Result<(String, DataType)> {
        let settings = self.source.settings();
        let place = places.get(&self.source.current_name(name).to_lowercase());
        let in_files = place.map(|at| &group.columns[*at]);
        Ok(match (in_files, self.in_paths(group, name)?) {
            (Some(column), _) if group.layout.is_some() => {
                let null_values = settings.null_values.iter().map(String::as_str);
                let blanks = list([""].into_iter().chain(null_values).map(string));
                let cell = &column.value;
                let value = format!("IF({cell} IN ({blanks}), NULL, {cell})");
                (value, column.data_type.clone())
            }
            (Some(column), _) => {
                let mut value = text::cast(&column.value, &column.data_type)?;
                if let Some(zone) = settings.zone().filter(|_| column.is_local) {
                    value = format!("to_utc_timestamp({value}, {})", string(zone.name()));
                }
                (value, column.data_type.clone())
            }
            (None, Some((values, data_type))) => {
                let name = format!("_everwas_path_{}", file_columns.len());
                file_columns.push(FileColumn {
                    name: name.clone(),
                    values,
                });
                (name, data_type)
            }
            (None, None) => ("NULL".to_owned(), DataType::Null),
        })
    }

    /// The value that each file's path gives a column, and its type, if any gives one.
    fn in_paths(&self, group: &FileGroup, column: &str) -> Result<Option<(Vec<String>, DataType)>> {
        let source = self.source;
        if !source.kind.facts().has_path_columns {
            return Ok(None);
        }
        let is_hidden = source.is_hidden(column);
        let value = |name: &str| match column {
            FILE_NAME if is_hidden => Some(string(name)),
            FILE_TIME if is_hidden => {
                let time = source.settings().file_time(name)?;
                Some(format!("TIMESTAMP {}", string(&time.to_string())))
            }
            _ => {
                let value = file_name::folder_value(name, column)?;
                (!source.settings().null_values.contains(&value)).then(|| string(&value))
            }
        };
        let values: Vec<_> = group
            .files
            .iter()
            .map(|(index, _)| value(&source.parts[*index].file.name))
            .collect();
        if values.iter().all(Option::is_none) {
            return Ok(None);
        }
        let data_type = if is_hidden && column == FILE_TIME {
            timestamp()
        } else {
            DataType::Utf8View
        };
        let null = text::null(&data_type)?;
        let values = values
            .into_iter()
            .map(|value| value.unwrap_or_else(|| null.clone()));
        Ok(Some((values.collect(), data_type)))
    }
}

/// `rows`, with the values that `columns` have for the file of each row.
fn with_file_columns(rows: &str, group: &FileGroup, columns: &[FileColumn]) -> String {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let mut files = Vec::new();
    for (at, (_, url)) in group.files.iter().enumerate() {
        let values = columns.iter().map(|column| column.values[at].clone());
        files.push((url.clone(), values.collect()));
    }
    with_file_values(rows, &names, &files)
}
