//! Hands out the query's rows one batch and one hash partition at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::spill::SpillBuffer;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use super::dedupe;
use crate::attempt::restart::AttemptResult;
use crate::keys::encoded::HashPartition;

/// The rows of a [`BatchReader`], by batch and hash partition.
///
/// With one partition, a file that holds one batch streams straight through when that batch's turn
/// comes. All other files are read once, at the start, into a [`SpillBuffer`].
pub(super) struct PartitionedInput<'a> {
    pub reader: &'a BatchReader<'a>,
    /// For each batch, the files that stream straight through.
    direct: Vec<Vec<usize>>,
    partitions: u32,
    spill: SpillBuffer<(usize, u32)>,
}

impl<'a> PartitionedInput<'a> {
    pub(super) fn new(reader: &'a BatchReader<'a>, partitions: u32) -> AttemptResult<Self> {
        Self::read_ahead(reader, partitions, partitions > 1, |_| Ok(()))
    }

    /// An input of one partition that is all read at the start, and shown to `look`.
    pub(super) fn looked_at(
        reader: &'a BatchReader<'a>,
        look: impl Fn(&RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<Self> {
        Self::read_ahead(reader, 1, true, look)
    }

    fn read_ahead(
        reader: &'a BatchReader<'a>,
        partitions: u32,
        reads_all: bool,
        look: impl Fn(&RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<Self> {
        let mut batches_in = BTreeMap::<usize, usize>::new();
        for file in (0..reader.times.len()).flat_map(|batch| reader.files(batch)) {
            *batches_in.entry(*file).or_default() += 1;
        }
        let streams = |file: &usize| !reads_all && batches_in[file] == 1;
        let direct = (0..reader.times.len())
            .map(|batch| {
                reader
                    .files(batch)
                    .iter()
                    .copied()
                    .filter(streams)
                    .collect()
            })
            .collect();
        let input = Self {
            reader,
            direct,
            partitions,
            spill: SpillBuffer::new(reader.context.budget.spill),
        };
        let spilled: Vec<_> = batches_in
            .keys()
            .copied()
            .filter(|file| !streams(file))
            .collect();
        reader.read(&spilled, |batch, chunk| {
            look(&chunk)?;
            Ok(input.add(batch, &chunk)?)
        })?;
        Ok(input)
    }

    /// Keeps rows until the turn of the batch with this number.
    pub(super) fn add(&self, batch: usize, chunk: &RecordBatch) -> Result<()> {
        if self.partitions == 1 {
            return self.spill.push((batch, 0), chunk);
        }
        let keys = self.reader.context.bound.keys(chunk)?;
        let partition_of = |row: usize| Some(HashPartition::of(keys.hashes[row], self.partitions));
        for (partition, part) in rows::split(chunk, partition_of)? {
            self.spill.push((batch, partition), &part)?;
        }
        Ok(())
    }

    /// Calls `each` from many threads with the rows of one hash partition of one batch. Each such
    /// part can be read only once.
    pub(super) fn read(
        &self,
        batch: usize,
        partition: HashPartition,
        each: impl Fn(RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        self.reader
            .read(&self.direct[batch], |_, rows| each(rows))?;
        self.spill.drain((batch, partition.number), &each)
    }

    /// Collects the rows of one hash partition of one batch in memory. It restarts the run if they
    /// do not fit beside the `held` bytes that are in use already.
    pub(super) fn gather(
        &self,
        batch: usize,
        partition: HashPartition,
        held: usize,
        extra_per_row: usize,
    ) -> AttemptResult<Vec<RecordBatch>> {
        let gathered = Mutex::new(Vec::new());
        let bytes = AtomicUsize::new(held);
        self.read(batch, partition, |rows| {
            let rows = rows::compact(&rows)?;
            let size = rows::size(&rows) + rows.num_rows() * extra_per_row;
            gathered.lock().push(rows);
            self.reader
                .context
                .check_memory(partition, bytes.fetch_add(size, Ordering::Relaxed) + size)
        })?;
        Ok(gathered.into_inner())
    }

    /// Like `read`, with one row for each key if duplicates are expected. Otherwise the caller must
    /// watch for them.
    pub(super) fn read_unique(
        &self,
        batch: usize,
        partition: HashPartition,
        held: usize,
        each: impl Fn(RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let context = self.reader.context;
        if !context.expects_duplicates() {
            return self.read(batch, partition, each);
        }
        let rows = self.gather(
            batch,
            partition,
            held,
            dedupe::BYTES_PER_ROW + context.bound.key_length(),
        )?;
        dedupe::settle(context, self.reader.times[batch], &rows)?
            .into_par_iter()
            .try_for_each(&each)
    }
}
