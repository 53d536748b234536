//! Large text exports, whose known lines are skipped and whose types are taken on trust. Neither
//! may show in any result.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::sync::Arc;

use everwas_core::stop::Stop;
use everwas_table::storage::{Storage, StorageUrl};
use everwas_table::{Store, Table};
use object_store::local::LocalFileSystem;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::scratch::{Output, Scratch, seeds};

/// Just enough for a table to get a line cache.
const KEYS: u32 = 34_000;
const HISTORY: &str =
    "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true";
const TOTALS: &str = "SELECT count(*), count(valid_to), sum(qty) FROM db.m";

fn single(query: &str) -> Scratch {
    Scratch::with_model(&format!("{HISTORY})"), query)
}

/// An export in which each key has the `qty` 1, but for the first so many, which have that number.
fn export(changed: u32) -> String {
    (0..KEYS).fold("id,qty,due\n".to_owned(), |mut text, id| {
        let qty = if id < changed { changed } else { 1 };
        writeln!(text, "{id},{qty},").unwrap();
        text
    })
}

fn run(project: &Scratch, day: u32) -> Output {
    project.everwas(&format!("run -v --execution-time 2024-03-{day:02}"))
}

/// Applies an export, and returns how many of its lines were skipped.
fn apply(project: &Scratch, day: u32, text: &str) -> u32 {
    project.write("sources/raw/s.csv", text);
    skipped(&run(project, day))
}

fn skipped(output: &Output) -> u32 {
    assert_eq!(output.code, 0, "{}", output.stderr);
    let last_attempt = output.stderr.rsplit("restart").next().unwrap();
    let number = last_attempt.split_once("lines known=");
    number.map_or(0, |(_, rest)| {
        rest.split(' ').next().unwrap().parse().unwrap()
    })
}

/// A project that has applied two exports, and so has a cache.
fn cached(query: &str) -> Scratch {
    let project = single(query);
    assert_eq!([1, 2].map(|day| apply(&project, day, &export(day))), [0, 0]);
    project
}

fn table(project: &Scratch) -> Table {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let storage = Storage::new(
        project.root(),
        Arc::new(LocalFileSystem::new()),
        runtime.handle(),
    );
    let location = storage.open(&StorageUrl::Local(project.path("warehouse/db/m")));
    Table::load(Store::new(location.unwrap(), Stop::default())).unwrap()
}

#[test]
fn a_key_that_comes_twice_is_found_among_the_known_lines() {
    let project = cached("SELECT * FROM raw.s");
    project.write(
        "sources/raw/s.csv",
        export(2).replace("\n9000,1,\n", "\n9000,1,\n77,5,\n"),
    );
    let stopped = run(&project, 3);
    assert!(
        stopped.code != 0 && stopped.stderr.contains("same key (1 case), such as 77"),
        "{}",
        stopped.stderr
    );

    // Equal rows count once, and the second does not stand in for a row that has gone.
    apply(&project, 3, &export(2).replace("\n9000,1,\n", "\n77,1,\n"));
    let closed = "SELECT id FROM db.m WHERE valid_to = '2024-03-03'";
    assert_eq!(project.rows(closed), ["9000"]);
    assert!(apply(&project, 4, &export(2)) > KEYS / 2);
    assert_eq!(
        project.rows(TOTALS),
        [format!("{},3,{}", KEYS + 3, KEYS + 5)]
    );
}

#[test]
fn a_cell_deep_in_a_trusted_file_has_its_say_in_the_type() {
    let project = cached("SELECT * FROM raw.s");
    let with = |line: &str| export(2).replace("\n20000,1,\n", &format!("\n20000,{line}\n"));
    project.write("sources/raw/s.csv", with("007,"));
    let said = run(&project, 3).stderr;
    assert!(
        said.contains("line 20002: the value `007` of `qty` does not fit"),
        "{said}"
    );

    apply(&project, 3, &with("1.5,2024-05-01"));
    let changed = "SELECT id, qty, due + 1 FROM db.m WHERE valid_from = '2024-03-03'";
    assert_eq!(project.rows(changed), ["20000,1.5,2024-05-02"]);
}

#[test]
fn text_that_turns_to_numbers_deep_in_a_trusted_file_is_not_ordered() {
    let project = single("SELECT * FROM raw.s WHERE due IS NULL OR due > '3'");
    let with = |day| export(day).replace("\n9000,1,\n", "\n9000,1,x\n");
    for day in 1..3 {
        apply(&project, day, &with(day));
    }
    let numbers = with(3).replace(
        "\n20000,1,\n20001,1,\n20002,1,\n",
        "\n20000,1,9\n20001,1,10\n20002,1,11\n",
    );
    project.write("sources/raw/s.csv", numbers);
    let said = run(&project, 3).stderr;
    assert!(
        said.contains("text although it is mostly numbers"),
        "{said}"
    );
}

#[test]
fn the_same_line_is_read_again_when_it_may_mean_something_else() {
    let project = cached("SELECT id::INT, qty::INT FROM raw.s WHERE id::INT <> 5000");
    assert!(apply(&project, 3, &export(3)) > KEYS / 2);
    let swapped = export(3).replacen("id,qty", "qty,id", 1);
    project.write("sources/raw/s.csv", swapped);
    let said = run(&project, 4).stderr;
    assert!(said.contains("different rows with the same key"), "{said}");

    let edited = "SELECT id::INT, qty::INT + (id::INT = 9000)::INT AS qty FROM raw.s";
    project.write(
        "models/m.sql",
        format!("MODEL (name db.m, kind {HISTORY})); {edited}"),
    );
    assert_eq!(apply(&project, 4, &export(3)), 0);
    let changed = "SELECT id, qty FROM db.m WHERE valid_from = '2024-03-04'";
    assert_eq!(project.rows(changed), ["5000,1", "9000,2"]);
    assert!(apply(&project, 5, &export(4)) > KEYS / 2);
}

