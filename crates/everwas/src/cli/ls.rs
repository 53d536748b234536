//! `everwas ls`.

use everwas::RunOptions;
use everwas::inspect::ModelInfo;
use serde_json::json;

use super::terminal::{self, Stdout};
use super::{Cli, Failure, output, print_json};

pub(super) fn run(
    models: &[String],
    is_json: bool,
    cli: &Cli,
    out: &Stdout,
) -> Result<(), Failure> {
    let listed = cli
        .open_project()?
        .ls(&RunOptions::default().models(models))?;
    for info in &listed {
        if let Some(error) = &info.error {
            terminal::error(Some(&info.model), error, &cli.project);
        }
    }
    if is_json {
        print_json(out, &json!({ "models": listed }));
    } else {
        let rows: Vec<_> = listed.iter().map(row).collect();
        let fields = ["model", "kind", "parents", "last run", "stale"];
        output::table().write_records(&fields, &rows, out)?;
    }
    if listed.iter().any(|it| it.error.is_some()) {
        return Err(Failure::Reported);
    }
    Ok(())
}

fn row(info: &ModelInfo) -> serde_json::Value {
    let last = info
        .last_run
        .as_ref()
        .map(|it| it.execution_time.to_string());
    json!({
        "model": info.model,
        "kind": info.kind,
        "parents": info.parents.join(", "),
        "last run": last.unwrap_or_default(),
        "stale": info.stale_from.map(|from| format!("from {from}")).unwrap_or_default(),
    })
}
