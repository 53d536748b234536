//! Column mapping: the files of a Delta table may know columns by other names than its schema does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use deltalake_core::kernel::Metadata;
use everwas_core::error::Result;
use everwas_rules::names;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::DeltaTable;

/// What a table's files know its columns by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mapping {
    None,
    Name,
    Id,
}

impl Mapping {
    /// Fails with the mode if that is unknown.
    pub(super) fn of(metadata: &Metadata) -> Result<Self, String> {
        let mode = metadata.configuration().get("delta.columnMapping.mode");
        match mode.map(|it| it.to_lowercase()).as_deref() {
            None | Some("none") => Ok(Self::None),
            Some("name") => Ok(Self::Name),
            Some("id") => Ok(Self::Id),
            Some(other) => Err(other.to_owned()),
        }
    }
}

impl DeltaTable {
    /// The name under which the log knows a field.
    pub(super) fn physical_name<'a>(&self, field: &'a Field) -> &'a str {
        let mapped = field
            .metadata()
            .get("delta.columnMapping.physicalName")
            .filter(|_| self.mapping != Mapping::None);
        mapped.unwrap_or(field.name())
    }

    /// The place of a field among those that a file has `held`, if it is there.
    pub(super) fn place_in(
        &self,
        held: &Fields,
        field: &Field,
    ) -> Result<Option<usize>, ArrowError> {
        if self.mapping != Mapping::Id {
            let name = self.physical_name(field);
            return Ok(held.iter().position(|it| names::same(it.name(), name)));
        }
        let ids = held
            .iter()
            .map(|it| it.metadata().get(PARQUET_FIELD_ID_META_KEY));
        if ids.clone().all(|id| id.is_none()) {
            let why = "its columns are mapped by id, but a data file has no field ids";
            return Err(ArrowError::SchemaError(why.into()));
        }
        let wanted = field.metadata().get("delta.columnMapping.id");
        Ok(wanted.and_then(|wanted| ids.clone().position(|id| id == Some(wanted))))
    }

    /// Whether Spark, which is given the schema's names, finds every value in the files.
    pub(super) fn is_read_by_name(&self) -> bool {
        let features = self
            .snapshot
            .protocol()
            .reader_features()
            .into_iter()
            .flatten();
        let shreds = features
            .map(ToString::to_string)
            .any(|it| it.starts_with("variantShredding"));
        self.mapping != Mapping::Id && !shreds && self.fields.iter().all(|it| self.keeps_names(it))
    }

    fn keeps_names(&self, field: &Field) -> bool {
        self.physical_name(field) == field.name()
            && match field.data_type() {
                DataType::Struct(fields) => fields.iter().all(|it| self.keeps_names(it)),
                DataType::List(inner) | DataType::Map(inner, _) => self.keeps_names(inner),
                _ => true,
            }
    }

    /// Gives nested fields the names of the schema, and leaves out those that it has dropped.
    pub(super) fn to_logical(
        &self,
        array: &ArrayRef,
        logical: &DataType,
    ) -> Result<ArrayRef, ArrowError> {
        let field_of = |name: &str, array: &ArrayRef| {
            Arc::new(Field::new(name, array.data_type().clone(), true))
        };
        Ok(match (array.data_type(), logical) {
            (DataType::Struct(held), DataType::Struct(fields)) => {
                let parts = fields
                    .iter()
                    .map(|it| (it.name().as_str(), it.is_nullable()));
                let is_variant = parts.eq([("metadata", false), ("value", false)]);
                if is_variant && held.find("typed_value").is_some() {
                    let why = "a VARIANT is shredded, which is not supported; leave its column out of the query";
                    return Err(ArrowError::SchemaError(why.into()));
                }
                let column = |field: &FieldRef| {
                    // The parts of a VARIANT have no ids.
                    let place = if is_variant {
                        held.find(field.name()).map(|(at, _)| at)
                    } else {
                        self.place_in(held, field)?
                    };
                    match place {
                        Some(at) => {
                            self.to_logical(array.as_struct().column(at), field.data_type())
                        }
                        None => Ok(new_null_array(&DataType::Null, array.len())),
                    }
                };
                let columns: Vec<_> = fields.iter().map(column).collect::<Result<_, _>>()?;
                let fields = fields
                    .iter()
                    .zip(&columns)
                    .map(|(field, column)| field_of(field.name(), column))
                    .collect();
                Arc::new(StructArray::try_new(
                    fields,
                    columns,
                    array.nulls().cloned(),
                )?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let values = self.to_logical(list.values(), item.data_type())?;
                let item = field_of(item.name(), &values);
                Arc::new(ListArray::try_new(
                    item,
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )?)
            }
            (DataType::Map(..), DataType::Map(entries, _)) => {
                let map = array.as_map();
                let Some((key, value)) = everwas_core::types::entry_types(entries) else {
                    return Ok(Arc::clone(array));
                };
                let keys = self.to_logical(map.keys(), key)?;
                let values = self.to_logical(map.values(), value)?;
                let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
                let pairs = StructArray::try_new(
                    [key, field_of("value", &values)].into(),
                    vec![keys, values],
                    None,
                )?;
                let entries =
                    Arc::new(Field::new(entries.name(), pairs.data_type().clone(), false));
                Arc::new(MapArray::try_new(
                    entries,
                    map.offsets().clone(),
                    pairs,
                    map.nulls().cloned(),
                    false,
                )?)
            }
            _ => Arc::clone(array),
        })
    }
}
