//! Tells when a day's files can be finished, as no batch that is still being read owns that day.

use std::collections::BTreeSet;
use std::mem;

/// A batch that is being read.
pub(super) struct Unread {
    /// How many of its rows are still to come. If the query gives fewer than the source has, its
    /// days stay open to the end. If it gives more, a day may be finished early and get a second file.
    pub rows: i64,
    /// The last day that it owns in any scope.
    pub last_day: Option<i64>,
}

/// The groups of files that have been written to, and may get more rows.
pub(super) struct OpenDays {
    batches: Vec<Unread>,
    groups: BTreeSet<i64>,
}

impl OpenDays {
    pub(super) fn new(batches: Vec<Unread>) -> Self {
        let groups = BTreeSet::new();
        Self { batches, groups }
    }

    /// Notes that so many `rows` of a batch have been read, and those that it owns written to
    /// `groups`. Returns the groups that are now complete. No group's number is above its days'.
    pub(super) fn add(
        &mut self,
        batch: usize,
        rows: u64,
        groups: impl IntoIterator<Item = i64>,
    ) -> BTreeSet<i64> {
        self.groups.extend(groups);
        self.batches[batch].rows -= rows.cast_signed();
        if self.batches[batch].rows != 0 {
            return BTreeSet::new();
        }
        let unread = self.batches.iter().filter(|batch| batch.rows != 0);
        match unread.filter_map(|batch| batch.last_day).max() {
            Some(day) => self.groups.split_off(&(day + 1)),
            None => mem::take(&mut self.groups),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(last_days: [i64; 3]) -> OpenDays {
        let unread = |day| Unread {
            rows: 10,
            last_day: Some(day),
        };
        OpenDays::new(last_days.map(unread).into())
    }

    #[test]
    fn a_day_is_complete_once_its_batch_has_been_read() {
        let mut days = batches([1, 2, 99]);
        assert_eq!(days.add(2, 6, [3]), [].into());
        assert_eq!(days.add(1, 5, [2]), [].into());
        assert_eq!(days.add(2, 4, [4]), [3, 4].into());
        assert_eq!(days.add(0, 10, [1]), [].into());
        assert_eq!(days.add(1, 5, []), [1, 2].into());
    }

    #[test]
    fn a_day_waits_for_the_batch_of_another_scope() {
        let mut days = batches([1, 99, 99]);
        assert_eq!(days.add(2, 10, [3]), [].into());
        assert_eq!(days.add(1, 10, [3]), [3].into());
    }

    #[test]
    fn a_batch_with_more_rows_than_were_counted_keeps_its_days_open() {
        let mut days = batches([1, 2, 99]);
        assert_eq!(days.add(2, 12, [3]), [].into());
        assert_eq!(days.add(1, 10, [2]), [].into());
    }
}
