//! The rows that the table has of one batch, and how they compare with the query's, on the cluster.

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::cast::{self, Style};
use everwas_spark::text;
use everwas_table::{Draft, Role, Written};

use super::rewrite::as_if_widened;
use super::steps::SparkSteps;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::files::holding_batch;
use crate::backend::steps::StoredComparison;
use crate::schema::spelling::becomes_text;

impl SparkSteps<'_> {
    /// A hash of these columns of the table. One that is given in the type that it had before it
    /// became text counts by its values.
    fn value_hash(self, columns: &Schema) -> Result<String> {
        let mut values = Vec::new();
        for field in columns.fields() {
            let now = self.bound.table.field_with_name(field.name()).or_bug()?;
            let (was, now) = (field.data_type(), now.data_type());
            let mut value = text::name(field.name());
            if becomes_text(was, now) {
                value = as_if_widened(&value, now, was, Style::default())?;
            }
            values.push((value, now));
        }
        Ok(cast::hash(
            values.iter().map(|(value, now)| (value.as_str(), *now)),
        ))
    }

    /// A view of the stored rows of the batch of `time`.
    pub(super) fn stored_batch(self, draft: &Draft<'_>, time: Time) -> Result<String> {
        let (files, column) = holding_batch(self.bound, draft, time)?;
        let rows = self.live_rows(draft.store(), &self.bound.table, &files)?;
        self.cluster.view(
            "stored",
            &format!(
                "SELECT * FROM ({rows}) WHERE {} = {}",
                self.micros(column),
                text::time(time)
            ),
        )
    }

    pub(super) fn compare_stored(
        self,
        source: BatchSource<'_>,
        time: Time,
        columns: &Schema,
        adds: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<StoredComparison> {
        let view = self.batch_view(source, &[time])?;
        let given = &view.rows;
        let stored = self.stored_batch(draft, time)?;
        let hash = self.value_hash(columns)?;
        let missing = self.cluster.count(&format!(
            "SELECT coalesce(sum(greatest(surplus, 0)), 0L) FROM (SELECT sum(side) AS surplus \
             FROM (\n  SELECT {hash} AS hash, 1 AS side FROM {stored} UNION ALL SELECT {hash}, -1 \
             FROM {given}\n) GROUP BY hash)"
        ))?;
        let matched = self
            .cluster
            .count(&format!("SELECT count(*) FROM {stored}"))?
            - missing;
        let mut added = Written::default();
        if adds {
            // Of equal rows, as many are left out as the table has.
            let new = format!(
                "SELECT {} FROM (\n  SELECT *, row_number() OVER (PARTITION BY _everwas_hash \
                 ORDER BY _everwas_hash) AS _everwas_place\n  FROM (SELECT *, {hash} AS \
                 _everwas_hash FROM {given})\n) LEFT JOIN (SELECT {hash} AS _everwas_hash, \
                 count(*) AS _everwas_stored FROM {stored} GROUP BY 1)\nUSING (_everwas_hash) \
                 WHERE _everwas_place > coalesce(_everwas_stored, 0)",
                text::columns(&self.bound.table)
            );
            added = self.store(draft, Role::Rows, &new)?;
        }
        Ok(StoredComparison {
            missing,
            matched,
            added,
            batch_stats: view.finish(source)?,
        })
    }
}
