//! The export's entry in `everwas.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_source::{Charset, SourceSettings};
use everwas_sql::Catalog;

use super::text;
use super::undo::FileChanges;
use crate::project::Project;

const SETTINGS: &str = "everwas.toml";

/// The export as a source of the project.
#[derive(Clone)]
pub(super) struct ExportSource {
    pub name: TableName,
    /// As `everwas.toml` has it, or would.
    pub path: PathBuf,
    /// They always have the path.
    pub settings: SourceSettings,
    /// Whether the project cannot find it without a new entry.
    pub is_new: bool,
    /// Whether `everwas.toml` has an entry for it.
    pub has_entry: bool,
    /// The lines that `track` adds to the entry.
    pub added: Vec<String>,
}

impl ExportSource {
    /// The source for the export at `path`. One that the project already has for it keeps its name
    /// and its settings.
    pub(super) fn find(project: &Project, path: &Path, model: &TableName) -> Self {
        let root = project.root();
        let is_free = |name: &TableName| name != model && project.model(name).is_none();
        let by_place = text::name_under_sources(path).filter(is_free);
        let resolved = |path: &Path| {
            let path = root.join(path);
            path.canonicalize().unwrap_or(path)
        };
        let is_it = |name: &TableName, settings: &SourceSettings| match &settings.path {
            Some(other) => {
                is_free(name) && !settings.change_feed && resolved(other) == resolved(path)
            }
            None => !settings.is_in_database() && Some(name) == by_place.as_ref(),
        };
        let source = |name, settings: Option<&SourceSettings>, is_new| Self {
            name,
            path: path.to_owned(),
            is_new,
            has_entry: settings.is_some(),
            settings: SourceSettings {
                path: Some(path.to_owned()),
                ..settings.cloned().unwrap_or_default()
            },
            added: Vec::new(),
        };
        if let Some((name, settings)) = project.sources().find(|(name, it)| is_it(name, it)) {
            return source(name, Some(settings), false);
        }
        let is_set = |name: &TableName| project.source_settings(name).is_some();
        if let Some(name) = by_place.filter(|name| !is_set(name)) {
            return source(name, None, false);
        }
        let known = everwas_source::known_names(root);
        let table = text::free_name(model.parts().last().map_or("", String::as_str), |table| {
            let name = TableName::new(["exports", table]);
            let is_known = known.iter().any(|it| names::same(it, &name.to_string()));
            is_free(&name) && !is_set(&name) && !is_known
        });
        source(TableName::new(["exports", &table]), None, true)
    }

    /// Gives it the encoding that `--encoding` names.
    pub(super) fn set_encoding(&mut self, label: &str) -> Result<()> {
        let charset = Charset::try_from(label.to_owned()).map_err(|hint| {
            Error::project(format!("`{label}` is no known encoding")).with_hint(hint)
        })?;
        let line = format!("encoding = {}", toml::Value::from(label));
        match self.settings.encoding.replace(charset) {
            Some(set) if set == charset => Ok(()),
            Some(_) => Err(self.is_taken(&line)),
            None => {
                self.added.push(line);
                Ok(())
            }
        }
    }

    pub(super) fn set_records_at(&mut self, path: &str) {
        self.settings.records_at = Some(path.to_owned());
        self.added
            .push(format!("records_at = {}", toml::Value::from(path)));
    }

    fn is_taken(&self, line: &str) -> Error {
        let name = &self.name;
        Error::project(format!("the project already reads this export as `{name}`")).with_hint(
            format!("put `{line}` under `[sources.\"{name}\"]` in `{SETTINGS}`"),
        )
    }

    /// The entry with the `added` lines. One that is there already lacks its path here.
    pub(super) fn text(&self) -> Result<String> {
        let mut lines = vec![format!(
            "[sources.{}]",
            toml::Value::from(self.name.to_string())
        )];
        if !self.has_entry {
            let path = self.path.to_str().ok_or_else(|| {
                Error::input(format!(
                    "the path `{}` is not Unicode text",
                    self.path.display()
                ))
                .with_hint("rename the export")
            })?;
            lines.push(format!("path = {}", toml::Value::from(path)));
        }
        lines.extend_from_slice(&self.added);
        Ok(lines.join("\n") + "\n")
    }

    /// Writes what is new of the entry, and returns the file if there was any. How a model already
    /// reads the export is never changed.
    pub(super) fn write(
        &self,
        project: &Project,
        undo: &mut FileChanges,
    ) -> Result<Option<PathBuf>> {
        let file = project.root().join(SETTINGS);
        let Some(first) = self.added.first() else {
            if self.is_new {
                undo.append(&file, &self.text()?)?;
            }
            return Ok(self.is_new.then(|| SETTINGS.into()));
        };
        let mut models = project
            .names()
            .into_iter()
            .filter_map(|it| project.model(&it));
        if models.any(|model| model.definition.reads.contains(&self.name)) {
            return Err(self.is_taken(first));
        }
        if !self.has_entry {
            undo.append(&file, &self.text()?)?;
            return Ok(Some(SETTINGS.into()));
        }
        let before = fs::read_to_string(&file).map_err(|_| self.is_taken(first))?;
        let is_header = |line: &String| {
            let table = line.parse::<toml::Table>().unwrap_or_default();
            let sources = table.get("sources").and_then(toml::Value::as_table);
            let mut names = sources.into_iter().flat_map(toml::Table::keys);
            line.trim_start().starts_with('[')
                && names.any(|it| TableName::from_dotted(it) == self.name)
        };
        let mut lines: Vec<_> = before.lines().map(String::from).collect();
        let header = lines.iter().position(is_header);
        let below = header.ok_or_else(|| self.is_taken(first))? + 1;
        lines.splice(below..below, self.added.iter().cloned());
        let line_end = if before.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        undo.rewrite(&file, &(lines.join(line_end) + line_end))?;
        Ok(Some(SETTINGS.into()))
    }
}
