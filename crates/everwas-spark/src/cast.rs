//! Casts in Spark SQL that give what the embedded engine's give, or fail.

use arrow::datatypes::{DataType, Fields};
use everwas_core::error::Result;
use everwas_core::types::{entry_types, is_text, sql_name};
use everwas_rules::booleans::BooleanWords;
use everwas_rules::dialect::Dialect;
use everwas_rules::names;

use crate::errors::raise;
use crate::text;
use crate::text::{list, string, unsupported};

const NUMBER: &str = r"[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?";
const TIME: &str =
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}(:[0-5][0-9]([.][0-9]{1,9})?)?ZONE)?";
const ZONE: &str = "(Z| UTC|[+-][0-9]{2}(:?[0-9]{2})?)?";
const HINT: &str = "correct the value, or list it in the source's `null_values`; on Spark, \
                    numbers must be written as in SQL and times as `2024-03-01 06:30:00`";

/// Whose rules a cast follows.
#[derive(Clone, Copy, Default)]
pub struct Style {
    /// The dialect in which the cast was written.
    pub dialect: Dialect,
    /// Whether text such as `1.234` is refused, as its point might separate thousands.
    pub doubts_point: bool,
    /// The zone of the times in text that have no offset, unless it is UTC.
    pub zone: Option<&'static str>,
}

/// A cast that cannot fail, as SQL. [`Self::check`] turns a bad value into an error later, so that
/// a row that a filter drops fails nothing.
pub struct Attempt {
    /// The result, or NULL if there is none.
    pub value: String,
    /// Says which value is bad, and is NULL for a good one.
    problem: String,
    /// Whether the embedded engine could make nothing of the value either, so that `TRY_CAST` may
    /// give NULL.
    is_hopeless: String,
}

impl Attempt {
    /// Casts the SQL expression `value`. `origin` is SQL for the start of a message, such as a
    /// file's name.
    pub fn new(
        value: &str,
        from: &DataType,
        to: &DataType,
        style: Style,
        origin: &str,
    ) -> Result<Self> {
        let parses =
            is_text(from) && !is_text(to) && !matches!(to, DataType::Binary | DataType::BinaryView);
        let result;
        let is_given;
        let is_hopeless;
        if parses {
            let cell = format!("trim({value})");
            result = parse(&cell, to, style)?;
            is_given = format!("{cell} <> ''");
            // No engine reads a number or a time from text with no digit. Booleans are words.
            is_hopeless = if *to == DataType::Boolean {
                "false".to_owned()
            } else {
                format!("NOT {cell} RLIKE '(?i)[0-9]|nan|inf'")
            };
        } else {
            result = convert(value, from, to, style)?;
            is_given = format!("{value} IS NOT NULL");
            is_hopeless = "true".to_owned();
        }
        let shown =
            format!("concat({origin}, 'the value `', left(CAST({value} AS STRING), 80), '`')");
        let problem = if result == value || (is_text(to) && !is_text(from)) {
            "CAST(NULL AS STRING)".to_owned()
        } else {
            format!("CASE WHEN {is_given} AND {result} IS NULL THEN {shown} END")
        };
        Ok(Self {
            value: result,
            problem,
            is_hopeless,
        })
    }

    /// The attempt as one value, which can pass through filters and joins.
    pub fn pack(&self) -> String {
        format!(
            "named_struct('value', {}, 'problem', {}, 'is_hopeless', {})",
            self.value, self.problem, self.is_hopeless
        )
    }

    /// The attempt in a value that [`Self::pack`] made.
    pub fn unpack(packed: &str) -> Self {
        Self {
            value: format!("{packed}.value"),
            problem: format!("{packed}.problem"),
            is_hopeless: format!("{packed}.is_hopeless"),
        }
    }

    /// The result, or an error that names the value and `column`.
    pub fn check(&self, column: &str, to: &DataType, is_try: bool) -> String {
        let Self {
            value,
            problem,
            is_hopeless,
        } = self;
        if problem == "CAST(NULL AS STRING)" {
            return value.clone();
        }
        let of = if column.is_empty() {
            String::new()
        } else {
            format!(" of `{column}`")
        };
        let failure = raise(
            &format!(
                "{problem}, {}",
                string(&format!("{of} is not a valid {}", sql_name(to)))
            ),
            HINT,
        );
        let excused = if is_try {
            format!(" AND NOT {is_hopeless}")
        } else {
            String::new()
        };
        format!("coalesce({value}, CASE WHEN {problem} IS NOT NULL{excused} THEN {failure} END)")
    }
}

