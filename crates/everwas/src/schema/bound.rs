//! A model's options, compiled against its table's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_core::rows::hash;
use everwas_sql::RowExpr;
use everwas_table::{Reader, Role, Sink, WritePartition, journal};

use super::change::ChangeDetector;
use super::earlier_keys::EarlierKey;
use super::lookup::schema_of;
use super::overwritten::Overwritten;
use super::unchanged::Unchanged;
use super::versions::VersionColumns;
use crate::keys::encoded::Keys;

/// The hash of a row's values of `scope_by`. It holds within one run.
pub(crate) type ScopeHash = u64;

/// A model whose key, change detector and time columns have been found in its table's columns.
pub(crate) struct BoundModel {
    pub table: SchemaRef,
    /// The table's columns without those that a history adds.
    pub data: SchemaRef,
    /// The columns of `data` that the query gives.
    pub given: SchemaRef,
    /// The `unique_key`, or what a table is partitioned by.
    pub key: Vec<RowExpr>,
    pub has_unique_key: bool,
    /// The columns that the key reads.
    pub key_columns: Vec<FieldRef>,
    /// The earlier forms of the key, in which forgotten keys may be known.
    pub earlier_keys: Vec<EarlierKey>,
    pub dedupe_by: Option<RowExpr>,
    pub delete_when: Option<RowExpr>,
    pub truncate_when: Option<RowExpr>,
    /// The parts of `sequence_by`.
    pub sequence: Vec<RowExpr>,
    /// The parts of `scope_by`.
    pub scope: Vec<RowExpr>,
    pub detector: ChangeDetector,
    pub overwritten: Overwritten,
    /// For a change feed, which values mean "as before".
    pub unchanged: Option<Unchanged>,
    /// The position of the ingest column in `data`.
    pub ingest: Option<usize>,
    /// The position of `updated_at` or the `time_column` in `data`.
    pub row_time: Option<usize>,
    pub versions: Option<VersionColumns>,
    /// The columns that files must have statistics for.
    pub searched: Vec<String>,
}

