//! The `ORDER BY` of a subquery or a CTE. It passes to an aggregate above it that depends on order and
//! has none of its own, such as `string_agg`. Otherwise it matters only under a `LIMIT`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SortExpr};

const ORDERED: [&str; 5] = [
    "array_agg",
    "first_value",
    "last_value",
    "nth_value",
    "string_agg",
];

pub(crate) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut named = 0;
    let plan = plan.transform_up_with_subqueries(|node| inherit(node, &mut named))?;
    drop_sorts(plan.data, false, false)
}

fn lacks_order(call: &mut Expr) -> Option<&mut AggregateFunction> {
    match call {
        Expr::Alias(alias) => lacks_order(&mut alias.expr),
        Expr::AggregateFunction(call) => {
            let is_open = call.params.order_by.is_empty() && !call.params.distinct;
            (is_open && ORDERED.contains(&call.func.name())).then_some(call)
        }
        _ => None,
    }
}

fn inherit(mut node: LogicalPlan, named: &mut usize) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &mut node else {
        return Ok(Transformed::no(node));
    };
    let mut calls = aggregate.aggr_expr.iter_mut();
    if calls.any(|call| lacks_order(call).is_some())
        && let Some((input, order)) = with_sort_keys(&aggregate.input, named)?
    {
        aggregate.input = Arc::new(input);
        for call in &mut aggregate.aggr_expr {
            let (table, name) = call.qualified_name();
            if let Some(function) = lacks_order(call) {
                function.params.order_by.clone_from(&order);
                *call = call.clone().unalias().alias_qualified(table, name);
            }
        }
    }
    Ok(Transformed::yes(node))
}

/// If the rows of `plan` come sorted, it with the keys as extra columns, and their order.
fn with_sort_keys(
    plan: &LogicalPlan,
    named: &mut usize,
) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
    use LogicalPlan as P;
    let project = |exprs, input| Projection::try_new(exprs, Arc::new(input)).map(P::Projection);
    let (input, mut order) = match plan {
        P::Sort(sort) => {
            let mut columns: Vec<_> = plan.schema().iter().map(Expr::from).collect();
            let mut order = sort.expr.clone();
            for key in &mut order {
                *named += 1;
                let name = format!("Order {named}");
                let column = Column::new_unqualified(&name).into();
                columns.push(std::mem::replace(&mut key.expr, column).alias(name));
            }
            return Ok(Some((project(columns, plan.clone())?, order)));
        }
        P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::Limit(_) => {
            let Some(sorted) = with_sort_keys(plan.inputs()[0], named)? else {
                return Ok(None);
            };
            sorted
        }
        _ => return Ok(None),
    };
    let node = if let P::Projection(projection) = plan {
        let keys = order.iter().map(|key| key.expr.clone());
        project(projection.expr.iter().cloned().chain(keys).collect(), input)?
    } else {
        let node = plan
            .clone()
            .map_children(|_| Ok(Transformed::yes(input.clone())))?;
        node.data.recompute_schema()?
    };
    let first = node.schema().fields().len() - order.len();
    for (key, column) in order.iter_mut().zip(node.schema().iter().skip(first)) {
        key.expr = column.into();
    }
    Ok(Some((node, order)))
}

/// Drops the sorts inside named subqueries that no limit depends on.
fn drop_sorts(plan: LogicalPlan, is_inside: bool, is_limited: bool) -> Result<LogicalPlan> {
    use LogicalPlan as P;
    let (is_inside, is_limited) = match &plan {
        P::Sort(sort) if is_inside && !is_limited => {
            return drop_sorts(LogicalPlan::clone(&sort.input), true, false);
        }
        P::SubqueryAlias(_) => (true, is_limited),
        P::Limit(_) => (is_inside, true),
        P::Projection(_) | P::Filter(_) => (is_inside, is_limited),
        _ => (is_inside, false),
    };
    let below = |input| drop_sorts(input, is_inside, is_limited).map(Transformed::yes);
    Ok(plan.map_children(below)?.data)
}
