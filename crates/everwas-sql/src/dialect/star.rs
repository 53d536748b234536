//! Plans `SELECT *` of one table in linear time. DataFusion compares each item of a `SELECT` with all
//! the others, which takes seconds for thousands of columns.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, GroupByExpr, Ident, Query, SelectItem, SetExpr, Value,
};

/// Has `plan` plan the query. A leading `*` is left out for that, and its columns are put in after.
pub(super) fn plan(
    query: Query,
    plan: impl Fn(Query) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let quick = without_star(query.clone())
        .and_then(|(query, excluded)| with_star(plan(query).ok()?, &excluded));
    quick.map_or_else(|| plan(query), Ok)
}

/// The query with a NULL in the place of its `*`, and the names that the `*` excludes.
fn without_star(mut query: Query) -> Option<(Query, Vec<String>)> {
    let (SetExpr::Select(select), None) = (&mut *query.body, &query.order_by) else {
        return None;
    };
    let is_plain = matches!(&select.from[..], [only] if only.joins.is_empty())
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let first = select.projection.first_mut().filter(|_| is_plain)?;
    let SelectItem::Wildcard(options) = first else {
        return None;
    };
    let excluded = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let excluded = excluded.iter().map(|name| match &name.0[..] {
        [only] => Some(only.as_ident()?.value.clone()),
        _ => None,
    });
    let excluded = excluded
        .collect::<Option<_>>()
        .filter(|_| options.to_string().is_empty())?;
    *first = SelectItem::ExprWithAlias {
        expr: ast::Expr::value(Value::Null),
        alias: Ident::with_quote('"', "Star"),
    };
    Some((query, excluded))
}

/// `None` unless the plan only filters its table and works out columns.
fn with_star(plan: LogicalPlan, excluded: &[String]) -> Option<LogicalPlan> {
    use LogicalPlan as P;
    let P::Projection(projection) = plan else {
        return None;
    };
    let input = projection.input;
    let table = if let P::Filter(filter) = &*input {
        &filter.input
    } else {
        &input
    };
    let mut fields: Vec<_> = input.schema().iter().collect();
    fields.retain(|(_, field)| !excluded.contains(field.name()));
    if !matches!(**table, P::TableScan(_) | P::SubqueryAlias(_))
        || fields.is_empty()
        || fields.len() + excluded.len() != input.schema().fields().len()
    {
        return None;
    }
    if excluded.is_empty() && projection.expr.len() == 1 {
        return Some(Arc::unwrap_or_clone(input));
    }
    let columns = fields.iter().copied().map(Expr::from);
    let exprs = columns.chain(projection.expr.into_iter().skip(1)).collect();
    fields.extend(projection.schema.iter().skip(1));
    let fields = fields.into_iter();
    let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field)));
    let schema = DFSchema::new_with_metadata(fields.collect(), input.schema().metadata().clone());
    let projection = Projection::try_new_with_schema(exprs, input, Arc::new(schema.ok()?));
    projection.ok().map(P::Projection)
}
