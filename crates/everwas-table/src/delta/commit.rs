//! The actions of one Delta commit, and writing them to the log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use arrow::datatypes::Schema;
use bytes::Bytes;
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::transaction::{CommitData, TransactionError};
use deltalake_core::kernel::{
    Action, Add, CommitInfo, Metadata, MetadataExt, Remove, StructType, Transaction, new_metadata,
};
use deltalake_core::logstore::CommitOrBytes;
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use everwas_core::error::{Error, ErrorKind, OrBug, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::renames::Renames;
use everwas_rules::table_properties::{APPEND_ONLY, CHANGE_FEED, DELETION_VECTORS};

use super::head::{FORMAT, FORMAT_PROPERTY, Head};
use super::{checkpoints, columns, log, properties, protocol};
use crate::file_names::StateId;
use crate::storage::Store;

/// How often an entry is put again after S3 has asked for that.
const RETRIES: u32 = 6;
/// The `lastUpdated` of our `txn` action: the end of the year 9999, in milliseconds. Under
/// `delta.setTransactionRetentionDuration`, Spark's checkpoints drop one that is older or has none.
const NEVER_EXPIRES: i64 = 253_402_300_799_000;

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

impl CommitError {
    /// The error for a writer that has lost the race for a table's next version.
    pub fn conflict(store: &Store) -> Self {
        let message = format!("another writer committed to `{store}` first");
        let error = Error::new(ErrorKind::Conflict, message);
        Self::Conflict(error.with_hint("nothing was changed; try again"))
    }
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

/// The `commitInfo` action, which Delta's history shows. `now` is in milliseconds.
pub(crate) fn info_action(operation: &str, read_version: Option<u64>, now: i64) -> Action {
    Action::CommitInfo(CommitInfo {
        timestamp: Some(now),
        operation: Some(format!("EVERWAS {}", operation.to_uppercase())),
        operation_parameters: Some(HashMap::new()),
        read_version,
        engine_info: Some(format!("everwas/{}", env!("CARGO_PKG_VERSION"))),
        info: [(log::FORMAT_FIELD.to_owned(), FORMAT.into())].into(),
        ..CommitInfo::default()
    })
}

/// What the `protocol` and `metaData` actions must say after a commit.
#[derive(Clone, Copy)]
pub(crate) struct TableDefinition<'a> {
    pub schema: &'a Schema,
    pub is_new_schema: bool,
    pub renames: &'a Renames,
    /// Whether the protocol has deletion vectors. `None` leaves it as it is.
    pub deletion_vectors: Option<bool>,
    /// The properties that the model asks for.
    pub properties: &'a BTreeMap<String, String>,
    /// Those that it asked for at the last commit.
    pub earlier_properties: &'a BTreeMap<String, String>,
}

impl TableDefinition<'_> {
    /// The `protocol` and `metaData` actions, where they differ from those of `before`.
    pub(crate) fn actions(self, before: Option<&Head>) -> Result<Vec<Action>> {
        let earlier = before.map(|head| serde_json::to_value(&head.protocol).or_bug());
        let earlier = earlier.transpose()?;
        let mut protocol = earlier.clone().unwrap_or_else(protocol::plain);
        let is_on = |name: &str| self.properties.get(name).is_some_and(|it| it == "true");
        let had_vectors = protocol::has_vectors(&protocol);
        let has_vectors = is_on(DELETION_VECTORS) || self.deletion_vectors.unwrap_or(had_vectors);
        if has_vectors && !had_vectors {
            // A table that is new has used no feature yet.
            protocol = protocol::with_vectors(earlier.as_ref());
        } else if had_vectors && !has_vectors {
            protocol = protocol::without_vectors(&protocol);
        }
        for (property, feature) in [(APPEND_ONLY, "appendOnly"), (CHANGE_FEED, "changeDataFeed")] {
            if is_on(property) {
                protocol = protocol::with_feature(protocol, feature);
            }
        }

        let stored = before.map(|head| head.metadata.configuration());
        let mut wanted = stored.cloned().unwrap_or_default();
        wanted.retain(|name, _| !self.earlier_properties.contains_key(name));
        wanted.insert(FORMAT_PROPERTY.into(), FORMAT.to_string());
        if has_vectors && (!had_vectors || self.earlier_properties.contains_key(DELETION_VECTORS)) {
            wanted.insert(DELETION_VECTORS.into(), "true".into());
        } else if had_vectors
            && !has_vectors
            && before
                .is_some_and(|it| properties::flag(&it.metadata, DELETION_VECTORS) == Some(true))
        {
            wanted.remove(DELETION_VECTORS);
        }
        wanted.extend(self.properties.clone());

        let mut actions = Vec::new();
        if earlier.as_ref() != Some(&protocol) {
            actions.push(Action::Protocol(serde_json::from_value(protocol).or_bug()?));
        }
        if !actions.is_empty() || stored != Some(&wanted) || self.is_new_schema {
            let mut metadata = self.metadata(before)?;
            for name in stored.into_iter().flat_map(HashMap::keys) {
                metadata = metadata.remove_config_key(name).or_bug()?;
            }
            for (name, value) in wanted {
                metadata = metadata.add_config_key(name, value).or_bug()?;
            }
            actions.push(Action::Metadata(metadata));
        }
        Ok(actions)
    }

    fn metadata(self, before: Option<&Head>) -> Result<Metadata> {
        let schema: StructType = self.schema.try_into_kernel().or_bug()?;
        let Some(head) = before else {
            let properties = [("delta.checkpointInterval", checkpoints::INTERVAL)];
            return new_metadata(&schema, [""; 0], properties).or_bug();
        };
        let before = head.metadata.parse_schema().or_bug()?;
        let schema = columns::keep_annotations(&schema, &before, self.renames)?;
        head.metadata.clone().with_schema(&schema).or_bug()
    }
}

