//! Finding columns in a schema, and leaving some out.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use everwas_rules::model::Validity;
use everwas_rules::names;

/// The position of the column with this name, in any letter case.
pub(crate) fn position(schema: &Schema, name: &str) -> Option<usize> {
    schema
        .fields()
        .iter()
        .position(|field| names::same(field.name(), name))
}

/// The key in the metadata of a column from an earlier run, under which it has its name of today.
pub(crate) const NAME_NOW: &str = "name_now";

/// The position of a column from an earlier run, under its name of then or else that of today.
pub(crate) fn position_now(schema: &Schema, then: &Field) -> Option<usize> {
    let exact = schema.fields().find(then.name()).map(|(at, _)| at);
    exact
        .or_else(|| position(schema, then.name()))
        .or_else(|| position(schema, then.metadata().get(NAME_NOW)?))
}

/// `table` without the columns that a history adds.
pub(super) fn data_columns(table: &Schema, validity: Option<&Validity>) -> SchemaRef {
    let is_added = |name: &str| {
        validity.is_some_and(|validity| validity.names().any(|added| names::same(added, name)))
    };
    Arc::new(Schema::new(
        table
            .fields()
            .iter()
            .filter(|field| !is_added(field.name()))
            .cloned()
            .collect::<Vec<_>>(),
    ))
}

/// `schema` without the columns that have exactly these names.
pub(crate) fn without(schema: &Schema, names: &[String]) -> Schema {
    Schema::new(
        schema
            .fields()
            .iter()
            .filter(|field| !names.contains(field.name()))
            .cloned()
            .collect::<Vec<_>>(),
    )
}

/// The names of the columns, in order.
pub(crate) fn names_of(schema: &Schema) -> Vec<String> {
    schema
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect()
}

/// A schema of these columns, each once.
pub(super) fn schema_of(fields: impl IntoIterator<Item = FieldRef>) -> SchemaRef {
    let mut seen = std::collections::HashSet::new();
    Arc::new(Schema::new(
        fields
            .into_iter()
            .filter(|field| seen.insert(field.name().clone()))
            .collect::<Vec<_>>(),
    ))
}
