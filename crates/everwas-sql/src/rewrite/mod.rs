//! Rewrites.

pub(crate) mod as_of;
pub(crate) mod normalize;
pub(crate) mod overflow;
pub(crate) mod sums;
pub(crate) mod timestamps;
pub(crate) mod wildcard;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use crate::cast::pushdown::CastPushdown;

/// Works out a plan's casts and types. `has_cells` says whether it reads a text file.
pub(crate) fn prepare_plan(
    state: &SessionState,
    plan: LogicalPlan,
    has_cells: bool,
) -> Result<LogicalPlan> {
    let mut pushdown = CastPushdown::default();
    let plan = pushdown.written_casts(plan)?;
    let mut plan = timestamps::analyze(state, plan)?;
    // The analyzer has added casts of its own.
    if has_cells {
        plan = pushdown.implied_casts(plan)?;
    }
    overflow::check_plan(plan)
}
