//! Which columns get statistics, and the statistics in a Parquet footer.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use everwas_core::types;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::read::Reader;

/// Delta readers look no further than this many columns unless told to, and each costs room in
/// every log entry.
const LEADING_COLUMNS: usize = 32;

/// Whether a column gets a minimum and a maximum. Comparing text costs too much to do for every
/// column.
pub(crate) fn is_bounded(
    index: usize,
    name: &str,
    data_type: &DataType,
    searched: &[String],
) -> bool {
    !data_type.is_nested()
        && (searched.iter().any(|column| column == name)
            || (index < LEADING_COLUMNS && data_type.is_primitive()))
}

/// A column's number of NULLs, and values that bound the others, if the footer tells them for every
/// row group.
pub(crate) fn column_summary(reader: &Reader<'_>, field: &Field) -> Option<(u64, Vec<ArrayRef>)> {
    let footer = reader.footer();
    let groups = footer.metadata().row_groups();
    let column =
        StatisticsConverter::try_new(field.name(), footer.schema(), footer.parquet_schema())
            .ok()?;
    let column = column.with_missing_null_counts_as_zero(false);
    let nulls: Vec<_> = column
        .row_group_null_counts(groups)
        .ok()?
        .iter()
        .collect::<Option<_>>()?;
    let bounds = [
        column.row_group_mins(groups).ok()?,
        column.row_group_maxes(groups).ok()?,
    ];
    let is_bounded = |at: usize| {
        nulls[at] == groups[at].num_rows().unsigned_abs()
            || bounds.iter().all(|bound| bound.is_valid(at))
    };
    // Writers differ in whether the bounds of floats take in NaN.
    let is_usable = !field.data_type().is_floating() && (0..groups.len()).all(is_bounded);
    let mut converted = Vec::new();
    if is_usable {
        for bound in &bounds {
            converted.push(types::convert(bound, field.data_type()).ok()?);
        }
    }
    Some((nulls.iter().sum(), converted))
}
