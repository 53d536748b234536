//! Which batches a run must apply, from what was applied before and what the source holds now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// Batch statistics: enough to tell whether a batch has changed since it was applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchStats {
    /// How many rows it has.
    pub rows: u64,
    /// A hash of their values in any order, and of the columns' types.
    pub checksum: Option<Checksum>,
}

/// A hash of a batch's values. Two compare only if their columns had the same types.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    /// A hash of the columns' names and types.
    pub types: String,
    /// A hash of the values.
    pub values: String,
}

/// How a batch in the source compares with the same batch when it was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    /// No difference is known.
    Same,
    /// It has more rows.
    Grown,
    /// It has fewer rows, but some.
    Shrunk,
    /// It has as many rows, with other values.
    Altered,
    /// It has no rows.
    Left,
}

impl BatchStats {
    /// How the batch has changed, if these are its statistics when it was applied and `now` its
    /// present ones.
    pub fn drift(&self, now: &Self) -> Drift {
        match (&self.checksum, &now.checksum) {
            _ if now.rows == 0 => Drift::Left,
            _ if now.rows > self.rows => Drift::Grown,
            _ if now.rows < self.rows => Drift::Shrunk,
            (Some(then), Some(now)) if then.types == now.types && then.values != now.values => {
                Drift::Altered
            }
            _ => Drift::Same,
        }
    }
}

/// Where every known batch stands: its drift if it was applied, or `None` if it is new.
#[derive(Clone, Debug, Default)]
pub struct Backlog(pub BTreeMap<Time, Option<Drift>>);

impl Backlog {
    /// The new and the grown batches, oldest first.
    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.with(|drift| matches!(drift, None | Some(Drift::Grown)))
    }

    /// The batches that were applied before, oldest first.
    pub fn applied(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.with(|drift| drift.is_some())
    }

    /// The batches that the source has any rows of, oldest first.
    pub fn present(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.with(|drift| drift != Some(Drift::Left))
    }

    /// The oldest waiting batch, if it is not after all the applied ones.
    pub fn first_out_of_order(&self) -> Option<Time> {
        self.waiting()
            .next()
            .filter(|first| Some(*first) <= self.applied().next_back())
    }

    /// The batches from `from` on that cannot be applied again, as the source has lost some or all
    /// of their rows.
    pub fn lost_from(&self, from: Time) -> impl Iterator<Item = Time> {
        self.with(|drift| matches!(drift, Some(Drift::Shrunk | Drift::Left)))
            .filter(move |time| *time >= from)
    }

    /// The batches whose drift passes `test`, oldest first.
    pub fn with(
        &self,
        test: impl Fn(Option<Drift>) -> bool,
    ) -> impl DoubleEndedIterator<Item = Time> {
        self.0
            .iter()
            .filter(move |(_, drift)| test(**drift))
            .map(|(time, _)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(rows: u64, types: &str, values: &str) -> BatchStats {
        BatchStats {
            rows,
            checksum: Some(Checksum {
                types: types.into(),
                values: values.into(),
            }),
        }
    }

    #[test]
    fn counts_decide_before_values() {
        let applied = stats(2, "t", "a");
        assert_eq!(applied.drift(&stats(3, "t", "b")), Drift::Grown);
        assert_eq!(applied.drift(&stats(1, "t", "b")), Drift::Shrunk);
        assert_eq!(applied.drift(&stats(2, "t", "b")), Drift::Altered);
        assert_eq!(applied.drift(&stats(2, "wider", "b")), Drift::Same);
        assert_eq!(applied.drift(&BatchStats::default()), Drift::Left);
    }

    #[test]
    fn a_late_batch_needs_only_the_later_ones() {
        let time = Time::from_micros;
        let drifts = [
            Some(Drift::Left),
            None,
            Some(Drift::Shrunk),
            Some(Drift::Same),
            None,
        ];
        let backlog = Backlog((1..).map(time).zip(drifts).collect());
        assert_eq!(backlog.waiting().collect::<Vec<_>>(), [time(2), time(5)]);
        assert_eq!(backlog.first_out_of_order(), Some(time(2)));
        assert_eq!(backlog.lost_from(time(2)).collect::<Vec<_>>(), [time(3)]);
    }
}
