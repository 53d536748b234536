//! Deletes the files that the table no longer needs.
//!
//! A file is deleted only if it was listed before a commit that does not need it, and after that
//! commit has landed. Every writer that could still name the file started from an older version,
//! and so can no longer commit.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use delta_kernel::table_properties::TableProperties;
use deltalake_core::kernel::DeletionVectorDescriptor;
use everwas_core::error::{Error, ErrorKind, OrBug, Result};
use object_store::ObjectMeta;
use serde_json::Value;

use crate::state::StateId;
use crate::storage::Unfinished;
use crate::{LOG_FOLDER, Store, Table, deletion_vectors, log, state};

/// How long `undo` can count on old files, unless the table's `delta.deletedFileRetentionDuration`
/// is longer.
const RETENTION: Duration = Duration::from_hours(7 * 24);

/// Some of the files in a table's folder.
#[derive(Default)]
pub struct Files {
    whole: Vec<ObjectMeta>,
    unfinished: Vec<Unfinished>,
}

impl Files {
    pub fn count(&self) -> u64 {
        (self.whole.len() + self.unfinished.len()) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.whole
            .iter()
            .map(|file| file.size)
            .chain(self.unfinished.iter().map(|file| file.size))
            .sum()
    }

    pub fn delete(&self, store: &Store) -> Result<()> {
        for file in &self.whole {
            store.stop.check()?;
            store.delete(file.location.as_ref())?;
        }
        let failed = |error| {
            store.location.failed(
                format_args!("delete a half-written file of `{store}`"),
                error,
            )
        };
        self.unfinished
            .iter()
            .try_for_each(|file| file.delete().map_err(failed))
    }
}

impl Table {
    /// Every file that this version needs, but for the log.
    pub fn needed_paths(&self) -> HashSet<String> {
        let vectors = self.files.iter().filter_map(|file| {
            deletion_vectors::path(&self.store, file.add.deletion_vector.as_ref()?)
        });
        let data = self.files.iter().map(|file| file.path().to_owned());
        let journal = self
            .state
            .contents
            .journal
            .iter()
            .map(|file| file.path.clone());
        data.chain(vectors)
            .chain(journal)
            .chain(self.state_id().map(StateId::path))
            .collect()
    }

