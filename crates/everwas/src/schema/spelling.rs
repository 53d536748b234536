//! The spelling of values whose column has been widened to text.
//!
//! The stored number 1.5 becomes `1.5`, though the export may say `1.50`. That is no change, so an
//! open version whose text the export spells otherwise takes the export's spelling in place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field};
use arrow::json::writer::{EncoderOptions, make_encoder};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::hash;
use everwas_core::{rows, types};
use everwas_rules::time::Time;
use everwas_source::{SourceSettings, readings};

/// A column whose open versions may not have the export's spelling yet.
#[derive(Clone, Debug)]
pub(crate) struct Respelling {
    pub column: String,
    /// Its type before the widening.
    pub was: DataType,
    /// Versions that start later were never of that type.
    pub after: Time,
}

/// Whether values of the type `from` become text in `to`, as a whole or in one of their fields.
pub(crate) fn becomes_text(from: &DataType, to: &DataType) -> bool {
    use DataType::{List, Map, Struct};
    match (from, to) {
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => {
            becomes_text(from.data_type(), to.data_type())
        }
        (Struct(from), Struct(to)) => from.iter().any(|from| {
            let to = to.find(from.name());
            to.is_some_and(|(_, to)| becomes_text(from.data_type(), to.data_type()))
        }),
        _ => !from.is_string() && to.is_string(),
    }
}

/// `values` as the type `to`, in which they [become text](becomes_text).
pub(super) fn widened(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let text = as_text(values)?;
    if to.is_string() {
        return types::convert(&text, to).or_bug();
    }
    Ok(readings(&text, to, &SourceSettings::default())?.swap_remove(0))
}

/// Objects and arrays become JSON.
fn as_text(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_nested() {
        return types::convert(values, &DataType::Utf8View).or_bug();
    }
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options = EncoderOptions::default();
    let mut encoder = make_encoder(&field, values, &options).or_bug()?;
    let json = |row: usize| {
        let mut bytes = Vec::new();
        values.is_valid(row).then(|| {
            encoder.encode(row, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        })
    };
    Ok(Arc::new(
        (0..values.len()).map(json).collect::<StringArray>(),
    ))
}

/// The text that each of these `cells` would have become, had it been stored as the type `was`:
/// one array for each way in which it can be read, with NULL where it cannot.
pub(crate) fn as_if_widened(
    cells: &ArrayRef,
    was: &DataType,
    sources: &[&SourceSettings],
) -> Result<Vec<ArrayRef>> {
    let text = as_text(cells)?;
    let mut all = Vec::new();
    for settings in sources {
        for values in readings(&text, was, settings)? {
            all.push(widened(&values, cells.data_type())?);
        }
    }
    Ok(all)
}

/// `cells` as the type that they had before they became text, if each is such a value.
pub(crate) fn as_before(cells: &ArrayRef, was: &DataType) -> Option<ArrayRef> {
    if !becomes_text(was, cells.data_type()) {
        return None;
    }
    let all = readings(&as_text(cells).ok()?, was, &SourceSettings::default()).ok()?;
    all.into_iter()
        .find(|values| values.null_count() == cells.null_count())
}

pub(crate) fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    hash::add_column(values, 1, &mut hashes)?;
    Ok(hashes)
}

/// The `stored` versions with each value that the same row of `given` spells otherwise taken from
/// there, and which rows that has changed. `starts` are the versions' starts.
pub(crate) fn respelt(
    stored: &RecordBatch,
    given: &RecordBatch,
    starts: &[i64],
    columns: &[Respelling],
    sources: &[&SourceSettings],
) -> Result<(RecordBatch, Vec<bool>)> {
    let mut all = stored.columns().to_vec();
    let mut is_changed = vec![false; stored.num_rows()];
    for Respelling { column, was, after } in columns {
        let at = stored.schema_ref().index_of(column).or_bug()?;
        let cells = rows::column(given, column)?;
        let (old, new) = (hashes(&all[at])?, hashes(cells)?);
        let readings = as_if_widened(cells, was, sources)?;
        let readings: Vec<_> = readings.iter().map(hashes).collect::<Result<_>>()?;
        let is_same_value = |row: usize| {
            starts[row] <= after.micros()
                && all[at].is_valid(row)
                && old[row] != new[row]
                && readings.iter().any(|read| read[row] == old[row])
        };
        let taken: Vec<_> = (0..old.len()).map(is_same_value).collect();
        for (is_changed, is_taken) in is_changed.iter_mut().zip(&taken) {
            *is_changed |= is_taken;
        }
        all[at] = zip(&BooleanArray::from(taken), cells, &all[at]).or_bug()?;
    }
    Ok((
        rows::batch(stored.schema_ref(), all, stored.num_rows())?,
        is_changed,
    ))
}
