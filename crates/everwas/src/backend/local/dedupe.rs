//! Leaves one row for each key of a batch, or names the keys whose rows conflict.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{Row, RowConverter, Rows, SortField};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_rules::time::Time;
use everwas_sql::RowExpr;
use rayon::prelude::*;

use crate::attempt::context::RunContext;
use crate::backend::errors::conflict;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::bound::BoundModel;

/// The memory that [`settle`] needs for each row, besides the row and its key.
pub(crate) const BYTES_PER_ROW: usize = 64;

/// The values of `dedupe_by` or `sequence_by` for some chunks, in a form that compares across them,
/// and with other ranks by the same option. NULL is least.
pub(crate) struct Ranks(Vec<Rows>);

impl Ranks {
    /// The ranks by `dedupe_by`.
    pub(crate) fn new(bound: &BoundModel, chunks: &[RecordBatch]) -> Result<Self> {
        Self::by("dedupe_by", bound.dedupe_by.as_slice(), chunks)
    }

    pub(super) fn by_sequence(bound: &BoundModel, chunks: &[RecordBatch]) -> Result<Self> {
        Self::by("sequence_by", &bound.sequence, chunks)
    }

    fn by(option: &str, parts: &[RowExpr], chunks: &[RecordBatch]) -> Result<Self> {
        if parts.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let fields = parts
            .iter()
            .map(|it| SortField::new(it.data_type().clone()));
        let converter = RowConverter::new(fields.collect()).map_err(|error| {
            Error::project(format!("`{option}` has no order: {error}"))
                .with_hint("use a number, a time or text")
                .with_source(error)
        })?;
        let rank = |chunk| {
            let values = parts.iter().map(|it| normalize_zeros(it.evaluate(chunk)?));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            converter.convert_columns(&values).or_bug()
        };
        Ok(Self(chunks.par_iter().map(rank).collect::<Result<_>>()?))
    }

    /// A row's rank. It is `None` without the option, so that all rows tie.
    pub(crate) fn of(&self, chunk: u32, row: u32) -> Option<Row<'_>> {
        self.0
            .get(chunk as usize)
            .map(|ranks| ranks.row(row as usize))
    }
}

/// Adding zero turns `-0.0` into `0.0`, which would otherwise rank above it.
fn normalize_zeros(values: ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_floating() {
        return Ok(values);
    }
    let zero = datafusion::common::ScalarValue::new_zero(values.data_type())
        .and_then(|zero| zero.to_scalar())
        .or_bug()?;
    arrow::compute::kernels::numeric::add(&values, &zero).or_bug()
}

/// The row that ranks highest so far among those of one key.
#[derive(Clone, Copy, Default)]
struct BestRow {
    /// The number of the chunk, and the row in it.
    place: Option<(u32, u32)>,
    hash: u64,
    /// Another row ranks as high and has other values.
    is_tied: bool,
}

/// Keeps one row for each key of the batch of `time`. Rows that are equal in every column count
/// once. Among others, the greatest `dedupe_by` wins, and a tie is an error.
pub(super) fn settle(
    context: &RunContext<'_>,
    time: Time,
    chunks: &[RecordBatch],
) -> Result<Vec<RecordBatch>> {
    let bound = context.bound;
    let ranks = Ranks::new(bound, chunks)?;
    let key_table = GrowingKeyTable::<BestRow>::new(
        HashPartition::WHOLE,
        chunks.iter().map(|chunk| chunk.num_rows() as u64).sum(),
    );
    chunks
        .par_iter()
        .zip(rows::numbers(chunks.len()))
        .try_for_each(|(chunk, number)| {
            let hashes = bound.detector.row_hashes(chunk, &bound.data)?;
            key_table.upsert(&bound.keys(chunk)?, |row, best| {
                let place = (number, rows::number(row));
                let order = best.place.map_or(Ordering::Greater, |(chunk, row)| {
                    ranks.of(place.0, place.1).cmp(&ranks.of(chunk, row))
                });
                match order {
                    Ordering::Greater => {
                        *best = BestRow {
                            place: Some(place),
                            hash: hashes[row],
                            is_tied: false,
                        }
                    }
                    Ordering::Equal => best.is_tied |= best.hash != hashes[row],
                    Ordering::Less => {}
                }
            });
            Ok::<_, Error>(())
        })?;

    let tied = key_table.scan(|best| best.place.filter(|_| best.is_tied));
    if !tied.is_empty() {
        let keys = tied
            .iter()
            .take(1000)
            .map(|(chunk, row)| bound.key_text(&chunks[*chunk as usize], *row as usize));
        return Err(conflict(
            context,
            &context.batch_name(time),
            "key",
            tied.len(),
            keys.collect::<Result<_>>()?,
        ));
    }
    let mut winners = vec![Vec::new(); chunks.len()];
    for (chunk, row) in key_table.scan(|best| best.place) {
        winners[chunk as usize].push(row);
    }
    let take = |(chunk, mut rows): (&RecordBatch, Vec<u32>)| {
        rows.sort_unstable();
        rows::take(chunk, &rows)
    };
    chunks.par_iter().zip(winners).map(take).collect()
}
