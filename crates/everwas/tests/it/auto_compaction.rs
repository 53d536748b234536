//! `compact` and `check`.

use std::fs;
use std::path::PathBuf;

use everwas::{Compaction, ErrorKind, ModelReport, RunOptions};

use crate::scratch::Scratch;

const HISTORY: &str = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, \
                       invalidate_hard_deletes true, ingest_column got, valid_to_current \
                       '9999-12-31')";
const UUID: &str = "0b9f1c1e-6f0a-4c55-9d55-3f1f8a7c2e10";
const ALL: &str = "SELECT * FROM db.m";

fn with_days(kind: &str, days: u32) -> Scratch {
    let project = Scratch::with_model(
        kind,
        "SELECT id::INT, value::INT, day::DATE, _file_time AS got FROM raw.s",
    );
    (1..=days).for_each(|day| run_day(&project, day));
    project
}

/// Each day one key goes, one comes and one changes.
fn run_day(project: &Scratch, day: u32) {
    let row = |id: u32| {
        format!(
            "{id},{},2024-03-{:02}",
            if id == 20 { day } else { 0 },
            day + 1 - id % 2
        )
    };
    let rows: Vec<_> = (day..day + 40).map(row).collect();
    project.write(
        &format!("sources/raw/s/2024-03-{:02}.csv", day + 1),
        format!("id,value,day\n{}\n", rows.join("\n")),
    );
    project.run_at("2024-04-01");
}

fn compact(project: &Scratch) -> Compaction {
    let report = project
        .project()
        .compact(&RunOptions::default())
        .unwrap()
        .models
        .remove(0);
    report
        .compaction
        .unwrap_or_else(|| panic!("{:?}", report.error))
}

fn check(project: &Scratch) -> ModelReport {
    project
        .project()
        .check(&RunOptions::default())
        .unwrap()
        .models
        .remove(0)
}

fn named(project: &Scratch, part: &str) -> Vec<PathBuf> {
    let files = project.files("warehouse").into_iter();
    files
        .filter(|path| path.file_name().unwrap().to_string_lossy().contains(part))
        .collect()
}

#[test]
fn compact_changes_no_row_and_no_later_run() {
    for (kind, written) in [
        (HISTORY, 3),
        ("INCREMENTAL_BY_UNIQUE_KEY (unique_key id)", 1),
        ("INCREMENTAL_UNMANAGED (ingest_column got)", 1),
        (
            "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by value",
            1,
        ),
        // Each day has one file already.
        (
            "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)",
            0,
        ),
    ] {
        let [compacted, plain] = [(); 2].map(|()| {
            let project = with_days(kind, 0);
            for day in 1..=3 {
                run_day(&project, day);
                if !kind.contains("ingest_column") {
                    project.remove(&format!("sources/raw/s/2024-03-0{}.csv", day + 1));
                }
            }
            project
        });
        assert_eq!(compact(&compacted).written_files, written, "{kind}");
        assert_eq!(compacted.rows(ALL), plain.rows(ALL), "{kind}");
        assert_eq!(compact(&compacted), Compaction::default(), "{kind}");
        assert_eq!(named(&compacted, "checkpoint.parquet").len(), 1, "{kind}");
        for project in [&compacted, &plain] {
            project.project().undo("db.m").unwrap();
            compact(&compacted);
            run_day(project, 4);
        }
        assert_eq!(compacted.rows(ALL), plain.rows(ALL), "{kind}");
        assert!(check(&compacted).error.is_none(), "{kind}");
    }
}

#[test]
fn compact_deletes_only_what_has_been_unused_for_a_week() {
    let project = with_days(HISTORY, 3);
    compact(&project);
    let orphans = [
        "open-UUID.parquet",
        "ended-UUID.parquet#123",
        "_everwas/journal-UUID.parquet",
        "_everwas/scratch-UUID/data/part-0.parquet",
        "_delta_log/5.json#9",
    ];
    let spared = [
        "NOTES.md",
        "draft#1",
        "model.bin",
        "open-orders.parquet",
        "year=2023/part-0.parquet",
        "_everwas/notes.txt",
        "_delta_log_old/0.json",
        "_checkpoints/a.parquet",
        "inner/_delta_log/0.json",
        "inner/part.parquet",
    ];
    let in_table = |name: &str| format!("warehouse/db/m/{}", name.replace("UUID", UUID));
    orphans
        .iter()
        .chain(&spared)
        .for_each(|name| project.write(&in_table(name), "x"));
    assert_eq!(compact(&project).deleted_files, 0);

    // A week on, the next run replaces files that are old, but were in use until now.
    project.age();
    let before = project.rows(ALL);
    run_day(&project, 4);
    project.write(&in_table("superseded-UUID.parquet"), "x");
    assert!(compact(&project).deleted_files > orphans.len() as u64);
    assert!(
        orphans
            .iter()
            .all(|name| !project.path(&in_table(name)).exists())
    );
    assert!(
        spared
            .iter()
            .chain(&["superseded-UUID.parquet"])
            .all(|name| project.path(&in_table(name)).exists())
    );
    project.project().undo("db.m").unwrap();
    assert_eq!(project.rows(ALL), before);
    assert_eq!(
        project.project().undo("db.m").unwrap_err().kind(),
        ErrorKind::Refused
    );

    // The journal is never past retention.
    project.age();
    compact(&project);
    assert_eq!(project.everwas("restate db.m --from 2024-03-03").code, 0);
    assert_eq!(project.rows(ALL), with_days(HISTORY, 4).rows(ALL));
}

