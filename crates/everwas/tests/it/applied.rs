//! How a table notices files, where a case cannot say it.

use std::fs::{self, File};
use std::time::SystemTime;

use everwas::RunOptions;

use crate::scratch::Scratch;

#[test]
fn a_file_that_is_replaced_by_one_of_the_same_size_and_time_is_read() {
    for kind in [
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name day)",
        "INCREMENTAL_UNMANAGED (ingest_column day)",
    ] {
        let project = Scratch::with_model(kind, "SELECT id::INT, v::INT, day::DATE FROM s.t");
        for row in ["1,10,2024-03-01", "1,20,2024-03-02"] {
            project.write("sources/s/t.csv", format!("id,v,day\n{row}\n"));
            let file = File::options()
                .write(true)
                .open(project.path("sources/s/t.csv"))
                .unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            project.run(&RunOptions::default());
        }
        assert_eq!(project.rows("SELECT v FROM db.m"), ["10", "20"], "{kind}");
    }
}

#[test]
fn a_query_with_a_lookup_reads_only_the_new_files() {
    let project = Scratch::with_model(
        "INCREMENTAL_UNMANAGED (ingest_column got)",
        "SELECT name::STRING, t._file_time AS got FROM s.t AS t JOIN s.names USING (id)",
    );
    project.write("sources/s/names.csv", "id,name\n1,a\n2,b\n");
    let rows_read = |day: u32| {
        project.write(&format!("sources/s/t/2024-03-0{day}.csv"), "id\n1\n2\n");
        let read = std::sync::atomic::AtomicU64::new(0);
        let count = |progress: everwas::Progress<'_>| {
            if let everwas::Progress::Read(rows) = progress {
                read.fetch_add(rows, std::sync::atomic::Ordering::Relaxed);
            }
        };
        project
            .project()
            .run_with_progress(&RunOptions::default(), count)
            .unwrap();
        read.into_inner()
    };
    assert_eq!([1, 2, 3].map(rows_read), [2, 2, 2]);
}

#[test]
fn a_feed_that_is_read_again_in_hash_partitions_keeps_its_events() {
    let model = |factor: u32| {
        format!(
            "MODEL (name db.m, kind SCD_TYPE_2_BY_EVENT (unique_key id));\nSELECT id::INT, v::INT \
             * {factor} AS v, updated_at::DATE FROM s.t"
        )
    };
    let events = |ids: u32| {
        let lines: Vec<_> = (0..ids)
            .map(|id| format!("{id},1,2024-03-{:02}\n", id % 28 + 1))
            .collect();
        format!("id,v,updated_at\n{}", lines.concat())
    };
    let project = Scratch::new();
    let options = RunOptions::default().memory_limit("2MB".parse().unwrap());
    for (factor, ids) in [(1, 20_000), (2, 20_100)] {
        project.write("models/m.sql", model(factor));
        project.write("sources/s/t.csv", events(ids));
        project.run(&options);
    }
    assert_eq!(
        project.rows("SELECT v, count(*) FROM db.m GROUP BY v"),
        ["1,20000", "2,100"]
    );
}

#[test]
fn a_feed_knows_the_events_of_many_runs_again() {
    let project = Scratch::with_model(
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name day)",
        "SELECT id::INT, v::INT, day::DATE FROM s.t",
    );
    let deliver = |name: &str, day: u32| {
        project.write(
            &format!("sources/s/t/{name}{day}.csv"),
            format!("id,v,day\n1,{day},2024-03-{day:02}\n"),
        );
    };
    for day in 1..=9 {
        deliver("", day);
        project.run(&RunOptions::default());
    }
    // Merging those files has lost no entry, so the events are known under other names and after an
    // edit.
    fs::remove_dir_all(project.path("sources/s/t")).unwrap();
    (1..=9).for_each(|day| deliver("again", day));
    let model = fs::read_to_string(project.path("models/m.sql")).unwrap();
    project.write(
        "models/m.sql",
        model.replace("v::INT", "0::INT + v::INT * 0 AS v"),
    );
    project.run(&RunOptions::default());
    assert_eq!(project.rows("SELECT sum(v) FROM db.m"), ["45"]);
}

fn ids(range: std::ops::Range<u32>) -> String {
    let lines: Vec<_> = range.map(|id| format!("{id}\n")).collect();
    format!("id\n{}", lines.concat())
}

/// A project that has applied 1,000 ids from a file, and then lost that file.
fn purged(kind: &str) -> Scratch {
    let project = Scratch::with_model(kind, "SELECT id::INT, _file_time AS got FROM s.t");
    project.write("sources/s/t/2024-03-01_a.csv", ids(0..1000));
    project.run(&RunOptions::default());
    project.remove("sources/s/t/2024-03-01_a.csv");
    project
}

#[test]
fn a_few_late_rows_of_a_large_purged_batch_are_not_taken_for_old_ones() {
    for first in [5000, 6000, 7000] {
        for (kind, code, rows) in [
            ("INCREMENTAL_UNMANAGED (", 0, "1002"),
            ("INCREMENTAL_BY_UNIQUE_KEY (unique_key id,", 0, "1002"),
            ("SCD_TYPE_2_BY_COLUMN (unique_key id, columns *,", 1, "1000"),
        ] {
            let project = purged(&format!("{kind} ingest_column got)"));
            project.write("sources/s/t/2024-03-01_b.csv", ids(first..first + 2));
            assert_eq!(project.everwas("run").code, code, "{kind}");
            assert_eq!(project.rows("SELECT count(*) FROM db.m"), [rows], "{kind}");
        }
    }
}

#[test]
fn an_append_does_not_repeat_a_few_rows_of_a_large_purged_batch() {
    let project = purged("INCREMENTAL_UNMANAGED (ingest_column got)");
    project.write("sources/s/t/2024-03-01_b.csv", ids(999..2010));
    let output = project.everwas("run");
    assert!(output.stderr.contains("--force"), "{}", output.stderr);
    assert_eq!(project.everwas("run --force").code, 0);
    assert_eq!(project.rows("SELECT count(*) FROM db.m"), ["2010"]);
}
