//! Which columns of which sources a query's result comes from.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use everwas_core::warning::Warning;
use everwas_source::{FILE_TIME, MisfitColumn, Source};

use super::Query;
use crate::cast::Cast;
use crate::cast::pushdown::{cells_under, origin};
use crate::planner::Places;
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// Columns of sources, each as the source's name and its own.
pub(crate) type SourceColumns = BTreeSet<(String, String)>;

impl Query {
    /// The sources and the stored models that it reads.
    pub fn sources(&self) -> &[Arc<Source>] {
        &self.resolved.sources
    }

    /// Those of the sources' `columns` that have a cell which does not fit its remembered type.
    pub fn misfits_among(&self, columns: &SourceColumns) -> Vec<(&Source, &MisfitColumn)> {
        let mut found = Vec::new();
        for source in self.sources() {
            for misfit in &source.misfits {
                let name = source.current_name(&misfit.column).to_owned();
                if columns.contains(&(source.name.clone(), name)) {
                    found.push((&**source, misfit));
                }
            }
        }
        found
    }

    /// The sources' columns whose values go into these `columns` of the result.
    pub fn origins(&self, columns: impl IntoIterator<Item = usize>) -> SourceColumns {
        self.trace(columns.into_iter().collect(), false)
    }

    /// The [origins](Self::origins) of these `columns`, and the sources' columns that decide which
    /// rows there are, as those of a filter or a join do.
    pub fn influences(&self, columns: impl IntoIterator<Item = usize>) -> SourceColumns {
        self.trace(columns.into_iter().collect(), true)
    }

    /// The [influences](Self::influences) on the result whose inferred types matter: those that no
    /// cast parses. Of the `text_columns` of the result, any that are a file's cells do not count.
    pub fn uncast_influences(&self, text_columns: &[usize]) -> SourceColumns {
        let plan = &self.resolved.plan;
        let is_cells = |at: &usize| text_columns.contains(at) && cells_under(plan, *at).is_some();
        let mut tracer = Tracer {
            with_conditions: true,
            stops_at_casts: true,
            found: SourceColumns::new(),
        };
        let columns = 0..plan.schema().fields().len();
        tracer.plan(plan, columns.filter(|at| !is_cells(at)).collect());
        tracer.found
    }

    /// Whether the query itself casts this column of the result.
    pub fn is_cast(&self, column: usize) -> bool {
        is_cast(&self.resolved.plan, column)
    }

    /// Whether this column of the result is the `_commit_timestamp` of a change feed, unchanged.
    pub fn is_commit_time(&self, mut column: usize) -> bool {
        let mut plan = &self.resolved.plan;
        while let Some((input, index)) = origin(plan, column) {
            (plan, column) = (plan.inputs()[input], index);
        }
        let LogicalPlan::TableScan(scan) = plan else {
            return false;
        };
        SourceTable::of(scan).is_some_and(|it| it.source.is_commit_time(&it.columns[column].name))
    }

    /// A warning for each source whose `_file_time` the query reads, and finds NULL.
    pub(super) fn undated_files(&self) -> Vec<Warning> {
        let read = self.influences(0..self.schema().fields().len());
        let is_read =
            |source: &&Arc<Source>| read.contains(&(source.name.clone(), FILE_TIME.to_owned()));
        self.sources()
            .iter()
            .filter(is_read)
            .filter_map(|source| source.undated.clone())
            .collect()
    }

    fn trace(&self, columns: BTreeSet<usize>, with_conditions: bool) -> SourceColumns {
        let mut tracer = Tracer {
            with_conditions,
            stops_at_casts: false,
            found: SourceColumns::new(),
        };
        tracer.plan(&self.resolved.plan, columns);
        tracer.found
    }
}

/// Whether the column at `index` of `plan` is the result of a cast that the query spells out.
fn is_cast(plan: &LogicalPlan, index: usize) -> bool {
    let inputs = plan.inputs();
    let expr = match plan {
        LogicalPlan::TableScan(scan) => {
            let written = Verbatim::of(scan).and_then(|query| query.written.clone());
            return written.is_some_and(|plan| is_cast(&plan, index));
        }
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
            return inputs.iter().any(|input| is_cast(input, index));
        }
        LogicalPlan::Projection(projection) => projection.expr[index].clone().unalias_nested().data,
        _ => Expr::from(plan.schema().qualified_field(index)),
    };
    let below = |column: &Column| {
        let is_cast_in = |input: &&LogicalPlan| {
            let index = input.schema().maybe_index_of_column(column);
            index.is_some_and(|index| is_cast(input, index))
        };
        inputs.iter().any(is_cast_in)
    };
    written_cast(&expr).is_some() || Cast::under_implied(&expr).try_as_col().is_some_and(below)
}

/// The operand, if `expr` is a cast that the query spells out.
fn written_cast(expr: &Expr) -> Option<&Expr> {
    let (operand, cast) = Cast::of(expr)?;
    (!cast.is_implied()).then_some(operand)
}

