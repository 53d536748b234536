//! Deliveries among edits, lookups that change, and files that are renamed, packed, copied, merged
//! and purged. None of those may change a row that has been applied.

use std::collections::BTreeMap;
use std::io::Write;

use everwas::{ErrorKind, RunOptions};
use flate2::write::GzEncoder;
use rand::prelude::*;

use super::naive::{History, Hour, Kind, Row, START};
use super::{Engines, KEYS, Trial};
use crate::scratch::seeds;

/// A project whose query adds a constant and a number from a lookup to each value.
struct Shifting {
    trial: Trial,
    kind: String,
    in_query: u8,
    in_lookup: u8,
    /// Whether the query also has a window, so that it cannot be read file by file.
    has_window: bool,
    /// The rows of each file of the driving source.
    files: BTreeMap<String, Vec<Row>>,
    names: u32,
}

impl Shifting {
    fn new(trial: Trial, kind: String) -> Self {
        let has_window = trial.seed % 4 == 3;
        let project = Self {
            trial,
            kind,
            in_query: 0,
            in_lookup: 0,
            has_window,
            files: BTreeMap::new(),
            names: 0,
        };
        project.write_query();
        project.write_lookup();
        project
    }

    fn write_query(&self) {
        let rows = if self.has_window {
            "(SELECT *, count(*) OVER () AS n FROM raw.s)"
        } else {
            "raw.s"
        };
        let query = format!(
            "SELECT id::INT, (value::INT + step::INT + {})::INT AS value, note::INT, \
             seen::TIMESTAMP, got::TIMESTAMP FROM {rows} AS s JOIN raw.steps ON note::INT = \
             of_note::INT",
            self.in_query
        );
        self.trial.project.write(
            "models/m.sql",
            format!("MODEL (name db.m, kind {});\n{query}", self.kind),
        );
    }

    fn write_lookup(&self) {
        let lines = [0, 1, 2, 3].map(|note| format!("{note},{}\n", self.in_lookup));
        self.trial.project.write(
            "sources/raw/steps.csv",
            format!("of_note,step\n{}", lines.concat()),
        );
    }

    /// What the query now gives for these rows.
    fn shifted(&self, rows: &[Row]) -> Vec<Row> {
        let shift = |row: &Row| Row {
            value: row
                .value
                .map(|value| value + self.in_query + self.in_lookup),
            ..*row
        };
        rows.iter().map(shift).collect()
    }

    /// Writes a file under a new name, packed or not.
    fn deliver(&mut self, rows: Vec<Row>) -> String {
        self.names += 1;
        let lines: Vec<_> = rows.iter().map(|row| row.line() + "\n").collect();
        let mut bytes = format!("{}{}", Row::HEADER, lines.concat()).into_bytes();
        let mut name = format!("sources/raw/s/{}/{}.csv", self.names % 2, self.names);
        if self.trial.random.random_bool(0.3) {
            let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(&bytes).unwrap();
            bytes = packer.finish().unwrap();
            name.push_str(".gz");
        }
        self.trial.project.write(&name, bytes);
        self.files.insert(name.clone(), rows);
        name
    }

    fn remove(&mut self, name: &str) -> Vec<Row> {
        self.trial.project.remove(name);
        self.files.remove(name).unwrap()
    }

    /// Does something that is no delivery.
    fn disturb(&mut self) {
        let step = self.trial.random.random_range(0..2);
        let chosen = self.files.keys().cloned().choose(&mut self.trial.random);
        match (self.trial.random.random_range(0..7), chosen) {
            (0, Some(name)) => {
                let rows = self.remove(&name);
                self.deliver(rows);
            }
            (1, Some(name)) => drop(self.deliver(self.files[&name].clone())),
            (2, Some(name)) => drop(self.remove(&name)),
            // All the files become one, in another order.
            (3, Some(_)) => {
                let mut all = Vec::new();
                for name in self.files.keys().cloned().collect::<Vec<_>>() {
                    let new: Vec<_> = self
                        .remove(&name)
                        .into_iter()
                        .filter(|row| !all.contains(row))
                        .collect();
                    all.extend(new);
                }
                all.shuffle(&mut self.trial.random);
                self.deliver(all);
            }
            (4, _) => {
                self.in_query = step;
                self.write_query();
            }
            _ => {
                self.in_lookup = step;
                self.write_lookup();
            }
        }
    }

    fn source_has(&self, row: &Row) -> bool {
        self.files.values().any(|rows| rows.contains(row))
    }

