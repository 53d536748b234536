//! What runs write, and what they leave alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use everwas::{ByteSize, RunOptions};

use crate::parquet_files::encode;
use crate::scratch::Scratch;

const BY_COLUMN: &str =
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true)";

/// The actions of one Delta commit that have this name.
fn actions(project: &Scratch, version: u64, name: &str) -> Vec<serde_json::Value> {
    let entry = std::fs::read_to_string(
        project.path(&format!("warehouse/db/m/_delta_log/{version:020}.json")),
    )
    .unwrap();
    entry
        .lines()
        .filter_map(|line| {
            serde_json::from_str::<serde_json::Value>(line)
                .unwrap()
                .get(name)
                .cloned()
        })
        .collect()
}

fn paths(project: &Scratch, version: u64, name: &str) -> BTreeSet<String> {
    actions(project, version, name)
        .iter()
        .map(|action| action["path"].as_str().unwrap().to_owned())
        .collect()
}

fn export(project: &Scratch, day: u32) {
    let rows = (1..=100)
        .map(|id| format!("{id},{}\n", u32::from(id <= day)))
        .collect::<Vec<_>>()
        .concat();
    project.write("sources/raw/s.csv", format!("id,value\n{rows}"));
}

#[test]
fn a_run_masks_changed_rows_and_only_merges_closed_files() {
    let project = Scratch::with_model(BY_COLUMN, "SELECT * FROM raw.s");
    let mut open = BTreeSet::new();
    for day in 0..24 {
        export(&project, day);
        let version = project
            .run_at(&format!("2024-03-{:02}", day + 1))
            .version
            .unwrap();
        let removed = paths(&project, version, "remove");
        let added = paths(&project, version, "add");
        // Closed files are only ever merged, ten at a time.
        let closed = removed.iter().filter(|path| !path.starts_with("open-"));
        assert_eq!(
            closed.count(),
            if day % 10 == 1 && day > 1 { 10 } else { 0 }
        );
        open = &(&open - &removed)
            | &added
                .into_iter()
                .filter(|path| path.starts_with("open-"))
                .collect();
        assert!(open.len() <= 13, "small files pile up: {open:?}");
    }
    let with_vector = actions(&project, 1, "add")
        .into_iter()
        .find(|add| add["deletionVector"]["cardinality"] == 1)
        .unwrap();
    assert_eq!(
        paths(&project, 0, "add"),
        [with_vector["path"].as_str().unwrap().to_owned()].into()
    );
    let stats: serde_json::Value =
        serde_json::from_str(with_vector["stats"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&stats["maxValues"]["id"], &stats["nullCount"]["valid_to"]),
        (&100.into(), &100.into())
    );
    assert_eq!(stats["tightBounds"], false);
    assert!(
        paths(&project, 0, "add").is_disjoint(&open),
        "a worn file stays"
    );
    assert_eq!(project.run_at("2024-04-01").version, None);
    assert_eq!(
        project.rows("SELECT count(*), count(valid_to) FROM db.m"),
        ["123,23"]
    );
}

#[test]
fn without_deletion_vectors_the_table_suits_old_readers() {
    let project = Scratch::with_model(BY_COLUMN, "SELECT * FROM raw.s");
    project.write("everwas.toml", "deletion_vectors = false");
    for day in 0..2 {
        export(&project, day);
        project.run_at(&format!("2024-03-0{}", day + 1));
    }
    assert_eq!(actions(&project, 0, "protocol")[0]["minReaderVersion"], 1);
    assert!(actions(&project, 1, "protocol").is_empty());
    assert!(
        actions(&project, 1, "add")
            .iter()
            .all(|add| add["deletionVector"].is_null())
    );
    assert_eq!(project.rows("SELECT count(*) FROM db.m"), ["101"]);
}

#[test]
fn a_failed_run_leaves_no_file() {
    let project = Scratch::with_model(BY_COLUMN, "SELECT id::INT, value::INT FROM raw.s");
    export(&project, 0);
    project.run_at("2024-03-01");
    let before = project.files("warehouse");
    for text in [
        "id,value\n1,5\n1,6\n",
        "id,value\n1,many\n",
        "id,value\n1,5\n2",
        "id,value\n",
        "",
    ] {
        project.write("sources/raw/s.csv", text);
        assert_eq!(project.everwas("run").code, 1, "{text}");
        assert_eq!(project.files("warehouse"), before);
    }
}

