//! The Spark engine against the embedded one. `properties` and `cases` have more tests for it, and
//! `tests/spark` those that need a second client.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int32Builder, MapBuilder, RecordBatch, StringBuilder,
    TimestampNanosecondArray,
};

use crate::parquet_files::encode;
use crate::scratch::{Scratch, spark_url, without_durations};

const VALUES: &str = "id,n,x,d,t,s,b,day\n1,7,2.5,12.35,2024-03-01 06:30:00.25,\"  Ab,\"\"c\"\" \
                      \",true,2024-02-29\n2,-7,-0.125,-0.05,1969-12-31T23:59:59+01:00,é€𝄞 it's \\ \
                      ${env:HOME},no,1500-01-01\n3,,,,,,,\n4,0,1e3,100,2024-12-30,a-b-c,Y,\
                      2021-01-03\n5,7,1.005,0,2024-03-01 06:30:00.000001,x,f,2024-03-31\n";
const TYPED: &str = "WITH v AS (SELECT id::INT, n::INT, x::DOUBLE, d::DECIMAL(9, 2), \
                     t::TIMESTAMP, s::STRING, b::BOOLEAN, day::DATE FROM raw.v)";

/// Each line is the list of a `SELECT` on `v`.
const NATIVE: &str = "*
n / 2, n % 3, -n, n * 2 + 1, x / 4, d * d, d + 1, d - n, abs(n), n & 3, n | 8, day - DATE \
                      '2020-01-01'
x::INT, d::INT, x::DECIMAL(9, 2), d::DOUBLE, n::STRING, d::STRING, t::STRING, day::STRING, \
                      b::STRING, t::DATE, day::TIMESTAMP, b::INT
TRY_CAST(s AS INT), TRY_CAST(n * 100 AS TINYINT), x::FLOAT, n::DECIMAL(5, 1), n::BOOLEAN
upper(s), lower(s), length(s), octet_length(s), trim(s), ltrim(s), rtrim(s), btrim(s, 'ax'), \
                      ltrim(s, 'a'), rtrim(s, 'c'), reverse(s)
concat(s, NULL, '!'), concat_ws('|', s, NULL, 'z'), s || '!', replace(s, '-', ''), split_part(s, \
                      '-', 2), split_part(s, '-', -1), repeat(s, 2)
left(s, 2), left(s, -2), right(s, 2), right(s, -2), substr(s, 2), substr(s, 0, 3), substr(s, -1, \
                      4), substr(s, 2, 2), lpad(s, 8, '.'), rpad(s, 3)
starts_with(s, 'a'), ends_with(s, 'c'), contains(s, '€'), strpos(s, 'b'), s LIKE 'a_b%', s ILIKE \
                      '%AB%', s ~ '^a.b', regexp_like(s || chr(10), 'c$'), s !~ '^\\w'
md5(s), encode(sha256(s), 'hex'), coalesce(s, 'none'), nullif(n, 7), nvl(n, 1), nvl2(n, 1, 2), \
                      greatest(n, 1), least(n, 1, NULL)
round(x), round(x, 2), round(d, 1), floor(x), ceil(x), floor(d), sqrt(abs(x)), power(x, 2), \
                      isnan(x), round(ln(n::DOUBLE), 6)
date_trunc('month', t), date_trunc('week', t), extract(year FROM day), extract(dow FROM day), \
                      extract(week FROM day), extract(hour FROM t), extract(doy FROM day)
t + INTERVAL '1 month 2 hours', day - INTERVAL '1 month', from_utc_timestamp(t, 'Asia/Tokyo'), \
                      to_utc_timestamp(t, 'Europe/Berlin')
n IS NULL, b IS NOT TRUE, NOT b, n BETWEEN 0 AND 7, n IN (7, NULL), n IS DISTINCT FROM 7, CASE \
                      WHEN n > 0 THEN 'up' WHEN n < 0 THEN 'down' END
named_struct('k', n, 'S', s), named_struct('k', n)['k'], [n, 1], 'it''s \\ \"${env:HOME}\"', 1.5, \
                      DATE '2024-01-01', NULL
row_number() OVER (ORDER BY id), rank() OVER (ORDER BY n), dense_rank() OVER (ORDER BY n DESC), \
                      lag(s) OVER (ORDER BY id), lead(n, 2, 0) OVER (ORDER BY id)
sum(n) OVER (ORDER BY id ROWS 1 PRECEDING), count(*) OVER (PARTITION BY n), first_value(s) OVER \
                      (ORDER BY id), ntile(2) OVER (ORDER BY id), max(x) OVER ()
(SELECT max(n) FROM v), (SELECT count(*) FROM v AS w WHERE w.n = v.n)";

