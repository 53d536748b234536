//! `everwas forget`: erases a key from a table, and keeps it out afterwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_core::{rows, types};
use everwas_table::{CommitError, Draft, Table};
use tracing::info_span;

use super::models::repair;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Operation, Status};
use crate::schema::bound::BoundModel;
use crate::schema::{erased, frozen, widen};
use crate::words::counted;

impl Project {
    /// Erases a key from every file of a model's table, and keeps it out of later runs.
    ///
    /// `key` has one value for each part of the `unique_key`, as text, or `None` for NULL. The
    /// table's older versions are erased with it, so neither time travel nor [`undo`](Self::undo)
    /// reaches back past this call.
    pub fn forget(&self, model: &str, key: &[Option<&str>]) -> Result<ModelReport> {
        self.require_embedded("forget")?;
        repair(self, model, &RunOptions::default(), |engine, model| {
            forget(engine, model, key)
        })
    }
}

fn forget(engine: &Engine<'_>, model: &ProjectModel, key: &[Option<&str>]) -> Result<ModelReport> {
    let (mut report, old_files) = engine.on_newest(model, |table| {
        // Listed before the commit, so that no file of a writer that starts from it can be
        // among them.
        let old_files = table.stored_files()?;
        Ok((commit_without(engine, model, table, key)?, old_files))
    })?;
    let _span = info_span!("vacuum").entered();
    // A newer version may need fewer files, but `undo` can come back to this one.
    let committed = engine
        .store(model)
        .and_then(|store| Table::load_version(store, report.version));
    let erased = committed.and_then(|table| table.erase_past(old_files));
    erased.map_err(|error| {
        error
            .within("the key has left the table, but older files may still hold it")
            .with_hint("run the same `forget` again")
    })?;
    if report.counts.removed == 0 {
        report.warn([Warning::new(
            WarningCode::KeyNotFound,
            "the table had no row with that key, so check how it is spelt; it is kept out of \
             later runs all the same",
        )]);
    }
    Ok(report)
}

/// Commits a version of `table` that lacks the key, and bars it from later runs.
fn commit_without(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    key: &[Option<&str>],
) -> Result<ModelReport, CommitError> {
    frozen::check(&model.definition, table)?;
    let bound = BoundModel::of_table(&engine.session, model, table)?;
    let parts = parse_key(model, &bound, key)?;
    let forgotten = erased::with_key(table.state.forgotten.as_ref(), &bound, &parts)?;

    let mut draft = Draft::new(table);
    let rows_before = draft.live_rows();
    info_span!("erase").in_scope(|| engine.backend.erase(&bound, &forgotten, &mut draft))?;
    draft.state.forgotten = Some(forgotten);
    draft.state.undo = None;
    let mut report = ModelReport::new(model, Status::Changed);
    report.counts.removed = rows_before - draft.live_rows();
    engine.commit(model, draft, Operation::Forget.into(), &mut report)?;
    Ok(report)
}

/// A key's parts as arrays of one value.
fn parse_key(
    model: &ProjectModel,
    bound: &BoundModel,
    key: &[Option<&str>],
) -> Result<Vec<ArrayRef>> {
    let name = &model.definition.name;
    let parts = &model
        .definition
        .kind
        .key()
        .ok_or_else(|| {
            Error::project(format!(
                "`{name}` has no `unique_key`, so it has no key to forget"
            ))
            .with_hint("take the rows out of its source, restate or run it, and VACUUM its table")
        })?
        .parts;
    if parts.len() != key.len() {
        let names: Vec<_> = parts.iter().map(|part| part.text.as_str()).collect();
        return Err(Error::project(format!(
            "the key of `{name}` has {}, not {}",
            counted(parts.len() as u64, "part"),
            key.len()
        ))
        .with_hint(format!("give one value for each of {}", names.join(", "))));
    }
    let parse = |((part, data_type), text): (
        (&everwas_rules::model::Fragment, &DataType),
        Option<&str>,
    )| {
        let text: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        // Read as finely as can be first, or a value between two keys would be rounded to one of
        // them.
        let finest = match data_type {
            &DataType::Decimal128(precision, scale) => {
                DataType::Decimal128(38, scale + (38 - precision).cast_signed())
            }
            DataType::Date32 => types::timestamp(),
            other => other.clone(),
        };
        types::convert(&text, &finest)
            .ok()
            .and_then(|value| widen::without_loss(&value, data_type))
            .ok_or_else(|| {
                let value = rows::text::quoted(&text, 0);
                let wanted = types::sql_name(data_type);
                Error::project(format!("`{}` is {wanted}, and {value} is not", part.text))
                    .with_hint("give the value as `everwas query` prints it")
            })
    };
    parts
        .iter()
        .zip(bound.key_types())
        .zip(key.iter().copied())
        .map(parse)
        .collect()
}
