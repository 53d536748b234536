//! Runs a model on one version of its table: decides what to read, has that drafted, and commits.

use std::collections::BTreeMap;

use everwas_core::error::{ErrorKind, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::{Interval, merged, shared};
use everwas_rules::time::Time;
use everwas_source::Trust;
use everwas_sql::Query;
use everwas_table::{Cause, CommitError, ParentMark, Table};

use super::draft::{Drafted, Run};
use super::intervals::Due;
use super::{intervals, invariants, lifetime, query};
use crate::attempt::context::Upstream;
use crate::attempt::restart::retry;
use crate::engine::Engine;
use crate::past::parents::{Parents, Reach};
use crate::past::stored::{Axis, instants};
use crate::past::{edits, purges};
use crate::project::ProjectModel;
use crate::report::ModelReport;
use crate::schema::frozen;

pub(super) fn run(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    restate_from: Option<Time>,
) -> Result<ModelReport, CommitError> {
    frozen::check_for_run(&model.definition, table)?;
    let is_restate = restate_from.is_some();
    let foreign = invariants::check_foreign_changes(&engine.session, model, table, is_restate)?;
    let job = Job::new(engine, model, table, restate_from)?;
    let mut pending = Pending::default();
    if job.parents.axis == Axis::Ranges {
        pending = job.pending()?;
    }
    let mut refusal = None;
    let mut drafted = match job.draft(&pending) {
        // New rows do not wait for old ranges that cannot be read again.
        Err(error) if !pending.followed.is_empty() && error.kind() == ErrorKind::Refused => {
            refusal = Some(Warning::new(WarningCode::Stale, error.message()));
            pending.purged_until = pending.followed.pop().map(|it| it.end);
            pending.followed.clear();
            job.draft(&pending)?
        }
        drafted => drafted?,
    };

    let contents = &mut drafted.draft.state.contents;
    if restate_from.is_none() {
        contents.purged_until = contents.purged_until.max(pending.purged_until);
    }
    let is_accepted = engine.options.accept_stale && first_stale(&contents.parents).is_some();
    for mark in contents.parents.values_mut().filter(|_| is_accepted) {
        mark.stale_from = None;
    }
    let stale = job.parents.warnings(contents);
    drafted.report.stale_from = first_stale(&contents.parents);

    let properties = &model.definition.properties;
    drafted.draft.state.properties.clone_from(&properties.set);
    if is_accepted || refusal.is_some() || !table.has_properties(&properties.set) {
        drafted.keep_state();
    }
    let unset = properties.unsupported.keys().map(|name| {
        let message = format!("`{name}` is not set, as everwas cannot write a table that has it");
        Warning::new(WarningCode::PropertyNotSet, message)
    });
    let Drafted {
        draft,
        mut report,
        warnings,
        note,
        ..
    } = drafted;
    report.warn(
        foreign
            .into_iter()
            .chain(warnings)
            .chain(refusal)
            .chain(stale)
            .chain(unset),
    );
    if let Some(note) = note {
        engine.commit(model, draft, note, &mut report)?;
    }
    Ok(report)
}

/// The time from which a model must be restated to agree with its parents. `None` if a run will do, if
/// it cannot be restated, or if that may lose rows and `allow_missing` is not set.
pub(crate) fn stale_from(engine: &Engine<'_>, model: &ProjectModel) -> Result<Option<Time>> {
    if !model.definition.kind.has_table() {
        return Ok(None);
    }
    let table = engine.table(model)?;
    let job = Job::new(engine, model, &table, None)?;
    let pending = job.pending()?;
    let purged_until = pending.purged_until.max(table.state.contents.purged_until);
    let is_whole = |from: &Time| engine.options.allow_missing || purged_until <= Some(*from);
    let stale = job.stale_from(&pending);
    Ok(stale.filter(|from| job.parents.is_restatable() && is_whole(from)))
}

/// The time from which a run would say that a model is stale.
pub(crate) fn staleness(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
) -> Result<Option<Time>> {
    let job = Job::new(engine, model, table, None)?;
    Ok(job.stale_from(&job.pending()?))
}

fn first_stale(marks: &BTreeMap<String, ParentMark>) -> Option<Time> {
    marks.values().filter_map(|mark| mark.stale_from).min()
}

/// What the parents' changes mean for a table.
#[derive(Default)]
struct Pending {
    reaches: Vec<Reach>,
    /// The ranges among those that the run reads again.
    followed: Vec<Interval>,
    /// The time before which it cannot, as its sources may have lost rows.
    purged_until: Option<Time>,
}

/// Whether a run of the whole query has given each row of the table just as that now has it.
fn gave_all_rows(model: &ProjectModel, drafted: &Drafted<'_>) -> bool {
    let kind = &model.definition.kind;
    let is_plain =
        kind.history().is_none() && kind.sequence_by().is_empty() && kind.delete_when().is_none();
    let counts = drafted.report.counts;
    is_plain && counts.added + counts.unchanged == drafted.draft.live_rows()
}

struct Job<'a> {
    engine: &'a Engine<'a>,
    model: &'a ProjectModel,
    table: &'a Table,
    restate_from: Option<Time>,
    parents: Parents<'a>,
}