/// Whole queries on `v`.
const QUERIES: &str = "SELECT n, count(*), count(DISTINCT s), sum(d), avg(x), min(t), max(s), \
                       bool_and(b), count(*) FILTER (WHERE b) FROM v GROUP BY 1 HAVING count(*) > \
                       0 ORDER BY 1
SELECT a.id, c.id AS other FROM v AS a LEFT JOIN v AS c ON a.n = c.n AND a.id < c.id FULL JOIN v \
                       AS e ON e.id = a.id + 3 ORDER BY 1, 2
SELECT id FROM v WHERE n IN (SELECT n FROM v WHERE b) AND NOT EXISTS (SELECT 1 FROM v AS w WHERE \
                       w.id = v.id + 1) ORDER BY id
(SELECT n FROM v UNION SELECT 99 EXCEPT SELECT 0) INTERSECT SELECT * FROM (VALUES (7), (99), \
                       (NULL)) ORDER BY 1 DESC LIMIT 2 OFFSET 1
SELECT DISTINCT ON (n) n, id FROM v ORDER BY n, id DESC
SELECT id, x, _file_name, x::STRING AS written FROM raw.v WHERE id <> 3 ORDER BY 1";

const DUCKDB: &str = "n / 2, n // 2, x::INT, d::INT, d * 3, upper(s), lower(s), trim(s), \
                      t::VARCHAR, round(d, 1), concat(s, n), date_trunc('month', t), length(s)";
const SPARK: &str =
    "n / 2, n div 2, concat(s, NULL), date_format(t, 'yyyy') AS `a b`, \"it's\", current_date";

fn values() -> Scratch {
    let project = Scratch::new();
    project.write("sources/raw/v.csv", VALUES);
    project
}

