//! `INCREMENTAL_BY_INGEST_WINDOW`: in each scope, a range of time belongs to the newest batch whose
//! window reaches back to it.

mod scope;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::time::{Grain, Time};
use everwas_rules::windows::WindowRules;
use everwas_table::{BatchRecord, Deletions, Draft, WindowRecord};

use self::scope::{Placing, ScopeWindows};
pub(crate) use self::scope::{time_range, window_of};
use self::warnings::Findings;
use super::guards;
use super::guards::windows::{Replay, stored_rows};
use super::remove::clear;
use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::cuts::Cuts;
use crate::backend::steps::{Clearing, Replacement, ScopeLoad, Survey, WindowRequest};
use crate::report::{Counts, ScopeReport};
use crate::words::listed;

pub(super) fn apply(
    work: Work<'_>,
    rules: WindowRules,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let Work { context, plan, .. } = work;
    if plan.is_empty() {
        return Ok(Outcome::default());
    }
    let bound = context.bound;
    let column = (bound.row_time.ok_or("a window needs a time column")).or_bug()?;
    let placing = placing(work, rules, column);
    let mut found = survey(work, placing, column, &plan.apply)?;
    let (scopes, windows) = scope::plan(work, placing, &draft.state.contents.batches, &found);
    check_not_lost(work, &windows)?;

    let mut older: BTreeSet<_> = windows.iter().flat_map(|it| it.loaded.clone()).collect();
    older.retain(|time| plan.apply.binary_search(time).is_err());
    let mut times: Vec<_> = older.into_iter().collect();
    if !bound.scope.is_empty() {
        // Only their rows tell what the scopes of older batches are called.
        found.extend(survey(work, placing, column, &times)?);
    }
    times.extend(&plan.apply);
    times.sort_unstable();
    let labels: BTreeMap<_, _> = found
        .iter()
        .map(|((_, it), rows)| (it, &*rows.label))
        .collect();
    let label = |scope: &ScopeWindows| labels.get(scope.digest.as_ref()?).copied();

    let replay = |scope: &ScopeWindows| {
        let [before, after] = [&scope.old_starts, &scope.starts].map(|it| placing.effective(it));
        Replay::new(work, before, after)
    };
    let replays: Vec<_> = windows.iter().map(replay).collect();
    let starts = replays.iter().flat_map(Replay::starts);
    let mut request = WindowRequest {
        scopes: &scopes,
        column,
        windows: BTreeMap::new(),
        times,
        cuts: Cuts::new(&bound.data.fields()[column], starts),
    };
    for (number, scope) in windows.iter().enumerate() {
        let window = |batch: &Time| ((*batch, number), scope.window(placing, *batch));
        request.windows.extend(scope.loaded.iter().map(window));
    }

    let cleared: Vec<_> = windows.iter().map(ScopeWindows::cleared).collect();
    let clearing = Clearing {
        scopes: &scopes,
        column,
        ranges: &cleared,
    };
    let files = draft.files.clone();
    let removed = clear(work, clearing, draft)?;
    let stored = stored_rows(
        work,
        &replays,
        (&scopes, &request.cuts),
        &files,
        &removed,
        draft,
    )?;
    let loaded = work.backend.load_windows(work.source, &request, draft)?;

    let mut outcome = Outcome::new(
        loaded.batch_stats.clone(),
        std::iter::repeat(Counts::default()),
    );
    let mut findings = Findings::default();
    let mut totals = BTreeMap::<Time, Replacement>::new();
    let records = &mut draft.state.contents.batches;
    for (number, (scope, stored)) in windows.iter().zip(stored).enumerate() {
        let load = &loaded.scopes[number];
        let recorded = |time| window_of(records.get(&time)?, scope.digest.as_ref())?.replaced;
        let played = replays[number].play(work, stored, &load.delivered, recorded);
        for (time, rows) in &played {
            let total = totals.entry(*time).or_default();
            total.added += rows.added;
            total.removed += rows.removed;
        }
        note(
            work,
            scope,
            label(scope),
            load,
            &played,
            records,
            &mut outcome,
        );
        outcome.counts.removed += removed[number].rows;
        findings.add_emptied(label(scope), &removed[number], load, &cleared[number]);
        findings.add_gaps(label(scope), placing, scope, plan);
    }
    for time in &plan.apply {
        guards::check_replacement(work, *time, totals.get(time).copied().unwrap_or_default())?;
    }
    if windows
        .iter()
        .any(|scope| scope.has_new_full_batch(placing))
    {
        guards::check_repair(work, outcome.total())?;
    }
    keep_records(work, records, &mut outcome);
    findings.warn(context, column, &loaded);
    draft.apply(Deletions::default(), loaded.written)?;
    Ok(outcome)
}

