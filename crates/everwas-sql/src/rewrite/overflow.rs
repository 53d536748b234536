//! Integer arithmetic that fails on overflow. DataFusion's wraps around, which would store a wrong
//! number. That of floats gives [one NaN](everwas_core::floats).

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;
use everwas_core::floats::with_one_nan;

use super::intervals;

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

/// The functions that give NaN for some numbers.
const PARTIAL: [&str; 14] = [
    "acos", "acosh", "asin", "atanh", "cos", "cot", "ln", "log", "log10", "log2", "power", "sin",
    "sqrt", "tan",
];

/// Replaces the arithmetic in `expr` with calls that fail on overflow, and give one NaN.
pub(crate) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    intervals::mend(expr, schema)?.transform_data(|expr| check_numbers(expr, schema))
}

fn check_numbers(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Divide, Minus, Modulo, Multiply, Plus};
    expr.transform_up(|expr| {
        let type_of = |it: &Expr| it.get_type(schema).ok().filter(DataType::is_numeric);
        let number = |value: i8, to: &DataType| ScalarValue::from(value).cast_to(to).map(lit);
        let (left, operator, right) = match &expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Plus | Minus | Multiply | Divide | Modulo),
                right,
            }) => (&**left, *op, Expr::clone(right)),
            Expr::Negative(value) => match type_of(value) {
                Some(to) if to.is_signed_integer() || to.is_floating() => {
                    (&**value, Multiply, number(-1, &to)?)
                }
                _ => return Ok(Transformed::no(expr)),
            },
            Expr::ScalarFunction(call) if PARTIAL.contains(&call.name()) => match type_of(&expr) {
                Some(to) if to.is_floating() => (&expr, Multiply, number(1, &to)?),
                _ => return Ok(Transformed::no(expr)),
            },
            _ => return Ok(Transformed::no(expr)),
        };
        let is_checked = |it: &DataType| {
            it.is_floating() || (it.is_integer() && !matches!(operator, Divide | Modulo))
        };
        let data_type = type_of(left).filter(is_checked);
        let Some(data_type) = data_type.filter(|it| type_of(&right).as_ref() == Some(it)) else {
            return Ok(Transformed::no(expr));
        };
        let function = ScalarUDF::new_from_impl(CheckedArithmetic {
            operator,
            data_type,
            label: expr.schema_name().to_string(),
            signature: Signature::any(2, Volatility::Immutable),
        });
        Ok(Transformed::yes(function.call(vec![left.clone(), right])))
    })
}

/// The operator that a call stands for, if [`check`] made it.
pub(crate) fn operator(call: &ScalarFunction) -> Option<Operator> {
    (call.func.inner().as_ref() as &dyn std::any::Any)
        .downcast_ref::<CheckedArithmetic>()
        .map(|checked| checked.operator)
}

/// The scalar function that stands for an operator on integers or floats.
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
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Divide => numeric::div,
            Operator::Modulo => numeric::rem,
            _ => numeric::mul,
        };
        apply(left, right, |left, right| {
            kernel(left, right).map(with_one_nan)
        })
    }
}