/// SQL that parses text. It reads only the spellings on which Spark and the embedded engine agree,
/// and gives NULL for others.
fn parse(cell: &str, to: &DataType, style: Style) -> Result<String> {
    let try_cast = |value: &str, to: &DataType| {
        Ok::<_, everwas_core::error::Error>(format!(
            "TRY_CAST({value} AS {})",
            text::data_type(to)?
        ))
    };
    let (pattern, value) = match to {
        DataType::Boolean => (BooleanWords::Sql.pattern(), try_cast(cell, to)?),
        DataType::Float32 | DataType::Float64 => (
            format!("{NUMBER}|(?i)nan|[+-]?inf(inity)?"),
            try_cast(cell, to)?,
        ),
        DataType::Decimal128(..) => (NUMBER.to_owned(), try_cast(cell, to)?),
        DataType::Date32 | DataType::Timestamp(..) => {
            // DuckDB ignores an offset in some casts.
            let zone = if style.dialect == Dialect::Native {
                ZONE
            } else {
                ""
            };
            let mut time = try_cast(cell, &everwas_core::types::timestamp())?;
            if let (Some(zone), DataType::Timestamp(..)) = (style.zone, to) {
                let is_local = string(&format!(r"^{}\z", TIME.replace("ZONE", "")));
                let zone = string(zone);
                time = format!(
                    "IF({cell} RLIKE {is_local}, to_utc_timestamp({time}, {zone}), {time})"
                );
            }
            (TIME.replace("ZONE", zone), text::cast(&time, to)?)
        }
        _ if to.is_integer() => (
            "[+-]?[0-9]+([.]00?)?".to_owned(),
            try_cast(&format!("substring_index({cell}, '.', 1)"), to)?,
        ),
        _ => {
            return Err(unsupported(format_args!(
                "a cast of text to {}",
                sql_name(to)
            )));
        }
    };
    let doubt = if style.doubts_point {
        r"(?![+-]?[1-9][0-9]{0,2}[.][0-9]{3}\z)"
    } else {
        ""
    };
    Ok(format!(
        "CASE WHEN {cell} RLIKE {} THEN {value} END",
        string(&format!(r"^{doubt}({pattern})\z"))
    ))
}

/// The value in another type, or NULL if it does not fit. Struct fields are matched by name.
fn convert(value: &str, from: &DataType, to: &DataType, style: Style) -> Result<String> {
    use DataType as T;
    let name = text::data_type(to)?;
    let is_duckdb = style.dialect == Dialect::DuckDb;
    if from.is_null() {
        return text::null(to);
    }
    if text::data_type(from)? == name {
        return Ok(value.to_owned());
    }
    let inner = |value: &str, from: &DataType, to: &DataType| {
        Attempt::new(value, from, to, style, "''").map(|it| it.value)
    };
    // Each depth has a variable of its own.
    let item = format!("item_{}", name.len());
    let plain = |value: &str| format!("TRY_CAST({value} AS {name})");
    let is_time = |data_type: &DataType| matches!(data_type, T::Date32 | T::Timestamp(..));
    let is_bytes =
        |data_type: &DataType| is_text(data_type) || matches!(data_type, T::Binary | T::BinaryView);
    Ok(match (from, to) {
        (T::List(from), T::List(to)) => {
            format!(
                "transform({value}, {item} -> {})",
                inner(&item, from.data_type(), to.data_type())?
            )
        }
        (T::Struct(from), T::Struct(to)) => {
            format!(
                "CASE WHEN {value} IS NOT NULL THEN named_struct({}) END",
                fields(value, from, to, &inner)?
            )
        }
        (T::Map(from, _), T::Map(to, _))
            if entry_types(from).map(|it| it.0) == entry_types(to).map(|it| it.0) =>
        {
            let (from, to) = entry_types(from)
                .zip(entry_types(to))
                .ok_or_else(|| unsupported("this map"))?;
            format!(
                "transform_values({value}, (key, {item}) -> {})",
                inner(&item, from.1, to.1)?
            )
        }
        (T::Timestamp(_, zone), to) if is_text(to) && style.dialect == Dialect::Native => {
            let clock = format!(r"date_format({value}, 'yyyy-MM-dd\'T\'HH:mm:ss.SSSSSS')");
            format!(
                "concat(regexp_replace({clock}, '[.]000000$|000$', ''), '{}')",
                if zone.is_some() { "Z" } else { "" }
            )
        }
        (T::Float32 | T::Float64, to) if to.is_integer() && is_duckdb => {
            plain(&format!("rint({value})"))
        }
        (T::Decimal128(..), to) if to.is_integer() && is_duckdb => {
            plain(&format!("round({value})"))
        }
        // Arrow scales in floating point, and Spark would go by the decimal digits.
        (T::Float32 | T::Float64, T::Decimal128(digits, scale)) => plain(&format!(
            "TRY_CAST(round({value} * 1E{scale}) AS DECIMAL({digits}, 0)) * 1E-{scale}BD"
        )),
        (T::Decimal128(_, scale), T::Float32 | T::Float64) if *scale > 0 => plain(&format!(
            "CAST(replace(CAST({value} AS STRING), '.') AS DOUBLE) / 1E{scale}"
        )),
        (from, to)
            if [from, to]
                .iter()
                .all(|one| one.is_numeric() || **one == T::Boolean) =>
        {
            plain(value)
        }
        (from, to) if (is_time(from) && is_time(to)) || (is_bytes(from) && is_bytes(to)) => {
            plain(value)
        }
        (from, to) if is_text(to) && !from.is_floating() && !from.is_nested() => plain(value),
        _ => {
            return Err(unsupported(format_args!(
                "a cast of {} to {}",
                sql_name(from),
                sql_name(to)
            )));
        }
    })
}

