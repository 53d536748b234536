//! Tests on a real server, which each starts for itself. They need Postgres and `openssl`, so they
//! run only with `--include-ignored`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use tempfile::TempDir;

use super::HISTORY;
use crate::scratch::Scratch;

const START: &str = r#"
    printf hunter2 > password
    initdb -D data -U owner -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync
    key="-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    openssl req $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req $key -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout data/server.key -out data/server.crt \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    chmod 600 data/server.key
    pg_ctl -D data -l log -w start -o "-p $PORT -h 127.0.0.1 -k '' -c ssl=on -c fsync=off -c timezone=Asia/Tokyo"
"#;

struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let server = Self {
            folder: TempDir::new().unwrap(),
            port,
        };
        if server.folder.path().metadata().unwrap().uid() == 0 {
            assert!(
                Command::new("chown")
                    .arg("postgres")
                    .arg(server.folder.path())
                    .status()
                    .unwrap()
                    .success()
            );
        }
        let started = server.shell(START);
        assert!(
            started.status.success(),
            "{}",
            String::from_utf8_lossy(&started.stderr)
        );
        server
    }

    /// Postgres refuses to run as root, and Debian keeps its programs off the path.
    fn shell(&self, script: &str) -> std::process::Output {
        let as_owner = r#"if [ "$(id -u)" = 0 ]; then exec runuser -u postgres -- sh -ec "$1"; else exec sh -ec "$1"; fi"#;
        let script = format!(
            "for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done; PORT={}; {script}",
            self.port
        );
        Command::new("sh")
            .args(["-c", as_owner, "sh", &script])
            .current_dir(self.folder.path())
            .output()
            .unwrap()
    }

    fn url(&self) -> String {
        format!("postgres://owner:hunter2@localhost:{}/postgres", self.port)
    }

    fn run(&self, sql: &str) {
        postgres::Client::connect(&self.url(), postgres::NoTls)
            .unwrap()
            .batch_execute(sql)
            .unwrap();
    }
}

/// Runs the binary with these settings for `public.t`, and gives its output or its complaint.
fn everwas(
    project: &Scratch,
    url: &str,
    settings: &str,
    arguments: &[&str],
) -> Result<String, String> {
    project.write(
        "everwas.toml",
        format!("[sources.'public.t']\nurl_env = 'DB'\n{settings}"),
    );
    let output = project
        .command()
        .env("DB", url)
        .args(arguments)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        !stderr.contains("hunter") && !stderr.contains("panicked"),
        "{stderr}"
    );
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(stderr)
    }
}

fn read(url: &str, settings: &str) -> Result<String, String> {
    everwas(
        &Scratch::new(),
        url,
        settings,
        &["query", "SELECT * FROM public.t", "--format", "csv"],
    )
}

#[track_caller]
fn fails(url: &str, settings: &str, phrase: &str) {
    let error = read(url, settings).unwrap_err();
    assert!(error.contains(phrase), "{error}");
}

impl Drop for Server {
    fn drop(&mut self) {
        if fs::exists(self.folder.path().join("data/postmaster.pid")).unwrap_or(false) {
            self.shell("pg_ctl -D data -m immediate stop");
        }
    }
}

/// A type of Postgres, a value of it, the Arrow type that it must arrive as, and its text then.
const TYPES: &[(&str, &str, &str, &str)] = &[
    (
        "bigint",
        "-9223372036854775808",
        "Int64",
        "-9223372036854775808",
    ),
    ("smallint", "-7", "Int16", "-7"),
    ("boolean", "true", "Boolean", "true"),
    ("real", "0.1", "Float32", "0.1"),
    (
        "float8",
        "0.30000000000000004",
        "Float64",
        "0.30000000000000004",
    ),
    (
        "numeric(38, 20)",
        "-1.00000000000000000001",
        "Decimal128(38, 20)",
        "-1.00000000000000000001",
    ),
    (
        "numeric",
        "1.2345678901234567890123456789012345678900",
        "Utf8View",
        "1.2345678901234567890123456789012345678900",
    ),
    ("money", "1234.5", "Utf8View", "1234.50"),
    ("text", "", "Utf8View", ""),
    ("char(3)", "ä", "Utf8View", "ä"),
    ("bytea", "\\x00ff", "BinaryView", "00ff"),
    ("date", "1969-07-20", "Date32", "1969-07-20"),
    (
        "timestamp",
        "9999-12-31 23:59:59.999999",
        "Timestamp",
        "9999-12-31 23:59:59.999999",
    ),
    (
        "timestamptz",
        "2024-03-01 00:30+01",
        "Timestamp",
        "2024-02-29 23:30:00",
    ),
    (
        "tstzrange",
        "[2024-03-01 00:30+01,)",
        "Utf8View",
        "[\"2024-02-29 23:30:00+00\",)",
    ),
    ("interval", "1 month 2 seconds", "Utf8View", "P1MT2S"),
    (
        "uuid",
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
        "Utf8View",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    ),
    ("jsonb", "{\"a\":1.10}", "Utf8View", "{\"a\": 1.10}"),
    ("mood", "glad", "Utf8View", "glad"),
    ("positive", "3", "Int32", "3"),
    ("int[]", "{1,NULL}", "List(Int32", "[1, NULL]"),
    ("positive[]", "{}", "List(Int32", "[]"),
    ("numeric(4, 1)[]", "{1.5}", "List(Decimal128(4, 1)", "[1.5]"),
    ("mood[]", "{glad}", "List(Utf8", "[glad]"),
];

