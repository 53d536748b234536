//! Runs a query of projections and filters on one source, without DataFusion's executor.
//!
//! The expressions are compiled once, so reading the query needs no planning. Each chunk of rows
//! goes from the file to the caller on one thread, while it is in the cache, and its file is known.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr, expressions};
use everwas_core::rows;
use everwas_source::morsel::Morsels;
use everwas_source::{Condition, Digester, LINE, Line, Lines, Scan, Wanted, morsel};

use crate::cast::filter_order;
use crate::planner::{Places, has_subquery};
use crate::simplify::Simplifier;
use crate::source_table::{SourceTable, condition};
use crate::{errors, planner};

/// A compiled query in which each row of the result comes from one row of the source.
pub(crate) struct RowByRow {
    pub table: Arc<SourceTable>,
    /// The filters and projections, from the scan up.
    stages: Vec<RowStage>,
    /// What the filters ask of the source's own columns.
    condition: Condition,
    /// Whether a row of the source gives the same result in every run.
    pub is_repeatable: bool,
}

#[derive(Clone)]
enum RowStage {
    Filter(CompiledExpr),
    Project(Vec<CompiledExpr>, SchemaRef),
}

/// An expression that is ready to run.
#[derive(Clone, Debug)]
pub(crate) struct CompiledExpr {
    expr: Arc<dyn PhysicalExpr>,
    /// The indexes of the columns that it reads.
    reads: Vec<usize>,
    /// Whether the same values of those give the same result in every run.
    is_repeatable: bool,
}

impl CompiledExpr {
    /// Simplifies and compiles `expr`. `finish` rewrites it in between, where the simplifier cannot
    /// undo it.
    pub(crate) fn new(
        state: &SessionState,
        expr: &Expr,
        schema: &DFSchemaRef,
        finish: fn(Expr) -> Expr,
    ) -> Result<Self> {
        let is_repeatable = planner::is_repeatable(expr);
        let mut expr = expr.clone().unalias();
        if !matches!(expr, Expr::Column(_)) {
            // Not only for speed: `coalesce` and others exist only to be rewritten by this.
            expr = finish(Simplifier::new(state, schema).simplify(expr)?);
        }
        let reads = expr
            .column_refs()
            .into_iter()
            .map(|column| schema.index_of_column(column))
            .collect::<Result<_>>()?;
        let expr = create_physical_expr(
            &expr,
            schema,
            state.execution_props(),
            &PhysicalPlanningContext::default(),
        )?;
        Ok(Self {
            expr,
            reads,
            is_repeatable,
        })
    }

    fn column(name: &str, at: usize) -> Self {
        Self {
            expr: Arc::new(expressions::Column::new(name, at)),
            reads: vec![at],
            is_repeatable: true,
        }
    }

    pub(crate) fn evaluate(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        self.expr.evaluate(chunk)?.into_array(chunk.num_rows())
    }
}

