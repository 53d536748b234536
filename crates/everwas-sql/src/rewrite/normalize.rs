//! Normalizes the syntax tree before DataFusion sees it.
//!
//! Columns get stable names, every name is put in lower case (see [`Spellings`]), a few forms are
//! respelled as DataFusion needs, and what would write or be silently ignored is refused.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, Function, Ident, JoinConstraint, JoinOperator,
    NamedWindowExpr, ObjectName, ObjectNamePart, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier, Statement, Subscript, TableAlias,
    TableFactor, Value, VisitMut, VisitorMut, WildcardAdditionalOptions, WindowFrameBound,
    WindowSpec, WindowType,
};
use everwas_core::error::{Error, Result};

use crate::syntax::{Spellings, as_name, first_select, join_constraint, table_alias};

/// Normalizes a query, and says how its names were spelled. `is_model` is false for a query whose
/// rows are only shown.
pub(crate) fn query(query: &mut Query, is_model: bool) -> Result<Spellings> {
    let mut first = Vec::new();
    if let Some(select) = first_select(&mut query.body) {
        name_columns(
            select,
            if is_model {
                SelectRole::Model
            } else {
                SelectRole::Shown
            },
        );
        first.extend(
            select
                .projection
                .iter()
                .filter_map(given_name)
                .map(|name| name.value.clone()),
        );
    }
    let mut normalizer = Normalizer::default();
    if let ControlFlow::Break(error) = query.visit(&mut normalizer) {
        return Err(error);
    }
    // The outermost `SELECT` has the last word on how the columns of the result are spelled.
    for name in &first {
        normalizer.0.set_column(name);
    }
    Ok(normalizer.0)
}

/// Normalizes an expression, and says how its names were spelled.
pub(crate) fn expr(expr: &mut Expr) -> Result<Spellings> {
    let mut normalizer = Normalizer::default();
    expr.visit(&mut normalizer)
        .break_value()
        .map_or(Ok(normalizer.0), Err)
}

fn under_casts(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => under_casts(expr),
        _ => expr,
    }
}

/// The name that the query gives an item: its alias, or the column under its casts.
fn given_name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::UnnamedExpr(expr) => as_name(under_casts(expr)),
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        _ => None,
    }
}

/// What the columns of a `SELECT` become.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SelectRole {
    /// The columns of a model.
    Model,
    /// A result that is only shown.
    Shown,
    /// The columns of a subquery, or of a later branch of a union.
    Inner,
}

/// Makes `x::INT` and `t.s.x` keep the name `x`.
///
/// The result's other expressions are named by their SQL, since DataFusion's names for them change
/// between releases.
fn name_columns(select: &mut Select, role: SelectRole) {
    let mut taken = HashSet::new();
    let names = select
        .projection
        .iter()
        .filter_map(given_name)
        .map(|name| name.value.to_lowercase());
    let repeated: HashSet<_> = names.filter(|name| !taken.insert(name.clone())).collect();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let is_repeated = |name: &Ident| repeated.contains(&name.value.to_lowercase());
        let alias = match (as_name(under_casts(expr)), &*expr) {
            (_, Expr::Identifier(_)) => continue,
            // `a.id` and `b.id` can stand side by side as long as they keep their tables.
            (Some(name), Expr::CompoundIdentifier(_)) if is_repeated(name) => continue,
            (Some(name), _) if is_repeated(name) && role == SelectRole::Shown => {
                Ident::with_quote('"', expr.to_string())
            }
            (Some(name), _) => name.clone(),
            (None, Expr::Function(function))
                if function.name.to_string().eq_ignore_ascii_case("unnest") =>
            {
                continue;
            }
            (None, _) if role != SelectRole::Inner => Ident::with_quote('"', expr.to_string()),
            (None, _) => continue,
        };
        *item = SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias,
        };
    }
}

/// Gives other names to the repeats among the columns of a `SELECT` whose names nobody sees.
fn number_repeats(select: &mut Select) {
    let mut taken = HashSet::new();
    for (place, item) in select.projection.iter_mut().enumerate() {
        let Some(name) = given_name(item).map(|name| name.value.to_lowercase()) else {
            continue;
        };
        if !taken.insert(name.clone())
            && let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
        {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', format!("{name} {place}")),
            };
        }
    }
}

/// Numbers the repeats in each branch of a set operation but the first, which names the columns.
fn number_later_branches(body: &mut SetExpr) {
    use SetQuantifier::{All, Distinct, None};
    if let SetExpr::SetOperation {
        left,
        right,
        set_quantifier,
        ..
    } = body
    {
        number_later_branches(left);
        number_later_branches(right);
        if let (All | Distinct | None, Some(select)) = (set_quantifier, first_select(right)) {
            number_repeats(select);
        }
    }
}

/// The visitor that normalizes, with the spellings that it has met.
#[derive(Default)]
struct Normalizer(Spellings);

/// Puts a name in lower case.
fn fold(name: &mut Ident) {
    name.value = name.value.to_lowercase();
}

fn fold_path(path: &mut ObjectName) {
    for part in &mut path.0 {
        if let ObjectNamePart::Identifier(name) = part {
            fold(name);
        }
    }
}

