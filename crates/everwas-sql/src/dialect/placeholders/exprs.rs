//! Checks each expression, and replaces it with a placeholder.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Spanned, TrimWhereField,
    UnaryOperator, Value, WindowType,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

use super::calls::name_of;
use super::{Placeholder, PlaceholderInserter, start};
use crate::dialect::{REWRITE, functions, locate};

impl PlaceholderInserter {
    /// Refuses an expression that is not supported. It is called before the parts are visited, so
    /// that `f(x -> 1)` is refused for `f`.
    pub(super) fn check(&mut self, expr: &Expr) -> Result<()> {
        let what = match expr {
            Expr::Function(function) => {
                if let Some(WindowType::WindowSpec(window)) = &function.over {
                    self.keep_frame(window)?;
                }
                let known = functions::check_name(self.dialect, &name_of(function));
                return known.map_err(|error| locate(error, function.name.span()));
            }
            Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => "`LIKE ANY`",
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
                if self.dialect == Dialect::DuckDb && matches!(**right, Expr::Subquery(_)) {
                    return Ok(());
                }
                "this comparison with `ANY` or `ALL`"
            }
            Expr::Tuple(_) => "a row of values in brackets",
            Expr::Collate { .. } => "`COLLATE`",
            Expr::JsonAccess { .. } => "a JSON path after `:`",
            Expr::Interval(ast::Interval {
                last_field: Some(_),
                ..
            }) => "an interval with `TO`",
            // The result of `->` is JSON, which we do not tell from text.
            Expr::BinaryOp {
                op: BinaryOperator::Arrow,
                ..
            } if !self.kept.remove(&std::ptr::from_ref(expr)) => "`->`, other than before `->>`,",
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Arrow | BinaryOperator::LongArrow,
                ..
            } => {
                if matches!(
                    **left,
                    Expr::BinaryOp {
                        op: BinaryOperator::Arrow,
                        ..
                    }
                ) {
                    self.keep(left);
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.refuse(what, REWRITE, start(expr))
    }

    /// What takes the place of `expr`, whose parts already have their placeholders.
    pub(super) fn translate(&mut self, expr: Expr) -> Result<Expr> {
        use Expr as E;
        let at = start(&expr);
        let is_spark = self.dialect == Dialect::Spark;
        Ok(match expr {
            E::Value(ref value) => match &value.value {
                Value::Number(digits, _) => {
                    let stand_in = E::value(Value::Null.with_span(at));
                    self.insert(Placeholder::Number(digits.clone()), at, stand_in, None)
                }
                Value::SingleQuotedString(_) | Value::Boolean(_) | Value::Null => expr,
                _ => {
                    return self.refuse(
                        format_args!("the literal `{value}`"),
                        "write a plain number or string",
                        at,
                    );
                }
            },
            _ if means_the_same(&expr) => expr,
            E::BinaryOp { left, op, right } => self.insert(
                Placeholder::Operator(op.to_string().to_lowercase()),
                start(&right),
                *left,
                Some(*right),
            ),
            E::IsDistinctFrom(left, right) => self.call("is distinct from", at, [*left, *right]),
            E::IsNotDistinctFrom(left, right) => self.call("<=>", at, [*left, *right]),
            E::UnaryOp {
                op: UnaryOperator::Not | UnaryOperator::BangNot,
                expr,
            } => E::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            },
            E::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => self.call("negative", at, [*expr]),
            E::UnaryOp { op, expr } => self.call(&op.to_string(), at, [*expr]),
            E::Cast {
                kind,
                expr,
                data_type,
                format: None,
                array: false,
            } => self.cast(
                *expr,
                &data_type,
                matches!(kind, CastKind::TryCast | CastKind::SafeCast),
                at,
            )?,
            E::TypedString(typed) => {
                self.cast(E::Value(typed.value), &typed.data_type, false, at)?
            }
            E::Function(function) => self.function(function, at)?,
            E::Array(array) => self.call(
                if is_spark { "array" } else { "list_value" },
                at,
                array.elem,
            ),
            E::CompoundFieldAccess { root, access_chain } => {
                self.access(*root, access_chain, at)?
            }
            E::Case { .. }
            | E::InList { .. }
            | E::InSubquery { .. }
            | E::AnyOp { .. }
            | E::AllOp { .. }
            | E::Between { .. } => self.insert(Placeholder::Unify, at, expr, None),
            E::Like { .. } | E::ILike { .. } | E::RLike { .. } | E::SimilarTo { .. } => {
                self.pattern_test(expr, at)?
            }
            other => self.keyword_call(other, at)?,
        })
    }

