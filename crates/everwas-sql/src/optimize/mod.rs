//! Turns a prepared plan into the one that DataFusion's executor runs.
//!
//! Some of DataFusion's optimizer rules change a query's answer. So the rules are listed here, and
//! a release of DataFusion adds none. `tests/interop/test_random_queries.py` compares
//! the outcome with DuckDB.
//!
//! | DataFusion's rules | Fault | In their place |
//! | --- | --- | --- |
//! | Those for subqueries | Move a correlated filter past counts, windows and outer joins | [`subqueries`] |
//! | `simplify_expressions` | Has laws that do not hold for NULL | [`simplify`] |
//! | `extract_equijoin_predicate` | Other rules then take `=` for null-safe | [`guards`] |
//! | `push_down_filter` | Passes `ROLLUP`, and copies expressions without end | [`guards`] |
//! | Those that trust a unique column | It is not unique after `unnest` or an outer join | [`guards`] |
//! | Physical filter pushdown | Mistakes a column for another of its name | Nothing |
//! | Physical limits on aggregates and windows | Leave out rows that the answer needs | Nothing |
//! | Those that trust a constant column | It is not constant after an outer join | [`opaque`] |
//!
//! Rules that only save a little time are left out as well. [`sums`] and [`sliding`] mend aggregates.

mod guards;
mod opaque;
mod sliding;
mod subqueries;
mod sums;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{self as rules, ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

pub(crate) use self::subqueries::to_joins;
use crate::cast::filter_order;
use crate::range_join::{self, RangeJoinPlanner};
use crate::simplify;

/// Optimizes a plan whose subqueries have been turned [`to_joins`], and starts it.
pub(crate) async fn start(
    state: &SessionState,
    plan: LogicalPlan,
) -> Result<SendableRecordBatchStream> {
    let plan = Optimizer::with_rules(logical_rules()).optimize(plan, state, |_, _| {})?;
    // The optimizer would undo these, or trip over them.
    let plan = guards::hash_null_safe_joins(range_join::find(plan)?, state)?;
    let plan = filter_order::filters(plan)?;
    let plan = sliding::make_exact(sums::make_checked(plan)?)?;
    let plan = guards::name_join_keys(plan)?;
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(RangeJoinPlanner)]);
    let physical = planner.create_physical_plan(&plan, state).await?;
    execute_stream(physical, state.task_ctx())
}

/// A rule of ours.
#[derive(Debug)]
struct Rule(
    &'static str,
    ApplyOrder,
    fn(LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>,
);

impl OptimizerRule for Rule {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(self.1)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        self.2(plan, config)
    }
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    use ApplyOrder::{BottomUp, TopDown};
    let distrust_keys = || {
        Arc::new(Rule("forget_uniqueness", BottomUp, |node, _| {
            Ok(crate::planner::forget_uniqueness(node))
        }))
    };
    vec![
        Arc::new(rules::optimize_unions::OptimizeUnions::new()),
        Arc::new(Rule("simplify", BottomUp, simplify::node)),
        distrust_keys(),
        Arc::new(rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(Rule(
            "extract_equalities",
            BottomUp,
            guards::extract_equalities,
        )),
        distrust_keys(),
        Arc::new(rules::eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(rules::eliminate_filter::EliminateFilter::new()),
        Arc::new(rules::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(rules::eliminate_limit::EliminateLimit::new()),
        Arc::new(rules::eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(rules::push_down_limit::PushDownLimit::new()),
        Arc::new(Rule("push_down_filter", TopDown, guards::push_down_filter)),
        Arc::new(rules::single_distinct_to_groupby::SingleDistinctToGroupBy::new()),
        Arc::new(rules::common_subexpr_eliminate::CommonSubexprEliminate::new()),
        distrust_keys(),
        Arc::new(rules::optimize_projections::OptimizeProjections::new()),
    ]
}

/// DataFusion's rules for the physical plan, but for those that give wrong rows.
pub(crate) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| {
        !matches!(
            rule.name(),
            "FilterPushdown" | "FilterPushdown(Post)" | "LimitAggregation" | "LimitPushPastWindows"
        )
    });
    // It follows the choice of each join's sides, which needs the inputs' sizes.
    let chosen = rules.iter().position(|it| it.name() == "join_selection");
    rules.insert(
        chosen.map_or(0, |at| at + 1),
        Arc::new(opaque::HideConstants),
    );
    rules
}
