//! Decides which batches a run applies, and which it must take back first.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_rules::batches::{Backlog, Drift};
use everwas_rules::model::{Model, Restatement, RunRecord, Stores};
use everwas_rules::time::Time;
use everwas_table::Contents;

use super::imported::check_rewind;
use super::record::{is_known, source_record};
use super::scan::{Discovery, discover};
use crate::attempt::batches::BatchFiles;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;
use crate::words::listed;

/// Which batches a run applies, and which it takes back first.
pub(crate) struct BatchPlan {
    /// The batches to apply, oldest first.
    pub apply: Vec<Time>,
    /// The applied batches whose work is taken back. In a history, these are all the batches from
    /// some time on.
    pub redo: BTreeSet<Time>,
    pub batch_files: BatchFiles,
    pub backlog: Backlog,
    /// Whether what was seen of the source is worth a commit on its own.
    pub has_news: bool,
}

impl BatchPlan {
    /// Looks through the source, and records what it finds in `contents`.
    pub(crate) fn new(
        backend: &dyn Backend,
        context: &RunContext<'_>,
        contents: &mut Contents,
        restate_from: Option<Time>,
    ) -> AttemptResult<Self> {
        if let Some(from) = restate_from {
            check_restatable(context.model, false)?;
            check_rewind(context, contents, from)?;
        }
        if context.model.ingest_column.is_none() {
            return Ok(Self::without_ingest_column(
                context,
                contents,
                restate_from,
            )?);
        }
        let traits = context.model.kind.traits();
        if traits.run_record == RunRecord::LastRun && contents.source.is_blank() {
            // Any record is of a run without an ingest column, and such a run is no batch.
            contents.batches.clear();
        }
        let restated_from = restate_from.unwrap_or(Time::MAX);
        let Discovery {
            batch_files,
            backlog,
            has_news,
        } = discover(backend, context, contents, restated_from)?;

        let out_of_order = match traits.stores {
            Stores::Versions => backlog
                .first_out_of_order()
                .filter(|late| *late < restated_from),
            // These can put a late batch in its place without the batches after it.
            Stores::Nothing | Stores::NewestBatch | Stores::Rows | Stores::RowsByDay => None,
        };
        if let Some(from) = restate_from {
            check_not_lost(context, backlog.lost_from(from), from)?;
        }
        if let Some(late) = out_of_order {
            check_placeable(context, &backlog, contents, late, restated_from)?;
        }
        if let Some(from) = restate_from
            && backlog.0.range(from..).next().is_none()
        {
            context.warn(
                WarningCode::NothingToRestate,
                format!("there is no batch from {from} on, so nothing is restated"),
            );
        }

        let mut apply: BTreeSet<_> = backlog.waiting().collect();
        let mut redo: BTreeSet<_> = backlog.with(|drift| drift == Some(Drift::Grown)).collect();
        if let Some(from) = out_of_order.or(restate_from) {
            apply.extend(backlog.present().filter(|time| *time >= from));
            redo.extend(backlog.applied().filter(|time| *time >= from));
        }
        Ok(Self {
            apply: apply.into_iter().collect(),
            redo,
            batch_files,
            backlog,
            has_news,
        })
    }

