//! Decides which ranges of time a run reads, for a model whose query reads one.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::{Kind, Ranges};
use everwas_rules::time::Time;
use everwas_table::{Contents, Table};

use super::query;
use crate::backend::period::resolution;
use crate::discovery::restatement::check_restatable;
use crate::engine::Engine;
use crate::past::stored;
use crate::project::ProjectModel;
use crate::report::TimeRange;
use crate::schema::lookup::position;
use crate::words::shell_word;

/// The ranges of time that a run must read.
pub(super) struct Due {
    /// The range of each query, oldest first.
    pub queries: Vec<Interval>,
    /// All the ranges that the table will have read once the queries have run.
    read: Vec<Interval>,
    /// Whether the times that parents have changed must wait, as one of those is behind.
    pub postpones: bool,
}

impl Due {
    /// Notes in the table's state that the ranges have been read.
    pub(super) fn record(&self, contents: &mut Contents) {
        contents.intervals = stored::spans(&self.read);
    }
}

/// The ranges that earlier runs have read, oldest first.
fn read_by(table: &Table) -> Vec<Interval> {
    stored::intervals(&table.state.contents.intervals)
}

/// The ranges that the model has yet to read or, with `restate_from`, must read again. So it
/// must those that its parents have `changed`.
pub(super) fn due(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    restate_from: Option<Time>,
    changed: &[Interval],
    warnings: &mut Vec<Warning>,
) -> Result<Due> {
    let definition = &model.definition;
    let schedule = &model.definition.schedule;
    let read = read_by(table);

    let parents_start = engine.project.parents_start(model, engine.now);
    let mut span = schedule.span(engine.now, parents_start, &read);
    if let Some(earliest) = earliest_safe(model, table, &read)
        && span.start < earliest
    {
        let skipped = TimeRange::from(Interval {
            start: span.start,
            end: earliest,
        });
        if read.is_empty() {
            warnings.push(Warning::new(
                WarningCode::RangeSkipped,
                format!("{skipped} is not read, as the table holds later rows already"),
            ));
        }
        span.start = earliest;
    }
    if let Some(last) = read.last()
        && restate_from.is_none()
        && last.end > engine.now
    {
        if last.end > engine.clock {
            return Err(read_ahead(model, last.end));
        }
        warnings.push(Warning::new(
            WarningCode::ReadPastExecutionTime,
            format!(
                "an earlier run has read up to {}, which is after the execution time",
                last.end
            ),
        ));
    }
    let mut kept = read.clone();
    if let Some(from) = restate_from {
        check_restatable(definition, true)?;
        // What was read before a later `start` was set is still in the table.
        let from = schedule.floor(from);
        if let (Some(first), Some(last)) = (read.first(), read.last()) {
            span.start = span.start.min(first.start.max(from));
            span.end = span.end.max(last.end);
        }
        kept = merged(read.iter().map(|read| Interval {
            end: read.end.min(from),
            ..*read
        }));
    }
    let mut queries = schedule.due(span, &kept);
    if let Some(from) = restate_from
        && queries.is_empty()
    {
        warnings.push(Warning::new(
            WarningCode::NothingToRestate,
            format!(
                "`{}` has read nothing from {from} on, so nothing is restated",
                definition.name
            ),
        ));
    }
    let with_changed =
        |due: Vec<Interval>| schedule.queries(due.into_iter().chain(changed.iter().copied()));
    queries = with_changed(queries);
    let mut postpones = false;
    if let Some(first) = queries.first()
        && let Some((parent, unread)) =
            first_unread(engine, model, first.start, &mut BTreeSet::new())?
        && queries.iter().any(|query| query.end > unread)
    {
        let behind = TimeRange::from(Interval {
            start: unread,
            end: queries.iter().map(|it| it.end).fold(span.end, Time::max),
        });
        warnings.push(Warning::new(
            WarningCode::ParentBehind,
            format!("`{parent}` has not read {behind} yet, so this model waits for it"),
        ));
        span.end = span.end.min(schedule.readable(unread));
        postpones = changed.last().is_some_and(|it| it.end > unread);
        queries = schedule.due(span, &kept);
        if !postpones {
            queries = with_changed(queries);
        }
    }
    widen_to_column(engine, model, table, &mut queries)?;

    let mut read = merged(kept.into_iter().chain(queries.iter().copied()));
    if may_read_again(model) {
        // Time that has not passed yet may still get rows, so it stays due.
        read = merged(read.into_iter().map(|read| Interval {
            end: read.end.min(engine.clock),
            ..read
        }));
    }
    Ok(Due {
        queries,
        read,
        postpones,
    })
}

