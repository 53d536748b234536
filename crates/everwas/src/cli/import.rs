//! `everwas import`.

use everwas::import::ImportReport;
use everwas::{Counts, RunOptions};

use super::args::Import;
use super::signals::Signals;
use super::{Cli, Failure, Stdout, print_json, terminal};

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