    /// One of the files that this version needs and `newer` does not, if it has been deleted.
    pub fn first_missing(&self, newer: &Self) -> Result<Option<String>> {
        for path in self.needed_paths().difference(&newer.needed_paths()) {
            if self.store.size(path)?.is_none() {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    /// Every file in the table's folder, but for the log, and for other tables that lie in it.
    pub fn stored_files(&self) -> Result<Files> {
        let mut whole = self.store.list("")?;
        let logs = whole.iter().filter_map(|file| {
            file.location
                .as_ref()
                .split_once(&format!("/{LOG_FOLDER}/"))
        });
        let others: HashSet<_> = logs.map(|(folder, _)| format!("{folder}/")).collect();
        let is_ours = |path: &str| !others.iter().any(|folder| path.starts_with(folder));
        whole.retain(|file| {
            is_ours(file.location.as_ref()) && !file.location.as_ref().starts_with(LOG_FOLDER)
        });

        let folders = self
            .store
            .location
            .folder
            .iter()
            .flat_map(|root| ["", LOG_FOLDER, state::FOLDER].map(|name| root.join(name)));
        let unfinished: std::io::Result<Vec<_>> =
            folders.map(|folder| Unfinished::list(&folder)).collect();
        let unfinished = unfinished.map_err(|error| {
            self.store
                .location
                .failed(format_args!("list `{}`", self.store), error)
        })?;
        Ok(Files {
            whole,
            unfinished: unfinished.into_iter().flatten().collect(),
        })
    }

    /// The time from which on every version stays readable.
    fn cutoff(&self) -> SystemTime {
        let asked = self.head.as_ref().and_then(|head| {
            TableProperties::from(head.metadata.configuration().iter())
                .deleted_file_retention_duration
        });
        SystemTime::now()
            .checked_sub(asked.unwrap_or_default().max(RETENTION))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The version that was the newest at `cutoff`, or else the first.
    fn version_at(&self, cutoff: SystemTime) -> Result<u64> {
        let files = self.store.list(LOG_FOLDER)?;
        let young = files
            .iter()
            .filter(|file| !is_older(file, cutoff))
            .filter_map(log::parse_name);
        let first_young = young
            .filter(|(_, rest)| *rest == "json")
            .map(|(version, _)| version)
            .min();
        Ok(first_young
            .unwrap_or(u64::MAX)
            .min(self.next_version())
            .saturating_sub(1))
    }

    /// An older version, unless some of what describes it is gone.
    fn older(&self, version: u64) -> Result<Option<Self>> {
        match Self::load_version(self.store.clone(), Some(version)) {
            Err(error) if error.kind() == ErrorKind::Table => Ok(None),
            loaded => loaded.map(Some),
        }
    }

    /// The files that no version has needed during the retention, and the oldest version that does
    /// without them all.
    pub fn expired(&self) -> Result<(Files, u64)> {
        let cutoff = self.cutoff();
        let mut files = self.stored_files()?;
        let mut needed = self.needed_paths();
        files.unfinished.retain(|file| file.modified < cutoff);
        files.whole.retain(|file| {
            is_older(file, cutoff)
                && is_table_file(file.location.as_ref())
                && !needed.contains(file.location.as_ref())
        });
        if files.count() == 0 {
            return Ok((files, 0));
        }
        let oldest = self.version_at(cutoff)?;
        needed.extend(self.older(oldest)?.iter().flat_map(Self::needed_paths));
        for version in oldest + 1..self.next_version() {
            for line in log::read_entry(&self.store, version)?.unwrap_or_default() {
                needed.extend(self.named_by(&line)?);
            }
        }
        files
            .whole
            .retain(|file| !needed.contains(file.location.as_ref()));
        Ok((files, oldest))
    }

    fn named_by(&self, line: &log::Line) -> Result<Vec<String>> {
        let with_vector = |path: &String, vector: &Option<DeletionVectorDescriptor>| {
            vector
                .iter()
                .filter_map(|vector| deletion_vectors::path(&self.store, vector))
                .chain([path.clone()])
                .collect::<Vec<_>>()
        };
        let mut paths = Vec::new();
        paths.extend(
            line.add
                .iter()
                .flat_map(|add| with_vector(&add.path, &add.deletion_vector)),
        );
        paths.extend(
            line.remove
                .iter()
                .flat_map(|gone| with_vector(&gone.path, &gone.deletion_vector)),
        );
        if let Some(id) = line.state_id() {
            // `forget` deletes the states from before it.
            if self.store.size(&id.path())?.is_some() {
                paths.extend(
                    crate::read_state(&self.store, id)?
                        .contents
                        .journal
                        .into_iter()
                        .map(|file| file.path),
                );
            }
            paths.push(id.path());
        }
        Ok(paths)
    }

    /// Deletes the state files that `undo` is no longer promised to reach. Each is as large as the
    /// whole log of runs, and `VACUUM` spares them, so they would otherwise pile up. No commit
    /// names an old one again.
    pub(crate) fn expire_states(&self) -> Result<()> {
        let cutoff = self.cutoff();
        let files = self.store.list(state::FOLDER)?;
        let old: Vec<_> = files
            .iter()
            .filter(|file| is_older(file, cutoff))
            .filter_map(StateId::of_file)
            .collect();
        if old.len() < 2 {
            return Ok(());
        }
        // The log must say which one was in force, as a killed run leaves a state that never was.
        let in_force = self
            .older(self.version_at(cutoff)?)?
            .and_then(|table| table.state_id())
            .map(StateId::version);
        old.iter()
            .filter(|id| Some(id.version()) < in_force)
            .try_for_each(|id| self.store.delete(&id.path()))
    }

    /// Deletes those of `files` that this version does not need, and every statistic in the log
    /// from before it.
    pub fn erase_past(&self, mut files: Files) -> Result<()> {
        let Some(version) = self.version() else {
            return Ok(());
        };
        let needed = self.needed_paths();
        // Wider than what expires: other engines keep rows in hidden folders too, such as a change
        // data feed's.
        let may_hold_rows =
            |path: &str| is_table_file(path) || path.contains(".parquet") || path.starts_with('_');
        files.whole.retain(|file| {
            may_hold_rows(file.location.as_ref()) && !needed.contains(file.location.as_ref())
        });
        files.delete(&self.store)?;

        self.checkpoint()?;
        for file in self.store.list(LOG_FOLDER)? {
            match log::parse_name(&file) {
                // The entries themselves stay: a slow writer could otherwise commit into the gap
                // and think it had won.
                Some((number, "json")) if number < version => {
                    self.scrub_entry(file.location.as_ref())?
                }
                Some((number, _)) if number < version => {
                    self.store.delete(file.location.as_ref())?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn scrub_entry(&self, path: &str) -> Result<()> {
        let mut scrubbed = Vec::new();
        let mut found = false;
        for action in serde_json::Deserializer::from_slice(&self.store.get(path)?).into_iter() {
            let mut action: Value = action.map_err(|error| self.store.damaged(path, error))?;
            for fields in action
                .as_object_mut()
                .into_iter()
                .flat_map(|action| action.values_mut())
                .filter_map(Value::as_object_mut)
            {
                found |= fields.remove("stats").is_some();
                // Another engine's predicate can quote a key.
                if let Some(Value::Object(parameters)) = fields.get_mut("operationParameters") {
                    found |= !std::mem::take(parameters).is_empty();
                }
            }
            serde_json::to_writer(&mut scrubbed, &action).or_bug()?;
            scrubbed.push(b'\n');
        }
        if found {
            self.store
                .finish(self.store.start_put(path, scrubbed.into())?)
        } else {
            Ok(())
        }
    }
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
        .is_some_and(|(folder, _)| folder == state::FOLDER)
        || (has_rows && !is_hidden)
}

impl StateId {
    fn of_file(file: &ObjectMeta) -> Option<Self> {
        file.location
            .filename()?
            .strip_prefix("state-")?
            .strip_suffix(".json")?
            .parse()
            .ok()
            .map(Self)
    }
}

/// Fails if a folder with no log has held a table. A new table there would hide the loss, and then
/// sweep its files away.
pub(crate) fn require_unused(store: &Store) -> Result<()> {
    // A first run that was killed leaves a state too, but only one for version 0.
    let was_used = store
        .list(state::FOLDER)?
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
