//! The guard of a period overwrite.
//!
//! A run writes only the rows that no later batch overwrites. To judge each batch, it plays them
//! all in order on numbers alone: time is cut at each batch's start, and a batch replaces the
//! number of rows in each stretch from its own start on.
//!
//! The rows that a late batch would have met are partly gone, as the next batch has overwritten
//! them. That batch's record says how many they were.
//!
//! # Example
//!
//! Batches start on the 1st and the 3rd, and one that starts on the 2nd comes late. The table has
//! 50 rows for the 2nd, and the record of the last batch says that it replaced 50. So the late
//! batch replaces 100, and the last one's record then gets the late one's rows from the 3rd on.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use arrow::datatypes::FieldRef;
use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft};

use super::{check_replacement, count_rows};
use crate::backend::cuts::{Cuts, RowsByStretch, add_up};
use crate::backend::steps::Replacement;
use crate::kinds::work::Work;

/// Where each batch's window starts, by the time of the batch.
pub(in crate::kinds) type Starts = BTreeMap<Time, Time>;

/// The batches from the first that a run applies or takes back, before and after that run.
pub(in crate::kinds) struct Replay {
    before: Starts,
    after: Starts,
    pub cuts: Cuts,
}

impl Replay {
    pub(in crate::kinds) fn new(
        work: Work<'_>,
        column: &FieldRef,
        mut before: Starts,
        mut after: Starts,
    ) -> Self {
        let firsts = work
            .plan
            .apply
            .first()
            .into_iter()
            .chain(work.plan.redo.first());
        let first = firsts.min().copied().unwrap_or(Time::MAX);
        let before = before.split_off(&first);
        let after = after.split_off(&first);
        let cuts = Cuts::new(column, before.values().chain(after.values()).copied());
        Self {
            before,
            after,
            cuts,
        }
    }

    /// Counts the rows of the `files` that the table had, of which the run has `removed` some.
    pub(in crate::kinds) fn stored_rows(
        &self,
        work: Work<'_>,
        files: &[DataFile],
        removed: u64,
        draft: &Draft<'_>,
    ) -> Result<RowsByStretch> {
        match self.after.first_key_value() {
            // The usual run has one new batch, and all that it removes is in that one's window.
            Some((_, start)) if self.after.len() == 1 && self.before.is_empty() => {
                Ok([(*start, removed)].into())
            }
            Some(_) | None => count_rows(work, &self.cuts, draft, files),
        }
    }

    /// Judges the planned batches. Gives, for each batch, how many rows stood in its window.
    pub(in crate::kinds) fn judge(
        &self,
        work: Work<'_>,
        mut stored: RowsByStretch,
        delivered: &BTreeMap<Time, RowsByStretch>,
        draft: &Draft<'_>,
    ) -> Result<BTreeMap<Time, u64>> {
        // A stored row belongs to the newest batch that starts before it.
        let mut owned = BTreeMap::new();
        for (time, start) in self.before.iter().rev() {
            owned.insert(*time, stored.split_off(start));
        }
        let overwritten_after = |time: Time| {
            let (next, start) = self.before.range((Excluded(time), Unbounded)).next()?;
            Some((*start, draft.state.contents.batches.get(next)?.replaced?))
        };

        let mut standing = stored;
        add_up(&mut standing, overwritten_after(Time::MIN));
        let mut replaced = BTreeMap::new();
        for (time, start) in &self.after {
            let removed = standing.split_off(start).values().sum();
            replaced.insert(*time, removed);
            if work.plan.apply.binary_search(time).is_ok() {
                let rows = delivered.get(time).cloned().unwrap_or_default();
                let added = rows.values().sum();
                check_replacement(work, *time, Replacement { added, removed })?;
                add_up(&mut standing, rows);
            } else {
                add_up(&mut standing, owned.remove(time).unwrap_or_default());
                add_up(&mut standing, overwritten_after(*time));
            }
        }
        Ok(replaced)
    }
}
