//! A source's columns: merged over its files, and remembered between runs.

use std::collections::{BTreeSet, HashMap};

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use delta_kernel::schema::DataType as DeltaType;
use everwas_core::types::{entry_types, list_of, map_of, stored_type, timestamp};
use everwas_rules::names;
use everwas_rules::renames::{Rename, Renames};
use serde_json::{Value, json};

/// The column of a change feed that has the time of each commit.
pub(crate) const COMMIT_TIMESTAMP: &str = "_commit_timestamp";

/// A column of a file or of a whole source.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// As the first file that has it spells it.
    pub name: String,
    /// `None` for a column of text whose type was not worked out, because the query only ever casts
    /// it.
    pub data_type: Option<DataType>,
    /// How many more of its cells are numbers than are not, up to [`MAX_LEAD`] either way.
    pub(crate) lead: i8,
    /// The type of its cells, if it has another only because of how the query uses it.
    pub(crate) cell_type: Option<DataType>,
}

/// So many cells settle whether a column of text is mostly numbers.
pub(crate) const MAX_LEAD: i8 = 32;
/// An object with more fields, counting those of the objects in it, is no struct.
pub(crate) const MAX_FIELDS: usize = 1000;

impl Column {
    /// A column of this name and type.
    pub fn new(name: impl Into<String>, data_type: Option<DataType>) -> Self {
        Self {
            name: name.into(),
            data_type,
            lead: 0,
            cell_type: None,
        }
    }

    /// Whether it is text from cells that are mostly numbers. As text, `9` comes after `10`.
    pub fn is_mostly_numbers(&self) -> bool {
        self.lead > 0 && self.data_type == Some(DataType::Utf8View)
    }

    /// A column for each field of a schema.
    pub fn all_of(fields: &Fields) -> Vec<Self> {
        let column = |field: &FieldRef| Self::new(field.name(), Some(field.data_type().clone()));
        fields.iter().map(column).collect()
    }

    /// The type in which queries see it.
    pub fn held_as(&self) -> DataType {
        let data_type = self.data_type.as_ref().unwrap_or(&DataType::Utf8View);
        stored_type(data_type).unwrap_or_else(|| data_type.clone())
    }
}

/// One column that a scan asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// The source's spelling of its name.
    pub name: String,
    /// The type to deliver it in.
    pub data_type: DataType,
    /// Whether the query casts it to that type, so that it is delivered as an
    /// [`CastOutcome`](crate::CastOutcome).
    pub is_cast: bool,
}

/// How a query uses the columns of its sources, by their lower-case names.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Whether it reads columns without naming them, as `*` does.
    pub all: bool,
    /// The columns that it reads other than through a cast. Only these need a pass over the file to
    /// find a type.
    pub bare: BTreeSet<String>,
    /// Text that it compares a column with. It counts as a cell, so that `x <> 'n/a'` works on a
    /// day with no `n/a`.
    pub literals: BTreeSet<(String, String)>,
    /// The columns that it adds up. One with no values is taken for a number, since NULL has no
    /// sum.
    pub summed: BTreeSet<String>,
    /// The columns that it names.
    pub named: BTreeSet<String>,
    /// The names that it gives with `AS`.
    pub aliases: BTreeSet<String>,
}

impl Usage {
    /// Whether the query would read a source's column of this name, if there were one.
    pub(crate) fn would_read(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.names(&name) || (self.all && !self.aliases.contains(&name))
    }

    /// Whether the query spells this name out.
    pub(crate) fn names(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.named.contains(&name) || self.bare.contains(&name)
    }

    /// This usage, in which what holds for one name of a renamed column holds for its others too.
    pub(crate) fn across(&self, renames: &Renames) -> Self {
        let mut usage = self.clone();
        for Rename { old, new } in renames.0.iter().chain(renames.0.iter().rev()) {
            let both = [old, new].map(|name| name.to_lowercase());
            for set in [&mut usage.bare, &mut usage.named] {
                if both.iter().any(|name| set.contains(name)) {
                    set.extend(both.clone());
                }
            }
        }
        usage
    }

    pub(crate) fn needs_type(&self, name: &str) -> bool {
        self.all || self.bare.contains(&name.to_lowercase())
    }
}

/// Columns in the order in which they were first seen.
#[derive(Default)]
pub(crate) struct MergedColumns {
    pub columns: Vec<Column>,
    places: HashMap<String, usize>,
}

