//! A Delta table's change data feed. Each commit counts as a file, so a run reads only the commits
//! that are new.

use std::sync::{Arc, mpsc};
use std::{iter, thread};

use arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Fields, Schema};
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{DeltaResult, Snapshot, Version};
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_table::change_feed::{CHANGE_TYPE, PAIRED, UNPAIRED};

use super::DeltaTable;
use super::feed_log::LoggedCommit;
use crate::cast::deliver;
use crate::columns::{COMMIT_TIMESTAMP, Column, Usage, Wanted};
use crate::morsel;
use crate::morsel::{Morsel, Morsels};
use crate::pruning::Condition;
use crate::reader::{DecodedRows, SourceReader};
use crate::source::{SourceFile, SourcePart};

const COMMIT_VERSION: &str = "_commit_version";

/// The table's columns, then those of the feed.
pub(crate) fn columns(table: &DeltaTable) -> Vec<Column> {
    let added = [
        (CHANGE_TYPE, DataType::Utf8View),
        (COMMIT_VERSION, DataType::Int64),
        (COMMIT_TIMESTAMP, everwas_core::types::timestamp()),
    ];
    let added = added.map(|(name, data_type)| Column::new(name, Some(data_type)));
    table.columns().into_iter().chain(added).collect()
}

/// The commit at `version` as a file of the source.
pub(crate) fn commit_file(table: &DeltaTable, version: Version) -> SourceFile {
    SourceFile {
        name: format!("{version:020}"),
        signature: table.snapshot.metadata().id().to_owned(),
    }
}

/// The changes of one commit.
pub(crate) struct FeedCommit {
    /// The newest version, whose columns the changes are given in.
    pub table: Arc<DeltaTable>,
    pub logged: LoggedCommit,
    /// Whether all rows of its version are given, as inserts, in place of its changes.
    pub is_all_rows: bool,
    /// Whether it has no rows once it is vacuumed, as a file that was applied and then purged.
    pub may_be_purged: bool,
}

impl FeedCommit {
    pub(crate) fn into_part(self) -> SourcePart {
        let mut file = commit_file(&self.table, self.logged.version);
        if self.is_all_rows {
            file.signature += " rows";
        }
        SourcePart {
            file,
            size: self.logged.size,
            reader: Arc::new(self),
        }
    }

    fn place(&self) -> String {
        format!("version {} of `{}`", self.logged.version, self.table.label)
    }

    /// The position among a version's `fields` of the column that is now called `name`.
    fn position(&self, fields: &Fields, name: &str) -> Option<usize> {
        let table = &self.table;
        let physical = match table.fields.find(name) {
            Some((_, field)) => table.physical_name(field),
            None if [CHANGE_TYPE, COMMIT_TIMESTAMP].contains(&name) => name,
            None => return None,
        };
        fields
            .iter()
            .position(|field| names::same(table.physical_name(field), physical))
    }

    /// Fills in the columns that have one value for the whole commit.
    fn add_own(
        &self,
        decoded: &mut DecodedRows,
        wanted: &[Wanted],
        millis: Option<i64>,
    ) -> Result<()> {
        let rows = decoded.rows;
        for (column, wanted) in decoded.columns.iter_mut().zip(wanted) {
            let values: ArrayRef = match (wanted.name.as_str(), millis) {
                (CHANGE_TYPE, _) if self.is_all_rows => {
                    Arc::new(StringViewArray::from(vec!["insert"; rows]))
                }
                (COMMIT_VERSION, _) => Arc::new(Int64Array::from_value(
                    self.logged.version.cast_signed(),
                    rows,
                )),
                (COMMIT_TIMESTAMP, Some(millis)) => Arc::new(
                    TimestampMicrosecondArray::from_value(millis.saturating_mul(1000), rows)
                        .with_timezone("UTC"),
                ),
                _ => continue,
            };
            *column = Some(deliver(&values, wanted, &self.place())?);
        }
        Ok(())
    }

