//! A data file of a table, and what its name and statistics say without opening it.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use deltalake_core::kernel::Add;
use everwas_core::error::Result;
use everwas_rules::time::Time;
use roaring::RoaringTreemap;
use serde_json::value::RawValue;

use crate::delta::file_list::{self, CHECKSUM_TAG};
use crate::delta::{deletion_vectors, stats};
use crate::file_names::Role;
use crate::parquet_io::{Reader, Select};
use crate::storage::Store;

/// A Parquet file of a table, with its deletion vector.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub(crate) add: Add,
    /// Its number of rows, deleted ones included.
    pub rows: u64,
    /// The positions of the deleted rows, once they have been read or changed.
    deleted: OnceLock<Arc<RoaringTreemap>>,
    /// Whether `deleted` differs from the deletion vector that `add` names.
    pub(crate) has_new_deletions: bool,
}

impl DataFile {
    /// The file's `add` action in the Delta log.
    pub fn add_action(&self) -> &Add {
        &self.add
    }

    pub(crate) fn new(add: Add, rows: u64) -> Self {
        Self {
            add,
            rows,
            deleted: OnceLock::new(),
            has_new_deletions: false,
        }
    }

    /// A file that has just been written.
    pub(crate) fn written(
        path: String,
        size: u64,
        checksum: u32,
        rows: u64,
        stats: &stats::StatsCollector,
    ) -> Result<Self> {
        let size = size.cast_signed();
        let modification_time = chrono::Utc::now().timestamp_millis();
        Ok(Self::new(
            Add {
                path,
                size,
                modification_time,
                stats: Some(stats.json()?),
                tags: Some([(CHECKSUM_TAG.into(), Some(checksum.to_string()))].into()),
                ..Add::default()
            },
            rows,
        ))
    }

    /// Its path, relative to the table's folder.
    pub fn path(&self) -> &str {
        &self.add.path
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.add.size.unsigned_abs()
    }

    /// The CRC-32 of its bytes. A file of another engine or of format 1 has none.
    pub fn checksum(&self) -> Option<u32> {
        file_list::checksum_of_file(&self.add)
    }

    /// What it holds. `None` for a file that another engine wrote, which may hold anything.
    pub fn role(&self) -> Option<Role> {
        Role::of(self.path())
    }

    /// How many of its rows are deleted. This reads no file.
    pub fn deleted_rows(&self) -> u64 {
        let stored = || {
            self.add
                .deletion_vector
                .as_ref()
                .map_or(0, |vector| vector.cardinality.unsigned_abs())
        };
        self.deleted
            .get()
            .map_or_else(stored, |deleted| deleted.len())
    }

    /// How many of its rows are not deleted.
    pub fn live_rows(&self) -> u64 {
        self.rows.saturating_sub(self.deleted_rows())
    }

    /// The positions of its deleted rows. They are read on the first call.
    pub fn deletion_vector(&self, store: &Store) -> Result<&RoaringTreemap> {
        if let Some(deleted) = self.deleted.get() {
            return Ok(deleted);
        }
        let deleted = match &self.add.deletion_vector {
            Some(vector) => deletion_vectors::read(store, self.path(), vector)?,
            None => RoaringTreemap::new(),
        };
        Ok(self.deleted.get_or_init(|| Arc::new(deleted)))
    }

    pub(crate) fn delete_rows(&mut self, store: &Store, positions: &RoaringTreemap) -> Result<()> {
        self.deleted = Arc::new(self.deletion_vector(store)? | positions).into();
        self.has_new_deletions = true;
        Ok(())
    }

    /// Just those of its rows that `other`, another version of this file, has deleted, if any.
    pub(crate) fn deleted_in(&self, other: &Self, store: &Store) -> Result<Option<Self>> {
        let is_alike = self.add.deletion_vector == other.add.deletion_vector;
        if is_alike && !self.has_new_deletions && !other.has_new_deletions {
            return Ok(None);
        }
        let kept = other.deletion_vector(store)? - self.deletion_vector(store)?;
        let mut all = RoaringTreemap::new();
        all.insert_range(0..self.rows);
        Ok((!kept.is_empty()).then(|| Self {
            deleted: Arc::new(all - kept).into(),
            ..self.clone()
        }))
    }

    fn stats(&self) -> stats::LoggedStats<'_> {
        self.add
            .stats
            .as_deref()
            .and_then(|stats| serde_json::from_str(stats).ok())
            .unwrap_or_default()
    }

    /// Whether `column` is known to have no NULL.
    pub fn has_no_null(&self, column: &str) -> bool {
        self.stats()
            .null_count
            .get(column)
            .is_some_and(|count| count.get() == "0")
    }

    /// A range that holds every value of a date or timestamp column. Without statistics it is all
    /// of time.
    pub fn time_range(&self, column: &str) -> RangeInclusive<Time> {
        let bound = |value: Option<&&RawValue>| {
            let text: &str = serde_json::from_str(value?.get()).ok()?;
            Some((text.parse::<Time>().ok()?, text.len()))
        };
        let stats = self.stats();
        let max = bound(stats.max_values.get(column)).map(|(max, length)| {
            // Other writers cut a timestamp's maximum to the millisecond. We round ours up.
            let may_be_cut = length > "2024-03-01".len() && self.role().is_none();
            max.plus_micros(if may_be_cut { 999 } else { 0 })
        });
        let min = bound(stats.min_values.get(column)).map(|(min, _)| min);
        min.unwrap_or(Time::MIN)..=max.unwrap_or(Time::MAX)
    }

    /// Reads its footer.
    pub fn open<'a>(&'a self, store: &'a Store) -> Result<Reader<'a>> {
        Ok(Reader::open(store, self.path(), self.size())?.expecting(self.checksum()))
    }

    /// Selects the rows that are not deleted.
    pub fn live(&self, store: &Store) -> Result<Select<'_>> {
        Ok(Select::Except(self.deletion_vector(store)?))
    }
}
