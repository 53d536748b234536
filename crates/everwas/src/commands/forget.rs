//! `everwas forget`: erases a key from a table, and keeps it out afterwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_core::{rows, types};
use everwas_table::{CommitError, Draft, Reader, StoredFiles, Table};
use tracing::info_span;

use super::models::repair;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::past::revision;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Operation, Status};
use crate::schema::bound::BoundModel;
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::{erased, frozen, widen};
use crate::words::counted;

impl Project {
    /// Erases a key from every file of a model's table, and keeps it out of later runs.
    ///
    /// `key` has one value for each part of the `unique_key`, as text, or `None` for NULL. The
    /// table's older versions are erased with it, so neither time travel nor [`undo`](Self::undo)
    /// reaches back past this call.
    ///
    /// If no file holds the key, this changes nothing. It then fails, unless the key was forgotten
    /// before.
    pub fn forget(&self, model: &str, key: &[Option<&str>]) -> Result<ModelReport> {
        self.forget_with(model, key, &RunOptions::of(self))
    }

    /// [`forget`](Self::forget) with options. With [`force`](RunOptions::force), a key that no file
    /// holds is kept out all the same.
    pub fn forget_with(
        &self,
        model: &str,
        key: &[Option<&str>],
        options: &RunOptions,
    ) -> Result<ModelReport> {
        self.require_embedded("forget")?;
        repair(self, model, options, |engine, model| {
            forget(engine, model, key)
        })
    }
}

fn forget(engine: &Engine<'_>, model: &ProjectModel, key: &[Option<&str>]) -> Result<ModelReport> {
    let (report, version, old_files) = engine.on_newest(model, |table| {
        // Listed before the commit, so that no file of a writer that starts from it can be among
        // them.
        let old_files = table.stored_files()?;
        if let Some(report) = commit_without(engine, model, table, key, &old_files)? {
            let version = report.version;
            return Ok((report, version, old_files));
        }
        // An earlier `forget` may have been cut off after the files, and before the log's
        // statistics.
        let earlier = table
            .state
            .log
            .iter()
            .rfind(|entry| entry.operation == Operation::Forget);
        let version = earlier.map(|entry| entry.version);
        Ok((
            ModelReport::unchanged(model, None),
            version,
            StoredFiles::default(),
        ))
    })?;
    if version.is_none() {
        return Ok(report);
    }
    let _span = info_span!("vacuum").entered();
    // A newer version may need fewer files, but `undo` can come back to this one.
    let committed = engine
        .store(model)
        .and_then(|store| Table::load_version(store, version));
    let erased = match committed {
        // The log has let that version go, and all before it.
        Err(error) if error.kind() == ErrorKind::Table && report.version.is_none() => Ok(()),
        committed => committed.and_then(|table| table.erase_past(old_files)),
    };
    erased.map_err(|error| {
        error
            .within("the key has left the table, but older files may still hold it")
            .with_hint("run the same `forget` again")
    })?;
    Ok(report)
}

/// Commits a version of `table` that lacks the key, and bars it from later runs. Returns `None` if
/// the key is barred already, and none of the `stored` files holds it.
fn commit_without(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    key: &[Option<&str>],
    stored: &StoredFiles,
) -> Result<Option<ModelReport>, CommitError> {
    frozen::check(&model.definition, table)?;
    let bound = BoundModel::of_table(&engine.session, model, table)?.with_earlier_keys(
        &engine.session,
        model,
        table,
    )?;
    let parts = parse_key(model, &bound, key)?;
    let this_key = erased::only_key(table.state.forgotten.as_ref(), &bound, &parts)?;
    let mut forgotten = this_key.clone();
    let mut is_barred = false;
    for earlier in table
        .state
        .forgotten
        .iter()
        .flat_map(|earlier| &earlier.keys)
    {
        if earlier.digest == this_key.keys[0].digest {
            is_barred = true;
        } else {
            forgotten.keys.push(earlier.clone());
        }
    }

    let mut draft = Draft::new(table);
    let rows_before = draft.live_rows();
    info_span!("erase").in_scope(|| engine.backend.erase(&bound, &this_key, &mut draft))?;
    let mut report = ModelReport::new(model, Status::Changed);
    report.counts.removed = rows_before - draft.live_rows();

    if !draft.changes_table() && draft.state.side_files().eq(table.state.side_files()) {
        match search(table, stored, &ErasedKeyFilter::new(&bound, &this_key))? {
            Search::Found => {}
            Search::Unsure if is_barred => {}
            Search::NotFound if is_barred => return Ok(None),
            Search::Unsure | Search::NotFound => {
                let message = format!(
                    "no file of `{}` holds the key {}",
                    model.definition.name,
                    rows::text::key(&parts, 0)
                );
                if !engine.options.force {
                    let hint = "check how it is spelt; to keep it out of later runs all the same, \
                                pass `--force`";
                    return Err(Error::refused(message).with_hint(hint).into());
                }
                let message = format!("{message}; it is kept out of later runs all the same");
                report.warn([Warning::new(WarningCode::KeyNotFound, message)]);
            }
        }
    }
    draft.state.forgotten = Some(forgotten);
    draft.state.undo = None;
    draft.state.contents.lines.files.clear();
    revision::of_forget(&mut draft)?;
    engine.commit(model, draft, Operation::Forget.into(), &mut report)?;
    Ok(Some(report))
}

/// Whether any file in a table's folder holds a key.
enum Search {
    Found,
    NotFound,
    /// No file that could be read does.
    Unsure,
}

fn search(table: &Table, stored: &StoredFiles, filter: &ErasedKeyFilter<'_>) -> Result<Search> {
    let mut search = if stored.has_half_written() {
        Search::Unsure
    } else {
        Search::NotFound
    };
    for (path, size) in stored.parquet_files() {
        match Reader::open(&table.store, path, size).and_then(|file| filter.has_erased_key(&file)) {
            Ok(true) => return Ok(Search::Found),
            Ok(false) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Interrupted) => {
                return Err(error);
            }
            // A run that was killed or undone may have left a file that is cut short, or has other
            // types.
            Err(_) => search = Search::Unsure,
        }
    }
    Ok(search)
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
