//! `everwas track`.

use std::path::Path;

use everwas::inspect::{DatabaseTables, Export};
use everwas::{Project, RunOptions};

use super::args::Track;
use super::signals::Signals;
use super::terminal::{self, Stdout};
use super::{Cli, Failure, print_json, progress, show, summary};

pub(super) fn run(args: &Track, cli: &Cli, out: &Stdout, signals: &Signals) -> Result<(), Failure> {
    let options = signals.stop(args.flags.options());
    match (&args.database, args.what.as_slice()) {
        (Some(database), _) => tables(database, args, &options, cli, out),
        (None, [path]) => export(path, args, &options, cli, out),
        (None, _) => Err(Failure::Usage(
            "`track` takes one export".to_owned(),
            "name the folder of the files, or track each by itself".to_owned(),
        )),
    }
}

fn export(
    path: &Path,
    args: &Track,
    options: &RunOptions,
    cli: &Cli,
    out: &Stdout,
) -> Result<(), Failure> {
    let mut export = Export::new(path)
        .key(&args.key)
        .except(&args.except)
        .overwrite(&args.overwrite)
        .scope(&args.scope);
    if let Some(name) = &args.name {
        export = export.name(name);
    }
    if let Some(label) = &args.encoding {
        export = export.encoding(label);
    }
    for (old, new) in &args.rename {
        export = export.rename(old, new);
    }
    if let Some(engine) = &cli.engine {
        export = export.engine(engine);
    }
    if let Some(place) = cli.warehouse() {
        export = export.warehouse(place);
    }

    let bar = progress::Bar::default();
    let tracked = Project::track(&cli.project, &export, options, |step| {
        bar.update(step, |_| {});
    })?;
    for report in &tracked.run.models {
        show(cli, out, report, summary::run);
        if !args.flags.json && !tracked.written.is_empty() {
            out.line(&summary::tracked(
                &cli.project,
                &report.model,
                &tracked.written,
            ));
        }
    }
    if args.flags.json {
        print_json(out, &tracked);
    }
    Ok(())
}

fn tables(
    database: &str,
    args: &Track,
    options: &RunOptions,
    cli: &Cli,
    out: &Stdout,
) -> Result<(), Failure> {
    let mut tables = DatabaseTables::new(database)
        .tables(args.what.iter().map(|name| name.to_string_lossy()))
        .key(&args.key)
        .except(&args.except)
        .overwrite(&args.overwrite);
    if let Some(schema) = &args.schema {
        tables = tables.schema(schema);
    }
    if let Some(name) = &args.name {
        tables = tables.name(name);
    }

    let bar = progress::Bar::default();
    let tracked = cli
        .open_project()?
        .track_database(&tables, options, |step| {
            bar.update(step, |report| show(cli, out, report, summary::run));
        })?;
    if !tracked.without_key.is_empty() {
        terminal::warning(&format!(
            "not tracked, for lack of a primary key: `{}`; name such a table, with `--key`",
            tracked.without_key.join("`, `")
        ));
    }
    if args.flags.json {
        print_json(out, &tracked);
    } else {
        out.line(&summary::total(&tracked.run));
        if !tracked.written.is_empty() {
            out.line(&summary::tracked_tables(&cli.project, &tracked.written));
        }
    }
    if tracked.run.errors().next().is_some() {
        return Err(Failure::Reported);
    }
    Ok(())
}
