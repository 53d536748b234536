//! What a project's own files, and the names in its data, can and cannot do.

use std::fs;

use crate::scratch::{Scratch, without_durations};

#[test]
fn a_model_that_is_no_text_stops_only_its_readers() {
    let text = "MODEL (name s.bad, kind FULL); SELECT 'é' AS id";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<_> = text.chars().map(|c| u8::try_from(c).unwrap()).collect();
    for bytes in [utf16, latin] {
        let project = Scratch::with_model("FULL", "SELECT 1 AS id");
        project.write("models/other.sql", bytes);
        project.write(
            "models/reader.sql",
            "MODEL (name s.reader, kind FULL); SELECT * FROM s.bad",
        );
        project.write("sources/s/bad.csv", "id\n1\n");
        let output = project.everwas("run");
        assert_eq!(output.code, 1);
        assert_eq!(
            without_durations(&output.stdout),
            "db.m: 1 added, 0 removed\ns.bad: failed\ns.reader: skipped, because a model that it \
             reads failed\nRan 3 models: 1 changed, 1 skipped, 1 failed (s.bad). It took [time]\n"
        );
    }
}

#[test]
fn dotenv_wins_over_the_environment_and_is_never_quoted() {
    let project = Scratch::with_model("FULL", "SELECT @region AS region");
    project.write(
        "config.yaml",
        "variables: {region: \"{{ env_var('REGION') }}\"}",
    );
    project.write(".env", "REGION=file");
    let output = project
        .command()
        .arg("run")
        .env("REGION", "process")
        .output();
    assert!(output.unwrap().status.success());
    assert_eq!(project.rows("SELECT * FROM db.m"), ["file"]);

    for line in [
        "PASSWORD='hunter2",
        "hunter2 hunter2=x",
        "REGION='hunter2\"}: ['",
    ] {
        project.write(".env", line);
        let output = project.everwas("run --json");
        assert_eq!(output.code, 1, "{line}");
        assert!(
            !(output.stdout + &output.stderr).contains("hunter2"),
            "{line}"
        );
    }
}

#[test]
fn a_project_can_move_with_the_exports_beside_it() {
    let project = Scratch::new();
    project.write("old/exports/2024-03-01.csv", "id,v\n1,a\n");
    assert_eq!(
        project
            .everwas("track old/exports --key id --name s.m -p old/project")
            .code,
        0
    );
    fs::rename(project.path("old"), project.path("new")).unwrap();
    project.write("new/exports/2024-03-02.csv", "id,v\n1,b\n");
    assert_eq!(
        project
            .everwas("track new/exports --key id --name s.m -p new/project")
            .code,
        0
    );
    let rows = project.everwas("query -p new/project 'SELECT v FROM s.m ORDER BY v' --format csv");
    assert_eq!(rows.stdout, "v\na\nb\n");
}

/// A file that is replaced whole is never seen half written, and a second link to the old one shows
/// that it was.
#[test]
fn track_replaces_the_settings_in_one_step() {
    let project = Scratch::new();
    project.write("everwas.toml", "# mine\n");
    fs::hard_link(project.path("everwas.toml"), project.path("before")).unwrap();
    project.write("a.csv", "id\n1\n");
    assert_eq!(project.everwas("track a.csv --key id").code, 0);
    assert_eq!(
        fs::read_to_string(project.path("before")).unwrap(),
        "# mine\n"
    );
}

#[test]
fn no_command_prints_a_terminal_escape_from_an_export() {
    let project = Scratch::new();
    let export = |value: u8| format!("id,\x1b]0;title\x07\u{9b}x\n\x1b[2J,\x1b[{value}m\n");
    project.write("e/2024-03-01.csv", export(1));
    let mut printed = String::new();
    let mut run = |arguments| {
        let output = project.everwas(arguments);
        printed += &(output.stdout + &output.stderr);
    };
    run("track e");
    run("track e --json");
    run("track e --key id --name s.m");
    project.write("e/2024-03-02.csv", export(2));
    for arguments in [
        "render s.m",
        "plan",
        "plan --json",
        "run -v",
        "diff s.m 2024-03-01 2024-03-03",
        "log s.m",
    ] {
        run(arguments);
    }
    assert!(
        printed.contains(r"`\u001b]0;title\u0007\u009bx`"),
        "{printed}"
    );
    assert!(!printed.contains(['\x1b', '\x07', '\u{9b}']), "{printed:?}");
}

#[test]
fn redo_needs_the_files_of_its_run() {
    let project = Scratch::with_model("FULL", "SELECT * FROM raw.s");
    project.write("sources/raw/s.csv", "id\n1\n");
    project.run_at("2024-03-01");
    let before = project.files("warehouse");
    project.write("sources/raw/s.csv", "id\n2\n");
    project.run_at("2024-03-02");
    project.project().undo_run("db.m", 2).unwrap();
    for path in project.files("warehouse") {
        if path.parent() == Some(&project.path("warehouse/db/m")) && !before.contains(&path) {
            fs::remove_file(path).unwrap();
        }
    }
    let error = project.project().redo("db.m").unwrap_err();
    assert!(error.message().contains("has been deleted"), "{error}");
    assert_eq!(project.rows("SELECT * FROM db.m"), ["1"]);
}