impl RowByRow {
    /// Compiles an analyzed plan, unless it does more than this can run.
    pub(crate) fn new(state: &SessionState, plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut nodes = Vec::new();
        let mut node = plan;
        let table = loop {
            match node {
                LogicalPlan::TableScan(scan) => break SourceTable::of(scan),
                LogicalPlan::Projection(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::SubqueryAlias(_) => nodes.push(node),
                _ => break None,
            }
            node = node.inputs()[0];
        };
        let exprs: Vec<_> = nodes.iter().flat_map(|node| node.expressions()).collect();
        let Some(table) = table else {
            return Ok(None);
        };
        if exprs.iter().any(has_subquery) {
            return Ok(None);
        }
        let mut stages = Vec::new();
        let mut conditions = Vec::new();
        // For each column so far, the source's column that it still is.
        let mut origins: Vec<_> = table.columns.iter().cloned().map(Some).collect();
        for node in nodes.into_iter().rev() {
            let schema = node.inputs()[0].schema();
            let places = Places::new(schema);
            let origin = |column: &Column| origins[places.of(column)?].clone();
            match node {
                LogicalPlan::Filter(filter) => {
                    let simplified =
                        Simplifier::new(state, schema).simplify(filter.predicate.clone())?;
                    conditions.push(condition::of(&simplified, &origin));
                    stages.push(RowStage::Filter(CompiledExpr::new(
                        state,
                        &filter.predicate,
                        schema,
                        filter_order::condition,
                    )?));
                }
                LogicalPlan::Projection(projection) => {
                    let columns = projection.expr.iter().map(|expr| {
                        match expr.try_as_col().and_then(|it| places.of(it)) {
                            Some(at) => Ok(CompiledExpr::column(schema.field(at).name(), at)),
                            None => CompiledExpr::new(state, expr, schema, |expr| expr),
                        }
                    });
                    stages.push(RowStage::Project(
                        columns.collect::<Result<_>>()?,
                        Arc::clone(node.schema().inner()),
                    ));
                    origins = projection
                        .expr
                        .iter()
                        .map(|expr| origin(expr.clone().unalias().try_as_col()?))
                        .collect();
                }
                _ => {}
            }
        }
        let is_repeatable = exprs.iter().all(planner::is_repeatable);
        Ok(Some(Self {
            table,
            stages,
            condition: Condition::All(conditions),
            is_repeatable,
        }))
    }

    /// For each column of the result, whether it follows from the row's own cells alone, and not from
    /// its file's path, the clock or chance. `None` if those have a say in which rows there are.
    pub(crate) fn columns_of_cells(&self) -> Option<Vec<bool>> {
        let columns = self.table.columns.iter();
        let is_cell = columns.map(|it| !self.table.source.is_path_column(&it.name));
        let mut are_own: Vec<_> = is_cell.collect();
        for stage in &self.stages {
            let is_own = |expr: &CompiledExpr| {
                expr.is_repeatable && expr.reads.iter().all(|at| are_own[*at])
            };
            match stage {
                RowStage::Filter(condition) => is_own(condition).then_some(())?,
                RowStage::Project(exprs, _) => are_own = exprs.iter().map(is_own).collect(),
            }
        }
        Some(are_own)
    }

    /// For each column of the result, the source's column that it is, if it is one unchanged and every
    /// row is kept.
    pub(crate) fn passed_on(&self) -> Vec<Option<&Wanted>> {
        let mut origins: Vec<_> = self.table.columns.iter().map(Some).collect();
        for stage in &self.stages {
            let origin =
                |it: &CompiledExpr| origins[it.expr.downcast_ref::<expressions::Column>()?.index()];
            match stage {
                RowStage::Filter(_) => origins.fill(None),
                RowStage::Project(exprs, _) => origins = exprs.iter().map(origin).collect(),
            }
        }
        origins
    }

    /// The work of reading these columns of the result from these files. Each chunk comes with the
    /// index of its file. With `lines`, it has [`LINE`] as its last column.
    ///
    /// A column that nothing needs keeps its place in every chunk, so that the compiled expressions
    /// still fit, but it is of the null type and so costs nothing.
    pub(crate) fn morsels(
        &self,
        files: Vec<usize>,
        columns: &[usize],
        digester: Option<Arc<Digester>>,
        lines: Option<Lines>,
    ) -> Morsels<(usize, RecordBatch)> {
        // Work back from the result to the scan, to find the columns that each stage needs.
        let mut needed = columns.to_vec();
        needed.sort_unstable();
        let mut stages = self.stages.clone();
        for stage in stages.iter_mut().rev() {
            match stage {
                RowStage::Filter(condition) => needed.extend(&condition.reads),
                RowStage::Project(exprs, schema) => {
                    *schema = blank_out(schema, &needed);
                    needed = needed
                        .iter()
                        .flat_map(|index| &exprs[*index].reads)
                        .copied()
                        .collect();
                }
            }
            needed.sort_unstable();
            needed.dedup();
        }
        let wanted = self
            .table
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| needed.binary_search(&index).is_ok().then_some(column));
        let schema = blank_out(&self.table.schema, &needed);
        let mut columns = columns.to_vec();
        if lines.is_some() {
            columns.push(self.pass_lines_on(&mut stages));
        }
        let scan = Scan::new(
            Arc::clone(&self.table.source),
            schema,
            wanted,
            self.condition.clone(),
            digester,
            lines,
        );
        morsel::map(scan.morsels(files), move |(file, chunk)| {
            let chunk = stages
                .iter()
                .try_fold(chunk, |chunk, stage| stage.apply(&chunk));
            Ok((
                file,
                chunk
                    .and_then(|chunk| Ok(chunk.project(&columns)?))
                    .map_err(errors::running)?,
            ))
        })
    }

    /// Has the `stages` keep [`LINE`] after their own columns, and returns its place after the last.
    fn pass_lines_on(&self, stages: &mut [RowStage]) -> usize {
        let mut at = self.table.columns.len();
        for stage in stages {
            if let RowStage::Project(exprs, schema) = stage {
                exprs.push(CompiledExpr::column(LINE, at));
                *schema = rows::extended(schema, LINE, Line::TYPE);
                at = exprs.len() - 1;
            }
        }
        at
    }
}

impl RowStage {
    fn apply(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::Filter(condition) => {
                let keeps =
                    everwas_core::types::convert(&condition.evaluate(chunk)?, &DataType::Boolean)?;
                Ok(filter_record_batch(chunk, as_boolean_array(&keeps)?)?)
            }
            Self::Project(exprs, schema) => {
                let columns = exprs.iter().zip(schema.fields()).map(|(expr, field)| {
                    match field.data_type() {
                        DataType::Null => {
                            Ok(Arc::new(NullArray::new(chunk.num_rows())) as ArrayRef)
                        }
                        // Simplifying can leave a NULL without its type, or rename the parts of a
                        // nested one.
                        data_type => Ok(everwas_core::types::convert(
                            &expr.evaluate(chunk)?,
                            data_type,
                        )?),
                    }
                });
                let options = RecordBatchOptions::new().with_row_count(Some(chunk.num_rows()));
                Ok(RecordBatch::try_new_with_options(
                    Arc::clone(schema),
                    columns.collect::<Result<_>>()?,
                    &options,
                )?)
            }
        }
    }
}

/// The schema with the null type for each column that is not `needed`, which is sorted.
fn blank_out(schema: &Schema, needed: &[usize]) -> SchemaRef {
    let fields = schema.fields().iter().enumerate().map(|(index, field)| {
        Field::new(
            field.name(),
            if needed.binary_search(&index).is_ok() {
                field.data_type().clone()
            } else {
                DataType::Null
            },
            true,
        )
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
