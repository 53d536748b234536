//! The values that `overwrite_columns` has replaced in a history of snapshots. The journal has them.

use std::sync::Arc;

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::{self, times};
use everwas_rules::names::{self, TableName};
use everwas_rules::time::Time;
use everwas_source::Usage;
use everwas_sql::Session;
use everwas_table::journal::{self, Action};
use everwas_table::{Select, Table};
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::output::{Format, RowWriter};
use crate::project::ProjectModel;

/// The name in SQL of the rows as they were before each overwrite. Their end is the time of that,
/// and [`journal::TIME`] has it in full.
pub(crate) const OVERWRITTEN: &str = "_everwas_overwritten";

/// Whether a model overwrites this column.
pub(crate) fn is_overwritten(model: &ProjectModel, column: &str) -> bool {
    let history = model.definition.kind.history().into_iter();
    let mut listed = history.flat_map(|history| &history.overwritten);
    listed.any(|name| names::same(&name.text, column))
}

/// A session that has [`OVERWRITTEN`], with what batches after `since` have overwritten. `None` if
/// that is nothing.
pub(crate) fn session(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    since: Time,
) -> Result<Option<Session>> {
    let history = model.definition.kind.history();
    let Some(history) = history.filter(|it| it.feed().is_none() && !it.overwritten.is_empty())
    else {
        return Ok(None);
    };
    let validity = &history.validity;
    let mut columns = table.schema.fields().iter();
    let end = columns.position(|it| names::same(it.name(), &validity.valid_to_name));
    let end = end.ok_or("a history has no end").or_bug()?;
    let schema = journal::schema(&table.schema);
    let failed = |error| Error::storage("write to the temporary folder", error);
    let (file, path) = tempfile::NamedTempFile::new().map_err(failed)?.into_parts();
    let written = Mutex::new((RowWriter::new(Format::Parquet, &schema, file)?, 0));
    let files = table.state.contents.journal.iter();
    for file in files.filter(|file| file.whole_rows && file.last > since) {
        file.open(&table.store)?
            .read(&schema, Select::All, |chunk| {
                let (at, actions) = (
                    journal::times(&chunk.batch)?,
                    journal::actions(&chunk.batch)?,
                );
                let standing = since.micros() + 1..=file.last.micros();
                let is_wanted = |row: usize| {
                    actions[row] == Action::Dropped as i8 && standing.contains(&at[row])
                };
                let found = rows::filter(&chunk.batch, is_wanted)?;
                let mut columns = found.columns().to_vec();
                columns[end] =
                    times::array(journal::times(&found)?.to_vec(), validity.time_data_type);
                let (writer, count) = &mut *written.lock();
                *count += found.num_rows();
                writer.write(&rows::batch(&schema, columns, found.num_rows())?)
            })?;
    }
    let (writer, count) = written.into_inner();
    writer.finish()?;
    if count == 0 {
        return Ok(None);
    }
    let usage = Usage::default();
    let opener = engine.session.opener(&usage, None);
    let source = opener.copied(OVERWRITTEN.to_owned(), path)?;
    let mut session = engine.session.clone();
    let name = TableName::new([OVERWRITTEN]);
    session.given.insert(name, Arc::new(source));
    Ok(Some(session))
}
