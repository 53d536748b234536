//! The guard of a period overwrite.
//!
//! A run writes only the rows that no later batch overwrites. To judge each batch, it plays them
//! all in order on numbers alone: time is cut at each batch's start, and a batch replaces the
//! number of rows in each stretch from its own start on.
//!
//! The rows that a late batch would have met are partly gone, as the next batch has overwritten
//! them. That batch's record says how many they were.
//!
//! With scopes, each is played by itself, and a batch is judged by its sums.
//!
//! # Example
//!
//! Batches start on the 1st and the 3rd, and one that starts on the 2nd comes late. The table has
//! 50 rows for the 2nd, and the record of the last batch says that it replaced 50. So the late
//! batch replaces 100, and the last one's record then gets the late one's rows from the 3rd on.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft};

use super::count_rows;
use crate::backend::cuts::{Cuts, RowsByStretch, add_up};
use crate::backend::scopes::Scopes;
use crate::backend::steps::{Removed, Replacement};
use crate::kinds::work::Work;

/// Where each batch's window starts, by the time of the batch.
pub(in crate::kinds) type Starts = BTreeMap<Time, Time>;

/// One scope's batches from the first that a run applies or takes back, before and after that run.
pub(in crate::kinds) struct Replay {
    before: Starts,
    after: Starts,
}

/// Counts, for each scope, the rows of the `files` that the table had. The run has `removed` some.
pub(in crate::kinds) fn stored_rows(
    work: Work<'_>,
    replays: &[Replay],
    (scopes, cuts): (&Scopes, &Cuts),
    files: &[DataFile],
    removed: &[Removed],
    draft: &Draft<'_>,
) -> Result<Vec<RowsByStretch>> {
    // The usual run has one new batch, and all that it removes is in that one's window.
    let usual = replays.iter().zip(removed).map(|(replay, removed)| {
        let rows = replay.after.values().map(|start| (*start, removed.rows));
        (replay.before.is_empty() && replay.after.len() <= 1).then(|| rows.collect())
    });
    match usual.collect() {
        Some(rows) => Ok(rows),
        None if scopes.is_whole() => Ok(vec![count_rows(work, cuts, draft, files)?]),
        None => {
            let first = cuts.starts.get(1).copied().unwrap_or(Time::MIN);
            let is_full = replays
                .iter()
                .flat_map(Replay::starts)
                .any(|it| it == Time::MIN);
            let is_reached =
                |it: &&DataFile| is_full || *it.time_range(cuts.field.name()).end() >= first;
            let files: Vec<_> = files.iter().filter(is_reached).collect();
            (work.backend).count_by_stretch(work.context.bound, cuts, scopes, draft, &files)
        }
    }
}

impl Replay {
    pub(in crate::kinds) fn new(work: Work<'_>, mut before: Starts, mut after: Starts) -> Self {
        let firsts = work.plan.apply.first().into_iter();
        let first = firsts.chain(work.plan.redo.first()).min();
        let first = first.copied().unwrap_or(Time::MAX);
        Self {
            before: before.split_off(&first),
            after: after.split_off(&first),
        }
    }

    /// The times at which its rows must be counted apart.
    pub(in crate::kinds) fn starts(&self) -> impl Iterator<Item = Time> {
        self.before.values().chain(self.after.values()).copied()
    }

    /// Gives, for each batch, how many rows stood in its window, and how many it brings if it is
    /// planned. `recorded` says how many had stood in a batch's window before the run.
    pub(in crate::kinds) fn play(
        &self,
        work: Work<'_>,
        mut stored: RowsByStretch,
        delivered: &BTreeMap<Time, RowsByStretch>,
        recorded: impl Fn(Time) -> Option<u64>,
    ) -> BTreeMap<Time, Replacement> {
        // A stored row belongs to the newest batch that starts before it.
        let mut owned = BTreeMap::new();
        for (time, start) in self.before.iter().rev() {
            owned.insert(*time, stored.split_off(start));
        }
        let overwritten_after = |time: Time| {
            let (next, start) = self.before.range((Excluded(time), Unbounded)).next()?;
            Some((*start, recorded(*next)?))
        };

        let mut standing = stored;
        add_up(&mut standing, overwritten_after(Time::MIN));
        let mut replacements = BTreeMap::new();
        for (time, start) in &self.after {
            let removed = standing.split_off(start).values().sum();
            let mut added = 0;
            if work.plan.apply.binary_search(time).is_ok() {
                let rows = delivered.get(time).cloned().unwrap_or_default();
                added = rows.values().sum();
                add_up(&mut standing, rows);
            } else {
                add_up(&mut standing, owned.remove(time).unwrap_or_default());
                add_up(&mut standing, overwritten_after(*time));
            }
            replacements.insert(*time, Replacement { added, removed });
        }
        replacements
    }
}
