//! Seeded random histories, compared after every step with a naive model of the rules.

mod chain;
mod deliveries;
mod dimensions;
mod drift;
mod joins;
mod naive;
mod timelines;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use everwas::{Operation, Project, RunOptions};
use rand::prelude::*;

use self::naive::{History, Hour, Kind, Row, START, text};
use crate::scratch::{Scratch, seeds, spark_url};

const KEYS: u8 = 6;

struct Trial {
    seed: u64,
    random: StdRng,
    project: Scratch,
    engines: Engines,
    /// How many runs and repairs there have been.
    runs: Cell<u64>,
    /// The rows of a history after some entries of its log, by their numbers.
    seen: RefCell<BTreeMap<u64, Vec<String>>>,
}

/// At its end, a history must still tell all that it was seen to hold.
impl Drop for Trial {
    fn drop(&mut self) {
        let seen = self.seen.take();
        if seen.is_empty() || std::thread::panicking() {
            return;
        }
        self.project.age();
        let project = self.project.project();
        assert_eq!(
            project
                .compact(&RunOptions::default())
                .unwrap()
                .errors()
                .count(),
            0
        );
        let log = project.log("db.m").unwrap();
        let has_forgotten = log.iter().any(|it| it.operation == Operation::Forget);
        for entry in &log {
            let done = log
                .iter()
                .take_while(|it| it.execution_time <= entry.execution_time);
            let Some(rows) = done.last().and_then(|last| seen.get(&last.run)) else {
                continue;
            };
            // The tests forget no key but 1.
            let mut rows = rows.clone();
            rows.retain(|row| !(has_forgotten && row.starts_with("1,")));
            // This name stands for all the versions that `--known-at` picks from.
            let known = format!("SELECT * FROM \"db.m known at {}\"", entry.execution_time);
            let (seed, run) = (self.seed, entry.run);
            assert_eq!(
                self.project.rows(&known),
                rows,
                "EVERWAS_TEST_SEED={seed} run {run}"
            );
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Engines {
    Embedded,
    Spark,
    /// Spark, but for every third run.
    Both,
}

impl Trial {
    fn new(seed: u64, engines: Engines) -> Self {
        let project = Scratch::new();
        project.write(
            "everwas.toml",
            format!("deletion_vectors = {}", seed % 7 != 6),
        );
        Self {
            seed,
            random: StdRng::seed_from_u64(seed),
            project,
            engines,
            runs: Cell::new(0),
            seen: RefCell::default(),
        }
    }

    /// The project on Spark, if it is Spark's turn.
    fn on_spark(&self) -> Option<Project> {
        let is_due = !(self.runs.replace(self.runs.get() + 1) + self.seed).is_multiple_of(3);
        (self.engines == Engines::Spark || (self.engines == Engines::Both && is_due))
            .then(|| self.project.project().with_engine(&spark_url()).unwrap())
    }

    /// Where the engines take turns, Spark must also report what the embedded engine would have.
    #[track_caller]
    fn run(&self, options: &RunOptions) {
        let Some(project) = self.on_spark() else {
            return drop(self.project.run(options));
        };
        let expected = (self.engines == Engines::Both).then(|| {
            self.project
                .project()
                .plan(options)
                .unwrap()
                .models
                .remove(0)
                .report
        });
        let report = project.run(options).unwrap().models.remove(0);
        assert!(
            report.error.is_none(),
            "EVERWAS_TEST_SEED={} {:?}",
            self.seed,
            report.error
        );
        let told = |report: everwas::ModelReport| (report.status, report.counts, report.batches);
        if let Some(expected) = expected {
            assert_eq!(
                told(report),
                told(expected),
                "EVERWAS_TEST_SEED={}",
                self.seed
            );
        }
    }

    fn model(&self, kind: &str) {
        self.project.write(
            "models/m.sql",
            format!("MODEL (name db.m, kind {kind});\n{}", Row::SELECT),
        );
    }

    /// A row for some of the first `KEYS` keys.
    fn snapshot(&mut self, got: Hour) -> Vec<Row> {
        let ids: Vec<_> = (0..KEYS).filter(|_| self.random.random_bool(0.7)).collect();
        ids.into_iter()
            .map(|id| Row::random(&mut self.random, id, got))
            .collect()
    }

    /// A snapshot that is not empty, since a file with no rows would not say its time.
    fn batch(&mut self, got: Hour) -> Vec<Row> {
        std::iter::repeat_with(|| self.snapshot(got))
            .find(|rows| !rows.is_empty())
            .unwrap()
    }

    fn batch_times(&mut self) -> Vec<Hour> {
        (0..7)
            .scan(START, |time, _| {
                Some(std::mem::replace(
                    time,
                    *time + [6, 12, 24, 48].choose(&mut self.random).unwrap(),
                ))
            })
            .collect()
    }

    fn write<'a>(&self, file: impl std::fmt::Display, rows: impl IntoIterator<Item = &'a Row>) {
        let lines: String = rows.into_iter().map(|row| row.line() + "\n").collect();
        self.project.write(
            &format!("sources/raw/s/{file}.csv"),
            format!("{}{lines}", Row::HEADER),
        );
    }

    #[track_caller]
    fn expect(&self, expected: &[String]) {
        let model = std::fs::read_to_string(self.project.path("models/m.sql")).unwrap();
        assert_eq!(
            self.project.rows("SELECT * FROM db.m"),
            expected,
            "EVERWAS_TEST_SEED={} {model}",
            self.seed
        );
        if model.contains("SCD_TYPE_2") {
            let last = self.project.project().log("db.m").unwrap().pop().unwrap();
            self.seen.borrow_mut().insert(last.run, expected.to_vec());
        }
    }

    #[track_caller]
    fn run_and_expect(&self, expected: &[String]) {
        self.run(&RunOptions::default());
        self.expect(expected);
    }
}

#[test]
fn daily_runs_follow_the_rules() {
    daily_runs(12, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn daily_runs_on_spark() {
    daily_runs(2, Engines::Both);
}

fn daily_runs(usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        let mut trial = Trial::new(seed, engines);
        let history = History::random(&mut trial.random);
        trial.model(&history.kind(""));
        let mut now = START;
        let mut snapshots = Vec::new();
        for _ in 0..7 {
            now += [0, 6, 24, 24].choose(&mut trial.random).unwrap();
            let rows = trial.snapshot(now);
            let doubled = rows.choose(&mut trial.random).filter(|_| seed % 3 == 0);
            trial.write("export", rows.iter().chain(doubled));
            snapshots.push((now, rows));
            trial.run(&RunOptions::default().execution_time(text(now).parse().unwrap()));
            trial.expect(&history.of_snapshots(snapshots.iter().map(|(now, rows)| (now, rows))));
        }
    }
}

#[test]
fn however_batches_are_grouped_into_runs_and_files_the_table_is_the_same() {
    groupings(20, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn groupings_on_spark() {
    groupings(6, Engines::Both);
}

fn groupings(usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        let mut trial = Trial::new(seed, engines);
        let kind = Kind::random(seed, &mut trial.random);
        trial.model(&kind.kind());
        let mut waiting = trial.batch_times();
        // A history cannot place a late batch once Bronze has been purged. The other kinds can.
        if !matches!(kind, Kind::History(_)) {
            waiting.shuffle(&mut trial.random);
        }
        let mut applied = BTreeMap::new();
        while !waiting.is_empty() {
            let mut files = [Vec::new(), Vec::new()];
            for got in waiting
                .drain(..trial.random.random_range(1..=waiting.len()))
                .collect::<Vec<_>>()
            {
                applied.insert(got, trial.batch(got));
                for row in &applied[&got] {
                    files[usize::from(trial.random.random_bool(0.2))].push(*row);
                }
            }
            for (number, rows) in files.iter().enumerate() {
                trial.write(format_args!("{}-{number}", waiting.len()), rows);
            }
            trial.run_and_expect(&kind.of_batches(&applied));
            if trial.random.random() {
                trial
                    .project
                    .files("sources")
                    .iter()
                    .try_for_each(std::fs::remove_file)
                    .unwrap();
            }
        }
        assert_eq!(
            trial.project.run(&RunOptions::default()).version,
            None,
            "EVERWAS_TEST_SEED={seed}"
        );
    }
}

#[test]
fn any_order_of_arrival_with_undo_and_restate_ends_as_an_in_order_load() {
    arrivals(20, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn arrivals_on_spark() {
    arrivals(3, Engines::Both);
}

fn arrivals(usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        let mut trial = Trial::new(seed, engines);
        let kind = Kind::random(seed, &mut trial.random);
        trial.model(&kind.kind());
        let mut waiting = trial.batch_times();
        waiting.shuffle(&mut trial.random);
        let mut source = BTreeMap::<Hour, Vec<Row>>::new();
        while !waiting.is_empty() {
            let before = source.clone();
            let mut restate_from = None;
            match (
                trial.random.random_range(0..5),
                source.keys().copied().choose(&mut trial.random),
            ) {
                (0, Some(got)) => {
                    let rows = source.get_mut(&got).unwrap();
                    let id = KEYS + u8::try_from(rows.len()).unwrap();
                    rows.push(Row::random(&mut trial.random, id, got));
                }
                (1, Some(got)) => restate_from = source.insert(got, trial.batch(got)).map(|_| got),
                (2, Some(got)) if source.len() > 1 => {
                    trial.project.remove(&format!("sources/raw/s/{got}.csv"));
                    restate_from = source.remove(&got).map(|_| got - 1);
                }
                _ => source.extend(
                    waiting
                        .split_off(waiting.len().saturating_sub(2))
                        .into_iter()
                        .map(|got| (got, trial.batch(got))),
                ),
            }
            for (got, rows) in source
                .iter()
                .filter(|(got, rows)| before.get(got) != Some(rows))
            {
                trial.write(got, rows);
            }

            let apply = |trial: &Trial| match restate_from {
                None => trial.run_and_expect(&kind.of_batches(&source)),
                Some(from) => {
                    let options = RunOptions::default().allow_missing(true);
                    trial
                        .on_spark()
                        .unwrap_or_else(|| trial.project.project())
                        .restate("db.m", text(from).parse().unwrap(), &options)
                        .unwrap();
                    trial.expect(&kind.of_batches(&source));
                }
            };
            apply(&trial);
            if trial.random.random_bool(0.25) {
                trial.project.project().undo("db.m").unwrap();
                trial.expect(&kind.of_batches(&before));
                apply(&trial);
            }
        }
    }
}

#[test]
fn events_give_one_history_however_they_are_shuffled_repeated_and_corrected() {
    events(12, Engines::Embedded);
}

#[test]
#[ignore = "needs scripts/with-spark"]
fn events_on_spark() {
    events(1, Engines::Both);
}

fn events(usual: u64, engines: Engines) {
    for seed in seeds(usual) {
        let mut trial = Trial::new(seed, engines);
        let history = History::random(&mut trial.random);
        let dedupe_by = if seed % 2 == 0 { "dedupe_by got" } else { "" };
        let options = history.columns_options();
        trial.model(&format!(
            "SCD_TYPE_2_BY_EVENT ({options}, updated_at_name seen, columns value, delete_when \
             note = 0, {dedupe_by})"
        ));
        let mut sent = Vec::<Row>::new();
        let mut standing = BTreeMap::<_, Row>::new();
        for run in 0..6 {
            let mut events = BTreeMap::new();
            for _ in 0..8 {
                let id = trial.random.random_range(0..3);
                let at = START + 8 * trial.random.random_range(0..10);
                // `got` makes each event a new one, and ranks the runs out of order.
                let event = Row {
                    at,
                    ..Row::random(&mut trial.random, id, START + run * 5 % 7)
                };
                events.insert((at, event.id), event);
            }
            let repeated = sent.sample(&mut trial.random, 5);
            trial.write("feed", events.values().chain(repeated));
            sent.extend(events.values());
            events.retain(|key, new| {
                dedupe_by.is_empty() || standing.get(key).is_none_or(|old| old.got < new.got)
            });
            standing.extend(events);
            trial.run_and_expect(&history.of_events(standing.values()));
        }
    }
}
