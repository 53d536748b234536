//! The models and the sources for the tables of a schema, under names that are free.

use std::collections::BTreeSet;
use std::path::PathBuf;

use everwas_core::error::{Error, Result};
use everwas_database::TableInfo;
use everwas_rules::names::{self, TableName};
use everwas_rules::renames::Renames;
use everwas_source::SourceSettings;
use everwas_sql::Catalog;
use everwas_table::{Store, Table};

use super::tables::DatabaseTables;
use crate::commands::track::undo::FileChanges;
use crate::commands::track::{check_key, current, text};
use crate::engine::Engine;
use crate::project::{Project, fits};

const SETTINGS: &str = "everwas.toml";

pub(super) fn reads(settings: &SourceSettings, database: &str) -> bool {
    let own = settings.database.as_deref();
    own.is_some_and(|it| names::same(it, database))
}

pub(super) fn require(name: &str, columns: &[String], owner: &str) -> Result<()> {
    if columns.iter().any(|it| names::same(it, name)) {
        return Ok(());
    }
    let hint = names::suggestion(name, "columns", columns.iter().map(String::as_str));
    Err(Error::project(format!("{owner} no column `{name}`")).with_hint(hint))
}

/// Gathers the new models, and the sources that they need.
pub(super) struct Writer<'a> {
    engine: &'a Engine<'a>,
    project: &'a Project,
    database: &'a str,
    asked: &'a DatabaseTables,
    /// All tables of the schema.
    all: &'a [TableInfo],
    /// The tables of the database's default schema.
    in_default: &'a [TableInfo],
    /// What comes before the `.*` of the source for them all, once a model needs that.
    pattern: Option<String>,
    /// The names of the new models and sources.
    taken: BTreeSet<TableName>,
    /// What `everwas.toml` gains.
    entries: Vec<String>,
    files: Vec<(TableName, String)>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        engine: &'a Engine<'a>,
        database: &'a str,
        asked: &'a DatabaseTables,
        all: &'a [TableInfo],
        in_default: &'a [TableInfo],
    ) -> Self {
        Self {
            engine,
            project: engine.project,
            database,
            asked,
            all,
            in_default,
            pattern: None,
            taken: BTreeSet::new(),
            entries: Vec::new(),
            files: Vec::new(),
        }
    }

    /// The model that tracks a table, old or new. `None` if the table has no key.
    pub(super) fn model_of(&mut self, table: &TableInfo) -> Result<Option<TableName>> {
        let asked = self.asked;
        let given = asked.name.as_deref().map(text::given_name).transpose()?;
        let key = if asked.key.is_empty() {
            table.key.clone()
        } else {
            current(&asked.key, &Renames::default(), &table.columns)
        };
        let mut roles = asked.roles.spelt(&Renames::default(), &table.columns);
        for columns in [&mut roles.except, &mut roles.overwrite] {
            columns.retain(|name| table.columns.iter().any(|it| names::same(it, name)));
        }

        let plain = text::plain_name(&table.name, "table_");
        for model in self.project.models() {
            let definition = &model.definition;
            // A model with a join tracks this table only if it is named after it.
            let is_its_own =
                definition.reads.len() == 1 || definition.name.parts().last() == Some(&plain);
            let is_it = given
                .as_ref()
                .map_or(is_its_own, |name| *name == definition.name)
                && definition
                    .reads
                    .iter()
                    .any(|it| self.is_source_of(it, table));
            if let Some(history) = definition.kind.history().filter(|_| is_it) {
                check_key(model, history, &asked.key, &Renames::default())?;
                roles.check_same(model, history)?;
                return Ok(Some(definition.name.clone()));
            }
        }
        if key.is_empty() {
            return Ok(None);
        }
        let owner = format!("`{}` has", table.name);
        key.iter()
            .try_for_each(|part| require(part, &table.columns, &owner))?;

        let source = self.source_of(table);
        let name = match given {
            Some(name) if self.is_free(&name) => name,
            Some(name) => {
                return Err(
                    Error::project(format!("`{name}` is a model or a source already"))
                        .with_hint("choose another name with `--name`"),
                );
            }
            None => self.model_name(table, &source)?,
        };
        self.taken.insert(name.clone());
        let text = text::ModelText {
            name: &name,
            source: &source,
            key: &key,
            roles: &roles,
            text_key: &[],
            left_out: &[],
            renames: &Renames::default(),
            columns: &table.columns,
            delivery: text::Delivery::Table,
            is_sqlmesh: self.project.defaults.sqlmesh,
        };
        self.files.push((name.clone(), text.sql()));
        Ok(Some(name))
    }

    fn is_in_schema(&self, settings: &SourceSettings, table: &TableInfo) -> bool {
        let is_same = match &settings.schema {
            Some(schema) => names::same(schema, &table.schema) || table.schema.is_empty(),
            None => self.in_default.iter().any(|it| it.schema == table.schema),
        };
        reads(settings, self.database) && is_same
    }

    /// Whether the project reads `table` under this name. A source that was given a `query` to mend some
    /// values still counts, and is taken to be of the schema of its pattern.
    fn is_source_of(&self, name: &TableName, table: &TableInfo) -> bool {
        let Some(settings) = self.project.source_settings(name) else {
            return false;
        };
        let own = settings.table.as_ref().or(name.parts().last());
        let found = own.and_then(|own| TableInfo::among(self.all, own).ok()?);
        let mut placed = settings;
        if settings.query.is_some()
            && let Some((_, pattern)) = self.project.patterns().find(|(it, _)| fits(it, name))
        {
            placed = pattern;
        }
        reads(settings, self.database)
            && self.is_in_schema(placed, table)
            && self.project.model(name).is_none()
            && found.is_some_and(|it| it.name == table.name)
    }

    fn is_free(&self, name: &TableName) -> bool {
        !self.taken.contains(name)
            && self.project.model(name).is_none()
            && self.project.sources().all(|(known, _)| known != *name)
    }

    /// A name for the history of a table. It is plain, whatever the table's has in it.
    fn model_name(&self, table: &TableInfo, source: &TableName) -> Result<TableName> {
        let named = |last: &str| TableName::new(["history", last]);
        let plain = text::plain_name(&table.name, "table_");
        let first = named(&plain);
        // Its file may be a history of this table that has a mistake.
        if let Some(mistake) = self.project.model(&first).and_then(|it| it.mistake.clone()) {
            return Err(mistake);
        }
        let is_free =
            |last: &str| self.is_free(&named(last)) && !self.holds_another(&named(last), source);
        let stem = if is_free(&plain) || self.taken.contains(&first) {
            plain
        } else {
            let above = if self.asked.schema.is_some() {
                &table.schema
            } else {
                self.database
            };
            text::plain_name(&format!("{above} {}", table.name), "table_")
        };
        Ok(named(&text::free_name(&stem, is_free)))
    }

    /// Whether the warehouse has a table of this name, whose model has gone, from another source. One that cannot
    /// be read is left for the run to refuse.
    fn holds_another(&self, name: &TableName, source: &TableName) -> bool {
        let location = self
            .engine
            .session
            .storage
            .open(&self.project.table_url(name));
        let table =
            location.and_then(|it| Table::load(Store::new(it, self.engine.options.stop.clone())));
        let log = table.map(|it| it.state.log).unwrap_or_default();
        let last = log.iter().rfind(|entry| !entry.sources.is_empty());
        last.is_some_and(|entry| !entry.sources.contains(&source.to_string()))
    }

    fn source_of(&mut self, table: &TableInfo) -> TableName {
        let mut sources = self.project.sources();
        if let Some((name, _)) = sources.find(|(name, _)| self.is_source_of(name, table)) {
            return name;
        }
        let prefix = self.prefix(table);
        let own = TableName::new([&prefix, &table.name]);
        let is_alike = |it: &&TableInfo| names::same(&it.name, &table.name);
        if own.is_plain() && self.is_free(&own) && self.all.iter().filter(is_alike).count() == 1 {
            self.taken.insert(own.clone());
            return own;
        }

        // The new name must not hide another table that the pattern gives.
        let plain = text::plain_name(&table.name, "table_");
        let last = text::free_name(&plain, |last| {
            self.is_free(&TableName::new([&prefix, last]))
                && !self.all.iter().any(|it| names::same(&it.name, last))
        });
        let name = TableName::new([&prefix, &last]);
        self.add_entry(&name.to_string(), table, true);
        self.taken.insert(name.clone());
        name
    }

    /// What comes before the `.*` of the source for the table's whole schema.
    fn prefix(&mut self, table: &TableInfo) -> String {
        if let Some(prefix) = &self.pattern {
            return prefix.clone();
        }
        let project = self.project;
        let mut patterns = project
            .patterns()
            .filter(|(_, it)| self.is_in_schema(it, table));
        let known = patterns.find_map(|(pattern, _)| {
            let prefix = pattern.strip_suffix(".*")?;
            (!prefix.contains('.')).then(|| prefix.to_owned())
        });
        let prefix = known.unwrap_or_else(|| {
            // A pattern would hide the sources that have its prefix and no settings of their own.
            let reads = project.models().flat_map(|it| &it.definition.reads);
            let mut used: Vec<_> = reads.map(ToString::to_string).collect();
            used.retain(|it| {
                project
                    .source_settings(&TableName::from_dotted(it))
                    .is_none()
            });
            used.extend(everwas_source::known_names(project.root()));
            used.extend(project.patterns().map(|(pattern, _)| pattern.to_owned()));
            used.push("history.".to_owned());
            let is_free = |prefix: &str| {
                let start = format!("{}.", prefix.to_lowercase());
                !used.iter().any(|it| it.to_lowercase().starts_with(&start))
            };
            let mut stem = text::plain_name(self.database, "database_");
            if !is_free(&stem) {
                stem = text::plain_name(&format!("{stem} {}", table.schema), "database_");
            }
            let prefix = text::free_name(&stem, is_free).to_lowercase();
            self.add_entry(&format!("{prefix}.*"), table, false);
            prefix
        });
        self.pattern.insert(prefix).clone()
    }

    fn add_entry(&mut self, name: &str, table: &TableInfo, names_table: bool) {
        let value = |text: &str| toml::Value::from(text).to_string();
        let mut lines = vec![
            format!("[sources.{}]", value(name)),
            format!("database = {}", value(self.database)),
        ];
        if !table.schema.is_empty() {
            lines.push(format!("schema = {}", value(&table.schema)));
        }
        if names_table {
            lines.push(format!("table = {}", value(&table.name)));
        }
        self.entries.push(lines.join("\n") + "\n");
    }

    /// Writes all files or none, and returns them.
    pub(super) fn write(self) -> Result<Vec<PathBuf>> {
        let root = self.project.root();
        let mut changes = FileChanges::default();
        // The entries come first, so that a kill leaves no model without its source.
        if !self.entries.is_empty() {
            changes.append(&root.join(SETTINGS), &self.entries.join("\n"))?;
        }
        let mut written = Vec::new();
        for (name, sql) in &self.files {
            let file = text::free_file(root, name);
            changes.create(&root.join(&file), sql)?;
            written.push(file);
        }
        written.extend((!self.entries.is_empty()).then(|| SETTINGS.into()));
        changes.keep();
        Ok(written)
    }
}
