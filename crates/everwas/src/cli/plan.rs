//! `everwas plan`.

use everwas::inspect::{Edit, ModelPlan, Plan};
use everwas::{RunOptions, Status, Time};

use super::terminal::{self, Stdout, printable};
use super::{Cli, Failure, output, print_json, progress, summary};

/// Beyond this many, the rarer columns would bury the rest.
const LISTED_COLUMNS: usize = 10;

pub(super) fn run(cli: &Cli, options: &RunOptions, out: &Stdout) -> Result<(), Failure> {
    let bar = progress::Bar::default();
    let plan = cli
        .open_project()?
        .plan_with_progress(options, |progress| bar.update(progress, |_| {}))?;
    show(cli, &plan, out)
}

/// Prints a plan. A guard that would trip is a finding. Any other error is a failure, since it
/// leaves the plan unknown.
pub(super) fn show(cli: &Cli, plan: &Plan, out: &Stdout) -> Result<(), Failure> {
    let is_json = cli.command.prints_json();
    let mut has_failed = false;
    for model in &plan.models {
        let report = model.forced.as_ref().unwrap_or(&model.report);
        terminal::warnings(report);
        if let (Some(error), None) = (&report.error, model.guard()) {
            terminal::error(Some(&report.model), error, &cli.project);
            has_failed = true;
        }
        if !is_json {
            describe(model, out)?;
        }
    }
    if is_json {
        print_json(out, plan);
    } else {
        out.line("This is a plan. Nothing was written.");
    }
    if has_failed {
        Err(Failure::Reported)
    } else {
        Ok(())
    }
}

fn describe(plan: &ModelPlan, out: &Stdout) -> everwas::Result<()> {
    let name = &plan.report.model;
    match (plan.guard(), plan.report.status) {
        (Some(guard), _) => {
            out.line(&format!(
                "{name}: a guard would stop the run: {}",
                printable(guard.message())
            ));
            if let Some(hint) = guard.hint() {
                out.line(&format!("  {}", printable(hint)));
            }
            if let Some(forced) = &plan.forced {
                out.line(&format!("With --force, {}", summary::run(forced)));
            }
        }
        (None, Status::Failed) => out.line(&format!("{name}: would fail")),
        (None, Status::Skipped) => {
            out.line(&format!(
                "{name}: would be skipped, because a model that it reads would stop"
            ));
        }
        (None, _) => out.line(&summary::run(&plan.report)),
    }
    if let Some(edit) = &plan.edit {
        out.line(&edited(name, edit));
    }
    let new: Vec<_> = plan
        .columns
        .iter()
        .filter(|column| column.is_new)
        .map(|column| printable(&column.name))
        .collect();
    if !new.is_empty() {
        out.line(&format!("  new columns: {}", new.join(", ")));
    }
    let mut drivers: Vec<_> = plan
        .columns
        .iter()
        .filter(|column| column.changes > 0)
        .collect();
    drivers.sort_by_key(|column| std::cmp::Reverse(column.changes));
    let mut listed: Vec<_> = drivers
        .iter()
        .take(LISTED_COLUMNS)
        .map(|column| format!("{} ({})", printable(&column.name), column.changes))
        .collect();
    if drivers.len() > LISTED_COLUMNS {
        listed.push(format!("and {} more", drivers.len() - LISTED_COLUMNS));
    }
    if !listed.is_empty() {
        out.line(&format!("  changes by column: {}", listed.join(", ")));
    }
    if !plan.samples.is_empty() {
        out.line("  sample rows:");
        plan.write_samples(output::table(), out)?;
    }
    Ok(())
}

fn edited(model: &str, edit: &Edit) -> String {
    let times = |noun: &str, plural: &str, times: &[Time]| match times {
        [] => None,
        [only] => Some(format!("the {noun} of {only}")),
        [first, .., last] => Some(format!("{} {plural}, from {first} to {last}", times.len())),
    };
    let mut old: Vec<_> = edit.ranges.iter().map(ToString::to_string).collect();
    old.extend(times("batch", "batches", &edit.batches));
    old.extend(times("run", "runs", &edit.runs));
    let mut text = "  the query has been edited".to_owned();
    if !old.is_empty() {
        text = format!("{text}\n  still from an earlier query: {}", old.join(", "));
    }
    match edit.restate_from {
        Some(from) => {
            let model = summary::argument(model);
            format!("{text}\n  to do those again: everwas restate {model} --from '{from}'")
        }
        None => text,
    }
}
