//! The outer query, and how each kind of subquery is joined to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result, ScalarValue, internal_datafusion_err};
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Volatility,
    binary_expr, create_udf, lit, when,
};
use everwas_core::error::Error;

use super::domain::{self, Domain};
use super::rows::{Heeds, Rows, as_key, reads};
use super::{
    Names, columns_of, filter, join_on, named_as, needs_join, project, refusal, same, substitute,
};
use crate::errors::carry;

/// The input of the node in which subqueries stand.
pub(super) struct Outer<'a> {
    pub names: &'a Names,
    /// The input, with all that has been joined to it so far.
    pub plan: LogicalPlan,
    input: LogicalPlan,
    /// Whether the input is now read a second time, for a domain.
    pub is_read_again: bool,
    /// The subqueries so far, and their values.
    joined: Vec<(Expr, Expr)>,
}

impl<'a> Outer<'a> {
    pub(super) fn new(names: &'a Names, input: LogicalPlan) -> Self {
        Self {
            names,
            plan: input.clone(),
            input,
            is_read_again: false,
            joined: Vec::new(),
        }
    }

    /// Keeps the rows for which `condition` is true.
    pub(super) fn require(&mut self, condition: &Expr) -> Result<()> {
        let (is_negated, test) = match condition {
            Expr::Not(test) => (true, &**test),
            test => (false, test),
        };
        let (rows, is_negated) = match test {
            Expr::Exists(test) => {
                let rows = self.rows(&test.subquery.subquery, Heeds::Presence)?;
                (rows, is_negated != test.negated)
            }
            Expr::InSubquery(test) if is_negated == test.negated => {
                let value = self.replace((*test.expr).clone())?;
                let mut rows = self.rows(&test.subquery.subquery, Heeds::Values)?;
                rows.conditions.push(value.eq(rows.columns[0].clone()));
                (rows, false)
            }
            _ => {
                let condition = self.replace(condition.clone())?;
                return self.keep_rows(condition);
            }
        };
        let is_linked = |plan: &LogicalPlan| {
            let links = |it: &Expr| reads(it, plan.schema()) == (true, true);
            rows.conditions.iter().any(links)
        };
        let Some(plan) = rows.plan.clone().filter(is_linked) else {
            let exists = self.exists(rows)?;
            return self.keep_rows(if is_negated { !exists } else { exists });
        };
        let columns = self.read_by(&plan)?;
        let (plan, keys) = self.for_domain(plan, &columns)?;
        let mut conditions = rows.conditions;
        let own = conditions.extract_if(.., |it| !reads(it, plan.schema()).1);
        let own = own.collect();
        conditions.extend(same(&as_exprs(&columns), &keys));
        let kind = if is_negated {
            JoinType::LeftAnti
        } else {
            JoinType::LeftSemi
        };
        self.join(filter(plan, own)?, kind, conditions)
    }

    fn keep_rows(&mut self, condition: Expr) -> Result<()> {
        self.plan = filter(self.plan.clone(), vec![condition])?;
        Ok(())
    }

