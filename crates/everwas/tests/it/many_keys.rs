//! Histories with more keys than one batch of rows holds.

use std::fmt::Write;
use std::fs;

use everwas::RunOptions;
use rand::prelude::*;

use crate::scratch::Scratch;

const KEYS: usize = 10_000;

fn project(kind: &str, key: &str) -> Scratch {
    let kind = format!("{kind}, unique_key id, ingest_column got, invalidate_hard_deletes true)");
    Scratch::with_model(
        &kind,
        &format!("SELECT id::{key}, updated_at::TIMESTAMP, _file_time AS got FROM raw.s"),
    )
}

/// `edits` has the day of each key's last edit, or `None` if the export lacks it. The first key is
/// NULL.
fn export(project: &Scratch, day: usize, edits: &[Option<usize>], random: &mut StdRng) {
    let mut ids: Vec<_> = (0..edits.len()).collect();
    ids.shuffle(random);
    let mut text = String::from("id,updated_at\n");
    for (id, edit) in ids.into_iter().filter_map(|id| Some((id, edits[id]?))) {
        writeln!(text, "{},2024-03-0{edit}", name(id)).unwrap();
    }
    project.write(&format!("sources/raw/s/2024-03-0{day}.csv"), text);
}

fn name(id: usize) -> String {
    if id == 0 {
        String::new()
    } else {
        id.to_string()
    }
}

/// Keys change, go, and return as they were, within one run and across runs, in files that have
/// deleted rows.
#[test]
fn every_key_keeps_its_own_versions() {
    for (kind, key) in [
        ("SCD_TYPE_2_BY_COLUMN (columns updated_at", "STRING"),
        ("SCD_TYPE_2_BY_TIME (updated_at_name updated_at", "BIGINT"),
    ] {
        let project = project(kind, key);
        let mut random = StdRng::seed_from_u64(1);
        // Each key's last edit, and the start of its open version.
        let mut keys = vec![(1, Some("1970-01-01".to_owned())); KEYS];
        let mut expected = Vec::new();
        for day in 1..=8 {
            for (id, (edit, start)) in keys.iter_mut().enumerate().filter(|_| day > 1) {
                let today = format!("2024-03-0{day}");
                match (start.take(), random.random_range(0..40)) {
                    (Some(from), roll @ ..2) => {
                        expected.push(format!("{},2024-03-0{edit},{from},{today}", name(id)));
                        if roll == 0 {
                            *edit = day;
                            *start = Some(today);
                        }
                    }
                    (None, ..20) => *start = Some(today),
                    (same, _) => *start = same,
                }
            }
            let edits: Vec<_> = keys
                .iter()
                .map(|(edit, start)| start.as_ref().map(|_| *edit))
                .collect();
            export(&project, day, &edits, &mut random);
            if [1, 2, 7, 8].contains(&day) {
                project.run_at("2024-04-01");
            }
        }
        let open = |(id, (edit, start)): (usize, (usize, Option<String>))| {
            Some(format!("{},2024-03-0{edit},{},", name(id), start?))
        };
        expected.extend(keys.into_iter().enumerate().filter_map(open));
        expected.sort();
        let rows =
            project.rows("SELECT id, updated_at::DATE, valid_from::DATE, valid_to::DATE FROM db.m");
        assert!(
            rows == expected,
            "{kind}: {:?}",
            rows.iter()
                .zip(&expected)
                .find(|(row, expected)| row != expected)
        );
    }
}

/// The files are read side by side, so the two rows of the key come to one thread or to two.
#[test]
fn a_stored_key_that_comes_twice_far_apart_is_refused() {
    let kind = "SCD_TYPE_2_BY_COLUMN (columns plan, unique_key id)";
    let project = Scratch::with_model(kind, "SELECT id::BIGINT, plan FROM raw.s");
    let write = |part: usize, more: &str| {
        let rows = (part * KEYS..(part + 1) * KEYS)
            .fold(String::new(), |text, id| text + &format!("{id},free\n"));
        project.write(
            &format!("sources/raw/s/{part}.csv"),
            format!("id,plan\n{rows}{more}"),
        );
    };
    (0..4).for_each(|part| write(part, ""));
    project.run_at("2024-04-01");
    for part in 1..4 {
        write(part, "7777,paid\n");
        let error = project
            .project()
            .run(&RunOptions::default())
            .unwrap()
            .models
            .remove(0)
            .error
            .unwrap();
        assert!(error.to_string().contains("7777"), "{error}");
        write(part, "");
    }
}

#[test]
fn a_key_with_two_open_versions_is_named() {
    let project = project("SCD_TYPE_2_BY_COLUMN (columns updated_at", "BIGINT");
    let mut random = StdRng::seed_from_u64(2);
    let mut edits = vec![Some(1); KEYS];
    for day in 1..=2 {
        edits[7777] = Some(day);
        export(&project, day, &edits, &mut random);
        project.run_at("2024-04-01");
    }
    // Another program adds a copy of the file with that key's new version.
    let table = project.path("warehouse/db/m");
    let entry = fs::read_to_string(table.join(format!("_delta_log/{:020}.json", 1))).unwrap();
    let mut lines = entry
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let is_new = |add: &serde_json::Value| {
        add["path"]
            .as_str()
            .is_some_and(|path| path.starts_with("open-"))
            && add["deletionVector"].is_null()
    };
    let mut line = lines.find(|line| is_new(&line["add"])).unwrap();
    fs::copy(
        table.join(line["add"]["path"].as_str().unwrap()),
        table.join("copy.parquet"),
    )
    .unwrap();
    line["add"]["path"] = "copy.parquet".into();
    line["add"]["dataChange"] = false.into();
    fs::write(
        table.join(format!("_delta_log/{:020}.json", 2)),
        line.to_string(),
    )
    .unwrap();

    export(&project, 3, &edits, &mut random);
    let error = project
        .project()
        .run(&RunOptions::default())
        .unwrap()
        .models
        .remove(0)
        .error
        .unwrap();
    assert!(
        error.to_string().contains("two open versions of key 7777"),
        "{error}"
    );
}
