//! One model's run, from its query to its commit.

pub(crate) mod audits;
pub(crate) mod auto_compaction;
pub(crate) mod intervals;

use std::collections::BTreeMap;

use everwas_core::error::{Error, Result};
use everwas_rules::batches::BatchStats;
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::{Delivery, Kind};
use everwas_rules::time::{DAY, Time};
use everwas_source::SourceFile;
use everwas_sql::{Query, Seen, Session};
use everwas_table::{BatchRecord, Draft, Restore, Table};
use parking_lot::Mutex;

use self::intervals::Due;
use crate::attempt::context::{Budget, RunContext, Strategy};
use crate::backend::local::batches::BatchSource;
use crate::backend::local::rewrite::Rewriter;
use crate::discovery::plan::BatchPlan;
use crate::engine::{Engine, LogNote};
use crate::kinds::snapshots;
use crate::project::ProjectModel;
use crate::report::{BatchReport, Counts, ModelReport, Operation, Progress, Status, TimeRange};
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::{columns, frozen};
use crate::{discovery, kinds};

/// What a kind did with its batches.
#[derive(Default)]
pub(crate) struct Outcome {
    pub batches: BTreeMap<Time, Applied>,
    /// What was done besides the batches' own counts.
    pub counts: Counts,
}

#[derive(Default)]
pub(crate) struct Applied {
    pub stats: BatchStats,
    pub counts: Counts,
    pub start: Option<Time>,
    pub supplied: Option<TimeRange>,
}

impl Outcome {
    pub(crate) fn new(
        batch_stats: Vec<(Time, BatchStats)>,
        counts: impl IntoIterator<Item = Counts>,
    ) -> Self {
        let applied = |((time, stats), counts)| {
            (
                time,
                Applied {
                    stats,
                    counts,
                    ..Applied::default()
                },
            )
        };
        Self {
            batches: batch_stats.into_iter().zip(counts).map(applied).collect(),
            counts: Counts::default(),
        }
    }

    pub(crate) fn total(&self) -> Counts {
        let mut total = self.counts;
        self.batches
            .values()
            .for_each(|batch| total += batch.counts);
        total
    }
}

/// What a run reads.
struct RunInput<'a> {
    /// The query or, for a model that reads ranges of time, that of the first range.
    query: &'a Query,
    due: Option<&'a Due>,
    restate_from: Option<Time>,
}

