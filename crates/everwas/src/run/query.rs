//! Plans a model's query in the light of what its table already knows.

use everwas_core::error::Result;
use everwas_rules::intervals::Interval;
use everwas_source::{SourceFile, Trust};
use everwas_sql::{DriverFile, Query, Reading, Seen};
use everwas_table::Table;
use tracing::info_span;

use super::sources;
use crate::discovery::known;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::columns::starts_afresh;
use crate::schema::lookup::position;
use crate::schema::renamed;

/// The files that the table has read are not opened, and a column that it stores as text stays
/// text.
pub(crate) fn plan(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    interval: Option<Interval>,
) -> Result<Query> {
    plan_with(engine, model, table, interval, None)
}

/// Like [`plan`]. With `trust`, the query takes shortcuts that the caller must see through.
pub(super) fn plan_with(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    interval: Option<Interval>,
    trust: Option<&Trust>,
) -> Result<Query> {
    let _span = info_span!("plan_query").entered();
    let record = &table.state.contents.source;
    let sources = record
        .columns
        .as_object()
        .into_iter()
        .flat_map(|sources| sources.keys());
    let is_known = |file: &SourceFile| {
        let names = sources
            .clone()
            .map(|source| DriverFile::name_among_several(source, &file.name));
        names
            .chain([file.name.clone()])
            .any(|name| known::is_known(record, &name, &file.signature))
    };
    let seen = Seen {
        columns: &record.columns,
        is_known: &is_known,
        reading: Reading {
            trust: trust.cloned(),
            ..sources::reading(engine, model, table, interval.is_some())
        },
    };
    let mut query = sources::plan_model(&engine.session_for(interval), model, seen)?;
    let text = text_columns(model, table, &query);
    let is_text = |name: &str| position(&query.schema(), name).is_some_and(|at| text.contains(&at));
    engine.session.check_ranking(model, &query, is_text)?;
    query.keep_as_text(&text)?;
    if let Some(column) = model.definition.driving_column() {
        query.find_driver(&column.text);
    }
    Ok(query)
}

/// The query's columns that the table stores as text. A column that has had no value yet is text
/// only for want of a type, and does not count.
pub(super) fn text_columns(model: &ProjectModel, table: &Table, query: &Query) -> Vec<usize> {
    if starts_afresh(model, table) {
        return Vec::new();
    }
    let given = query.schema();
    let renames = renamed::for_query(&model.definition, table, &given);
    let untyped = &table.state.contents.untyped_columns;
    let stored = table.schema.fields().iter();
    stored
        .filter(|field| field.data_type().is_string() && !untyped.contains(field.name()))
        .filter_map(|field| position(&given, renames.current(field.name())))
        .collect()
}
