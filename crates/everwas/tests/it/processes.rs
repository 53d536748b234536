//! Real processes that are killed, interrupted or raced. Each seed is a new table, and four trials
//! on it.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::scratch::{Scratch, seeds};

const DAYS: usize = 4;
const KINDS: [&str; 4] = [
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, dedupe_by got)",
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, invalidate_hard_deletes true, \
     ingest_column got)",
    "INCREMENTAL_UNMANAGED (ingest_column got)",
    "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
];

fn with_model(project: Scratch, kind: &str) -> Scratch {
    project.write(
        "models/m.sql",
        format!("MODEL (name db.m, kind {kind}); SELECT *, _file_time AS got FROM raw.s"),
    );
    project
}

fn deliver(project: &Scratch, day: usize) {
    let rows: Vec<_> = (day..day + 20)
        .map(|id| format!("{id},{}", (id + day) / 10))
        .collect();
    project.write(
        &format!("sources/raw/s/2024-03-0{day}.csv"),
        format!("id,value\n{}\n", rows.join("\n")),
    );
}

fn run(day: usize) -> String {
    format!("run --json --execution-time 2024-04-0{day}")
}

fn start(project: &Scratch, arguments: &str) -> Child {
    project
        .command()
        .args(arguments.split(' '))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The table as CSV, or nothing before the first commit.
fn table(project: &Scratch) -> String {
    let output = project.everwas("query 'SELECT * FROM db.m ORDER BY id, got' --format csv");
    assert!(
        output.code == 0 || output.stderr.contains("has no table yet"),
        "{}",
        output.stderr
    );
    output.stdout
}

/// For each kind, the table after each day when nothing goes wrong.
fn undisturbed() -> [Vec<String>; 4] {
    KINDS.map(|kind| {
        let project = with_model(Scratch::new(), kind);
        let after = |day| {
            deliver(&project, day);
            project.run_at(&format!("2024-04-0{day}"));
            table(&project)
        };
        [String::new()]
            .into_iter()
            .chain((1..=DAYS).map(after))
            .collect()
    })
}

/// Runs the model, and returns how long that took.
fn timed_run(project: &Scratch, day: usize) -> Duration {
    let started = Instant::now();
    let output = project.everwas(&run(day));
    assert_eq!(output.code, 0, "{}", output.stderr);
    started.elapsed()
}

#[expect(
    clippy::print_stdout,
    reason = "chance decides how many runs end before they are killed"
)]
fn kills(place: fn() -> Scratch) {
    let expected = undisturbed();
    let mut killed = 0;
    let mut landed = 0;
    let sample = with_model(place(), KINDS[0]);
    deliver(&sample, 1);
    let mut span = timed_run(&sample, 1);
    for seed in seeds(4) {
        let kind = usize::try_from(seed).unwrap() % KINDS.len();
        let mut random = StdRng::seed_from_u64(seed);
        let project = with_model(place(), KINDS[kind]);
        for day in 1..=DAYS {
            deliver(&project, day);
            let mut child = start(&project, &run(day));
            // The files are written towards the end of a run.
            std::thread::sleep(span.mul_f64(random.random_range(0.4..1.0)));
            child.kill().unwrap();
            let code = child.wait().unwrap().code();
            let held = table(&project);
            let old = &expected[kind][day - 1];
            let new = &expected[kind][day];
            assert!(code.is_none() || code == Some(0), "seed {seed}, day {day}");
            assert!(
                held == *new || (held == *old && code.is_none()),
                "seed {seed}, day {day}: {held}"
            );
            killed += u32::from(code.is_none());
            landed += u32::from(code.is_none() && held == *new);
            let took = timed_run(&project, day);
            // The next kill is aimed by this run, or earlier if this one came too late.
            span = if held == *old {
                took
            } else {
                span.mul_f64(0.7).min(took * 3)
            };
        }
        assert_eq!(table(&project), expected[kind][DAYS], "seed {seed}");
        assert_eq!(
            project
                .everwas("log db.m --format csv")
                .stdout
                .lines()
                .count(),
            1 + DAYS,
            "seed {seed}"
        );
    }
    assert!(killed > 0, "every run ended before it could be killed");
    println!("{killed} runs were killed, {landed} of them after their commit");
}

