//! A table's log reads the same through our one pass as through Delta's kernel.

use std::collections::BTreeMap;
use std::fs;

use everwas_sql::Catalog;
use everwas_table::Table;
use serde_json::Value;

use crate::{Project, RunOptions, engine};

/// What the log says of each file, by its path.
fn files(table: &Table) -> BTreeMap<String, impl PartialEq + std::fmt::Debug> {
    let mut files = BTreeMap::new();
    for file in &table.files {
        let add = file.add_action().clone();
        let stats = add.stats.map(|stats| stats.parse::<Value>().unwrap());
        files.insert(
            add.path,
            (add.size, add.tags, stats, add.deletion_vector, file.rows),
        );
    }
    files
}

#[test]
fn it_finds_what_the_kernel_finds_and_leaves_another_writers_entry_to_it() {
    let folder = tempfile::tempdir().unwrap();
    let project = Project::init(folder.path()).unwrap();
    let compare = |is_plain: bool| {
        engine::with(&project, &RunOptions::default(), &|_| {}, |engine| {
            let ours = engine.stored_table(project.find_model("shop.menu")?)?;
            assert_eq!(!ours.was_read_by_kernel(), is_plain);
            let theirs = Table::load_version(ours.store.clone(), None)?;
            assert_eq!(ours.version(), theirs.version());
            assert_eq!(ours.schema, theirs.schema);
            assert_eq!(ours.state, theirs.state);
            assert_eq!(files(&ours), files(&theirs));
            Ok(())
        })
    };
    for day in 1..=12 {
        let rows: Vec<_> = (0..300)
            .map(|id| format!("{id},a,{}\n", (id + day) / 200))
            .collect();
        fs::write(
            folder.path().join("sources/exports/menu.csv"),
            format!("id,name,price\n{}", rows.concat()),
        )
        .unwrap();
        project
            .run(
                &RunOptions::default().execution_time(format!("2024-03-{day:02}").parse().unwrap()),
            )
            .unwrap();
        compare(true).unwrap();
    }
    let log = folder.path().join("warehouse/shop/menu");
    assert!(log.join("_delta_log/_last_checkpoint").exists());
    fs::write(
        log.join("_delta_log/00000000000000000012.json"),
        r#"{"commitInfo":{"operation":"VACUUM END"}}"#,
    )
    .unwrap();
    compare(false).unwrap();
}
