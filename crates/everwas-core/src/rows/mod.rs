//! Work on chunks of Arrow rows that knows nothing of models or tables: building, selecting and
//! splitting them, and their hashes, texts and times.

pub mod hash;
pub mod text;
pub mod times;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{interleave_record_batch, take_record_batch};
use arrow::datatypes::{ByteViewType, DataType, Field, Schema, SchemaRef};

use crate::error::{OrBug, Result};

/// The usual number of rows in a chunk: large enough to spread the cost of each call, and small
/// enough to stay in the processor's cache.
pub const CHUNK_ROWS: usize = 4096;

/// Whether a column name is one of those that everwas keeps for itself.
pub fn is_reserved(name: &str) -> bool {
    name.to_lowercase().starts_with("_everwas")
}

/// A `RecordBatch` of these columns. It has `rows` rows even if there is no column.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).or_bug()
}

/// The column of exactly this name. It is a bug if there is none.
pub fn column<'a>(records: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    records
        .column_by_name(name)
        .ok_or_else(|| format!("a batch lacks the column `{name}`"))
        .or_bug()
}

/// The columns of `records` that `schema` names.
pub fn select(records: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema
        .fields()
        .iter()
        .map(|field| column(records, field.name()).cloned());
    batch(schema, columns.collect::<Result<_>>()?, records.num_rows())
}

/// `schema` with one more column at its end.
pub fn extended(schema: &Schema, name: &str, data_type: DataType) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    fields.push(Arc::new(Field::new(name, data_type, true)));
    Arc::new(Schema::new(fields))
}

/// The rows of `records` with these numbers, which must rise.
pub fn take(records: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    if rows.len() == records.num_rows() {
        return Ok(records.clone());
    }
    take_record_batch(records, &UInt32Array::from(rows.to_vec())).or_bug()
}

/// The rows of `records` that pass `test`.
pub fn filter(records: &RecordBatch, mut test: impl FnMut(usize) -> bool) -> Result<RecordBatch> {
    let passed: Vec<_> = numbers(records.num_rows())
        .filter(|row| test(*row as usize))
        .collect();
    take(records, &passed)
}

/// The columns of `schema` for each of `picks`, which are the number of a chunk and a row in it. It
/// takes no longer for the chunks that are not picked from.
pub fn pick(
    chunks: &[RecordBatch],
    schema: &SchemaRef,
    picks: impl IntoIterator<Item = (u32, u32)>,
) -> Result<RecordBatch> {
    let mut numbers = std::collections::HashMap::new();
    let mut used = Vec::new();
    let mut indices = Vec::new();
    for (chunk, row) in picks {
        let number = *numbers.entry(chunk).or_insert(used.len());
        if number == used.len() {
            used.push(select(&chunks[chunk as usize], schema)?);
        }
        indices.push((number, row as usize));
    }
    if used.is_empty() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    interleave_record_batch(&used.iter().collect::<Vec<_>>(), &indices).or_bug()
}

/// `records` with the columns of `values` in the place of those of the same names.
pub fn overlay(records: &RecordBatch, values: &RecordBatch) -> Result<RecordBatch> {
    let fields = records.schema_ref().fields().iter();
    let columns = fields
        .zip(records.columns())
        .map(|(field, own)| Arc::clone(values.column_by_name(field.name()).unwrap_or(own)));
    batch(records.schema_ref(), columns.collect(), records.num_rows())
}

/// Rows of `schema` that have the `kept` columns of `records`, and NULL in the others.
pub fn only(records: &RecordBatch, kept: &Schema, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| {
        if kept.fields().iter().any(|it| it == field) {
            column(records, field.name()).cloned()
        } else {
            Ok(new_null_array(field.data_type(), records.num_rows()))
        }
    });
    batch(schema, columns.collect::<Result<_>>()?, records.num_rows())
}

/// Splits `records` by the group of each row. Rows with no group are left out.
pub fn split<G: Ord + Copy>(
    records: &RecordBatch,
    group: impl Fn(usize) -> Option<G>,
) -> Result<Vec<(G, RecordBatch)>> {
    let mut groups = std::collections::BTreeMap::<G, Vec<u32>>::new();
    // Neighbours are often in one group, so the last one is kept at hand.
    let mut last: Option<(G, &mut Vec<u32>)> = None;
    for row in numbers(records.num_rows()) {
        match (group(row as usize), &mut last) {
            (None, _) => {}
            (Some(group), Some((last, rows))) if group == *last => rows.push(row),
            (Some(group), _) => {
                let rows = groups.entry(group).or_default();
                rows.push(row);
                last = Some((group, rows));
            }
        }
    }
    groups
        .into_iter()
        .map(|(group, rows)| Ok((group, take(records, &rows)?)))
        .collect()
}

/// The row numbers of a chunk, as Arrow's kernels take them.
#[inline]
pub fn numbers(rows: usize) -> std::ops::Range<u32> {
    0..number(rows)
}

/// A row's or a chunk's number in four bytes. No list of either that fits in memory is longer.
#[inline]
pub fn number(index: usize) -> u32 {
    u32::try_from(index).unwrap_or(u32::MAX)
}

/// Makes rows safe to keep, by copying their text out of buffers that are mostly unused. A few
/// string views would otherwise hold on to whole decoded pages.
pub fn compact(records: &RecordBatch) -> Result<RecordBatch> {
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> ArrayRef {
        let held: usize = array.data_buffers().iter().map(Buffer::capacity).sum();
        Arc::new(if held > 0 && held > 2 * array.total_buffer_bytes_used() {
            array.gc()
        } else {
            array.clone()
        })
    }
    let columns = records
        .columns()
        .iter()
        .map(|column| match column.data_type() {
            DataType::Utf8View => views(column.as_string_view()),
            DataType::BinaryView => views(column.as_binary_view()),
            _ => column.clone(),
        });
    batch(records.schema_ref(), columns.collect(), records.num_rows())
}

/// About how many bytes a compacted chunk holds. Columns can share one block, so capacities would
/// count it many times.
pub fn size(records: &RecordBatch) -> usize {
    const OVERHEAD: usize = 200;
    let views = |rows: usize, buffers: &[Buffer]| {
        rows * 16 + buffers.iter().map(Buffer::len).sum::<usize>()
    };
    let of = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => views(column.len(), column.as_string_view().data_buffers()),
        DataType::BinaryView => views(column.len(), column.as_binary_view().data_buffers()),
        other => other.primitive_width().map_or_else(
            || column.to_data().get_slice_memory_size().unwrap_or(0),
            |width| width * column.len(),
        ),
    };
    records
        .columns()
        .iter()
        .map(|column| OVERHEAD + of(column))
        .sum()
}
