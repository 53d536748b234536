//! Expands `s.*`, where `s` is a struct, into its fields.
//!
//! Only DataFusion's planner knows the type of `s`. So a copy of the query is planned in which each
//! such star is a field with a made-up name, and a planner extension notes the struct in which that
//! is looked up. The first star to be reached depends on no other, so it is expanded, and so on.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::TableReference;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;

use super::wildcard::{self, parts};
use crate::planner::field_named;
use crate::syntax::{Spellings, table_alias};

/// How a made-up name starts. Its star's number follows. No name in a query has a capital by now.
const PROBE: &str = "Star ";

/// Expands the stars of structs, and adds their fields' names to `spellings`. `plan` must plan a
/// query with the given extension. A star that it never reaches is left for the planner to refuse.
pub(crate) fn expand(
    query: &mut Query,
    spellings: &mut Spellings,
    plan: impl Fn(Query, Arc<dyn ExprPlanner>),
) -> Result<()> {
    loop {
        let mut trial = query.clone();
        let count = replace_stars(&mut trial, |number, path, _| {
            let name = format!("{PROBE}{number}");
            Some(vec![item(field_of(path, &name), &name)])
        });
        if count == 0 {
            return Ok(());
        }
        let probe = Arc::new(Probe::default());
        plan(trial, probe.clone());
        let Some((reached, data_type)) = probe.0.get() else {
            return Ok(());
        };
        let mut outcome = Ok(());
        replace_stars(query, |number, path, options| {
            if number != *reached {
                return None;
            }
            let items = fields(path, data_type.as_ref())
                .and_then(|fields| items(path, fields, options, spellings));
            items.map_err(|error| outcome = Err(error)).ok()
        });
        outcome?;
    }
}

/// The fields of the value at `path`, which has this type if there is one.
fn fields<'a>(path: &ObjectName, data_type: Option<&'a DataType>) -> Result<&'a Fields> {
    let what = match data_type {
        Some(DataType::Struct(fields)) => return Ok(fields),
        Some(DataType::Null) => "has no values, and so no fields".to_owned(),
        Some(other) => format!("is of type {}", sql_name(other)),
        None => "names no field".to_owned(),
    };
    Err(Error::project(format!(
        "`{path}.*` needs a table or a struct, but `{path}` {what}"
    ))
    .with_hint("check the name, or select it without `.*`"))
}

/// The items that the star of the struct at `path` stands for.
fn items(
    path: &ObjectName,
    fields: &Fields,
    options: &WildcardAdditionalOptions,
    spellings: &mut Spellings,
) -> Result<Vec<SelectItem>> {
    let names = fields.iter().map(|field| field.name());
    let all = names.map(|name| (name.clone(), field_of(path, name)));
    let all = wildcard::spell(&format!("`{path}`"), "field", all.collect(), options)?;
    let items = all.into_iter().map(|(name, value)| {
        spellings.set_column(&name);
        item(value, &name.to_lowercase())
    });
    Ok(items.collect())
}

fn field_of(path: &ObjectName, name: &str) -> Expr {
    let parts = path.0.iter().filter_map(|part| part.as_ident().cloned());
    Expr::CompoundIdentifier(parts.chain([Ident::with_quote('"', name)]).collect())
}

fn item(expr: Expr, name: &str) -> SelectItem {
    let alias = Ident::with_quote('"', name);
    SelectItem::ExprWithAlias { expr, alias }
}

/// Holds the number of the first star that the planner reaches, and the type that it is the star
/// of. That is `None` if its path has a field that does not exist.
#[derive(Debug, Default)]
struct Probe(OnceLock<(usize, Option<DataType>)>);

impl ExprPlanner for Probe {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        _: Option<&TableReference>,
        nested_names: &[String],
    ) -> datafusion::common::Result<PlannerResult<Vec<datafusion::logical_expr::Expr>>> {
        if let Some((last, path)) = nested_names.split_last()
            && let Some(Ok(number)) = last.strip_prefix(PROBE).map(str::parse)
        {
            let data_type = path.iter().try_fold(field.data_type(), |outer, name| {
                Some(field_named(outer, name)?.data_type())
            });
            self.0.get_or_init(|| (number, data_type.cloned()));
        }
        Ok(PlannerResult::Original(Vec::new()))
    }
}

/// Offers each `x.*` whose `x` is no table to `replace`, with its number. Returns their count.
fn replace_stars(
    query: &mut Query,
    replace: impl FnMut(usize, &ObjectName, &WildcardAdditionalOptions) -> Option<Vec<SelectItem>>,
) -> usize {
    let mut replacer = StarReplacer { count: 0, replace };
    let _ = query.visit(&mut replacer);
    replacer.count
}

struct StarReplacer<F> {
    count: usize,
    replace: F,
}

impl<F> VisitorMut for StarReplacer<F>
where
    F: FnMut(usize, &ObjectName, &WildcardAdditionalOptions) -> Option<Vec<SelectItem>>,
{
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in std::mem::take(&mut select.projection) {
            if let SelectItem::QualifiedWildcard(kind, options) = &item
                && let SelectItemQualifiedWildcardKind::ObjectName(path) = kind
                && !select.from.iter_mut().any(|from| has_table(from, path))
            {
                let items = (self.replace)(self.count, path, options);
                self.count += 1;
                if let Some(items) = items {
                    select.projection.extend(items);
                    continue;
                }
            }
            select.projection.push(item);
        }
        ControlFlow::Continue(())
    }
}

/// Whether `path` names one of the tables of `from`.
fn has_table(from: &mut TableWithJoins, path: &ObjectName) -> bool {
    let joined = from.joins.iter_mut().map(|join| &mut join.relation);
    joined.chain([&mut from.relation]).any(|factor| {
        if let Some(alias) = table_alias(factor) {
            return parts(path) == [alias.name.value.as_str()];
        }
        match factor {
            TableFactor::Table { name, .. } => parts(name).ends_with(&parts(path)),
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => has_table(table_with_joins, path),
            _ => false,
        }
    })
}
