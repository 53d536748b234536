//! Kernels: the functions that the dialects need and DataFusion lacks. Each works a row at a time,
//! and gives NULL if an argument is NULL.

mod json;
pub(super) mod numbers;
mod rows;
mod texts;
pub(super) mod times;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use everwas_core::error::Error;

pub(super) use self::rows::{KernelRow, KernelValue, map_rows};
use crate::errors::carry;

/// What a kernel does with the arguments of one row.
pub(super) type KernelBody = fn(&KernelRow<'_>) -> everwas_core::error::Result<KernelValue>;

/// The type of a kernel's result.
#[derive(Clone, Debug)]
enum Returns {
    Always(DataType),
    /// Derived from the type of the first argument, and from the value of the second if that is a
    /// constant integer.
    From(fn(&DataType, i32) -> DataType),
}

/// A kernel as one of DataFusion's scalar functions.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// Kernels are compared by name and type, so no two bodies may share a name.
    name: String,
    returns: Returns,
    body: KernelBody,
    signature: Signature,
}

/// The kernel that a body in the lists calls by this name.
pub(super) fn find(name: &str) -> Option<Arc<ScalarUDF>> {
    let bare = name.strip_prefix('_')?;
    let (returns, body) = [texts::find, times::find, numbers::find, json::find]
        .iter()
        .find_map(|find| find(bare))?;
    Some(Arc::new(Kernel::with(name, returns, body).into()))
}

/// A call of the kernel with this name.
pub(crate) fn kernel(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let lost = || datafusion::common::internal_datafusion_err!("there is no kernel `{name}`");
    Ok(find(name).ok_or_else(lost)?.call(arguments))
}

/// The error for a value that a function cannot work with.
fn bad(message: impl std::fmt::Display) -> Error {
    Error::input(format!("the query failed: {message}"))
        .with_hint("correct the source's values, or guard the expression with `CASE` or `WHERE`")
}

impl Kernel {
    pub(super) fn new(name: &str, to: DataType, body: KernelBody) -> Self {
        Self::with(name, Returns::Always(to), body)
    }

    fn with(name: &str, returns: Returns, body: KernelBody) -> Self {
        Self {
            name: name.into(),
            returns,
            body,
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }

    pub(super) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    fn identity(&self) -> (&str, Option<&DataType>) {
        (
            &self.name,
            if let Returns::Always(to) = &self.returns {
                Some(to)
            } else {
                None
            },
        )
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        datafusion::common::internal_err!("a kernel's type may depend on its constants")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let second = match args.scalar_arguments.get(1) {
            Some(Some(ScalarValue::Int64(Some(number)))) => {
                (*number).clamp(-100, 100).try_into().unwrap_or_default()
            }
            _ => 0,
        };
        let to = match &self.returns {
            Returns::Always(to) => to.clone(),
            Returns::From(derive) => derive(
                args.arg_fields
                    .first()
                    .map_or(&DataType::Null, |first| first.data_type()),
                second,
            ),
        };
        Ok(Field::new(self.name(), to, true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call
            .args
            .iter()
            .all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let rows = if is_constant {
            call.number_rows.min(1)
        } else {
            call.number_rows
        };
        let values = map_rows(&call.args, rows, call.return_type(), self.body).map_err(carry)?;
        if is_constant && rows == 1 {
            return ScalarValue::try_from_array(&values, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(values))
    }
}
