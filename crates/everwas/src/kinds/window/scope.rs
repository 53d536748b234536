//! The windows of one scope, before and after a run. A model without `scope_by` has one scope.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use everwas_rules::time::{Grain, Time};
use everwas_rules::windows::WindowRules;
use everwas_table::{BatchRecord, WindowRecord};

use crate::backend::scopes::Scopes;
use crate::backend::steps::{BatchWindow, Survey};
use crate::kinds::guards::windows::Starts;
use crate::kinds::work::Work;
use crate::report::TimeRange;

/// The times that each batch owns, by the time of the batch.
type Owners = BTreeMap<Time, RangeInclusive<Time>>;

/// The start that each batch was applied with, by the time of the batch.
pub(super) type Recorded = BTreeMap<Time, Option<Time>>;

/// How a model places its batches.
#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub rules: WindowRules,
    /// That of the time column.
    pub grain: Grain,
}

impl Placing {
    pub(super) fn start(self, batch: Time) -> Time {
        self.rules.start(batch, self.grain)
    }

    /// The start to record for a batch whose earliest row inside its window is `first`.
    fn recorded_start(self, batch: Time, first: Option<Time>) -> Option<Time> {
        if self.rules.start_at_first_row {
            first
        } else {
            first.map(|_| self.start(batch))
        }
    }

    /// The time from which each batch replaces rows. One with no start replaces none.
    pub(super) fn effective(self, recorded: &Recorded) -> Starts {
        let mut starts: Starts = recorded
            .iter()
            .filter_map(|(time, start)| Some((*time, (*start)?)))
            .collect();
        starts.extend(self.full_batch(recorded).map(|first| (first, Time::MIN)));
        starts
    }

    fn full_batch(self, recorded: &Recorded) -> Option<Time> {
        let first = recorded.keys().next().copied();
        first.filter(|_| self.rules.first_batch_is_full)
    }
}

/// The batches that speak for one scope.
pub(super) struct ScopeWindows {
    /// `None` stands for all rows, or for those of every scope that no batch has named.
    pub digest: Option<String>,
    pub old_starts: Recorded,
    pub starts: Recorded,
    before: Owners,
    pub after: Owners,
    /// The batches to load, rising.
    pub loaded: Vec<Time>,
    /// The batches that now own more than they did, and that the source has lost.
    pub lost: Vec<Time>,
}

/// The windows of each scope that a run changes, in the order of their numbers.
pub(super) fn plan(
    work: Work<'_>,
    placing: Placing,
    records: &BTreeMap<Time, BatchRecord>,
    survey: &Survey,
) -> (Scopes, Vec<ScopeWindows>) {
    let plan = work.plan;
    let is_scoped = !work.context.bound.scope.is_empty();
    let mut planned = BTreeMap::<Option<&String>, Recorded>::new();
    for ((batch, digest), rows) in survey {
        let starts = planned.entry(is_scoped.then_some(digest)).or_default();
        starts.insert(*batch, placing.recorded_start(*batch, rows.first));
    }
    // Without scopes, a batch with no rows speaks too.
    for batch in plan.apply.iter().filter(|_| !is_scoped) {
        let start = (!placing.rules.start_at_first_row).then(|| placing.start(*batch));
        let starts = planned.entry(None).or_default();
        starts.entry(*batch).or_insert(start);
    }

    // A batch from before the table had scopes speaks for all.
    let taken_back = || plan.redo.iter().filter_map(|time| records.get(time));
    let affects_all = taken_back().any(|record| record.scopes.is_none());
    let mut digests: BTreeSet<_> = planned.keys().map(|it| it.cloned()).collect();
    if affects_all {
        digests.insert(None);
        digests.extend(records.values().flat_map(named));
    } else {
        digests.extend(taken_back().flat_map(named));
    }

    let mut digests: Vec<_> = digests.into_iter().collect();
    digests.sort_by_key(Option::is_none);
    let numbers = digests.iter().flatten().cloned().zip(0..).collect();
    let others = digests.iter().position(Option::is_none);
    let windows = digests.into_iter().map(|digest| {
        let start = |record| window_of(record, digest.as_ref()).map(|it| it.start);
        let old = records
            .iter()
            .filter_map(|(time, record)| Some((*time, start(record)?)));
        let old: Recorded = old.collect();
        let mut starts = old.clone();
        starts.retain(|time, _| !plan.redo.contains(time));
        starts.extend(planned.get(&digest.as_ref()).into_iter().flatten());
        ScopeWindows::new(work, placing, digest, old, starts)
    });
    (Scopes { numbers, others }, windows.collect())
}

