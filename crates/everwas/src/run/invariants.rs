//! Tests a stored table against the rules that always hold.

use arrow::array::AsArray;
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names::quoted;
use everwas_sql::Session;
use everwas_table::Table;

use crate::project::ProjectModel;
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
    check_rules(session, model).map_err(|error| error.within(&changed))?;
    Ok(Some(Warning::new(
        WarningCode::ForeignChanges,
        format!(
            "{changed}; they are taken as they are, but `restate` and late batches do not know of \
             them"
        ),
    )))
}

/// Fails if a key has several rows, or versions that are empty or overlap.
pub(crate) fn check_rules(session: &Session, model: &ProjectModel) -> Result<()> {
    let Some(sql) = faults_query(model) else {
        return Ok(());
    };
    let mut faults = Vec::new();
    session.plan_sql(&sql)?.read_in_order(&mut |batch| {
        let Some((fault, key)) = batch.columns().split_first() else {
            return Ok(());
        };
        let fault = arrow::compute::cast(fault, &arrow::datatypes::DataType::Utf8)
            .map_err(Error::internal)?;
        let describe = |row| {
            format!(
                "key {} {}",
                rows::text::key(key, row),
                fault.as_string::<i32>().value(row)
            )
        };
        faults.extend((0..batch.num_rows()).map(describe));
        Ok(())
    })?;
    if faults.is_empty() {
        return Ok(());
    }
    Err(
        Error::table(format!("the table breaks its rules: {}", listed(faults))).with_hint(
            "mend those rows with the program that wrote them, or go back to before them with \
             `everwas undo`",
        ),
    )
}

/// A query for the first keys that break a rule, each after the text of its fault.
fn faults_query(model: &ProjectModel) -> Option<String> {
    let table = model
        .definition
        .name
        .parts()
        .iter()
        .map(|part| quoted(part))
        .collect::<Vec<_>>()
        .join(".");
    let parts = &model.definition.kind.key()?.parts;
    let selected: Vec<_> = parts
        .iter()
        .enumerate()
        .map(|(number, part)| format!("{} AS k{number}", part.text))
        .collect();
    let selected = selected.join(", ");
    let key = (0..parts.len())
        .map(|number| format!("k{number}"))
        .collect::<Vec<_>>()
        .join(", ");
    let faults = match model
        .definition
        .kind
        .history()
        .map(|history| &history.validity)
    {
        None => format!(
            "SELECT 'has several rows' AS fault, {key} FROM (SELECT {selected} FROM {table}) \
             GROUP BY {key} HAVING count(*) > 1"
        ),
        Some(validity) => {
            let from = quoted(&validity.valid_from_name);
            let to = quoted(&validity.valid_to_name);
            let end = validity.valid_to_current.map_or_else(
                || to.clone(),
                |end| format!("nullif({to}::TIMESTAMP, TIMESTAMP '{end}')"),
            );
            format!(
                "SELECT CASE
                    WHEN starts IS NULL THEN 'has a version with no start'
                    WHEN ends <= starts THEN 'has a version that is empty or ends before it starts'
                    WHEN ends IS NULL AND next_starts IS NOT NULL THEN 'has an open version that \
                 is not its last'
                    WHEN ends > next_starts THEN 'has versions that overlap'
                END AS fault, {key}
                FROM (SELECT *, lead(starts) OVER (PARTITION BY {key} ORDER BY starts, ends) AS \
                 next_starts
                      FROM (SELECT {selected}, {from}::TIMESTAMP AS starts, {end}::TIMESTAMP AS \
                 ends FROM {table}))"
            )
        }
    };
    Some(format!(
        "SELECT DISTINCT * FROM ({faults}) WHERE fault IS NOT NULL ORDER BY {key} LIMIT 8"
    ))
}
