//! The session, which plans the queries of one run.
//!
//! [`render`] expands a model's macros. [`resolve`] parses the SQL, opens what it reads and has it
//! planned, with the help of [`usage`] and [`fingerprint`]. The result is a [`Query`]. [`row_expr`]
//! compiles the expressions of a `MODEL` block, and [`ranking`] checks some of them. [`known`] writes
//! the query for a history as it once stood.

mod fingerprint;
pub mod known;
mod query;
mod ranking;
mod render;
mod resolve;
mod row_expr;
mod usage;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::Expr;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::times;
use everwas_core::stop::Stop;
use everwas_database::Databases;
use everwas_rules::dialect::Dialect;
use everwas_rules::macros::Times;
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_source::{Opener, Seen, Source, Usage, morsel};
use everwas_spark::Cluster;
use everwas_table::storage::Storage;
use tokio::runtime::Handle;

pub use self::query::{Query, TimeShape, TimelineInputs};
use self::resolve::{ParsedSql, Resolver};
pub use self::row_expr::RowExpr;
use crate::catalog::{Catalog, ProjectModel};
use crate::exec::{memory_pool, spill};
use crate::inferred::conversion;

/// Plans the queries of one run. Its methods block, so they must be called outside the async
/// runtime.
#[derive(Clone)]
pub struct Session {
    /// How the tables and sources are reached.
    pub storage: Arc<Storage>,
    /// How the project's databases are reached.
    pub databases: Arc<Databases>,
    /// Tables that take the place of any model or source of the same name.
    pub given: BTreeMap<TableName, Arc<Source>>,
    /// What the date macros give.
    pub times: Times,
    /// The Spark cluster that runs the queries, if this run uses one.
    pub cluster: Option<Arc<Cluster>>,
    /// Interrupts a query that is waiting for its next rows.
    pub stop: Stop,
    now: Time,
    catalog: Arc<dyn Catalog>,
    runtime: Handle,
    state: Arc<SessionState>,
}

impl Session {
    /// Starts a session. `now` is what `now()` and `current_date` give. Sorts and aggregates spill
    /// to disk beyond `memory_limit` bytes.
    pub fn new(
        catalog: Arc<dyn Catalog>,
        storage: Storage,
        databases: Databases,
        runtime: &Handle,
        now: Time,
        memory_limit: usize,
    ) -> Result<Self> {
        let state = datafusion_state(now, memory_limit)?;
        let storage = Arc::new(storage);
        let times = Times::at(now);
        Ok(Self {
            storage,
            databases: Arc::new(databases),
            given: BTreeMap::new(),
            times,
            cluster: None,
            stop: Stop::default(),
            now,
            catalog,
            runtime: runtime.clone(),
            state: Arc::new(state),
        })
    }

    /// Gives it a pool of memory that no clone of it shares so far.
    pub fn set_memory_limit(&mut self, bytes: usize) -> Result<()> {
        self.state = Arc::new(datafusion_state(self.now, bytes)?);
        Ok(())
    }

    /// What opens sources and tables for this session. `usage` says how a query uses their columns,
    /// and `seen` which files an earlier run has read.
    pub fn opener<'a>(&'a self, usage: &'a Usage, seen: Option<&'a Seen<'a>>) -> Opener<'a> {
        let spark = self
            .cluster
            .as_ref()
            .map(|cluster| (cluster, self.catalog.spark_catalog()));
        Opener {
            root: self.catalog.root(),
            storage: &self.storage,
            databases: &self.databases,
            default_database: self.catalog.default_database(),
            usage,
            seen,
            spark,
        }
    }

    /// Plans a model's query on its sources as they are now.
    ///
    /// With `seen`, the files that it knows are not opened, and a source with no files left has no
    /// rows.
    pub fn plan_model(&self, model: &ProjectModel, seen: Option<&Seen<'_>>) -> Result<Query> {
        let parsed = ParsedSql::of_model(self, model)?;
        let resolved = Resolver::plan(self, parsed, seen)?;
        // Rows that are only shown are never compared with those of another day.
        resolved.check(conversion::check)?;
        let query = Query::new(self, resolved)?;
        query
            .check_storable()
            .map_err(|error| error.within(format_args!("`{}`", model.path.display())))?;
        Ok(query)
    }

    /// The [fingerprint](Query::fingerprint) of a model's query. It opens no source.
    pub fn fingerprint(&self, model: &ProjectModel) -> Result<String> {
        Resolver::fingerprint(self, &ParsedSql::of_model(self, model)?)
    }

    /// The value of a constant date or timestamp.
    fn time_of(&self, expr: &Expr, dialect: Dialect) -> Result<Option<Time>> {
        let mut local = self.clone();
        local.cluster = None;
        let query = local.plan_text(&format!("SELECT CAST({expr} AS TIMESTAMP)"), None, dialect)?;
        let (_, rows) = query.count_and_first(1)?;
        Ok(rows.first().and_then(|row| times::value(row.column(0), 0)))
    }

    /// Plans a query whose rows are only shown, so that its columns may have any names and types.
    pub fn plan_sql(&self, sql: &str) -> Result<Query> {
        self.plan_text(sql, None, Dialect::Native)
    }

    /// Plans such a query as [`Self::plan_sql`] does, but in any dialect. Errors point into `path`,
    /// if the SQL is from a file.
    pub fn plan_text(&self, sql: &str, path: Option<&Path>, dialect: Dialect) -> Result<Query> {
        let parsed = ParsedSql::new(self, sql, path, dialect, false)?;
        Query::new(self, Resolver::plan(self, parsed, None)?)
    }
}

/// DataFusion's settings, functions and resources for one run.
fn datafusion_state(now: Time, memory_limit: usize) -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_target_partitions(morsel::cores())
        .with_batch_size(morsel::CHUNK_ROWS)
        .with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.execution.time_zone = Some("UTC".into());
    // It fails a query over whether an expression may be NULL, which its two planners judge unalike.
    options.execution.skip_physical_aggregate_schema_check = true;
    options.sql_parser.collect_spans = true;
    // `rewrite::inner_order` does this.
    options.sql_parser.enable_subquery_sort_elimination = false;
    // The default sets 10 MB aside for each core's sort, which alone would break a small limit.
    let reserved = &mut options.execution.sort_spill_reservation_bytes;
    *reserved = (*reserved).min(memory_limit / morsel::cores() / 8);
    let resources = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(memory_pool::SortAwarePool::new(memory_limit)))
        .with_disk_manager_builder(
            DiskManagerBuilder::default()
                .with_temp_file_factory(Arc::new(spill::UnnamedFileFactory)),
        );
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.build_arc().or_bug()?)
        .with_default_features()
        .with_physical_optimizer_rules(crate::optimize::physical_rules())
        .build();
    state.execution_props_mut().query_execution_start_time =
        chrono::DateTime::from_timestamp_micros(now.micros());
    for function in crate::functions::all(now) {
        state.register_udf(Arc::new(function)).or_bug()?;
    }

    Ok(state)
}
