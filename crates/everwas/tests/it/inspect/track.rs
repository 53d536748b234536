//! What `track` does to a user's files.

use std::fs;

use super::{contents, printed};
use crate::scratch::Scratch;

#[test]
fn a_failure_leaves_everything_as_it_was() {
    for settings in [
        None,
        Some("deletion_vectors = false"),
        Some("sources = {}\n"),
    ] {
        let project = Scratch::new();
        settings.inspect(|settings| project.write("everwas.toml", settings));
        project.write("a.csv", "id,value\n1,x\n1,y\n");
        let before = contents(&project);
        for arguments in [
            "a.csv",
            "a.csv --key id",
            "a.csv --key id -p new/folder",
            "b.csv --key id",
            ". --key id",
        ] {
            assert_eq!(
                project.everwas(&format!("track {arguments}")).code,
                1,
                "{arguments}"
            );
            assert!(
                contents(&project) == before,
                "{settings:?}, {arguments}: {:?}",
                contents(&project).keys()
            );
        }
    }
}

#[test]
fn files_and_settings_that_are_there_stay() {
    let project = Scratch::new();
    let settings = "# mine\n[sources.\"exports.a\"]\npath = 'other.csv'";
    let model = "MODEL (name my.a); SELECT 1 AS x";
    project.write("everwas.toml", settings);
    project.write("models/a.sql", model);
    project.write("a.csv", "id\n1\n");
    printed(&project, "track a.csv --key id");
    let after = contents(&project);
    assert_eq!(
        printed(&project, "track ./a.csv --key ID"),
        "history.a: 0 opened, 0 closed, 0 deleted, 1 unchanged\n"
    );
    assert!(contents(&project) == after);

    let read = |name| fs::read_to_string(project.path(name)).unwrap();
    assert_eq!(
        read("everwas.toml"),
        format!("{settings}\n\n[sources.\"exports.a_2\"]\npath = \"a.csv\"\n")
    );
    assert_eq!(read("models/a.sql"), model);
}

#[test]
fn a_key_is_suggested_only_if_it_is_unique_to_the_last_row() {
    let project = Scratch::new();
    printed(
        &project,
        "query 'SELECT value % 55000 AS early, value AS id FROM range(60000)' -o big.parquet",
    );
    assert!(
        project
            .everwas("track big.parquet")
            .stderr
            .contains("unique in the data: `id`;")
    );
}

#[test]
fn the_project_can_be_elsewhere() {
    let project = Scratch::new();
    project.write("in \"box\"/2024 Q1.csv", "id\n1\n");
    printed(
        &project,
        "track 'in \"box\"/2024 Q1.csv' --key id -p kept/here",
    );
    let rows = printed(
        &project,
        "query -p kept/here 'SELECT id FROM history.export_2024_q1' --format csv",
    );
    assert_eq!(rows, "id\n1\n");
}
