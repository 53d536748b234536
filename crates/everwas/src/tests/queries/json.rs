//! JSON Lines and arrays.

use super::{Scratch, read};

const ALL: &str = "SELECT * FROM s.t";

fn json(content: &str) -> Scratch {
    Scratch::new().with("sources/s/t.jsonl", content)
}

#[test]
fn lines_arrays_and_indented_objects_read_the_same() {
    let first = r#"{"id": 1, "zip": "123", "on": "2024-03-01"}"#;
    let second = r#"{"n": 1.10, "ID": 2, "zip": "\u00e4}"}"#;
    for content in [
        format!("{first}\n\n{second}"),
        format!("\u{feff}[{first},\r\n {second}]\r\n"),
        format!("{first}\n{second}").replace(", ", ",\n  "),
    ] {
        let project = json(&content);
        assert_eq!(
            project.columns(ALL),
            "id BIGINT, zip STRING, on DATE, n DOUBLE"
        );
        assert_eq!(
            project.rows(ALL),
            ["1|123|2024-03-01|NULL", "2|ä}|NULL|1.1"]
        );
        assert_eq!(
            project.rows("SELECT n::STRING, TRY_CAST(zip AS INT) FROM s.t"),
            ["NULL|123", "1.10|NULL"]
        );
    }
}

#[test]
fn nested_values_get_types_and_mixed_ones_stay_json() {
    let project = json(concat!(
        r#"{"Who": {"Name": "Ada", "tags": []}, "items": [{"Qty": 1}, null], "mixed": {"a": 1}}"#,
        "\n",
        r#"{"who": {"age": 36, "tags": ["x", ""]}, "items": [{"qty": 2.5}], "mixed": 7}"#,
    ));
    assert_eq!(
        project.columns(ALL),
        "Who STRUCT<Name STRING, tags ARRAY<STRING>, age BIGINT>, items ARRAY<STRUCT<Qty \
         DOUBLE>>, mixed STRING"
    );
    let sql = "SELECT WHO.name, t.who.AGE::INT, who['TAGS'], items[1].qty, mixed FROM s.t";
    assert_eq!(
        project.rows(sql),
        [r#"Ada|NULL|[]|1.0|{"a":1}"#, "NULL|36|[x, ]|2.5|7"]
    );
    assert!(project.columns(sql).starts_with("name STRING, AGE INT"));
}

#[test]
fn deep_nesting_is_kept_as_text() {
    let project = json(&format!(
        r#"{{"a": {}{}}}"#,
        "[".repeat(5000),
        "]".repeat(5000)
    ));
    assert_eq!(project.rows("SELECT count(a) FROM s.t"), ["1"]);
}

#[test]
fn broken_json_is_named_by_line() {
    json("{\"a\": 1}\n{\"a\": 2").fails(ALL, &["t.jsonl` line 2", "cut off"]);
    json("{\"a\": 1}\n\n[1]\n").fails(ALL, &["line 3", "one object a line"]);
    json("{\"a\": 1, \"A\": 2}").fails(ALL, &["line 1", "`A` twice"]);
    json("[{\"a\": 1},\n{\"a\": 2}").fails(ALL, &["t.jsonl", "never closed"]);
    json("{\"a\": 1}\n{\"a\": \"x\"}").fails("SELECT a::INT FROM s.t", &["line 2", "`x` of `a`"]);
}

#[test]
fn a_long_array_is_cut_between_objects() {
    let objects: Vec<_> = (0..30_000)
        .map(|id| format!(r#"{{"id": {id}, "s": "}}\"{{"}}"#))
        .collect();
    let project = json(&format!("[{},\n{{\"id\": \"last\"}}]", objects.join(",\n")));
    let query = project
        .model("SELECT s FROM s.t WHERE s IS NOT NULL", None)
        .unwrap();
    assert_eq!(read(&query, None, None).unwrap(), vec!["0:}\"{"; 30_000]);
    project.fails("SELECT id::INT FROM s.t", &["line 30001"]);
}
