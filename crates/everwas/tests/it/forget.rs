//! After `forget`, nothing of a key is in any file.

use crate::parquet_files::decode;
use crate::scratch::Scratch;

/// Sorts before and after every other value, so that it is in the statistics too.
const KEY: &str = "aaa-secret-key";
const VALUE: &str = "zzz-secret-value";

fn files_with_secrets(project: &Scratch) -> Vec<String> {
    let holds_secret = |path: &std::path::PathBuf| {
        let bytes = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
        bytes.contains("secret")
            || (path.extension().is_some_and(|ending| ending == "parquet")
                && decode(path).contains("secret"))
    };
    let found = project.files("warehouse").into_iter().filter(holds_secret);
    found
        .map(|path| {
            path.strip_prefix(project.path("warehouse/db/m"))
                .unwrap()
                .display()
                .to_string()
        })
        .collect()
}

fn export(project: &Scratch, day: u32) {
    let steady = (0..20)
        .map(|id| format!("k{id},same,2024-03-01\n"))
        .collect::<Vec<_>>()
        .concat();
    // The key changes on most days, repeats its values on some, and is missing on one.
    let secret = if day == 5 {
        String::new()
    } else {
        format!("{KEY},{VALUE}{},2024-03-{day:02}\n", day / 2)
    };
    project.write(
        "sources/raw/s.csv",
        format!("id,value,seen\n{steady}k99,v{day},2024-03-{day:02}\n{secret}"),
    );
}

#[test]
fn no_file_holds_a_forgotten_key_and_it_stays_out() {
    for kind in [
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true)",
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name seen)",
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)",
    ] {
        let project = Scratch::with_model(kind, "SELECT id, value, seen::DATE FROM raw.s");
        // Enough runs for a checkpoint. Pairs share an execution time, so the journal holds dropped
        // versions.
        for day in 1..=11 {
            export(&project, day);
            project.run_at(&format!("2024-04-{:02}", 1 + day / 2));
        }
        let others = project.rows(&format!("SELECT * FROM db.m WHERE id <> '{KEY}'"));
        let before = files_with_secrets(&project);
        for place in [".checkpoint.parquet", "0.json"]
            .into_iter()
            .chain(kind.starts_with("SCD").then_some("journal-"))
        {
            assert!(
                before.iter().any(|path| path.contains(place)),
                "{kind}: the test would not cover {place}"
            );
        }

        assert!(
            project
                .project()
                .forget("db.m", &[Some(KEY)])
                .unwrap()
                .counts
                .removed
                > 0
        );
        assert_eq!(files_with_secrets(&project), [""; 0], "{kind}");
        assert_eq!(project.rows("SELECT * FROM db.m"), others);
        assert!(project.project().undo("db.m").is_err());

        export(&project, 12);
        project.run_at("2024-05-01");
        project.project().undo("db.m").unwrap();
        project.run_at("2024-05-02");
        assert_eq!(files_with_secrets(&project), [""; 0], "{kind}");
    }
}

#[test]
fn a_key_stays_forgotten_through_a_restate_and_a_wider_type() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key (id, part), columns *, ingest_column got)";
    let project = Scratch::with_model(kind, "SELECT *, _file_time AS got FROM raw.s");
    project.write(
        "sources/raw/s/2024-03-01.csv",
        "id,part,value\n7,,a\n7,x,a\n",
    );
    project.write(
        "sources/raw/s/2024-03-02.csv",
        "id,part,value\n7,,b\n7,x,b\n",
    );
    project.run_at("2024-04-01");
    assert_eq!(project.everwas(r"forget db.m 7 '\N' --yes").code, 0);
    project.write(
        "sources/raw/s/2024-03-03.csv",
        "id,part,value\n7,,c\n7.5,,c\n",
    );
    project.run_at("2024-04-01");
    assert_eq!(project.everwas("restate db.m --from 2024-03-02").code, 0);
    assert_eq!(
        project.rows("SELECT id::DOUBLE, part, value FROM db.m"),
        ["7.0,x,a", "7.0,x,b", "7.5,,c"]
    );
}
