//! `EXCEPT ALL` and `INTERSECT ALL`. DataFusion plans them as an anti or a semi join, which takes no
//! notice of how often a row comes. So the copies of each row are numbered, and matched by number.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Projection, Window};

use crate::planner::row_number;

/// Rewrites an analyzed plan, in which only a set operation has made a null-safe join.
pub(crate) fn count(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut numbered = 0;
    let counted = plan.transform_up_with_subqueries(|node| {
        let mut join = match node {
            LogicalPlan::Join(join)
                if join.null_equality == NullEquality::NullEqualsNull
                    && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                    && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_))) =>
            {
                join
            }
            other => return Ok(Transformed::no(other)),
        };
        let columns = join.schema.iter().map(Expr::from).collect();
        let (ours, theirs) = join.on.iter().cloned().unzip();
        let mut number = |side: &mut Arc<LogicalPlan>, keys: Vec<Expr>| -> Result<Expr> {
            numbered += 1;
            let name = format!("Copy {numbered}");
            let call = row_number(keys, Vec::new()).alias(&name);
            *side = Arc::new(LogicalPlan::Window(Window::try_new(
                vec![call],
                Arc::clone(side),
            )?));
            Ok(Column::new_unqualified(name).into())
        };
        let copies = (
            number(&mut join.left, ours)?,
            number(&mut join.right, theirs)?,
        );
        join.on.push(copies);
        let join = Arc::new(LogicalPlan::Join(join).recompute_schema()?);
        let projection = Projection::try_new(columns, join)?;
        Ok(Transformed::yes(LogicalPlan::Projection(projection)))
    });
    Ok(counted?.data)
}
