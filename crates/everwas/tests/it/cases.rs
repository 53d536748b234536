//! Plays the `.case` files under `tests/cases`. `docs/testing.md` describes their directives.

use std::path::Path;

use everwas::Time;

use crate::scratch::Scratch;

/// A cell in a form that does not depend on how a time or a number is spelt.
fn loose(cell: &str) -> String {
    match (cell, cell.parse::<Time>(), cell.parse::<f64>()) {
        (r"\N", ..) => String::new(),
        (_, Ok(time), _) => time.to_string(),
        (_, _, Ok(number)) if cell.ends_with(".0") => number.to_string(),
        _ => cell.to_owned(),
    }
}

fn cells(text: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(text.as_bytes());
    reader
        .into_records()
        .map(|record| record.unwrap().iter().map(loose).collect())
        .collect()
}

fn step(project: &Scratch, verb: &str, argument: &str, body: &str) -> Result<(), String> {
    let output = match verb {
        "file" => {
            return {
                project.write(argument, body);
                Ok(())
            };
        }
        "remove" => {
            return {
                project.remove(argument);
                Ok(())
            };
        }
        "table" => project.everwas(&format!(
            "query 'SELECT * FROM {argument}' --format csv --engine embedded"
        )),
        "run" | "fail" | "csv" => project.everwas(argument),
        _ => return Err("unknown directive".into()),
    };
    let said = format!("{}{}", output.stdout, output.stderr);
    let holds = match verb {
        _ if (output.code == 0) == (verb == "fail") => false,
        "csv" => cells(&output.stdout) == cells(body),
        "table" => {
            let [got, expected] = [&output.stdout, body].map(|text| {
                let mut rows = cells(text);
                rows[1..].sort();
                rows
            });
            got == expected
        }
        _ => body
            .lines()
            .all(|phrase| said.to_lowercase().contains(&phrase.to_lowercase())),
    };
    if holds {
        Ok(())
    } else {
        Err(format!(
            "expected\n{body}but it exited with {} and said\n{said}",
            output.code
        ))
    }
}

fn play(file: &Path, project: &Scratch) -> Result<(), String> {
    let text = std::fs::read_to_string(file).unwrap();
    for (number, block) in format!("\n{text}").split("\n=== ").enumerate().skip(1) {
        let (head, body) = block.split_once('\n').unwrap_or((block, ""));
        let (verb, argument) = head.split_once(' ').unwrap();
        let body: String = body
            .trim_end_matches('\n')
            .lines()
            .flat_map(|line| [line, "\n"])
            .collect();
        step(project, verb, argument, &body)
            .map_err(|why| format!("{}, step {number} ({head}): {why}", file.display()))?;
    }
    Ok(())
}

fn play_folder(folder: &str) {
    play_folder_in(folder, Scratch::new);
}

fn play_folder_in(folder: &str, project: fn() -> Scratch) {
    let files = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cases")
        .join(folder)
        .read_dir()
        .unwrap();
    let outcomes: Vec<_> = files
        .map(|file| play(&file.unwrap().path(), &project()))
        .collect();
    let failures: Vec<_> = outcomes
        .iter()
        .filter_map(|outcome| outcome.clone().err())
        .collect();
    assert!(
        !outcomes.is_empty() && failures.is_empty(),
        "{}",
        failures.join("\n")
    );
}

#[test]
fn history() {
    play_folder("history");
}

#[test]
fn batches() {
    play_folder("batches");
}

#[test]
fn repair() {
    play_folder("repair");
}

#[test]
fn columns() {
    play_folder("columns");
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn cases_on_s3() {
    let folders = std::env::var("EVERWAS_TEST_CASES")
        .unwrap_or_else(|_| "history batches repair columns".into());
    folders
        .split(' ')
        .for_each(|folder| play_folder_in(folder, Scratch::on_s3));
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn cases_on_spark() {
    play_folder_in("spark", Scratch::on_spark);
}

#[test]
fn input() {
    play_folder("input");
}

#[test]
fn projects() {
    play_folder("projects");
}

#[test]
fn imports() {
    play_folder("imports");
}

#[test]
fn inspect() {
    play_folder("inspect");
}
