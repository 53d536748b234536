//! One model's run, from its query to its commit.

use std::collections::BTreeMap;

use everwas_rules::batches::Tally;
use everwas_rules::model::{Feed, Kind};
use everwas_rules::time::Time;
use parking_lot::Mutex;

use super::agenda::Agenda;
use super::columns::{self, Columns};
use super::feed::Supply;
use super::job::{Budget, Job, Tactics};
use super::rewrite::Rewriter;
use super::shape::Shape;
use super::{Engine, Entry, history, layout, overwrite, survey, upkeep};
use crate::error::Result;
use crate::project::ProjectModel;
use crate::report::{BatchReport, Counts, ModelReport, Operation, Progress, Status, TimeRange};
use crate::source::SourceFile;
use crate::sql::{Query, Seen};
use crate::table::{BatchRecord, Draft, Restore, Table};

/// What a kind did with its batches.
#[derive(Default)]
pub(super) struct Outcome {
    pub batches: BTreeMap<Time, Applied>,
    /// What was done besides the batches' own counts.
    pub counts: Counts,
}

#[derive(Default)]
pub(super) struct Applied {
    pub tally: Tally,
    pub counts: Counts,
    pub start: Option<Time>,
    pub supplied: Option<TimeRange>,
}

impl Outcome {
    pub(super) fn new(tallies: Vec<(Time, Tally)>, counts: impl IntoIterator<Item = Counts>) -> Self {
        let applied = |((time, tally), counts)| (time, Applied { tally, counts, ..Applied::default() });
        Self { batches: tallies.into_iter().zip(counts).map(applied).collect(), counts: Counts::default() }
    }

    pub(super) fn total(&self) -> Counts {
        let mut total = self.counts;
        self.batches.values().for_each(|batch| total += batch.counts);
        total
    }
}

