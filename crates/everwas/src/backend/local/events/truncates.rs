//! The truncates of a feed. Each is a delete of every key, before the other events of its place.

use everwas_rules::time::Time;

use super::buffer::{EventOrigin, EventRecord, Place};
use super::rivals::Standing;

/// The truncates that count after a run.
#[derive(Default)]
pub(super) struct Truncates<'a> {
    /// In their order, each with the latest time among itself and those before it.
    standing: Vec<Standing<'a>>,
    /// Those that the journal lacks.
    pub fresh: Vec<&'a EventRecord>,
    /// The times of those that are taken back, and do not come again.
    pub unreplaced: Vec<Time>,
    /// The first place at which one comes or goes.
    pub first_changed: Option<Place>,
}

impl<'a> Truncates<'a> {
    pub(super) fn settle(records: &'a [EventRecord], restated_from: Time) -> Self {
        let mut sorted: Vec<_> = records.iter().collect();
        sorted.sort_by_key(|it| (it.place, it.time, it.origin));
        let mut this = Self::default();
        for same in sorted.chunk_by(|a, b| (a.place, a.time) == (b.place, b.time)) {
            let (first, last) = (same[0], same[same.len() - 1]);
            if first.origin != EventOrigin::New && first.time < restated_from {
                this.standing.push(Standing::of(first));
                continue;
            }
            this.first_changed.get_or_insert(first.place);
            if last.origin == EventOrigin::New {
                this.standing.push(Standing::of(last));
                this.fresh.push(last);
            } else {
                this.unreplaced.push(last.time);
            }
        }
        everwas_rules::events::take_effect(this.standing.iter_mut().map(|it| &mut it.time));
        this
    }

    /// Those that come between two events of a key, and can matter: the first, which ends a version,
    /// and the last, before which no later event takes effect. `None` stands for either end.
    ///
    /// A key whose past is not at hand meets only the new ones. Its open version has outlived the
    /// others, which later events of their time may have hidden.
    pub(super) fn between(
        &self,
        after: Option<Place>,
        until: Option<Place>,
        has_past: bool,
    ) -> impl Iterator<Item = Standing<'a>> {
        let end_of = |place| self.standing.partition_point(|it| it.event.place <= place);
        let least = if has_past {
            0
        } else {
            self.standing.len() - self.fresh.len()
        };
        let end = until.map_or(self.standing.len(), end_of);
        let mut all = self.standing[after.map_or(0, end_of).max(least).min(end)..end].iter();
        [all.next(), all.next_back()].into_iter().flatten().copied()
    }
}
