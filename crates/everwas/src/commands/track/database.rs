//! `everwas track --database`: a history for each table of a schema.

use std::collections::BTreeSet;
use std::path::PathBuf;

use everwas_core::error::{Error, Result};
use everwas_database::TableInfo;
use everwas_rules::names::{self, TableName};
use everwas_rules::renames::Renames;
use everwas_source::SourceSettings;
use everwas_sql::Catalog;

use super::roles::Roles;
use super::undo::FileChanges;
use super::{Tracked, current, text};
use crate::engine;
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::Progress;
use crate::words::listed;

const SETTINGS: &str = "everwas.toml";

/// The tables of a database to [track](Project::track_database).
#[derive(Clone, Debug)]
#[must_use]
pub struct DatabaseTables {
    database: String,
    schema: Option<String>,
    tables: Vec<String>,
    key: Vec<String>,
    name: Option<String>,
    roles: Roles,
}

fn texts(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl DatabaseTables {
    /// Every table of one of the `[databases]` of `everwas.toml`.
    pub fn new(database: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            schema: None,
            tables: Vec::new(),
            key: Vec::new(),
            name: None,
            roles: Roles::default(),
        }
    }

    /// Their schema, rather than the one that the project reads already, or else the database's default.
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// Only these tables or views.
    pub fn tables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tables = texts(names);
        self
    }

    /// The columns that identify a row of the named [`tables`](Self::tables), rather than a primary key.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = texts(columns);
        self
    }

    /// The model's name for a single table, rather than `history.` and the table's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Columns that are stored, but open no version when they change, in the tables that have them.
    pub fn except(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.except = texts(columns);
        self
    }

    /// Columns whose new values the open version takes in place, in the tables that have them.
    pub fn overwrite(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.roles.overwrite = texts(columns);
        self
    }
}

impl Project {
    /// Writes a model that tracks all columns and deletes of each table that has a primary key, and runs
    /// them. A table that has a model already is only run.
    ///
    /// A model whose run fails stays, and its error is in the report. Call [`Project::open`] again to see the
    /// new models.
    pub fn track_database(
        &self,
        tables: &DatabaseTables,
        options: &RunOptions,
        progress: impl Fn(Progress<'_>) + Sync,
    ) -> Result<Tracked> {
        self.require_embedded("track --database")?;
        let (database, all) = engine::with(self, options, &|_| {}, |engine| {
            let databases = &engine.session.databases;
            let database = databases.name(&tables.database)?;
            let mut patterns = self.patterns().filter(|(_, it)| reads(it, database));
            let read = patterns.next().and_then(|(_, it)| it.schema.as_deref());
            let all = databases.describe(database, tables.schema.as_deref().or(read))?;
            Ok((database.to_owned(), all))
        })?;

        let mut writer = Writer {
            project: self,
            database: &database,
            asked: tables,
            all: &all,
            pattern: None,
            taken: BTreeSet::new(),
            entries: Vec::new(),
            files: Vec::new(),
        };
        let mut models = Vec::new();
        let mut without_key = Vec::new();
        let chosen = choose(tables, &all, &database)?;
        for table in &chosen {
            match writer.model_of(table)? {
                Some(model) => models.push(model.to_string()),
                None => without_key.push(table.name.clone()),
            }
        }
        if models.is_empty() || (!without_key.is_empty() && !tables.tables.is_empty()) {
            let quoted = without_key.iter().map(|name| format!("`{name}`"));
            return Err(
                Error::input(format!("there is no primary key in {}", listed(quoted))).with_hint(
                    "name one table, and the columns that identify its rows with `--key`",
                ),
            );
        }

        let written = writer.write()?;
        let options = options.clone().models(models);
        Ok(Tracked {
            written,
            without_key,
            run: self.reopen()?.run_with_progress(&options, progress)?,
        })
    }
}

fn reads(settings: &SourceSettings, database: &str) -> bool {
    let own = settings.database.as_deref();
    own.is_some_and(|it| names::same(it, database))
}

/// The tables that were asked for.
fn choose<'a>(
    asked: &DatabaseTables,
    all: &'a [TableInfo],
    database: &str,
) -> Result<Vec<&'a TableInfo>> {
    let place = match &asked.schema {
        Some(schema) => format!("the schema `{schema}` of the database `{database}`"),
        None => format!("the database `{database}`"),
    };
    if asked.tables.is_empty() && !asked.key.is_empty() {
        return Err(Error::project("a key was given, but no table").with_hint("name the table"));
    }
    if asked.name.is_some() && asked.tables.len() != 1 {
        return Err(Error::project("a model's name is for one table").with_hint("name just that"));
    }
    let find = |name: &String| {
        TableInfo::among(all, name)?.ok_or_else(|| {
            let known = names::suggestion(name, "tables", all.iter().map(|it| it.name.as_str()));
            Error::input(format!("{place} has no table `{name}`"))
                .with_hint(format!("name any other schema with `--schema`; {known}"))
        })
    };
    let mut chosen = asked.tables.iter().map(find).collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        chosen.extend(all.iter().filter(|it| it.is_table));
    }
    // A table whose name is plain as it is has the first claim to that name.
    chosen.sort_by_key(|it| (text::plain_name(&it.name, "") != it.name, &it.name));
    chosen.dedup_by_key(|it| &it.name);
    if chosen.is_empty() {
        return Err(Error::input(format!("{place} has no tables"))
            .with_hint("name their schema with `--schema`"));
    }

    let columns: Vec<_> = chosen.iter().flat_map(|it| it.columns.clone()).collect();
    let roles = asked.roles.spelt(&Renames::default(), &columns);
    roles
        .columns()
        .try_for_each(|name| require(name, &columns, "the tables have"))?;
    Ok(chosen)
}

