//! Sources that a case file cannot hold: standard input, Delta tables that a run wrote, and
//! Postgres.

mod change_feed;
mod files;
#[cfg(unix)]
mod postgres;

use std::fs::File;

use crate::scratch::Scratch;

const HISTORY: &str =
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true)";

#[test]
fn standard_input_feeds_every_model_that_reads_it() {
    let project = Scratch::with_model(HISTORY, "SELECT * FROM s.piped");
    project.write(
        "models/n.sql",
        "MODEL (name db.n, kind FULL); SELECT count(*) AS n FROM s.piped",
    );
    project.write(
        "everwas.toml",
        "[sources.'s.piped']\npath = '-'\nformat = 'jsonl'",
    );
    project.write("piped", "{\"id\": 1}\n{\"id\": 2}\n");
    let output = project
        .command()
        .arg("run")
        .stdin(File::open(project.path("piped")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(project.rows("SELECT id, n FROM db.m, db.n"), ["1,2", "2,2"]);

    let nothing = project.everwas("run db.m");
    assert!(
        nothing.code == 1 && nothing.stderr.contains("`stdin` is empty"),
        "{}",
        nothing.stderr
    );
}

#[test]
fn another_projects_history_is_a_source() {
    let upstream = Scratch::with_model(HISTORY, "SELECT * FROM s.t");
    let rows = |first: &str| {
        (2..=50).fold(format!("{first}\n"), |text, id| {
            format!("{text}{{\"id\": {id}}}\n")
        })
    };
    upstream.write(
        "sources/s/t.jsonl",
        rows(r#"{"id": 1, "crew": [{"name": "Ada"}]}"#),
    );
    upstream.run_at("2024-03-01");
    upstream.write(
        "sources/s/t.jsonl",
        rows(r#"{"id": 1, "crew": [{"name": "Bo"}]}"#),
    );
    upstream.run_at("2024-03-02");

    let project = Scratch::new();
    project.write(
        "everwas.toml",
        format!(
            "[sources.'up.m']\npath = '{}'",
            upstream.path("warehouse/db/m").display()
        ),
    );
    assert_eq!(project.rows("SELECT count(*) FROM up.m"), ["51"]);
    assert_eq!(
        project.rows("SELECT crew[1].name, valid_to IS NULL FROM up.m WHERE id = 1"),
        ["Ada,false", "Bo,true"]
    );
}

/// The command must fail, and say each phrase.
#[track_caller]
fn assert_stops(project: &Scratch, arguments: &str, phrases: &[&str]) {
    let output = project.everwas(arguments);
    assert_ne!(output.code, 0, "{}", output.stdout);
    for phrase in phrases {
        assert!(output.stderr.contains(phrase), "{}", output.stderr);
    }
}

/// The command must succeed. Returns its warnings.
#[track_caller]
fn succeed(project: &Scratch, arguments: &str) -> String {
    let output = project.everwas(arguments);
    assert_eq!(output.code, 0, "{}", output.stderr);
    output.stderr
}
