//! Deletes the files that the table no longer needs.
//!
//! A file is deleted only if it was listed before a commit that does not need it, and after that
//! commit has landed. Every writer that could still name the file started from an older version,
//! and so can no longer commit.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use delta_kernel::table_properties::TableProperties;
use everwas_core::error::{Error, OrBug, Result};
use object_store::ObjectMeta;
use serde_json::Value;

use super::head::Head;
use super::log::LogLine;
use super::{deletion_vectors, log};
use crate::file_names::{OWN_FOLDER, StateId};
use crate::storage::{HalfWrittenFile, LOG_FOLDER, Store};

/// How long `undo` can count on old files, unless the table's `delta.deletedFileRetentionDuration`
/// is longer.
const RETENTION: Duration = Duration::from_hours(7 * 24);

/// Some of the files in a table's folder: the candidates for deletion.
#[derive(Default)]
pub struct StoredFiles {
    whole: Vec<ObjectMeta>,
    unfinished: Vec<HalfWrittenFile>,
}

impl StoredFiles {
    /// Every file in the table's folder, but for the log, and for other tables that lie in it.
    pub(crate) fn list(store: &Store) -> Result<Self> {
        let mut whole = store.list("")?;
        let inner_log = format!("/{LOG_FOLDER}/");
        let inner_tables: HashSet<_> = whole
            .iter()
            .filter_map(|file| file.location.as_ref().split_once(&inner_log))
            .map(|(folder, _)| format!("{folder}/"))
            .collect();
        whole.retain(|file| {
            let path = file.location.as_ref();
            let is_ours = !inner_tables.iter().any(|folder| path.starts_with(folder));
            is_ours && !path.starts_with(LOG_FOLDER)
        });

        // Only a local disk shows half-written files.
        let mut unfinished = Vec::new();
        if let Some(root) = &store.location.folder {
            let failed = |error| store.location.failed(format_args!("list `{store}`"), error);
            for folder in ["", LOG_FOLDER, OWN_FOLDER] {
                unfinished.extend(HalfWrittenFile::list(&root.join(folder)).map_err(failed)?);
            }
        }
        Ok(Self { whole, unfinished })
    }

    /// How many files there are.
    pub fn count(&self) -> u64 {
        (self.whole.len() + self.unfinished.len()) as u64
    }

    /// The sum of their sizes.
    pub fn bytes(&self) -> u64 {
        let whole: u64 = self.whole.iter().map(|file| file.size).sum();
        let unfinished: u64 = self.unfinished.iter().map(|file| file.size).sum();
        whole + unfinished
    }

    /// The path and the size of each whole Parquet file.
    pub fn parquet_files(&self) -> impl Iterator<Item = (&str, u64)> {
        let parquet = self
            .whole
            .iter()
            .filter(|file| file.location.extension() == Some("parquet"));
        parquet.map(|file| (file.location.as_ref(), file.size))
    }

