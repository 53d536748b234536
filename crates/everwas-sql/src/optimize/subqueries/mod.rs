//! Turns subqueries into joins.
//!
//! A subquery is first taken apart into its [`rows`]: a plan, and the conditions and columns on top
//! of it. `EXISTS` or `IN` as a whole condition of a filter is then a semi or anti join. Every other
//! subquery is some aggregates of those rows, which [`outer`] joins to the outer query. Where
//! equalities are not all that links the two, the subquery is worked out for its [`domain`].
//!
//! A scalar subquery that reads nothing from outside is left to DataFusion.

mod domain;
mod outer;
mod rows;
mod take_apart;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, JoinType, NullEquality, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Distinct, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Subquery,
    binary_expr,
};
use everwas_core::error::Error;

use self::outer::Outer;
use crate::errors::carry;
use crate::rewrite::timestamps;

/// Runs a plan, and gives a scan of its rows.
type Materialize<'a> = &'a dyn Fn(LogicalPlan) -> Result<LogicalPlan>;

/// Rewrites every subquery of an analyzed plan, from the innermost out.
pub(crate) fn to_joins(
    state: &SessionState,
    plan: LogicalPlan,
    keep: Materialize<'_>,
) -> Result<LogicalPlan> {
    let names = Names::default();
    let rewrite = |plan: LogicalPlan, finds_laterals| {
        let rewriter = Rewriter {
            state,
            names: &names,
            keep,
            finds_laterals,
        };
        plan.transform_up_with_subqueries(|node| rewriter.node(node))
    };
    let mut plan = rewrite(plan, false)?;
    if !plan.transformed {
        return Ok(plan.data);
    }
    if !outer_columns(&plan.data)?.is_empty() {
        plan = rewrite(plan.data, true)?;
    }
    if let Some(column) = outer_columns(&plan.data)?.first() {
        return Err(refusal(format_args!("reads `{column}` in this place")));
    }
    // The new expressions lack their casts.
    timestamps::analyze(state, plan.data)
}

fn refusal(what: impl std::fmt::Display) -> DataFusionError {
    let error = Error::project(format!("a subquery that {what} is not supported"));
    carry(error.with_hint("write it as a join"))
}

/// Makes names for new columns. They have a capital letter, so no query's are the same.
#[derive(Default)]
struct Names(Cell<usize>);

impl Names {
    /// The expressions under new names, and the columns of those names.
    fn give(&self, exprs: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
        let name = |expr: Expr| {
            self.0.set(self.0.get() + 1);
            let name = format!("Joined {}", self.0.get());
            (
                expr.unalias().alias(&name),
                Column::new_unqualified(name).into(),
            )
        };
        exprs.into_iter().map(name).unzip()
    }

    /// `plan` with all its columns under new names, and those columns.
    fn rename(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (renamed, columns) = self.give(columns_of(plan.schema()));
        Ok((project(plan, renamed)?, columns))
    }
}

struct Rewriter<'a> {
    state: &'a SessionState,
    names: &'a Names,
    keep: Materialize<'a>,
    /// DataFusion does not mark a `LATERAL` table that reads its left side only in subqueries. This
    /// is set for a second pass, in which the outer columns that are left must be of that kind.
    finds_laterals: bool,
}

