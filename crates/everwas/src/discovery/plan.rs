//! Decides which batches a run applies, and which it must take back first.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_rules::batches::{Backlog, Drift};
use everwas_rules::model::{RunRecord, Stores};
use everwas_rules::time::Time;
use everwas_table::{Contents, Draft};

use super::growth::{self, Way};
use super::imported::check_rewind;
use super::restatement::{check_not_lost, check_restatable};
use super::search::{Finding, Search};
use super::{drift, exports, feed, files, known, left_out, replay};
use crate::attempt::batches::{BatchFiles, FeedPlan};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::{Backend, feeds};

/// Which batches a run applies, and which it takes back first.
#[derive(Default)]
pub(crate) struct BatchPlan {
    /// The batches to apply, oldest first.
    pub apply: Vec<Time>,
    /// The applied batches whose work is taken back. In a history, these are all the batches from
    /// some time on.
    pub redo: BTreeSet<Time>,
    /// The rows to add to applied batches that are not taken back.
    pub additions: Vec<Addition>,
    pub batch_files: BatchFiles,
    pub backlog: Backlog,
    pub feed: FeedPlan,
    /// The batches that stay as they are, and get a new record of their files.
    pub recognised: BTreeSet<Time>,
    /// The batches to record as left out.
    pub left_out: BTreeSet<Time>,
    /// Whether what was seen of the source is worth a commit on its own.
    pub has_news: bool,
}

/// The rows that some files add to some applied batches.
pub(crate) struct Addition {
    pub times: Vec<Time>,
    pub batch_files: BatchFiles,
    /// If the files repeat rows that the table has, the columns by which to know those.
    pub repeats_by: Option<Schema>,
}

impl BatchPlan {
    /// Looks through the source, and records what it finds in the draft.
    pub(crate) fn new(
        backend: &dyn Backend,
        context: &RunContext<'_>,
        draft: &mut Draft<'_>,
        restate_from: Option<Time>,
    ) -> AttemptResult<Self> {
        let is_feed = context.model.kind.feed().is_some();
        let events = is_feed.then(|| feeds::event_times(context.bound, draft));
        let last_event = events.flatten().map(|times| *times.end());
        let contents = &mut draft.state.contents;
        if let Some(from) = restate_from {
            check_restatable(context.model, false)?;
            check_rewind(context, contents, from)?;
        }
        if context.model.ingest_column.is_none() {
            if !context.model.remembers_files() {
                exports::check_keys_of_run(backend, context)?;
            }
            return Ok(Self::without_ingest_column(
                context,
                contents,
                last_event,
                restate_from,
            )?);
        }
        let before = std::mem::take(&mut contents.source);
        if context.model.kind.traits().run_record == RunRecord::LastRun && before.is_blank() {
            // Any record is of a run without an ingest column, and such a run is no batch.
            contents.batches.clear();
        }
        let mut search = Search {
            backend,
            context,
            before: &before,
            forgotten: draft.base.state.forgotten.as_ref(),
            batch_files: BatchFiles::default(),
            is_unread: Vec::new(),
            restated_from: restate_from.unwrap_or(Time::MAX),
        };
        contents.source = files::list(&mut search)?;
        if let Some(until) = contents.imported_until {
            left_out::before_import(&mut search, until);
        }
        let findings = drift::find(&search, draft)?;
        let mut plan = Self::default();
        plan.take_in(&search, draft, &findings)?;
        plan.go_back(&search, &draft.state.contents, &findings, restate_from)?;
        exports::check_keys(
            backend,
            search.source(),
            plan.apply
                .iter()
                .copied()
                .filter(|time| !plan.is_intact(*time)),
        )?;

        let now = &draft.state.contents;
        let then = &draft.base.state.contents;
        let awaits_lookups = !now.left_out.is_empty() && before.lookups != now.source.lookups;
        plan.has_news = known::is_news(&before, &now.source)
            || awaits_lookups
            || now.batches != then.batches
            || !plan.recognised.is_empty();
        plan.batch_files = search.batch_files;
        // A file's digest is that of a part only if the file has one batch.
        let files = plan
            .apply
            .iter()
            .flat_map(|time| plan.batch_files.files(*time));
        let has_one_batch =
            |file: &usize| now.source.files[&context.files()[*file].name].rows.len() == 1;
        plan.batch_files.undigested = files.filter(has_one_batch).collect();
        Ok(plan)
    }

