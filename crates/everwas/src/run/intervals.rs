//! Decides which ranges of time a run reads, for a model whose query reads one.

use std::collections::BTreeSet;

use everwas_core::error::Result;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::Ranges;
use everwas_rules::time::Time;
use everwas_table::{Contents, Table};

use crate::discovery::plan::check_restatable;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::report::TimeRange;

/// The ranges of time that a run must read.
pub(super) struct Due {
    /// The range of each query, oldest first.
    pub queries: Vec<Interval>,
    /// All the ranges that the table will have read once the queries have run.
    read: Vec<Interval>,
}

impl Due {
    /// Notes in the table's state that the ranges have been read.
    pub(super) fn record(&self, contents: &mut Contents) {
        contents.intervals = self
            .read
            .iter()
            .map(|interval| (interval.start, interval.end))
            .collect();
    }
}

/// The ranges that earlier runs have read, oldest first.
fn read_by(table: &Table) -> Vec<Interval> {
    table
        .state
        .contents
        .intervals
        .iter()
        .map(|(start, end)| Interval {
            start: *start,
            end: *end,
        })
        .collect()
}

/// The ranges that the model has yet to read or, with `restate_from`, must read again.
pub(super) fn due(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    restate_from: Option<Time>,
    warnings: &mut Vec<Warning>,
) -> Result<Due> {
    let definition = &model.definition;
    let schedule = &model.definition.schedule;
    let read = read_by(table);

    let parents_start = engine.project.parents_start(model, engine.now)?;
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
        warnings.push(Warning::new(
            WarningCode::ReadPastExecutionTime,
            format!(
                "an earlier run has read up to {}, which is after the execution time; if that was \
                 a mistake, `everwas undo` it",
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
    let queries = schedule.due(span, &kept);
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
    if let Some(last) = queries.last() {
        warn_of_parents(engine, model, last.end, &mut BTreeSet::new(), warnings)?;
    }
    Ok(Due {
        read: merged(read.into_iter().chain(queries.iter().copied())),
        queries,
    })
}

/// Warns if a model that this one reads has not yet read up to `end`. A range is read once, so the
/// rows that the parent still lacks would be missing for good.
fn warn_of_parents(
    engine: &Engine<'_>,
    model: &ProjectModel,
    end: Time,
    seen: &mut BTreeSet<String>,
    warnings: &mut Vec<Warning>,
) -> Result<()> {
    for parent in engine.project.parents(model) {
        let name = parent.definition.name.to_string();
        if !seen.insert(name.clone()) {
            continue;
        }
        if !engine.project.reads_intervals(parent).unwrap_or(false) {
            warn_of_parents(engine, parent, end, seen, warnings)?;
            continue;
        }
        let schedule = &parent.definition.schedule;
        let read = read_by(&engine.table(parent)?);
        let parents_start = engine.project.parents_start(parent, engine.now)?;
        let first = schedule.span(engine.now, parents_start, &read).start;
        let start = read.last().map_or(first, |last| last.end);
        let end = end.min(schedule.end(engine.now));
        if start < end {
            let behind = TimeRange::from(Interval { start, end });
            warnings.push(Warning::new(
                WarningCode::ParentBehind,
                format!(
                    "`{name}` has not read {behind} yet, so its rows for that time are missed \
                     here; give both one `cron`, use `lookback`, or restate this model later"
                ),
            ));
        }
    }
    Ok(())
}

/// The earliest time that can be read without putting older rows over newer ones, or adding rows
/// twice.
fn earliest_safe(model: &ProjectModel, table: &Table, read: &[Interval]) -> Option<Time> {
    let contents = &table.state.contents;
    match model.definition.kind.traits().ranges {
        Ranges::Always | Ranges::AnyOrder => return None,
        Ranges::Never | Ranges::InOrder | Ranges::OnceInOrder => {}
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
