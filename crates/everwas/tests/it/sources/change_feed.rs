//! Models that follow a Delta table's change data feed.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use super::{assert_stops, succeed};
use crate::scratch::Scratch;

const KIND: &str = "SCD_TYPE_2_BY_EVENT (unique_key id, updated_at_name _commit_timestamp, \
                    delete_when _change_type = 'delete', columns [city])";
const QUERY: &str = "SELECT id, city, _change_type, _commit_version, _commit_timestamp FROM s.t";

/// A project whose model follows the Delta table `t`.
struct Feed(Scratch);

impl Feed {
    /// The table has keys 1 and 2 at version 0, and loses key 2 at version 1.
    fn new() -> Self {
        let feed = Self(Scratch::with_model(KIND, QUERY));
        feed.set("");
        feed.create("first");
        feed.commit(1, &[feed.file("remove", 2)]);
        feed
    }

    fn set(&self, setting: &str) {
        let entry = "[sources.'s.t']\npath = 't'\nchange_feed = true";
        self.0.write("everwas.toml", format!("{entry}\n{setting}"));
    }

    fn create(&self, id: &str) {
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}});
        self.commit(
            0,
            &[
                protocol,
                metadata(id, true),
                self.file("add", 1),
                self.file("add", 2),
            ],
        );
    }

    /// Writes a commit, dated as many days after 1970-01-02 as its version.
    fn commit(&self, version: u64, actions: &[Value]) {
        let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
        self.0.write(&log_entry(version), lines.join("\n"));
        self.date(version, version + 1);
    }

    fn date(&self, version: u64, day: u64) {
        let file = File::options()
            .write(true)
            .open(self.0.path(&log_entry(version)));
        file.unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_hours(24 * day))
            .unwrap();
    }

    /// An action for the data file that holds one key.
    fn file(&self, action: &str, id: i64) -> Value {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
        let cities: ArrayRef = Arc::new(StringArray::from(vec!["Oslo"]));
        let rows = RecordBatch::try_from_iter([("id", ids), ("city", cities)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        let bytes = writer.into_inner().unwrap();
        let path = format!("{id}.parquet");
        self.0.write(&format!("t/{path}"), &bytes);
        json!({action: {
            "path": path,
            "size": bytes.len(),
            "partitionValues": {},
            "modificationTime": 1,
            "dataChange": true,
        }})
    }

    /// Writes a checkpoint of the newest version, which is `version`, and drops the commits before.
    fn clean_log(&self, version: u64) {
        let url = url::Url::from_directory_path(self.0.path("t")).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let table = deltalake_core::open_table(url).await.unwrap();
            deltalake_core::checkpoints::create_checkpoint(&table, None)
                .await
                .unwrap();
        });
        for old in 0..version {
            self.0.remove(&log_entry(old));
        }
    }

    /// Each version's key, its commit, and whether it is open.
    fn versions(&self) -> Vec<String> {
        self.0
            .rows("SELECT id, _commit_version, valid_to IS NULL FROM db.m")
    }
}

fn log_entry(version: u64) -> String {
    format!("t/_delta_log/{version:020}.json")
}

fn metadata(id: &str, has_feed: bool) -> Value {
    let field = |name, data_type| json!({"name": name, "type": data_type, "nullable": true, "metadata": {}});
    let schema =
        json!({"type": "struct", "fields": [field("id", "long"), field("city", "string")]});
    json!({"metaData": {
        "id": id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema.to_string(),
        "partitionColumns": [],
        "configuration": {"delta.enableChangeDataFeed": has_feed.to_string()},
    }})
}

#[test]
fn a_new_model_starts_with_the_rows_and_then_follows_the_commits() {
    let feed = Feed::new();
    feed.0.remove("t/2.parquet");
    assert_eq!(succeed(&feed.0, "run"), "");
    let first = "SELECT id, _change_type, valid_from::DATE FROM db.m";
    assert_eq!(feed.0.rows(first), ["1,insert,1970-01-03"]);
    feed.commit(2, &[feed.file("add", 3), feed.file("remove", 1)]);
    succeed(&feed.0, "run");
    assert_eq!(feed.versions(), ["1,1,false", "3,2,true"]);
}

#[test]
fn start_version_says_where_the_feed_starts() {
    let feed = Feed::new();
    feed.set("start_version = 3");
    assert_stops(&feed.0, "run", &["only at version 1"]);
    feed.set("start_version = 0");
    succeed(&feed.0, "run");
    assert_eq!(feed.versions(), ["1,0,true", "2,0,false"]);
}

#[test]
fn commits_are_in_order_whatever_the_times_of_their_files() {
    let feed = Feed::new();
    feed.set("start_version = 0");
    feed.date(0, 9);
    succeed(&feed.0, "run");
    assert_eq!(feed.versions(), ["1,0,true", "2,0,false"]);
}

#[test]
fn commits_that_were_read_may_be_vacuumed_and_leave_the_log() {
    for setting in ["", "start_version = 0"] {
        let feed = Feed::new();
        feed.set(setting);
        succeed(&feed.0, "run");
        feed.commit(2, &[feed.file("remove", 1)]);
        succeed(&feed.0, "run");
        let before = feed.versions();
        feed.0.remove("t/1.parquet");
        feed.0.remove("t/2.parquet");
        let edited = format!("MODEL (name db.m, kind {KIND}); {QUERY} WHERE id > 0");
        feed.0.write("models/m.sql", edited);
        succeed(&feed.0, "run");
        assert_eq!(feed.versions(), before);

        feed.commit(3, &[feed.file("add", 3)]);
        feed.clean_log(3);
        assert_eq!(succeed(&feed.0, "run"), "");
        assert_eq!(feed.versions(), [before, vec!["3,3,true".into()]].concat());
    }
}

#[test]
fn a_gap_stops_the_run_until_start_version_skips_it() {
    for reason in ["left the log", "vacuumed", "was off"] {
        let feed = Feed::new();
        succeed(&feed.0, "run");
        feed.commit(2, &[feed.file("remove", 1)]);
        feed.commit(3, &[metadata("first", true), feed.file("add", 3)]);
        match reason {
            "left the log" => feed.clean_log(3),
            "vacuumed" => feed.0.remove("t/1.parquet"),
            _ => feed.commit(2, &[metadata("first", false), feed.file("remove", 1)]),
        }
        assert_stops(
            &feed.0,
            "run --force",
            &["gap at version 2", reason, "start_version = 3"],
        );
        assert_eq!(feed.versions(), ["1,1,true"]);
        feed.set("start_version = 3");
        assert!(succeed(&feed.0, "run").contains("skips from version 1"));
        assert_eq!(feed.versions(), ["1,1,true", "3,3,true"]);
    }
}

#[test]
fn a_replaced_table_stops_the_run_until_it_is_forced() {
    let feed = Feed::new();
    succeed(&feed.0, "run");
    feed.create("second");
    feed.commit(1, &[feed.file("add", 3)]);
    assert_stops(&feed.0, "run", &["has been replaced", "--force"]);
    succeed(&feed.0, "run --force");
    assert_eq!(succeed(&feed.0, "run"), "");
    assert_eq!(feed.versions(), ["1,1,true", "2,1,true", "3,1,true"]);
}

#[test]
fn an_older_copy_that_has_been_written_to_since_stops_the_run() {
    let feed = Feed::new();
    succeed(&feed.0, "run");
    feed.commit(1, &[feed.file("add", 3)]);
    feed.commit(2, &[feed.file("add", 4)]);
    assert_stops(&feed.0, "run", &["has been replaced"]);
}
