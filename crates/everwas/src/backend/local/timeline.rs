//! Makes the history of a query agree with that query's rows for all times.
//!
//! The query gives pieces: rows with a span, in any order. They and the stored versions that reach
//! the time `since` are split by key into parts, each of which one thread settles. It sorts each key's
//! pieces, joins those that touch and are equal, and compares the result with the stored versions.
//!
//! The query says nothing of the time before `since`. So a stored version that starts earlier is a
//! piece too, which ends there.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Schema, UInt64Type};
use everwas_core::error::{Error, Result};
use everwas_core::rows::{self, times};
use everwas_core::spill::SpillBuffer;
use everwas_rules::history::{ChangeToken, Ending};
use everwas_rules::time::Time;
use everwas_sql::Query;
use everwas_table::{Deletions, Draft, Sink};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::differences::{self, Differ};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::{AttemptResult, RestartReason};
use crate::backend::errors::two_rows_at_once;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::report::{Counts, Progress};
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::version_rows::Span;

/// The fewest parts. Small ones are sorted within the processor's cache.
const PARTS: u32 = 32;
/// The columns of a stored version with the number of its file in the draft, and its position there.
const FILE: &str = "_everwas_file";
const POSITION: &str = "_everwas_position";

pub(super) fn apply(
    source: BatchSource<'_>,
    timeline: &Query,
    since: Time,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let context = source.context;
    let threads = rayon::current_num_threads();
    let rows = timeline.estimated_rows().unwrap_or(0) + draft.live_rows();
    let per_row = context.bound.row_length() + 2 * size_of::<Piece>() as u64;
    let sink = context.sink(draft);
    let diff = differences::of_run(context, draft)?;
    let pass = Pass {
        context,
        draft,
        since,
        parts: (context.partitions(rows.saturating_mul(2 * per_row * threads as u64))).max(PARTS),
        room: context.budget.work / threads,
        waiting: SpillBuffer::new(2 * context.budget.spill),
        sink: &sink,
        differ: (diff.as_ref()).map(|diff| Differ::new(diff, draft, context.budget)),
        deletions: Deletions::default(),
        tally: Mutex::default(),
    };
    pass.read_query(source, timeline)?;
    pass.read_stored()?;
    (0..pass.parts)
        .into_par_iter()
        .try_for_each(|part| pass.settle(part))?;

    let Pass {
        differ,
        deletions,
        tally,
        ..
    } = pass;
    let (counts, null_keys) = tally.into_inner();
    context.warn_of_null_keys(null_keys);
    let (effect, mut written) = differ.map(Differ::finish).transpose()?.unwrap_or_default();
    written += sink.finish()?;
    draft.apply(deletions, written)?;
    Ok(Outcome {
        effect,
        ..Outcome::of_counts(counts)
    })
}

/// A row of the query or a stored version.
#[derive(Clone, Copy, Default)]
struct Piece {
    key: u32,
    is_stored: bool,
    chunk: u32,
    row: u32,
    start: Time,
    /// [`Time::MAX`] if it has none.
    end: Time,
    token: ChangeToken,
}

/// What must change in the keys of one part.
struct Changes {
    /// For each row of each chunk, the span of the version to write with its values.
    spans: Vec<Vec<Option<Span>>>,
    /// The chunk and the row of each stored version to take out.
    displaced: Vec<(u32, u32)>,
    counts: Counts,
}

struct Pass<'a> {
    context: &'a RunContext<'a>,
    draft: &'a Draft<'a>,
    since: Time,
    parts: u32,
    /// The bytes that one part may take.
    room: usize,
    /// Rows by their part, and by whether they are stored.
    waiting: SpillBuffer<(u32, bool)>,
    sink: &'a Sink<'a>,
    differ: Option<Differ<'a>>,
    deletions: Deletions,
    /// The counts so far, and how many of the query's rows have NULL in their key.
    tally: Mutex<(Counts, u64)>,
}