impl Engine<'_> {
    /// Applies what is waiting or, with `restate_from`, everything from that time on.
    pub(crate) fn run(
        &self,
        model: &ProjectModel,
        restate_from: Option<Time>,
    ) -> Result<ModelReport> {
        let reads_intervals = self.project.reads_intervals(model)?;
        for call in &model.definition.audits {
            self.project.find_audit(model, call)?;
        }
        if matches!(model.definition.kind, Kind::View) {
            // An embedded model may need a range, and any will do to show that it can be planned.
            let any = Interval {
                start: self.now.start_of_day().plus_micros(-DAY),
                end: self.now.start_of_day(),
            };
            let session = self.session_for(model.definition.is_embedded().then_some(any));
            let mut warnings = session.plan_model(model, None)?.warnings();
            warnings.extend(self.audit(model, &session, None)?);
            return Ok(ModelReport {
                warnings,
                ..ModelReport::new(model, Status::Unchanged)
            });
        }
        let run = |table: &Table| {
            frozen::check(&model.definition, table)?;
            let mut warnings = self
                .check_foreign_changes(model, table, restate_from.is_some())?
                .into_iter()
                .collect::<Vec<_>>();
            let due = reads_intervals
                .then(|| self.due(model, table, restate_from))
                .transpose()?;
            warnings.extend(due.iter().flat_map(|due| due.warnings.clone()));
            if due.as_ref().is_some_and(|due| due.queries.is_empty())
                && table.state.contents.frozen.is_some()
            {
                return Ok(ModelReport {
                    warnings,
                    ..ModelReport::new(model, Status::Unchanged)
                });
            }
            // With nothing due yet, the table is still made, so that other models can read it.
            let nothing = Interval {
                start: self.now,
                end: self.now,
            };
            let query = self.plan(
                model,
                table,
                due.as_ref()
                    .map(|due| due.queries.first().copied().unwrap_or(nothing)),
            )?;
            let input = RunInput {
                query: &query,
                due: due.as_ref(),
                restate_from,
            };
            let mut report =
                Strategy::retry(|strategy| self.attempt(model, table, &input, strategy))?;
            report
                .warnings
                .splice(0..0, warnings.into_iter().chain(query.warnings()));
            Ok(report)
        };
        self.with_catalog_entry(model, || self.on_newest(model, run))
    }

    pub(crate) fn session_for(&self, interval: Option<Interval>) -> Session {
        let mut session = self.session.clone();
        session.times.interval = interval;
        session
    }

    pub(crate) fn plan(
        &self,
        model: &ProjectModel,
        table: &Table,
        interval: Option<Interval>,
    ) -> Result<Query> {
        let source = &table.state.contents.source;
        let is_known = |file: &SourceFile| discovery::is_known(source, file);
        let is_events = matches!(
            model
                .definition
                .kind
                .history()
                .map(|history| &history.delivery),
            Some(Delivery::Events { .. })
        );
        let remembers =
            (is_events || model.definition.ingest_column.is_some()) && !source.columns.is_null();
        let mut query = self.session_for(interval).plan_model(
            model,
            remembers.then_some(&Seen {
                columns: &source.columns,
                is_known: &is_known,
            }),
        )?;
        if !columns::starts_afresh(model, table) {
            let is_text = |name: &str| {
                columns::position(&table.schema, name)
                    .map(|index| table.schema.field(index))
                    .is_some_and(|field| {
                        field.data_type().is_string()
                            && !table.state.contents.untyped_columns.contains(field.name())
                    })
            };
            let schema = query.schema();
            query.keep_as_text(
                &(0..schema.fields().len())
                    .filter(|index| is_text(schema.field(*index).name()))
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(query)
    }

    fn attempt(
        &self,
        model: &ProjectModel,
        table: &Table,
        input: &RunInput<'_>,
        strategy: &Strategy,
    ) -> Result<ModelReport> {
        let RunInput {
            query,
            due,
            restate_from,
        } = *input;
        let afresh = columns::starts_afresh(model, table);
        let budget = Budget::new(self.memory);
        let columns = Columns::fit(model, table, &query.schema(), &strategy.widenings)?;
        let bound = BoundModel::new(&self.session, model, &columns.table, &columns.gone)?;
        let rewriter = Rewriter::new(self, &bound);
        let mut draft = Draft::new(table);
        draft.schema = columns.table.clone();
        draft.state.contents.frozen = Some(frozen::of(&model.definition));
        draft.state.contents.gone_columns.clone_from(&columns.gone);
        draft
            .state
            .contents
            .untyped_columns
            .clone_from(&columns.untyped);
        let mut report = ModelReport::new(model, Status::Unchanged);
        if !afresh {
            report.warnings = columns.warnings(&table.state.contents.gone_columns);
            if !columns.widenings.is_empty() {
                rewriter.widen(&mut draft, &columns.widenings)?;
            }
        }

        let mut redid = false;
        let mut has_news = false;
        let intervals = due.map_or(vec![None], |due| {
            due.queries.iter().copied().map(Some).collect()
        });
        for (number, interval) in intervals.iter().copied().enumerate() {
            let later = (number > 0)
                .then(|| self.plan(model, table, interval))
                .transpose()?;
            if later
                .as_ref()
                .is_some_and(|later| later.schema() != query.schema())
            {
                return Err(Error::input(
                    "the query has other columns for one range of time than for another",
                )
                .with_hint("cast its columns, and run again when the source is at rest"));
            }
            let query = later.as_ref().unwrap_or(query);
            let warnings = Mutex::default();
            // Snapshots that are caught up on get the times at which they fell due. With one time,
            // they would drop each other.
            let floor = draft
                .state
                .contents
                .batches
                .keys()
                .next_back()
                .copied()
                .unwrap_or(Time::MIN);
            let late = interval.filter(|_| number + 1 < intervals.len());
            let time = late.map_or(self.now, |late| {
                late.end.max(floor.plus_micros(1)).min(self.now)
            });
            let model = &model.definition;
            let columns = &columns;
            let bound = &bound;
            let context = RunContext {
                engine: self,
                model,
                query,
                interval,
                time,
                columns,
                bound,
                strategy,
                budget,
                warnings,
            };
            let plan = apply(
                context,
                restate_from.filter(|_| due.is_none()),
                &mut draft,
                &mut report,
            )?;
            redid = redid || !plan.redo.is_empty();
            has_news = has_news || plan.has_news;
        }
        let read = merged(due.iter().flat_map(|due| due.queries.iter().copied()));
        let whole = read.first().zip(read.last()).map(|(first, last)| Interval {
            start: first.start,
            end: last.end,
        });
        report.intervals = read.into_iter().map(TimeRange::from).collect();
        if due.is_none() || whole.is_some() {
            report
                .warnings
                .extend(self.audit(model, &self.session_for(whole), Some(&draft))?);
        }
        if let Some(due) = due {
            due.record(&mut draft.state.contents);
        }

        let is_changed = is_changed(&draft);
        if is_changed {
            report.status = Status::Changed;
            auto_compaction::tidy(&rewriter, &mut draft, self.uses_deletion_vectors(model))?;
        }
        let journal_grew = draft.state.contents.journal != table.state.contents.journal;
        let is_run =
            is_changed || journal_grew || !report.batches.is_empty() || redid || due.is_some();
        if is_run {
            draft.state.undo = Some(Restore {
                run: draft.run_number(),
                version: table.version(),
            });
        }
        if is_run || has_news {
            let operation = is_run.then_some(if restate_from.is_some() {
                Operation::Restate
            } else {
                Operation::Run
            });
            self.commit(
                model,
                draft,
                LogNote {
                    operation,
                    sources: query.source_names(),
                },
                &mut report,
            )?;
        }
        Ok(report)
    }
}

fn is_changed(draft: &Draft<'_>) -> bool {
    draft.changes_table() || draft.base.state.contents.frozen.is_none()
}

/// Applies one query's batches to the draft, and adds what that did to the report.
fn apply(
    context: RunContext<'_>,
    restate_from: Option<Time>,
    draft: &mut Draft<'_>,
    report: &mut ModelReport,
) -> Result<BatchPlan> {
    let plan = BatchPlan::new(&context, &mut draft.state.contents, restate_from)?;
    let expected_rows = Some(
        plan.apply
            .iter()
            .map(|time| plan.batch_files.rows(*time))
            .sum(),
    )
    .filter(|rows| *rows > 0);
    (context.engine.progress)(Progress::Started {
        model: &report.model,
        expected_rows,
    });

    let outcome = apply_kind(&context, &plan, draft)?;
    report.counts += outcome.total();
    report.batches = record(&context, &plan, outcome, is_changed(draft), draft);
    for warning in context.warnings.into_inner() {
        if !report.warnings.contains(&warning) {
            report.warnings.push(warning);
        }
    }
    Ok(plan)
}

pub(crate) fn apply_kind(
    context: &RunContext<'_>,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let source = BatchSource {
        context,
        batch_files: &plan.batch_files,
        forgotten: draft.base.state.forgotten.as_ref(),
    };
    match &context.model.kind {
        Kind::History(history) => snapshots::apply(source, history, plan, draft),
        _ => kinds::apply(source, plan, draft),
    }
}

