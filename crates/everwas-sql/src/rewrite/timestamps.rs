//! Keeps timestamps in microseconds while DataFusion coerces types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, InvariantLevel, LogicalPlan, Union, Values, cast};
use everwas_core::types::timestamp;

use crate::cast::{Cast, CastStep};

/// Checks the plan's types, and adds the casts that its expressions imply.
pub(crate) fn analyze(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    // The analyzer's own last check would refuse the subqueries that DataFusion cannot decorrelate.
    let analyze = |plan: LogicalPlan| {
        plan.check_invariants(InvariantLevel::Always)?;
        let mut rules = state.analyzer().rules.iter();
        rules.try_fold(plan, |plan, rule| {
            rule.analyze(plan, state.config_options())
        })
    };
    let mut is_changed = false;
    let rewritten = analyze(plan)?.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(in_microseconds(expr)?.update_data(|expr| name.restore(expr)))
        })?;
        is_changed |= node.transformed;
        match node.data {
            node if !is_changed => Ok(Transformed::no(node)),
            mut node => {
                // These keep the types that they were given.
                if let LogicalPlan::Union(Union { schema, .. })
                | LogicalPlan::Values(Values { schema, .. }) = &mut node
                {
                    *schema = Arc::new(schema_in_microseconds(schema)?);
                }
                node.recompute_schema().map(Transformed::yes)
            }
        }
    })?;
    if rewritten.transformed {
        analyze(rewritten.data)
    } else {
        Ok(rewritten.data)
    }
}

fn schema_in_microseconds(schema: &DFSchema) -> Result<DFSchema> {
    let fields = schema.iter().map(|(table, field)| {
        let mut field = Field::clone(field);
        if matches!(
            field.data_type(),
            DataType::Timestamp(TimeUnit::Nanosecond, _)
        ) {
            field.set_data_type(timestamp());
        }
        (table.cloned(), Arc::new(field))
    });
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())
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