    /// Turns a function with a syntax of its own, such as `TRIM(LEADING x FROM y)`, into a plain
    /// call.
    fn keyword_call(&mut self, expr: Expr, at: Span) -> Result<Expr> {
        use Expr as E;
        Ok(match expr {
            E::Interval(ast::Interval {
                value,
                leading_field,
                ..
            }) => self.call(
                "interval",
                at,
                [Some(*value), leading_field.as_ref().map(unit)]
                    .into_iter()
                    .flatten(),
            ),
            E::Extract { field, expr, .. } => self.call("date_part", at, [unit(&field), *expr]),
            E::Ceil {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.call("ceil", at, [*expr]),
            E::Floor {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.call("floor", at, [*expr]),
            E::Position { expr, r#in } => self.call("instr", at, [*r#in, *expr]),
            E::Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } => {
                let from = substring_from
                    .map_or_else(|| E::value(Value::Number("1".into(), false)), |from| *from);
                self.call(
                    "substring",
                    at,
                    [*expr, from]
                        .into_iter()
                        .chain(substring_for.map(|length| *length)),
                )
            }
            E::Trim {
                expr,
                trim_where,
                trim_what,
                trim_characters,
            } => {
                let what = trim_what
                    .map(|what| *what)
                    .into_iter()
                    .chain(trim_characters.into_iter().flatten());
                let mut arguments: Vec<_> = [*expr].into_iter().chain(what).collect();
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => return Ok(self.call("btrim", at, arguments)),
                };
                if self.dialect == Dialect::Spark {
                    arguments.reverse();
                }
                self.call(name, at, arguments)
            }
            other => return self.refuse_form(&other, at),
        })
    }

    /// Turns `LIKE` and its relatives into calls.
    fn pattern_test(&mut self, expr: Expr, at: Span) -> Result<Expr> {
        use Expr as E;
        Ok(match expr {
            E::Like {
                negated,
                expr,
                pattern,
                escape_char,
                ..
            } => self.matching(
                "like",
                negated,
                at,
                [*expr, *pattern]
                    .into_iter()
                    .chain(escape_char.map(E::Value)),
            ),
            E::ILike {
                negated,
                expr,
                pattern,
                escape_char,
                ..
            } => self.matching(
                "ilike",
                negated,
                at,
                [*expr, *pattern]
                    .into_iter()
                    .chain(escape_char.map(E::Value)),
            ),
            E::RLike {
                negated,
                expr,
                pattern,
                ..
            } => self.matching("rlike", negated, at, [*expr, *pattern]),
            E::SimilarTo {
                negated,
                expr,
                pattern,
                escape_char: None,
            } => self.matching("similar to", negated, at, [*expr, *pattern]),
            other => return self.refuse_form(&other, at),
        })
    }

    /// Refuses an expression by its first word.
    fn refuse_form(&self, expr: &Expr, at: Span) -> Result<Expr> {
        let shown = expr.to_string();
        let word = shown.split(['(', ' ']).next().unwrap_or_default();
        self.refuse(format_args!("this form of `{word}`"), REWRITE, at)
    }
}

/// Whether DataFusion reads the expression as both dialects do, given its parts.
fn means_the_same(expr: &Expr) -> bool {
    use Expr as E;
    matches!(
        expr,
        E::BinaryOp {
            op: BinaryOperator::And | BinaryOperator::Or,
            ..
        } | E::Identifier(_)
            | E::CompoundIdentifier(_)
            | E::Nested(_)
            | E::Dictionary(_)
            | E::IsNull(_)
            | E::IsTrue(_)
            | E::IsFalse(_)
            | E::IsNotNull(_)
            | E::IsNotTrue(_)
            | E::IsNotFalse(_)
            | E::Exists { .. }
            | E::Subquery(_)
            | E::GroupingSets(_)
            | E::Cube(_)
            | E::Rollup(_)
    )
}

fn unit(field: &DateTimeField) -> Expr {
    Expr::value(Value::SingleQuotedString(
        field.to_string().replace('\'', ""),
    ))
}
