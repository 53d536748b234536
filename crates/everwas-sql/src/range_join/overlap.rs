//! The condition that two spans overlap. A span is a start and an end, either of which is NULL if it
//! has none.
//!
//! In a `LEFT JOIN` it says more than any other condition: a left row also gets a row for each gap
//! that its matches leave in its span. That row has the gap for its right span, and NULL in the other
//! right columns. Both engines look for this function, and plan such a join themselves.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use everwas_core::rows::times;
use everwas_core::types::timestamp;

use crate::errors::carry;

/// No query can call it, as their names are in lower case.
const NAME: &str = "Overlap";

/// The condition for these two spans.
pub(crate) fn of(left: [Expr; 2], right: [Expr; 2]) -> Expr {
    let test = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let bounds = arrays.iter().map(|it| times::micros(it).map_err(carry));
        let bounds = bounds.collect::<Result<Vec<_>, _>>()?;
        // NULL has come out as the least value.
        let is_before = |start: i64, end: i64| end == i64::MIN || start < end;
        let overlaps = |row: usize| {
            is_before(bounds[0][row], bounds[3][row]) && is_before(bounds[2][row], bounds[1][row])
        };
        let rows = (0..arrays[0].len()).map(overlaps);
        Ok(ColumnarValue::Array(Arc::new(
            rows.collect::<BooleanArray>(),
        )))
    };
    let takes = vec![timestamp(); 4];
    let volatility = Volatility::Immutable;
    create_udf(NAME, takes, DataType::Boolean, volatility, Arc::new(test))
        .call([left, right].concat())
}

/// The two spans, if `condition` is that they overlap.
pub(crate) fn spans(condition: &Expr) -> Option<[[&Expr; 2]; 2]> {
    match condition {
        Expr::ScalarFunction(call) if call.name() == NAME => match &call.args[..] {
            [start, end, other_start, other_end] => Some([[start, end], [other_start, other_end]]),
            _ => None,
        },
        _ => None,
    }
}
