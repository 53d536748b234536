//! `as_of('a.b', TIME)`: a history at one time. With a third argument, it is the history as it was
//! known at that time.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, Query, TableAlias, TableFactor, Value, Visit,
    VisitMut, Visitor, VisitorMut, visit_expressions_mut,
};
use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::sql::parse_query;
use everwas_rules::time::Time;

use crate::catalog::Catalog;
use crate::validity::{holds_at, known_name, table_sql, validity_of};

const USAGE: &str = "write it as `as_of('shop.menu', '2024-03-01')`";
/// The identifier that stands for the time while the subquery is parsed.
const TIME: &str = "_everwas_time";

/// The alias of the table inside the subquery.
pub(crate) const ALIAS: &str = "_everwas_as_of";

/// Works out a constant time. It is `None` for NULL.
type Evaluate<'a> = &'a dyn Fn(&Expr) -> Result<Option<Time>>;

/// Replaces each call with a subquery on the history's table.
pub(crate) fn expand(
    query: &mut Query,
    catalog: &dyn Catalog,
    evaluate: Evaluate<'_>,
) -> Result<()> {
    VisitMut::visit(query, &mut AsOfExpander(catalog, evaluate))
        .break_value()
        .map_or(Ok(()), Err)
}

struct AsOfExpander<'a>(&'a dyn Catalog, Evaluate<'a>);

impl VisitorMut for AsOfExpander<'_> {
    type Break = Error;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table {
            name,
            alias,
            args: Some(call),
            sample,
            ..
        } = factor
            && let [part] = name.0.as_slice()
            && let Some(function) = part.as_ident()
            && function.value.eq_ignore_ascii_case("as_of")
        {
            let (subquery, table) = match subquery(self.0, self.1, &call.args) {
                Ok(found) => found,
                Err(error) => return ControlFlow::Break(error),
            };
            let own = TableAlias {
                explicit: true,
                name: Ident::with_quote('"', table),
                columns: Vec::new(),
                at: None,
            };
            let alias = alias.take().or(Some(own));
            let sample = sample.take();
            *factor = TableFactor::Derived {
                lateral: false,
                subquery: Box::new(subquery),
                alias,
                sample,
            };
        }
        ControlFlow::Continue(())
    }
}

/// The rows that a call stands for, and the last part of the model's name.
fn subquery(
    catalog: &dyn Catalog,
    evaluate: Evaluate<'_>,
    arguments: &[FunctionArg],
) -> Result<(Query, String)> {
    let misuse = || {
        Error::project(
            "`as_of` takes a model's name in quotes, and a time, and perhaps the time at which that \
             was known",
        )
        .with_hint(USAGE)
    };
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        _ => Err(misuse()),
    });
    let (name, time, known_at) = match plain.collect::<Result<Vec<_>>>()?[..] {
        [name, time] => (name, time, None),
        [name, time, known_at] => (name, time, Some(known_at)),
        _ => return Err(misuse()),
    };
    let model = catalog
        .find_model(&text_of(name).ok_or_else(misuse)?)?
        .sound()?;
    let name = &model.definition.name;
    let time = constant(time)?;
    let table = match known_at {
        Some(known_at) => known_name(name, evaluate(&constant(known_at)?)?.ok_or_else(no_time)?),
        None => name.clone(),
    };
    let sql = format!(
        "SELECT * FROM {} AS {ALIAS} WHERE {}",
        table_sql(&table),
        holds_at(validity_of(model)?, TIME)
    );
    let mut query = parse_query(&sql).or_bug()?;
    let _ = visit_expressions_mut(&mut query, |expr| {
        if matches!(expr, Expr::Identifier(name) if name.value == TIME) {
            *expr = time.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok((query, name.parts().last().cloned().unwrap_or_default()))
}

fn no_time() -> Error {
    Error::project("the time of `as_of` is NULL").with_hint(USAGE)
}

fn text_of(expr: &Expr) -> Option<String> {
    let Expr::Value(literal) = expr else {
        return None;
    };
    literal.value.clone().into_string()
}

/// The time of a call, checked: it must not be NULL or read a column.
fn constant(time: &Expr) -> Result<Expr> {
    if let Some(text) = text_of(time) {
        let time = text.parse::<Time>().map_err(|error| {
            Error::project(error.to_string())
                .with_source(error)
                .within("in `as_of`")
        })?;
        return Ok(Expr::value(Value::SingleQuotedString(time.to_string())));
    }
    if matches!(time, Expr::Value(literal) if literal.value == Value::Null) {
        return Err(no_time());
    }
    // Inside the subquery, a column would be taken for one of the history itself.
    if let ControlFlow::Break(column) = Visit::visit(time, &mut ColumnFinder { depth: 0 }) {
        return Err(Error::project(format!(
            "the time of `as_of` must be a constant, but it reads `{column}`"
        ))
        .with_hint(
            "to give each row its own time, join on `valid_from <= t AND (valid_to IS NULL OR t < \
             valid_to)`",
        ));
    }
    Ok(time.clone())
}

/// Finds a column outside any subquery.
struct ColumnFinder {
    depth: usize,
}

impl Visitor for ColumnFinder {
    type Break = String;

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<String> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) if self.depth == 0 => {
                ControlFlow::Break(expr.to_string())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
