//! The engine: it turns a query's rows into a draft of the table's next version.
//!
//! [`run`] holds the order of the steps. `docs/architecture.md` says how they fit together. The
//! steps that touch rows have a twin in [`spark`].

use std::sync::Arc;

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_rules::model::Kind;
use everwas_rules::time::Time;
use everwas_source::morsel::STACK_BYTES;
use everwas_spark::Cluster;
use everwas_sql::{Catalog, Session};
use everwas_table::{Commit, Draft, Store, Table};

use crate::backend::spark::Spark;
use crate::options::RunOptions;
use crate::project::{ByteSize, Project, ProjectModel};
use crate::report::{LogEntry, ModelReport, Operation, Progress};
use crate::schema::bound::BoundModel;
use crate::schema::frozen;

/// How often a writer that lost a race starts again from the winner's version.
const RACE_RETRIES: usize = 4;

/// What all the models of one command share.
pub(crate) struct Engine<'a> {
    pub session: Session,
    pub now: Time,
    pub project: &'a Project,
    pub options: &'a RunOptions,
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
    pub memory: usize,
}

/// Starts an engine and does `work` with it, on a thread of its own so that the caller may be
/// inside an async runtime.
pub(crate) fn with<T: Send>(
    project: &Project,
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    start(project, options, progress, |cluster| cluster, work)
}

/// The same with an engine that only notes what it would send to Spark. It needs no server.
pub(crate) fn scripted<T: Send>(
    project: &Project,
    options: &RunOptions,
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    start(
        project,
        options,
        &|_| {},
        |cluster| Some(Cluster::scripted(cluster)),
        work,
    )
}

fn start<T: Send>(
    project: &Project,
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    choose: fn(Option<Cluster>) -> Option<Cluster>,
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    let no_threads = |error| Error::storage("start a thread", error);
    let start = || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .enable_all()
            .thread_stack_size(STACK_BYTES)
            .build()
            .map_err(no_threads)?;
        let now = options
            .execution_time
            .unwrap_or_else(|| Time::from_micros(chrono::Utc::now().timestamp_micros()));
        let limit = options
            .memory_limit
            .or(project.settings().memory_limit)
            .map_or_else(default_memory, ByteSize::bytes);
        let memory = usize::try_from(limit).unwrap_or(usize::MAX);
        let mut session = project.session(runtime.handle(), now, memory / 2)?;
        session.stop = options.stop.clone();
        let connect = |server| Cluster::connect(server, runtime.handle(), options.stop.clone());
        session.cluster = choose(project.server()?.map(connect).transpose()?).map(Arc::new);
        work(&Engine {
            session,
            now,
            project,
            options,
            progress,
            memory,
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, start)
            .map_err(no_threads)?;
        thread
            .join()
            .unwrap_or_else(|_| Err(Error::internal("the engine stopped unexpectedly")))
    })
}

/// Half of the machine's memory, or of the container's if that is less.
fn default_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limits = [
        Some(system.total_memory()),
        system.cgroup_limits().map(|limits| limits.total_memory),
    ];
    limits
        .into_iter()
        .flatten()
        .filter(|bytes| *bytes > 0)
        .min()
        .unwrap_or(4 << 30)
        / 2
}

