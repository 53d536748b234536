//! The parts of a model that are fixed once its table holds rows.

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Fragment, KindName, Model, Stores, Validity};
use everwas_rules::names;
use everwas_rules::renames::Renames;
use everwas_table::{FrozenSettings, Table};

use super::renamed;

/// The settings that a table made from `model` keeps for good.
pub(crate) fn of(model: &Model) -> FrozenSettings {
    of_renamed(model, &Renames::default())
}

fn of_renamed(model: &Model, renames: &Renames) -> FrozenSettings {
    let name = |column: &Fragment| renames.current(&column.text).to_lowercase();
    let (_, key) = model.kind.matched_on();
    let ingest_column = match model.kind.traits().stores {
        Stores::Rows | Stores::RowsByDay => model.ingest_column.as_ref(),
        // A history dates its versions itself, and a full table has one batch, so these can take
        // another.
        Stores::Nothing | Stores::NewestBatch | Stores::Versions => None,
    };
    let texts = |parts: &[Fragment], is_kept: bool| {
        let kept = parts.iter().filter(|_| is_kept);
        kept.map(|part| part.normalized_after(renames)).collect()
    };
    FrozenSettings {
        kind: model.kind.name().to_string(),
        unique_key: texts(key, true),
        scope_by: texts(&model.scope_by, model.kind.window_rules().is_some()),
        sequence_by: texts(model.kind.sequence_by(), model.kind.feed().is_some()),
        ingest_column: ingest_column.map(name),
        time_column: model.kind.frozen_time_column().map(name),
        validity: model.kind.history().map(|history| history.validity.clone()),
    }
}

/// Fails if the model no longer describes the table that it made.
pub(crate) fn check(model: &Model, table: &Table) -> Result<()> {
    compare(model, table, of(model)).map_err(|error| match check_for_run(model, table) {
        Ok(()) => error.with_hint("run the model first, so that its table takes the new names"),
        Err(_) => error,
    })
}

/// Fails unless the model describes its table as that is, or as it is once a run has renamed its
/// columns.
pub(crate) fn check_for_run(model: &Model, table: &Table) -> Result<()> {
    let back = renamed::due(model, table).reversed();
    compare(model, table, of_renamed(model, &back))
        .or_else(|error| compare(model, table, of(model)).map_err(|_| error))
}

/// Whether a change feed's `sequence_by` is not the one that its table has.
pub(crate) fn has_other_sequence(model: &Model, table: &Table) -> bool {
    let back = renamed::due(model, table).reversed();
    table.state.contents.frozen.as_ref().is_some_and(|stored| {
        let is_other = |now: FrozenSettings| now.sequence_by != stored.sequence_by;
        is_other(of(model)) && is_other(of_renamed(model, &back))
    })
}

fn compare(model: &Model, table: &Table, mut current: FrozenSettings) -> Result<()> {
    let Some(stored) = &table.state.contents.frozen else {
        return Ok(());
    };
    if is_same_list(&stored.unique_key, &current.unique_key) {
        // The digests of forgotten keys are of the one value, and would match none of its items.
        if table.state.forgotten.is_some() {
            let array = stored.unique_key.concat();
            return Err(Error::project(format!(
                "`{}` has forgotten keys that it knows only as values of `{array}`",
                table.store
            ))
            .with_hint(format!(
                "write `unique_key ({array})` to keep that as its key"
            )));
        }
        current.unique_key.clone_from(&stored.unique_key);
    }
    // A history of snapshots may change how it finds changes, and windows may gain scopes.
    let of_snapshots = [KindName::ByTime, KindName::ByColumn].map(|kind| kind.to_string());
    if stored.kind != current.kind
        && of_snapshots.contains(&stored.kind)
        && of_snapshots.contains(&current.kind)
    {
        current.kind.clone_from(&stored.kind);
        current.time_column.clone_from(&stored.time_column);
    }
    if stored.scope_by.is_empty() {
        current.scope_by.clear();
    }
    let mut pairs = settings(stored, model)
        .into_iter()
        .zip(settings(&current, model));
    let Some(((option, old), (_, new))) = pairs.find(|((_, old), (_, new))| !names::same(old, new))
    else {
        return Ok(());
    };
    Err(Error::project(format!(
        "`{option}` was {old} when `{}` was made, and is now {new}",
        table.store
    ))
    .with_hint("put it back, or give the model another name to start a new table"))
}

/// Whether `stored` is these parts as the one expression `ARRAY(a, b)`, as a table of format 1 may
/// have them. Rows that differ in that differ in the parts too.
fn is_same_list(stored: &[String], parts: &[String]) -> bool {
    let items = parts.join(", ");
    stored == [format!("array({items})")] || stored == [format!("array[{items}]")]
}

/// Each setting's option and its value, as a message shows them. Every field is named here, so that
/// a new one cannot go uncompared.
fn settings(frozen: &FrozenSettings, model: &Model) -> Vec<(&'static str, String)> {
    let shown = |value: Option<&String>| {
        value.map_or_else(|| "not set".to_owned(), |value| format!("`{value}`"))
    };
    let FrozenSettings {
        kind,
        unique_key,
        ingest_column,
        time_column,
        validity,
        scope_by,
        // Only a run minds it: see `has_other_sequence`.
        sequence_by: _,
    } = frozen;
    let scope_by = (!scope_by.is_empty()).then(|| scope_by.join(", "));
    let (key_option, _) = model.kind.matched_on();
    let time_option = if validity.is_some() {
        "updated_at_name"
    } else {
        "time_column"
    };
    let mut settings = vec![
        ("kind", shown(Some(kind))),
        (key_option, shown(Some(&unique_key.join(", ")))),
        ("ingest_column", shown(ingest_column.as_ref())),
        (time_option, shown(time_column.as_ref())),
        ("scope_by", shown(scope_by.as_ref())),
    ];
    if let Some(Validity {
        valid_from_name,
        valid_to_name,
        time_data_type,
        valid_to_current,
        current_flag_name,
        version_key_name,
        close_reason_name,
    }) = validity
    {
        let time_data_type = format!("{time_data_type:?}").to_uppercase();
        let valid_to_current = valid_to_current.map(|end| end.to_string());
        settings.extend([
            ("valid_from_name", shown(Some(valid_from_name))),
            ("valid_to_name", shown(Some(valid_to_name))),
            ("time_data_type", shown(Some(&time_data_type))),
            ("valid_to_current", shown(valid_to_current.as_ref())),
            ("current_flag_name", shown(current_flag_name.as_ref())),
            ("version_key_name", shown(version_key_name.as_ref())),
            ("close_reason_name", shown(close_reason_name.as_ref())),
        ]);
    }
    settings
}
