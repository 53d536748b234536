//! The searched rows of a range join, by the hashes of their keys and then by time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use everwas_core::rows;
use prefetch_index::prefetch_index;

use super::search::Ranges;

/// The memory that a row takes besides its columns.
pub(super) const BYTES_PER_ROW: usize = size_of::<Entry>() + 4;

/// So few entries are read one by one.
const LEAF: usize = 8;

/// One searched row.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    hash: u64,
    pub low: i64,
    pub high: i64,
    pub row: u32,
}

impl Entry {
    /// A range that has no row.
    pub(super) fn gap(low: i64, high: i64) -> Self {
        Self {
            low,
            high,
            ..Self::default()
        }
    }
}

pub(super) struct Index {
    /// The kept columns of all rows.
    pub columns: Vec<ArrayRef>,
    /// Each is made by one thread.
    shards: Vec<Shard>,
}

/// The entries of some hashes. Those of one hash are a search tree: its root is the one in the middle,
/// and either half is such a tree.
pub(super) struct Shard {
    /// Where each bucket's entries start, and where the last ends.
    starts: Vec<u32>,
    /// Sorted by bucket, hash and low end.
    entries: Vec<Entry>,
    /// The highest end in each tree that is larger than a [`LEAF`], at a quarter of its root's place.
    /// No two such roots are nearer than that.
    reach: Vec<i64>,
}

/// The number below `count` for the low 32 bits of `bits`.
#[inline]
pub(super) fn share(bits: u64, count: usize) -> usize {
    (((bits & u64::from(u32::MAX)) * count as u64) >> 32) as usize
}

/// The shard of a hash. Buckets go by its low bits, and partitions on disk by its high ones.
#[inline]
fn shard_of(hash: u64, count: usize) -> usize {
    share(hash >> 16, count)
}

impl Index {
    /// `chunks` have the columns of `schema`, which end in their [`Ranges`].
    pub(super) fn new(schema: &Schema, chunks: Vec<RecordBatch>, threads: usize) -> Result<Self> {
        let count: usize = chunks.iter().map(RecordBatch::num_rows).sum();
        if u32::try_from(count).is_err() {
            return Err(DataFusionError::ResourcesExhausted("Join".into()));
        }
        let threads = threads.min(count >> 16).max(1);
        let shard = |number| Shard::new(&chunks, count / threads, (number, threads));
        let shards = std::thread::scope(|scope| {
            let spawn =
                |number| std::thread::Builder::new().spawn_scoped(scope, move || shard(number));
            let others: Vec<_> = (1..threads).map(spawn).collect();
            let mut shards = vec![shard(0)];
            for other in others {
                let other = other?.join();
                shards.push(other.map_err(|_| internal_datafusion_err!("a join stopped"))?);
            }
            Ok::<_, DataFusionError>(shards)
        })?;
        // The pieces of each column are freed as soon as they have been joined.
        let of_column = |at| chunks.iter().map(|it| it.column(at).clone()).collect();
        let pieces: Vec<Vec<_>> = (0..schema.fields().len() - 3).map(of_column).collect();
        drop(chunks);
        let columns = pieces.into_iter().zip(schema.fields());
        let columns = columns.map(|(pieces, field)| joined(&pieces, field.data_type()));
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            shards,
        })
    }

    /// The entries that may have this hash.
    #[inline]
    pub(super) fn bucket(&self, hash: u64) -> Bucket<'_> {
        let shard = &self.shards[shard_of(hash, self.shards.len())];
        let number = share(hash, shard.starts.len() - 1);
        Bucket {
            shard,
            start: shard.starts[number],
            end: shard.starts[number + 1],
        }
    }
}

fn joined(pieces: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    if pieces.is_empty() {
        return Ok(new_empty_array(data_type));
    }
    let whole = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    // Picking from text takes time by its number of buffers.
    Ok(match data_type {
        DataType::Utf8View => Arc::new(whole.as_string_view().gc()),
        DataType::BinaryView => Arc::new(whole.as_binary_view().gc()),
        _ => whole,
    })
}

