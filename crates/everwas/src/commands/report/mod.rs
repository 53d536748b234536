//! `everwas report`: one HTML page about a project's tables. Its data is JSON in the page, which a
//! script sets as text.

mod timelines;
mod windows;

use std::io::Write;

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use everwas_table::{Cause, DataFile, Revision, Table};
use serde_json::{Value, json};

use super::models::model_span;
use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

impl Project {
    /// Writes one HTML page about a model, or about all of them. The page needs no network, and it
    /// holds rows.
    ///
    /// Without `model`, a model that cannot be read is noted on the page and in the warnings that
    /// are returned.
    ///
    /// ```
    /// # use everwas::{Project, RunOptions};
    /// # let folder = tempfile::tempdir()?;
    /// let project = Project::init(folder.path())?;
    /// project.run(&RunOptions::default())?;
    /// let page = std::fs::File::create(folder.path().join("report.html"))?;
    /// let warnings = project.report(None, page)?;
    /// assert!(warnings.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn report(&self, model: Option<&str>, mut out: impl Write) -> Result<Vec<String>> {
        self.require_embedded("report")?;
        self.require_models()?;
        let only = model
            .map(|name| self.find_model(name))
            .transpose()?
            .map(|model| &model.definition.name);
        let mut warnings = Vec::new();
        let data = engine::with(self, &RunOptions::default(), &|_| {}, |engine| {
            let mut models = Vec::new();
            for model in self.in_order(&[])? {
                let name = &model.definition.name;
                let kind = model
                    .sound()
                    .map_or("", |model| model.definition.kind_name.as_str());
                let reads: Vec<_> = model
                    .definition
                    .reads
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                let is_shown = only.is_none_or(|only| only == name);
                let mut entry = json!({
                    "name": name.to_string(),
                    "kind": kind,
                    "reads": reads,
                    "shown": is_shown,
                });
                if is_shown {
                    let _model = model_span(model).entered();
                    match table(engine, model) {
                        Ok(table) => entry["table"] = table,
                        Err(error) if only.is_some() => return Err(error),
                        Err(error) => {
                            warnings.push(format!("{name}: {error}"));
                            entry["problem"] = error.to_string().into();
                        }
                    }
                }
                models.push(entry);
            }
            let project = self
                .root()
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            Ok(json!({
                "project": project,
                "made": engine.now,
                "version": env!("CARGO_PKG_VERSION"),
                "models": models,
            }))
        })?;
        // With no `<` in it, nothing in the data can end its element. It goes in last, so it is
        // never searched.
        let data = data.to_string().replace('<', r"\u003c");
        let page = PAGE
            .replace("/* style */", STYLE)
            .replace("/* script */", SCRIPT)
            .replace("/* data */", &data);
        out.write_all(page.as_bytes())
            .map_err(|error| Error::storage("write the report", error))?;
        Ok(warnings)
    }
}

/// What the page says of a model's table. It is `null` if there is none.
fn table(engine: &Engine<'_>, model: &ProjectModel) -> Result<Value> {
    if !engine.has_table(model.sound()?)? {
        return Ok(Value::Null);
    }
    let table = engine.described_table(model)?;
    let history = model
        .definition
        .kind
        .history()
        .map(|_| timelines::of(engine, model, &table))
        .transpose()?;
    let rules = model.definition.kind.window_rules();
    let windows = rules
        .map(|rules| windows::of(engine, model, &table, rules))
        .transpose()?;
    Ok(json!({
        "rows": table.files.iter().map(DataFile::live_rows).sum::<u64>(),
        "runs": table.state.log,
        "repairs": repairs(&table),
        "batches": model.definition.ingest_column.as_ref().map(|_| batches(&table)),
        "windows": windows,
        "history": history,
    }))
}

fn batches(table: &Table) -> Vec<Value> {
    let entry = |(time, record): (&Time, &everwas_table::BatchRecord)| {
        json!({
            "time": time,
            "rows": record.applied.rows,
            "counts": record.counts,
            "files": record.file_names().collect::<Vec<_>>(),
        })
    };
    table.state.contents.batches.iter().map(entry).collect()
}

/// The entries of the log that have changed the table's past.
fn repairs(table: &Table) -> Vec<Value> {
    let repairs = table.state.revisions.iter();
    let entry = |it: &Revision| {
        let from = it.from.filter(|from| *from > Time::EPOCH);
        json!({"run": it.run, "cause": it.cause, "from": from, "changed": it.from.is_some() || !it.overwritten.is_empty()})
    };
    repairs
        .filter(|it| it.cause != Cause::News)
        .map(entry)
        .collect()
}
