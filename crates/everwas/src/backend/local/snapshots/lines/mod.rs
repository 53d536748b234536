//! The line cache: most lines of a text export are byte for byte those of the day before, and need
//! not be parsed.
//!
//! For a stored open version, the cache has the hash of a line whose row has that version's key and
//! change token. Data files never change, and the hash covers the model, the query and the file's
//! layout. So an entry stays true whatever becomes of the table, and one that is lacking only costs time.
//!
//! 1. [`known`] reads a snapshot without the lines that the cache has. Their versions are unchanged.
//! 2. The other rows are applied as usual, to just the other versions.
//! 3. [`learner`] notes the line of each such row that changes nothing. So a version gets its entry
//!    on its second day, as do the rows of a file that was written again.

mod known;
mod learner;

use std::sync::atomic::AtomicI64;

use arrow::datatypes::{FieldRef, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::{hash, times};
use everwas_rules::time::Time;
use everwas_table::{Draft, LineCache};
use xxhash_rust::xxh3::xxh3_128;

pub(super) use self::known::Unknown;
pub(super) use self::learner::LineLearner;
use super::key_state::KeyState;
use super::slot::OpenFiles;
use crate::attempt::batches::BatchSource;
use crate::attempt::column_sets::fingerprint;
use crate::attempt::context::RunContext;
use crate::schema::lookup::{position, without};

/// Parsing fewer rows takes less time than another file would.
const MIN_VERSIONS: u64 = 1 << 15;
/// The cache rests for twice as many runs after each miss in a row, up to two to this power.
const MAX_REST: u32 = 6;
/// The words of an entry that are its line's hash.
const HASH_WORDS: usize = 2;

/// What one snapshot does with the line cache.
pub(super) struct LineUse {
    /// The cache, without what is of no use any more.
    cache: LineCache,
    basis: String,
    /// If the batch gets a digest and a checksum: the columns of that whose values the line gives,
    /// and the hash of the batch's time.
    sums: Option<(Schema, u64)>,
}

impl LineUse {
    /// `None` unless these snapshots are one, whose rows follow from their lines alone, and all keys
    /// fit in memory.
    pub(super) fn new(
        source: BatchSource<'_>,
        times: &[Time],
        open: &OpenFiles<'_>,
        draft: &Draft<'_>,
    ) -> Result<Option<Self>> {
        let BatchSource {
            context,
            batch_files,
            ..
        } = source;
        let bound = context.bound;
        let [time] = *times else {
            return Ok(None);
        };
        let keys = open.live_rows().max(source.largest(times));
        // A line counts for the batch of its file, so that may have no other.
        let has_own_files = bound.ingest.is_none()
            || (context.is_row_wise()
                && batch_files
                    .files(time)
                    .all(|it| batch_files.undigested.contains(&it)));
        if open.live_rows() < MIN_VERSIONS
            || !has_own_files
            || !bound.scope.is_empty()
            || context.expects_duplicates()
            || KeyState::partitions(context, keys, 4 * size_of::<i64>() as u64) > 1
        {
            return Ok(None);
        }
        let sums = context
            .has_checksums()
            .then(|| sums(context, time))
            .transpose()?;
        let Some(basis) = basis(context, sums.as_ref().map(|(columns, _)| columns)) else {
            return Ok(None);
        };

        let mut cache = draft.state.contents.lines.clone();
        let is_edited = cache.basis != basis;
        if context.strategy.drops_lines || (is_edited && !cache.files.is_empty()) {
            cache.files.clear();
            cache.misses += 1;
            // One edit says nothing of the lines.
            if !is_edited || cache.misses > 1 {
                cache.rests_until = draft.run_number() + (1 << cache.misses.min(MAX_REST));
            }
        }
        cache.basis.clone_from(&basis);
        Ok(Some(Self { cache, basis, sums }))
    }

    /// How many words an entry has.
    fn words(&self) -> usize {
        HASH_WORDS + if self.sums.is_some() { 2 } else { 0 }
    }

    /// The cache, as a run that learns nothing leaves it.
    pub(super) fn into_cache(self) -> LineCache {
        self.cache
    }
}

/// The columns of a batch's checksum but for the ingest column, and what that one adds to each row's hash.
fn sums(context: &RunContext<'_>, time: Time) -> Result<(Schema, u64)> {
    let columns = context.steady_columns();
    let ingest = context.bound.ingest.map(|at| context.bound.data.field(at));
    let Some(ingest) = ingest.filter(|it| position(&columns, it.name()).is_some()) else {
        return Ok((columns, 0));
    };
    let grain = times::grain(ingest.data_type())
        .ok_or("a batch has no time")
        .or_bug()?;
    let mut of_time = [0];
    let value = times::array(vec![time.micros()], grain);
    hash::add_column(&value, hash::salt(ingest.name()), &mut of_time)?;
    Ok((
        without(&columns, std::slice::from_ref(ingest.name())),
        of_time[0],
    ))
}

/// The fingerprint of all that decides what a line does to a version, if nothing else has a say in that
/// or in the columns that are `summed`.
fn basis(context: &RunContext<'_>, summed: Option<&Schema>) -> Option<String> {
    let RunContext {
        bound,
        model,
        query,
        ..
    } = context;
    let mut fields: Vec<FieldRef> = bound.key_columns.clone();
    fields.extend(bound.detector.inputs());
    fields.extend(bound.overwritten.detector.inputs());
    fields.extend(bound.read_by(&bound.delete_when));
    fields.extend(bound.row_time.map(|at| bound.data.fields()[at].clone()));
    fields.extend(summed.into_iter().flat_map(Schema::fields).cloned());
    let given = query.schema();
    let columns: Vec<_> = fields
        .iter()
        .filter_map(|it| position(&given, it.name()))
        .collect();
    let basis = format!(
        "{} {:?} {:?} {} {:?}",
        query.line_basis(&columns)?,
        model.kind,
        model.dialect,
        fingerprint(&bound.data),
        summed.map(fingerprint),
    );
    Some(format!("{:032x}", xxh3_128(basis.as_bytes())))
}

/// A few words for each of many entries, which threads set and read at random.
struct EntryWords {
    words: Vec<AtomicI64>,
    width: usize,
}

impl EntryWords {
    /// Room for the entries below `end`.
    fn new(end: usize, width: usize) -> Self {
        let words = (0..end * width).map(|_| AtomicI64::new(0));
        Self {
            words: words.collect(),
            width,
        }
    }

    #[inline]
    fn of(&self, entry: usize) -> &[AtomicI64] {
        &self.words[entry * self.width..][..self.width]
    }

    /// Each of some rows with the words of its entry, which are fetched ahead.
    #[inline]
    fn of_each(&self, entries: &[(usize, usize)]) -> impl Iterator<Item = (usize, &[AtomicI64])> {
        entries.iter().enumerate().map(|(at, (row, entry))| {
            if let Some((_, later)) = entries.get(at + 16) {
                prefetch_index::prefetch_index(&self.words, later * self.width);
            }
            (*row, self.of(*entry))
        })
    }
}
