//! The plans that look at the driving source's rows as they were delivered.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan,
    LogicalPlanBuilder, Projection, Union, Volatility, create_udf, lit, try_cast,
};
use everwas_core::rows::times;
use everwas_core::types::{stored_type, timestamp};
use everwas_rules::names;
use everwas_source::{FILE_NAME, FILE_TIME, Source, Wanted};

use super::Driver;
use super::lineage::Origin;
use crate::cast::Cast;
use crate::errors::carry;
use crate::source_table::SourceTable;

/// The column of a source's rows that has each one's time, or NULL if it has none.
pub const ROW_TIME: &str = "_everwas_row_time";
/// The column of a source's rows that has each one's `_file_time`.
pub const ROW_FILE_TIME: &str = "_everwas_file_time";
/// The column that has the mark of the source's row that a row of the result comes from.
pub const MARK: &str = "_everwas_source_mark";

/// Gives each of some rows of a driving source a `BIGINT`, or NULL. It also gets the place of that
/// source.
pub type Marker =
    Arc<dyn Fn(usize, &RecordBatch) -> everwas_core::error::Result<ArrayRef> + Send + Sync>;

/// The expression of an origin's time, without the name of its source.
pub(super) fn time_text(origin: &Origin) -> String {
    origin
        .trail
        .expr
        .to_string()
        .replace(&format!("{}.", origin.scan.table_name), "")
}

/// A scan that also has some columns as they were delivered.
struct RowScan {
    plan: LogicalPlan,
    /// [`ROW_TIME`], [`ROW_FILE_TIME`], and those columns, each with its name.
    columns: Vec<(Expr, String)>,
}

impl RowScan {
    /// `source` stands in for the origin's own.
    fn new(origin: &Origin, source: &Arc<Source>, wanted: &[String]) -> Result<Self> {
        let is_wanted = |name: &str| wanted.iter().any(|wanted| names::same(wanted, name));
        let has_hidden = |name: &str| {
            source
                .hidden_columns()
                .iter()
                .any(|column| column.name == name)
        };
        let hidden = |name: &str, data_type| Wanted {
            name: name.into(),
            data_type,
            is_cast: false,
        };
        let mut delivered = source.content_columns(is_wanted);
        if is_wanted(FILE_NAME) && has_hidden(FILE_NAME) {
            delivered.push(hidden(FILE_NAME, DataType::Utf8View));
        }
        let mut names: Vec<_> = delivered.iter().map(|column| column.name.clone()).collect();
        let mut extra = delivered;
        if has_hidden(FILE_TIME) {
            extra.push(hidden(FILE_TIME, timestamp()));
        }
        let own = origin.table.columns.len();
        let table = SourceTable {
            source: Arc::clone(source),
            ..origin.table.with_columns(extra)
        };
        let plan = LogicalPlanBuilder::scan(
            origin.scan.table_name.clone(),
            provider_as_source(Arc::new(table)),
            None,
        )?
        .build()?;

        let mut values: Vec<_> = plan.schema().iter().skip(own).map(Expr::from).collect();
        let file_time = values.drain(names.len()..).next();
        let no_time = || lit(ScalarValue::TimestampMicrosecond(None, Some("UTC".into())));
        values.splice(
            0..0,
            [time(origin, &plan)?, file_time.unwrap_or_else(no_time)],
        );
        names.splice(0..0, [ROW_TIME.to_owned(), ROW_FILE_TIME.to_owned()]);
        Ok(Self {
            plan,
            columns: values.into_iter().zip(names).collect(),
        })
    }

    fn project(self) -> Result<LogicalPlan> {
        let columns = self
            .columns
            .into_iter()
            .map(|(value, name)| value.alias(name));
        LogicalPlanBuilder::from(self.plan)
            .project(columns)?
            .build()
    }
}

/// A row's time. The query may leave out rows whose time cannot be read, so no cast fails here.
fn time(origin: &Origin, scan: &LogicalPlan) -> Result<Expr> {
    let tried = origin
        .trail
        .expr
        .clone()
        .transform_up(|expr| Ok(Transformed::yes(Cast::tried(expr))))?
        .data;
    let data_type = stored_type(&tried.get_type(scan.schema())?);
    Ok(match data_type.as_ref().and_then(times::grain) {
        Some(_) => tried,
        None => try_cast(tried, timestamp()),
    })
}

impl Driver {
    /// The plan of all the rows of one source: [`ROW_TIME`], [`ROW_FILE_TIME`], and those of the
    /// `wanted` columns that it has.
    pub(crate) fn source_rows(&self, source: usize, wanted: &[String]) -> Result<LogicalPlan> {
        let source = &self.sources[source];
        RowScan::new(&self.origins[source.origin], &source.source, wanted)?.project()
    }

