//! A table's columns as Delta declares them, with the comments and rules that other programs may add.

use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{DataType, StructField, StructType};
use everwas_core::error::{OrBug, Result};
use everwas_core::types;
use everwas_rules::renames::Renames;

/// The annotations that ask something of a writer, and what messages call them.
const RULES: [(&str, &str); 3] = [
    ("delta.invariants", "an invariant"),
    ("delta.generationExpression", "a generated value"),
    ("delta.identity.start", "an identity"),
];

/// The columns in their stored types, all nullable.
pub(crate) fn stored(declared: &StructType) -> Result<SchemaRef, ArrowError> {
    let columns: Schema = declared.try_into_arrow()?;
    let fields = columns.fields().iter().map(|field| {
        let given = field.data_type();
        let data_type = types::stored_type(given).unwrap_or_else(|| given.clone());
        Field::new(field.name(), data_type, true)
    });
    Ok(Schema::new(fields.collect::<Vec<_>>()).into())
}

/// A rule for the values of a column that everwas cannot keep, as a phrase.
pub(super) fn unsupported_rule(schema: &StructType) -> Option<String> {
    schema.fields().find_map(|column| {
        let rule = rule_of(column)?;
        Some(format!("{rule} in the column `{}`", column.name()))
    })
}

fn rule_of(field: &StructField) -> Option<&'static str> {
    let own = RULES
        .iter()
        .find(|(key, _)| field.metadata.contains_key(*key));
    own.map(|(_, rule)| *rule)
        .or_else(|| rule_inside(field.data_type()))
}

fn rule_inside(data_type: &DataType) -> Option<&'static str> {
    let not_null = |is_nullable: bool| (!is_nullable).then_some("a nested `NOT NULL`");
    match data_type {
        DataType::Struct(fields) => {
            let mut fields = fields.fields();
            fields.find_map(|field| not_null(field.nullable).or_else(|| rule_of(field)))
        }
        DataType::Array(list) => {
            not_null(list.contains_null).or_else(|| rule_inside(&list.element_type))
        }
        DataType::Map(map) => {
            not_null(map.value_contains_null).or_else(|| rule_inside(&map.value_type))
        }
        _ => None,
    }
}

/// The column of `before` that is now called `name`.
pub(crate) fn earlier<'a>(
    before: &'a StructType,
    name: &str,
    renames: &Renames,
) -> Option<&'a StructField> {
    let is_renamed = |old: &&StructField| renames.current(old.name()) == name;
    before
        .field(name)
        .or_else(|| before.fields().find(is_renamed))
}

/// `schema`, with the `NOT NULL`, the comments and the other annotations that it has in `before`.
pub(super) fn keep_annotations(
    schema: &StructType,
    before: &StructType,
    renames: &Renames,
) -> Result<StructType> {
    let keep = |mut field: StructField| {
        let Some(old) = earlier(before, field.name(), renames) else {
            return Ok(field);
        };
        field.metadata.clone_from(&old.metadata);
        field.nullable = old.nullable;
        if let (DataType::Struct(new), DataType::Struct(old)) = (&field.data_type, &old.data_type) {
            field.data_type = keep_annotations(new, old, &Renames::default())?.into();
        }
        Ok(field)
    };
    let fields = schema.fields().cloned().map(keep);
    StructType::try_new(fields.collect::<Result<Vec<_>>>()?).or_bug()
}
