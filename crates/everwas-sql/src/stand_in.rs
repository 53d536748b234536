//! A function that takes the place of one of DataFusion's, and is simplified away before it runs.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// The types that a call takes, and the one that it gives.
pub(crate) type Types = (Vec<DataType>, DataType);

/// One of DataFusion's functions, with another body for some types of arguments.
#[derive(Debug)]
pub(crate) struct StandIn {
    inner: Arc<ScalarUDF>,
    /// `None` for the arguments that are left to `inner`.
    types: fn(&[DataType]) -> Option<Types>,
    body: fn(Vec<Expr>, &[DataType]) -> Result<Expr>,
    signature: Signature,
}

impl StandIn {
    pub(crate) fn function(
        inner: Arc<ScalarUDF>,
        types: fn(&[DataType]) -> Option<Types>,
        body: fn(Vec<Expr>, &[DataType]) -> Result<Expr>,
    ) -> ScalarUDF {
        ScalarUDF::new_from_impl(Self {
            inner,
            types,
            body,
            signature: Signature::user_defined(Volatility::Immutable),
        })
    }
}

impl PartialEq for StandIn {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for StandIn {}

impl Hash for StandIn {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

impl ScalarUDFImpl for StandIn {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if let Some((takes, _)) = (self.types)(types) {
            return Ok(takes);
        }
        let field = |data_type: &DataType| Arc::new(Field::new("", data_type.clone(), true));
        let fields: Vec<_> = types.iter().map(field).collect();
        Ok(types_of(&fields_with_udf(&fields, &*self.inner)?))
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type may depend on constants")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        match (self.types)(&types_of(args.arg_fields)) {
            Some((_, gives)) => Ok(Arc::new(Field::new(self.name(), gives, true))),
            None => self.inner.return_field_from_args(args),
        }
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let types = args.iter().map(|it| context.get_data_type(it));
        let types = types.collect::<Result<Vec<_>>>()?;
        Ok(ExprSimplifyResult::Simplified(match (self.types)(&types) {
            Some(_) => (self.body)(args, &types)?,
            None => self.inner.call(args),
        }))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("`{}` was not simplified", self.name())
    }
}

fn types_of(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|it| it.data_type().clone()).collect()
}
