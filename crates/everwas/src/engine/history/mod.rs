//! The `SCD_TYPE_2` kinds.
//!
//! Snapshots are applied in one pass over an index of the open versions, whatever their number: [`ledger`] loads the
//! index, [`snapshots`] streams each snapshot past it, and [`closing`] then fetches only the versions that ended.

mod backfill;
mod closing;
mod events;
mod ledger;
mod rewind;
mod snapshots;

use everwas_rules::model::{self, History};

use super::agenda::Agenda;
use super::feed::Supply;
use super::run::Outcome;
use crate::error::Result;
use crate::table::Draft;

pub(super) fn apply(supply: Supply<'_>, history: &History, agenda: &Agenda, draft: &mut Draft<'_>) -> Result<Outcome> {
    let job = supply.job;
    let model::Feed::Snapshots(rules) = &history.feed else { return events::apply(supply, draft) };
    let before = draft.live_rows();
    if let Some(from) = agenda.redo.first() {
        rewind::to_before(job, *from, draft)?;
    }
    let removed = before - draft.live_rows().min(before);
    let is_first = draft.state.contents.batches.keys().all(|time| agenda.redo.contains(time));
    if job.model.backfill && !job.columns.new.is_empty() {
        match agenda.apply.first() {
            Some(time) => backfill::fill(supply, *time, draft)?,
            // A column is filled in the run that adds it, so it waits for a batch to fill it from.
            None if agenda.redo.is_empty() => draft.schema = draft.base.schema.clone(),
            None => {}
        }
    }
    let mut outcome = snapshots::apply(supply, *rules, &agenda.apply, is_first, draft)?;
    outcome.counts.removed = removed;
    Ok(outcome)
}
