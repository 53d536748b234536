//! What it means to compare the rows that a draft has lost with those that it has gained.
//!
//! Rows of the two sides are paired by their identity: a key, and in a history a start too. A pair of
//! equal rows has only moved. The rest gives the entries from which a history tells what it held
//! earlier, or the rows of Delta's change data feed.

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use everwas_core::error::Result;
use everwas_rules::model::Model;
use everwas_rules::names;
use everwas_rules::time::Time;
use everwas_table::Known;

use crate::schema::lookup::position;
use crate::schema::versions::VersionColumns;

/// What to write of the rows that differ.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// A history's entries, with this run number and time.
    Entries {
        order: u64,
        time: Time,
    },
    ChangeFeed,
}

/// The part that each of a table's columns plays in a comparison.
pub(crate) struct RowDiff {
    pub schema: SchemaRef,
    pub output: Output,
    /// The columns that identify a row. Without a key there are none, and only equal rows are paired.
    pub identity: Vec<FieldRef>,
    /// The columns that say how a version ends.
    pub ends: Vec<FieldRef>,
    pub overwritten: Vec<FieldRef>,
    /// All columns but the `ends` and the `overwritten` ones.
    pub values: Vec<FieldRef>,
    pub versions: Option<VersionColumns>,
}

impl RowDiff {
    /// A comparison of rows that have the columns of `schema`.
    pub(crate) fn new(
        model: &Model,
        known: &Known,
        schema: &SchemaRef,
        output: Output,
    ) -> Result<Self> {
        let versions = known.validity.as_ref();
        let versions = versions
            .map(|it| VersionColumns::new(it, schema))
            .transpose()?;
        let find = |name: &str| Some(schema.fields()[position(schema, name)?].clone());
        let identity: Option<Vec<_>> = if let Some(versions) = &versions {
            let key = known.key_columns.iter().map(|name| find(name));
            key.chain([Some(versions.from.clone())]).collect()
        } else {
            let parts = model.kind.key().into_iter().flat_map(|key| &key.parts);
            parts.map(|part| find(&part.as_column()?)).collect()
        };
        let ends = versions
            .iter()
            .flat_map(|it| it.flag.iter().chain(&it.reason).chain([&it.to]));
        let ends: Vec<_> = ends.cloned().collect();
        let listed = model.kind.history().map_or(&[][..], |it| &it.overwritten);
        let others = schema.fields().iter().filter(|it| !ends.contains(it));
        let (overwritten, values) = others
            .cloned()
            .partition(|field| listed.iter().any(|it| names::same(&it.text, field.name())));
        Ok(Self {
            schema: schema.clone(),
            output,
            identity: identity.unwrap_or_default(),
            ends,
            overwritten,
            values,
            versions,
        })
    }

    /// The columns of an entry, without the journal's own.
    pub(crate) fn entry_columns(&self, whole_rows: bool) -> SchemaRef {
        if whole_rows {
            return self.schema.clone();
        }
        let end = self.versions.iter().map(|it| &it.to);
        Schema::new(self.identity.iter().chain(end).cloned().collect::<Vec<_>>()).into()
    }
}
