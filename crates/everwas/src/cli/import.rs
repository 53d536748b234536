//! `everwas import`.

use everwas::Counts;
use everwas::import::ImportReport;

use super::args::Import;
use super::flags::run_options;
use super::signals::Signals;
use super::{Cli, Failure, Stdout, print_json, terminal};

pub(super) fn run(
    args: &Import,
    cli: &Cli,
    out: &Stdout,
    signals: &Signals,
) -> Result<(), Failure> {
    let options = signals.stop(run_options(args.execution_time, args.memory_limit));
    let report = cli
        .open_project()?
        .import(&args.model, &args.options(), &options)?;
    terminal::warnings(&report.model);
    if args.json {
        print_json(out, &report);
    } else {
        for repair in &report.repairs {
            out.line(&repair.to_string());
        }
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
