//! A model's Delta table: reading it, drafting its next version, and committing that.
//!
//! Nothing here knows what the rows mean. `docs/format.md` describes what is stored.

mod commit;
mod draft;
mod durable;
mod encode;
mod file;
pub(crate) mod journal;
mod masks;
mod read;
mod sink;
mod state;
mod stats;
mod store;
mod sweep;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use deltalake_core::DeltaTableError;
use deltalake_core::kernel::{Action, EagerSnapshot};

pub(crate) use self::commit::Commit;
pub(crate) use self::draft::{Draft, Masks};
pub(crate) use self::file::{DataFile, Role};
pub(crate) use self::read::{Chunk, Reader, Select};
pub(crate) use self::sink::{FILE_ROWS, Lane, Sink, Written};
use self::state::StateId;
pub(crate) use self::state::{
    BatchRecord, Contents, FileRecord, Forgotten, ForgottenKey, JournalFile, Layout, Restore, SourceRecord, State,
};
pub(crate) use self::store::Store;
use crate::error::{Error, Result};
use crate::types;

const FORMAT_PROPERTY: &str = "everwas.format";
const FORMAT: u32 = 1;
const LOG_FOLDER: &str = "_delta_log";

/// One version of a table, or the nothing that comes before the first.
pub(crate) struct Table {
    pub store: Store,
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
    pub state: State,
    snapshot: Option<EagerSnapshot>,
    state_id: Option<StateId>,
}

impl Table {
    /// The newest version.
    pub(crate) fn load(store: Store) -> Result<Self> {
        // Delta's own test for a table treats a log that it cannot list as no table.
        let is_entry = |name: &str| name.starts_with(|c: char| c.is_ascii_digit());
        if !store.list(LOG_FOLDER)?.iter().any(|file| file.location.filename().is_some_and(is_entry)) {
            return Ok(Self::empty(store));
        }
        Self::load_version(store, None)
    }

    pub(crate) fn empty(store: Store) -> Self {
        let schema = Arc::new(Schema::empty());
        Self { store, schema, files: Vec::new(), state: State::default(), snapshot: None, state_id: None }
    }

    pub(crate) fn load_version(store: Store, version: Option<u64>) -> Result<Self> {
        let loaded = store.runtime().block_on(async {
            let snapshot = EagerSnapshot::try_new(store.log(), version).await?;
            let state_id = snapshot.transaction_version(store.log(), StateId::APP_ID).await?;
            Ok((snapshot, state_id.map(StateId)))
        });
        let (snapshot, state_id) = loaded.map_err(|error| unreadable_log(&store, &error))?;
        check_format(&store, &snapshot)?;
        let path = state_id.ok_or_else(|| store.damaged(LOG_FOLDER, "it has lost the `txn` action of everwas"))?.path();
        let state = serde_json::from_slice(&store.get(&path)?).map_err(|error| store.damaged(&path, error))?;

        let views = snapshot.try_log_data().map_err(|error| unreadable_log(&store, &error))?;
        let files = views.iter().map(|view| {
            #[expect(deprecated, reason = "a file must be added again, as it was, to give it a deletion vector")]
            let mut file = DataFile::new(view.add_action(), 0);
            file.rows = match view.num_records() {
                Some(rows) => rows as u64,
                None => file.open(&store)?.rows(),
            };
            Ok(file)
        });
        let files = files.collect::<Result<_>>()?;
        let field = |field: &Arc<Field>| {
            let data_type = types::stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            Field::new(field.name(), data_type, true)
        };
        let schema = Arc::new(Schema::new(snapshot.arrow_schema().fields().iter().map(field).collect::<Vec<_>>()));
        Ok(Self { store, schema, files, state, snapshot: Some(snapshot), state_id })
    }

    /// `None` before the first commit.
    pub(crate) fn version(&self) -> Option<u64> {
        self.snapshot.as_ref().map(EagerSnapshot::version)
    }

    pub(crate) fn next_version(&self) -> u64 {
        self.version().map_or(0, |version| version + 1)
    }

    /// Whether another program may have changed rows since everwas last committed. `OPTIMIZE` and `VACUUM` change none.
    pub(crate) fn has_foreign_changes(&self) -> Result<bool> {
        for version in self.state.version + 1..=self.version().unwrap_or(0) {
            let entry = self.store.runtime().block_on(self.store.log().read_commit_entry(version));
            let Some(entry) = entry.map_err(|error| unreadable_log(&self.store, &error))? else { return Ok(true) };
            let mut actions = entry.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
            if actions.any(|action| match action {
                Action::Add(add) => add.data_change,
                Action::Remove(remove) => remove.data_change,
                _ => false,
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn unreadable_log(store: &Store, error: &DeltaTableError) -> Error {
    Error::table(format!("cannot read the Delta log of `{store}`: {error}"))
        .with_hint("if a file under `_delta_log` is missing or damaged, restore it from a backup")
}

fn check_format(store: &Store, snapshot: &EagerSnapshot) -> Result<()> {
    let properties = snapshot.metadata().configuration();
    let Some(format) = properties.get(FORMAT_PROPERTY) else {
        return Err(Error::table(format!("`{store}` is a Delta table that everwas did not make"))
            .with_hint("move it away, or give the model another name"));
    };
    if !format.parse().is_ok_and(|format: u32| format <= FORMAT) {
        return Err(Error::table(format!(
            "`{store}` has format {format}, and this everwas knows formats up to {FORMAT}"
        ))
        .with_hint("upgrade everwas"));
    }
    let foreign = [
        ("partition columns", !snapshot.metadata().partition_columns().is_empty()),
        ("column mapping", properties.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none")),
        ("a check constraint", properties.keys().any(|key| key.starts_with("delta.constraints."))),
    ];
    match foreign.into_iter().find(|(_, is_set)| *is_set) {
        Some((feature, _)) => {
            Err(Error::table(format!("another program gave `{store}` {feature}, which everwas cannot write"))
                .with_hint("remove that from the table"))
        }
        None => Ok(()),
    }
}