impl Rewriter<'_> {
    fn node(&self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        // In SQL, such an aggregate belongs to the outer query.
        let is_outer = |expr: &Expr| {
            matches!(expr, Expr::AggregateFunction(_))
                && expr.contains_outer()
                && !expr.any_column_refs()
        };
        if !self.finds_laterals && has_in(&node, &is_outer) {
            return Err(refusal("aggregates only columns of the outer query"));
        }
        let is_lateral = match &node {
            LogicalPlan::Join(join) if self.finds_laterals => {
                let read = outer_columns(&join.right)?;
                read.iter().any(|it| join.left.schema().has_column(it))
            }
            LogicalPlan::Join(join) => is_lateral(&join.right),
            _ => false,
        };
        if !is_lateral && !has_in(&node, &|expr| subquery_of(expr).is_some()) {
            return Ok(Transformed::no(node));
        }
        let node = self.check_uncorrelated(node)?;
        if !is_lateral && !has_in(&node, &needs_join) && !node.inputs().is_empty() {
            return Ok(Transformed::yes(node));
        }
        let schema = Arc::clone(node.schema());
        let rewritten = match node {
            LogicalPlan::Join(join) => self.join(join, is_lateral)?,
            LogicalPlan::Filter(filter) => self.filter(&filter.input, filter.predicate)?,
            node => self.one_input(&node)?,
        };
        project(rewritten, columns_of(&schema)).map(Transformed::yes)
    }

    /// Readies the subqueries that are left to DataFusion.
    fn check_uncorrelated(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        let names = NamePreserver::new(&node);
        let settle = |mut part: Expr| {
            if !needs_join(&part)
                && let Expr::ScalarSubquery(it) = &mut part
            {
                it.subquery = Arc::new(outer::one_row(self.names, (*it.subquery).clone())?);
                it.outer_ref_columns.clear();
            }
            Ok(Transformed::yes(part))
        };
        let settled = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_up(settle)?
                .update_data(|expr| name.restore(expr)))
        });
        Ok(settled?.data)
    }

    /// Has `work` join things to `input`. If that takes a second reading of rows that may then be
    /// others, they are read once and kept.
    fn with_outer<T>(
        &self,
        input: &LogicalPlan,
        work: impl Fn(&mut Outer<'_>) -> Result<T>,
    ) -> Result<(LogicalPlan, T)> {
        let mut outer = Outer::new(self.names, input.clone());
        let mut made = work(&mut outer)?;
        if outer.is_read_again && may_vary(input)? && outer_columns(input)?.is_empty() {
            let (renamed, _) = self.names.rename(input.clone())?;
            let kept = (self.keep)(timestamps::analyze(self.state, renamed)?)?;
            let columns = named_as(columns_of(kept.schema()), input.schema());
            outer = Outer::new(self.names, project(kept, columns)?);
            made = work(&mut outer)?;
        }
        Ok((outer.plan, made))
    }

    fn filter(&self, input: &LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let conditions = split_conjunction_owned(predicate).into_iter();
        let (joined, plain): (Vec<_>, Vec<_>) = conditions.partition(has_subquery);
        // The plain conditions come first, as they may guard a cast in a subquery.
        let input = filter(input.clone(), plain)?;
        let work = |outer: &mut Outer<'_>| joined.iter().try_for_each(|it| outer.require(it));
        Ok(self.with_outer(&input, work)?.0)
    }

    /// Rewrites a node of one input, such as a projection.
    fn one_input(&self, node: &LogicalPlan) -> Result<LogicalPlan> {
        let ([input], false) = (&node.inputs()[..], matches!(node, LogicalPlan::Limit(_))) else {
            return Err(refusal("stands in `VALUES` or `LIMIT`"));
        };
        let names = NamePreserver::new(node);
        let (input, node) = self.with_outer(input, |outer| {
            node.clone().map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(Transformed::yes(name.restore(outer.replace(expr)?)))
            })
        })?;
        let node = node
            .data
            .map_children(|_| Ok(Transformed::yes(input.clone())));
        node?.data.recompute_schema()
    }

    fn join(&self, join: Join, is_lateral: bool) -> Result<LogicalPlan> {
        let mut conditions = conditions_of(&join);
        let mut kind = join.join_type;
        let mut after = Vec::new();
        if kind == JoinType::Inner {
            after.extend(conditions.extract_if(.., |it| has_subquery(it)));
        }
        let mut sides = [join.left, join.right].map(Arc::unwrap_or_clone);
        if is_lateral {
            sides[1] = unmarked(sides[1].clone())?;
        } else {
            for condition in &mut conditions {
                let joined = std::mem::take(condition);
                *condition = joined
                    .transform_up(|it| self.on_one_side(it, &mut sides))?
                    .data;
            }
        }
        // A subquery that reads both sides filters the side that is joined, for each row of the other.
        let reads_both = conditions.iter().any(has_subquery);
        if reads_both {
            if kind == JoinType::Full {
                return Err(refusal("reads both sides in the `ON` of a `FULL` join"));
            }
            if matches!(
                kind,
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti
            ) {
                sides.reverse();
                kind = kind.swap();
            }
            let from_outside = |part: &Expr| {
                let column = part.try_as_col()?;
                let (_, field) = sides[0].schema().qualified_field_from_column(column).ok()?;
                Some(Expr::OuterReferenceColumn(
                    Arc::clone(field),
                    column.clone(),
                ))
            };
            let predicate = conjunction(conditions.drain(..)).unwrap_or_default();
            sides[1] = self.filter(&sides[1], substitute(predicate, from_outside)?)?;
        }
        let [left, right] = sides;
        let joined = if is_lateral || reads_both {
            let work = |outer: &mut Outer<'_>| outer.join_lateral(&right, kind, conditions.clone());
            self.with_outer(&left, work)?.0
        } else {
            join_on(left, right, kind, conditions)?
        };
        match conjunction(after) {
            Some(predicate) => self.filter(&joined, predicate),
            None => Ok(joined),
        }
    }

    /// Joins a subquery in the condition of an outer join to one side, if it reads only that.
    fn on_one_side(&self, expr: Expr, sides: &mut [LogicalPlan; 2]) -> Result<Transformed<Expr>> {
        let Some(subquery) = subquery_of(&expr).filter(|_| needs_join(&expr)) else {
            return Ok(Transformed::no(expr));
        };
        let mut read = outer_columns(&subquery.subquery)?;
        read.extend(expr.column_refs().into_iter().cloned());
        let reads = |side: &LogicalPlan| read.iter().any(|it| side.schema().has_column(it));
        let side = match sides.each_ref().map(reads) {
            [true, true] => return Ok(Transformed::no(expr)),
            [_, is_right] => &mut sides[usize::from(is_right)],
        };
        let value;
        (*side, value) = self.with_outer(side, |outer| outer.replace(expr.clone()))?;
        Ok(Transformed::yes(value))
    }
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

