//! Stops a run whose sources have lost what the table depends on: a lookup's files, or a column.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::FieldRef;
use datafusion::sql::sqlparser::ast::{Expr, visit_expressions};
use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_rules::model::{Comparison, Fragment, Model, Tracked};
use everwas_rules::names;
use everwas_source::{LackedColumn, Source};
use everwas_sql::{Coverage, DriverFile, Query, Reading, Seen, Session};
use everwas_table::{Draft, Table};

use super::old_names::reads_both;
use crate::attempt::context::RunContext;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::lookup::position;

/// How a run of `model` reads its sources.
pub(super) fn reading<'a>(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &'a Table,
    reads_ranges: bool,
) -> Reading<'a> {
    let contents = &table.state.contents;
    let coverage = if model.definition.remembers_files() {
        Coverage::NewFiles
    } else if reads_ranges {
        Coverage::Ranges
    } else {
        Coverage::Whole
    };
    let has_run = contents.frozen.is_some();
    let (_, key) = model.definition.kind.matched_on();
    Reading {
        coverage,
        files: contents.source.files.keys().map(String::as_str).collect(),
        is_unrecorded: has_run
            && coverage != Coverage::NewFiles
            && contents.source.columns.is_null(),
        keeps_columns: !key.is_empty(),
        awaited: Vec::new(),
        renames: model.definition.renamed_columns.clone(),
        earlier_renames: contents.renamed_columns.clone(),
        force: engine.options.force,
        trust: None,
    }
}

/// Plans the model's query. A column that only `delete_when` reads is NULL while no file has it, as
/// the full load before a feed has no column that tells deletes.
pub(super) fn plan_model(
    session: &Session,
    model: &ProjectModel,
    mut seen: Seen<'_>,
) -> Result<Query> {
    let planned = session.plan_model(model, Some(&seen));
    let mut awaited = only_for_deletes(&model.definition);
    if let Ok(query) = &planned {
        awaited.retain(|name| position(&query.schema(), name).is_none());
    }
    if awaited.is_empty() {
        return planned;
    }
    seen.reading.awaited = awaited;
    session.plan_model(model, Some(&seen)).or(planned)
}

/// The columns that `delete_when` or `truncate_when` reads, and no option that needs their values.
/// Snapshots have no full load before them, so they have none.
fn only_for_deletes(model: &Model) -> Vec<String> {
    let kind = &model.kind;
    if kind.history().is_some_and(|it| it.feed().is_none()) {
        return Vec::new();
    }
    let truncate_when = kind.feed().and_then(|feed| feed.truncate_when.as_ref());
    let conditions = kind.delete_when().into_iter().chain(truncate_when);
    let mut others: Vec<_> = kind.matched_on().1.iter().collect();
    others.extend(kind.sequence_by());
    others.extend(kind.key().and_then(|key| key.dedupe_by.as_ref()));
    others.extend(model.time_columns().map(|(_, column)| column));
    if let Some(Tracked::Listed(listed)) = kind.history().map(|history| &history.tracked) {
        others.extend(listed);
    }
    let needed: Vec<_> = others
        .into_iter()
        .flat_map(|other| names_in(model, other))
        .collect();
    let mut names: Vec<_> = conditions.flat_map(|it| names_in(model, it)).collect();
    names.sort();
    names.dedup();
    names.retain(|name| !needed.iter().any(|other| names::same(name, other)));
    names
}

/// The bare names in an option's expression.
fn names_in(model: &Model, fragment: &Fragment) -> Vec<String> {
    let mut names = Vec::new();
    if let Ok(expr) = model.dialect.parse_expr(&fragment.text) {
        let _ = visit_expressions(&expr, |expr| {
            if let Expr::Identifier(name) = expr {
                names.push(name.value.clone());
            }
            ControlFlow::<()>::Continue(())
        });
    }
    names
}

/// Fails if a lookup has no files left. Only a source that gives the batches or events may be
/// purged.
pub(super) fn check_lookups(context: &RunContext<'_>) -> Result<()> {
    let mut purged = context
        .query
        .sources()
        .iter()
        .filter(|source| source.is_purged);
    match purged.find(|source| !is_driving(context, source)) {
        Some(lookup) => {
            Err(
                Error::input(format!("the lookup `{}` has no files left", lookup.name)).with_hint(
                    "put them back, or correct the source's `path`; if it is meant to be empty, \
                     give it a file with only the column names",
                ),
            )
        }
        None => Ok(()),
    }
}

/// Whether the model's batches or events get their times from `source`.
fn is_driving(context: &RunContext<'_>, source: &Source) -> bool {
    if context.query.sources().len() == 1 {
        return true;
    }
    let time = context.bound.ingest.or(context.bound.row_time);
    let origins = context
        .query
        .origins(time.and_then(|column| context.columns.source(column)));
    origins.iter().any(|(name, _)| *name == source.name)
}

