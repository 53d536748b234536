//! Random models with the options for dimensions, among late batches, purges, `restate`, `undo` and
//! `forget`.

mod naive;

use std::collections::BTreeSet;

use everwas::RunOptions;
use rand::prelude::*;

use self::naive::{Batches, Model, Op, Record, Shape};
use super::naive::{Hour, START, text};
use super::{Engines, KEYS, Trial};
use crate::scratch::seeds;

struct Play {
    trial: Trial,
    model: Model,
    batches: Batches,
    forgotten: Option<u8>,
    /// The keys and places in the order that events have had. A second would be a correction.
    used: BTreeSet<(Option<u8>, Hour)>,
}

impl Play {
    fn new(seed: u64, shape: Shape, engines: Engines) -> Self {
        let mut trial = Trial::new(seed, engines);
        let model = Model::random(shape, &mut trial.random);
        let text = format!(
            "MODEL (name db.m, kind {});\n{}",
            model.kind(),
            Record::SELECT
        );
        trial.project.write("models/m.sql", text);
        Self {
            trial,
            model,
            batches: Batches::new(),
            forgotten: None,
            used: BTreeSet::new(),
        }
    }

    fn rows(&mut self, got: Hour) -> Vec<Record> {
        let (random, model) = (&mut self.trial.random, self.model);
        let is_feed = model.shape == Shape::Feed;
        let share = if is_feed {
            0.8
        } else {
            *[0.3, 0.8].choose(random).unwrap()
        };
        let ids: Vec<_> = (0..KEYS).filter(|_| random.random_bool(share)).collect();
        let mut rows: Vec<_> = ids
            .iter()
            .map(|id| Record::random(random, *id, got))
            .collect();
        if model.shape == Shape::Upsert
            && model.sequenced
            && let Some(first) = rows.first()
        {
            let sequence = (first.sequence + 1) % 4;
            rows.push(Record {
                sequence,
                ..Record::random(random, ids[0], got)
            });
        }
        if is_feed {
            // Half of the feeds are nearly in order, so that the open versions often tell enough.
            let spread = [8, 90][usize::from(self.trial.seed % 4 < 2)];
            for event in &mut rows {
                event.id = event.id.map(|id| id % 2);
                event.at = got - 6 * (random.random_range(0..spread) / 6);
                event.sequence =
                    u8::try_from((got - START) / 2 + random.random_range(0..spread)).unwrap();
            }
            rows.retain(|it| {
                self.used.insert((
                    it.id,
                    if model.sequenced {
                        it.sequence.into()
                    } else {
                        it.at
                    },
                ))
            });
            if model.truncates
                && random.random_bool(0.3)
                && let Some(event) = rows.choose(random)
            {
                rows.push(Record {
                    id: None,
                    op: Op::Truncate,
                    ..*event
                });
            }
        }
        rows
    }

    /// Writes a new batch of this time. It is never empty, as such a file would not say its time.
    fn deliver(&mut self, got: Hour) {
        let tries = std::iter::repeat_with(|| self.rows(got));
        let Some(rows) = tries.take(50).find(|rows| !rows.is_empty()) else {
            return;
        };
        let lines: String = rows.iter().map(|row| row.line() + "\n").collect();
        let path = format!("sources/raw/s/{got}.csv");
        self.trial
            .project
            .write(&path, format!("{}{lines}", Record::HEADER));
        self.batches.insert(got, rows);
    }

    #[track_caller]
    fn apply(&self, restate_from: Option<Hour>) {
        let trial = &self.trial;
        if let Some(from) = restate_from {
            let project = trial.on_spark().unwrap_or_else(|| trial.project.project());
            let options = RunOptions::default().allow_missing(true);
            let done = project.restate("db.m", text(from).parse().unwrap(), &options);
            assert!(done.is_ok(), "EVERWAS_TEST_SEED={} {done:?}", trial.seed);
        } else {
            trial.run(&RunOptions::default());
        }
        trial.expect(&self.model.table(&self.batches, self.forgotten));
    }

    /// Replaces or withdraws a batch, and gives the time to restate from.
    fn repair(&mut self) -> Option<Hour> {
        let got = *self.batches.keys().choose(&mut self.trial.random)?;
        let mut rows = self.batches[&got].clone();
        if self.batches.len() > 1 && self.trial.random.random() {
            self.trial
                .project
                .remove(&format!("sources/raw/s/{got}.csv"));
            self.batches.remove(&got);
        } else {
            self.deliver(got);
            rows.extend(&self.batches[&got]);
        }
        let is_feed = self.model.shape == Shape::Feed;
        rows.iter()
            .map(|row| if is_feed { row.at } else { got })
            .min()
    }

    fn play(mut self) {
        let shape = self.model.shape;
        // A repair needs the source, so a trial has either repairs or purges.
        let purges = self.trial.seed % 2 == 1;
        let mut waiting = self.trial.batch_times();
        waiting.reverse();
        if !(purges && shape == Shape::Snapshots) && self.trial.seed % 8 > 1 {
            waiting.shuffle(&mut self.trial.random);
        }
        while !waiting.is_empty() {
            let before = self.model.table(&self.batches, self.forgotten);
            let repairs = !purges && self.trial.random.random_bool(0.3);
            let restate_from = repairs.then(|| self.repair()).flatten();
            if restate_from.is_none() {
                let count = self.trial.random.random_range(1..=3);
                for got in waiting.split_off(waiting.len().saturating_sub(count)) {
                    self.deliver(got);
                }
            }
            self.apply(restate_from);
            match self.trial.random.random_range(0..8) {
                0 | 1 if before != self.model.table(&self.batches, self.forgotten) => {
                    self.trial.project.project().undo("db.m").unwrap();
                    self.trial.expect(&before);
                    self.apply(restate_from);
                }
                2 if shape != Shape::Window && self.forgotten.is_none() => {
                    let options = RunOptions::default().force(true);
                    self.trial
                        .project
                        .project()
                        .forget_with("db.m", &[Some("1")], &options)
                        .unwrap();
                    self.forgotten = Some(1);
                }
                _ => {}
            }
            if purges {
                let files = self.trial.project.files("sources");
                files.iter().try_for_each(std::fs::remove_file).unwrap();
            }
        }
    }
}

fn play(shape: Shape, usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        Play::new(seed, shape, engines).play();
    }
}

#[test]
fn snapshots_follow_the_rules() {
    play(Shape::Snapshots, 24, Engines::Embedded);
}

#[test]
fn feeds_follow_the_rules() {
    play(Shape::Feed, 32, Engines::Embedded);
}

#[test]
fn upserts_follow_the_rules() {
    play(Shape::Upsert, 8, Engines::Embedded);
}

#[test]
fn windows_follow_the_rules() {
    play(Shape::Window, 12, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn snapshots_on_spark() {
    play(Shape::Snapshots, 2, Engines::Both);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn feeds_on_spark() {
    play(Shape::Feed, 3, Engines::Both);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn upserts_and_windows_on_spark() {
    play(Shape::Upsert, 1, Engines::Both);
    play(Shape::Window, 1, Engines::Both);
}