impl MergedColumns {
    pub(crate) fn add(&mut self, column: Column) {
        if let Some(known) = self.get_mut(&column.name) {
            known.data_type = match (&known.data_type, &column.data_type) {
                (Some(a), Some(b)) => Some(common_type(a, b)),
                // The type is not known for all files unless it is known for each.
                _ => None,
            };
            // A sum would grow each time that the same files are read.
            known.lead = std::cmp::max_by_key(known.lead, column.lead, |lead| (lead.abs(), *lead));
        } else {
            self.places
                .insert(column.name.to_lowercase(), self.columns.len());
            self.columns.push(column);
        }
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Column> {
        self.columns
            .get_mut(*self.places.get(&name.to_lowercase())?)
    }
}

/// The narrowest type that holds the values of both. Text holds everything.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> DataType {
    use DataType as T;
    let stored = |data_type| stored_type(data_type).unwrap_or_else(|| data_type.clone());
    match (a, b) {
        _ if a == b => return a.clone(),
        (T::Null, other) | (other, T::Null) => return other.clone(),
        (T::Struct(a), T::Struct(b)) => {
            let both = T::Struct(common_fields(a, b));
            return if count_fields(&both) > MAX_FIELDS {
                T::Utf8View
            } else {
                both
            };
        }
        (T::Struct(fields), T::Map(entries, _)) | (T::Map(entries, _), T::Struct(fields)) => {
            if let Some((T::Utf8 | T::Utf8View, value)) = entry_types(entries) {
                let types = fields.iter().map(|field| field.data_type());
                let value = types.fold(value.clone(), |all, one| common_type(&all, one));
                return map_of(T::Utf8, value);
            }
        }
        (T::List(a), T::List(b)) => return list_of(common_type(a.data_type(), b.data_type())),
        (T::Map(a, _), T::Map(b, _)) => {
            if let Some((a, b)) = entry_types(a).zip(entry_types(b)) {
                return map_of(common_type(a.0, b.0), common_type(a.1, b.1));
            }
        }
        _ => {}
    }
    match (stored(a), stored(b)) {
        (a, b) if a == b => a,
        (a, b) if a.is_integer() && b.is_integer() => {
            std::cmp::max_by_key(a, b, DataType::primitive_width)
        }
        (a, b)
            if [&a, &b]
                .iter()
                .all(|one| one.is_integer() || one.is_floating()) =>
        {
            T::Float64
        }
        (T::Float64, T::Decimal128(..=15, _)) | (T::Decimal128(..=15, _), T::Float64) => T::Float64,
        (T::Date32, T::Timestamp(..)) | (T::Timestamp(..), T::Date32) => timestamp(),
        (T::BinaryView, T::Utf8View) | (T::Utf8View, T::BinaryView) => T::BinaryView,
        (a, b) => match digits(&a).zip(digits(&b)) {
            Some(((whole_a, scale_a), (whole_b, scale_b))) => {
                let whole = whole_a.max(whole_b);
                let scale = scale_a.max(scale_b);
                T::Decimal128((whole + scale.unsigned_abs()).min(38), scale)
            }
            None => T::Utf8View,
        },
    }
}

fn count_fields(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|it| count_fields(it.data_type())).sum(),
        _ => 1,
    }
}

/// Whether values of the type `given` fit a column of the type `known`, if need be after that has
/// widened. They do not if only text would hold both.
pub(crate) fn fits(given: &DataType, known: &DataType) -> bool {
    use DataType as T;
    match (given, known) {
        (T::Null, _) | (_, T::Null | T::Utf8 | T::Utf8View) => true,
        (T::List(given), T::List(known)) => fits(given.data_type(), known.data_type()),
        (T::Struct(fields), T::Struct(known_fields)) => {
            let field_fits = |field: &FieldRef| {
                let known = known_fields
                    .iter()
                    .find(|it| names::same(it.name(), field.name()));
                known.is_none_or(|known| fits(field.data_type(), known.data_type()))
            };
            fields.iter().all(field_fits) && common_type(given, known).is_nested()
        }
        (T::Struct(_) | T::Map(..), T::Map(entries, _)) => {
            let value = entry_types(entries).map_or(&T::Null, |(_, value)| value);
            let values = match given {
                T::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
                T::Map(entries, _) => Vec::from_iter(entry_types(entries).map(|(_, it)| it)),
                _ => Vec::new(),
            };
            values.into_iter().all(|given| fits(given, value))
        }
        (T::Map(..), _) => false,
        _ => common_type(given, known) != T::Utf8View,
    }
}