    fn join(&mut self, right: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<()> {
        self.plan = join_on(self.plan.clone(), right, kind, conditions)?;
        Ok(())
    }

    /// `expr`, with joined values in the place of its subqueries.
    pub(super) fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| {
            if !needs_join(&part) {
                return Ok(Transformed::no(part));
            }
            if let Some((_, value)) = self.joined.iter().find(|(known, _)| *known == part) {
                return Ok(Transformed::yes(value.clone()));
            }
            let value = self.value_of(&part)?;
            self.joined.push((part, value.clone()));
            Ok(Transformed::yes(value))
        });
        Ok(replaced?.data)
    }

    fn value_of(&mut self, subquery: &Expr) -> Result<Expr> {
        let (value, is_negated) = match subquery {
            Expr::Exists(test) => {
                let rows = self.rows(&test.subquery.subquery, Heeds::Presence)?;
                (self.exists(rows)?, test.negated)
            }
            Expr::InSubquery(test) => {
                let any = self.any(&test.expr, Operator::Eq, &test.subquery.subquery)?;
                (any, test.negated)
            }
            Expr::SetComparison(test) => {
                let is_all = test.quantifier == SetQuantifier::All;
                let operator = if is_all {
                    test.op.negate()
                } else {
                    Some(test.op)
                };
                let operator =
                    operator.ok_or_else(|| refusal(format_args!("follows `{}`", test.op)))?;
                (
                    self.any(&test.expr, operator, &test.subquery.subquery)?,
                    is_all,
                )
            }
            Expr::ScalarSubquery(subquery) => (self.scalar(&subquery.subquery)?, false),
            other => (other.clone(), false),
        };
        Ok(if is_negated { !value } else { value })
    }

    fn exists(&mut self, mut rows: Rows) -> Result<Expr> {
        let Some(plan) = &mut rows.plan else {
            return Ok(conjunction(rows.conditions).map_or(lit(true), Expr::is_true));
        };
        if rows.conditions.is_empty() && self.read_by(plan)?.is_empty() {
            *plan = LogicalPlanBuilder::from(plan.clone())
                .limit(0, Some(1))?
                .build()?;
        }
        let [found] = self.aggregates(rows, [count(lit(1))])?;
        Ok(found.gt(lit(0_i64)))
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let rows = self.rows(subquery, Heeds::All)?;
        let value = rows.columns[0].clone();
        if rows.plan.is_none() {
            return match conjunction(rows.conditions) {
                Some(exists) => when(exists, value).end(),
                None => Ok(value),
            };
        }
        only_value(self.aggregates(rows, count_and_first(value))?)
    }

    /// Whether `value` compares so with any row of the subquery. It is NULL if only a NULL leaves
    /// that open.
    fn any(&mut self, value: &Expr, operator: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        let rows = self.rows(subquery, Heeds::Values)?;
        let column = rows.columns[0].clone();
        let compare = |other: Expr| binary_expr(value.clone(), operator, other);
        if rows.plan.is_none() {
            return when(self.exists(rows)?, compare(column)).otherwise(lit(false));
        }
        let has_null = bool_or(column.clone().is_null());
        let (is_met, has_null) = if operator == Operator::Eq {
            let mut equal = rows.clone();
            equal.conditions.push(compare(column));
            let [has_null] = self.aggregates(rows, [has_null])?;
            (self.exists(equal)?, has_null)
        } else {
            // If any value meets the test, the least or the greatest does.
            let calls = [has_null, min(column.clone()), max(column)];
            let [has_null, least, greatest] = self.aggregates(rows, calls)?;
            (compare(least).or(compare(greatest)), has_null)
        };
        let is_empty = has_null.clone().is_null();
        when(is_met, lit(true))
            .when(is_empty, lit(false))
            .when(
                has_null.or(value.clone().is_null()),
                lit(ScalarValue::Boolean(None)),
            )
            .otherwise(lit(false))
    }

    fn aggregates<const N: usize>(&mut self, rows: Rows, calls: [Expr; N]) -> Result<[Expr; N]> {
        let values = self.aggregate(rows, calls.into())?.try_into();
        values.map_err(|_| internal_datafusion_err!("an aggregate was lost"))
    }

    /// Joins to each outer row some aggregates of its `rows`, and gives their values.
    pub(super) fn aggregate(&mut self, rows: Rows, mut calls: Vec<Expr>) -> Result<Vec<Expr>> {
        let plan = rows.plan;
        let mut plan = plan.ok_or_else(|| internal_datafusion_err!("a subquery has no plan"))?;
        let schema = Arc::clone(plan.schema());
        let mut own = rows.conditions;
        let mut conditions: Vec<_> = own.extract_if(.., |it| !reads(it, &schema).0).collect();
        let is_plain = |it: &Expr| !reads(it, &schema).1 || as_key(it, &schema).is_some();
        let mut columns = BTreeSet::from_iter(self.read_by(&plan)?);
        let keys = if columns.is_empty()
            && own.iter().all(is_plain)
            && !calls.iter().any(|it| reads(it, &schema).1)
        {
            let links: Vec<_> = own.extract_if(.., |it| reads(it, &schema).1).collect();
            let (inner, outer): (Vec<_>, Vec<_>) =
                links.iter().filter_map(|it| as_key(it, &schema)).unzip();
            let (keys, named) = self.names.give(inner.into_iter().cloned());
            conditions.extend(outer.into_iter().zip(named).map(|(a, b)| a.clone().eq(b)));
            keys
        } else {
            // The conditions on the outer row alone make the domain smaller.
            own.append(&mut conditions);
            let read = own.iter().chain(&calls).flat_map(Expr::column_refs);
            columns.extend(read.filter(|it| !schema.has_column(it)).cloned());
            let columns = Vec::from_iter(columns);
            let keys;
            (plan, keys) = self.for_domain(plan, &columns)?;
            for expr in own.iter_mut().chain(&mut calls) {
                *expr = substitute(expr.clone(), |part| {
                    let at = columns
                        .iter()
                        .position(|it| Some(it) == part.try_as_col())?;
                    Some(keys[at].clone())
                })?;
            }
            conditions.extend(same(&as_exprs(&columns), &keys));
            keys
        };
        let (calls, values) = self.names.give(calls);
        let grouped = domain::group(filter(plan, own)?, keys, calls.clone())?;
        if conditions.is_empty() {
            // A cross join holds its left side in memory.
            self.plan = join_on(grouped, self.plan.clone(), JoinType::Inner, conditions)?;
            return Ok(values);
        }
        self.join(grouped, JoinType::Left, conditions)?;
        let or_default = |(call, value): (&Expr, Expr)| {
            let data_type = value.get_type(self.plan.schema())?;
            domain::or_default(call, value, &data_type)
        };
        calls.iter().zip(values).map(or_default).collect()
    }

    pub(super) fn join_lateral(
        &mut self,
        right: &LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<()> {
        let schema = Arc::clone(self.plan.schema());
        // Where each row is worked on alone, as by `unnest`, the outer rows can be the domain.
        if kind == JoinType::Inner && domain::works_row_by_row(right) {
            let domain = Domain::new(self.names, self.plan.clone(), schema.columns());
            let (plan, keys) = domain.join(right)?;
            let columns = [named_as(keys, &schema), columns_of(right.schema())];
            self.plan = filter(project(plan, columns.concat())?, conditions)?;
            return Ok(());
        }
        let columns = self.read_by(right)?;
        let (plan, keys) = self.for_domain(right.clone(), &columns)?;
        conditions.extend(same(&as_exprs(&columns), &keys));
        self.join(plan, kind, conditions)
    }

    /// `plan` for each value of these outer columns, and the columns that hold the value.
    fn for_domain(
        &mut self,
        plan: LogicalPlan,
        columns: &[Column],
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        if columns.is_empty() {
            return Ok((plan, Vec::new()));
        }
        self.is_read_again = true;
        let has_all = |plan: &&LogicalPlan| columns.iter().all(|it| plan.schema().has_column(it));
        let mut source = Some(&self.input).filter(has_all).unwrap_or(&self.plan);
        // The conditions of `FROM a, b` are yet to come.
        while let LogicalPlan::Join(join) = source
            && (join.join_type, &join.filter, &join.on[..]) == (JoinType::Inner, &None, &[])
            && let Some(side) = source.inputs().into_iter().find(has_all)
        {
            source = side;
        }
        let values = project(source.clone(), as_exprs(columns))?;
        let values = LogicalPlanBuilder::from(values).distinct()?.build()?;
        Domain::new(self.names, values, columns.to_vec()).join(&plan)
    }
}

