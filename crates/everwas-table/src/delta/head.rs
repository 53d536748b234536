//! A version's protocol and metadata, and reading a version through Delta's kernel.

use deltalake_core::DeltaTableError;
use deltalake_core::kernel::{Add, EagerSnapshot, Metadata, Protocol};
use everwas_core::error::{Error, Result};
use everwas_rules::table_properties::DELETION_VECTORS;

use super::{log, properties, protocol};
use crate::file_names::{OWN_FOLDER, StateId};
use crate::storage::{LOG_FOLDER, Store};

/// The table property that marks a table as made by everwas, and holds its format.
pub(super) const FORMAT_PROPERTY: &str = "everwas.format";
/// The format that this release writes, and the newest that it reads.
pub(super) const FORMAT: u32 = 2;

/// What the log says of a version, besides its files.
pub(crate) struct Head {
    pub version: u64,
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub state_id: StateId,
    /// Whether Delta's kernel read the log, rather than [`replay`](super::replay).
    pub was_read_by_kernel: bool,
}

impl Head {
    /// Whether new deletion vectors may be written. Another program may have turned them off: by
    /// setting the property to false, or by taking it away from a table that has the feature.
    pub(crate) fn allows_vectors(&self) -> bool {
        properties::flag(&self.metadata, DELETION_VECTORS)
            .unwrap_or_else(|| !self.declares_vectors())
    }

    pub(crate) fn declares_vectors(&self) -> bool {
        serde_json::to_value(&self.protocol).is_ok_and(|it| protocol::has_vectors(&it))
    }
}

/// Has the kernel read a version and the `add` actions of its files. `None` is the newest version.
pub(crate) fn read_by_kernel(store: &Store, version: Option<u64>) -> Result<(Head, Vec<Add>)> {
    let loaded = store.runtime().block_on(async {
        let snapshot = EagerSnapshot::try_new(store.log(), version).await?;
        let state_id = snapshot
            .transaction_version(store.log(), StateId::APP_ID)
            .await?;
        Ok::<_, DeltaTableError>((snapshot, state_id.map(StateId)))
    });
    let (snapshot, state_id) = loaded.map_err(|error| log::unreadable(store, error))?;
    check_format(store, snapshot.metadata())?;
    let state_id = state_id
        .ok_or_else(|| store.damaged(LOG_FOLDER, "it has lost the `txn` action of everwas"))?;
    let views = snapshot
        .try_log_data()
        .map_err(|error| log::unreadable(store, error))?;
    #[expect(
        deprecated,
        reason = "a file must be added again, as it was, to give it a deletion vector"
    )]
    let adds = views.iter().map(|view| view.add_action()).collect();
    let head = Head {
        version: snapshot.version(),
        protocol: snapshot.protocol().clone(),
        metadata: snapshot.metadata().clone(),
        state_id,
        was_read_by_kernel: true,
    };
    Ok((head, adds))
}

/// Does what [`check_format`] does for the newest version, if the kernel can read that.
pub(crate) fn check_newest_format(store: &Store) -> Result<()> {
    match store
        .runtime()
        .block_on(EagerSnapshot::try_new(store.log(), None))
    {
        Ok(snapshot) => check_format(store, snapshot.metadata()),
        Err(_) => Ok(()),
    }
}

/// Fails unless everwas made the table, knows its format, and can write to it.
pub(crate) fn check_format(store: &Store, metadata: &Metadata) -> Result<()> {
    let properties = metadata.configuration();
    let Some(format) = properties.get(FORMAT_PROPERTY) else {
        if !store.list(OWN_FOLDER)?.is_empty() {
            let lost = format_args!("it has lost the property `{FORMAT_PROPERTY}`");
            return Err(store.damaged(LOG_FOLDER, lost).with_hint(
                "restore the log from a backup, or undo the commit of the program that removed it",
            ));
        }
        return Err(Error::table(format!(
            "`{store}` is a Delta table that everwas did not make"
        ))
        .with_hint("move it away, or give the model another name"));
    };
    if !format.parse().is_ok_and(|format: u32| format <= FORMAT) {
        return Err(Error::table(format!(
            "`{store}` has format {format}, and this everwas knows formats up to {FORMAT}"
        ))
        .with_hint("upgrade everwas"));
    }
    let feature = if !metadata.partition_columns().is_empty() {
        "partition columns"
    } else if properties
        .get("delta.columnMapping.mode")
        .is_some_and(|mode| mode != "none")
    {
        "column mapping"
    } else {
        return Ok(());
    };
    Err(Error::table(format!(
        "another program gave `{store}` {feature}, which everwas cannot write"
    ))
    .with_hint("remove that from the table"))
}
