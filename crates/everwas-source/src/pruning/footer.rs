//! The statistics of a row group in a Parquet file's footer.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use everwas_core::types::convert;
use everwas_rules::names;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::statistics::Statistics;

use super::ColumnBounds;
use crate::columns::Wanted;

/// What the footer says of a column in one row group, if anything.
pub(crate) fn bounds(
    metadata: &ArrowReaderMetadata,
    group: usize,
    column: &Wanted,
) -> Option<ColumnBounds> {
    let field = metadata
        .schema()
        .fields()
        .iter()
        .find(|field| names::same(field.name(), &column.name))?;
    if field.data_type().is_nested() {
        return None;
    }
    let converter =
        StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema())
            .ok()?;
    let group = metadata.metadata().row_group(group);
    let stats = group
        .columns()
        .get(converter.parquet_column_index()?)?
        .statistics()?;
    let nulls = stats.null_count_opt();
    let mut bounds = ColumnBounds {
        is_never_null: nulls == Some(0),
        is_always_null: nulls == Some(group.num_rows().unsigned_abs()),
        ..ColumnBounds::default()
    };
    if is_ordered(stats, field.data_type(), &column.data_type) {
        let value = |array: ArrayRef| {
            let value = ScalarValue::try_from_array(&convert(&array, &column.data_type).ok()?, 0);
            value.ok().filter(|value| !value.is_null())
        };
        bounds.min = converter.row_group_mins([group]).ok().and_then(value);
        bounds.max = converter.row_group_maxes([group]).ok().and_then(value);
    }
    Some(bounds)
}

/// Whether the file's least and greatest value are still that in the type that the query reads.
fn is_ordered(stats: &Statistics, held: &DataType, read: &DataType) -> bool {
    use DataType as T;
    let is_alike = match (held, read) {
        (T::Timestamp(..), T::Timestamp(..)) => true,
        (T::Date32 | T::Utf8View | T::Decimal128(..), _) => held == read,
        _ => held.is_signed_integer() && read.is_signed_integer(),
    };
    is_alike
        && match stats {
            Statistics::Int32(_) | Statistics::Int64(_) => true,
            // Old writers compared bytes as signed numbers.
            Statistics::ByteArray(_) => held.is_string() && !stats.is_min_max_deprecated(),
            _ => false,
        }
}
