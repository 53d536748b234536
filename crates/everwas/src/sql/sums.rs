//! Sums of integers that fail on overflow. DataFusion's wrap around, so they are taken as decimals and then narrowed.

use std::sync::Arc;

use arrow::compute::CastOptions;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, Volatility, Window, cast, create_udf,
};

use crate::types::sql_name;

/// It holds the sum of more integers than any table has.
const WIDE: DataType = DataType::Decimal128(38, 0);

/// For an optimized plan, as the optimizer looks for aggregates in the places where the query put them.
pub(super) fn check(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|node| {
        let wide = match &node {
            LogicalPlan::Aggregate(it) => widened(&it.aggr_expr, it.input.schema())?
                .map(|calls| Aggregate::try_new(Arc::clone(&it.input), it.group_expr.clone(), calls))
                .transpose()?
                .map(LogicalPlan::Aggregate),
            LogicalPlan::Window(it) => widened(&it.window_expr, it.input.schema())?
                .map(|calls| Window::try_new(calls, Arc::clone(&it.input)))
                .transpose()?
                .map(LogicalPlan::Window),
            _ => None,
        };
        match wide {
            Some(wide) => narrowed(wide, node.schema()).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(checked?.data)
}

/// The calls under their old names, if any of them is a sum of integers.
fn widened(calls: &[Expr], input: &DFSchema) -> Result<Option<Vec<Expr>>> {
    let widen = |call: &Expr| {
        let mut wide = call.clone().unalias_nested().data;
        match summand(&mut wide) {
            Some(value) if value.get_type(input)?.is_integer() => *value = cast(value.clone(), WIDE),
            _ => return Ok(call.clone()),
        }
        let (table, name) = call.qualified_name();
        Ok(wide.alias_qualified(table, name))
    };
    let wide = calls.iter().map(widen).collect::<Result<Vec<_>>>()?;
    Ok((wide != calls).then_some(wide))
}

fn summand(call: &mut Expr) -> Option<&mut Expr> {
    match call {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        // DataFusion can slide a sum of distinct values only over BIGINT.
        Expr::WindowFunction(call)
            if call.fun.name() == "sum" && (!call.params.distinct || call.params.window_frame.is_ever_expanding()) =>
        {
            call.params.args.first_mut()
        }
        _ => None,
    }
}

/// The plan's columns in the types of `schema`.
fn narrowed(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let columns = plan.schema().iter().zip(schema.fields()).map(|((table, wide), field)| {
        let column = Expr::from((table, wide));
        if wide.data_type() == field.data_type() {
            return column;
        }
        narrow(column, field.data_type()).alias_qualified(table.cloned(), field.name())
    });
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn narrow(sum: Expr, to: &DataType) -> Expr {
    let data_type = to.clone();
    let convert = move |arguments: &[ColumnarValue]| {
        let [sums] = arguments else { return internal_err!("a cast needs one operand") };
        let overflow = || ArrowError::ArithmeticOverflow(format!("a `sum` does not fit in {}", sql_name(&data_type)));
        sums.cast_to(&data_type, Some(&CastOptions { safe: false, ..CastOptions::default() }))
            .map_err(|_| overflow().into())
    };
    create_udf("narrow", vec![WIDE], to.clone(), Volatility::Immutable, Arc::new(convert)).call(vec![sum])
}
