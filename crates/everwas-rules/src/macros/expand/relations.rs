//! The macros that write a query or list a relation's columns.

use chrono::{Days, Months, NaiveDate};

use super::call::MacroCall;
use super::{Expanded, Expander, Items};
use crate::dialect::Dialect;
use crate::macros::constant::Constant;
use crate::macros::nodes;
use crate::names;

fn columns_of(
    expander: &Expander<'_>,
    relation: Vec<nodes::Node>,
) -> Option<Vec<(String, String)>> {
    (expander.scope.columns_of)(&nodes::flat(&crate::macros::without_catalog(
        relation,
        expander.scope.catalog,
    )))
}

pub(super) fn star(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let relation = expander.expand(call.get("relation"))?;
    let alias = call.sql(expander, "alias")?;
    let table = if alias.is_empty() {
        nodes::flat(&relation[relation.len().saturating_sub(1)..])
    } else {
        alias
    };
    let Some(mut columns) = columns_of(expander, relation) else {
        return call.gives(expander, &format!("{table}.*"));
    };
    for excluded in [
        expander.list(call.get("exclude"))?,
        expander.list(call.get("except_"))?,
    ]
    .concat()
    {
        columns.retain(|(name, _)| {
            !names::same(name, &expander.bare(&excluded[excluded.len() - 1..]))
        });
    }
    let prefix = call.bare(expander, "prefix", "")?;
    let suffix = call.bare(expander, "suffix", "")?;
    let item = |(name, _): &(String, String)| {
        let alias = expander.name(&format!("{prefix}{name}{suffix}"));
        let name = expander.name(name);
        expander.read(&format!("{table}.{name} AS {alias}"), call.at)
    };
    columns.iter().map(item).collect()
}

pub(super) fn union(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let mut tables = call.all(expander)?;
    let mut option = |tables: &mut Vec<String>, is_it: fn(&Constant) -> bool| {
        let first = expander.read(tables.first()?, call.at).ok()?;
        let value = expander.constant(&first, call.at).ok()?;
        if !is_it(&value) {
            return None;
        }
        tables.remove(0);
        Some(value)
    };
    let condition = option(&mut tables, |value| matches!(value, Constant::Flag(_)));
    let word = match option(&mut tables, |value| matches!(value, Constant::Text(_))) {
        Some(Constant::Text(word)) => word.to_uppercase(),
        _ => "ALL".to_owned(),
    };
    if tables.is_empty() || !["ALL", "DISTINCT"].contains(&word.as_str()) {
        return Err(
            call.wrong("takes an optional condition, then 'ALL' or 'DISTINCT', then the tables")
        );
    }
    let columns: Option<Vec<_>> = tables
        .iter()
        .map(|table| columns_of(expander, expander.read(table, call.at).ok()?))
        .collect();
    let shared = columns.map_or_else(
        || vec!["*".to_owned()],
        |all| {
            let is_in_all = |(name, data_type): &&(String, String)| {
                all.iter().all(|other| {
                    other
                        .iter()
                        .any(|other| names::same(&other.0, name) && other.1 == *data_type)
                })
            };
            all[0]
                .iter()
                .filter(is_in_all)
                .map(|(name, _)| expander.name(name))
                .collect()
        },
    );
    if shared.is_empty() {
        return Err(call.wrong("found no column that has one name and type in all its tables"));
    }
    if condition == Some(Constant::Flag(false)) {
        tables.truncate(1);
    }
    let selects: Vec<_> = tables
        .iter()
        .map(|table| format!("SELECT {} FROM {table}", shared.join(", ")))
        .collect();
    call.gives(expander, &selects.join(&format!(" UNION {word} ")))
}

pub(super) fn deduplicate(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    let relation = call.sql(expander, "relation")?;
    let groups: Vec<_> = expander
        .list(call.get("partition_by"))?
        .iter()
        .map(|item| nodes::flat(item))
        .collect();
    let order: Vec<_> = expander
        .list(call.get("order_by"))?
        .iter()
        .map(|item| expander.bare(item))
        .collect();
    if groups.is_empty() || order.is_empty() {
        return Err(
            call.wrong("takes a relation and two lists, as in `(a.b, [id], ['updated_at DESC'])`")
        );
    }
    let window = format!(
        "PARTITION BY {} ORDER BY {}",
        groups.join(", "),
        order.join(", ")
    );
    call.gives(
        expander,
        &format!("SELECT * FROM {relation} QUALIFY ROW_NUMBER() OVER ({window}) = 1"),
    )
}

/// The dates are listed, since no one way of generating them reads the same in every dialect.
pub(super) fn date_spine(expander: &mut Expander<'_>, call: &MacroCall<'_>) -> Expanded<Items> {
    const MAX_DATES: usize = 100_000;
    let part = call.bare(expander, "datepart", "")?.to_lowercase();
    let (days, months) = match part.as_str() {
        "day" => (1, 0),
        "week" => (7, 0),
        "month" => (0, 1),
        "quarter" => (0, 3),
        "year" => (0, 12),
        _ => return Err(call.wrong("counts by 'day', 'week', 'month', 'quarter' or 'year'")),
    };
    let first = date(expander, call, "start_date")?;
    let last = date(expander, call, "end_date")?;
    let step = |from: NaiveDate, steps: u32| {
        from.checked_add_days(Days::new(u64::from(days * steps)))?
            .checked_add_months(Months::new(months * steps))
    };
    // After a short month, Spark goes back to the first date's day of the month, and DuckDB does
    // not.
    let is_spark = expander.scope.dialect == Dialect::Spark;
    let next = |(date, steps): &(NaiveDate, u32)| {
        Some((
            if is_spark {
                step(first, steps + 1)
            } else {
                step(*date, 1)
            }?,
            steps + 1,
        ))
    };
    let dates = std::iter::successors(Some((first, 0)), next)
        .map(|(date, _)| date)
        .take_while(|date| *date <= last);
    let mut rows: Vec<_> = dates
        .take(MAX_DATES + 1)
        .map(|date| format!("('{date}')"))
        .collect();
    if rows.len() > MAX_DATES {
        return Err(call.wrong(format_args!("gives at most {MAX_DATES} dates")));
    }
    let filter = if rows.is_empty() { " WHERE FALSE" } else { "" };
    // `VALUES` needs a row, which the filter then takes away.
    if rows.is_empty() {
        rows.push(format!("('{first}')"));
    }
    let values = format!("(VALUES {}) AS _spine(_date)", rows.join(", "));
    call.gives(
        expander,
        &format!("SELECT CAST(_date AS DATE) AS date_{part} FROM {values}{filter}"),
    )
}

fn date(expander: &mut Expander<'_>, call: &MacroCall<'_>, parameter: &str) -> Expanded<NaiveDate> {
    let is_today = call
        .get(parameter)
        .first()
        .is_some_and(|word| word.is("current_date"))
        && call.get(parameter).len() <= 2;
    let given = if is_today {
        expander.read("@execution_ds", call.at)?
    } else {
        call.get(parameter).to_vec()
    };
    match expander.constant(&given, call.at)? {
        Constant::Text(text) => text.parse().ok(),
        _ => None,
    }
    .ok_or_else(|| {
        call.wrong(format_args!(
            "takes a `{parameter}` such as '2024-03-01', `@end_ds` or `CURRENT_DATE`"
        ))
    })
}
