//! A table as everwas sees it: one version's files and state, and the draft of the next.

pub(crate) mod adopt;
pub mod change_feed;
pub(crate) mod commit;
pub(crate) mod draft;
pub(crate) mod files;
pub mod journal;
pub(crate) mod known;
pub mod lines;
pub(crate) mod log_entry;
mod not_null;
mod other_writers;
mod patch;
pub(crate) mod records;
mod retention;
pub(crate) mod revisions;
pub mod seen;
pub(crate) mod sink;
mod staging;
pub(crate) mod state;
mod state_files;
mod verify;

use std::collections::BTreeMap;

use arrow::datatypes::{Schema, SchemaRef};
use deltalake_core::kernel::{Add, Metadata};
use everwas_core::error::{Cause, ErrorKind, Result};

use self::files::DataFile;
use self::state::State;
use self::state_files::Chain;
use crate::delta::head::{Head, check_format, check_newest_format, read_by_kernel};
use crate::delta::{columns, log, properties, replay, stats, vacuum};
use crate::file_names::StateId;
use crate::storage::{LOG_FOLDER, Store};

/// One version of a table. Before the first commit it is empty, and has no version.
pub struct Table {
    /// Where its files are.
    pub store: Store,
    /// Its columns, in their stored types.
    pub schema: SchemaRef,
    /// The data files of this version.
    pub files: Vec<DataFile>,
    /// What everwas remembers besides the rows.
    pub state: State,
    head: Option<Head>,
    /// How the state is stored. `None` in format 1.
    chain: Option<Chain>,
}

impl Table {
    /// Reads the newest version. A folder with no log gives an empty table.
    pub fn load(store: Store) -> Result<Self> {
        if let Some(replayed) = replay::newest(&store)? {
            let head = Head {
                version: replayed.version,
                protocol: replayed.protocol,
                metadata: replayed.metadata,
                state_id: replayed.state_id,
                was_read_by_kernel: false,
            };
            // A state that `forget` has deleted since is no damage, so a failure only leaves the
            // log to the kernel.
            if let Ok(table) = Self::new(store.clone(), head, replayed.adds) {
                return Ok(table);
            }
        }
        if !store.location.has_log()? {
            vacuum::require_unused(&store)?;
            return Ok(Self::empty(store));
        }
        if let Err(damage) = log::require_whole(&store) {
            // What looks like damage may be a newer format.
            check_newest_format(&store)?;
            return Err(damage);
        }
        match Self::load_version(store.clone(), None) {
            // Another writer's commit or `forget` can come between listing the log and reading what
            // was listed.
            Err(error) if error.kind() == ErrorKind::Table => {
                Self::load_version(store.clone(), None)
                    .map_err(|error| log::diagnose(&store).err().unwrap_or(error))
            }
            loaded => loaded,
        }
    }

    /// A table that has no commit yet.
    pub fn empty(store: Store) -> Self {
        let schema = Schema::empty().into();
        Self {
            store,
            schema,
            files: Vec::new(),
            state: State::default(),
            head: None,
            chain: None,
        }
    }

    /// Has Delta's kernel read one version. `None` is the newest.
    pub fn load_version(store: Store, version: Option<u64>) -> Result<Self> {
        let (head, adds) = read_by_kernel(&store, version)?;
        Self::new(store, head, adds)
    }

    fn new(store: Store, head: Head, adds: Vec<Add>) -> Result<Self> {
        check_format(&store, &head.metadata)?;
        let (state, chain) = state_files::read(&store, head.state_id)?;
        if let Some(chain) = &chain {
            verify::require_listing(&store, &head, &adds, chain.listing)?;
        }
        let files = adds.into_iter().map(|add| data_file(&store, add));
        Ok(Self {
            schema: stored_schema(&store, &head.metadata)?,
            state,
            files: files.collect::<Result<_>>()?,
            head: Some(head),
            chain,
            store,
        })
    }

    fn state_id(&self) -> Option<StateId> {
        self.head.as_ref().map(|head| head.state_id)
    }

    /// Whether Delta's kernel read the log, as it does when the log holds more than everwas writes.
    pub fn was_read_by_kernel(&self) -> bool {
        self.head
            .as_ref()
            .is_some_and(|head| head.was_read_by_kernel)
    }

    /// Whether the table's properties let new deletion vectors be written.
    pub fn allows_deletion_vectors(&self) -> bool {
        self.head.as_ref().is_none_or(Head::allows_vectors)
    }

    /// Whether a reader of the table must know deletion vectors.
    pub fn declares_deletion_vectors(&self) -> bool {
        self.head.as_ref().is_some_and(Head::declares_vectors)
    }

    fn flag(&self, name: &str) -> bool {
        (self.head.as_ref())
            .is_some_and(|head| properties::flag(&head.metadata, name) == Some(true))
    }

    /// Whether it has these properties, and none that its model has set besides.
    pub fn has_properties(&self, wanted: &BTreeMap<String, String>) -> bool {
        let has = |(name, value): (&String, &String)| {
            let head = self.head.as_ref();
            head.and_then(|head| head.metadata.configuration().get(name)) == Some(value)
        };
        self.state.properties == *wanted && wanted.iter().all(has)
    }

    /// What tells it from an earlier table in the same folder. Empty before the first commit.
    pub fn id(&self) -> &str {
        self.head.as_ref().map_or("", |head| head.metadata.id())
    }

    /// Its Delta version, or `None` before the first commit.
    pub fn version(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.version)
    }

    /// The Delta version that the next commit makes.
    pub fn next_version(&self) -> u64 {
        self.version().map_or(0, |version| version + 1)
    }
}

/// The data file that `add` names. If the log does not count its rows, its footer is read.
fn data_file(store: &Store, add: Add) -> Result<DataFile> {
    let logged_rows = add.stats.as_deref().and_then(stats::rows);
    let mut file = DataFile::new(add, 0);
    file.rows = match logged_rows {
        Some(rows) => rows,
        None => file.open(store)?.rows(),
    };
    Ok(file)
}

/// The table's columns in their stored types, all nullable.
fn stored_schema(store: &Store, metadata: &Metadata) -> Result<SchemaRef> {
    let unparsable = |error: Cause| store.unparsable(LOG_FOLDER, error);
    let declared = metadata
        .parse_schema()
        .map_err(|it| unparsable(it.into()))?;
    columns::stored(&declared).map_err(|error| unparsable(error.into()))
}
