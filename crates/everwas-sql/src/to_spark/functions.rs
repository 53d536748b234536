//! The functions that have a counterpart in Spark SQL. `tests/it/spark` compares each on the two
//! engines.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use everwas_core::error::Result;
use everwas_core::types::{is_text, sql_name};
use everwas_spark::text::{list, string};
use everwas_spark::{raise, text};

use super::{patterns, untranslated};

/// An argument of a call, already in Spark SQL.
pub(super) struct Argument {
    pub sql: String,
    pub data_type: DataType,
    /// Its value, if it is constant text.
    pub constant: Option<String>,
}

/// The scalar functions that have the same name and meaning in Spark.
const SAME_SCALARS: &str = "abs coalesce concat_ws contains from_utc_timestamp greatest least \
                            lower md5 nullif nvl nvl2 octet_length repeat reverse sqrt \
                            to_utc_timestamp upper uuid random";
const SAME_AGGREGATES: &str = "bool_and bool_or count max min stddev stddev_pop sum var_pop";
/// The window functions that take no frame.
const RANKS: &str = "cume_dist dense_rank lag lead ntile percent_rank rank row_number";
/// The window functions that pick one row of their frame.
const PICKS: &str = "first_value last_value nth_value";

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// The operator that a kernel of DuckDB's dialect stands for.
pub(super) fn operator(kernel: &str) -> Option<Operator> {
    Some(match kernel {
        "add" => Operator::Plus,
        "subtract" => Operator::Minus,
        "multiply" => Operator::Multiply,
        "divide" => Operator::Divide,
        "modulo" => Operator::Modulo,
        _ => return None,
    })
}

fn refusal(name: &str, arguments: &[Argument]) -> everwas_core::error::Error {
    let name = name.trim_start_matches("_duckdb").trim_start_matches('_');
    untranslated(format_args!(
        "`{name}({})`",
        list(
            arguments
                .iter()
                .map(|argument| sql_name(&argument.data_type))
        )
    ))
}

/// A call of one of DataFusion's scalar functions, or of a kernel, in Spark SQL.
pub(super) fn scalar(name: &str, arguments: &[Argument]) -> Result<String> {
    let sql: Vec<_> = arguments
        .iter()
        .map(|argument| argument.sql.as_str())
        .collect();
    let first = arguments
        .first()
        .map_or(&DataType::Null, |first| &first.data_type);
    let constant = |index| constant_at(arguments, index);
    let unit = |known: &str| {
        constant(0)
            .map(str::to_lowercase)
            .filter(|unit| is_among(known, unit))
    };
    if let Some(call) = text_function(name, arguments, &sql)? {
        return Ok(call);
    }
    if let Some(call) = number_function(name, first, &sql) {
        return Ok(call);
    }
    Ok(match (name, &sql[..]) {
        _ if is_among(SAME_SCALARS, name) => format!("{name}({})", list(&sql)),
        ("_date", [time]) => format!("CAST({time} AS DATE)"),
        ("date_trunc" | "_truncate", [_, time]) => {
            let unit = unit("year quarter month week day hour minute second")
                .ok_or_else(|| refusal(name, arguments))?;
            format!("date_trunc({}, {time})", string(&unit))
        }
        ("date_part", [_, time])
            if constant(0).is_some_and(|unit| unit.eq_ignore_ascii_case("dow")) =>
        {
            format!("dayofweek({time}) - 1")
        }
        ("date_part", [_, time]) => {
            let unit = unit("year quarter month week day doy hour minute")
                .ok_or_else(|| refusal(name, arguments))?;
            format!("date_part({}, {time})", string(&unit))
        }

        ("get_field", [record, _]) if matches!(first, DataType::Struct(_)) => {
            format!(
                "({record}).{}",
                text::name(constant(1).ok_or_else(|| refusal(name, arguments))?)
            )
        }
        ("named_struct", _) => format!("named_struct({})", list(&sql)),
        ("make_array", _) => format!("array({})", list(&sql)),
        _ => return Err(refusal(name, arguments)),
    })
}

/// The value of an argument, if it is constant text.
fn constant_at(arguments: &[Argument], index: usize) -> Option<&str> {
    arguments.get(index)?.constant.as_deref()
}

fn int(value: &str) -> String {
    format!("CAST({value} AS INT)")
}

