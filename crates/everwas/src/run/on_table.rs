//! Runs a model on one version of its table: decides what to read, has that drafted, and commits.

use everwas_core::error::{ErrorKind, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::time::Time;
use everwas_table::{Cause, CommitError, Table};

use super::draft::{Drafted, Run};
use super::{intervals, invariants, lifetime, query};
use crate::attempt::context::Upstream;
use crate::attempt::restart::retry;
use crate::engine::Engine;
use crate::past::edits;
use crate::past::parents::{Parents, Reach};
use crate::past::stored::{Axis, instants};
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
    // A range's query can be planned only once the ranges are known, so these take one of their own.
    let reaches = (job.parents.axis == Axis::Ranges)
        .then(|| job.reaches())
        .transpose()?;
    let follows = job.parents.follows() && reaches.as_ref().is_some_and(|it| !it.is_empty());
    let mut refusal = None;
    let drafted = match job.draft(reaches.as_deref(), follows) {
        // New rows do not wait for old ranges that cannot be read again.
        Err(error) if follows && error.kind() == ErrorKind::Refused => {
            let message = format!(
                "the changes of the models that it reads are not followed: {}",
                error.message()
            );
            refusal = Some(Warning::new(WarningCode::Stale, message));
            job.draft(reaches.as_deref(), false)?
        }
        drafted => drafted?,
    };
    let Drafted {
        mut draft,
        mut report,
        warnings,
        mut note,
        ..
    } = drafted;

    let marks = &mut draft.state.contents.parents;
    if engine.options.accept_stale && marks.values().any(|it| it.stale_from.is_some()) {
        marks.values_mut().for_each(|mark| mark.stale_from = None);
        note.get_or_insert_default();
    } else if refusal.is_some() {
        // So that the next run does not try again.
        note.get_or_insert_default();
    }
    report.stale_from = marks.values().filter_map(|it| it.stale_from).min();
    let stale = refusal.into_iter().chain(job.parents.warnings(marks));
    report.warn(foreign.into_iter().chain(warnings).chain(stale));

    let properties = &model.definition.properties;
    report.warn(properties.unsupported.keys().map(|name| {
        let message = format!("`{name}` is not set, as everwas cannot write a table that has it");
        Warning::new(WarningCode::PropertyNotSet, message)
    }));
    draft.state.properties.clone_from(&properties.set);
    if !table.has_properties(&properties.set) {
        note.get_or_insert_default();
    }
    if let Some(note) = note {
        engine.commit(model, draft, note, &mut report)?;
    }
    Ok(report)
}

