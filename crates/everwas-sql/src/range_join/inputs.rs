//! Reads the inputs of a range join, as far as that must be done before any row can be joined.
//!
//! The searched side is held in memory. If it does not fit, both sides go to disk in partitions of
//! their keys. If the probing side is small, only the searched rows with its keys are kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use everwas_core::rows;
use everwas_core::spill::SpillBuffer;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::index::{BYTES_PER_ROW, Index, share};
use super::search::{Ranges, Search, Side};
use crate::errors::carry;

/// A probing side of up to this many bytes is small, if that is little beside the memory limit.
const SMALL_BYTES: usize = 32 << 20;

/// The keys of a small side are noted in this many flags.
const KEY_FLAGS: usize = 1 << 22;

/// The memory that a join may always use.
const LEAST_BYTES: usize = 4 << 20;

const MAX_PARTITIONS: usize = 1024;

/// Rows that have their [`Ranges`].
pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Inputs {
    pub place: Place,
    /// What the searched rows take, or may take.
    pub memory: MemoryReservation,
}

pub(super) enum Place {
    /// Each partition of the result takes one stream of probing rows.
    InMemory(Index, Vec<Mutex<Option<Rows>>>),
    /// The rows of each side, in this many partitions of their keys.
    Spilled(Arc<SpillBuffer<(Side, usize)>>, usize),
}

/// The memory that searched rows take once they are indexed.
pub(super) fn indexed_size(chunk: &RecordBatch) -> usize {
    rows::size(chunk) + chunk.num_rows() * BYTES_PER_ROW
}

/// The rows of one input's partitions, each with their ranges.
pub(super) fn with_ranges(
    search: &Arc<Search>,
    side: Side,
    partitions: Vec<SendableRecordBatchStream>,
) -> Vec<Rows> {
    let each = |partition: SendableRecordBatchStream| {
        let search = Arc::clone(search);
        let rows = partition.map(move |chunk| match side {
            Side::Probe => search.probe.with_ranges(&chunk?),
            Side::Build => search.build.with_ranges(&chunk?),
        });
        rows.fuse().boxed()
    };
    partitions.into_iter().map(each).collect()
}

impl Inputs {
    pub(super) async fn read(
        search: Arc<Search>,
        probe: Vec<Rows>,
        build: Vec<Rows>,
        task: Arc<TaskContext>,
    ) -> Result<Self> {
        let pool = task.memory_pool();
        let small = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => SMALL_BYTES.min(limit / 16),
            _ => SMALL_BYTES,
        };
        let (probe, keys) = look_ahead(probe, small).await?;
        let searched = Arc::new(Searched {
            keys,
            memory: MemoryConsumer::new("Join")
                .with_can_spill(true)
                .register(pool),
            held: Mutex::default(),
            overflow: SpillBuffer::new(0),
            bytes: 0.into(),
        });
        let collector = Arc::clone(&searched);
        drain(build, move |chunk| collector.add(&chunk)).await?;
        let searched = Arc::into_inner(searched);
        let searched = searched.ok_or_else(|| internal_datafusion_err!("a join is still read"))?;
        let Searched {
            memory,
            held,
            overflow,
            bytes,
            ..
        } = searched;
        let (held, bytes) = (held.into_inner(), bytes.into_inner());
        let threads = probe.len();
        if bytes <= memory.size() {
            let index = Index::new(&search.build.schema, held, threads)?;
            let probe = probe.into_iter().map(|rows| Mutex::new(Some(rows)));
            let place = Place::InMemory(index, probe.collect());
            return Ok(Self { place, memory });
        }
        // Each thread joins one partition at a time, and half of the memory is left to spare.
        let count = (2 * threads * bytes).div_ceil(memory.size().max(1));
        let count = count.min(MAX_PARTITIONS);
        let spill = Arc::new(SpillBuffer::new(memory.size() / 4));
        let overflow = overflow.take(()).map_err(carry)?;
        for chunk in held.into_iter().map(Ok).chain(overflow) {
            scatter(&spill, Side::Build, count, &chunk.map_err(carry)?)?;
        }
        let target = Arc::clone(&spill);
        drain(probe, move |it| scatter(&target, Side::Probe, count, &it)).await?;
        let place = Place::Spilled(spill, count);
        Ok(Self { place, memory })
    }
}

