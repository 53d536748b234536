//! Joins one chunk of probing rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array,
    new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{prep_null_mask_filter, take};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use everwas_core::rows;

use super::index::{Bucket, Entry, Index};
use super::search::{Columns, Ranges, Search, Side, Unmatched};
use crate::errors::carry;

/// The matches of further rows wait for the next chunk of the result.
const CHUNK_ROWS: usize = 2 * rows::CHUNK_ROWS;

/// How many rows ahead entries are fetched.
const LEAD: usize = 12;

/// The chunks of the result for one chunk of probing rows.
pub(super) struct Probe<'a> {
    search: &'a Search,
    index: &'a Index,
    chunk: &'a RecordBatch,
    ranges: Ranges<'a>,
    buckets: Vec<Bucket<'a>>,
    next_row: usize,
}

/// Probing rows, in their order, each with a searched row or with the lack of one.
#[derive(Default)]
struct Pairs {
    rows: Vec<u32>,
    entries: Vec<Entry>,
    /// Which have a searched row, unless all do.
    is_matched: Option<NullBuffer>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(search: &'a Search, index: &'a Index, chunk: &'a RecordBatch) -> Self {
        let ranges = Ranges::of(chunk);
        Self {
            search,
            index,
            chunk,
            buckets: ranges.hashes.iter().map(|it| index.bucket(*it)).collect(),
            ranges,
            next_row: 0,
        }
    }

    fn next_chunk(&mut self) -> Result<RecordBatch> {
        let first = self.next_row;
        let mut pairs = self.find();
        if let Some((condition, columns)) = &self.search.rest {
            let read = self.gather(columns, &pairs)?;
            let holds = condition.evaluate(&read)?.into_array(read.num_rows())?;
            pairs.retain(as_boolean_array(&holds)?);
        }
        if self.search.unmatched != Unmatched::Nothing {
            pairs = self.with_unmatched(first..self.next_row, &pairs);
        }
        rows::compact(&self.gather(&self.search.output, &pairs)?).map_err(carry)
    }

    /// The pairs of the next rows whose hashes are equal and whose ranges meet.
    fn find(&mut self) -> Pairs {
        let Ranges {
            hashes,
            lows,
            highs,
            ..
        } = self.ranges;
        let mut pairs = Pairs::default();
        pairs.entries.reserve(hashes.len());
        while self.next_row < hashes.len() && pairs.rows.len() < CHUNK_ROWS {
            let row = self.next_row;
            if let Some(ahead) = self.buckets.get(row + LEAD) {
                ahead.prefetch();
            }
            if self.ranges.can_match(row) {
                self.buckets[row].search(hashes[row], lows[row], highs[row], &mut pairs.entries);
                pairs.rows.resize(pairs.entries.len(), rows::number(row));
            }
            self.next_row += 1;
        }
        pairs
    }

    /// `matches`, and what else these `probing` rows give.
    fn with_unmatched(&self, probing: Range<usize>, matches: &Pairs) -> Pairs {
        let has_gaps = matches!(self.search.unmatched, Unmatched::Gaps(_));
        let mut all = Pairs::default();
        let mut is_matched = Vec::new();
        let mut matches = matches.rows.iter().zip(&matches.entries).peekable();
        for row in probing {
            let mut add = |entry: Entry, is_match: bool| {
                all.rows.push(rows::number(row));
                all.entries.push(entry);
                is_matched.push(is_match);
            };
            // The first time that no match so far covers.
            let mut uncovered = Some(self.ranges.lows[row]);
            while let Some((_, entry)) = matches.next_if(|(own, _)| **own as usize == row) {
                if let Some(low) = uncovered.filter(|low| has_gaps && *low < entry.low) {
                    add(Entry::gap(low, entry.low - 1), false);
                }
                add(*entry, true);
                let after = entry.high.checked_add(1).filter(|_| has_gaps);
                uncovered = uncovered.zip(after).map(|(low, after)| low.max(after));
            }
            let high = self.ranges.highs[row];
            if let Some(low) = uncovered.filter(|low| !has_gaps || *low <= high) {
                add(Entry::gap(low, high), false);
            }
        }
        all.is_matched = Some(NullBuffer::from(is_matched)).filter(|it| it.null_count() > 0);
        all
    }

    fn gather(&self, columns: &Columns, pairs: &Pairs) -> Result<RecordBatch> {
        let count = pairs.rows.len();
        let is_each_once = pairs
            .rows
            .iter()
            .copied()
            .eq(rows::numbers(self.chunk.num_rows()));
        let probing = UInt32Array::from(pairs.rows.clone());
        let searched = pairs.entries.iter().map(|entry| entry.row).collect();
        let searched = UInt32Array::new(searched, pairs.is_matched.clone());
        let span = match self.search.unmatched {
            Unmatched::Gaps(span) => span,
            Unmatched::Nothing | Unmatched::Row => [None; 2],
        };
        let column = |&(side, at): &(Side, usize)| -> Result<ArrayRef> {
            Ok(match side {
                Side::Probe if is_each_once => self.chunk.column(at).clone(),
                Side::Probe => take(self.chunk.column(at), &probing, None)?,
                Side::Build if span[0] == Some(at) => pairs.times(|it| it.low),
                Side::Build if span[1] == Some(at) => pairs.times(|it| it.high.saturating_add(1)),
                Side::Build if self.index.columns[at].is_empty() => {
                    new_null_array(self.index.columns[at].data_type(), count)
                }
                Side::Build => take(&self.index.columns[at], &searched, None)?,
            })
        };
        let arrays = columns.places.iter().map(column).collect::<Result<_>>()?;
        rows::batch(&columns.schema, arrays, count).map_err(carry)
    }
}

impl Iterator for Probe<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.next_row < self.chunk.num_rows()).then(|| self.next_chunk())
    }
}

impl Pairs {
    fn retain(&mut self, holds: &BooleanArray) {
        let holds = match holds.null_count() {
            0 => holds.clone(),
            _ => prep_null_mask_filter(holds),
        };
        let kept = || holds.values().set_indices();
        self.rows = kept().map(|pair| self.rows[pair]).collect();
        self.entries = kept().map(|pair| self.entries[pair]).collect();
    }

    /// One end of each searched row's or gap's span.
    fn times(&self, end: impl Fn(&Entry) -> i64) -> ArrayRef {
        let ends = self.entries.iter().map(end);
        let ends = ends.map(|end| (end != i64::MIN && end != i64::MAX).then_some(end));
        Arc::new(
            ends.collect::<TimestampMicrosecondArray>()
                .with_timezone("UTC"),
        )
    }
}
