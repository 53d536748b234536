//! Joins, and the keys of `USING`.
//!
//! Such a key is one column, whose value is from whichever side has a row. DataFusion takes it from
//! one side: for `*`, from the table whose name sorts first.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ReplaceSelectElement,
    ReplaceSelectItem, Select, SelectItem, SelectItemQualifiedWildcardKind, Spanned, TableFactor,
    TableWithJoins, VisitorMut, WildcardAdditionalOptions,
};
use everwas_rules::dialect::Dialect;

use super::{Placeholder, PlaceholderInserter, flow};
use crate::syntax::{join_constraint, table_alias};

fn using(operator: &mut JoinOperator) -> Vec<Ident> {
    let Some(JoinConstraint::Using(names)) = join_constraint(operator) else {
        return Vec::new();
    };
    names
        .iter()
        .filter_map(|name| name.0.last()?.as_ident().cloned())
        .collect()
}

/// Whether the join keeps the right side's rows that have no match.
fn keeps_right(operator: &JoinOperator) -> bool {
    matches!(
        operator,
        JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_)
    )
}

/// Whether the join only filters its left side, and adds no columns.
fn is_filter(operator: &JoinOperator) -> bool {
    matches!(
        operator,
        JoinOperator::LeftSemi(_) | JoinOperator::LeftAnti(_)
    )
}

fn table_name(factor: &mut TableFactor) -> Option<ObjectName> {
    match (
        table_alias(factor).map(|alias| alias.name.clone()),
        &*factor,
    ) {
        (Some(alias), _) => Some(vec![alias].into()),
        (None, TableFactor::Table { name, .. }) => Some(name.clone()),
        _ => None,
    }
}

/// The visitor for DataFusion's own SQL, which gets no placeholders. It spells `*` out, and refuses
/// the keys of outer joins that DataFusion would get wrong.
pub(crate) struct OuterKeys(pub PlaceholderInserter);

impl VisitorMut for OuterKeys {
    type Break = DataFusionError;

    fn post_visit_table_factor(
        &mut self,
        factor: &mut TableFactor,
    ) -> ControlFlow<DataFusionError> {
        let TableFactor::NestedJoin {
            table_with_joins, ..
        } = factor
        else {
            return ControlFlow::Continue(());
        };
        flow(self.0.check_joins(table_with_joins, true))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        flow(
            select
                .from
                .iter_mut()
                .try_for_each(|from| self.0.check_joins(from, false))
                .and_then(|()| self.select(select)),
        )
    }
}

impl OuterKeys {
    fn select(&mut self, select: &mut Select) -> Result<()> {
        let joins = select
            .from
            .iter_mut()
            .flat_map(|from| &mut from.joins)
            .map(|join| &mut join.join_operator);
        let mut is_outer = false;
        let mut merged = Vec::new();
        for join in joins {
            let keys = using(join);
            is_outer |= !keys.is_empty()
                && (keeps_right(join)
                    || matches!(join, JoinOperator::Left(_) | JoinOperator::LeftOuter(_)));
            if keeps_right(join) {
                merged.extend(keys.into_iter().map(|key| key.value));
            }
        }
        if !is_outer {
            return Ok(());
        }
        self.0.spell_stars(select)?;
        let mut is_read = false;
        self.0.names(select, |name, _| {
            is_read |= merged.iter().any(|key| key == name);
            None
        });
        if is_read {
            let hint = "write `coalesce(a.key, b.key)`, or give the model `dialect duckdb`";
            return self.0.refuse(
                "the key of a `FULL` or `RIGHT` join with `USING`",
                hint,
                select.select_token.0.span,
            );
        }
        Ok(())
    }
}

