//! Spells `USING` and `NATURAL` as `ON`.
//!
//! The key of such a join is one column, whose value is from whichever side has a row. DataFusion
//! takes it from one side. So `*` is written out, and so is each bare name of a key.
//!
//! That needs each table's columns, which only DataFusion's planner knows. So a copy of the query is
//! planned with cross joins and marked tables, and a planner extension notes their columns. The
//! first `SELECT` whose tables are all known depends on no other, so it is rewritten, and so on.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, OrderBy, Query, Select, SelectItem,
    SetExpr, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use everwas_core::error::Error;
use everwas_rules::dialect::Dialect;
use parking_lot::Mutex;

use super::wildcard;
use crate::errors::carry;
use crate::syntax::{call, join_constraint, table_alias, table_alias_slot};

/// How a marked table's alias starts. Its `SELECT`'s number, its own and its real alias follow.
const MARK: &str = "Table ";

/// Plans `query`. `plan` must plan a query, with the extension if there is one. `hidden` names the
/// columns that `NATURAL` does not join by.
pub(crate) fn plan(
    mut query: Query,
    dialect: Dialect,
    hidden: &HashSet<&str>,
    plan: impl Fn(Query, Option<Arc<dyn RelationPlanner>>) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let _ = query.visit(&mut NestedJoins);
    loop {
        let mut trial = query.clone();
        let mut counts = Vec::new();
        each_select(&mut trial, |number, select, _| {
            counts.push(mark(number, select));
        });
        if counts.is_empty() {
            return plan(query, None);
        }
        let probe = Arc::new(Probe::default());
        let tried = plan(trial, Some(probe.clone()));
        let Some((reached, tables)) = probe.first_whole(&counts) else {
            // The planner has stopped at a mistake, or has no use for those that are left.
            return tried;
        };
        let mut speller = Speller {
            dialect,
            hidden,
            tables: tables.into_iter(),
        };
        let mut outcome = Ok(());
        each_select(&mut query, |number, select, order| {
            if number == reached {
                outcome = speller.select(select, order);
            }
        });
        outcome.map_err(carry)?;
    }
}

fn is_shorthand(operator: &mut JoinOperator) -> bool {
    matches!(
        join_constraint(operator),
        Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
    )
}

fn has_shorthand(from: &mut TableWithJoins) -> bool {
    let is_inside = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin {
            table_with_joins, ..
        } => has_shorthand(table_with_joins),
        _ => false,
    };
    is_inside(&mut from.relation)
        || (from.joins.iter_mut())
            .any(|join| is_shorthand(&mut join.join_operator) || is_inside(&mut join.relation))
}

/// Makes a subquery of `(a JOIN b USING (k)) AS name`.
struct NestedJoins;

impl VisitorMut for NestedJoins {
    type Break = Infallible;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::NestedJoin {
            table_with_joins,
            alias: alias @ Some(_),
        } = factor
            && has_shorthand(table_with_joins)
            && let Ok(mut subquery) = Dialect::Native.parse_query("SELECT * FROM t")
            && let SetExpr::Select(select) = &mut *subquery.body
        {
            select.from = vec![TableWithJoins::clone(table_with_joins)];
            *factor = TableFactor::Derived {
                lateral: false,
                subquery: Box::new(subquery),
                alias: alias.take(),
                sample: None,
            };
        }
        ControlFlow::Continue(())
    }
}

/// Calls `each` on every `SELECT` that has such a join, with its number and its `ORDER BY`.
fn each_select(query: &mut Query, each: impl FnMut(usize, &mut Select, Option<&mut OrderBy>)) {
    struct Visitor<F>(usize, F);
    impl<F: FnMut(usize, &mut Select, Option<&mut OrderBy>)> VisitorMut for Visitor<F> {
        type Break = Infallible;

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
            let mut waiting = vec![(&mut *query.body, query.order_by.as_mut())];
            while let Some((body, order)) = waiting.pop() {
                match body {
                    SetExpr::SetOperation { left, right, .. } => {
                        waiting.extend([(&mut **left, None), (&mut **right, None)]);
                    }
                    SetExpr::Select(select) => {
                        if !select.from.iter_mut().any(has_shorthand) {
                            continue;
                        }
                        self.1(self.0, select, order);
                        self.0 += 1;
                    }
                    _ => {}
                }
            }
            ControlFlow::Continue(())
        }
    }
    let _ = query.visit(&mut Visitor(0, each));
}

/// Gives a table an alias, unless it is read by its name.
fn name_table(factor: &mut TableFactor, number: usize) {
    let name = match &*factor {
        TableFactor::Table { args: None, .. } => return,
        TableFactor::Table { name, .. } => name.to_string(),
        _ => format!("table {number}"),
    };
    if let Some(slot) = table_alias_slot(factor) {
        slot.get_or_insert(alias(name));
    }
}

fn alias(name: String) -> TableAlias {
    TableAlias {
        explicit: true,
        name: Ident::with_quote('"', name),
        columns: Vec::new(),
        at: None,
    }
}

