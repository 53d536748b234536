//! Models in DuckDB's and Spark's SQL give those engines' answers, or are refused.

use everwas::Format;

use crate::scratch::Scratch;

/// The names that the tables of answers have for Arrow's types.
const TYPES: [(&str, &str); 12] = [
    ("Boolean", "BOOLEAN"),
    ("Int8", "TINYINT"),
    ("Int16", "SMALLINT"),
    ("Int32", "INT"),
    ("Int64", "BIGINT"),
    ("Float32", "FLOAT"),
    ("Float64", "DOUBLE"),
    ("Decimal128", "DECIMAL"),
    ("Utf8", "STRING"),
    ("LargeUtf8", "STRING"),
    ("Date32", "DATE"),
    ("Timestamp", "TIMESTAMP"),
];

/// The answer to a query of one column, written as in the tables.
fn answer(scratch: &Scratch, dialect: &str, query: &str) -> everwas::Result<String> {
    scratch.write(
        "models/m.sql",
        format!("MODEL (name db.m, dialect {dialect});\n{query}"),
    );
    let mut out = Vec::new();
    let read = "SELECT arrow_typeof(v) AS kind, v IS NULL AS is_null, v FROM db.m AS m (v)";
    everwas::Project::open(scratch.root())?.query(read, Format::Csv, &mut out)?;
    let rows: Vec<_> = csv::Reader::from_reader(&out[..])
        .into_records()
        .map(Result::unwrap)
        .collect();
    let Some(first) = rows.first() else {
        return Ok("no rows".into());
    };
    let kind = TYPES
        .iter()
        .find(|(arrow, _)| first[0].starts_with(arrow))
        .map_or(&first[0], |(_, name)| name);
    let values = rows.iter().map(|row| match kind {
        _ if &row[1] == "true" => "NULL".into(),
        "STRING" => format!("'{}'", &row[2]),
        "TIMESTAMP" if row[2].contains('.') => format!("{:0<26}", &row[2]),
        _ => row[2].to_owned(),
    });
    Ok(format!("{kind} {}", values.collect::<Vec<_>>().join(", ")))
}

/// A float has many spellings.
fn plain(answer: &str) -> String {
    let Some((kind @ ("FLOAT" | "DOUBLE"), values)) = answer.split_once(' ') else {
        return answer.into();
    };
    format!(
        "{kind} {:?}",
        values
            .split(", ")
            .map(|value| value.parse::<f64>().ok())
            .collect::<Vec<_>>()
    )
}

fn check(dialect: &str, cases: &str) {
    let scratch = Scratch::new();
    let mut table = "";
    let mut wrong = Vec::new();
    let mut count = 0;
    for line in cases
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if line.starts_with("WITH t ") {
            table = line;
            continue;
        }
        let (sql, expected) = line
            .split_once(" => ")
            .unwrap_or_else(|| panic!("no answer: {line}"));
        let query = if sql.starts_with("SELECT ") {
            format!("{table} {sql}")
        } else {
            format!("SELECT {sql}")
        };
        // A view's rows keep their order only under a limit.
        let query = if query.contains("ORDER BY") && !query.contains("LIMIT") {
            query + " LIMIT 100"
        } else {
            query
        };
        let actual = answer(&scratch, dialect, &query)
            .map_err(|error| format!("{error} {:?}", error.hint()));
        let is_right = match &actual {
            Ok(actual) => plain(actual) == plain(expected),
            Err(error) => {
                expected == "fails"
                    || expected
                        .strip_prefix("refused: ")
                        .is_some_and(|phrase| error.contains(phrase))
            }
        };
        wrong.extend((!is_right).then(|| format!("{line}, but got {actual:?}")));
        count += 1;
    }
    assert!(
        wrong.is_empty() && count > 300,
        "of {count}:\n{}",
        wrong.join("\n")
    );
}

#[test]
fn the_answers_are_duckdbs() {
    check("duckdb", include_str!("../dialects/duckdb.txt"));
}

#[test]
fn the_answers_are_sparks() {
    check("databricks", include_str!("../dialects/spark.txt"));
}

fn model(dialect: &str, kind: &str, query: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "models/m.sql",
        format!("MODEL (name db.m, dialect {dialect}, kind {kind});\n{query}"),
    );
    scratch
}

fn failure(scratch: &Scratch) -> String {
    let output = scratch.everwas("run");
    assert_eq!(output.code, 1, "{}", output.stdout);
    output.stdout + &output.stderr
}

#[test]
fn a_refusal_has_a_name_a_place_and_a_next_step() {
    for (query, phrases) in [
        (
            "SELECT 1 AS a,\n  jaccard('a', 'b') AS b",
            ["m.sql:3:3", "`jaccard`", "dialect datafusion"],
        ),
        (
            "SELECT year(DATE '2024-03-01') AS a,\n  year(1) AS b",
            ["m.sql:3:3", "`year` of (INT)", "takes (timestamp)"],
        ),
        (
            "SELECT 1 +\n  prize AS a FROM (SELECT 1 AS price)",
            ["m.sql:3:3", "no column `prize`", "`price`"],
        ),
    ] {
        let said = failure(&model("duckdb", "FULL", query));
        assert!(phrases.iter().all(|phrase| said.contains(phrase)), "{said}");
    }
    assert!(failure(&model("snowflake", "FULL", "SELECT 1 AS a")).contains("snowflake"));
}