#[test]
fn a_window_run_opens_no_file_of_other_days() {
    let kind = "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)";
    let project = Scratch::with_model(kind, "SELECT day::DATE, _file_time AS got FROM raw.s");
    project.write(
        "sources/raw/s/2024-03-02.csv",
        "day\n2024-03-01\n2024-03-02\n",
    );
    project.run_at("2024-04-01");
    let stored = project.files("warehouse");
    for path in stored
        .iter()
        .filter(|path| path.to_string_lossy().contains("rows-"))
    {
        let size = usize::try_from(path.metadata().unwrap().len()).unwrap();
        std::fs::write(path, vec![b'"'; size]).unwrap();
    }
    project.write(
        "sources/raw/s/2024-03-03.csv",
        "day\n2024-03-02\n2024-03-03\n",
    );
    let counts = project.run_at("2024-04-01").counts;
    assert_eq!((counts.added, counts.removed), (2, 1));
    assert_eq!(
        [
            paths(&project, 1, "remove").len(),
            paths(&project, 1, "add").len()
        ],
        [1, 2]
    );
}

#[test]
fn a_day_has_one_file_though_the_batches_of_two_stores_own_it() {
    const ROWS: usize = 5000;
    let kind = "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1, \
                scope_by store)";
    let query = "SELECT store::TEXT, day::DATE, _file_time::DATE AS got FROM raw.s";
    let project = Scratch::with_model(kind, query);
    for (store, day) in [("a", 2), ("b", 3), ("a", 4)] {
        let rows = format!("{store},2024-03-0{}\n{store},2024-03-0{day}\n", day - 1);
        project.write(
            &format!("sources/raw/s/2024-03-0{day}.csv"),
            format!("store,day\n{}", rows.repeat(ROWS)),
        );
    }
    assert_eq!(project.run_at("2024-04-01").counts.added, 6 * ROWS as u64);
    let days = [
        ("a", 1, 2),
        ("a", 2, 2),
        ("a", 3, 4),
        ("a", 4, 4),
        ("b", 2, 3),
        ("b", 3, 3),
    ];
    assert_eq!(
        project.rows("SELECT store, day, got, count(*) FROM db.m GROUP BY 1, 2, 3"),
        days.map(|(store, day, got)| format!("{store},2024-03-0{day},2024-03-0{got},{ROWS}"))
    );
    assert_eq!(paths(&project, 0, "add").len(), 4);
}

#[test]
fn a_repair_touches_only_the_files_that_it_affects() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, ingest_column got)";
    let project = Scratch::with_model(kind, "SELECT *, _file_time AS got FROM raw.s");
    for day in 1..=4 {
        project.write(
            &format!("sources/raw/s/2024-03-0{day}.csv"),
            format!("id,value\n1,{day}\n2,0\n"),
        );
        project.run_at("2024-04-01");
    }
    let early: BTreeSet<_> = (0..3)
        .flat_map(|version| paths(&project, version, "add"))
        .collect();
    let version = project
        .project()
        .restate(
            "db.m",
            "2024-03-04".parse().unwrap(),
            &RunOptions::default(),
        )
        .unwrap()
        .version;
    assert!(paths(&project, version.unwrap(), "remove").is_disjoint(&early));
}

