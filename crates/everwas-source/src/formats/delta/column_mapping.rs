//! Column mapping: the files of a Delta table may know columns by other names than its schema does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use everwas_core::error::Result;
use everwas_rules::names;

use super::DeltaTable;

impl DeltaTable {
    /// The name under which the files hold a field.
    pub(super) fn physical_name<'a>(&self, field: &'a Field) -> &'a str {
        let mapped = field
            .metadata()
            .get("delta.columnMapping.physicalName")
            .filter(|_| self.is_mapped);
        mapped.unwrap_or(field.name())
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
                let column = |field: &FieldRef| {
                    let name = self.physical_name(field);
                    match held.iter().position(|held| names::same(held.name(), name)) {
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
