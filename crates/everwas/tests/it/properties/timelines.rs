//! The history of a query, against its definition: at each time it is that query over `as_of`.

use std::fmt::Write;

use everwas::RunOptions;
use rand::prelude::*;

use super::{Engines, Trial};
use crate::scratch::seeds;

const DAYS: u32 = 7;

/// Each query's key, columns and text. `{a}` and `{b}` are histories, and `raw.names` is a plain table.
const QUERIES: [(&str, &str, &str); 12] = [
    (
        "id",
        "id, v",
        "SELECT id, v % 2 AS v FROM {a} AS a WHERE grp IS DISTINCT FROM 1",
    ),
    (
        "id",
        "id, v, w",
        "SELECT a.id, a.v, b.v AS w FROM {a} AS a JOIN {b} AS b ON b.id = a.id",
    ),
    (
        "id",
        "id, w",
        "SELECT a.id, b.v AS w FROM {a} AS a LEFT JOIN {b} AS b ON b.id = a.grp",
    ),
    (
        "id",
        "id, v, w",
        "SELECT a.id, a.v, coalesce(b.v, -1) AS w FROM {a} AS a LEFT JOIN {b} AS b ON b.id = a.id AND b.v <= a.v",
    ),
    (
        "(id, other)",
        "id, other",
        "SELECT a.id, b.id AS other FROM {a} AS a LEFT JOIN {b} AS b ON b.grp = a.grp",
    ),
    (
        "id",
        "id",
        "SELECT a.id FROM {a} AS a LEFT JOIN {b} AS b ON b.grp = a.grp WHERE b.id IS NULL",
    ),
    (
        "grp",
        "grp, n, m, s",
        "SELECT grp, count(*) AS n, count(v) AS m, sum(v) AS s FROM {a} AS a GROUP BY grp",
    ),
    (
        "w",
        "w, s",
        "SELECT b.v AS w, sum(a.v) + count(*) AS s FROM {a} AS a LEFT JOIN {b} AS b ON b.id = a.grp GROUP BY b.v HAVING count(*) < 3",
    ),
    (
        "id",
        "id, v",
        "SELECT id, v FROM {a} AS a UNION ALL SELECT id + 10, grp FROM {b} AS b",
    ),
    (
        "id",
        "id, name, w",
        "SELECT n.id, n.name, b.v AS w FROM raw.names AS n LEFT JOIN {b} AS b ON b.id = n.id",
    ),
    (
        "id",
        "id, n, name",
        "WITH sizes AS (SELECT grp, count(*) AS n FROM {b} AS b GROUP BY grp) SELECT a.id, sizes.n, name FROM {a} AS a \
         JOIN sizes ON sizes.grp = a.grp LEFT JOIN raw.names AS names ON names.id = a.v",
    ),
    (
        "id",
        "id, v, w",
        "SELECT a.id, up.v, b.v AS w FROM {a} AS a LEFT JOIN {a} AS up ON up.id = a.grp LEFT JOIN {b} AS b ON b.id = up.v",
    ),
];