#[test]
#[ignore = "needs Postgres"]
fn every_type_arrives_without_loss() {
    let server = Server::start();
    let columns: Vec<_> = TYPES
        .iter()
        .enumerate()
        .map(|(at, (kind, value, ..))| format!("'{value}'::{kind} AS \"C {at}\""))
        .collect();
    server
        .run("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)");
    server.run(&format!(
        "CREATE TABLE t AS SELECT {}; INSERT INTO t DEFAULT VALUES",
        columns.join(", ")
    ));
    let items: Vec<_> = (0..TYPES.len())
        .map(|at| format!("arrow_typeof(\"C {at}\"), \"C {at}\", \"C {at}\" IS NULL"))
        .collect();
    let sql = format!("SELECT {} FROM public.t", items.join(", "));
    let output = everwas(
        &Scratch::new(),
        &server.url(),
        "",
        &["query", &sql, "--format", "csv"],
    )
    .unwrap();
    let rows: Vec<_> = csv::Reader::from_reader(output.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    for (at, (kind, _, held_as, shown)) in TYPES.iter().copied().enumerate() {
        assert!(
            rows[0][3 * at].starts_with(held_as),
            "{kind} is {}",
            &rows[0][3 * at]
        );
        assert_eq!(
            [
                &rows[0][3 * at + 1],
                &rows[0][3 * at + 2],
                &rows[1][3 * at + 2]
            ],
            [shown, "false", "true"],
            "{kind}"
        );
    }
    for (value, phrase) in [
        ("'infinity'::date", "`infinity`"),
        ("'-infinity'::timestamptz", "`infinity`"),
        ("'NaN'::numeric(4, 1)", "NaN"),
        ("'{{1},{2}}'::int[]", "an array of more than one dimension"),
    ] {
        fails(
            &server.url(),
            &format!("query = \"SELECT {value} AS x\""),
            &format!("`x` holds {phrase}"),
        );
    }
}

#[test]
#[ignore = "needs Postgres"]
fn a_table_is_a_name_and_a_query_only_reads() {
    let server = Server::start();
    let url = server.url();
    server.run(
        "CREATE TABLE \"My Items\" AS SELECT 1 AS id; CREATE TABLE t (id int); CREATE SEQUENCE s",
    );
    assert_eq!(read(&url, "").unwrap(), "id\n");
    assert_eq!(read(&url, "table = '\"My Items\"'").unwrap(), "id\n1\n");
    assert_eq!(
        read(&url, "query = 'SELECT 2 AS n -- two'").unwrap(),
        "n\n2\n"
    );
    let many = read(&url, "query = 'SELECT generate_series(1, 20000) AS n;'").unwrap();
    assert_eq!(many.lines().count(), 20_001);
    fails(&url, "table = 't WHERE false'", "invalid name syntax");
    fails(&url, "table = 'missing'", "does not exist");
    fails(&url, "query = \"SELECT nextval('s')\"", "read-only");
    fails(
        &url.replace("hunter2", "hunter3"),
        "",
        "password authentication failed",
    );
}

#[test]
#[ignore = "needs Postgres"]
fn a_history_follows_a_table_and_a_broken_copy_deletes_nothing() {
    let server = Server::start();
    let project = Scratch::with_model(HISTORY, "SELECT * FROM public.t");
    let run = |settings: &str, time| {
        everwas(
            &project,
            &server.url(),
            settings,
            &["run", "--execution-time", time],
        )
    };
    server.run("CREATE TABLE t AS SELECT id, 1 AS fee FROM generate_series(1, 20000) id");
    run("", "2024-03-01").unwrap();
    server.run(
        "UPDATE t SET fee = 2 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0, \
         3)",
    );
    run("", "2024-03-02").unwrap();
    for (ending, phrase) in [
        (
            "pg_terminate_backend(pg_backend_pid())",
            "cannot finish a statement on Postgres",
        ),
        ("1 / (id - id) = 0", "division by zero"),
    ] {
        let query = format!(
            "query = 'SELECT * FROM t WHERE CASE WHEN id = 19000 THEN {ending} ELSE true END'"
        );
        let error = run(&query, "2024-03-03").unwrap_err();
        assert!(error.contains(phrase), "{error}");
    }
    assert_eq!(
        project.rows(
            "SELECT id, fee, valid_from::DATE, valid_to::DATE FROM db.m WHERE id < 3 OR valid_to \
             IS NOT NULL"
        ),
        [
            "0,3,2024-03-02,",
            "1,1,1970-01-01,2024-03-02",
            "1,2,2024-03-02,",
            "2,1,1970-01-01,2024-03-02"
        ]
    );
}

#[test]
#[ignore = "needs Postgres"]
fn tls_checks_the_certificate_and_the_name() {
    let server = Server::start();
    let authority = server.folder.path().join("ca.pem").display().to_string();
    let url = server.url();
    let query = "query = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'";
    assert_eq!(
        read(&format!("{url}?sslrootcert={authority}"), query).unwrap(),
        "ssl\ntrue\n"
    );
    fails(&format!("{url}?sslmode=require"), query, "UnknownIssuer");
    fails(
        &format!(
            "{}?sslrootcert={authority}",
            url.replace("localhost", "127.0.0.1")
        ),
        query,
        "not valid for name",
    );
}

#[test]
#[ignore = "needs Postgres"]
fn rows_that_a_policy_hides_never_look_deleted() {
    let server = Server::start();
    server.run(
        "CREATE TABLE t AS SELECT generate_series(1, 2) AS id; CREATE USER reader PASSWORD \
         'hunter2';
         GRANT SELECT ON t TO reader; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON \
         t USING (id = 1)",
    );
    let url = server.url().replace("owner", "reader");
    fails(&url, "", "row-level security");
    assert_eq!(read(&url, "query = 'SELECT id FROM t'").unwrap(), "id\n1\n");
}

#[test]
#[ignore = "needs Postgres"]
fn a_view_has_the_servers_time_zone_but_the_text_of_a_range_has_not() {
    let server = Server::start();
    server.run(
        "CREATE VIEW t AS SELECT tstzrange(at, NULL) AS span, at::date AS day, \
         ARRAY[tstzrange(at::date, NULL)] AS spans FROM generate_series(TIMESTAMPTZ '2024-03-01 20:00+00', '2024-03-02 20:00+00', '1 day') AS at",
    );
    let rows = read(&server.url(), "").unwrap();
    let last = rows.lines().last().unwrap();
    for part in [
        "2024-03-02 20:00:00+00",
        ",2024-03-03,",
        "2024-03-02 15:00:00+00",
    ] {
        assert!(last.contains(part), "{rows}");
    }
}

#[test]
#[ignore = "needs Postgres"]
fn a_table_that_is_being_reloaded_is_never_seen_empty() {
    let server = Server::start();
    server.run(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT; \
         INSERT INTO t VALUES (1)",
    );
    let connect = || postgres::Client::connect(&server.url(), postgres::NoTls).unwrap();
    let (mut loader, mut watcher) = (connect(), connect());
    for (table, id) in [("t", 2), ("part", 3)] {
        let reload = format!("BEGIN; TRUNCATE {table}; INSERT INTO t VALUES ({id})");
        loader.batch_execute(&reload).unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| read(&server.url(), ""));
            let waiting = "SELECT 1 FROM pg_locks WHERE NOT granted";
            while watcher.query(waiting, &[]).unwrap().is_empty() && !reader.is_finished() {
                std::thread::yield_now();
            }
            loader.batch_execute("COMMIT").unwrap();
            assert_eq!(reader.join().unwrap().unwrap(), format!("id\n{id}\n"));
        });
    }
}

#[test]
#[ignore = "needs Postgres"]
fn the_password_may_be_where_psql_finds_it() {
    let server = Server::start();
    let project = Scratch::new();
    project.write(
        "everwas.toml",
        "[sources.'public.t']\nurl_env = 'DB'\nquery = 'SELECT 7'",
    );
    let port = server.port;
    let lines = format!("# a comment\nother:*:*:*:wrong\nlocalhost:{port}:*:owner:hunter2\n");
    project.write("passwords", &lines);
    project.write("home/.pgpass", &lines);
    for (name, value, code) in [
        ("PGPASSWORD", "hunter2".into(), 0),
        ("PGPASSFILE", project.path("passwords"), 0),
        ("HOME", project.path("home"), 0),
        ("PGPASSWORD", "hunter3".into(), 1),
    ] {
        let mut command = project.command();
        command
            .env("DB", server.url().replace(":hunter2", ""))
            .env(name, value);
        let output = command.args(["query", "FROM public.t"]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code) && !said.contains("hunter"),
            "{name}: {said}"
        );
    }
}
