//! The first pass: puts a placeholder wherever the meaning depends on the dialect, and refuses the
//! syntax that we do not know. The [parent module](super) explains placeholders.
//!
//! One visitor does it all. [`exprs`] and [`calls`] handle expressions, [`clauses`] the clauses of
//! a query, and [`aliases`] the names that may be aliases.

mod aliases;
mod calls;
mod clauses;
mod exprs;

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, Spanned, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

use super::{locate, refusal};

/// What a placeholder stands for. "Left" and "right" are the operands of its custom operator.
#[derive(Debug)]
pub(super) enum Placeholder {
    /// The operator with this name, on the two operands.
    Operator(String),
    /// The function with this name. The left operand is a call of a stand-in function, which
    /// carries the arguments and clauses.
    Call(String),
    /// A number, as it was written.
    Number(String),
    /// A cast of the left operand.
    Cast {
        to: DataType,
        is_try: bool,
        is_local: bool,
    },
    /// The left operand is a `CASE`, an `IN` or a `BETWEEN`, whose parts must be given one type.
    Unify,
    /// The left operand is a name. If no column has that name, it means the right operand.
    ColumnOrAlias,
    /// The left operand is a name, which means a column of `FROM` if there is one.
    ColumnFirst,
    /// The left operand is an alias, and the right one is what it stands for.
    Alias,
}

/// The visitor that inserts placeholders.
pub(super) struct PlaceholderInserter {
    dialect: Dialect,
    /// What each placeholder stands for, and its position in the SQL.
    placeholders: Vec<(Placeholder, Span)>,
    /// Expressions that DataFusion reads as syntax, such as the `1` of `GROUP BY 1`, so that they
    /// get no placeholder. They are known by their addresses.
    kept: HashSet<*const Expr>,
    /// How deep the visitor is inside such an expression.
    kept_depth: usize,
    /// How many subqueries in `FROM` have been met, for naming those without an alias.
    subqueries: usize,
}

impl PlaceholderInserter {
    fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            placeholders: Vec::new(),
            kept: HashSet::new(),
            kept_depth: 0,
            subqueries: 0,
        }
    }

    /// Inserts the placeholders into `syntax`, and gives the list of what they stand for.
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

    /// Leaves `expr` and its parts as they are.
    fn keep(&mut self, expr: &Expr) {
        self.kept.insert(expr);
    }

    fn refuse<T>(&self, what: impl std::fmt::Display, hint: &str, at: Span) -> Result<T> {
        Err(locate(refusal(self.dialect, what, hint), at))
    }

    /// The custom operator for a new placeholder. A missing right operand is NULL.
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

/// Stops a visitor at an error.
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
        flow(self.select_aliases(select))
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
