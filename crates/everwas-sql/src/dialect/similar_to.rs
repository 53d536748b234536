//! `SIMILAR TO` in DataFusion's own SQL, which would match any part of the text.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};
use everwas_rules::dialect::Dialect;

use super::refusal;

/// Spells it as a regular expression for the whole text. Postgres and DuckDB disagree on what some
/// characters mean, so those are refused.
pub(super) fn spell(test: &mut Expr) -> ControlFlow<DataFusionError> {
    let Expr::SimilarTo {
        negated,
        expr,
        pattern,
        escape_char,
    } = test
    else {
        return ControlFlow::Continue(());
    };
    let text = match (&**pattern, escape_char) {
        (Expr::Value(value), None) => value.value.clone().into_string(),
        _ => None,
    };
    let Some(text) = text.filter(|text| !text.contains(['%', '_', '.', '^', '$', '\\'])) else {
        let what = "`SIMILAR TO` with a pattern that is no constant or has one of `%_.^$\\`";
        return ControlFlow::Break(refusal(Dialect::Native, what, "use `LIKE`, or `~`"));
    };
    let whole = Value::SingleQuotedString(format!("^(?:{text})$"));
    *test = Expr::Nested(Box::new(Expr::BinaryOp {
        left: expr.clone(),
        op: if *negated {
            BinaryOperator::PGRegexNotMatch
        } else {
            BinaryOperator::PGRegexMatch
        },
        right: Box::new(Expr::value(whole)),
    }));
    ControlFlow::Continue(())
}
