//! Simplifies expressions by the few laws that hold for every value, NULL and NaN included.
//!
//! DataFusion's simplifier has some that do not: it takes `x IN (1) AND x IN (2)` for false, and
//! `x ~ '.*'` for `x IS NOT NULL`. So it is only given constants, and a column beside constants.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::stand_in::StandIn;

/// The functions that may rewrite themselves: our casts, and those of DataFusion's that cannot run.
const REWRITTEN: [&str; 11] = [
    "arrow_cast",
    "arrow_try_cast",
    "cast",
    "cast_to_type",
    "coalesce",
    "current_date",
    "current_time",
    "nvl",
    "nvl2",
    "try_cast",
    "try_cast_to_type",
];

/// Simplifies expressions over one schema.
pub(crate) struct Simplifier {
    context: SimplifyContext,
    inner: ExprSimplifier,
}

impl Simplifier {
    /// `config` has the session's settings and execution time.
    pub(crate) fn new(config: &dyn OptimizerConfig, schema: &DFSchemaRef) -> Self {
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(schema))
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time())
            .build();
        Self {
            inner: ExprSimplifier::new(context.clone()),
            context,
        }
    }

    /// Adds the casts that `expr` implies.
    pub(crate) fn coerce(&self, expr: Expr) -> Result<Expr> {
        self.inner.coerce(expr, self.context.schema())
    }

    pub(crate) fn simplify(&self, expr: Expr) -> Result<Expr> {
        Ok(self.transform(expr)?.data)
    }

    fn transform(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|expr| match expr {
            Expr::ScalarFunction(call) if is_rewritten(&call) => self.rewrite(call),
            Expr::Between(test) if is_column(&test.expr) && !test.negated => {
                let column = *test.expr;
                let range = column
                    .clone()
                    .gt_eq(*test.low)
                    .and(column.lt_eq(*test.high));
                self.simplify(range).map(Transformed::yes)
            }
            _ if is_constant(&expr) || is_column_test(&expr) => {
                self.inner.simplify(expr).map(Transformed::yes)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => Ok(connect(*left, op, *right)),
            _ => Ok(Transformed::no(expr)),
        })
    }

    fn rewrite(&self, call: ScalarFunction) -> Result<Transformed<Expr>> {
        let expr = match call.func.simplify(call.args, &self.context)? {
            ExprSimplifyResult::Simplified(expr) => self.simplify(expr)?,
            ExprSimplifyResult::Original(args) => match call.func.call(args) {
                constant if is_constant(&constant) => self.inner.simplify(constant)?,
                same => return Ok(Transformed::no(same)),
            },
        };
        Ok(Transformed::yes(expr))
    }
}

fn is_rewritten(call: &ScalarFunction) -> bool {
    let function = call.func.inner().as_ref() as &dyn std::any::Any;
    REWRITTEN.contains(&call.name()) || function.is::<StandIn>()
}

/// Whether `expr` is an operation on literals alone.
fn is_constant(expr: &Expr) -> bool {
    use Expr as E;
    let is_operation = matches!(
        expr,
        E::BinaryExpr(_)
            | E::Cast(_)
            | E::TryCast(_)
            | E::Not(_)
            | E::Negative(_)
            | E::IsNull(_)
            | E::IsNotNull(_)
            | E::IsTrue(_)
            | E::IsFalse(_)
            | E::IsNotTrue(_)
            | E::IsNotFalse(_)
            | E::Like(_)
            | E::Between(_)
            | E::InList(_)
            | E::Case(_)
            | E::ScalarFunction(_)
    );
    let each = |part: &Expr| {
        Ok(match part {
            E::Literal(..) => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Stop,
        })
    };
    is_operation
        && !expr.is_volatile_node()
        && (expr.apply_children(each)).is_ok_and(|end| end == TreeNodeRecursion::Continue)
}

/// Whether `expr` is a column, perhaps widened for a comparison.
fn is_column(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => matches!(*cast.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_)),
    }
}

/// Whether `expr` compares a column with values. DataFusion moves the column to the left and its
/// cast to the values, after which a source can prune by it.
fn is_column_test(expr: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let is_value = |expr: &Expr| expr.as_literal().is_some_and(|value| !value.is_null());
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsNotDistinctFrom,
            right,
        }) => (is_column(left) && is_value(right)) || (is_value(left) && is_column(right)),
        Expr::InList(test) => is_column(&test.expr) && test.list.iter().all(is_value),
        _ => false,
    }
}

/// `left AND right` or `left OR right`, without a side that is true or false. What both sides of an
/// `OR` ask is taken out of it, where a join can use it as a key.
fn connect(left: Expr, op: Operator, right: Expr) -> Transformed<Expr> {
    let decides = op == Operator::Or;
    for (side, other) in [(&left, &right), (&right, &left)] {
        if let Some(ScalarValue::Boolean(Some(value))) = side.as_literal() {
            return Transformed::yes(if *value == decides { side } else { other }.clone());
        }
    }
    if op == Operator::Or && !left.is_volatile() {
        let [ours, theirs] = [&left, &right].map(split_conjunction);
        let mut common = ours.clone();
        common.retain(|part| theirs.contains(part));
        let rest = |parts: &[&Expr]| {
            let parts = parts.iter().filter(|part| !common.contains(part));
            conjunction(parts.copied().cloned()).unwrap_or(lit(true))
        };
        if let Some(both) = conjunction(common.iter().copied().cloned()) {
            let either = connect(rest(&ours), op, rest(&theirs)).data;
            return Transformed::yes(connect(both, Operator::And, either).data);
        }
    }
    Transformed::no(Expr::BinaryExpr(BinaryExpr::new(
        left.into(),
        op,
        right.into(),
    )))
}

/// Simplifies the expressions of one node of a plan.
pub(crate) fn node(
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let schema = match (&node, &node.inputs()[..]) {
        // Its filters were simplified before they were pushed down.
        (LogicalPlan::TableScan(_), _) => return Ok(Transformed::no(node)),
        (_, []) => Arc::new(DFSchema::empty()),
        (_, [input]) => Arc::clone(input.schema()),
        (_, inputs) => Arc::new(merge_schema(inputs)),
    };
    let simplifier = Simplifier::new(config, &schema);
    let names = NamePreserver::new(&node);
    let simplify = |expr: Expr| {
        if matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let simplified = simplifier.transform(expr)?;
        Ok(simplified.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(simplify),
        other => simplify(other),
    })
}
