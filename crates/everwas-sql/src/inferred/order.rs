//! Refuses to go by the order of uncast text that is mostly numbers, in which `9` is after `10`.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Operator, SortExpr};
use everwas_core::error::Error;
use everwas_rules::names;

use super::origins::{Dependence, Origin, Scope, call};
use super::walk;
use crate::errors::carry;

/// Fails if `plan` sorts or compares such text.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    walk::inspect(plan, |node, scope| {
        let keys = match node {
            LogicalPlan::Sort(sort) => &sort.expr[..],
            LogicalPlan::Distinct(Distinct::On(on)) => on.sort_expr.as_deref().unwrap_or_default(),
            _ => &[],
        };
        refuse(sorted("`ORDER BY`", keys, scope)?)?;
        node.apply_expressions(|expr| walk::each_part(expr, |part| refuse(used(part, scope)?)))
            .map(drop)
    })
}

/// The column of such text whose order counts when rows are ranked by `expr`.
pub(crate) fn ranked_by(expr: &Expr, scope: &Scope<'_>) -> Result<Option<Origin>> {
    let mut found = scope.find(expr, Dependence::MostlyNumbers)?;
    expr.exists(|part| {
        if found.is_none() {
            found = used(part, scope)?.map(|(_, origin)| origin);
        }
        Ok(found.is_some())
    })?;
    Ok(found)
}

/// The error for `what`, which goes by the order of `origin`. It has no hint yet.
pub(crate) fn refusal(what: &str, origin: &Origin) -> Error {
    let Origin { source, column, .. } = origin;
    Error::project(format!(
        "`{column}` of `{source}` is text although it is mostly numbers, so {what} would put 9 \
         after 10"
    ))
}

/// What goes by the order of such text, in the query's words, and the text's column.
type Use = Option<(String, Origin)>;

fn refuse(found: Use) -> Result<()> {
    let Some((what, origin)) = found else {
        return Ok(());
    };
    let name = names::identifier(&origin.column);
    Err(carry(refusal(&what, &origin).with_hint(format!(
        "write `TRY_CAST({name} AS DOUBLE)` there, or list its other cells in the source's \
         `null_values` and do not use it as text; for the order of text, write \
         `{name}::STRING`"
    ))))
}

/// How `expr` itself, apart from its operands, goes by the order of such text.
fn used(expr: &Expr, scope: &Scope<'_>) -> Result<Use> {
    let found = match expr {
        Expr::BinaryExpr(it) if is_ordering(it.op) => {
            compared(&format!("`{}`", it.op), &[&it.left, &it.right], scope)?
        }
        Expr::Between(it) => compared("`BETWEEN`", &[&it.expr, &it.low, &it.high], scope)?,
        Expr::SetComparison(it) if is_ordering(it.op) => {
            let values = Expr::ScalarSubquery(it.subquery.clone());
            compared(&format!("`{}`", it.op), &[&it.expr, &values], scope)?
        }
        Expr::AggregateFunction(it) => {
            sorted("the order of an aggregate", &it.params.order_by, scope)?
        }
        Expr::WindowFunction(it) => sorted("the order of a window", &it.params.order_by, scope)?,
        _ => None,
    };
    match call(expr) {
        Some((name @ ("min" | "max" | "greatest" | "least" | "array_sort"), arguments))
            if found.is_none() =>
        {
            compared(
                &format!("`{name}`"),
                &arguments.iter().collect::<Vec<_>>(),
                scope,
            )
        }
        _ => Ok(found),
    }
}

fn is_ordering(operator: Operator) -> bool {
    matches!(
        operator,
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq
    )
}

/// Whether text that meets a value of this type stays text. Beside a number it is read as one.
fn is_left_as_text(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_nested() || data_type.is_null()
}

/// The first of the `sides` that is such text, if they are compared as text.
fn compared(what: &str, sides: &[&Expr], scope: &Scope<'_>) -> Result<Use> {
    let mut found = None;
    for side in sides {
        let origin = scope.find(side, Dependence::MostlyNumbers)?;
        if origin.is_none() && !scope.has_type(side, is_left_as_text) {
            return Ok(None);
        }
        found = found.or(origin);
    }
    Ok(found.map(|origin| (what.to_owned(), origin)))
}

/// The first of the `keys` that is such text.
fn sorted(what: &str, keys: &[SortExpr], scope: &Scope<'_>) -> Result<Use> {
    for key in keys {
        if let Some(origin) = scope.find(&key.expr, Dependence::MostlyNumbers)? {
            return Ok(Some((what.to_owned(), origin)));
        }
    }
    Ok(None)
}
