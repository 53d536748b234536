//! Whichever storage call fails, the table is the old one or the new one, the result says which,
//! and a repeat ends right.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::faulty::{Fault, Faulty};
use super::scene::{Command, HISTORY, Scene, share};
use crate::{ErrorKind, RunOptions};

const KINDS: [&str; 9] = [
    HISTORY,
    "SCD_TYPE_2_BY_TIME (unique_key id, updated_at_name day, ingest_column got)",
    "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got, columns value)",
    "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)",
    "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by id",
    "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)",
    "INCREMENTAL_UNMANAGED (ingest_column got)",
    "FULL (ingest_column got)",
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, dedupe_by got)",
];

/// Tries each `stride`th fault on `command`, and returns how many struck.
fn try_faults(name: &str, scene: &Scene, command: Command, stride: usize) -> usize {
    let restore = scene.save();
    let old = scene.held();
    let calls = scene.count_calls(command);
    let new = scene.held();
    assert_eq!(old == new, command == Command::Compact, "{name}");
    let faults = [Fault::Before, Fault::After, Fault::FullDisk, Fault::Outage];
    let mut struck = 0;
    let mut failed = 0;
    for trial in share(calls * faults.len(), stride, name.len()) {
        restore();
        let at = trial / faults.len();
        let disk = Faulty::new(faults[trial % faults.len()].clone(), at);
        let context = format!("{command:?} of {name}, with {disk}");
        let outcome = scene.play_on(&disk, command, RunOptions::default());
        let held = scene.held();
        struck += usize::from(disk.calls() > at);
        match &outcome {
            Ok(_) => assert_eq!(held, new, "{context}"),
            Err(error) => {
                failed += 1;
                assert!(
                    error.kind() == ErrorKind::Storage && error.hint().is_some(),
                    "{context}: {error:?}"
                );
                if error.message().starts_with("the key has left") {
                    assert_eq!(held, new, "{context}");
                } else {
                    assert!(
                        held == old || (held == new && error.may_have_landed()),
                        "{context}: {error}\n{held:?}"
                    );
                }
            }
        }
        // A second `undo` would go further back, as it should.
        if command != Command::Undo || held == old {
            command
                .on(&scene.project, RunOptions::default())
                .unwrap_or_else(|error| panic!("{context}: {error}"));
            assert_eq!(scene.held(), new, "{context}, then again");
        }
        assert!(
            command != Command::Forget || !scene.has_secret(),
            "{context}"
        );
    }
    assert!(failed > 0 || stride > 1, "{name}: no fault had any effect");
    struck
}

fn runs(stride: usize) -> usize {
    let next_run = |name: &str, kind: &str, days: u32| {
        let scene = Scene::new(kind, days);
        scene.deliver(days + 1, 0);
        try_faults(name, &scene, Command::Run, stride)
    };
    let kinds: usize = KINDS.iter().map(|kind| next_run(kind, kind, 1)).sum();
    kinds
        + next_run("a new table", HISTORY, 0)
        + next_run("a table due for a checkpoint", KINDS[7], 9)
        + try_faults(
            "a table due for a merge and a vacuum",
            &Scene::due_for_upkeep(),
            Command::Run,
            stride,
        )
}

fn repairs(stride: usize) -> usize {
    let repair = |command| {
        let scene = Scene::new(HISTORY, 2);
        scene.deliver(2, 100);
        assert!(scene.has_secret());
        try_faults("a history", &scene, command, stride)
    };
    let undone = Scene::new(HISTORY, 2);
    undone.play(Command::Undo);
    let scene = Scene::new(HISTORY, 3);
    scene.age();
    [Command::Restate, Command::Undo, Command::Forget]
        .map(repair)
        .iter()
        .sum::<usize>()
        + try_faults("an undone run", &undone, Command::Redo, stride)
        + try_faults("an old history", &scene, Command::Compact, stride)
}

#[test]
fn a_share_of_the_faults_in_runs() {
    assert!(runs(23) > 20);
}

#[test]
fn a_share_of_the_faults_in_repairs() {
    assert!(repairs(41) > 10);
}

#[test]
#[ignore = "takes minutes"]
#[expect(clippy::print_stdout, reason = "the count is the result")]
fn every_fault_in_runs() {
    println!("{} faults", runs(1));
}

#[test]
#[ignore = "takes minutes"]
#[expect(clippy::print_stdout, reason = "the count is the result")]
fn every_fault_in_repairs() {
    println!("{} faults", repairs(1));
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    for days in [0, 1] {
        let scene = Scene::new(HISTORY, days);
        scene.deliver(2, 0);
        let before = scene.files();
        let error = scene
            .play_on(
                &Faulty::new(Fault::Careless, 0),
                Command::Run,
                RunOptions::default(),
            )
            .unwrap_err();
        assert!(
            error.message().contains("does not honour conditional puts"),
            "{error}"
        );
        assert_eq!(scene.files(), before);
    }
}

#[test]
fn a_stopped_run_commits_or_leaves_no_file() {
    let scene = Scene::new(HISTORY, 1);
    scene.deliver(2, 0);
    let restore = scene.save();
    let before = scene.files();
    let calls = scene.count_calls(Command::Run);
    let new = scene.held();
    let mut stopped = 0;
    for at in share(calls, 2, 0) {
        restore();
        let flag = Arc::new(AtomicBool::new(false));
        let options = RunOptions::default().stop_flag(flag.clone());
        let disk = Faulty::new(
            Fault::Event(Arc::new(move || flag.store(true, Ordering::SeqCst))),
            at,
        );
        match scene.play_on(&disk, Command::Run, options) {
            Ok(_) => assert!(
                scene.held() == new && at + 4 >= calls,
                "call {at} of {calls}"
            ),
            Err(error) => {
                stopped += 1;
                assert_eq!(
                    (error.kind(), scene.files()),
                    (ErrorKind::Interrupted, before.clone()),
                    "call {at}"
                );
            }
        }
    }
    assert!(stopped > 0);
}
