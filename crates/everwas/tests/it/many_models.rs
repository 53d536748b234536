//! Models side by side, and output that stays small.

use std::num::NonZeroUsize;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use everwas::{Progress, RunOptions};

use crate::scratch::Scratch;

fn with_models(models: &[(&str, &str)]) -> Scratch {
    let project = Scratch::new();
    for (name, rest) in models {
        project.write(
            &format!("models/{name}.sql"),
            format!("MODEL (name s.{name}, kind FULL{rest}"),
        );
    }
    project
}

/// The starts and the ends of the models, as `+a` and `-a`. Each of `together` waits at its start for the
/// others.
fn steps(project: &Scratch, jobs: usize, together: &[&str]) -> Vec<String> {
    let seen = Mutex::new(Vec::new());
    let changed = Condvar::new();
    let options = RunOptions::default().jobs(NonZeroUsize::new(jobs).unwrap());
    let report = project.project().run_with_progress(&options, |progress| {
        let step = match progress {
            Progress::Started { model, .. } => model.replace("s.", "+"),
            Progress::Ended { model, .. } => model.replace("s.", "-"),
            _ => return,
        };
        let mut seen = seen.lock().unwrap();
        seen.push(step.clone());
        changed.notify_all();
        if together.contains(&step.as_str()) {
            let is_early = |seen: &mut Vec<String>| {
                together
                    .iter()
                    .any(|it| !seen.iter().any(|step| step == it))
            };
            let waited = changed
                .wait_timeout_while(seen, Duration::from_mins(1), is_early)
                .unwrap();
            assert!(!waited.1.timed_out(), "{:?}", waited.0);
        }
    });
    let report = report.unwrap();
    assert_eq!(report.errors().count(), 0, "{report:?}");
    assert!(
        report
            .models
            .iter()
            .all(|it| !it.duration.is_zero() && it.duration < report.duration)
    );
    seen.into_inner().unwrap()
}

#[test]
fn models_overlap_unless_one_reads_the_other() {
    let models = [
        ("a", "); SELECT 1 AS n"),
        ("b", "); SELECT 2 AS n"),
        ("c", "); SELECT * FROM s.a"),
    ];
    // `c` starts while `b` is still at work, and only after `a`.
    let seen = steps(&with_models(&models), 2, &["+b", "+c"]);
    let place = |step: &str| seen.iter().position(|it| it == step).unwrap();
    assert!(
        place("-a") < place("+c") && place("+c") < place("-b"),
        "{seen:?}"
    );

    assert_eq!(
        steps(&with_models(&models), 1, &[]),
        ["+a", "-a", "+b", "-b", "+c", "-c"]
    );
}

#[test]
fn a_table_that_only_an_audit_or_a_path_reads_keeps_its_turn() {
    let project = with_models(&[
        ("a", "); SELECT 1 AS n"),
        ("b", ", audits (known)); SELECT 1 AS n"),
        ("c", "); SELECT * FROM by.path"),
    ]);
    project.write(
        "audits/known.sql",
        "AUDIT (name known); SELECT * FROM @this_model WHERE n NOT IN (SELECT n FROM s.a)",
    );
    project.write(
        "everwas.toml",
        "[sources.'by.path']\npath = 'warehouse/s/b'",
    );
    assert_eq!(
        steps(&project, 3, &[]),
        ["+a", "-a", "+b", "-b", "+c", "-c"]
    );
}

#[test]
fn a_model_that_outgrows_its_share_of_memory_runs_again_alone() {
    // The join holds 90 MB of text. Queries get half of a model's memory.
    let join = "); WITH t AS (SELECT value AS n, repeat(value::STRING, 200) AS text FROM range(10000, 100000))
        SELECT sum(length(a.text || b.text)) AS n FROM t AS a JOIN t AS b ON a.n = b.n";
    let project = with_models(&[("a", join), ("b", "); SELECT 1 AS n")]);
    let output = project.everwas("run -j 2 --memory-limit 300MiB --verbose");
    assert_eq!(output.code, 0, "{}", output.stderr);
    assert!(
        output.stderr.contains("it needs all the memory"),
        "{}",
        output.stderr
    );
    assert_eq!(project.rows("SELECT n FROM s.a"), ["180000000"]);
}

#[test]
fn a_table_shows_a_thousand_rows_and_counts_the_rest() {
    let project = Scratch::new();
    let printed = |rows: u32| {
        project
            .everwas(&format!("query 'SELECT * FROM range({rows})'"))
            .stdout
    };
    let many = printed(9000);
    assert!(
        many.contains(" 999 ") && !many.contains("│  1000"),
        "{many}"
    );
    assert!(many.contains("there are 8000 more"), "{many}");
    assert_eq!(printed(1000).lines().count(), many.lines().count() - 1);
}

#[test]
fn the_models_of_a_report_share_its_room() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)";
    let project = Scratch::with_model(
        kind,
        "SELECT value AS id, repeat('x', 150) AS text FROM range(3000)",
    );
    project.run_at("2024-03-01");
    for number in 0..199 {
        project.write(
            &format!("models/{number}.sql"),
            format!("MODEL (name db.t{number}, kind FULL); SELECT 1 AS n"),
        );
    }
    let page = |models: &str| project.everwas(&format!("report {models} -o -")).stdout;

    let alone = page("db.m");
    assert!(alone.contains(r#""sampled":false"#));
    let shared = page("");
    assert!(shared.contains(r#""sampled":true"#));
    let share = shared.len() - page("'db.t*'").len();
    assert!((30_000..41_000).contains(&share), "{share}");
}