impl Engine<'_> {
    /// Applies what is waiting or, with `restate_from`, everything from that time on.
    pub(crate) fn run(&self, model: &ProjectModel, restate_from: Option<Time>) -> Result<ModelReport> {
        if matches!(model.definition.kind, Kind::View) {
            let warnings = self.session.plan_model(model, None)?.warnings();
            return Ok(ModelReport { warnings, ..ModelReport::new(model, Status::Unchanged) });
        }
        self.on_newest(model, |table| {
            layout::check(&model.definition, table)?;
            let foreign = self.check_foreign_changes(model, table, restate_from.is_some())?;
            let query = self.plan(model, table)?;
            let mut report = Tactics::persist(|tactics| self.attempt(model, table, &query, restate_from, tactics))?;
            report.warnings.splice(0..0, foreign.into_iter().chain(query.warnings()));
            Ok(report)
        })
    }

    fn plan(&self, model: &ProjectModel, table: &Table) -> Result<Query> {
        let source = &table.state.contents.source;
        let is_known = |file: &SourceFile| source.knows(file);
        let is_events =
            matches!(model.definition.kind.history().map(|history| &history.feed), Some(Feed::Events { .. }));
        let remembers = (is_events || model.definition.ingest_column.is_some()) && !source.columns.is_null();
        let mut query = self
            .session
            .plan_model(model, remembers.then_some(&Seen { columns: &source.columns, is_known: &is_known }))?;
        if !columns::starts_afresh(model, table) {
            let is_text = |name: &str| {
                columns::position(&table.schema, name)
                    .is_some_and(|index| table.schema.field(index).data_type().is_string())
            };
            let schema = query.schema();
            query.keep_as_text(
                &(0..schema.fields().len()).filter(|index| is_text(schema.field(*index).name())).collect::<Vec<_>>(),
            )?;
        }
        Ok(query)
    }

    fn attempt(
        &self,
        model: &ProjectModel,
        table: &Table,
        query: &Query,
        restate_from: Option<Time>,
        tactics: &Tactics,
    ) -> Result<ModelReport> {
        let columns = Columns::fit(model, table, &query.schema(), &tactics.widenings)?;
        let shape = Shape::new(&self.session, model, &columns.table, &columns.gone)?;
        let warnings = if columns::starts_afresh(model, table) {
            Vec::new()
        } else {
            columns.warnings(&table.state.contents.gone_columns)
        };
        let budget = Budget::new(self.memory);
        let job = Job {
            engine: self,
            model: &model.definition,
            query,
            columns: &columns,
            shape: &shape,
            tactics,
            budget,
            warnings: Mutex::new(warnings),
        };
        let rewriter = Rewriter { shape: &shape, memory: budget.sink };

        let mut draft = Draft::new(table);
        draft.schema = columns.table.clone();
        draft.state.contents.layout = Some(layout::of(job.model));
        draft.state.contents.gone_columns.clone_from(&columns.gone);
        if !columns::starts_afresh(model, table) && !tactics.widenings.is_empty() {
            rewriter.widen(&mut draft, &tactics.widenings)?;
        }
        let agenda = Agenda::draw_up(&job, &mut draft.state.contents, restate_from)?;
        let mut report = ModelReport::new(model, Status::Unchanged);
        let expected_rows =
            Some(agenda.apply.iter().map(|time| agenda.holdings.rows(*time)).sum()).filter(|rows| *rows > 0);
        (self.progress)(Progress::Started { model: &report.model, expected_rows });

        let supply = Supply { job: &job, holdings: &agenda.holdings, forgotten: table.state.forgotten.as_ref() };
        let outcome = match &job.model.kind {
            Kind::History(history) => history::apply(supply, history, &agenda, &mut draft)?,
            _ => overwrite::apply(supply, &agenda, &mut draft)?,
        };
        report.counts = outcome.total();
        let is_changed = draft.changes_table() || table.state.contents.layout.is_none();
        if is_changed {
            report.status = Status::Changed;
            upkeep::tidy(&rewriter, &mut draft, self.masks_rows(model))?;
        }
        report.batches = record(&job, &agenda, outcome, is_changed, &mut draft);
        report.warnings = job.warnings.into_inner();

        let journal_grew = draft.state.contents.journal != table.state.contents.journal;
        let is_run = is_changed || journal_grew || !report.batches.is_empty() || !agenda.redo.is_empty();
        if is_run {
            draft.state.undo = Some(Restore { run: draft.run_number(), version: table.version() });
        }
        if is_run || agenda.has_news {
            let operation = is_run.then_some(if restate_from.is_some() { Operation::Restate } else { Operation::Run });
            self.commit(model, draft, Entry { operation, sources: query.source_names() }, &mut report)?;
        }
        Ok(report)
    }
}

/// Notes the applied batches in the draft, and returns those to report.
fn record(
    job: &Job<'_>,
    agenda: &Agenda,
    outcome: Outcome,
    is_changed: bool,
    draft: &mut Draft<'_>,
) -> Vec<BatchReport> {
    let records = &mut draft.state.contents.batches;
    records.retain(|time, _| !agenda.redo.contains(time));
    let has_ingest = job.model.ingest_column.is_some();
    let files = survey::files(job);
    let mut reports = Vec::new();
    for (time, Applied { tally, mut counts, start, supplied }) in outcome.batches {
        if has_ingest {
            reports.push(BatchReport { time, rows: tally.rows, counts, supplied });
        } else if is_changed && matches!(job.model.kind, Kind::Full) {
            records.clear();
        } else if is_changed
            && job.model.kind.history().is_some_and(|history| matches!(history.feed, Feed::Snapshots(_)))
        {
            counts += records.get(&time).map(|earlier| earlier.counts).unwrap_or_default();
        } else {
            continue;
        }
        let names = agenda.holdings.files(time).map(|file| files[file].name.clone()).filter(|name| !name.is_empty());
        records.insert(time, BatchRecord { applied: tally, noticed: None, start, counts, files: names.collect() });
    }
    reports
}