/// The searched rows so far.
struct Searched {
    /// If the probing side is small, which hashes it may have.
    keys: Option<Vec<bool>>,
    memory: MemoryReservation,
    held: Mutex<Vec<RecordBatch>>,
    overflow: SpillBuffer<()>,
    bytes: AtomicUsize,
}

impl Searched {
    fn add(&self, chunk: &RecordBatch) -> Result<()> {
        let hashes = Ranges::of(chunk).hashes;
        let chunk = match &self.keys {
            Some(keys) => rows::filter(chunk, |row| keys[share(hashes[row], KEY_FLAGS)]),
            None => Ok(chunk.clone()),
        };
        let chunk = chunk.and_then(|it| rows::compact(&it)).map_err(carry)?;
        if chunk.num_rows() == 0 {
            return Ok(());
        }
        let size = indexed_size(&chunk);
        if self.bytes.fetch_add(size, Relaxed) < LEAST_BYTES {
            self.memory.grow(size);
        } else if self.memory.try_grow(size).is_err() {
            return self.overflow.push((), &chunk).map_err(carry);
        }
        self.held.lock().push(chunk);
        Ok(())
    }
}

/// Reads up to `room` bytes of the partitions, and gives them back whole. If that was all of them, it
/// also flags their hashes.
async fn look_ahead(partitions: Vec<Rows>, room: usize) -> Result<(Vec<Rows>, Option<Vec<bool>>)> {
    let bytes = Arc::new(AtomicUsize::new(0));
    let read = side_by_side(partitions, |mut rows| {
        let bytes = Arc::clone(&bytes);
        async move {
            let mut first = Vec::new();
            while bytes.load(Relaxed) <= room
                && let Some(chunk) = rows.try_next().await?
            {
                bytes.fetch_add(rows::size(&chunk), Relaxed);
                first.push(chunk);
            }
            Ok((first, rows))
        }
    });
    let read = read.await?;
    let keys = (bytes.load(Relaxed) <= room).then(|| {
        let mut keys = vec![false; KEY_FLAGS];
        let chunks = read.iter().flat_map(|(first, _)| first);
        for hash in chunks.flat_map(|chunk| Ranges::of(chunk).hashes) {
            keys[share(*hash, KEY_FLAGS)] = true;
        }
        keys
    });
    let whole = |(first, rest): (Vec<_>, Rows)| stream::iter(first).map(Ok).chain(rest).boxed();
    Ok((read.into_iter().map(whole).collect(), keys))
}

async fn drain(
    partitions: Vec<Rows>,
    each: impl Fn(RecordBatch) -> Result<()> + Clone + Send + 'static,
) -> Result<()> {
    let drained = side_by_side(partitions, move |mut rows| {
        let each = each.clone();
        async move {
            while let Some(chunk) = rows.try_next().await? {
                each(chunk)?;
            }
            Ok(())
        }
    });
    drained.await.map(drop)
}

/// Does `work` on each partition as a task of its own.
async fn side_by_side<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    partitions: Vec<Rows>,
    work: impl Fn(Rows) -> F,
) -> Result<Vec<T>> {
    let tasks: Vec<_> = (partitions.into_iter().map(work).map(SpawnedTask::spawn)).collect();
    let ends = tasks.into_iter().map(|task| async move {
        let stopped = |error| internal_datafusion_err!("a join stopped: {error}");
        task.await.map_err(stopped)?
    });
    try_join_all(ends).await
}

fn scatter(
    spill: &SpillBuffer<(Side, usize)>,
    side: Side,
    count: usize,
    chunk: &RecordBatch,
) -> Result<()> {
    let hashes = Ranges::of(chunk).hashes;
    let parts = rows::split(chunk, |row| Some(share(hashes[row] >> 32, count)));
    for (number, part) in parts.map_err(carry)? {
        spill.push((side, number), &part).map_err(carry)?;
    }
    Ok(())
}