/// Marks the tables of a `SELECT`, and leaves the keys out of its joins. Returns their count.
fn mark(number: usize, select: &mut Select) -> usize {
    fn mark_all(number: usize, from: &mut TableWithJoins, count: &mut usize) {
        for join in &mut from.joins {
            if let Some(constraint) = join_constraint(&mut join.join_operator) {
                *constraint = JoinConstraint::On(Expr::value(Value::Boolean(true)));
            }
        }
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        for factor in [&mut from.relation].into_iter().chain(joined) {
            if let TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } = factor
            {
                mark_all(number, table_with_joins, count);
                continue;
            }
            name_table(factor, *count);
            if let Some(slot) = table_alias_slot(factor) {
                let name = &mut slot.get_or_insert(alias(String::new())).name;
                *name = Ident::with_quote('"', format!("{MARK}{number} {count} {}", name.value));
            }
            *count += 1;
        }
    }
    let mut count = 0;
    for from in &mut select.from {
        mark_all(number, from, &mut count);
    }
    count
}

/// Notes the columns of each marked table, in the order in which they are planned.
#[derive(Debug, Default)]
struct Probe(Mutex<Vec<(usize, usize, Vec<Column>)>>);

impl Probe {
    /// The first `SELECT` to have all its tables planned, and their columns.
    fn first_whole(&self, counts: &[usize]) -> Option<(usize, Vec<Vec<Column>>)> {
        let mut selects = vec![BTreeMap::new(); counts.len()];
        for (select, table, columns) in self.0.lock().drain(..) {
            let tables = selects.get_mut(select)?;
            tables.insert(table, columns);
            if tables.len() == counts[select] {
                return Some((select, std::mem::take(tables).into_values().collect()));
            }
        }
        None
    }
}

impl RelationPlanner for Probe {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let read = |alias: &mut TableAlias| {
            let mut parts = alias.name.value.strip_prefix(MARK)?.splitn(3, ' ');
            let numbers = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            alias.name.value = parts.next()?.to_owned();
            Some(numbers)
        };
        let Some((select, number)) = table_alias(&mut table).and_then(read) else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        if let Some(slot) = table_alias_slot(&mut table) {
            slot.take_if(|alias| alias.name.value.is_empty());
        }
        let plan = context.plan(table)?;
        self.0
            .lock()
            .push((select, number, plan.schema().columns()));
        let planned = PlannedRelation::new(plan, None);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// A column of a join, as `*` gives it.
struct Joined {
    name: String,
    value: Expr,
    is_key: bool,
}

/// Rewrites one `SELECT`.
struct Speller<'a> {
    dialect: Dialect,
    hidden: &'a HashSet<&'a str>,
    /// The columns of the tables that are yet to come.
    tables: std::vec::IntoIter<Vec<Column>>,
}

