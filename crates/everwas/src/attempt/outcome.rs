//! What a kind did with its batches.

use std::collections::{BTreeMap, BTreeSet};

use everwas_rules::batches::BatchStats;
use everwas_rules::time::Time;
use everwas_table::WindowRecord;

use crate::report::{Counts, ScopeReport, TimeRange};

#[derive(Default)]
pub(crate) struct Outcome {
    pub batches: BTreeMap<Time, Applied>,
    /// What was done besides the batches' own counts.
    pub counts: Counts,
    /// For a change feed, the files of the driving source that had new events.
    pub fresh_files: BTreeSet<usize>,
    pub effect: Effect,
    /// The columns that were filled into a history's open versions, or respelt there.
    pub filled: Vec<String>,
    /// Whether a history has changed in ways that neither `effect` nor its entries tell.
    pub is_unnoted: bool,
}

/// What some changes of versions mean for a history's past. [`Time::MAX`] stands for never.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    /// The earliest time at which it now says something else.
    pub from: Time,
    /// The earliest start of a version that was overwritten.
    pub overwritten: Time,
    /// Whether any change does more than to open, close or overwrite a version.
    pub takes_back: bool,
}

impl Default for Effect {
    fn default() -> Self {
        Self {
            from: Time::MAX,
            overwritten: Time::MAX,
            takes_back: false,
        }
    }
}

impl std::ops::AddAssign for Effect {
    fn add_assign(&mut self, other: Self) {
        self.from = self.from.min(other.from);
        self.overwritten = self.overwritten.min(other.overwritten);
        self.takes_back = self.takes_back.max(other.takes_back);
    }
}

/// One batch that was applied.
#[derive(Default)]
pub(crate) struct Applied {
    pub stats: BatchStats,
    pub counts: Counts,
    /// Where its window starts, if it has one.
    pub start: Option<Time>,
    /// How many rows stood in its window, or keys in its scopes, just before it.
    pub replaced: Option<u64>,
    /// With `scope_by`, its window in each scope, by the scope's digest.
    pub windows: Option<BTreeMap<String, WindowRecord>>,
    /// What it supplied to each of those.
    pub scopes: Vec<ScopeReport>,
    /// The part of its window that no later batch covers.
    pub supplied: Option<TimeRange>,
}

impl Outcome {
    /// `counts` has one item for each of `batches`.
    pub(crate) fn new(
        batches: Vec<(Time, BatchStats)>,
        counts: impl IntoIterator<Item = Counts>,
    ) -> Self {
        let mut outcome = Self::default();
        for ((time, stats), counts) in batches.into_iter().zip(counts) {
            outcome.batches.insert(
                time,
                Applied {
                    stats,
                    counts,
                    ..Applied::default()
                },
            );
        }
        outcome
    }

    /// An outcome that records no batch.
    pub(crate) fn of_counts(counts: Counts) -> Self {
        Self {
            counts,
            ..Self::default()
        }
    }

    pub(crate) fn total(&self) -> Counts {
        let mut total = self.counts;
        for batch in self.batches.values() {
            total += batch.counts;
        }
        total
    }
}
