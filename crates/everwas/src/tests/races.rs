//! A whole command cuts in before one storage call of another. The result is that of one after the
//! other.

use std::sync::{Arc, OnceLock};

use super::faulty::{Fault, Faulty};
use super::scene::{Command, HISTORY, Held, Scene, share};
use crate::{ErrorKind, Result, RunOptions};

/// Returns how many races it ran.
fn race(scene: &Scene, slow: Command, fast: Command, stride: usize) -> usize {
    let restore = scene.save();
    let after = |commands: &[Command]| {
        restore();
        let done = commands
            .iter()
            .try_for_each(|command| command.on(&scene.project, RunOptions::default()).map(drop));
        done.ok().map(|()| scene.held())
    };
    let both: Vec<Held> = [after(&[slow, fast]), after(&[fast, slow])]
        .into_iter()
        .flatten()
        .collect();
    let only_slow = after(&[slow]);
    let only_fast = after(&[fast]);
    restore();

    let mut races = 0;
    for at in share(
        scene.count_calls(slow),
        stride,
        slow as usize + fast as usize,
    ) {
        restore();
        let project = scene.project.clone();
        let cut_in = Arc::new(OnceLock::<Result<()>>::new());
        let outcome = cut_in.clone();
        let event = move || {
            outcome
                .set(fast.on(&project, RunOptions::default()).map(drop))
                .unwrap();
        };
        let slow_outcome = scene.play_on(
            &Faulty::new(Fault::Event(Arc::new(event)), at),
            slow,
            RunOptions::default(),
        );
        // The number of calls varies a little from one play to the next.
        let Some(fast_outcome) = cut_in.get() else {
            continue;
        };
        races += 1;
        let held = scene.held();
        let context = format!("{fast:?} before call {at} of {slow:?}");
        // Only `undo` gives up: when it has lost, or the version that it wants is no longer kept.
        let gives_up = |command, kind| {
            command == Command::Undo && matches!(kind, ErrorKind::Conflict | ErrorKind::Refused)
        };
        match (&slow_outcome, fast_outcome) {
            (Ok(_), Ok(())) => assert!(both.contains(&held), "{context}: {held:?}"),
            (Err(error), Ok(())) if gives_up(slow, error.kind()) => {
                assert_eq!(Some(held), only_fast, "{context}");
            }
            (Ok(_), Err(error)) if gives_up(fast, error.kind()) => {
                assert_eq!(Some(held), only_slow, "{context}");
            }
            outcomes => panic!("{context}: {outcomes:?}"),
        }
        assert!(
            ![slow, fast].contains(&Command::Forget) || !scene.has_secret(),
            "{context}"
        );
    }
    restore();
    races
}

fn races(stride: usize) -> usize {
    use Command::{Compact, Forget, Run, Undo};
    let new = Scene::new("INCREMENTAL_UNMANAGED (ingest_column got)", 0);
    new.deliver(1, 0);
    // Its last run is past retention, so `compact` deletes what `undo` wants.
    let old = Scene::new(HISTORY, 3);
    old.age();
    old.deliver(4, 0);
    let pairs = [
        (Run, Run),
        (Run, Compact),
        (Compact, Run),
        (Run, Forget),
        (Forget, Run),
        (Undo, Compact),
        (Compact, Undo),
    ];
    let due = Scene::due_for_upkeep();
    race(&new, Run, Run, stride)
        + race(&due, Run, Run, stride)
        + race(&due, Forget, Run, stride)
        + pairs
            .iter()
            .map(|(slow, fast)| race(&old, *slow, *fast, stride))
            .sum::<usize>()
}

#[test]
fn a_share_of_the_races() {
    assert!(races(13) > 10);
}

#[test]
#[ignore = "takes minutes"]
#[expect(clippy::print_stdout, reason = "the count is the result")]
fn every_race() {
    println!("{} races", races(1));
}
