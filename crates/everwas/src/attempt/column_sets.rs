//! The lists of columns that a table's hashes are of. Rows are compared with a record by the
//! columns that the record was made from, so a new, wider or renamed column changes nothing.

use arrow::datatypes::{DataType, Field, Schema};
use everwas_core::rows::hash;
use everwas_core::types;
use everwas_source::{Column, columns_from_json, columns_to_json};
use everwas_table::{Contents, WidenedToText};

use crate::schema::lookup::NAME_NOW;

/// The fingerprint of the names and types of some columns.
pub(crate) fn fingerprint(columns: &Schema) -> String {
    let fields = columns.fields().iter();
    hash::fingerprint(
        fields.map(|field| format!("{} {}", field.name(), types::sql_name(field.data_type()))),
    )
}

/// Stores a list of columns, and returns its key.
pub(crate) fn register(contents: &mut Contents, columns: &Schema) -> String {
    let key = fingerprint(columns);
    let stored = contents.column_sets.entry(key.clone());
    stored.or_insert_with(|| columns_to_json(&Column::all_of(columns.fields())));
    key
}

/// The list of columns with this key.
pub(crate) fn find(contents: &Contents, key: &str) -> Option<Schema> {
    let columns = columns_from_json(contents.column_sets.get(key)?)?;
    let field = |column: &Column| {
        let field = Field::new(&column.name, column.held_as(), true);
        match contents.renamed_columns.current(&column.name) {
            now if now == column.name => field,
            now => field.with_metadata([(NAME_NOW.to_owned(), now.to_owned())].into()),
        }
    };
    Some(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

/// The type that a column had before it was `widened`.
pub(crate) fn type_before_text(contents: &Contents, widened: &WidenedToText) -> Option<DataType> {
    let was = find(contents, &widened.was)?;
    Some(was.fields().first()?.data_type().clone())
}
