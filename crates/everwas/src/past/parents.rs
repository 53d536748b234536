//! What the models that a query reads have changed since its table last took that in.
//!
//! A table keeps a [`ParentMark`] for each, and their later revisions are pending. A run works out which
//! of its own times those reach. It does them again if it can, and is stale from the first that it has
//! left.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::Result;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::{Interval, merged, shared, without};
use everwas_rules::model::{Model, Stores};
use everwas_rules::names;
use everwas_rules::time::{DAY, Time};
use everwas_sql::{Query, TimeShape, TimelineInputs};
use everwas_table::{Cause, Contents, ParentMark, Revision, Table};

use super::stored::{Axis, intervals};
use crate::discovery::restatement::check_restatable;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::lookup::position;
use crate::words::shell_word;

/// The stored models that a model reads.
pub(crate) struct Parents<'a> {
    model: &'a Model,
    table: &'a Table,
    pub axis: Axis,
    /// The times that the table has.
    pub stored: Vec<Interval>,
    all: Vec<Parent<'a>>,
}

struct Parent<'a> {
    name: String,
    model: &'a Model,
    /// The mark of its newest version, with the stale time that the table has for it.
    mark: ParentMark,
    pending: Vec<Revision>,
    /// Whether it has changed in ways that no revision tells of.
    is_untold: bool,
}

/// The times of a table that one parent's changes reach.
pub(crate) struct Reach {
    parent: usize,
    pub times: Vec<Interval>,
    pub cause: Cause,
    /// Whether the table's batches or events are that parent's rows.
    is_driver: bool,
}