    /// The plan of one row for each file of a source, with the time that its path would give its
    /// rows. The query's conditions on the path apply.
    pub(crate) fn file_times(&self, source: usize) -> Result<LogicalPlan> {
        let source = &self.sources[source];
        let origin = &self.origins[source.origin];
        let mut scan = RowScan::new(origin, &Arc::new(source.source.with_blank_rows()), &[])?;
        for filter in &origin.trail.filters {
            if filter
                .column_refs()
                .iter()
                .all(|column| source.source.is_path_column(&column.name))
            {
                scan.plan = LogicalPlanBuilder::from(scan.plan)
                    .filter(filter.clone())?
                    .build()?;
            }
        }
        scan.project()
    }

    /// `plan` with a last column [`MARK`]. `marker` sees the rows as [`Self::source_rows`] gives
    /// them. A row that stands for many gets the greatest of their marks.
    pub(crate) fn marked(
        &self,
        plan: &LogicalPlan,
        wanted: &[String],
        marker: &Marker,
    ) -> Result<LogicalPlan> {
        let origins: Vec<_> = self.origins.iter().collect();
        let mark_scan = |origin: &Origin| {
            let source = &origin.table.source;
            let place = self
                .sources
                .iter()
                .position(|own| Arc::ptr_eq(&own.source, source));
            let scan = RowScan::new(origin, source, wanted)?;
            let mark = call(&scan, place.unwrap_or(0), Arc::clone(marker))?;
            Ok((scan.plan, mark))
        };
        carry_mark(plan, &origins, 0, &mark_scan)
    }
}

/// The expression that calls `marker` on the rows of `scan`.
fn call(scan: &RowScan, source: usize, marker: Marker) -> Result<Expr> {
    let mut fields = Vec::new();
    let mut arguments = Vec::new();
    for (value, name) in &scan.columns {
        let given = value.get_type(scan.plan.schema())?;
        let data_type = stored_type(&given).unwrap_or(given);
        arguments.push(value.clone().cast_to(&data_type, scan.plan.schema())?);
        fields.push(Field::new(name, data_type, true));
    }
    let types = fields
        .iter()
        .map(|field| field.data_type().clone())
        .collect();
    let schema = Arc::new(Schema::new(fields));
    let body = move |arguments: &[ColumnarValue]| {
        let rows = RecordBatch::try_new(
            Arc::clone(&schema),
            ColumnarValue::values_to_arrays(arguments)?,
        )?;
        marker(source, &rows)
            .map(ColumnarValue::Array)
            .map_err(carry)
    };
    Ok(create_udf(
        MARK,
        types,
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(body),
    )
    .call(arguments))
}

/// Rewrites a node that lies `depth` steps along the paths of `origins`, so that it has its own
/// columns and then [`MARK`].
fn carry_mark(
    plan: &LogicalPlan,
    origins: &[&Origin],
    depth: usize,
    mark_scan: &dyn Fn(&Origin) -> Result<(LogicalPlan, Expr)>,
) -> Result<LogicalPlan> {
    let mut inputs = Vec::new();
    for (place, input) in plan.inputs().into_iter().enumerate() {
        let below: Vec<_> = origins
            .iter()
            .copied()
            .filter(|origin| origin.trail.path[depth] == place)
            .collect();
        inputs.push(Arc::new(if below.is_empty() {
            input.clone()
        } else {
            carry_mark(input, &below, depth + 1, mark_scan)?
        }));
    }
    let mut mark = Expr::Column(Column::new_unqualified(MARK));
    let own_columns = || plan.schema().iter().map(Expr::from).collect::<Vec<_>>();
    let with = |exprs: &[Expr], mark: Expr| [exprs, &[mark]].concat();
    let greatest = max(mark.clone()).alias(MARK);
    let node = match plan {
        LogicalPlan::TableScan(_) => {
            let scan;
            (scan, mark) = mark_scan(origins[0])?;
            scan
        }
        LogicalPlan::Projection(projection) => {
            return Projection::try_new(with(&projection.expr, mark), inputs.remove(0))
                .map(LogicalPlan::Projection);
        }
        LogicalPlan::Union(_) => LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?),
        LogicalPlan::Aggregate(aggregate) => LogicalPlan::Aggregate(Aggregate::try_new(
            inputs.remove(0),
            aggregate.group_expr.clone(),
            with(&aggregate.aggr_expr, greatest),
        )?),
        LogicalPlan::Distinct(Distinct::All(_)) => LogicalPlan::Aggregate(Aggregate::try_new(
            inputs.remove(0),
            own_columns(),
            vec![greatest],
        )?),
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            LogicalPlan::Distinct(Distinct::On(DistinctOn::try_new(
                distinct.on_expr.clone(),
                with(&distinct.select_expr, mark.clone()),
                distinct.sort_expr.clone(),
                inputs.remove(0),
            )?))
        }
        _ => {
            let mut inputs = inputs.into_iter().map(Arc::unwrap_or_clone);
            let replaced = plan
                .clone()
                .map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?;
            replaced.data.recompute_schema()?
        }
    };
    Projection::try_new(with(&own_columns(), mark.alias(MARK)), Arc::new(node))
        .map(LogicalPlan::Projection)
}
