//! Decoding a range of rows, which is one thread's share of a row group.

use std::fs::File;
use std::iter;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use everwas_core::error::{OrBug, Result};
use everwas_table::guarded;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection, RowSelector,
};
use roaring::RoaringTreemap;

use super::ParquetFile;
use crate::morsel;
use crate::morsel::{CHUNK_ROWS, Morsel};
use crate::pruning::Condition;

/// A row group is shared between threads in ranges of at least this many rows, when there are too
/// few groups.
const MIN_RANGE_ROWS: usize = 32 * CHUNK_ROWS;

/// Skipping from row to row is faster than decoding them all only while at most one in this many is
/// wanted.
const SPARSE: usize = 32;

/// Rows of one row group.
pub(super) struct RowRange {
    pub group: usize,
    /// How many rows of the group come before them.
    skip: usize,
    rows: usize,
    /// The position of the first of them in the file.
    first: u64,
}

impl RowRange {
    pub(super) fn lies_in(&self, positions: &RoaringTreemap) -> bool {
        let before = self
            .first
            .checked_sub(1)
            .map_or(0, |last| positions.rank(last));
        positions.rank(self.first + self.rows as u64 - 1) - before == self.rows as u64
    }
}

/// What is read of each range.
pub(super) struct ReadPlan {
    pub columns: ProjectionMask,
    pub deleted: Option<RoaringTreemap>,
    /// The values that are asked for, and the columns that they are in. Those are decoded first.
    pub lookup: Option<(Condition, ProjectionMask)>,
}

impl ParquetFile {
    /// The rows of a range. If the plan looks for particular values and few rows have them, only
    /// those rows are decoded.
    pub(super) fn read_range(
        self: Arc<Self>,
        range: &RowRange,
        plan: Arc<ReadPlan>,
    ) -> Result<Morsel<RecordBatch>> {
        let Some(rows) = self.look_up(range, &plan)? else {
            return self.decode(range, plan);
        };
        if rows.is_empty() {
            return Ok(Box::new(iter::empty()));
        }
        let ranges = rows
            .iter()
            .map(|row| range.skip + row..range.skip + row + 1);
        let selection = RowSelection::from_consecutive_ranges(ranges, range.skip + range.rows);
        let builder = self
            .builder(range, &plan.columns)?
            .with_row_selection(selection);
        let chunks: Result<Vec<_>, _> = guarded(|| builder.build()?.collect());
        let chunks = chunks.map_err(|error| self.input.changed_or_damaged(error))?;
        if chunks.iter().map(RecordBatch::num_rows).sum::<usize>() != rows.len() {
            return Err(self
                .input
                .changed_or_damaged("it has fewer rows than its footer says"));
        }
        self.input.check()?;
        Ok(Box::new(chunks.into_iter().map(Ok)))
    }

    /// The rows of a range that may have the values that are asked for, if they are few.
    fn look_up(self: &Arc<Self>, range: &RowRange, plan: &ReadPlan) -> Result<Option<Vec<usize>>> {
        let Some((lookup, columns)) = &plan.lookup else {
            return Ok(None);
        };
        let mut found = Vec::new();
        let mut done = 0;
        let searched = ReadPlan {
            columns: columns.clone(),
            deleted: None,
            lookup: None,
        };
        for records in Arc::clone(self).decode(range, Arc::new(searched))? {
            let records = records?;
            found.extend(
                lookup
                    .candidates(&records)
                    .set_indices()
                    .map(|row| done + row),
            );
            done += records.num_rows();
            if found.len() > done / SPARSE + 1 {
                return Ok(None);
            }
        }
        found.retain(|row| {
            plan.deleted
                .as_ref()
                .is_none_or(|deleted| !deleted.contains(range.first + *row as u64))
        });
        Ok(Some(found))
    }

    fn builder(
        &self,
        range: &RowRange,
        columns: &ProjectionMask,
    ) -> Result<ParquetRecordBatchReaderBuilder<File>> {
        // Clones of one handle share a position, so each thread opens its own.
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input
                .file_with(&self.decoding()?.byte_ranges(range.group, columns))?,
            self.metadata()?.clone(),
        )
        .with_row_groups(vec![range.group])
        .with_projection(columns.clone())
        .with_batch_size(CHUNK_ROWS))
    }

    /// All rows of a range that are not deleted, a chunk at a time.
    fn decode(
        self: Arc<Self>,
        range: &RowRange,
        plan: Arc<ReadPlan>,
    ) -> Result<Morsel<RecordBatch>> {
        let group = self.metadata()?.metadata().row_group(range.group);
        let is_whole = usize::try_from(group.num_rows()) == Ok(range.rows);
        let mut builder = self.builder(range, &plan.columns)?;
        if !is_whole {
            let selection = vec![
                RowSelector::skip(range.skip),
                RowSelector::select(range.rows),
            ];
            builder = builder.with_row_selection(RowSelection::from(selection));
        }
        let mut reader =
            guarded(|| builder.build()).map_err(|error| self.input.changed_or_damaged(error))?;
        let mut position = range.first;
        let end = range.first + range.rows as u64;
        let mut next = move || {
            let records = guarded(|| reader.next().transpose())
                .map_err(|error| self.input.changed_or_damaged(error))?;
            let records = records.ok_or_else(|| {
                self.input
                    .changed_or_damaged("it has fewer rows than its footer says")
            })?;
            let first = position;
            position += records.num_rows() as u64;
            if position >= end {
                self.input.check()?;
            }
            let kept = match &plan.deleted {
                Some(deleted) => without(&records, first, deleted)?,
                None => records,
            };
            Ok((kept, position < end))
        };
        let mut has_more = true;
        Ok(Box::new(iter::from_fn(move || {
            if !has_more {
                return None;
            }
            let step: Result<_> = next();
            has_more = matches!(step, Ok((_, true)));
            Some(step.map(|(records, _)| records))
        })))
    }
}

/// Cuts the file into ranges, so that each core gets one if the file is large enough.
pub(super) fn split(metadata: &ArrowReaderMetadata) -> Vec<RowRange> {
    let groups = metadata.metadata().row_groups();
    let share = morsel::cores().div_ceil(groups.len().max(1));
    let mut row_ranges = Vec::new();
    let mut first = 0;
    for (group, description) in groups.iter().enumerate() {
        let total = usize::try_from(description.num_rows()).unwrap_or(0);
        let step = total.div_ceil(share).max(MIN_RANGE_ROWS);
        for skip in (0..total).step_by(step) {
            let rows = step.min(total - skip);
            row_ranges.push(RowRange {
                group,
                skip,
                rows,
                first,
            });
            first += rows as u64;
        }
    }
    row_ranges
}

/// Drops the `deleted` rows from `records`, whose first row is at the position `first`.
fn without(records: &RecordBatch, first: u64, deleted: &RoaringTreemap) -> Result<RecordBatch> {
    let mut kept = BooleanBufferBuilder::new(records.num_rows());
    kept.append_n(records.num_rows(), true);
    let mut positions = deleted.iter();
    positions.advance_to(first);
    for row in positions.map_while(|at| {
        usize::try_from(at - first)
            .ok()
            .filter(|row| *row < records.num_rows())
    }) {
        kept.set_bit(row, false);
    }
    filter_record_batch(records, &BooleanArray::new(kept.finish(), None)).or_bug()
}
