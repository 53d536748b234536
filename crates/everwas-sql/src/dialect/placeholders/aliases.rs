//! Names that may mean either a column of `FROM` or an alias of the `SELECT`.
//!
//! Both dialects let an item use the aliases before it, and DuckDB lets `WHERE` use them. Where a
//! column has the same name, it mostly wins.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, VisitMut,
    VisitorMut, visit_expressions,
};
use everwas_rules::dialect::Dialect;

use super::clauses::item_expr;
use super::{Placeholder, PlaceholderInserter};
use crate::dialect::functions;
use crate::syntax::as_name;

/// The most nodes that writing out aliases may add to one item or clause. Each alias that is used
/// twice doubles their number.
const MAX_PARTS: usize = 5000;

/// Calls a function on each bare name outside subqueries, and tells it whether an aggregate
/// encloses the name.
struct NameVisitor<'a, F> {
    inserter: &'a mut PlaceholderInserter,
    each: F,
    queries: usize,
    aggregates: usize,
}

impl<F: FnMut(&str, bool) -> Option<(Placeholder, Option<Expr>)>> VisitorMut
    for NameVisitor<'_, F>
{
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.aggregates += usize::from(self.inserter.is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.aggregates -= usize::from(self.inserter.is_aggregate(expr));
        if let (Expr::Identifier(name), 0) = (&*expr, self.queries)
            && let Some((placeholder, right)) = (self.each)(&name.value, self.aggregates > 0)
        {
            *expr = self
                .inserter
                .insert(placeholder, name.span, expr.clone(), right);
        }
        ControlFlow::Continue(())
    }
}

/// The alias of an item, unless the item is a column of that name.
fn new_name(item: &SelectItem) -> Option<&String> {
    let SelectItem::ExprWithAlias { expr, alias } = item else {
        return None;
    };
    as_name(expr)
        .is_none_or(|name| name.value != alias.value)
        .then_some(&alias.value)
}

fn size(expr: &Expr) -> usize {
    let mut parts = 0;
    let _ = visit_expressions(expr, |_| {
        parts += 1;
        ControlFlow::<()>::Continue(())
    });
    parts
}

impl PlaceholderInserter {
    fn is_aggregate(&self, expr: &Expr) -> bool {
        let Expr::BinaryOp {
            left,
            op: BinaryOperator::Custom(index),
            ..
        } = expr
        else {
            return false;
        };
        let Ok(index) = index.parse::<usize>() else {
            return false;
        };
        match (self.placeholders.get(index), &**left) {
            (Some((Placeholder::Call(name), _)), Expr::Function(call)) => {
                call.over.is_none() && functions::is_aggregate(self.dialect, name)
            }
            _ => false,
        }
    }

    /// Puts a placeholder on each bare name for which `each` gives one, with its right operand.
    pub(super) fn names(
        &mut self,
        syntax: &mut impl VisitMut,
        each: impl FnMut(&str, bool) -> Option<(Placeholder, Option<Expr>)>,
    ) {
        let _ = syntax.visit(&mut NameVisitor {
            inserter: self,
            each,
            queries: 0,
            aggregates: 0,
        });
    }

    /// Writes out the aliases that `syntax` uses, and says whether they fit in [`MAX_PARTS`].
    fn expand(&mut self, syntax: &mut impl VisitMut, aliases: &HashMap<String, Expr>) -> bool {
        let mut parts = 0;
        self.names(syntax, |name, _| {
            let expr = aliases.get(name)?;
            parts += size(expr);
            (parts <= MAX_PARTS).then(|| (Placeholder::ColumnOrAlias, Some(expr.clone())))
        });
        parts <= MAX_PARTS
    }

    /// Lets the items and clauses of a `SELECT` use its aliases.
    pub(super) fn select_aliases(&mut self, select: &mut Select) -> Result<()> {
        let mut aliases = HashMap::new();
        let mut fits = true;
        for item in &mut select.projection {
            let name = new_name(item).cloned();
            fits &= self.expand(item, &aliases);
            if let Some(name) = name
                && let Some(expr) = item_expr(item)
            {
                aliases.insert(name, expr.clone());
            }
        }
        fits &= self.expand(&mut select.selection, &aliases);
        fits &= self.expand(&mut select.named_window, &aliases);
        if !fits {
            let hint = "work out the earlier aliases in a CTE";
            return self.refuse(
                "so long a chain of aliases that use each other",
                hint,
                select.select_token.0.span,
            );
        }
        let is_column = columns_first(self, select);
        let alias = |name: &str, is_aggregated| {
            aliases
                .get(name)
                .filter(|_| !is_column(name, is_aggregated))
                .map(|expr| (Placeholder::Alias, Some(expr.clone())))
        };
        self.names(&mut select.having, alias);
        self.names(&mut select.qualify, alias);
        // DuckDB does not group by constants, so with no other key there is a row even for no
        // input.
        let is_name =
            |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let is_key = |item| {
            item_expr(item)
                .is_none_or(|expr| has(expr, is_name) && !has(expr, |part| self.is_aggregate(part)))
        };
        if matches!(
            (&select.group_by, self.dialect),
            (GroupByExpr::All(_), Dialect::DuckDb)
        ) && self.aggregates_in(select)
            && !select.projection.iter().any(is_key)
        {
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        }
        Ok(())
    }

    /// Settles the names in `ORDER BY`. A name that is a whole key means an alias before a column.
    /// So does a name inside a key in Spark, but not in DuckDB.
    pub(super) fn order_aliases(&mut self, query: &mut Query) {
        let (SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by) else {
            return;
        };
        let OrderByKind::Expressions(keys) = &mut order.kind else {
            return;
        };
        let is_column = columns_first(self, select);
        let is_duckdb = self.dialect == Dialect::DuckDb;
        for key in keys.iter_mut().filter(|key| as_name(&key.expr).is_none()) {
            self.names(key, |name, is_aggregated| {
                ((is_duckdb || is_aggregated) && is_column(name, is_aggregated))
                    .then_some((Placeholder::ColumnFirst, None))
            });
        }
    }

    fn aggregates_in(&self, select: &Select) -> bool {
        select
            .projection
            .iter()
            .filter_map(item_expr)
            .any(|expr| has(expr, |part| self.is_aggregate(part)))
    }
}

fn has(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(expr, |part| {
        if is_wanted(part) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
    .is_break()
}

/// A test of whether a name that is an alias still means a column. After grouping, only a key or an
/// aggregate's argument can.
fn columns_first(
    inserter: &PlaceholderInserter,
    select: &Select,
) -> impl Fn(&str, bool) -> bool + use<> {
    let aliases: HashSet<_> = select
        .projection
        .iter()
        .filter_map(new_name)
        .cloned()
        .collect();
    let keys = match &select.group_by {
        GroupByExpr::Expressions(keys, _) => Some(keys),
        GroupByExpr::All(_) => None,
    };
    let is_grouped = inserter.aggregates_in(select) || keys.is_none_or(|keys| !keys.is_empty());
    let keys: HashSet<_> = keys
        .into_iter()
        .flatten()
        .filter_map(as_name)
        .map(|name| name.value.clone())
        .collect();
    move |name, is_aggregated| {
        aliases.contains(name) && (is_aggregated || !is_grouped || keys.contains(name))
    }
}
