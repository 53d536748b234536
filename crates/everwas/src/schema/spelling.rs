//! The spelling of values whose column has been widened to text.
//!
//! The stored number 1.5 becomes `1.5`, though the export may say `1.50`. That is no change, so an
//! open version whose text the export spells otherwise takes the export's spelling in place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::{DataType, Field};
use arrow::json::writer::{EncoderOptions, make_encoder};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::hash;
use everwas_core::{rows, types};
use everwas_source::Notation;
use everwas_sql::Query;

use super::lookup::position;

/// A column whose open versions may not have the export's spelling yet.
#[derive(Clone, Debug)]
pub(crate) struct Respelling {
    pub column: String,
    /// Its type before the widening.
    pub was: DataType,
    /// How the export writes it.
    pub notation: Notation,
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
    Notation::default().rounded_values(&text, to)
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

/// How the source writes the query's `column`.
pub(crate) fn notation(query: &Query, column: &str) -> Notation {
    let origins = query.origins(position(&query.schema(), column));
    let of_source = |(name, column): &(String, String)| {
        let source = query.sources().iter().find(|it| it.name == *name)?;
        Some(source.notation(column))
    };
    origins.iter().find_map(of_source).unwrap_or_default()
}

/// The text that each of these `cells` would have become, had it been stored as the type `was`. One
/// that is no such value stays as it is.
pub(crate) fn as_if_widened(
    cells: &ArrayRef,
    was: &DataType,
    notation: &Notation,
) -> Result<ArrayRef> {
    let values = notation.values(&as_text(cells)?, was)?;
    let text = widened(&values, cells.data_type())?;
    zip(&is_not_null(&values).or_bug()?, &text, cells).or_bug()
}

/// `cells` as the type that they had before they became text, and the text of those that are no
/// such values.
pub(crate) fn as_before(cells: &ArrayRef, was: &DataType) -> Result<[ArrayRef; 2]> {
    let text = as_text(cells)?;
    let values = Notation::default().rounded_values(&text, was)?;
    let rest = nullif(&text, &is_not_null(&values).or_bug()?).or_bug()?;
    Ok([values, rest])
}

/// The `stored` versions with each value that the same row of `given` spells otherwise taken from
/// there, and which rows that has changed.
pub(crate) fn respelt(
    stored: &RecordBatch,
    given: &RecordBatch,
    columns: &[Respelling],
) -> Result<(RecordBatch, Vec<bool>)> {
    let plain = Notation::default();
    let mut all = stored.columns().to_vec();
    let mut is_changed = vec![false; stored.num_rows()];
    for Respelling {
        column,
        was,
        notation,
    } in columns
    {
        let at = stored.schema_ref().index_of(column).or_bug()?;
        let cells = rows::column(given, column)?;
        let meant = |text, notation| hash::of_values(&as_if_widened(text, was, notation)?);
        let (old, new) = (hash::of_values(&all[at])?, hash::of_values(cells)?);
        let new_meant = meant(cells, notation)?;
        // When batches are applied again, a version may have an export's spelling already.
        let old_meant = meant(&all[at], &plain)?;
        let is_same_value = |row: usize| {
            old[row] != new[row] && [old[row], old_meant[row]].contains(&new_meant[row])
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
