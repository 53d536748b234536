//! Hashing rows by a list of columns, which may be that of an earlier run.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_core::rows::hash;
use everwas_rules::batches::Checksum;

use crate::attempt::column_sets::fingerprint;
use crate::schema::lookup::position_now;
use crate::schema::{spelling, widen};

/// The checksum of a batch whose rows' hashes over `columns` have this sum. `tag` is the back
/// end's.
pub(super) fn of_sum(tag: &str, columns: &Schema, sum: u64) -> Checksum {
    Checksum {
        types: format!("{tag}{}", fingerprint(columns)),
        values: format!("{sum:016x}"),
    }
}

/// Each row's hash over `columns`. A column that has since been widened or renamed counts as it
/// was, and one that `chunk` lacks as NULL.
pub(super) fn row_hashes(chunk: &RecordBatch, columns: &Schema) -> Result<Vec<u64>> {
    let mut cells = Vec::new();
    for field in columns.fields() {
        let Some(at) = position_now(chunk.schema_ref(), field) else {
            continue;
        };
        let (name, was, values) = (field.name().as_str(), field.data_type(), chunk.column(at));
        if spelling::becomes_text(was, values.data_type()) {
            cells.extend(spelling::as_before(values, was)?.map(|part| (name, part)));
        } else {
            let as_before = widen::without_loss(values, was);
            cells.push((name, as_before.unwrap_or_else(|| values.clone())));
        }
    }
    hash::of_rows(chunk.num_rows(), cells)
}
