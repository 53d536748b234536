//! The limits that stop a doubtful batch: one that deletes or changes far more than is usual, has
//! no rows, or lies in the future.

use crate::time::{DAY, Time};

/// The default shares apply only from this many rows on, so that they spare small tables.
const FLOOR: u64 = 100;

/// A batch with no rows is refused from this many lost rows on.
const EMPTY_FLOOR: u64 = 10;

/// How many of the batches before one show what is usual.
pub const USUAL_BATCHES: usize = 30;

/// Mass changes are judged only once this many batches show what is usual.
const KNOWN_BATCHES: usize = 5;

/// The shares that a model's options set. Each holds for any number of rows, and 1 allows all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The share of the open keys, or of the rows that it replaces, that a batch may take away.
    pub max_delete_fraction: Option<f64>,
    /// The share of the open keys that a snapshot may change or add.
    pub max_change_fraction: Option<f64>,
}

/// What one batch did to the keys of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyCounts {
    /// The keys that were open just before it.
    pub open: u64,
    /// The keys that it deleted.
    pub deleted: u64,
    /// The keys that it changed or added.
    pub changed: u64,
}

impl Limits {
    /// Whether deleting this many keys could be refused, whatever the table holds.
    pub fn may_refuse_deletes(&self, deleted: u64) -> bool {
        match self.max_delete_fraction {
            Some(limit) => deleted > 0 && limit < 1.0,
            None => deleted >= FLOOR,
        }
    }

    /// Whether a batch deletes too many keys. `earlier` are the batches before it, oldest first,
    /// without the table's first.
    pub fn deletes_too_many(&self, batch: KeyCounts, earlier: &[KeyCounts]) -> bool {
        if !self.may_refuse_deletes(batch.deleted) {
            return false;
        }
        let limit = self.max_delete_fraction.unwrap_or_else(|| {
            let usual = median(&recent_shares(earlier, |batch| batch.deleted));
            (3.0 * usual).clamp(0.2, 0.9)
        });
        is_over(batch.deleted, batch.open, limit)
    }

    /// Whether a snapshot changes or adds too many keys. Any may fill a history with no open key.
    pub fn changes_too_many(&self, batch: KeyCounts, earlier: &[KeyCounts]) -> bool {
        if let Some(limit) = self.max_change_fraction {
            return limit < 1.0 && is_over(batch.changed, batch.open, limit);
        }
        if batch.changed < FLOOR {
            return false;
        }
        let shares = recent_shares(earlier, |batch| batch.changed);
        let limit = (5.0 * median(&shares)).max(0.5);
        shares.len() >= KNOWN_BATCHES && is_over(batch.changed, batch.open, limit)
    }

    /// Whether too few rows are `added` in the place of those that are `removed`.
    pub fn removes_too_many(&self, added: u64, removed: u64) -> bool {
        let lost = removed.saturating_sub(added);
        let limit = self.max_delete_fraction.unwrap_or(0.5);
        self.may_refuse_deletes(lost) && is_over(lost, removed, limit)
    }

    /// Whether a batch with no rows may not close or remove this many.
    pub fn empties_too_many(&self, lost: u64) -> bool {
        lost >= EMPTY_FLOOR && self.max_delete_fraction.is_none_or(|limit| limit < 1.0)
    }
}

/// The last time that does not lie in the future. Two days allow for any time zone.
pub fn horizon(clock: Time, execution_time: Time) -> Time {
    clock.max(execution_time).plus_micros(2 * DAY)
}

/// The share of the open keys that `count` is in each of the last batches, rising.
fn recent_shares(earlier: &[KeyCounts], count: impl Fn(&KeyCounts) -> u64) -> Vec<f64> {
    let recent = earlier.iter().rev().take(USUAL_BATCHES);
    let mut shares: Vec<_> = recent
        .filter(|batch| batch.open > 0)
        .map(|batch| share(count(batch), batch.open))
        .collect();
    shares.sort_by(f64::total_cmp);
    shares
}

