//! Turns a filter into a condition that a source can prune files and row groups by.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use everwas_source::{Condition, Test, Wanted};

/// The part of the simplified `filter` that statistics can answer. `wanted` says which column of
/// the source a column of the filter is, if any.
pub(crate) fn of(filter: &Expr, wanted: &dyn Fn(&Column) -> Option<Wanted>) -> Condition {
    let test = |operand: &Expr, test| Some(Condition::Test(column(operand, wanted)?, test));
    let compare = |operand: &Expr, operator, other: &Expr| {
        let column = column(operand, wanted)?;
        let value = comparable(other.as_literal()?, &column.data_type)?;
        let test = match operator {
            Operator::Eq | Operator::IsNotDistinctFrom => Test::Equal(value),
            Operator::GtEq => Test::AtLeast(value),
            Operator::Gt => Test::Above(value),
            Operator::LtEq => Test::AtMost(value),
            Operator::Lt => Test::Below(value),
            _ => return None,
        };
        Some(Condition::Test(column, test))
    };
    let found = match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => Some(Condition::All(vec![of(left, wanted), of(right, wanted)])),
            Operator::Or => Some(Condition::Any(vec![of(left, wanted), of(right, wanted)])),
            _ => compare(left, *op, right).or_else(|| compare(right, op.swap()?, left)),
        },
        Expr::InList(list) if !list.negated => {
            let each = list
                .list
                .iter()
                .map(|item| compare(&list.expr, Operator::Eq, item));
            each.collect::<Option<_>>().map(Condition::Any)
        }
        Expr::IsNull(operand) => test(operand, Test::IsNull),
        Expr::IsNotNull(operand) => test(operand, Test::IsNotNull),
        _ => None,
    };
    found.unwrap_or(Condition::ALWAYS)
}

fn column(operand: &Expr, wanted: &dyn Fn(&Column) -> Option<Wanted>) -> Option<Wanted> {
    wanted(operand.try_as_col()?).filter(|column| !column.is_cast)
}

/// The value, if it can be compared with the column's statistics. Floats cannot: writers disagree
/// on where NaN and the two zeros lie.
fn comparable(value: &ScalarValue, column: &DataType) -> Option<ScalarValue> {
    use DataType as T;
    let is_ordered = column.is_signed_integer()
        || matches!(
            column,
            T::Utf8View | T::Date32 | T::Decimal128(..) | T::Timestamp(TimeUnit::Microsecond, _)
        );
    (is_ordered && !value.is_null() && value.data_type() == *column).then(|| value.clone())
}
