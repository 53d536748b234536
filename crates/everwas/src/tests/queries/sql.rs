//! Names, casts and times in SQL.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use everwas_core::error::Error;

use super::{Scratch, assert_says, columns, lines, read};

fn releases() -> Scratch {
    Scratch::csv("ID,Release No,x\n1,1.10,5\n2,1.20,n/a\n")
        .with("sources/s/u.csv", "id,y\n1,0.50\n3,2.0\n")
}

#[test]
fn names_match_in_any_case_and_keep_their_spelling() {
    let project = releases();
    assert_eq!(
        project.columns("SELECT * FROM S.\"T\""),
        "ID BIGINT, Release No DOUBLE, x STRING"
    );
    assert_eq!(
        project.columns(
            "WITH \"C\" AS (SELECT CAST(T.\"id\" AS INT), \"RELEASE NO\"::TEXT, x AS Ünit FROM \
             s.t) SELECT c.*, UPPER(\"üNIT\") FROM c JOIN s.u USING (\"Id\")"
        ),
        "id INT, RELEASE NO STRING, Ünit STRING, UPPER(\"üNIT\") STRING"
    );
    assert_eq!(
        project.rows("SELECT a.id, b.id FROM s.t a JOIN s.u b ON a.id = b.id"),
        ["1|1"]
    );
}

#[test]
fn mistakes_have_a_place_and_a_suggestion() {
    let project = releases().with(
        "models/full.sql",
        "MODEL (name db.f, kind FULL); SELECT 1 AS a",
    );
    let fails = |sql: &str, phrases: &[&str]| {
        assert_says(&project.model(sql, None).err().unwrap(), phrases);
    };
    fails(
        "SELECT id,\n  release_no::INT FROM s.t",
        &["m.sql:3:3", "`release_no`", "did you mean `Release No`?"],
    );
    fails(
        "SELECT id, x AS ID FROM s.t",
        &["m.sql", "two columns are named `id`"],
    );
    fails(
        "SELECT * FROM s.t, s.u",
        &["m.sql", "two columns are named"],
    );
    fails(
        "SELECT id FROM s.t, s.u",
        &["m.sql:2:8", "more than one column"],
    );
    fails(
        "SELECT t.id::INT FROM s.t ORDER BY t.id",
        &["in `ORDER BY` write `id`"],
    );
    fails(
        "SELECT * FROM s.t TABLESAMPLE (10 PERCENT)",
        &["m.sql", "TABLESAMPLE"],
    );
    fails("SELECT uper(x) FROM s.t", &["m.sql:2:8", "upper"]);
    fails("SELECT INTERVAL '1 day' AS wait", &["`wait`", "INTERVAL"]);
    fails(
        "SELECT * FROM db.f",
        &["`db.f` has no table yet", "everwas run db.f"],
    );
    assert_eq!(project.rows("SELECT INTERVAL '1 day'"), ["1 days"]);
}

#[test]
fn nothing_but_a_query_is_run() {
    for sql in [
        "DROP TABLE s.t",
        "COPY s.t TO 'x.csv'",
        "SELECT * INTO x FROM s.t",
        "WITH c AS (SELECT 1) DELETE FROM s.t",
    ] {
        releases().fails(sql, &["only a query"]);
    }
}