/// Follows columns down a plan.
struct Tracer {
    with_conditions: bool,
    /// Whether a cast of a file's cells ends the trail.
    stops_at_casts: bool,
    found: SourceColumns,
}

impl Tracer {
    /// Follows the columns of `plan` at the `needed` positions.
    fn plan(&mut self, plan: &LogicalPlan, needed: BTreeSet<usize>) {
        let inputs = plan.inputs();
        let mut below = vec![BTreeSet::new(); inputs.len()];
        let mut exprs = Vec::new();
        match plan {
            LogicalPlan::TableScan(scan) => return self.scan(scan, needed),
            LogicalPlan::Union(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::RecursiveQuery(_) => below.fill(needed),
            LogicalPlan::Projection(projection) => {
                exprs.extend(
                    needed
                        .iter()
                        .filter_map(|at| projection.expr.get(*at))
                        .cloned(),
                );
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                exprs.extend(
                    needed
                        .iter()
                        .filter_map(|at| distinct.select_expr.get(*at))
                        .cloned(),
                );
            }
            _ => {
                // A column that the node does not pass on is one of its expressions.
                let own = plan.expressions();
                for at in needed {
                    let column = Column::from(plan.schema().qualified_field(at));
                    if mark(&column, &inputs, &mut below) {
                        continue;
                    }
                    match own
                        .iter()
                        .find(|expr| expr.schema_name().to_string() == column.name)
                    {
                        Some(expr) => exprs.push(expr.clone()),
                        None => exprs.extend(own.iter().cloned()),
                    }
                }
            }
        }
        if self.with_conditions {
            match plan {
                LogicalPlan::Filter(_) | LogicalPlan::Join(_) => exprs.extend(plan.expressions()),
                LogicalPlan::Aggregate(aggregate) => exprs.extend(aggregate.group_expr.clone()),
                LogicalPlan::Distinct(Distinct::On(distinct)) => {
                    exprs.extend(distinct.on_expr.clone());
                }
                _ => {}
            }
        }
        let places = matches!(inputs[..], [_]).then(|| Places::new(inputs[0].schema()));
        for expr in &exprs {
            match expr
                .try_as_col()
                .and_then(|column| places.as_ref()?.of(column))
            {
                Some(at) => below[0].extend([at]),
                None => self.expr(expr, &inputs, &mut below),
            }
        }
        for (input, needed) in inputs.into_iter().zip(below) {
            self.plan(input, needed);
        }
    }

    /// Marks the columns of the `inputs` that `expr` reads, and follows its subqueries.
    fn expr(&mut self, expr: &Expr, inputs: &[&LogicalPlan], below: &mut [BTreeSet<usize>]) {
        let holds_cells = |column: &Column| {
            let is_in = |input: &&LogicalPlan| {
                let index = input.schema().maybe_index_of_column(column);
                index.is_some_and(|index| cells_under(input, index).is_some())
            };
            inputs.iter().any(is_in)
        };
        let _ = expr.apply(|expr| {
            if self.stops_at_casts
                && written_cast(expr)
                    .and_then(Expr::try_as_col)
                    .is_some_and(holds_cells)
            {
                return Ok(TreeNodeRecursion::Jump);
            }
            match expr {
                Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                    mark(column, inputs, below);
                }
                Expr::ScalarSubquery(subquery)
                | Expr::InSubquery(InSubquery { subquery, .. })
                | Expr::SetComparison(SetComparison { subquery, .. })
                | Expr::Exists(Exists { subquery, .. }) => {
                    let gives_value = !matches!(expr, Expr::Exists(_));
                    self.plan(
                        &subquery.subquery,
                        gives_value.then_some(0).into_iter().collect(),
                    );
                    if self.with_conditions {
                        for outer in &subquery.outer_ref_columns {
                            self.expr(outer, inputs, below);
                        }
                    }
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }

    fn scan(&mut self, scan: &TableScan, needed: BTreeSet<usize>) {
        if let Some(table) = SourceTable::of(scan) {
            for at in needed {
                let at = scan
                    .projection
                    .as_ref()
                    .map_or(at, |projection| projection[at]);
                let wanted = &table.columns[at];
                if !(self.stops_at_casts && wanted.is_cast) {
                    let name = table.source.current_name(&wanted.name);
                    self.found
                        .insert((table.source.name.clone(), name.to_owned()));
                }
            }
        } else if let Some(verbatim) = Verbatim::of(scan) {
            match &verbatim.embedded {
                Some(plan) => self.plan(plan, needed),
                // Only Spark can plan it, so any column may have a say, and none is a sure origin.
                None if !self.with_conditions => {}
                None => {
                    for table in verbatim.tables.values() {
                        self.plan(table, (0..table.schema().fields().len()).collect());
                    }
                }
            }
        }
    }
}

/// Marks `column` as needed of the input that has it. Returns whether one has.
fn mark(column: &Column, inputs: &[&LogicalPlan], below: &mut [BTreeSet<usize>]) -> bool {
    for (input, needed) in inputs.iter().zip(below) {
        if let Some(at) = input.schema().maybe_index_of_column(column) {
            needed.insert(at);
            return true;
        }
    }
    false
}
