//! Writes checkpoints, and thins out the old ones.
//!
//! A checkpoint lists each file that was removed in the last week, for other engines' `VACUUM`. If
//! all were kept, a week of frequent runs would take room by the square of their number.

use std::time::Duration;

use chrono::{DateTime, Utc};
use deltalake_core::checkpoints::{cleanup_expired_logs_for, create_checkpoint};
use deltalake_core::{DeltaTable, DeltaTableError};
use everwas_core::error::Result;

use super::{log, properties};
use crate::storage::{LOG_FOLDER, Store};

/// A run adds most open files again with new deletion vectors, so the log grows faster than Delta's
/// default expects.
pub(super) const INTERVAL: u64 = 10;

/// Delta's default for `delta.logRetentionDuration`.
const RETENTION: Duration = Duration::from_hours(30 * 24);

/// Whether a checkpoint follows the commit of `version`.
pub(crate) fn follows(version: u64) -> bool {
    (version + 1).is_multiple_of(INTERVAL)
}

/// Writes a checkpoint of `version`, and deletes what the log no longer needs.
pub(crate) fn write(store: &Store, version: u64) -> Result<()> {
    log::drop_hadoop_checksum(store, &format!("{LOG_FOLDER}/_last_checkpoint"))?;
    let written = store.runtime().block_on(async {
        let mut table = DeltaTable::new(store.log().clone());
        table.load_version(version).await?;
        create_checkpoint(&table, None).await?;
        let snapshot = table.snapshot()?;
        let metadata = snapshot.metadata();
        // A protected checkpoint may go only together with all that is before it.
        let may_clean = properties::flag(metadata, "delta.enableExpiredLogCleanup") != Some(false)
            && !metadata
                .configuration()
                .contains_key("delta.requireCheckpointProtectionBeforeVersion");
        if may_clean {
            let retention = properties::retention(metadata, "delta.logRetentionDuration");
            let cutoff = DateTime::<Utc>::from(properties::cutoff(retention.unwrap_or(RETENTION)));
            cleanup_expired_logs_for(version, store.log(), cutoff.timestamp_millis(), None).await?;
        }
        Ok::<_, DeltaTableError>(may_clean)
    });
    let may_clean = written.map_err(|error| {
        store
            .location
            .failed(format_args!("write a checkpoint of `{store}`"), error)
    })?;
    if may_clean {
        thin_out(store, version)?;
    }
    Ok(())
}

/// Every version stays readable, from an earlier checkpoint and the entries after it.
fn thin_out(store: &Store, newest: u64) -> Result<()> {
    let files = store.list(LOG_FOLDER)?;
    let mut checkpoints = Vec::new();
    for file in &files {
        if let Some((version, "checkpoint.parquet")) = log::parse_name(file) {
            checkpoints.push((version, file.location.clone()));
        }
    }
    checkpoints.sort();
    // The oldest stays, as the entries before it may be gone.
    let needless = checkpoints
        .into_iter()
        .skip(1)
        .filter(|(version, _)| follows(*version) && !is_kept(*version, newest));
    store.delete_all(needless.map(|(_, path)| path).collect())
}

/// The last two checkpoints stay, for readers that are under way. So do the last two of every
/// hundredth commit, and that of every thousandth.
fn is_kept(version: u64, newest: u64) -> bool {
    let is_every = |step: u64| (version + 1).is_multiple_of(step);
    let age = newest.saturating_sub(version);
    age < 2 * INTERVAL || (age < 200 && is_every(100)) || is_every(1000)
}
