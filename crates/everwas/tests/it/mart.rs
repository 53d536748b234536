//! The walk-through of the mart prints what its page says.

use std::path::Path;

use crate::scratch::{Scratch, without_durations};

#[test]
fn the_mart_prints_what_its_page_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let example = root.join("examples/mart");
    let project = Scratch::new();
    let files = walkdir::WalkDir::new(&example).into_iter();
    for entry in files
        .filter_entry(|it| it.file_name() != "warehouse")
        .map(Result::unwrap)
    {
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(&example).unwrap();
            project.write(name.to_str().unwrap(), std::fs::read(entry.path()).unwrap());
        }
    }

    let page = std::fs::read_to_string(root.join("docs/mart.md")).unwrap();
    let blocks = page
        .split("```console")
        .skip(1)
        .map(|it| it.split_once("```").unwrap().0);
    let mut played = 0;
    for step in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
        // A command goes on while a quote is open.
        let mut ends = step.match_indices('\n').map(|(at, _)| at);
        let end = ends.find(|at| shlex::split(&step[..*at]).is_some());
        let (command, expected) = step.split_at(end.unwrap_or(step.len()));
        if let Some(arguments) = command.strip_prefix("everwas ") {
            let output = project.everwas(arguments);
            assert_eq!(
                (
                    without_durations(output.stdout.trim()),
                    output.stderr.as_str()
                ),
                (without_durations(expected.trim()), ""),
                "{command}"
            );
            played += 1;
        } else {
            let (file, folder) = command
                .strip_prefix("cp ")
                .unwrap()
                .split_once(' ')
                .unwrap();
            let to = project
                .path(folder)
                .join(Path::new(file).file_name().unwrap());
            std::fs::copy(project.path(file), to).unwrap();
        }
    }
    assert!(played >= 6);
}