#[test]
fn a_killed_runs_state_does_not_cost_the_next_run_its_undo() {
    let project = with_days("FULL (ingest_column got)", 9);
    project.write("warehouse/db/m/_everwas/state-10000000001.json", "{}");
    project.age();
    let before = project.rows(ALL);
    run_day(&project, 10);
    assert_eq!(named(&project, "state-10000000001").len(), 0);
    // The state before the run, with its packed patch, and the run's own.
    assert_eq!(named(&project, "state-").len(), 3);
    project.project().undo("db.m").unwrap();
    assert_eq!(project.rows(ALL), before);
}

#[test]
fn forget_erases_half_written_files_but_none_of_a_users() {
    let project = with_days(HISTORY, 1);
    for name in [
        "open-UUID.parquet#1",
        "_everwas/journal-UUID.parquet#2",
        "_delta_log/1.json#3",
        "b/_delta_log/0.json",
        "b/c",
        "b/mine.parquet",
        "_notes/a",
    ] {
        let name = name.replace("UUID", UUID);
        project.write(&format!("warehouse/db/m/{name}"), "20");
    }
    project.project().forget("db.m", &[Some("20")]).unwrap();
    assert_eq!(
        (
            named(&project, "#").len(),
            project.files("warehouse/db/m/b").len()
        ),
        (0, 3)
    );
    assert!(project.path("warehouse/db/m/_notes/a").exists());
}

#[test]
fn a_damaged_or_missing_file_is_named() {
    let project = with_days(HISTORY, 2);
    assert!(check(&project).error.is_none());
    let newest_state = named(&project, "state-").pop().unwrap();
    let parts = [
        "open-",
        "superseded-",
        "ended-",
        "journal-",
        "deletion_vector_",
        "0000.json",
    ];
    let files = parts.map(|part| named(&project, part).pop().unwrap());
    for path in files.into_iter().chain([newest_state]) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let whole = fs::read(&path).unwrap();
        for damage in [
            None,
            Some(Vec::new()),
            Some(whole[..whole.len() / 2].to_vec()),
            Some(vec![b'?'; whole.len()]),
        ] {
            damage
                .as_ref()
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            let error = check(&project)
                .error
                .unwrap_or_else(|| panic!("{name} went unnoticed"));
            assert!(
                error.kind() == ErrorKind::Table && error.message().contains(name),
                "{name}: {error:?}"
            );
        }
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn a_table_that_has_lost_its_log_is_not_made_again() {
    let project = with_days(HISTORY, 2);
    fs::remove_dir_all(project.path("warehouse/db/m/_delta_log")).unwrap();
    let output = project.everwas("run");
    assert!(
        output.code == 1
            && output
                .stderr
                .contains("`warehouse/db/m/_delta_log` is missing"),
        "{}",
        output.stderr
    );
}

#[test]
fn check_names_a_key_with_two_open_versions() {
    let project = with_days(HISTORY, 1);
    let entry =
        fs::read_to_string(project.path("warehouse/db/m/_delta_log/00000000000000000000.json"))
            .unwrap();
    let add = entry
        .lines()
        .find(|line| line.starts_with(r#"{"add""#))
        .unwrap();
    let file = &named(&project, "open-")[0];
    fs::copy(file, project.path("warehouse/db/m/copy.parquet")).unwrap();
    let add = add.replace(file.file_name().unwrap().to_str().unwrap(), "copy.parquet");
    project.write("warehouse/db/m/_delta_log/00000000000000000001.json", add);
    // Compacting must not make the foreign commit pass for one of ours.
    assert_eq!(compact(&project).merged_files, 2);
    for command in ["check", "run"] {
        let output = project.everwas(command);
        let says = |text| output.stderr.contains(text);
        assert!(
            output.code == 1 && says("another program") && says("key 1 has an open version"),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn models_with_no_table_are_skipped_unless_named() {
    let project = Scratch::new();
    project.everwas("init");
    assert_eq!(
        project.everwas("check").stdout,
        "shop.menu: no table yet\nshop.menu_today: a view, with nothing stored\n"
    );
    assert_eq!(project.everwas("compact shop.menu").code, 1);
    project.everwas("run");
    assert_eq!(project.everwas("check shop.menu").stdout, "shop.menu: ok\n");
    assert_eq!(
        project.everwas("compact shop.menu").stdout,
        "shop.menu: nothing to merge or delete\n"
    );
}

#[test]
fn another_engines_file_is_deleted_once_the_log_has_dropped_it() {
    let project = with_days("FULL (ingest_column got)", 1);
    let theirs = project.path("warehouse/db/m/part-0.parquet");
    let size = fs::copy(&named(&project, "rows-")[0], &theirs).unwrap();
    let add = serde_json::json!({"add": {
        "path": "part-0.parquet",
        "size": size,
        "partitionValues": {},
        "modificationTime": 0,
        "dataChange": true,
    }});
    project.write(
        "warehouse/db/m/_delta_log/00000000000000000001.json",
        add.to_string(),
    );
    run_day(&project, 2);
    compact(&project);
    assert!(theirs.exists());
    project.age();
    compact(&project);
    assert!(!theirs.exists());
}

#[test]
fn a_vacuum_keeps_the_journal_of_every_version_of_the_last_week() {
    let project = with_days(HISTORY, 9);
    project.age();
    let before = project.rows(ALL);
    // These runs merge the old journal files, and start the state afresh.
    (10..=18).for_each(|day| run_day(&project, day));
    compact(&project);
    for _ in 10..=18 {
        project.project().undo("db.m").unwrap();
    }
    assert_eq!(project.rows(ALL), before);
    assert!(check(&project).error.is_none());
}
