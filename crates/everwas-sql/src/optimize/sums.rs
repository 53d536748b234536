//! Aggregates that DataFusion gets wrong in their own type, and that are taken in another.
//!
//! Its sums wrap around, so they are widened and then narrowed. Its `min` and `max` of a group's
//! floats depend on where a NaN comes and miss infinities, so they are taken of integers that are in
//! the same order.

use std::sync::Arc;

use arrow::array::{ArrowPrimitiveType, AsArray};
use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, Volatility, Window,
    cast, create_udf,
};
use everwas_core::floats::one_nan;

/// Rewrites the aggregates of a plan. It must be optimized already, as the optimizer looks for aggregates
/// where the query put them.
pub(super) fn make_checked(plan: LogicalPlan) -> Result<LogicalPlan> {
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
            _ => return Ok(Transformed::no(node)),
        };
        let schema = Arc::clone(node.schema());
        narrowed(wide.unwrap_or(node), &schema).map(Transformed::yes)
    });
    Ok(checked?.data)
}

/// The calls in their other types, under their old names. `None` if none needs that.
fn widened(calls: &[Expr], input: &DFSchema) -> Result<Option<Vec<Expr>>> {
    let widen = |call: &Expr| {
        let mut wide = call.clone().unalias_nested().data;
        let (name, arguments) = match &mut wide {
            Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
            Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
            _ => return Ok(call.clone()),
        };
        let ("sum" | "min" | "max", [value]) = (name, &mut arguments[..]) else {
            return Ok(call.clone());
        };
        let data_type = value.get_type(input)?;
        *value = match (name, wider(&data_type)) {
            ("sum", Some(wider)) => cast(value.clone(), wider),
            ("min" | "max", _) if data_type.is_floating() => rank_of(value.clone()),
            _ => return Ok(call.clone()),
        };
        let (table, name) = call.qualified_name();
        Ok(wide.alias_qualified(table, name))
    };
    let wide = calls.iter().map(widen).collect::<Result<Vec<_>>>()?;
    Ok((wide != calls).then_some(wide))
}

/// Turns the bits of a float into an integer of the same order, and back.
fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// An integer in the order of the floats, among which NaN is the greatest.
fn rank_of(float: Expr) -> Expr {
    let rank = |value| flip(one_nan(value).to_bits().cast_signed());
    let operand = cast(float, DataType::Float64);
    unary::<Float64Type, Int64Type>("rank_of", operand, rank)
}

fn float_of(rank: Expr, to: &DataType) -> Expr {
    let float = |rank| f64::from_bits(flip(rank).cast_unsigned());
    cast(
        unary::<Int64Type, Float64Type>("float_of", rank, float),
        to.clone(),
    )
}

fn unary<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    name: &str,
    operand: Expr,
    each: fn(From::Native) -> To::Native,
) -> Expr {
    let body = move |arguments: &[ColumnarValue]| {
        let values = &ColumnarValue::values_to_arrays(arguments)?[0];
        let values = values.as_primitive::<From>().unary::<_, To>(each);
        Ok(ColumnarValue::Array(Arc::new(values)))
    };
    let takes = vec![From::DATA_TYPE];
    create_udf(
        name,
        takes,
        To::DATA_TYPE,
        Volatility::Immutable,
        Arc::new(body),
    )
    .call(vec![operand])
}

/// A type with room for the sum. That of a decimal already has ten more digits than its values, up
/// to 38.
fn wider(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Decimal128(29.., scale) => Some(DataType::Decimal256(76, *scale)),
        other => other.is_integer().then_some(DataType::Decimal128(38, 0)),
    }
}

/// The plan's columns in the types of `schema`, and with one NaN.
fn narrowed(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let passed = match &plan {
        LogicalPlan::Window(it) => it.window_expr.len(),
        LogicalPlan::Aggregate(it) => it.aggr_expr.len(),
        _ => 0,
    };
    let passed = schema.fields().len() - passed;
    let pairs = plan.schema().iter().zip(schema.fields()).enumerate();
    let columns = pairs.map(|(at, ((table, wide), field))| {
        let column = Expr::from((table, wide));
        let (from, to) = (wide.data_type(), field.data_type());
        let value = match (from == to, to.is_floating()) {
            (true, true) if at >= passed => float_of(rank_of(column), to),
            (true, _) => return column,
            (false, true) => float_of(column, to),
            (false, false) => narrow(column, from, field),
        };
        value.alias_qualified(table.cloned(), field.name())
    });
    let columns: Vec<_> = columns.collect();
    if columns.iter().all(|it| matches!(it, Expr::Column(_))) {
        return Ok(plan);
    }
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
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
            // A sum in a subquery has a name of ours.
            let name = field.name().as_str();
            let name = if name.contains('(') { name } else { "sum(...)" };
            ArrowError::ArithmeticOverflow(format!("`{name}` does not fit in its type")).into()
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
