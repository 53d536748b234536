//! Questions about a history, plans and `track`. Their rows are in `tests/cases/inspect`.

mod formats;
mod plan;
mod questions;
mod skipping;
mod track;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::scratch::Scratch;

/// Every file and folder of a project, with each file's bytes.
fn contents(project: &Scratch) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = walkdir::WalkDir::new(project.root())
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    entries
        .map(|path| (path.clone(), std::fs::read(path).ok()))
        .collect()
}

/// What a command that must succeed prints.
fn printed(project: &Scratch, arguments: &str) -> String {
    let output = project.everwas(arguments);
    assert_eq!(output.code, 0, "{arguments}: {}", output.stderr);
    output.stdout
}