fn races(place: fn() -> Scratch) {
    let expected = undisturbed();
    for seed in seeds(2) {
        let kind = usize::try_from(seed).unwrap() % KINDS.len();
        let project = with_model(place(), KINDS[kind]);
        for (day, expected) in expected[kind].iter().enumerate().skip(1) {
            deliver(&project, day);
            let runs: Vec<_> = (0..4).map(|_| start(&project, &run(day))).collect();
            let compact = (day == DAYS).then(|| start(&project, "compact --json"));
            let applied = |child: Child| {
                let output = child.wait_with_output().unwrap();
                assert!(
                    output.status.success(),
                    "seed {seed}, day {day}: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
                serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["models"][0]["status"]
                    == "changed"
            };
            let winners = runs
                .into_iter()
                .chain(compact)
                .map(applied)
                .filter(|applied| *applied)
                .count();
            assert_eq!(
                (winners, &table(&project)),
                (1, expected),
                "seed {seed}, day {day}"
            );
        }
    }
}

#[test]
fn killed_runs_lose_and_double_nothing() {
    kills(Scratch::new);
}

#[test]
fn of_four_racing_runs_one_applies_the_batch() {
    races(Scratch::new);
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn killed_runs_on_s3() {
    kills(Scratch::on_s3);
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn racing_runs_on_s3() {
    races(Scratch::on_s3);
}

#[cfg(unix)]
fn send(signal: i32, child: &Child) {
    let sent = std::process::Command::new("sh")
        .args(["-c", &format!("kill -{signal} {}", child.id())])
        .status();
    assert!(sent.unwrap().success());
}

#[test]
#[cfg(target_os = "linux")]
fn a_sort_that_is_stopped_or_killed_leaves_no_spill_file() {
    use std::os::unix::process::ExitStatusExt;
    for signal in [2, 9] {
        let query =
            "SELECT md5(value::TEXT) AS k FROM generate_series(1, 1000000000000) ORDER BY k";
        let project = Scratch::with_model("FULL", query);
        let temporary = tempfile::tempdir().unwrap();
        let mut command = project.command();
        command
            .args(["run", "--memory-limit", "16MB"])
            .env("TMPDIR", temporary.path());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let handles = format!("/proc/{}/fd", child.id());
        let is_spill = |handle: std::fs::DirEntry| {
            std::fs::read_link(handle.path()).is_ok_and(|file| file.starts_with(temporary.path()))
        };
        while !std::fs::read_dir(&handles).unwrap().flatten().any(is_spill) {
            assert!(
                child.try_wait().unwrap().is_none(),
                "{:?}",
                child.wait_with_output()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        send(signal, &child);
        assert_eq!(
            child.wait_with_output().unwrap().status.signal(),
            Some(signal)
        );
        assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
#[cfg(unix)]
fn a_signal_stops_a_run_that_would_never_end() {
    use std::os::unix::process::ExitStatusExt;
    for signal in [2, 15] {
        let project = Scratch::with_model(
            "FULL",
            "SELECT value FROM generate_series(1, 1000000000000)",
        );
        let mut child = start(&project, "run");
        while !project.path("warehouse/db/m").exists() {
            assert!(
                child.try_wait().unwrap().is_none(),
                "{:?}",
                child.wait_with_output()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        send(signal, &child);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
        // On a very busy machine the process gives up on clearing up, and says nothing.
        if String::from_utf8_lossy(&output.stderr).contains("interrupted") {
            assert_eq!(project.files("warehouse").len(), 0);
        }
        assert!(!project.path("warehouse/db/m/_delta_log").exists());
    }
}
