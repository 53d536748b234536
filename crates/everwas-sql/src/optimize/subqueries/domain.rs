//! Works a subquery out for all outer rows at once.
//!
//! The *domain* is the distinct values of the outer columns that the subquery reads. It is joined
//! to the subquery's tables, and its columns, the *keys*, are carried up. Each node that looks at
//! several rows, such as an aggregate or a limit, does so for each value of the keys. This is the
//! method of Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, Result};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::logical_plan::builder::unnest_with_options;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprSchemable, Join, Limit, LogicalPlan, Union, Window,
    lit,
};

use super::{
    Names, columns_of, conditions_of, filter, join_on, named_as, outer_columns, project, refusal,
    same, substitute,
};
use crate::planner::row_number;

pub(super) struct Domain<'a> {
    names: &'a Names,
    values: LogicalPlan,
    /// The outer column that each column of `values` holds.
    columns: Vec<Column>,
}

/// A plan, and the columns of it that are the keys.
type Keyed = (LogicalPlan, Vec<Expr>);

impl<'a> Domain<'a> {
    pub(super) fn new(names: &'a Names, values: LogicalPlan, columns: Vec<Column>) -> Self {
        Self {
            names,
            values,
            columns,
        }
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> Result<bool> {
        let read = outer_columns(plan)?;
        Ok(self.columns.iter().any(|column| read.contains(column)))
    }

    /// `expr`, reading the keys in the place of the outer columns.
    fn bind(&self, expr: Expr, keys: &[Expr]) -> Result<Expr> {
        substitute(expr, |part| {
            let Expr::OuterReferenceColumn(_, column) = part else {
                return None;
            };
            Some(keys[self.columns.iter().position(|it| it == column)?].clone())
        })
    }

    /// The rows that `plan` gives for each value of the domain. They have its columns, and keys.
    pub(super) fn join(&self, plan: &LogicalPlan) -> Result<Keyed> {
        use LogicalPlan as P;
        if !self.is_read_by(plan)? {
            let (values, keys) = self.names.rename(self.values.clone())?;
            if is_one_row(plan) {
                return Ok((values, keys));
            }
            return Ok((
                join_on(plan.clone(), values, JoinType::Inner, Vec::new())?,
                keys,
            ));
        }
        let input = match (plan, &plan.inputs()[..]) {
            (P::Join(join), _) => return self.join_sides(join),
            (P::Union(union), _) => return self.union(union),
            (P::Limit(limit), _) => return self.limit(limit, &limit.input),
            (_, [input]) => *input,
            _ => {
                return Err(refusal(
                    "reads the outer query in `VALUES` or `WITH RECURSIVE`",
                ));
            }
        };
        let (keyed, keys) = self.join(input)?;
        let with_keys = |exprs: Vec<Expr>| [exprs, keys.clone()].concat();
        let joined = match self.bind_node(plan, &keys)? {
            P::Subquery(_) | P::Sort(_) => keyed,
            P::SubqueryAlias(alias) => {
                let columns = named_as(columns_of(input.schema()), &alias.schema);
                project(keyed, with_keys(columns))?
            }
            P::Projection(projection) => project(keyed, with_keys(projection.expr))?,
            P::Filter(it) => filter(keyed, vec![it.predicate])?,
            P::Unnest(it) => unnest_with_options(keyed, it.exec_columns, it.options)?,
            P::Aggregate(aggregate) => return self.aggregate(aggregate, (keyed, keys)),
            P::Window(window) => {
                let calls = window.window_expr.into_iter();
                let calls = calls.map(|call| partitioned(call, &keys)).collect();
                P::Window(Window::try_new(calls, Arc::new(keyed))?)
            }
            P::Distinct(Distinct::All(_)) => {
                let columns = project(keyed, with_keys(columns_of(input.schema())))?;
                P::Distinct(Distinct::All(Arc::new(columns)))
            }
            P::Distinct(Distinct::On(it)) => {
                let first = keys.iter().map(|key| key.clone().sort(true, true));
                let order = it.sort_expr.map(|rest| first.chain(rest).collect());
                let on = [keys.clone(), it.on_expr].concat();
                let columns = with_keys(it.select_expr);
                let distinct = DistinctOn::try_new(on, columns, order, Arc::new(keyed))?;
                P::Distinct(Distinct::On(distinct))
            }
            other => return Err(refusal(format_args!("has `{}`", other.display()))),
        };
        Ok((joined, keys))
    }

    fn bind_node(&self, node: &LogicalPlan, keys: &[Expr]) -> Result<LogicalPlan> {
        if matches!(node, LogicalPlan::Unnest(_)) {
            return Ok(node.clone());
        }
        let names = NamePreserver::new(node);
        let bound = node.clone().map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(self.bind(expr, keys)?)))
        });
        Ok(bound?.data)
    }

    fn aggregate(&self, aggregate: Aggregate, (input, keys): Keyed) -> Result<Keyed> {
        let (groups, calls) = (aggregate.group_expr, aggregate.aggr_expr);
        if matches!(groups[..], [Expr::GroupingSet(_)]) {
            return Err(refusal("reads the outer query under `ROLLUP` or `CUBE`"));
        }
        if !groups.is_empty() {
            return Ok((group(input, [groups, keys.clone()].concat(), calls)?, keys));
        }
        // There is a row even for a value that has none to aggregate.
        let (named, values) = self.names.give(calls.clone());
        let (all, all_keys) = self.names.rename(self.values.clone())?;
        let conditions = same(&all_keys, &keys);
        let joined = join_on(all, group(input, keys, named)?, JoinType::Left, conditions)?;
        let values = calls.iter().zip(values).map(|(call, value)| {
            let data_type = value.get_type(joined.schema())?;
            or_default(call, value, &data_type)
        });
        let columns = named_as(values.collect::<Result<_>>()?, &aggregate.schema);
        Ok((
            project(joined, [columns, all_keys.clone()].concat())?,
            all_keys,
        ))
    }

    /// Numbers the rows of each value. `input` is on the way from the limit down to its sort.
    fn limit(&self, limit: &Limit, input: &LogicalPlan) -> Result<Keyed> {
        use LogicalPlan as P;
        if let P::Distinct(Distinct::On(_)) = input {
            return Err(refusal(
                "reads the outer query under `DISTINCT ON` and `LIMIT`",
            ));
        }
        if let P::Projection(projection) = input {
            let (limited, keys) = self.limit(limit, &projection.input)?;
            let exprs = projection.expr.iter();
            let exprs = exprs.map(|expr| self.bind(expr.clone(), &keys));
            let columns = named_as(exprs.collect::<Result<_>>()?, &projection.schema);
            return Ok((project(limited, [columns, keys.clone()].concat())?, keys));
        }
        let (keyed, keys) = self.join(input)?;
        let order = match self.bind_node(input, &keys)? {
            P::Sort(sort) => sort.expr,
            _ => Vec::new(),
        };
        let (calls, numbers) = self.names.give([row_number(keys.clone(), order)]);
        let numbered = P::Window(Window::try_new(calls, Arc::new(keyed))?);
        let number = datafusion::logical_expr::cast(numbers[0].clone(), DataType::Int64);
        let skip = limit.skip.as_deref().cloned();
        let place = number - coalesce(skip.into_iter().chain([lit(0_i64)]).collect());
        let mut conditions = vec![place.clone().gt(lit(0_i64))];
        if let Some(fetch) = limit.fetch.as_deref() {
            conditions.push(place.lt_eq(self.bind(fetch.clone(), &keys)?).is_not_false());
        }
        Ok((filter(numbered, conditions)?, keys))
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let (_, keys) = self.names.give(columns_of(self.values.schema()));
        let branch = |branch: &Arc<LogicalPlan>| {
            let (keyed, own) = self.join(branch)?;
            let own = own.into_iter().zip(&keys);
            let own = own.map(|(own, key)| own.alias(key.qualified_name().1));
            let (columns, _) = self.names.give(columns_of(branch.schema()));
            project(keyed, columns.into_iter().chain(own).collect()).map(Arc::new)
        };
        let branches = union.inputs.iter().map(branch).collect::<Result<_>>()?;
        let all = LogicalPlan::Union(Union::try_new_with_loose_types(branches)?);
        let columns = named_as(columns_of(all.schema()), &union.schema);
        Ok((project(all, [columns, keys.clone()].concat())?, keys))
    }

    /// A side gets keys if it reads the outer query, or if its rows stay without a match.
    fn join_sides(&self, join: &Join) -> Result<Keyed> {
        use JoinType as J;
        let kind = join.join_type;
        let leads_right = matches!(kind, J::Right | J::RightSemi | J::RightAnti)
            || (kind == J::Inner
                && !self.is_read_by(&join.left)?
                && self.is_read_by(&join.right)?);
        let (first, second) = if leads_right {
            (&join.right, &join.left)
        } else {
            (&join.left, &join.right)
        };
        let (first, mut keys) = self.join(first)?;
        let (second, other_keys) = if kind == J::Full || self.is_read_by(second)? {
            self.join(second)?
        } else {
            (LogicalPlan::clone(second), Vec::new())
        };
        let conditions = conditions_of(join).into_iter();
        let mut conditions: Vec<_> = conditions
            .map(|it| self.bind(it, &keys))
            .collect::<Result<_>>()?;
        conditions.extend(same(&keys, &other_keys));
        let mut joined = if leads_right {
            join_on(second, first, kind, conditions)?
        } else {
            join_on(first, second, kind, conditions)?
        };
        if kind == J::Full {
            let either = keys.into_iter().zip(other_keys);
            let either = either.map(|(left, right)| coalesce(vec![left, right]));
            let named;
            (named, keys) = self.names.give(either);
            joined = project(joined, [columns_of(&join.schema), named].concat())?;
        }
        Ok((joined, keys))
    }
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(it) if it.produce_one_row && it.schema.fields().is_empty())
}

/// Whether each row of `plan` comes from one row of one table, or from no table.
pub(super) fn works_row_by_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    match plan {
        P::Subquery(_) | P::SubqueryAlias(_) | P::Projection(_) | P::Filter(_) | P::Unnest(_) => {
            works_row_by_row(plan.inputs()[0])
        }
        _ => outer_columns(plan).is_ok_and(|read| read.is_empty()),
    }
}

/// A window function that keeps the values of the keys apart, under its old name.
fn partitioned(call: Expr, keys: &[Expr]) -> Expr {
    let (table, name) = call.qualified_name();
    let mut call = call.unalias_nested().data;
    if let Expr::WindowFunction(call) = &mut call {
        call.params.partition_by.splice(..0, keys.iter().cloned());
    }
    call.alias_qualified(table, name)
}

pub(super) fn group(plan: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(plan), keys, calls).map(LogicalPlan::Aggregate)
}

/// `value`, or where no group was joined, what the aggregate `call` gives for no rows.
pub(super) fn or_default(call: &Expr, value: Expr, data_type: &DataType) -> Result<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
        return Ok(value);
    };
    Ok(match call.func.default_value(data_type)? {
        null if null.is_null() => value,
        default => coalesce(vec![value, lit(default)]),
    })
}