#[test]
fn a_view_keeps_its_dialect_under_a_reader_of_another() {
    let scratch = model(
        "duckdb",
        "VIEW",
        "SELECT n, n / 2 AS half, 2.5::INT AS whole FROM (SELECT 7 AS n)",
    );
    let reader = "SELECT n, half, whole, CAST(2.5 AS INT) AS cut, \"n\" AS text FROM db.m";
    scratch.write(
        "models/reader.sql",
        format!("MODEL (name db.reader, dialect spark);\n{reader}"),
    );
    assert_eq!(
        scratch.rows("SELECT n / 2, half, whole, cut, text FROM db.reader"),
        ["3,3.5,3,2,n"]
    );
}

#[test]
fn casts_of_cells_read_the_file_as_it_is_written() {
    for dialect in ["duckdb", "spark"] {
        let query = "WITH c AS (SELECT * FROM a.b UNION ALL SELECT * FROM a.c)
            SELECT CAST(v AS STRING) AS v, v || '!' AS joined, CAST(day AS DATE) AS day, \
                     CAST(NULLIF(TRIM(n), 'n/a') AS INT) AS n FROM c";
        let scratch = model(dialect, "VIEW", query);
        scratch.write(
            "sources/a/b.csv",
            "v,day,n\n1.10,25/03/2024,n/a\n2.5,01/04/2024, 12.0\n",
        );
        scratch.write("sources/a/c.csv", "v,day,n\n3,2024-05-01,x1\n");
        assert_eq!(
            scratch.rows("SELECT v, joined, day FROM db.m")[..],
            [
                "1.10,1.10!,2024-03-25",
                "2.5,2.5!,2024-04-01",
                "3,3!,2024-05-01"
            ]
        );
        assert_eq!(scratch.rows("SELECT n FROM db.m WHERE v = '2.5'"), ["12"]);
        assert!(
            scratch
                .everwas("query 'SELECT n FROM db.m'")
                .stderr
                .contains("c.csv")
        );

        // The engine would give a number, so NULL would be silently different.
        let scratch = model(dialect, "FULL", "SELECT TRY_CAST(n AS INT) AS n FROM a.b");
        scratch.write("sources/a/b.csv", "n\nx\n12.5\n");
        assert!(failure(&scratch).contains("`12.5`"));
    }
}

#[test]
fn a_query_that_works_row_by_row_opens_only_new_files() {
    let query = "SELECT id / 2 AS half, half + 0.5 AS more, strftime(_file_time, '%d') AS day, \
                 _file_time AS got FROM a.b WHERE more > 1";
    let scratch = model("duckdb", "INCREMENTAL_UNMANAGED (ingest_column got)", query);
    scratch.write("sources/a/b/2024-03-01.csv", "id,code\n1,x\n3,x\n");
    scratch.run_at("2024-03-01");
    // The edited query would fail on the first file, if it read that again.
    let text = std::fs::read_to_string(scratch.path("models/m.sql")).unwrap();
    let edited = text.replace("more > 1", "more > code::INT");
    scratch.write("models/m.sql", edited);
    scratch.write("sources/a/b/2024-03-02.csv", "id,code\n5,1\n");
    scratch.run_at("2024-03-02");
    assert_eq!(
        scratch.rows("SELECT half, more, day FROM db.m"),
        ["1.5,2.0,01", "2.5,3.0,02"]
    );
}

#[test]
fn the_expressions_of_a_models_options_follow_its_dialect() {
    let query = "SELECT * FROM (VALUES (2, 'a'), (3, 'b')) AS v (id, x)";
    let kind = "INCREMENTAL_BY_UNIQUE_KEY (unique_key id / 2, dedupe_by id)";
    for (dialect, rows) in [("duckdb", &["a", "b"][..]), ("datafusion", &["b"])] {
        let scratch = model(dialect, kind, query);
        scratch.run_at("2024-03-01");
        assert_eq!(scratch.rows("SELECT x FROM db.m"), rows);
    }
}

#[test]
fn long_chains_are_planned_or_refused() {
    let scratch = model(
        "duckdb",
        "VIEW",
        &format!("SELECT 1{} AS a", " + 1".repeat(900)),
    );
    assert_eq!(
        scratch.everwas("query --format csv 'FROM db.m'").stdout,
        "a\n901\n"
    );
    let doubling: Vec<_> = (0..40)
        .map(|step| format!("a{step} + a{step} AS a{}", step + 1))
        .collect();
    assert!(
        failure(&model(
            "duckdb",
            "FULL",
            &format!("SELECT 1 AS a0, {}", doubling.join(", "))
        ))
        .contains("chain of aliases")
    );
}
