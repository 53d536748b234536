//! Damage is found, and never built on. A failure of the system is not taken for it.

use std::fs;
use std::path::{Path, PathBuf};

use everwas::{Error, ErrorKind, RunOptions};

use crate::scratch::Scratch;

const HISTORY: &str = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, ingest_column got)";

fn with_days(days: u32) -> Scratch {
    let project = Scratch::with_model(
        HISTORY,
        "SELECT id::INT, value::STRING, _file_time AS got FROM raw.s",
    );
    for day in 1..=days {
        deliver(&project, day);
        project.run_at("2024-04-01");
    }
    project
}

/// Each day one more of 60 keys changes.
fn deliver(project: &Scratch, day: u32) {
    let row = |id: u32| format!("{id},{}\n", if id < day { "new" } else { "DE8937" });
    project.write(
        &format!("sources/raw/s/2024-03-{day:02}.csv"),
        format!("id,value\n{}", (1..=60).map(row).collect::<String>()),
    );
}

fn check(project: &Scratch) -> Option<Error> {
    let mut report = project.project().check(&RunOptions::default()).unwrap();
    report.models.remove(0).error
}

fn named(project: &Scratch, part: &str) -> Vec<PathBuf> {
    let mut files = project.files("warehouse");
    files.retain(|path| path.file_name().unwrap().to_string_lossy().contains(part));
    files
}

/// Changes the first `old` in a file to `new`, which is as long.
fn spoil(path: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(path).unwrap();
    let at = memchr::memmem::find(&bytes, old.as_bytes()).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    fs::write(path, bytes).unwrap();
}

fn assert_refused(project: &Scratch, command: &str, text: &str) {
    let before = project.files("warehouse");
    let output = project.everwas(command);
    assert!(
        output.code == 1 && output.stderr.contains(text),
        "{command}: {}",
        output.stderr
    );
    assert_eq!(project.files("warehouse"), before);
}

#[test]
fn check_names_the_file_in_which_a_bit_has_flipped() {
    let project = with_days(2);
    assert!(check(&project).is_none());
    for path in project.files("warehouse") {
        let name = path.file_name().unwrap().to_str().unwrap();
        let whole = fs::read(&path).unwrap();
        for at in [0, 4, 16, whole.len() / 3, whole.len() - 20, whole.len() - 1] {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            fs::write(&path, flipped).unwrap();
            let error = check(&project).unwrap_or_else(|| panic!("byte {at} of {name}"));
            let is_named = error.kind() == ErrorKind::Table && error.message().contains(name);
            assert!(is_named, "byte {at} of {name}: {error:?}");
        }
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn no_command_copies_rows_from_a_damaged_file() {
    let project = with_days(1);
    let file = named(&project, "open-").remove(0);
    deliver(&project, 2);
    project.run_at("2024-04-01");
    spoil(&file, "DE8937", "DE9937");
    deliver(&project, 3);
    for command in ["run", "compact", "forget db.m 7 --yes"] {
        assert_refused(&project, command, "does not match its checksum");
    }
}

#[test]
fn a_log_entry_that_is_cut_between_lines_is_found() {
    let project = with_days(12);
    // One before the checkpoint, one after it, and the last.
    for version in [3, 10, 11] {
        let name = format!("{version:020}.json");
        let path = named(&project, &name).remove(0);
        let whole = fs::read_to_string(&path).unwrap();
        for (at, _) in whole.match_indices('\n') {
            fs::write(&path, &whole[..=at]).unwrap();
            assert!(check(&project).unwrap().message().contains(&name));
        }
        if version > 9 {
            assert_refused(&project, "run", &name);
        }
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn a_run_refuses_a_damaged_state_or_list_of_files() {
    let project = with_days(10);
    deliver(&project, 11);
    let checkpoint = named(&project, "checkpoint.parquet").remove(0);
    let whole = fs::read(&checkpoint).unwrap();
    spoil(&checkpoint, r#""numRecords":1,"#, r#""numRecords":3,"#);
    assert_refused(&project, "run", "the list of files of version 9");
    // Another program's commit does not hide it.
    let entry = "warehouse/db/m/_delta_log/00000000000000000010.json";
    project.write(entry, r#"{"commitInfo":{"operation":"VACUUM END"}}"#);
    assert_refused(&project, "run", "the list of files of version 9");
    fs::write(checkpoint, whole).unwrap();

    let packed = named(&project, ".json.gz").pop().unwrap();
    let mut bytes = fs::read(&packed).unwrap();
    // This is the time in the header, which gzip's own checksum leaves out.
    bytes[4] ^= 1;
    fs::write(packed, bytes).unwrap();
    assert_refused(&project, "run", ".json.gz` is damaged");
}

#[test]
fn a_state_that_needs_an_unknown_feature_is_refused() {
    let project = with_days(1);
    let rest = r#""requires":["scopes"]}"#;
    let mut crc = flate2::Crc::new();
    crc.update(rest.as_bytes());
    let state = format!(r#"{{"crc32":"{:08x}",{rest}"#, crc.sum());
    fs::write(named(&project, "state-").remove(0), state).unwrap();
    assert_refused(
        &project,
        "run",
        "features that this everwas does not know: scopes",
    );
}

#[cfg(unix)]
#[test]
fn a_lack_of_descriptors_is_not_called_damage() {
    let project = with_days(3);
    let mut failures = 0;
    for (limit, command) in (8..=16).flat_map(|limit| [(limit, "check"), (limit, "plan")]) {
        let output = std::process::Command::new("sh")
            .args(["-c", &format!("ulimit -n {limit}; exec \"$0\" {command}")])
            .arg(env!("CARGO_BIN_EXE_everwas"))
            .current_dir(project.root())
            .env_remove("EVERWAS_ENGINE")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !said.contains("damaged") && !said.contains("panicked"),
            "{said}"
        );
        failures += usize::from(said.contains("Too many open files"));
    }
    assert!(failures > 0);
}
