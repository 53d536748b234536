//! A plan is what the run then does, and it leaves no trace.

use serde_json::{Value, json};

use super::{contents, printed};
use crate::scratch::Scratch;

fn json_of(project: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&printed(project, &format!("{arguments} --json"))).unwrap()
}

#[test]
fn every_kind_is_planned_as_it_then_runs() {
    let project = Scratch::new();
    let kinds = [
        "FULL (ingest_column got)",
        "INCREMENTAL_UNMANAGED (ingest_column got)",
        "INCREMENTAL_BY_UNIQUE_KEY (ingest_column got, unique_key id)",
        "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by id",
        "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column day, period_days 30)",
        "SCD_TYPE_2_BY_COLUMN (ingest_column got, unique_key id, columns *, \
         invalidate_hard_deletes true)",
        "SCD_TYPE_2_BY_TIME (unique_key id, updated_at_name got, dedupe_by got)",
        "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name got)",
    ];
    for (number, kind) in kinds.iter().enumerate() {
        let query =
            "SELECT id::INT, value::INT, DATE '2024-03-01' AS day, _file_time AS got FROM raw.s";
        project.write(
            &format!("models/{number}.sql"),
            format!("MODEL (name db.m{number}, kind {kind}); {query}"),
        );
    }
    project.write(
        "models/sum.sql",
        "MODEL (name db.sum, kind FULL); SELECT max(value) AS most FROM db.m5",
    );
    // The tenth commit writes a checkpoint, and the eleventh reads it.
    for day in 1..=11 {
        project.write(
            &format!("sources/raw/s/2024-03-{day:02}.csv"),
            format!("id,value\n0,{day}\n{day},0\n99,0\n"),
        );
        let flags = format!("--execution-time 2024-03-{day:02}");
        let plan = [1, 2, 10, 11].contains(&day).then(|| {
            let before = contents(&project);
            let plan = json_of(&project, &format!("plan {flags}"));
            assert!(
                contents(&project) == before,
                "the plan of day {day} wrote to the project"
            );
            plan
        });
        let mut run = json_of(&project, &format!("run {flags}"));
        let Some(mut plan) = plan else { continue };
        run.as_object_mut().unwrap().remove("duration_seconds");
        for report in [&mut plan, &mut run] {
            for model in report["models"].as_array_mut().unwrap() {
                model["duration_seconds"].take();
            }
        }
        for model in plan["models"].as_array_mut().unwrap() {
            let fields = model.as_object_mut().unwrap();
            let [_, _, samples] =
                ["forced", "columns", "samples"].map(|name| fields.remove(name).unwrap());
            let column = if model["model"] == "db.sum" {
                "most"
            } else {
                "value"
            };
            let is_todays = |sample: &Value| sample["after"][column] == json!(day.to_string());
            assert!(
                samples.as_array().unwrap().iter().any(is_todays),
                "day {day}: {model} {samples}"
            );
        }
        assert_eq!(plan, run);
    }
}

#[test]
#[ignore = "needs scripts/with-s3"]
fn a_plan_commits_nothing_on_s3() {
    let project = Scratch::on_s3();
    project.write("a.csv", "id,value\n1,old\n2,old\n");
    printed(&project, "track a.csv --key id --execution-time 2024-03-01");
    project.write("a.csv", "id,value\n1,new\n2,old\n");
    project.write(
        "models/b.sql",
        "MODEL (name db.b, kind FULL); SELECT count(*) + 100 AS n FROM history.a",
    );
    let plan = printed(&project, "plan --execution-time 2024-03-02");
    assert!(plan.contains("old → new") && plan.contains("103"), "{plan}");
    assert_eq!(
        printed(
            &project,
            "query 'SELECT count(*) AS n FROM history.a' --format csv"
        ),
        "n\n2\n"
    );
    assert!(project.everwas("log db.b").stderr.contains("no table yet"));
}

#[test]
fn a_guard_is_named_along_with_what_force_would_do() {
    let kind = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns a, invalidate_hard_deletes true, \
                max_delete_fraction 0.1)";
    let project = Scratch::with_model(kind, "SELECT * FROM raw.s");
    project.write(
        "models/n.sql",
        "MODEL (name db.n, kind FULL); SELECT * FROM db.m",
    );
    project.write("sources/raw/s.csv", "id,a,b\n1,x,x\n2,x,x\n");
    project.run_at("2024-03-01");
    project.write("sources/raw/s.csv", "id,a,b,c\n1,y,y,y\n");

    let plan = json_of(&project, "plan --execution-time 2024-03-02");
    let model = &plan["models"][0];
    let reader = &plan["models"][1];
    assert_eq!(
        [&model["status"], &model["error"]["kind"], &reader["status"]],
        ["failed", "refused", "skipped"]
    );
    assert_eq!(
        [&model["forced"]["closed"], &model["forced"]["deleted"]],
        [1, 1]
    );
    let columns = model["columns"]
        .as_array()
        .unwrap()
        .iter()
        .map(|column| json!([column["changes"], column["is_new"]]));
    assert_eq!(
        columns.collect::<Value>(),
        json!([[0, false], [1, false], [0, false], [0, true]])
    );
    let samples = model["samples"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["change"], row["before"]["id"]]));
    assert_eq!(
        samples.collect::<Value>(),
        json!([["changed", "1"], ["removed", "2"]])
    );
}
