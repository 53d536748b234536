//! What a range join compares.
//!
//! Each row of either side gets a hash of its key, and a range of integers from `low` to `high`, both
//! included. Two rows can match only if their hashes are equal and their ranges meet. A fact's range
//! is one instant.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt64Type};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use everwas_core::rows::{self, hash};

use crate::errors::carry;

/// The side whose rows stream past, and the side that is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) enum Side {
    Probe,
    Build,
}

/// One end of a row's range.
#[derive(Clone, Debug)]
pub(super) struct Bound<E> {
    pub value: E,
    /// Whether NULL means that there is no such end, rather than that the comparison fails.
    pub is_open_if_null: bool,
    /// Whether the value itself lies outside.
    pub is_strict: bool,
}

/// What is compared of one side's rows.
#[derive(Clone, Debug)]
pub(super) struct Operands<E> {
    /// The parts of the key, each with whether its NULL equals NULL.
    pub key: Vec<(E, bool)>,
    pub low: Bound<E>,
    pub high: Bound<E>,
}

impl<E> Operands<E> {
    pub(super) fn map<T>(&self, convert: impl Fn(&E) -> Result<T>) -> Result<Operands<T>> {
        let bound = |bound: &Bound<E>| -> Result<_> {
            Ok(Bound {
                value: convert(&bound.value)?,
                is_open_if_null: bound.is_open_if_null,
                is_strict: bound.is_strict,
            })
        };
        let key = (self.key.iter()).map(|(part, is_null_safe)| Ok((convert(part)?, *is_null_safe)));
        Ok(Operands {
            key: key.collect::<Result<_>>()?,
            low: bound(&self.low)?,
            high: bound(&self.high)?,
        })
    }
}

/// One side of a join that is ready to run.
#[derive(Debug)]
pub(super) struct Input {
    pub operands: Operands<Arc<dyn PhysicalExpr>>,
    /// The positions of the columns that are needed after the search.
    pub kept: Vec<usize>,
    /// Those columns, and then each row's hash and range.
    pub schema: SchemaRef,
}

/// Some columns of a pair of rows, each by its place among its side's kept columns.
#[derive(Debug)]
pub(super) struct Columns {
    pub places: Vec<(Side, usize)>,
    pub schema: SchemaRef,
}

/// A join that is ready to run.
#[derive(Debug)]
pub(super) struct Search {
    pub probe: Input,
    pub build: Input,
    /// What else a pair must meet, and the columns that this reads.
    pub rest: Option<(Arc<dyn PhysicalExpr>, Columns)>,
    pub output: Columns,
    pub unmatched: Unmatched,
}

/// What a probing row gives besides its matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unmatched {
    Nothing,
    /// One row, if it has no match.
    Row,
    /// A row for each gap in its range. The gap goes into these kept columns of the searched side.
    Gaps([Option<usize>; 2]),
}

impl Input {
    pub(super) fn new(
        operands: Operands<Arc<dyn PhysicalExpr>>,
        all: &Schema,
        kept: Vec<usize>,
    ) -> Self {
        let own = [DataType::UInt64, DataType::Int64, DataType::Int64];
        let types = kept.iter().map(|at| all.field(*at).data_type().clone());
        let fields: Vec<_> = (types.chain(own).map(|it| Field::new("", it, true))).collect();
        Self {
            operands,
            kept,
            schema: Arc::new(Schema::new(fields)),
        }
    }

    /// The kept columns of `chunk`, with its [`Ranges`].
    pub(super) fn with_ranges(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let count = chunk.num_rows();
        let values = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(chunk)?.into_array(count);
        let mut hashes = vec![0; count];
        let mut can_match = None;
        for ((part, is_null_safe), place) in self.operands.key.iter().zip(1..) {
            let part = values(part)?;
            hash::add_column(&part, hash::mix(place), &mut hashes).map_err(carry)?;
            if !is_null_safe {
                can_match = NullBuffer::union(can_match.as_ref(), part.logical_nulls().as_ref());
            }
        }
        // A NULL that fails its comparison goes to the far side, where only an open end reaches it.
        let ends = |bound: &Bound<_>, open: i64, inwards: i64| -> Result<ArrayRef> {
            let values = cast(&values(&bound.value)?, &DataType::Int64)?;
            let values = values.as_primitive::<Int64Type>();
            let step = inwards * i64::from(bound.is_strict);
            let inside = |value: &i64| (*value).clamp(i64::MIN + 2, i64::MAX - 2) + step;
            let mut ends: Vec<_> = values.values().iter().map(inside).collect();
            if let Some(nulls) = values.nulls() {
                let if_null = if bound.is_open_if_null { open } else { !open };
                (!nulls.inner())
                    .set_indices()
                    .for_each(|row| ends[row] = if_null);
            }
            Ok(Arc::new(Int64Array::from(ends)))
        };
        let mut columns: Vec<_> = self
            .kept
            .iter()
            .map(|at| chunk.column(*at).clone())
            .collect();
        columns.push(Arc::new(UInt64Array::new(hashes.into(), can_match)));
        columns.push(ends(&self.operands.low, i64::MIN, 1)?);
        columns.push(ends(&self.operands.high, i64::MAX, -1)?);
        rows::batch(&self.schema, columns, count).map_err(carry)
    }
}

/// The last three columns of rows that have been through [`Input::with_ranges`].
pub(super) struct Ranges<'a> {
    pub hashes: &'a [u64],
    pub lows: &'a [i64],
    pub highs: &'a [i64],
    can_match: Option<&'a NullBuffer>,
}

impl<'a> Ranges<'a> {
    pub(super) fn of(chunk: &'a RecordBatch) -> Self {
        let own = &chunk.columns()[chunk.num_columns() - 3..];
        Self {
            hashes: own[0].as_primitive::<UInt64Type>().values(),
            lows: own[1].as_primitive::<Int64Type>().values(),
            highs: own[2].as_primitive::<Int64Type>().values(),
            can_match: own[0].nulls(),
        }
    }

    /// False if the row's key has a NULL that equals nothing.
    #[inline]
    pub(super) fn can_match(&self, row: usize) -> bool {
        self.can_match.is_none_or(|nulls| nulls.is_valid(row))
    }
}