impl<'a> Job<'a> {
    fn new(
        engine: &'a Engine<'a>,
        model: &'a ProjectModel,
        table: &'a Table,
        restate_from: Option<Time>,
    ) -> Result<Self> {
        let parents = Parents::load(engine, model, table)?;
        Ok(Self {
            engine,
            model,
            table,
            restate_from,
            parents,
        })
    }

    fn stale_from(&self, pending: &Pending) -> Option<Time> {
        first_stale(
            &self
                .parents
                .marks(&pending.reaches, &pending.followed, None),
        )
    }

    /// Works that out with a query that is planned just for this. A run's own can be planned only once
    /// its ranges are known.
    fn pending(&self) -> Result<Pending> {
        let parents = &self.parents;
        if !parents.may_reach() {
            return Ok(Pending::default());
        }
        let last = parents
            .stored
            .last()
            .filter(|_| parents.axis == Axis::Ranges);
        let query = query::plan(self.engine, self.model, self.table, last.copied())?;
        let reaches = parents.reaches(&query);
        let purged_until = purges::purged_until(&self.table.state.contents, &query);
        let unit = self.model.definition.schedule.unit();
        let whole = Interval::since(purged_until.map_or(Time::MIN, |until| unit.ceil(until)));
        let reached = reaches.iter().filter(|_| parents.follows());
        Ok(Pending {
            followed: shared(&merged(reached.flat_map(|it| it.times.clone())), &[whole]),
            purged_until,
            reaches,
        })
    }

