//! A model's Delta table: reading it, drafting its next version, and committing that.
//!
//! Nothing here knows what the rows mean. `docs/format.md` describes what is stored.

mod adopt;
mod commit;
mod deletion_vectors;
mod dictionary;
mod draft;
mod encode;
mod file;
pub mod journal;
pub mod listing;
mod log;
mod log_entry;
mod protocol;
mod read;
mod replay;
mod sink;
mod state;
mod stats;
pub mod storage;
mod store;
mod vacuum;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{Add, EagerSnapshot, Metadata, Protocol};
use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::types;
use rayon::prelude::*;

pub use self::commit::{Commit, CommitError, Committed};
pub use self::draft::{Deletions, Draft};
pub use self::file::{DataFile, Role};
pub use self::log_entry::{Counts, LogEntry, Operation};
pub use self::read::{Chunk, Reader, Select};
use self::replay::Replayed;
pub use self::sink::{FILE_ROWS, Sink, WritePartition, Written};
use self::state::StateId;
pub use self::state::{
    BatchRecord, Contents, FOLDER as OWN_FOLDER, FileRecord, Forgotten, ForgottenKey,
    FrozenSettings, JournalFile, Restore, SourceRecord, State,
};
use self::storage::LOG_FOLDER;
pub use self::store::Store;

const FORMAT_PROPERTY: &str = "everwas.format";
const FORMAT: u32 = 1;

/// One version of a table, or the nothing that comes before the first.
pub struct Table {
    pub store: Store,
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
    pub state: State,
    head: Option<Head>,
}

/// What the log says of a version, besides its files.
struct Head {
    version: u64,
    protocol: Protocol,
    metadata: Metadata,
    state_id: StateId,
    /// Where the kernel read the log, as it may hold features that forbid a commit.
    snapshot: Option<EagerSnapshot>,
}

