//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use everwas::{ByteSize, Format, RunOptions, Time};

/// Keeps the history of changing tables in Delta Lake.
#[derive(Parser)]
#[command(name = "everwas", version, max_term_width = 110)]
#[command(
    after_help = "Start with:\n  everwas init demo\n  everwas run -p demo\n  everwas query -p demo \"SELECT * FROM shop.menu\""
)]
pub(super) struct Cli {
    /// The project's folder
    #[arg(short, long, global = true, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a small project that runs as it is
    Init {
        /// The folder to write it into [default: the project's folder]
        dir: Option<PathBuf>,
    },
    /// Bring the models' tables up to date, and say what changed
    #[command(
        after_help = "Examples:\n  everwas run\n  everwas run shop.menu --execution-time '2024-03-01 06:00' --json"
    )]
    Run {
        /// The models to run [default: all]
        #[arg(value_name = "MODEL")]
        models: Vec<String>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Run a query over the models and sources
    #[command(after_help = "Example:\n  everwas query \"SELECT * FROM shop.menu WHERE valid_to IS NULL\" --format csv")]
    Query {
        /// One SELECT statement
        sql: String,
        #[command(flatten)]
        output: Output,
    },
    /// List a model's runs and repairs, with their counts
    Log {
        /// The model's name
        model: String,
        #[command(flatten)]
        output: Output,
    },
    /// Keep what came before a time, and do the rest again from the source
    #[command(after_help = "Example:\n  everwas restate shop.menu --from 2024-03-02")]
    Restate {
        /// The model's name
        model: String,
        /// The time of the first batch, or run, to do again
        #[arg(long, value_name = "TIME")]
        from: Time,
        /// Go on even if the source has lost some of those batches
        #[arg(long)]
        allow_missing: bool,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Put a model's table back to before its last run
    Undo {
        /// The model's name
        model: String,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Erase a key from every file of a model's table, and keep it out of later runs
    #[command(after_help = "Example:\n  everwas forget crm.customers 1042 --yes")]
    Forget {
        /// The model's name
        model: String,
        /// One value for each part of the unique_key; \N is NULL
        #[arg(value_name = "KEYPART", required = true, allow_negative_numbers = true)]
        #[allow(clippy::doc_markdown, reason = "this is help text")]
        key: Vec<String>,
        /// Confirm: this also erases the table's older Delta versions, and cannot be undone
        #[arg(long)]
        yes: bool,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Adopt a history that dbt, dlt, Databricks or SQLMesh kept
    Import(super::import::Import),
    /// Read every file of the models' tables, and test that no versions overlap and no key is doubled
    Check(Tables),
    /// Merge small files, and delete those past retention; the rows stay the same
    Compact(Tables),
    /// Say which range to load from each batch that delivers the last few days again
    #[command(after_help = "Example:\n  everwas windows ranges.csv --period-days 7")]
    Windows(Windows),
}

#[derive(Args)]
pub(super) struct RunFlags {
    /// The time to take for now, in UTC unless it has an offset [default: the clock]
    #[arg(long, value_name = "TIME")]
    execution_time: Option<Time>,
    /// Go on even if that deletes more than the guards allow
    #[arg(long)]
    force: bool,
    /// Spill to disk beyond about this much memory, such as 2GB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl RunFlags {
    pub(super) fn options(&self) -> RunOptions {
        let options = RunOptions::default().force(self.force);
        let options = self.execution_time.into_iter().fold(options, RunOptions::execution_time);
        self.memory_limit.into_iter().fold(options, RunOptions::memory_limit)
    }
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

#[derive(Args, Clone, Copy)]
pub(super) struct Output {
    /// How to print the rows
    #[arg(long, value_enum, default_value = "table")]
    format: FormatName,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Table,
    Csv,
    Json,
}

impl Output {
    pub(super) fn format(self) -> Format {
        match self.format {
            FormatName::Table => Format::Table,
            FormatName::Csv => Format::Csv,
            FormatName::Json => Format::Json,
        }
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
