//! `CAST` and `TRY_CAST` as a function of ours, so that a failure names the column and the value.
//!
//! [`pushdown`] has the scan of a text file cast its own cells, and [`filter_order`] keeps a cast
//! from seeing rows that a condition has ruled out.

pub(crate) mod filter_order;
pub(crate) mod pushdown;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use everwas_core::error::OrBug;
use everwas_core::types::{convert, timestamp};
use everwas_rules::dialect::Dialect;
use everwas_source::CastOutcome;

use crate::dialect::{CastRules, Kernel};
use crate::errors::carry;

/// How much of a cast one call does. A pushed-down cast is done in two halves, so that a bad value
/// fails only if its row gets as far as the place where the cast was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CastStep {
    /// Casts values, and fails at a bad one.
    Whole,
    /// Casts values into a packed [`CastOutcome`], as a scan does.
    Pack,
    /// Takes the values out of a packed [`CastOutcome`], and fails at a bad one.
    Unpack,
}

/// The scalar function that stands for a cast in a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cast {
    pub to: DataType,
    pub is_try: bool,
    /// What errors call the values: the names of the columns that the operand reads. It is empty
    /// for a constant.
    pub column: String,
    /// What DataFusion called the cast that this stands for. Nodes above may refer to it by that
    /// name. It is empty for a dialect's cast that stands for no other.
    label: String,
    pub step: CastStep,
    /// The dialect's rules of conversion, or `None` for DataFusion's own dialect.
    rules: Option<CastRules>,
    signature: Signature,
}

impl Cast {
    /// The operand of `expr` and its cast, if it is one that we carry out.
    pub(crate) fn of(expr: &Expr) -> Option<(&Expr, Self)> {
        let (operand, field, is_try) = match expr {
            Expr::Cast(cast) => (cast.expr.as_ref(), &cast.field, false),
            Expr::TryCast(cast) => (cast.expr.as_ref(), &cast.field, true),
            _ => {
                let (operand, cast) = Self::called(expr)?;
                // A cast with a label has been rewritten already.
                if !cast.label.is_empty() {
                    return None;
                }
                return Some((operand, cast.clone().labelled_as(expr)));
            }
        };
        if !CastOutcome::supports(field.data_type()) {
            return None;
        }
        let cast = Self::new(operand, field.data_type().clone(), is_try, None);
        Some((operand, cast.labelled_as(expr)))
    }

    fn labelled_as(self, expr: &Expr) -> Self {
        Self {
            label: expr.schema_name().to_string(),
            ..self
        }
    }

    fn new(operand: &Expr, to: DataType, is_try: bool, rules: Option<CastRules>) -> Self {
        let mut columns = operand
            .column_refs()
            .into_iter()
            .map(|column| column.name.as_str())
            .collect::<Vec<_>>();
        columns.sort_unstable();
        let column = columns.join("`, `");
        let signature = Signature::any(1, Volatility::Immutable);
        Self {
            to,
            is_try,
            column,
            label: String::new(),
            step: CastStep::Whole,
            rules,
            signature,
        }
    }

    /// The expression that casts `operand` by the rules of a dialect.
    pub(crate) fn in_dialect(operand: Expr, to: DataType, is_try: bool, rules: CastRules) -> Expr {
        Self::new(&operand, to, is_try, Some(rules)).call(CastStep::Whole, operand)
    }

