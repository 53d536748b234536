//! Sources and mistakes on a real S3 server. `cases` and `processes` have more tests for it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use object_store::ObjectStoreExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::parquet_files::encode;
use crate::scratch::{S3_SECRET, Scratch, s3_environment, spark_url};

/// Writes an object, or with `None` deletes it.
fn put(url: &str, bytes: Option<Vec<u8>>) {
    let options = s3_environment().map(|(name, value)| (name.to_lowercase(), value));
    let options = options
        .into_iter()
        .chain([("aws_allow_http".to_owned(), "true".to_owned())]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (store, path) = object_store::parse_url_opts(&url.parse().unwrap(), options).unwrap();
        match bytes {
            Some(bytes) => drop(store.put(&path, bytes.into()).await.unwrap()),
            None => store.delete(&path).await.unwrap(),
        }
    });
}

fn stdout(project: &Scratch, arguments: &str) -> String {
    let output = project.everwas(arguments);
    assert_eq!(output.code, 0, "{arguments}: {}", output.stderr);
    output.stdout
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn files_folders_and_tables_on_s3_are_sources() {
    let project = Scratch::on_s3();
    let lake = format!("{} 50% é", project.s3_url());
    let warehouse = project.s3_url();
    let sources = [
        ("folder", format!("{lake}/in")),
        ("file", format!("{lake}/in/2024-03-01.csv")),
        ("table", format!("{warehouse}/db/m")),
    ];
    project.write(
        "everwas.toml",
        sources
            .map(|(name, url)| format!("[sources.\"raw.{name}\"]\npath = '{url}'\n"))
            .concat(),
    );
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, ingest_column got)";
    let query = "SELECT id::INT, value::INT, _file_time AS got FROM raw.folder";
    project.write(
        "models/m.sql",
        format!("MODEL (name db.m, kind {kind}); {query}"),
    );
    assert!(project.everwas("run").stderr.contains(&format!(
        "`{lake}/in`, the `path` of `raw.folder`, does not exist"
    )));

    let object = |name: &str| format!("{}/{name}", lake.replace('%', "%25"));
    put(
        &object("in/2024-03-01.csv"),
        Some("id,value\n1,10\n2,20\n".into()),
    );
    put(&object("in/_SUCCESS"), Some(Vec::new()));
    put(
        &object("in-tray/2024-03-05.csv"),
        Some("id,value\n9,9\n".into()),
    );
    assert!(stdout(&project, "run").contains("2 opened"));
    assert!(stdout(&project, "run").contains("nothing new"));
    assert_eq!(
        stdout(
            &project,
            "query 'SELECT sum(value) AS n FROM raw.file' --format csv"
        ),
        "n\n30\n"
    );

    let column = |values: [i64; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let second =
        RecordBatch::try_from_iter([("id", column([1, 2])), ("value", column([11, 20]))]).unwrap();
    put(&object("in/late/2024-03-02.parquet"), Some(encode(&second)));
    put(&object("in/2024-03-01.csv"), None);
    assert!(stdout(&project, "run").contains("1 opened, 1 closed"));
    put(&object("in/late/2024-03-02.parquet"), None);
    assert!(stdout(&project, "run").contains("nothing new"));
    assert_eq!(
        stdout(
            &project,
            "query 'SELECT value FROM raw.table ORDER BY 1' --format csv"
        ),
        "value\n10\n11\n20\n"
    );

    assert!(stdout(&project, "compact").contains("rewrote"));
    assert!(stdout(&project, "forget db.m 1 --yes").contains("2 removed"));
    assert_eq!(stdout(&project, "check"), "db.m: ok\n");
    assert!(!project.path("warehouse").exists());
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn files_of_many_ranges_on_s3_are_read_whole() {
    const ROWS: i64 = 1_200_000;
    let project = Scratch::on_s3();
    let lake = format!("{}-lake", project.s3_url());
    let source = |name| format!("[sources.\"raw.{name}\"]\npath = '{lake}/a.{name}'\n");
    project.write("everwas.toml", ["csv", "parquet"].map(source).concat());
    let numbers = |step: i64| {
        Arc::new(Int64Array::from_iter_values((0..ROWS).map(|it| it * step))) as ArrayRef
    };
    let rows =
        RecordBatch::try_from_iter([("a", numbers(1)), ("b", numbers(2)), ("c", numbers(3))])
            .unwrap();
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(100_000));
    let mut parquet =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(groups.build())).unwrap();
    parquet.write(&rows).unwrap();
    put(
        &format!("{lake}/a.parquet"),
        Some(parquet.into_inner().unwrap()),
    );
    let lines = (0..ROWS).map(|it| (it * 2).to_string());
    let csv: Vec<_> = ["b".to_owned()].into_iter().chain(lines).collect();
    put(&format!("{lake}/a.csv"), Some(csv.join("\n").into()));

    for source in ["csv", "parquet"] {
        let query = format!("query --format csv 'SELECT sum(b::BIGINT) AS b FROM raw.{source}'");
        assert_eq!(
            stdout(&project, &query),
            format!("b\n{}\n", ROWS * (ROWS - 1))
        );
    }
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn a_wrong_secret_or_bucket_on_s3_is_not_taken_for_an_empty_table() {
    let project = Scratch::on_s3();
    project.write(
        "models/m.sql",
        "MODEL (name db.m, kind FULL); SELECT 1 AS id",
    );
    let error = |secret: &str| {
        let output = project
            .command()
            .args(["run", "--json"])
            .env("AWS_SECRET_ACCESS_KEY", secret)
            .output()
            .unwrap();
        let said = format!(
            "{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(
            output.status.code() == Some(1) && said.contains(r#""kind": "storage""#),
            "{said}"
        );
        assert!(!said.contains(secret), "{said}");
        said
    };
    assert!(error("hunter2").contains("SignatureDoesNotMatch"));
    std::fs::write(
        project.path("everwas.toml"),
        "warehouse = 's3://no-such-bucket/a'",
    )
    .unwrap();
    assert!(error(S3_SECRET).contains("s3://no-such-bucket/a/db/m"));
}

#[test]
#[ignore = "needs scripts/with-spark inside scripts/with-s3"]
fn spark_works_in_an_object_store() {
    let project = Scratch::on_s3();
    let lake = project.s3_url().replace("s3:", "s3a:");
    let engine = spark_url();
    let settings = format!(
        "engine = '{engine}'\nwarehouse = '{lake}/a house'\n[sources.'raw.s']\npath = '{lake}/in'"
    );
    std::fs::write(project.path("everwas.toml"), settings).unwrap();
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, ingest_column got)";
    let query = "SELECT id::INT, value::INT, _file_time AS got FROM raw.s";
    project.write(
        "models/m.sql",
        format!("MODEL (name db.m, kind {kind}); {query}"),
    );
    put(
        &format!("{lake}/in/2024-03-01.csv"),
        Some("id,value\n1,10\n2,20\n".into()),
    );
    assert!(stdout(&project, "run").contains("2 opened"));

    let column = |values: [i64; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let third =
        RecordBatch::try_from_iter([("id", column([1, 2])), ("value", column([12, 20]))]).unwrap();
    put(
        &format!("{lake}/in/2024-03-03.parquet"),
        Some(encode(&third)),
    );
    assert!(stdout(&project, "plan").contains("10 → 12"));
    assert!(stdout(&project, "run").contains("1 opened, 1 closed"));
    put(
        &format!("{lake}/in/2024-03-02.csv"),
        Some("id,value\n1,11\n2,20\n".into()),
    );
    assert!(stdout(&project, "run").contains("2 opened, 2 closed"));
    for engine in [&engine, "embedded"] {
        let sql =
            format!("query 'SELECT value FROM db.m ORDER BY 1' --format csv --engine {engine}");
        assert_eq!(stdout(&project, &sql), "value\n10\n11\n12\n20\n");
    }
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn a_profile_gives_the_keys_for_a_table_on_s3() {
    let project = Scratch::on_s3();
    project.write(
        "models/m.sql",
        "MODEL (name db.m, kind FULL); SELECT 1 AS id",
    );
    let printed = format!(
        r#"{{"Version": 1, "AccessKeyId": "everwas-test", "SecretAccessKey": "{S3_SECRET}"}}"#
    );
    project.write("keys.json", printed);
    project.write(
        "home/.aws/credentials",
        format!("[held]\naws_access_key_id = everwas-test\naws_secret_access_key = {S3_SECRET}\n"),
    );
    project.write(
        "home/.aws/config",
        "[profile printed]\ncredential_process = /bin/cat keys.json\n[profile empty]\nregion = eu-west-1\n",
    );
    for (profile, phrase) in [
        ("held", "1 added"),
        ("printed", "db.m"),
        ("empty", "the AWS profile `empty` gives no keys"),
        ("other", "no such profile"),
    ] {
        let mut command = project.command();
        command
            .env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY");
        command
            .env("HOME", project.path("home"))
            .env("AWS_PROFILE", profile);
        let output = command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .arg("run")
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let has_keys = matches!(profile, "held" | "printed");
        assert!(
            output.status.success() == has_keys && said.contains(phrase),
            "{profile}: {said}"
        );
    }
}
