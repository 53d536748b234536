//! `everwas query`.

use everwas_core::error::Result;
use tracing::info_span;

use crate::engine;
use crate::options::RunOptions;
use crate::output::{Format, RowWriter};
use crate::project::Project;

impl Project {
    /// Runs a query over the models and sources, and writes its rows to `out`. Returns warnings
    /// about the sources.
    pub fn query(
        &self,
        sql: &str,
        format: Format,
        out: impl std::io::Write + Send,
    ) -> Result<Vec<String>> {
        engine::with(self, &RunOptions::default(), &|_| {}, |engine| {
            let query = info_span!("plan_query").in_scope(|| engine.session.plan_sql(sql))?;
            let _span = info_span!("answer").entered();
            let mut writer = RowWriter::new(format, &query.schema(), out)?;
            query.read_in_order(&mut |chunk| writer.write(&chunk))?;
            writer.finish()?;
            Ok(query
                .warnings()
                .into_iter()
                .map(|warning| warning.message)
                .collect())
        })
    }
}