    /// Whether a writer has left any of them unfinished.
    pub fn has_half_written(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Deletes them all. A file that is gone already is no error.
    pub fn delete(&self, store: &Store) -> Result<()> {
        for file in &self.whole {
            store.stop.check()?;
            store.delete(file.location.as_ref())?;
        }
        for file in &self.unfinished {
            file.delete().map_err(|error| {
                let doing = format!("delete a half-written file of `{store}`");
                store.location.failed(doing, error)
            })?;
        }
        Ok(())
    }

    /// Narrows the list to what everwas or a Delta writer wrote before `cutoff`.
    pub(crate) fn only_older_than(&mut self, cutoff: SystemTime) {
        self.unfinished.retain(|file| file.modified < cutoff);
        self.whole
            .retain(|file| is_older(file, cutoff) && is_table_file(file.location.as_ref()));
    }

    /// Narrows the list to what may hold rows. That is more than what expires: other engines keep
    /// rows in hidden folders too, such as a change data feed's.
    pub(crate) fn only_with_rows(&mut self) {
        self.whole.retain(|file| {
            let path = file.location.as_ref();
            is_table_file(path) || path.contains(".parquet") || path.starts_with('_')
        });
    }

    /// Takes the `needed` paths off the list.
    pub(crate) fn spare(&mut self, needed: &HashSet<String>) {
        self.whole
            .retain(|file| !needed.contains(file.location.as_ref()));
    }
}

/// The time from which on every version stays readable.
pub(crate) fn cutoff(head: Option<&Head>) -> SystemTime {
    let asked = head.and_then(|head| {
        TableProperties::from(head.metadata.configuration().iter()).deleted_file_retention_duration
    });
    let retention = asked.unwrap_or_default().max(RETENTION);
    SystemTime::now()
        .checked_sub(retention)
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

/// The version before `next_version` that was the newest at `cutoff`, or else the first.
pub(crate) fn version_at(store: &Store, cutoff: SystemTime, next_version: u64) -> Result<u64> {
    let files = store.list(LOG_FOLDER)?;
    let first_young = files
        .iter()
        .filter(|file| !is_older(file, cutoff))
        .filter_map(log::parse_name)
        .filter(|(_, rest)| *rest == "json")
        .map(|(version, _)| version)
        .min();
    let first_young = first_young.unwrap_or(u64::MAX).min(next_version);
    Ok(first_young.saturating_sub(1))
}

/// The data file that a line of the log adds or removes, and the file of its deletion vector.
pub(crate) fn paths_named_by(store: &Store, line: &LogLine) -> Vec<String> {
    let added = line.add.iter().map(|add| (&add.path, &add.deletion_vector));
    let removed = line
        .remove
        .iter()
        .map(|gone| (&gone.path, &gone.deletion_vector));
    let mut paths = Vec::new();
    for (path, vector) in added.chain(removed) {
        if let Some(vector) = vector {
            paths.extend(deletion_vectors::path(store, vector));
        }
        paths.push(path.clone());
    }
    paths
}

/// The state files that were written before `cutoff`.
pub(crate) fn states_older_than(store: &Store, cutoff: SystemTime) -> Result<Vec<StateId>> {
    let files = store.list(OWN_FOLDER)?;
    let old = files.iter().filter(|file| is_older(file, cutoff));
    Ok(old.filter_map(StateId::of_file).collect())
}

/// Takes every value of a row out of the log before `version`, which must have a checkpoint.
pub(crate) fn scrub_log_before(store: &Store, version: u64) -> Result<()> {
    for file in store.list(LOG_FOLDER)? {
        let path = file.location.as_ref();
        match log::parse_name(&file) {
            // The entries themselves stay: a slow writer could otherwise commit into the gap and
            // think it had won.
            Some((number, "json")) if number < version => scrub_entry(store, path)?,
            Some((number, _)) if number < version => store.delete(path)?,
            _ => {}
        }
    }
    Ok(())
}

/// Writes an entry again without its statistics and its operation's parameters, if it has any.
fn scrub_entry(store: &Store, path: &str) -> Result<()> {
    let mut scrubbed = Vec::new();
    let mut found = false;
    for line in serde_json::Deserializer::from_slice(&store.get(path)?).into_iter() {
        let mut line: Value = line.map_err(|error| store.unparsable(path, error))?;
        if let Value::Object(actions) = &mut line {
            for fields in actions.values_mut().filter_map(Value::as_object_mut) {
                found |= fields.remove("stats").is_some();
                // Another engine's predicate can quote a key.
                if let Some(Value::Object(parameters)) = fields.get_mut("operationParameters") {
                    found |= !std::mem::take(parameters).is_empty();
                }
            }
        }
        serde_json::to_writer(&mut scrubbed, &line).or_bug()?;
        scrubbed.push(b'\n');
    }
    if found {
        store.finish(store.start_put(path, scrubbed.into())?)?;
    }
    Ok(())
}

fn is_older(file: &ObjectMeta, cutoff: SystemTime) -> bool {
    SystemTime::from(file.last_modified) < cutoff
}

/// Whether everwas or a Delta writer made the file. Whatever else someone keeps in the folder
/// stays.
fn is_table_file(path: &str) -> bool {
    let is_hidden = path.split('/').any(|part| part.starts_with(['_', '.']));
    let has_rows = matches!(path.rsplit_once('.'), Some((_, "parquet" | "bin")));
    path.split_once('/')
        .is_some_and(|(folder, _)| folder == OWN_FOLDER)
        || (has_rows && !is_hidden)
}

/// Fails if a folder with no log has held a table. A new table there would hide the loss, and then
/// vacuum its files away.
pub(crate) fn require_unused(store: &Store) -> Result<()> {
    // A first run that was killed leaves a state too, but only one for version 0.
    let was_used = store
        .list(OWN_FOLDER)?
        .iter()
        .filter_map(StateId::of_file)
        .any(|id| id.version() > 0);
    if was_used && !store.location.has_log()? {
        return Err(Error::table(format!(
            "`{store}/{LOG_FOLDER}` is missing, but the table's other files are there"
        ))
        .with_hint("restore it from a backup, or delete the table's whole folder to start again"));
    }
    Ok(())
}
