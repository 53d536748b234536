//! The dialects' types: their names, those of numbers as written, and the one that two of them meet
//! in.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use everwas_core::types::{is_text, list_of, stored_type, timestamp};
use everwas_rules::dialect::Dialect;

use super::parse;

pub(super) const MAX_DIGITS: u8 = 38;

/// A family of types that the dialects' rules treat alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TypeKind {
    Null,
    Bool,
    Int,
    Decimal,
    Float,
    Text,
    Binary,
    Date,
    Timestamp,
    Interval,
    List,
    Map,
    Other,
}

impl TypeKind {
    pub(super) fn of(data_type: &DataType) -> Self {
        use DataType as T;
        match data_type {
            T::Null => Self::Null,
            T::Boolean => Self::Bool,
            T::Decimal128(..) => Self::Decimal,
            T::Binary | T::LargeBinary | T::BinaryView => Self::Binary,
            T::Date32 => Self::Date,
            T::Timestamp(..) => Self::Timestamp,
            T::Interval(_) => Self::Interval,
            T::List(_) => Self::List,
            T::Map(..) => Self::Map,
            other if other.is_integer() => Self::Int,
            other if other.is_floating() => Self::Float,
            other if is_text(other) => Self::Text,
            _ => Self::Other,
        }
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Decimal | Self::Float)
    }

    /// Whether it can be cast to text and back.
    pub(super) fn is_plain(self) -> bool {
        self.is_number()
            || matches!(
                self,
                Self::Null | Self::Bool | Self::Text | Self::Date | Self::Timestamp
            )
    }
}

/// DuckDB's `TIMESTAMPTZ`. It is stored like any timestamp, but its text ends in `+00`.
pub(super) fn zoned() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

/// The type with this name, which is in lower case.
pub(super) fn named(dialect: Dialect, name: &str) -> Option<DataType> {
    use DataType as T;
    if let Some(item) = name
        .strip_suffix("[]")
        .or_else(|| name.strip_prefix("array<")?.strip_suffix('>'))
    {
        return named(dialect, item).map(list_of);
    }
    let (word, sizes) = name
        .strip_suffix(')')
        .and_then(|name| name.split_once('('))
        .unwrap_or((name, ""));
    let sizes = sizes
        .split_terminator(',')
        .map(|size| size.trim().parse::<u32>().ok())
        .collect::<Option<Vec<_>>>()?;
    let decimal = |digits: u32, scale: u32| {
        let digits = u8::try_from(digits)
            .ok()
            .filter(|fit| (scale.max(1)..=MAX_DIGITS.into()).contains(&u32::from(*fit)));
        Some(T::Decimal128(digits?, scale.try_into().ok()?))
    };
    Some(match (word, &sizes[..], dialect == Dialect::Spark) {
        ("boolean", [], _) | ("bool" | "logical", [], false) => T::Boolean,
        ("tinyint", [], _) | ("int1", [], false) | ("byte", [], true) => T::Int8,
        ("smallint" | "short", [], _) | ("int2" | "int16", [], false) => T::Int16,
        ("int" | "integer", [], _) | ("int4" | "int32" | "signed", [], false) => T::Int32,
        ("bigint" | "long", [], _) | ("int8" | "int64" | "hugeint" | "int128", [], false) => {
            T::Int64
        }
        ("float" | "real", [], _) | ("float4", [], false) => T::Float32,
        ("double", [], _) | ("float8" | "double precision", [], false) => T::Float64,
        ("decimal" | "numeric" | "dec", sizes, is_spark) => match *sizes {
            [] if is_spark => decimal(10, 0)?,
            [] => decimal(18, 3)?,
            [digits] => decimal(digits, 0)?,
            [digits, scale] => decimal(digits, scale)?,
            _ => return None,
        },
        ("string" | "varchar" | "char" | "character", _, _)
        | ("text" | "nvarchar" | "bpchar" | "character varying" | "json", _, false) => T::Utf8View,
        ("binary", [], _) | ("blob" | "bytea" | "varbinary", [], false) => T::BinaryView,
        ("date", [], _) => T::Date32,
        ("timestamp", [] | [6], _)
        | ("datetime" | "timestamp without time zone", [], false)
        | ("timestamp_ntz" | "timestamp_ltz", [], true) => timestamp(),
        ("timestamptz" | "timestamp with time zone", [], false) => zoned(),
        _ => return None,
    })
}