#[test]
fn a_cast_finds_its_cell_through_the_plan() {
    let project = releases().with(
        "models/v.sql",
        "MODEL (name db.v); SELECT id, \"release no\" AS r FROM s.t",
    );
    for (sql, rows) in [
        (
            "SELECT r::STRING FROM (SELECT * FROM db.v ORDER BY r DESC LIMIT 1)",
            &["1.20"][..],
        ),
        (
            "SELECT r::STRING, y::STRING FROM db.v FULL JOIN s.u USING (id) ORDER BY 1",
            &["1.10|0.50", "1.20|NULL", "NULL|2.0"],
        ),
        (
            "SELECT r::STRING FROM db.v ORDER BY r::STRING DESC",
            &["1.20", "1.10"],
        ),
        (
            "SELECT v.id::INT, count(*) FROM db.v v GROUP BY v.id HAVING id > 1 ORDER BY id",
            &["2|1"],
        ),
        (
            "SELECT DISTINCT id::INT FROM db.v ORDER BY id::INT",
            &["1", "2"],
        ),
        (
            "SELECT (SELECT max(y::STRING) FROM s.u WHERE u.id::INT = v.id::INT) FROM db.v v",
            &["0.50", "NULL"],
        ),
        ("FROM db.v", &["1|1.1", "2|1.2"]),
        (
            "SELECT r::STRING, count(*) FROM db.v GROUP BY 1 ORDER BY 1",
            &["1.10|1", "1.20|1"],
        ),
        (
            "SELECT r::STRING AS k FROM db.v GROUP BY ROLLUP (r::STRING) ORDER BY k",
            &["1.10", "1.20", "NULL"],
        ),
        (
            "SELECT r::STRING FROM db.v QUALIFY row_number() OVER (ORDER BY r::STRING) = 1",
            &["1.10"],
        ),
        (
            "SELECT r::STRING FROM (SELECT r FROM db.v UNION ALL SELECT 7) ORDER BY 1",
            &["1.10", "1.20", "7"],
        ),
        (
            "SELECT * FROM db.v WHERE r::STRING = '1.10' ORDER BY r::STRING",
            &["1|1.1"],
        ),
        (
            "SELECT id FROM db.v v WHERE EXISTS (SELECT 1 FROM s.u WHERE u.id::INT = v.id::INT)",
            &["1"],
        ),
        (
            "SELECT (SELECT max(y::STRING) FROM s.u), sum(id::INT) FROM s.t",
            &["2.0|3"],
        ),
        (
            "SELECT DISTINCT ON (id::INT % 1) r::STRING FROM db.v ORDER BY id::INT % 1, id DESC",
            &["1.20"],
        ),
        (
            "SELECT r::STRING FROM db.v v LEFT ANTI JOIN s.u ON u.id::INT = v.id::INT",
            &["1.20"],
        ),
    ] {
        assert_eq!(
            project
                .try_rows(sql)
                .unwrap_or_else(|error| panic!("{sql}: {error}")),
            rows,
            "{sql}"
        );
    }
}

#[test]
fn a_cast_fails_only_for_rows_that_reach_it() {
    let project = Scratch::csv("id,x\n1,5\n2,n/a\n3,5\n4,5\n");
    project.fails(
        "SELECT sum(x::INT) FROM s.t",
        &["t.csv` line 3", "`n/a` of `x`"],
    );
    project.fails("SELECT lower(x)::INT FROM s.t", &["`n/a` of `x`"]);
    for sql in [
        "SELECT x::INT FROM s.t WHERE x <> 'n/a'",
        "SELECT x::INT FROM s.t WHERE x::INT > 0 AND x <> 'n/a'",
        "SELECT n FROM (SELECT x::INT AS n FROM s.t WHERE x <> 'n/a') WHERE n > 0",
        "SELECT 5 FROM s.t WHERE (x = 'n/a' OR x::INT > 0) AND id + 0 <> 2",
        "SELECT 5 FROM s.t WHERE CASE WHEN x <> 'n/a' THEN x::INT > 0 ELSE false END",
        "SELECT * FROM (SELECT NULLIF(x, 'n/a')::INT AS n FROM s.t) WHERE n IS NOT NULL",
        "SELECT x::INT FROM s.t WHERE TRY_CAST(x AS INT) IS NOT NULL",
    ] {
        assert_eq!(project.rows(sql), ["5"; 3], "{sql}");
        assert_eq!(project.rows(&format!("{sql} LIMIT 9")), ["5"; 3], "{sql}");
        assert_eq!(Scratch::csv("id,x\n1,5\n").rows(sql), ["5"], "{sql}");
    }
}

#[test]
fn times_are_utc_and_reach_the_year_9999() {
    let project =
        Scratch::csv("t,d\n9999-12-31 00:00:00,9999-12-31\n2024-03-01T00:30:00+01:00,20240301\n");
    assert_eq!(
        project.rows("SELECT t::DATE, d::DATE FROM s.t"),
        ["9999-12-31|9999-12-31", "2024-02-29|2024-03-01"]
    );
    for condition in [
        "t = '9999-12-31'",
        "t = d::DATE",
        "t > '2024-03-01 06:00'",
        "t > now()",
        "t > current_date",
        "t > DATETIME '2024-03-01'",
    ] {
        assert_eq!(
            project.rows(&format!("SELECT t FROM s.t WHERE {condition}")),
            ["9999-12-31T00:00:00Z"]
        );
    }
    assert_eq!(
        project.rows("SELECT current_timestamp, current_date"),
        ["2024-03-01T06:00:00Z|2024-03-01"]
    );
    assert_eq!(
        project.rows("SELECT DATE '1899-12-30' + '45316'::INT"),
        ["2024-01-25"]
    );
    project.fails(
        "SELECT 1709251200::TIMESTAMP",
        &["is a number", "to_timestamp_seconds"],
    );
}

