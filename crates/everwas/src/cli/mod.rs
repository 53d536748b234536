//! The command line: arguments in, text and an exit code out.
//!
//! The binary and the Python package both compile this module, so it uses only the public API.

mod args;
mod flags;
mod import;
mod ls;
mod output;
mod plan;
mod progress;
mod publish;
mod signals;
mod summary;
mod terminal;
mod track;
mod turn;
mod verbose;
mod windows;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use clap::{CommandFactory, Parser};
use everwas::{Format, ModelReport, Project, RunOptions, RunReport};
use serde::Serialize;

use self::args::{AsOf, Cli, Command, History, Restate};
use self::flags::run_options;
use self::signals::Signals;
use self::terminal::Stdout;

const DONE: u8 = 0;
const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Why a command ends with an exit code other than 0.
enum Failure {
    Error(everwas::Error),
    /// A message and a hint.
    Usage(String, String),
    /// A failure outside the library.
    Other(String),
    /// Models failed, and their errors have been shown.
    Reported,
}

impl From<everwas::Error> for Failure {
    fn from(error: everwas::Error) -> Self {
        Self::Error(error)
    }
}

/// Runs the command that `arguments` name after the program, and returns its exit code.
pub(crate) fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments: Vec<_> = arguments.into_iter().collect();
    // Other errors would repeat the URL, and it may hold a token.
    if arguments
        .windows(2)
        .any(|pair| pair[0] != "--engine" && pair[1].to_string_lossy().starts_with("sc://"))
    {
        terminal::problem(
            "an `sc://` URL stands where no engine is expected",
            Some("put `--engine` before it"),
        );
        return WRONG_USAGE;
    }
    let cli = Cli::parse_from(arguments);
    let _verbose = cli.verbose.then(verbose::enable);
    let signals = Signals::default();
    let code = execute(&cli, &signals);
    // The Python package compiles this module under another crate's name.
    tracing::info!(target: "everwas", code, "exit");
    // A command that was done before it could stop has succeeded.
    if code != DONE {
        signals.pass_on();
    }
    code
}