fn require(name: &str, columns: &[String], owner: &str) -> Result<()> {
    if columns.iter().any(|it| names::same(it, name)) {
        return Ok(());
    }
    let hint = names::suggestion(name, "columns", columns.iter().map(String::as_str));
    Err(Error::project(format!("{owner} no column `{name}`")).with_hint(hint))
}

/// Gathers the new models, and the sources that they need.
struct Writer<'a> {
    project: &'a Project,
    database: &'a str,
    asked: &'a DatabaseTables,
    /// All tables of the schema.
    all: &'a [TableInfo],
    /// What comes before the `.*` of the source for them all, once a model needs that.
    pattern: Option<String>,
    /// The names of the new models and sources.
    taken: BTreeSet<TableName>,
    /// What `everwas.toml` gains.
    entries: Vec<String>,
    files: Vec<(TableName, String)>,
}

impl Writer<'_> {
    /// The model that tracks a table, old or new. `None` if the table has no key.
    fn model_of(&mut self, table: &TableInfo) -> Result<Option<TableName>> {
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

        for model in self.project.models() {
            let definition = &model.definition;
            let is_it = given.as_ref().is_none_or(|name| *name == definition.name)
                && definition.reads.len() == 1
                && definition
                    .reads
                    .iter()
                    .all(|it| self.is_source_of(it, table));
            if let Some(history) = definition.kind.history().filter(|_| is_it) {
                super::check_key(model, history, &asked.key, &Renames::default())?;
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

        let name = match given {
            Some(name) if self.is_free(&name) => name,
            Some(name) => {
                return Err(
                    Error::project(format!("`{name}` is a model or a source already"))
                        .with_hint("choose another name with `--name`"),
                );
            }
            None => self.free_name("history", table)?,
        };
        self.taken.insert(name.clone());
        let source = self.source_of(table);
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
            None => self.asked.schema.is_none(),
        };
        reads(settings, self.database) && is_same
    }

    /// Whether the project reads `table` under this name. A source that was given a `query` to mend some
    /// values still counts.
    fn is_source_of(&self, name: &TableName, table: &TableInfo) -> bool {
        let Some(settings) = self.project.source_settings(name) else {
            return false;
        };
        let own = settings.table.as_ref().or(name.parts().last());
        let found = own.and_then(|own| TableInfo::among(self.all, own).ok()?);
        let is_query = settings.query.is_some() && reads(settings, self.database);
        (is_query || self.is_in_schema(settings, table))
            && self.project.model(name).is_none()
            && found.is_some_and(|it| it.name == table.name)
    }

    fn is_free(&self, name: &TableName) -> bool {
        !self.taken.contains(name)
            && self.project.model(name).is_none()
            && self.project.sources().all(|(known, _)| known != *name)
    }

    /// A name in `schema` for what is made of a table. It is plain, whatever the table's has in it.
    fn free_name(&self, schema: &str, table: &TableInfo) -> Result<TableName> {
        let plain = text::plain_name(&table.name, "table_");
        let name = TableName::new([schema, &plain]);
        // Its file may be a history of this table that has a mistake.
        if let Some(mistake) = self.project.model(&name).and_then(|it| it.mistake.clone()) {
            return Err(mistake);
        }
        let stem = if self.is_free(&name) || self.project.model(&name).is_none() {
            plain
        } else {
            let above = if self.asked.schema.is_some() {
                &table.schema
            } else {
                self.database
            };
            text::plain_name(&format!("{above} {}", table.name), "table_")
        };
        let name = |last: &str| TableName::new([schema, last]);
        Ok(name(&text::free_name(&stem, |last| {
            self.is_free(&name(last))
        })))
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
    fn write(self) -> Result<Vec<PathBuf>> {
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
