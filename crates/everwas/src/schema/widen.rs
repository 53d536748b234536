//! Which values fit a stored column, and which wider type takes those that do not.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_core::rows::hash;
use everwas_core::rows::times;
use everwas_core::{rows, types};
use everwas_rules::names;
use everwas_rules::renames::Renames;

use super::{renamed, spelling};

/// A stored column's change to a wider type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Widening {
    pub column: String,
    pub to: DataType,
    /// The `FLOAT` 0.1 is the `DOUBLE` 0.10000000149 if it was cast, and 0.1 if its text was read
    /// again. Stored values must go the way that the source's went, or every key would look
    /// changed.
    pub through_text: bool,
}

impl Widening {
    /// The widening that makes room for `values`, if there is one.
    pub(crate) fn for_values(stored: &Field, values: &ArrayRef) -> Option<Self> {
        let to = wider(stored.data_type(), values.data_type(), false)
            .filter(|to| to != stored.data_type())?;
        let through_text = *stored.data_type() == DataType::Float32 && !are_cast_floats(values);
        Some(Self {
            column: stored.name().clone(),
            to,
            through_text,
        })
    }

    /// The widening to text, of all of a column or of some of its fields, that makes room for
    /// values of the type `given`.
    pub(super) fn to_text(stored: &Field, given: &DataType) -> Option<Self> {
        let to = wider(stored.data_type(), given, true)?;
        spelling::becomes_text(stored.data_type(), &to).then(|| Self {
            column: stored.name().clone(),
            to,
            through_text: false,
        })
    }

    /// The first type of a column that has had only NULLs, unless that is the text that it is
    /// stored as.
    pub(super) fn from_nothing(column: String, to: DataType) -> Option<Self> {
        (!to.is_string()).then_some(Self {
            column,
            to,
            through_text: false,
        })
    }

    fn apply(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        if spelling::becomes_text(stored.data_type(), &self.to) {
            return spelling::widened(stored, &self.to);
        }
        let widened = if self.through_text && *stored.data_type() == DataType::Float32 {
            types::convert(stored, &DataType::Utf8View)
                .and_then(|text| types::convert(&text, &self.to))
                .ok()
        } else {
            without_loss(stored, &self.to)
        };
        widened.ok_or_else(|| self.loses(stored.data_type()))
    }

    /// The error for stored values that the wider type does not hold.
    pub(crate) fn loses(&self, stored: &DataType) -> Error {
        let column = &self.column;
        let old = types::sql_name(stored);
        let new = types::sql_name(&self.to);
        Error::input(format!(
            "the query's values of `{column}` need {new}, which cannot hold all of the stored \
             {old} values"
        ))
        .with_hint(
            "cast the column to a DECIMAL that holds both, or give it another name to start a new \
             column",
        )
    }
}

/// How the stored columns of a table change.
#[derive(Clone, Copy)]
pub(crate) struct Conversion<'a> {
    pub renames: &'a Renames,
    /// They name the columns as they are after the `renames`.
    pub widenings: &'a [Widening],
}

impl Conversion<'_> {
    pub(crate) const NONE: Conversion<'static> = Conversion {
        renames: &Renames(Vec::new()),
        widenings: &[],
    };
}

/// Stored rows with their columns converted, as `schema` has them.
pub(crate) fn stored_rows(
    stored: &RecordBatch,
    schema: &SchemaRef,
    Conversion { renames, widenings }: Conversion<'_>,
) -> Result<RecordBatch> {
    let renamed = renamed::schema(stored.schema_ref(), renames);
    let stored = rows::batch(&renamed, stored.columns().to_vec(), stored.num_rows())?;
    let columns = schema
        .fields()
        .iter()
        .map(|field| match stored.column_by_name(field.name()) {
            Some(column) => widenings
                .iter()
                .filter(|widening| widening.column == *field.name())
                .try_fold(column.clone(), |column, widening| widening.apply(&column)),
            None => Ok(new_null_array(field.data_type(), stored.num_rows())),
        });
    rows::batch(schema, columns.collect::<Result<_>>()?, stored.num_rows())
}

