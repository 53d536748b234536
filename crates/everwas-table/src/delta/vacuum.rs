//! Deletes the files that the table no longer needs.
//!
//! Only a file that everwas wrote, or that the log has named, is ever deleted.
//!
//! It is deleted only if it was listed before a commit that does not need it, and after that
//! commit has landed. Every writer that could still name the file started from an older version,
//! and so can no longer commit.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::table_properties::FILE_RETENTION;
use object_store::ObjectMeta;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::head::Head;
use super::log::LogLine;
use super::{deletion_vectors, log, properties};
use crate::file_names::{CHANGES_FOLDER, OWN_FOLDER, StateId, is_own};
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
    /// Every file in the table's folder that everwas wrote or the log has named, but for the log.
    /// The newest version has the `current` files, whose entries may have been cleaned up.
    pub(crate) fn list(store: &Store, current: &HashSet<String>) -> Result<Self> {
        let listed = store.list("")?.into_iter();
        let (mut whole, mut others): (Vec<_>, Vec<_>) = listed.partition(|file| {
            let path = file.location.as_ref();
            is_own(path) || current.contains(path)
        });
        others.retain(|file| {
            let has_rows = matches!(file.location.extension(), Some("parquet" | "bin"));
            has_rows && !is_inside(file.location.as_ref(), LOG_FOLDER)
        });
        // Most tables have no such file, and are spared reading their whole log.
        if !others.is_empty() {
            let named = paths_ever_named(store)?;
            others.retain(|file| named.contains(file.location.as_ref()));
            whole.extend(others);
        }

        // Only a local disk shows half-written files.
        let mut unfinished = Vec::new();
        if let Some(root) = &store.location.folder {
            let failed = |error| store.location.failed(format_args!("list `{store}`"), error);
            for folder in ["", LOG_FOLDER, OWN_FOLDER, CHANGES_FOLDER] {
                let is_ours = |name: &str| match folder {
                    "" => is_own(name),
                    LOG_FOLDER => true,
                    _ => is_own(&format!("{folder}/{name}")),
                };
                let mut found = HalfWrittenFile::list(&root.join(folder)).map_err(failed)?;
                found.retain(|file| file.intended_name().is_some_and(is_ours));
                unfinished.extend(found);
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
        store.delete_all(
            self.whole
                .iter()
                .map(|file| file.location.clone())
                .collect(),
        )?;
        for file in &self.unfinished {
            file.delete().map_err(|error| {
                let doing = format!("delete a half-written file of `{store}`");
                store.location.failed(doing, error)
            })?;
        }
        Ok(())
    }

    /// Narrows the list to what was written before `cutoff`.
    pub(crate) fn only_older_than(&mut self, cutoff: SystemTime) {
        self.unfinished.retain(|file| file.modified < cutoff);
        self.whole.retain(|file| is_older(file, cutoff));
    }

    /// Takes the `needed` paths off the list.
    pub(crate) fn spare(&mut self, needed: &HashSet<String>) {
        self.whole
            .retain(|file| !needed.contains(file.location.as_ref()));
    }
}

/// The time from which on every version stays readable.
pub(crate) fn cutoff(head: Option<&Head>) -> SystemTime {
    let asked = head.and_then(|head| properties::retention(&head.metadata, FILE_RETENTION));
    properties::cutoff(asked.unwrap_or_default().max(RETENTION))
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

fn paths_ever_named(store: &Store) -> Result<HashSet<String>> {
    let mut paths = HashSet::new();
    for entry in log::read_entries(store, log::versions_of(&store.list(LOG_FOLDER)?)) {
        paths.extend(entry?.iter().flat_map(|line| paths_named_by(store, line)));
    }
    Ok(paths)
}

/// The file that a line of the log adds or removes, and the file of its deletion vector.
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
    if let Some(changes) = &line.cdc {
        paths.push(
            percent_decode_str(&changes.path)
                .decode_utf8_lossy()
                .into_owned(),
        );
    }
    paths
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
    let entry = store.get(path)?;
    for line in serde_json::Deserializer::from_slice(&entry).into_iter() {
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
        // A damaged entry keeps its old checksum, so that `check` still finds it.
        if log::SEAL.is_intact(&entry) {
            scrubbed = log::SEAL.apply(&scrubbed).unwrap_or(scrubbed);
        }
        log::drop_hadoop_checksum(store, path)?;
        store.finish(store.start_put(path, scrubbed.into())?)?;
    }
    Ok(())
}

pub(crate) fn is_older(file: &ObjectMeta, cutoff: SystemTime) -> bool {
    SystemTime::from(file.last_modified) < cutoff
}

fn is_inside(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder)
        .is_some_and(|rest| rest.starts_with('/'))
}

/// Fails unless a table may be made in a folder that has no log.
pub(crate) fn require_unused(store: &Store) -> Result<()> {
    let files = store.list("")?;
    let paths = || files.iter().map(|file| file.location.as_ref());
    // A first run that was killed leaves a state too, but only one for version 0.
    let was_used = paths()
        .filter_map(|path| StateId::of_name(path.strip_prefix(OWN_FOLDER)?.strip_prefix('/')?))
        .any(|id| id.version() > 0);
    let own_folder = format!("/{OWN_FOLDER}/");
    let inner_tables: HashSet<_> = paths()
        .filter_map(|path| Some(path.split_once(&own_folder)?.0))
        .collect();
    let is_foreign = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        // Such as `.gitkeep`, or the marker of the folder itself in an object store.
        let is_marker = name.is_empty() || name.starts_with('.');
        let mut folders = inner_tables
            .iter()
            .chain(&[LOG_FOLDER, OWN_FOLDER, CHANGES_FOLDER]);
        !is_marker && !is_own(name) && !folders.any(|folder| is_inside(path, folder))
    };
    let error = if was_used {
        // A new table would hide the loss, and then vacuum the files away.
        Error::table(format!(
            "`{store}/{LOG_FOLDER}` is missing, but the table's other files are there"
        ))
        .with_hint("restore it from a backup, or delete the table's whole folder to start again")
    } else if let Some(path) = paths().filter(is_foreign).min() {
        Error::table(format!(
            "cannot make a table in `{store}`, as it holds other files, such as `{path}`"
        ))
        .with_hint(
            "move them away, give the model another name, or set another `warehouse` in \
             `everwas.toml`",
        )
    } else {
        return Ok(());
    };
    // Another writer may have made the table meanwhile.
    if store.location.has_log()? {
        Ok(())
    } else {
        Err(error)
    }
}