/// The median of rising shares, or zero if there are none.
fn median(shares: &[f64]) -> f64 {
    match shares.len() {
        0 => 0.0,
        count => shares[(count - 1) / 2].midpoint(shares[count / 2]),
    }
}

#[expect(clippy::cast_precision_loss, reason = "row counts are far below 2^53")]
fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole as f64
}

fn is_over(part: u64, whole: u64, limit: f64) -> bool {
    // Three times 0.15 is rounded to just under 0.45, which must still allow 45 of 100.
    whole > 0 && share(part, whole) > limit * (1.0 + 4.0 * f64::EPSILON)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Limits = Limits {
        max_delete_fraction: None,
        max_change_fraction: None,
    };

    fn limits(share: f64) -> Limits {
        Limits {
            max_delete_fraction: Some(share),
            max_change_fraction: Some(share),
        }
    }

    /// A batch that deletes `keys`, and changes as many.
    fn batch(keys: u64, open: u64) -> KeyCounts {
        KeyCounts {
            open,
            deleted: keys,
            changed: keys,
        }
    }

    fn of_a_thousand(keys: &[u64]) -> Vec<KeyCounts> {
        keys.iter().map(|keys| batch(*keys, 1000)).collect()
    }

    #[test]
    fn deletes_may_be_three_times_the_usual_within_bounds() {
        let most = |earlier: &[u64]| {
            let earlier = of_a_thousand(earlier);
            (0..=1000).rfind(|keys| !DEFAULT.deletes_too_many(batch(*keys, 1000), &earlier))
        };
        assert_eq!(most(&[]), Some(200));
        assert_eq!(most(&[10, 900, 10]), Some(200));
        assert_eq!(most(&[150]), Some(450));
        assert_eq!(most(&[200, 100]), Some(450));
        assert_eq!(most(&[500]), Some(900));
        assert_eq!(most(&[&[500; 40][..], &[0; 16]].concat()), Some(200));
        assert!(!DEFAULT.deletes_too_many(batch(99, 99), &[]));
        assert!(DEFAULT.deletes_too_many(batch(100, 499), &[]));
    }

    #[test]
    fn changes_are_judged_once_five_batches_show_the_usual() {
        let most = |earlier: &[u64]| {
            let earlier = of_a_thousand(earlier);
            (0..=2000).rfind(|keys| !DEFAULT.changes_too_many(batch(*keys, 1000), &earlier))
        };
        assert_eq!(most(&[0; 4]), Some(2000));
        assert_eq!(most(&[0; 5]), Some(500));
        assert_eq!(most(&[300; 5]), Some(1500));
        assert!(!DEFAULT.changes_too_many(batch(99, 99), &of_a_thousand(&[0; 5])));
    }

    #[test]
    fn a_share_that_is_set_holds_for_any_number() {
        assert!(!limits(0.29).deletes_too_many(batch(29, 100), &[]));
        assert!(limits(0.0).deletes_too_many(batch(1, 3), &[]));
        assert!(limits(0.5).changes_too_many(batch(2, 3), &[]));
        assert!(!limits(0.5).changes_too_many(batch(2, 0), &[]));
        assert!(!limits(1.0).changes_too_many(batch(500, 3), &[]));
        assert!(limits(0.1).removes_too_many(8, 10));
        assert!(!limits(1.0).removes_too_many(0, 1000));
    }

    #[test]
    fn the_limits_on_removed_rows_themselves_pass() {
        assert!(!DEFAULT.removes_too_many(100, 200));
        assert!(DEFAULT.removes_too_many(100, 201));
        assert!(!DEFAULT.removes_too_many(1, 100));
        assert!(DEFAULT.removes_too_many(1, 101));
        assert!(!DEFAULT.empties_too_many(9));
        assert!(DEFAULT.empties_too_many(10));
        assert!(!limits(1.0).empties_too_many(10));
    }
}
