//! The `SCD_TYPE_2` kinds.
//!
//! Snapshots are applied in one pass, whatever their number: [`ledger`] loads the keys of the open
//! versions, [`snapshots`] streams each snapshot past them, and [`closing`] then fetches only the
//! versions that ended.

use everwas_core::error::Result;
use everwas_rules::model;
use everwas_rules::model::History;
use everwas_table::Draft;

use crate::backend::local::batches::BatchSource;
use crate::backend::local::{backfill, events, rewind, snapshots};
use crate::discovery::imported;
use crate::discovery::imported::check_rewind;
use crate::discovery::plan::BatchPlan;
use crate::run::Outcome;

pub(crate) fn apply(
    source: BatchSource<'_>,
    history: &History,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let context = source.context;
    let model::Delivery::Snapshots(rules) = &history.delivery else {
        if context.spark().is_some() {
            return Err(everwas_spark::unsupported("`SCD_TYPE_2_BY_EVENT`"));
        }
        return events::apply(source, draft);
    };
    let before = draft.live_rows();
    if let Some(from) = plan.redo.first() {
        check_rewind(context, &draft.state.contents, *from)?;
        rewind::to_before(context, *from, draft)?;
    }
    let removed = before - draft.live_rows().min(before);
    let mut is_first = draft
        .state
        .contents
        .batches
        .keys()
        .all(|time| plan.redo.contains(time));
    // A rewind takes back the filling too, so it is done again.
    let refilled = draft
        .state
        .contents
        .filled_columns
        .extract_if(.., |_, time| {
            plan.redo.first().is_some_and(|from| *time >= *from)
        });
    let mut unfilled: Vec<_> = refilled
        .map(|(name, _)| name)
        .chain(context.columns.new.iter().cloned())
        .filter(|_| context.model.backfill)
        .collect();
    for name in imported::new_columns(context, plan, &draft.state.contents) {
        if context.model.backfill && !unfilled.contains(&name) {
            unfilled.push(name);
        }
    }
    if !unfilled.is_empty() && plan.apply.is_empty() && plan.redo.is_empty() {
        // A column is filled in the run that adds it, so it waits for a batch to fill it from.
        draft.schema = draft.base.schema.clone();
    }
    let mut outcome = Outcome::default();
    let mut times = plan.apply.as_slice();
    while let ([time, later @ ..], false) = (times, unfilled.is_empty()) {
        if backfill::fill(source, &unfilled, *time, draft)? || later.is_empty() {
            draft
                .state
                .contents
                .filled_columns
                .extend(unfilled.drain(..).map(|name| (name, *time)));
        } else {
            outcome
                .batches
                .extend(snapshots::apply(source, *rules, &[*time], is_first, draft)?.batches);
            times = later;
            is_first = false;
        }
    }
    outcome
        .batches
        .extend(snapshots::apply(source, *rules, times, is_first, draft)?.batches);
    outcome.counts.removed = removed;
    Ok(outcome)
}
