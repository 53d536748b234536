//! When a model stops being stale.

use everwas::{RunOptions, WarningCode};

use crate::scratch::Scratch;

/// A project whose history has just been corrected. `db.reader` has this kind, and had read it.
fn corrected(kind: &str) -> Scratch {
    let project = Scratch::with_model(
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier], ingest_column got)",
        "SELECT id::INT, tier::INT, _file_time AS got FROM s.t",
    );
    project.write(
        "models/reader.sql",
        format!(
            "MODEL (name db.reader, kind {kind});\nSELECT id, tier FROM db.m WHERE valid_to IS NULL"
        ),
    );
    project.write("sources/s/t/2024-03-01.csv", "id,tier\n1,1\n");
    project.run_at("2024-03-02");
    project.write("sources/s/t/2024-03-01.csv", "id,tier\n1,2\n");
    let from = "2024-03-01".parse().unwrap();
    project
        .project()
        .restate("db.m", from, &RunOptions::default())
        .unwrap();
    project
}

fn is_stale(project: &Scratch, accept: bool) -> bool {
    let report = project.run(
        &RunOptions::default()
            .models(["db.reader"])
            .accept_stale(accept),
    );
    assert_eq!(
        report.stale_from.is_some(),
        report.warning_codes.contains(&WarningCode::Stale)
    );
    report.stale_from.is_some()
}

#[test]
fn a_history_of_wrong_rows_is_stale_until_that_is_accepted() {
    let project = corrected("SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier])");
    let runs = [false, false, true, false].map(|accept| is_stale(&project, accept));
    assert_eq!(runs, [true, true, false, false]);
}

#[test]
fn a_table_whose_rows_are_all_given_again_is_not_stale() {
    for kind in ["FULL", "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)"] {
        let project = corrected(kind);
        assert!(!is_stale(&project, false), "{kind}");
        assert_eq!(project.rows("SELECT * FROM db.reader"), ["1,2"]);
    }
    assert!(is_stale(
        &corrected("INCREMENTAL_BY_UNIQUE_KEY (unique_key tier)"),
        false
    ));
}