/// The digits before and after the point of an exact number.
fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match data_type {
        DataType::Decimal128(digits, scale) => {
            Some((digits.saturating_sub(scale.unsigned_abs()), *scale))
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        _ => None,
    }
}

fn common_fields(a: &Fields, b: &Fields) -> Fields {
    let mut fields: Vec<Field> = a.iter().map(|field| field.as_ref().clone()).collect();
    for field in b {
        match fields
            .iter_mut()
            .find(|known| names::same(known.name(), field.name()))
        {
            Some(known) => {
                *known = Field::new(
                    known.name(),
                    common_type(known.data_type(), field.data_type()),
                    true,
                );
            }
            None => fields.push(field.as_ref().clone()),
        }
    }
    fields.into()
}

/// The stored form: a list of `{"name": ..., "type": ...}`.
///
/// The type is written as in a Delta schema, or is `"void"` for a column with no values yet. It is
/// left out where it was not worked out, or where Delta has no such type.
pub fn to_json(columns: &[Column]) -> Value {
    let type_json = |data_type: &DataType| match stored_type(data_type)? {
        DataType::Null => Some(json!("void")),
        stored => serde_json::to_value(DeltaType::try_from_arrow(&stored).ok()?).ok(),
    };
    let entry = |column: &Column| {
        let mut entry = json!({ "name": column.name });
        let data_type = column.cell_type.as_ref().or(column.data_type.as_ref());
        if let Some(data_type) = data_type.and_then(type_json) {
            entry["type"] = data_type;
        }
        if column.lead != 0 {
            entry["numbers"] = column.lead.into();
        }
        entry
    };
    columns.iter().map(entry).collect()
}

/// Reads what [`to_json`] wrote. Anything else counts as nothing.
pub fn from_json(value: &Value) -> Option<Vec<Column>> {
    let data_type = |value: &Value| {
        if value == "void" {
            return Some(DataType::Null);
        }
        let in_delta: DeltaType = serde_json::from_value(value.clone()).ok()?;
        stored_type(&DataType::try_from_kernel(&in_delta).ok()?)
    };
    let column = |entry: &Value| {
        let name = entry.get("name")?.as_str()?;
        let lead = entry.get("numbers").and_then(Value::as_i64).unwrap_or(0);
        Some(Column {
            lead: i8::try_from(lead).ok()?.clamp(-MAX_LEAD, MAX_LEAD),
            ..Column::new(name, entry.get("type").and_then(data_type))
        })
    };
    value.as_array()?.iter().map(column).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_meet_without_loss() {
        use DataType as T;
        for (a, b, both) in [
            (T::Int32, T::Int64, T::Int64),
            (T::Int64, T::Float32, T::Float64),
            (T::Int32, T::Decimal128(5, 2), T::Decimal128(12, 2)),
            (T::Date32, timestamp(), timestamp()),
            (T::Float64, T::Decimal128(38, 20), T::Utf8View),
            (T::Boolean, T::Int64, T::Utf8View),
            (list_of(T::Null), list_of(T::Int64), list_of(T::Int64)),
        ] {
            assert_eq!(
                (common_type(&a, &b), common_type(&b, &a)),
                (both.clone(), both)
            );
        }
    }

    #[test]
    fn the_stored_form_is_fixed_and_reads_back() {
        let column = Column::new;
        let columns = [
            column("Id", Some(DataType::Int64)),
            column("at", Some(timestamp())),
            column("tags", Some(list_of(DataType::Utf8))),
            column("blank", Some(DataType::Null)),
            column("only_cast", None),
        ];
        let stored = json!([
            { "name": "Id", "type": "long" },
            { "name": "at", "type": "timestamp" },
            {
                "name": "tags",
                "type": { "type": "array", "elementType": "string", "containsNull": true }
            },
            { "name": "blank", "type": "void" },
            { "name": "only_cast" },
        ]);
        assert_eq!(to_json(&columns), stored);
        assert_eq!(from_json(&stored).unwrap(), columns);
    }
}