    /// The operand and the cast, if `expr` is a call of this function.
    pub(crate) fn called(expr: &Expr) -> Option<(&Expr, &Self)> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        call.args
            .first()
            .zip((call.func.inner().as_ref() as &dyn std::any::Any).downcast_ref())
    }

    /// `expr`, unless it is a cast that can fail. Then it is the cast that gives NULL instead.
    pub(crate) fn tried(expr: Expr) -> Expr {
        if let Expr::Cast(cast) = expr {
            return datafusion::logical_expr::try_cast(*cast.expr, cast.field.data_type().clone());
        }
        match Self::called(&expr) {
            Some((operand, cast)) => Self {
                is_try: true,
                ..cast.clone()
            }
            .call(cast.step, operand.clone()),
            None => expr,
        }
    }

    /// The operand of a cast that a dialect added, or else `expr` itself.
    pub(crate) fn under_implied(expr: &Expr) -> &Expr {
        match Self::called(expr) {
            Some((operand, cast)) if cast.step == CastStep::Whole && cast.is_implied() => operand,
            _ => expr,
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.rules.map_or(Dialect::Native, |rules| rules.dialect)
    }

    /// Whether a dialect added the cast, where the query has none.
    pub(crate) fn is_implied(&self) -> bool {
        self.rules.is_some_and(|rules| rules.is_implied)
    }

    /// The type that a scan casts to. A scan knows only one type of timestamp.
    pub(crate) fn scanned_type(&self) -> DataType {
        if matches!(self.to, DataType::Timestamp(..)) {
            timestamp()
        } else {
            self.to.clone()
        }
    }

    /// This cast, with errors that name `column`.
    pub(crate) fn named(self, column: String) -> Self {
        Self { column, ..self }
    }

    /// The expression that does one step of this cast on `operand`.
    pub(crate) fn call(&self, step: CastStep, operand: Expr) -> Expr {
        ScalarUDF::new_from_impl(Self {
            step,
            ..self.clone()
        })
        .call(vec![operand])
    }

    /// Whether `expr` holds a cast, or a function of a dialect, that a bad value would fail.
    pub(crate) fn can_fail_in(expr: &Expr) -> bool {
        let is_strict = |expr: &Expr| {
            let Expr::ScalarFunction(call) = expr else {
                return Ok(false);
            };
            let is_kernel = (call.func.inner().as_ref() as &dyn std::any::Any).is::<Kernel>();
            Ok(is_kernel
                || Self::called(expr)
                    .is_some_and(|(_, cast)| !cast.is_try && cast.step != CastStep::Pack))
        };
        expr.exists(is_strict).unwrap_or(true)
    }

    fn apply(&self, array: &ArrayRef) -> everwas_core::error::Result<ArrayRef> {
        let outcome = |to: &DataType| match self.rules {
            Some(rules) => rules.cast(array, to),
            None => CastOutcome::of(array, to, ""),
        };
        match self.step {
            CastStep::Whole if *array.data_type() == self.to => Ok(Arc::clone(array)),
            CastStep::Whole => outcome(&self.to)?.check(&self.column, self.is_try),
            CastStep::Pack => outcome(&self.scanned_type())?.pack(),
            CastStep::Unpack => {
                let outcome = CastOutcome::unpack(array)?;
                // A dialect makes an integer of the number 12.5, so it must not become NULL.
                if self.rules.is_some() {
                    outcome.refuse_fractions(&self.column)?;
                }
                convert(&outcome.check(&self.column, self.is_try)?, &self.to).or_bug()
            }
        }
    }
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &'static str {
        if self.is_try { "try_cast" } else { "cast" }
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        if let [operand] = args
            && self.label.is_empty()
        {
            return Ok(format!(
                "{}({} AS {})",
                self.name(),
                operand.schema_name(),
                self.to
            ));
        }
        Ok(self.label.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.step == CastStep::Pack {
            CastOutcome::packed_type(&self.scanned_type())
        } else {
            self.to.clone()
        })
    }

    fn simplify(
        &self,
        mut args: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let is_idle = |operand: &mut Expr| {
            self.step == CastStep::Whole
                && context
                    .get_data_type(operand)
                    .is_ok_and(|from| from == self.to)
        };
        Ok(match args.pop_if(is_idle) {
            Some(operand) => ExprSimplifyResult::Simplified(operand),
            None => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match call.args.first() {
            Some(ColumnarValue::Array(array)) => {
                self.apply(array).map(ColumnarValue::Array).map_err(carry)
            }
            Some(ColumnarValue::Scalar(value)) => {
                let array = self.apply(&value.to_array()?).map_err(carry)?;
                ScalarValue::try_from_array(&array, 0).map(ColumnarValue::Scalar)
            }
            None => datafusion::common::internal_err!("a cast has no operand"),
        }
    }
}
