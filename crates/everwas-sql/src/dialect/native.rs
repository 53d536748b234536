//! The syntax that DataFusion's planner would pass over or misread in its own SQL.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Function, GroupByExpr, NamedWindowExpr, Select, SelectItem,
    TableFactor, Value, VisitorMut, WindowSpec, WindowType,
};
use everwas_rules::dialect::Dialect;

use super::refusal;

type Flow = ControlFlow<DataFusionError>;

/// The visitor that refuses it, or spells it another way.
pub(super) struct NativeChecker;

fn refuse_if(is_found: bool, what: &str, hint: &str) -> Flow {
    if is_found {
        return ControlFlow::Break(refusal(Dialect::Native, what, hint));
    }
    ControlFlow::Continue(())
}

fn check_window(window: &WindowSpec) -> Flow {
    let what = "a window that builds on another";
    refuse_if(
        window.window_name.is_some(),
        what,
        "write the window out in full",
    )
}

impl VisitorMut for NativeChecker {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let hint = "write `GROUP BY ROLLUP (a, b)` or `CUBE (a, b)`";
        refuse_if(!modifiers.is_empty(), "`GROUP BY ... WITH`", hint)?;
        let is_number = |key: &Expr| matches!(key, Expr::Value(_));
        let is_numbered =
            matches!(&select.distinct, Some(Distinct::On(keys)) if keys.iter().any(is_number));
        refuse_if(
            is_numbered,
            "a column's number in `DISTINCT ON`",
            "name the column",
        )?;
        for item in &select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                refuse_if(options.opt_ilike.is_some(), "`* ILIKE`", "list the columns")?;
            }
        }
        select
            .named_window
            .iter()
            .try_for_each(|window| match &window.1 {
                NamedWindowExpr::WindowSpec(window) => check_window(window),
                NamedWindowExpr::NamedWindow(_) => ControlFlow::Continue(()),
            })
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        let is_numbered = matches!(
            factor,
            TableFactor::Table {
                with_ordinality: true,
                ..
            }
        );
        refuse_if(is_numbered, "`WITH ORDINALITY`", "use `row_number()`")
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::Function(Function {
                over: Some(WindowType::WindowSpec(window)),
                ..
            }) => check_window(window),
            _ => spell_similar_to(expr),
        }
    }
}

/// Spells `SIMILAR TO` as a regular expression for the whole text. Postgres and DuckDB disagree on
/// what some characters mean, so those are refused.
fn spell_similar_to(test: &mut Expr) -> Flow {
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
