//! What both back ends must agree on for a change feed.

use std::ops::RangeInclusive;

use everwas_core::warning::WarningCode;
use everwas_rules::time::Time;
use everwas_table::{Contents, Draft, Feature};

use crate::attempt::batches::FeedPlan;
use crate::attempt::context::RunContext;
use crate::schema::bound::BoundModel;

/// What a table's past and a run's plan say about a feed's events.
#[derive(Clone, Copy)]
pub(super) struct FeedRules {
    /// Whether a version may differ from the event that opened it, or owe its end to a truncate.
    pub is_derived: bool,
    /// The time from which the stored events are taken back.
    pub restated_from: Time,
    /// The time from which `sequence_by` gives the order. Earlier events come first, by their times.
    pub sequenced_from: Time,
    pub imported_until: Option<Time>,
}

impl FeedRules {
    pub(super) fn new(plan: &FeedPlan, contents: &Contents) -> Self {
        let after_import = contents.imported_until.map(|until| until.plus_micros(1));
        Self {
            is_derived: contents.features.contains(&Feature::DerivedVersions),
            restated_from: plan.restate_from.unwrap_or(Time::MAX),
            sequenced_from: (contents.feed.sequenced_from.max(after_import)).unwrap_or(Time::MIN),
            imported_until: contents.imported_until,
        }
    }
}

/// A range that holds the times of all the events of a draft, if it has any.
pub(crate) fn event_times(bound: &BoundModel, draft: &Draft<'_>) -> Option<RangeInclusive<Time>> {
    let column = bound.data.field(bound.row_time?).name();
    let versions = draft.files.iter().map(|file| file.time_range(column));
    let entries = draft.state.contents.journal.iter();
    let all = versions.chain(entries.map(|file| file.first..=file.last));
    all.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()))
}

pub(super) fn warn_of_future(context: &RunContext<'_>, rows: u64) {
    let what = "dated in the future, over a day after the execution time";
    context.warn_of_rows(WarningCode::FutureTime, rows, what);
}
