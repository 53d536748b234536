//! A query as the Spark back end uses it.

use std::sync::Arc;

use everwas_core::error::Result;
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

    /// The query as Spark SQL. `files` are indexes into [`Self::files`], and `with_part` adds the
    /// index of each row's file as a last column.
    pub fn on_spark(
        &self,
        cluster: &Arc<Cluster>,
        files: Option<&[usize]>,
        with_part: bool,
    ) -> Result<String> {
        let mut writer = SparkWriter::new(&self.state, cluster);
        if self.files.is_some() {
            writer.files = files;
            writer.with_part = with_part;
        }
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
        if with_part {
            let part = if writer.with_part { PART } else { "0" };
            items.push(format!("{part} AS {PART}"));
        }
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
    pub fn check_files(&self, files: &[usize]) -> Result<()> {
        self.resolved
            .sources
            .iter()
            .try_for_each(|source| match &self.files {
                Some(_) => source.check_files(files),
                None => source.check_files(&(0..source.file_count()).collect::<Vec<_>>()),
            })
    }
}
