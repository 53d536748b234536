//! Finds the joins whose condition is that two ranges of time meet.
//!
//! That takes two comparisons of dates or timestamps across the join, one in each direction, such as
//! `m.valid_from <= f.at` and `f.at < m.valid_to`. Either may have an `OR` that lets its operands be
//! NULL.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality, Result, internal_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Extension, Join, LogicalPlan, Operator,
    UserDefinedLogicalNode, UserDefinedLogicalNodeCore, binary_expr,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use everwas_core::types::stored_type;

use super::exec::RangeJoinExec;
use super::overlap;
use super::search::{Bound, Columns, Input, Operands, Search, Side, Unmatched};
use crate::cast::Cast;
use crate::planner::has_subquery;

/// Puts a [`RangeJoin`] in the place of each such join of an optimized plan.
pub(crate) fn find(plan: LogicalPlan) -> Result<LogicalPlan> {
    let found = plan.transform_down(|mut node| {
        // Under a projection, the join gives only the columns that this reads.
        if let LogicalPlan::Projection(projection) = &mut node
            && let LogicalPlan::Join(join) = projection.input.as_ref()
            && Condition::of(join).is_some()
        {
            let read = places(&join.schema, &projection.expr);
            projection.input = Arc::new(RangeJoin::node(join, read.into_iter().collect())?);
            return Ok(Transformed::yes(node));
        }
        match &node {
            LogicalPlan::Join(join) if Condition::of(join).is_some() => {
                let all = (0..join.schema.fields().len()).collect();
                RangeJoin::node(join, all).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        }
    });
    Ok(found?.data)
}

/// The positions of the columns that `exprs` read.
fn places<'a>(schema: &DFSchema, exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns
        .filter_map(|it| schema.maybe_index_of_column(it))
        .collect()
}

fn only(schema: &DFSchema, places: &[usize]) -> Result<DFSchema> {
    let fields = places.iter().map(|at| schema.qualified_field(*at));
    let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field)));
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())
}

/// A join's condition, taken apart.
struct Condition {
    /// The operands of the left and of the right side.
    sides: [Operands<Expr>; 2],
    rest: Option<Expr>,
    /// Whether it is an [`overlap`].
    is_overlap: bool,
}

/// `low < high` or `low <= high`, where `low` is of the side with this number.
struct Comparison {
    side: usize,
    low: Bound<Expr>,
    high: Bound<Expr>,
}

impl Condition {
    fn of(join: &Join) -> Option<Self> {
        use JoinType::{Inner, Left, Right};
        let filter = join.filter.as_ref().filter(|it| !has_subquery(it))?;
        if !matches!(join.join_type, Inner | Left | Right) {
            return None;
        }
        let mut rest = split_conjunction(filter);
        let overlap = rest.iter().position(|it| overlap::spans(it).is_some());
        let [first, second] = if let Some(at) = overlap {
            Comparison::of_overlap(join, rest.remove(at))?
        } else {
            let mut from_side = |side: usize| {
                let each = rest.iter().map(|part| Comparison::of(join, part));
                let mut each = each.enumerate();
                let (at, found) =
                    each.find_map(|(at, it)| Some((at, it.filter(|it| it.side == side)?)))?;
                rest.remove(at);
                Some(found)
            };
            [from_side(0)?, from_side(1)?]
        };
        // Another part of the condition may be what keeps a cast from failing.
        let guarded = places(&join.schema, rest.iter().copied());
        let bounds = [&first.low, &first.high, &second.low, &second.high].map(|it| &it.value);
        let computed = bounds.into_iter().filter(|it| it.try_as_col().is_none());
        if !guarded.is_disjoint(&places(&join.schema, computed)) {
            return None;
        }
        let operands = |low, high| Operands {
            key: Vec::new(),
            low,
            high,
        };
        let mut condition = Self {
            sides: [
                operands(first.low, second.high),
                operands(second.low, first.high),
            ],
            rest: None,
            is_overlap: overlap.is_some(),
        };
        let equals = match join.null_equality {
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            NullEquality::NullEqualsNothing => Operator::Eq,
        };
        let keys = (join.on.iter().cloned()).map(|(left, right)| binary_expr(left, equals, right));
        let rest = keys.chain(rest.into_iter().cloned());
        condition.take_keys(join, rest.collect());
        Some(condition)
    }

