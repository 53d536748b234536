//! Keeps the `NOT NULL` that another program has put on a column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use everwas_core::error::{Error, OrBug, Result};

use super::draft::Draft;
use crate::delta::columns;

impl Draft<'_> {
    /// Fails if a row that the draft adds or brings back has a NULL in such a column.
    pub(super) fn require_not_null(&self) -> Result<()> {
        let (Some(head), store) = (&self.base.head, self.store()) else {
            return Ok(());
        };
        let declared = head.metadata.parse_schema().or_bug()?;
        let old: HashMap<_, _> = self
            .base
            .files
            .iter()
            .map(|it| (it.path(), &it.add))
            .collect();
        for column in self.schema.fields() {
            let name = column.name();
            let renames = &self.state.contents.renamed_columns;
            if columns::earlier(&declared, name, renames).is_none_or(|it| it.nullable) {
                continue;
            }
            let schema = Arc::new(Schema::new([Arc::clone(column)]));
            for file in &self.files {
                if old.get(file.path()) == Some(&&file.add) || file.has_no_null(name) {
                    continue;
                }
                file.open(store)?.read(&schema, file.live(store)?, |chunk| {
                    if chunk.batch.column(0).null_count() == 0 {
                        return Ok(());
                    }
                    let message = format!("`{name}` is `NOT NULL` in `{store}`, but a row has no value for it");
                    Err(Error::input(message)
                        .with_hint("give it a value in the query, or drop `NOT NULL` from the table's column"))
                })?;
            }
        }
        Ok(())
    }
}
