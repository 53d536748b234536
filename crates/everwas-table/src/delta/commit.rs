//! Makes a draft the table's next version, in one Delta commit or not at all.

use everwas_core::warning::{Warning, WarningCode};
use std::collections::{HashMap, HashSet};

use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::transaction::{CommitData, PROTOCOL};
use deltalake_core::kernel::{
    Action, Add, CommitInfo, MetadataExt, Remove, StructType, Transaction, new_metadata,
};
use deltalake_core::logstore::CommitOrBytes;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use everwas_core::error::{Error, ErrorKind, OrBug, Result};

use crate::state::StateId;
use crate::{DataFile, Draft, FORMAT, FORMAT_PROPERTY, deletion_vectors, log, protocol, stats};

/// A run adds most open files again with new masks, so the log grows faster than Delta's default
/// expects.
const CHECKPOINT_INTERVAL: u64 = 10;

/// How to commit a draft.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    /// What Delta's history calls it.
    pub operation: &'a str,
    /// Whether the table declares deletion vectors even before it has one, so that its protocol
    /// never changes.
    pub deletion_vectors: bool,
    /// False when rows only moved between files.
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

/// The ways in which a write to a table can end without a commit that is known to have landed.
#[derive(Debug)]
pub enum CommitError {
    /// Another writer committed first. The work can be done again on the newer version.
    Conflict(Error),
    /// The commit may have landed, or may still land. Doing the work again could do it twice.
    InDoubt(Error),
    /// Nothing was committed.
    Failed(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Conflict(error) | CommitError::Failed(error) => error,
            CommitError::InDoubt(error) => error.in_doubt(),
        }
    }
}

