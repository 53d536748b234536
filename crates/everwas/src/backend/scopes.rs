//! The scopes of a period overwrite, as a step tells them apart.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use everwas_core::error::Result;
use everwas_core::rows::text::Digests;

use crate::schema::bound::BoundModel;

/// The most scopes that one batch may have. The table's state has a window for each batch and scope.
pub(super) const MAX_SCOPES: usize = 10_000;

/// A scope's digest is this many digits of the SHA-256 of its values.
pub(crate) const DIGEST_DIGITS: usize = 16;

/// Numbers the scopes that a step works on, from zero. It leaves the rows of any other alone.
#[derive(Clone, Default)]
pub(crate) struct Scopes {
    /// The number of each, by its digest.
    pub numbers: BTreeMap<String, usize>,
    /// The number that all the other scopes share, if they have one. It is the last.
    pub others: Option<usize>,
}

impl Scopes {
    /// All rows as one scope.
    pub(crate) const WHOLE: Self = Self {
        numbers: BTreeMap::new(),
        others: Some(0),
    };

    pub(crate) fn len(&self) -> usize {
        self.numbers.len() + usize::from(self.others.is_some())
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.numbers.is_empty() && self.others.is_some()
    }

    /// The column `first`, and those that tell these scopes apart.
    pub(super) fn columns(&self, bound: &BoundModel, first: &FieldRef) -> SchemaRef {
        let mut columns = bound.read_by(bound.scope.iter().filter(|_| !self.numbers.is_empty()));
        columns.retain(|column| column.name() != first.name());
        columns.insert(0, first.clone());
        Schema::new(columns).into()
    }

    /// The number of each row's scope, if it has one.
    pub(super) fn of_rows(
        &self,
        bound: &BoundModel,
        chunk: &RecordBatch,
    ) -> Result<Vec<Option<usize>>> {
        if self.numbers.is_empty() {
            return Ok(vec![self.others; chunk.num_rows()]);
        }
        let found = ChunkScopes::of(bound, chunk)?;
        let number =
            |(digest, _): &(String, usize)| self.numbers.get(digest).copied().or(self.others);
        let numbers: Vec<_> = found.distinct.iter().map(number).collect();
        Ok(found.rows.into_iter().map(|at| numbers[at]).collect())
    }
}

/// The scopes of the rows of one chunk.
pub(super) struct ChunkScopes {
    /// The values of `scope_by`.
    pub parts: Vec<ArrayRef>,
    /// Each scope's digest, and its first row. Without `scope_by`, the one digest is empty.
    pub distinct: Vec<(String, usize)>,
    /// Each row's place in `distinct`.
    pub rows: Vec<usize>,
}

impl ChunkScopes {
    pub(super) fn of(bound: &BoundModel, chunk: &RecordBatch) -> Result<Self> {
        let parts = bound.scope.iter().map(|part| part.evaluate(chunk));
        let parts: Vec<_> = parts.collect::<Result<_>>()?;
        let digits = if parts.is_empty() { 0 } else { DIGEST_DIGITS };
        let mut digests = Digests::new(&parts)?;
        let mut places = HashMap::new();
        let mut distinct = Vec::new();
        let mut rows = Vec::with_capacity(chunk.num_rows());
        for same in bound.scopes(chunk)?.chunk_by(|a, b| a == b) {
            let place = *places.entry(same[0]).or_insert(distinct.len());
            if place == distinct.len() {
                distinct.push((digests.of("", rows.len())?[..digits].to_owned(), rows.len()));
            }
            rows.resize(rows.len() + same.len(), place);
        }
        drop(digests);
        Ok(Self {
            parts,
            distinct,
            rows,
        })
    }
}