impl Pass<'_> {
    fn wait(&self, chunk: &RecordBatch, is_stored: bool) -> Result<()> {
        let keys = self.context.bound.keys(chunk)?;
        if !is_stored {
            self.tally.lock().1 += keys.null_count() as u64;
        }
        let part_of = |row: usize| Some(HashPartition::of(keys.hashes[row], self.parts));
        let parts = rows::split(chunk, part_of)?;
        parts
            .iter()
            .try_for_each(|(part, rows)| self.waiting.push((*part, is_stored), rows))
    }

    /// Reads the query's pieces. Their spans get the names of the table's.
    fn read_query(&self, source: BatchSource<'_>, timeline: &Query) -> AttemptResult<()> {
        let context = self.context;
        let bound = context.bound;
        let erased = source.forgotten.map(|it| ErasedKeyFilter::new(bound, it));
        let given = timeline.schema();
        let first = given.fields().len() - 2;
        let names = bound.history()?.span();
        let span = names.iter().zip(&given.fields()[first..]);
        let span = span.map(|(own, given)| Arc::new(given.as_ref().clone().with_name(own.name())));
        let fields: Vec<_> = bound.data.fields().iter().cloned().chain(span).collect();
        let schema = Arc::new(Schema::new(fields));
        timeline.read(None, None, &|_, given| {
            (context.progress)(Progress::Read(given.num_rows() as u64));
            context.options.stop.check()?;
            let data = context.columns.conform(&given)?;
            let columns = [data.columns(), &given.columns()[first..]].concat();
            let pieces = rows::batch(&schema, columns, given.num_rows())?;
            Ok(match &erased {
                Some(filter) => self.wait(&filter.without_erased(&pieces)?, false),
                None => self.wait(&pieces, false),
            }?)
        })
    }

    fn read_stored(&self) -> Result<()> {
        let bound = self.context.bound;
        let versions = bound.history()?;
        let store = self.draft.store();
        let schema = rows::extended(&bound.table, FILE, DataType::UInt64);
        let schema = rows::extended(&schema, POSITION, DataType::UInt64);
        let files = self.draft.files.par_iter().enumerate();
        files
            .filter(|(_, it)| versions.may_hold_open(it) || versions.may_end_from(it, self.since))
            .try_for_each(|(number, file)| {
                file.open(store)?
                    .read(&bound.table, file.live(store)?, |chunk| {
                        let count = chunk.batch.num_rows();
                        let mut columns = chunk.batch.columns().to_vec();
                        columns.push(Arc::new(UInt64Array::from_value(number as u64, count)));
                        columns.push(Arc::new(UInt64Array::from_iter_values(
                            chunk.positions.iter().copied(),
                        )));
                        let end = versions.ends(&chunk.batch)?;
                        let reaches = |row| end(row).is_none_or(|end| end >= self.since);
                        self.wait(
                            &rows::filter(&rows::batch(&schema, columns, count)?, reaches)?,
                            true,
                        )
                    })
            })
    }

    fn settle(&self, part: u32) -> AttemptResult<()> {
        self.context.options.stop.check()?;
        let bound = self.context.bound;
        let (chunks, pieces) = self.gather(part)?;
        let unwritten = |chunk: &RecordBatch| vec![None; chunk.num_rows()];
        let mut changes = Changes {
            spans: chunks.iter().map(unwritten).collect(),
            displaced: Vec::new(),
            counts: Counts::default(),
        };
        let mut wanted = Vec::new();
        for key in pieces.chunk_by(|a, b| a.key == b.key) {
            self.join_pieces(key, &chunks, &mut wanted)?;
            self.compare(key, &wanted, &chunks, &mut changes)?;
        }
        drop(pieces);

        let mut came = Vec::new();
        for (chunk, spans) in chunks.iter().zip(changes.spans) {
            let data = rows::select(chunk, &bound.data)?;
            let stored = bound.store_versions(self.sink, &data, |row| spans[row])?;
            came.extend(stored.into_iter().filter(|_| self.differ.is_some()));
        }
        changes.displaced.sort_unstable();
        let mut gone = Vec::new();
        for places in changes.displaced.chunk_by(|a, b| a.0 == b.0) {
            let taken: Vec<_> = places.iter().map(|(_, row)| *row).collect();
            gone.push(rows::take(&chunks[places[0].0 as usize], &taken)?);
        }
        gone.iter().try_for_each(|chunk| self.delete(chunk))?;
        if let Some(differ) = &self.differ {
            differ.compare([&gone, &came])?;
        }
        self.tally.lock().0 += changes.counts;
        Ok(())
    }

    /// The rows of a part, and a piece for each, in the order of keys and starts.
    fn gather(&self, part: u32) -> AttemptResult<(Vec<RecordBatch>, Vec<Piece>)> {
        let bound = self.context.bound;
        let versions = bound.history()?;
        let numbers = GrowingKeyTable::<Option<u32>>::new(HashPartition::WHOLE, 0);
        // How many pieces each key has.
        let mut counts: Vec<u32> = Vec::new();
        let (mut chunks, mut pieces) = (Vec::new(), Vec::new());
        let mut bytes = 0;
        for is_stored in [false, true] {
            for chunk in self.waiting.take((part, is_stored))? {
                let chunk = chunk?;
                let starts = times::micros(rows::column(&chunk, versions.from.name())?)?;
                let end = versions.ends(&chunk)?;
                let tokens = bound.detector.compute(&chunk)?;
                numbers.upsert(&bound.keys(&chunk)?, |row, number| {
                    let key = *number.get_or_insert(rows::number(counts.len()));
                    match counts.get_mut(key as usize) {
                        Some(count) => *count += 1,
                        None => counts.push(1),
                    }
                    pieces.push(Piece {
                        key,
                        is_stored,
                        chunk: rows::number(chunks.len()),
                        row: rows::number(row),
                        start: Time::from_micros(starts[row]),
                        end: end(row).unwrap_or(Time::MAX),
                        token: tokens[row],
                    });
                });
                bytes += rows::size(&chunk) + 2 * size_of::<Piece>() * chunk.num_rows();
                chunks.push(chunk);
                if bytes + numbers.bytes() > self.room {
                    return Err(RestartReason::Memory(self.parts).into());
                }
            }
        }
        // A counting sort by key: each count becomes the place of that key's next piece.
        let mut next = 0;
        for count in &mut counts {
            next += std::mem::replace(count, next);
        }
        let mut sorted = vec![Piece::default(); pieces.len()];
        for piece in pieces {
            let place = &mut counts[piece.key as usize];
            sorted[*place as usize] = piece;
            *place += 1;
        }
        for key in sorted.chunk_by_mut(|a, b| a.key == b.key) {
            key.sort_unstable_by_key(|piece| piece.start);
        }
        Ok((chunks, sorted))
    }

    /// Puts the versions that one key should have into `wanted`, each as its first piece.
    fn join_pieces(
        &self,
        key: &[Piece],
        chunks: &[RecordBatch],
        wanted: &mut Vec<Piece>,
    ) -> Result<()> {
        wanted.clear();
        for piece in key
            .iter()
            .filter(|it| !it.is_stored || it.start < self.since)
        {
            let end = if piece.is_stored {
                self.since
            } else {
                piece.end
            };
            match wanted.last_mut() {
                Some(last) if last.end > piece.start => {
                    let chunk = &chunks[piece.chunk as usize];
                    let key = self.context.bound.key_text(chunk, piece.row as usize)?;
                    return Err(two_rows_at_once(&key, piece.start));
                }
                Some(last) if last.end == piece.start && last.token == piece.token => {
                    last.end = end;
                }
                Some(_) | None => wanted.push(Piece { end, ..*piece }),
            }
        }
        Ok(())
    }

    /// Notes how the `wanted` versions of one key differ from its stored ones.
    fn compare(
        &self,
        key: &[Piece],
        wanted: &[Piece],
        chunks: &[RecordBatch],
        changes: &mut Changes,
    ) -> Result<()> {
        let versions = self.context.bound.history()?;
        let Changes {
            spans,
            displaced,
            counts,
        } = changes;
        let mut stored = key.iter().filter(|it| it.is_stored).peekable();
        for (place, version) in wanted.iter().enumerate() {
            let is_followed = wanted
                .get(place + 1)
                .is_some_and(|it| it.start == version.end);
            let ending = if is_followed {
                Ending::Changed
            } else {
                Ending::Deleted
            };
            let end = (version.end != Time::MAX).then_some((version.end, ending));
            let is_it = |old: &&Piece| old.start == version.start && old.token == version.token;
            while let Some(old) = stored.next_if(|it| it.start <= version.start && !is_it(it)) {
                displaced.push((old.chunk, old.row));
                counts.removed += 1;
            }
            match stored.next_if(is_it) {
                Some(old)
                    if versions.ends_so(&chunks[old.chunk as usize], old.row as usize, end) =>
                {
                    counts.unchanged += 1;
                    continue;
                }
                Some(old) => displaced.push((old.chunk, old.row)),
                None => counts.opened += 1,
            }
            counts.closed += u64::from(is_followed);
            counts.deleted += u64::from(end.is_some() && !is_followed);
            spans[version.chunk as usize][version.row as usize] = Some((version.start, end));
        }
        for old in stored {
            displaced.push((old.chunk, old.row));
            counts.removed += 1;
        }
        Ok(())
    }

    fn delete(&self, stored: &RecordBatch) -> Result<()> {
        let numbers = |name| {
            Ok::<_, Error>(
                rows::column(stored, name)?
                    .as_primitive::<UInt64Type>()
                    .values(),
            )
        };
        let files = numbers(FILE)?
            .iter()
            .map(|it| usize::try_from(*it).unwrap_or(usize::MAX));
        let places = files.zip(numbers(POSITION)?.iter().copied());
        self.deletions.add_among(&self.draft.files, places);
        Ok(())
    }
}
