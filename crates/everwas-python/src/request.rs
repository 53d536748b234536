//! What Python asks for, as JSON, and the call of the library that answers it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use everwas::import::{ImportOptions, Tool};
use everwas::inspect::{DatabaseTables, Export};
use everwas::{ByteSize, Format, Project, Result, RunOptions, Time};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

/// A value that comes as the text which the command line takes for it.
#[derive(Clone, Copy)]
struct Text<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let parsed = String::deserialize(from)?.parse();
        parsed.map(Self).map_err(serde::de::Error::custom)
    }
}

type Key = Vec<Option<String>>;

#[derive(Deserialize)]
pub(crate) struct Request {
    folder: PathBuf,
    engine: Option<String>,
    warehouse: Option<PathBuf>,
    sources: BTreeMap<String, PathBuf>,
    options: Options,
    command: Command,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
struct Options {
    models: Vec<String>,
    execution_time: Option<Text<Time>>,
    memory_limit: Option<Text<ByteSize>>,
    jobs: Option<NonZeroUsize>,
    force: bool,
    allow_missing: bool,
    accept_stale: bool,
    verify: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    Open {},
    Init {},
    Run {},
    Plan {},
    Ls {},
    Check {},
    Compact {},
    Report {},
    Publish { to: String },
    Render { model: String },
    Log { model: String },
    Undo { model: String, run: Option<u64> },
    Redo { model: String, run: Option<u64> },
    Forget { model: String, key: Key },
    Restate(Restate),
    Track(Track),
    TrackDatabase(TrackDatabase),
    Import(Import),
    Rows { format: FormatName, of: Question },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Restate {
    model: String,
    from: Text<Time>,
    downstream: bool,
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Track {
    path: PathBuf,
    key: Vec<String>,
    name: Option<String>,
    encoding: Option<String>,
    except: Vec<String>,
    overwrite: Vec<String>,
    scope: Vec<String>,
    rename: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrackDatabase {
    database: String,
    schema: Option<String>,
    tables: Vec<String>,
    key: Vec<String>,
    name: Option<String>,
    except: Vec<String>,
    overwrite: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Import {
    model: String,
    tool: ToolName,
    source: String,
    repair: bool,
    rename: Vec<(String, String)>,
    drop: Vec<String>,
    valid_to_current: Option<Text<Time>>,
    to_time: Option<String>,
    last_run: Option<Text<Time>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ToolName {
    Dbt,
    Dlt,
    Databricks,
    Sqlmesh,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatName {
    Arrows,
    Csv,
    Json,
    Parquet,
    Xlsx,
}

/// The commands that give rows.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Question {
    Query {
        sql: String,
        dialect: String,
    },
    AsOf {
        model: String,
        time: Text<Time>,
        known_at: Option<Text<Time>>,
    },
    History {
        model: String,
        key: Key,
        known_at: Option<Text<Time>>,
    },
    Diff {
        model: String,
        from: Text<Time>,
        to: Text<Time>,
    },
}

/// Calls a builder's method if there is a value for it.
fn given<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}

fn parts(key: &Key) -> Vec<Option<&str>> {
    key.iter().map(Option::as_deref).collect()
}

impl Request {
    /// Writes any rows to `out`. Their result is the list of their warnings.
    pub(crate) fn answer(
        self,
        stop: Arc<AtomicBool>,
        out: &mut (dyn Write + Send),
    ) -> Result<Value> {
        if let Command::Init {} = self.command {
            Project::init(&self.folder)?;
        }
        let project = self.open()?.with_stop_flag(Arc::clone(&stop));
        let options = &self.options.build().stop_flag(stop);
        Ok(match self.command {
            Command::Open {} | Command::Init {} => Value::Null,
            Command::Run {} => json!(project.run(options)?),
            Command::Plan {} => json!(project.plan(options)?),
            Command::Ls {} => json!(project.ls(options)?),
            Command::Check {} => json!(project.check(options)?),
            Command::Compact {} => json!(project.compact(options)?),
            Command::Report {} => json!(project.report_with(options, out)?),
            Command::Publish { to } => json!(project.publish(&to, options, |_| {})?),
            Command::Render { model } => json!(project.render(&model, options)?),
            Command::Log { model } => json!(project.log(&model)?),
            Command::Undo { model, run } => json!(project.undo_with(&model, run, options)?),
            Command::Redo { model, run } => json!(project.redo_with(&model, run, options)?),
            Command::Forget { model, key } => {
                json!(project.forget_with(&model, &parts(&key), options)?)
            }
            Command::Restate(restate) => restate.answer(&project, options)?,
            Command::Track(track) => {
                let export = given(track.build(), self.engine.as_deref(), Export::engine);
                let export = given(export, self.warehouse, Export::warehouse);
                json!(Project::track(project.root(), &export, options, |_| {})?)
            }
            Command::TrackDatabase(track) => {
                json!(project.track_database(&track.build(), options, |_| {})?)
            }
            Command::Import(import) => {
                json!(project.import(&import.model.clone(), &import.build(), options)?)
            }
            Command::Rows { format, of } => json!(of.answer(&project, format, out)?),
        })
    }

    fn open(&self) -> Result<Project> {
        let mut project = Project::open(&self.folder)?;
        if let Some(engine) = &self.engine {
            project = project.with_engine(engine)?;
        }
        if let Some(place) = &self.warehouse {
            project = project.with_warehouse(place)?;
        }
        for (name, path) in &self.sources {
            project = project.with_source(name, path)?;
        }
        Ok(project)
    }
}

impl Options {
    fn build(&self) -> RunOptions {
        let options = RunOptions::default()
            .models(&self.models)
            .force(self.force)
            .allow_missing(self.allow_missing)
            .accept_stale(self.accept_stale)
            .verify(self.verify);
        let options = given(
            options,
            self.execution_time.map(|it| it.0),
            RunOptions::execution_time,
        );
        let options = given(
            options,
            self.memory_limit.map(|it| it.0),
            RunOptions::memory_limit,
        );
        given(options, self.jobs, RunOptions::jobs)
    }
}

impl Restate {
    fn answer(&self, project: &Project, options: &RunOptions) -> Result<Value> {
        let Self {
            model,
            from: Text(from),
            ..
        } = self;
        Ok(match (self.dry_run, self.downstream) {
            (true, downstream) => json!(project.plan_restate(model, *from, downstream, options)?),
            (false, true) => json!(project.restate_downstream(model, *from, options)?),
            (false, false) => json!(project.restate(model, *from, options)?),
        })
    }
}

impl Track {
    fn build(self) -> Export {
        let export = Export::new(self.path)
            .key(self.key)
            .except(self.except)
            .overwrite(self.overwrite)
            .scope(self.scope);
        let export = given(export, self.name, Export::name);
        let export = given(export, self.encoding, Export::encoding);
        (self.rename.into_iter()).fold(export, |export, (old, new)| export.rename(old, new))
    }
}

impl TrackDatabase {
    fn build(self) -> DatabaseTables {
        let tables = DatabaseTables::new(self.database)
            .tables(self.tables)
            .key(self.key)
            .except(self.except)
            .overwrite(self.overwrite);
        let tables = given(tables, self.schema, DatabaseTables::schema);
        given(tables, self.name, DatabaseTables::name)
    }
}

impl Import {
    fn build(self) -> ImportOptions {
        let tool = match self.tool {
            ToolName::Dbt => Tool::Dbt,
            ToolName::Dlt => Tool::Dlt,
            ToolName::Databricks => Tool::Databricks,
            ToolName::Sqlmesh => Tool::Sqlmesh,
        };
        let options = ImportOptions::new(tool, self.source).repair(self.repair);
        let options = given(
            options,
            self.valid_to_current.map(|it| it.0),
            ImportOptions::valid_to_current,
        );
        let options = given(
            options,
            self.last_run.map(|it| it.0),
            ImportOptions::last_run,
        );
        let options = given(options, self.to_time, ImportOptions::to_time);
        let options = self
            .drop
            .into_iter()
            .fold(options, ImportOptions::drop_column);
        (self.rename.into_iter()).fold(options, |options, (old, new)| options.rename(old, new))
    }
}

impl Question {
    fn answer(
        self,
        project: &Project,
        format: FormatName,
        out: impl Write + Send,
    ) -> Result<Vec<String>> {
        let format = match format {
            FormatName::Arrows => Format::Arrow,
            FormatName::Csv => Format::Csv,
            FormatName::Json => Format::Json,
            FormatName::Parquet => Format::Parquet,
            FormatName::Xlsx => Format::Xlsx,
        };
        match self {
            Self::Query { sql, dialect } => return project.query_in(&dialect, &sql, format, out),
            Self::AsOf {
                model,
                time,
                known_at,
            } => match known_at {
                Some(known) => project.as_of_known_at(&model, time.0, known.0, format, out)?,
                None => project.as_of(&model, time.0, format, out)?,
            },
            Self::History {
                model,
                key,
                known_at,
            } => {
                match known_at {
                    Some(known) => {
                        project.history_known_at(&model, &parts(&key), known.0, format, out)?
                    }
                    None => project.history(&model, &parts(&key), format, out)?,
                };
            }
            Self::Diff { model, from, to } => project.diff(&model, from.0, to.0, format, out)?,
        }
        Ok(Vec::new())
    }
}
