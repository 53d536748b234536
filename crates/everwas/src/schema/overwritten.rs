//! The columns of `overwrite_columns`, and the hash that shows when they have changed.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_rules::history::ChangeToken;
use everwas_table::Reader;

use super::change::ChangeDetector;

/// The start of the name of the column that caches the hashes in files of open versions.
const CACHE: &str = "_everwas_overwritten";

/// The overwritten columns that the query gives.
pub(crate) struct Overwritten {
    pub columns: SchemaRef,
    pub detector: ChangeDetector,
}

impl Default for Overwritten {
    fn default() -> Self {
        Self::new(Arc::new(Schema::empty()))
    }
}

impl Overwritten {
    pub(super) fn new(columns: SchemaRef) -> Self {
        let detector = ChangeDetector::Values {
            columns: columns.fields().to_vec(),
            expressions: Vec::new(),
        };
        Self { columns, detector }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.columns.fields().is_empty()
    }

    fn cache_name(&self, has_column: impl Fn(&str) -> bool) -> Option<String> {
        let name = self.detector.cache_name(has_column)?;
        Some(name.replacen("_everwas", CACHE, 1))
    }

    /// The fewest columns of `file` that give its rows' hashes.
    pub(crate) fn hash_columns(&self, file: &Reader<'_>) -> Vec<FieldRef> {
        match self.cache_name(|name| file.has_column(name)) {
            Some(name) if file.has_column(&name) => {
                vec![Arc::new(Field::new(name, DataType::Int64, true))]
            }
            Some(_) | None => self.detector.inputs(),
        }
    }

    /// The `tracked` change tokens of these rows, made to differ where an overwritten value does too.
    pub(crate) fn add_to(
        &self,
        tracked: &ScalarBuffer<ChangeToken>,
        chunk: &RecordBatch,
    ) -> Result<ScalarBuffer<ChangeToken>> {
        if self.is_empty() {
            return Ok(tracked.clone());
        }
        let mut fields = chunk.schema_ref().fields().iter();
        let hashes = match fields.position(|field| field.name().starts_with(CACHE)) {
            Some(at) => chunk
                .column(at)
                .as_primitive::<Int64Type>()
                .values()
                .clone(),
            None => self.detector.compute(chunk)?,
        };
        let pairs = tracked.iter().zip(&hashes);
        Ok(pairs
            .map(|(token, hash)| token.wrapping_add(*hash))
            .collect())
    }

    /// `chunk`, and then its hashes if there are any.
    pub(super) fn with_cache(&self, chunk: RecordBatch) -> Result<RecordBatch> {
        let Some(name) = self.cache_name(|_| true) else {
            return Ok(chunk);
        };
        let mut columns = chunk.columns().to_vec();
        let hashes = self.detector.compute(&chunk)?;
        columns.push(Arc::new(Int64Array::new(hashes, None)));
        let schema = rows::extended(chunk.schema_ref(), &name, DataType::Int64);
        rows::batch(&schema, columns, chunk.num_rows())
    }
}
