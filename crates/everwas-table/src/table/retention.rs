//! Which stored files a table still needs, now or for `undo`. `delta::vacuum` lists and deletes the
//! others, and says when that is safe.

use std::collections::HashSet;

use everwas_core::error::Result;

use super::Table;
use super::files::DataFile;
use super::state::State;
use super::state_files::{self, Chain};
use crate::delta::log::LogLine;
use crate::delta::vacuum::StoredFiles;
use crate::delta::{checkpoints, deletion_vectors, log, vacuum};
use crate::file_names::StateId;
use crate::storage::Store;

/// A run vacuums once one in this many of the versions that are kept is past retention. It then
/// reads the entries of them all, which comes to a few for each commit.
const EXPIRED_ONE_IN: u64 = 8;
/// Fewer versions than this are not worth a vacuum.
const EXPIRED_AT_LEAST: u64 = 4;

/// The paths of these data files, of their deletion vectors, and of the state's side files.
pub(super) fn paths_of(store: &Store, files: &[DataFile], state: &State) -> HashSet<String> {
    let mut paths = HashSet::new();
    for file in files {
        paths.insert(file.path().to_owned());
        if let Some(vector) = &file.add.deletion_vector {
            paths.extend(deletion_vectors::path(store, vector));
        }
    }
    paths.extend(state.side_files().map(|file| file.path.clone()));
    paths
}

impl Table {
    /// Every file that this version needs, but for the log.
    pub(super) fn needed_paths(&self) -> HashSet<String> {
        let mut paths = paths_of(&self.store, &self.files, &self.state);
        paths.extend(self.state_id().map(StateId::path));
        paths.extend(self.chain.iter().flat_map(Chain::paths).map(str::to_owned));
        paths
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

    /// Every file in the table's folder that everwas wrote or the log has named, but for the log.
    pub fn stored_files(&self) -> Result<StoredFiles> {
        StoredFiles::list(&self.store, &self.needed_paths())
    }

    /// Whether enough versions are past retention for a run to delete their files.
    pub(super) fn is_due_for_vacuum(&self) -> Result<bool> {
        let kept = self.next_version().saturating_sub(self.state.kept_from);
        let enough = (kept / EXPIRED_ONE_IN).max(EXPIRED_AT_LEAST);
        if kept <= enough {
            return Ok(false);
        }
        let cutoff = vacuum::cutoff(self.head.as_ref());
        let entry = log::entry_path(self.state.kept_from + enough);
        let entry = self.store.describe(&entry)?;
        Ok(entry.is_none_or(|entry| vacuum::is_older(&entry, cutoff)))
    }

    /// The files that no version has needed during the retention, and the oldest version that does
    /// without them all.
    pub fn expired(&self) -> Result<(StoredFiles, u64)> {
        let cutoff = vacuum::cutoff(self.head.as_ref());
        let oldest = vacuum::version_at(&self.store, cutoff, self.next_version())?;
        let mut files = self.stored_files()?;
        files.only_older_than(cutoff);
        files.spare(&self.needed_paths());
        if files.count() > 0 {
            files.spare(&self.paths_named_since(oldest)?);
        }
        Ok((files, oldest))
    }

    /// What the versions from `oldest` on need besides the files of this one. A later commit has
    /// dropped each such file, and so names it.
    fn paths_named_since(&self, oldest: u64) -> Result<HashSet<String>> {
        let store = &self.store;
        let mut paths = HashSet::new();
        let mut states = Vec::from_iter(self.state_in_force(oldest)?);
        for entry in log::read_entries(store, oldest + 1..self.next_version()) {
            for line in entry? {
                paths.extend(vacuum::paths_named_by(store, &line));
                states.extend(line.state_id());
            }
        }
        let states: Vec<_> = states.into_iter().map(StateId::path).collect();
        for (path, bytes) in states.iter().zip(store.get_each(states.clone())) {
            // `forget` deletes the states from before it.
            if let Some(bytes) = bytes? {
                paths.extend(state_files::paths_named_by(store, path, &bytes)?);
            }
        }
        paths.extend(states);
        Ok(paths)
    }

    /// The state of a version, if the log still tells. A file's name cannot, as a killed run leaves
    /// a state that never was in force.
    fn state_in_force(&self, version: u64) -> Result<Option<StateId>> {
        for version in (0..=version).rev() {
            let Some(entry) = log::read_entry(&self.store, version)? else {
                break;
            };
            if let Some(id) = entry.iter().find_map(LogLine::state_id) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Deletes those of `files` that this version does not need, and every statistic in the log
    /// from before it.
    pub fn erase_past(&self, mut files: StoredFiles) -> Result<()> {
        let Some(version) = self.version() else {
            return Ok(());
        };
        files.spare(&self.needed_paths());
        files.delete(&self.store)?;

        self.checkpoint()?;
        vacuum::scrub_log_before(&self.store, version)
    }

    /// Writes a checkpoint of this version, unless it has one, and deletes the entries that Delta's
    /// retention lets go.
    pub fn checkpoint(&self) -> Result<()> {
        match self.version() {
            Some(version) => checkpoints::write(&self.store, version),
            None => Ok(()),
        }
    }
}
