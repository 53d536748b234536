//! `DISTINCT`, `FILTER`, `ORDER BY`, `IGNORE NULLS` and `OVER`: taken off the stand-in for a call,
//! and put on the functions that it is lowered to.

use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::expr::{
    AggregateFunctionParams, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{Expr, SortExpr};

use crate::dialect::functions::FunctionClass;

/// What a call has beside its arguments.
#[derive(Default)]
pub(super) struct CallClauses {
    distinct: bool,
    filter: Option<Box<Expr>>,
    order_by: Vec<SortExpr>,
    null_treatment: Option<NullTreatment>,
    window: Option<WindowFunctionParams>,
}

impl CallClauses {
    /// The arguments of a planned call, and the rest.
    pub(super) fn split(call: Expr) -> Result<(Vec<Expr>, Self)> {
        match call {
            Expr::AggregateFunction(call) => {
                let AggregateFunctionParams {
                    args,
                    distinct,
                    filter,
                    order_by,
                    null_treatment,
                } = call.params;
                Ok((
                    args,
                    Self {
                        distinct,
                        filter,
                        order_by,
                        null_treatment,
                        window: None,
                    },
                ))
            }
            Expr::WindowFunction(call) => {
                let WindowFunctionParams {
                    args,
                    distinct,
                    filter,
                    null_treatment,
                    ..
                } = call.params.clone();
                Ok((
                    args,
                    Self {
                        distinct,
                        filter,
                        order_by: Vec::new(),
                        null_treatment,
                        window: Some(call.params),
                    },
                ))
            }
            _ => internal_err!("a placeholder is not on a call"),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.distinct
            && self.filter.is_none()
            && self.order_by.is_empty()
            && self.null_treatment.is_none()
            && self.window.is_none()
    }

    /// Whether a function of this class can be called with these clauses.
    pub(super) fn allow(&self, class: FunctionClass) -> bool {
        match class {
            FunctionClass::Scalar => self.is_empty(),
            FunctionClass::Aggregate => true,
            FunctionClass::Window => {
                self.window.is_some() && !self.distinct && self.filter.is_none()
            }
        }
    }

    /// Adds the clauses to an aggregate or a window function of a body. `None` if they would be
    /// ignored.
    pub(super) fn apply(&self, expr: Expr) -> Option<Expr> {
        let takes_nulls = |name: &str| {
            self.null_treatment.is_none()
                || matches!(
                    name,
                    "first_value" | "last_value" | "nth_value" | "lag" | "lead"
                )
        };
        match (expr, &self.window) {
            (Expr::AggregateFunction(mut call), window) => {
                let params = &mut call.params;
                params.distinct |= self.distinct;
                params.null_treatment = self.null_treatment.or(params.null_treatment);
                params.order_by.extend(self.order_by.iter().cloned());
                let filters = params.filter.take().into_iter().chain(self.filter.clone());
                params.filter = filters
                    .map(|filter| *filter)
                    .reduce(Expr::and)
                    .map(Box::new);
                let Some(window) = window else {
                    return takes_nulls(call.func.name()).then_some(Expr::AggregateFunction(call));
                };
                let AggregateFunctionParams {
                    args,
                    distinct,
                    filter,
                    order_by,
                    null_treatment,
                } = call.params;
                let params = WindowFunctionParams {
                    args,
                    distinct,
                    filter,
                    null_treatment,
                    ..window.clone()
                };
                (order_by.is_empty() && takes_nulls(call.func.name())).then(|| {
                    WindowFunction {
                        fun: call.func.into(),
                        params,
                    }
                    .into()
                })
            }
            (Expr::WindowFunction(mut call), Some(window)) => {
                let null_treatment = self.null_treatment.or(call.params.null_treatment);
                call.params = WindowFunctionParams {
                    args: call.params.args,
                    null_treatment,
                    ..window.clone()
                };
                takes_nulls(call.fun.name()).then_some(Expr::WindowFunction(call))
            }
            (other, _) => Some(other),
        }
    }
}