/// The error for a table that counts time as read which has not passed yet.
fn read_ahead(model: &ProjectModel, end: Time) -> Error {
    let name = shell_word(&model.definition.name);
    Error::refused(format!(
        "an earlier run has read up to {end}, which lies in the future, so the rows until then \
         would be missed"
    ))
    .with_hint(format!(
        "take that run back with `everwas undo {name}`, or give an `--execution-time` that is no \
         earlier"
    ))
}

/// The earliest time from `from` on that a model above this one has yet to read, with that model's
/// name. A range is read once, so rows that the parent still lacks would be missing for good.
fn first_unread(
    engine: &Engine<'_>,
    model: &ProjectModel,
    from: Time,
    seen: &mut BTreeSet<String>,
) -> Result<Option<(String, Time)>> {
    let mut behind = Vec::new();
    for parent in engine.project.parents(model) {
        let name = parent.definition.name.to_string();
        if !seen.insert(name.clone()) {
            continue;
        }
        if !engine.project.reads_intervals(parent).unwrap_or(false) {
            behind.extend(first_unread(engine, parent, from, seen)?);
            continue;
        }
        let schedule = &parent.definition.schedule;
        let table = engine.table(parent)?;
        let read = read_by(&table);
        let parents_start = engine.project.parents_start(parent, engine.now);
        let start = schedule.span(engine.now, parents_start, &read).start;
        let earliest = earliest_safe(parent, &table, &read).unwrap_or(Time::MIN);
        let mut unread = from.max(start).max(earliest);
        if let Some(done) = read
            .iter()
            .find(|done| (done.start..done.end).contains(&unread))
        {
            unread = done.end;
        }
        // What the parent has read ahead of the clock stays due, but it has those rows.
        if unread < schedule.last_end(engine.now) && unread < engine.clock {
            behind.push((name, unread));
        }
    }
    Ok(behind.into_iter().min_by_key(|(_, unread)| *unread))
}

/// Moves each query's start back to a time that the time column can tell from earlier ones. In a
/// column of dates, an hour's rows replace all of their day's, so the day is read from its start.
fn widen_to_column(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    queries: &mut Vec<Interval>,
) -> Result<()> {
    let Kind::TimeRange {
        time_column,
        format,
    } = &model.definition.kind
    else {
        return Ok(());
    };
    let schema = match queries.as_slice() {
        [_, _, ..] if table.files.is_empty() => {
            query::plan(engine, model, table, Some(queries[0]))?.schema()
        }
        _ => table.schema.clone(),
    };
    let Some(column) = position(&schema, &time_column.text) else {
        return Ok(());
    };
    let resolution = resolution(schema.field(column).data_type(), format);
    for query in queries.iter_mut() {
        query.start = resolution.floor(query.start);
    }
    // Of the queries that now have one start, the last covers the others.
    queries.dedup_by(|later, kept| {
        let covers = later.start == kept.start;
        if covers {
            kept.end = later.end;
        }
        covers
    });
    Ok(())
}

/// Whether any range can be read, in any order and any number of times.
fn may_read_again(model: &ProjectModel) -> bool {
    match model.definition.kind.traits().ranges {
        Ranges::Always | Ranges::AnyOrder => true,
        Ranges::Never | Ranges::InOrder | Ranges::OnceInOrder => false,
    }
}

/// The earliest time that can be read without putting older rows over newer ones, or adding rows
/// twice.
fn earliest_safe(model: &ProjectModel, table: &Table, read: &[Interval]) -> Option<Time> {
    let contents = &table.state.contents;
    if may_read_again(model) {
        return None;
    }
    if let Some(first) = read.first() {
        return Some(first.start);
    }
    if table.files.is_empty() {
        return None;
    }
    // The table has rows but has read no range: they were imported, or are from before the query
    // read a range.
    let last_batch = contents.batches.keys().next_back().copied();
    let last_run = table.state.log.iter().rfind(|entry| !entry.undone);
    let last = last_batch.or(last_run.map(|entry| entry.execution_time))?;
    Some(model.definition.schedule.floor(last))
}