#[test]
fn local_times_are_shifted_by_name() {
    let project = Scratch::csv("t\n2024-07-01 12:00\n2024-03-31 02:30\n2024-10-27 02:30\n");
    assert_eq!(
        project.rows("SELECT to_utc_timestamp(t, 'Europe/Berlin') FROM s.t"),
        [
            "2024-07-01T10:00:00Z",
            "2024-03-31T01:30:00Z",
            "2024-10-27T00:30:00Z"
        ]
    );
    assert_eq!(
        project.rows("SELECT from_utc_timestamp('2024-03-01 23:30', 'Asia/Tokyo')::DATE"),
        ["2024-03-02"]
    );
    project.fails(
        "SELECT from_utc_timestamp(t, 'Mars') FROM s.t",
        &["`Mars` is not a time zone"],
    );
    project.fails(
        "SELECT t AT TIME ZONE 'Europe/Berlin' FROM s.t",
        &["to_utc_timestamp"],
    );
}

#[test]
fn a_column_with_no_values_works_as_any_type() {
    let project = Scratch::csv("a,b,c,d\n");
    assert_eq!(
        project.rows("SELECT sum(a), max(b * 2), min(lower(c)) FROM s.t WHERE d > '2024-03-01'"),
        ["NULL|NULL|NULL"]
    );
}

#[test]
fn integers_never_wrap_around() {
    let project = Scratch::csv("a,b\n100000,100000\n");
    for sql in [
        "SELECT a::INT * b::INT FROM s.t",
        "SELECT max(a::INT * b::INT) FROM s.t",
        "SELECT a + 9223372036854775807 FROM s.t",
    ] {
        project.fails(sql, &["overflow", "wider type"]);
    }
    assert_eq!(
        project.rows("SELECT a * b - 1, count(*) + 1 FROM s.t GROUP BY a * b LIMIT 1 + 1"),
        ["9999999999|2"]
    );
    let counting = "WITH RECURSIVE r AS (SELECT a AS n FROM s.t UNION ALL SELECT n + b FROM r, \
                    s.t WHERE n < 300000) SELECT * FROM r";
    assert_eq!(project.rows(counting), ["100000", "200000", "300000"]);
}

#[test]
fn a_sum_of_integers_is_exact_or_fails() {
    let project = Scratch::csv(
        "k,a\nx,9000000000000000000\nx,8000000000000000000\ny,-9000000000000000000\nz,\n",
    );
    for sql in [
        "SELECT sum(a) FROM s.t WHERE a > 0",
        "SELECT sum(a) FILTER (WHERE a > 0) AS total, count(*) FROM s.t",
        "SELECT k FROM s.t GROUP BY k HAVING sum(a) < 0",
        "SELECT k, sum(DISTINCT a) FROM s.t GROUP BY k",
        "SELECT k, sum(a) FROM s.t GROUP BY ROLLUP (k)",
        "SELECT sum(a) OVER (PARTITION BY k) FROM s.t",
        "SELECT sum(a) OVER (ORDER BY a ROWS 1 PRECEDING) FROM s.t",
        "SELECT k, (SELECT sum(a) FROM s.t WHERE a > 0) FROM s.t",
        "SELECT k, (SELECT sum(u.a) FROM s.t u WHERE u.k = t.k) FROM s.t",
        "SELECT sum(9000000000000000000::BIGINT UNSIGNED) FROM s.t",
        "SELECT sum(repeat('9', 38)::DECIMAL(38, 0)) FROM s.t",
        "SELECT sum(repeat('6', 36)::DECIMAL(38, 2)) FROM s.t WHERE k = 'x'",
    ] {
        project.fails(sql, &["overflow", "`sum(", "wider type"]);
    }
    let total = "SELECT sum(a) FROM s.t";
    assert_eq!(project.rows(total), ["8000000000000000000"]);
    assert_eq!(
        columns(&project.model(total, None).unwrap()),
        "sum(a) BIGINT"
    );
    assert_eq!(
        project.rows("SELECT k, sum(a::DECIMAL(38, 0)), sum(1) FROM s.t GROUP BY k ORDER BY k"),
        [
            "x|17000000000000000000|2",
            "y|-9000000000000000000|1",
            "z|NULL|1"
        ]
    );
    let sliding = "SELECT sum(n) OVER w, sum(DISTINCT n) OVER w, sum(DISTINCT n) OVER ()
        FROM (VALUES (1, 2), (2, 2), (3, 5)) v(i, n) WINDOW w AS (ORDER BY i ROWS 1 PRECEDING) \
                   ORDER BY i";
    assert_eq!(project.rows(sliding), ["2|2|7", "4|2|7", "7|7|7"]);
    // DataFusion turns this frame round, into one that slides, to save a sort.
    assert_eq!(
        project
            .rows("SELECT sum(DISTINCT value) OVER (ORDER BY value DESC) FROM range(3) ORDER BY 1"),
        ["2", "3", "3"]
    );
}

