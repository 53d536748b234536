//! Marking the expressions whose meaning depends on the dialect, and refusing those that we do not
//! know.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Query, Select, Spanned,
    TableFactor, TrimWhereField, UnaryOperator, Value, VisitMut, VisitorMut, WindowType,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

use self::calls::name_of;
use super::REWRITE;
use super::locate;
use super::lower::overloads;
use super::refusal;

/// What a custom operator stands for. Its text is its place in the list of marks.
#[derive(Debug)]
pub(super) enum Mark {
    /// An operator on its two operands.
    Operator(String),
    /// A function. The left operand is a call of another, with its arguments and clauses.
    Call(String),
    Number(String),
    Cast {
        to: DataType,
        is_try: bool,
        is_local: bool,
    },
    /// The left operand's own operands must be given one type.
    Unify,
    /// The left operand is a name. If no column has it, it means the right one.
    ColumnOrAlias,
    /// The left operand is a name, which means a column of `FROM` if there is one.
    ColumnFirst,
    /// The left operand is an alias, and the right one is what it stands for.
    Alias,
    /// The left operand names a key of `USING`, whose value may be from either side or only from
    /// the left.
    Key {
        is_either: bool,
    },
}

pub(super) struct Marker {
    pub dialect: Dialect,
    pub marks: Vec<(Mark, Span)>,
    /// Expressions that DataFusion reads as syntax, such as the `1` of `GROUP BY 1`.
    kept: HashSet<*const Expr>,
    /// How many of those enclose the current one.
    kept_depth: usize,
    /// Where DataFusion's `IN (SELECT ...)` treats NULL rightly.
    pub sound_tests: HashSet<*const Expr>,
    pub subqueries: usize,
}

impl Marker {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            marks: Vec::new(),
            kept: HashSet::new(),
            kept_depth: 0,
            sound_tests: HashSet::new(),
            subqueries: 0,
        }
    }

    pub(super) fn mark(dialect: Dialect, syntax: &mut impl VisitMut) -> Result<Vec<(Mark, Span)>> {
        let mut marker = Self::new(dialect);
        syntax
            .visit(&mut marker)
            .break_value()
            .map_or(Ok(marker.marks), Err)
    }

    pub(super) fn keep(&mut self, expr: &Expr) {
        self.kept.insert(expr);
    }

    pub(super) fn refuse<T>(
        &self,
        what: impl std::fmt::Display,
        hint: &str,
        at: Span,
    ) -> Result<T> {
        Err(locate(refusal(self.dialect, what, hint), at))
    }

    pub(super) fn marked(&mut self, mark: Mark, at: Span, left: Expr, right: Option<Expr>) -> Expr {
        let op = BinaryOperator::Custom(self.marks.len().to_string());
        self.marks.push((mark, at));
        Expr::BinaryOp {
            left: Box::new(left),
            op,
            right: Box::new(right.unwrap_or(Expr::value(Value::Null))),
        }
    }

    /// Refuses an expression before its parts, so that `f(x -> 1)` is refused for `f`.
    fn check(&mut self, expr: &Expr) -> Result<()> {
        let what = match expr {
            Expr::Function(function) => {
                if let Some(WindowType::WindowSpec(window)) = &function.over {
                    self.keep_frame(window)?;
                }
                let known = overloads::check_name(self.dialect, &name_of(function));
                return known.map_err(|error| locate(error, function.name.span()));
            }
            Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => "`LIKE ANY`",
            Expr::AnyOp { .. } | Expr::AllOp { .. } => "a comparison with `ANY` or `ALL`",
            Expr::InSubquery { .. } if !self.sound_tests.remove(&std::ptr::from_ref(expr)) => {
                return self.refuse(
                    "`IN (SELECT ...)` in this place",
                    "use `EXISTS` in `WHERE`, or a join",
                    start(expr),
                );
            }
            Expr::Tuple(_) => "a row of values in brackets",
            Expr::Collate { .. } => "`COLLATE`",
            Expr::JsonAccess { .. } => "a JSON path after `:`",
            Expr::Interval(ast::Interval {
                last_field: Some(_),
                ..
            }) => "an interval with `TO`",
            // Its result is JSON, which we do not tell from text.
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

    /// The expression, whose parts have been marked.
    fn translate(&mut self, expr: Expr) -> Result<Expr> {
        use Expr as E;
        let at = start(&expr);
        let is_spark = self.dialect == Dialect::Spark;
        Ok(match expr {
            E::Value(ref value) => match &value.value {
                Value::Number(digits, _) => {
                    let stand_in = E::value(Value::Null.with_span(at));
                    self.marked(Mark::Number(digits.clone()), at, stand_in, None)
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
            E::BinaryOp { left, op, right } => self.marked(
                Mark::Operator(op.to_string().to_lowercase()),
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
                if is_spark {
                    arguments.reverse();
                }
                self.call(name, at, arguments)
            }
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
            E::Array(array) => self.call(
                if is_spark { "array" } else { "list_value" },
                at,
                array.elem,
            ),
            E::CompoundFieldAccess { root, access_chain } => {
                self.access(*root, access_chain, at)?
            }
            E::Case { .. } | E::InList { .. } | E::InSubquery { .. } | E::Between { .. } => {
                self.marked(Mark::Unify, at, expr, None)
            }
            other => {
                let shown = other.to_string();
                let word = shown.split(['(', ' ']).next().unwrap_or_default();
                return self.refuse(format_args!("this form of `{word}`"), REWRITE, at);
            }
        })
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
        }
    ) || matches!(
        expr,
        E::Identifier(_) | E::CompoundIdentifier(_) | E::Nested(_) | E::Dictionary(_)
    ) || matches!(expr, E::IsNull(_) | E::IsTrue(_) | E::IsFalse(_))
        || matches!(expr, E::IsNotNull(_) | E::IsNotTrue(_) | E::IsNotFalse(_))
        || matches!(
            expr,
            E::Exists { .. } | E::Subquery(_) | E::GroupingSets(_) | E::Cube(_) | E::Rollup(_)
        )
}

fn unit(field: &DateTimeField) -> Expr {
    Expr::value(Value::SingleQuotedString(
        field.to_string().replace('\'', ""),
    ))
}

/// Where an expression starts. Its whole span would take a walk over all of it.
pub(super) fn start(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::BinaryOp { left: first, .. }
            | Expr::Nested(first)
            | Expr::Cast { expr: first, .. }
            | Expr::UnaryOp { expr: first, .. } => first,
            Expr::Function(function) => return function.name.span(),
            other => return other.span(),
        };
    }
}

pub(super) fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Marker {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(self.query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.order_aliases(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        flow(self.select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        flow(
            self.merge_keys(select)
                .and_then(|()| self.select_aliases(select)),
        )
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        flow(self.table(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let checked = self.check(expr);
        self.kept_depth +=
            usize::from(self.kept_depth > 0 || self.kept.remove(&std::ptr::from_ref(expr)));
        flow(checked)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if self.kept_depth > 0 {
            self.kept_depth -= 1;
            return ControlFlow::Continue(());
        }
        flow(
            self.translate(std::mem::replace(expr, Expr::value(Value::Null)))
                .map(|translated| *expr = translated),
        )
    }
}
