//! `everwas track --database`: a history for each table of a schema.

mod tables;
mod writer;

use std::path::PathBuf;

use everwas_core::error::{Error, Result};
use everwas_database::TableInfo;
use everwas_rules::names;
use everwas_rules::renames::Renames;

pub use self::tables::DatabaseTables;
use self::writer::{Writer, reads, require};
use super::{Tracked, text};
use crate::engine::{self, Engine};
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::Progress;
use crate::words::{listed, shell_word};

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
        let (models, written, without_key) = engine::with(self, options, &|_| {}, |engine| {
            self.write_models(engine, tables)
        })?;
        let options = options.clone().models(models);
        Ok(Tracked {
            written,
            without_key,
            run: self.reopen()?.run_with_progress(&options, progress)?,
        })
    }

    /// Returns the models of the tables, the files that it has written, and the tables that have no key.
    fn write_models(
        &self,
        engine: &Engine<'_>,
        tables: &DatabaseTables,
    ) -> Result<(Vec<String>, Vec<PathBuf>, Vec<String>)> {
        let databases = &engine.session.databases;
        let database = databases.name(&tables.database)?;
        let mut patterns = self.patterns().filter(|(_, it)| reads(it, database));
        let read = patterns.next().and_then(|(_, it)| it.schema.as_deref());
        let all = databases.describe(database, tables.schema.as_deref().or(read))?;
        let in_default = databases.tables(database, None)?;

        let mut writer = Writer::new(engine, database, tables, &all, &in_default);
        let mut models = Vec::new();
        let mut without_key = Vec::new();
        let chosen = choose(tables, &all, database)?;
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

        Ok((models, writer.write()?, without_key))
    }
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
            let hint = match name.split_once('.') {
                Some((schema, table)) => {
                    format!(
                        "write it as `--schema {} {}`",
                        shell_word(schema),
                        shell_word(table)
                    )
                }
                None => format!("name any other schema with `--schema`; {known}"),
            };
            Error::input(format!("{place} has no table `{name}`")).with_hint(hint)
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
        let mut hint = "name their schema with `--schema`".to_owned();
        if !all.is_empty() {
            let views = listed(all.iter().map(|it| format!("`{}`", it.name)));
            hint = format!("name one of its views, with `--key`: {views}");
        }
        return Err(Error::input(format!("{place} has no tables")).with_hint(hint));
    }

    let columns: Vec<_> = chosen.iter().flat_map(|it| it.columns.clone()).collect();
    let roles = asked.roles.spelt(&Renames::default(), &columns);
    roles
        .columns()
        .try_for_each(|name| require(name, &columns, "the tables have"))?;
    Ok(chosen)
}