fn fold_wildcard(options: &mut WildcardAdditionalOptions) {
    match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => fold_path(name),
        Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(fold_path),
        None => {}
    }
    if let Some(except) = &mut options.opt_except {
        fold(&mut except.first_element);
        except.additional_elements.iter_mut().for_each(fold);
    }
    for item in options
        .opt_replace
        .iter_mut()
        .flat_map(|replace| &mut replace.items)
    {
        fold(&mut item.column_name);
    }
}

fn fold_joins(joins: &mut [datafusion::sql::sqlparser::ast::Join]) {
    for join in joins {
        match &join.join_operator {
            JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
            JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
            _ => {}
        }
        if let Some(JoinConstraint::Using(names)) = join_constraint(&mut join.join_operator) {
            names.iter_mut().for_each(fold_path);
        }
    }
}

impl Normalizer {
    fn fold_alias(&mut self, alias: &mut TableAlias) {
        fold(&mut alias.name);
        for column in &mut alias.columns {
            self.0.set_column(&column.name.value);
            fold(&mut column.name);
        }
    }

    fn mention(&mut self, name: &mut Ident) {
        self.0.mention(&name.value);
        fold(name);
    }
}

/// In a window's frame, DataFusion takes `INTERVAL '6 DAYS'` but not `INTERVAL 6 DAYS`.
fn spell_frame(window: &mut WindowSpec) {
    use WindowFrameBound::{Following, Preceding};
    for bound in window
        .window_frame
        .iter_mut()
        .flat_map(|frame| frame.end_bound.iter_mut().chain([&mut frame.start_bound]))
    {
        if let Preceding(Some(offset)) | Following(Some(offset)) = bound
            && let Expr::Interval(interval) = &mut **offset
            && let Expr::Value(count) = &*interval.value
            && let Some(unit) = interval.leading_field.take()
        {
            let text = format!("{} {unit}", count.to_string().trim_matches('\''));
            *interval.value = Expr::value(Value::SingleQuotedString(text));
        }
    }
}

fn only_queries() -> ControlFlow<Error> {
    ControlFlow::Break(
        Error::project("only a query can be run")
            .with_hint("tables are written by `everwas run` alone"),
    )
}

impl VisitorMut for Normalizer {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &mut Statement) -> ControlFlow<Error> {
        only_queries()
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.fold_alias(&mut cte.alias);
        }
        number_later_branches(&mut query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return only_queries();
        }
        // `FROM t` alone means all its columns.
        if select.projection.is_empty() {
            select
                .projection
                .push(SelectItem::Wildcard(WildcardAdditionalOptions::default()));
        }
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                spell_frame(window);
            }
        }
        name_columns(select, SelectRole::Inner);
        for item in &mut select.projection {
            if let Some(name) = given_name(item) {
                self.0.set_column(&name.value);
            }
            match item {
                SelectItem::ExprWithAlias { alias, .. } => fold(alias),
                SelectItem::Wildcard(options) => fold_wildcard(options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    // It may be a struct, under a name that its column once had.
                    for name in table.0.iter().filter_map(ObjectNamePart::as_ident) {
                        self.0.mention(&name.value);
                    }
                    fold_path(table);
                    fold_wildcard(options);
                }
                _ => {}
            }
        }
        select
            .from
            .iter_mut()
            .for_each(|table| fold_joins(&mut table.joins));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match factor {
            // DataFusion would ignore the sample and give every row.
            TableFactor::Table {
                sample: Some(_), ..
            }
            | TableFactor::Derived {
                sample: Some(_), ..
            } => {
                return ControlFlow::Break(
                    Error::project("`TABLESAMPLE` is not supported")
                        .with_hint("use `WHERE` or `LIMIT`"),
                );
            }
            TableFactor::Table { name, .. } => fold_path(name),
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => fold_joins(&mut table_with_joins.joins),
            _ => {}
        }
        if let Some(alias) = table_alias(factor) {
            self.fold_alias(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            // `AT TIME ZONE` shifts one way for a timestamp with a zone and the other way for one
            // without, and we have one type for both.
            Expr::AtTimeZone { .. } => {
                let hint = "use `to_utc_timestamp(local, zone)` or `from_utc_timestamp(utc, zone)`";
                return ControlFlow::Break(
                    Error::project("`AT TIME ZONE` is not supported").with_hint(hint),
                );
            }
            Expr::Identifier(name) => self.mention(name),
            Expr::InSubquery { subquery, .. } | Expr::Exists { subquery, .. } => {
                if let Some(select) = first_select(&mut subquery.body) {
                    number_repeats(select);
                }
            }
            Expr::Function(Function {
                over: Some(WindowType::WindowSpec(window)),
                ..
            }) => spell_frame(window),
            Expr::CompoundIdentifier(parts) => parts.iter_mut().for_each(|part| self.mention(part)),
            // After the column's own name, DataFusion takes `items[1]['price']` but not
            // `items[1].price`.
            Expr::CompoundFieldAccess { root, access_chain } => {
                let is_named = matches!(**root, Expr::Identifier(_));
                for access in access_chain
                    .iter_mut()
                    .skip_while(|access| is_named && matches!(access, AccessExpr::Dot(_)))
                {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        let index = Expr::value(Value::SingleQuotedString(field.value.clone()));
                        *access = AccessExpr::Subscript(Subscript::Index { index });
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
