//! Compares the rows that went with those that came, as [`crate::backend::differences`] defines it.

use std::iter::{repeat, repeat_n};
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::FieldRef;
use everwas_core::error::{Error, Result};
use everwas_core::rows::{self, hash};
use everwas_core::spill::SpillBuffer;
use everwas_rules::time::Time;
use everwas_table::journal::{self, Action};
use everwas_table::{DataFile, Draft, Sink, WritePartition, Written, change_feed};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::attempt::budget::Budget;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Effect;
use crate::backend::differences::{Output, RowDiff};
use crate::keys::encoded::HashPartition;

const GONE: usize = 0;
const CAME: usize = 1;
/// About how many times larger rows are in memory than in a file.
const DECODED: u64 = 8;

pub(super) fn of_files(
    budget: Budget,
    diff: &RowDiff,
    sides: &[Vec<DataFile>; 2],
    draft: &Draft<'_>,
) -> Result<(Effect, Written)> {
    let store = draft.store();
    let per_row = size_of::<Row>() as u64 + 16 * diff.schema.fields().len() as u64;
    let bytes =
        |file: &DataFile| file.live_rows() * per_row.max(DECODED * file.size() / file.rows.max(1));
    let bytes = sides.iter().flatten().map(bytes).sum();
    let threads = rows::number(rayon::current_num_threads());
    let parts = budget.partitions(bytes) * threads;
    let waiting = SpillBuffer::new(budget.spill);
    for (side, files) in sides.iter().enumerate() {
        files.par_iter().try_for_each(|file| {
            file.open(store)?
                .read(&diff.schema, file.live(store)?, |chunk| {
                    let identities = identities(diff, &chunk.batch)?;
                    let part_of = |row: usize| Some(HashPartition::of(identities[row], parts));
                    for (part, rows) in rows::split(&chunk.batch, part_of)? {
                        waiting.push((part, side), &rows)?;
                    }
                    Ok::<_, Error>(())
                })
        })?;
    }
    let differ = Differ::new(diff, draft, budget);
    (0..parts).into_par_iter().try_for_each(|part| {
        let side = |side| waiting.take((part, side))?.collect::<Result<Vec<_>>>();
        differ.compare([&side(GONE)?, &side(CAME)?])
    })?;
    differ.finish()
}

/// The comparison that notes a run's changes of versions, unless the history has no earlier ones.
pub(super) fn of_run(context: &RunContext<'_>, draft: &Draft<'_>) -> Result<Option<RowDiff>> {
    let output = Output::Entries {
        order: draft.journal_order(),
        time: context.now,
    };
    let diff = || {
        RowDiff::new(
            context.model,
            &draft.state.known,
            &context.bound.table,
            output,
        )
    };
    (!draft.base.files.is_empty()).then(diff).transpose()
}

fn hashes(columns: &[FieldRef], chunk: &RecordBatch) -> Result<Vec<u64>> {
    let named = columns.iter().map(|field| {
        let name = field.name().as_str();
        Ok((name, Arc::clone(rows::column(chunk, name)?)))
    });
    hash::of_rows(chunk.num_rows(), named.collect::<Result<Vec<_>>>()?)
}

fn identities(diff: &RowDiff, chunk: &RecordBatch) -> Result<Vec<u64>> {
    let is_keyless = diff.identity.is_empty();
    hashes(
        if is_keyless {
            diff.schema.fields()
        } else {
            &diff.identity
        },
        chunk,
    )
}

/// A row, by the hashes of its groups of columns.
struct Row {
    identity: u64,
    side: usize,
    place: (u32, u32),
    values: u64,
    overwritten: u64,
    ends: u64,
    start: Time,
    /// [`Time::MAX`] while it is open.
    end: Time,
}

/// How a row compares with the other side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Same,
    Unpaired,
    /// The pair is one version, which has only been closed.
    Closed,
    Replaced,
}

/// Compares rows that are in memory. Many threads may use it at once.
pub(super) struct Differ<'a> {
    diff: &'a RowDiff,
    sink: Sink<'a>,
    effect: Mutex<Effect>,
}

impl<'a> Differ<'a> {
    pub(super) fn new(diff: &'a RowDiff, draft: &'a Draft<'_>, budget: Budget) -> Self {
        let sink = Sink::new(draft, &[], budget.sink);
        Self {
            diff,
            sink: match diff.output {
                Output::Entries { order, .. } => sink.for_run(order),
                Output::ChangeFeed => sink,
            },
            effect: Mutex::default(),
        }
    }