    #[track_caller]
    fn expect_refusal(&self) {
        let project = self
            .trial
            .on_spark()
            .unwrap_or_else(|| self.trial.project.project());
        let report = project.run(&RunOptions::default()).unwrap();
        let kinds: Vec<_> = report.errors().map(everwas::Error::kind).collect();
        assert_eq!(
            kinds,
            [ErrorKind::Refused],
            "EVERWAS_TEST_SEED={}",
            self.trial.seed
        );
    }
}

#[test]
fn only_deliveries_change_a_table() {
    batches(20, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn only_deliveries_change_a_table_on_spark() {
    batches(3, Engines::Spark);
}

fn batches(usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        let mut trial = Trial::new(seed, engines);
        let kind = Kind::random(seed, &mut trial.random);
        let mut waiting = trial.batch_times();
        // One batch is late.
        waiting.swap(3, 4);
        let mut project = Shifting::new(trial, kind.kind());
        let mut delivered = BTreeMap::<Hour, Vec<Row>>::new();
        let mut applied = BTreeMap::new();
        for got in waiting {
            for _ in 0..2 {
                project.disturb();
            }
            let rows = project.trial.batch(got);
            let file = project.deliver(rows.clone());
            let can_replay = |(later, rows): (&Hour, &Vec<Row>)| {
                project.source_has(&rows[0]) && project.shifted(rows) == applied[later]
            };
            if matches!(kind, Kind::History(_)) && !delivered.range(got..).all(can_replay) {
                project.expect_refusal();
                project.remove(&file);
            } else {
                applied.insert(got, project.shifted(&rows));
                delivered.insert(got, rows);
            }
            project.trial.run_and_expect(&kind.of_batches(&applied));
        }

        // The last batch gets a further part, and loses all that it had.
        let got = *applied.keys().next_back().unwrap();
        for name in project.files.keys().cloned().collect::<Vec<_>>() {
            project.remove(&name);
        }
        let part = vec![Row::random(&mut project.trial.random, KEYS + 1, got)];
        let file = project.deliver(part.clone());
        if matches!(kind, Kind::Append | Kind::Upsert) && !project.has_window {
            applied
                .entry(got)
                .or_default()
                .extend(project.shifted(&part));
        } else {
            project.expect_refusal();
            project.remove(&file);
        }
        project.trial.run_and_expect(&kind.of_batches(&applied));
    }
}

#[test]
fn only_new_events_change_a_feed_until_it_is_restated() {
    for seed in seeds(12) {
        let mut trial = Trial::new(seed, Engines::Embedded);
        let history = History::random(&mut trial.random);
        let options = history.columns_options();
        let kind = format!(
            "SCD_TYPE_2_BY_EVENT ({options}, updated_at_name seen, columns value, delete_when \
             note = 0)"
        );
        let mut project = Shifting::new(trial, kind);
        let mut sent = Vec::<Row>::new();
        let mut standing = BTreeMap::new();
        for run in 0..6 {
            project.disturb();
            project.disturb();
            let mut events = BTreeMap::new();
            for _ in 0..6 {
                let random = &mut project.trial.random;
                let id = random.random_range(0..3);
                let at = START + 8 * random.random_range(0..10);
                let event = Row {
                    at,
                    ..Row::random(random, id, START + run)
                };
                events.insert((at, event.id), event);
            }
            let new: Vec<_> = events.into_values().collect();
            let repeated = sent.sample(&mut project.trial.random, 3).copied();
            project.deliver(new.iter().copied().chain(repeated).collect());
            standing.extend(
                project
                    .shifted(&new)
                    .into_iter()
                    .map(|row| ((row.at, row.id), row)),
            );
            sent.extend(new);
            project
                .trial
                .run_and_expect(&history.of_events(standing.values()));
        }

        let from = START + 8 * project.trial.random.random_range(0..10);
        let restate = |allow_missing| {
            let options = RunOptions::default().allow_missing(allow_missing);
            let from = super::naive::text(from).parse().unwrap();
            project
                .trial
                .project
                .project()
                .restate("db.m", from, &options)
        };
        sent.retain(|row| row.at >= from);
        let is_whole = sent.iter().all(|row| project.source_has(row));
        assert_eq!(restate(false).is_ok(), is_whole, "EVERWAS_TEST_SEED={seed}");
        restate(true).unwrap();
        sent.retain(|row| project.source_has(row));
        standing.retain(|(at, _), _| *at < from);
        standing.extend(
            project
                .shifted(&sent)
                .into_iter()
                .map(|row| ((row.at, row.id), row)),
        );
        project
            .trial
            .run_and_expect(&history.of_events(standing.values()));
    }
}
