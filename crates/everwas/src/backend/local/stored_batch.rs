//! The rows that the table has of one batch, and how they compare with the query's.

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_core::rows::{self, times};
use everwas_rules::time::Time;
use everwas_table::{Draft, Role};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::checksum;
use crate::backend::files::holding_batch;
use crate::backend::steps::StoredComparison;
use crate::schema::bound::BoundModel;

/// Calls `each` from many threads with the stored rows of the batch of `time`, in the columns of
/// `bound.data`.
pub(super) fn read(
    bound: &BoundModel,
    draft: &Draft<'_>,
    time: Time,
    each: impl Fn(RecordBatch) -> Result<()> + Sync,
) -> Result<()> {
    let store = draft.store();
    let (files, column) = holding_batch(bound, draft, time)?;
    files.par_iter().try_for_each(|file| {
        file.open(store)?
            .read(&bound.data, file.live(store)?, |chunk| {
                let times = times::micros(chunk.batch.column(column))?;
                each(rows::filter(&chunk.batch, |row| {
                    times[row] == time.micros()
                })?)
            })
    })
}

pub(super) fn compare(
    source: BatchSource<'_>,
    time: Time,
    columns: &Schema,
    adds: bool,
    draft: &Draft<'_>,
) -> AttemptResult<StoredComparison> {
    let bound = source.context.bound;
    let hashes = Mutex::new(Vec::new());
    read(bound, draft, time, |chunk| {
        let here = checksum::row_hashes(&chunk, columns)?;
        hashes.lock().extend(here);
        Ok(())
    })?;
    let mut hashes = hashes.into_inner();
    hashes.par_sort_unstable();
    // Each hash, and how many of the stored rows that have it the query has yet to give.
    let unmatched = hashes
        .chunk_by(|a, b| a == b)
        .map(|same| (same[0], AtomicU64::new(same.len() as u64)));
    let unmatched: Vec<_> = unmatched.collect();
    let stored = hashes.len() as u64;
    drop(hashes);
    let take_match = |hash: u64| {
        let take_one = |left: u64| left.checked_sub(1);
        let place = unmatched.binary_search_by_key(&hash, |(hash, _)| *hash);
        place.is_ok_and(|place| {
            unmatched[place]
                .1
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one)
                .is_ok()
        })
    };

    let sink = source.context.sink(draft);
    let reader = BatchReader::new(source, &[time]);
    reader.read_all(|_, chunk| {
        let hashes = checksum::row_hashes(&chunk, columns)?;
        let new = rows::filter(&chunk, |row| !take_match(hashes[row]) && adds)?;
        if adds {
            bound.store(&sink, Role::Rows, 0, &new)?;
        }
        Ok(())
    })?;
    let left = unmatched.into_iter().map(|(_, left)| left.into_inner());
    let missing = left.sum();
    Ok(StoredComparison {
        missing,
        matched: stored - missing,
        added: sink.finish()?,
        batch_stats: reader.finish(source.batch_files)?,
    })
}
