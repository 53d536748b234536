//! Refuses to convert a value that is worked out from an uncast column, where the result would
//! change with that column's type.
//!
//! `(qty + 1)::STRING` is `6` until another row has a fraction, and then `6.0`. The column itself
//! has no such fault, as its cast gives the cell as it was written.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use everwas_core::error::Error;
use everwas_rules::names;

use super::origins::{Dependence, Origin, Scope, call, can_widen};
use super::walk;
use crate::cast::Cast;
use crate::errors::carry;

/// Fails if `plan` makes text of a whole number or a date whose type may yet widen, or casts the
/// days between such dates.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    walk::inspect(plan, |node, scope| {
        let check = |part: &Expr| check_text(part, scope).and_then(|()| check_days(part, scope));
        node.apply_expressions(|expr| walk::each_part(expr, check))
            .map(drop)
    })
}

fn check_text(expr: &Expr, scope: &Scope<'_>) -> Result<()> {
    for value in made_text(expr) {
        if scope.has_type(value, can_widen)
            && let Some(Origin { source, column, .. }) = scope.find(value, Dependence::Computed)?
        {
            let (to, cell) = if scope.has_type(value, DataType::is_integer) {
                ("BIGINT", "a fraction")
            } else {
                ("DATE", "a time of day")
            };
            let name = names::identifier(&column);
            return Err(carry(
                Error::project(format!(
                    "the text of a value that is worked out from `{column}` of `{source}` would \
                     change in every row once one row has {cell}"
                ))
                .with_hint(format!(
                    "cast what is read of the column, as in `{name}::{to}`, or cast the value to \
                     {to} first"
                )),
            ));
        }
    }
    Ok(())
}

/// The days between two dates become an interval once a row has a time of day. A model cannot store
/// that, so the run stops, unless a cast makes microseconds of it.
fn check_days(expr: &Expr, scope: &Scope<'_>) -> Result<()> {
    if let Some((Expr::BinaryExpr(difference), _)) = Cast::of(expr)
        && difference.op == Operator::Minus
        && let sides = [&difference.left, &difference.right]
        && sides
            .iter()
            .all(|side| scope.has_type(side, |it| *it == DataType::Date32))
    {
        for side in sides {
            if let Some(Origin { source, column, .. }) = scope.origins(side)?.first() {
                let name = names::identifier(column);
                return Err(carry(
                    Error::project(format!(
                        "a difference with `{column}` of `{source}` would no longer be in days \
                         once one row has a time of day"
                    ))
                    .with_hint(format!("cast each date, as in `{name}::DATE`")),
                ));
            }
        }
    }
    Ok(())
}

/// The operands that `expr` turns into text.
fn made_text(expr: &Expr) -> Vec<&Expr> {
    if let Some((operand, cast)) = Cast::of(expr) {
        return cast.to.is_string().then_some(operand).into_iter().collect();
    }
    match (expr, call(expr)) {
        (Expr::BinaryExpr(it), _) if it.op == Operator::StringConcat => vec![&it.left, &it.right],
        (_, Some(("concat" | "concat_ws", arguments))) => arguments.iter().collect(),
        _ => Vec::new(),
    }
}
