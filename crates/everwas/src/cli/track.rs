//! `everwas track`.

use everwas::Project;
use everwas::inspect::Export;

use super::args::Track;
use super::signals::Signals;
use super::terminal::Stdout;
use super::{Cli, Failure, print_json, progress, show, summary};

pub(super) fn run(args: &Track, cli: &Cli, out: &Stdout, signals: &Signals) -> Result<(), Failure> {
    let mut export = Export::new(&args.path)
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
    let bar = progress::Bar::default();
    let tracked = Project::track(
        &cli.project,
        &export,
        &signals.stop(args.flags.options()),
        |step| bar.update(step),
    )?;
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
