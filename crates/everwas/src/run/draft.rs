//! The steps that turn a table and a query into a draft of the table's next version.

use everwas_core::error::{Error, ErrorKind, Result};
use everwas_core::warning::Warning;
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::RunRecord;
use everwas_rules::time::Time;
use everwas_sql::Query;
use everwas_table::{Cause, DataFile, Draft, Restore, Table};
use parking_lot::Mutex;
use tracing::info_span;

use super::intervals::Due;
use super::{audits, auto_compaction, features, old_names, query, sources, to_text};
use crate::attempt::context::{RunContext, Upstream};
use crate::attempt::restart::{AttemptError, AttemptResult, Strategy};
use crate::discovery::plan::BatchPlan;
use crate::discovery::record::record;
use crate::engine::{Engine, LogNote};
use crate::kinds;
use crate::past::revision::Revising;
use crate::project::ProjectModel;
use crate::report::{ModelReport, Operation, Progress, Status, TimeRange};
use crate::schema::bound::BoundModel;
use crate::schema::columns::{Columns, starts_afresh};
use crate::schema::lookup::names_of;
use crate::schema::{frozen, renamed};

/// What stays the same from one attempt to the next.
pub(super) struct Run<'a, 't> {
    pub engine: &'a Engine<'a>,
    pub model: &'a ProjectModel,
    pub table: &'t Table,
    /// The query or, for a model that reads ranges of time, that of the first range.
    pub query: &'a Query,
    /// The ranges to read, if the model reads ranges.
    pub due: Option<&'a Due>,
    pub restate_from: Option<Time>,
    pub upstream: &'a Upstream,
    /// Why the parents have changed what is done again, and from which of their batches or runs on.
    pub inherited: (Cause, Time),
}

/// A draft, and what is known of it so far.
pub(super) struct Drafted<'a> {
    pub draft: Draft<'a>,
    pub report: ModelReport,
    pub warnings: Vec<Warning>,
    /// What to log with the commit, or `None` if nothing is worth a commit.
    pub note: Option<LogNote>,
    /// The batches that were applied or taken back.
    pub batches: Vec<Time>,
    /// The applied batches that differ from those of the source.
    pub drifted: Vec<Time>,
}

impl<'t> Drafted<'t> {
    /// A draft that changes nothing yet.
    pub(super) fn new(model: &ProjectModel, table: &'t Table) -> Self {
        Self {
            draft: Draft::new(table),
            report: ModelReport::new(model, Status::Unchanged),
            warnings: Vec::new(),
            note: None,
            batches: Vec::new(),
            drifted: Vec::new(),
        }
    }

    /// Has the draft committed for the sake of its state, even if the log gets no entry.
    pub(super) fn keep_state(&mut self) {
        self.note.get_or_insert_default();
    }
}

