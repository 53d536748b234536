//! DataFusion's rules for joins and filters, kept from the plans that they get wrong.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Operator, Projection, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// Makes keys of a join's `=` conditions. A join has one NULL rule for all its keys, and other
/// rules add and move keys without regard to it. So null-safe keys stay conditions until
/// [`hash_null_safe_joins`].
pub(super) fn extract_equalities(
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let extracted = ExtractEquijoinPredicate::new().rewrite(spell_null_safe(node), config)?;
    Ok(Transformed::yes(spell_null_safe(extracted.data)))
}

/// `node`, with the keys of a null-safe join as conditions.
fn spell_null_safe(mut node: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Join(join) = &mut node
        && join.null_equality == NullEquality::NullEqualsNull
    {
        let keys = join.on.drain(..);
        let keys = keys.map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
        join.filter = conjunction(keys.chain(join.filter.take()));
        join.null_equality = NullEquality::NullEqualsNothing;
    }
    node
}

/// Gives keys to the joins that have only null-safe conditions.
pub(super) fn hash_null_safe_joins(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let rule = ExtractEquijoinPredicate::new();
    let hashed = plan.transform_up_with_subqueries(|node| rule.rewrite(node, config));
    Ok(hashed?.data)
}

/// Names each key of a join that is no plain column. DataFusion makes a column of it, and a cast
/// would otherwise have the name of the column that it reads.
pub(super) fn name_join_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut count = 0;
    let named = plan.transform_up_with_subqueries(|mut node| {
        let LogicalPlan::Join(join) = &mut node else {
            return Ok(Transformed::no(node));
        };
        for key in join.on.iter_mut().flat_map(|(left, right)| [left, right]) {
            if key.try_as_col().is_none() {
                count += 1;
                *key = std::mem::take(key).alias(format!("Key {count}"));
            }
        }
        Ok(Transformed::yes(node))
    });
    Ok(named?.data)
}

/// Pushes a filter down, but for the conditions that would get two copies of one expression. Each
/// CTE of a chain would multiply their size.
pub(super) fn push_down_filter(
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let push = |node| PushDownFilter::new().rewrite(node, config);
    let mut conditions = Vec::new();
    let mut input = &node;
    while let LogicalPlan::Filter(filter) = input {
        conditions.splice(..0, split_conjunction_owned(filter.predicate.clone()));
        input = &filter.input;
    }
    let projection = match input {
        LogicalPlan::Projection(projection) => projection,
        // These give a row for no rows, so even `false` must stay above them.
        LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
            return Ok(Transformed::no(node));
        }
        _ => return push(node),
    };
    let (held, free): (Vec<_>, Vec<_>) = conditions
        .into_iter()
        .partition(|condition| would_copy(condition, projection));
    let Some(held) = conjunction(held) else {
        return push(node);
    };
    let filter = |condition, input| Filter::try_new(condition, Arc::new(input));
    let mut input = input.clone();
    if let Some(free) = conjunction(free) {
        input = push(LogicalPlan::Filter(filter(free, input)?))?.data;
    }
    Ok(Transformed::yes(LogicalPlan::Filter(filter(held, input)?)))
}

/// Whether `condition` reads twice a column that `projection` works out.
fn would_copy(condition: &Expr, projection: &Projection) -> bool {
    let mut read = Vec::new();
    let visit = condition.apply(|part| {
        let index = part
            .try_as_col()
            .and_then(|column| projection.schema.maybe_index_of_column(column));
        let is_computed = |index: &usize| {
            let expr = projection.expr[*index].clone().unalias_nested().data;
            !matches!(expr, Expr::Column(_) | Expr::Literal(..))
        };
        match index.filter(is_computed) {
            Some(index) if read.contains(&index) => return Ok(TreeNodeRecursion::Stop),
            index => read.extend(index),
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visit.is_ok_and(|end| end == TreeNodeRecursion::Stop)
}
