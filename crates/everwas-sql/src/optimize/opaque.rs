//! Hides from an outer join or a `ROLLUP` what DataFusion knows of its input.
//!
//! It knows that a column is constant after `WHERE k = 2`, and still holds so after such a node has
//! added NULLs. It then leaves out a sort by that column, or ends a group too early.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

/// The rule that puts an [`OpaqueExec`] on each input whose columns may get NULLs.
#[derive(Debug)]
pub(super) struct HideConstants;

impl PhysicalOptimizerRule for HideConstants {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let hidden = plan.transform_up(|node| {
            let mut sides = gets_nulls(node.as_ref()).into_iter();
            node.map_children(|input| {
                Ok(match sides.next() {
                    Some(true) => Transformed::yes(hide(input)),
                    _ => Transformed::no(input),
                })
            })
        });
        Ok(hidden?.data)
    }

    fn name(&self) -> &'static str {
        "HideConstants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// For each input of `node`, whether its columns may get NULLs.
fn gets_nulls(node: &dyn ExecutionPlan) -> [bool; 2] {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        return [!aggregate.group_expr().is_single(), false];
    }
    let hashed = node.downcast_ref().map(HashJoinExec::join_type);
    match hashed.or_else(|| node.downcast_ref().map(NestedLoopJoinExec::join_type)) {
        Some(JoinType::Left) => [false, true],
        Some(JoinType::Right) => [true, false],
        Some(JoinType::Full) => [true, true],
        _ => [false, false],
    }
}

fn hide(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let known = input.properties();
    let properties = PlanProperties::new(
        EquivalenceProperties::new(input.schema()),
        known.partitioning.clone(),
        known.emission_type,
        known.boundedness,
    );
    Arc::new(OpaqueExec {
        properties: Arc::new(properties),
        input,
    })
}

/// Gives the rows of its input, and tells nothing of their values or order.
#[derive(Debug)]
struct OpaqueExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for OpaqueExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OpaqueExec {
    fn name(&self) -> &'static str {
        "OpaqueExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(hide(inputs.remove(0)))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, task)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        let rows = inputs.first().map_or(unknown.num_rows, |it| it.num_rows);
        Ok(Arc::new(unknown.with_num_rows(rows.to_inexact())))
    }
}
