//! Which batches a run must apply, from what was applied before and what the source holds now.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// The rows that the query gave for a batch: enough to tell whether it would give them again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchStats {
    /// How many rows it has.
    pub rows: u64,
    /// A hash of their values in any order, and of the columns' types.
    pub checksum: Option<Checksum>,
}

impl BatchStats {
    /// The hash of the rows' values, if they have one.
    pub fn values(&self) -> Option<&str> {
        self.checksum
            .as_ref()
            .map(|checksum| checksum.values.as_str())
    }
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
    /// It has the rows that it had, and more.
    Grown,
    /// It has new rows, while earlier ones have left.
    Mixed,
    /// It has fewer rows.
    Shrunk,
    /// It has as many rows, and they were corrected in place.
    Altered,
    /// The source no longer has it.
    Left,
}

/// What is known of a batch in which some rows that were applied have gone, and others have come.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Exchange {
    /// How many rows the files that have gone or changed had.
    pub rows_before: u64,
    /// How many rows the new or changed files have.
    pub rows_now: u64,
    /// Whether those include all that they had before, as far as a sample shows. `None` if there is
    /// no sample.
    pub keeps_all: Option<bool>,
    /// Whether they may include a row that was not there before.
    pub has_new_rows: bool,
    /// Whether they took the place of the earlier rows: in files of the same names, or in a table.
    pub is_in_place: bool,
    /// Whether the source holds nothing but the latest delivery, so that other rows in the same
    /// place may be the next one, rather than a correction.
    pub is_overwritten_by_deliveries: bool,
    /// Whether a further file of the batch has gone, with none in its place.
    pub lacks_other_files: bool,
}

impl Exchange {
    /// What has happened to the batch.
    pub fn drift(&self) -> Drift {
        let is_correction = self.is_in_place && !self.is_overwritten_by_deliveries;
        let may_keep_all = self.keeps_all != Some(false) && !self.lacks_other_files;
        match self.rows_now.cmp(&self.rows_before) {
            Ordering::Less if is_correction || !self.has_new_rows => Drift::Shrunk,
            Ordering::Equal if is_correction => Drift::Altered,
            Ordering::Equal | Ordering::Greater if may_keep_all => Drift::Grown,
            Ordering::Less | Ordering::Equal | Ordering::Greater => Drift::Mixed,
        }
    }
}

/// Where every known batch stands: its drift if it was applied, or `None` if it is new.
#[derive(Clone, Debug, Default)]
pub struct Backlog(pub BTreeMap<Time, Option<Drift>>);

impl Backlog {
    /// The new batches and those that have new rows, oldest first.
    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.with(|drift| matches!(drift, None | Some(Drift::Grown | Drift::Mixed)))
    }

    /// The batches that were applied before, oldest first.
    pub fn applied(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.with(|drift| drift.is_some())
    }

    /// The oldest waiting batch, if it is not after all the applied ones.
    pub fn first_out_of_order(&self) -> Option<Time> {
        self.waiting()
            .next()
            .filter(|first| Some(*first) <= self.applied().next_back())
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

    #[test]
    fn a_correction_is_told_from_a_further_delivery() {
        let corrected = Exchange {
            rows_before: 2,
            rows_now: 2,
            keeps_all: Some(false),
            has_new_rows: true,
            is_in_place: true,
            is_overwritten_by_deliveries: false,
            lacks_other_files: false,
        };
        assert_eq!(corrected.drift(), Drift::Altered);
        assert_eq!(
            Exchange {
                rows_now: 1,
                ..corrected
            }
            .drift(),
            Drift::Shrunk
        );
        assert_eq!(
            Exchange {
                rows_now: 3,
                ..corrected
            }
            .drift(),
            Drift::Mixed
        );

        let extended = Exchange {
            rows_now: 3,
            keeps_all: Some(true),
            ..corrected
        };
        assert_eq!(extended.drift(), Drift::Grown);
        assert_eq!(
            Exchange {
                lacks_other_files: true,
                ..extended
            }
            .drift(),
            Drift::Mixed
        );

        let elsewhere = Exchange {
            is_in_place: false,
            ..corrected
        };
        let overwritten = Exchange {
            is_overwritten_by_deliveries: true,
            ..corrected
        };
        for other in [elsewhere, overwritten] {
            let fewer = Exchange {
                rows_now: 1,
                ..other
            };
            assert_eq!(other.drift(), Drift::Mixed);
            assert_eq!(fewer.drift(), Drift::Mixed);
            assert_eq!(
                Exchange {
                    has_new_rows: false,
                    ..fewer
                }
                .drift(),
                Drift::Shrunk
            );
        }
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
    }
}
