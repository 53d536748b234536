//! Sums that fail on overflow. DataFusion's wrap around, so they are taken in a wider type and then
//! narrowed.

use std::sync::Arc;

use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, Volatility, Window,
    cast, create_udf,
};

/// Rewrites the sums of a plan. It must be optimized already, as the optimizer looks for aggregates
/// where the query put them.
pub(crate) fn make_checked(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|node| {
        let wide = match &node {
            LogicalPlan::Aggregate(it) => widened(&it.aggr_expr, it.input.schema())?
                .map(|calls| {
                    Aggregate::try_new(Arc::clone(&it.input), it.group_expr.clone(), calls)
                })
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

/// The calls with each sum taken in a wider type, under their old names. `None` if no sum could
/// overflow.
fn widened(calls: &[Expr], input: &DFSchema) -> Result<Option<Vec<Expr>>> {
    let widen = |call: &Expr| {
        let mut wide = call.clone().unalias_nested().data;
        let Some(value) = summand(&mut wide) else {
            return Ok(call.clone());
        };
        let Some(data_type) = wider(&value.get_type(input)?) else {
            return Ok(call.clone());
        };
        *value = cast(value.clone(), data_type);
        let (table, name) = call.qualified_name();
        Ok(wide.alias_qualified(table, name))
    };
    let wide = calls.iter().map(widen).collect::<Result<Vec<_>>>()?;
    Ok((wide != calls).then_some(wide))
}

/// The argument of `call`, if that is a sum that can be widened.
fn summand(call: &mut Expr) -> Option<&mut Expr> {
    match call {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        // DataFusion may make any frame slide, and can slide a sum of distinct values only over
        // BIGINT.
        Expr::WindowFunction(call) if call.fun.name() == "sum" && !call.params.distinct => {
            call.params.args.first_mut()
        }
        _ => None,
    }
}

/// A type with room for the sum. That of a decimal already has ten more digits than its values, up
/// to 38.
fn wider(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Decimal128(29.., scale) => Some(DataType::Decimal256(76, *scale)),
        other => other.is_integer().then_some(DataType::Decimal128(38, 0)),
    }
}

/// The plan's columns in the types of `schema`.
fn narrowed(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let columns = plan
        .schema()
        .iter()
        .zip(schema.fields())
        .map(|((table, wide), field)| {
            let column = Expr::from((table, wide));
            if wide.data_type() == field.data_type() {
                return column;
            }
            narrow(column, wide.data_type(), field).alias_qualified(table.cloned(), field.name())
        });
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// A cast of a wide sum back to its own type, which fails if the value does not fit.
fn narrow(sum: Expr, from: &DataType, to: &Field) -> Expr {
    let field = to.clone();
    let convert = move |arguments: &[ColumnarValue]| {
        let [sums] = arguments else {
            return internal_err!("a cast needs one operand");
        };
        sums.cast_to(
            field.data_type(),
            Some(&CastOptions {
                safe: false,
                ..CastOptions::default()
            }),
        )
        .map_err(|_| {
            ArrowError::ArithmeticOverflow(format!("`{}` does not fit in its type", field.name()))
                .into()
        })
    };
    create_udf(
        "narrow",
        vec![from.clone()],
        to.data_type().clone(),
        Volatility::Immutable,
        Arc::new(convert),
    )
    .call(vec![sum])
}
