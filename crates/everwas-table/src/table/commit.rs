//! Makes a draft the table's next version, in one Delta commit or not at all.

use std::collections::HashSet;

use deltalake_core::kernel::Action;
use everwas_core::error::{OrBug, Result};
use everwas_core::warning::{Warning, WarningCode};

use super::draft::Draft;
use super::files::DataFile;
use crate::delta::commit::{
    CommitError, TableDefinition, file_actions, info_action, is_checkpoint, write_entry,
};
use crate::delta::{deletion_vectors, log, stats};
use crate::file_names::StateId;

/// How to commit a draft.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    /// What Delta's history calls it.
    pub operation: &'a str,
    /// Whether the table declares deletion vectors even before it has one, so that its protocol
    /// never changes.
    pub deletion_vectors: bool,
    /// Whether the rows change. False when they only moved between files.
    pub changes_rows: bool,
    /// Whether the draft answers for other programs' changes to the rows. If not, the next run
    /// still finds them.
    pub accepts_foreign: bool,
}

/// A commit that has landed.
pub struct Committed {
    /// The Delta version that it made.
    pub version: u64,
    /// A problem that came up after the commit had landed.
    pub warning: Option<Warning>,
}

impl Draft<'_> {
    /// Makes this draft the table's next version.
    ///
    /// Fails with [`CommitError::Conflict`] if the table has moved on: rows worked out from an
    /// older version are never put on top of a newer one.
    pub fn commit(mut self, commit: Commit<'_>) -> Result<Committed, CommitError> {
        let store = self.store();
        let version = self.base.next_version();
        let id = StateId::new(version);
        if commit.accepts_foreign || !self.base.has_foreign_changes()? {
            self.state.version = version;
        }

        // Every file that the entry names must be stored before the entry is.
        let vectors_path = self.write_deletion_vectors()?;
        let state = serde_json::to_vec(&self.state).or_bug()?;
        self.staging.put(&id.path(), state)?;
        self.staging.wait(0)?;
        store.require_conditional_puts(&id.path())?;
        store.stop.check()?;

        let actions = self.actions(commit)?;
        let outcome = write_entry(store, self.base.head.as_ref(), actions, id, version);
        let may_have_landed = match &outcome {
            Ok(_) | Err(CommitError::InDoubt(_)) => true,
            Err(CommitError::Conflict(_) | CommitError::Failed(_)) => false,
        };
        if may_have_landed {
            self.keep_named_files(id, vectors_path.as_deref());
        }

        let warning = match outcome? {
            None if is_checkpoint(version) => self.tidy_up(version),
            warning => warning,
        };
        Ok(Committed { version, warning })
    }

    /// Writes the deletion vectors that have changed, and returns the path of their file.
    fn write_deletion_vectors(&mut self) -> Result<Option<String>> {
        let store = self.store();
        let mut changed: Vec<_> = self
            .files
            .iter_mut()
            .filter(|file| file.has_new_deletions)
            .collect();
        if changed.is_empty() {
            return Ok(None);
        }
        let deleted = changed.iter().map(|file| file.deletion_vector(store));
        let encoded = deletion_vectors::encode(&deleted.collect::<Result<Vec<_>>>()?)?;
        for (file, vector) in changed.iter_mut().zip(encoded.vectors) {
            file.add.deletion_vector = Some(vector);
            file.add.stats = Some(stats::loosened(file.add.stats.as_deref(), file.rows)?);
        }
        self.staging.put(&encoded.path, encoded.bytes)?;
        Ok(Some(encoded.path))
    }

    /// The difference between the table and this draft, as Delta actions.
    fn actions(&self, commit: Commit<'_>) -> Result<Vec<Action>> {
        let now = chrono::Utc::now().timestamp_millis();
        let before: Vec<_> = self.base.files.iter().map(DataFile::add_action).collect();
        let after: Vec<_> = self.files.iter().map(DataFile::add_action).collect();
        let has_vectors = after.iter().any(|add| add.deletion_vector.is_some());
        let definition = TableDefinition {
            schema: &self.schema,
            is_new_schema: self.schema != self.base.schema,
            needs_deletion_vectors: commit.deletion_vectors || has_vectors,
        };
        let mut actions = vec![info_action(commit.operation, self.base.version(), now)];
        actions.extend(definition.actions(self.base.head.as_ref())?);
        actions.extend(file_actions(&before, &after, commit.changes_rows, now));
        Ok(actions)
    }

    /// Spares the staged files that the commit names. The others go when the draft is dropped.
    fn keep_named_files(&self, id: StateId, vectors_path: Option<&str>) {
        let state_path = id.path();
        let journal = &self.state.contents.journal;
        let mut named: HashSet<_> = self.files.iter().map(DataFile::path).collect();
        named.extend(journal.iter().map(|file| file.path.as_str()));
        named.extend(
            self.state
                .contents
                .seen
                .iter()
                .map(|seen| seen.file.path.as_str()),
        );
        named.extend(vectors_path);
        named.insert(&state_path);
        self.staging.keep(|path| named.contains(path));
    }

    /// Writes a checkpoint and deletes old state files. The commit has landed, so a failure is only
    /// a warning.
    fn tidy_up(&self, version: u64) -> Option<Warning> {
        let tidied =
            log::checkpoint(self.store(), version).and_then(|()| self.base.expire_states());
        let error = tidied.err()?;
        let message = format!("the commit landed, but tidying up failed: {error}");
        Some(Warning::new(WarningCode::CleanupFailed, message))
    }
}