    /// Adds the new batches, and those that have new rows.
    fn take_in(
        &mut self,
        search: &Search<'_>,
        draft: &mut Draft<'_>,
        findings: &BTreeMap<Time, Finding>,
    ) -> AttemptResult<()> {
        let unapplied = left_out::unapplied(search, &mut draft.state.contents)?;
        self.backlog
            .0
            .extend(unapplied.new.iter().map(|time| (*time, None)));
        self.apply = unapplied.new;
        self.left_out.extend(unapplied.left_out);

        let mut added = BTreeMap::<_, Vec<Time>>::new();
        for (time, finding) in findings {
            let mut drift = finding.drift;
            if finding.needs_record {
                self.recognised.insert(*time);
            }
            if matches!(drift, Drift::Grown | Drift::Mixed) && *time < search.restated_from {
                match growth::decide(search, draft, *time, finding)? {
                    Way::Same => {
                        self.recognised.insert(*time);
                        drift = Drift::Same;
                    }
                    Way::Nothing => {
                        self.recognised.insert(*time);
                        drift = if drift == Drift::Grown {
                            Drift::Same
                        } else {
                            Drift::Shrunk
                        };
                    }
                    Way::Redo => {
                        self.apply.push(*time);
                        self.redo.insert(*time);
                    }
                    Way::Add => added.entry(&finding.new_files).or_default().push(*time),
                    Way::AddMissing(columns) => {
                        self.add(search, vec![*time], &finding.new_files, Some(columns));
                    }
                }
            }
            self.backlog.0.insert(*time, Some(drift));
        }
        for (files, times) in added {
            self.add(search, times, files, None);
        }
        self.apply.sort_unstable();
        Ok(())
    }

    fn add(
        &mut self,
        search: &Search<'_>,
        times: Vec<Time>,
        files: &[usize],
        repeats_by: Option<Schema>,
    ) {
        let mut batch_files = search.batch_files.narrowed(&times, files);
        batch_files.is_addition = true;
        self.additions.push(Addition {
            times,
            batch_files,
            repeats_by,
        });
    }

    /// Adds the batches that a restatement, or a history's late batch, takes back and applies
    /// again.
    fn go_back(
        &mut self,
        search: &Search<'_>,
        contents: &Contents,
        findings: &BTreeMap<Time, Finding>,
        restate_from: Option<Time>,
    ) -> AttemptResult<()> {
        let context = search.context;
        let backlog = &self.backlog;
        let late = match context.model.kind.traits().stores {
            Stores::Versions => backlog
                .first_out_of_order()
                .filter(|late| *late < search.restated_from),
            // These can put a late batch in its place without the batches after it.
            Stores::Nothing | Stores::NewestBatch | Stores::Rows | Stores::RowsByDay => None,
        };
        if let Some(from) = restate_from {
            let lost = findings
                .range(from..)
                .filter(|(_, finding)| finding.has_lost_rows);
            check_not_lost(context, lost.map(|(time, _)| *time), from)?;
            if backlog.0.range(from..).next().is_none() {
                context.warn(
                    WarningCode::NothingToRestate,
                    format!("there is no batch from {from} on, so nothing is restated"),
                );
            }
        }
        if let Some(late) = late {
            replay::check(search, backlog, contents, late)?;
        }
        let Some(from) = late.or(restate_from) else {
            return Ok(());
        };
        self.redo
            .extend(backlog.applied().filter(|time| *time >= from));
        let present = |time: &Time| *time >= from && search.batch_files.has(*time);
        let again: Vec<_> = backlog.applied().filter(present).collect();
        let with_rows = left_out::with_rows(search, &search.batch_files, &again)?;
        self.left_out.extend(
            again
                .into_iter()
                .filter(|time| with_rows.binary_search(time).is_err()),
        );
        self.recognised.retain(|time| *time < from);
        self.apply.extend(with_rows);
        self.apply.sort_unstable();
        self.apply.dedup();
        Ok(())
    }

