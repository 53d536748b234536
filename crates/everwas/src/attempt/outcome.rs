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
