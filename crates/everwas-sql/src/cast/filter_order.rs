//! Filter ordering: keeps a condition ahead of the cast that it guards.
//!
//! DataFusion merges filters into one `AND`, turns a boolean `CASE` into `AND` and `OR`, and may
//! evaluate both sides of those for every row. Each step could bring `x::INT` the `n/a` that the
//! query has ruled out.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary_owned};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Filter, LogicalPlan, Operator, lit};

use super::Cast;

/// Writes `CASE WHEN` as `CASE true WHEN`, which the optimizer leaves alone, if a cast in it can
/// fail.
pub(crate) fn keep_case(expr: Expr) -> Transformed<Expr> {
    let needs_it = matches!(expr, Expr::Case(Case { expr: None, .. })) && Cast::can_fail_in(&expr);
    match expr {
        Expr::Case(case) if needs_it => Transformed::yes(Expr::Case(Case {
            expr: Some(Box::new(lit(true))),
            ..case
        })),
        other => Transformed::no(other),
    }
}

/// Applies [`condition`] to each filter of an optimized plan.
pub(crate) fn filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let ordered = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(Filter {
            predicate, input, ..
        }) if Cast::can_fail_in(&predicate) => Ok(Transformed::yes(LogicalPlan::Filter(
            Filter::try_new(condition(predicate), input)?,
        ))),
        other => Ok(Transformed::no(other)),
    });
    Ok(ordered?.data)
}

/// A filter's condition, rewritten so that a cast sees only the rows that the parts without one
/// leave undecided. `x::INT > 0 AND x <> 'n/a'` becomes:
///
/// ```text
/// CASE WHEN (x <> 'n/a') IS NOT TRUE THEN false
///      WHEN (x::INT > 0) IS NOT TRUE THEN false
///      ELSE true END
/// ```
///
/// It may be false where `predicate` is NULL, which makes no difference to a filter.
pub(crate) fn condition(predicate: Expr) -> Expr {
    let operator = match predicate {
        Expr::BinaryExpr(BinaryExpr {
            op: op @ (Operator::And | Operator::Or),
            ..
        }) if Cast::can_fail_in(&predicate) => op,
        other => return other,
    };
    let (risky, safe): (Vec<_>, Vec<_>) = split_binary_owned(predicate, operator)
        .into_iter()
        .partition(Cast::can_fail_in);
    let is_and = operator == Operator::And;
    let safe = if is_and {
        conjunction(safe)
    } else {
        disjunction(safe)
    };
    let parts = safe.into_iter().chain(risky.into_iter().map(condition));
    let decides = |part: Expr| {
        (
            Box::new(if is_and { part.is_not_true() } else { part }),
            Box::new(lit(!is_and)),
        )
    };
    Expr::Case(Case::new(
        None,
        parts.map(decides).collect(),
        Some(Box::new(lit(is_and))),
    ))
}
