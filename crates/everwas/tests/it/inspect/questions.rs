//! `as-of`, `diff` and `history` agree with the exports that a history was made from.

use std::collections::BTreeMap;
use std::fmt::Write;

use everwas::{Format, Time};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::scratch::{Scratch, seeds};

const DAYS: usize = 4;
/// Enough that a key's rows can fall into two batches of a result.
const KEYS: u32 = 3000;

fn day(number: usize) -> Time {
    format!("2024-03-0{}", number + 1).parse().unwrap()
}

fn lines(write: impl FnOnce(&mut Vec<u8>)) -> Vec<String> {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out)
        .unwrap()
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect()
}

fn expected_diff(from: &BTreeMap<u32, String>, to: &BTreeMap<u32, String>) -> Vec<String> {
    let line = |key| match (from.get(&key), to.get(&key)) {
        (None, Some(_)) => Some(format!("added,{key},,,")),
        (Some(_), None) => Some(format!("removed,{key},,,")),
        (Some(before), Some(after)) if before != after => {
            Some(format!("changed,{key},value,{before},{after}"))
        }
        _ => None,
    };
    (0..KEYS).filter_map(line).collect()
}

#[test]
fn answers_match_the_exports() {
    for seed in seeds(2) {
        let mut random = StdRng::seed_from_u64(seed);
        let options = if seed % 2 == 0 {
            ""
        } else {
            ", time_data_type DATE, valid_to_current '9999-12-31'"
        };
        let kind = format!(
            "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes \
             true{options})"
        );
        let scratch = Scratch::with_model(&kind, "SELECT id::INT, value::INT FROM raw.s");
        let mut exports = Vec::new();
        for number in 0..DAYS {
            let row = |key| {
                Some((
                    key,
                    (*["1", "2", "3", "", "1"].get(random.random_range(0..6))?).to_owned(),
                ))
            };
            let export: BTreeMap<_, _> = (0..KEYS).filter_map(row).collect();
            let mut text = "id,value\n".to_owned();
            for (key, value) in &export {
                writeln!(text, "{key},{value}").unwrap();
            }
            scratch.write("sources/raw/s.csv", text);
            scratch.run_at(&day(number).to_string());
            exports.push(export);
        }

        let project = scratch.project();
        for (number, export) in exports.iter().enumerate() {
            for time in [day(number), day(number + 1).plus_micros(-1)] {
                let held = lines(|out| project.as_of("db.m", time, Format::Csv, out).unwrap());
                let held = held
                    .iter()
                    .map(|line| line.rsplitn(3, ',').last().unwrap().to_owned());
                assert!(
                    held.eq(export.iter().map(|(key, value)| format!("{key},{value}"))),
                    "seed {seed}, {time}"
                );
            }
            let other = random.random_range(0..DAYS);
            let diff = lines(|out| {
                project
                    .diff("db.m", day(number), day(other), Format::Csv, out)
                    .unwrap();
            });
            assert!(
                diff == expected_diff(export, &exports[other]),
                "seed {seed}, from {number} to {other}"
            );

            let key = random.random_range(0..KEYS);
            let mut values: Vec<_> = exports.iter().map(|export| export.get(&key)).collect();
            values.dedup();
            let versions = lines(|out| {
                _ = project
                    .history("db.m", &[Some(&key.to_string())], Format::Csv, out)
                    .unwrap();
            });
            let versions = versions.iter().map(|line| line.split(',').nth(1).unwrap());
            assert!(
                versions.eq(values.into_iter().flatten()),
                "seed {seed}, key {key}"
            );
        }
    }
}

#[test]
fn the_documented_join_finds_the_version_of_each_fact() {
    let page = include_str!("../../../../../docs/questions.md");
    let recipe = page
        .split("```sql\n")
        .find(|block| block.contains("LEFT JOIN"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let project = Scratch::new();
    project.everwas("init");
    project.run_at("2024-03-01");
    project.write(
        "sources/exports/menu.csv",
        "id,name,price\n1,Dumplings,19.50\n",
    );
    project.run_at("2024-03-02");
    let orders = "a,1,2024-03-01 23:59:59.999999\nb,1,2024-03-02 00:00:00\nc,2,2024-03-01 \
                  12:00:00\nd,2,2024-03-02 00:00:00\n";
    project.write(
        "sources/exports/orders.csv",
        format!("order_id,item_id,ordered_at\n{orders}"),
    );
    assert_eq!(project.rows(recipe), ["a,18.50", "b,19.50", "c,7.25", "d,"]);
}