impl Engine<'_> {
    pub(crate) fn store(&self, model: &ProjectModel) -> Result<Store> {
        self.options.stop.check()?;
        let place = self
            .session
            .storage
            .open(&self.project.table_url(&model.definition.name))?;
        Ok(Store::new(place, self.options.stop.clone()))
    }

    /// What does the steps that touch rows, unless this machine does.
    pub(crate) fn spark<'s>(&'s self, bound: &'s BoundModel) -> Option<Spark<'s>> {
        self.session
            .cluster
            .as_ref()
            .map(|cluster| Spark { cluster, bound })
    }

    pub(crate) fn table(&self, model: &ProjectModel) -> Result<Table> {
        Table::load(self.store(model)?)
    }

    pub(crate) fn has_table(&self, model: &ProjectModel) -> Result<bool> {
        Ok(!matches!(model.definition.kind, Kind::View) && self.table(model)?.version().is_some())
    }

    /// The table of a model that must have run before.
    pub(crate) fn stored_table(&self, model: &ProjectModel) -> Result<Table> {
        let name = &model.definition.name;
        if matches!(model.definition.kind, Kind::View) {
            return Err(Error::project(format!(
                "`{name}` is of the kind {}, so it has no table",
                model.definition.kind_name
            ))
            .with_hint("name a model that it reads"));
        }
        let table = self.table(model)?;
        if table.version().is_none() {
            return Err(Error::project(format!("`{name}` has no table yet"))
                .with_hint("run `everwas run` first"));
        }
        Ok(table)
    }

    /// The same, if the model still describes its key and its validity columns.
    pub(crate) fn described_table(&self, model: &ProjectModel) -> Result<Table> {
        let table = self.stored_table(model)?;
        frozen::check(&model.definition, &table)?;
        Ok(table)
    }

    /// Does `work` on the newest version of a model's table, and again on a newer one if another
    /// writer gets in first.
    pub(crate) fn on_newest<T>(
        &self,
        model: &ProjectModel,
        work: impl Fn(&Table) -> Result<T>,
    ) -> Result<T> {
        let mut retries = 0;
        loop {
            let table = self.table(model)?;
            let _scratch = self
                .session
                .cluster
                .as_ref()
                .map(|cluster| cluster.work_in(&table.store.location));
            let has_lost = |error: &Error| {
                // The winner may have been `forget`, which deletes files that the loser is reading
                // or writing.
                error.kind() == ErrorKind::Conflict
                    || (matches!(error.kind(), ErrorKind::Table | ErrorKind::Storage)
                        && table.is_outdated().unwrap_or(false))
            };
            match work(&table) {
                Err(error)
                    if retries < RACE_RETRIES && !error.may_have_landed() && has_lost(&error) =>
                {
                    retries += 1
                }
                done => return done,
            }
        }
    }

    /// Whether this model's table masks rows, rather than rewriting their files.
    pub(crate) fn uses_deletion_vectors(&self, model: &ProjectModel) -> bool {
        self.project.settings().deletion_vectors && model.definition.kind.key().is_some()
    }

    /// Commits a draft, with an entry in the log that says what `report` says.
    pub(crate) fn commit(
        &self,
        model: &ProjectModel,
        mut draft: Draft<'_>,
        entry: LogNote,
        report: &mut ModelReport,
    ) -> Result<()> {
        let table = draft.base;
        if let Some(operation) = entry.operation {
            let mut logged = LogEntry::new(
                draft.run_number(),
                operation,
                self.now,
                table.next_version(),
            );
            logged.counts = report.counts;
            logged.batches = report.batches.len() as u64;
            logged.first_batch = report.batches.first().map(|batch| batch.time);
            logged.last_batch = report.batches.last().map(|batch| batch.time);
            logged.sources = entry.sources;
            draft.state.log.push(logged);
        }
        let operation = entry
            .operation
            .map_or_else(|| "note".to_owned(), |operation| operation.to_string());
        let commit = Commit {
            operation: &operation,
            deletion_vectors: self.uses_deletion_vectors(model),
            changes_rows: true,
            accepts_foreign: entry.operation != Some(Operation::Forget),
        };
        let committed = draft.commit(commit)?;
        report.version = Some(committed.version);
        report.warnings.extend(committed.warning);
        Ok(())
    }
}

/// What the log says of a commit, besides its counts.
#[derive(Default)]
pub(crate) struct LogNote {
    /// `None` for a commit that only notes what was seen of the source. It gets no entry.
    pub operation: Option<Operation>,
    pub sources: Vec<String>,
}

impl From<Operation> for LogNote {
    fn from(operation: Operation) -> Self {
        Self {
            operation: Some(operation),
            sources: Vec::new(),
        }
    }
}
