//! DataFusion's functions that work in nanoseconds, which end in the year 2262, or that find no
//! common type for a timestamp and text. For those arguments they are spelled another way.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::functions::{core, datetime};
use datafusion::functions_nested::range;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};
use everwas_core::types::{is_text, timestamp};

use super::series;
use crate::dialect::{kernel, time_step};

/// The types that a mended call takes, and the one that it gives.
type Types = (Vec<DataType>, DataType);

/// One of DataFusion's functions, with another body for some types of arguments.
#[derive(Debug)]
pub(crate) struct Mended {
    inner: Arc<ScalarUDF>,
    /// `None` for the arguments that are left to `inner`.
    types: fn(&[DataType]) -> Option<Types>,
    body: fn(Vec<Expr>, &[DataType]) -> Result<Expr>,
    signature: Signature,
}

pub(super) fn functions() -> [ScalarUDF; 12] {
    let mend = |inner, types, body| {
        ScalarUDF::new_from_impl(Mended {
            inner,
            types,
            body,
            signature: Signature::user_defined(Volatility::Immutable),
        })
    };
    let config = &ConfigOptions::new();
    let first = |values, _: &[DataType]| Ok(core::coalesce().call(values));
    [
        mend(core::coalesce(), as_times, first),
        mend(core::nvl(), as_times, first),
        mend(datetime::date_trunc(), unit_and_time, truncate),
        mend(datetime::date_bin(), stride_and_times, bin),
        mend(datetime::to_timestamp(config), text_or_number, to_timestamp),
        mend(datetime::to_timestamp_micros(config), texts, to_timestamp),
        mend(
            datetime::to_timestamp_millis(config),
            texts,
            |arguments, _| parsed_to("millisecond", arguments),
        ),
        mend(
            datetime::to_timestamp_seconds(config),
            texts,
            |arguments, _| parsed_to("second", arguments),
        ),
        mend(
            datetime::to_unixtime(),
            to_seconds,
            |mut arguments, types| {
                if is_text(&types[0]) {
                    arguments = vec![kernel("_parse", arguments)?];
                }
                kernel("_floor_seconds", arguments)
            },
        ),
        mend(datetime::to_char(), time_and_format, |arguments, _| {
            kernel("_strftime", arguments)
        }),
        mend(range::gen_series_udf(), series_types, |arguments, _| {
            Ok(series::function(true).call(arguments))
        }),
        mend(range::range_udf(), series_types, |arguments, _| {
            Ok(series::function(false).call(arguments))
        }),
    ]
}

fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..))
}

fn is_time(data_type: &DataType) -> bool {
    is_timestamp(data_type)
        || is_text(data_type)
        || matches!(data_type, DataType::Date32 | DataType::Null)
}

fn as_timestamps(types: &[DataType]) -> Option<Types> {
    (types.iter().any(is_timestamp) && types.iter().all(is_time))
        .then(|| (vec![timestamp(); types.len()], timestamp()))
}

fn as_times(types: &[DataType]) -> Option<Types> {
    let has_dates = types.contains(&DataType::Date32) && types.iter().all(is_time);
    let dates = || (vec![DataType::Date32; types.len()], DataType::Date32);
    as_timestamps(types).or_else(|| has_dates.then(dates))
}

fn texts(types: &[DataType]) -> Option<Types> {
    (!types.is_empty() && types.iter().all(is_text)).then(|| (types.to_vec(), timestamp()))
}

fn parsed_to(unit: &str, arguments: Vec<Expr>) -> Result<Expr> {
    kernel("_truncate", vec![lit(unit), kernel("_parse", arguments)?])
}

fn to_seconds(types: &[DataType]) -> Option<Types> {
    let (takes, _) = texts(types).or_else(|| as_timestamps(types).filter(|_| types.len() == 1))?;
    Some((takes, DataType::Int64))
}

fn time_and_format(types: &[DataType]) -> Option<Types> {
    matches!(types, [time, format] if is_timestamp(time) && is_text(format))
        .then(|| (vec![timestamp(), types[1].clone()], DataType::Utf8View))
}

fn unit_and_time(types: &[DataType]) -> Option<Types> {
    matches!(types, [unit, time] if is_text(unit) && is_time(time))
        .then(|| (vec![types[0].clone(), timestamp()], timestamp()))
}

fn truncate(mut arguments: Vec<Expr>, _: &[DataType]) -> Result<Expr> {
    let written = arguments[0].as_literal().and_then(|it| it.try_as_str()?);
    let Some(unit) = written.and_then(time_step) else {
        return plan_err!("`date_trunc` needs a constant unit, such as 'month' or 'hour'");
    };
    arguments[0] = lit(unit);
    kernel("_truncate", arguments)
}

fn stride_and_times(types: &[DataType]) -> Option<Types> {
    let (stride, times) = types.split_first()?;
    let is_stride = is_text(stride) || matches!(stride, DataType::Interval(_));
    let mut takes = vec![timestamp(); types.len()];
    takes[0] = DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano);
    (is_stride && (1..=2).contains(&times.len()) && times.iter().all(is_time))
        .then(|| (takes, timestamp()))
}

fn bin(arguments: Vec<Expr>, _: &[DataType]) -> Result<Expr> {
    kernel("_bin", arguments)
}

fn text_or_number(types: &[DataType]) -> Option<Types> {
    let takes = match types {
        [DataType::Date32] | [DataType::Timestamp(..)] => vec![timestamp()],
        [number] if number.is_integer() => vec![DataType::Int64],
        [number] if number.is_numeric() => vec![DataType::Float64],
        _ => return texts(types),
    };
    Some((takes, timestamp()))
}

fn to_timestamp(mut arguments: Vec<Expr>, types: &[DataType]) -> Result<Expr> {
    let time = match types {
        [DataType::Timestamp(..)] => arguments.remove(0),
        [DataType::Int64] => datetime::to_timestamp_seconds(&ConfigOptions::new()).call(arguments),
        [DataType::Float64] => {
            let micros =
                datafusion::functions::math::round().call(vec![arguments.remove(0) * lit(1e6)]);
            cast(micros, DataType::Int64)
        }
        _ => kernel("_parse", arguments)?,
    };
    Ok(cast(time, timestamp()))
}

fn series_types(types: &[DataType]) -> Option<Types> {
    let [start, end, DataType::Interval(_)] = types else {
        return None;
    };
    as_timestamps(&[start.clone(), end.clone()]).map(|_| (series::takes(), series::gives()))
}

impl PartialEq for Mended {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Mended {}

impl Hash for Mended {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

impl ScalarUDFImpl for Mended {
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
