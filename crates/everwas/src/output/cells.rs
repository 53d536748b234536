//! Values as text.

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use everwas_core::error::Result;

use super::unwritable;

/// The cells of some rows, as CSV and tables show them.
pub(crate) struct CellTexts<'a>(Vec<(Option<NullBuffer>, ArrayFormatter<'a>)>);

impl<'a> CellTexts<'a> {
    pub(crate) fn new(chunk: &'a RecordBatch) -> Result<Self> {
        const TIME: Option<&str> = Some("%Y-%m-%d %H:%M:%S%.f");
        const OPTIONS: FormatOptions<'_> = FormatOptions::new()
            .with_null("NULL")
            .with_timestamp_format(TIME)
            .with_timestamp_tz_format(TIME);
        let columns = chunk.columns().iter().map(|column| {
            Ok((
                column.logical_nulls(),
                ArrayFormatter::try_new(column, &OPTIONS).map_err(unwritable)?,
            ))
        });
        columns.collect::<Result<_>>().map(Self)
    }

    /// One cell's text. `None` for NULL.
    pub(crate) fn get(&self, row: usize, column: usize) -> Option<String> {
        let (nulls, values) = &self.0[column];
        nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row))
            .then(|| values.value(row).to_string())
    }
}
