//! The names and the text that `track` writes.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_rules::names::{TableName, quoted};

/// A file's name without its extensions, such as `.csv.gz`.
fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name
        .strip_suffix(".gz")
        .or_else(|| name.strip_suffix(".zst"))
        .unwrap_or(&name);
    name.rsplit_once('.')
        .map_or(name, |(stem, _)| stem)
        .to_owned()
}

pub(super) fn model_name(given: Option<&str>, path: &Path) -> Result<TableName> {
    let Some(given) = given else {
        let stem = stem(path);
        let words: Vec<_> = stem
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let table: String = words.join("_").chars().take(48).collect();
        // A name that starts with a digit would need quotes in every query.
        let prefix = if table.starts_with(char::is_alphabetic) {
            ""
        } else {
            "export_"
        };
        return Ok(TableName::new([
            "history",
            format!("{prefix}{table}").trim_end_matches('_'),
        ]));
    };
    let name = TableName::from_dotted(given);
    if !name.is_plain() || !(2..=3).contains(&name.parts().len()) {
        return Err(
            Error::project(format!("`{given}` cannot be a model's name"))
                .with_hint("write `schema.table`, with only letters, digits, spaces, `_` and `-`"),
        );
    }
    Ok(name)
}

/// The name that a file has by lying at `sources/a/b.csv`.
pub(super) fn name_under_sources(path: &Path) -> Option<TableName> {
    let parts: Vec<_> = path
        .strip_prefix("sources")
        .ok()?
        .iter()
        .map(|part| part.to_str())
        .collect::<Option<_>>()?;
    let [schema, _] = parts[..] else { return None };
    Some(TableName::new([schema, &stem(path)])).filter(TableName::is_plain)
}

/// `name`, or else the first of `name_2`, `name_3` and so on that is free.
pub(super) fn free_name(name: &str, is_free: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.to_owned();
    let mut number = 1;
    while !is_free(&candidate) {
        number += 1;
        candidate = format!("{name}_{number}");
    }
    candidate
}

/// Where a new model goes, relative to the project.
pub(super) fn free_file(root: &Path, name: &TableName) -> PathBuf {
    let file = |stem: &str| Path::new("models").join(format!("{stem}.sql"));
    let table = name.parts().last().map_or("", String::as_str);
    file(&free_name(table, |stem| {
        root.join(file(stem)).symlink_metadata().is_err()
    }))
}

pub(super) fn source_entry(name: &TableName, path: &Path) -> Result<String> {
    let path = path.to_str().ok_or_else(|| {
        Error::input(format!("the path `{}` is not Unicode text", path.display()))
            .with_hint("rename the export")
    })?;
    Ok(format!(
        "[sources.{}]\npath = {}\n",
        toml::Value::from(name.to_string()),
        toml::Value::from(path)
    ))
}

/// A name as SQL, in quotes unless it is plainly a name.
fn identifier(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && (matches!(name, "id" | "history")
            || !ALL_KEYWORDS.contains(&name.to_uppercase().as_str()));
    if is_bare {
        name.to_owned()
    } else {
        quoted(name)
    }
}

/// What the text of a tracking model is written from.
pub(super) struct ModelText<'a> {
    pub name: &'a TableName,
    pub source: &'a TableName,
    pub key: &'a [&'a str],
    /// All columns of the export.
    pub columns: &'a [String],
    pub is_dated: bool,
    /// Whether it is for a SQLMesh project, which may give its models another dialect by default.
    pub is_sqlmesh: bool,
}

impl ModelText<'_> {
    pub(super) fn sql(&self) -> String {
        let dotted = |name: &TableName| {
            name.parts()
                .iter()
                .map(|part| identifier(part))
                .collect::<Vec<_>>()
                .join(".")
        };
        let free = |name| {
            free_name(name, |name| {
                !self.columns.iter().any(|column| names::same(column, name))
            })
        };
        let key = self
            .key
            .iter()
            .map(|column| identifier(column))
            .collect::<Vec<_>>()
            .join(", ");
        let key = if self.key.len() > 1 {
            format!("({key})")
        } else {
            key
        };
        let mut options =
            format!("unique_key {key},\n    columns *,\n    invalidate_hard_deletes true");
        for name in ["valid_from", "valid_to"]
            .into_iter()
            .filter(|name| free(name) != *name)
        {
            let _ = write!(options, ",\n    {name}_name {}", free(name));
        }
        let mut select = "*".to_owned();
        let mut usage = "Replace the export with a newer one";
        if self.is_dated {
            let _ = write!(options, ",\n    ingest_column {}", free("exported_at"));
            let _ = write!(select, ", _file_time AS {}", free("exported_at"));
            usage = "Each dated file is one full export. Add a file";
        }
        let name = dotted(self.name);
        let source = dotted(self.source);
        let dialect = if self.is_sqlmesh {
            "\n  dialect datafusion,"
        } else {
            ""
        };
        format!(
            "-- {usage}, then `everwas run`.\nMODEL (\n  name {name},{dialect}\n  kind \
             SCD_TYPE_2_BY_COLUMN (\n    {options}\n  )\n);\n\nSELECT {select}\nFROM {source};\n"
        )
    }
}
