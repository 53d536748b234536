//! The settings that say where a file's rows are, and what its times mean.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use parquet::arrow::ArrowWriter;

use super::Scratch;

const ALL: &str = "SELECT * FROM s.t";

#[test]
fn a_row_of_units_stops_until_the_settings_say_what_it_is() {
    for units in [
        ",kg,",
        "#,kg,text",
        "no,(1000 t),",
        "key,weight,text",
        ",°C,",
    ] {
        let project = Scratch::csv(format!("id,size,note\n{units}\n1,10,a\n2,20,b\n"));
        project.fails(ALL, &["line 2", "`skip_rows = 1`"]);
        assert_eq!(project.set("skip_rows = 1").rows(ALL), ["1|10|a", "2|20|b"]);
    }
    let data = Scratch::csv("name,size\nrice,kg\noil,1\n").set("skip_rows = 0");
    assert_eq!(data.rows(ALL), ["rice|kg", "oil|1"]);
}

#[test]
fn a_first_row_with_missing_values_or_codes_is_data() {
    for first in ["ann,n/a,-", "ann,on request,3", "ann,A1,B2", "ann,,"] {
        let project = Scratch::csv(format!("name,a,b\n{first}\nbob,1,2\ncy,3,4\n"));
        assert_eq!(project.rows("SELECT count(*) FROM s.t"), ["3"], "{first}");
    }
}

#[test]
fn given_names_stand_for_a_header_or_in_its_place() {
    let names = "column_names = ['id', 'city']";
    for (text, more) in [
        ("1;Oslo\n2;Rome", ""),
        ("ID,City\n1,Oslo\n2,Rome\n", ""),
        ("x,x\n1,Oslo\n2,Rome\n", "header_line = 1"),
        ("exported\n1,Oslo\n2,Rome\n", "skip_rows = 1"),
    ] {
        let project = Scratch::csv(text).set(&format!("{names}\n{more}"));
        assert_eq!(
            project.rows("SELECT id, city FROM s.t"),
            ["1|Oslo", "2|Rome"],
            "{text}"
        );
    }
    Scratch::csv("1,Oslo,x\n")
        .set(names)
        .fails(ALL, &["line 1", "3 cells, not 2"]);
    Scratch::csv("1,Oslo\n2,Rome\n").fails(ALL, &["`column_names`"]);
}

#[test]
fn a_fault_in_a_column_that_is_not_read_does_not_matter() {
    let project = Scratch::csv("\u{feff}\u{feff}id,x,X,,v\n1,2,3,4,a\n");
    assert_eq!(project.rows("SELECT id, v FROM s.t"), ["1|a"]);
    project.fails("SELECT x FROM s.t", &["two columns are named `X`"]);
    project.fails(ALL, &["two columns are named `X`"]);
    let project = Scratch::new().with("sources/s/t.json", r#"{"id":1,"x":2,"x":3}"#);
    assert_eq!(project.rows("SELECT id FROM s.t"), ["1"]);
    project.fails(ALL, &["the key `x` twice"]);
}

#[test]
fn a_row_of_commas_is_refused_before_it_is_cut_up() {
    let project = Scratch::csv(format!("id,v\n1,a\n2,{}\n", ",".repeat(2_000_000)));
    project.fails(ALL, &["line 3", "over 10,000 columns"]);
}

#[test]
fn files_are_left_out_by_name_folder_or_pattern() {
    let project = Scratch::new()
        .with("sources/s/t/a.csv", "id\n1\n")
        .with("sources/s/t/old/b.csv", "id\n2\n")
        .with("sources/s/t/new/Draft [1].csv", "id\n3\n")
        .with("sources/s/t/new/c.csv", "id\n4\n")
        .with("sources/s/t/new/2024-03-01.avro", "")
        .set("exclude = ['old/', 'draft [1].csv', '*.avro']");
    assert_eq!(project.rows(ALL), ["1", "4"]);
}

#[test]
fn the_rows_are_the_list_that_records_at_names() {
    let rows: Vec<_> = (0..20_000).map(|id| format!("{{\"id\":{id}}}")).collect();
    let text = format!(
        "{{\"a\":[{{\"id\":-1}}],\"data\":{{\"odata.items\":\n[{}],\"z\":{{\"id\":-2}}}},\"y\":[{{}}]}}",
        rows.join(",\n")
    );
    let project = |text: &str| {
        let project = Scratch::new().with("sources/s/t.json", text);
        project.set("records_at = 'Data.odata.items'")
    };
    let sum = "SELECT count(*), min(id), max(id) FROM s.t";
    assert_eq!(project(&text).rows(sum), ["20000|0|19999"]);
    project(&text.replace("{\"id\":7}", "7")).fails(sum, &["line 9"]);
    project(&text[..text.len() - 1]).fails(sum, &["cut off"]);
    for other in [r#"{"error":"busy"}"#, r#"{"data":null}"#, &text.repeat(2)] {
        project(other).fails(sum, &["one list at `Data.odata.items`"]);
    }
}

#[test]
fn an_object_whose_keys_are_data_is_a_map() {
    let lines = |rows: usize, line: &str| {
        (0..rows).fold(String::new(), |mut text, row| {
            let _ = writeln!(text, "{}", line.replace('#', &row.to_string()));
            text
        })
    };
    for rows in [300, 3000] {
        let text = lines(rows, r#"{"id":#,"seen":{"u#":#}}"#);
        let project = Scratch::new().with("sources/s/t.jsonl", text);
        assert_eq!(project.columns(ALL), "id BIGINT, seen MAP<STRING, BIGINT>");
        assert_eq!(
            project.rows("SELECT seen['u7'] FROM s.t WHERE id = 7"),
            ["7"]
        );
    }
    let project = Scratch::new().with("sources/s/t.jsonl", lines(3000, r#"{"u#":1}"#));
    project.fails(ALL, &["over 1,000 different keys"]);
}

#[test]
fn a_zone_holds_for_the_times_that_have_no_offset() {
    let zone = "time_zone = 'Asia/Tokyo'";
    let text = "at,day\n2024-03-01 02:00:00,2024-03-01\n2024-03-01T02:00:00Z,2024-03-01\n";
    assert_eq!(
        Scratch::csv(text).set(zone).rows(ALL),
        [
            "2024-02-29T17:00:00Z|2024-03-01",
            "2024-03-01T02:00:00Z|2024-03-01"
        ]
    );

    let times = TimestampMicrosecondArray::from(vec![0]);
    let columns: [(&str, ArrayRef); 3] = [
        ("local", Arc::new(times.clone())),
        ("instant", Arc::new(times.with_timezone("UTC"))),
        (
            "written",
            Arc::new(StringArray::from(vec!["1970-01-01 00:00"])),
        ),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let project = Scratch::new().with("sources/s/t.parquet", writer.into_inner().unwrap());
    assert_eq!(
        project
            .set(zone)
            .rows("SELECT local, instant, written::TIMESTAMP FROM s.t WHERE local < '1970-01-01'"),
        ["1969-12-31T15:00:00Z|1970-01-01T00:00:00Z|1969-12-31T15:00:00Z"]
    );
}
