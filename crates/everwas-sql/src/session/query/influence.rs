//! Which columns of which sources a query's result comes from.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use everwas_core::warning::Warning;
use everwas_source::{FILE_TIME, Source};

use super::Query;
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// Columns of sources, each as the source's name and its own.
pub(crate) type SourceColumns = BTreeSet<(String, String)>;

impl Query {
    /// The sources and the stored models that it reads.
    pub fn sources(&self) -> &[Arc<Source>] {
        &self.resolved.sources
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
            found: SourceColumns::new(),
        };
        tracer.plan(&self.resolved.plan, columns);
        tracer.found
    }
}

/// Follows columns down a plan.
struct Tracer {
    with_conditions: bool,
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
        for expr in &exprs {
            self.expr(expr, &inputs, &mut below);
        }
        for (input, needed) in inputs.into_iter().zip(below) {
            self.plan(input, needed);
        }
    }

    /// Marks the columns of the `inputs` that `expr` reads, and follows its subqueries.
    fn expr(&mut self, expr: &Expr, inputs: &[&LogicalPlan], below: &mut [BTreeSet<usize>]) {
        let _ = expr.apply(|expr| {
            match expr {
                Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                    mark(column, inputs, below);
                }
                Expr::ScalarSubquery(subquery)
                | Expr::InSubquery(InSubquery { subquery, .. })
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
                self.found
                    .insert((table.source.name.clone(), table.columns[at].name.clone()));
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
