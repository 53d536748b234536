//! `everwas query`.

use everwas_core::error::{Error, Result};
use everwas_rules::dialect::{Dialect, dialect_named};
use everwas_rules::names;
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
        self.query_in("datafusion", sql, format, out)
    }

    /// [`query`](Self::query) in a dialect: `datafusion`, `duckdb`, `spark` or `databricks`.
    pub fn query_in(
        &self,
        dialect: &str,
        sql: &str,
        format: Format,
        out: impl std::io::Write + Send,
    ) -> Result<Vec<String>> {
        let dialect = dialect_named(dialect).ok_or_else(|| {
            let known = Dialect::NAMES.iter().map(|(name, _)| *name);
            Error::project(format!("everwas does not support the dialect `{dialect}`"))
                .with_hint(names::suggestion(dialect, "dialects", known))
        })?;
        engine::with(self, &RunOptions::of(self), &|_| {}, |engine| {
            let query = info_span!("plan_query")
                .in_scope(|| engine.session.plan_text(sql, None, dialect))?;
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
