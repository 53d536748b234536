//! Tables of each format, kept as they were written. Every later release must be able to run on
//! from them.

use std::fs;
use std::path::{Path, PathBuf};

use everwas::RunOptions;

use crate::scratch::Scratch;

const MODELS: [(&str, &str); 4] = [
    (
        "history",
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, invalidate_hard_deletes true, \
         ingest_column got, version_key_name version_key, close_reason_name reason)",
    ),
    (
        "events",
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
    ),
    (
        "latest",
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)",
    ),
    (
        "days",
        "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)",
    ),
];

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

fn copy(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from).into_iter().map(Result::unwrap) {
        let target = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        }
        .unwrap();
    }
}

/// The project, with the batches of these days.
fn project(days: &[u32]) -> Scratch {
    let project = Scratch::new();
    for (name, kind) in MODELS {
        let query = "SELECT id::INT, value::STRING, day::DATE, _file_time AS got FROM raw.s";
        project.write(
            &format!("models/{name}.sql"),
            format!("MODEL (name db.{name}, kind {kind});\n{query}"),
        );
    }
    for day in days {
        deliver(&project, *day);
    }
    project
}

fn deliver(project: &Scratch, day: u32) {
    let row = |id: u32| {
        format!(
            "{id},v{},2024-03-0{}",
            if id == 10 { day } else { 0 },
            day + 1 - id % 2
        )
    };
    let rows: Vec<_> = (day..day + 30).map(row).collect();
    project.write(
        &format!("sources/raw/s/2024-03-0{}.csv", day + 1),
        format!("id,value,day\n{}\n", rows.join("\n")),
    );
}

