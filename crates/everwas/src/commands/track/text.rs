//! The names and the text that `track` writes.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_rules::names::{TableName, identifier};
use everwas_rules::renames::{Rename, Renames};

use super::roles::Roles;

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
    match given {
        Some(given) => given_name(given),
        None => Ok(TableName::new([
            "history",
            &plain_name(&stem(path), "export_"),
        ])),
    }
}

/// The letters and digits of any text as a name, which is safe in SQL and in a path. It gets `prefix` unless
/// it starts with a letter, as it would need quotes in every query.
pub(super) fn plain_name(text: &str, prefix: &str) -> String {
    let text = text.to_lowercase();
    let words: Vec<_> = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let name: String = words.join("_").chars().take(48).collect();
    let prefix = if name.starts_with(char::is_alphabetic) {
        ""
    } else {
        prefix
    };
    format!("{prefix}{name}").trim_end_matches('_').to_owned()
}

pub(super) fn given_name(given: &str) -> Result<TableName> {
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

/// The option that holds these renames.
pub(super) fn option(renames: &Renames) -> String {
    let pair = |it: &Rename| format!("{} AS {}", identifier(&it.old), identifier(&it.new));
    let pairs: Vec<_> = renames.0.iter().map(pair).collect();
    format!("renamed_columns [{}]", pairs.join(", "))
}

/// The item of a `SELECT` that keeps a column as it is written.
pub(super) fn as_text(column: &str) -> String {
    format!("{0}::STRING AS {0}", identifier(column))
}

/// A comment on how the columns were read, to follow the query.
pub(super) fn findings(columns: &[String]) -> String {
    let mut text = "\n-- How the first export was read. Other columns are text or JSON. To correct one, cast it\n\
                    -- with `* REPLACE (x::STRING AS x)`, or set `decimal_mark` or `date_order` in `everwas.toml`.\n"
        .to_owned();
    for column in columns {
        let _ = writeln!(text, "--   {column}");
    }
    text
}

/// How a source's new rows arrive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    OneFile,
    DatedFiles,
    Table,
}

/// What the text of a tracking model is written from.
pub(super) struct ModelText<'a> {
    pub name: &'a TableName,
    pub source: &'a TableName,
    pub key: &'a [String],
    pub roles: &'a Roles,
    /// The parts of the key that are kept as they are written.
    pub text_key: &'a [String],
    /// The columns that the model does not take.
    pub left_out: &'a [String],
    pub renames: &'a Renames,
    /// All columns of the export.
    pub columns: &'a [String],
    pub delivery: Delivery,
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
        let mut options = format!(
            "unique_key {key},\n    {},\n    invalidate_hard_deletes true",
            self.roles.options().join(",\n    ")
        );
        for name in ["valid_from", "valid_to"]
            .into_iter()
            .filter(|name| free(name) != *name)
        {
            let _ = write!(options, ",\n    {name}_name {}", free(name));
        }
        if !self.renames.is_empty() {
            let _ = write!(options, ",\n    {}", option(self.renames));
        }
        let mut select = "*".to_owned();
        if !self.left_out.is_empty() {
            let names: Vec<_> = self.left_out.iter().map(|it| identifier(it)).collect();
            let _ = write!(select, " EXCEPT ({})", names.join(", "));
        }
        if !self.text_key.is_empty() {
            let casts: Vec<_> = self.text_key.iter().map(|it| as_text(it)).collect();
            let _ = write!(select, " REPLACE ({})", casts.join(", "));
        }
        let usage = match self.delivery {
            Delivery::OneFile => "Replace the export with a newer one, then `everwas run`",
            Delivery::DatedFiles => {
                "Each dated file is one full export. Add a file, then `everwas run`"
            }
            Delivery::Table => "Each `everwas run` reads the table as it is then",
        };
        if self.delivery == Delivery::DatedFiles {
            let _ = write!(options, ",\n    ingest_column {}", free("exported_at"));
            let _ = write!(select, ", _file_time AS {}", free("exported_at"));
        }
        let name = dotted(self.name);
        let source = dotted(self.source);
        let dialect = if self.is_sqlmesh {
            "\n  dialect datafusion,"
        } else {
            ""
        };
        format!(
            "-- {usage}.\nMODEL (\n  name {name},{dialect}\n  kind \
             SCD_TYPE_2_BY_COLUMN (\n    {options}\n  )\n);\n\nSELECT {select}\nFROM {source};\n"
        )
    }
}