/// The scopes that a batch has windows for.
fn named(record: &BatchRecord) -> impl Iterator<Item = Option<String>> {
    record
        .scopes
        .iter()
        .flatten()
        .map(|(it, _)| Some(it.clone()))
}

/// A batch's window in a scope, if it speaks for that.
pub(crate) fn window_of(record: &BatchRecord, digest: Option<&String>) -> Option<WindowRecord> {
    match &record.scopes {
        Some(scopes) => scopes.get(digest?).copied(),
        None => Some(WindowRecord {
            start: record.start,
            // That is a number of rows in all scopes.
            replaced: record.replaced.filter(|_| digest.is_none()),
        }),
    }
}

impl ScopeWindows {
    /// It loads the planned batches, and the older ones that now own more than they did. That happens
    /// when a later batch is taken back, and their rows for those times are in the source alone.
    fn new(
        work: Work<'_>,
        placing: Placing,
        digest: Option<String>,
        old_starts: Recorded,
        starts: Recorded,
    ) -> Self {
        let before = placing.rules.owners(&old_starts);
        let after = placing.rules.owners(&starts);
        let mut loaded = Vec::new();
        let mut lost = Vec::new();
        for time in starts.keys() {
            let has_gained = after.get(time).is_some_and(|owned| {
                let old = before.get(time);
                old.is_none_or(|old| owned.start() < old.start() || owned.end() > old.end())
            });
            if work.plan.apply.binary_search(time).is_ok()
                || (has_gained && work.plan.is_intact(*time))
            {
                loaded.push(*time);
            } else if has_gained {
                lost.push(*time);
            }
        }
        Self {
            digest,
            old_starts,
            starts,
            before,
            after,
            loaded,
            lost,
        }
    }

    /// Which rows of a batch count.
    pub(super) fn window(&self, placing: Placing, batch: Time) -> BatchWindow {
        let start = placing.start(batch);
        let is_full = placing.full_batch(&self.starts) == Some(batch);
        BatchWindow {
            start,
            earliest: if is_full {
                Time::MIN.plus_micros(1)
            } else {
                start
            },
            owned: self.after.get(&batch).cloned(),
        }
    }

    /// Whether a late first batch takes the place of the full one, whose older rows all go.
    pub(super) fn has_new_full_batch(&self, placing: Placing) -> bool {
        let both = (placing.full_batch(&self.starts)).zip(placing.full_batch(&self.old_starts));
        both.is_some_and(|(new, old)| new < old)
    }

    /// All the time that any batch has owned, but for what one that is not loaded owned before and
    /// still owns.
    pub(super) fn cleared(&self) -> Vec<RangeInclusive<Time>> {
        let owners = self.after.iter();
        let kept = owners.filter(|(time, _)| self.loaded.binary_search(time).is_err());
        let kept = kept.filter_map(|(time, new)| {
            let old = self.before.get(time)?;
            Some(*old.start().max(new.start())..=*old.end().min(new.end()))
                .filter(|both| !both.is_empty())
        });
        let owned = self.before.values().chain(self.after.values());
        let mut next = owned.map(|it| *it.start()).min().unwrap_or(Time::MAX);
        let mut cleared = Vec::new();
        for kept in kept {
            if next < *kept.start() {
                cleared.push(next..=kept.start().plus_micros(-1));
            }
            next = kept.end().plus_micros(1);
        }
        if next < Time::MAX {
            cleared.push(next..=Time::MAX);
        }
        cleared
    }
}

pub(crate) fn time_range(range: &RangeInclusive<Time>) -> TimeRange {
    TimeRange {
        from: Some(*range.start()).filter(|from| *from != Time::MIN),
        to: Some(range.end().plus_micros(1)).filter(|to| *to != Time::MAX),
    }
}
