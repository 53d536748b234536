//! What the commands print, with their exit codes.

use std::fmt::Write;

use insta::assert_snapshot;

use crate::scratch::{Scratch, without_durations};

fn transcript(project: &Scratch, commands: &[&str]) -> String {
    let entry = |command: &&str| {
        let output = project.everwas(command);
        let stderr: String = output
            .stderr
            .lines()
            .flat_map(|line| ["! ", line, "\n"])
            .collect();
        format!(
            "$ everwas {command}\n{stderr}{}[exit {}]\n\n",
            without_durations(&output.stdout),
            output.code
        )
    };
    commands.iter().map(entry).collect::<String>().replace(
        project.root().canonicalize().unwrap().to_str().unwrap(),
        "[project]",
    )
}

#[test]
fn a_first_history() {
    let project = Scratch::new();
    let first = transcript(
        &project,
        &[
            "run",
            "init",
            "init",
            "log shop.menu",
            "run --execution-time 2024-03-01",
        ],
    );
    project.write(
        "sources/exports/menu.csv",
        "id,name,price\n1,Dumplings,19.50\n3,Soy milk,3.50\n4,\"茶叶蛋, two\",\n",
    );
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
        (
            "SCD_TYPE_2 (unique_key id, invalidate_hard_delete true)",
            "SELECT * FROM raw.s",
            "",
        ),
        ("SCD_TYPE_2 (unique_key id)", "SELECT * FROM raw.s", ""),
        (
            "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [prise])",
            "SELECT * FROM raw.s",
            "",
        ),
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
        "day,got\n2024-03-01,2024-03-02\n2024-03-02,2024-03-02\n2024-03-05,2024-03-06\n,\
         2024-03-06\n",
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
fn questions_about_a_history() {
    let project = Scratch::new();
    project.write(
        "menu.csv",
        "id,name,price\n1,Dumplings,18.5\n2,茶叶蛋,2\n3,Soy milk,2\n",
    );
    let first = transcript(
        &project,
        &[
            "track menu.csv",
            "track menu.csv --key id --execution-time 2024-03-01",
        ],
    );
    project.write(
        "menu.csv",
        "id,name,price\n1,Dumplings,19.5\n2,卤蛋,2.5\n4,Congee,6\n",
    );
    let second = transcript(
        &project,
        &[
            "plan --execution-time 2024-03-02",
            "plan --execution-time 2024-03-02 --json",
            "track menu.csv --execution-time 2024-03-02",
            "as-of history.menu 2024-03-01",
            "history history.menu 2",
            "history history.menu 9 --format csv",
            "diff history.menu 2024-03-01 2024-03-02",
            "diff history.menu 2024-03-01 2024-03-02 -o changes.txt",
            "report -o report.html",
        ],
    );
    assert_snapshot!(first + &second);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = Scratch::new();
    project.everwas("init");
    project.everwas("run");
    let rows = ["csv", "json", "parquet", "arrow"]
        .map(|format| format!("query 'FROM range(100000)' --format {format}"));
    let others = [
        "completions zsh",
        "plan",
        "report -o -",
        "as-of shop.menu 2024-03-01",
        "--help",
    ];
    for arguments in rows.iter().map(String::as_str).chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = project
            .command()
            .args(shlex::split(arguments).unwrap())
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!(
            (
                output.status.code(),
                String::from_utf8(output.stderr).unwrap()
            ),
            (Some(0), String::new()),
            "{arguments}"
        );
    }
}

#[test]
fn the_reference_is_the_help() {
    let project = Scratch::new();
    let help = |command: &str| {
        let text = project.everwas(&format!("{command} --help")).stdout;
        text.lines()
            .flat_map(|line| [line.trim_end(), "\n"])
            .collect::<String>()
    };
    let overview = help("");
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let mut page = format!(
        "# Command reference\n\nThis page is what `--help` prints. `INSTA_UPDATE=always cargo \
         test the_reference` writes it again.\n\n```text\n{overview}```\n"
    );
    let completions = project.everwas("completions bash").stdout;
    for name in names.filter(|name| *name != "help") {
        let help = help(name);
        assert!(
            help.contains(&format!(":\n  everwas {name}")),
            "`{name}` has no example"
        );
        assert!(
            completions.contains(&format!("everwas,{name})")),
            "`{name}` is not completed"
        );
        write!(page, "\n## {name}\n\n```text\n{help}```\n").unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/reference.md is stale; its first lines say how to write it"
    );
}