impl BoundModel {
    /// The columns that these expressions of the model's options read.
    pub(crate) fn read_by<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a RowExpr>,
    ) -> Vec<FieldRef> {
        let read = exprs.into_iter().flat_map(RowExpr::columns);
        let read = schema_of(read.map(|at| self.given.fields()[*at].clone()));
        read.fields().to_vec()
    }

    pub(super) fn time_columns(&self) -> impl Iterator<Item = FieldRef> {
        let places = self.ingest.into_iter().chain(self.row_time);
        places.map(|at| self.data.fields()[at].clone())
    }

    /// The columns that put a key's rows in order: their times, and those of `sequence_by`.
    pub(crate) fn order_columns(&self) -> Vec<FieldRef> {
        let sequence = self.read_by(&self.sequence);
        self.time_columns().chain(sequence).collect()
    }

    /// The columns that say what an event is and when.
    pub(super) fn event_columns(&self) -> Vec<FieldRef> {
        let conditions = self.delete_when.iter().chain(&self.truncate_when);
        [self.order_columns(), self.read_by(conditions)].concat()
    }

    /// Whether an open version always has its key's latest value of this column.
    pub(crate) fn is_current(&self, column: &FieldRef) -> bool {
        let is_compared = match &self.detector {
            ChangeDetector::Values { columns, .. } => columns.contains(column),
            ChangeDetector::Time(_) => false,
        };
        is_compared || self.overwritten.columns.fields()[..].contains(column)
    }

    /// Whether overwriting a version gives it the scope of the row that does so.
    pub(crate) fn is_scope_overwritten(&self) -> bool {
        let overwritten = &self.overwritten.columns.fields()[..];
        (self.read_by(&self.scope).iter()).any(|column| overwritten.contains(column))
    }

    /// Each row's scope.
    pub(crate) fn scopes(&self, chunk: &RecordBatch) -> Result<Vec<ScopeHash>> {
        let mut hashes = vec![0; chunk.num_rows()];
        for (part, place) in self.scope.iter().zip(1..) {
            hash::add_column(&part.evaluate(chunk)?, hash::mix(place), &mut hashes)?;
        }
        Ok(hashes)
    }

    /// The rows for which `delete_when` is true.
    pub(crate) fn deletes(&self, chunk: &RecordBatch) -> Result<BooleanBuffer> {
        meeting(self.delete_when.as_ref(), chunk)
    }

    /// The rows for which `truncate_when` is true.
    pub(crate) fn truncates(&self, chunk: &RecordBatch) -> Result<BooleanBuffer> {
        meeting(self.truncate_when.as_ref(), chunk)
    }

    /// Fails on a row that has NULL in its sequence.
    pub(crate) fn require_sequence(&self, chunk: &RecordBatch) -> Result<()> {
        for part in &self.sequence {
            let nulls = part.evaluate(chunk)?.logical_nulls();
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                return Err(Self::no_sequence(&self.key_text(chunk, row)?));
            }
        }
        Ok(())
    }

    /// The error for a row with this key and NULL in its sequence.
    pub(crate) fn no_sequence(key: &str) -> Error {
        Error::input(format!("`sequence_by` is NULL for key {key}"))
            .with_hint("every row needs its place in the order; fix the source, or use `coalesce`")
    }

    pub(crate) fn key_types(&self) -> impl Iterator<Item = &DataType> {
        self.key.iter().map(RowExpr::data_type)
    }

    /// A guess at the bytes that a key table needs to hold one key, beyond its entry.
    pub(crate) fn key_length(&self) -> usize {
        let widths: Vec<_> = self.key_types().map(DataType::primitive_width).collect();
        match widths.as_slice() {
            // A key of one word is stored in its entry.
            [Some(..=8)] => 0,
            widths => widths
                .iter()
                .map(|width| width.map_or(40, |width| width.max(8) + 1))
                .sum(),
        }
    }

    /// A guess at the bytes that one row takes in memory.
    pub(crate) fn row_length(&self) -> u64 {
        self.table
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(32) as u64)
            .sum()
    }

    /// Fails on a row that has no time of its own.
    pub(crate) fn require_row_times(&self, chunk: &RecordBatch) -> Result<()> {
        let Some(column) = self.row_time else {
            return Ok(());
        };
        if chunk.column(column).null_count() == 0 {
            return Ok(());
        }
        let row = (0..chunk.num_rows())
            .find(|row| chunk.column(column).is_null(*row))
            .unwrap_or(0);
        Err(self.no_time(&self.key_text(chunk, row)?))
    }

    /// The error for a row with this key and no time of its own.
    pub(crate) fn no_time(&self, key: &str) -> Error {
        let column = self
            .row_time
            .map_or("", |column| self.data.field(column).name());
        Error::input(format!("`{column}` is NULL for key {key}")).with_hint(
            "every row needs a time; fix the source, or give one in the query with `coalesce`",
        )
    }

    pub(crate) fn key_parts(&self, chunk: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.key.iter().map(|part| part.evaluate(chunk)).collect()
    }

    pub(crate) fn keys(&self, chunk: &RecordBatch) -> Result<Keys> {
        Keys::new(&self.key_parts(chunk)?)
    }

    /// One row's key, for a message.
    pub(crate) fn key_text(&self, chunk: &RecordBatch, row: usize) -> Result<String> {
        Ok(rows::text::key(&self.key_parts(chunk)?, row))
    }

    /// The key's columns and `more`.
    pub(crate) fn keyed(&self, more: impl IntoIterator<Item = FieldRef>) -> SchemaRef {
        schema_of(self.key_columns.iter().cloned().chain(more))
    }

    /// The fewest columns of `file` that give its rows' change tokens.
    pub(crate) fn token_columns(&self, file: &Reader<'_>) -> Vec<FieldRef> {
        match self.detector.cache_name(|name| file.has_column(name)) {
            Some(name) if file.has_column(&name) => {
                vec![Arc::new(Field::new(name, DataType::Int64, true))]
            }
            Some(_) | None => self.detector.inputs(),
        }
    }

    /// The columns of a journal file, without the journal's own.
    pub(crate) fn journal_columns(&self, whole_rows: bool) -> SchemaRef {
        if whole_rows {
            self.with_masks(&self.table)
        } else {
            self.keyed(self.versions.iter().flat_map(VersionColumns::span))
        }
    }

    /// `columns`, and in a change feed the journal's column that says which of them are as before.
    pub(crate) fn with_masks(&self, columns: &SchemaRef) -> SchemaRef {
        match self.unchanged {
            Some(_) => rows::extended(columns, journal::UNCHANGED, DataType::Utf8View),
            None => columns.clone(),
        }
    }

    /// Puts rows that have all the table's columns into files of this role and group.
    pub(crate) fn store(
        &self,
        sink: &Sink<'_>,
        role: Role,
        group: i64,
        chunk: &RecordBatch,
    ) -> Result<()> {
        // Closed versions are never compared again, so their files cache no change tokens.
        let stored = match role {
            Role::Open | Role::Rows => {
                let cached = self.detector.with_cache(chunk, &self.table)?;
                self.overwritten.with_cache(cached)?
            }
            Role::Superseded | Role::Ended => rows::select(chunk, &self.table)?,
        };
        sink.push(WritePartition::Data(role, group), &stored)
    }
}

/// The rows for which a condition is true. Without one, there are none.
fn meeting(condition: Option<&RowExpr>, chunk: &RecordBatch) -> Result<BooleanBuffer> {
    let Some(condition) = condition else {
        return Ok(BooleanBuffer::new_unset(chunk.num_rows()));
    };
    let values = condition.evaluate(chunk)?;
    let values = values.as_boolean();
    Ok(match values.nulls() {
        Some(nulls) => values.values() & nulls.inner(),
        None => values.values().clone(),
    })
}
