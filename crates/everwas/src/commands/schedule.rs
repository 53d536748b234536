//! Runs models side by side, each as soon as those that it reads are done.
//!
//! The models that start together split the memory that is free, and give it back when they end. So a model
//! that runs alone has it all, and the shares never add up to more than the limit.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_spark::Cluster;
use everwas_sql::Catalog;
use parking_lot::Mutex;
use tracing::info_span;

use crate::engine::{self, Engine};
use crate::project::ProjectModel;
use crate::report::{ModelReport, Progress, Status};
use crate::run::audits;

/// No model starts beside others with less memory than this.
const LEAST_SHARE: usize = 128 << 20;

pub(super) type Work<'a> = &'a (dyn Fn(&Engine<'_>, &ProjectModel) -> Result<ModelReport> + Sync);

pub(super) fn model_span(model: &ProjectModel) -> tracing::Span {
    info_span!("model", name = ?model.definition.name.to_string())
}

/// What one model waits for, as places in the list of models. They are all before its own.
#[derive(Clone, Default)]
pub(super) struct Needs {
    /// The models that it reads. If one of them fails, it is skipped.
    parents: BTreeSet<usize>,
    /// The models that must only not run at the same time, and those parents.
    earlier: BTreeSet<usize>,
}

impl Needs {
    /// The needs of each of `models`, which are in run order.
    pub(super) fn of(engine: &Engine<'_>, models: &[&ProjectModel]) -> Vec<Self> {
        let project = engine.project;
        let names = models.iter().map(|model| &model.definition.name);
        let places: BTreeMap<_, _> = names.zip(0..).collect();
        // For any model, itself if it is chosen, and else the nearest chosen ones that it reads.
        let mut nearest = BTreeMap::<&TableName, BTreeSet<usize>>::new();
        let mut needs = vec![Self::default(); models.len()];
        for model in project.in_order() {
            let parents = project.parents(model);
            let mut above: BTreeSet<_> = parents
                .flat_map(|it| nearest[&it.definition.name].clone())
                .collect();
            if let Some(place) = places.get(&model.definition.name) {
                needs[*place].earlier.clone_from(&above);
                needs[*place].parents = std::mem::replace(&mut above, [*place].into());
            }
            nearest.insert(&model.definition.name, above);
        }

        // An audit or a source's `path` may read a model that the query does not name. The two then keep
        // their order, so that the result does not depend on which is faster.
        for (place, model) in models.iter().enumerate().filter(|_| models.len() > 1) {
            let mut read = audits::tables_read(project, model, &engine.session);
            read.extend(project.tables_read_by_path(model));
            let read = read.iter().filter_map(|name| project.model(name));
            let stored = read.flat_map(|it| project.stored_parents(it).into_iter().chain([it]));
            for other in stored.filter_map(|it| places.get(&it.definition.name)) {
                if *other != place {
                    needs[place.max(*other)].earlier.insert(place.min(*other));
                }
            }
        }
        needs
    }
}

/// Which models have run, and which may start.
struct Queue<'a> {
    needs: &'a [Needs],
    waiting: BTreeSet<usize>,
    reports: Vec<Option<ModelReport>>,
    /// Those that failed, or were skipped for that.
    stopped: BTreeSet<usize>,
    /// Those that ran out of their share of memory. They run again, alone.
    hungry: BTreeSet<usize>,
    progress: &'a (dyn Fn(Progress<'_>) + Sync),
    /// How many of the reports `progress` has been given.
    told: usize,
}

