//! A column that becomes text: when that stops the run, and what the table must remember of it.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{Field, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_rules::model::Delivery;
use everwas_rules::names::{self, TableName};
use everwas_sql::Query;
use everwas_table::{Draft, Table, WidenedToText};

use super::query::text_columns;
use crate::attempt::column_sets;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::lookup::position;
use crate::schema::renamed;
use crate::schema::spelling::{as_if_widened, becomes_text, hashes};

/// Fails if a column that the query reads with no cast has a cell that does not fit its type.
pub(super) fn check_cells(model: &ProjectModel, table: &Table, query: &Query) -> Result<()> {
    let sources = query.sources();
    if sources.iter().all(|source| source.misfits.is_empty()) {
        return Ok(());
    }
    let uncast = query.uncast_influences(&text_columns(model, table, query));
    for source in sources {
        for misfit in &source.misfits {
            let column = source.current_name(&misfit.column).to_owned();
            if uncast.contains(&(source.name.clone(), column)) {
                return Err(source.misfit_error(misfit));
            }
        }
    }
    Ok(())
}

/// Notes the columns that `draft` has widened to text, so that their open versions are respelt.
pub(super) fn record(
    engine: &Engine<'_>,
    (model, query): (&ProjectModel, &Query),
    columns: &Columns,
    bound: &BoundModel,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let before = renamed::schema(&draft.base.schema, &columns.renames);
    let delivery = model.definition.kind.history().map(|it| &it.delivery);
    for (was, now) in before.fields().iter().zip(columns.table.fields()) {
        if !becomes_text(was.data_type(), now.data_type()) {
            continue;
        }
        if bound.key_columns.contains(now) {
            check_key(engine, query, was, draft)?;
        } else if let Some(Delivery::Snapshots(rules)) = delivery {
            let contents = &mut draft.state.contents;
            let last_batch = contents.batches.keys().next_back().copied();
            let widened = WidenedToText {
                was: column_sets::register(contents, &Schema::new([was.clone()])),
                // By time, a version may start after its batch.
                after: last_batch.filter(|_| !rules.by_time).unwrap_or(engine.now),
                respelt_by: None,
            };
            contents.widened_to_text.insert(now.name().clone(), widened);
        }
    }
    Ok(())
}

/// Fails if the query spells a stored value of the key column that `was` of another type otherwise
/// than `draft` now does. Its history would be cut in two.
fn check_key(engine: &Engine<'_>, query: &Query, was: &Field, draft: &Draft<'_>) -> Result<()> {
    const ROWS: &str = "_everwas_rows";
    let Some(column) = position(&query.schema(), was.name()) else {
        return Ok(());
    };
    let sources: Vec<_> = query.sources().iter().map(|it| it.settings()).collect();
    let mut spelt = HashSet::new();
    let mut meant = HashSet::new();
    query.read_in_order(&mut |chunk| {
        let cells = chunk.column(column);
        let own = hashes(cells)?;
        for reading in as_if_widened(cells, was.data_type(), &sources)? {
            let all = hashes(&reading)?.into_iter().enumerate();
            let others = all.filter(|(row, hash)| reading.is_valid(*row) && *hash != own[*row]);
            meant.extend(others.map(|(_, hash)| hash));
        }
        spelt.extend(own);
        Ok(())
    })?;
    meant.retain(|hash| !spelt.contains(hash));
    if meant.is_empty() {
        return Ok(());
    }
    let sql = format!("SELECT {} FROM {ROWS}", names::quoted(was.name()));
    let session = engine.session_on(&TableName::new([ROWS]), draft)?;
    session.plan_sql(&sql)?.read_in_order(&mut |chunk| {
        let stored = chunk.column(0);
        match hashes(stored)?.iter().position(|hash| meant.contains(hash)) {
            Some(row) => Err(split_key(was, stored, row)),
            None => Ok(()),
        }
    })
}

fn split_key(was: &Field, stored: &ArrayRef, row: usize) -> Error {
    let name = names::identifier(was.name());
    let old = everwas_core::types::sql_name(was.data_type());
    Error::input(format!(
        "`{}` cannot become text: the export spells the stored key {} otherwise, which would make \
         it another key",
        was.name(),
        rows::text::quoted(stored, row)
    ))
    .with_hint(format!(
        "select `coalesce(TRY_CAST({name} AS {old})::STRING, {name}::STRING)::STRING AS {name}` to \
         keep the stored spelling, or give the model another name to start a new table"
    ))
}
