//! Changes open versions in place, from a snapshot: fills in new columns, or respells text.

use arrow::array::Array;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::history::ChangeToken;
use everwas_rules::time::Time;
use everwas_table::{Deletions, Draft};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use super::partitioned::PartitionedInput;
use super::snapshots::writer::VersionWriter;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Fill;
use crate::keys::encoded::HashPartition;
use crate::keys::growing::GrowingKeyTable;
use crate::schema::spelling;

/// Where a snapshot has the values of the new columns for one key.
#[derive(Clone, Copy, Default)]
struct Filler {
    /// The row's change token, computed without the new columns.
    token: ChangeToken,
    chunk: u32,
    row: u32,
}

pub(super) fn backfill(
    source: BatchSource<'_>,
    fill: Fill<'_>,
    time: Time,
    draft: &mut Draft<'_>,
) -> AttemptResult<bool> {
    let context = source.context;
    let bound = source.context.bound;
    let store = draft.store();
    let versions = bound.history()?;
    let detector = fill.alike(&bound.detector);
    let new_columns: Vec<_> = fill
        .columns()
        .iter()
        .map(|name| bound.data.index_of(name).or_bug())
        .collect::<Result<_>>()?;
    let partitions = context.partitions(source.largest(&[time]).saturating_mul(bound.row_length()));
    let reader = BatchReader::new(source, &[time]);
    let input = PartitionedInput::new(&reader, partitions)?;
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    let writer = VersionWriter {
        bound,
        sink: &sink,
        times: &[time],
        is_first: false,
        effect: Mutex::default(),
    };
    let mut has_values = false;
    for partition in HashPartition::all(partitions) {
        let key_table = GrowingKeyTable::<Filler>::new(partition, 0);
        let values = Mutex::new((Vec::new(), 0));
        // Index the snapshot's rows that have a value in a new column.
        input.read_unique(0, partition, 0, |chunk| {
            let deletes = bound.deletes(&chunk)?;
            let chunk = rows::filter(&chunk, |row| {
                let has_value = |column: &usize| chunk.column(*column).is_valid(row);
                new_columns.iter().any(has_value) && !deletes.value(row)
            })?;
            let tokens = detector.compute(&chunk)?;
            let filling = rows::compact(&chunk.project(&new_columns).or_bug()?)?;
            let (number, bytes) = {
                let (values, bytes) = &mut *values.lock();
                *bytes += rows::size(&filling);
                values.push(filling);
                (values.len() - 1, *bytes)
            };
            key_table.upsert(&bound.keys(&chunk)?, |row, filler| {
                *filler = Filler {
                    token: tokens[row],
                    chunk: rows::number(number),
                    row: rows::number(row),
                }
            });
            context.check_memory(partition, key_table.bytes() + bytes)
        })?;
        let (values, _) = values.into_inner();
        if values.iter().all(|chunk| chunk.num_rows() == 0) {
            continue;
        }
        has_values = true;

        // Swap each open version that is otherwise unchanged for one with those values.
        draft
            .files
            .par_iter()
            .filter(|file| versions.may_hold_open(file))
            .try_for_each(|file| {
                file.open(store)?
                    .read(&bound.table, file.live(store)?, |chunk| {
                        let tokens = detector.compute(&chunk.batch)?;
                        let end = versions.ends(&chunk.batch)?;
                        let mut fillers = vec![None; chunk.batch.num_rows()];
                        key_table.find(&bound.keys(&chunk.batch)?, |row, filler| {
                            if filler.token == tokens[row] && end(row).is_none() {
                                fillers[row] = Some((filler.chunk, filler.row));
                            }
                        });
                        let positions = chunk.positions.iter().zip(&fillers);
                        let positions = positions.filter(|(_, it)| it.is_some()).map(|(at, _)| *at);
                        let positions: Vec<_> = positions.collect();
                        if positions.is_empty() {
                            return Ok(());
                        }
                        let old = rows::filter(&chunk.batch, |row| fillers[row].is_some())?;
                        let fillers = fillers.into_iter().flatten();
                        let filling = rows::pick(&values, values[0].schema_ref(), fillers)?;
                        let new = rows::overlay(&old, &filling)?;
                        let (new, is_swapped) = match fill {
                            Fill::New(_) => (new, vec![true; positions.len()]),
                            Fill::Spelling(columns) => spelling::respelt(&old, &new, columns)?,
                        };
                        let swapped = positions.into_iter().zip(&is_swapped);
                        deletions.add(file, swapped.filter(|(_, it)| **it).map(|(at, _)| at));
                        let old = rows::filter(&old, |row| is_swapped[row])?;
                        if old.num_rows() == 0 {
                            return Ok(());
                        }
                        writer.swap(&old, &rows::filter(&new, |row| is_swapped[row])?, 0)
                    })
            })?;
    }
    let written = sink.finish()?;
    draft.apply(deletions, written)?;
    Ok(has_values)
}