fn placing(work: Work<'_>, rules: WindowRules, column: usize) -> Placing {
    let bound = work.context.bound;
    let grain_of = |column: usize| times::grain(bound.data.field(column).data_type());
    let is_dated = bound.ingest.and_then(grain_of) == Some(Grain::Date);
    Placing {
        rules: if is_dated {
            rules.for_dated_batches()
        } else {
            rules
        },
        grain: grain_of(column).unwrap_or_default(),
    }
}

/// What the batches of `times` have for each scope, if their windows depend on that.
fn survey(
    work: Work<'_>,
    placing: Placing,
    column: usize,
    times: &[Time],
) -> AttemptResult<Survey> {
    let is_needed = placing.rules.start_at_first_row || !work.context.bound.scope.is_empty();
    if !is_needed || times.is_empty() {
        return Ok(Survey::new());
    }
    let starts: Vec<_> = times.iter().map(|it| (*it, placing.start(*it))).collect();
    work.backend.survey(work.source, column, &starts)
}

/// Fails if an older batch would get days back that the source no longer has.
fn check_not_lost(work: Work<'_>, windows: &[ScopeWindows]) -> Result<()> {
    let lost: BTreeSet<_> = windows.iter().flat_map(|scope| &scope.lost).collect();
    if lost.is_empty() || work.context.options.allow_missing {
        return Ok(());
    }
    let from = work.plan.redo.first().or(work.plan.apply.first());
    let restate = (work.context).restate_command(*from.ok_or("the plan is empty").or_bug()?, true);
    Err(Error::refused(format!(
        "the batch of {} would get back days that later batches had overwritten, but the source no \
         longer has it as it was",
        listed(lost)
    ))
    .with_hint(format!(
        "put that batch back, `everwas undo` to before the days were overwritten, or leave them \
         empty with `{restate}`"
    )))
}

/// Adds what happened in one scope to the `records` of the batches that stay, and to the `outcome` of
/// those that were loaded.
fn note(
    work: Work<'_>,
    scope: &ScopeWindows,
    label: Option<&str>,
    load: &ScopeLoad,
    played: &BTreeMap<Time, Replacement>,
    records: &mut BTreeMap<Time, BatchRecord>,
    outcome: &mut Outcome,
) {
    let is_scoped = !work.context.bound.scope.is_empty();
    for (time, rows) in played {
        let Some(record) = records.get_mut(time) else {
            continue;
        };
        let window = record.scopes.as_mut().zip(scope.digest.as_ref());
        if let Some(window) = window.and_then(|(scopes, digest)| scopes.get_mut(digest)) {
            window.replaced = Some(rows.removed);
        } else if !is_scoped {
            record.replaced = Some(rows.removed);
        }
    }
    for time in &scope.loaded {
        let Some(applied) = outcome.batches.get_mut(time) else {
            continue;
        };
        let added = load.added.get(time).copied().unwrap_or(0);
        let supplied = scope.after.get(time).map(time_range);
        let window = WindowRecord {
            start: scope.starts[time],
            replaced: played.get(time).map(|rows| rows.removed),
        };
        applied.counts.added += added;
        if let Some(digest) = &scope.digest {
            let windows = applied.windows.get_or_insert_default();
            windows.insert(digest.clone(), window);
            applied.scopes.extend(label.map(|label| ScopeReport {
                scope: label.to_owned(),
                added,
                supplied,
            }));
        } else {
            (applied.start, applied.replaced) = (window.start, window.replaced);
            applied.supplied = supplied;
        }
    }
}

/// Has an older batch that was loaded again keep the windows of its record. With scopes, a planned
/// batch has only those that it has rows for, even if that is none.
fn keep_records(work: Work<'_>, records: &BTreeMap<Time, BatchRecord>, outcome: &mut Outcome) {
    for (time, applied) in &mut outcome.batches {
        applied.scopes.sort_by(|a, b| a.scope.cmp(&b.scope));
        if work.plan.apply.binary_search(time).is_ok() {
            if !work.context.bound.scope.is_empty() {
                applied.windows.get_or_insert_default();
            }
        } else if let Some(record) = records.get(time) {
            (applied.start, applied.replaced) = (record.start, record.replaced);
            applied.windows.clone_from(&record.scopes);
        }
    }
}