/// Whether `expr` itself is a subquery that DataFusion's executor cannot run.
fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(it) => !outer_columns(&it.subquery).is_ok_and(|it| it.is_empty()),
        other => subquery_of(other).is_some(),
    }
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(needs_join(part))).unwrap_or(true)
}

/// Whether a part of an expression of `node` passes the test.
fn has_in(node: &LogicalPlan, test: &dyn Fn(&Expr) -> bool) -> bool {
    let each = |expr: &Expr| {
        Ok(if expr.exists(|part| Ok(test(part)))? {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    !matches!(
        node.apply_expressions(each),
        Ok(TreeNodeRecursion::Continue)
    )
}

fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// A `LATERAL` table without the node that marks it.
fn unmarked(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Subquery(it) => Arc::unwrap_or_clone(it.subquery),
        LogicalPlan::SubqueryAlias(_) => {
            plan.map_children(|it| unmarked(it).map(Transformed::yes))?
                .data
        }
        other => other,
    })
}

/// Whether a second run of `plan` may give other rows, as ties and the sums of floats can.
fn may_vary(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan as P;
    let varies = |expr: &Expr| match expr {
        Expr::AggregateFunction(call) => !matches!(call.func.name(), "count" | "min" | "max"),
        other => other.is_volatile_node(),
    };
    plan.exists(|node| {
        let picks = matches!(
            node,
            P::Limit(_) | P::Window(_) | P::Distinct(Distinct::On(_))
        );
        Ok(picks || has_in(node, &varies))
    })
}

/// The columns of outer queries that `plan` reads. Its own subqueries are joins by now.
fn outer_columns(plan: &LogicalPlan) -> Result<BTreeSet<Column>> {
    let mut columns = BTreeSet::new();
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    columns.insert(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(columns)
}

/// `expr` with each part for which `by` has a replacement replaced.
fn substitute(expr: Expr, by: impl Fn(&Expr) -> Option<Expr>) -> Result<Expr> {
    let replace = |part| Ok(by(&part).map_or(Transformed::no(part), Transformed::yes));
    Ok(expr.transform_up(replace)?.data)
}

fn conditions_of(join: &Join) -> Vec<Expr> {
    let operator = match join.null_equality {
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        NullEquality::NullEqualsNothing => Operator::Eq,
    };
    let keys = join.on.iter().cloned();
    let keys = keys.map(|(left, right)| binary_expr(left, operator, right));
    let others = join
        .filter
        .iter()
        .cloned()
        .flat_map(split_conjunction_owned);
    keys.chain(others).collect()
}

fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// The expressions under the names of the columns of `schema`.
fn named_as(exprs: Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
    let name = |(expr, column): (Expr, Column)| match expr {
        Expr::Column(same) if same == column => Expr::Column(same),
        other => other
            .unalias()
            .alias_qualified(column.relation, column.name),
    };
    exprs.into_iter().zip(schema.columns()).map(name).collect()
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
}

fn filter(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(predicate) => LogicalPlanBuilder::from(plan).filter(predicate)?.build(),
        None => Ok(plan),
    }
}

fn join_on(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    mut conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    if conditions.is_empty() && kind != JoinType::Inner {
        conditions.push(datafusion::logical_expr::lit(true));
    }
    let left = LogicalPlanBuilder::from(left);
    left.join_on(right, kind, conditions)?.build()
}

/// The conditions that two lists of values are the same, NULLs included.
fn same(ours: &[Expr], theirs: &[Expr]) -> Vec<Expr> {
    let pairs = ours.iter().cloned().zip(theirs.iter().cloned());
    pairs
        .map(|(ours, theirs)| binary_expr(ours, Operator::IsNotDistinctFrom, theirs))
        .collect()
}