/// Notes the applied batches in the draft, and returns those to report.
fn record(
    context: &RunContext<'_>,
    plan: &BatchPlan,
    outcome: Outcome,
    is_changed: bool,
    draft: &mut Draft<'_>,
) -> Vec<BatchReport> {
    let records = &mut draft.state.contents.batches;
    records.retain(|time, _| !plan.redo.contains(time));
    let has_ingest = context.model.ingest_column.is_some();
    let files = discovery::files(context);
    let mut reports = Vec::new();
    for (
        time,
        Applied {
            stats,
            mut counts,
            start,
            supplied,
        },
    ) in outcome.batches
    {
        if has_ingest {
            reports.push(BatchReport {
                time,
                rows: stats.rows,
                counts,
                supplied,
            });
        } else if is_changed && matches!(context.model.kind, Kind::Full) {
            records.clear();
        } else if is_changed
            && context
                .model
                .kind
                .history()
                .is_some_and(|history| matches!(history.delivery, Delivery::Snapshots(_)))
        {
            counts += records
                .get(&time)
                .map(|earlier| earlier.counts)
                .unwrap_or_default();
        } else {
            continue;
        }
        let names = plan
            .batch_files
            .files(time)
            .map(|file| files[file].name.clone())
            .filter(|name| !name.is_empty());
        records.insert(
            time,
            BatchRecord {
                applied: stats,
                noticed: None,
                before_edit: None,
                start,
                counts,
                files: names.collect(),
            },
        );
    }
    reports
}
