//! Hands out a feed's rows one batch and one shard at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::Feed;
use super::dedupe;
use super::spill::Spool;
use crate::keys::encoded::Shard;

/// A file that holds one batch streams straight through when that batch's turn comes. All others
/// are read once, at the start, into a spool.
pub(crate) struct Queue<'a> {
    feed: &'a Feed<'a>,
    /// For each batch, the files that stream.
    direct: Vec<Vec<usize>>,
    spool: Spool<(usize, u32)>,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(feed: &'a Feed<'a>, shards: u32) -> Result<Self> {
        let mut batches_in = BTreeMap::<usize, usize>::new();
        for file in (0..feed.times.len()).flat_map(|batch| feed.files(batch)) {
            *batches_in.entry(*file).or_default() += 1;
        }
        let streams = |file: &usize| shards == 1 && batches_in[file] == 1;
        let direct = (0..feed.times.len())
            .map(|batch| feed.files(batch).iter().copied().filter(streams).collect())
            .collect();
        let spool = Spool::new(feed.job.budget.spool);
        feed.read(
            &batches_in
                .keys()
                .copied()
                .filter(|file| !streams(file))
                .collect::<Vec<_>>(),
            |number, batch| {
                if shards == 1 {
                    return spool.push((number, 0), &batch);
                }
                let keys = feed.job.shape.keys(&batch)?;
                let parts = rows::split(&batch, |row| Some(Shard::of(keys.hashes[row], shards)))?;
                parts
                    .iter()
                    .try_for_each(|(shard, part)| spool.push((number, *shard), part))
            },
        )?;
        Ok(Self {
            feed,
            direct,
            spool,
        })
    }

    /// Calls `each` from many threads with one shard of one batch. Each can be read once.
    pub(crate) fn read(
        &self,
        batch: usize,
        shard: Shard,
        each: impl Fn(RecordBatch) -> Result<()> + Sync,
    ) -> Result<()> {
        self.feed.read(&self.direct[batch], |_, rows| each(rows))?;
        self.spool.drain((batch, shard.number), &each)
    }

    /// The same in memory, where `held` bytes are in use already.
    pub(crate) fn gather(
        &self,
        batch: usize,
        shard: Shard,
        held: usize,
        extra_per_row: usize,
    ) -> Result<Vec<RecordBatch>> {
        let gathered = Mutex::new(Vec::new());
        let bytes = AtomicUsize::new(held);
        self.read(batch, shard, |rows| {
            let rows = rows::compact(&rows)?;
            let size = rows::size(&rows) + rows.num_rows() * extra_per_row;
            gathered.lock().push(rows);
            self.feed
                .job
                .check_memory(shard, bytes.fetch_add(size, Ordering::Relaxed) + size)
        })?;
        Ok(gathered.into_inner())
    }

    /// Like `read`, with one row for each key if duplicates are expected. Otherwise the caller must
    /// watch for them.
    pub(crate) fn read_unique(
        &self,
        batch: usize,
        shard: Shard,
        held: usize,
        each: impl Fn(RecordBatch) -> Result<()> + Sync,
    ) -> Result<()> {
        let job = self.feed.job;
        if !job.expects_duplicates() {
            return self.read(batch, shard, each);
        }
        let rows = self.gather(
            batch,
            shard,
            held,
            dedupe::BYTES_PER_ROW + job.shape.key_length(),
        )?;
        dedupe::settle(job, self.feed.times[batch], &rows)?
            .into_par_iter()
            .try_for_each(&each)
    }
}
