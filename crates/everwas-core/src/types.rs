//! The Arrow types in which Delta columns are held, and strict conversion into them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;
use everwas_rules::names;

const MAX_DIGITS: u8 = 38;

/// The type of every stored time: microseconds, UTC.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The one Arrow type in which a Delta column of this type is held, or `None` if Delta cannot store
/// it.
///
/// A column with no values yet stays `Null`, so that the caller can give it the type that the table
/// has.
pub fn stored_type(data_type: &DataType) -> Option<DataType> {
    Some(match data_type {
        DataType::Null => DataType::Null,
        _ => match nested_type(data_type)? {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            other => other,
        },
    })
}

fn nested_type(data_type: &DataType) -> Option<DataType> {
    use DataType as T;
    Some(match data_type {
        T::Boolean | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::Float32 | T::Float64 => {
            data_type.clone()
        }
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Float16 => T::Float32,
        T::Null | T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Time32(_) | T::Time64(_) => T::Utf8,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Date32 | T::Date64 => T::Date32,
        T::Timestamp(..) => timestamp(),
        T::Decimal32(digits, scale)
        | T::Decimal64(digits, scale)
        | T::Decimal128(digits, scale)
        | T::Decimal256(digits, scale) => {
            let digits = digits
                .checked_add(scale.min(&0).unsigned_abs())
                .filter(|digits| *digits <= MAX_DIGITS)?;
            T::Decimal128(digits, *scale.max(&0))
        }
        T::Dictionary(_, values) => nested_type(values)?,
        T::RunEndEncoded(_, values) => nested_type(values.data_type())?,
        T::List(item)
        | T::LargeList(item)
        | T::ListView(item)
        | T::LargeListView(item)
        | T::FixedSizeList(item, _) => list_of(nested_type(item.data_type())?),
        T::Struct(fields) if !fields.is_empty() => {
            let field = |field: &FieldRef| {
                Some(Field::new(
                    field.name(),
                    nested_type(field.data_type())?,
                    true,
                ))
            };
            T::Struct(fields.iter().map(field).collect::<Option<_>>()?)
        }
        T::Map(entries, _) => {
            let (key, value) = entry_types(entries)?;
            map_of(nested_type(key)?, nested_type(value)?)
        }
        T::Struct(_) | T::Duration(_) | T::Interval(_) | T::Union(..) => return None,
    })
}

/// A list, with the names that Delta gives its parts.
pub fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

/// A map, with the names that Delta gives its parts.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![
        Field::new("key", key, false),
        Field::new("value", value, true),
    ]);
    DataType::Map(
        Arc::new(Field::new("key_value", DataType::Struct(entry), false)),
        false,
    )
}

/// The key and value types of a map's entries.
pub fn entry_types(entries: &Field) -> Option<(&DataType, &DataType)> {
    match entries.data_type() {
        DataType::Struct(fields) if fields.len() == 2 => {
            Some((fields[0].data_type(), fields[1].data_type()))
        }
        _ => None,
    }
}