/// Keys with a value of every Delta type. In the second snapshot, key `n` differs in column `n`
/// alone.
fn every_type(changed: bool) -> RecordBatch {
    let point = DataType::Struct(
        vec![
            Field::new("x", DataType::Int32, true),
            Field::new_list("tags", Field::new("item", DataType::Utf8, true), true),
        ]
        .into(),
    );
    let entries = Field::new_map(
        "map",
        "entries",
        Field::new("key", DataType::Utf8, false),
        Field::new("value", DataType::Int64, true),
        false,
        true,
    );
    let columns = [
        (DataType::Boolean, "true", "false"),
        (DataType::Int8, "-128", "127"),
        (DataType::Int16, "1", "null"),
        (DataType::Int64, "9007199254740993", "9007199254740992"),
        (DataType::Float32, "0.1", "0.2"),
        (
            DataType::Decimal128(38, 6),
            "\"12345678901234567890123456789012.000001\"",
            "\"12345678901234567890123456789012\"",
        ),
        (DataType::Utf8, "\"\"", "null"),
        (DataType::Binary, "\"00ff\"", "\"00\""),
        (DataType::Date32, "\"0001-01-01\"", "\"9999-12-31\""),
        (
            DataType::Timestamp(TimeUnit::Microsecond, None),
            "\"9999-12-31T23:59:59.999999\"",
            "\"9999-12-31T23:59:59.999998\"",
        ),
        (
            DataType::new_list(point.clone(), true),
            r#"[{"x": 1}, null]"#,
            r#"[null, {"x": 1}]"#,
        ),
        (
            point,
            r#"{"x": null, "tags": []}"#,
            r#"{"x": null, "tags": null}"#,
        ),
        (
            entries.data_type().clone(),
            r#"{"a": 1, "b": 2}"#,
            r#"{"a": 2, "b": 1}"#,
        ),
    ];
    let fields = columns
        .iter()
        .enumerate()
        .map(|(number, (data_type, ..))| Field::new(format!("c{number}"), data_type.clone(), true));
    let schema = Schema::new(
        [Field::new("id", DataType::Int32, true)]
            .into_iter()
            .chain(fields)
            .collect::<Vec<_>>(),
    );
    let row = |id: usize| {
        let cell = |(number, (_, old, new)): (usize, &(DataType, &str, &str))| {
            format!(
                ", \"c{number}\": {}",
                if changed && number == id { new } else { old }
            )
        };
        format!(
            "{{\"id\": {id}{}}}\n",
            columns.iter().enumerate().map(cell).collect::<String>()
        )
    };
    let text: String = (0..=columns.len()).map(row).collect();
    arrow::json::ReaderBuilder::new(Arc::new(schema))
        .build(text.as_bytes())
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
}

#[test]
fn every_delta_type_is_kept_and_compared() {
    let project = Scratch::with_model(BY_COLUMN, "SELECT * FROM raw.s");
    project.write("sources/raw/s.parquet", encode(&every_type(false)));
    project.run_at("2024-03-01");
    let first = project.rows("SELECT * FROM raw.s");
    project.write("sources/raw/s.parquet", encode(&every_type(true)));
    let counts = project.run_at("2024-03-02").counts;
    assert_eq!((counts.closed, counts.unchanged), (13, 1));
    let versions = |condition| {
        project.rows(&format!(
            "SELECT * EXCLUDE (valid_from, valid_to) FROM db.m WHERE {condition}"
        ))
    };
    assert_eq!(versions("valid_from < '2000-01-01'"), first);
    assert_eq!(
        versions("valid_to IS NULL"),
        project.rows("SELECT * FROM raw.s")
    );
    assert_eq!(project.run_at("2024-03-03").version, None);
}

/// A day's rows for 12,000 long text keys, some of them missing, changed or doubled.
fn large_batch(day: i64) -> RecordBatch {
    let ids: Vec<_> = (0..12_000_i64)
        .chain(0..50)
        .filter(|id| (id + day) % 17 != 0)
        .collect();
    let numbers = |value: &dyn Fn(i64) -> i64| {
        Arc::new(
            ids.iter()
                .map(|id| value(*id))
                .collect::<arrow::array::Int64Array>(),
        ) as ArrayRef
    };
    let keys: arrow::array::StringArray = ids.iter().map(|id| Some(format!("{id:0120}"))).collect();
    RecordBatch::try_from_iter([
        ("id", Arc::new(keys) as ArrayRef),
        ("value", numbers(&|id| (id + day) / 3)),
        ("day", numbers(&|_| day)),
    ])
    .unwrap()
}

#[test]
fn a_tight_memory_limit_gives_the_same_table() {
    assert!(
        large_batch(0).column(0).as_string::<i32>().values().len() > 1 << 20,
        "the keys alone exceed the limit"
    );
    for kind in [
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, invalidate_hard_deletes true, \
         ingest_column got)",
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)",
        "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by id",
    ] {
        let tables = [
            RunOptions::default(),
            RunOptions::default().memory_limit(ByteSize::new(1 << 20)),
        ]
        .map(|options| {
            let project = Scratch::with_model(
                kind,
                "SELECT id, value, to_timestamp(day * 86400) AS got FROM raw.s",
            );
            for days in [[1, 3].as_slice(), &[2]] {
                for day in days {
                    project.write(
                        &format!("sources/raw/s/{day}.parquet"),
                        encode(&large_batch(*day)),
                    );
                }
                project.run(&options);
            }
            project.rows("SELECT * FROM db.m")
        });
        assert!(
            tables[0].len() >= 12_000 && tables[0] == tables[1],
            "{kind}"
        );
    }
}
