//! Marking the expressions whose meaning depends on the dialect, and refusing those that we do not
//! know.

mod aliases;
mod calls;
mod clauses;
mod exprs;
mod joins;

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, Spanned, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

pub(super) use self::joins::OuterKeys;
use super::{locate, refusal};

/// What a custom operator stands for. Its text is its place in the list of marks.
#[derive(Debug)]
pub(super) enum Placeholder {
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

pub(crate) struct PlaceholderInserter {
    dialect: Dialect,
    placeholders: Vec<(Placeholder, Span)>,
    /// Expressions that DataFusion reads as syntax, such as the `1` of `GROUP BY 1`.
    kept: HashSet<*const Expr>,
    /// How many of those enclose the current one.
    kept_depth: usize,
    /// Where DataFusion's `IN (SELECT ...)` treats NULL rightly.
    sound_tests: HashSet<*const Expr>,
    subqueries: usize,
}

impl PlaceholderInserter {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            placeholders: Vec::new(),
            kept: HashSet::new(),
            kept_depth: 0,
            sound_tests: HashSet::new(),
            subqueries: 0,
        }
    }

    pub(super) fn insert_all(
        dialect: Dialect,
        syntax: &mut impl VisitMut,
    ) -> Result<Vec<(Placeholder, Span)>> {
        let mut inserter = Self::new(dialect);
        syntax
            .visit(&mut inserter)
            .break_value()
            .map_or(Ok(inserter.placeholders), Err)
    }

    fn keep(&mut self, expr: &Expr) {
        self.kept.insert(expr);
    }

    fn refuse<T>(&self, what: impl std::fmt::Display, hint: &str, at: Span) -> Result<T> {
        Err(locate(refusal(self.dialect, what, hint), at))
    }

    fn insert(
        &mut self,
        placeholder: Placeholder,
        at: Span,
        left: Expr,
        right: Option<Expr>,
    ) -> Expr {
        let op = BinaryOperator::Custom(self.placeholders.len().to_string());
        self.placeholders.push((placeholder, at));
        Expr::BinaryOp {
            left: Box::new(left),
            op,
            right: Box::new(right.unwrap_or(Expr::value(Value::Null))),
        }
    }
}

/// Where an expression starts. Its whole span would take a walk over all of it.
fn start(mut expr: &Expr) -> Span {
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

fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for PlaceholderInserter {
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
        if self.kept_depth > 0 || self.kept.remove(&std::ptr::from_ref(expr)) {
            self.kept_depth += 1;
        }
        flow(checked)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if self.kept_depth > 0 {
            self.kept_depth -= 1;
            return ControlFlow::Continue(());
        }
        let original = std::mem::replace(expr, Expr::value(Value::Null));
        let translated = self.translate(original);
        flow(translated.map(|translated| *expr = translated))
    }
}