#[test]
fn the_history_of_a_query_is_that_query_at_every_time() {
    timelines(seeds(QUERIES.len() as u64), 4, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn timelines_on_spark() {
    timelines(seeds(2).map(|seed| 7 + 7 * seed), 2, Engines::Spark);
}

fn timelines(seeds: impl Iterator<Item = u64>, runs: u32, engines: Engines) {
    for seed in seeds {
        let mut trial = Trial::new(seed, engines);
        let (key, columns, query) = QUERIES[usize::try_from(seed).unwrap() % QUERIES.len()];
        let mut options = |others: &[&'static str]| {
            let all = ["", "valid_to_current '9999-12-31'", "time_data_type DATE"];
            *[&all, others].concat().choose(&mut trial.random).unwrap()
        };
        let (a, b) = (
            options(&["overwrite_columns [v]"]),
            options(&["current_flag_name is_now"]),
        );
        let own = options(&["close_reason_name why, version_key_name sk"]);
        let select = "SELECT id::INT, grp::INT, v::INT, at::TIMESTAMP";
        trial.project.write(
            "models/a.sql",
            format!(
                "MODEL (name db.a, kind SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name at, delete_when gone,
                 dedupe_by file, {a}));
                 {select}, gone::BOOLEAN, _file_name AS file FROM raw.a"
            ),
        );
        trial.project.write(
            "models/b.sql",
            format!(
                "MODEL (name db.b, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [grp, v], ingest_column at,
                 invalidate_hard_deletes true, {b})); {select} FROM raw.b"
            ),
        );
        let over = |a: &str, b: &str| query.replace("{a}", a).replace("{b}", b);
        trial.project.write(
            "models/m.sql",
            format!(
                "MODEL (name db.m, kind SCD_TYPE_2_BY_QUERY (unique_key {key}, {own}));\n{}",
                over("db.a", "db.b")
            ),
        );

        let mut days: Vec<_> = (1..=DAYS).collect();
        days.shuffle(&mut trial.random);
        for run in 0..runs {
            deliver(
                &mut trial,
                run,
                days.split_off(days.len().saturating_sub(2)),
            );
            let project = trial.project.project();
            let forced = RunOptions::default().force(true);
            let inputs = project
                .run(&forced.clone().models(["db.a", "db.b"]))
                .unwrap();
            assert_eq!(inputs.errors().count(), 0, "{inputs:?}");
            if run > 1 && trial.random.random_bool(0.4) {
                project
                    .undo(["db.a", "db.b", "db.m"].choose(&mut trial.random).unwrap())
                    .unwrap();
            }
            trial.run(&forced.models(["db.m"]));

            let at_each_time = |rows: &dyn Fn(&str) -> String| {
                let times = (1..=DAYS)
                    .map(|day| format!("2024-03-0{day}"))
                    .chain(["2000-01-01".into()]);
                let selects: Vec<_> = times
                    .map(|t| format!("SELECT '{t}' AS t, {columns} FROM ({}) AS q", rows(&t)))
                    .collect();
                trial.project.rows(&selects.join(" UNION ALL "))
            };
            let as_of = |model: &str, time: &str| format!("as_of('db.{model}', '{time}')");
            assert_eq!(
                at_each_time(&|time| format!("SELECT * FROM {}", as_of("m", time))),
                at_each_time(&|time| over(&as_of("a", time), &as_of("b", time))),
                "EVERWAS_TEST_SEED={seed} run {run}"
            );
            let same = columns
                .split(", ")
                .map(|it| format!("(x.{it} IS NOT DISTINCT FROM y.{it})"));
            let same = same.collect::<Vec<_>>().join(" AND ");
            let faults = format!(
                "SELECT x.* FROM db.m x JOIN db.m y ON x.valid_to = y.valid_from AND {same} \
                 UNION ALL SELECT * FROM db.m WHERE valid_to <= valid_from"
            );
            assert_eq!(
                trial.project.rows(&faults),
                [""; 0],
                "EVERWAS_TEST_SEED={seed}"
            );
            trial.expect(&trial.project.rows("SELECT * FROM db.m"));
        }
        let again = trial.project.run(&RunOptions::default().models(["db.m"]));
        assert_eq!(again.version, None, "EVERWAS_TEST_SEED={seed}");
    }
}

/// Writes events of any days for `db.a`, a snapshot of each of `days` for `db.b`, and at times new names.
fn deliver(trial: &mut Trial, run: u32, days: Vec<u32>) {
    const HEADER: &str = "id,grp,v,at,gone\n";
    let random = &mut trial.random;
    let row = |random: &mut StdRng, id: u32, day: u32| {
        let [grp, v] = [(); 2].map(|()| *["", "0", "1", "1", "2"].choose(random).unwrap());
        format!(
            "{id},{grp},{v},2024-03-0{day},{}\n",
            random.random_bool(0.2)
        )
    };
    let mut events = HEADER.to_owned();
    for (id, day) in (0..4).flat_map(|id| (1..=DAYS).map(move |day| (id, day))) {
        if random.random_bool(0.2) {
            events += &row(random, id, day);
        }
    }
    events += &row(random, 4 + run, DAYS);
    trial
        .project
        .write(&format!("sources/raw/a/{run}.csv"), events);
    for day in days {
        let absent = random.random_range(0..4);
        let rows: String = (0..3)
            .filter(|id| *id != absent)
            .map(|id| row(random, id, day))
            .collect();
        trial.project.write(
            &format!("sources/raw/b/{day}.csv"),
            format!("{HEADER}{rows}"),
        );
    }
    if run == 0 || random.random_bool(0.2) {
        let mut names = "id,name\n".to_owned();
        for id in 0..3 {
            writeln!(names, "{id},name {}", random.random_range(0..=run)).unwrap();
        }
        trial.project.write("sources/raw/names.csv", names);
    }
}
