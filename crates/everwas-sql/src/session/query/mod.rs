//! A planned query. [`read`] runs it, [`on_spark`] writes it out for the Spark back end, [`driven`]
//! tells of its driving source, [`influence`] of the columns that it reads, [`times`] of what it
//! does to their times, and [`timeline`] of its rows for all times.

mod driven;
mod influence;
mod on_spark;
mod read;
mod timeline;
mod times;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::stop::Stop;
use everwas_core::types::{sql_name, stored_type};
use everwas_core::warning::Warning;
use everwas_spark::Cluster;
use tokio::runtime::Handle;

pub use self::timeline::TimelineInputs;
pub use self::times::TimeShape;
use super::Session;
use super::resolve::ResolvedPlan;
use crate::cast::pushdown::cells_under;
use crate::driver::Driver;
use crate::exec::row_by_row::RowByRow;
use crate::to_spark::Verbatim;
use crate::{errors, rewrite};

/// A query on its sources as they were when it was planned. It can be read any number of times.
pub struct Query {
    state: Arc<SessionState>,
    runtime: Handle,
    cluster: Option<Arc<Cluster>>,
    stop: Stop,
    resolved: ResolvedPlan,
    prepared: PreparedPlan,
    driver: Option<Arc<Driver>>,
    lookups: Option<String>,
    varying_columns: Vec<usize>,
}

/// The plan with its casts and types worked out.
struct PreparedPlan {
    plan: LogicalPlan,
    /// The compiled form of the plan, if it works row by row.
    row_by_row: Option<RowByRow>,
    schema: SchemaRef,
}

impl PreparedPlan {
    fn new(state: &SessionState, resolved: &ResolvedPlan) -> Result<Self> {
        Self::rewritten(state, resolved, Ok)
    }

    /// Prepares the plan, and then has it changed by `rewrite`.
    fn rewritten(
        state: &SessionState,
        resolved: &ResolvedPlan,
        rewrite: impl FnOnce(LogicalPlan) -> Result<LogicalPlan, DataFusionError>,
    ) -> Result<Self> {
        let compile = || -> Result<_, DataFusionError> {
            let has_cells = resolved.sources.iter().any(|source| source.has_cells);
            let plan = rewrite(rewrite::prepare_plan(
                state,
                resolved.plan.clone(),
                has_cells,
            )?)?;
            // A query that goes to Spark verbatim is judged by its plan for this machine, if it has
            // one.
            let verbatim = match &plan {
                LogicalPlan::TableScan(scan) => Verbatim::of(scan),
                _ => None,
            };
            let embedded = verbatim.as_ref().and_then(|query| query.embedded.as_ref());
            let row_by_row = RowByRow::new(state, embedded.unwrap_or(&plan))?;
            Ok((row_by_row, plan))
        };
        let (row_by_row, plan) = compile().map_err(|error| {
            let error = errors::planning(error, resolved.path.as_deref(), &resolved.spellings);
            super::resolve::with_misfit(error, &resolved.sources)
        })?;
        let fields = plan.schema().fields().iter().map(|field| {
            let data_type =
                stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            Field::new(resolved.spellings.column(field.name()), data_type, true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self {
            plan,
            row_by_row,
            schema,
        })
    }
}

impl Query {
    pub(crate) fn new(session: &Session, resolved: ResolvedPlan) -> Result<Self> {
        let prepared = PreparedPlan::new(&session.state, &resolved)?;
        let lookups = (resolved.sources.len() < 2).then(String::new);
        let runtime = session.runtime.clone();
        let cluster = session.cluster.clone();
        Ok(Self {
            state: Arc::clone(&session.state),
            runtime,
            cluster,
            stop: session.stop.clone(),
            resolved,
            prepared,
            driver: None,
            lookups,
            varying_columns: Vec::new(),
        })
    }

    /// Fails unless a Delta table can hold the result's columns.
    pub(crate) fn check_storable(&self) -> Result<()> {
        let mut taken = HashSet::new();
        for field in self.prepared.schema.fields() {
            if !taken.insert(field.name().to_lowercase()) {
                return Err(errors::repeated_column(field.name()));
            }
            if stored_type(field.data_type()).is_none() {
                let name = field.name();
                let data_type = sql_name(field.data_type());
                return Err(Error::project(format!(
                    "`{name}` is of type {data_type}, which a Delta table cannot hold"
                ))
                .with_hint("cast it to STRING or to a number"));
            }
        }
        if taken.is_empty() {
            return Err(Error::input("the query has no columns")
                .with_hint("check that its source is not empty"));
        }
        Ok(())
    }

    /// The result's columns, all nullable and in their stored types, named as the query or the
    /// source spells them.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.prepared.schema)
    }

    /// Makes each of `columns` that comes straight from a text file give its cells as they were
    /// written.
    pub fn keep_as_text(&mut self, columns: &[usize]) -> Result<()> {
        let plan = &self.resolved.plan;
        let is_inferred = |index: usize| {
            columns.contains(&index)
                && self.prepared.schema.field(index).data_type() != &DataType::Utf8View
                && cells_under(plan, index).is_some()
        };
        if !(0..plan.schema().fields().len()).any(is_inferred) {
            return Ok(());
        }
        let exprs = plan
            .schema()
            .iter()
            .enumerate()
            .map(|(index, (table, field))| {
                let column = Expr::from((table, field));
                if is_inferred(index) {
                    cast(column, DataType::Utf8View).alias_qualified(table.cloned(), field.name())
                } else {
                    column
                }
            });
        self.resolved.plan = LogicalPlan::Projection(
            Projection::try_new(exprs.collect(), Arc::new(plan.clone())).or_bug()?,
        );
        self.prepared = PreparedPlan::new(&self.state, &self.resolved)?;
        Ok(())
    }

    /// A hash of the SQL and of the views under it, blind to comments, layout and the case of
    /// keywords.
    pub fn fingerprint(&self) -> String {
        self.resolved.fingerprint.clone()
    }

    /// The sources and the stored models that it reads, through views too.
    pub fn source_names(&self) -> Vec<String> {
        self.resolved
            .sources
            .iter()
            .map(|source| source.name.clone())
            .collect()
    }

    /// The columns of each source, for a later [`Seen`](crate::Seen). `docs/sources.md` describes
    /// the format.
    pub fn source_columns(&self) -> serde_json::Value {
        self.resolved
            .sources
            .iter()
            .map(|source| (source.name.clone(), source.columns_json()))
            .collect()
    }

    /// About how many rows its largest source has. Filters and joins are not taken into account.
    pub fn estimated_rows(&self) -> Option<u64> {
        self.resolved
            .sources
            .iter()
            .filter_map(|source| source.estimated_rows())
            .max()
    }

    /// Warnings about what the sources skipped or left NULL.
    pub fn warnings(&self) -> Vec<Warning> {
        let sources = self.resolved.sources.iter();
        let warnings = sources.flat_map(|source| source.warnings());
        warnings.chain(self.undated_files()).collect()
    }
}
