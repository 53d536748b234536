//! The placeholders of calls, casts and subscripts.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, Subscript, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

use super::{Placeholder, PlaceholderInserter};
use crate::dialect::{REWRITE, types};
use crate::syntax;

/// The stand-in function that carries a call through the planner. DataFusion plans it with any
/// arguments, `DISTINCT`, `ORDER BY`, `FILTER`, `IGNORE NULLS` and `OVER`.
const CARRIER: &str = "first_value";

pub(super) fn name_of(function: &Function) -> String {
    function
        .name
        .to_string()
        .replace(['"', '`'], "")
        .to_lowercase()
}

impl PlaceholderInserter {
    /// The placeholder for a call of `name` that has no clauses.
    pub(super) fn call(
        &mut self,
        name: &str,
        at: Span,
        arguments: impl IntoIterator<Item = Expr>,
    ) -> Expr {
        let carrier = syntax::call(Ident::with_span(at, CARRIER), arguments);
        self.insert(Placeholder::Call(name.into()), at, carrier, None)
    }

    /// The placeholder for a test such as `LIKE`, under `NOT` if it is `negated`.
    pub(super) fn matching(
        &mut self,
        name: &str,
        negated: bool,
        at: Span,
        arguments: impl IntoIterator<Item = Expr>,
    ) -> Expr {
        let call = self.call(name, at, arguments);
        if negated {
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: Box::new(call),
            }
        } else {
            call
        }
    }

    pub(super) fn cast(
        &mut self,
        operand: Expr,
        written: &ast::DataType,
        is_try: bool,
        at: Span,
    ) -> Result<Expr> {
        let name = written.to_string().to_lowercase();
        if self.dialect == Dialect::DuckDb
            && matches!(name.as_str(), "interval" | "uuid")
            && !is_try
        {
            return Ok(self.call(&format!("::{name}"), at, [operand]));
        }
        let is_narrower = is_try && matches!(name.as_str(), "hugeint" | "int128");
        let Some(to) = types::named(self.dialect, &name).filter(|_| !is_narrower) else {
            return self.refuse(
                format_args!("a cast to `{written}`"),
                "cast to another type, or leave it out",
                at,
            );
        };
        let is_local =
            name == "timestamp_ntz" || (self.dialect == Dialect::DuckDb && to != types::zoned());
        Ok(self.insert(
            Placeholder::Cast {
                to,
                is_try,
                is_local,
            },
            at,
            operand,
            None,
        ))
    }

    /// The placeholder for a call that the query spells out, with its clauses.
    pub(super) fn function(&mut self, mut function: Function, at: Span) -> Result<Expr> {
        let name = name_of(&function);
        let mut list = match std::mem::replace(&mut function.args, FunctionArguments::None) {
            FunctionArguments::List(list) => list,
            FunctionArguments::None => return Ok(self.call(&name, at, [])),
            FunctionArguments::Subquery(_) => {
                return self.refuse(format_args!("`{name}` of a query"), REWRITE, at);
            }
        };
        if name == "count"
            && matches!(
                list.args[..],
                [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]
            )
        {
            list.args.clear();
        }
        if !list
            .args
            .iter()
            .all(|argument| matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Expr(_))))
        {
            return self.refuse(
                format_args!("`*` or a named argument in `{name}`"),
                "list the values in order",
                at,
            );
        }
        // The `DAY` of Spark's `dateadd(DAY, 1, t)` is a unit, and no column.
        if let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(first @ Expr::Identifier(_))),
            _,
            _,
        ] = &mut list.args[..]
            && self.dialect == Dialect::Spark
            && (name.starts_with("date") || name.starts_with("timestamp"))
        {
            *first = Expr::value(Value::SingleQuotedString(first.to_string()));
        }
        match std::mem::take(&mut function.within_group) {
            order if order.is_empty() => {}
            order if name != "percentile_cont" => {
                list.clauses.push(FunctionArgumentClause::OrderBy(order));
            }
            order if order.iter().any(|key| key.options.asc == Some(false)) => {
                return self.refuse(
                    "`percentile_cont` in descending order",
                    "take the share from 1 instead",
                    at,
                );
            }
            order => {
                list.args.extend(
                    order
                        .into_iter()
                        .map(|key| FunctionArg::Unnamed(FunctionArgExpr::Expr(key.expr))),
                );
            }
        }
        function.args = FunctionArguments::List(list);
        function.name = vec![Ident::with_span(at, CARRIER)].into();
        Ok(self.insert(Placeholder::Call(name), at, Expr::Function(function), None))
    }

    /// The placeholders for a chain of fields, subscripts and slices, such as `a.b[1][2:3]`.
    pub(super) fn access(
        &mut self,
        mut value: Expr,
        chain: Vec<AccessExpr>,
        at: Span,
    ) -> Result<Expr> {
        for access in chain {
            value = match (value, access) {
                (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
                    Expr::CompoundIdentifier(vec![first, next])
                }
                (Expr::CompoundIdentifier(mut parts), AccessExpr::Dot(Expr::Identifier(next))) => {
                    parts.push(next);
                    Expr::CompoundIdentifier(parts)
                }
                (value, AccessExpr::Subscript(Subscript::Index { index })) => {
                    self.call("[]", at, [value, index])
                }
                (
                    value,
                    AccessExpr::Subscript(Subscript::Slice {
                        lower_bound,
                        upper_bound,
                        stride: None,
                    }),
                ) => {
                    let number = |digits: &str| Expr::value(Value::Number(digits.into(), false));
                    self.call(
                        "[:]",
                        at,
                        [
                            value,
                            lower_bound.unwrap_or(number("1")),
                            upper_bound.unwrap_or(number("-1")),
                        ],
                    )
                }
                _ => {
                    return self.refuse("a call after a dot, or a slice with a step,", REWRITE, at);
                }
            };
        }
        Ok(value)
    }
}
