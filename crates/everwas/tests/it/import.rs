//! Imports through the library. `tests/cases/imports` has the single behaviours.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use everwas::import::{Fault, ImportOptions, ImportReport, Tool};
use everwas::{ErrorKind, RunOptions, Status};
use parquet::arrow::ArrowWriter;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::scratch::{Scratch, seeds};

const ADDED: &str = "current_flag_name is_open, version_key_name vk, close_reason_name why";
const KINDS: [&str; 4] = [
    "BY_COLUMN (columns v, ingest_column got, invalidate_hard_deletes true",
    "BY_TIME (ingest_column got, invalidate_hard_deletes true, reinsert_at 'updated_at', \
     valid_to_current '9999-12-31'",
    "BY_EVENT (columns v, delete_when v = 0",
    "BY_EVENT (columns v, delete_when v = 0, time_data_type DATE",
];

fn import(project: &Scratch, options: &ImportOptions) -> ImportReport {
    project
        .project()
        .import("db.m", options, &RunOptions::default())
        .unwrap()
}

/// Some of 12 keys, each with a time on the day before.
fn deliver(project: &Scratch, day: u32, rng: &mut StdRng) {
    let mut text = "id,v,updated_at\n".to_owned();
    for id in 0..12 {
        if id == 0 || rng.random_bool(0.7) {
            let v = rng.random_range(0..3);
            let hour = rng.random_range(1..24);
            writeln!(text, "{id},{v},2024-03-{:02} {hour:02}:00:00", day - 1).unwrap();
        }
    }
    project.write(&format!("sources/raw/s/2024-03-{day:02}.csv"), text);
}

#[test]
fn an_imported_copy_goes_on_as_the_original_does() {
    for seed in seeds(8) {
        let mut rng = StdRng::seed_from_u64(seed);
        let kind = KINDS[usize::try_from(seed).unwrap() % KINDS.len()];
        let kind = format!("SCD_TYPE_2_{kind}, unique_key id, {ADDED})");
        let query = "SELECT id::INT, v::INT, updated_at::TIMESTAMP, _file_time AS got FROM raw.s";
        let project = Scratch::with_model(&kind, query);
        project.write(
            "models/original.sql",
            format!("MODEL (name db.original, kind {kind}); {query}"),
        );
        let assert_same = || {
            let rows = |model| project.rows(&format!("SELECT * FROM {model}"));
            assert_eq!(rows("db.m"), rows("db.original"), "seed {seed}");
        };
        (2..=6).for_each(|day| deliver(&project, day, &mut rng));
        project.run(&RunOptions::default().models(["db.original"]));
        import(
            &project,
            &ImportOptions::new(Tool::Sqlmesh, "db.original")
                .drop_column("vk")
                .drop_column("why")
                .last_run("2024-03-06".parse().unwrap()),
        );
        assert_same();
        let first = project.run(&RunOptions::default().models(["db.m"]));
        assert_eq!(first.status, Status::Unchanged, "seed {seed}");
        assert!(
            first
                .warnings
                .iter()
                .all(|warning| !warning.contains("otherwise")),
            "seed {seed}"
        );

        let mut later = [7, 8, 9, 10];
        later.shuffle(&mut rng);
        for day in later {
            deliver(&project, day, &mut rng);
            assert_eq!(
                project
                    .project()
                    .run(&RunOptions::default())
                    .unwrap()
                    .errors()
                    .count(),
                0,
                "seed {seed}"
            );
            assert_same();
        }
    }
}

#[test]
fn a_table_larger_than_the_memory_limit_is_mended_whole() {
    const KEYS: u64 = 12_000;
    let project = Scratch::with_model(
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns v)",
        "SELECT id, v FROM raw.s",
    );
    project.write("sources/raw/s.csv", "id,v\nx,x\n");
    // The values are longer than is guessed from their type, so the first number of hash partitions
    // is too small.
    let mut text = "id,v,valid_from,valid_to\n".to_owned();
    for (day, id) in (1..=2).flat_map(|day| (0..KEYS).map(move |id| (day, id))) {
        writeln!(text, "key {id},{day:x>400},2024-01-0{day},").unwrap();
    }
    project.write("old.csv", text);
    let options = ImportOptions::new(Tool::Sqlmesh, "old.csv");
    let small = "2MB".parse().unwrap();
    let attempt = |options| {
        project
            .project()
            .import("db.m", options, &RunOptions::default().memory_limit(small))
    };

    let refusal = attempt(&options).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Input);
    assert!(
        refusal.message().contains("12000 rows") && refusal.message().contains("'key 0'"),
        "{refusal}"
    );
    assert!(!project.path("warehouse/db/m/_delta_log").exists());

    let report = attempt(&options.clone().repair(true)).unwrap();
    assert_eq!(
        (report.model.counts.opened, report.model.counts.closed),
        (2 * KEYS, KEYS)
    );
    assert_eq!(
        report
            .repairs
            .iter()
            .filter(|repair| repair.fault == Fault::Overlap)
            .count() as u64,
        KEYS
    );
    let spans = "SELECT right(v, 1), valid_from::DATE, valid_to::DATE, count(DISTINCT id) FROM \
                 db.m GROUP BY 1, 2, 3";
    assert_eq!(
        project.rows(spans),
        ["1,2024-01-01,2024-01-02,12000", "2,2024-01-02,,12000"]
    );
}

#[test]
fn an_old_float_becomes_the_double_that_the_query_gives() {
    for price in ["price::DOUBLE", "price::FLOAT::DOUBLE AS price"] {
        let query = format!("SELECT id::STRING, {price} FROM raw.s");
        let project = Scratch::with_model(
            "SCD_TYPE_2_BY_COLUMN (unique_key id, columns price)",
            &query,
        );
        project.write("sources/raw/s.csv", "id,price\na,0.1\n");
        let columns: [(_, ArrayRef); 4] = [
            ("id", Arc::new(StringArray::from(vec!["a"]))),
            ("price", Arc::new(Float32Array::from(vec![0.1]))),
            (
                "dbt_valid_from",
                Arc::new(TimestampMicrosecondArray::from(vec![5])),
            ),
            // This is how DuckDB writes `infinity`.
            (
                "dbt_valid_to",
                Arc::new(TimestampMicrosecondArray::from(vec![i64::MAX])),
            ),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        project.write("old.parquet", writer.into_inner().unwrap());
        import(&project, &ImportOptions::new(Tool::Dbt, "old.parquet"));
        assert_eq!(
            project.run_at("2024-01-01").status,
            Status::Unchanged,
            "{price}"
        );
    }
}
