//! Changes that we make to a query's syntax tree and to its plan.
//!
//! | Module | Works on | Change |
//! | --- | --- | --- |
//! | [`as_of`] | syntax tree | Expands `as_of(...)` into a subquery |
//! | [`file_reads`] | syntax tree | Makes sources of `read_parquet(...)` and `read_csv(...)` |
//! | [`normalize`] | syntax tree | Names the columns, and puts names in lower case |
//! | [`wildcard`] | syntax tree | Keeps hidden columns out of `*` |
//! | [`struct_star`] | syntax tree | Expands the `s.*` of a struct |
//! | [`row_in`] | syntax tree | Spells `(a, b) IN (SELECT ...)` with `EXISTS` |
//! | [`using`] | syntax tree | Spells `USING` and `NATURAL` as `ON` |
//! | [`timestamps`] | plan | Coerces types, with timestamps in microseconds |
//! | [`inner_order`] | analyzed plan | Passes a subquery's order to aggregates, or drops it |
//! | [`copies`] | analyzed plan | Counts the copies of a row in `EXCEPT ALL` and `INTERSECT ALL` |
//! | [`overflow`] | analyzed plan | Makes integer arithmetic fail on overflow |

pub(crate) mod as_of;
mod copies;
pub(crate) mod file_reads;
mod inner_order;
mod intervals;
pub(crate) mod normalize;
pub(crate) mod overflow;
pub(crate) mod row_in;
pub(crate) mod struct_star;
pub(crate) mod timestamps;
pub(crate) mod using;
pub(crate) mod wildcard;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use crate::cast::pushdown::CastPushdown;

/// Works out a plan's casts and types, and checks its arithmetic. `has_cells` says whether it reads
/// a text file.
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
    overflow::check_plan(copies::count(inner_order::settle(plan)?)?)
}
