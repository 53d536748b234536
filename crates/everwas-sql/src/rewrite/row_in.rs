//! Spells `(a, b) IN (SELECT ...)` with `EXISTS`, as DataFusion takes only one column.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Query, TableFactor, UnaryOperator, VisitMut, VisitorMut, visit_expressions_mut,
};
use everwas_rules::dialect::Dialect;

pub(crate) fn spell(query: &mut Query) {
    let _ = visit_expressions_mut(query, |test| {
        if let Expr::InSubquery {
            expr,
            subquery,
            negated,
        } = test
            && let Expr::Tuple(values) = &**expr
            && let Ok(mut spelled) = Dialect::Native.parse_expr(&template(values.len()))
        {
            let _ = spelled.visit(&mut Filler { values, subquery });
            if *negated {
                spelled = Expr::UnaryOp {
                    op: UnaryOperator::Not,
                    expr: Box::new(spelled),
                };
            }
            *test = Expr::Nested(Box::new(spelled));
        }
        ControlFlow::<Infallible>::Continue(())
    });
}

/// The test for so many columns. It is NULL if only NULLs keep a row from matching. Those of the
/// subquery and those of the values are looked for apart, so that each search has few rows.
fn template(count: usize) -> String {
    let list = |item: &dyn Fn(usize) -> String, between| {
        (0..count).map(item).collect::<Vec<_>>().join(between)
    };
    let columns = list(&|at| format!(r#""Column {at}""#), ", ");
    let exists = format!(r#"EXISTS (SELECT 1 FROM (SELECT 1) AS "Rows" ({columns}) WHERE"#);
    let equal = list(&|at| format!(r#""Column {at}" = "Value {at}""#), " AND ");
    let [in_rows, in_values] = ["Column", "Value"].map(|side| {
        let has_null = list(&|at| format!(r#""{side} {at}" IS NULL"#), " OR ");
        format!("{exists} ({has_null}) AND ({equal}) IS NULL)")
    });
    format!(
        "CASE WHEN {exists} {equal}) THEN true WHEN {in_rows} OR {in_values} THEN NULL ELSE false END"
    )
}

/// Puts the values and the subquery into the template.
struct Filler<'a> {
    values: &'a [Expr],
    subquery: &'a Query,
}

impl VisitorMut for Filler<'_> {
    type Break = Infallible;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Derived { subquery, .. } = factor {
            (**subquery).clone_from(self.subquery);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Identifier(name) = expr
            && let Some(Ok(at)) = name.value.strip_prefix("Value ").map(str::parse::<usize>)
        {
            *expr = Expr::Nested(Box::new(self.values[at].clone()));
        }
        ControlFlow::Continue(())
    }
}
