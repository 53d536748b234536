//! Filters leave out files and row groups, and never a row that they want.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::printed;
use crate::scratch::Scratch;

#[test]
fn files_that_statistics_rule_out_are_not_opened() {
    for options in ["", ", time_data_type DATE, valid_to_current '9999-12-31'"] {
        let kind = format!("SCD_TYPE_2_BY_COLUMN (unique_key id, columns *{options})");
        let project = Scratch::with_model(&kind, "SELECT id::INT, value::INT FROM raw.s");
        for (time, rows) in [("2024-03-01", "1,1\n2,1\n"), ("2024-03-02", "1,2\n2,1\n")] {
            project.write("sources/raw/s.csv", format!("id,value\n{rows}"));
            project.run_at(time);
        }
        let closed = project
            .files("warehouse")
            .into_iter()
            .find(|path| path.to_str().unwrap().contains("superseded-"));
        std::fs::remove_file(closed.unwrap()).unwrap();

        for (command, rows) in [
            ("history db.m 2", 1),
            ("as-of db.m 2024-03-03", 2),
            ("diff db.m 2024-03-03 2024-03-04", 0),
            ("query \"FROM as_of('db.m', DATE '2024-03-01' + 2)\"", 2),
            ("query 'SELECT * FROM db.m WHERE id IN (2, 3, 4, 5, 6)'", 1),
            (
                "query \"SELECT * FROM (SELECT valid_from AS t FROM db.m) WHERE t > '2024-03-01'\"",
                1,
            ),
            ("query 'SELECT max(id) FROM db.m WHERE 1 < value'", 1),
        ] {
            assert_eq!(
                printed(&project, &format!("{command} --format csv"))
                    .lines()
                    .count(),
                rows + 1,
                "{command}"
            );
        }
        assert_eq!(project.everwas("history db.m 1").code, 1);
    }
}

/// Sorted and shuffled columns with NULLs, NaN and long texts, in many row groups.
fn awkward_file() -> Vec<u8> {
    let rows = || 0..2000_i64;
    let long = |row: i64| format!("{}{:04}😀", "é".repeat(50), row / 2);
    let float = |row: i64| [f64::NAN, -0.0, 0.0, 1.5][usize::try_from(row % 499).unwrap().min(3)];
    let columns: [(&str, ArrayRef); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows()))),
        (
            "mixed",
            Arc::new(Int64Array::from_iter_values(
                rows().map(|row| row * 7 % 1000),
            )),
        ),
        (
            "sparse",
            Arc::new(
                rows()
                    .map(|row| (row > 700 && row % 3 > 0).then_some(row))
                    .collect::<Int64Array>(),
            ),
        ),
        (
            "long",
            Arc::new(StringArray::from_iter_values(rows().map(long))),
        ),
        (
            "x",
            Arc::new(Float64Array::from_iter_values(rows().map(float))),
        ),
        (
            "t",
            Arc::new(TimestampMicrosecondArray::from_iter_values(
                rows().map(|row| row * 7 - 1500),
            )),
        ),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(300))
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_filter_gives_the_same_rows_with_statistics_as_without() {
    let project = Scratch::with_model(
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key long, dedupe_by id)",
        "SELECT * FROM raw.s",
    );
    project.write("sources/raw/s.parquet", awkward_file());
    project.run_at("2024-03-01");
    // This deletes some rows, which a lookup must not bring back.
    let model =
        "MODEL (name db.m, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key long, dedupe_by id));";
    project.write(
        "models/m.sql",
        format!("{model} SELECT * REPLACE (-id AS id) FROM raw.s WHERE id IN (301, 1999)"),
    );
    project.run_at("2024-03-02");

    let long = |number: &str| format!("'{}{number}😀'", "é".repeat(50));
    for filter in [
        "id IN (299, 301, 303)".to_owned(),
        "id >= 1997 OR id < 0".to_owned(),
        "id BETWEEN 599 AND 600".to_owned(),
        "mixed = 107 OR mixed = 121".to_owned(),
        "mixed = 121 AND sparse IS NULL".to_owned(),
        "mixed = 7 OR x > 2".to_owned(),
        "sparse IS NOT NULL AND id <= 701".to_owned(),
        "NOT (sparse > 710)".to_owned(),
        "x > 2".to_owned(),
        "x = 0".to_owned(),
        format!("long = {}", long("0149")),
        format!("long >= {}", long("0999")),
        "t = '1970-01-01 00:00:00.012493'".to_owned(),
        "t <= '1969-12-31 23:59:59.998507'".to_owned(),
    ] {
        for table in ["raw.s", "db.m"] {
            let tested = project.rows(&format!(
                "SELECT coalesce({filter}, false), id, t FROM {table}"
            ));
            let expected: Vec<_> = tested
                .iter()
                .filter_map(|row| row.strip_prefix("true,"))
                .collect();
            assert!(!expected.is_empty(), "{table}: {filter}");
            for order in ["", "ORDER BY t"] {
                let found =
                    project.rows(&format!("SELECT id, t FROM {table} WHERE {filter} {order}"));
                assert_eq!(found, expected, "{table}: {filter} {order}");
            }
        }
    }
}