    /// Makes a key of the equalities among `parts`.
    fn take_keys(&mut self, join: &Join, mut parts: Vec<Expr>) {
        let mut words = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = part
                && matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
                && let Some((side, data_type)) = across(join, left, right)
                && (stored_type(&data_type).as_ref() == Some(&data_type)
                    || data_type == DataType::Utf8)
                && !data_type.is_nested()
            {
                let is_null_safe = *op == Operator::IsNotDistinctFrom;
                self.sides[side].key.push((Expr::clone(left), is_null_safe));
                self.sides[1 - side]
                    .key
                    .push((Expr::clone(right), is_null_safe));
                words.push((data_type.is_integer() && !is_null_safe).then_some(at));
            }
        }
        // No two integers have one hash. Any other key is compared again.
        if let [Some(at)] = words[..] {
            parts.remove(at);
        }
        self.rest = conjunction(parts);
    }
}

/// If the two are of one type and of different sides, the number of the first one's side and that type.
fn across(join: &Join, first: &Expr, second: &Expr) -> Option<(usize, DataType)> {
    let side = |expr: &Expr| {
        let columns = expr.column_refs();
        let has_all =
            |side: &&Arc<LogicalPlan>| columns.iter().all(|it| side.schema().has_column(it));
        let side = [&join.left, &join.right].iter().position(has_all);
        side.filter(|_| !columns.is_empty() && !expr.is_volatile())
    };
    let data_type = first.get_type(&join.schema).ok()?;
    let is_across =
        side(first)? != side(second)? && second.get_type(&join.schema).ok()? == data_type;
    is_across.then_some((side(first)?, data_type))
}

impl Comparison {
    fn of(join: &Join, part: &Expr) -> Option<Self> {
        let mut tests = split_binary(part, Operator::Or);
        let at = tests.iter().position(|it| !matches!(it, Expr::IsNull(_)))?;
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = tests.remove(at) else {
            return None;
        };
        let (low, high) = match op {
            Operator::Lt | Operator::LtEq => (left, right),
            Operator::Gt | Operator::GtEq => (right, left),
            _ => return None,
        };
        let (side, data_type) = across(join, low, high)?;
        let mut bound = |value: &Expr, is_strict| {
            let tests_it = |test: &mut &Expr| matches!(test, Expr::IsNull(tested) if uncast(tested) == uncast(value));
            Bound {
                is_open_if_null: tests.extract_if(.., tests_it).count() > 0,
                value: value.clone(),
                is_strict,
            }
        };
        let low = bound(low, false);
        let high = bound(high, matches!(op, Operator::Lt | Operator::Gt));
        let is_time = matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
        (is_time && tests.is_empty()).then_some(Self { side, low, high })
    }

    fn of_overlap(join: &Join, part: &Expr) -> Option<[Self; 2]> {
        let mut spans = overlap::spans(part)?;
        let (first, _) = across(join, spans[0][0], spans[1][0])?;
        spans.rotate_left(first);
        let bound = |value: &Expr, is_strict| Bound {
            value: value.clone(),
            is_open_if_null: true,
            is_strict,
        };
        Some([0, 1].map(|side| Self {
            side,
            low: bound(spans[side][0], false),
            high: bound(spans[1 - side][1], true),
        }))
    }
}

/// `expr` without the casts that leave it NULL just where it was.
fn uncast(expr: &Expr) -> &Expr {
    match (expr, Cast::called(expr)) {
        (Expr::Cast(cast), _) => uncast(&cast.expr),
        (_, Some((operand, cast))) if cast.is_implied() && !cast.is_try => uncast(operand),
        _ => expr,
    }
}

/// A join that has a [`Condition`], and the positions of the columns that it gives.
#[derive(Debug, PartialEq, Eq, Hash)]
struct RangeJoin {
    join: Join,
    output: Vec<usize>,
    schema: DFSchemaRef,
}

