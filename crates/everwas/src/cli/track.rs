//! `everwas track`.

use std::path::{Path, PathBuf};

use clap::Args;
use everwas::inspect::{DatabaseTables, Export};
use everwas::{Project, RunOptions};

use super::flags::RunFlags;
use super::signals::Signals;
use super::terminal::{self, Stdout};
use super::{Cli, Failure, print_json, progress, show, summary};

#[derive(Args)]
pub(super) struct Track {
    /// A file that each export replaces, or a folder of exports with dates in their names; with
    /// --database, the tables [default: all]
    #[arg(value_name = "FILE|FOLDER|TABLE", required_unless_present = "database")]
    what: Vec<PathBuf>,
    /// Track the tables of this one of the databases of everwas.toml, by their primary keys
    #[arg(long, value_name = "NAME", conflicts_with_all = ["scope", "encoding", "rename"])]
    database: Option<String>,
    /// The schema of those tables [default: the one that the project reads, else the database's]
    #[arg(long, value_name = "NAME", requires = "database")]
    schema: Option<String>,
    /// The columns that identify a row; leave it out to see which are unique
    #[arg(long, value_name = "COL[,COL]")]
    key: Vec<String>,
    /// Columns that are stored, but open no version when they change
    #[arg(long, value_name = "COL[,COL]")]
    except: Vec<String>,
    /// Columns whose new values replace the old in the open version (Type 1)
    #[arg(long, value_name = "COL[,COL]")]
    overwrite: Vec<String>,
    /// Columns that say which part of the table an export is of, such as its store
    #[arg(long, value_name = "COL[,COL]")]
    scope: Vec<String>,
    /// The model's name [default: history. and the name of the export]
    #[arg(long, value_name = "SCHEMA.TABLE")]
    name: Option<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// A column that has another name in later exports; repeat it for each
    #[arg(long, value_name = "OLD=NEW", value_parser = rename)]
    rename: Vec<(String, String)>,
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
