//! The clauses of a query that DataFusion would ignore, or read otherwise than the dialect.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, FunctionArg, FunctionArgExpr, GroupByExpr, GroupByWithModifier, Ident,
    JoinConstraint, NamedWindowExpr, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr,
    Spanned, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value, WindowFrameBound,
    WindowSpec,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_rules::dialect::Dialect;

use super::{PlaceholderInserter, start};
use crate::dialect::REWRITE;
use crate::syntax::{first_select, join_constraint};

/// The column that a number stands for in `ORDER BY` and the like, from 1.
fn position(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else {
        return None;
    };
    let Value::Number(digits, _) = &value.value else {
        return None;
    };
    digits.parse().ok()
}

pub(super) fn item_expr(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// Gives a table this name and these columns, where the query gives none.
fn name_table(alias: &mut Option<TableAlias>, name: &str, columns: impl Iterator<Item = String>) {
    let name = Ident::with_quote('"', name);
    let alias = alias.get_or_insert(TableAlias {
        explicit: true,
        name,
        columns: Vec::new(),
        at: None,
    });
    alias.columns.extend(
        columns
            .skip(alias.columns.len())
            .map(TableAliasColumnDef::from_name),
    );
}

impl PlaceholderInserter {
    /// Spells `ORDER BY ALL` out.
    pub(super) fn query(&mut self, query: &mut Query) -> Result<()> {
        let Some(order) = &mut query.order_by else {
            return Ok(());
        };
        if let OrderByKind::All(options) = order.kind {
            let is_plain = matches!(*query.body, SetExpr::Select(_));
            let is_by_name = match &*query.body {
                SetExpr::SetOperation { set_quantifier, .. } => {
                    set_quantifier.to_string().contains("NAME")
                }
                _ => false,
            };
            match first_select(&mut query.body).map(|select| &select.projection) {
                Some(items)
                    if !is_by_name && items.iter().all(|item| item_expr(item).is_some()) =>
                {
                    let number =
                        |place: usize| Expr::value(Value::Number(place.to_string(), false));
                    let key = |place| OrderByExpr {
                        expr: number(place),
                        options,
                        with_fill: None,
                    };
                    order.kind = OrderByKind::Expressions((1..=items.len()).map(key).collect());
                }
                _ if is_plain => {}
                _ => {
                    return self.refuse(
                        "`ORDER BY ALL` here",
                        "list the columns",
                        query.body.span(),
                    );
                }
            }
        }
        if let OrderByKind::Expressions(keys) = &order.kind {
            keys.iter()
                .filter(|key| position(&key.expr).is_some())
                .for_each(|key| self.keep(&key.expr));
        }
        Ok(())
    }

    /// Refuses a join with no condition, as the word `POSITIONAL` has then been read as an alias.
    fn check_joins(&self, from: &mut TableWithJoins) -> Result<()> {
        for join in &mut from.joins {
            let constraint = join_constraint(&mut join.join_operator);
            if self.dialect == Dialect::DuckDb && matches!(constraint, Some(JoinConstraint::None)) {
                let at = join.relation.span();
                return self.refuse("a join with no condition", "join with `ON`", at);
            }
        }
        Ok(())
    }

    pub(super) fn select(&mut self, select: &mut Select) -> Result<()> {
        let at = select.select_token.0.span;
        if let Some(view) = select.lateral_views.first() {
            let hint = "call `explode` in the `SELECT` of a subquery";
            return self.refuse("`LATERAL VIEW`", hint, start(&view.lateral_view));
        }
        select
            .from
            .iter_mut()
            .try_for_each(|from| self.check_joins(from))?;
        self.distinct_on(select, at)?;
        self.group_by(select, at)?;
        for window in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &window.1 {
                self.keep_frame(window)?;
            }
        }
        Ok(())
    }

    /// Replaces each number in `DISTINCT ON` with the item that it stands for.
    fn distinct_on(&self, select: &mut Select, at: Span) -> Result<()> {
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            for key in keys {
                let Some(place) = position(key) else { continue };
                let before = select.projection.get(..place).unwrap_or_default();
                match before
                    .iter()
                    .map(item_expr)
                    .collect::<Option<Vec<_>>>()
                    .as_deref()
                {
                    Some([.., expr]) => *key = Expr::clone(expr),
                    _ => {
                        return self.refuse(
                            format_args!("`DISTINCT ON ({place})` here"),
                            "name the column",
                            at,
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Keeps the numbers in `GROUP BY` as they are, and spells `WITH ROLLUP` and `WITH CUBE` as
    /// DataFusion does.
    fn group_by(&mut self, select: &mut Select, at: Span) -> Result<()> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &mut select.group_by;
        match (&std::mem::take(modifiers)[..], &mut select.group_by) {
            ([], GroupByExpr::All(_)) => {}
            ([], GroupByExpr::Expressions(keys, _)) => {
                keys.iter()
                    .filter(|key| position(key).is_some())
                    .for_each(|key| self.keep(key));
            }
            (
                [way @ (GroupByWithModifier::Rollup | GroupByWithModifier::Cube)],
                GroupByExpr::Expressions(keys, _),
            ) => {
                let sets = keys.drain(..).map(|key| vec![key]).collect();
                keys.push(if *way == GroupByWithModifier::Cube {
                    Expr::Cube(sets)
                } else {
                    Expr::Rollup(sets)
                });
            }
            ([way, ..], _) => return self.refuse(format_args!("`{way}` here"), REWRITE, at),
        }
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            let is_numbered = |key: &&Expr| {
                matches!(key, Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)
                    if sets.iter().flatten().any(|key| position(key).is_some()))
            };
            if let Some(key) = keys.iter().find(is_numbered) {
                return self.refuse(
                    "a column's number in a grouping set",
                    "name the column",
                    start(key),
                );
            }
        }
        Ok(())
    }

    /// Leaves the offsets of a window's frame as they are, since DataFusion reads them as syntax.
    pub(super) fn keep_frame(&mut self, window: &WindowSpec) -> Result<()> {
        // DataFusion would ignore the name.
        if let Some(name) = &window.window_name {
            return self.refuse(
                "a window that builds on another",
                "write the window out in full",
                name.span,
            );
        }
        let bounds = window
            .window_frame
            .iter()
            .flat_map(|frame| frame.end_bound.iter().chain([&frame.start_bound]));
        for bound in bounds {
            if let WindowFrameBound::Preceding(Some(offset))
            | WindowFrameBound::Following(Some(offset)) = bound
            {
                self.keep(offset);
            }
        }
        Ok(())
    }

    /// Checks an item of `FROM`, and gives its columns the names that the dialect does.
    pub(super) fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let is_spark = self.dialect == Dialect::Spark;
        match factor {
            TableFactor::Table {
                version: Some(_),
                name,
                ..
            } => self.refuse(
                "reading an earlier version of a table",
                REWRITE,
                name.span(),
            ),
            TableFactor::Table {
                name,
                with_ordinality: true,
                ..
            } => self.refuse("`WITH ORDINALITY`", "use `row_number()`", name.span()),
            TableFactor::Table { args: None, .. } => Ok(()),
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => self.check_joins(table_with_joins),
            TableFactor::Table {
                name,
                args: Some(args),
                alias,
                ..
            } => {
                let function = name.to_string();
                let column = match (function.as_str(), is_spark) {
                    ("range", true) => "id",
                    ("explode", true) => "col",
                    ("range" | "generate_series" | "unnest", false) => &function,
                    _ => {
                        let hint = "put the file under `sources/`, and read it by its name";
                        return self.refuse(
                            format_args!("the table function `{function}`"),
                            hint,
                            name.span(),
                        );
                    }
                };
                name_table(alias, &function, [column.to_owned()].into_iter());
                if let ("unnest" | "explode", [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))]) =
                    (function.as_str(), &args.args[..])
                {
                    *factor = TableFactor::UNNEST {
                        alias: alias.take(),
                        array_exprs: vec![list.clone()],
                        with_offset: false,
                        with_offset_alias: None,
                        with_ordinality: false,
                    };
                }
                Ok(())
            }
            // A subquery gets a name, so that its columns can be told from the aliases of the
            // `SELECT`.
            TableFactor::Derived {
                subquery, alias, ..
            } => {
                let width = match &*subquery.body {
                    SetExpr::Values(values) => {
                        values.rows.first().map_or(0, |row| row.content.len())
                    }
                    _ => 0,
                };
                self.subqueries += 1;
                let columns =
                    (0..width).map(|index| format!("col{}", index + usize::from(is_spark)));
                name_table(alias, &format!("subquery {}", self.subqueries), columns);
                Ok(())
            }
            TableFactor::UNNEST {
                alias, array_exprs, ..
            } if !is_spark && array_exprs.len() == 1 => {
                name_table(alias, "unnest", ["unnest".to_owned()].into_iter());
                Ok(())
            }
            TableFactor::Pivot { .. } => {
                self.refuse("`PIVOT`", "use aggregates with `FILTER`", factor.span())
            }
            TableFactor::Unpivot { .. } => {
                self.refuse("`UNPIVOT`", "use `UNION ALL`", factor.span())
            }
            _ => self.refuse(format_args!("`{factor}` in `FROM`"), REWRITE, factor.span()),
        }
    }
}