/// The time from which a model must be restated to agree with its parents, if a run will not do and
/// it can be restated.
pub(crate) fn stale_from(engine: &Engine<'_>, model: &ProjectModel) -> Result<Option<Time>> {
    if !model.definition.kind.has_table() {
        return Ok(None);
    }
    let table = engine.table(model)?;
    let job = Job::new(engine, model, &table, None)?;
    let reaches = if job.parents.follows() {
        Vec::new()
    } else {
        job.reaches()?
    };
    let marks = job.parents.marks(&reaches, &[], None);
    let stale = marks.values().filter_map(|mark| mark.stale_from);
    Ok(stale.min().filter(|_| job.parents.is_restatable()))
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

    /// What the parents' changes reach, by a query that is planned just for this.
    fn reaches(&self) -> Result<Vec<Reach>> {
        if !self.parents.may_reach() {
            return Ok(Vec::new());
        }
        let last = self
            .parents
            .stored
            .last()
            .filter(|_| self.parents.axis == Axis::Ranges);
        Ok(self.parents.reaches(&query::plan(
            self.engine,
            self.model,
            self.table,
            last.copied(),
        )?))
    }

    /// Drafts the table's next version. A model that reads ranges has its `reaches` already, and reads
    /// them again if it `follows`.
    fn draft(&self, reaches: Option<&[Reach]>, follows: bool) -> Result<Drafted<'a>> {
        let Self {
            engine,
            model,
            table,
            restate_from,
            ref parents,
        } = *self;
        let followed = reaches.into_iter().flatten().filter(|_| follows);
        let mut upstream = Upstream {
            models: parents.names().collect(),
            ranges: merged(followed.clone().flat_map(|it| it.times.clone())),
            since: Time::MIN,
        };
        let mut warnings = Vec::new();
        let due = (parents.axis == Axis::Ranges)
            .then(|| {
                intervals::due(
                    engine,
                    model,
                    table,
                    restate_from,
                    &upstream.ranges,
                    &mut warnings,
                )
            })
            .transpose()?;
        let end = if due.is_some() {
            None
        } else {
            lifetime::reached_end(model, engine.now)?
        };
        let postpones = due.as_ref().is_some_and(|due| due.postpones);
        let is_idle = match &due {
            Some(due) => due.queries.is_empty() && table.state.contents.frozen.is_some(),
            None => end.is_some() && end <= table.state.contents.ended && restate_from.is_none(),
        };
        if is_idle {
            let mut drafted = Drafted::new(model, table);
            drafted.warnings = warnings;
            if let Some(reaches) = reaches.filter(|_| !postpones) {
                drafted.draft.state.contents.parents = parents.marks(reaches, &[], None);
            }
            return Ok(drafted);
        }

        // With nothing due yet, the table is still made, so that other models can read it.
        let nothing = Interval::from((engine.now, engine.now));
        let first_interval = due
            .as_ref()
            .map(|due| due.queries.first().copied().unwrap_or(nothing));
        let query = query::plan(engine, model, table, first_interval)?;
        let inputs = model
            .definition
            .kind
            .is_timeline()
            .then(|| query.timeline_inputs());
        if let Some(inputs) = &inputs {
            upstream.since = parents
                .timeline_change(&query, inputs)?
                .min(restate_from.unwrap_or(Time::MAX));
        }
        // A restatement is judged by the usual guard, as the user has asked for it.
        if postpones || restate_from.is_some() {
            upstream.ranges.clear();
        }
        let run = Run {
            engine,
            model,
            table,
            query: &query,
            due: due.as_ref(),
            restate_from,
            upstream: &upstream,
            inherited: match parents.axis {
                Axis::Whole => parents.inherited(),
                _ => (
                    followed.map(|it| it.cause).max().unwrap_or(Cause::News),
                    Time::MAX,
                ),
            },
        };
        let mut drafted = retry(|strategy| run.attempt(strategy))?;
        // Only now has the query read its files, which may have added to its warnings.
        warnings.extend(query.warnings());
        drafted.warnings.splice(0..0, warnings);

        let done = match &due {
            Some(due) => merged(due.queries.iter().copied()),
            None if parents.axis == Axis::Batches => instants(drafted.batches.iter().copied()),
            None if parents.axis == Axis::Runs && gave_all_rows(model, &drafted) => {
                vec![Interval::ALL]
            }
            None => restate_from.map(Interval::since).into_iter().collect(),
        };
        let fingerprint = query.fingerprint();
        edits::record(&mut drafted.draft, &fingerprint, &parents.stored, &done);
        let contents = &mut drafted.draft.state.contents;
        if !postpones {
            let own = reaches.is_none().then(|| parents.reaches(&query));
            let drifted =
                (parents.axis == Axis::Batches).then(|| instants(drafted.drifted.iter().copied()));
            let reaches = reaches.or(own.as_deref()).unwrap_or_default();
            contents.parents = parents.marks(reaches, &done, drifted.as_deref());
        }
        contents.timeline_basis = inputs.and_then(|inputs| inputs.basis);
        contents.ended = contents.ended.max(end);

        // What only saves the next run from doing the same work is worth a commit too.
        let before = &table.state.contents;
        let has_worked = contents.timeline_basis.is_some() && upstream.since != Time::MAX;
        let is_new_work =
            contents.timeline_basis != before.timeline_basis || contents.parents != before.parents;
        if contents.ended != before.ended
            || (has_worked && is_new_work)
            || (parents.axis == Axis::Whole && edits::is_edited(table, &fingerprint))
        {
            drafted.note.get_or_insert_default();
        }
        Ok(drafted)
    }
}
