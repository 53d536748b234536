//! The entries of the Delta log, for what a snapshot does not tell: who changed the table, and
//! when.

use deltalake_core::kernel::{Add, Metadata, Protocol, Remove, Transaction};
use everwas_core::error::{Cause, Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::checksum::Seal;
use crate::file_names::StateId;
use crate::parquet_io::Reader;
use crate::storage::{LOG_FOLDER, RESTORE_LOG, Store};

/// The checksum of an entry of ours is the first field of its `commitInfo`.
pub(super) const SEAL: Seal = Seal {
    opening: r#"{"commitInfo":{"#,
    field: "everwasCrc32",
};
/// Another field there. It says that the entry had a checksum, should damage have hidden that.
pub(super) const FORMAT_FIELD: &str = "everwasFormat";

/// One line of an entry, as far as it matters here.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogLine {
    pub add: Option<Add>,
    pub remove: Option<Remove>,
    pub protocol: Option<Protocol>,
    pub meta_data: Option<Metadata>,
    pub cdc: Option<ChangeFile>,
    txn: Option<Transaction>,
    commit_info: Option<Value>,
}

/// A file of another engine's change data feed.
#[derive(Deserialize)]
pub(crate) struct ChangeFile {
    pub path: String,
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

    /// Whether this is the `commitInfo` action of a commit by everwas.
    fn is_our_info(&self) -> bool {
        let engine = self
            .commit_info
            .as_ref()
            .and_then(|info| info["engineInfo"].as_str());
        engine.is_some_and(|engine| engine.starts_with("everwas/"))
    }

    pub(crate) fn changes_rows(&self) -> bool {
        self.add.as_ref().is_some_and(|add| add.data_change)
            || self.remove.as_ref().is_some_and(|gone| gone.data_change)
    }
}

pub(crate) fn entry_path(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// Deletes the checksum that Spark keeps beside a file on a local disk, before that is written anew.
pub(super) fn drop_hadoop_checksum(store: &Store, path: &str) -> Result<()> {
    match (path.rsplit_once('/'), &store.location.folder) {
        (Some((folder, name)), Some(_)) => store.delete(&format!("{folder}/.{name}.crc")),
        _ => Ok(()),
    }
}

/// The version that a file of the log belongs to, and the rest of its name, such as `json`.
pub(crate) fn parse_name(file: &object_store::ObjectMeta) -> Option<(u64, &str)> {
    let (number, rest) = file.location.filename()?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// The lines of an entry, unless it is damaged.
pub(crate) fn parse_entry(store: &Store, version: u64, bytes: &[u8]) -> Result<Vec<LogLine>> {
    let path = entry_path(version);
    let first_line = bytes
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let has_format =
        || String::from_utf8_lossy(first_line).contains(&format!("\"{FORMAT_FIELD}\":"));
    if !SEAL.is_intact(bytes) && (SEAL.is_on(bytes) || has_format()) {
        return Err(store.wrong_checksum(&path));
    }
    let lines = parse_lines(store, &path, bytes)?;
    // Format 1 has no checksum, but its `txn` action is the last line.
    let has_state = lines.iter().any(|line| line.state_id().is_some());
    if !has_state && lines.iter().any(LogLine::is_our_info) {
        return Err(store.damaged(&path, "it is cut off"));
    }
    Ok(lines)
}

fn parse_lines(store: &Store, path: &str, bytes: &[u8]) -> Result<Vec<LogLine>> {
    let lines = serde_json::Deserializer::from_slice(bytes).into_iter();
    let lines: Vec<_> = lines
        .collect::<Result<_, _>>()
        .map_err(|error| store.unparsable(path, error))?;
    // Delta readers take this for a commit that did nothing.
    if lines.is_empty() {
        return Err(store.damaged(path, "it is empty"));
    }
    Ok(lines)
}

/// The lines of each of these entries. One that has been cleaned up has none.
pub(crate) fn read_entries(
    store: &Store,
    versions: impl IntoIterator<Item = u64>,
) -> impl Iterator<Item = Result<Vec<LogLine>>> {
    let versions: Vec<_> = versions.into_iter().collect();
    let entries = store.get_each(versions.clone().into_iter().map(entry_path));
    versions
        .into_iter()
        .zip(entries)
        .map(|(version, bytes)| match bytes? {
            Some(bytes) => parse_entry(store, version, &bytes),
            None => Ok(Vec::new()),
        })
}

/// The versions that have an entry among `files`, rising.
pub(crate) fn versions_of(files: &[object_store::ObjectMeta]) -> Vec<u64> {
    let names = files.iter().filter_map(parse_name);
    let entries = names.filter(|(_, rest)| *rest == "json");
    let mut versions: Vec<_> = entries.map(|(version, _)| version).collect();
    versions.sort_unstable();
    versions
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
        .with_hint(RESTORE_LOG)
        .with_source(cause)
}

/// Fails if an entry that the newest version is read from is damaged. Delta readers may not notice.
pub(crate) fn require_whole(store: &Store) -> Result<()> {
    let files = store.list(LOG_FOLDER)?;
    let checkpoint = files
        .iter()
        .filter_map(parse_name)
        .filter(|(_, rest)| rest.starts_with("checkpoint"))
        .map(|(version, _)| version)
        .max();
    // Entries up to the last checkpoint are never read.
    let mut versions = versions_of(&files);
    versions.retain(|version| Some(*version) > checkpoint);
    read_entries(store, versions).try_for_each(|entry| entry.map(drop))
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
        parse_lines(store, &path, &store.get(&path)?)?;
    }
    Ok(())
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
