//! What `--verbose` says.

use crate::scratch::Scratch;

const HISTORY: &str = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)";

#[test]
fn it_times_each_step_and_leaves_stdout_alone() {
    let project = Scratch::with_model(HISTORY, "SELECT * FROM raw.s");
    project.write("sources/raw/s.csv", "id,price\n1,2\n");
    let output = project.everwas("run --json -v");
    assert_eq!(output.code, 0, "{}", output.stderr);
    serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap();
    for step in [
        "load_table",
        "plan_query",
        "discover",
        "apply",
        "audits",
        "commit",
    ] {
        let is_timed = |line: &str| {
            line.contains("db.m") && line.contains(step) && line.contains("time.busy=")
        };
        assert!(
            output.stderr.lines().any(is_timed),
            "{step}: {}",
            output.stderr
        );
    }
    assert!(!output.stderr.contains("restart"), "{}", output.stderr);
    assert_eq!(project.everwas("run").stderr, "");
}

#[test]
fn it_says_why_a_run_starts_again() {
    let project = Scratch::with_model(HISTORY, "SELECT * FROM raw.s");
    project.write("sources/raw/s.csv", "id,price\n1,2\n1,2\n");
    let said = project.everwas("run -v --execution-time 2024-03-01").stderr;
    assert!(
        said.contains(r#"restart reason="a batch has duplicate keys""#),
        "{said}"
    );

    project.write("sources/raw/s.csv", "id,price\n1,2.5\n");
    let said = project.everwas("run -v --execution-time 2024-03-02").stderr;
    assert!(said.contains("the column `price` needs the type"), "{said}");
    assert!(said.contains("attempt{number=2}:widen"), "{said}");
}