impl Speller<'_> {
    fn select(&mut self, select: &mut Select, order: Option<&mut OrderBy>) -> Result<(), Error> {
        let mut columns = Vec::new();
        let mut count = 0;
        for from in &mut select.from {
            columns.extend(self.joins(from, &mut count)?);
        }
        for mut item in std::mem::take(&mut select.projection) {
            let name = match &item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.value.clone()),
                _ => None,
            };
            spell_keys(&mut item, &columns, &[]);
            match (item, name) {
                (SelectItem::Wildcard(options), _) => {
                    let all = columns.iter().map(|it| (it.name.clone(), it.value.clone()));
                    let all = wildcard::spell("`*`", "column", all.collect(), &options)?;
                    select.projection.extend(all.into_iter().map(named));
                }
                (SelectItem::UnnamedExpr(value), Some(name)) => {
                    select.projection.push(named((name, value)));
                }
                (item, _) => select.projection.push(item),
            }
        }
        spell_keys(&mut select.selection, &columns, &[]);
        spell_keys(&mut select.group_by, &columns, &[]);
        spell_keys(&mut select.having, &columns, &[]);
        spell_keys(&mut select.qualify, &columns, &[]);
        spell_keys(&mut select.named_window, &columns, &[]);
        // These take a name for an alias first.
        let aliases = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.as_str()),
            _ => None,
        });
        let aliases: Vec<_> = aliases.collect();
        spell_keys(&mut select.distinct, &columns, &aliases);
        if let Some(order) = order {
            spell_keys(order, &columns, &aliases);
        }
        Ok(())
    }

    fn table(&mut self, factor: &mut TableFactor, count: &mut usize) -> Result<Vec<Joined>, Error> {
        if let TableFactor::NestedJoin {
            table_with_joins,
            alias: None,
        } = factor
        {
            return self.joins(table_with_joins, count);
        }
        name_table(factor, *count);
        *count += 1;
        let joined = |column: Column| {
            let mut parts = column.relation.map(|it| it.to_vec()).unwrap_or_default();
            parts.push(column.name.clone());
            let parts = parts.into_iter().map(|part| Ident::with_quote('"', part));
            Joined {
                name: column.name,
                value: Expr::CompoundIdentifier(parts.collect()),
                is_key: false,
            }
        };
        Ok(self
            .tables
            .next()
            .into_iter()
            .flatten()
            .map(joined)
            .collect())
    }

    fn joins(
        &mut self,
        from: &mut TableWithJoins,
        count: &mut usize,
    ) -> Result<Vec<Joined>, Error> {
        use JoinOperator as J;
        let mut left = self.table(&mut from.relation, count)?;
        for join in &mut from.joins {
            let mut right = self.table(&mut join.relation, count)?;
            let operator = join.join_operator.clone();
            let constraint = join_constraint(&mut join.join_operator);
            let names = constraint.as_deref().map(|it| self.keys(it, &left, &right));
            let mut keys = Vec::new();
            let mut tests = Vec::new();
            for name in names.into_iter().flatten() {
                let (at, theirs) = (find(&left, &name, "left")?, find(&right, &name, "right")?);
                let (ours, theirs) = (left[at].value.clone(), right[theirs].value.clone());
                tests.push(binary(ours.clone(), BinaryOperator::Eq, theirs.clone()));
                left[at].is_key = true;
                left[at].value = match operator {
                    J::Right(_) | J::RightOuter(_) => theirs,
                    J::FullOuter(_) => call(Ident::new("coalesce"), [ours, theirs]),
                    _ => ours,
                };
                keys.push(name);
            }
            match constraint {
                Some(JoinConstraint::On(test)) => {
                    spell_keys(test, &left, &[]);
                    spell_keys(test, &right, &[]);
                }
                Some(shorthand @ (JoinConstraint::Using(_) | JoinConstraint::Natural)) => {
                    let all = tests
                        .into_iter()
                        .reduce(|a, b| binary(a, BinaryOperator::And, b));
                    *shorthand =
                        JoinConstraint::On(all.unwrap_or(Expr::value(Value::Boolean(true))));
                }
                _ => {}
            }
            if self.dialect == Dialect::Spark {
                let place = |it: &Joined| keys.iter().position(|key| *key == it.name);
                left.sort_by_key(|it| place(it).unwrap_or(keys.len()));
            }
            match operator {
                J::LeftSemi(_) | J::LeftAnti(_) => {}
                J::RightSemi(_) | J::RightAnti(_) => left = right,
                _ => left.extend(right.extract_if(.., |it| !keys.contains(&it.name))),
            }
        }
        Ok(left)
    }

    fn keys(&self, constraint: &JoinConstraint, left: &[Joined], right: &[Joined]) -> Vec<String> {
        match constraint {
            JoinConstraint::Using(names) => names
                .iter()
                .map(|it| wildcard::parts(it).join("."))
                .collect(),
            JoinConstraint::Natural => {
                let is_common = |name: &String| {
                    !self.hidden.contains(name.as_str()) && right.iter().any(|it| it.name == *name)
                };
                left.iter()
                    .map(|it| it.name.clone())
                    .filter(is_common)
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The place of a key among the columns of one side.
fn find(columns: &[Joined], name: &str, side: &str) -> Result<usize, Error> {
    let mut places = (0..columns.len()).filter(|at| columns[*at].name == name);
    let problem = match (places.next(), places.next()) {
        (Some(at), None) => return Ok(at),
        (None, _) => "no column",
        _ => "more than one column",
    };
    let message = format!("the {side} side of a join by `{name}` has {problem} `{name}`");
    Err(Error::project(message).with_hint("check the name, or join with `ON`"))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

/// A column of a table keeps that table, so that `a.v` and `b.v` can stand side by side.
fn named((name, expr): (String, Expr)) -> SelectItem {
    if crate::syntax::as_name(&expr).is_some_and(|it| it.value == name) {
        return SelectItem::UnnamedExpr(expr);
    }
    let alias = Ident::with_quote('"', name);
    SelectItem::ExprWithAlias { expr, alias }
}

/// Replaces each bare name of a key outside subqueries with its value, but for the `spared` ones.
fn spell_keys(syntax: &mut impl VisitMut, columns: &[Joined], spared: &[&str]) {
    struct Visitor<F>(usize, F);
    impl<F: Fn(&str) -> Option<Expr>> VisitorMut for Visitor<F> {
        type Break = Infallible;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
            if let (Expr::Identifier(name), 0) = (&*expr, self.0)
                && let Some(value) = self.1(&name.value)
            {
                *expr = value;
            }
            ControlFlow::Continue(())
        }
    }
    let value = |name: &str| {
        let mut named = columns.iter().filter(|it| it.name == name);
        let only = named
            .next()
            .filter(|it| it.is_key && named.next().is_none())?;
        (!spared.contains(&name)).then(|| only.value.clone())
    };
    let _ = syntax.visit(&mut Visitor(0, value));
}
