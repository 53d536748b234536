//! Notes in a draft what the model's options make its table hold, and refuses a feed's new
//! `sequence_by` without a restatement.

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Kind, Model};
use everwas_rules::time::Time;
use everwas_table::{Draft, Feature};

use crate::backend::feeds;
use crate::schema::bound::BoundModel;
use crate::schema::frozen;
use crate::words::shell_word;

/// The feature that the model's options need, if any. A table keeps it when they are taken out.
pub(super) fn of(model: &Model) -> Option<Feature> {
    match &model.kind {
        Kind::Upsert(key) => key.delete_when.as_ref().map(|_| Feature::RememberedDeletes),
        Kind::Window { .. } => model.scope_by.first().map(|_| Feature::ScopedWindows),
        Kind::History(history) => {
            let feed = history.feed()?;
            let is_derived = feed.truncate_when.is_some()
                || feed.ignore_null_updates.is_some()
                || feed.unchanged_value.is_some()
                || !history.overwritten.is_empty()
                || !history.key.sequence_by.is_empty();
            is_derived.then_some(Feature::DerivedVersions)
        }
        Kind::View | Kind::Full | Kind::Append | Kind::Partition(_) | Kind::TimeRange { .. } => {
            None
        }
    }
}

/// Records from when on a feed's events are ordered by its `sequence_by`. `restate_from` is the time
/// from which this run takes the stored events back.
pub(super) fn settle_sequence(
    model: &Model,
    bound: &BoundModel,
    restate_from: Option<Time>,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let table = draft.base;
    if !frozen::has_other_sequence(model, table) {
        if let (Some(since), Some(from)) =
            (&mut draft.state.contents.feed.sequenced_from, restate_from)
        {
            *since = from.min(*since);
        }
        return Ok(());
    }
    let after_import = table
        .state
        .contents
        .imported_until
        .map(|it| it.plus_micros(1));
    let times = feeds::event_times(bound, draft).filter(|it| Some(*it.end()) >= after_import);
    let first = times.map(|times| after_import.unwrap_or(Time::MIN).max(*times.start()));
    let frozen = table.state.contents.frozen.as_ref();
    let had_none = frozen.is_some_and(|it| it.sequence_by.is_empty());
    draft.state.contents.feed.sequenced_from = match (first, restate_from) {
        (None, _) => None,
        (Some(first), Some(from)) if from <= first => None,
        (_, Some(from)) if had_none => Some(from),
        (Some(first), _) => {
            let name = shell_word(&model.name);
            let later = if had_none {
                "; from a later time, the events before that stay in order of time"
            } else {
                ""
            };
            let hint = if model.uses.interval.is_some() {
                "undo that edit, or give the model another name to start a new table".to_owned()
            } else {
                format!("undo that edit, or run `everwas restate {name} --from '{first}'`{later}")
            };
            let message = "the stored events are in another order than `sequence_by` now gives";
            return Err(Error::refused(message).with_hint(hint));
        }
    };
    Ok(())
}