impl<'a> Parents<'a> {
    /// Loads them. Call it before the query is planned, so that no change can come between unseen.
    pub(crate) fn load(
        engine: &Engine<'a>,
        model: &'a ProjectModel,
        table: &'a Table,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for parent in engine.project.stored_parents(model) {
            all.push(Parent::new(
                &parent.definition,
                &engine.table(parent)?,
                table,
            )?);
        }
        let axis = Axis::of(&model.definition, engine.project.reads_intervals(model)?);
        Ok(Self {
            model: &model.definition,
            table,
            axis,
            stored: axis.stored(&model.definition, table),
            all,
        })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(|parent| parent.name.clone())
    }

    /// Whether the model reads the times that its parents have changed again.
    pub(crate) fn follows(&self) -> bool {
        self.axis == Axis::Ranges && check_restatable(self.model, true).is_ok()
    }

    /// The pending revisions of `parent` that may reach the table's times.
    fn relevant(&self, parent: &'a Parent<'_>) -> impl Iterator<Item = &'a Revision> {
        let end = self.stored.last().map(|it| it.end);
        let is_history = parent.model.kind.history().is_some();
        let replaces_days = parent.model.kind.traits().stores == Stores::RowsByDay;
        parent.pending.iter().filter(move |revision| {
            // A day's margin is for a time that the query moves to another zone.
            let is_early = |time: &Time| end.is_some_and(|end| time.plus_micros(-DAY) < end);
            let changes_early = is_history && revision.from.iter().any(is_early);
            let overwrites_early = revision.overwritten.values().any(is_early);
            let has_early_rows = revision
                .times
                .values()
                .flatten()
                .any(|(start, _)| is_early(start));
            match (revision.cause, self.axis) {
                // A run that took its parent as it then was has done what it is meant to.
                (_, Axis::Whole) | (Cause::News | Cause::Late, Axis::Runs) => false,
                (Cause::Late | Cause::Repair, _) if is_history => changes_early || overwrites_early,
                (Cause::Late | Cause::Repair, _) => end.is_some(),
                // What came in its turn for the parent may still be late for this table.
                (Cause::News, Axis::Ranges) if self.model.kind.period_column().is_some() => {
                    changes_early || overwrites_early || has_early_rows
                }
                (Cause::News, Axis::Ranges) => changes_early || (replaces_days && has_early_rows),
                (Cause::News, Axis::Batches | Axis::Events) => changes_early,
            }
        })
    }

    /// Whether [`Self::reaches`] can find anything.
    pub(crate) fn may_reach(&self) -> bool {
        self.all
            .iter()
            .any(|parent| self.relevant(parent).next().is_some())
    }

    /// The table's times that the pending revisions reach through `query`.
    pub(crate) fn reaches(&self, query: &Query) -> Vec<Reach> {
        let mut reaches = Vec::new();
        if !self.may_reach() {
            return reaches;
        }
        let schema = query.schema();
        let column = self
            .model
            .driving_column()
            .or(self.model.kind.period_column());
        let column = column.and_then(|it| position(&schema, &it.text));
        let shape = column.map(|at| query.time_shape(at)).unwrap_or_default();
        let all_origins = query.origins(column);
        let all_read = query.influences(0..schema.fields().len());
        for (number, parent) in self.all.iter().enumerate() {
            let origins = parent.among(&all_origins);
            let is_driver = !origins.is_empty() && self.axis != Axis::Ranges;
            // A computed time may be later than its origin, and a running total carries a change on.
            let carries_on =
                (shape.is_computed && !origins.is_empty()) || query.relates_rows_of(&parent.name);
            for revision in self.relevant(parent) {
                // A late row of the driver is one more to apply, and one that left it was purged.
                if is_driver && revision.cause != Cause::Repair {
                    continue;
                }
                let mut times = if parent.model.kind.history().is_none() {
                    merged(self.changed_times(parent, revision, &origins))
                } else if revision.cause == Cause::News && !self.follows() {
                    revision.from.map(Interval::since).into_iter().collect()
                } else {
                    let first = first_change(revision, &parent.among(&all_read));
                    first.map(Interval::since).into_iter().collect()
                };
                if let Some(first) = times.first().filter(|_| carries_on) {
                    times = vec![Interval::since(first.start)];
                }
                reaches.push(Reach {
                    parent: number,
                    times: self.own_times(&times, &shape),
                    cause: revision.cause,
                    is_driver,
                });
            }
        }
        reaches.retain(|reach| !reach.times.is_empty());
        reaches
    }

    /// The times that a revision of a parent that is no history changes. The table's own come from the
    /// columns `origins` of it.
    fn changed_times(
        &self,
        parent: &Parent<'_>,
        revision: &Revision,
        origins: &[String],
    ) -> Vec<Interval> {
        let own: Option<Vec<_>> = origins.iter().map(|it| times_of(revision, it)).collect();
        if let Some(own) = own.filter(|it| !it.is_empty()) {
            return own.concat();
        }
        let periods = parent
            .model
            .kind
            .period_column()
            .and_then(|it| times_of(revision, &it.text));
        match (periods, revision.from.unwrap_or(Time::MIN)) {
            (Some(periods), _) if self.axis == Axis::Ranges => periods,
            (Some(periods), _) if self.axis != Axis::Runs => periods
                .first()
                .map(|it| Interval::since(it.start))
                .into_iter()
                .collect(),
            _ if revision.cause == Cause::News => Vec::new(),
            (_, from) => self.written_since(from),
        }
    }

    /// The times whose rows were worked out at `from` or later.
    fn written_since(&self, from: Time) -> Vec<Interval> {
        let state = &self.table.state;
        let mut times = vec![Interval::since(from)];
        let first = state.log.iter().find(|entry| entry.execution_time >= from);
        let later = state
            .revisions
            .iter()
            .filter(|it| first.is_some_and(|first| it.run >= first.run));
        if self.axis == Axis::Ranges {
            let column = self.model.kind.period_column().map_or("", |it| &it.text);
            for revision in later {
                match times_of(revision, column) {
                    Some(read) => times.extend(read),
                    None => times.extend(revision.from.map(Interval::since)),
                }
            }
        }
        times
    }

    /// Those of the table's times that come from these `times` of a parent, which are [merged].
    fn own_times(&self, times: &[Interval], shape: &TimeShape) -> Vec<Interval> {
        let (Axis::Ranges, Some(first), Some(last)) =
            (self.axis, self.stored.first(), self.stored.last())
        else {
            return shared(times, &self.stored);
        };
        // Another time zone moves a time by less than a day.
        let margin = if shape.is_computed { DAY } else { 0 };
        let reach = (first.start.plus_micros(-DAY), last.end.plus_micros(DAY));
        let unit = self.model.schedule.unit();
        let widened = shared(times, &[reach.into()]).into_iter().map(|near| {
            let moved = Interval::from((near.start.plus_micros(-margin), near.end));
            let whole = (shape.truncations.iter()).fold(moved, |it, unit| it.in_whole(unit));
            (unit.floor(whole.start), unit.ceil(whole.end)).into()
        });
        shared(&merged(widened), &self.stored)
    }

    /// For a model whose runs give all its rows anew, why they may differ, and from which batch or run on.
    pub(crate) fn inherited(&self) -> (Cause, Time) {
        let pending = self.all.iter().flat_map(|parent| &parent.pending);
        let repairs = pending.filter(|it| it.cause != Cause::News);
        repairs.fold((Cause::News, Time::MAX), |(cause, from), it| {
            (cause.max(it.cause), from.min(it.from.unwrap_or(Time::MAX)))
        })
    }

    /// The earliest time at which the history of a query may differ from its table.
    pub(crate) fn timeline_change(&self, query: &Query, inputs: &TimelineInputs) -> Result<Time> {
        let basis = &self.table.state.contents.timeline_basis;
        if inputs.basis.is_none() || inputs.basis != *basis || self.table.has_foreign_changes()? {
            return Ok(Time::MIN);
        }
        let read = query.influences(0..query.schema().fields().len());
        let mut since = Time::MAX;
        for parent in self
            .all
            .iter()
            .filter(|it| inputs.histories.contains(&it.name))
        {
            if parent.is_untold {
                return Ok(Time::MIN);
            }
            let own = parent.among(&read);
            let changes = parent
                .pending
                .iter()
                .filter_map(|it| first_change(it, &own));
            since = changes.fold(since, Time::min);
        }
        Ok(since)
    }

    /// The marks after a run that has `done` some times again, or for the first time. Of a driver's
    /// repairs, only those count that have left `drifted` batches, if those are known.
    pub(crate) fn marks(
        &self,
        reaches: &[Reach],
        done: &[Interval],
        drifted: Option<&[Interval]>,
    ) -> BTreeMap<String, ParentMark> {
        let mark = |(number, parent): (usize, &Parent<'_>)| {
            let own = reaches.iter().filter(|reach| reach.parent == number);
            let reached = own.flat_map(|reach| match drifted {
                Some(drifted) if reach.is_driver => shared(&reach.times, drifted),
                Some(_) | None => reach.times.clone(),
            });
            let reached = merged(reached.chain(parent.mark.stale_from.map(Interval::since)));
            let left = without(&shared(&reached, &self.stored), done);
            let mark = ParentMark {
                stale_from: left.first().map(|it| it.start),
                ..parent.mark.clone()
            };
            (parent.name.clone(), mark)
        };
        self.all.iter().enumerate().map(mark).collect()
    }

    /// A warning for each mark of `contents` that is stale.
    pub(crate) fn warnings(&self, contents: &Contents) -> Vec<Warning> {
        let name = shell_word(&self.model.name);
        let warning = |(parent, mark): (&String, &ParentMark)| {
            let from = mark.stale_from?;
            let mend = if self.is_restatable() && contents.purged_until > Some(from) {
                format!(
                    "its source may have lost rows of that time, so put those back before `everwas restate {name} --from '{from}'`"
                )
            } else if self.is_restatable() {
                format!("do it again with `everwas restate {name} --from '{from}'`")
            } else if self.model.disable_restatement {
                "take `disable_restatement` out of the model".to_owned()
            } else {
                format!("take its runs since then back with `everwas undo {name}`")
            };
            let message = format!(
                "stale from {from} on, as the past of `{parent}` has changed; {mend}, or keep it as it \
                 is with `everwas run {name} --accept-stale`"
            );
            Some(Warning::new(WarningCode::Stale, message))
        };
        contents.parents.iter().filter_map(warning).collect()
    }

    pub(crate) fn is_restatable(&self) -> bool {
        check_restatable(self.model, self.axis == Axis::Ranges).is_ok()
    }
}

