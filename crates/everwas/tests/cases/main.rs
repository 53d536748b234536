//! Plays each `.case` file in the folders here as a test of its own. `docs/testing.md` describes
//! their steps.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a test fails by panicking"
)]

mod compare;
mod play;
#[path = "../it/scratch.rs"]
#[expect(dead_code, reason = "the cases use only the binary")]
mod scratch;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use walkdir::WalkDir;

use self::play::play;
use self::scratch::Scratch;

/// The folders whose cases also run with their warehouse on S3.
const ON_S3: [&str; 5] = ["history", "batches", "repair", "columns", "applied"];

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut trials = vec![Trial::test("null_is_not_empty_text", || {
        null_is_not_empty_text();
        Ok(())
    })];
    for entry in WalkDir::new(&root).min_depth(2).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let folder = path
            .parent()
            .unwrap()
            .file_name()
            .unwrap()
            .to_str()
            .unwrap();
        let name = format!("{folder}::{}", path.file_stem().unwrap().display());
        let trial = |prefix: &str, project: fn() -> Scratch| {
            let case = std::fs::read_to_string(&path).unwrap();
            Trial::test(format!("{prefix}{name}"), move || {
                Ok(play(&case, &project())?)
            })
        };
        // The tests that need a server are ignored unless they are asked for.
        if folder == "spark" {
            trials.push(trial("on_spark::", Scratch::on_spark).with_ignored_flag(true));
        } else {
            trials.push(trial("", Scratch::new));
        }
        if ON_S3.contains(&folder) {
            trials.push(trial("on_s3::", Scratch::on_s3).with_ignored_flag(true));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The runner itself must fail a case that has one for the other.
fn null_is_not_empty_text() {
    let project = Scratch::with_model("FULL", "SELECT '' AS blank, NULL::STRING AS missing");
    play("=== run run", &project).unwrap();
    let table = "=== table db.m";
    let printed = "=== csv query 'SELECT * FROM db.m' --format csv";
    let holds = |step, row| play(&format!("{step}\nblank,missing\n{row}"), &project).is_ok();
    for step in [table, printed] {
        assert!(holds(step, r#""",\N"#), "{step}");
        assert!(!holds(step, r"\N,\N"), "{step}");
        assert!(!holds(step, r#""","""#), "{step}");
    }
}