/// Whether more of these values look like `FLOAT`s that were cast than like short decimals.
#[expect(
    clippy::cast_possible_truncation,
    clippy::float_cmp,
    reason = "tests whether narrowing is exact"
)]
fn are_cast_floats(values: &ArrayRef) -> bool {
    let vote = |value: f64| {
        let narrow = value as f32;
        i64::from(f64::from(narrow) == value) - i64::from(narrow.to_string().parse() == Ok(value))
    };
    values
        .as_primitive_opt::<Float64Type>()
        .is_some_and(|values| values.iter().flatten().map(vote).sum::<i64>() > 0)
}

/// `values` as another type, if converting them back gives the same values.
pub(crate) fn without_loss(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let from = values.data_type();
    if from == to {
        return Some(values.clone());
    }
    if values.logical_null_count() == values.len() {
        return Some(new_null_array(to, values.len()));
    }
    // A number and a time convert both ways, but only by reading the same bits as something else.
    let is_time = |data_type| times::grain(data_type).is_some();
    if from.is_nested() != to.is_nested()
        || (is_time(from) != is_time(to) && !from.is_string() && !to.is_string())
    {
        return None;
    }
    let converted = types::convert(values, to).ok()?;
    let back = types::convert(&converted, from).ok()?;
    if hash::of_values(&back).ok()? == hash::of_values(values).ok()? {
        Some(converted)
    } else {
        None
    }
}

/// A type that holds the values of both, if the second is of the first one's family, or if it
/// is text and `may_be_text`.
fn wider(stored: &DataType, given: &DataType, may_be_text: bool) -> Option<DataType> {
    use DataType::{Date32, Decimal128, Float32, Float64, List, Map, Struct, Timestamp};
    let field = |stored: &Field, given: &Field| {
        Some(Arc::new(stored.clone().with_data_type(wider(
            stored.data_type(),
            given.data_type(),
            may_be_text,
        )?)))
    };
    Some(match (stored, given) {
        _ if stored == given => stored.clone(),
        _ if may_be_text && given.is_string() => given.clone(),
        (a, b) if a.is_integer() && b.is_integer() => {
            if a.primitive_width() < b.primitive_width() {
                b.clone()
            } else {
                a.clone()
            }
        }
        (a, Float32 | Float64) if a.is_integer() || a.is_floating() => Float64,
        (Float32 | Float64, b) if b.is_numeric() => Float64,
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (List(stored), List(given)) => List(field(stored, given)?),
        (Map(stored, sorted), Map(given, _)) => Map(field(stored, given)?, *sorted),
        (Struct(stored), Struct(given)) => {
            let find = |fields: &Fields, name: &str| {
                fields
                    .iter()
                    .find(|field| names::same(field.name(), name))
                    .cloned()
            };
            // A field that cannot widen may still convert, as one that is all NULL does.
            let kept = stored.iter().map(|old| {
                find(given, old.name())
                    .and_then(|new| field(old, &new))
                    .unwrap_or_else(|| old.clone())
            });
            Struct(
                kept.chain(
                    given
                        .iter()
                        .filter(|new| find(stored, new.name()).is_none())
                        .cloned(),
                )
                .collect(),
            )
        }
        _ => {
            let (whole_a, scale_a) = digits(stored)?;
            let (whole_b, scale_b) = digits(given)?;
            let scale = scale_a.max(scale_b);
            Decimal128((whole_a.max(whole_b) + scale).min(38), scale.cast_signed())
        }
    })
}

/// The digits before and after the point of an exact number type.
fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => (
            precision.saturating_sub(scale.unsigned_abs()),
            scale.unsigned_abs(),
        ),
        _ => return None,
    })
}