    /// Compares the rows that went with those that came. They must be all the rows of their identities.
    pub(super) fn compare(&self, sides: [&[RecordBatch]; 2]) -> Result<()> {
        let mut all = Vec::new();
        for (side, chunks) in sides.iter().enumerate() {
            for (chunk, number) in chunks.iter().zip(0..) {
                self.add_rows(side, number, chunk, &mut all)?;
            }
        }
        all.sort_unstable_by_key(|row| (row.identity, row.side));

        let unpaired = |chunk: &RecordBatch| vec![Fate::Unpaired; chunk.num_rows()];
        let mut fates = sides.map(|chunks| chunks.iter().map(unpaired).collect::<Vec<_>>());
        let mut effect = Effect::default();
        for named in all.chunk_by(|a, b| a.identity == b.identity) {
            let (gone, came) = named.split_at(named.partition_point(|row| row.side == GONE));
            for (old, new) in gone.iter().zip(came) {
                let fate = judge(old, new, &mut effect);
                for Row { side, place, .. } in [old, new] {
                    fates[*side][place.0 as usize][place.1 as usize] = fate;
                }
            }
            let pairs = gone.len().min(came.len());
            for row in gone[pairs..].iter().chain(&came[pairs..]) {
                effect.from = effect.from.min(row.start);
                effect.takes_back |= row.side == GONE;
            }
        }
        *self.effect.lock() += effect;

        for (side, chunks) in sides.iter().enumerate() {
            for (chunk, fates) in chunks.iter().zip(&fates[side]) {
                for (fate, rows) in
                    rows::split(chunk, |row| Some(fates[row]).filter(|it| *it != Fate::Same))?
                {
                    self.write(side, fate, &rows)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<(Effect, Written)> {
        Ok((self.effect.into_inner(), self.sink.finish()?.into_known()))
    }

    fn add_rows(
        &self,
        side: usize,
        number: u32,
        chunk: &RecordBatch,
        all: &mut Vec<Row>,
    ) -> Result<()> {
        let diff = self.diff;
        let identities = identities(diff, chunk)?;
        let values = hashes(&diff.values, chunk)?;
        let overwritten = hashes(&diff.overwritten, chunk)?;
        let ends = hashes(&diff.ends, chunk)?;
        let spans = (diff.versions.as_ref())
            .map(|it| Ok::<_, Error>((it.starts(chunk)?, it.ends(chunk)?)))
            .transpose()?;
        all.extend((0..chunk.num_rows()).map(|row| Row {
            identity: identities[row],
            side,
            place: (number, rows::number(row)),
            values: values[row],
            overwritten: overwritten[row],
            ends: ends[row],
            start: (spans.as_ref()).map_or(Time::MAX, |(starts, _)| Time::from_micros(starts[row])),
            end: (spans.as_ref().and_then(|(_, end)| end(row))).unwrap_or(Time::MAX),
        }));
        Ok(())
    }

    fn write(&self, side: usize, fate: Fate, rows: &RecordBatch) -> Result<()> {
        let count = rows.num_rows();
        let Output::Entries { time, .. } = self.diff.output else {
            let types = if fate == Fate::Unpaired {
                change_feed::UNPAIRED
            } else {
                change_feed::PAIRED
            };
            let mut columns = rows::select(rows, &self.diff.schema)?.columns().to_vec();
            columns.push(Arc::new(StringViewArray::from_iter_values(repeat_n(
                types[side],
                count,
            ))));
            let changes = rows::batch(&change_feed::schema(&self.diff.schema), columns, count)?;
            return self.sink.push(WritePartition::Changes, &changes);
        };
        let action = match (side, fate) {
            (GONE, Fate::Closed) => return Ok(()),
            (GONE, _) => Action::Dropped,
            (_, Fate::Closed) => Action::Closed,
            _ => Action::Opened,
        };
        let whole_rows = action == Action::Dropped;
        let noted = rows::select(rows, &self.diff.entry_columns(whole_rows))?;
        let entries = journal::entries(&noted, vec![time.micros(); count], repeat(action))?;
        self.sink
            .push(WritePartition::Journal { whole_rows }, &entries)
    }
}

/// Compares two rows of one identity, and adds what that means to `effect`.
fn judge(old: &Row, new: &Row, effect: &mut Effect) -> Fate {
    if old.values != new.values {
        effect.from = effect.from.min(old.start);
        effect.takes_back = true;
        return Fate::Replaced;
    }
    if old.ends != new.ends {
        effect.from = effect.from.min(old.end).min(new.end);
        effect.takes_back |= old.end != Time::MAX;
    }
    if old.overwritten != new.overwritten {
        effect.overwritten = effect.overwritten.min(old.start);
        return Fate::Replaced;
    }
    match (old.ends == new.ends, old.end) {
        (true, _) => Fate::Same,
        (false, Time::MAX) => Fate::Closed,
        (false, _) => Fate::Replaced,
    }
}