    /// All rows of the commit's version.
    fn read_rows(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>> {
        let version = self.logged.version;
        let table = self.table.as_of(version)?;
        let parts = table.parts()?;
        if version < self.table.snapshot.version()
            && table.lacks_any(parts.iter().map(|part| &part.file.name))?
        {
            if self.may_be_purged {
                return Ok(Box::new(iter::empty()));
            }
            return Err(table.gap(version, "its rows were vacuumed", version + 1));
        }
        let millis = match self.logged.millis {
            Some(millis) => millis,
            None => self
                .own_millis()
                .map_err(|error| super::unreadable(&table.label, &error))?,
        };
        let as_named_then = |wanted: &Wanted| {
            let at = self.position(&table.fields, &wanted.name);
            Wanted {
                name: at
                    .map(|at| table.fields[at].name().clone())
                    .unwrap_or_default(),
                ..wanted.clone()
            }
        };
        let then: Arc<[_]> = wanted.iter().map(as_named_then).collect();
        let rows = parts.into_iter().flat_map(move |part| {
            part.reader
                .read(Arc::clone(&then), &Condition::All(Vec::new()))
                .unwrap_or_else(|error| Box::new(iter::once(morsel::failed(error))))
        });
        Ok(morsel::map(Box::new(rows), move |mut decoded| {
            self.add_own(&mut decoded, &wanted, Some(millis))?;
            Ok(decoded)
        }))
    }

    /// The time that the commit itself holds.
    fn own_millis(&self) -> DeltaResult<i64> {
        let engine = self.table.engine.as_ref();
        let snapshot =
            Snapshot::builder_for(self.table.url.clone()).at_version(self.logged.version);
        snapshot.build(engine)?.get_timestamp(engine)
    }

    /// The commit's changes. The kernel's iterator cannot move between threads, so it gets one of
    /// its own.
    fn read_changes(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Changes {
        let (sender, receiver) = mpsc::sync_channel(2);
        let thread = thread::spawn(move || {
            let ended = self.each_chunk(&wanted, |rows| sender.send(Ok(Some(rows))).is_ok());
            let _ = sender.send(ended.map(|()| None));
        });
        Changes {
            receiver,
            _thread: JoinOnDrop(Some(thread)),
        }
    }

    fn each_chunk(
        &self,
        wanted: &[Wanted],
        mut each: impl FnMut(DecodedRows) -> bool,
    ) -> Result<()> {
        let table = &self.table;
        let version = self.logged.version;
        if self.may_be_purged && table.is_vacuumed(version)? {
            return Ok(());
        }
        let place = self.place();
        let failed = |error: delta_kernel::Error| {
            // Only as text, since the errors beneath it may hold a signed URL.
            let other = || {
                Error::storage(
                    format_args!("read the changes in {place}"),
                    error.to_string(),
                )
                .with_hint("try again; if that file is damaged, restore it from a backup")
            };
            table.gap_at(version).unwrap_or_else(other)
        };
        let changes = table.changes(version).map_err(failed)?;
        let schema: Schema = changes
            .schema()
            .try_into_arrow()
            .map_err(|error| super::unreadable(&table.label, &error))?;
        let positions: Vec<_> = wanted
            .iter()
            .map(|wanted| self.position(&schema.fields, &wanted.name))
            .collect();
        let scan = changes.into_scan_builder().build().map_err(failed)?;
        for data in scan.execute(Arc::clone(&table.engine)).map_err(failed)? {
            let data = data
                .and_then(ArrowEngineData::try_from_engine_data)
                .map_err(failed)?;
            let records = RecordBatch::from(data);
            require_known_changes(&records, &place)?;
            let column = |(at, wanted): (&Option<usize>, &Wanted)| {
                at.map(|at| deliver(records.column(at), wanted, &place))
                    .transpose()
            };
            let mut decoded = DecodedRows {
                rows: records.num_rows(),
                lines: Vec::new(),
                columns: positions
                    .iter()
                    .zip(wanted)
                    .map(column)
                    .collect::<Result<_>>()?,
            };
            self.add_own(&mut decoded, wanted, self.logged.millis)?;
            if !each(decoded) {
                break;
            }
        }
        Ok(())
    }
}

/// Fails at a change type that Delta does not have. A model would take it for an insert.
fn require_known_changes(records: &RecordBatch, place: &str) -> Result<()> {
    let types = records
        .column_by_name(CHANGE_TYPE)
        .and_then(|column| column.as_string_opt::<i32>())
        .ok_or_else(|| Error::internal("a change feed has no change types"))?;
    let mut types = types.iter().map(Option::unwrap_or_default);
    let Some(unknown) = types.find(|it| !UNPAIRED.contains(it) && !PAIRED.contains(it)) else {
        return Ok(());
    };
    Err(Error::table(format!(
        "{place} is damaged: {unknown:?} is no `{CHANGE_TYPE}`"
    ))
    .with_hint("restore that version's files under `_change_data` from a backup"))
}

impl SourceReader for FeedCommit {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        Ok(columns(&self.table))
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>, _: &Condition) -> Result<Morsels<DecodedRows>> {
        if self.is_all_rows {
            return self.read_rows(wanted);
        }
        let chunks = iter::once_with(move || self.read_changes(wanted)).flatten();
        Ok(Box::new(
            iter::once(Box::new(chunks) as Morsel<DecodedRows>),
        ))
    }

    fn estimated_rows(&self) -> Option<u64> {
        None
    }
}

/// The chunks that a commit's thread sends, and then `None`.
struct Changes {
    /// It is dropped first, which tells the thread to stop.
    receiver: mpsc::Receiver<Result<Option<DecodedRows>>>,
    _thread: JoinOnDrop,
}

impl Iterator for Changes {
    type Item = Result<DecodedRows>;

    /// Only the explicit end counts, so that a thread that died cannot pass for a short commit.
    fn next(&mut self) -> Option<Self::Item> {
        self.receiver
            .recv()
            .unwrap_or_else(|error| Err(Error::internal(error).with_source(error)))
            .transpose()
    }
}

/// Waits for a thread. The kernel panics if it outlives the runtime, as it would when another
/// commit fails the run.
struct JoinOnDrop(Option<thread::JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