    /// A plan to apply one batch, of about `rows` rows in these files of the query.
    pub(crate) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        Self {
            apply: vec![time],
            batch_files: BatchFiles::single(time, files, rows),
            ..Self::default()
        }
    }

    /// The plan of a model with no ingest column, whose rows are all one batch.
    fn without_ingest_column(
        context: &RunContext<'_>,
        contents: &mut Contents,
        last_event: Option<Time>,
        restate_from: Option<Time>,
    ) -> Result<Self> {
        let rows = context.query.estimated_rows().unwrap_or(0);
        let mut plan = Self::single(context.time, [0], rows);
        let before = std::mem::take(&mut contents.source);
        contents.left_out.clear();
        match context.model.kind.traits().run_record {
            RunRecord::SourceFiles => {
                let unread;
                (unread, plan.feed) =
                    feed::plan(context, &before, contents, last_event, restate_from);
                plan.batch_files = BatchFiles::single(context.time, unread, rows);
                let awaits_lookups =
                    context.driver().is_none() && before.lookups != contents.source.lookups;
                plan.has_news = known::is_news(&before, &contents.source) || awaits_lookups;
            }
            RunRecord::EachRun => {
                if let Some(from) = restate_from {
                    plan.redo
                        .extend(contents.batches.range(from..).map(|(time, _)| *time));
                    check_not_lost(context, plan.redo.iter().copied(), from)?;
                }
                let last_run = contents
                    .batches
                    .keys()
                    .rfind(|time| !plan.redo.contains(time));
                check_not_before(context.time, last_run.copied())?;
            }
            RunRecord::Nothing | RunRecord::LastRun => {}
        }
        Ok(plan)
    }

    /// Whether there is no batch to apply and none to take back.
    pub(crate) fn is_empty(&self) -> bool {
        self.apply.is_empty() && self.redo.is_empty()
    }

    /// The batches that it applies, takes back or adds to, in no order.
    pub(crate) fn times(&self) -> impl Iterator<Item = Time> {
        let added = self.additions.iter().flat_map(|addition| &addition.times);
        self.apply.iter().chain(&self.redo).chain(added).copied()
    }

    /// The applied batches of which the source has lost or changed rows.
    pub(crate) fn drifted(&self) -> impl Iterator<Item = Time> {
        let has_drifted = |drift: Drift| !matches!(drift, Drift::Same | Drift::Grown);
        let batches = self.backlog.0.iter();
        batches.filter_map(move |(time, drift)| has_drifted((*drift)?).then_some(*time))
    }

    /// Whether the source still has an applied batch as it was.
    pub(crate) fn is_intact(&self, time: Time) -> bool {
        self.backlog.0.get(&time) == Some(&Some(Drift::Same))
    }

    /// The files that have rows of a batch which is new or has changed, and is to be applied.
    pub(crate) fn fresh_files(&self) -> BTreeSet<usize> {
        let added = self.additions.iter().flat_map(|addition| &addition.times);
        let times = self
            .apply
            .iter()
            .chain(added)
            .filter(|time| !self.is_intact(**time));
        times
            .flat_map(|time| self.batch_files.files(*time))
            .collect()
    }

    /// The files that have rows to apply, for the first time or again.
    pub(crate) fn applied_files(&self) -> BTreeSet<usize> {
        let files = |time: &Time| self.batch_files.files(*time);
        let mut applied = self.fresh_files();
        applied.extend(self.apply.iter().flat_map(files));
        applied
    }

    /// Whether rows are added to this batch.
    pub(super) fn is_added_to(&self, time: Time) -> bool {
        self.additions
            .iter()
            .any(|addition| addition.times.binary_search(&time).is_ok())
    }
}

/// Fails if `now` is before the last run. A snapshot that is dated by its run cannot be put before
/// an earlier run's.
fn check_not_before(now: Time, last_run: Option<Time>) -> Result<()> {
    match last_run {
        Some(last) if last > now => Err(Error::project(format!(
            "the execution time {now} is before {last}, when a run last changed the table"
        ))
        .with_hint(
            "give a later `--execution-time`, or take that run back with `everwas undo`; to load \
             old exports, give the model an `ingest_column`",
        )),
        _ => Ok(()),
    }
}