fn run(project: &Scratch) {
    let report = project
        .project()
        .run(&RunOptions::default().execution_time("2024-04-01".parse().unwrap()))
        .unwrap();
    assert_eq!(
        report.errors().map(ToString::to_string).collect::<Vec<_>>(),
        [""; 0]
    );
    // A warning would say that a batch's checksum no longer matches.
    assert_eq!(
        report
            .models
            .iter()
            .flat_map(|model| model.warnings.clone())
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

/// What the fixture has been through: it has deletion vectors, a journal, a checkpoint, a forgotten
/// key and a run to undo.
fn written_today() -> Scratch {
    let project = project(&[1]);
    run(&project);
    project
        .project()
        .forget("db.history", &[Some("20")])
        .unwrap();
    for day in [2, 3] {
        deliver(&project, day);
        run(&project);
    }
    project
}

fn tables(project: &Scratch) -> [Vec<String>; 4] {
    MODELS.map(|(name, _)| project.rows(&format!("SELECT * FROM db.{name}")))
}

#[test]
fn tables_of_format_1_run_on() {
    run_on(1);
}

#[test]
fn tables_of_format_2_run_on() {
    run_on(2);
}

fn run_on(format: u32) {
    let kept = project(&[1, 2, 3]);
    let fresh = written_today();
    copy(&fixture(format), &kept.path("warehouse"));
    assert_eq!(kept.everwas("check").code, 0);
    assert_eq!(tables(&kept).map(|rows| rows.len()), [33, 34, 32, 60]);
    assert_eq!(tables(&kept), tables(&fresh));
    for project in [&kept, &fresh] {
        project.project().undo("db.history").unwrap();
        deliver(project, 4);
        run(project);
        assert_eq!(
            project.everwas("restate db.history --from 2024-03-03").code,
            0
        );
    }
    assert_eq!(tables(&kept), tables(&fresh));
    assert_eq!(kept.everwas("check").code, 0);
}

/// The fixtures' runs all have one execution time, and their `forget` has a later one.
#[test]
fn an_older_table_tells_what_it_knew() {
    for format in [1, 2] {
        let kept = project(&[1, 2, 3, 4]);
        copy(&fixture(format), &kept.path("warehouse"));
        let known = |model: &str, time: &str| {
            format!("SELECT * FROM as_of('db.{model}', '2024-04-01', '{time}')")
        };
        let before = kept.rows("SELECT * FROM as_of('db.events', '2024-04-01')");
        assert_eq!(kept.everwas("run --execution-time 2024-05-01").code, 0);
        assert_eq!(kept.rows(&known("events", "2024-04-15")), before);
        assert_ne!(kept.rows(&known("events", "2024-05-01")), before);
        assert_eq!(kept.rows(&known("events", "2024-03-31")), [""; 0]);

        let first = kept.rows(&known("history", "2024-04-15"));
        let first: Vec<_> = first
            .iter()
            .map(|row| row.split(',').take(2).collect::<Vec<_>>().join(","))
            .collect();
        let mut expected: Vec<_> = (1..31)
            .filter(|id| *id != 20)
            .map(|id| format!("{id},v{}", u8::from(id == 10)))
            .collect();
        expected.sort();
        assert_eq!(first, expected);
    }
}

/// This table was written before entries had revisions. Its run of 4 March had the batches of 1 and 3
/// March, that of 5 March a late one of 2 March, and that of 7 March one of 6 March.
#[test]
fn a_table_without_revisions_tells_as_far_back_as_its_last_late_batch() {
    let project = Scratch::with_model(
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [price], ingest_column got)",
        "SELECT id::INT, price::INT, _file_time AS got FROM s.t",
    );
    copy(
        &fixture(2).with_file_name("no-revisions"),
        &project.path("warehouse"),
    );
    for day in [1, 2, 3, 4, 6] {
        project.write(
            &format!("sources/s/t/2024-03-0{day}.csv"),
            format!("id,price\n1,{day}0\n"),
        );
    }
    let price = |time: &str, known: &str| {
        project.rows(&format!(
            "SELECT price FROM as_of('db.m', '2024-03-{time}', '2024-03-{known}')"
        ))
    };
    for has_run in [false, true] {
        if has_run {
            project.run_at("2024-03-08");
        }
        assert_eq!(
            [price("06", "05"), price("06", "07"), price("04", "07")],
            [["30"], ["60"], ["30"]]
        );
        let refused = project.everwas("as-of db.m 2024-03-02 --known-at 2024-03-04");
        assert_eq!(refused.code, 1);
        assert!(
            refused
                .stderr
                .contains("earliest time that it can tell of is 2024-03-05")
        );
    }
    assert_eq!(price("04", "08"), ["40"]);
}

/// Does each thing that reads a table's past, with the commit that moved it to format 2 in between.
#[test]
fn the_past_of_format_1_stays_within_reach() {
    let kept = project(&[1, 2, 3]);
    let fresh = written_today();
    copy(&fixture(1), &kept.path("warehouse"));
    let before = tables(&kept);
    for project in [&kept, &fresh] {
        deliver(project, 5);
        run(project);
        for (name, _) in MODELS {
            project.project().undo(&format!("db.{name}")).unwrap();
        }
        assert_eq!(tables(project), before);
        run(project);
        deliver(project, 4);
        project.age();
        for command in ["run", "compact", "forget db.history 10 --yes", "check"] {
            let output = project.everwas(command);
            assert_eq!(output.code, 0, "{command}: {}", output.stderr);
        }
    }
    assert_eq!(tables(&kept), tables(&fresh));
    let entry = kept.path("warehouse/db/latest/_delta_log/00000000000000000003.json");
    assert!(
        fs::read_to_string(entry)
            .unwrap()
            .contains(r#""everwas.format":"2""#)
    );
}

#[test]
fn a_purged_batch_of_format_1_gets_its_late_rows() {
    let project = project(&[1, 2]);
    copy(&fixture(1), &project.path("warehouse"));
    let late = "id,value,day\n900,v0,2024-03-04\n";
    project.write("sources/raw/s/2024-03-04_late.csv", late);
    let output = project.everwas("run db.latest");
    assert!(output.stderr.contains("--force"), "{}", output.stderr);
    assert_eq!(project.everwas("run db.latest --force").code, 0);
    assert_eq!(project.rows("SELECT count(*) FROM db.latest"), ["33"]);
}

#[test]
fn an_edit_does_not_rewrite_an_event_that_format_1_applied_and_lost() {
    let project = project(&[2, 3]);
    copy(&fixture(1), &project.path("warehouse"));
    assert_eq!(project.everwas("run db.events").code, 0);
    deliver(&project, 1);
    let model = fs::read_to_string(project.path("models/events.sql")).unwrap();
    let edited = model.replace("value::STRING", "upper(value::STRING) AS value");
    project.write("models/events.sql", edited);
    let output = project.everwas("run db.events");
    assert!(
        output.stderr.contains("may be an edit"),
        "{}",
        output.stderr
    );
}

#[test]
fn a_newer_format_is_refused() {
    let project = project(&[1]);
    run(&project);
    let entry = "warehouse/db/latest/_delta_log/00000000000000000000.json";
    let text = fs::read_to_string(project.path(entry)).unwrap();
    project.write(
        entry,
        text.replace(r#""everwas.format":"2""#, r#""everwas.format":"3""#),
    );
    assert!(
        project
            .everwas("run db.latest")
            .stderr
            .contains("has format 3")
    );
}

/// Once a format is released, its fixture must never be written again. So this does nothing while
/// it exists.
#[test]
#[ignore = "writes the fixture"]
fn write_the_fixture() {
    let fixture = fixture(2);
    assert!(!fixture.exists(), "delete {} first", fixture.display());
    let project = written_today();
    // More commits, until the state has been merged and the log has a checkpoint.
    for _ in 0..4 {
        project.project().undo("db.latest").unwrap();
        run(&project);
    }
    copy(&project.path("warehouse"), &fixture);
}
