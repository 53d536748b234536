//! Changes flow downstream: after any late batches and repairs, and one more run, a chain of models is
//! what it would be if it were built afresh.

use std::fmt::Write;

use everwas::{Operation, RunOptions};
use rand::prelude::*;

use crate::scratch::{Scratch, seeds, spark_url};

const DAYS: u32 = 8;

const MODELS: [(&str, &str, &str); 6] = [
    (
        "bronze",
        "INCREMENTAL_UNMANAGED (ingest_column got)",
        "SELECT id::INT, day::DATE, amount::INT, _file_time::DATE AS got FROM raw.sales",
    ),
    (
        "silver",
        "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 1)",
        "SELECT id, day, amount, got FROM db.bronze",
    ),
    (
        "people",
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns [tier], ingest_column got, invalidate_hard_deletes true)",
        "SELECT id::INT, tier::INT, _file_time AS got FROM raw.people",
    ),
    (
        "ranks",
        "SCD_TYPE_2_BY_QUERY (unique_key id, version_key_name sk)",
        "SELECT id, tier > 0 AS is_high FROM db.people",
    ),
    (
        "facts",
        "INCREMENTAL_BY_TIME_RANGE (time_column day)",
        "SELECT s.day, s.amount, r.sk, r.is_high FROM db.silver s JOIN db.ranks r ON r.id = s.id AND r.valid_from <= s.day
         AND (r.valid_to IS NULL OR s.day < r.valid_to) WHERE s.day BETWEEN @start_date AND @end_date",
    ),
    (
        "gold",
        "INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 3)",
        "SELECT day, is_high, sum(amount) AS amount FROM db.facts WHERE day BETWEEN @start_date AND @end_date GROUP BY 1, 2",
    ),
];

#[test]
fn after_late_batches_and_repairs_a_chain_is_as_if_built_afresh() {
    for seed in seeds(6) {
        chain(seed, 5, "embedded");
    }
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn a_chain_on_spark() {
    for seed in seeds(1) {
        chain(seed, 2, &spark_url());
    }
}

fn chain(seed: u64, runs: u32, engine: &str) {
    let mut random = StdRng::seed_from_u64(seed);
    let scratch = Scratch::new();
    for (name, kind, query) in MODELS {
        let model = format!("MODEL (name db.{name}, kind {kind}, start '2024-03-01');\n{query}");
        scratch.write(&format!("models/{name}.sql"), model);
    }
    let mut waiting = [(); 2].map(|()| (2..=DAYS).collect::<Vec<_>>());
    let mut delivered = [Vec::new(), Vec::new()];
    let mut options = RunOptions::default();
    for run in 0..runs {
        let now = format!("2024-03-{:02} 06:00", DAYS + 2 + run - runs)
            .parse()
            .unwrap();
        options = RunOptions::default().execution_time(now).force(true);
        for source in 0..2 {
            waiting[source].shuffle(&mut random);
            let left = waiting[source]
                .len()
                .saturating_sub(if run == 0 { 3 } else { 1 });
            for day in waiting[source].split_off(left) {
                deliver(&scratch, &mut random, source, day);
                delivered[source].push(day);
            }
        }
        let project = scratch.project().with_engine(engine).unwrap();
        let source = random.random_range(0..2);
        let mut reports = Vec::new();
        match random.random_range(0..3) {
            0 if run > 0 => {
                let day = delivered[source][random.random_range(0..3)];
                deliver(&scratch, &mut random, source, day);
                let from = format!("2024-03-0{day}").parse().unwrap();
                let options = options.clone().allow_missing(true);
                let model = ["db.bronze", "db.people"][source];
                reports = project
                    .restate_downstream(model, from, &options)
                    .unwrap()
                    .models;
            }
            1 if run > 1 => {
                let (model, ..) = MODELS[random.random_range(1..MODELS.len())];
                let model = format!("db.{model}");
                // A corrected batch is refused until it is restated, so only runs are taken back.
                let log = project.log(&model).unwrap();
                if log.last().unwrap().operation == Operation::Run {
                    reports.push(project.undo_with(&model, None, &options).unwrap());
                }
            }
            _ => {}
        }
        let last = project.run(&options).unwrap().models;
        for report in reports.iter().chain(&last) {
            assert!(
                report.error.is_none(),
                "EVERWAS_TEST_SEED={seed} {report:?}"
            );
        }
        assert!(
            last.iter().all(|it| it.stale_from.is_none()),
            "EVERWAS_TEST_SEED={seed} {last:?}"
        );
    }
    let tables = || MODELS.map(|(name, ..)| scratch.rows(&format!("SELECT * FROM db.{name}")));
    let repaired = tables();
    assert!(repaired.iter().all(|rows| !rows.is_empty()));
    std::fs::remove_dir_all(scratch.path("warehouse")).unwrap();
    assert_eq!(scratch.project().run(&options).unwrap().errors().count(), 0);
    assert_eq!(repaired, tables(), "EVERWAS_TEST_SEED={seed}");
}

/// Writes the sales of a day and the one before it, or the people of a day.
fn deliver(scratch: &Scratch, random: &mut StdRng, source: usize, day: u32) {
    let mut text = ["id,day,amount\n", "id,tier\n"][source].to_owned();
    let absent = random.random_range(0..5);
    for id in (0..4).filter(|id| *id != absent) {
        if source == 0 {
            let sold = day - random.random_range(0..2);
            writeln!(text, "{id},2024-03-0{sold},{}", random.random_range(1..100)).unwrap();
        } else {
            writeln!(text, "{id},{}", random.random_range(0..3)).unwrap();
        }
    }
    scratch.write(
        &format!(
            "sources/raw/{}/2024-03-0{day}.csv",
            ["sales", "people"][source]
        ),
        text,
    );
}
