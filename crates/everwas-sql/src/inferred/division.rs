//! Makes `/` keep the remainder of integers that another row's fraction would turn into doubles.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, RecursiveQuery, cast};
use everwas_core::error::Error;

use super::origins::Scope;
use super::walk;
use crate::errors::carry;

/// Has each division of such integers work on doubles, as it would on a day with a fraction.
pub(crate) fn keep_remainders(plan: LogicalPlan) -> Result<LogicalPlan> {
    walk::rewrite(plan, &|mut node, scope| {
        match &mut node {
            LogicalPlan::RecursiveQuery(query) => check_start(query)?,
            LogicalPlan::Subquery(subquery) => {
                for column in &mut subquery.outer_ref_columns {
                    retype(column, scope);
                }
            }
            _ => {}
        }
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = expr.transform_up(|expr| divide(expr, scope))?;
            Ok(expr.update_data(|expr| name.restore(expr)))
        })
    })
}

fn divide(mut expr: Expr, scope: &Scope<'_>) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Divide,
        right,
    }) = &expr
    else {
        let is_changed = retype(&mut expr, scope);
        return Ok(Transformed::new_transformed(expr, is_changed));
    };
    let is_whole = |side: &Expr| scope.has_type(side, |it| it.is_integer() || it.is_null());
    if !(is_whole(left) && is_whole(right))
        || (scope.origins(left)?.is_empty() && scope.origins(right)?.is_empty())
    {
        return Ok(Transformed::no(expr));
    }
    let dividend = cast(Expr::clone(left), DataType::Float64);
    Ok(Transformed::yes(dividend / Expr::clone(right)))
}

/// A reference to a column of an outer query holds that column's type, which a division there may
/// have changed. Returns whether `expr` was such a one.
fn retype(expr: &mut Expr, scope: &Scope<'_>) -> bool {
    if let Expr::OuterReferenceColumn(field, column) = expr
        && let Some((now, _)) = scope.outer_column(column)
        && now.data_type() != field.data_type()
    {
        *field = Arc::clone(now);
        return true;
    }
    false
}

/// The step of a recursive query has been planned for the types that its start had then.
fn check_start(query: &RecursiveQuery) -> Result<()> {
    let now = query.static_term.schema().fields();
    let mut fields = query.schema.fields().iter().zip(now);
    match fields.find(|(then, now)| then.data_type() != now.data_type()) {
        Some((field, _)) => Err(carry(
            Error::project(format!(
                "`{}` of the recursive query `{}` starts with a division of an uncast column",
                field.name(),
                query.name
            ))
            .with_hint("cast that column to DOUBLE, or to BIGINT to drop the remainder"),
        )),
        None => Ok(()),
    }
}
