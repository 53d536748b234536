//! The operators on numbers.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use everwas_rules::dialect::Dialect;

use super::{Lowerer, Typed};
use crate::dialect::kernels::{Kernel, numbers};
use crate::dialect::types;
use crate::dialect::types::{MAX_DIGITS, TypeKind};

/// The digits after the point that Spark keeps when a result has too many.
const SPARK_MIN_SCALE: i32 = 6;

impl Lowerer {
    /// Lowers an operator on numbers. `None` if `name` is no such operator, or the arguments are no
    /// numbers.
    pub(super) fn arithmetic(&self, name: &str, arguments: &[Typed]) -> Result<Option<Expr>> {
        let is_spark = self.dialect == Dialect::Spark;
        let is_operand = |value: &Typed| {
            value.kind().is_number() || matches!(value.kind(), TypeKind::Null | TypeKind::Text)
        };
        if !arguments.iter().all(is_operand)
            || arguments.iter().all(|value| value.kind() == TypeKind::Text)
        {
            return Ok(None);
        }
        let (left, right) = match arguments {
            [
                Typed {
                    expr: Expr::Literal(value, _),
                    ..
                },
            ] if name == "negative" && !value.is_null() => {
                return Ok(Some(lit(value.arithmetic_negate()?)));
            }
            // Unlike a sign, a subtraction is checked for overflow.
            [value] if name == "negative" && value.kind() == TypeKind::Int => {
                return Ok(Some(
                    lit(ScalarValue::new_zero(&value.data_type)?) - value.expr.clone(),
                ));
            }
            [left, right] => (left.clone(), right.clone()),
            _ => return Ok(None),
        };
        match (name, is_spark) {
            ("+" | "-" | "*" | "/" | "%", _) | ("//", false) | ("div", true) => {
                self.operate(name, left, right)
            }
            ("mod", _) => self.operate("%", left, right),
            ("try_divide", true) if right.kind().is_number() => {
                let zero = lit(ScalarValue::new_zero(&right.data_type)?);
                // A constant other than zero needs no guard.
                let is_safe = matches!(&right.expr, Expr::Literal(..)) && right.expr != zero;
                let divisor = if is_safe {
                    right
                } else {
                    Typed {
                        expr: nullif(right.expr, zero),
                        ..right
                    }
                };
                self.operate("/", left, divisor)
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    /// Converts both operands to the type that the dialect computes in, and applies the operator.
    fn operate(&self, name: &str, left: Typed, right: Typed) -> Result<Expr> {
        let is_spark = self.dialect == Dialect::Spark;
        let common = self.common([&left.data_type, &right.data_type])?;
        let to = match (name, TypeKind::of(&common)) {
            ("div", TypeKind::Float) => {
                return Err(self.refusal("`div` of a FLOAT or DOUBLE", "cast it to DECIMAL"));
            }
            // It may be a HUGEINT, which is divided as an integer.
            ("//", _) if matches!(common, DataType::Decimal128(19.., 0)) => {
                return Err(self.refusal(
                    "`//` of a number with over 18 digits",
                    "cast it to BIGINT or DOUBLE",
                ));
            }
            ("/", TypeKind::Decimal) if is_spark => {
                return self.on_decimals(name, left, right, &common);
            }
            ("/" | "//", TypeKind::Float) if !is_spark => common,
            ("/", _) | ("//", TypeKind::Decimal) => DataType::Float64,
            (_, TypeKind::Decimal) => return self.on_decimals(name, left, right, &common),
            ("div", _) => DataType::Int64,
            (_, TypeKind::Null | TypeKind::Text) => DataType::Int32,
            _ => common,
        };
        let left = self.coerce(left, &to)?;
        let right = self.coerce(right, &to)?;
        let operator = match name {
            "+" => Operator::Plus,
            "-" => Operator::Minus,
            "*" => Operator::Multiply,
            "%" => Operator::Modulo,
            _ => Operator::Divide,
        };
        // Only DuckDB's `/` and `%` of floats go on after a zero. The others are kernels, which
        // filter ordering keeps behind the conditions that guard them.
        let fails = to.is_integer() || is_spark || name == "//";
        Ok(match operator {
            Operator::Divide if fails => {
                Kernel::new("divide", to, numbers::divide).call(vec![left, right])
            }
            Operator::Modulo if fails => {
                Kernel::new("modulo", to, numbers::modulo).call(vec![left, right])
            }
            _ => binary_expr(left, operator, right),
        })
    }

    /// Applies an operator to decimals, with the precision and scale that the dialect gives the
    /// result.
    fn on_decimals(
        &self,
        name: &str,
        left: Typed,
        right: Typed,
        common: &DataType,
    ) -> Result<Expr> {
        let is_spark = self.dialect == Dialect::Spark;
        let operand = |value: Typed| match (&value.expr, value.kind()) {
            (_, TypeKind::Null | TypeKind::Text) => Ok((
                types::digits(self.dialect, common),
                self.coerce(value, common)?,
            )),
            // Spark gives an integer literal only as many digits as it is written with.
            (Expr::Literal(number, _), TypeKind::Int) if is_spark => {
                let length = number.to_string().trim_start_matches('-').len();
                Ok(((length.try_into().unwrap_or_default(), 0), value.expr))
            }
            _ => Result::<_>::Ok((types::digits(self.dialect, &value.data_type), value.expr)),
        };
        let ((whole1, scale1), left) = operand(left)?;
        let ((whole2, scale2), right) = operand(right)?;
        let (label, body, whole, mut scale): (_, crate::dialect::kernels::KernelBody, _, _) =
            match name {
                "+" => (
                    "add",
                    numbers::add,
                    whole1.max(whole2) + 1,
                    scale1.max(scale2),
                ),
                "-" => (
                    "subtract",
                    numbers::subtract,
                    whole1.max(whole2) + 1,
                    scale1.max(scale2),
                ),
                "*" => (
                    "multiply",
                    numbers::multiply,
                    whole1 + whole2 + i32::from(is_spark),
                    scale1 + scale2,
                ),
                "%" => (
                    "modulo",
                    numbers::modulo,
                    if is_spark {
                        whole1.min(whole2)
                    } else {
                        whole1.max(whole2)
                    },
                    scale1.max(scale2),
                ),
                "/" => (
                    "divide",
                    numbers::divide,
                    whole1 + scale2,
                    SPARK_MIN_SCALE.max(scale1 + whole2 + scale2 + 1),
                ),
                _ => {
                    return Ok(Kernel::new("divide", DataType::Int64, numbers::divide)
                        .call(vec![left, right]));
                }
            };
        if is_spark {
            scale = scale.min((i32::from(MAX_DIGITS) - whole).max(SPARK_MIN_SCALE));
        } else if scale > MAX_DIGITS.into() {
            return Err(self.refusal(
                "a product with over 38 digits after its point",
                "cast an operand to DOUBLE",
            ));
        }
        Ok(Kernel::new(label, types::decimal(whole, scale), body).call(vec![left, right]))
    }
}
