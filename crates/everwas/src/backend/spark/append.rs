//! Appends batches on the cluster.

use everwas_rules::time::Time;
use everwas_spark::text;
use everwas_spark::text::list;
use everwas_table::{Draft, Role, Written};

use super::steps::{BATCH, SparkSteps};
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Appended;

impl SparkSteps<'_> {
    /// Reads the batches of `times`, which rise, and writes the rows of those that are `kept`.
    pub(super) fn append(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        kept: &[Time],
        draft: &Draft<'_>,
    ) -> AttemptResult<Appended> {
        if times.is_empty() {
            return Ok(Appended::default());
        }
        let view = self.batch_view(source, times)?;
        let mut written = Written::default();
        let kept_batches = view
            .batches
            .iter()
            .filter(|batch| kept.contains(&batch.time));
        if self.needs(kept_batches.map(|batch| batch.rows).sum()) {
            let columns = text::columns(&self.bound.table);
            let kept = list(kept.iter().map(|time| text::time(*time)));
            written = self.store(
                draft,
                Role::Rows,
                &format!(
                    "SELECT {columns} FROM {} WHERE {BATCH} IN ({kept})",
                    view.rows
                ),
            )?;
        }
        Ok(Appended {
            batch_stats: view.finish(source)?,
            written,
        })
    }
}
