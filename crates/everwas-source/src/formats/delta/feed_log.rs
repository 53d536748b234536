//! Which commits of a Delta table's change data feed can still be read.

use std::collections::BTreeMap;

use bytes::Bytes;
use delta_kernel::table_changes::TableChanges;
use delta_kernel::{DeltaResult, Version};
use everwas_core::error::{Error, Result};
use everwas_table::storage::LOG_FOLDER;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::DeltaTable;

/// A commit's file in the log.
#[derive(Clone, Copy)]
pub(crate) struct LoggedCommit {
    pub version: Version,
    pub size: u64,
    /// Its time in milliseconds, unless the commit itself holds that.
    pub millis: Option<i64>,
}

/// The parts of a line of a commit that name the files of its changes.
#[derive(Deserialize)]
struct Action {
    cdc: Option<FileAction>,
    add: Option<FileAction>,
    remove: Option<FileAction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileAction {
    path: String,
    #[serde(default)]
    data_change: bool,
}

impl DeltaTable {
    /// The commits that the log can replay, oldest first. They lead up to the newest without a gap.
    pub(crate) fn commits(&self) -> Result<Vec<LoggedCommit>> {
        let log = self.location.list(LOG_FOLDER)?;
        let in_log: BTreeMap<_, _> = log
            .iter()
            .filter_map(|file| Some((version_of(file, "json")?, file)))
            .collect();
        let newest = self.snapshot.version();
        let unbroken = (0..=newest)
            .rev()
            .take_while(|version| in_log.contains_key(version));
        let Some(first) = unbroken.last() else {
            return Ok(Vec::new());
        };
        // A commit can be read only with the table's state at it, and that needs a checkpoint or
        // the log from its start.
        let checkpoints = log
            .iter()
            .filter_map(|file| version_of(file, "checkpoint."));
        let checkpoint = checkpoints.filter(|version| version + 1 >= first).min();
        let oldest = if first == 0 {
            0
        } else {
            checkpoint.unwrap_or(first).max(first)
        };

        let has_own_times =
            self.snapshot.table_properties().enable_in_commit_timestamps == Some(true);
        let mut millis = i64::MIN;
        let mut commits = Vec::new();
        for (&version, file) in in_log.range(..=newest) {
            // Clocks differ and copies reorder files, so Delta makes the times rise with the
            // version.
            millis = file.last_modified.timestamp_millis().max(millis + 1);
            if version >= oldest {
                commits.push(LoggedCommit {
                    version,
                    size: file.size,
                    millis: (!has_own_times).then_some(millis),
                });
            }
        }
        Ok(commits)
    }

    pub(super) fn changes(&self, version: Version) -> DeltaResult<TableChanges> {
        TableChanges::try_new(
            self.url.clone(),
            self.engine.as_ref(),
            version,
            Some(version),
        )
    }

    /// Whether the feed was off at `version`. Any other failure is left to surface when the commit
    /// is read, rather than have it skipped unseen.
    pub(crate) fn lacks_feed(&self, version: Version) -> bool {
        use delta_kernel::Error as E;
        let is_off = |error: &E| matches!(error, E::ChangeDataFeedUnsupported(_));
        self.changes(version).is_err_and(|error| match &error {
            E::Backtraced { source, .. } => is_off(source),
            other => is_off(other),
        })
    }

    /// A hash of a commit, which tells it from another of that version in a copy of the table.
    pub(crate) fn commit_hash(&self, version: Version) -> Result<String> {
        let hash = xxhash_rust::xxh3::xxh3_64(&self.commit_bytes(version)?);
        Ok(format!("{hash:016x}"))
    }

    fn commit_bytes(&self, version: Version) -> Result<Bytes> {
        let location = &self.location;
        let path = Path::from(format!("{LOG_FOLDER}/{version:020}.json"));
        location
            .wait(async { location.objects.get(&path).await?.bytes().await })
            .map_err(|error| location.failed(format_args!("read `{}/{path}`", self.label), error))
    }

    /// Whether a file that holds changes of this commit has been deleted.
    pub(super) fn is_vacuumed(&self, version: Version) -> Result<bool> {
        let commit = self.commit_bytes(version)?;
        let mut of_feed = Vec::new();
        let mut of_table = Vec::new();
        for action in serde_json::Deserializer::from_slice(&commit).into_iter() {
            let Action { cdc, add, remove } =
                action.map_err(|error| super::unreadable(&self.label, &error))?;
            of_feed.extend(cdc);
            of_table.extend(
                add.into_iter()
                    .chain(remove)
                    .filter(|file| file.data_change),
            );
        }
        // A commit that has files of changes is read from those alone.
        let files = if of_feed.is_empty() {
            of_table
        } else {
            of_feed
        };
        self.lacks_any(
            files
                .iter()
                .map(|file| percent_decode_str(&file.path).decode_utf8_lossy()),
        )
    }

    /// Whether one of these files is missing from the table's folder.
    pub(super) fn lacks_any(&self, names: impl Iterator<Item = impl AsRef<str>>) -> Result<bool> {
        let location = &self.location;
        for name in names {
            let name = name.as_ref();
            // A file elsewhere is named by its URL, and is not this table's to vacuum.
            let path = match Path::parse(name) {
                Ok(path) if !name.contains(":/") => path,
                _ => continue,
            };
            match location.wait(location.objects.head(&path)) {
                Ok(_) => {}
                Err(object_store::Error::NotFound { .. }) => return Ok(true),
                Err(error) => {
                    return Err(
                        location.failed(format_args!("read `{}/{name}`", self.label), error)
                    );
                }
            }
        }
        Ok(false)
    }

    /// The error for a gap, if the commit at `version` cannot be read for good.
    pub(super) fn gap_at(&self, version: Version) -> Option<Error> {
        let loss = |version| {
            if self.lacks_feed(version) {
                Some("the feed was off then")
            } else if self.is_vacuumed(version).unwrap_or(false) {
                Some("its files were vacuumed")
            } else {
                None
            }
        };
        let reason = loss(version)?;
        let last = (version..=self.snapshot.version()).rfind(|version| loss(*version).is_some())?;
        Some(self.gap(version, reason, last + 1))
    }

    /// The error for a feed that lacks the commit at `version`, and is whole from `resume` on.
    pub(crate) fn gap(&self, version: Version, reason: &str, resume: Version) -> Error {
        Error::input(format!(
            "the change feed of `{}` has a gap at version {version}: {reason}",
            self.label
        ))
        .with_hint(format!(
            "restore what is missing, or give the model another name to start from the table's \
             rows; to go on without any change before version {resume} that no run has read, set \
             the source's `start_version = {resume}`"
        ))
    }
}

/// The version of a file of the log whose name goes on with `.` and this `kind`.
fn version_of(file: &ObjectMeta, kind: &str) -> Option<Version> {
    let name = file
        .location
        .as_ref()
        .strip_prefix(LOG_FOLDER)?
        .strip_prefix('/')?;
    let (version, rest) = name.split_once('.')?;
    let is_kind = rest == kind || (kind.ends_with('.') && rest.starts_with(kind));
    version.parse().ok().filter(|_| is_kind)
}
