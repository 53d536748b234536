//! Pieces of SQL that ask which versions of a history hold at a time.

use everwas_core::error::{Error, Result};
use everwas_rules::dialect::Dialect;
use everwas_rules::macros;
use everwas_rules::model::Validity;
use everwas_rules::names::{TableName, quoted};
use everwas_rules::time::{Grain, Time};

use crate::catalog::ProjectModel;

/// A table's name as SQL, with each part in quotes.
pub fn table_sql(name: &TableName) -> String {
    name.parts()
        .iter()
        .map(|part| quoted(part))
        .collect::<Vec<_>>()
        .join(".")
}

/// Text as a string literal in DataFusion's SQL.
pub fn text_sql(text: &str) -> String {
    macros::quoted_string(text, Dialect::Native)
}

/// A time as a string literal, which [`in_grain`] can give a type.
pub fn time_sql(time: Time) -> String {
    text_sql(&time.to_string())
}

/// The columns that say when a model's versions hold. Fails unless the model is a history.
pub fn validity_of(model: &ProjectModel) -> Result<&Validity> {
    let name = &model.definition.name;
    let kind = &model.definition.kind;
    kind.history()
        .map(|history| &history.validity)
        .ok_or_else(|| {
            Error::project(format!(
                "`{name}` is of the kind {}, which keeps no history",
                model.definition.kind_name
            ))
            .with_hint("name a model of an SCD_TYPE_2 kind, or read this one with `everwas query`")
        })
}

/// The SQL `time`, cast to the type of the validity columns so that their statistics apply to it.
pub fn in_grain(validity: &Validity, time: &str) -> String {
    match validity.time_data_type {
        Grain::Timestamp => format!("CAST({time} AS TIMESTAMP)"),
        Grain::Date => format!("CAST(CAST({time} AS TIMESTAMP) AS DATE)"),
    }
}

/// The condition that a version has not ended.
pub fn is_open(validity: &Validity) -> String {
    let to = quoted(&validity.valid_to_name);
    match validity.valid_to_current {
        Some(end) => format!(
            "({to} IS NULL OR {to} = {})",
            in_grain(validity, &time_sql(end))
        ),
        None => format!("({to} IS NULL)"),
    }
}

/// The condition that a version held at the time that the SQL `time` gives.
pub fn holds_at(validity: &Validity, time: &str) -> String {
    let from = quoted(&validity.valid_from_name);
    let to = quoted(&validity.valid_to_name);
    let time = in_grain(validity, time);
    format!(
        "({from} <= {time} AND ({to} > {time} OR {}))",
        is_open(validity)
    )
}

const KNOWN: &str = " known at ";

/// What SQL calls a history as it stood at `time`. No model or source can have such a name.
pub fn known_name(history: &TableName, time: Time) -> TableName {
    TableName::new([format!("{history}{KNOWN}{time}")])
}

/// The history and the time of a [`known_name`].
pub(crate) fn as_known(name: &TableName) -> Option<(TableName, Time)> {
    let [name] = name.parts() else { return None };
    let (history, time) = name.rsplit_once(KNOWN)?;
    Some((TableName::from_dotted(history), time.parse().ok()?))
}
