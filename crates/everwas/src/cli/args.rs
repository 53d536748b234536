//! The command line.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use everwas::import::{ImportOptions, Tool};
use everwas::windows::TimeZone;
use everwas::{ByteSize, Project, Time};

use super::flags::RunFlags;
use super::output::Output;
use super::turn::Turn;

const START: &str = "Start with your own export:
  everwas track prices.csv --key sku
  everwas report -o report.html

Or with an example:
  everwas init demo
  everwas run -p demo
  everwas history -p demo shop.menu 1";

fn examples(lines: &[&str]) -> String {
    let title = if lines.len() == 1 {
        "Example:"
    } else {
        "Examples:"
    };
    let mut text = title.to_owned();
    for line in lines {
        text += "\n  everwas ";
        text += line;
    }
    text
}

/// Keeps the history of changing tables in Delta Lake.
#[derive(Parser)]
#[command(name = "everwas", version, max_term_width = 110)]
#[command(after_help = START)]
pub(super) struct Cli {
    /// The project's folder
    #[arg(
        short,
        long,
        global = true,
        value_name = "DIR",
        default_value = ".",
        display_order = 100
    )]
    pub project: PathBuf,
    /// A Spark Connect URL such as sc://host:15002, or embedded [default: EVERWAS_ENGINE, else
    /// everwas.toml]
    #[arg(long, global = true, value_name = "URL", display_order = 101)]
    #[allow(clippy::doc_markdown, reason = "this is help text")]
    pub engine: Option<String>,
    /// The folder or URL of the tables [default: everwas.toml, else warehouse in the project]
    #[arg(long, global = true, value_name = "DIR|URL", display_order = 102)]
    warehouse: Option<PathBuf>,
    /// Print each step's time, and why a run starts again
    #[arg(short, long, global = true, display_order = 103)]
    pub verbose: bool,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// A path on the command line is from the working folder, and the library's are from the project's.
    pub(super) fn warehouse(&self) -> Option<PathBuf> {
        let place = self.warehouse.clone()?;
        if place.to_string_lossy().contains("://") {
            return Some(place);
        }
        Some(std::path::absolute(&place).unwrap_or(place))
    }

    pub(super) fn open_project(&self) -> everwas::Result<Project> {
        let mut project = Project::open(&self.project)?;
        if let Some(place) = self.warehouse() {
            project = project.with_warehouse(place)?;
        }
        match &self.engine {
            Some(engine) => project.with_engine(engine),
            None => Ok(project),
        }
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a small project that runs as it is
    #[command(after_help = examples(&["init demo"]))]
    Init {
        /// The folder to write it into [default: the project's folder]
        dir: Option<PathBuf>,
    },
    /// Write a model that keeps the history of an export, or one for each table of a database, and run it
    #[command(after_help = examples(&[
        "track prices.csv --key sku",
        "track exports/ --key region,id --name shop.prices",
        "track prices.csv",
        "track --database crm --schema sales",
    ]))]
    Track(Track),
    /// Bring the models' tables up to date, and say what changed
    #[command(after_help = examples(&[
        "run",
        "run 'shop.*' +mart.sales -j 4",
        "run shop.menu --execution-time '2024-03-01 06:00' --json",
    ]))]
    Run {
        /// The models to run; a.* is a schema, +a.b adds what a.b reads, and a.b+ what reads it [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        /// Keep the rows of a stale model as they are, and stop saying that it is stale
        #[arg(long)]
        accept_stale: bool,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Say what a run would change, with sample rows, and write nothing
    #[command(after_help = examples(&["plan", "plan shop.menu --json"]))]
    Plan {
        /// The models to plan [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// List the models, with their kinds, parents and last runs, and whether they are stale
    #[command(after_help = examples(&["ls", "ls shop.menu+ --json"]))]
    Ls {
        /// The models to list [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
    /// Make tables of a database equal to the models, sending only what has changed
    #[command(after_help = examples(&["publish --to bi", "publish 'history.*' --to bi --json"]))]
    Publish(Publish),
    /// Print the Spark SQL with which a run would apply a batch of a model
    #[command(after_help = examples(&["render shop.menu"]))]
    Render {
        /// The model's name
        model: String,
        /// The time to take for now, and for the batch [default: the clock]
        #[arg(long, value_name = "TIME")]
        execution_time: Option<Time>,
    },
    /// Run a query over the models and sources
    #[command(after_help = examples(&[
        "query \"SELECT * FROM shop.menu WHERE valid_to IS NULL\" --format csv",
        "query \"SELECT * FROM as_of('shop.menu', '2024-03-01')\" -o menu.parquet",
    ]))]
    Query {
        /// One SELECT statement
        sql: String,
        /// Its dialect: datafusion, duckdb, spark or databricks
        #[arg(long, value_name = "NAME", default_value = "datafusion")]
        dialect: String,
        #[command(flatten)]
        output: Output,
    },
    /// Show the versions that held at a time
    #[command(after_help = examples(&[
        "as-of shop.menu 2024-03-01",
        "as-of shop.menu '2024-03-01 06:30' -o menu.csv",
        "as-of shop.menu 2024-03-01 --known-at 2024-03-05",
    ]))]
    AsOf(AsOf),
    /// Show one key's versions, oldest first
    #[command(after_help = examples(&[
        "history shop.menu 1",
        "history shop.stock Lisbon 1042 --format json",
    ]))]
    History(History),
    /// Show which keys were added, changed and removed between two times
    #[command(after_help = examples(&["diff shop.menu 2024-03-01 2024-04-01"]))]
    Diff {
        /// The name of a history
        model: String,
        /// The time to compare from
        from: Time,
        /// The time to compare to
        to: Time,
        #[command(flatten)]
        output: Output,
    },
    /// Write one HTML page with the models, their changes and each key's timeline
    #[command(after_help = examples(&["report -o report.html", "report shop.menu -o menu.html"]))]
    Report {
        /// The models to report on [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        /// The file to write, or - for stdout
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// List a model's runs and repairs, with their counts
    #[command(after_help = examples(&["log shop.menu"]))]
    Log {
        /// The model's name
        model: String,
        #[command(flatten)]
        output: Output,
    },
    /// Keep what came before a time, and do the rest again from the source
    #[command(after_help = examples(&[
        "restate shop.menu --from 2024-03-02",
        "restate shop.menu --from 2024-03-02 --downstream --dry-run",
    ]))]
    Restate(Restate),
    /// Put a model's table back to before its last run
    #[command(after_help = examples(&["undo shop.menu", "undo shop.menu --run 12"]))]
    Undo(Turn),
    /// Bring back the run that the last undo took back, if no run has followed
    #[command(after_help = examples(&["redo shop.menu", "redo shop.menu --run 12"]))]
    Redo(Turn),
    /// Erase a key from every file of a model's table, and keep it out of later runs
    #[command(after_help = examples(&["forget crm.customers 1042 --yes"]))]
    Forget {
        #[command(flatten)]
        key: Key,
        /// Confirm: this also erases the table's older Delta versions, and cannot be undone
        #[arg(long)]
        yes: bool,
        /// Keep the key out even if no file of the table holds it
        #[arg(long)]
        force: bool,
        /// The time to take for now, in UTC unless it has an offset [default: the clock]
        #[arg(long, value_name = "TIME")]
        execution_time: Option<Time>,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Adopt a history that dbt, dlt, Databricks or SQLMesh kept
    #[command(after_help = examples(&["import crm.customers --from dbt snapshots.customers"]))]
    Import(Import),
    /// Read every file of the models' tables, and test that no versions overlap and no key is
    /// doubled
    #[command(after_help = examples(&["check", "check shop.menu --json"]))]
    Check(Tables),
    /// Merge small files, and delete those past retention; the rows stay the same
    #[command(after_help = examples(&["compact", "compact shop.menu"]))]
    Compact(Tables),
    /// Say which range to load from each batch that delivers the last few days again
    #[command(after_help = examples(&["windows ranges.csv --period-days 7"]))]
    Windows(Windows),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples(&[
        "completions bash > ~/.local/share/bash-completion/completions/everwas",
        "completions fish > ~/.config/fish/completions/everwas.fish",
    ]))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub(super) struct AsOf {
    /// The name of a history
    pub model: String,
    /// A date, or a date and a time, in UTC unless it has an offset
    pub time: Time,
    /// Answer from the history as it stood at this time, before later runs and repairs
    #[arg(long, value_name = "TIME")]
    pub known_at: Option<Time>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(super) struct History {
    #[command(flatten)]
    pub key: Key,
    /// Answer from the history as it stood at this time, before later runs and repairs
    #[arg(long, value_name = "TIME")]
    pub known_at: Option<Time>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(super) struct Restate {
    /// The model's name
    pub model: String,
    /// The time of the first batch, event or run to do again
    #[arg(long, value_name = "TIME")]
    pub from: Time,
    /// Go on even if the source has lost some of those batches or events
    #[arg(long)]
    pub allow_missing: bool,
    /// Then restate the models that this leaves stale, and run the others that read it
    #[arg(long)]
    pub downstream: bool,
    /// Only say what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub flags: RunFlags,
}

#[derive(Args)]
pub(super) struct Tables {
    /// The models [default: all that have a table]
    #[arg(value_name = "MODEL")]
    pub models: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct Publish {
    /// The models to publish [default: all that have a table]
    #[arg(value_name = "MODEL")]
    pub models: Vec<String>,
    /// One of the databases of everwas.toml
    #[arg(long, value_name = "NAME")]
    pub to: String,
    /// Read the database's rows and compare them, to mend what other programs have changed there
    #[arg(long)]
    pub verify: bool,
    /// Replace the rows of a table that was published from another project or warehouse
    #[arg(long)]
    pub force: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct Track {
    /// A file that each export replaces, or a folder of exports with dates in their names; with
    /// --database, the tables [default: all]
    #[arg(value_name = "FILE|FOLDER|TABLE", required_unless_present = "database")]
    pub what: Vec<PathBuf>,
    /// Track the tables of this one of the databases of everwas.toml, by their primary keys
    #[arg(long, value_name = "NAME", conflicts_with_all = ["scope", "encoding", "rename"])]
    pub database: Option<String>,
    /// The schema of those tables [default: the one that the project reads, else the database's]
    #[arg(long, value_name = "NAME", requires = "database")]
    pub schema: Option<String>,
    /// The columns that identify a row; leave it out to see which are unique
    #[arg(long, value_name = "COL[,COL]")]
    pub key: Vec<String>,
    /// Columns that are stored, but open no version when they change
    #[arg(long, value_name = "COL[,COL]")]
    pub except: Vec<String>,
    /// Columns whose new values replace the old in the open version (Type 1)
    #[arg(long, value_name = "COL[,COL]")]
    pub overwrite: Vec<String>,
    /// Columns that say which part of the table an export is of, such as its store
    #[arg(long, value_name = "COL[,COL]")]
    pub scope: Vec<String>,
    /// The model's name [default: history. and the name of the export]
    #[arg(long, value_name = "SCHEMA.TABLE")]
    pub name: Option<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<String>,
    /// A column that has another name in later exports; repeat it for each
    #[arg(long, value_name = "OLD=NEW", value_parser = rename)]
    pub rename: Vec<(String, String)>,
    #[command(flatten)]
    pub flags: RunFlags,
}

fn rename(text: &str) -> Result<(String, String), &'static str> {
    match text
        .split_once('=')
        .map(|(old, new)| (old.trim(), new.trim()))
    {
        Some((old, new)) if !old.is_empty() && !new.is_empty() => Ok((old.into(), new.into())),
        _ => Err("write the old and the new name with `=` between them"),
    }
}

#[derive(Args)]
pub(super) struct Key {
    /// The model's name
    pub model: String,
    /// One value for each part of the unique_key; \N is NULL
    #[arg(value_name = "KEYPART", required = true, allow_negative_numbers = true)]
    #[allow(clippy::doc_markdown, reason = "this is help text")]
    parts: Vec<String>,
}

impl Key {
    pub(super) fn parts(&self) -> Vec<Option<&str>> {
        self.parts
            .iter()
            .map(|part| Some(part.as_str()).filter(|part| *part != r"\N"))
            .collect()
    }
}

#[derive(Args)]
pub(super) struct Windows {
    /// A CSV or JSON file with one record for each batch
    pub file: PathBuf,
    /// How many days before its ingest time a batch starts
    #[arg(long, value_name = "N")]
    pub period_days: u32,
    /// The column with each batch's ingest time
    #[arg(long, value_name = "NAME", default_value = "ingest_timestamp")]
    pub ingest_column: String,
    /// The column with the time of its earliest row
    #[arg(long, value_name = "NAME", default_value = "min_date")]
    pub min_column: String,
    /// The column with the time of its latest row
    #[arg(long, value_name = "NAME", default_value = "max_date")]
    pub max_column: String,
    /// Take the oldest batch first, rather than the newest
    #[arg(long)]
    pub oldest_first: bool,
    /// How many units before one window's start the next window ends
    #[arg(long, value_name = "N", default_value = "1")]
    pub adjustment_value: u32,
    /// The unit of that step
    #[arg(long, value_enum, value_name = "UNIT", default_value = "days")]
    pub adjustment_unit: Unit,
    /// Whether starts are cut to the day
    #[arg(long, value_enum, default_value = "date")]
    pub watermark: WatermarkName,
    /// Whose day an ingest time is cut to, such as Asia/Tokyo
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    pub time_zone: TimeZone,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Unit {
    Weeks,
    Days,
    Hours,
    Minutes,
    Seconds,
    Milliseconds,
    Microseconds,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum WatermarkName {
    Date,
    Timestamp,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  everwas import shop.menu --from dbt \
                        exports/menu_snapshot.parquet\n  everwas import shop.menu --from \
                        databricks old.menu --to-time 'to_timestamp_millis(value)'")]
pub(super) struct Import {
    /// The history model that is to carry it on
    pub model: String,
    /// The tool that wrote it
    #[arg(long, value_enum, value_name = "TOOL")]
    from: ToolName,
    /// The old table: the name of a source or a view, or a path
    source: String,
    /// Mend overlaps and doubled, inverted and empty rows, and list each change
    #[arg(long)]
    repair: bool,
    /// Read a column under the query's name for it, or the tool's usual one
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// Leave a column out
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
    /// The end that open rows have, unless it is NULL or in the year 2099 or later
    #[arg(long, value_name = "TIME")]
    valid_to_current: Option<Time>,
    /// SQL that makes a time of a start or an end, which it calls `value`
    #[arg(long, value_name = "EXPR")]
    to_time: Option<String>,
    /// When the old tool last read its source [default: the history's last change]
    #[arg(long, value_name = "TIME")]
    last_run: Option<Time>,
    /// The time to take for now, in UTC unless it has an offset [default: the clock]
    #[arg(long, value_name = "TIME")]
    pub execution_time: Option<Time>,
    /// Spill to disk beyond about this much memory, such as 2GB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ToolName {
    Dbt,
    Dlt,
    Databricks,
    Sqlmesh,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let names = text
        .rsplit_once('=')
        .filter(|(old, new)| !old.is_empty() && !new.is_empty());
    names
        .map(|(old, new)| (old.to_owned(), new.to_owned()))
        .ok_or("write it as `started=dbt_valid_from`")
}

impl Import {
    pub(super) fn options(&self) -> ImportOptions {
        let tool = match self.from {
            ToolName::Dbt => Tool::Dbt,
            ToolName::Dlt => Tool::Dlt,
            ToolName::Databricks => Tool::Databricks,
            ToolName::Sqlmesh => Tool::Sqlmesh,
        };
        // A path that the shell completed is from the working folder, and the library's are from
        // the project's.
        let here = std::path::absolute(&self.source)
            .ok()
            .filter(|path| path.exists());
        let source = here
            .as_deref()
            .and_then(Path::to_str)
            .unwrap_or(&self.source);
        let mut options = ImportOptions::new(tool, source).repair(self.repair);
        for (old, new) in &self.rename {
            options = options.rename(old, new);
        }
        for column in &self.drop {
            options = options.drop_column(column);
        }
        if let Some(end) = self.valid_to_current {
            options = options.valid_to_current(end);
        }
        if let Some(sql) = &self.to_time {
            options = options.to_time(sql);
        }
        if let Some(time) = self.last_run {
            options = options.last_run(time);
        }
        options
    }
}
