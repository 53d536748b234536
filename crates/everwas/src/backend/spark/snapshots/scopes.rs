//! Which snapshots speak for each row's scope.

use std::collections::BTreeMap;

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::{cast, text};
use everwas_sql::RowExpr;

use super::fold::{SPEAKERS, STORED};
use super::writer::IS_VERSION;
use crate::backend::spark::batches::BatchView;
use crate::backend::spark::steps::{BATCH, SparkSteps};

impl SparkSteps<'_> {
    /// Gives [`SPEAKERS`] to the rows of `view`, and returns a view of the `stored` versions with it.
    pub(super) fn with_speakers(self, view: &mut BatchView, stored: &str) -> Result<String> {
        let parts = self.bound.scope.iter().map(RowExpr::on_spark);
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let types = self.bound.scope.iter().map(RowExpr::data_type);
        let scope = cast::hash(parts.into_iter().zip(types));
        let speakers = format!(
            "SELECT {scope} AS _everwas_scope, array_sort(collect_set({BATCH})) AS {SPEAKERS} FROM {} \
             GROUP BY 1",
            view.all_rows
        );
        let speakers = self.cluster.keep("speakers", &speakers)?;
        let joined = |label, rows: &str| {
            let sql =
                format!("SELECT * FROM {rows} LEFT JOIN {speakers} ON {scope} = _everwas_scope");
            self.cluster.view(label, &sql)
        };
        view.rows = joined("rows", &view.rows)?;
        joined("open", stored)
    }

    /// How many of the versions that each snapshot speaks for were open before it.
    pub(super) fn open_in_scopes(
        self,
        stored: &str,
        changes: Option<&str>,
    ) -> Result<BTreeMap<Time, u64>> {
        let mut gains = format!(
            "SELECT explode({SPEAKERS}) AS batch, gain FROM (SELECT {SPEAKERS}, count(*) AS gain FROM \
             {stored} GROUP BY 1)"
        );
        if let Some(changes) = changes {
            gains = format!(
                "{gains}
UNION ALL SELECT batch, IF(_everwas_opened <> {} AND _everwas_opened < batch, 1, 0) - IF(_everwas_ended \
                 < batch, 1, 0)
FROM (SELECT _everwas_opened, _everwas_ended, explode({SPEAKERS}) AS batch FROM {changes} WHERE \
                 {IS_VERSION})",
                text::time(STORED)
            );
        }
        let sums = format!("SELECT batch, sum(gain) FROM ({gains}) GROUP BY 1");
        let count = |[batch, open]: [i64; 2]| (Time::from_micros(batch), open.unsigned_abs());
        Ok(self
            .cluster
            .numbers(&sums)?
            .into_iter()
            .map(count)
            .collect())
    }
}