    /// A plan to apply one batch, of about `rows` rows in these files of the query.
    pub(crate) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        Self {
            apply: vec![time],
            redo: BTreeSet::new(),
            batch_files: BatchFiles::single(time, files, rows),
            backlog: Backlog::default(),
            has_news: false,
        }
    }

    /// The plan of a model with no ingest column, whose rows are all one batch.
    fn without_ingest_column(
        context: &RunContext<'_>,
        contents: &mut Contents,
        restate_from: Option<Time>,
    ) -> Result<Self> {
        let files = context.files();
        let mut unread: Vec<_> = (0..files.len()).collect();
        let mut redo = BTreeSet::new();
        let mut has_news = false;
        let before = std::mem::take(&mut contents.source);
        match context.model.kind.traits().run_record {
            RunRecord::SourceFiles => {
                contents.source =
                    source_record(context, &files, std::iter::repeat(BTreeMap::new()));
                let is_edited = contents.source.query != before.query;
                unread.retain(|file| is_edited || !is_known(&before, &files[*file]));
                has_news = unread.iter().any(|file| !files[*file].is_whole_query());
            }
            RunRecord::EachRun => {
                if let Some(from) = restate_from {
                    redo.extend(contents.batches.range(from..).map(|(time, _)| *time));
                    check_not_lost(context, redo.iter().copied(), from)?;
                }
                let last_run = contents.batches.keys().rfind(|time| !redo.contains(time));
                check_not_before(context.time, last_run.copied())?;
            }
            RunRecord::Nothing | RunRecord::LastRun => {}
        }
        let rows = context.query.estimated_rows().unwrap_or(0);
        Ok(Self {
            redo,
            has_news,
            ..Self::single(context.time, unread, rows)
        })
    }

    /// Whether there is no batch to apply and none to take back.
    pub(crate) fn is_empty(&self) -> bool {
        self.apply.is_empty() && self.redo.is_empty()
    }

    /// Whether the source still has an applied batch as it was.
    pub(crate) fn is_intact(&self, time: Time) -> bool {
        self.backlog.0.get(&time) == Some(&Some(Drift::Same))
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

/// Fails, with the reason, if this model cannot be restated.
pub(crate) fn check_restatable(model: &Model, reads_intervals: bool) -> Result<()> {
    let name = &model.name;
    let (reason, hint) = match model.kind.traits().restatement {
        _ if model.disable_restatement => (
            "it has `disable_restatement true`",
            "remove that option first",
        ),
        Restatement::ByTimeColumn => return Ok(()),
        _ if reads_intervals => (
            "its rows do not say which range of time they were read for",
            "take runs back with `everwas undo`",
        ),
        Restatement::Never => (
            "its history depends on the events, not on the runs that brought them",
            "send a new event with the same key and time, or take runs back with `everwas undo`",
        ),
        Restatement::ByIngestColumn if model.ingest_column.is_none() => (
            "without an `ingest_column`, its rows do not say which run wrote them",
            "take runs back with `everwas undo`",
        ),
        Restatement::ByBatch | Restatement::ByIngestColumn => return Ok(()),
    };
    Err(Error::project(format!("`{name}` cannot be restated: {reason}")).with_hint(hint))
}

/// Fails if a restatement needs batches that the source has `lost`, unless the user allows that.
fn check_not_lost(
    context: &RunContext<'_>,
    lost: impl Iterator<Item = Time>,
    from: Time,
) -> Result<()> {
    let lost = listed(lost);
    if lost.is_empty() || context.options.allow_missing {
        return Ok(());
    }
    let what = if context.model.ingest_column.is_some() {
        "some or all rows of the batches"
    } else {
        "the snapshots of the runs"
    };
    Err(Error::refused(format!(
        "cannot restate from {from}: the source has lost {what} of {lost}"
    ))
    .with_hint(
        "put them back, restate from a later time, or pass `--allow-missing` to go on with what \
         the source has now",
    ))
}

/// Fails unless the `late` batch can be put in its place. That means applying every later one
/// again, which must give what it gave before.
fn check_placeable(
    context: &RunContext<'_>,
    backlog: &Backlog,
    contents: &Contents,
    late: Time,
    restated_from: Time,
) -> Result<()> {
    let how = if backlog.0[&late].is_some() {
        "has grown"
    } else {
        "came late"
    };
    let drifted = |drifts: &[Drift]| {
        backlog
            .with(|drift| drift.is_some_and(|drift| drifts.contains(&drift)))
            .collect()
    };
    let edited = contents
        .batches
        .iter()
        .filter(|(_, record)| record.before_edit.is_some())
        .map(|(time, _)| *time);
    let obstacles: [(Vec<Time>, _, _); 3] = [
        (
            drifted(&[Drift::Left, Drift::Shrunk]),
            "has shrunk or left the source",
            " --allow-missing",
        ),
        (
            drifted(&[Drift::Altered]),
            "has other values than when it was applied",
            "",
        ),
        (
            edited.collect(),
            "was applied before an edit that changed the query's values",
            "",
        ),
    ];
    for (found, what, flag) in obstacles {
        let found = listed(
            found
                .into_iter()
                .filter(|time| (late..restated_from).contains(time)),
        );
        if !found.is_empty() {
            let restate = format!(
                "everwas restate {} --from '{late}'{flag}",
                context.model.name
            );
            return Err(Error::refused(format!(
                "the batch of {late} {how}, and placing it needs every later batch, but that of \
                 {found} {what}"
            ))
            .with_hint(format!(
                "put that back as it was, take the batch of {late} out again, or go on with what \
                 the query gives now: `{restate}`"
            )));
        }
    }
    Ok(())
}