/// What a command prints on both engines, unless they differ.
fn on_both(project: &Scratch, arguments: &str) -> Result<String, String> {
    let [here, there] = ["embedded".to_owned(), spark_url()]
        .map(|url| project.everwas(&format!("{arguments} --engine {url}")));
    let is_alike = without_durations(&here.stdout) == without_durations(&there.stdout);
    if (here.code, there.code) == (0, 0) && is_alike {
        return Ok(here.stdout);
    }
    Err(format!(
        "{arguments}\nembedded: {}{}\nSpark: {}{}",
        here.stdout, here.stderr, there.stdout, there.stderr
    ))
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn queries_give_the_same_on_spark() {
    let project = values();
    let mut queries: Vec<_> = NATIVE
        .lines()
        .map(|items| format!("{TYPED} SELECT id AS place, {items} FROM v ORDER BY place"))
        .collect();
    queries.extend(QUERIES.lines().map(|query| format!("{TYPED} {query}")));
    for (dialect, items) in [("duckdb", DUCKDB), ("spark", SPARK)] {
        let sql = format!("{TYPED} SELECT id, {items} FROM v");
        project.write(
            &format!("models/{dialect}.sql"),
            format!("MODEL (name db.{dialect}, dialect {dialect});\n{sql}"),
        );
        queries.push(format!("SELECT * FROM db.{dialect} ORDER BY id"));
    }
    let outcomes = queries.iter().map(|sql| {
        on_both(
            &project,
            &format!("query {} --format csv", shlex::try_quote(sql).unwrap()),
        )
    });
    let differences: Vec<_> = outcomes.filter_map(Result::err).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn files_are_read_alike_on_spark_or_not_at_all() {
    // Past the start of the file, which this machine looks at.
    let late = |row: &str| format!("id,v\n{}{row}\n2,b\n", "1,a\n".repeat(100_000));
    let project = Scratch::new();
    project.write(
        "models/m.sql",
        "MODEL (name db.m, dialect spark); SELECT CAST(v AS DATE), try_cast(id AS INT) FROM raw.s",
    );
    let ask = |contents: &str, sql: &str| {
        project.write("sources/raw/s.csv", contents);
        on_both(&project, &format!("query '{sql}' --format json"))
    };
    for contents in [
        "\u{feff}id,v\r\n1,\"a\r\nb\nc\"\r\n2,\"\"\"\\\" \r\n,\r\n  \r\n3,5\" \
         disk\u{fffd}\r\n\u{1a}",
        "id,v\n1,a\r\n2,\"b,\"\r\n3,\"\"\r4, x ",
        "id|v\n1|\"a|b\"\n#2|\n",
        "v\nw\n\n\"\"\n \n",
    ] {
        ask(contents, "SELECT * FROM raw.s").unwrap_or_else(|difference| panic!("{difference}"));
    }
    ask(
        "id,v\n5.0,2024-03-01T23:00:00-05:00\n",
        "SELECT * FROM db.m",
    )
    .unwrap_or_else(|difference| panic!("{difference}"));
    for (contents, sql, phrase) in [
        (
            late("7,\"a"),
            "SELECT count(v::STRING) FROM raw.s",
            "a quote is never closed, or text follows it",
        ),
        (
            late("7"),
            "SELECT count(v::STRING) FROM raw.s",
            "a row has 1 cells, not 2",
        ),
        (
            late("\u{feff}id,v"),
            "SELECT count(v::STRING) FROM raw.s",
            "`s.csv` of `raw.s`: the column names come again",
        ),
        (
            "id,v\n1,1.234\n2,\"2,5\"\n".into(),
            "SELECT v FROM raw.s WHERE id = 1",
            "the value `1.234` of `v`",
        ),
    ] {
        let difference = ask(&contents, sql).unwrap_err();
        assert!(
            difference.split_once("Spark: ").unwrap().1.contains(phrase),
            "{difference}"
        );
    }

    let nanoseconds = Arc::new(TimestampNanosecondArray::from(vec![1_999, -1_999])) as ArrayRef;
    let file = encode(&RecordBatch::try_from_iter([("t", nanoseconds)]).unwrap());
    project.write("sources/raw/p.parquet", &file);
    on_both(&project, "query 'SELECT * FROM raw.p'")
        .unwrap_or_else(|difference| panic!("{difference}"));
    project.write("sources/raw/_p.parquet", file);
    assert!(
        on_both(&project, "query 'SELECT * FROM raw._p'")
            .unwrap_err()
            .contains("because of its name")
    );
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn a_large_text_file_is_read_by_lines_on_spark() {
    let project = Scratch::new();
    let padding = "x".repeat(7000);
    let rows: Vec<_> = (0..10_000)
        .map(|id| format!("{id},\"{padding},\"\"\"\r\n"))
        .collect();
    let sql = "query 'SELECT sum(id::INT), sum(length(v::STRING)) FROM raw.s'";
    project.write(
        "sources/raw/s.csv",
        format!("\u{feff}id,v\r\n{}", rows.concat()),
    );
    assert!(
        on_both(&project, sql)
            .unwrap_or_else(|difference| panic!("{difference}"))
            .contains("70020000")
    );
    assert!(
        on_both(&project, "query 'SELECT id FROM raw.s LIMIT 1'")
            .unwrap_err()
            .contains("too large to find the type of `id`")
    );
    project.write(
        "sources/raw/s.csv",
        format!("id,v\n{}1,\"a\nb\"\n", rows.concat()),
    );
    assert!(
        on_both(&project, sql)
            .unwrap_err()
            .contains("a line break only in a file of up to 64 MiB")
    );
}

/// Spark would group these two keys as one, and so make one the next version of the other.
#[test]
#[ignore = "needs scripts/with-spark"]
fn a_map_in_the_key_is_refused_on_spark() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key m, columns [n])";
    let project = Scratch::with_model(kind, "SELECT * FROM raw.p");
    let run = |day: u8, value: Option<i32>, engine: &str| {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
        maps.keys().append_value("a");
        maps.values().append_option(value);
        maps.append(true).unwrap();
        let number = Arc::new(Int32Array::from(vec![i32::from(day)])) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("n", number), ("m", Arc::new(maps.finish()))]);
        project.write("sources/raw/p.parquet", encode(&rows.unwrap()));
        project.everwas(&format!(
            "run --execution-time 2024-03-0{day} --engine {engine}"
        ))
    };
    assert_eq!(run(1, None, "embedded").code, 0);
    let said = run(2, Some(0), &spark_url()).stderr;
    assert!(said.contains("with a map in it does not run on"), "{said}");
    assert_eq!(run(2, Some(0), "embedded").code, 0);
    let open = project.rows("SELECT n FROM db.m WHERE valid_to IS NULL ORDER BY n");
    assert_eq!(open, ["1", "2"]);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn ten_runs_by_turns_on_spark_and_here_give_one_engines_history() {
    const KIND: &str = "SCD_TYPE_2_BY_COLUMN (unique_key (id, day, amount, \"a `b\"), columns *, \
                        invalidate_hard_deletes true,
        version_key_name sk, current_flag_name is_current, close_reason_name why, valid_to_current \
                        '9999-12-31')";
    const QUERY: &str = "SELECT id::INT, day::DATE, amount::DECIMAL(9, 2), name AS \"a `b\", \
                         v::DOUBLE, [nullif(v::INT, 1), 1] AS items FROM raw.s";
    let [one, both] = [(); 2].map(|()| Scratch::with_model(KIND, QUERY));
    for day in 1..=10 {
        let row = |id: u32| {
            let name = ["", "é;", "b"][id as usize % 3];
            format!(
                "{id},2024-01-0{},{}.{},{name},{}\n",
                id % 9 + 1,
                id * 10,
                id % 2 * 5,
                (id + day) / 8 % 3
            )
        };
        let rows: String = (0..40).filter(|id| (id + day) % 13 > 1).map(row).collect();
        let engine = if day % 2 == 0 {
            spark_url()
        } else {
            "embedded".into()
        };
        let [expected, said] = [(&one, "embedded"), (&both, &engine)].map(|(project, engine)| {
            project.write("sources/raw/s.csv", format!("id,day,amount,name,v\n{rows}"));
            let output = project.everwas(&format!(
                "run --json --execution-time 2024-03-{day:02} --engine {engine}"
            ));
            assert_eq!(output.code, 0, "{}", output.stderr);
            without_durations(&output.stdout)
        });
        assert_eq!(said, expected);
        assert_eq!(
            both.rows("SELECT * FROM db.m"),
            one.rows("SELECT * FROM db.m"),
            "day {day}"
        );
    }
    assert!(
        both.files("warehouse")
            .iter()
            .all(|file| !file.to_string_lossy().contains("scratch"))
    );

    both.write(
        "sources/raw/s.csv",
        "id,day,amount,name,v\n1,2024-01-02,10.5,é;,7\n99,,,,\n",
    );
    let before = both.files("");
    for question in [
        "as-of db.m 2024-03-05",
        "history db.m 1 2024-01-02 10.5 'é;'",
        "diff db.m 2024-03-02 2024-03-09",
        "query \"SELECT count(*) FROM as_of('db.m', '2024-03-04')\"",
        "plan --json --execution-time 2024-04-01",
        "check",
    ] {
        assert!(
            on_both(&both, question)
                .unwrap_or_else(|difference| panic!("{difference}"))
                .len()
                > 5
        );
    }
    assert_eq!(both.files(""), before);
}

