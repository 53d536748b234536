//! A subquery, taken apart.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

/// The rows of a subquery, as `SELECT columns FROM plan WHERE conditions`. The expressions read
/// the columns of the outer query as they do those of the plan, whose names are new.
#[derive(Clone)]
pub(super) struct Rows {
    /// `None` for one row, whose values have been joined to the outer query already.
    pub plan: Option<LogicalPlan>,
    pub conditions: Vec<Expr>,
    pub columns: Vec<Expr>,
}

/// What a test makes of a subquery's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heeds {
    /// Only whether there are any.
    Presence,
    /// Their values, but not how often each comes.
    Values,
    All,
}

/// Whether `expr` reads a column of `schema`, and whether it reads one from elsewhere.
pub(super) fn reads(expr: &Expr, schema: &DFSchema) -> (bool, bool) {
    let columns = expr.column_refs();
    let inside = columns.iter().filter(|it| schema.has_column(it)).count();
    (inside > 0, inside < columns.len())
}

/// The sides of an equality between a value of `schema` and one from elsewhere, in that order.
pub(super) fn as_key<'a>(condition: &'a Expr, schema: &DFSchema) -> Option<(&'a Expr, &'a Expr)> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq,
        right,
    }) = condition
    else {
        return None;
    };
    match (reads(left, schema), reads(right, schema)) {
        ((true, false), (false, _)) => Some((left, right)),
        ((false, _), (true, false)) => Some((right, left)),
        _ => None,
    }
}
