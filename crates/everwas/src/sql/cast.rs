//! `CAST` and `TRY_CAST` as a function of ours, so that a failure names the column and the value.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::errors::carry;
use crate::source::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    /// Casts values, and fails at a bad one.
    Whole,
    /// Casts values into a packed [`Outcome`], as a scan does.
    Pack,
    /// Takes the values out of a packed [`Outcome`], and fails at a bad one.
    Unpack,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cast {
    pub to: DataType,
    pub is_try: bool,
    /// What errors call the values. It is empty for a constant.
    column: String,
    /// What DataFusion called the cast that this stands for. Nodes above may refer to it by that name.
    label: String,
    step: Step,
    signature: Signature,
}

impl Cast {
    /// The operand of `expr` and its cast, if it is one that we carry out.
    pub(super) fn of(expr: &Expr) -> Option<(&Expr, Self)> {
        let (operand, field, is_try) = match expr {
            Expr::Cast(cast) => (cast.expr.as_ref(), &cast.field, false),
            Expr::TryCast(cast) => (cast.expr.as_ref(), &cast.field, true),
            _ => return None,
        };
        Outcome::supports(field.data_type()).then(|| {
            let mut columns = operand.column_refs().into_iter().map(|column| column.name.as_str()).collect::<Vec<_>>();
            columns.sort_unstable();
            let column = columns.join("`, `");
            let (to, label) = (field.data_type().clone(), expr.schema_name().to_string());
            let signature = Signature::any(1, Volatility::Immutable);
            (operand, Self { to, is_try, column, label, step: Step::Whole, signature })
        })
    }

    /// Has errors name this column.
    pub(super) fn named(self, column: String) -> Self {
        Self { column, ..self }
    }

    pub(super) fn call(&self, step: Step, operand: Expr) -> Expr {
        ScalarUDF::new_from_impl(Self { step, ..self.clone() }).call(vec![operand])
    }

    /// Whether `expr` holds a cast that a bad value would fail.
    pub(super) fn can_fail_in(expr: &Expr) -> bool {
        let is_strict = |expr: &Expr| {
            let Expr::ScalarFunction(call) = expr else { return Ok(false) };
            let cast = (call.func.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Self>();
            Ok(cast.is_some_and(|cast| !cast.is_try && cast.step != Step::Pack))
        };
        expr.exists(is_strict).unwrap_or(true)
    }

    fn apply(&self, array: &ArrayRef) -> crate::error::Result<ArrayRef> {
        match self.step {
            Step::Whole if *array.data_type() == self.to => Ok(Arc::clone(array)),
            Step::Whole => Outcome::of(array, &self.to, "")?.check(&self.column, self.is_try),
            Step::Pack => Outcome::of(array, &self.to, "")?.pack(),
            Step::Unpack => Outcome::unpack(array)?.check(&self.column, self.is_try),
        }
    }
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &'static str {
        if self.is_try { "try_cast" } else { "cast" }
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.label.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.step == Step::Pack { Outcome::packed_type(&self.to) } else { self.to.clone() })
    }

    fn simplify(&self, mut args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let is_idle = |operand: &mut Expr| {
            self.step == Step::Whole && context.get_data_type(operand).is_ok_and(|from| from == self.to)
        };
        Ok(args.pop_if(is_idle).map_or(ExprSimplifyResult::Original(args), ExprSimplifyResult::Simplified))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match call.args.first() {
            Some(ColumnarValue::Array(array)) => self.apply(array).map(ColumnarValue::Array).map_err(carry),
            Some(ColumnarValue::Scalar(value)) => {
                let array = self.apply(&value.to_array()?).map_err(carry)?;
                ScalarValue::try_from_array(&array, 0).map(ColumnarValue::Scalar)
            }
            None => datafusion::common::internal_err!("a cast has no operand"),
        }
    }
}
