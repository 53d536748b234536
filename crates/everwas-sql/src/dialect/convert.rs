//! The dialects' casts.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDateTime, Timelike};
use datafusion::logical_expr::ColumnarValue;
use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;
use everwas_rules::dialect::Dialect;
use everwas_source::CastOutcome;

use super::float_text::{double_text, float_text};
use super::kernels::numbers::{power_of_ten, rescale, whole};
use super::kernels::{KernelRow, KernelValue, map_rows};
use super::types::TypeKind;
use super::{parse, types};

/// How one cast of a dialect converts its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CastRules {
    pub dialect: Dialect,
    /// Whether it ignores the offset in the text of a timestamp.
    pub is_local: bool,
    /// Whether the dialect added the cast, where the query has none.
    pub is_implied: bool,
}

impl CastRules {
    /// Whether these rules cover a cast between the two types. A cast of a number to a time counts,
    /// because the number may be the cell of a text file.
    pub(super) fn converts(self, from: &DataType, to: &DataType) -> bool {
        use TypeKind as K;
        let is_spark = self.dialect == Dialect::Spark;
        match (K::of(from), K::of(to)) {
            (K::Binary, K::Text) => is_spark,
            (from, to) if !from.is_plain() || !to.is_plain() => false,
            (K::Timestamp, to) if to.is_number() => is_spark,
            (K::Date | K::Timestamp, to) => matches!(to, K::Text | K::Date | K::Timestamp),
            (K::Bool, K::Date | K::Timestamp) => false,
            _ => true,
        }
    }

    pub(crate) fn cast(self, array: &ArrayRef, to: &DataType) -> Result<CastOutcome> {
        use TypeKind as K;
        let from = array.data_type();
        let values = match (K::of(from), K::of(to)) {
            (K::Null | K::Binary, _)
            | (K::Text, K::Text)
            | (K::Int, K::Int | K::Float)
            | (K::Date | K::Timestamp, K::Date | K::Timestamp) => {
                return CastOutcome::of(array, to, "");
            }
            (kind, K::Date | K::Timestamp)
                if kind.is_number()
                    && (self.dialect, K::of(to)) != (Dialect::Spark, K::Timestamp) =>
            {
                return Err(Error::project(format!(
                    "{} cannot be cast to {}",
                    sql_name(from),
                    sql_name(to)
                ))
                .with_hint("cast it to text, and parse that with a format"));
            }
            _ => map_rows(
                &[ColumnarValue::Array(array.clone())],
                array.len(),
                to,
                |row| self.value(row, from),
            )?,
        };
        CastOutcome::of_converted(array, values, "")
    }

    fn value(self, row: &KernelRow<'_>, from: &DataType) -> Result<KernelValue> {
        let kind = TypeKind::of(from);
        if kind == TypeKind::Text && row.to.is_temporal() {
            parse::check_known(self.dialect, row.text(0), row.to)?;
        }
        let value = match row.to {
            DataType::Boolean if kind == TypeKind::Text => {
                parse::boolean(self.dialect, row.text(0)).map(KernelValue::Bool)
            }
            DataType::Boolean => Some(KernelValue::Bool(self.float(row, kind) != 0.0)),
            DataType::Float32 if kind == TypeKind::Text => {
                parse::float::<f32>(self.dialect, row.text(0)).map(|x| KernelValue::Float(x.into()))
            }
            DataType::Float64 if kind == TypeKind::Text => {
                parse::float(self.dialect, row.text(0)).map(KernelValue::Float)
            }
            DataType::Float32 if self.dialect == Dialect::DuckDb => Some(self.float(row, kind))
                .filter(|value| !value.is_finite() || value.abs() <= f32::MAX.into())
                .map(KernelValue::Float),
            DataType::Float32 | DataType::Float64 => {
                Some(KernelValue::Float(self.float(row, kind)))
            }
            DataType::Date32 => parse::date(self.dialect, row.text(0)).map(KernelValue::Time),
            DataType::Timestamp(..) if kind == TypeKind::Text => {
                parse::timestamp(self.dialect, row.text(0), self.is_local).map(KernelValue::Time)
            }
            DataType::Timestamp(..) => {
                let micros = self
                    .scaled(row, kind, 6)
                    .and_then(|micros| micros.try_into().ok());
                micros
                    .and_then(DateTime::from_timestamp_micros)
                    .map(|time| KernelValue::Time(time.naive_utc()))
            }
            DataType::Decimal128(digits, scale) => self
                .scaled(row, kind, *scale)
                .filter(|value| value.unsigned_abs() < 10_u128.pow((*digits).into()))
                .map(KernelValue::Exact),
            to if to.is_integer() => {
                let limit = 1_i128 << (to.primitive_width().unwrap_or(8) * 8 - 1);
                self.integer(row, kind)
                    .filter(|value| (-limit..limit).contains(value))
                    .map(KernelValue::Exact)
            }
            _ => Some(KernelValue::Text(self.text(row, from))),
        };
        Ok(value.unwrap_or(KernelValue::Null))
    }

