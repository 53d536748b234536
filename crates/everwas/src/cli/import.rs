//! `everwas import`.

use std::path::Path;

use everwas::import::{ImportOptions, ImportReport, Tool};
use everwas::{ByteSize, Counts, RunOptions, Time};

use super::signals::Signals;
use super::{Cli, Failure, Stdout, print_json, terminal};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  everwas import shop.menu --from dbt \
                        exports/menu_snapshot.parquet\n  everwas import shop.menu --from \
                        databricks old.menu --to-time 'to_timestamp_millis(value)'")]
pub(super) struct Import {
    /// The history model that is to carry it on
    model: String,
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
    execution_time: Option<Time>,
    /// Spill to disk beyond about this much memory, such as 2GB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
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
    fn options(&self) -> ImportOptions {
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
        let options = ImportOptions::new(tool, source).repair(self.repair);
        let options = self
            .rename
            .iter()
            .fold(options, |options, (old, new)| options.rename(old, new));
        let options = self.drop.iter().fold(options, ImportOptions::drop_column);
        let options = self
            .valid_to_current
            .into_iter()
            .fold(options, ImportOptions::valid_to_current);
        let options = self.to_time.iter().fold(options, ImportOptions::to_time);
        self.last_run
            .into_iter()
            .fold(options, ImportOptions::last_run)
    }
}

pub(super) fn run(
    args: &Import,
    cli: &Cli,
    out: &Stdout,
    signals: &Signals,
) -> Result<(), Failure> {
    let options = args
        .execution_time
        .into_iter()
        .fold(RunOptions::default(), RunOptions::execution_time);
    let options = signals.stop(
        args.memory_limit
            .into_iter()
            .fold(options, RunOptions::memory_limit),
    );
    let report = cli
        .open_project()?
        .import(&args.model, &args.options(), &options)?;
    report
        .model
        .warnings
        .iter()
        .for_each(|warning| terminal::warning(&format!("{}: {warning}", report.model.model)));
    if args.json {
        print_json(out, &report);
    } else {
        report
            .repairs
            .iter()
            .for_each(|repair| out.line(&repair.to_string()));
        out.line(&summary(&report));
    }
    Ok(())
}

fn summary(report: &ImportReport) -> String {
    let Counts {
        opened,
        closed,
        deleted,
        ..
    } = report.model.counts;
    let repaired = if report.repairs.is_empty() {
        String::new()
    } else {
        format!(", {} repaired", report.repairs.len())
    };
    format!(
        "{}: imported the history up to {}: {} open, {closed} closed, {deleted} deleted{repaired}",
        report.model.model,
        report.until,
        opened - closed - deleted
    )
}
