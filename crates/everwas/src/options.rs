//! What a caller can ask of a run.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use everwas_core::stop::Stop;
use everwas_rules::time::Time;

use crate::project::{ByteSize, Project};

/// The options of a run. Start from [`RunOptions::default`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub struct RunOptions {
    pub(crate) models: Vec<String>,
    pub(crate) execution_time: Option<Time>,
    pub(crate) force: bool,
    pub(crate) memory_limit: Option<ByteSize>,
    pub(crate) allow_missing: bool,
    pub(crate) accept_stale: bool,
    pub(crate) verify: bool,
    jobs: Option<NonZeroUsize>,
    pub(crate) stop: Stop,
}

impl RunOptions {
    /// Runs only these models, rather than all. `a.*` is all of a schema, `+a.b` a model with what it reads,
    /// and `a.b+` one with what reads it.
    pub fn models(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.models = names.into_iter().map(Into::into).collect();
        self
    }

    /// Takes this time for now, rather than the clock's.
    pub fn execution_time(mut self, time: Time) -> Self {
        self.execution_time = Some(time);
        self
    }

    /// Lets the batches through that a guard would refuse.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Spills to disk beyond about this much memory.
    pub fn memory_limit(mut self, limit: ByteSize) -> Self {
        self.memory_limit = Some(limit);
        self
    }

    /// Lets [`Project::restate`] go on without the batches that the source
    /// has lost.
    pub fn allow_missing(mut self, allow_missing: bool) -> Self {
        self.allow_missing = allow_missing;
        self
    }

    /// Has the models that are stale keep their rows as they are, and stop saying so.
    pub fn accept_stale(mut self, accept_stale: bool) -> Self {
        self.accept_stale = accept_stale;
        self
    }

    /// Runs up to so many models side by side, rather than two for each core and at most 32. They share the memory limit.
    pub fn jobs(mut self, jobs: NonZeroUsize) -> Self {
        self.jobs = Some(jobs);
        self
    }

    pub(crate) fn job_count(&self) -> usize {
        // A small model spends a third of its time waiting for the disk. The cap leaves most of the 100
        // connections that a Postgres has by default.
        let by_default = (2 * everwas_source::morsel::cores()).min(32);
        self.jobs.map_or(by_default, NonZeroUsize::get)
    }

    /// Has [`Project::publish`] read the database's rows and compare them, which mends what other programs
    /// have changed there.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// The options of a call that takes none.
    pub(crate) fn of(project: &Project) -> Self {
        Self {
            stop: project.stop.clone(),
            ..Self::default()
        }
    }

    /// Stops soon after another thread, or a signal handler, sets `flag`.
    ///
    /// Each model at work then fails with [`Interrupted`](crate::ErrorKind::Interrupted) and deletes
    /// what it wrote, unless its commit is already under way. No further model starts.
    pub fn stop_flag(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = Stop::new(flag);
        self
    }
}
