//! A project in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use everwas::{Format, ModelReport, Project, RunOptions};
use tempfile::TempDir;

/// The folder, the URL of the warehouse if that is on S3, and the binary's engine if that is Spark.
pub(crate) struct Scratch(TempDir, Option<String>, Option<String>);

pub(crate) const S3_SECRET: &str = "everwas-test-secret";

/// The server of `scripts/with-s3`. With an endpoint and keys given, a client asks no other host
/// for anything.
pub(crate) fn s3_environment() -> [(&'static str, String); 3] {
    let endpoint = std::env::var("EVERWAS_TEST_S3").expect("run this test through scripts/with-s3");
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", "everwas-test".into()),
        ("AWS_SECRET_ACCESS_KEY", S3_SECRET.into()),
    ]
}

pub(crate) fn spark_url() -> String {
    std::env::var("EVERWAS_TEST_SPARK").expect("run this test through scripts/with-spark")
}

pub(crate) struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap(), None, None)
    }

    /// A project with its warehouse on S3. Only the binary is given the server's settings.
    pub(crate) fn on_s3() -> Self {
        let this = Self(
            TempDir::new().unwrap(),
            Some(format!("s3://everwas/{}", uuid::Uuid::new_v4())),
            None,
        );
        this.write("everwas.toml", "");
        this
    }

    /// A project whose commands run on Spark. The library's calls stay on the embedded engine.
    #[allow(dead_code, reason = "the runner of the cases shares this file")]
    pub(crate) fn on_spark() -> Self {
        Self(TempDir::new().unwrap(), None, Some(spark_url()))
    }

    pub(crate) fn s3_url(&self) -> &str {
        self.1.as_ref().unwrap()
    }

    /// A project with the one model `db.m`.
    pub(crate) fn with_model(kind: &str, query: &str) -> Self {
        let this = Self::new();
        this.write(
            "models/m.sql",
            format!("MODEL (name db.m, kind {kind});\n{query}"),
        );
        this
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let warehouse = self
            .1
            .as_ref()
            .filter(|_| name == "everwas.toml")
            .map(|url| format!("warehouse = '{url}'\n"));
        fs::write(
            self.path(name),
            [warehouse.unwrap_or_default().as_bytes(), contents.as_ref()].concat(),
        )
        .unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Every file under `folder`, at any depth, sorted.
    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder))
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap);
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path)
            .collect()
    }

    /// Puts every file of the warehouse past retention.
    #[allow(dead_code, reason = "the runner of the cases shares this file")]
    pub(crate) fn age(&self) {
        let then = SystemTime::now() - Duration::from_hours(8 * 24);
        for path in self.files("warehouse") {
            let file = fs::File::options().write(true).open(path).unwrap();
            file.set_modified(then).unwrap();
        }
    }

    pub(crate) fn project(&self) -> Project {
        assert!(
            self.1.is_none(),
            "the library would look for credentials outside the test"
        );
        Project::open(self.root())
            .unwrap()
            .with_engine("embedded")
            .unwrap()
    }

    /// Runs the project's one model through the library. It must succeed.
    pub(crate) fn run(&self, options: &RunOptions) -> ModelReport {
        let report = self.project().run(options).unwrap().models.remove(0);
        assert!(report.error.is_none(), "{:?}", report.error);
        report
    }

    pub(crate) fn run_at(&self, time: &str) -> ModelReport {
        self.run(&RunOptions::default().execution_time(time.parse().unwrap()))
    }

    /// The rows of a query as lines of CSV, sorted and without the header.
    pub(crate) fn rows(&self, sql: &str) -> Vec<String> {
        let mut out = Vec::new();
        self.project().query(sql, Format::Csv, &mut out).unwrap();
        let mut rows: Vec<_> = String::from_utf8(out)
            .unwrap()
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect();
        rows.sort();
        rows
    }

    /// The binary, started in the project with no environment but a time zone that must not matter.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_everwas"));
        command
            .current_dir(self.root())
            .env_clear()
            .env("TZ", "Pacific/Chatham")
            .stdin(Stdio::null());
        command.envs(self.1.iter().flat_map(|_| s3_environment()));
        command.envs(self.2.iter().map(|url| ("EVERWAS_ENGINE", url)));
        command
    }

    /// Runs the binary with arguments as a shell would split them.
    pub(crate) fn everwas(&self, arguments: &str) -> Output {
        let output = self
            .command()
            .args(shlex::split(arguments).unwrap())
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Output {
            code: output.status.code().unwrap(),
            stdout,
            stderr,
        }
    }
}

/// The seeds of a property test: `usual` of them, or `EVERWAS_TEST_SEEDS`, or only
/// `EVERWAS_TEST_SEED`.
pub(crate) fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    number("EVERWAS_TEST_SEED").map_or(0..number("EVERWAS_TEST_SEEDS").unwrap_or(usual), |seed| {
        seed..seed + 1
    })
}

/// What a command has printed, with `[time]` for the rest of each line that tells how long it took.
#[allow(dead_code, reason = "the runner of the cases shares this file")]
pub(crate) fn without_durations(text: &str) -> String {
    let masked = |line: &str| {
        let mut marks = ["It took ", "\"duration_seconds\": "].into_iter();
        match marks.find_map(|mark| Some(line.find(mark)? + mark.len())) {
            Some(end) => format!("{}[time]\n", &line[..end]),
            None => format!("{line}\n"),
        }
    };
    text.lines().map(masked).collect()
}