/// Casts `array`, and fails where Arrow would give NULL.
///
/// Struct fields are matched by name in any letter case. One that `array` lacks is NULL, and one
/// that `to` lacks is an error if it holds a value. A timestamp without a zone is UTC. Nothing is
/// copied when only labels differ.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType as T;
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(Arc::clone(array)),
        (T::Null, _) => Ok(new_null_array(to, array.len())),
        (T::Dictionary(_, values), _) => convert(&strict_cast(array, values)?, to),
        (T::RunEndEncoded(_, values), _) => convert(&strict_cast(array, values.data_type())?, to),
        (T::Timestamp(unit, _), T::Timestamp(_, zone)) => {
            strict_cast(&relabel(array, T::Timestamp(*unit, zone.clone()))?, to)
        }
        (T::Timestamp(unit, Some(_)), T::Date32) => {
            strict_cast(&relabel(array, T::Timestamp(*unit, None))?, to)
        }
        // Arrow looks the zone up for each row, though in UTC there is nothing to adjust.
        (T::Date32, T::Timestamp(unit, Some(zone))) if zone.as_ref() == "UTC" => {
            relabel(&strict_cast(array, &T::Timestamp(*unit, None))?, to.clone())
        }
        (T::Struct(_), T::Struct(fields)) => convert_struct(array.as_struct(), fields),
        (T::List(_), T::List(item)) => {
            let list = array.as_list::<i32>();
            let values = convert(list.values(), item.data_type())?;
            Ok(Arc::new(ListArray::try_new(
                Arc::clone(item),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            )?))
        }
        (
            T::LargeList(item)
            | T::ListView(item)
            | T::LargeListView(item)
            | T::FixedSizeList(item, _),
            T::List(_),
        ) => convert(&strict_cast(array, &T::List(Arc::clone(item)))?, to),
        (T::Map(..), T::Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted),
        _ => strict_cast(array, to),
    }
}

fn convert_struct(array: &StructArray, to: &Fields) -> Result<ArrayRef, ArrowError> {
    let mut columns = vec![None; to.len()];
    for (field, column) in array.fields().iter().zip(array.columns()) {
        let exact = to.iter().position(|target| target.name() == field.name());
        match exact.or_else(|| {
            to.iter()
                .position(|target| names::same(target.name(), field.name()))
        }) {
            Some(at) if columns[at].is_none() => {
                columns[at] = Some(convert(column, to[at].data_type())?);
            }
            _ if column.logical_null_count() == column.len() => {}
            _ => {
                return Err(ArrowError::CastError(format!(
                    "there is no place for the field `{}`",
                    field.name()
                )));
            }
        }
    }
    let or_nulls = |(column, field): (Option<ArrayRef>, &FieldRef)| {
        column.unwrap_or_else(|| new_null_array(field.data_type(), array.len()))
    };
    let columns = columns.into_iter().zip(to).map(or_nulls).collect();
    Ok(Arc::new(StructArray::try_new_with_length(
        to.clone(),
        columns,
        array.nulls().cloned(),
        array.len(),
    )?))
}

fn convert_map(map: &MapArray, entries: &FieldRef, sorted: bool) -> Result<ArrayRef, ArrowError> {
    let (DataType::Struct(fields), Some((key, value))) =
        (entries.data_type(), entry_types(entries))
    else {
        return Err(ArrowError::CastError(
            "a map's entries must be a key and a value".into(),
        ));
    };
    let columns = vec![convert(map.keys(), key)?, convert(map.values(), value)?];
    let pairs = StructArray::try_new(fields.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(
        Arc::clone(entries),
        map.offsets().clone(),
        pairs,
        map.nulls().cloned(),
        sorted,
    )?))
}

fn relabel(array: &ArrayRef, data_type: DataType) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(
        array
            .to_data()
            .into_builder()
            .data_type(data_type)
            .build()?,
    ))
}

fn strict_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
}

/// Whether `test` holds of an array, or of one of those inside it.
pub fn any_within(array: &ArrayRef, test: &dyn Fn(&ArrayRef) -> bool) -> bool {
    let inner = array.to_data().child_data().to_vec();
    test(array)
        || inner
            .into_iter()
            .any(|it| any_within(&make_array(it), test))
}

/// Whether this is one of Arrow's types of text.
pub fn is_text(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View
    )
}