    /// Drafts the table's next version. Only a model that reads ranges has anything `pending` yet.
    ///
    /// It first trusts the sources to be as they were. If they may be at fault for an error, it
    /// starts again without that.
    fn draft(&self, pending: &Pending) -> Result<Drafted<'a>> {
        let trust = Trust::default();
        let may_be_surprise =
            |kind| matches!(kind, ErrorKind::Input | ErrorKind::Project) && trust.is_used();
        match self.draft_with(pending, Some(&trust)) {
            Err(error) if may_be_surprise(error.kind()) => {
                tracing::info!(reason = "a file may be unlike the earlier ones", "restart");
                self.draft_with(pending, None)
            }
            drafted => drafted,
        }
    }

    fn draft_with(&self, pending: &Pending, trust: Option<&Trust>) -> Result<Drafted<'a>> {
        let Self {
            engine,
            model,
            table,
            restate_from,
            ref parents,
        } = *self;
        let mut warnings = Vec::new();
        let due = (parents.axis == Axis::Ranges)
            .then(|| {
                intervals::due(
                    engine,
                    model,
                    table,
                    restate_from,
                    &pending.followed,
                    &mut warnings,
                )
            })
            .transpose()?;
        let end = match due {
            Some(_) => None,
            None => lifetime::reached_end(model, engine.now)?,
        };
        let is_idle = match &due {
            Some(due) => due.queries.is_empty() && table.state.contents.frozen.is_some(),
            None => end.is_some() && end <= table.state.contents.ended && restate_from.is_none(),
        };
        let postpones = due.as_ref().is_some_and(|due| due.postpones);
        if is_idle {
            let mut drafted = Drafted::new(model, table);
            drafted.warnings = warnings;
            if due.is_some() && !postpones {
                drafted.draft.state.contents.parents = parents.marks(&pending.reaches, &[], None);
            }
            return Ok(drafted);
        }

        // With nothing due yet, the table is still made, so that other models can read it.
        let nothing = Interval::from((engine.now, engine.now));
        let first_interval = due
            .as_ref()
            .map(|due| due.queries.first().copied().unwrap_or(nothing));
        let query = query::plan_with(
            engine,
            model,
            table,
            first_interval,
            trust.filter(|_| due.is_none()),
        )?;
        let inputs = model
            .definition
            .kind
            .is_timeline()
            .then(|| query.timeline_inputs());
        let since = inputs
            .as_ref()
            .map(|it| parents.timeline_change(&query, it));
        // A restatement is judged by the usual guard, as the user has asked for it.
        let is_followed = |_: &Interval| !postpones && restate_from.is_none();
        let upstream = Upstream {
            models: parents.names().collect(),
            ranges: pending
                .followed
                .iter()
                .copied()
                .filter(is_followed)
                .collect(),
            since: (since.transpose()?.into_iter().chain(restate_from)).fold(Time::MAX, Time::min),
        };
        let run = Run {
            engine,
            model,
            table,
            query: &query,
            due: due.as_ref(),
            restate_from,
            upstream: &upstream,
            inherited: self.inherited(pending),
        };
        let mut drafted = retry(|strategy| run.attempt(strategy))?;
        query.sources().iter().try_for_each(|it| it.confirm())?;
        // Only now has the query read its files, which may have added to its warnings.
        warnings.extend(query.warnings());
        drafted.warnings.splice(0..0, warnings);
        self.record(&query, due.as_ref(), pending, &mut drafted);

        let (contents, before) = (&mut drafted.draft.state.contents, &table.state.contents);
        contents.ended = contents.ended.max(end);
        contents.timeline_basis = inputs.and_then(|inputs| inputs.basis);
        // The history of a query need not work the same times out again.
        let has_worked = contents.timeline_basis.is_some() && upstream.since != Time::MAX;
        let is_new_work =
            contents.timeline_basis != before.timeline_basis || contents.parents != before.parents;
        if contents.ended != before.ended || (has_worked && is_new_work) {
            drafted.keep_state();
        }
        Ok(drafted)
    }

    /// Why the parents have changed what this run does again, and from which of their batches or runs on.
    fn inherited(&self, pending: &Pending) -> (Cause, Time) {
        match self.parents.axis {
            Axis::Whole => self.parents.inherited(),
            Axis::Runs if self.model.definition.kind.history().is_none() => {
                self.parents.inherited()
            }
            Axis::Ranges if !pending.followed.is_empty() => {
                let causes = pending.reaches.iter().map(|it| it.cause);
                (causes.fold(Cause::News, Cause::max), Time::MAX)
            }
            Axis::Ranges | Axis::Runs | Axis::Batches | Axis::Events => (Cause::News, Time::MAX),
        }
    }

    /// Notes in the draft which query, files and versions of the parents its times are from.
    fn record(
        &self,
        query: &Query,
        due: Option<&Due>,
        pending: &Pending,
        drafted: &mut Drafted<'_>,
    ) {
        let parents = &self.parents;
        let done = match (due, parents.axis) {
            (Some(due), _) => merged(due.queries.iter().copied()),
            (None, Axis::Batches) => instants(drafted.batches.iter().copied()),
            (None, Axis::Runs) if gave_all_rows(self.model, drafted) => vec![Interval::ALL],
            (None, _) => self.restate_from.map(Interval::since).into_iter().collect(),
        };
        let fingerprint = query.fingerprint();
        edits::record(&mut drafted.draft, &fingerprint, &parents.stored, &done);
        // A run that changes no row may still show that none is outdated or stale.
        let is_settled = parents.axis == Axis::Whole || done == [Interval::ALL];
        if is_settled && (edits::is_edited(self.table, &fingerprint) || parents.may_reach()) {
            drafted.keep_state();
        }
        let contents = &mut drafted.draft.state.contents;
        if parents.follows() && parents.names().next().is_some() {
            let restated = self
                .restate_from
                .map(|it| self.model.definition.schedule.floor(it));
            purges::record(contents, query, self.engine.now, restated);
        }
        match due {
            Some(due) if due.postpones => {}
            Some(_) => contents.parents = parents.marks(&pending.reaches, &done, None),
            None => {
                let drifted = (parents.axis == Axis::Batches)
                    .then(|| instants(drafted.drifted.iter().copied()));
                contents.parents =
                    parents.marks(&parents.reaches(query), &done, drifted.as_deref());
            }
        }
    }
}
