//! Leaves one row for each key of a batch on the cluster, or names the keys whose rows conflict.

use everwas_core::error::OrBug;
use everwas_rules::time::Time;
use everwas_spark::text;

use super::batches::BatchView;
use super::steps::{BATCH, SparkSteps, WHOLE, row_hash};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::errors::conflict;

impl SparkSteps<'_> {
    /// Restarts the run if a key has several rows in one batch of a view from
    /// [`Self::unique_batch_view`].
    pub(super) fn require_unique(
        self,
        context: &RunContext<'_>,
        view: &BatchView,
    ) -> AttemptResult<()> {
        let keys = format!("SELECT {}, {BATCH} FROM {}", self.key_items()?, view.rows);
        let repeated = format!(
            "SELECT 1 FROM ({keys}) GROUP BY {}, {BATCH} HAVING count(*) > 1 LIMIT 1",
            self.key_list()
        );
        if !context.expects_duplicates() && self.cluster.collect(&repeated)?.num_rows() > 0 {
            return Err(AttemptError::Restart(RestartReason::DuplicateKeys));
        }
        Ok(())
    }

    /// Like [`Self::batch_view`], with one row for each key of a batch if the run expects
    /// duplicates.
    pub(super) fn unique_batch_view(
        self,
        source: BatchSource<'_>,
        times: &[Time],
    ) -> AttemptResult<BatchView> {
        self.settled(source.context, self.batch_view(source, times)?)
    }

    /// `view`, with one row for each key of a batch if the run expects duplicates.
    pub(super) fn settled(
        self,
        context: &RunContext<'_>,
        mut view: BatchView,
    ) -> AttemptResult<BatchView> {
        if !context.expects_duplicates() {
            return Ok(view);
        }
        let rank = match &self.bound.dedupe_by {
            Some(by) => by.on_spark()?,
            None => "0",
        };
        let keys = self.key_items()?;
        let hash = row_hash(self.bound.data.fields());
        let columns = text::columns(&self.bound.data);
        // The first row of the greatest rank has the least hash. If that is not also the greatest,
        // rows tie.
        let window = format!(
            "PARTITION BY {}, {BATCH} ORDER BY _everwas_rank DESC NULLS LAST, _everwas_hash",
            self.key_list()
        );
        let settled = format!(
            "SELECT {columns}, {BATCH}, _everwas_best._everwas_hash <> _everwas_hash AS \
             _everwas_is_tied FROM (\n  SELECT *, row_number() OVER ({window}) AS \
             _everwas_place,\n    max(struct(_everwas_rank, _everwas_hash)) OVER ({window} \
             {WHOLE}) AS _everwas_best\n  FROM (SELECT *, {keys}, {rank} AS _everwas_rank, {hash} \
             AS _everwas_hash FROM {})\n) WHERE _everwas_place = 1",
            view.rows
        );
        view.rows = self.cluster.keep("settled", &settled)?;
        let counts = format!(
            "SELECT {BATCH}, count(*), count_if(_everwas_is_tied), {} FROM {} GROUP BY 1 ORDER BY 1",
            self.warning_counts("true")?,
            view.rows
        );
        (view.null_keys, view.future_rows) = (0, 0);
        for [time, rows, ties, null_keys, future_rows] in self.cluster.numbers(&counts)? {
            view.null_keys += null_keys.unsigned_abs();
            view.future_rows += future_rows.unsigned_abs();
            if ties > 0 {
                let keys = self.sample_keys(
                    &view.rows,
                    &format!("_everwas_is_tied AND {BATCH} = {time}L"),
                )?;
                let place = context.batch_name(Time::from_micros(time));
                return Err(conflict(
                    context,
                    &place,
                    "key",
                    usize::try_from(ties).or_bug()?,
                    keys,
                )
                .into());
            }
            for batch in &mut view.batches {
                if batch.time.micros() == time {
                    batch.rows = rows.unsigned_abs();
                }
            }
        }
        Ok(view)
    }
}
