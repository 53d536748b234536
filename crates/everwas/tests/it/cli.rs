//! What the commands print, with their exit codes.

use insta::assert_snapshot;

use crate::scratch::Scratch;

fn transcript(project: &Scratch, commands: &[&str]) -> String {
    let entry = |command: &&str| {
        let output = project.everwas(command);
        let stderr: String = output.stderr.lines().flat_map(|line| ["! ", line, "\n"]).collect();
        format!("$ everwas {command}\n{stderr}{}[exit {}]\n\n", output.stdout, output.code)
    };
    commands
        .iter()
        .map(entry)
        .collect::<String>()
        .replace(project.root().canonicalize().unwrap().to_str().unwrap(), "[project]")
}

#[test]
fn a_first_history() {
    let project = Scratch::new();
    let first = transcript(&project, &["run", "init", "init", "log shop.menu", "run --execution-time 2024-03-01"]);
    project
        .write("sources/exports/menu.csv", "id,name,price\n1,Dumplings,19.50\n3,Soy milk,3.50\n4,\"茶叶蛋, two\",\n");
    let query = "query 'SELECT * FROM shop.menu WHERE id IN (1, 4) ORDER BY id, valid_from'";
    let second = transcript(
        &project,
        &[
            "run --execution-time 2024-03-02",
            "run shop.menu --execution-time 2024-03-03 --json",
            query,
            &format!("{query} --format csv"),
            &format!("{query} --format json"),
            "undo shop.menu",
            "forget shop.menu 2",
            "forget shop.menu two --yes",
            "forget shop.menu 2 --yes",
            "run shop.mneu",
            "run --execution-time yesterday",
        ],
    );
    assert_snapshot!(first + &second);
}

#[test]
fn mistakes() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)";
    let attempt = |(kind, query, rows): (&str, &str, &str)| {
        let project = Scratch::with_model(kind, query);
        project.write("sources/raw/s.csv", format!("id,price\n{rows}"));
        transcript(&project, &["run"])
    };
    let attempts = [
        ("SCD_TYPE_2 (unique_key id, invalidate_hard_delete true)", "SELECT * FROM raw.s", ""),
        ("SCD_TYPE_2 (unique_key id)", "SELECT * FROM raw.s", ""),
        ("SCD_TYPE_2_BY_COLUMN (unique_key id, columns [prise])", "SELECT * FROM raw.s", ""),
        (kind, "SELECT id,\n  prise FROM raw.s", ""),
        (kind, "SELECT id price cost FROM raw.s", ""),
        (kind, "SELECT * FROM raw.z", ""),
        (kind, "SELECT id, price::INT FROM raw.s", "1,2\n2,free\n"),
        (kind, "SELECT * FROM raw.s", "1,2\n1,3\n"),
    ];
    assert_snapshot!(attempts.map(attempt).concat());
}

#[test]
fn batches_and_their_log() {
    let kind = "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)";
    let project = Scratch::with_model(kind, "SELECT day::DATE, got::DATE FROM raw.s");
    project.write(
        "sources/raw/s.csv",
        "day,got\n2024-03-01,2024-03-02\n2024-03-02,2024-03-02\n2024-03-05,2024-03-06\n,2024-03-06\n",
    );
    project.write(
        "ranges.json",
        r#"[{"ingest_timestamp": "2024-03-02 06:00", "min_date": "2024-03-01", "max_date": "2024-03-02"}]"#,
    );
    assert_snapshot!(transcript(
        &project,
        &[
            "run --execution-time 2024-04-01",
            "restate db.m --from 2024-03-06 --execution-time 2024-04-02 --json",
            "log db.m",
            "log db.m --format json",
            "windows ranges.json --period-days 1 --format json",
        ]
    ));
}

#[test]
fn a_closed_pipe_ends_a_query_quietly() {
    let project = Scratch::new();
    let mut command = project.command();
    command.args(["query", "SELECT * FROM range(100000)", "--format", "csv"]);
    let mut child = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), [].as_slice()));
}