impl Shard {
    fn new(chunks: &[RecordBatch], expected: usize, (number, shards): (usize, usize)) -> Self {
        let buckets = expected / 2 + 1;
        let each = |visit: &mut dyn FnMut(&[Entry])| {
            let mut own = Vec::new();
            let mut first = 0;
            for ranges in chunks.iter().map(Ranges::of) {
                let is_own = |row: &usize| {
                    shard_of(ranges.hashes[*row], shards) == number && ranges.can_match(*row)
                };
                own.clear();
                own.extend((0..ranges.hashes.len()).filter(is_own).map(|row| Entry {
                    hash: ranges.hashes[row],
                    low: ranges.lows[row],
                    high: ranges.highs[row],
                    row: rows::number(first + row),
                }));
                visit(&own);
                first += ranges.hashes.len();
            }
        };
        // Each bucket is filled from its end, so that its number ends up as its start.
        let mut starts = vec![0_u32; buckets + 1];
        each(&mut |own| {
            for entry in own {
                starts[share(entry.hash, buckets)] += 1;
            }
        });
        (1..=buckets).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let mut entries = vec![Entry::default(); starts[buckets] as usize];
        let mut places = Vec::new();
        each(&mut |own| {
            places.clear();
            places.extend(own.iter().map(|entry| {
                let start = &mut starts[share(entry.hash, buckets)];
                *start -= 1;
                *start as usize
            }));
            places
                .iter()
                .zip(own)
                .for_each(|(place, entry)| entries[*place] = *entry);
        });
        for ends in starts.windows(2) {
            entries[ends[0] as usize..ends[1] as usize]
                .sort_unstable_by_key(|it| (it.hash, it.low));
        }
        let mut reach = vec![0; entries.len() / 4 + 1];
        let mut start = 0;
        for key in entries.chunk_by(|a, b| a.hash == b.hash) {
            if key.len() > LEAF {
                note_reach(&entries, start..start + key.len(), &mut reach);
            }
            start += key.len();
        }
        Self {
            starts,
            entries,
            reach,
        }
    }

    /// Adds the entries of a tree that meet the range, in their order.
    fn search(&self, tree: Range<usize>, low: i64, high: i64, found: &mut Vec<Entry>) {
        if tree.len() <= LEAF {
            let meets = |entry: &&Entry| entry.low <= high && low <= entry.high;
            return found.extend(self.entries[tree].iter().filter(meets));
        }
        let root = tree.start + tree.len() / 2;
        if self.reach[root / 4] >= low && self.entries[tree.start].low <= high {
            self.search(tree.start..root, low, high, found);
            self.search(root..root + 1, low, high, found);
            self.search(root + 1..tree.end, low, high, found);
        }
    }
}

/// Returns the highest end in a tree.
fn note_reach(entries: &[Entry], tree: Range<usize>, reach: &mut [i64]) -> i64 {
    if tree.len() <= LEAF {
        return entries[tree]
            .iter()
            .fold(i64::MIN, |max, it| max.max(it.high));
    }
    let root = tree.start + tree.len() / 2;
    let before = note_reach(entries, tree.start..root, reach);
    let after = note_reach(entries, root + 1..tree.end, reach);
    reach[root / 4] = entries[root].high.max(before).max(after);
    reach[root / 4]
}

/// Neighbouring entries, among which are all those of some hash.
#[derive(Clone, Copy)]
pub(super) struct Bucket<'a> {
    shard: &'a Shard,
    start: u32,
    end: u32,
}

impl Bucket<'_> {
    /// Starts to fetch its entries.
    #[inline]
    pub(super) fn prefetch(self) {
        for place in (self.start as usize..self.end as usize).step_by(2).take(4) {
            prefetch_index(&self.shard.entries, place);
        }
        prefetch_index(&self.shard.entries, (self.end as usize).saturating_sub(1));
    }

    /// Adds the entries with this hash that meet the range, by their low ends.
    #[inline]
    pub(super) fn search(self, hash: u64, low: i64, high: i64, found: &mut Vec<Entry>) {
        let start = self.start as usize;
        let entries = &self.shard.entries[start..self.end as usize];
        if entries.len() <= 2 * LEAF {
            let meets = |it: &&Entry| it.hash == hash && it.low <= high && low <= it.high;
            return found.extend(entries.iter().filter(meets));
        }
        let first = start + entries.partition_point(|it| it.hash < hash);
        let end = start + entries.partition_point(|it| it.hash <= hash);
        self.shard.search(first..end, low, high, found);
    }
}
