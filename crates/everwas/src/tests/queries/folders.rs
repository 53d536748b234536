//! Folders of files, and reading only the new ones.

use std::fs;

use everwas_core::warning::WarningCode;
use everwas_sql::Reading;

use super::{Scratch, Seen, assert_says, columns, read, signatures};

fn menus() -> Scratch {
    Scratch::new()
        .with(
            "sources/S/T/shop=007/menu_2024-03-01.csv",
            "id,price\n1,10\n",
        )
        .with(
            "sources/S/T/shop=12/menu_20240302T0630.csv",
            "Price;tag;ID\n10,50;new;2\n",
        )
}

#[test]
fn files_are_matched_by_column_name() {
    let project = menus()
        .with("sources/S/T/~$menu.csv", "lock")
        .with("sources/S/T/.a/b.csv", "")
        .with("sources/S/T/_SUCCESS", "");
    let query = project.model("SELECT * FROM s.t", None).unwrap();
    assert_eq!(
        columns(&query),
        "id BIGINT, price DOUBLE, tag STRING, shop STRING"
    );
    assert_eq!(
        read(&query, None, None).unwrap(),
        ["0:1|10.0|NULL|007", "1:2|10.5|new|12"]
    );
    assert_eq!(
        read(&query, Some(&[1]), Some(&[0, 2])).unwrap(),
        ["1:2|new"]
    );
    assert_eq!(read(&query, Some(&[0]), Some(&[])).unwrap(), ["0:"]);
    assert_eq!(query.warnings(), []);
    let query = project
        .with("sources/S/T/menu.csv.part", "")
        .model("SELECT * FROM s.t", None)
        .unwrap();
    let warning = &query.warnings()[0];
    assert!(
        warning
            .message
            .contains("skipped `sources/S/T/menu.csv.part`")
    );
    assert_eq!(warning.code, WarningCode::FilesSkipped);
}

#[test]
fn the_star_leaves_out_the_file_columns() {
    let project = menus();
    assert_eq!(
        project.rows("SELECT *, _file_time, _FILE_NAME FROM s.t WHERE id = 2"),
        ["2|10.5|new|12|2024-03-02T06:30:00Z|shop=12/menu_20240302T0630.csv"]
    );
    let joined = "SELECT * FROM s.t a JOIN s.t b ON a._file_time < b._file_time";
    assert_eq!(project.rows(joined), ["1|10.0|NULL|007|2|10.5|new|12"]);
    let nested = "WITH c AS (SELECT t.* EXCLUDE (tag, shop), _file_time FROM s.t) SELECT * FROM c";
    assert_eq!(
        project.columns(nested),
        "id BIGINT, price DOUBLE, _file_time TIMESTAMP"
    );
}

#[test]
fn a_query_that_works_row_by_row_on_its_driving_source_can_read_one_file() {
    let project = menus()
        .with(
            "models/v.sql",
            "MODEL (name db.v); SELECT id, _file_time AS seen FROM s.t",
        )
        .with("sources/S/names.csv", "id,name\n1,a\n2,b\n");
    let row_wise = [
        "WITH c AS (SELECT * FROM db.v WHERE id > 0) SELECT id + 1 AS n, seen FROM c",
        "SELECT id, now() AS t FROM s.t",
        "SELECT v.id, name FROM db.v JOIN s.names USING (id)",
        "SELECT t.id, n.name FROM s.names AS n RIGHT JOIN s.t AS t ON t.id = n.id",
        "SELECT id FROM s.t WHERE id IN (SELECT id FROM s.names)",
        "SELECT id, unnest([7]) AS n FROM s.t ORDER BY id",
    ];
    for sql in row_wise {
        let query = project.model(sql, None).unwrap();
        assert!(query.driver().unwrap().is_row_wise, "{sql}");
        assert_eq!(
            read(&query, Some(&[1]), Some(&[0])).unwrap().len(),
            1,
            "{sql}"
        );
    }
    for sql in [
        "SELECT id FROM s.t WHERE id IN (SELECT max(id) FROM s.t)",
        "SELECT DISTINCT id FROM s.t",
        "SELECT id, count(*) AS n FROM s.t GROUP BY id",
        "SELECT id, row_number() OVER () AS n FROM s.t",
        "SELECT id FROM s.t LIMIT 1",
    ] {
        assert!(
            !project
                .model(sql, None)
                .unwrap()
                .driver()
                .unwrap()
                .is_row_wise,
            "{sql}"
        );
    }
    for sql in [
        "SELECT id FROM db.v WHERE seen <= current_date",
        "SELECT id FROM s.t WHERE random() < 2",
        "SELECT max(id) AS id FROM s.t",
        "SELECT 1 AS one, id FROM s.t",
        "SELECT t.id + n.id AS id FROM s.t AS t, s.names AS n",
        "SELECT t.id FROM s.names AS n LEFT JOIN s.t AS t ON t.id = n.id",
    ] {
        assert!(
            project.model(sql, None).unwrap().driver().is_none(),
            "{sql}"
        );
    }
}

