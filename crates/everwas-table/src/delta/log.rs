//! The entries of the Delta log, for what a snapshot does not tell: who changed the table, and
//! when.

use deltalake_core::DeltaTable;
use deltalake_core::checkpoints::{cleanup_metadata, create_checkpoint};
use deltalake_core::kernel::{Add, Metadata, Protocol, Remove, Transaction};
use everwas_core::error::{Cause, Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::file_names::StateId;
use crate::parquet_io::Reader;
use crate::storage::{LOG_FOLDER, Store};

/// One line of an entry, as far as it matters here.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogLine {
    pub add: Option<Add>,
    pub remove: Option<Remove>,
    pub protocol: Option<Protocol>,
    pub meta_data: Option<Metadata>,
    txn: Option<Transaction>,
    commit_info: Option<Value>,
}

impl LogLine {
    pub(crate) fn adding(add: Add) -> Self {
        Self {
            add: Some(add),
            ..Self::default()
        }
    }

    pub(crate) fn state_id(&self) -> Option<StateId> {
        self.txn
            .as_ref()
            .filter(|txn| txn.app_id == StateId::APP_ID)
            .map(|txn| StateId(txn.version))
    }

    /// The `commitInfo` action, if this line is that of a `RESTORE`.
    pub(crate) fn restore_info(&self) -> Option<&Value> {
        self.commit_info
            .as_ref()
            .filter(|info| info["operation"] == "RESTORE")
    }

    pub(crate) fn changes_rows(&self) -> bool {
        self.add.as_ref().is_some_and(|add| add.data_change)
            || self.remove.as_ref().is_some_and(|gone| gone.data_change)
    }
}

pub(crate) fn entry_path(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// The version that a file of the log belongs to, and the rest of its name, such as `json`.
pub(crate) fn parse_name(file: &object_store::ObjectMeta) -> Option<(u64, &str)> {
    let (number, rest) = file.location.filename()?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

pub(crate) fn parse_entry(store: &Store, version: u64, bytes: &[u8]) -> Result<Vec<LogLine>> {
    let lines: Result<_, _> = serde_json::Deserializer::from_slice(bytes)
        .into_iter()
        .collect();
    lines.map_err(|error| store.unparsable(&entry_path(version), error))
}

/// The lines of a version's entry. `None` if it has been cleaned up, or is yet to be written.
pub(crate) fn read_entry(store: &Store, version: u64) -> Result<Option<Vec<LogLine>>> {
    let entry = store
        .runtime()
        .block_on(store.log().read_commit_entry(version));
    entry
        .map_err(|error| unreadable(store, error))?
        .map(|bytes| parse_entry(store, version, &bytes))
        .transpose()
}

/// The error for a log that the Delta libraries could not read. It blames the storage if a call to
/// that has failed, and otherwise the table.
pub(crate) fn unreadable(store: &Store, cause: impl Into<Cause>) -> Error {
    let doing = format!("read the Delta log of `{store}`");
    if let Some(outage) = store.location.outage(&doing) {
        return outage;
    }
    let cause = store.location.safe_cause(cause);
    Error::table(format!("cannot {doing}: {cause}"))
        .with_hint("if a file under `_delta_log` is missing or damaged, restore it from a backup")
        .with_source(cause)
}

/// Fails on an entry with no bytes, which Delta readers take for a commit that did nothing.
pub(crate) fn require_whole(store: &Store) -> Result<()> {
    let files = store.list(LOG_FOLDER)?;
    let checkpoint = files
        .iter()
        .filter_map(parse_name)
        .filter(|(_, rest)| rest.starts_with("checkpoint"))
        .map(|(version, _)| version)
        .max();
    for file in &files {
        // Entries up to the last checkpoint are never read.
        if let Some((version, "json")) = parse_name(file)
            && file.size == 0
            && Some(version) > checkpoint
        {
            return Err(store.damaged(&entry_path(version), "it is empty"));
        }
    }
    Ok(())
}

/// Names the file that keeps the log from being read, where one can be found. The Delta libraries
/// seldom do.
pub(crate) fn diagnose(store: &Store) -> Result<()> {
    let files = store.list(LOG_FOLDER)?;
    let mut names: Vec<_> = files
        .iter()
        .filter_map(|file| Some((parse_name(file)?, file)))
        .collect();
    names.sort_by_key(|(name, _)| *name);
    let checkpoint = names
        .iter()
        .rfind(|((_, rest), _)| rest.starts_with("checkpoint") && rest.ends_with(".parquet"));
    if let Some((_, file)) = checkpoint {
        Reader::open(store, file.location.as_ref(), file.size)?;
    }
    let first = checkpoint.map_or(0, |((version, _), _)| *version);
    for version in first..=names.last().map_or(0, |((version, _), _)| *version) {
        let path = entry_path(version);
        if parse_entry(store, version, &store.get(&path)?)?.is_empty() {
            return Err(store.damaged(&path, "it is empty"));
        }
    }
    Ok(())
}

/// Writes a checkpoint of `version`, and deletes the entries that Delta's retention lets go.
pub(crate) fn checkpoint(store: &Store, version: u64) -> Result<()> {
    let written = store.runtime().block_on(async {
        let mut table = DeltaTable::new(store.log().clone());
        table.load_version(version).await?;
        create_checkpoint(&table, None).await?;
        if table.snapshot()?.table_config().enable_expired_log_cleanup != Some(false) {
            cleanup_metadata(&table, None).await?;
        }
        Ok::<_, deltalake_core::DeltaTableError>(())
    });
    written.map_err(|error| {
        store
            .location
            .failed(format_args!("write a checkpoint of `{store}`"), error)
    })
}

/// Whether the entry of `version` is gone from a log that has a later one. `None` stands for a
/// table with no version yet.
pub(super) fn is_cleaned_up(store: &Store, version: Option<u64>) -> Result<bool> {
    if let Some(version) = version
        && store.size(&entry_path(version))?.is_some()
    {
        return Ok(false);
    }
    let next = version.map_or(0, |version| version + 1);
    let files = store.list(LOG_FOLDER)?;
    Ok(files
        .iter()
        .filter_map(parse_name)
        .any(|(version, _)| version >= next))
}