/// The `remove` and `add` actions that turn the files of `before` into those of `after`. A file
/// with a new deletion vector gets both. The rows of the `moved` files have only changed files.
pub(crate) fn file_actions(
    before: &[&Add],
    after: &[&Add],
    changes_rows: bool,
    moved: &HashSet<String>,
    now: i64,
) -> Vec<Action> {
    let data_change = |add: &Add| changes_rows && !moved.contains(&add.path);
    let removed = only_in(before, after).map(|add| {
        Action::Remove(Remove {
            path: add.path.clone(),
            data_change: data_change(add),
            deletion_timestamp: Some(now),
            extended_file_metadata: Some(true),
            partition_values: Some(HashMap::new()),
            size: Some(add.size),
            deletion_vector: add.deletion_vector.clone(),
            ..Remove::default()
        })
    });
    let added = only_in(after, before).map(|add| {
        Action::Add(Add {
            data_change: data_change(add),
            ..add.clone()
        })
    });
    removed.chain(added).collect()
}

/// The `add` actions that the log will have in force after [`file_actions`].
pub(crate) fn files_after<'a>(before: &'a [&'a Add], after: &'a [&'a Add]) -> Vec<&'a Add> {
    let removed: HashSet<_> = only_in(before, after).map(|add| &add.path).collect();
    let staying = before
        .iter()
        .copied()
        .filter(|add| !removed.contains(&add.path));
    staying.chain(only_in(after, before)).collect()
}

/// The files of `ours` that `theirs` lacks, or has with another deletion vector.
fn only_in<'a>(ours: &'a [&'a Add], theirs: &'a [&'a Add]) -> impl Iterator<Item = &'a Add> {
    let theirs: HashMap<_, _> = theirs
        .iter()
        .map(|add| (add.path.as_str(), &add.deletion_vector))
        .collect();
    ours.iter()
        .copied()
        .filter(move |add| theirs.get(add.path.as_str()) != Some(&&add.deletion_vector))
}

/// Writes the entry of `version`, which follows `before`, unless another writer has. There is a
/// warning if the entry landed although the store reported an error.
pub(crate) fn write_entry(
    store: &Store,
    before: Option<&Head>,
    actions: Vec<Action>,
    id: StateId,
    version: u64,
) -> Result<Option<Warning>, CommitError> {
    let operation = DeltaOperation::Write {
        mode: SaveMode::Overwrite,
        partition_by: None,
        predicate: None,
    };
    if let Some(head) = before {
        require_writable(store, head, &actions)?;
    }
    let transactions = vec![Transaction::new_with_last_update(
        StateId::APP_ID,
        id.0,
        Some(NEVER_EXPIRES),
    )];
    let entry = CommitData::new(actions, operation, HashMap::new(), transactions);
    let entry = log::SEAL.apply(&entry.get_bytes().or_bug()?);
    let entry = entry
        .ok_or("an entry must start with its `commitInfo`")
        .or_bug()?;
    let entry = Bytes::from(entry);
    // Once the log has been cleaned up, this version's entry could be written although it has long
    // been passed.
    if log::is_cleaned_up(store, before.map(|head| head.version))? {
        return Err(CommitError::conflict(store));
    }
    let mut pauses = (0..RETRIES).map(|retry| Duration::from_millis(50 << retry));
    let cause = loop {
        let entry = CommitOrBytes::LogBytes(entry.clone());
        let write = store
            .log()
            .write_commit_entry(version, entry, uuid::Uuid::new_v4());
        let Err(cause) = store.runtime().block_on(write) else {
            return Ok(None);
        };
        // S3 also says this while another put of the entry is under way, which may yet fail.
        let is_open = matches!(cause, TransactionError::VersionAlreadyExists(_))
            && matches!(log::read_entry(store, version), Ok(None));
        match pauses.next().filter(|_| is_open) {
            Some(pause) => std::thread::sleep(pause),
            None => break cause,
        }
    };

    // An error can surface after the entry has landed, so the log has the last word.
    let failed = |cause| {
        store
            .location
            .failed(format_args!("commit to `{store}`"), cause)
    };
    match log::read_entry(store, version) {
        Ok(Some(entry)) if entry.iter().any(|line| line.state_id() == Some(id)) => {
            let message = format!("the commit landed, despite an error: {cause}");
            Ok(Some(Warning::new(
                WarningCode::CommitLandedDespiteError,
                message,
            )))
        }
        Ok(Some(_)) => Err(CommitError::conflict(store)),
        Ok(None) if store.location.folder.is_some() => Err(CommitError::Failed(failed(cause))),
        // A request that timed out may still arrive, so its files must stay.
        Ok(None) | Err(_) => Err(CommitError::InDoubt(failed(cause))),
    }
}

/// Fails if another program has given the table a feature or a setting that forbids these actions.
fn require_writable(store: &Store, head: &Head, actions: &[Action]) -> Result<()> {
    let protocol = serde_json::to_value(&head.protocol).or_bug()?;
    let unknown = protocol::unknown_features(&protocol);
    let new_metadata = actions.iter().find_map(|action| match action {
        Action::Metadata(metadata) => Some(metadata),
        _ => None,
    });
    let setting = properties::flag(new_metadata.unwrap_or(&head.metadata), APPEND_ONLY);
    let is_append_only = protocol::has_append_only(&protocol) && setting == Some(true);
    let removes_rows = |action: &Action| matches!(action, Action::Remove(file) if file.data_change);
    let mut keys = head.metadata.configuration().keys();
    let constraint = keys.find_map(|key| key.strip_prefix("delta.constraints."));
    let schema = head.metadata.parse_schema().or_bug()?;
    let reason = if !unknown.is_empty() {
        format!("it has unsupported table features: {}", unknown.join(", "))
    } else if let Some(name) = constraint {
        format!("it has a check constraint, `{name}`")
    } else if let Some(rule) = columns::unsupported_rule(&schema) {
        format!("it has {rule}")
    } else if is_append_only && actions.iter().any(removes_rows) {
        "it is append-only, as `delta.appendOnly` is true".to_owned()
    } else {
        return Ok(());
    };
    Err(
        Error::table(format!("everwas cannot write to `{store}`: {reason}")).with_hint(
            "remove that feature or setting from the table, and from the model if that sets it",
        ),
    )
}
