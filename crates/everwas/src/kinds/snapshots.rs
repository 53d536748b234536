//! `SCD_TYPE_2_BY_TIME` and `SCD_TYPE_2_BY_COLUMN`: each batch is a snapshot of all keys.
//!
//! A late batch and a `restate` are a rewind to before that batch, followed by an ordinary run.

use everwas_core::error::Error;
use everwas_core::warning::WarningCode;
use everwas_rules::history::SnapshotRules;
use everwas_rules::time::Time;
use everwas_table::{Contents, Draft, WidenedToText};
use tracing::info_span;

use super::guards::snapshots::{Refused, first_refused};
use super::work::Work;
use crate::attempt::column_sets;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::{Fill, MAX_SNAPSHOTS, SnapshotPass};
use crate::discovery::imported::check_rewind;
use crate::schema::lookup::without;
use crate::schema::spelling::{self, Respelling};

pub(super) fn apply(
    work: Work<'_>,
    rules: SnapshotRules,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let plan = work.plan;
    let before = draft.live_rows();
    if let Some(from) = plan.redo.first() {
        check_rewind(work.context, &draft.state.contents, *from)?;
        info_span!("rewind", %from).in_scope(|| rewind(work, *from, draft))?;
    }
    let mut outcome = Outcome {
        is_unnoted: !plan.redo.is_empty(),
        ..Outcome::default()
    };
    outcome.counts.removed = before.saturating_sub(draft.live_rows());

    let contents = &mut draft.state.contents;
    let mut is_first = contents.batches.keys().all(|time| plan.redo.contains(time));
    let mut unfilled = columns_to_fill(work, contents);
    let respellings = columns_to_respell(work, contents);
    if !unfilled.is_empty() && plan.is_empty() {
        // A column is filled in the run that adds it, so it waits for a batch to fill it from.
        draft.schema = without(&draft.schema, &work.context.columns.new).into();
    }

    // New columns are filled from the first snapshot that has values for them, and text is respelt
    // up to the one that widened it. The snapshots before that are applied one by one.
    let mut times = plan.apply.as_slice();
    while let [time, later @ ..] = times {
        let mut fill = |fill: Fill<'_>| {
            outcome.filled.extend(fill.columns());
            work.backend.backfill(work.source, fill, *time, draft)
        };
        let due = respellings.iter().filter(|(until, _)| time <= until);
        let unspelt: Vec<_> = due.map(|(_, column)| column.clone()).collect();
        if !unspelt.is_empty() {
            fill(Fill::Spelling(&unspelt))?;
        }
        if !unfilled.is_empty() && (fill(Fill::New(&unfilled))? || later.is_empty()) {
            let filled = unfilled.drain(..).map(|name| (name, *time));
            draft.state.contents.filled_columns.extend(filled);
        }
        if unfilled.is_empty() && respellings.iter().all(|(until, _)| until <= time) {
            break;
        }
        pass(work, rules, &[*time], is_first, &mut outcome, draft)?;
        times = later;
        is_first = false;
    }
    pass(work, rules, times, is_first, &mut outcome, draft)?;
    Ok(outcome)
}

/// The columns that were widened to text, each with the last snapshot that may only respell it.
fn columns_to_respell(
    Work { context, plan, .. }: Work<'_>,
    contents: &mut Contents,
) -> Vec<(Time, Respelling)> {
    let Some(first) = plan.apply.first() else {
        return Vec::new();
    };
    // One snapshot respells, or all up to that whose cells did not fit, however the runs fell.
    let last_applied = contents.batches.keys().next_back().copied();
    for (column, widened) in &mut contents.widened_to_text {
        let files = context.files_with_misfits(column);
        let has_misfit = |time: &Time| plan.batch_files.files(*time).any(|it| files.contains(&it));
        let own = plan.apply.iter().copied().find(has_misfit);
        widened.until = widened.until.or(own.max(Some(*first)).max(last_applied));
    }
    let respelling = |(column, widened): (&String, &WidenedToText)| {
        context.bound.given.index_of(column).ok()?;
        let respelling = Respelling {
            column: column.clone(),
            was: column_sets::type_before_text(contents, widened)?,
            notation: spelling::notation(context.query, column),
        };
        Some((widened.until?, respelling))
    };
    let all = contents.widened_to_text.iter();
    all.filter_map(respelling).collect()
}

/// Takes the history back to how it stood before the batch of `from`.
fn rewind(work: Work<'_>, from: Time, draft: &mut Draft<'_>) -> AttemptResult<()> {
    let contents = &mut draft.state.contents;
    if contents
        .batches
        .keys()
        .next()
        .is_some_and(|first| from <= *first)
    {
        contents.journal.clear();
        draft.files.clear();
        return Ok(());
    }
    let entries = draft.state.contents.journal.iter();
    let entries: Vec<_> = entries.filter(|file| file.last >= from).collect();
    let (deletions, written) = work.backend.rewind(work.context, from, &entries, draft)?;

    draft.cut_journal(from);
    Ok(draft.apply(deletions, written)?)
}

