//! Intervals, and the differences of timestamps. DataFusion compares intervals field by field, so
//! that 48 hours are less than a day, and turns a difference into nanoseconds, which end at 292 years.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast};

use crate::dialect::kernel;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// Compares intervals by their length, and reads a difference as days and a time of day.
pub(super) fn mend(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let is_difference = |it: &Expr| matches!(it.get_type(schema), Ok(DataType::Duration(_)));
    let is_interval = |it: &Expr| matches!(it.get_type(schema), Ok(DataType::Interval(_)));
    expr.transform_up(|expr| {
        let compared = match &expr {
            Expr::Cast(it) if *it.field.data_type() == INTERVAL && is_difference(&it.expr) => {
                return as_interval(Expr::clone(&it.expr));
            }
            Expr::ScalarFunction(call)
                if call.name() == "date_part" && call.args.iter().any(is_difference) =>
            {
                return expr.map_children(|part| {
                    if is_difference(&part) {
                        as_interval(part)
                    } else {
                        Ok(Transformed::no(part))
                    }
                });
            }
            Expr::BinaryExpr(it) => match it.op {
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => &it.left,
                _ => return Ok(Transformed::no(expr)),
            },
            Expr::Between(it) => &it.expr,
            Expr::InList(it) => &it.expr,
            _ => return Ok(Transformed::no(expr)),
        };
        if !is_interval(compared) {
            return Ok(Transformed::no(expr));
        }
        let length = |it| kernel("_interval_micros", vec![cast(it, INTERVAL)]);
        expr.map_children(|it| length(it).map(Transformed::yes))
    })
}

fn as_interval(difference: Expr) -> Result<Transformed<Expr>> {
    let micros = cast(difference, DataType::Duration(TimeUnit::Microsecond));
    kernel("_span", vec![cast(micros, DataType::Int64)]).map(Transformed::yes)
}
