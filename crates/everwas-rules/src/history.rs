//! What one snapshot does to one key of a history.

use crate::time::{Grain, Time};

/// The options of `SCD_TYPE_2_BY_TIME` and `SCD_TYPE_2_BY_COLUMN` that decide versions.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotRules {
    /// Whether a later `updated_at` is what makes a change. Otherwise other values in the tracked
    /// columns do.
    pub by_time: bool,
    /// How finely versions are dated.
    pub grain: Grain,
    /// `updated_at_as_valid_from` or `execution_time_as_valid_from`: no version starts at
    /// 1970-01-01.
    pub never_from_epoch: bool,
    /// Whether a key that a snapshot lacks is closed.
    pub invalidate_hard_deletes: bool,
    /// When a key that returns opens.
    pub reinsert_at: ReinsertAt,
}

/// When a key that returns opens, unless its last version ended later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReinsertAt {
    /// At the snapshot's time, so that the absence shows.
    ExecutionTime,
    /// At the row's own time.
    UpdatedAt,
}

/// All keys as they are at one time.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    /// The execution time, or the batch's time.
    pub time: Time,
    /// Whether no snapshot came before it, not even an empty one.
    pub is_first: bool,
}

/// The value that shows whether a row has changed: its `updated_at` in microseconds, or a hash of
/// its tracked values.
pub type ChangeToken = i64;

/// Where a key stands before a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has no version.
    Unseen,
    /// It has an open version.
    Open {
        /// That version's start.
        from: Time,
        /// That version's change token.
        token: ChangeToken,
    },
    /// All its versions are closed.
    Closed {
        /// The end of the last one.
        to: Time,
    },
}

/// What a row does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The row equals the open version, so nothing happens.
    Unchanged,
    /// The row's `updated_at` is before the open version's, so it is ignored.
    Stale,
    /// It opens a version at this time.
    Open(Time),
    /// It ends the open version at this time, and opens the next one then.
    Replace(Time),
}

/// How a version ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The key got other values.
    Changed,
    /// The key went away.
    Deleted,
    /// It would have closed at its own start, so it leaves the table.
    Dropped,
}

impl Ending {
    /// This ending for a version from `from` to `to`, or `Dropped` if that is no time at all.
    #[must_use]
    pub fn unless_empty(self, from: Time, to: Time) -> Self {
        if to > from { self } else { Self::Dropped }
    }
}

impl SnapshotRules {
    /// What a row does to its key, given the row's own time and its change token.
    #[inline]
    pub fn step(
        &self,
        snapshot: Snapshot,
        standing: Standing,
        row_time: Time,
        row_token: ChangeToken,
    ) -> Step {
        let cut = |time| self.grain.cut(time);
        match standing {
            Standing::Open { token, .. } if token == row_token => Step::Unchanged,
            Standing::Open { token, .. } if self.by_time && row_token < token => Step::Stale,
            Standing::Open { from, .. } => Step::Replace(self.changed_at(snapshot, from, row_time)),
            Standing::Closed { to } => Step::Open(to.max(cut(match self.reinsert_at {
                ReinsertAt::ExecutionTime => snapshot.time,
                ReinsertAt::UpdatedAt => row_time,
            }))),
            Standing::Unseen if !self.never_from_epoch && (self.by_time || snapshot.is_first) => {
                Step::Open(Time::EPOCH)
            }
            Standing::Unseen => Step::Open(cut(row_time)),
        }
    }

    /// When an open version that started at `from` ends, given a row that changes or deletes its key.
    #[inline]
    pub fn changed_at(&self, snapshot: Snapshot, from: Time, row_time: Time) -> Time {
        let own = self.grain.cut(row_time);
        if own > from {
            own
        } else {
            // The row's own time would make the history run backwards.
            self.deleted_at(snapshot, from)
        }
    }

    /// When an open version that started at `from` ends, given that the snapshot lacks its key.
    pub fn deleted_at(&self, snapshot: Snapshot, from: Time) -> Time {
        self.grain.cut(snapshot.time).max(from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DAY;

    const BY_TIME: SnapshotRules = SnapshotRules {
        by_time: true,
        grain: Grain::Timestamp,
        never_from_epoch: false,
        invalidate_hard_deletes: true,
        reinsert_at: ReinsertAt::ExecutionTime,
    };

    fn day(day: i64) -> Time {
        Time::from_micros(day * DAY)
    }

    fn on_day_ten(rules: SnapshotRules, standing: Standing, row_time: Time) -> Step {
        rules.step(
            Snapshot {
                time: day(10),
                is_first: false,
            },
            standing,
            row_time,
            row_time.micros(),
        )
    }

    #[test]
    fn a_change_never_runs_backwards() {
        let open = |from| Standing::Open {
            from: day(from),
            token: day(1).micros(),
        };
        assert_eq!(on_day_ten(BY_TIME, open(5), day(7)), Step::Replace(day(7)));
        assert_eq!(on_day_ten(BY_TIME, open(5), day(3)), Step::Replace(day(10)));
        assert_eq!(
            on_day_ten(BY_TIME, open(20), day(3)),
            Step::Replace(day(20))
        );
        assert_eq!(on_day_ten(BY_TIME, open(5), day(0)), Step::Stale);
    }

    #[test]
    fn a_key_returns_no_earlier_than_it_left() {
        let by_row = SnapshotRules {
            reinsert_at: ReinsertAt::UpdatedAt,
            ..BY_TIME
        };
        assert_eq!(
            on_day_ten(BY_TIME, Standing::Closed { to: day(5) }, day(7)),
            Step::Open(day(10))
        );
        assert_eq!(
            on_day_ten(by_row, Standing::Closed { to: day(5) }, day(7)),
            Step::Open(day(7))
        );
        assert_eq!(
            on_day_ten(by_row, Standing::Closed { to: day(5) }, day(2)),
            Step::Open(day(5))
        );
    }

    #[test]
    fn dates_are_cut_after_the_comparison() {
        let by_day = SnapshotRules {
            grain: Grain::Date,
            ..BY_TIME
        };
        let open = Standing::Open {
            from: Time::EPOCH,
            token: day(7).micros(),
        };
        assert_eq!(
            on_day_ten(by_day, open, day(7).plus_micros(1)),
            Step::Replace(day(7))
        );
    }
}
