//! What every command works with: a session, a back end, and the models' tables.

use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_rules::intervals::Interval;
use everwas_rules::names::TableName;
use everwas_rules::table_properties::DELETION_VECTORS;
use everwas_rules::time::Time;
use everwas_source::Source;
use everwas_source::morsel::STACK_BYTES;
use everwas_spark::Cluster;
use everwas_sql::{Catalog, Session};
use everwas_table::{Commit, CommitError, Deletions, Draft, Store, Table, extends};
use tokio::runtime::Handle;
use tracing::info_span;

use crate::attempt::budget::Budget;
use crate::backend::Backend;
use crate::backend::differences::{Output, RowDiff};
use crate::backend::local::LocalBackend;
use crate::backend::spark::SparkBackend;
use crate::options::RunOptions;
use crate::project::{ByteSize, Project, ProjectModel};
use crate::report::{LogEntry, ModelReport, Operation, Progress};
use crate::schema::{earlier_keys, frozen, renamed};

/// How often a writer that lost a race starts again from the winner's version.
const RACE_RETRIES: usize = 4;

/// What all the models of one command share.
pub(crate) struct Engine<'a> {
    pub project: &'a Project,
    pub options: &'a RunOptions,
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
    /// Plans and runs queries.
    pub session: Session,
    /// Does the other steps that touch rows.
    pub backend: Box<dyn Backend>,
    /// The execution time. It is read once, so that all rows of a command share one instant.
    pub now: Time,
    /// The real time when the command started.
    pub clock: Time,
    /// The memory limit, in bytes.
    pub memory: usize,
    pub budget: Budget,
    runtime: Handle,
}

/// Whether statements for Spark are run or only noted.
#[derive(Clone, Copy)]
enum Mode {
    Run,
    Script,
}

/// Starts an engine and does `work` with it.
pub(crate) fn with<T: Send>(
    project: &Project,
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    start(project, options, progress, Mode::Run, work)
}

/// Does `work` with an engine that only notes what it would send to Spark. It needs no server.
pub(crate) fn scripted<T: Send>(
    project: &Project,
    options: &RunOptions,
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    start(project, options, &|_| {}, Mode::Script, work)
}

/// The engine gets a thread of its own, so that the caller may be inside an async runtime.
fn start<T: Send>(
    project: &Project,
    options: &RunOptions,
    progress: &(dyn Fn(Progress<'_>) + Sync),
    mode: Mode,
    work: impl FnOnce(&Engine<'_>) -> Result<T> + Send,
) -> Result<T> {
    let on_thread = || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(STACK_BYTES)
            .build()
            .map_err(no_thread)?;
        let engine = info_span!("start")
            .in_scope(|| Engine::new(project, options, progress, mode, runtime.handle()))?;
        work(&engine)
    };
    std::thread::scope(|scope| {
        spawn(scope, on_thread)?
            .join()
            .unwrap_or_else(|_| Err(panicked()))
    })
}

/// Starts a thread that can plan queries, and that traces as this one does.
pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let caller = tracing::Span::current();
    let traced =
        move || tracing::dispatcher::with_default(&subscriber, move || caller.in_scope(work));
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
    builder.spawn_scoped(scope, traced).map_err(no_thread)
}

fn no_thread(error: std::io::Error) -> Error {
    Error::storage("start a thread", error)
}

pub(crate) fn panicked() -> Error {
    Error::internal("the engine stopped unexpectedly")
}

/// A new session on the project's Spark server. `None` on the embedded engine.
fn connect(project: &Project, options: &RunOptions, runtime: &Handle) -> Result<Option<Cluster>> {
    let connect = |server| Cluster::connect(server, runtime, options.stop.clone());
    project.server()?.map(connect).transpose()
}

fn backend(project: &Project, session: &Session, budget: Budget) -> Box<dyn Backend> {
    match session.cluster.clone() {
        Some(cluster) => Box::new(SparkBackend {
            cluster,
            catalog: project.settings().catalog.clone(),
        }),
        None => Box::new(LocalBackend { budget }),
    }
}

/// Half of the machine's memory, or of the container's if that is less.
fn default_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let machine = system.total_memory();
    // The system did not say, and asking for the container's limit would then panic.
    if machine == 0 {
        return 2 << 30;
    }
    match system.cgroup_limits() {
        Some(container) if container.total_memory > 0 => machine.min(container.total_memory) / 2,
        Some(_) | None => machine / 2,
    }
}