fn execute(cli: &Cli, signals: &Signals) -> u8 {
    let out = Stdout::new();
    let outcome = dispatch(cli, &out, signals);
    match (outcome, out.finish()) {
        (Err(Failure::Reported), _) => FAILED,
        (Err(Failure::Usage(message, hint)), _) => {
            terminal::problem(&message, Some(&hint));
            WRONG_USAGE
        }
        (Err(Failure::Other(message)), _) => {
            terminal::problem(&message, None);
            FAILED
        }
        // The reader has all that it wants, as with `| head`.
        (_, Err(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => DONE,
        (Err(Failure::Error(error)), _) => {
            terminal::error(None, &error, &cli.project);
            if cli.command.prints_json() {
                print_json(&Stdout::new(), &serde_json::json!({ "error": error }));
            }
            FAILED
        }
        (Ok(()), Err(error)) => {
            terminal::problem(&format!("cannot write the output: {error}"), None);
            FAILED
        }
        (Ok(()), Ok(())) => DONE,
    }
}

impl Command {
    fn prints_json(&self) -> bool {
        match self {
            Self::Run { flags, .. } | Self::Plan { flags, .. } => flags.json,
            Self::Restate(restate) => restate.flags.json,
            Self::Track(track) => track.flags.json,
            Self::Undo(turn) | Self::Redo(turn) => turn.json,
            Self::Forget { json, .. } | Self::Ls { json, .. } => *json,
            Self::Publish(publish) => publish.json,
            Self::Check(tables) | Self::Compact(tables) => tables.json,
            Self::Import(import) => import.json,
            _ => false,
        }
    }
}

fn dispatch(cli: &Cli, out: &Stdout, signals: &Signals) -> Result<(), Failure> {
    let project = || cli.open_project();

    let repaired = |report, describe| show_repair(cli, out, &report, describe);
    match &cli.command {
        Command::Init { dir } => init(cli, dir.as_deref(), out)?,
        Command::Run {
            models,
            accept_stale,
            flags,
        } => {
            let options = flags.options().models(models).accept_stale(*accept_stale);
            run(&project()?, &signals.stop(options), cli, out)?;
        }
        Command::Track(args) => track::run(args, cli, out, signals)?,
        Command::Plan { models, flags } => {
            plan::run(cli, &signals.stop(flags.options().models(models)), out)?;
        }
        Command::Ls { models, json } => ls::run(models, *json, cli, out)?,
        Command::Publish(args) => publish::run(args, cli, out, signals)?,
        Command::Render {
            model,
            execution_time,
        } => {
            let options = run_options(*execution_time, None);
            out.line(project()?.render(model, &options)?.trim_end());
        }
        Command::Check(tables) => {
            let report = project()?.check(&RunOptions::default().models(&tables.models))?;
            show_all(cli, out, &report, summary::check)?;
        }
        Command::Compact(tables) => {
            let report =
                project()?.compact(&signals.stop(RunOptions::default().models(&tables.models)))?;
            show_all(cli, out, &report, summary::compact)?;
        }
        Command::Query {
            sql,
            dialect,
            output,
        } => query(sql, dialect, output, cli, out)?,
        Command::AsOf(args) => as_of(args, cli, out)?,
        Command::History(args) => history(args, cli, out)?,
        Command::Diff {
            model,
            from,
            to,
            output,
        } => {
            output.write(out, |format, out| {
                project()?.diff(model, *from, *to, format, out)
            })?;
        }
        Command::Report { models, output } => report(&project()?, models, output, out)?,
        Command::Log { model, output } => {
            let is_for_people = output.is_for_people()?;
            output.write(out, |format, out| {
                log(&project()?, model, format, is_for_people, out)
            })?;
        }
        Command::Restate(args) => restate(args, cli, out, signals)?,
        Command::Undo(turn) => repaired(turn.undo(&project()?)?, summary::undo),
        Command::Redo(turn) => repaired(turn.redo(&project()?)?, summary::redo),
        Command::Forget {
            key, yes: false, ..
        } => return Err(unconfirmed_forget(&key.model)),
        Command::Forget {
            key,
            force,
            execution_time,
            ..
        } => {
            let options = run_options(*execution_time, None).force(*force);
            let report = project()?.forget_with(&key.model, &key.parts(), &options)?;
            repaired(report, summary::forget);
        }
        Command::Import(args) => import::run(args, cli, out, signals)?,
        Command::Windows(args) => windows::print(args, &cli.project, out)?,
        Command::Completions { shell } => completions(*shell, out),
    }
    Ok(())
}

fn init(cli: &Cli, dir: Option<&Path>, out: &Stdout) -> Result<(), Failure> {
    let folder = match dir {
        None => cli.project.clone(),
        Some(dir) if cli.project.as_os_str() == "." => dir.to_owned(),
        Some(dir) => cli.project.join(dir),
    };
    Project::init(&folder)?;
    out.line(&summary::started(&folder));
    Ok(())
}

/// Runs the models, and shows each one's report as soon as it and those before it are done.
fn run(project: &Project, options: &RunOptions, cli: &Cli, out: &Stdout) -> Result<(), Failure> {
    let bar = progress::Bar::default();
    let report = project.run_with_progress(options, |progress| {
        bar.update(progress, |report| show(cli, out, report, summary::run));
    })?;
    if !cli.command.prints_json() {
        out.line(&summary::total(&report));
    }
    finish(cli, out, &report)
}

fn query(
    sql: &str,
    dialect: &str,
    output: &output::Output,
    cli: &Cli,
    out: &Stdout,
) -> Result<(), Failure> {
    let warnings = output.write(out, |format, out| {
        cli.open_project()?.query_in(dialect, sql, format, out)
    })?;
    for warning in warnings {
        terminal::warning(&warning);
    }
    Ok(())
}

fn restate(args: &Restate, cli: &Cli, out: &Stdout, signals: &Signals) -> Result<(), Failure> {
    let Restate { model, from, .. } = args;
    let options = signals.stop(args.flags.options().allow_missing(args.allow_missing));
    let project = cli.open_project()?;
    if args.dry_run {
        let plan = project.plan_restate(model, *from, args.downstream, &options)?;
        return plan::show(cli, &plan, out);
    }
    if args.downstream {
        let report = project.restate_downstream(model, *from, &options)?;
        return show_all(cli, out, &report, summary::run);
    }
    show_repair(
        cli,
        out,
        &project.restate(model, *from, &options)?,
        summary::run,
    );
    Ok(())
}

fn show_repair(
    cli: &Cli,
    out: &Stdout,
    report: &ModelReport,
    describe: fn(&ModelReport) -> String,
) {
    show(cli, out, report, describe);
    if cli.command.prints_json() {
        print_json(out, report);
    }
}

fn as_of(args: &AsOf, cli: &Cli, out: &Stdout) -> Result<(), Failure> {
    args.output.write(out, |format, out| {
        let project = cli.open_project()?;
        match args.known_at {
            Some(known) => project.as_of_known_at(&args.model, args.time, known, format, out),
            None => project.as_of(&args.model, args.time, format, out),
        }
    })
}

fn history(args: &History, cli: &Cli, out: &Stdout) -> Result<(), Failure> {
    let (model, key) = (&args.key.model, args.key.parts());
    let versions = args.output.write(out, |format, out| {
        let project = cli.open_project()?;
        match args.known_at {
            Some(known) => project.history_known_at(model, &key, known, format, out),
            None => project.history(model, &key, format, out),
        }
    })?;
    if versions == 0 {
        let has = args.known_at.map_or("has", |_| "then had");
        terminal::warning(&format!("`{model}` {has} no version of that key"));
    }
    Ok(())
}

fn unconfirmed_forget(model: &str) -> Failure {
    let message = format!(
        "`forget` erases the key and every older Delta version of `{model}`, and cannot be undone"
    );
    Failure::Usage(message, "pass `--yes` to go on".to_owned())
}

fn completions(shell: clap_complete::Shell, out: &Stdout) {
    // The generator panics if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "everwas", &mut script);
    out.line(String::from_utf8_lossy(&script).trim_end());
}

/// Shows every model's report, and then [finishes](finish).
fn show_all(
    cli: &Cli,
    out: &Stdout,
    report: &RunReport,
    describe: fn(&ModelReport) -> String,
) -> Result<(), Failure> {
    for model in &report.models {
        show(cli, out, model, describe);
    }
    finish(cli, out, report)
}

/// Prints the whole report if JSON is asked for, and fails if any model has.
fn finish(cli: &Cli, out: &Stdout, report: &RunReport) -> Result<(), Failure> {
    if cli.command.prints_json() {
        print_json(out, report);
    }
    if report.errors().next().is_some() {
        Err(Failure::Reported)
    } else {
        Ok(())
    }
}

/// Shows a model's warnings and its error, and unless JSON is asked for, what it did.
fn show(cli: &Cli, out: &Stdout, report: &ModelReport, describe: fn(&ModelReport) -> String) {
    terminal::warnings(report);
    if let Some(error) = &report.error {
        terminal::error(Some(&report.model), error, &cli.project);
    }
    if !cli.command.prints_json() {
        out.line(&describe(report));
    }
}

fn print_json(out: &Stdout, value: &impl Serialize) {
    out.line(&serde_json::to_string_pretty(value).unwrap_or_default());
}

fn report(project: &Project, models: &[String], file: &Path, out: &Stdout) -> Result<(), Failure> {
    let is_page = file.extension().is_some_and(|extension| {
        extension
            .to_string_lossy()
            .to_lowercase()
            .starts_with("htm")
    });
    if !is_page && file.is_file() && !file.starts_with("/dev") {
        let message = format!(
            "`{}` exists, and does not look like an earlier report",
            file.display()
        );
        return Err(Failure::Usage(
            message,
            "name a file that ends in `.html`".to_owned(),
        ));
    }
    let options = RunOptions::default().models(models);
    let warnings = if file == Path::new("-") {
        project.report_with(&options, terminal::Rows::new(out))?
    } else {
        let warnings = output::to_file(file, |out| project.report_with(&options, out))?;
        out.line(&format!(
            "Wrote `{}`. Open it in a browser.",
            file.display()
        ));
        warnings
    };
    for warning in warnings {
        terminal::warning(&warning);
    }
    Ok(())
}

fn log(
    project: &Project,
    model: &str,
    format: Format,
    is_for_people: bool,
    out: impl Write,
) -> everwas::Result<()> {
    let entries = project.log(model)?;
    let mut fields = vec![
        "run",
        "operation",
        "execution_time",
        "version",
        "opened",
        "closed",
        "deleted",
        "unchanged",
        "added",
        "removed",
        "batches",
        "first_batch",
        "last_batch",
        "sources",
        "undone",
        "updated",
    ];
    if is_for_people {
        // Each kind uses only some of the columns.
        let values = serde_json::json!(entries);
        let is_used = |value: &serde_json::Value| {
            !value.is_null() && value.as_u64() != Some(0) && value.as_bool() != Some(false)
        };
        fields.retain(|field| {
            *field == "version" || (0..entries.len()).any(|entry| is_used(&values[entry][field]))
        });
    }
    format.write_records(&fields, &entries, out)
}
