//! Which stored files a table still needs, now or for `undo`. `delta::vacuum` lists and deletes the
//! others, and says when that is safe.

use std::collections::HashSet;

use everwas_core::error::{ErrorKind, Result};

use super::{Table, read_state};
use crate::delta::vacuum::StoredFiles;
use crate::delta::{deletion_vectors, log, vacuum};
use crate::file_names::StateId;

impl Table {
    /// Every file that this version needs, but for the log.
    pub(super) fn needed_paths(&self) -> HashSet<String> {
        let mut paths = HashSet::new();
        for file in &self.files {
            paths.insert(file.path().to_owned());
            if let Some(vector) = &file.add.deletion_vector {
                paths.extend(deletion_vectors::path(&self.store, vector));
            }
        }
        let journal = &self.state.contents.journal;
        paths.extend(journal.iter().map(|file| file.path.clone()));
        paths.extend(self.state_id().map(StateId::path));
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

    /// Every file in the table's folder, but for the log, and for other tables that lie in it.
    pub fn stored_files(&self) -> Result<StoredFiles> {
        StoredFiles::list(&self.store)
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
    pub fn expired(&self) -> Result<(StoredFiles, u64)> {
        let cutoff = vacuum::cutoff(self.head.as_ref());
        let mut files = self.stored_files()?;
        files.only_older_than(cutoff);
        files.spare(&self.needed_paths());
        if files.count() == 0 {
            return Ok((files, 0));
        }

        // A version since the cutoff needs only files of the oldest one, or that a later entry
        // names.
        let oldest = vacuum::version_at(&self.store, cutoff, self.next_version())?;
        let mut needed = match self.older(oldest)? {
            Some(table) => table.needed_paths(),
            None => HashSet::new(),
        };
        for version in oldest + 1..self.next_version() {
            for line in log::read_entry(&self.store, version)?.unwrap_or_default() {
                needed.extend(vacuum::paths_named_by(&self.store, &line));
                if let Some(id) = line.state_id() {
                    needed.extend(self.paths_of_state(id)?);
                }
            }
        }
        files.spare(&needed);
        Ok((files, oldest))
    }

    /// A state file, and the journal files that it names.
    fn paths_of_state(&self, id: StateId) -> Result<Vec<String>> {
        let mut paths = vec![id.path()];
        // `forget` deletes the states from before it.
        if self.store.size(&id.path())?.is_some() {
            let journal = read_state(&self.store, id)?.contents.journal;
            paths.extend(journal.into_iter().map(|file| file.path));
        }
        Ok(paths)
    }

    /// Deletes the state files that `undo` is no longer promised to reach. Each is as large as the
    /// whole log of runs, and `VACUUM` spares them, so they would otherwise pile up. No commit
    /// names an old one again.
    pub(super) fn expire_states(&self) -> Result<()> {
        let cutoff = vacuum::cutoff(self.head.as_ref());
        let old = vacuum::states_older_than(&self.store, cutoff)?;
        if old.len() < 2 {
            return Ok(());
        }
        // The log must say which one was in force, as a killed run leaves a state that never was.
        let oldest = vacuum::version_at(&self.store, cutoff, self.next_version())?;
        let Some(in_force) = self.older(oldest)?.and_then(|table| table.state_id()) else {
            return Ok(());
        };
        for id in old {
            if id.version() < in_force.version() {
                self.store.delete(&id.path())?;
            }
        }
        Ok(())
    }

    /// Deletes those of `files` that this version does not need, and every statistic in the log
    /// from before it.
    pub fn erase_past(&self, mut files: StoredFiles) -> Result<()> {
        let Some(version) = self.version() else {
            return Ok(());
        };
        files.only_with_rows();
        files.spare(&self.needed_paths());
        files.delete(&self.store)?;

        self.checkpoint()?;
        vacuum::scrub_log_before(&self.store, version)
    }

    /// Writes a checkpoint of this version, unless it has one, and deletes the entries that Delta's
    /// retention lets go.
    pub fn checkpoint(&self) -> Result<()> {
        match self.version() {
            Some(version) => log::checkpoint(&self.store, version),
            None => Ok(()),
        }
    }
}