impl Queue<'_> {
    fn ready(&self) -> impl Iterator<Item = usize> {
        let is_done = |place: &usize| self.reports[*place].is_some();
        let waiting = self.waiting.iter().copied();
        waiting.filter(move |place| self.needs[*place].earlier.iter().all(is_done))
    }

    /// Takes a model's report. The reports are passed on in run order, so that what a run prints does not depend
    /// on timing.
    fn finish(&mut self, place: usize, report: ModelReport) {
        (self.progress)(Progress::Ended {
            model: &report.model,
        });
        if report.was_interrupted() {
            self.waiting.clear();
        }
        self.reports[place] = Some(report);
        while let Some(Some(next)) = self.reports.get(self.told) {
            (self.progress)(Progress::Finished(next));
            self.told += 1;
        }
    }

    /// A model that will not run, as one that it reads has failed.
    fn blocked(&self) -> Option<usize> {
        let mut ready = self.ready().take_while(|_| !self.stopped.is_empty());
        ready.find(|place| !self.needs[*place].parents.is_disjoint(&self.stopped))
    }

    /// The models to start now, with `slots` jobs and `free` bytes left.
    fn next(&self, slots: usize, free: usize, is_idle: bool) -> Vec<usize> {
        if let Some(hungry) = self.hungry.iter().find(|it| self.waiting.contains(it)) {
            return is_idle.then_some(*hungry).into_iter().collect();
        }
        let count = slots.min(free / LEAST_SHARE).max(is_idle.into());
        self.ready().take(count).collect()
    }
}

/// Does `work` on each of `models`, and gives their reports in that order. After an interruption, those that
/// have not started have none.
pub(super) fn side_by_side(
    engine: &Engine<'_>,
    models: &[&ProjectModel],
    needs: &[Needs],
    work: Work<'_>,
) -> Result<Vec<ModelReport>> {
    let mut queue = Queue {
        needs,
        waiting: (0..models.len()).collect(),
        reports: vec![None; models.len()],
        stopped: BTreeSet::new(),
        hungry: BTreeSet::new(),
        progress: engine.progress,
        told: 0,
    };
    let (to_workers, jobs) = mpsc::channel::<(usize, usize, Option<Arc<Cluster>>)>();
    let jobs = Mutex::new(jobs);
    let (from_workers, results) = mpsc::channel();
    let worker = || {
        let next = || jobs.lock().recv();
        while let Ok((place, share, cluster)) = next() {
            let own = engine.share(share, cluster);
            let report = attempt(own.as_ref(), models[place], work);
            let cluster = own.ok().and_then(|own| own.session.cluster);
            let _ = from_workers.send((place, share, cluster, report));
        }
    };

    std::thread::scope(|scope| {
        // The workers end when this is dropped.
        let to_workers = to_workers;
        let mut workers = 0;
        // A Spark session has one scratch folder, so each job has a session of its own.
        let mut idle = Vec::from_iter(engine.session.cluster.clone());
        let mut free = engine.memory;
        let mut running = 0;
        loop {
            while let Some(place) = queue.blocked() {
                queue.waiting.remove(&place);
                queue.stopped.insert(place);
                queue.finish(place, ModelReport::new(models[place], Status::Skipped));
            }
            let starting = queue.next(engine.options.job_count() - running, free, running == 0);
            let share = free / starting.len().max(1);
            for place in starting {
                queue.waiting.remove(&place);
                free -= share;
                running += 1;
                if workers < running {
                    engine::spawn(scope, worker)?;
                    workers += 1;
                }
                let _ = to_workers.send((place, share, idle.pop()));
            }

            let Some(Ok((place, share, cluster, report))) = (running > 0).then(|| results.recv())
            else {
                return Ok::<_, Error>(());
            };
            running -= 1;
            free += share;
            idle.extend(cluster);
            let is_hungry = report.error.as_ref().is_some_and(Error::is_out_of_memory);
            if is_hungry && share < engine.memory {
                tracing::info!(reason = "it needs all the memory", "restart");
                queue.hungry.insert(place);
                queue.waiting.insert(place);
                continue;
            }
            if report.status == Status::Failed {
                queue.stopped.insert(place);
            }
            queue.finish(place, report);
        }
    })?;
    // After an interruption, some follow a model that never started.
    for report in queue.reports[queue.told..].iter().flatten() {
        (engine.progress)(Progress::Finished(report));
    }
    Ok(queue.reports.into_iter().flatten().collect())
}

/// Does `work` on one model. A failure goes into the report, so that others can go on.
fn attempt(
    engine: Result<&Engine<'_>, &Error>,
    model: &ProjectModel,
    work: Work<'_>,
) -> ModelReport {
    let _span = model_span(model).entered();
    let started = Instant::now();
    let work = || work(engine.map_err(Error::clone)?, model.sound()?);
    let done = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(engine::panicked()));
    let mut report = done.unwrap_or_else(|error| ModelReport::failed(model, error));
    report.duration = started.elapsed();
    report
}
