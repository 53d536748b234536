//! The macros that take arguments, except those on [relations](super::relations).

use super::call::MacroCall;
use super::{Expanded, Expander, Items, Lambda, relations};
use crate::dialect::Dialect;
use crate::macros::constant::Constant;
use crate::macros::nodes;
use crate::macros::nodes::Node;
use crate::names;
use crate::sql::{Position, SyntaxError};

type MacroBody = fn(&mut Expander<'_>, &MacroCall<'_>) -> Expanded<Items>;

/// Each macro's name, its parameters and its body. `...` takes any number of arguments, and `?`
/// follows an optional one.
const MACROS: &[(&str, &str, MacroBody)] = &[
    ("and", "...", |expander, call| {
        connect(expander, call, " AND ")
    }),
    (
        "date_spine",
        "datepart, start_date, end_date",
        relations::date_spine,
    ),
    (
        "deduplicate",
        "relation, partition_by, order_by",
        relations::deduplicate,
    ),
    ("def", "name, value", define),
    ("each", "...", each),
    ("eval", "condition", evaluate),
    ("filter", "...", filter),
    (
        "generate_surrogate_key",
        "..., hash_function?",
        surrogate_key,
    ),
    (
        "haversine_distance",
        "lat1, lon1, lat2, lon2, unit?",
        haversine,
    ),
    ("if", "condition, true, false?", choose),
    ("or", "...", |expander, call| {
        connect(expander, call, " OR ")
    }),
    (
        "pivot",
        "column, values, alias?, agg?, cmp?, prefix?, suffix?, then_value?, else_value?, quote?, \
         distinct?",
        pivot,
    ),
    ("reduce", "...", reduce),
    ("safe_add", "...", |expander, call| {
        safe_sum(expander, call, " + ")
    }),
    ("safe_div", "numerator, denominator", safe_div),
    ("safe_sub", "...", |expander, call| {
        safe_sum(expander, call, " - ")
    }),
    ("sql", "text", raw_sql),
    (
        "star",
        "relation, alias?, exclude?, prefix?, suffix?, quote_identifiers?, except_?",
        relations::star,
    ),
    ("union", "...", relations::union),
    ("var", "var_name, default?", variable),
];

/// Calls the function that `@DEF` gave this name, or else the built-in macro.
pub(super) fn call(
    expander: &mut Expander<'_>,
    name: &str,
    at: Position,
    inside: &[Node],
) -> Expanded<Items> {
    if let Some(function) = expander.functions.get(name).cloned() {
        let values = nodes::items(inside)
            .into_iter()
            .map(|item| expander.expand(item))
            .collect::<Expanded<_>>()?;
        return Ok(vec![expander.apply_apart(&function, values, at)?]);
    }
    let Some((_, parameters, body)) = MACROS.iter().find(|(known, ..)| *known == name) else {
        let known = MACROS
            .iter()
            .map(|(name, ..)| *name)
            .chain(expander.functions.keys().map(String::as_str));
        let hint = match names::nearest(name, known) {
            Some(nearest) => format!(
                "did you mean `@{}`? Macros in Python are not supported",
                nearest.to_uppercase()
            ),
            None => "macros in Python are not supported; define it with `@DEF(name, x -> ...)`, \
                     or write it out"
                .into(),
        };
        return Err(SyntaxError::new(
            at,
            format!("everwas has no macro `@{}`", name.to_uppercase()),
        )
        .hint(hint));
    };
    body(expander, &MacroCall::new(name, at, parameters, inside)?)
}

fn define(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let name = nodes::flat(call.get("name")).to_lowercase();
    if let Some(function) = Lambda::read(call.get("value")) {
        expander.functions.insert(name, function);
    } else {
        let value = expander.expand(call.get("value"))?;
        expander.define(&name, &value);
    }
    Ok(Vec::new())
}

fn variable(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let name = expander.expand(call.get("var_name"))?;
    let name = expander
        .text(&name)
        .ok_or_else(|| call.wrong("takes the variable's name in quotes"))?;
    match expander.variable(&name, call.at)? {
        Some(value) => Ok(vec![value]),
        None if call.get("default").is_empty() => call.gives(expander, "NULL"),
        None => Ok(vec![expander.expand(call.get("default"))?]),
    }
}

fn choose(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let condition = expander.constant(call.get("condition"), call.at)?;
    let branch = if condition.is_true() { "true" } else { "false" };
    Ok(vec![expander.expand(call.get(branch))?])
}

fn evaluate(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let value = expander.constant(call.get("condition"), call.at)?;
    call.gives(
        expander,
        &value.sql(expander.scope.dialect).unwrap_or_default(),
    )
}

fn raw_sql(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let text = call.bare(expander, "text", "")?;
    let filled = expander.fill(&text, call.at, false)?;
    call.gives(expander, &filled)
}

fn each(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let (items, function) = call.list_and_function(expander)?;
    items
        .into_iter()
        .map(|item| expander.apply(&function, vec![item], call.at))
        .collect()
}

fn filter(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let (items, function) = call.list_and_function(expander)?;
    let mut kept = Vec::new();
    for item in items {
        let condition = expander.apply(&function, vec![item.clone()], call.at)?;
        if expander.constant(&condition, call.at)?.is_true() {
            kept.push(item);
        }
    }
    Ok(kept)
}