fn as_exprs(columns: &[Column]) -> Vec<Expr> {
    columns.iter().cloned().map(Expr::Column).collect()
}

/// A scalar subquery that reads nothing from outside, as one row. DataFusion would take the value
/// of a subquery with no rows for one that cannot be NULL.
pub(super) fn one_row(names: &Names, subquery: LogicalPlan) -> Result<LogicalPlan> {
    let value = Expr::from(subquery.schema().qualified_field(0));
    let (calls, values) = names.give(count_and_first(value));
    let (value, _) = names.give([only_value([values[0].clone(), values[1].clone()])?]);
    project(domain::group(subquery, Vec::new(), calls)?, value)
}

fn count_and_first(value: Expr) -> [Expr; 2] {
    [count(lit(1)), first_value(value, Vec::new())]
}

fn only_value([count, first]: [Expr; 2]) -> Result<Expr> {
    when(at_most_one(count), first).end()
}

/// True, unless the count of a scalar subquery's rows is over one. Then it fails.
fn at_most_one(count: Expr) -> Expr {
    let check = |arguments: &[ColumnarValue]| {
        for counts in ColumnarValue::values_to_arrays(arguments)? {
            if arrow::compute::max(counts.as_primitive::<Int64Type>()) > Some(1) {
                let error = Error::input("a subquery that stands for one value gave several rows");
                return Err(carry(error.with_hint(
                    "aggregate them, or pick one with `ORDER BY` and `LIMIT 1`",
                )));
            }
        }
        Ok(ColumnarValue::Scalar(true.into()))
    };
    let takes = vec![DataType::Int64];
    let body = Arc::new(check);
    create_udf(
        "at_most_one",
        takes,
        DataType::Boolean,
        Volatility::Immutable,
        body,
    )
    .call(vec![count])
}
