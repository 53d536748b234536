//! Fills new columns into the open versions that a snapshot leaves otherwise unchanged.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::history::Mark;
use everwas_rules::time::Time;
use everwas_table::{Draft, Masks};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::Supply;
use super::partitioned::Queue;
use super::snapshots::writer::Writer;
use crate::keys::encoded::Shard;
use crate::keys::growing::Index;

/// A row that has a value in a new column.
#[derive(Clone, Copy, Default)]
struct Filler {
    /// Its mark without the new columns.
    mark: Mark,
    batch: usize,
    row: usize,
}

/// Fills the `new` columns from the snapshot of this time. False if that has no value in any of
/// them.
pub(crate) fn fill(
    supply: Supply<'_>,
    new: &[String],
    time: Time,
    draft: &mut Draft<'_>,
) -> Result<bool> {
    if let Some(spark) = supply.job.spark() {
        return spark.backfill(supply, new, time, draft);
    }
    let job = supply.job;
    let shape = supply.job.shape;
    let store = draft.store();
    let versions = shape.history()?;
    let marker = shape.marker.without(new);
    let new_columns: Vec<_> = new
        .iter()
        .map(|name| shape.data.index_of(name).or_bug())
        .collect::<Result<_>>()?;
    let shards = job.shards(supply.largest(&[time]).saturating_mul(shape.row_length()));
    let feed = supply.feed([time]);
    let queue = Queue::new(&feed, shards)?;
    let sink = job.sink(draft);
    let masks = Masks::default();
    let writer = Writer {
        shape,
        sink: &sink,
        times: &[time],
        is_first: false,
    };
    let mut has_values = false;
    for shard in Shard::all(shards) {
        let index = Index::<Filler>::new(shard, 0);
        let values = Mutex::new((Vec::new(), 0));
        queue.read_unique(0, shard, 0, |batch| {
            let batch = rows::filter(&batch, |row| {
                new_columns
                    .iter()
                    .any(|column| batch.column(*column).is_valid(row))
            })?;
            let marks = marker.compute(&batch)?;
            let filling = rows::compact(&batch.project(&new_columns).or_bug()?)?;
            let (number, bytes) = {
                let (values, bytes) = &mut *values.lock();
                *bytes += rows::size(&filling);
                values.push(filling);
                (values.len() - 1, *bytes)
            };
            index.upsert(&shape.keys(&batch)?, |row, filler| {
                *filler = Filler {
                    mark: marks[row],
                    batch: number,
                    row,
                }
            });
            job.check_memory(shard, index.bytes() + bytes)
        })?;
        let (values, _) = values.into_inner();
        if values.iter().all(|batch| batch.num_rows() == 0) {
            continue;
        }
        has_values = true;

        draft
            .files
            .par_iter()
            .filter(|file| versions.may_hold_open(file))
            .try_for_each(|file| {
                file.open(store)?
                    .read(&shape.table, file.live(store)?, |chunk| {
                        let marks = marker.compute(&chunk.batch)?;
                        let end = versions.ends(&chunk.batch)?;
                        let mut fillers = vec![None; chunk.batch.num_rows()];
                        index.find(&shape.keys(&chunk.batch)?, |row, filler| {
                            fillers[row] = (filler.mark == marks[row] && end(row).is_none())
                                .then_some((filler.batch, filler.row));
                        });
                        masks.add(
                            file,
                            chunk
                                .positions
                                .iter()
                                .zip(&fillers)
                                .filter_map(|(position, filler)| filler.map(|_| *position)),
                        );
                        let unfilled = rows::filter(&chunk.batch, |row| fillers[row].is_some())?;
                        let fillers: Vec<_> = fillers.into_iter().flatten().collect();
                        if fillers.is_empty() {
                            Ok(())
                        } else {
                            writer.swap(&unfilled, &filled(&unfilled, &values, &fillers)?, 0)
                        }
                    })
            })?;
    }
    let written = sink.finish()?;
    draft.apply(masks, written)?;
    Ok(has_values)
}

/// `versions` with the columns of `values` taken from there, one filler for each row.
fn filled(
    versions: &RecordBatch,
    values: &[RecordBatch],
    fillers: &[(usize, usize)],
) -> Result<RecordBatch> {
    let columns = versions
        .schema_ref()
        .fields()
        .iter()
        .zip(versions.columns())
        .map(|(field, stored)| {
            let sources: Vec<_> = values
                .iter()
                .filter_map(|batch| batch.column_by_name(field.name()))
                .map(AsRef::as_ref)
                .collect();
            if sources.is_empty() {
                Ok(Arc::clone(stored))
            } else {
                interleave(&sources, fillers).or_bug()
            }
        });
    rows::batch(
        versions.schema_ref(),
        columns.collect::<Result<_>>()?,
        versions.num_rows(),
    )
}
