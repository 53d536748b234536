//! Makes a draft the table's next version, in one Delta commit or not at all.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use deltalake_core::kernel::Action;
use everwas_core::error::{OrBug, Result};
use everwas_core::warning::{Warning, WarningCode};

use super::change_feed::{self, ChangeFile};
use super::draft::Draft;
use super::files::DataFile;
use super::{retention, state_files};
use crate::delta::commit::{
    CommitError, TableDefinition, file_actions, files_after, info_action, write_entry,
};
use crate::delta::vacuum::StoredFiles;
use crate::delta::{checkpoints, deletion_vectors, file_list, stats};
use crate::file_names::{StateId, new_changes_path};
use crate::parquet_io::ParquetEncoder;

/// How to commit a draft.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    /// What Delta's history calls it.
    pub operation: &'a str,
    /// Whether the table declares deletion vectors while it has none. `None` leaves that as it is.
    pub deletion_vectors: Option<bool>,
    /// Whether the rows change. False when they only moved between files.
    pub changes_rows: bool,
    /// Whether the draft answers for other programs' changes to the rows. If not, the next run
    /// still finds them.
    pub accepts_foreign: bool,
    /// Whether to delete the files that are past retention too, once there are enough of them.
    pub vacuums: bool,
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

        self.prune_lines();

        // An overlay is thrown away, so it is never tidied.
        let is_kept = !store.location.is_overlaid();
        let expired = if commit.vacuums && is_kept {
            self.expire()
        } else {
            Ok(StoredFiles::default())
        };

        // Every file that the entry names must be stored before the entry is.
        self.finish_change_feed()?;
        self.write_deletion_vectors()?;
        let (actions, listing) = self.actions(commit, id)?;
        let state_paths = state_files::write(&self, id, listing)?;
        self.staging.wait(0)?;
        self.require_not_null()?;
        store.require_conditional_puts(&id.path())?;
        store.stop.check()?;

        let outcome = write_entry(store, self.base.head.as_ref(), actions, id, version);
        let may_have_landed = match &outcome {
            Ok(_) | Err(CommitError::InDoubt(_)) => true,
            Err(CommitError::Conflict(_) | CommitError::Failed(_)) => false,
        };
        if may_have_landed {
            // The staged files that the commit does not name go when the draft is dropped.
            let mut named = self.named_paths();
            named.extend(state_paths);
            self.staging.keep(|path| named.contains(path));
        }

        let warning = match outcome? {
            None if is_kept => self.tidy_up(version, expired),
            warning => warning,
        };
        Ok(Committed { version, warning })
    }

    fn named_paths(&self) -> HashSet<String> {
        let mut paths = retention::paths_of(self.store(), &self.files, &self.state);
        paths.extend(self.changes.iter().flatten().map(|it| it.path.clone()));
        paths
    }

    /// Gives the feed an empty file if files change and no row does. With no file of the feed, a
    /// reader would take their rows for changes.
    fn finish_change_feed(&mut self) -> Result<()> {
        if !self.has_change_feed() {
            return Ok(());
        }
        change_feed::require_free_names(&self.schema)?;
        if self.changes.as_ref().is_some_and(Vec::is_empty) && self.changes_table() {
            let empty = RecordBatch::new_empty(change_feed::schema(&self.schema));
            let bytes = ParquetEncoder::new(&empty, &[], false)?.finish()?;
            let (path, size) = (new_changes_path(), bytes.content_length() as u64);
            self.staging.put(&path, bytes)?;
            self.changes = Some(vec![ChangeFile { path, size }]);
        }
        Ok(())
    }

    /// The files to delete once the commit has landed. The commit keeps `undo` from asking for
    /// them.
    fn expire(&mut self) -> Result<StoredFiles> {
        if !self.base.is_due_for_vacuum()? {
            return Ok(StoredFiles::default());
        }
        let (mut files, oldest) = self.base.expired()?;
        files.spare(&self.named_paths());
        self.state.kept_from = self.state.kept_from.max(oldest);
        Ok(files)
    }

    /// Writes the deletion vectors that have changed.
    fn write_deletion_vectors(&mut self) -> Result<()> {
        let store = self.store();
        let mut changed: Vec<_> = self
            .files
            .iter_mut()
            .filter(|file| file.has_new_deletions)
            .collect();
        if changed.is_empty() {
            return Ok(());
        }
        let deleted = changed.iter().map(|file| file.deletion_vector(store));
        let encoded = deletion_vectors::encode(&deleted.collect::<Result<Vec<_>>>()?)?;
        for (file, vector) in changed.iter_mut().zip(encoded.vectors) {
            file.add.deletion_vector = Some(vector);
            file.add.stats = Some(stats::loosened(file.add.stats.as_deref(), file.rows)?);
        }
        self.staging.put(&encoded.path, encoded.bytes)
    }

    /// The difference between the table and this draft, as Delta actions, and the checksum of the
    /// list of files that they leave.
    fn actions(&self, commit: Commit<'_>, id: StateId) -> Result<(Vec<Action>, u32)> {
        let now = chrono::Utc::now().timestamp_millis();
        let before: Vec<_> = self.base.files.iter().map(DataFile::add_action).collect();
        let after: Vec<_> = self.files.iter().map(DataFile::add_action).collect();
        let has_vectors = after.iter().any(|add| add.deletion_vector.is_some());
        let definition = TableDefinition {
            schema: &self.schema,
            is_new_schema: self.schema != self.base.schema,
            renames: &self.state.contents.renamed_columns,
            deletion_vectors: has_vectors.then_some(true).or(commit.deletion_vectors),
            properties: &self.state.properties,
            earlier_properties: &self.base.state.properties,
        };
        let mut actions = vec![info_action(commit.operation, self.base.version(), now)];
        actions.extend(definition.actions(self.base.head.as_ref())?);
        actions.extend(file_actions(
            &before,
            &after,
            commit.changes_rows,
            &self.moved,
            now,
        ));

        actions.extend(self.changes.iter().flatten().map(ChangeFile::action));
        let new_metadata = actions.iter().find_map(|action| match action {
            Action::Metadata(metadata) => Some(metadata),
            _ => None,
        });
        let metadata = new_metadata.or(self.base.head.as_ref().map(|head| &head.metadata));
        let metadata = metadata
            .ok_or("the first commit has no metadata")
            .or_bug()?;
        let listing = file_list::checksum(id, metadata, files_after(&before, &after));
        Ok((actions, listing))
    }

    /// Deletes the `expired` files, and writes a checkpoint if one is due. The commit has landed,
    /// so a failure is only a warning.
    fn tidy_up(&self, version: u64, expired: Result<StoredFiles>) -> Option<Warning> {
        let mut tidied = expired.and_then(|files| files.delete(self.store()));
        if checkpoints::follows(version) {
            tidied = tidied.and(checkpoints::write(self.store(), version));
        }
        let error = tidied.err()?;
        let message = format!("the commit landed, but tidying up failed: {error}");
        Some(Warning::new(WarningCode::CleanupFailed, message))
    }
}
