//! A query as the Spark back end uses it.

use std::collections::BTreeSet;
use std::sync::Arc;

use everwas_core::error::{OrBug, Result};
use everwas_source::PART;
use everwas_spark::{Cluster, text};

use super::Query;
use crate::errors;
use crate::exec::row_by_row::RowByRow;
use crate::to_spark::SparkWriter;

impl Query {
    /// What [`Self::on_spark`] calls one of the columns of [`Self::schema`].
    pub fn column_on_spark(index: usize) -> String {
        format!("column_{}", index + 1)
    }

    /// The query as Spark SQL. `files` are those to read of the [driving source](Self::driver).
    pub fn on_spark(&self, cluster: &Arc<Cluster>, files: Option<&[usize]>) -> Result<String> {
        let mut writer = SparkWriter::new(&self.state, cluster);
        writer.selection = self.select(files, &BTreeSet::new());
        self.write(&writer, None)
    }

    /// Like [`Self::on_spark`] for a query of [`Self::source_rows`], with the place of each row's
    /// file in a last column [`PART`].
    pub fn on_spark_by_file(&self, cluster: &Arc<Cluster>, files: &[usize]) -> Result<String> {
        let mut writer = SparkWriter::new(&self.state, cluster);
        writer.selection = self.select(Some(files), &BTreeSet::new());
        let plan = self.prepared.row_by_row.as_ref();
        let chosen = plan
            .and_then(|plan| writer.selection.of(&plan.table.source))
            .ok_or("not a source's rows")
            .or_bug()?;
        let first = chosen.first;
        writer.with_part = !chosen.files.is_empty();
        let part = if writer.with_part {
            format!("{PART} + {first}")
        } else {
            first.to_string()
        };
        self.write(&writer, Some(format!("{part} AS {PART}")))
    }

    pub(super) fn write(
        &self,
        writer: &SparkWriter<'_>,
        last_item: Option<String>,
    ) -> Result<String> {
        let relation = writer.relation(&self.prepared.plan, None);
        let relation =
            relation.map_err(|error| errors::in_file(error, self.resolved.path.as_deref()))?;
        let item = |(index, column): (usize, &String)| {
            let value = text::cast(column, self.prepared.schema.field(index).data_type())?;
            Ok(format!("{value} AS {}", Self::column_on_spark(index)))
        };
        let mut items = relation
            .columns
            .iter()
            .enumerate()
            .map(item)
            .collect::<Result<Vec<_>>>()?;
        items.extend(last_item);
        Ok(format!(
            "SELECT {}\nFROM ({})",
            text::list(items),
            relation.sql
        ))
    }

    /// Whether reading it again costs Spark no more than a scan of typed columns, and gives the
    /// same rows.
    pub fn is_cheap_to_repeat(&self) -> bool {
        let is_cheap = |row_by_row: &RowByRow| {
            row_by_row.is_repeatable
                && row_by_row.table.source.is_fixed()
                && !row_by_row.table.source.has_cells
        };
        self.prepared.row_by_row.as_ref().is_some_and(is_cheap)
    }

    /// Fails if a file that Spark has read has changed since it was listed. `files` are as for
    /// [`Self::on_spark`].
    pub fn check_files(&self, files: Option<&[usize]>) -> Result<()> {
        let selection = self.select(files, &BTreeSet::new());
        self.resolved
            .sources
            .iter()
            .try_for_each(|source| match selection.of(source) {
                Some(chosen) => source.check_files(&chosen.files),
                None => source.check_files(&(0..source.file_count()).collect::<Vec<_>>()),
            })
    }
}