#[test]
fn known_files_are_not_opened_and_may_leave() {
    let project = menus();
    let first = project.model("SELECT * FROM s.t", None).unwrap();
    let stored = first.source_columns();
    let project = project
        .with("sources/S/T/shop=007/menu_2024-03-01.csv", "")
        .with(
            "sources/S/T/shop=3/menu_2024-03-03.csv",
            "id,extra\n3,true\n",
        );
    let seen = Seen {
        columns: &stored,
        is_known: &|file| !file.name.contains("03-03"),
        reading: Reading::default(),
    };
    let second = project.model("SELECT * FROM s.t", Some(&seen)).unwrap();
    assert_eq!(
        columns(&second),
        "id BIGINT, price DOUBLE, tag STRING, shop STRING, extra BOOLEAN"
    );
    assert_eq!(
        read(&second, Some(&[1, 2]), None).unwrap(),
        ["1:2|10.5|new|12|NULL", "2:3|NULL|NULL|3|true"]
    );
    assert_ne!(signatures(&first)[0], signatures(&second)[0]);
    assert_eq!(signatures(&first)[1], signatures(&second)[1]);

    fs::remove_dir_all(project.path("sources/S/T")).unwrap();
    let moved = project.model("SELECT * FROM s.t", Some(&seen));
    assert_says(&moved.err().unwrap(), &["nothing at `sources/s/t`"]);
    fs::create_dir(project.path("sources/S/T")).unwrap();
    let purged = project
        .model("SELECT *, _file_time FROM s.t", Some(&seen))
        .unwrap();
    assert_eq!(
        columns(&purged),
        format!("{}, _file_time TIMESTAMP", columns(&first))
    );
    assert_eq!(
        (
            signatures(&purged).len(),
            read(&purged, None, None).unwrap().len()
        ),
        (0, 0)
    );
    project.fails("SELECT * FROM s.t", &["holds no data files"]);
}

#[test]
fn a_column_that_was_only_cast_gets_its_type_when_it_is_needed() {
    let project = menus();
    let stored = project
        .model("SELECT price::INT FROM s.t", None)
        .unwrap()
        .source_columns();
    let seen = Seen {
        columns: &stored,
        is_known: &|_| true,
        reading: Reading::default(),
    };
    assert_eq!(
        columns(&project.model("SELECT price FROM s.t", Some(&seen)).unwrap()),
        "price DOUBLE"
    );
}

#[test]
fn a_file_that_changes_after_it_was_listed_is_an_error() {
    let project = Scratch::csv("id\n1\n");
    let query = project.model("SELECT id FROM s.t", None).unwrap();
    let _project = project.with("sources/s/t.csv", "id\n1\n2\n");
    assert_says(
        &read(&query, None, None).unwrap_err(),
        &["`sources/s/t.csv` changed"],
    );
}

#[test]
fn a_source_that_is_missing_or_doubtful_is_named() {
    let project = Scratch::new()
        .with("sources/stg/items.csv", "id\n1\n")
        .with("sources/stg/none/readme.md", "");
    project.fails(
        "SELECT * FROM stg.itms",
        &["`stg.itms`", "did you mean `stg.items`?"],
    );
    project.fails(
        "SELECT * FROM stg.none",
        &["`sources/stg/none` holds no data files"],
    );
    project.fails("SELECT * FROM \"..\".sources", &["no model or source"]);
    let project = project
        .with("sources/stg/items.jsonl", "{}")
        .set("path = 'gone.csv'");
    project.fails(
        "SELECT * FROM stg.items",
        &["items.csv` or `sources/stg/items.jsonl`"],
    );
    project.fails("SELECT * FROM s.t", &["`gone.csv`", "does not exist"]);
    let project = project.set("url_env = 'postgres://u:secret@localhost'");
    assert!(
        !format!("{:?}", project.try_rows("SELECT * FROM s.t").unwrap_err()).contains("secret")
    );
    let project = project.set("url_env = 'EVERWAS_TEST_UNSET'");
    project.fails(
        "SELECT * FROM s.t",
        &["`s.t`", "`EVERWAS_TEST_UNSET` is not set"],
    );
    let project = project.set("table = 'a'");
    project.fails("SELECT * FROM s.t", &["needs `database`"]);
    let project = project
        .with("export.txt", "id\n7\n")
        .set("path = 'export.txt'\nformat = 'csv'");
    assert_eq!(project.rows("SELECT * FROM s.t"), ["7"]);
}
