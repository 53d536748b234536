//! `everwas report`: one HTML page about a project's tables. Its data is JSON in the page, which a
//! script sets as text.

mod room;
mod timelines;
mod windows;

use std::collections::BTreeSet;
use std::io::Write;

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_table::{BatchRecord, Cause, DataFile, Revision, Table};
use serde::Serialize;
use serde_json::{Value, json};

use self::room::Room;
use super::schedule::model_span;
use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 13] = [
    include_str!("script/dom.js"),
    include_str!("script/text.js"),
    include_str!("script/axis.js"),
    include_str!("script/address.js"),
    include_str!("script/history.js"),
    include_str!("script/search.js"),
    include_str!("script/touched.js"),
    include_str!("script/steps.js"),
    include_str!("script/versions.js"),
    include_str!("script/timelines.js"),
    include_str!("script/cards.js"),
    include_str!("script/models.js"),
    include_str!("page.js"),
];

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
    pub fn report(&self, model: Option<&str>, out: impl Write) -> Result<Vec<String>> {
        self.report_with(&RunOptions::of(self).models(model), out)
    }

    /// [`report`](Self::report) about the models that `options` choose. The more they are, the fewer keys and
    /// runs the page has of each.
    pub fn report_with(&self, options: &RunOptions, mut out: impl Write) -> Result<Vec<String>> {
        self.require_embedded("report")?;
        self.require_models()?;
        let chosen = self.select(&options.models)?;
        let room = Room::of_each(
            chosen
                .iter()
                .filter(|it| it.definition.kind.has_table())
                .count(),
        );
        let chosen: BTreeSet<_> = chosen.iter().map(|it| &it.definition.name).collect();
        let mut warnings = Vec::new();
        let data = engine::with(self, options, &|_| {}, |engine| {
            let mut models = Vec::new();
            for model in self.in_order() {
                options.stop.check()?;
                let name = &model.definition.name;
                let reads: Vec<_> = model
                    .definition
                    .reads
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                let is_shown = chosen.contains(name);
                let mut entry = json!({
                    "name": name.to_string(),
                    "kind": model.kind_name(),
                    "reads": reads,
                    "shown": is_shown,
                });
                if is_shown {
                    let _model = model_span(model).entered();
                    match table(engine, model, room) {
                        Ok(table) => entry["table"] = table,
                        Err(error) if self.is_named(&options.models, model) => return Err(error),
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
            .replace("/* script */", &SCRIPTS.join("\n"))
            .replace("/* data */", &data);
        out.write_all(page.as_bytes())
            .map_err(|error| Error::storage("write the report", error))?;
        Ok(warnings)
    }
}

/// What the page says of a model's table. It is `null` if there is none.
fn table(engine: &Engine<'_>, model: &ProjectModel, mut room: Room) -> Result<Value> {
    if !engine.has_table(model.sound()?)? {
        return Ok(Value::Null);
    }
    let table = engine.described_table(model)?;
    let log = &table.state.log;
    let runs = room.newest(log.iter().map(without_zeros));
    let earlier_runs = log.len() - runs.len();
    let first_run = log.get(earlier_runs).map_or(u64::MAX, |entry| entry.run);

    let records = &table.state.contents.batches;
    let has_batches = model.definition.ingest_column.is_some();
    let batches = has_batches.then(|| room.newest(records.iter().map(batch)));
    let earlier_batches = batches
        .as_ref()
        .map_or(0, |kept| records.len() - kept.len());
    let first_batch = records
        .keys()
        .nth(earlier_batches)
        .copied()
        .unwrap_or(Time::MAX);

    let kind = &model.definition.kind;
    let history = kind
        .history()
        .map(|_| timelines::of(engine, model, &table, room));
    let windows = kind.window_rules();
    let windows = windows.map(|rules| windows::of(engine, model, &table, rules, first_batch, room));
    Ok(json!({
        "rows": table.files.iter().map(DataFile::live_rows).sum::<u64>(),
        "runs": runs,
        "earlier_runs": earlier_runs,
        "repairs": repairs(&table, first_run),
        "batches": batches,
        "earlier_batches": earlier_batches,
        "windows": windows.transpose()?,
        "history": history.transpose()?,
    }))
}

/// A record without the counts that are zero, as most are.
fn without_zeros(record: &impl Serialize) -> Value {
    let mut record = json!(record);
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|name, value| name == "version" || value != 0);
    }
    record
}

fn batch((time, record): (&Time, &BatchRecord)) -> Value {
    json!({
        "time": time,
        "rows": record.applied.rows,
        "counts": without_zeros(&record.counts),
        "files": record.file_names().collect::<Vec<_>>(),
    })
}

/// The entries of the log that have changed the table's past, from `first_run` on.
fn repairs(table: &Table, first_run: u64) -> Vec<Value> {
    let repairs = table.state.revisions.iter();
    let entry = |it: &Revision| {
        let from = it.from.filter(|from| *from > Time::EPOCH);
        let changed = it.from.is_some() || !it.overwritten.is_empty();
        json!({"run": it.run, "cause": it.cause, "from": from, "changed": changed})
    };
    repairs
        .filter(|it| it.cause != Cause::News && it.run >= first_run)
        .map(entry)
        .collect()
}
