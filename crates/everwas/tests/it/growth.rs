//! A table that runs every five minutes stays in shape without `compact`.

use std::collections::BTreeSet;
use std::fs;

use everwas::{RunOptions, Time};
use serde_json::Value;

use crate::scratch::Scratch;

const HISTORY: &str = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, \
                       invalidate_hard_deletes true, ingest_column got)";
const QUERY: &str = "SELECT id::INT, value::INT, _file_time AS got FROM raw.s";
const ALL: &str = "SELECT * FROM db.m";

/// The time of a run, as a file's name has it.
fn time_of(run: u32) -> String {
    format!("2024-03-01T{:02}{:02}", run / 12, run % 12 * 5)
}

/// One key changes, one comes and one goes.
fn deliver(project: &Scratch, run: u32) {
    project.write(
        &format!("sources/raw/s/{}.csv", time_of(run)),
        format!("id,value\n0,{run}\n{run},0\n"),
    );
}

fn play(project: &Scratch, runs: impl IntoIterator<Item = u32>) {
    for run in runs {
        deliver(project, run);
        project.run_at("2024-04-01");
    }
}

fn bytes(project: &Scratch, part: &str) -> u64 {
    let files = project.files("warehouse").into_iter();
    let files = files.filter(|path| path.to_string_lossy().contains(part));
    files.map(|path| path.metadata().unwrap().len()).sum()
}

/// Every line of the Delta log, oldest first.
fn log_lines(project: &Scratch) -> Vec<Value> {
    let mut lines = Vec::new();
    for path in project.files("warehouse/db/m/_delta_log") {
        if path.extension().is_some_and(|ending| ending == "json") {
            let entry = fs::read_to_string(path).unwrap();
            lines.extend(entry.lines().map(|line| line.parse::<Value>().unwrap()));
        }
    }
    lines
}

/// How many data files the newest version has.
fn data_files(project: &Scratch) -> usize {
    let mut paths = BTreeSet::new();
    for line in log_lines(project) {
        if let Some(path) = line["remove"]["path"].as_str() {
            paths.remove(path);
        }
        paths.extend(line["add"]["path"].as_str().map(str::to_owned));
    }
    paths.len()
}

#[test]
fn ten_times_the_runs_take_at_most_fifteen_times_the_bytes() {
    let project = Scratch::with_model(HISTORY, QUERY);
    let parts = ["state-", "_delta_log", ""];
    play(&project, 1..=14);
    let early = parts.map(|part| bytes(&project, part));
    play(&project, 15..=140);
    for (part, early) in parts.into_iter().zip(early) {
        let late = bytes(&project, part);
        assert!(late <= 15 * early, "`{part}`: {early} and then {late}");
    }
    assert!(data_files(&project) < 40, "{}", data_files(&project));
    let log = project.files("warehouse/db/m/_delta_log");
    let checkpoints = log
        .iter()
        .filter(|path| path.to_string_lossy().ends_with(".parquet"));
    assert_eq!(checkpoints.count(), 4);

    // A week on, a run deletes all that the last version does not need.
    project.age();
    let before = project.rows(ALL);
    play(&project, [141]);
    let files = project.files("warehouse").len() - project.files("warehouse/db/m/_delta_log").len();
    assert!(files < 80, "{files}");
    project.project().undo("db.m").unwrap();
    assert_eq!(project.rows(ALL), before);
    assert_eq!(project.everwas("check").stdout, "db.m: ok\n");
}

#[test]
fn runs_merge_the_files_of_every_kind_and_change_no_row_by_it() {
    let runs = || (1..=24).filter(|run| *run != 5);
    for kind in [
        HISTORY,
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)",
        "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by id",
        "INCREMENTAL_UNMANAGED (ingest_column got)",
    ] {
        let project = Scratch::with_model(kind, QUERY);
        play(&project, runs());
        assert!(
            data_files(&project) < 16,
            "{kind}: {}",
            data_files(&project)
        );
        // The late batch falls in the middle of merged files.
        play(&project, [5]);
        let at_once = Scratch::with_model(kind, QUERY);
        (1..24).for_each(|run| deliver(&at_once, run));
        play(&at_once, [24]);
        assert_eq!(project.rows(ALL), at_once.rows(ALL), "{kind}");
    }
}

#[test]
fn merging_a_table_that_is_only_appended_to_is_no_change_of_data() {
    let project = Scratch::with_model("INCREMENTAL_UNMANAGED (ingest_column got)", QUERY);
    play(&project, 1..=11);
    let count = |action: &str, is_change: bool| {
        let lines = log_lines(&project).into_iter();
        lines
            .filter(|line| line[action]["dataChange"] == is_change)
            .count()
    };
    assert_eq!([count("add", true), count("add", false)], [11, 1]);
    assert_eq!([count("remove", true), count("remove", false)], [0, 10]);
}

#[test]
fn a_time_range_is_merged_after_its_audits() {
    let project = Scratch::with_model(
        "INCREMENTAL_BY_TIME_RANGE (time_column day), start '2024-03-01', audits \
         (unique_values(columns := [id]))",
        "SELECT 1 AS id, @start_date AS day",
    );
    for day in 2..=14 {
        project.run_at(&format!("2024-03-{day:02}"));
    }
    assert_eq!(project.rows(ALL).len(), 13);
    assert_eq!(data_files(&project), 4);
}

#[test]
fn a_merged_journal_keeps_the_order_of_entries_with_one_time() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, ingest_column got, on_new_column \
                'backfill')";
    let project = Scratch::with_model(kind, "SELECT *, _file_time AS got FROM raw.s");
    let write = |run: u32, text: String| {
        project.write(&format!("sources/raw/s/{}.csv", time_of(run)), text);
    };
    write(1, "id,value\n0,0\n".into());
    project.run_at("2024-04-01");
    let before = project.rows("SELECT id, value, valid_from, valid_to FROM db.m");
    // Run 2 drops the version to fill `extra`, opens it again, and then closes it.
    for run in 2..=13 {
        write(run, format!("id,value,extra\n0,{run},x\n"));
        project.run_at("2024-04-01");
    }
    for run in 2..=13 {
        project.remove(&format!("sources/raw/s/{}.csv", time_of(run)));
    }
    let from: Time = "2024-03-01T00:10:00".parse().unwrap();
    let options = RunOptions::default().allow_missing(true);
    project.project().restate("db.m", from, &options).unwrap();
    assert_eq!(
        project.rows("SELECT id, value, valid_from, valid_to FROM db.m"),
        before
    );
    assert_eq!(project.rows("SELECT count(extra) FROM db.m"), ["0"]);
}
