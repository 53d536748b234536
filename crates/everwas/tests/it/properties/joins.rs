//! A join on a key and a range of time is a search. It must give what a plain join gives, whatever the
//! spans are like, and in little memory too.

use std::fmt::Write;

use rand::prelude::*;

use crate::scratch::{Scratch, seeds};

/// Conditions on `f.t`, or on the span from `f.t` to `f.u`, and the span from `d.t` to `d.u`.
const CONDITIONS: [&str; 6] = [
    "d.t <= f.t AND (d.u IS NULL OR f.t < d.u)",
    "f.t BETWEEN d.t AND d.u",
    "f.t > d.t AND f.t <= coalesce(d.u, TIMESTAMP '9999-01-01')",
    "d.t <= CAST(f.t AS DATE) AND (CAST(f.t AS DATE) < d.u OR d.u IS NULL) AND f.n % 3 <> d.n % 3",
    "d.t < f.u AND f.t < d.u",
    "(d.u IS NULL OR f.t < d.u) AND (f.u IS NULL OR d.t < f.u)",
];

/// A project with the sources `raw.f` and `raw.d`, whose spans may overlap, be empty or lack an end.
fn project(random: &mut StdRng, rows: u32, keys: u32) -> Scratch {
    let scratch = Scratch::new();
    for name in ["f", "d"] {
        let mut text = "n,id,t,u\n".to_owned();
        for number in 0..rows {
            let start = random.random_range(0..40);
            let [id, start, end] = [
                random.random_range(0..keys).to_string(),
                time(start),
                time(start + random.random_range(0..12)),
            ]
            .map(|value| {
                if random.random_bool(0.07) {
                    String::new()
                } else {
                    value
                }
            });
            writeln!(text, "{number},{id},{start},{end}").unwrap();
        }
        scratch.write(&format!("sources/raw/{name}.csv"), text);
    }
    scratch
}

fn time(quarter_days: u32) -> String {
    format!(
        "2024-03-{:02} {:02}:00:00",
        1 + quarter_days / 4,
        quarter_days % 4 * 6
    )
}

/// The query with a condition that is planned as a search, and with one that hides it.
fn queries(select: &str, join: &str, key: &str, condition: &str) -> [String; 2] {
    let table = |name| {
        format!(
            "(SELECT n::INT AS n, id::{key} AS id, t::TIMESTAMP AS t, u::TIMESTAMP AS u FROM raw.{name}) {name}"
        )
    };
    let start = format!(
        "SELECT {select} FROM {} {join} JOIN {} ON d.id = f.id AND",
        table("f"),
        table("d")
    );
    let plain = format!("{start} CASE WHEN {condition} THEN f.n ELSE -1 END >= 0");
    let searched = format!("{start} {condition}");
    [searched, plain]
}

#[test]
fn a_search_gives_what_a_plain_join_gives() {
    for seed in seeds(3) {
        let mut random = StdRng::seed_from_u64(seed);
        let scratch = project(
            &mut random,
            200,
            [2, 40, 150][usize::try_from(seed % 3).unwrap()],
        );
        for condition in CONDITIONS {
            for join in ["INNER", "LEFT", "RIGHT", "FULL"] {
                let key = ["INT", "STRING"].choose(&mut random).unwrap();
                let [searched, plain] = queries("f.n, d.n AS m, d.u", join, key, condition);
                let expected = scratch.rows(&plain);
                assert!(!expected.is_empty());
                assert_eq!(
                    scratch.rows(&searched),
                    expected,
                    "EVERWAS_TEST_SEED={seed} {searched}"
                );
            }
        }
    }
}

#[test]
fn a_search_spills_if_the_versions_do_not_fit() {
    let scratch = project(&mut StdRng::seed_from_u64(0), 300_000, 100_000);
    let select = "count(*), count(d.n), sum(f.n::BIGINT * d.n), max(d.u)";
    let [searched, plain] = queries(select, "LEFT", "STRING", CONDITIONS[0]);
    let expected = scratch.rows(&plain);
    scratch.write("everwas.toml", "memory_limit = '16MB'");
    assert_eq!(scratch.rows(&searched), expected);
}
