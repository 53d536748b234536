//! `everwas publish`.

use everwas::{Published, RunOptions, Status};

use super::args::Publish;
use super::signals::Signals;
use super::terminal::{self, Stdout};
use super::{Cli, Failure, print_json};

pub(super) fn run(
    args: &Publish,
    cli: &Cli,
    out: &Stdout,
    signals: &Signals,
) -> Result<(), Failure> {
    let options = RunOptions::default()
        .models(&args.models)
        .verify(args.verify)
        .force(args.force);
    let show = |report: &Published| {
        if let Some(error) = &report.error {
            terminal::error(Some(&report.model), error, &cli.project);
        }
        if !args.json {
            out.line(&format!("{}: {}", report.model, describe(report)));
        }
    };
    let report = cli
        .open_project()?
        .publish(&args.to, &signals.stop(options), show)?;
    if args.json {
        print_json(out, &report);
    }
    if report.models.iter().any(|it| it.error.is_some()) {
        return Err(Failure::Reported);
    }
    Ok(())
}

fn describe(report: &Published) -> String {
    let Published {
        inserted, deleted, ..
    } = report;
    let table = report.table.as_deref().unwrap_or_default();
    let how = if report.compared {
        ", after comparing all rows"
    } else {
        ""
    };
    match report.status {
        Status::Failed => "failed".to_owned(),
        Status::Skipped => "no table yet".to_owned(),
        Status::Unchanged => format!("`{table}` is up to date{how}"),
        _ if report.created => format!("made `{table}`, {inserted} inserted"),
        _ => format!("updated `{table}`, {inserted} inserted, {deleted} deleted{how}"),
    }
}