/// The arguments of a `named_struct` with the fields of `to`. One that `from` lacks is NULL.
fn fields(
    value: &str,
    from: &Fields,
    to: &Fields,
    convert: &dyn Fn(&str, &DataType, &DataType) -> Result<String>,
) -> Result<String> {
    let fields = to.iter().map(|field| {
        let given = from
            .iter()
            .find(|given| names::same(given.name(), field.name()));
        let converted = match given {
            Some(given) => convert(
                &format!("{value}.{}", text::name(given.name())),
                given.data_type(),
                field.data_type(),
            ),
            None => text::null(field.data_type()),
        };
        Ok(format!("{}, {}", string(field.name()), converted?))
    });
    Ok(list(fields.collect::<Result<Vec<_>>>()?))
}

/// The value in another type, and the condition that converting it back gives the same. That never
/// holds for a value whose cast is not known here.
pub fn without_loss(value: &str, from: &DataType, to: &DataType) -> Result<(String, String)> {
    let cast = |value: &str, from, to| {
        Attempt::new(value, from, to, Style::default(), "''").map(|it| it.value)
    };
    let both = cast(value, from, to).and_then(|there| Ok((cast(&there, to, from)?, there)));
    Ok(match both {
        Ok((_, there)) if there == value => (there, "true".into()),
        Ok((back, there)) if from.is_nested() => (
            there,
            format!("{} = {}", hash([(&*back, from)]), hash([(value, from)])),
        ),
        Ok((back, there)) => (there, format!("{back} <=> {value}")),
        Err(_) => (text::null(to)?, format!("{value} IS NULL")),
    })
}

/// A 64-bit hash of these values, in which NaN equals NaN and `0.0` equals `-0.0`.
///
/// Spark's own passes over a NULL, so that `(NULL, 1)` and `(1, NULL)` would be the same, and it
/// refuses maps.
pub fn hash<'a>(values: impl IntoIterator<Item = (&'a str, &'a DataType)>) -> String {
    hash_all(&values.into_iter().collect::<Vec<_>>())
}

fn hash_all(values: &[(&str, &DataType)]) -> String {
    let part = |&(value, data_type): &(&str, &DataType)| {
        let item = format!("item_{}", sql_name(data_type).len());
        let hashed = match data_type {
            DataType::List(field) => format!(
                "transform({value}, {item} -> {})",
                hash([(&*item, field.data_type())])
            ),
            DataType::Map(entry, _) => {
                format!(
                    "array_sort(transform(map_entries({value}), {item} -> {}))",
                    entry_hash(&item, entry)
                )
            }
            DataType::Struct(fields) => {
                let names: Vec<_> = fields
                    .iter()
                    .map(|it| format!("{value}.{}", text::name(it.name())))
                    .collect();
                hash(
                    names
                        .iter()
                        .map(String::as_str)
                        .zip(fields.iter().map(|field| field.data_type())),
                )
            }
            _ => value.to_owned(),
        };
        format!("{value} IS NULL, {hashed}")
    };
    format!(
        "xxhash64({})",
        list(std::iter::once("0".to_owned()).chain(values.iter().map(part)))
    )
}

fn entry_hash(item: &str, entry: &arrow::datatypes::Field) -> String {
    let names = [format!("{item}.key"), format!("{item}.value")];
    hash(
        names
            .iter()
            .map(String::as_str)
            .zip(entry_types(entry).into_iter().flat_map(<[_; 2]>::from)),
    )
}
