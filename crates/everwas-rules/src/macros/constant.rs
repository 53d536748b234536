//! Values that are known before a query runs: variables, and the conditions of `@IF`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Deserialize;
use sqlparser::ast::{BinaryOperator as Op, Expr, UnaryOperator, Value};

use crate::dialect::Dialect;

/// The value of a variable.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "expected text, a number, true, false or a list; put a date in quotes"
)]
pub enum Constant {
    /// NULL.
    Null,
    /// True or false.
    Flag(bool),
    /// A whole number.
    Whole(i64),
    /// Any other number.
    Fraction(f64),
    /// A string.
    Text(String),
    /// A list.
    List(Vec<Constant>),
    /// A map, which only SQLMesh's Python macros can read.
    Map(BTreeMap<String, Constant>),
}

impl Constant {
    /// Its SQL, unless it is or holds a map.
    pub(crate) fn sql(&self, dialect: Dialect) -> Option<String> {
        Some(match self {
            Self::Null => "NULL".to_owned(),
            Self::Flag(flag) => flag.to_string().to_uppercase(),
            Self::Whole(number) => number.to_string(),
            Self::Fraction(number) => format!("{number:?}"),
            Self::Text(text) => string(text, dialect),
            Self::List(items) => {
                format!(
                    "({})",
                    items
                        .iter()
                        .map(|item| item.sql(dialect))
                        .collect::<Option<Vec<_>>>()?
                        .join(", ")
                )
            }
            Self::Map(_) => return None,
        })
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Flag(flag) => *flag,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            other => other.number().is_some_and(|number| number != 0.0),
        }
    }

    #[expect(
        clippy::cast_precision_loss,
        reason = "two whole numbers are never compared this way"
    )]
    fn number(&self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(*number as f64),
            Self::Fraction(number) => Some(*number),
            _ => None,
        }
    }

    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Flag(a), Self::Flag(b)) => Some(a.cmp(b)),
            _ => self.number()?.partial_cmp(&other.number()?),
        }
    }

    /// The value of an expression of literals and operators. `None` for any other, and for values
    /// that do not compare.
    pub(super) fn of(expr: &Expr) -> Option<Self> {
        let all = |items: &[Expr]| items.iter().map(Self::of).collect::<Option<Vec<_>>>();
        let negated = |value: Self, is_negated: bool| if is_negated { value.not() } else { value };
        Some(match expr {
            Expr::Nested(inner) => Self::of(inner)?,
            Expr::Tuple(items) => Self::List(all(items)?),
            Expr::Array(array) => Self::List(all(&array.elem)?),
            Expr::Value(value) => match &value.value {
                Value::Null => Self::Null,
                Value::Boolean(flag) => Self::Flag(*flag),
                Value::Number(text, _) => text
                    .parse()
                    .map(Self::Whole)
                    .or(text.parse().map(Self::Fraction))
                    .ok()?,
                other => Self::Text(other.clone().into_string()?),
            },
            // Dates compare as their text does.
            Expr::Cast {
                expr, data_type, ..
            } if data_type.to_string() == "DATE" => Self::of(expr)?,
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            } => Self::of(expr)?.not(),
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => Self::Whole(0).apply(&Op::Minus, &Self::of(expr)?)?,
            Expr::BinaryOp { left, op, right } => Self::of(left)?.apply(op, &Self::of(right)?)?,
            Expr::IsNull(inner) => Self::Flag(Self::of(inner)? == Self::Null),
            Expr::IsNotNull(inner) => Self::Flag(Self::of(inner)? != Self::Null),
            Expr::IsTrue(inner) => Self::Flag(Self::of(inner)? == Self::Flag(true)),
            Expr::IsFalse(inner) => Self::Flag(Self::of(inner)? == Self::Flag(false)),
            Expr::InList {
                expr,
                list,
                negated: is_negated,
            } => {
                let value = Self::of(expr)?;
                let any = |found: Self, item| found.apply(&Op::Or, &value.apply(&Op::Eq, item)?);
                negated(
                    all(list)?.iter().try_fold(Self::Flag(false), any)?,
                    *is_negated,
                )
            }
            Expr::Between {
                expr,
                negated: is_negated,
                low,
                high,
            } => {
                let side = |op, bound| Self::of(expr)?.apply(op, &Self::of(bound)?);
                negated(
                    side(&Op::GtEq, low)?.apply(&Op::And, &side(&Op::LtEq, high)?)?,
                    *is_negated,
                )
            }
            _ => return None,
        })
    }

    fn not(self) -> Self {
        if self == Self::Null {
            self
        } else {
            Self::Flag(!self.is_true())
        }
    }

    fn apply(&self, op: &Op, other: &Self) -> Option<Self> {
        let is_known = *self != Self::Null && *other != Self::Null;
        let either_is = |truth| {
            [self, other]
                .iter()
                .any(|side| **side != Self::Null && side.is_true() == truth)
        };
        let compared = |holds: fn(Ordering) -> bool| self.compare(other).map(holds).map(Self::Flag);
        let computed =
            |whole: fn(i64, i64) -> Option<i64>, fraction: fn(f64, f64) -> f64| match (self, other)
            {
                (Self::Whole(a), Self::Whole(b)) => whole(*a, *b).map(Self::Whole),
                _ => Some(Self::Fraction(fraction(self.number()?, other.number()?))),
            };
        match (op, self, other) {
            (Op::And, ..) if either_is(false) => Some(Self::Flag(false)),
            (Op::Or, ..) if either_is(true) => Some(Self::Flag(true)),
            _ if !is_known => Some(Self::Null),
            (Op::And | Op::Or, ..) => Some(Self::Flag(*op == Op::And)),
            (Op::Eq, ..) => compared(Ordering::is_eq),
            (Op::NotEq, ..) => compared(Ordering::is_ne),
            (Op::Lt, ..) => compared(Ordering::is_lt),
            (Op::LtEq, ..) => compared(Ordering::is_le),
            (Op::Gt, ..) => compared(Ordering::is_gt),
            (Op::GtEq, ..) => compared(Ordering::is_ge),
            (Op::Plus, ..) => computed(i64::checked_add, |a, b| a + b),
            (Op::Minus, ..) => computed(i64::checked_sub, |a, b| a - b),
            (Op::Multiply, ..) => computed(i64::checked_mul, |a, b| a * b),
            (Op::Modulo, Self::Whole(a @ 0..), Self::Whole(b @ 1..)) => Some(Self::Whole(a % b)),
            (Op::Divide, ..) => Some(self.number()? / other.number()?)
                .filter(|n| n.is_finite())
                .map(Self::Fraction),
            (Op::StringConcat, Self::Text(a), Self::Text(b)) => Some(Self::Text(format!("{a}{b}"))),
            _ => None,
        }
    }
}

/// Text as SQL that can only be read as that text.
pub fn string(text: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Spark => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}

/// A name as SQL that can only be read as that name.
pub(crate) fn name(name: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Spark => format!("`{}`", name.replace('`', "``")),
        _ => crate::names::quoted(name),
    }
}
