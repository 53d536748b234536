//! Integer arithmetic that fails on overflow. DataFusion's wraps around, which would store a wrong
//! number.

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

/// Checks the arithmetic of an analyzed plan, in which both operands of an operator have one type.
pub(crate) fn check_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(check(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(checked?.data)
}

/// Replaces each `+`, `-` and `*` of integers in `expr` with a call that fails on overflow.
pub(crate) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) = &expr
        else {
            return Ok(Transformed::no(expr));
        };
        match (left.get_type(schema), right.get_type(schema)) {
            (Ok(data_type), Ok(other)) if data_type.is_integer() && data_type == other => {
                let label = expr.schema_name().to_string();
                let signature = Signature::any(2, Volatility::Immutable);
                let function = ScalarUDF::new_from_impl(CheckedArithmetic {
                    operator: *op,
                    data_type,
                    label,
                    signature,
                });
                Ok(Transformed::yes(
                    function.call(vec![Expr::clone(left), Expr::clone(right)]),
                ))
            }
            _ => Ok(Transformed::no(expr)),
        }
    })
}

/// The operator that a call stands for, if [`check`] made it.
pub(crate) fn operator(call: &ScalarFunction) -> Option<Operator> {
    (call.func.inner().as_ref() as &dyn std::any::Any)
        .downcast_ref::<CheckedArithmetic>()
        .map(|checked| checked.operator)
}

/// The scalar function that stands for an operator on integers.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedArithmetic {
    operator: Operator,
    data_type: DataType,
    /// What DataFusion called the expression that this stands for.
    label: String,
    signature: Signature,
}

impl ScalarUDFImpl for CheckedArithmetic {
    fn name(&self) -> &'static str {
        "checked"
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.label.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(self.name(), self.data_type.clone(), is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = &call.args[..] else {
            return internal_err!("an operator needs two operands");
        };
        match self.operator {
            Operator::Plus => apply(left, right, numeric::add),
            Operator::Minus => apply(left, right, numeric::sub),
            _ => apply(left, right, numeric::mul),
        }
    }
}
