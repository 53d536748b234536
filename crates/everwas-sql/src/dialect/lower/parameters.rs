//! Fitting a call's arguments to the parameters of an overload.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::lit;
use everwas_core::types::timestamp;
use everwas_rules::dialect::Dialect;

use super::{Lowerer, Typed};
use crate::dialect::kernels::times;
use crate::dialect::types::{MAX_DIGITS, TypeKind};
use crate::dialect::{formats, regex, types};

fn literal(value: impl Into<ScalarValue>) -> Typed {
    let value = value.into();
    Typed {
        data_type: value.data_type(),
        expr: lit(value),
    }
}

impl Lowerer {
    /// The arguments as the overload's body wants them, or `None` if they do not fit. Unless
    /// `converts` is set, an argument must already be of the kind that its parameter takes.
    pub(super) fn bind(
        &self,
        parameters: &[&str],
        arguments: &[Typed],
        converts: bool,
    ) -> Result<Option<Vec<Typed>>> {
        let rest = parameters.last().and_then(|last| last.strip_suffix("..."));
        if arguments.len() < parameters.len()
            || (arguments.len() > parameters.len() && rest.is_none())
        {
            return Ok(None);
        }
        let parameter = |index: usize| {
            parameters
                .get(index)
                .copied()
                .or(rest)
                .unwrap_or_default()
                .trim_end_matches('.')
        };
        let alike = arguments.iter().enumerate().filter_map(|(index, value)| {
            match (parameter(index), &value.data_type) {
                ("same", data_type) => Some(data_type),
                ("items", DataType::List(item)) => Some(item.data_type()),
                _ => None,
            }
        });
        let same = self.common(alike)?;
        let mut bound = Vec::new();
        for (index, value) in arguments.iter().enumerate() {
            let to = match parameter(index) {
                "same" => Some(same.clone()),
                "items" => (value.kind() == TypeKind::List)
                    .then(|| everwas_core::types::list_of(same.clone())),
                parameter => self.target(parameter, value, converts),
            };
            let fitted = match to {
                Some(to) => Some(Typed {
                    expr: self.coerce(value.clone(), &to)?,
                    data_type: to,
                }),
                // DataFusion would take a default that is no constant for NULL.
                None if parameter(index) == "default" => self
                    .constant(&self.coerce(value.clone(), &arguments[0].data_type)?)
                    .map(literal),
                None => self.constant_for(parameter(index), value)?,
            };
            let Some(fitted) = fitted else {
                return Ok(None);
            };
            bound.push(fitted);
        }
        Ok(Some(bound))
    }

    /// The type that a parameter gives the value, if it takes it.
    fn target(&self, parameter: &str, value: &Typed, converts: bool) -> Option<DataType> {
        use TypeKind as K;
        let kind = value.kind();
        let own = value.data_type.clone();
        let is_spark = self.dialect == Dialect::Spark;
        let (exact, converted, to): (&[TypeKind], &[TypeKind], _) = match parameter {
            "any" => return Some(own),
            "plain" if kind.is_plain() => return Some(own),
            "ordered" if kind.is_plain() || matches!(kind, K::Interval | K::Binary) => {
                return Some(own);
            }
            "texts" if is_list_of_texts(&own) => return Some(own),
            "inexact" => (&[K::Int, K::Float], &[], DataType::Float64),
            "text" => (
                &[K::Text],
                &[K::Bool, K::Int, K::Decimal, K::Float, K::Date, K::Timestamp],
                DataType::Utf8View,
            ),
            "bool" => (&[K::Bool], &[K::Text], DataType::Boolean),
            "int" if kind == K::Int => return Some(own),
            "int" => (&[], &[], DataType::Int64),
            "bigint" if is_spark => (&[K::Int], &[K::Text, K::Decimal, K::Float], DataType::Int64),
            "bigint" => (&[K::Int], &[K::Text], DataType::Int64),
            "double" => (
                &[K::Float],
                &[K::Int, K::Decimal, K::Text],
                DataType::Float64,
            ),
            "number" if kind.is_number() => return Some(own),
            "number" => (&[], &[K::Text], DataType::Float64),
            "float" if kind == K::Float => return Some(own),
            "decimal" if kind == K::Decimal => return Some(own),
            "wide" if kind == K::Decimal => {
                return Some(types::decimal(
                    MAX_DIGITS.into(),
                    types::digits(self.dialect, &own).1,
                ));
            }
            "date" => (&[K::Date], &[K::Text, K::Timestamp], DataType::Date32),
            "onlydate" => (&[K::Date], &[], DataType::Date32),
            "timestamp" if kind == K::Timestamp => return Some(own),
            "timestamp" => (&[], &[K::Date, K::Text], timestamp()),
            "interval" if kind == K::Interval => return Some(own),
            "binary" if kind == K::Binary => return Some(own),
            "list" if kind == K::List => return Some(own),
            "map" if kind == K::Map => return Some(own),
            _ => return None,
        };
        (kind == K::Null || exact.contains(&kind) || (converts && converted.contains(&kind)))
            .then_some(to)
    }

    /// The value for a parameter that takes only constants.
    fn constant_for(&self, parameter: &str, value: &Typed) -> Result<Option<Typed>> {
        let Some(constant) = self.constant(&value.expr) else {
            return Ok(None);
        };
        let refuse = |(what, hint): (String, &str)| self.refusal(what, hint);
        let Some(text) = constant.try_as_str().flatten() else {
            return Ok(match (parameter, &constant) {
                ("digits", _) if value.kind() == TypeKind::Int => {
                    Some(literal(constant.cast_to(&DataType::Int64)?))
                }
                ("true", ScalarValue::Boolean(Some(true))) => Some(literal(constant)),
                ("days" | "hours", ScalarValue::IntervalMonthDayNano(Some(span))) => {
                    ((span.nanoseconds == 0) == (parameter == "days"))
                        .then(|| literal(constant.clone()))
                }
                _ => None,
            });
        };
        Ok(match parameter {
            "constant" => Some(literal(text)),
            "format" | "parsed" => Some(literal(
                formats::compile(self.dialect, text, parameter == "parsed").map_err(refuse)?,
            )),
            "offset" if text.contains("%z") => return self.constant_for("parsed", value),
            "regex" | "sought" | "separator" => Some(literal(
                regex::translate(self.dialect, text, parameter).map_err(refuse)?,
            )),
            "replacement" => Some(literal(
                regex::replacement(self.dialect, text).map_err(refuse)?,
            )),
            "unit" => times::unit(text)
                .filter(|unit| times::STEPS.contains(unit))
                .map(literal),
            _ => {
                let choices = parameter.trim_matches('\'');
                let word = times::unit(text).unwrap_or(text);
                (choices != parameter && choices.split('|').any(|choice| choice == word))
                    .then(|| literal(word))
            }
        })
    }
}

/// Whether the items of a list are text, or become text without any of the dialect's rules.
fn is_list_of_texts(data_type: &DataType) -> bool {
    let DataType::List(item) = data_type else {
        return false;
    };
    matches!(
        TypeKind::of(item.data_type()),
        TypeKind::Text | TypeKind::Int | TypeKind::Null
    )
}