/// The call in Spark SQL, if it is of a known function of text. `sql` is that of each argument.
fn text_function(name: &str, arguments: &[Argument], sql: &[&str]) -> Result<Option<String>> {
    let constant = |index| constant_at(arguments, index);
    Ok(Some(match (name, sql) {
        ("concat", _) if arguments.iter().all(|it| is_text(&it.data_type)) => {
            format!("concat_ws('', {})", list(sql))
        }
        ("character_length", [text]) => format!("char_length({text})"),
        ("btrim" | "ltrim" | "rtrim", [text]) => format!("{name}({text})"),
        ("btrim", [text, what]) => format!("btrim({text}, {what})"),
        ("ltrim", [text, what]) => format!("trim(LEADING {what} FROM {text})"),
        ("rtrim", [text, what]) => format!("trim(TRAILING {what} FROM {text})"),
        ("starts_with", [text, start]) => format!("startswith({text}, {start})"),
        ("ends_with", [text, end]) => format!("endswith({text}, {end})"),
        ("strpos", [text, part]) => format!("instr({text}, {part})"),
        ("replace" | "_replace", [text, old, new])
            if constant(1).is_some_and(|old| !old.is_empty()) =>
        {
            format!("replace({text}, {old}, {new})")
        }
        ("split_part", [text, separator, number])
            if constant(1).is_some_and(|separator| !separator.is_empty()) =>
        {
            format!("split_part({text}, {separator}, {})", int(number))
        }
        // A negative count leaves out that many.
        ("left" | "right", [text, count]) => {
            format!(
                "{name}({text}, {})",
                int(&format!(
                    "IF({count} < 0, char_length({text}) + {count}, {count})"
                ))
            )
        }
        // A start below 1 lies before the text, where Spark would count from its end.
        ("substr", [text, start]) => format!(
            "substring({text}, {})",
            int(&format!("IF({start} < 1, 1, {start})"))
        ),
        ("substr", [text, start, count]) => {
            let count = format!("{count} + least({start} - 1, 0)");
            let start = format!("IF({start} < 1, 1, {start})");
            format!("substring({text}, {}, {})", int(&start), int(&count))
        }
        ("lpad" | "rpad", [text, length]) => format!("{name}({text}, {})", int(length)),
        ("lpad" | "rpad", [text, length, fill]) => {
            format!("{name}({text}, {}, {fill})", int(length))
        }
        ("regexp_like", [text, _]) => {
            let pattern = constant(1)
                .ok_or_else(|| untranslated("a regular expression that is no constant"))?;
            let java = patterns::for_java(pattern)
                .ok_or_else(|| untranslated(format_args!("the regular expression `{pattern}`")))?;
            format!("regexp_like({text}, {})", string(&java))
        }
        ("sha256", [value]) => format!("unhex(sha2({value}, 256))"),
        ("encode", [value, _]) if constant(1) == Some("hex") => format!("lower(hex({value}))"),
        // DuckDB maps one letter to one, whatever stands around it.
        ("_duckdb_upper" | "_duckdb_lower", [text]) => {
            let mapped = if name.ends_with("upper") {
                format!("upper({text})")
            } else {
                format!("lower(replace({text}, 'Σ', 'σ'))")
            };
            let message =
                format!("'Spark cannot change the case of `', {text}, '` as DuckDB does'");
            let failure = raise(&message, "write the model with `dialect spark`");
            format!("IF(char_length({mapped}) <> char_length({text}), {failure}, {mapped})")
        }

        _ => return Ok(None),
    }))
}

/// The call in Spark SQL, if it is of a known function of numbers. `first` is the type of its first
/// argument.
fn number_function(name: &str, first: &DataType, sql: &[&str]) -> Option<String> {
    Some(match (name, sql) {
        ("floor" | "ceil" | "_floor" | "_ceil", [number]) if !first.is_floating() => {
            format!("{}({number})", name.trim_start_matches('_'))
        }
        // Spark makes a BIGINT of it, and a zero loses its sign.
        ("floor" | "ceil" | "round" | "_duckdb_round_float", [number]) if first.is_floating() => {
            let name = if name.contains("round") {
                "round"
            } else {
                name
            };
            format!("IF(abs({number}) < 4E15, signum({number}) * abs({name}({number})), {number})")
        }
        ("round" | "_duckdb_round", [number]) => format!("round({number})"),
        ("isnan", [number]) => format!("IF({number} IS NULL, NULL, isnan({number}))"),
        ("round", [number, digits]) if *first == DataType::Float64 => {
            format!(
                "signum({number}) * round(abs({number}) * power(10, {digits})) / power(10, \
                 {digits})"
            )
        }
        ("round" | "_duckdb_round", [number, digits]) if !first.is_floating() => {
            format!("round({number}, {})", int(digits))
        }
        ("power", [base, exponent]) if first.is_floating() => format!("power({base}, {exponent})"),
        ("ln", [number]) => {
            format!(
                "CASE WHEN {number} = 0 THEN double('-inf') WHEN {number} < 0 THEN double('NaN') \
                 ELSE ln({number}) END"
            )
        }

        _ => return None,
    })
}

pub(super) fn aggregate(name: &str, is_distinct: bool, arguments: &[Argument]) -> Result<String> {
    let known = match (name, arguments) {
        _ if is_among(SAME_AGGREGATES, name) => name,
        ("var", _) => "var_samp",
        // The two engines round an average of decimals differently.
        ("avg", [value]) if value.data_type.is_floating() => "avg",
        _ => return Err(refusal(name, arguments)),
    };
    Ok(format!(
        "{known}({}{})",
        if is_distinct { "DISTINCT " } else { "" },
        list(arguments.iter().map(|it| &it.sql))
    ))
}

/// Whether Spark lets the window of this function have a frame.
pub(super) fn has_frame(name: &str) -> bool {
    !is_among(RANKS, name)
}

pub(super) fn window(name: &str, is_distinct: bool, arguments: &[Argument]) -> Result<String> {
    if !is_among(RANKS, name) && !is_among(PICKS, name) {
        return aggregate(name, is_distinct, arguments);
    }
    // Spark takes a count of rows only as an INT.
    let argument = |(index, it): (usize, &Argument)| {
        if index == usize::from(name != "ntile") {
            format!("CAST({} AS INT)", it.sql)
        } else {
            it.sql.clone()
        }
    };
    Ok(format!(
        "{name}({})",
        list(arguments.iter().enumerate().map(argument))
    ))
}
