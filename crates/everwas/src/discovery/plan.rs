//! Decides which batches a run applies, and which it must take back first.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, Result};
use everwas_rules::batches::{Backlog, Drift};
use everwas_rules::model::{Delivery, Kind, Model};
use everwas_rules::time::Time;
use everwas_table::Contents;

use super::{BatchFiles, Discovery};
use crate::attempt::context::{RunContext, listed};
use crate::discovery;

pub(crate) struct BatchPlan {
    /// The batches to apply, oldest first.
    pub apply: Vec<Time>,
    /// The applied batches whose work is taken back. In a history, these are all from some time on.
    pub redo: BTreeSet<Time>,
    pub batch_files: BatchFiles,
    pub backlog: Backlog,
    /// Whether what was seen of the source is worth a commit on its own.
    pub has_news: bool,
}

impl BatchPlan {
    pub(crate) fn new(
        context: &RunContext<'_>,
        contents: &mut Contents,
        restate_from: Option<Time>,
    ) -> Result<Self> {
        if let Some(from) = restate_from {
            check_restatable(context.model, false)?;
            super::imported::check_rewind(context, contents, from)?;
        }
        if context.model.ingest_column.is_none() {
            return Self::one_batch(context, contents, restate_from);
        }
        if matches!(context.model.kind, Kind::Full) && contents.source.is_blank() {
            // Any record is of a run without an ingest column, and such a run is no batch.
            contents.batches.clear();
        }
        let Discovery {
            batch_files,
            backlog,
            has_news,
        } = discovery::discover(context, contents, restate_from.unwrap_or(Time::MAX))?;
        let is_history = context.model.kind.history().is_some();
        let out_of_order = backlog
            .first_out_of_order()
            .filter(|late| is_history && restate_from.is_none_or(|from| *late < from));
        let mut apply: BTreeSet<_> = backlog.waiting().collect();
        let mut redo: BTreeSet<_> = backlog.with(|drift| drift == Some(Drift::Grown)).collect();
        if let Some(from) = restate_from {
            check_not_lost(context, backlog.lost_from(from), from)?;
        }
        if let Some(late) = out_of_order {
            check_placeable(
                context,
                &backlog,
                contents,
                late,
                restate_from.unwrap_or(Time::MAX),
            )?;
        }
        if let Some(from) = restate_from.filter(|from| backlog.0.range(from..).next().is_none()) {
            context.warn(format!(
                "there is no batch from {from} on, so nothing is restated"
            ));
        }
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

    /// Without an ingest column, the query's rows are one batch.
    fn one_batch(
        context: &RunContext<'_>,
        contents: &mut Contents,
        restate_from: Option<Time>,
    ) -> Result<Self> {
        let now = context.time;
        let files = discovery::files(context);
        let mut unread: Vec<_> = (0..files.len()).collect();
        let mut redo = BTreeSet::new();
        let mut has_news = false;
        let before = std::mem::take(&mut contents.source);
        match context
            .model
            .kind
            .history()
            .map(|history| &history.delivery)
        {
            Some(Delivery::Events { .. }) => {
                contents.source =
                    discovery::source_record(context, &files, std::iter::repeat(BTreeMap::new()));
                unread.retain(|file| {
                    contents.source.query != before.query
                        || !discovery::is_known(&before, &files[*file])
                });
                has_news = unread.iter().any(|file| !files[*file].is_whole_query());
            }
            Some(Delivery::Snapshots(_)) => {
                if let Some(from) = restate_from {
                    redo.extend(contents.batches.range(from..).map(|(time, _)| *time));
                    check_not_lost(context, redo.iter().copied(), from)?;
                }
                if let Some(last) = contents
                    .batches
                    .keys()
                    .rfind(|time| !redo.contains(time))
                    .filter(|last| **last > now)
                {
                    return Err(Error::project(format!(
                        "the execution time {now} is before {last}, when a run last changed the \
                         table"
                    ))
                    .with_hint(
                        "give a later `--execution-time`, or take that run back with `everwas \
                         undo`; to load old exports, give the model an `ingest_column`",
                    ));
                }
            }
            None => {}
        }
        let batch_files =
            BatchFiles::single(now, unread, context.query.estimated_rows().unwrap_or(0));
        Ok(Self {
            apply: vec![now],
            redo,
            batch_files,
            backlog: Backlog::default(),
            has_news,
        })
    }
}

pub(crate) fn check_restatable(model: &Model, reads_intervals: bool) -> Result<()> {
    let name = &model.name;
    let (reason, hint) = match &model.kind {
        _ if model.disable_restatement => (
            "it has `disable_restatement true`",
            "remove that option first",
        ),
        Kind::TimeRange { .. } => return Ok(()),
        _ if reads_intervals => (
            "its rows do not say which range of time they were read for",
            "take runs back with `everwas undo`",
        ),
        Kind::History(history) if matches!(history.delivery, Delivery::Events { .. }) => (
            "its history depends on the events, not on the runs that brought them",
            "send a new event with the same key and time, or take runs back with `everwas undo`",
        ),
        Kind::Append | Kind::Upsert(_) | Kind::Partition(_) if model.ingest_column.is_none() => (
            "without an `ingest_column`, its rows do not say which run wrote them",
            "take runs back with `everwas undo`",
        ),
        _ => return Ok(()),
    };
    Err(Error::project(format!("`{name}` cannot be restated: {reason}")).with_hint(hint))
}

fn check_not_lost(
    context: &RunContext<'_>,
    lost: impl Iterator<Item = Time>,
    from: Time,
) -> Result<()> {
    let lost = listed(lost);
    if lost.is_empty() || context.engine.options.allow_missing {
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

/// Putting a batch in its place means applying every later one again, which must give what it gave
/// before.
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