/// Fails if a file lacks a column that decides which rows there are, or which have changed, unless
/// the run is forced. Warns of the other columns that are NULL for want of values.
///
/// Only the `fresh` files of a driving source count, which are those with rows to apply for the
/// first time.
pub(super) fn check_columns(context: &RunContext<'_>, fresh: &BTreeSet<usize>) -> Result<()> {
    let query = context.query;
    warn_of_awaited(context);
    if query
        .sources()
        .iter()
        .all(|source| source.lacked.is_empty())
    {
        return Ok(());
    }
    let deciding = query.influences(deciding_columns(context));
    let keys = query.origins(positions(context, &context.bound.key_columns));
    let read = query.influences(0..query.schema().fields().len());
    let files = context.files().iter().enumerate();
    let applied: HashSet<_> = files
        .filter(|(place, _)| !fresh.contains(place))
        .map(|(_, file)| &file.name)
        .collect();
    let mut warned = BTreeSet::new();
    for source in query.sources() {
        let has_batches = is_driving(context, source);
        for lacked in &source.lacked {
            let column = (source.name.clone(), lacked.column.clone());
            let was_applied = has_batches
                && lacked.file.as_ref().is_some_and(|file| {
                    applied.contains(file)
                        || applied.contains(&DriverFile::name_among_several(&source.name, file))
                });
            if was_applied || !read.contains(&column) || reads_both(context, source, lacked) {
                continue;
            }
            let is_deciding = deciding.contains(&column);
            if is_deciding && !context.options.force {
                let is_key = keys.contains(&column);
                return Err(Error::refused(lack(source, lacked)).with_hint(ways_on(lacked, is_key)));
            }
            if (is_deciding || lacked.is_first) && warned.insert(column) {
                let message = format!(
                    "{}; it is NULL in those rows, unless `renamed_columns` gives its new name",
                    lack(source, lacked)
                );
                context.warn(WarningCode::FileLacksColumns, message);
            }
        }
    }
    Ok(())
}

/// The query's columns that are keys, are compared, or say which row holds.
pub(super) fn deciding_columns(context: &RunContext<'_>) -> Vec<usize> {
    let bound = context.bound;
    let mut fields: Vec<FieldRef> = bound.key_columns.clone();
    fields.extend(bound.detector.inputs());
    fields.extend(bound.overwritten.detector.inputs());
    fields.extend(bound.order_columns());
    let conditions = bound.delete_when.iter().chain(&bound.truncate_when);
    fields.extend(bound.read_by(conditions.chain(&bound.dedupe_by).chain(&bound.scope)));
    // An upsert overwrites every value, and keeps no version to look the old one up in.
    if context.model.kind.traits().comparison == Comparison::BatchTimeOrValues {
        fields.extend(bound.given.fields().iter().cloned());
    }
    positions(context, &fields)
}

fn positions(context: &RunContext<'_>, fields: &[FieldRef]) -> Vec<usize> {
    let schema = context.query.schema();
    fields
        .iter()
        .filter_map(|field| position(&schema, field.name()))
        .collect()
}

fn lack(source: &Source, lacked: &LackedColumn) -> String {
    let name = &source.name;
    let column = &lacked.column;
    match &lacked.file {
        Some(file) => format!("`{file}` of `{name}` lacks `{column}`, which has had values"),
        None => format!("`{name}` lacks `{column}`, which has had values"),
    }
}

fn ways_on(lacked: &LackedColumn, is_key: bool) -> String {
    let column = &lacked.column;
    let old = names::identifier(column);
    let first = match &lacked.new_name {
        Some(new) => format!(
            "if it is now `{new}`, give the model's kind `renamed_columns [{old} AS {}]` and use \
             that name in the model; else put it back",
            names::identifier(new)
        ),
        None => format!(
            "if it has a new name, give the model's kind `renamed_columns [{old} AS new_name]`; \
             else put it back"
        ),
    };
    if lacked.is_foreign && lacked.file.is_some() {
        return format!("if the export has failed, list it in the source's `exclude`; {first}");
    }
    if is_key {
        return first;
    }
    format!(
        "{first}, take `{column}` out of the query, or pass `--force` to make it NULL in these \
         rows and let later ones lack it"
    )
}

/// Warns of each column that only tells deletes and that has no values, as it may be misspelt.
fn warn_of_awaited(context: &RunContext<'_>) {
    let schema = context.query.schema();
    for name in only_for_deletes(context.model) {
        if position(&schema, &name).is_some_and(|at| schema.field(at).data_type().is_null()) {
            let deletes = context.model.kind.delete_when().into_iter();
            let option = if deletes
                .flat_map(|it| names_in(context.model, it))
                .any(|it| it == name)
            {
                "delete_when"
            } else {
                "truncate_when"
            };
            let message = format!(
                "`{option}` reads `{name}`, which is NULL as the source has no value for it"
            );
            context.warn(WarningCode::FileLacksColumns, message);
        }
    }
}

/// Stores what the next run must know of the sources. Returns whether that has changed.
pub(super) fn record(context: &RunContext<'_>, draft: &mut Draft<'_>) -> bool {
    let columns = context.query.source_columns();
    let has_changed = columns != draft.base.state.contents.source.columns;
    draft.state.contents.source.columns = columns;
    has_changed
}
