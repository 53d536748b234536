//! The options that are asked of each row, as Spark SQL.

use arrow::datatypes::FieldRef;
use everwas_core::error::Result;
use everwas_spark::text::{self, joined, list, name};
use everwas_sql::RowExpr;

use super::steps::SparkSteps;
use crate::schema::bound::BoundModel;

/// SQL that is true for the rows that meet a condition, and false for all others.
pub(super) fn meets(condition: Option<&RowExpr>) -> Result<String> {
    Ok(match condition {
        Some(condition) => format!("coalesce({}, false)", condition.on_spark()?),
        None => "false".to_owned(),
    })
}

/// A struct of these values, which compares as they do in their order. NULL is the least.
fn ordered<'a>(parts: impl IntoIterator<Item = &'a RowExpr>) -> Result<String> {
    let mut fields = Vec::new();
    for (part, number) in parts.into_iter().zip(1..) {
        fields.push(format!("'part_{number}', {}", part.on_spark()?));
    }
    if fields.is_empty() {
        return Ok("0".to_owned());
    }
    Ok(format!("named_struct({})", list(fields)))
}

impl SparkSteps<'_> {
    pub(super) fn is_delete(self) -> Result<String> {
        meets(self.bound.delete_when.as_ref())
    }

    /// A row's `sequence_by`. Without that option, it is the same for all.
    pub(super) fn sequence(self) -> Result<String> {
        ordered(&self.bound.sequence)
    }

    /// A row's `dedupe_by`. Without that option, it is the same for all.
    pub(super) fn rank(self) -> Result<String> {
        ordered(&self.bound.dedupe_by)
    }

    /// Fails if one of `rows` has NULL in its sequence.
    pub(super) fn require_sequence(self, rows: &str) -> Result<()> {
        let mut nulls = Vec::new();
        for part in &self.bound.sequence {
            nulls.push(format!("{} IS NULL", part.on_spark()?));
        }
        if nulls.is_empty() {
            return Ok(());
        }
        match self.sample_keys(rows, &joined(nulls, " OR "))?.first() {
            Some(key) => Err(BoundModel::no_sequence(key)),
            None => Ok(()),
        }
    }

    /// A `SELECT` list of the data's columns, with NULL in all but those that are `kept`.
    pub(super) fn only(self, kept: &[FieldRef]) -> Result<String> {
        let mut items = Vec::new();
        for field in self.bound.data.fields() {
            let column = name(field.name());
            items.push(if kept.iter().any(|it| it.name() == field.name()) {
                column
            } else {
                format!("{} AS {column}", text::null(field.data_type())?)
            });
        }
        Ok(list(items))
    }
}