impl RangeJoin {
    fn node(join: &Join, output: Vec<usize>) -> Result<LogicalPlan> {
        let node = Arc::new(Self {
            join: join.clone(),
            schema: Arc::new(only(&join.schema, &output)?),
            output,
        });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

impl PartialOrd for RangeJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.join, &self.output).partial_cmp(&(&other.join, &other.output))
    }
}

impl UserDefinedLogicalNodeCore for RangeJoin {
    fn name(&self) -> &'static str {
        "RangeJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.join.left, &self.join.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RangeJoin")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Ok([left, right]) = <[_; 2]>::try_from(inputs) else {
            return internal_err!("a join has two inputs");
        };
        Ok(Self {
            join: Join {
                left: Arc::new(left),
                right: Arc::new(right),
                ..self.join.clone()
            },
            output: self.output.clone(),
            schema: Arc::clone(&self.schema),
        })
    }
}

/// Plans what [`find`] has found.
pub(crate) struct RangeJoinPlanner;

#[async_trait]
impl ExtensionPlanner for RangeJoinPlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(RangeJoin { join, output, .. }) = node.as_any().downcast_ref() else {
            return Ok(None);
        };
        let Some(condition) = Condition::of(join) else {
            return internal_err!("a join has lost its range");
        };
        let compile = |expr: &Expr, schema: &DFSchema| {
            planner.create_physical_expr(expr, schema, session, context)
        };
        let is_instant = |side: &Operands<Expr>| side.low.value == side.high.value;
        let probe = match join.join_type {
            JoinType::Inner => usize::from(is_instant(&condition.sides[1])),
            other => usize::from(other == JoinType::Right),
        };
        let build = 1 - probe;

        let read: Vec<_> = places(&join.schema, &condition.rest).into_iter().collect();
        let width = join.left.schema().fields().len();
        let located = |at: &usize| {
            (
                usize::from(*at >= width),
                at.checked_sub(width).unwrap_or(*at),
            )
        };
        let needed: BTreeSet<_> = output.iter().chain(&read).map(located).collect();
        let kept = [0, 1].map(|side| -> Vec<_> {
            let own = needed.iter().filter(|(own, _)| *own == side);
            own.map(|(_, at)| *at).collect()
        });
        let columns = |all: &[usize]| {
            let (mut places, mut fields) = (Vec::new(), Vec::new());
            for (side, at) in all.iter().map(located) {
                let role = if side == probe {
                    Side::Probe
                } else {
                    Side::Build
                };
                places.push((role, kept[side].partition_point(|other| *other < at)));
                fields.push(Field::clone(inputs[side].schema().field(at)).with_nullable(true));
            }
            let schema = Arc::new(Schema::new(fields));
            Columns { places, schema }
        };
        let logical = [join.left.schema(), join.right.schema()];
        let input = |side: usize| -> Result<_> {
            let operands = condition.sides[side].map(|expr| compile(expr, logical[side]))?;
            Ok(Input::new(
                operands,
                &inputs[side].schema(),
                kept[side].clone(),
            ))
        };
        let Operands { low, high, .. } = &condition.sides[build];
        let span = [low, high].map(|bound| {
            let at = logical[build].maybe_index_of_column(bound.value.try_as_col()?)?;
            kept[build].binary_search(&at).ok()
        });
        let rest = match &condition.rest {
            Some(rest) => Some((compile(rest, &only(&join.schema, &read)?)?, columns(&read))),
            None => None,
        };
        let search = Search {
            probe: input(probe)?,
            build: input(build)?,
            rest,
            output: columns(output),
            unmatched: match join.join_type {
                JoinType::Inner => Unmatched::Nothing,
                _ if condition.is_overlap => Unmatched::Gaps(span),
                _ => Unmatched::Row,
            },
        };
        let inputs = [probe, build].map(|side| Arc::clone(&inputs[side]));
        Ok(Some(Arc::new(RangeJoinExec::new(Arc::new(search), inputs))))
    }
}
