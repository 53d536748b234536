//! A Delta table's change data feed. Each commit counts as a file, so a run reads only the commits
//! that are new.

use std::sync::{Arc, mpsc};
use std::{iter, thread};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_changes::TableChanges;
use delta_kernel::{DeltaResult, Version};
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_table::storage::LOG_FOLDER;
use object_store::ObjectMeta;

use super::DeltaTable;
use crate::cast::deliver;
use crate::columns::{Column, Usage, Wanted};
use crate::morsel::{Morsel, Morsels};
use crate::pruning::Condition;
use crate::reader::{DecodedRows, SourceReader};
use crate::source::{SourceFile, SourcePart};

/// The table's columns, then those of the feed.
pub(crate) fn columns(table: &DeltaTable) -> Vec<Column> {
    let added = [
        ("_change_type", DataType::Utf8View),
        ("_commit_version", DataType::Int64),
        ("_commit_timestamp", everwas_core::types::timestamp()),
    ];
    let added = added.map(|(name, data_type)| Column {
        name: name.into(),
        data_type: Some(data_type),
    });
    table.columns().into_iter().chain(added).collect()
}

/// The commits from the first that has a feed and is still in the log.
pub(crate) fn parts(table: &Arc<DeltaTable>) -> Result<Vec<SourcePart>> {
    let newest = table.snapshot.version();
    if table.snapshot.table_properties().enable_change_data_feed != Some(true) {
        return Err(Error::project(format!(
            "the Delta table `{}` keeps no change data feed",
            table.label
        ))
        .with_hint(
            "set its property `delta.enableChangeDataFeed` to `true`, or remove `change_feed`",
        ));
    }
    let log = table.location.list(LOG_FOLDER)?;
    let commit = |file: &ObjectMeta| {
        let version = file.location.filename()?.strip_suffix(".json")?;
        Some((version.parse().ok()?, file.size))
    };
    let mut commits: Vec<(Version, u64)> = log
        .iter()
        .filter_map(commit)
        .filter(|(version, _)| *version <= newest)
        .collect();
    commits.sort_unstable();
    // Any other failure is left to surface when the commit is read, rather than have it skipped
    // unseen.
    let lacks_feed = |version| {
        use delta_kernel::Error as E;
        let is_off = |error: &E| matches!(error, E::ChangeDataFeedUnsupported(_));
        changes(table, version).is_err_and(|error| match &error {
            E::Backtraced { source, .. } => is_off(source),
            other => is_off(other),
        })
    };
    // A commit can be read only with the table's state at it, and that needs a checkpoint or the
    // log from its start.
    let oldest = if commits.first().is_some_and(|(version, _)| *version == 0) {
        0
    } else {
        first_checkpoint(&log)
    };
    let commits = commits
        .into_iter()
        .skip_while(|(version, _)| *version < oldest || lacks_feed(*version));
    let part = |(version, size): (Version, u64)| SourcePart {
        file: SourceFile {
            name: format!("{version:020}"),
            signature: table.snapshot.metadata().id().to_owned(),
        },
        size,
        reader: Arc::new(FeedCommit {
            table: Arc::clone(table),
            version,
        }),
    };
    Ok(commits.map(part).collect())
}

fn first_checkpoint(log: &[ObjectMeta]) -> Version {
    let version = |file: &ObjectMeta| {
        let (version, _) = file.location.filename()?.split_once(".checkpoint.")?;
        version.parse().ok()
    };
    log.iter().filter_map(version).min().unwrap_or(0)
}

fn changes(table: &DeltaTable, version: Version) -> DeltaResult<TableChanges> {
    TableChanges::try_new(
        table.url.clone(),
        table.engine.as_ref(),
        version,
        Some(version),
    )
}

/// The changes of one commit.
struct FeedCommit {
    table: Arc<DeltaTable>,
    version: Version,
}

impl FeedCommit {
    /// The kernel's iterator cannot move between threads, so it gets one of its own.
    fn chunks(self: Arc<Self>, doing: String) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let (sender, receiver) = mpsc::sync_channel(2);
        thread::spawn(move || {
            let ended = self
                .each_chunk(|records| sender.send(Ok(Some(records))).is_ok())
                .map(|()| None);
            let _ = sender.send(ended.map_err(|error| {
                // Only as text, since the errors beneath it may hold a signed URL.
                Error::storage(doing, error.to_string())
                    .with_hint("the feed may have been off then, or its files vacuumed")
            }));
        });
        // Only the explicit end counts, so that a thread that died cannot pass for a short commit.
        iter::from_fn(move || {
            receiver
                .recv()
                .unwrap_or_else(|error| Err(Error::internal(error).with_source(error)))
                .transpose()
        })
    }

    fn each_chunk(&self, mut each: impl FnMut(RecordBatch) -> bool) -> DeltaResult<()> {
        let scan = changes(&self.table, self.version)?
            .into_scan_builder()
            .build()?;
        for data in scan.execute(Arc::clone(&self.table.engine))? {
            if !each(ArrowEngineData::try_from_engine_data(data?)?.into()) {
                break;
            }
        }
        Ok(())
    }
}

impl SourceReader for FeedCommit {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        Ok(columns(&self.table))
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>, _: &Condition) -> Result<Morsels<DecodedRows>> {
        let place = format!("version {} of `{}`", self.version, self.table.label);
        let doing = format!("read the changes in {place}");
        let chunks = iter::once_with(move || self.chunks(doing)).flatten();
        let decode = move |records: Result<RecordBatch>| {
            let records = records?;
            let column = |wanted: &Wanted| {
                let at = records
                    .schema_ref()
                    .fields()
                    .iter()
                    .position(|field| names::same(field.name(), &wanted.name));
                at.map(|at| deliver(records.column(at), wanted, &place))
                    .transpose()
            };
            Ok(DecodedRows {
                rows: records.num_rows(),
                columns: wanted.iter().map(column).collect::<Result<_>>()?,
            })
        };
        Ok(Box::new(iter::once(
            Box::new(chunks.map(decode)) as Morsel<DecodedRows>
        )))
    }

    fn estimated_rows(&self) -> Option<u64> {
        None
    }
}