fn reduce(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let (items, function) = call.list_and_function(expander)?;
    let mut items = items.into_iter();
    let first = items
        .next()
        .ok_or_else(|| call.wrong("was given an empty list"))?;
    Ok(vec![items.try_fold(first, |sum, item| {
        expander.apply(&function, vec![sum, item], call.at)
    })?])
}

fn connect(expander: &mut Expander<'_>, call: &MacroCall<'_>, word: &str) -> Expanded<Items> {
    let all = call.all(expander)?;
    let parts: Vec<_> = all
        .iter()
        .filter(|sql| !sql.eq_ignore_ascii_case("null"))
        .map(|sql| format!("({sql})"))
        .collect();
    call.gives(
        expander,
        &if parts.is_empty() {
            "TRUE".to_owned()
        } else {
            format!("({})", parts.join(word))
        },
    )
}

/// The arguments, each put into `form`, and joined.
fn joined(
    expander: &mut Expander<'_>,
    call: &MacroCall<'_>,
    form: fn(&str) -> String,
    sign: &str,
) -> Expanded<String> {
    let parts: Vec<_> = call.all(expander)?.iter().map(|sql| form(sql)).collect();
    if parts.is_empty() {
        Err(call.wrong("needs at least one value"))
    } else {
        Ok(parts.join(sign))
    }
}

fn safe_sum(expander: &mut Expander<'_>, call: &MacroCall<'_>, sign: &str) -> Expanded<Items> {
    let none = joined(expander, call, |sql| format!("({sql}) IS NULL"), " AND ")?;
    let sum = joined(expander, call, |sql| format!("COALESCE({sql}, 0)"), sign)?;
    call.gives(
        expander,
        &format!("CASE WHEN {none} THEN NULL ELSE {sum} END"),
    )
}

fn safe_div(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let numerator = call.sql(expander, "numerator")?;
    let denominator = call.sql(expander, "denominator")?;
    call.gives(
        expander,
        &format!("(({numerator}) / NULLIF({denominator}, 0))"),
    )
}

/// Other tables hold these keys, so the text that is hashed must be the very one that SQLMesh
/// hashes.
fn surrogate_key(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let part =
        |sql: &str| format!("COALESCE(CAST({sql} AS STRING), '_sqlmesh_surrogate_key_null_')");
    let text = format!("CONCAT({})", joined(expander, call, part, ", '|', ")?);
    let hash = match (
        call.bare(expander, "hash_function", "MD5")?
            .to_uppercase()
            .as_str(),
        expander.scope.dialect,
    ) {
        ("MD5", _) => format!("MD5({text})"),
        ("SHA256", Dialect::Native) => format!("ENCODE(SHA256({text}), 'hex')"),
        ("SHA256", Dialect::DuckDb) => format!("SHA256({text})"),
        ("SHA256", Dialect::Spark) => format!("SHA2({text}, 256)"),
        _ => return Err(call.wrong("takes the `hash_function` 'MD5' or 'SHA256'")),
    };
    call.gives(expander, &hash)
}

fn haversine(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let mut angle = |name| {
        Ok::<_, SyntaxError>(format!(
            "RADIANS(CAST({} AS DOUBLE))",
            call.sql(expander, name)?
        ))
    };
    let lat1 = angle("lat1")?;
    let lon1 = angle("lon1")?;
    let lat2 = angle("lat2")?;
    let lon2 = angle("lon2")?;
    let half = |from: &str, to: &str| format!("POWER(SIN(({to} - {from}) / 2), 2)");
    let chord = format!(
        "{} + COS({lat1}) * COS({lat2}) * {}",
        half(&lat1, &lat2),
        half(&lon1, &lon2)
    );
    let factor = match call.bare(expander, "unit", "mi")?.as_str() {
        "mi" => "1",
        "km" => "1.60934",
        _ => return Err(call.wrong("takes the `unit` 'mi' or 'km'")),
    };
    call.gives(
        expander,
        &format!("(7922 * ASIN(SQRT({chord})) * {factor})"),
    )
}

fn pivot(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let mut bare = |parameter, default| call.bare(expander, parameter, default);
    let aggregate = bare("agg", "SUM")?;
    let sign = bare("cmp", "=")?;
    let prefix = bare("prefix", "")?;
    let suffix = bare("suffix", "")?;
    let column = bare("column", "")?;
    let then = bare("then_value", "1")?;
    let otherwise = bare("else_value", "0")?;
    let mut flag = |parameter, default| match call.get(parameter) {
        [] => Ok(default),
        given => expander
            .constant(given, call.at)
            .as_ref()
            .map(Constant::is_true)
            .map_err(Clone::clone),
    };
    let is_named = flag("alias", true)?;
    let distinct = if flag("distinct", false)? {
        "DISTINCT "
    } else {
        ""
    };
    let item = |value: &Vec<Node>, expander: &Expander<'_>| {
        let name = expander.name(&format!("{prefix}{}{suffix}", expander.bare(value)));
        let test = nodes::flat(value);
        let alias = if is_named {
            format!(" AS {name}")
        } else {
            String::new()
        };
        let case = format!("CASE WHEN {column} {sign} {test} THEN {then} ELSE {otherwise} END");
        expander.read(&format!("{aggregate}({distinct}{case}){alias}"), call.at)
    };
    expander
        .list(call.get("values"))?
        .iter()
        .map(|value| item(value, expander))
        .collect()
}
