//! The parts of a model that are fixed once its table holds rows.

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Fragment, Model, Stores};
use everwas_rules::names;
use everwas_table::{FrozenSettings, Table};

/// The settings that a table made from `model` keeps for good.
pub(crate) fn of(model: &Model) -> FrozenSettings {
    let name = |column: &Fragment| column.text.to_lowercase();
    let (_, key) = model.kind.matched_on();
    let ingest_column = match model.kind.traits().stores {
        Stores::Rows | Stores::RowsByDay => model.ingest_column.as_ref(),
        // A history dates its versions itself, and a full table has one batch, so these can take
        // another.
        Stores::Nothing | Stores::NewestBatch | Stores::Versions => None,
    };
    FrozenSettings {
        kind: model.kind.name().to_string(),
        unique_key: key.iter().map(Fragment::normalized).collect(),
        ingest_column: ingest_column.map(name),
        time_column: model.kind.frozen_time_column().map(name),
        validity: model.kind.history().map(|history| history.validity.clone()),
    }
}

/// Fails if the model no longer describes the table that it made.
pub(crate) fn check(model: &Model, table: &Table) -> Result<()> {
    let Some(stored) = &table.state.contents.frozen else {
        return Ok(());
    };
    let mut pairs = settings(stored, model)
        .into_iter()
        .zip(settings(&of(model), model));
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

/// Each frozen option's name and value, as a message shows them.
fn settings(frozen: &FrozenSettings, model: &Model) -> Vec<(&'static str, String)> {
    let shown = |value: Option<&String>| {
        value.map_or_else(|| "not set".to_owned(), |value| format!("`{value}`"))
    };
    let (key, _) = model.kind.matched_on();
    let time = if frozen.validity.is_some() {
        "updated_at_name"
    } else {
        "time_column"
    };
    let mut settings = vec![
        ("kind", shown(Some(&frozen.kind))),
        (key, shown(Some(&frozen.unique_key.join(", ")))),
        ("ingest_column", shown(frozen.ingest_column.as_ref())),
        (time, shown(frozen.time_column.as_ref())),
    ];
    if let Some(validity) = &frozen.validity {
        settings.extend([
            ("valid_from_name", shown(Some(&validity.valid_from_name))),
            ("valid_to_name", shown(Some(&validity.valid_to_name))),
            (
                "time_data_type",
                format!("`{:?}`", validity.time_data_type).to_uppercase(),
            ),
            (
                "valid_to_current",
                shown(
                    validity
                        .valid_to_current
                        .map(|end| end.to_string())
                        .as_ref(),
                ),
            ),
            (
                "current_flag_name",
                shown(validity.current_flag_name.as_ref()),
            ),
            (
                "version_key_name",
                shown(validity.version_key_name.as_ref()),
            ),
            (
                "close_reason_name",
                shown(validity.close_reason_name.as_ref()),
            ),
        ]);
    }
    settings
}
