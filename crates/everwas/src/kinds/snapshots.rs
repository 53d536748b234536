//! `SCD_TYPE_2_BY_TIME` and `SCD_TYPE_2_BY_COLUMN`: each batch is a snapshot of all keys.
//!
//! A late batch and a `restate` are a rewind to before that batch, followed by an ordinary run.

use everwas_core::error::Error;
use everwas_core::warning::WarningCode;
use everwas_rules::history::SnapshotRules;
use everwas_rules::time::Time;
use everwas_table::{Contents, DataFile, Draft, WidenedToText};
use tracing::info_span;

use super::guards::snapshots::{Refused, first_refused};
use super::work::Work;
use crate::attempt::column_sets;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::{Fill, MAX_SNAPSHOTS, SnapshotPass};
use crate::discovery::imported::check_rewind;
use crate::schema::lookup::without;
use crate::schema::spelling::Respelling;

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
    let mut outcome = Outcome::default();
    outcome.counts.removed = before.saturating_sub(draft.live_rows());

    let contents = &mut draft.state.contents;
    let mut is_first = contents.batches.keys().all(|time| plan.redo.contains(time));
    let mut unfilled = columns_to_fill(work, contents);
    let mut unspelt = columns_to_respell(work, contents);
    if !unfilled.is_empty() && plan.is_empty() {
        // A column is filled in the run that adds it, so it waits for a batch to fill it from.
        draft.schema = without(&draft.schema, &work.context.columns.new).into();
    }

    // New columns are filled from the first snapshot that has values for them, and text is respelt
    // until a snapshot has had every open key. The snapshots before that are applied one by one.
    let mut times = plan.apply.as_slice();
    while !(unfilled.is_empty() && unspelt.is_empty())
        && let [time, later @ ..] = times
    {
        let mut fill = |fill| work.backend.backfill(work.source, fill, *time, draft);
        if !unspelt.is_empty() {
            fill(Fill::Spelling(&unspelt))?;
        }
        if !unfilled.is_empty() && (fill(Fill::New(&unfilled))? || later.is_empty()) {
            let filled = unfilled.drain(..).map(|name| (name, *time));
            draft.state.contents.filled_columns.extend(filled);
        }
        if unfilled.is_empty() && unspelt.is_empty() {
            break;
        }
        pass(work, rules, &[*time], is_first, &mut outcome, draft)?;
        times = later;
        is_first = false;
        let versions = work.context.bound.history()?;
        let open = draft
            .files
            .iter()
            .filter(|file| versions.may_hold_open(file));
        let rows = outcome.batches.get(time).map_or(0, |it| it.stats.rows);
        if rules.by_time || rows >= open.map(DataFile::live_rows).sum() {
            let widened = &mut draft.state.contents.widened_to_text;
            for Respelling { column, .. } in unspelt.drain(..) {
                widened
                    .entry(column)
                    .and_modify(|it| it.respelt_by = Some(*time));
            }
        }
    }
    pass(work, rules, times, is_first, &mut outcome, draft)?;
    Ok(outcome)
}

/// The columns that were widened to text, and in which an open version may not have the export's
/// spelling yet.
fn columns_to_respell(
    Work { context, plan, .. }: Work<'_>,
    contents: &mut Contents,
) -> Vec<Respelling> {
    // A rewind takes back the respelling too, so it is done again.
    for widened in contents.widened_to_text.values_mut() {
        widened
            .respelt_by
            .take_if(|time| plan.redo.first().is_some_and(|from| *time >= *from));
    }
    let respelling = |(column, widened): (&String, &WidenedToText)| {
        let is_due = widened.respelt_by.is_none() && context.bound.given.index_of(column).is_ok();
        let was = column_sets::find(contents, &widened.was).filter(|_| is_due)?;
        Some(Respelling {
            column: column.clone(),
            was: was.fields().first()?.data_type().clone(),
            after: widened.after,
        })
    };
    contents
        .widened_to_text
        .iter()
        .filter_map(respelling)
        .collect()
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
    let passed = work
        .backend
        .apply_snapshots(work.source, rules, times, is_first, draft)?;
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
    draft
        .state
        .contents
        .uncovered_days
        .extend(passed.uncovered_days);
    draft.apply(passed.deletions, passed.written)?;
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