#[test]
fn a_sort_spills_at_the_memory_limit_and_a_join_says_that_it_cannot() {
    let project = Scratch {
        memory_limit: 8 << 20,
        ..Scratch::new()
    };
    let rows = "(SELECT value AS n, repeat('x', 80) || value AS s FROM range(150000))";
    let sorted = project.rows(&format!("SELECT * FROM {rows} ORDER BY n DESC"));
    assert!(sorted.len() == 150_000 && sorted[0].starts_with("149999|"));
    project.fails(
        &format!("SELECT count(*) FROM {rows} a JOIN {rows} b ON a.s = b.s"),
        &["a join", "--memory-limit"],
    );
    project.fails(
        &format!("SELECT * FROM {rows} ORDER BY s DESC LIMIT 140000"),
        &["with `LIMIT`", "--memory-limit"],
    );
    project.fails(
        &format!("SELECT count(DISTINCT s), count(DISTINCT n) FROM {rows}"),
        &["an aggregate", "--memory-limit"],
    );
}

#[test]
fn an_aggregate_spills_below_a_sort() {
    let project = Scratch {
        memory_limit: 32 << 20,
        ..Scratch::new()
    };
    let rows = "(SELECT lpad((value % 200000)::TEXT, 250, 'x') AS s FROM range(400000))";
    let groups = project.rows(&format!(
        "SELECT s, count(*) FROM {rows} GROUP BY s ORDER BY s"
    ));
    assert!(groups.len() == 200_000 && groups.iter().all(|group| group.ends_with("|2")));
}

#[test]
fn a_column_can_be_kept_as_text() {
    let project = releases();
    let mut query = project
        .model("SELECT id + 1 AS n, \"Release No\" FROM s.t", None)
        .unwrap();
    query.keep_as_text(&[0, 1]).unwrap();
    assert_eq!(columns(&query), "n BIGINT, Release No STRING");
    assert_eq!(read(&query, None, None).unwrap(), ["0:2|1.10", "0:3|1.20"]);
}

#[test]
fn the_fingerprint_covers_views() {
    let with_view = |sql: &str| {
        let project = releases().with("models/v.sql", format!("MODEL (name db.v); {sql}"));
        project
            .model("SELECT * FROM db.v", None)
            .unwrap()
            .fingerprint()
    };
    assert_eq!(
        with_view("SELECT id FROM s.t"),
        with_view("select id -- the key\nfrom s.t;")
    );
    assert_ne!(
        with_view("SELECT id FROM s.t"),
        with_view("SELECT id FROM s.u")
    );
}

#[test]
fn the_callers_error_comes_back_unchanged() {
    let project = releases();
    for sql in ["SELECT id FROM s.t", "SELECT count(*) AS n FROM s.t"] {
        let error = project.model(sql, None).unwrap().read(None, None, &|_, _| {
            project
                .runtime
                .block_on(async { Err(Error::refused("stop")) })
        });
        assert_eq!(error.unwrap_err().to_string(), "stop");
    }
}

#[test]
fn row_expressions_find_their_columns_by_name() {
    let project = releases();
    let session = project.session();
    let query = project.model("SELECT * FROM s.t", None).unwrap();
    let mut batches = Vec::new();
    let mut keep = |batch| {
        batches.push(batch);
        Ok(())
    };
    query.read_in_order(&mut keep).unwrap();
    let batch = batches[0].project(&[2, 0]).unwrap();
    let compile = |sql: &str| {
        session.compile(
            sql,
            everwas_rules::dialect::Dialect::Native,
            &query.schema(),
        )
    };

    assert!(Arc::ptr_eq(
        &compile("\"iD\"").unwrap().evaluate(&batch).unwrap(),
        batch.column(1)
    ));
    let expr = compile("coalesce(UPPER(X), '') || id::STRING").unwrap();
    assert_eq!(
        (expr.columns(), expr.data_type()),
        (&[0, 2][..], &DataType::Utf8View)
    );
    assert_eq!(
        lines(&RecordBatch::try_from_iter([("k", expr.evaluate(&batch).unwrap())]).unwrap()),
        ["51", "N/A2"]
    );
    assert_says(
        &compile("x::INT").unwrap().evaluate(&batch).unwrap_err(),
        &["`n/a` of `x`"],
    );
    assert_says(
        &compile("releaseno").unwrap_err(),
        &["`releaseno`", "`Release No`"],
    );
    for sql in ["random()", "now()", "max(id)", "(SELECT 1)"] {
        assert_says(
            &compile(sql).unwrap_err(),
            &["more than the values of one row"],
        );
    }
}