/// The columns that `on_new_column 'backfill'` must fill into the open versions.
fn columns_to_fill(Work { context, plan, .. }: Work<'_>, contents: &mut Contents) -> Vec<String> {
    // A rewind takes back the filling too, so it is done again.
    let is_taken_back = |time: Time| plan.redo.first().is_some_and(|from| time >= *from);
    let taken_back = contents
        .filled_columns
        .extract_if(.., |_, time| is_taken_back(*time));
    let mut columns: Vec<_> = taken_back.map(|(name, _)| name).collect();
    if !context.model.backfill {
        return Vec::new();
    }
    columns.extend(context.columns.new.iter().cloned());

    // The columns that an imported table lacked are new to the first snapshot after the import.
    let Some(until) = contents.imported_until else {
        return columns;
    };
    let is_next = contents
        .batches
        .keys()
        .all(|time| *time <= until || plan.redo.contains(time));
    if is_next && !plan.apply.is_empty() {
        for name in &contents.unimported_columns {
            let is_given = context.bound.given.index_of(name).is_ok();
            if is_given && !contents.filled_columns.contains_key(name) && !columns.contains(name) {
                columns.push(name.clone());
            }
        }
    }
    columns
}

/// Applies the snapshots of these times in one pass, and adds them to `outcome`. `is_first` says
/// that the table has had none before.
fn pass(
    work: Work<'_>,
    rules: SnapshotRules,
    times: &[Time],
    is_first: bool,
    outcome: &mut Outcome,
    draft: &mut Draft<'_>,
) -> AttemptResult<()> {
    let context = work.context;
    if times.is_empty() {
        return Ok(());
    }
    if times.len() > MAX_SNAPSHOTS {
        let error = Error::input(format!(
            "the ingest column has {} values, and a run takes at most {MAX_SNAPSHOTS} batches",
            times.len()
        ));
        return Err(error
            .with_hint("it should hold the time of a whole delivery, not of each row")
            .into());
    }
    let mut passed = work
        .backend
        .apply_snapshots(work.source, rules, times, is_first, draft)?;
    for (batch, open) in passed.outcome.batches.values_mut().zip(&passed.open_before) {
        batch.replaced = (!context.bound.scope.is_empty()).then_some(*open);
    }
    if let Some(refused) = first_refused(work, &passed, outcome, draft) {
        return Err(explain(work, rules, &refused, passed, is_first, draft)?.into());
    }
    for (time, applied) in &passed.outcome.batches {
        if applied.stats.rows == 0 {
            context.warn(
                WarningCode::NoRows,
                format!("{} gave no rows", context.batch_name(*time)),
            );
        }
    }
    context.warn_of_null_keys(passed.null_keys);
    if let Some(column) = context.bound.row_time {
        let column = context.bound.data.field(column).name();
        context.warn_of_rows(
            WarningCode::UpdatedAtWentBack,
            passed.stale_rows,
            format_args!("ignored, because `{column}` went back from that of the open version"),
        );
        context.warn_of_rows(
            WarningCode::FutureTime,
            passed.future_rows,
            format_args!("dated in the future: `{column}` is over a day after the snapshot's time"),
        );
    }
    let contents = &mut draft.state.contents;
    contents.uncovered_days.extend(passed.uncovered_days);
    if let Some(lines) = passed.lines {
        contents.lines = lines;
    }
    draft.apply(passed.deletions, passed.written)?;
    outcome.effect += passed.outcome.effect;
    outcome.batches.extend(passed.outcome.batches);
    Ok(())
}

/// The error for a snapshot of `passed`. Its examples come from the files that it alone wrote, so
/// if it shared that pass, it is applied again in one of its own.
fn explain(
    work: Work<'_>,
    rules: SnapshotRules,
    refused: &Refused,
    mut passed: SnapshotPass,
    is_first: bool,
    draft: &mut Draft<'_>,
) -> AttemptResult<Error> {
    let times: Vec<_> = passed.outcome.batches.keys().copied().collect();
    let (earlier, rest) = times.split_at(refused.number);
    if !earlier.is_empty() {
        passed = work
            .backend
            .apply_snapshots(work.source, rules, earlier, is_first, draft)?;
        draft.apply(passed.deletions, passed.written)?;
        passed = work
            .backend
            .apply_snapshots(work.source, rules, &rest[..1], false, draft)?;
    } else if rest.len() > 1 {
        passed = work
            .backend
            .apply_snapshots(work.source, rules, &rest[..1], is_first, draft)?;
    }
    let before = draft.files.clone();
    draft.apply(passed.deletions, passed.written)?;
    Ok(refused.error(work, &before, draft))
}
