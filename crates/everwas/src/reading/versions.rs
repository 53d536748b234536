//! Comparing the rows of one key.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::{hash, times};
use everwas_rules::time::Time;
use everwas_sql::Query;

use super::keyed::Keyed;
use crate::output::CellTexts;

/// Rows whose cells can be shown, and compared as a run compares them: NULL equals NULL, and NaN
/// equals NaN.
pub(crate) struct Cells<'a> {
    pub chunk: &'a RecordBatch,
    pub texts: CellTexts<'a>,
    hashes: Vec<Vec<u64>>,
}

impl<'a> Cells<'a> {
    pub(crate) fn new(chunk: &'a RecordBatch) -> Result<Self> {
        let hashes = chunk.columns().iter().map(|column| {
            let mut hashes = vec![0; chunk.num_rows()];
            hash::add_column(column, hash::salt("cell"), &mut hashes).map(|()| hashes)
        });
        Ok(Self {
            chunk,
            texts: CellTexts::new(chunk)?,
            hashes: hashes.collect::<Result<_>>()?,
        })
    }

    pub(crate) fn same(&self, column: usize, a: usize, b: usize) -> bool {
        let array = self.chunk.column(column);
        let hashes = &self.hashes[column];
        hashes[a] == hashes[b]
            && array.is_null(a) == array.is_null(b)
            && array
                .as_string_view_opt()
                .is_none_or(|text| array.is_null(a) || text.value(a) == text.value(b))
    }
}

/// Rows of [`Keyed::select`], in the order of their keys.
pub(crate) struct VersionRows<'a> {
    pub cells: Cells<'a>,
    keyed: &'a Keyed<'a>,
}

impl<'a> VersionRows<'a> {
    pub(crate) fn new(keyed: &'a Keyed<'a>, chunk: &'a RecordBatch) -> Result<Self> {
        Ok(Self {
            cells: Cells::new(chunk)?,
            keyed,
        })
    }

    /// Calls `each` with chunks of the query's rows, and the range of rows of each key in them. No
    /// key is split between two calls.
    pub(crate) fn read(
        keyed: &Keyed<'_>,
        query: &Query,
        mut each: impl FnMut(&VersionRows<'_>, &[Range<usize>]) -> Result<()>,
    ) -> Result<()> {
        let mut rest = RecordBatch::new_empty(query.schema());
        query.read_in_order(&mut |chunk| {
            let chunk = concat_batches(chunk.schema_ref(), [&rest, &chunk]).or_bug()?;
            let versions = VersionRows::new(keyed, &chunk)?;
            let mut keys = versions.keys();
            // The last key may go on in the next chunk.
            let last = keys.pop().unwrap_or_default();
            rest = everwas_core::rows::compact(&chunk.slice(last.start, last.len()))?;
            each(&versions, &keys)
        })?;
        let versions = VersionRows::new(keyed, &rest)?;
        each(&versions, &versions.keys())
    }

    /// The rows of each key.
    pub(crate) fn keys(&self) -> Vec<Range<usize>> {
        let mut keys: Vec<Range<usize>> = Vec::new();
        for row in 0..self.cells.chunk.num_rows() {
            match keys.last_mut() {
                Some(key)
                    if (0..self.keyed.key.len())
                        .all(|part| self.cells.same(part, key.start, row)) =>
                {
                    key.end += 1;
                }
                _ => keys.push(row..row + 1),
            }
        }
        keys
    }

    /// A cell as text. `column` is a position in [`Keyed::data`].
    pub(crate) fn text(&self, row: usize, column: usize) -> Option<String> {
        self.cells.texts.get(row, self.keyed.key.len() + column)
    }

    /// The positions in [`Keyed::data`] at which two rows differ.
    pub(crate) fn differences(&self, a: usize, b: usize) -> impl Iterator<Item = usize> {
        (0..self.keyed.data.len())
            .filter(move |column| !self.cells.same(self.keyed.key.len() + column, a, b))
    }

    /// A version's start. `None` in a table that is no history.
    pub(crate) fn start(&self, row: usize) -> Option<Time> {
        times::value(
            self.cells.chunk.column(self.cells.chunk.num_columns() - 3),
            row,
        )
    }

    /// A version's end. `None` while it is open.
    pub(crate) fn end(&self, row: usize) -> Option<Time> {
        let end = times::value(
            self.cells.chunk.column(self.cells.chunk.num_columns() - 2),
            row,
        );
        let open_end = self
            .keyed
            .validity
            .and_then(|validity| validity.valid_to_current);
        if end == open_end { None } else { end }
    }

    /// The value of the condition that was given to [`Keyed::select`].
    pub(crate) fn flag(&self, row: usize) -> bool {
        let flags = self
            .cells
            .chunk
            .columns()
            .last()
            .and_then(AsArray::as_boolean_opt);
        flags.is_some_and(|flags| flags.value(row))
    }
}