impl<'a> Parent<'a> {
    /// Its own columns among these columns of sources.
    fn among(&self, columns: &BTreeSet<(String, String)>) -> Vec<String> {
        let own = columns.iter().filter(|(source, _)| *source == self.name);
        own.map(|(_, column)| column.clone()).collect()
    }

    fn new(model: &'a Model, parent: &Table, child: &Table) -> Result<Self> {
        let name = model.name.to_string();
        let state = &parent.state;
        let contents = &child.state.contents;
        let earlier = contents.parents.get(&name);
        let mark = ParentMark {
            table: parent.id().to_owned(),
            run: state.last_run(),
            rows_of: state.undo.map_or(state.last_run(), |it| it.run),
            stale_from: earlier.and_then(|it| it.stale_from),
        };
        // The last entry of its log that the child has taken in. If run 6 and its `undo` have come since
        // run 5, the rows are those of run 5 again, and nothing is pending.
        let taken_in = match earlier {
            Some(earlier) if earlier.table != mark.table || earlier.run > mark.run => None,
            Some(earlier) if earlier.rows_of != mark.rows_of => Some(earlier.run),
            // An earlier release kept no marks, so the times of the runs must tell.
            None if contents.frozen.is_some() && contents.queries.is_empty() => {
                let last = child.state.log.last().map(|it| it.execution_time);
                let before = state
                    .log
                    .iter()
                    .take_while(|it| Some(it.execution_time) <= last);
                Some(before.last().map_or(0, |it| it.run))
            }
            Some(_) | None => Some(mark.run),
        };
        let pending = match taken_in {
            Some(run) => {
                state.revisions[state.revisions.partition_point(|it| it.run <= run)..].to_vec()
            }
            // The table was made anew.
            None => vec![Revision {
                cause: Cause::Repair,
                from: Some(Time::MIN),
                ..Revision::default()
            }],
        };
        let is_untold = taken_in.is_none_or(|run| mark.run - run != pending.len() as u64)
            || pending.iter().any(|it| it.is_partial)
            || (model.kind.history().is_some() && parent.has_foreign_changes()?);
        Ok(Self {
            name,
            model,
            mark,
            pending,
            is_untold,
        })
    }
}

/// The earliest time at which a revision has a history say something else in the columns that are `read`.
fn first_change(revision: &Revision, read: &[String]) -> Option<Time> {
    let is_read = |column: &String| read.iter().any(|it| names::same(it, column));
    let overwritten = revision
        .overwritten
        .iter()
        .filter(|(column, _)| is_read(column));
    overwritten
        .map(|(_, from)| *from)
        .chain(revision.from)
        .min()
}

/// The times that a revision has recorded for a column, if any.
fn times_of(revision: &Revision, column: &str) -> Option<Vec<Interval>> {
    let mut all = revision.times.iter();
    let (_, times) = all.find(|(name, _)| names::same(name, column))?;
    Some(intervals(times))
}
