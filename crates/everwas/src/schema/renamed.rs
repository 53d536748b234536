//! `renamed_columns`, as it acts on a table's own columns and on what its state says of them.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_rules::model::Model;
use everwas_rules::renames::{Rename, Renames};
use everwas_table::{Contents, Table};

use super::lookup::{names_of, position};

/// The renames that the table has had, and then the model's.
pub(crate) fn all(model: &Model, table: &Table) -> Renames {
    let earlier = &table.state.contents.renamed_columns;
    earlier.followed_by(&model.renamed_columns)
}

/// The columns of the table that have other names by now.
pub(crate) fn due(model: &Model, table: &Table) -> Renames {
    let renames = all(model, table);
    if renames.is_empty() {
        return renames;
    }
    let old = names_of(&table.schema);
    let mut new = old.clone();
    renames.apply(&mut new);
    let pairs = old.into_iter().zip(new).filter(|(old, new)| old != new);
    Renames(pairs.map(|(old, new)| Rename { old, new }).collect())
}

/// The [due] renames that a run of a query with these columns carries out. A column that the query
/// still gives under its old name keeps that.
pub(crate) fn for_query(model: &Model, table: &Table, query: &Schema) -> Renames {
    let mut renames = due(model, table);
    let gives = |name: &str| position(query, name).is_some();
    renames.0.retain(|it| gives(&it.new) || !gives(&it.old));
    renames
}

/// Fails if the table has both columns of a new rename, as their histories cannot be joined.
pub(super) fn check(model: &Model, table: &Table) -> Result<()> {
    let earlier = &table.state.contents.renamed_columns;
    let renames = all(model, table);
    let clashes = renames.apply(&mut names_of(&table.schema));
    match clashes.into_iter().find(|it| !earlier.contains(it)) {
        Some(Rename { old, new }) => Err(Error::project(format!(
            "`{old}` cannot be renamed to `{new}`, as `{}` has both",
            table.store
        ))
        .with_hint(format!(
            "`everwas undo` the runs since `{new}` came, or take the rename out of \
             `renamed_columns`"
        ))),
        None => Ok(()),
    }
}

/// `schema` after `renames`.
pub(crate) fn schema(schema: &SchemaRef, renames: &Renames) -> SchemaRef {
    if renames.is_empty() {
        return Arc::clone(schema);
    }
    let mut names = names_of(schema);
    renames.apply(&mut names);
    let field = |(field, name): (&FieldRef, String)| field.as_ref().clone().with_name(name);
    let fields: Vec<_> = schema.fields().iter().zip(names).map(field).collect();
    Arc::new(Schema::new(fields))
}

/// Renames the columns that the state names. The lists that its hashes are of keep their names.
pub(crate) fn state(contents: &mut Contents, renames: &Renames) {
    let current = |name: &String| renames.current(name).to_owned();
    for name in &mut contents.unimported_columns {
        *name = current(name);
    }
    let filled = std::mem::take(&mut contents.filled_columns).into_iter();
    contents.filled_columns = filled.map(|(name, it)| (current(&name), it)).collect();
    let widened = std::mem::take(&mut contents.widened_to_text).into_iter();
    contents.widened_to_text = widened.map(|(name, it)| (current(&name), it)).collect();
}