impl<'t> Run<'_, 't> {
    /// Takes each step once. Every step sees what the steps before it did to the draft.
    pub(super) fn attempt(&self, strategy: &Strategy) -> AttemptResult<Drafted<'t>> {
        let Self {
            engine,
            model,
            table,
            ..
        } = *self;
        let columns = Columns::fit(model, table, &self.query.schema(), &strategy.widenings)?
            .with_text_allowed(
                self.query,
                engine.options.force || model.definition.kind.is_timeline(),
            );
        let bound = BoundModel::new(&engine.session, model, &columns.table, &columns.gone)?
            .in_commit_order(&engine.session, model, self.query)?
            .with_earlier_keys(&engine.session, model, table)?;
        let mut drafted = self.begin(&columns, &bound)?;
        let stored = drafted.draft.files.clone();
        let key_columns = names_of(&bound.keyed([]));
        let mut revising = Revising::begin(&model.definition, key_columns, &mut drafted.draft)?;
        (revising.cause, revising.from) = self.inherited;

        let intervals = match self.due {
            Some(due) => due.queries.iter().copied().map(Some).collect(),
            None => vec![None],
        };
        let mut has_redone = false;
        let mut has_news = false;
        for (number, interval) in intervals.iter().copied().enumerate() {
            let later_query = if number > 0 {
                Some(self.plan_later(interval)?)
            } else {
                None
            };
            let is_last = number + 1 == intervals.len();
            let context = RunContext {
                model: &model.definition,
                options: engine.options,
                progress: engine.progress,
                now: engine.now,
                clock: engine.clock,
                session: &engine.session,
                query: later_query.as_ref().unwrap_or(self.query),
                interval,
                time: match interval {
                    Some(interval) if !is_last => {
                        catch_up_time(interval, &drafted.draft, engine.now)
                    }
                    Some(_) | None => engine.now,
                },
                columns: &columns,
                bound: &bound,
                strategy,
                upstream: self.upstream,
                budget: engine.budget,
                warnings: Mutex::default(),
            };
            let plan = self.apply(context, &mut revising, &mut drafted)?;
            drafted.batches.extend(plan.apply.iter().chain(&plan.redo));
            drafted.drifted.extend(plan.drifted());
            has_redone |= !plan.redo.is_empty();
            has_news |= plan.has_news;
        }
        let (now, before) = (&drafted.draft.state.contents, &table.state.contents);
        has_news |= now.seen != before.seen || now.renamed_columns != before.renamed_columns;
        has_news |= frozen::has_other_sequence(&model.definition, table);
        self.audit(&mut drafted, &stored)?;

        let draft = &mut drafted.draft;
        if let Some(due) = self.due {
            due.record(&mut draft.state.contents);
        }
        let is_changed = is_changed(draft);
        if is_changed {
            drafted.report.status = Status::Changed;
        }
        let journal_grew = draft.state.contents.journal != table.state.contents.journal;
        let has_applied = !drafted.report.batches.is_empty() || has_redone || self.due.is_some();
        let is_logged = is_changed || journal_grew || has_applied;
        let operation = is_logged
            .then(|| self.finish(revising, &bound, draft))
            .transpose()?;
        drafted.note = (is_logged || has_news).then(|| LogNote {
            operation,
            sources: self.query.source_names(),
        });
        Ok(drafted)
    }

    /// Makes a draft ready for an entry in the log, and says what that is.
    fn finish(
        &self,
        mut revising: Revising,
        bound: &BoundModel,
        draft: &mut Draft<'_>,
    ) -> Result<Operation> {
        let mut operation = Operation::Run;
        if self.restate_from.is_some() {
            (operation, revising.cause) = (Operation::Restate, Cause::Repair);
        }
        let ranges = merged(self.due.iter().flat_map(|due| due.queries.iter().copied()));
        revising.finish(self.engine, &self.model.definition, &ranges, draft)?;
        auto_compaction::run(self.engine, self.model, bound, draft)?;
        draft.state.undo = Some(Restore {
            run: draft.run_number(),
            version: self.table.version(),
        });
        Ok(operation)
    }

    /// A draft that has this run's columns, with the stored rows converted to them if need be.
    fn begin(&self, columns: &Columns, bound: &BoundModel) -> Result<Drafted<'t>> {
        let mut drafted = Drafted::new(self.model, self.table);
        let Drafted {
            draft, warnings, ..
        } = &mut drafted;
        draft.schema = columns.table.clone();
        let contents = &mut draft.state.contents;
        contents.frozen = Some(frozen::of(&self.model.definition));
        contents
            .features
            .extend(features::of(&self.model.definition));
        contents.gone_columns.clone_from(&columns.gone);
        contents.untyped_columns.clone_from(&columns.untyped);
        contents.renamed_columns = renamed::all(&self.model.definition, self.table);
        renamed::state(contents, &columns.renames);

        if !starts_afresh(self.model, self.table) {
            let mut gone_before = self.table.state.contents.gone_columns.clone();
            columns.renames.apply(&mut gone_before);
            *warnings = columns.warnings(&gone_before);
            if !columns.widenings.is_empty() || !columns.renames.is_empty() {
                let _span = info_span!("widen").entered();
                self.engine
                    .backend
                    .widen(bound, columns.conversion(), draft)?;
                super::key_widening::check(self.engine, self.model, bound, draft)?;
                let run = (self.model, self.query);
                to_text::record(self.engine, run, columns, bound, draft)?;
            }
        }
        features::settle_sequence(&self.model.definition, bound, self.takes_back_from(), draft)?;
        Ok(drafted)
    }

    /// The time from which batches or events are taken back. A model that reads ranges is restated by
    /// reading those again instead.
    fn takes_back_from(&self) -> Option<Time> {
        self.restate_from.filter(|_| self.due.is_none())
    }

    /// The query for a range of time after the first.
    fn plan_later(&self, interval: Option<Interval>) -> Result<Query> {
        let later = query::plan(self.engine, self.model, self.table, interval)?;
        if later.schema() != self.query.schema() {
            return Err(Error::input(
                "the query has other columns for one range of time than for another",
            )
            .with_hint("cast its columns, and run again when the source is at rest"));
        }
        Ok(later)
    }

    /// Finds the batches of one query, and applies those that are waiting.
    fn apply(
        &self,
        context: RunContext<'_>,
        revising: &mut Revising,
        drafted: &mut Drafted<'_>,
    ) -> AttemptResult<BatchPlan> {
        let Drafted {
            draft,
            report,
            warnings,
            ..
        } = drafted;
        let backend = self.engine.backend.as_ref();
        let restate_from = self.takes_back_from();
        sources::check_lookups(&context)?;
        to_text::check_cells(&context, self.model, self.table)?;
        let mut plan = info_span!("discover")
            .in_scope(|| BatchPlan::new(backend, &context, draft, restate_from))?;
        // Which of a feed's files have new events is known only once those are applied.
        let is_feed = context.model.kind.traits().run_record == RunRecord::SourceFiles;
        if !is_feed {
            sources::check_columns(&context, &plan.fresh_files())?;
        }
        if context
            .query
            .sources()
            .iter()
            .any(|source| source.has_renames())
        {
            let deciding = sources::deciding_columns(&context);
            old_names::check(&context, &deciding, &plan.applied_files())?;
        }

        let rows: u64 = plan
            .apply
            .iter()
            .map(|time| plan.batch_files.rows(*time))
            .sum();
        (context.progress)(Progress::Started {
            model: &report.model,
            expected_rows: (rows > 0).then_some(rows),
        });
        let span = info_span!(
            "apply",
            batches = plan.apply.len(),
            taken_back = plan.redo.len(),
            expected_rows = rows
        );
        let outcome = span.in_scope(|| kinds::apply(backend, &context, &plan, draft));
        match &outcome {
            Ok(outcome) if is_feed => sources::check_columns(&context, &outcome.fresh_files)?,
            // An event with no time is better explained by the column that its file lacks.
            Err(AttemptError::Failed(error)) if is_feed && error.kind() == ErrorKind::Input => {
                sources::check_columns(&context, &(0..context.files().len()).collect())?;
            }
            _ => {}
        }
        let mut outcome = outcome?;
        let batches = draft.state.contents.batches.keys();
        let newest = batches
            .copied()
            .next_back()
            .filter(|_| context.bound.ingest.is_some());
        revising.add(&plan, &mut outcome, newest);
        // Reading the files may have settled more of their conventions.
        plan.has_news |= sources::record(&context, draft);
        report.counts += outcome.total();
        report.batches = record(backend, &context, &plan, outcome, is_changed(draft), draft)?;
        // The queries of several ranges tend to give the same warnings.
        for warning in context.warnings.into_inner() {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        Ok(plan)
    }

    /// Runs the model's audits on the draft, and reports the ranges that they cover.
    fn audit(&self, drafted: &mut Drafted<'_>, stored: &[DataFile]) -> Result<()> {
        let mut interval = None;
        if let Some(due) = self.due {
            let read = merged(due.queries.iter().copied());
            let (Some(first), Some(last)) = (read.first(), read.last()) else {
                return Ok(());
            };
            interval = Some(Interval {
                start: first.start,
                end: last.end,
            });
            drafted.report.intervals = read.into_iter().map(TimeRange::from).collect();
        }
        let session = self.engine.session_for(interval);
        let warnings = audits::run(
            self.engine.project,
            self.model,
            &session,
            Some((&drafted.draft, stored)),
        )?;
        drafted.warnings.extend(warnings);
        Ok(())
    }
}

/// The batch time of a range that is caught up on: when it fell due. If all such ranges had the
/// execution time, their snapshots would drop each other.
fn catch_up_time(interval: Interval, draft: &Draft<'_>, now: Time) -> Time {
    let last_batch = draft.state.contents.batches.keys().next_back();
    let after_last_batch = last_batch.copied().unwrap_or(Time::MIN).plus_micros(1);
    interval.end.max(after_last_batch).min(now)
}

/// Whether the draft makes the table, or changes its rows or columns.
fn is_changed(draft: &Draft<'_>) -> bool {
    draft.changes_table() || draft.base.state.contents.frozen.is_none()
}
