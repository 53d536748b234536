//! What `*` stands for: not `_file_name` and `_file_time`, and not what its options leave out.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};
use everwas_core::error::{Error, Result};
use everwas_rules::names::{self, TableName};

use crate::syntax::{join_constraint, table_alias};

/// Adds an `EXCLUDE` to each `*` over a table with `hidden` columns, and spells `b.*` as `a.b.*`,
/// as DataFusion needs.
pub(crate) fn resolve(query: &mut Query, hidden: &HashMap<TableName, Vec<String>>) {
    let _ = query.visit(&mut HiddenColumnExcluder(hidden));
}

struct HiddenColumnExcluder<'a>(&'a HashMap<TableName, Vec<String>>);

/// The tables of one `FROM`.
#[derive(Default)]
struct FromTables<'a> {
    /// Each table's name or alias, and its hidden columns.
    list: Vec<(Option<ObjectName>, &'a [String])>,
    /// Whether `*` differs from all the columns of each table in turn, as it does after `USING`.
    merges_columns: bool,
}

impl<'a> HiddenColumnExcluder<'a> {
    fn collect(&self, from: &mut TableWithJoins, tables: &mut FromTables<'a>) {
        self.add(&mut from.relation, tables);
        for join in &mut from.joins {
            use JoinOperator as J;
            let operator = &mut join.join_operator;
            tables.merges_columns |= matches!(
                operator,
                J::LeftSemi(_) | J::RightSemi(_) | J::LeftAnti(_) | J::RightAnti(_)
            ) || matches!(
                join_constraint(operator),
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            );
            self.add(&mut join.relation, tables);
        }
    }

    fn add(&self, factor: &mut TableFactor, tables: &mut FromTables<'a>) {
        let alias = table_alias(factor).map(|alias| ObjectName::from(vec![alias.name.clone()]));
        match factor {
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => {
                tables.merges_columns |= alias.is_some();
                self.collect(table_with_joins, tables);
            }
            TableFactor::Table {
                name, args: None, ..
            } => {
                let hidden = self
                    .0
                    .get(&TableName::new(parts(name)))
                    .map_or(&[][..], Vec::as_slice);
                tables
                    .list
                    .push((alias.or_else(|| Some(name.clone())), hidden));
            }
            _ => tables.list.push((alias, &[])),
        }
    }
}

pub(super) fn parts(name: &ObjectName) -> Vec<&str> {
    name.0
        .iter()
        .filter_map(|part| Some(part.as_ident()?.value.as_str()))
        .collect()
}

/// The names and values that a star with these options makes of `all`. `owner` and `noun` are for
/// messages: what has them, and what they are.
pub(super) fn spell(
    owner: &str,
    noun: &str,
    mut all: Vec<(String, Expr)>,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<(String, Expr)>> {
    if options.opt_ilike.is_some() || options.opt_rename.is_some() || options.opt_alias.is_some() {
        let error = Error::project(format!("`*{options}` is not supported"));
        return Err(error.with_hint(format!("list the {noun}s")));
    }
    let mut left_out: Vec<_> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![parts(name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(parts).collect(),
        None => Vec::new(),
    };
    if let Some(except) = &options.opt_except {
        let names = except
            .additional_elements
            .iter()
            .chain([&except.first_element]);
        left_out.extend(names.map(|name| vec![name.value.as_str()]));
    }
    let is_meant = |path: &[&str], (name, value): &(String, Expr)| match (path, value) {
        ([only], _) => names::same(name, only),
        (_, Expr::CompoundIdentifier(whole)) => {
            let whole: Vec<_> = whole.iter().map(|part| part.value.as_str()).collect();
            whole.ends_with(path)
        }
        _ => false,
    };
    let replaced = || options.opt_replace.iter().flat_map(|it| &it.items);
    let replaced_names = replaced().map(|it| vec![it.column_name.value.as_str()]);
    let mut named = left_out.iter().cloned().chain(replaced_names);
    if let Some(path) = named.find(|path| !all.iter().any(|it| is_meant(path, it))) {
        let name = path.join(".");
        let known: Vec<_> = all.iter().map(|(name, _)| name.as_str()).collect();
        let hint = names::suggestion(&name, &format!("{noun}s"), known);
        return Err(Error::project(format!("{owner} has no {noun} `{name}`")).with_hint(hint));
    }
    all.retain(|it| !left_out.iter().any(|path| is_meant(path, it)));
    for (name, value) in &mut all {
        if let Some(item) = replaced().find(|it| names::same(name, &it.column_name.value)) {
            value.clone_from(&item.expr);
        }
    }
    Ok(all)
}

fn exclude<'a>(options: &mut WildcardAdditionalOptions, hidden: impl Iterator<Item = &'a String>) {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    for column in hidden {
        let excepted = options.opt_except.iter().flat_map(|except| {
            except
                .additional_elements
                .iter()
                .chain([&except.first_element])
        });
        if !names.iter().any(|name| parts(name) == [column])
            && !excepted.into_iter().any(|name| name.value == *column)
        {
            names.push(vec![Ident::new(column)].into());
        }
    }
    options.opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
}

/// Replaces each `*` that has no options with `a.*, b.*` for these tables.
fn qualify_wildcards(select: &mut Select, tables: &[ObjectName]) {
    for item in std::mem::take(&mut select.projection) {
        match item {
            SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                for table in tables {
                    let kind = SelectItemQualifiedWildcardKind::ObjectName(table.clone());
                    select
                        .projection
                        .push(SelectItem::QualifiedWildcard(kind, options.clone()));
                }
            }
            other => select.projection.push(other),
        }
    }
}

impl VisitorMut for HiddenColumnExcluder<'_> {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let mut tables = FromTables::default();
        select
            .from
            .iter_mut()
            .for_each(|from| self.collect(from, &mut tables));
        let names: Option<Vec<_>> = tables.list.iter().map(|(name, _)| name.clone()).collect();
        // One `EXCLUDE` cannot name a column of two tables, so `*` becomes `a.*, b.*` where that
        // means the same.
        let has_hidden = tables.list.iter().any(|(_, hidden)| !hidden.is_empty());
        if has_hidden
            && !tables.merges_columns
            && let Some(names) = names
            && names.len() > 1
        {
            qualify_wildcards(select, &names);
        }
        for item in &mut select.projection {
            match item {
                SelectItem::Wildcard(options) => {
                    exclude(options, tables.list.iter().flat_map(|(_, hidden)| *hidden));
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    let is_meant = |name: &ObjectName| parts(name).ends_with(&parts(table));
                    let meant: Vec<_> = tables
                        .list
                        .iter()
                        .filter(|(name, _)| name.as_ref().is_some_and(is_meant))
                        .collect();
                    if let [(Some(name), hidden)] = meant[..] {
                        *table = name.clone();
                        exclude(options, hidden.iter());
                    }
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}