impl<'a> Engine<'a> {
    fn new(
        project: &'a Project,
        options: &'a RunOptions,
        progress: &'a (dyn Fn(Progress<'_>) + Sync),
        mode: Mode,
        runtime: &Handle,
    ) -> Result<Self> {
        let clock = Time::from_micros(chrono::Utc::now().timestamp_micros());
        let now = options.execution_time.unwrap_or(clock);
        let limit = options.memory_limit.or(project.settings().memory_limit);
        let limit = limit.map_or_else(default_memory, ByteSize::bytes);
        let memory = usize::try_from(limit).unwrap_or(usize::MAX);
        let budget = Budget::new(memory);
        let mut session = project.session(runtime, now, memory / 2, &options.stop)?;
        let connected = connect(project, options, runtime)?;
        session.cluster = match mode {
            Mode::Run => connected.map(Arc::new),
            Mode::Script => Some(Arc::new(Cluster::scripted(connected))),
        };
        Ok(Self {
            project,
            options,
            progress,
            backend: backend(project, &session, budget),
            session,
            now,
            clock,
            memory,
            budget,
            runtime: runtime.clone(),
        })
    }

    /// An engine for one of the models that run side by side, with so much of the memory. It takes the Spark
    /// session of a model that is done, if there is one that is `idle`.
    pub(crate) fn share(&self, memory: usize, idle: Option<Arc<Cluster>>) -> Result<Self> {
        let mut session = self.session.clone();
        if memory != self.memory {
            session.set_memory_limit(memory / 2)?;
        }
        session.cluster = match idle {
            Some(cluster) => Some(cluster),
            None => connect(self.project, self.options, &self.runtime)?.map(Arc::new),
        };
        let budget = Budget::new(memory);
        Ok(Self {
            backend: backend(self.project, &session, budget),
            session,
            memory,
            budget,
            runtime: self.runtime.clone(),
            ..*self
        })
    }

    /// A session whose date macros give this range of time.
    pub(crate) fn session_for(&self, interval: Option<Interval>) -> Session {
        let mut session = self.session.clone();
        session.times.interval = interval;
        session
    }

    /// A session in which `name` has the rows of a draft.
    pub(crate) fn session_on(&self, name: &TableName, draft: &Draft<'_>) -> Result<Session> {
        let files: Vec<_> = draft.files.iter().collect();
        let source = Source::of_draft(name.to_string(), draft.store(), &draft.schema, &files)?;
        let mut session = self.session.clone();
        session.given.insert(name.clone(), Arc::new(source));
        Ok(session)
    }

    /// The files of a model's table.
    pub(crate) fn store(&self, model: &ProjectModel) -> Result<Store> {
        self.options.stop.check()?;
        let url = self.project.table_url(&model.definition.name);
        let location = self.session.storage.open(&url)?;
        Ok(Store::new(location, self.options.stop.clone()))
    }

    /// The newest version of a model's table. It is empty if the model has never run.
    pub(crate) fn table(&self, model: &ProjectModel) -> Result<Table> {
        info_span!("load_table").in_scope(|| Table::load(self.store(model)?))
    }

    pub(crate) fn has_table(&self, model: &ProjectModel) -> Result<bool> {
        Ok(model.definition.kind.has_table() && self.table(model)?.version().is_some())
    }

    /// The table of a model that must have run before.
    pub(crate) fn stored_table(&self, model: &ProjectModel) -> Result<Table> {
        let name = &model.definition.name;
        if !model.definition.kind.has_table() {
            let kind = model.definition.kind_name;
            return Err(Error::project(format!(
                "`{name}` is of the kind {kind}, so it has no table"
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

    /// The table of a model that must have run before, and must still describe its key and its
    /// validity columns.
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
        work: impl Fn(&Table) -> Result<T, CommitError>,
    ) -> Result<T> {
        let mut retries = 0;
        loop {
            let table = self.table(model)?;
            let _scratch = self.backend.work_in(&table.store.location);
            match work(&table) {
                Ok(done) => return Ok(done),
                Err(error) if retries < RACE_RETRIES && has_lost_race(&error, &table) => {
                    tracing::info!(reason = "another writer committed first", "restart");
                    retries += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Whether this model's table deletes rows with deletion vectors, rather than by rewriting
    /// their files.
    pub(crate) fn uses_deletion_vectors(&self, model: &ProjectModel, table: &Table) -> bool {
        let own = model.definition.properties.flag(DELETION_VECTORS);
        let is_allowed =
            || self.project.settings().deletion_vectors && table.allows_deletion_vectors();
        model.definition.kind.key().is_some() && own.unwrap_or_else(is_allowed)
    }

    /// Lists the rows that a draft changes, if its table has a change data feed.
    ///
    /// A reader needs no list where rows are only added. Across a change of types or names, all rows
    /// count as deleted and inserted.
    fn list_changes(&self, model: &ProjectModel, draft: &mut Draft<'_>) -> Result<()> {
        if !draft.has_change_feed() || !extends(&draft.schema, &draft.base.schema) {
            return Ok(());
        }
        let sides = draft.changed_rows()?;
        if sides[0].is_empty() {
            return Ok(());
        }
        let _span = info_span!("change_feed").entered();
        let known = &draft.state.known;
        let diff = RowDiff::new(&model.definition, known, &draft.schema, Output::ChangeFeed)?;
        let (_, written) = self.backend.differences(&diff, &sides, draft)?;
        draft.list_changes();
        draft.apply(Deletions::default(), written)
    }

    /// Commits a draft, with an entry in the table's log that says what `report` says.
    pub(crate) fn commit(
        &self,
        model: &ProjectModel,
        mut draft: Draft<'_>,
        note: LogNote,
        report: &mut ModelReport,
    ) -> Result<(), CommitError> {
        let _span = info_span!("commit").entered();
        if note.operation == Some(Operation::Forget) {
            // A list of the deleted rows would hold the key.
            draft.list_changes();
        } else {
            self.list_changes(model, &mut draft)?;
        }
        if let Some(operation) = note.operation {
            let mut entry = LogEntry::new(
                draft.run_number(),
                operation,
                self.now,
                draft.base.next_version(),
            );
            entry.counts = report.counts;
            entry.batches = report.batches.len() as u64;
            entry.first_batch = report.batches.first().map(|batch| batch.time);
            entry.last_batch = report.batches.last().map(|batch| batch.time);
            entry.sources = note.sources;
            draft.state.log.push(entry);
            if !matches!(operation, Operation::Undo | Operation::Redo) {
                draft.state.redo = None;
            }
        }
        if let Some(forgotten) = &mut draft.state.forgotten {
            let renames = &draft.state.contents.renamed_columns;
            let before = renamed::schema(&draft.base.schema, renames);
            forgotten.earlier_types = earlier_keys::types_after(forgotten, &before, &draft.schema);
        }
        let operation = match note.operation {
            Some(operation) => operation.to_string(),
            None => "note".to_owned(),
        };
        // They are declared before the first is written, so that the protocol never changes.
        let deletion_vectors = self
            .uses_deletion_vectors(model, draft.base)
            .then_some(true);
        let committed = draft.commit(Commit {
            operation: &operation,
            deletion_vectors,
            changes_rows: true,
            // A history's revision must tell its readers of them.
            accepts_foreign: match note.operation {
                Some(operation) => operation != Operation::Forget,
                None => model.definition.kind.history().is_none(),
            },
            // A repair leaves the old files, as the next one may want them.
            vacuums: matches!(note.operation, None | Some(Operation::Run)),
        })?;
        report.version = Some(committed.version);
        report.warn(committed.warning);
        Ok(())
    }
}

/// Whether work on `table` failed only because another writer has committed since it was loaded.
pub(crate) fn has_lost_race(error: &CommitError, table: &Table) -> bool {
    match error {
        CommitError::Conflict(_) => true,
        CommitError::InDoubt(_) => false,
        // The winner may have been `forget` or `compact`, which delete files that the loser is
        // reading or writing.
        CommitError::Failed(error) => {
            matches!(error.kind(), ErrorKind::Table | ErrorKind::Storage)
                && table.is_outdated().unwrap_or(false)
        }
    }
}

/// What the table's log says of a commit, besides its counts.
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
