//! Delta's change data feed: the files that list the rows which one commit changed.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake_core::kernel::{Action, AddCDCFile};
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_rules::names;
use everwas_rules::table_properties::CHANGE_FEED;

/// The column that says what happened to a row.
pub const CHANGE_TYPE: &str = "_change_type";

/// The columns that a reader of the feed adds to the table's.
const RESERVED: [&str; 3] = [CHANGE_TYPE, "_commit_version", "_commit_timestamp"];

/// The values of [`CHANGE_TYPE`] for a row that went and for one that came.
pub const UNPAIRED: [&str; 2] = ["delete", "insert"];
/// The same, where one took the place of the other.
pub const PAIRED: [&str; 2] = ["update_preimage", "update_postimage"];

/// A file of the feed that has been written.
pub(crate) struct ChangeFile {
    pub path: String,
    pub size: u64,
}

impl ChangeFile {
    pub(crate) fn action(&self) -> Action {
        Action::Cdc(AddCDCFile {
            path: self.path.clone(),
            size: self.size.cast_signed(),
            partition_values: HashMap::new(),
            data_change: false,
            tags: None,
        })
    }
}

/// The columns of the feed's files, for a table that has `columns`.
pub fn schema(columns: &Schema) -> SchemaRef {
    rows::extended(columns, CHANGE_TYPE, DataType::Utf8View)
}

/// Fails if a table with these columns can have no feed.
pub(crate) fn require_free_names(columns: &Schema) -> Result<()> {
    let mut own = columns.fields().iter().map(|field| field.name());
    match own.find(|name| RESERVED.iter().any(|it| names::same(it, name))) {
        Some(name) => Err(Error::project(format!(
            "with `{CHANGE_FEED}`, Delta keeps the name `{name}` for itself"
        ))
        .with_hint("give the column another name, or take that property out")),
        None => Ok(()),
    }
}