impl Draft<'_> {
    /// Fails with [`CommitError::Conflict`] if the table has moved on: rows worked out from an older
    /// version are never put on top of a newer one.
    pub fn commit(mut self, commit: Commit<'_>) -> Result<Committed, CommitError> {
        let version = self.base.next_version();
        let id = StateId::new(version);
        if commit.accepts_foreign || !self.base.has_foreign_changes()? {
            self.state.version = version;
        }
        let vectors = self.write_deletion_vectors()?;
        self.staging
            .put(&id.path(), serde_json::to_vec(&self.state).or_bug()?)?;
        self.staging.wait(0)?;
        self.store().require_conditional_puts(&id.path())?;
        self.store().stop.check()?;

        let now = chrono::Utc::now().timestamp_millis();
        let mut actions = vec![Action::CommitInfo(CommitInfo {
            timestamp: Some(now),
            operation: Some(format!("EVERWAS {}", commit.operation.to_uppercase())),
            operation_parameters: Some(HashMap::new()),
            read_version: self.base.version(),
            engine_info: Some(format!("everwas/{}", env!("CARGO_PKG_VERSION"))),
            ..CommitInfo::default()
        })];
        actions.extend(self.definition(commit)?);
        actions.extend(self.file_actions(commit.changes_rows, now));
        let outcome = self.send(actions, id, version);

        let may_have_landed = match &outcome {
            Ok(_) | Err(CommitError::InDoubt(_)) => true,
            Err(CommitError::Conflict(_) | CommitError::Failed(_)) => false,
        };
        if may_have_landed {
            let mut named: HashSet<_> = self
                .files
                .iter()
                .map(|file| file.path().to_owned())
                .collect();
            named.extend(
                self.state
                    .contents
                    .journal
                    .iter()
                    .map(|file| file.path.clone())
                    .chain(vectors)
                    .chain([id.path()]),
            );
            self.staging.keep(|path| named.contains(path));
        }
        match outcome {
            Ok(None) if is_checkpoint(version) => {
                let tidied =
                    log::checkpoint(self.store(), version).and_then(|()| self.base.expire_states());
                let warning = tidied.err().map(|error| {
                    Warning::new(
                        WarningCode::CleanupFailed,
                        format!("the commit landed, but tidying up failed: {error}"),
                    )
                });
                Ok(Committed { version, warning })
            }
            Ok(warning) => Ok(Committed { version, warning }),
            Err(error) => Err(error),
        }
    }

    /// Writes the changed masks as deletion vectors, and returns the path of their file.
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
        let encoded = deletion_vectors::encode(
            &changed
                .iter()
                .map(|file| file.deletion_vector(store))
                .collect::<Result<Vec<_>>>()?,
        )?;
        for (file, vector) in changed.iter_mut().zip(encoded.vectors) {
            file.add.deletion_vector = Some(vector);
            file.add.stats = Some(stats::loosened(file.add.stats.as_deref(), file.rows)?);
        }
        self.staging.put(&encoded.path, encoded.bytes)?;
        Ok(Some(encoded.path))
    }

    /// The `protocol` and `metaData` actions, where they change.
    fn definition(&self, commit: Commit<'_>) -> Result<Vec<Action>> {
        let before = self.base.head.as_ref();
        let mut protocol = match before {
            Some(head) => serde_json::to_value(&head.protocol).or_bug()?,
            None => protocol::plain(),
        };
        let needs_vectors = commit.deletion_vectors
            || self
                .files
                .iter()
                .any(|file| file.add.deletion_vector.is_some());
        let adds_vectors = needs_vectors && !protocol::has_vectors(&protocol);
        if adds_vectors {
            protocol = protocol::with_vectors(&protocol);
        }

        let mut actions = Vec::new();
        if before.is_none() || adds_vectors {
            actions.push(Action::Protocol(serde_json::from_value(protocol).or_bug()?));
        }
        if before.is_none() || adds_vectors || self.schema != self.base.schema {
            let schema: StructType = self.schema.as_ref().try_into_kernel().or_bug()?;
            let properties = [
                (FORMAT_PROPERTY, u64::from(FORMAT)),
                ("delta.checkpointInterval", CHECKPOINT_INTERVAL),
            ];
            let mut metadata = match before {
                Some(head) => head.metadata.clone().with_schema(&keep_annotations(
                    &schema,
                    &head.metadata.parse_schema().or_bug()?,
                )?),
                None => new_metadata(&schema, [""; 0], properties),
            };
            if adds_vectors {
                metadata = metadata.and_then(|data| {
                    data.add_config_key("delta.enableDeletionVectors".into(), "true".into())
                });
            }
            actions.push(Action::Metadata(metadata.or_bug()?));
        }
        Ok(actions)
    }

    fn file_actions(&self, data_change: bool, now: i64) -> Vec<Action> {
        let removed = only_in(&self.base.files, &self.files).map(|add| {
            Action::Remove(Remove {
                path: add.path.clone(),
                data_change,
                deletion_timestamp: Some(now),
                extended_file_metadata: Some(true),
                partition_values: Some(HashMap::new()),
                size: Some(add.size),
                deletion_vector: add.deletion_vector.clone(),
                ..Remove::default()
            })
        });
        let added = only_in(&self.files, &self.base.files).map(|add| {
            Action::Add(Add {
                data_change,
                ..add.clone()
            })
        });
        removed.chain(added).collect()
    }

    fn send(
        &self,
        actions: Vec<Action>,
        id: StateId,
        version: u64,
    ) -> Result<Option<Warning>, CommitError> {
        let store = self.store();
        let operation = DeltaOperation::Write {
            mode: SaveMode::Overwrite,
            partition_by: None,
            predicate: None,
        };
        if let Some(snapshot) = self
            .base
            .head
            .as_ref()
            .and_then(|head| head.snapshot.as_ref())
        {
            PROTOCOL
                .can_commit(snapshot, &actions, &operation)
                .map_err(|error| {
                    let message = format!("everwas cannot write to `{store}`: {error}");
                    Error::table(message).with_hint("remove that feature or setting from the table")
                })?;
        }
        let entry = CommitData::new(
            actions,
            operation,
            HashMap::new(),
            vec![Transaction::new(StateId::APP_ID, id.0)],
        );
        let entry = CommitOrBytes::LogBytes(entry.get_bytes().or_bug()?);
        let lost = || {
            let error = Error::new(
                ErrorKind::Conflict,
                format!("another writer committed to `{store}` first"),
            )
            .with_hint("nothing was changed; try again");
            CommitError::Conflict(error)
        };
        // Once the log has been cleaned up, this version's entry could be written although it has
        // long been passed.
        if self.base.is_cleaned_up()? {
            return Err(lost());
        }
        store.runtime().block_on(async {
            let Err(cause) = store
                .log()
                .write_commit_entry(version, entry, uuid::Uuid::new_v4())
                .await
            else {
                return Ok(None);
            };
            // An error can surface after the entry has landed, so the log has the last word.
            let failed = store
                .location
                .failed(format_args!("commit to `{store}`"), &cause);
            let entry = store
                .log()
                .read_commit_entry(version)
                .await
                .map_err(|error| log::unreadable(store, &error));
            match entry.and_then(|entry| {
                entry
                    .map(|bytes| log::parse_entry(store, version, &bytes))
                    .transpose()
            }) {
                Ok(Some(entry)) if entry.iter().any(|line| line.state_id() == Some(id)) => {
                    Ok(Some(Warning::new(
                        WarningCode::CommitLandedDespiteError,
                        format!("the commit landed, despite an error: {cause}"),
                    )))
                }
                Ok(Some(_)) => Err(lost()),
                Ok(None) if store.location.folder.is_some() => Err(CommitError::Failed(failed)),
                // A request that timed out may still arrive, so its files must stay.
                Ok(None) | Err(_) => Err(CommitError::InDoubt(failed)),
            }
        })
    }
}

fn is_checkpoint(version: u64) -> bool {
    (version + 1).is_multiple_of(CHECKPOINT_INTERVAL)
}

/// The files of `ours` that `theirs` lacks, or has with another deletion vector.
fn only_in<'a>(ours: &'a [DataFile], theirs: &'a [DataFile]) -> impl Iterator<Item = &'a Add> {
    let theirs: HashMap<_, _> = theirs
        .iter()
        .map(|file| (file.path(), &file.add.deletion_vector))
        .collect();
    ours.iter()
        .map(|file| &file.add)
        .filter(move |add| theirs.get(add.path.as_str()) != Some(&&add.deletion_vector))
}

/// `schema`, with the comments and other annotations that its columns have in `before`.
fn keep_annotations(schema: &StructType, before: &StructType) -> Result<StructType> {
    let fields = schema.fields().cloned().map(|mut field| {
        field.metadata = before
            .field(field.name())
            .map(|old| old.metadata.clone())
            .unwrap_or_default();
        field
    });
    StructType::try_new(fields).or_bug()
}
