//! How the times of a query's rows follow from those of its sources' rows.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Query;
use crate::cast::Cast;
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// What a query does to the times of a column.
#[derive(Default)]
pub struct TimeShape {
    /// Whether it does more than to cast and truncate them.
    pub is_computed: bool,
    /// The units to which it truncates them, in lower case.
    pub truncations: BTreeSet<String>,
}

impl Query {
    /// What it does to the [origins](Self::origins) of this column of the result.
    pub fn time_shape(&self, column: usize) -> TimeShape {
        let mut shape = TimeShape::default();
        shape.trace(&self.resolved.plan, column);
        shape
    }

    /// Whether a row of `source` may have a say in the results of its other rows: through a window
    /// function, or as it is read twice.
    pub fn relates_rows_of(&self, source: &str) -> bool {
        reads(&self.resolved.plan, source) > 1
    }
}

impl TimeShape {
    fn trace(&mut self, plan: &LogicalPlan, index: usize) {
        let inputs = plan.inputs();
        let expr = match plan {
            LogicalPlan::TableScan(scan) => {
                return match Verbatim::of(scan).map(|query| query.written.clone()) {
                    Some(Some(written)) => self.trace(&written, index),
                    written => self.is_computed |= written.is_some(),
                };
            }
            LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
                return inputs.iter().for_each(|input| self.trace(input, index));
            }
            LogicalPlan::Projection(projection) => projection.expr.get(index).cloned(),
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.get(index).cloned(),
            _ => Some(Expr::from(plan.schema().qualified_field(index))),
        };
        self.is_computed |= expr.as_ref().is_none_or(|it| it.column_refs().is_empty());
        let _ = expr.map(|expr| expr.apply(|part| Ok(self.visit(part, &inputs))));
    }

    fn visit(&mut self, part: &Expr, inputs: &[&LogicalPlan]) -> TreeNodeRecursion {
        match part {
            Expr::Alias(_) | Expr::Literal(..) => {}
            Expr::Column(column) => {
                let place = |input: &LogicalPlan| input.schema().maybe_index_of_column(column);
                match inputs.iter().find_map(|input| Some((input, place(input)?))) {
                    Some((input, at)) => self.trace(input, at),
                    None => self.is_computed = true,
                }
            }
            Expr::ScalarFunction(call) if ["date_trunc", "_truncate"].contains(&call.name()) => {
                let unit = call.args[0].as_literal().and_then(|it| it.try_as_str()?);
                self.truncations
                    .insert(unit.unwrap_or("year").to_lowercase());
            }
            other => self.is_computed |= Cast::of(other).is_none(),
        }
        TreeNodeRecursion::Continue
    }
}

/// How often `plan` reads a source. Under a window function, once counts as twice.
fn reads(plan: &LogicalPlan, source: &str) -> usize {
    let mut count = 0;
    let _ = plan.apply_with_subqueries(|node| {
        count += match node {
            LogicalPlan::Window(window) => reads(&window.input, source).min(1),
            LogicalPlan::TableScan(scan) => match Verbatim::of(scan) {
                Some(query) => query.written.as_ref().map_or(2, |it| reads(it, source)),
                None => SourceTable::of(scan).map_or(0, |it| usize::from(it.source.name == source)),
            },
            _ => 0,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