impl Table {
    /// The newest version.
    pub fn load(store: Store) -> Result<Self> {
        if let Some(Replayed { version, protocol, metadata, state_id, adds }) = replay::newest(&store)?
            // A state that `forget` has deleted since is no damage.
            && let Ok(table) = Self::new(store.clone(), Head { version, protocol, metadata, state_id, snapshot: None }, adds)
        {
            return Ok(table);
        }
        if !store.location.has_log()? {
            vacuum::require_unused(&store)?;
            return Ok(Self::empty(store));
        }
        log::require_whole(&store)?;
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

    pub fn empty(store: Store) -> Self {
        let schema = Arc::new(Schema::empty());
        Self {
            store,
            schema,
            files: Vec::new(),
            state: State::default(),
            head: None,
        }
    }

    pub fn load_version(store: Store, version: Option<u64>) -> Result<Self> {
        let loaded = store.runtime().block_on(async {
            let snapshot = EagerSnapshot::try_new(store.log(), version).await?;
            let state_id = snapshot
                .transaction_version(store.log(), StateId::APP_ID)
                .await?;
            Ok::<_, deltalake_core::DeltaTableError>((snapshot, state_id.map(StateId)))
        });
        let (snapshot, state_id) = loaded.map_err(|error| log::unreadable(&store, &error))?;
        check_format(&store, snapshot.metadata())?;
        let state_id = state_id
            .ok_or_else(|| store.damaged(LOG_FOLDER, "it has lost the `txn` action of everwas"))?;
        let views = snapshot
            .try_log_data()
            .map_err(|error| log::unreadable(&store, &error))?;
        #[expect(
            deprecated,
            reason = "a file must be added again, as it was, to give it a deletion vector"
        )]
        let adds = views.iter().map(|view| view.add_action()).collect();
        let version = snapshot.version();
        let protocol = snapshot.protocol().clone();
        let metadata = snapshot.metadata().clone();
        Self::new(
            store,
            Head {
                version,
                protocol,
                metadata,
                state_id,
                snapshot: Some(snapshot),
            },
            adds,
        )
    }

    fn new(store: Store, head: Head, adds: Vec<Add>) -> Result<Self> {
        check_format(&store, &head.metadata)?;
        let file = |add: Add| {
            let rows = add.stats.as_deref().and_then(stats::rows);
            let mut file = DataFile::new(add, 0);
            file.rows = rows.map_or_else(|| file.open(&store).map(|file| file.rows()), Ok)?;
            Ok(file)
        };
        let (state, files) = rayon::join(
            || read_state(&store, head.state_id),
            || adds.into_iter().map(file).collect::<Result<_>>(),
        );
        let columns = head
            .metadata
            .parse_schema()
            .map_err(|error| store.damaged(LOG_FOLDER, error))?;
        let columns: Schema = (&columns)
            .try_into_arrow()
            .map_err(|error| store.damaged(LOG_FOLDER, error))?;
        let field = |field: &Arc<Field>| {
            let data_type =
                types::stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            Field::new(field.name(), data_type, true)
        };
        let schema = Arc::new(Schema::new(
            columns.fields().iter().map(field).collect::<Vec<_>>(),
        ));
        Ok(Self {
            schema,
            state: state?,
            files: files?,
            head: Some(head),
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
            .is_some_and(|head| head.snapshot.is_some())
    }

    /// `None` before the first commit.
    pub fn version(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.version)
    }

    pub fn next_version(&self) -> u64 {
        self.version().map_or(0, |version| version + 1)
    }

    /// Reads every file that this version needs, and returns an error for each that is missing or
    /// damaged. Without `decodes`, only the footers are read.
    pub fn damaged_files(&self, decodes: bool) -> Result<Vec<Error>> {
        let store = &self.store;
        let read = |path: &str, file: Reader<'_>, schema: &SchemaRef, rows: u64| {
            if file.rows() != rows {
                return Err(store.damaged(
                    path,
                    format_args!("it has {} rows, and should have {rows}", file.rows()),
                ));
            }
            if decodes {
                file.read(schema, Select::All, |_| Ok(()))
            } else {
                Ok(())
            }
        };
        let data = self.files.par_iter().map(|file| {
            file.deletion_vector(store)?;
            read(file.path(), file.open(store)?, &self.schema, file.rows)
        });
        let entries = journal::schema(&self.schema);
        let journal = self.state.contents.journal.par_iter();
        let journal = journal.map(|file| read(&file.path, file.open(store)?, &entries, file.rows));
        let errors = data.chain(journal).filter_map(Result::err);
        errors
            .map(|error| {
                if error.kind() == ErrorKind::Table {
                    Ok(error)
                } else {
                    Err(error)
                }
            })
            .collect()
    }
}

fn read_state(store: &Store, id: StateId) -> Result<State> {
    serde_json::from_slice(&store.get(&id.path())?)
        .map_err(|error| store.damaged(&id.path(), error))
}

fn check_format(store: &Store, metadata: &Metadata) -> Result<()> {
    let properties = metadata.configuration();
    let Some(format) = properties.get(FORMAT_PROPERTY) else {
        return Err(Error::table(format!(
            "`{store}` is a Delta table that everwas did not make"
        ))
        .with_hint("move it away, or give the model another name"));
    };
    if !format.parse().is_ok_and(|format: u32| format <= FORMAT) {
        return Err(Error::table(format!(
            "`{store}` has format {format}, and this everwas knows formats up to {FORMAT}"
        ))
        .with_hint("upgrade everwas"));
    }
    let foreign = [
        (
            "partition columns",
            !metadata.partition_columns().is_empty(),
        ),
        (
            "column mapping",
            properties
                .get("delta.columnMapping.mode")
                .is_some_and(|mode| mode != "none"),
        ),
        (
            "a check constraint",
            properties
                .keys()
                .any(|key| key.starts_with("delta.constraints.")),
        ),
    ];
    match foreign.into_iter().find(|(_, is_set)| *is_set) {
        Some((feature, _)) => Err(Error::table(format!(
            "another program gave `{store}` {feature}, which everwas cannot write"
        ))
        .with_hint("remove that from the table")),
        None => Ok(()),
    }
}
