//! The generic parser takes all of `b OR c` for the right side of `a IS DISTINCT FROM b OR c`. This
//! regroups the tree.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator as Op, Expr, UnaryOperator, Value, VisitMut, visit_expressions_mut,
};

pub(super) fn regrouped<T: VisitMut>(mut syntax: T) -> T {
    let _ = visit_expressions_mut(&mut syntax, |expr| {
        regroup(expr);
        ControlFlow::<()>::Continue(())
    });
    syntax
}

/// Lifts an `AND` or `OR` out of the right side of an operator that binds more tightly. Brackets
/// are nodes, and so stop it.
fn regroup(expr: &mut Expr) {
    let (operand, is_and) = match expr {
        Expr::IsDistinctFrom(_, right)
        | Expr::IsNotDistinctFrom(_, right)
        | Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: right,
        } => (right, false),
        Expr::BinaryOp {
            op: Op::And, right, ..
        } => (right, true),
        _ => return,
    };
    match std::mem::replace(&mut **operand, Expr::value(Value::Null)) {
        Expr::BinaryOp { left, op, right } if op == Op::Or || (op == Op::And && !is_and) => {
            *operand = left;
            regroup(expr);
            let left = Box::new(std::mem::replace(expr, Expr::value(Value::Null)));
            *expr = Expr::BinaryOp { left, op, right };
        }
        other => **operand = other,
    }
}