/// The type as it is written in SQL, for messages.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType as T;
    match data_type {
        T::Null => "NULL".into(),
        T::Boolean => "BOOLEAN".into(),
        T::Int8 => "TINYINT".into(),
        T::Int16 => "SMALLINT".into(),
        T::Int32 => "INT".into(),
        T::Int64 => "BIGINT".into(),
        T::Float32 => "FLOAT".into(),
        T::Float64 => "DOUBLE".into(),
        T::Decimal128(digits, scale) | T::Decimal256(digits, scale) => {
            format!("DECIMAL({digits}, {scale})")
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "STRING".into(),
        T::Binary | T::LargeBinary | T::BinaryView => "BINARY".into(),
        T::Date32 | T::Date64 => "DATE".into(),
        T::Timestamp(..) => "TIMESTAMP".into(),
        T::Duration(_) | T::Interval(_) => "INTERVAL".into(),
        T::List(item) | T::LargeList(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        T::Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), sql_name(field.data_type())))
                .collect();
            format!("STRUCT<{}>", fields.join(", "))
        }
        T::Map(entries, _) => entry_types(entries).map_or_else(
            || "MAP".into(),
            |(key, value)| format!("MAP<{}, {}>", sql_name(key), sql_name(value)),
        ),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, Int64Array, StringArray, TimestampMicrosecondArray};
    use arrow::datatypes::{Int64Type, IntervalUnit, TimestampMicrosecondType};

    use super::*;

    fn record(fields: &[(&str, DataType)]) -> DataType {
        DataType::Struct(
            fields
                .iter()
                .map(|(name, data_type)| Field::new(*name, data_type.clone(), true))
                .collect(),
        )
    }

    #[test]
    fn each_type_has_one_stored_form() {
        let views = DataType::LargeList(Arc::new(Field::new("item", DataType::Utf8View, false)));
        for (given, stored) in [
            (DataType::Null, DataType::Null),
            (DataType::UInt64, DataType::Decimal128(20, 0)),
            (DataType::Decimal128(5, -2), DataType::Decimal128(7, 0)),
            (DataType::Time64(TimeUnit::Nanosecond), DataType::Utf8View),
            (DataType::Timestamp(TimeUnit::Second, None), timestamp()),
            (
                DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8)),
                DataType::Utf8View,
            ),
            (views, list_of(DataType::Utf8)),
            (
                record(&[("a", DataType::Null)]),
                record(&[("a", DataType::Utf8)]),
            ),
        ] {
            assert_eq!(stored_type(&given).as_ref(), Some(&stored), "{given}");
            assert_eq!(stored_type(&stored).as_ref(), Some(&stored), "{stored}");
        }
        assert_eq!(stored_type(&DataType::Decimal256(50, 0)), None);
        assert_eq!(
            stored_type(&list_of(DataType::Interval(IntervalUnit::DayTime))),
            None
        );
    }

    #[test]
    fn a_value_that_does_not_fit_is_an_error() {
        let big: ArrayRef = Arc::new(Int64Array::from(vec![1 << 40]));
        assert!(convert(&big, &DataType::Int32).is_err());
        let word: ArrayRef = Arc::new(StringArray::from(vec!["ten"]));
        assert!(convert(&word, &DataType::Int32).is_err());
    }

    #[test]
    fn a_zone_is_changed_without_copying() {
        let naive = TimestampMicrosecondArray::from(vec![1, 2]);
        let utc = convert(&(Arc::new(naive.clone()) as ArrayRef), &timestamp()).unwrap();
        assert_eq!(utc.data_type(), &timestamp());
        assert!(
            utc.as_primitive::<TimestampMicrosecondType>()
                .values()
                .ptr_eq(naive.values())
        );
    }

    #[test]
    fn struct_fields_match_by_name_and_none_is_dropped() {
        let field = Arc::new(Field::new("B", DataType::Int32, true));
        let array: ArrayRef = Arc::new(StructArray::from(vec![(
            field,
            Arc::new(Int32Array::from(vec![7])) as _,
        )]));
        let wider = convert(
            &array,
            &record(&[("a", DataType::Utf8), ("b", DataType::Int64)]),
        )
        .unwrap();
        assert!(wider.as_struct().column(0).is_null(0));
        assert_eq!(
            wider
                .as_struct()
                .column(1)
                .as_primitive::<Int64Type>()
                .value(0),
            7
        );
        assert!(convert(&array, &record(&[("a", DataType::Utf8)])).is_err());
    }
}
