//! Tests a stored table against the rules that always hold.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names::quoted;
use everwas_sql::Session;
use everwas_sql::validity::is_open;
use everwas_table::Table;
use tracing::info_span;

use crate::project::ProjectModel;
use crate::reading::keyed::Keyed;
use crate::words::listed;

/// If another program has changed rows, fails unless the rules still hold, and returns a
/// warning.
pub(crate) fn check_foreign_changes(
    session: &Session,
    model: &ProjectModel,
    table: &Table,
    is_restate: bool,
) -> Result<Option<Warning>> {
    if !table.has_foreign_changes()? {
        return Ok(None);
    }
    // These apply nothing twice, so what a `RESTORE` took out would never come back.
    if model.definition.remembers_files() && !is_restate && table.was_restored()? {
        return Err(Error::table(format!(
            "another program's RESTORE took rows out of `{}` that still count as applied",
            table.store
        ))
        .with_hint("use `everwas undo`, which takes back both the rows and the record of them"));
    }
    let changed = format!("another program has changed rows of `{}`", table.store);
    check_rules(session, model, table).map_err(|error| error.within(&changed))?;
    Ok(Some(Warning::new(
        WarningCode::ForeignChanges,
        format!(
            "{changed}; they are taken as they are, but `restate` and late batches do not know of \
             them"
        ),
    )))
}

/// Fails if a key has several rows, or versions that are empty or overlap.
pub(crate) fn check_rules(session: &Session, model: &ProjectModel, table: &Table) -> Result<()> {
    let keyed = Keyed::new(model, &table.schema);
    if keyed.key.is_empty() {
        return Ok(());
    }
    let _span = info_span!("check_rules").entered();
    let mut faults = Vec::new();
    let query = keyed.plan(session, &faults_query(&keyed))?;
    query.read_in_order(&mut |found| {
        let Some((fault, key)) = found.columns().split_first() else {
            return Ok(());
        };
        let fault = arrow::compute::cast(fault, &DataType::Utf8).or_bug()?;
        for row in 0..found.num_rows() {
            let key = rows::text::key(key, row);
            let fault = fault.as_string::<i32>().value(row);
            faults.push(format!("key {key} {fault}"));
        }
        Ok(())
    })?;
    if faults.is_empty() {
        return Ok(());
    }
    let error = Error::table(format!("the table breaks its rules: {}", listed(faults)));
    Err(error.with_hint(
        "mend those rows with the program that wrote them, or go back to before them with \
         `everwas undo`",
    ))
}

/// What can be wrong with a version, as the arms of a `CASE`.
const VERSION_FAULTS: &str = "
    WHEN starts IS NULL THEN 'has a version with no start'
    WHEN ends <= starts THEN 'has a version that is empty or ends before it starts'
    WHEN ends IS NULL AND next_starts IS NOT NULL THEN 'has an open version that is not its last'
    WHEN ends > next_starts THEN 'has versions that overlap'";

/// A query for the first keys that break a rule, each after the text of its fault. It may be
/// planned in the model's dialect, so it must mean the same in all of them.
fn faults_query(keyed: &Keyed<'_>) -> String {
    let table = &keyed.table;
    let mut names = Vec::new();
    let mut items = Vec::new();
    for (number, part) in keyed.key.iter().enumerate() {
        names.push(format!("k{number}"));
        items.push(format!("{} AS k{number}", part.sql));
    }
    let key = names.join(", ");
    let items = items.join(", ");

    let faults = if let Some(validity) = keyed.validity {
        let from = quoted(&validity.valid_from_name);
        let to = quoted(&validity.valid_to_name);
        let is_open = is_open(validity);
        let versions = format!(
            "SELECT {items}, CAST({from} AS TIMESTAMP) AS starts, CASE WHEN NOT {is_open} THEN \
             CAST({to} AS TIMESTAMP) END AS ends FROM {table}"
        );
        let window = format!("PARTITION BY {key} ORDER BY starts NULLS LAST, ends NULLS LAST");
        format!(
            "SELECT CASE {VERSION_FAULTS} END AS fault, {key} FROM (SELECT *, lead(starts) OVER \
             ({window}) AS next_starts FROM ({versions}))"
        )
    } else {
        format!(
            "SELECT 'has several rows' AS fault, {key} FROM (SELECT {items} FROM {table}) GROUP \
             BY {key} HAVING count(*) > 1"
        )
    };
    format!("SELECT DISTINCT * FROM ({faults}) WHERE fault IS NOT NULL ORDER BY {key} LIMIT 8")
}