#[test]
fn the_cache_outlives_a_repair_and_is_never_needed() {
    let project = cached("SELECT * FROM raw.s");
    assert!(apply(&project, 3, &export(3)) > KEYS / 2);
    let expected = project.rows(TOTALS);
    assert_eq!(project.everwas("undo db.m").code, 0);
    assert!(apply(&project, 3, &export(3)) > KEYS / 2);
    assert_eq!(project.rows(TOTALS), expected);

    assert_eq!(project.everwas("undo db.m").code, 0);
    for file in table(&project).state.contents.lines.files.values() {
        fs::write(project.path("warehouse/db/m").join(&file.path), "damage").unwrap();
    }
    assert_eq!(project.everwas("check").code, 0);
    assert_eq!(apply(&project, 3, &export(3)), 0);
    assert_eq!(project.rows(TOTALS), expected);
}

#[test]
fn forget_leaves_no_hash_of_a_line() {
    let project = cached("SELECT * FROM raw.s");
    let has_lines = || {
        let files = project.files("warehouse");
        files
            .iter()
            .any(|path| path.to_string_lossy().contains("/lines-"))
    };
    assert!(has_lines());
    assert_eq!(project.everwas("forget db.m 9000 --yes").code, 0);
    assert!(!has_lines());
}

#[test]
fn a_cache_whose_lines_never_come_again_rests() {
    let project = single("SELECT id, qty FROM raw.s");
    let mut has_cache = Vec::new();
    for day in 1..6 {
        let stamped = export(day).replace(",\n", &format!(",{day}\n"));
        assert_eq!(apply(&project, day, &stamped), 0);
        has_cache.push(!table(&project).state.contents.lines.files.is_empty());
    }
    assert_eq!(has_cache, [false, true, false, false, true]);
}

/// One day's export, in a random order, as CSV or as JSON Lines.
fn written(rows: &BTreeMap<u32, (u32, &str)>, is_json: bool, random: &mut StdRng) -> [String; 2] {
    let end = if random.random() { "\n" } else { "\r\n" };
    let line = |(id, (cents, note)): (&u32, &(u32, &str))| {
        let price = format!("{}.{:02}", cents / 100, cents % 100);
        // A few lines are spelt otherwise each day, and mean the same.
        match (is_json, random.random_ratio(1, 100)) {
            (true, false) => format!(r#"{{"id":{id},"price":{price},"note":{note:?}}}{end}"#),
            (true, true) => format!(r#"{{"note": {note:?}, "price": {price}, "id": {id}}}{end}"#),
            (false, false) => format!("{id},{price},\"{}\"{end}", note.replace('"', "\"\"")),
            (false, true) => format!(
                "\"{id}\",{price}0000,\"{}\"{end}{end}",
                note.replace('"', "\"\"")
            ),
        }
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.shuffle(random);
    let header = if is_json { "" } else { "id,price,note\n" };
    let (first, second) = lines.split_at(lines.len() / 2);
    [first, second].map(|part| header.to_owned() + &part.concat())
}

/// A run of several exports at once has no cache, and the first run trusts nothing.
#[test]
fn day_by_day_gives_the_table_that_one_run_of_all_days_gives() {
    const NOTES: [&str; 4] = ["a", "two\nlines", "a \"quote\", too", "7,\n8,9"];
    for seed in seeds(2) {
        let random = &mut StdRng::seed_from_u64(seed);
        let is_json = seed % 2 == 1;
        let kind = format!("{HISTORY}, ingest_column day)");
        let [daily, once] = [(); 2].map(|()| Scratch::with_model(&kind, "SELECT * FROM raw.s"));
        let row = |random: &mut StdRng| {
            (
                random.random_range(0..10_000),
                NOTES[random.random_range(0..4)],
            )
        };
        let mut rows: BTreeMap<_, _> = (0..KEYS).map(|id| (id, row(random))).collect();
        for day in 1..6 {
            for _ in 0..200 {
                rows.remove(&random.random_range(0..KEYS));
                rows.insert(random.random_range(0..KEYS + 500), row(random));
            }
            for (part, text) in written(&rows, is_json, random).iter().enumerate() {
                let ending = if is_json { "jsonl" } else { "csv" };
                let name = format!("sources/raw/s/day=2024-03-0{day}/part-{part}.{ending}");
                daily.write(&name, text);
                once.write(&name, text);
            }
            let known = skipped(&run(&daily, day));
            assert_eq!(known > KEYS / 2, day > 2, "seed {seed}, day {day}: {known}");
        }
        assert_eq!(skipped(&run(&once, 5)), 0);

        let versions = "SELECT id, price, md5(note), day, valid_from, valid_to FROM db.m";
        assert!(daily.rows(versions) == once.rows(versions), "seed {seed}");
        let records = |project: &Scratch| {
            let batches = table(project).state.contents.batches.into_values();
            let told = batches.map(|batch| {
                let digests: Vec<_> = batch.parts.into_iter().map(|part| part.digest).collect();
                (batch.applied, batch.counts, digests)
            });
            told.collect::<Vec<_>>()
        };
        assert_eq!(records(&daily), records(&once), "seed {seed}");
    }
}
