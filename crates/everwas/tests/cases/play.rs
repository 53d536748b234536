//! The steps of a case.

use std::io::Cursor;

use arrow::ipc::reader::StreamReader;

use crate::compare;
use crate::scratch::Scratch;

/// Takes a case's steps in order, and says which is the first to fail.
pub(crate) fn play(case: &str, project: &Scratch) -> Result<(), String> {
    let mut steps = 0;
    for block in format!("\n{case}").split("\n=== ").skip(1) {
        steps += 1;
        let (head, body) = block.split_once('\n').unwrap_or((block, ""));
        let (verb, argument) = head.split_once(' ').unwrap_or((head, ""));
        let lines = body.trim_end_matches('\n').lines();
        let body: String = lines.flat_map(|line| [line, "\n"]).collect();
        step(project, verb, argument.trim(), &body)
            .map_err(|why| format!("step {steps} ({head}): {why}"))?;
    }
    if steps == 0 {
        return Err("it has no steps".into());
    }
    Ok(())
}

fn step(project: &Scratch, verb: &str, argument: &str, body: &str) -> Result<(), String> {
    match verb {
        "file" => project.write(argument, body),
        "remove" => project.remove(argument),
        "run" => says(project, argument, &[0], body)?,
        "fail" => says(project, argument, &[1, 2], body)?,
        "csv" => {
            let output = project.everwas(argument);
            if output.code != 0 || !compare::is_same_csv(&output.stdout, body) {
                return Err(format!(
                    "expected\n{body}but it printed\n{}{}",
                    output.stdout, output.stderr
                ));
            }
        }
        "table" => has_rows(project, argument, body)?,
        _ => return Err("there is no such step".into()),
    }
    Ok(())
}

/// The command must exit with one of `codes`, and say each line of `phrases` in any letter case.
fn says(project: &Scratch, arguments: &str, codes: &[i32], phrases: &str) -> Result<(), String> {
    let output = project.everwas(arguments);
    let said = output.stdout + &output.stderr;
    let is_said = |phrase: &str| said.to_lowercase().contains(&phrase.to_lowercase());
    if codes.contains(&output.code) && phrases.lines().all(is_said) {
        return Ok(());
    }
    Err(format!(
        "expected\n{phrases}but it exited with {} and said\n{said}",
        output.code
    ))
}

/// The table is fetched as Arrow, which keeps its types and its NULLs.
fn has_rows(project: &Scratch, model: &str, expected: &str) -> Result<(), String> {
    let sql = format!("SELECT * FROM {model}");
    let arguments = ["query", &sql, "--format", "arrow", "--engine", "embedded"];
    let output = project.command().args(arguments).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let stream = StreamReader::try_new(Cursor::new(output.stdout), None).unwrap();
    let schema = stream.schema();
    let chunks: Vec<_> = stream.map(Result::unwrap).collect();
    compare::table(
        &arrow::compute::concat_batches(&schema, &chunks).unwrap(),
        expected,
    )
}
