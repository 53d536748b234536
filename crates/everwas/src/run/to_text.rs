//! A column that becomes text: when that stops the run, and what the table must remember of it.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::rows::{self, hash};
use everwas_rules::model::{Delivery, Fragment, Model};
use everwas_rules::names::{self, TableName};
use everwas_sql::Query;
use everwas_table::{Draft, Table, WidenedToText};

use super::query::text_columns;
use super::sources;
use crate::attempt::column_sets;
use crate::attempt::context::RunContext;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::lookup::position;
use crate::schema::{renamed, spelling};

/// Fails if a column that the query reads with no cast has a cell that does not fit its type.
pub(super) fn check_cells(
    context: &RunContext<'_>,
    model: &ProjectModel,
    table: &Table,
) -> Result<()> {
    let query = context.query;
    let sources = query.sources();
    if context.options.force || sources.iter().all(|source| source.misfits.is_empty()) {
        return Ok(());
    }
    let uncast = query.uncast_influences(&text_columns(model, table, query));
    match query.misfits_among(&uncast).first() {
        Some((source, misfit)) => Err(with_lacked_columns(context, source.misfit_error(misfit))),
        None => Ok(()),
    }
}

/// One `--force` lets both a misfit and a lacked column through, so the error tells of both.
fn with_lacked_columns(context: &RunContext<'_>, misfit: Error) -> Error {
    let Err(lack) = sources::check_columns(context, &(0..context.files().len()).collect()) else {
        return misfit;
    };
    let [first, second] = [&lack, &misfit].map(|error| error.hint().unwrap_or_default());
    let hint = format!("{first}.\nAlso, {misfit}: {second}");
    lack.with_hint(hint)
}

/// Notes the columns that `draft` has widened to text, whose stored values need not be spelt as the
/// export spells them.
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
        if !spelling::becomes_text(was.data_type(), now.data_type()) {
            continue;
        }
        let is_scope = bound.read_by(&bound.scope).contains(now);
        check_meaning(&model.definition, was, is_scope)?;
        if bound.key_columns.contains(now) {
            check_spelling(engine, query, (was, "key"), draft)?;
            continue;
        }
        if is_scope {
            check_spelling(engine, query, (was, "scope"), draft)?;
        }
        let contents = &mut draft.state.contents;
        let last_batch = contents.batches.keys().next_back().copied();
        let widened = WidenedToText {
            was: column_sets::register(contents, &Schema::new([was.clone()])),
            until: last_batch.filter(|_| !matches!(delivery, Some(Delivery::Snapshots(_)))),
        };
        contents.widened_to_text.insert(now.name().clone(), widened);
    }
    Ok(())
}

/// Fails if the table relies on the type that a column `was`: for the order of its rows, or for the
/// digests of its scopes, which only an integer shares with its text.
fn check_meaning(model: &Model, was: &Field, is_scope: bool) -> Result<()> {
    let mut sequence = model
        .kind
        .sequence_by()
        .iter()
        .filter_map(Fragment::as_column);
    let reason = if sequence.any(|part| names::same(&part, was.name())) {
        "`sequence_by` would put the stored rows in another order, with `10` before `9`"
    } else if is_scope && model.kind.window_rules().is_some() && !was.data_type().is_integer() {
        "the stored windows of `scope_by` would belong to other scopes"
    } else {
        return Ok(());
    };
    let name = names::identifier(was.name());
    let old = everwas_core::types::sql_name(was.data_type());
    let message = format!("`{}` cannot become text: {reason}", was.name());
    Err(Error::input(message).with_hint(format!(
        "select `{name}::{old}`, or give the model another name to start a new table"
    )))
}

/// Fails if the query spells a stored value of a column that `was` of another type otherwise than
/// `draft` now does. The key or scope, as `role` says, would be cut in two.
fn check_spelling(
    engine: &Engine<'_>,
    query: &Query,
    (was, role): (&Field, &str),
    draft: &Draft<'_>,
) -> Result<()> {
    const ROWS: &str = "_everwas_rows";
    let Some(column) = position(&query.schema(), was.name()) else {
        return Ok(());
    };
    let notation = spelling::notation(query, was.name());
    let mut spelt = HashSet::new();
    let mut meant = HashSet::new();
    query.read_in_order(&mut |chunk| {
        let cells = chunk.column(column);
        let widened = spelling::as_if_widened(cells, was.data_type(), &notation)?;
        meant.extend(hash::of_values(&widened)?);
        spelt.extend(hash::of_values(cells)?);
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
        match hash::of_values(stored)?
            .iter()
            .position(|hash| meant.contains(hash))
        {
            Some(row) => Err(cut_in_two(was, role, stored, row)),
            None => Ok(()),
        }
    })
}

fn cut_in_two(was: &Field, role: &str, stored: &ArrayRef, row: usize) -> Error {
    let name = names::identifier(was.name());
    let old = everwas_core::types::sql_name(was.data_type());
    Error::input(format!(
        "`{}` cannot become text: the export spells the stored {role} {} otherwise, which would make \
         it another {role}",
        was.name(),
        rows::text::quoted(stored, row)
    ))
    .with_hint(format!(
        "select `coalesce(TRY_CAST({name} AS {old})::STRING, {name}::STRING)::STRING AS {name}` to \
         keep the stored spelling, or give the model another name to start a new table"
    ))
}