/// The value of a number as it is written, with no sign.
pub(super) fn number(dialect: Dialect, written: &str) -> Option<ScalarValue> {
    let written = written.replace('_', "").to_lowercase();
    let digits = written.trim_end_matches(char::is_alphabetic);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let decimal = || {
        let whole = if dialect == Dialect::Spark {
            whole.trim_start_matches('0')
        } else {
            whole
        };
        let length = u8::try_from(whole.len() + fraction.len())
            .ok()
            .filter(|length| *length <= MAX_DIGITS)?;
        let scale = fraction
            .len()
            .try_into()
            .ok()
            .filter(|_| !digits.contains('e'))?;
        Some(ScalarValue::Decimal128(
            Some(parse::scaled(digits, scale)?),
            length.max(1),
            scale,
        ))
    };
    match &written[digits.len()..] {
        "" if digits.contains('e') => digits.parse::<f64>().ok().map(Into::into),
        "" if digits.contains('.') => decimal(),
        "" => digits
            .parse::<i32>()
            .map(Into::into)
            .or_else(|_| digits.parse::<i64>().map(Into::into))
            .ok()
            .or_else(decimal),
        "y" => digits.parse::<i8>().ok().map(Into::into),
        "s" => digits.parse::<i16>().ok().map(Into::into),
        "l" => digits.parse::<i64>().ok().map(Into::into),
        "f" => digits.parse::<f32>().ok().map(Into::into),
        "d" => digits.parse::<f64>().ok().map(Into::into),
        "bd" => decimal(),
        _ => None,
    }
}

/// The digits that an exact number has before its point and after it.
pub(super) fn digits(dialect: Dialect, data_type: &DataType) -> (i32, i32) {
    match data_type {
        DataType::Decimal128(all, scale) => (i32::from(*all) - i32::from(*scale), (*scale).into()),
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        _ => (if dialect == Dialect::Spark { 20 } else { 19 }, 0),
    }
}

/// A decimal with these digits before and after its point, or with as many of the first as there is
/// room for.
pub(super) fn decimal(whole: i32, scale: i32) -> DataType {
    let most = i32::from(MAX_DIGITS);
    let all = (whole + scale).clamp(1, most);
    let scale = scale.clamp(0, most);
    DataType::Decimal128(
        all.try_into().unwrap_or(MAX_DIGITS),
        scale.try_into().unwrap_or_default(),
    )
}

/// The type that values of both types take in a comparison, a `CASE` or the like.
pub(super) fn common(dialect: Dialect, left: &DataType, right: &DataType) -> Option<DataType> {
    use TypeKind as K;
    let is_spark = dialect == Dialect::Spark;
    let one_way = |left: &DataType, right: &DataType| {
        Some(match (K::of(left), K::of(right)) {
            (K::Timestamp, K::Timestamp) if [left, right].contains(&&zoned()) => zoned(),
            (K::Timestamp, K::Timestamp) => timestamp(),
            (K::Text, K::Text) => DataType::Utf8View,
            (K::Int, K::Int) if left.primitive_width() >= right.primitive_width() => left.clone(),
            (K::Decimal, K::Int | K::Decimal) => {
                let left = digits(dialect, left);
                let right = digits(dialect, right);
                let whole = left.0.max(right.0);
                decimal(
                    whole,
                    left.1.max(right.1).min(i32::from(MAX_DIGITS) - whole),
                )
            }
            (K::Float, K::Float) => DataType::Float64,
            (K::Float, K::Int | K::Decimal) | (K::Float | K::Decimal, K::Text) if is_spark => {
                DataType::Float64
            }
            (K::Int, K::Text) if is_spark => DataType::Int64,
            (_, K::Null) | (K::Timestamp, K::Date) | (K::Float, K::Int | K::Decimal) => {
                left.clone()
            }
            (kind, K::Bool) if kind.is_number() && !is_spark => left.clone(),
            (kind, K::Text) if kind.is_plain() && kind != K::Null => left.clone(),
            _ => match (left, right) {
                (DataType::List(left), DataType::List(right)) => {
                    let left = left.data_type();
                    let right = right.data_type();
                    list_of(common(dialect, left, right).filter(|_| widens(left, right))?)
                }
                _ => stored_type(left)
                    .filter(|stored| Some(stored) == stored_type(right).as_ref())?,
            },
        })
    };
    if left == right {
        Some(left.clone())
    } else {
        one_way(left, right).or_else(|| one_way(right, left))
    }
}

/// Whether a cast between the two types needs none of the dialect's rules. Only such a cast can be
/// done on the items of a list.
pub(super) fn widens(from: &DataType, to: &DataType) -> bool {
    match (TypeKind::of(from), TypeKind::of(to)) {
        (TypeKind::Null, _)
        | (_, TypeKind::Null)
        | (TypeKind::Int, TypeKind::Int)
        | (TypeKind::Text, TypeKind::Text) => true,
        _ => stored_type(from) == stored_type(to),
    }
}