    fn integer(self, row: &KernelRow<'_>, kind: TypeKind) -> Option<i128> {
        let (value, scale) = row.exact(0);
        match (kind, self.dialect) {
            (TypeKind::Text, _) => parse::integer(self.dialect, row.text(0)),
            (TypeKind::Timestamp, _) => Some(row.time(0).and_utc().timestamp().into()),
            (TypeKind::Float, Dialect::Spark) => whole(row.float(0).trunc()),
            (TypeKind::Float, _) => whole(row.float(0).round_ties_even()),
            (_, Dialect::Spark) => Some(value / 10_i128.pow(scale.unsigned_abs().into())),
            _ => rescale(value, scale.into(), 0),
        }
    }

    /// The digits of the value as a decimal with the scale `to`.
    fn scaled(self, row: &KernelRow<'_>, kind: TypeKind, to: i8) -> Option<i128> {
        let (value, scale) = row.exact(0);
        match (kind, self.dialect) {
            (TypeKind::Text, _) => parse::scaled(&parse::bare(self.dialect, row.text(0)), to),
            // Spark rounds the digits that it would print.
            (TypeKind::Float, Dialect::Spark) => parse::scaled(&format!("{:e}", row.float(0)), to),
            (TypeKind::Float, _) => whole((row.float(0) * power_of_ten(to.into())).round()),
            _ => rescale(value, scale.into(), to.into()),
        }
    }

    #[expect(
        clippy::cast_precision_loss,
        reason = "it is the cast that was asked for"
    )]
    fn float(self, row: &KernelRow<'_>, kind: TypeKind) -> f64 {
        let (value, scale) = row.exact(0);
        let unit = 10_i128.pow(scale.unsigned_abs().into());
        let float_unit = power_of_ten(scale.into());
        match self.dialect {
            _ if kind == TypeKind::Float => row.float(0),
            _ if value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS && scale <= 22 => {
                value as f64 / float_unit
            }
            Dialect::Spark => format!("{value}e-{scale}").parse().unwrap_or(f64::NAN),
            _ => (value / unit) as f64 + (value % unit) as f64 / float_unit,
        }
    }

    fn text(self, row: &KernelRow<'_>, from: &DataType) -> String {
        let (value, scale) = row.exact(0);
        match from {
            DataType::Boolean => (value != 0).to_string(),
            #[expect(
                clippy::cast_possible_truncation,
                reason = "it was widened from this type"
            )]
            DataType::Float32 => float_text(
                self.dialect,
                row.float(0),
                &format!("{:e}", row.float(0).abs() as f32),
            ),
            DataType::Float64 => double_text(self.dialect, row.float(0)),
            DataType::Date32 => row.time(0).date().to_string(),
            DataType::Timestamp(..) => {
                time_text(row.time(0)) + if *from == types::zoned() { "+00" } else { "" }
            }
            DataType::Decimal128(all, 1..) => {
                // DuckDB writes no digit before the point if the type has none.
                let scale = usize::from(scale.unsigned_abs());
                let width = scale
                    + usize::from(self.dialect == Dialect::Spark || usize::from(*all) > scale);
                let digits = format!("{:0width$}", value.unsigned_abs());
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                format!("{}{whole}.{fraction}", if value < 0 { "-" } else { "" })
            }
            _ => value.to_string(),
        }
    }
}

fn time_text(time: NaiveDateTime) -> String {
    let text = time.to_string();
    if time.nanosecond() == 0 {
        text
    } else {
        text.trim_end_matches('0').to_owned()
    }
}
