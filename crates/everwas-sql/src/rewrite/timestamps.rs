//! Keeps timestamps in microseconds while DataFusion coerces types.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, cast};
use everwas_core::types::timestamp;

use crate::cast::{Cast, CastStep};

/// Checks the plan's types, and adds the casts that its expressions imply.
pub(crate) fn analyze(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let analyze = |plan| {
        state
            .analyzer()
            .execute_and_check(plan, state.config_options(), |_, _| {})
    };
    let rewritten = analyze(plan)?.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(in_microseconds(expr)?.update_data(|expr| name.restore(expr)))
        })?;
        if node.transformed {
            node.map_data(LogicalPlan::recompute_schema)
        } else {
            Ok(node)
        }
    })?;
    if rewritten.transformed {
        analyze(rewritten.data)
    } else {
        Ok(rewritten.data)
    }
}

/// Changes the analyzer's casts to nanoseconds into casts to microseconds. DataFusion compares a
/// timestamp with a date or a string in nanoseconds, and those end in the year 2262.
pub(crate) fn in_microseconds(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Expr::Cast(implied) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let is_written =
            matches!(&*implied.expr, Expr::Literal(value, _) if value.try_as_str().is_some());
        let to = implied.field.data_type();
        if !(matches!(to, DataType::Timestamp(TimeUnit::Nanosecond, _))
            || (is_written && *to == timestamp()))
        {
            return Ok(Transformed::no(expr));
        }
        let shorter = cast(Expr::clone(&implied.expr), timestamp());
        // Arrow's own parser would refuse '2024-03-01 06:00'.
        if is_written && let Some((text, cast)) = Cast::of(&shorter) {
            return Ok(Transformed::yes(cast.call(CastStep::Whole, text.clone())));
        }
        Ok(Transformed::yes(shorter))
    })
}
