//! Folders that move, bytes that are not UTF-8, and warnings that must not come.

use std::fs;

use super::{assert_stops, succeed};
use crate::scratch::Scratch;

const APPEND: &str = "INCREMENTAL_UNMANAGED (ingest_column got)";

#[test]
fn a_folder_may_be_emptied_but_not_moved() {
    for (settings, phrase) in [
        ("", "nothing at `sources/s/t`"),
        ("[sources.'s.t']\npath = 'sources/s/t'", "does not exist"),
    ] {
        let project = Scratch::with_model(APPEND, "SELECT id, _file_time AS got FROM s.t");
        project.write("everwas.toml", settings);
        project.write("sources/s/t/2024-03-01.csv", "id\n1\n");
        succeed(&project, "run");
        project.remove("sources/s/t/2024-03-01.csv");
        succeed(&project, "run");
        fs::rename(project.path("sources/s/t"), project.path("sources/s/u")).unwrap();
        assert_stops(&project, "run", &[phrase]);
        assert_eq!(project.rows("SELECT id FROM db.m"), ["1"]);
    }
}

#[test]
fn a_dropped_file_may_be_taken_away_but_not_its_folder() {
    let project = Scratch::with_model(APPEND, "SELECT * FROM s.t");
    for day in ["1,2024-03-01", "2,2024-03-02"] {
        project.write("sources/s/t.csv", format!("id,got\n{day}\n"));
        succeed(&project, "run");
        project.remove("sources/s/t.csv");
        succeed(&project, "run");
        succeed(&project, "run");
    }
    assert_eq!(project.rows("SELECT id FROM db.m"), ["1", "2"]);
    fs::remove_dir(project.path("sources/s")).unwrap();
    assert_stops(&project, "run", &["nothing at `sources/s/t`"]);
}

#[test]
fn only_a_file_time_that_is_read_gets_a_warning() {
    let join = "FROM s.t t JOIN s.d d ON d.id = t.id";
    let kind = "FULL (ingest_column got)";
    for (more, warns) in [("d.n", false), ("d._file_time AS n", true)] {
        let project =
            Scratch::with_model(kind, &format!("SELECT t._file_time AS got, {more} {join}"));
        project.write("sources/s/d.csv", "id,n\n1,a\n");
        project.write("sources/s/t/2024-03-01.csv", "id\n1\n");
        assert_eq!(succeed(&project, "run").contains("`d.csv`"), warns);
    }
}

#[test]
fn track_writes_the_encoding_that_it_is_given() {
    for path in ["t.csv", "sources/s/t.csv"] {
        let project = Scratch::new();
        project.write(path, b"id,name\n1,K\xe4se\n");
        let track = format!("track {path} --key id");
        assert_stops(&project, &track, &["line 2", "track --encoding"]);
        succeed(&project, &format!("{track} --encoding windows-1252"));
        succeed(&project, &format!("{track} --encoding windows-1252"));
        succeed(&project, "run");
        assert_eq!(project.rows("SELECT name FROM history.t"), ["Käse"]);
        assert_stops(
            &project,
            &format!("{track} --encoding gbk"),
            &["everwas.toml"],
        );
        assert_stops(
            &project,
            &format!("{track} --encoding klingon"),
            &["no known encoding"],
        );
    }
}