impl PlaceholderInserter {
    /// Refuses the joins that DataFusion would get wrong. `is_nested` says that they stand in
    /// brackets.
    pub(super) fn check_joins(&self, from: &mut TableWithJoins, is_nested: bool) -> Result<()> {
        let mut merged = Vec::new();
        for join in &mut from.joins {
            use JoinOperator as J;
            match &join.join_operator {
                J::Semi(on) => join.join_operator = J::LeftSemi(on.clone()),
                J::Anti(on) => join.join_operator = J::LeftAnti(on.clone()),
                _ => {}
            }
            let keys = using(&mut join.join_operator);
            let is_inner = matches!(join.join_operator, J::Join(_) | J::Inner(_));
            let is_merged = keys.iter().any(|key| merged.contains(&key.value));
            if keeps_right(&join.join_operator) {
                merged.extend(keys.into_iter().map(|key| key.value));
            }
            let what = match join_constraint(&mut join.join_operator) {
                // The word `POSITIONAL` has been read as an alias.
                Some(JoinConstraint::None) if self.dialect == Dialect::DuckDb => {
                    "a join with no condition"
                }
                Some(JoinConstraint::Natural) if !is_inner => "an outer `NATURAL` join",
                Some(JoinConstraint::Using(_)) if is_nested && !is_inner => {
                    "an outer join with `USING` in brackets"
                }
                _ if is_merged => "`USING` a key of an earlier `FULL` or `RIGHT` join",
                _ => continue,
            };
            return self.refuse(what, "join with `ON`", join.relation.span());
        }
        Ok(())
    }

    /// Puts a placeholder on each bare name of a key of `USING`.
    pub(super) fn merge_keys(&mut self, select: &mut Select) -> Result<()> {
        let joins = select
            .from
            .iter_mut()
            .flat_map(|from| &mut from.joins)
            .map(|join| &mut join.join_operator);
        let mut keys = Vec::new();
        for join in joins.filter(|join| !is_filter(join)) {
            keys.extend(
                using(join)
                    .into_iter()
                    .map(|key| (key.value, keeps_right(join))),
            );
        }
        if keys.is_empty() {
            return Ok(());
        }
        self.spell_stars(select)?;
        let merged = |name: &str, _| {
            let is_either = keys
                .iter()
                .filter(|(key, _)| key == name)
                .map(|(_, keeps_right)| *keeps_right)
                .max()?;
            Some((Placeholder::Key { is_either }, None))
        };
        self.names(select, merged);
        Ok(())
    }

    fn spell_stars(&self, select: &mut Select) -> Result<()> {
        let at = select.select_token.0.span;
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) => match self.spell_star(&mut select.from) {
                    Some(items) if options.to_string().is_empty() => {
                        select.projection.extend(items);
                    }
                    _ => {
                        return self.refuse(
                            "this `*` over a join with `USING`",
                            "list the columns, or write `a.*`",
                            at,
                        );
                    }
                },
                SelectItem::UnnamedExpr(Expr::Identifier(alias)) => {
                    select.projection.push(named(alias));
                }
                other => select.projection.push(other),
            }
        }
        Ok(())
    }

    /// Spells `*` out table by table. Spark puts the keys first, and DuckDB leaves them where the
    /// left side has them.
    fn spell_star(&self, from: &mut [TableWithJoins]) -> Option<Vec<SelectItem>> {
        let [from] = from else { return None };
        let mut leading = Vec::<Ident>::new();
        let mut replaced = Vec::new();
        let mut others = Vec::new();
        for join in from
            .joins
            .iter_mut()
            .filter(|join| !is_filter(&join.join_operator))
        {
            let keys = using(&mut join.join_operator);
            if self.dialect == Dialect::Spark {
                leading.retain(|key| !keys.contains(key));
                leading.splice(..0, keys.clone());
            } else if keeps_right(&join.join_operator) {
                replaced.extend(keys.clone());
            }
            others.push(star(table_name(&mut join.relation)?, &keys, Vec::new()));
        }
        let first = star(table_name(&mut from.relation)?, &leading, replaced);
        Some(
            leading
                .into_iter()
                .map(named)
                .chain([first])
                .chain(others)
                .collect(),
        )
    }
}

fn named(alias: Ident) -> SelectItem {
    SelectItem::ExprWithAlias {
        expr: Expr::Identifier(alias.clone()),
        alias,
    }
}

/// `table.* EXCLUDE (excluded) REPLACE (key AS key)`.
fn star(table: ObjectName, excluded: &[Ident], replaced: Vec<Ident>) -> SelectItem {
    let excluded: Vec<_> = excluded
        .iter()
        .map(|key| vec![key.clone()].into())
        .collect();
    let replace = |key: Ident| ReplaceSelectElement {
        expr: Expr::Identifier(key.clone()),
        column_name: key,
        as_keyword: true,
    };
    let items: Vec<_> = replaced.into_iter().map(replace).map(Box::new).collect();
    let options = WildcardAdditionalOptions {
        opt_exclude: (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded)),
        opt_replace: (!items.is_empty()).then_some(ReplaceSelectItem { items }),
        ..WildcardAdditionalOptions::default()
    };
    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
}