#[test]
fn an_engine_that_cannot_be_used_is_an_error_and_nothing_runs_here_instead() {
    let project = Scratch::with_model("FULL", "SELECT 1 AS id");
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    project.write(
        "everwas.toml",
        format!("engine = 'sc://{closed}/;token=hunter2'"),
    );
    for (arguments, phrase) in [
        ("run", format!("cannot reach Spark at `{closed}`")),
        ("query 'SELECT 1'", "cannot reach Spark".into()),
        (
            "run --engine spark://hunter2",
            "is not the URL of a Spark Connect server".into(),
        ),
        ("report -o -", "`report` does not run on Spark yet".into()),
    ] {
        let output = project.everwas(arguments);
        assert!(
            output.code == 1
                && output.stderr.contains(&phrase)
                && !output.stderr.contains("hunter2"),
            "{}",
            output.stderr
        );
    }
    for command in ["run", "log db.m", "run --engin"] {
        let output = project.everwas(&format!("{command} sc://{closed}/;token=hunter2"));
        assert!(
            output.stderr.contains("put `--engine` before it")
                && !output.stderr.contains("hunter2")
        );
    }
    assert!(!project.path("warehouse").exists());

    let with_variable = |arguments: &[&str], url: &str| {
        project
            .command()
            .args(arguments)
            .env("EVERWAS_ENGINE", url)
            .output()
            .unwrap()
    };
    assert!(
        String::from_utf8_lossy(&with_variable(&["run"], "local").stderr)
            .contains("`EVERWAS_ENGINE`")
    );
    assert!(with_variable(&["run"], "embedded").status.success());
    assert!(
        with_variable(&["run", "--engine", "embedded"], "local")
            .status
            .success()
    );
}

#[test]
fn render_needs_no_server_quotes_everything_and_writes_nothing() {
    let query =
        "SELECT id::INT AS \"k`; DROP\", 'x''); --' || s AS v, t::TIMESTAMP, day::DATE FROM raw.v";
    for kind in [
        "SCD_TYPE_2_BY_COLUMN (unique_key \"k`; DROP\", columns v, invalidate_hard_deletes true)",
        "SCD_TYPE_2_BY_TIME (unique_key \"k`; DROP\", updated_at_name t, dedupe_by v, \
         ingest_column day)",
        "INCREMENTAL_BY_INGEST_WINDOW (ingest_column t, time_column day, period_days 2)",
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key v)",
        "FULL",
        "VIEW",
    ] {
        let project = values();
        project.write(
            "models/m.sql",
            format!("MODEL (name db.m, kind {kind});\n{query}"),
        );
        let output = project.everwas("render db.m");
        assert_eq!(output.code, 0, "{kind}: {}", output.stderr);
        let sql = output.stdout;
        assert_eq!(
            sql.contains("INSERT OVERWRITE DIRECTORY"),
            kind != "VIEW",
            "{sql}"
        );
        let rest = sql.replace("`k``; DROP`", "").replace(r"'x\'); --'", "");
        assert!(
            rest.len() + 20 < sql.len() && !rest.contains("DROP") && !rest.contains("); --"),
            "{sql}"
        );
        assert!(!project.path("warehouse").exists());
    }
}
