//! Counts the changes of a run, and turns its faults into errors.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::OrBug;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::text;
use everwas_spark::text::{list, string};

use super::fold::{Fold, STORED};
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::errors::two_open_versions;
use crate::backend::spark::steps::SparkSteps;
use crate::report::Counts;

/// The changes of a run, counted.
#[derive(Default)]
pub(super) struct ChangeSummary {
    pub counts: BTreeMap<Time, Counts>,
    pub stale_rows: u64,
    pub uncovered_days: BTreeSet<Time>,
    /// How many rows go to data files.
    pub written: u64,
    pub deleted: u64,
    /// The batch times of the new journal entries that hold only a key and a span.
    pub noted: [BTreeSet<Time>; 2],
}

impl SparkSteps<'_> {
    /// Counts the changes. It fails, or restarts the run, if any is a fault.
    pub(super) fn summarize(self, fold: &Fold<'_>, changes: &str) -> AttemptResult<ChangeSummary> {
        let mut groups = self.cluster.numbers(&format!(
            "SELECT array_position(array({}), _everwas_fate), _everwas_opened, _everwas_ended, \
             _everwas_is_deleted,
  IF(_everwas_fate = 'dropped', {} div {DAY}L, 0L), count(*),
  max(greatest(IF(_everwas_opened = {stored}, NULL, _everwas_start), _everwas_end, {stored}))
FROM {changes} GROUP BY 1, 2, 3, 4, 5",
            list(FATES.map(string)),
            text::cut("_everwas_end", Grain::Date),
            stored = text::time(STORED),
        ))?;
        groups.sort_unstable();
        let mut summary = ChangeSummary::default();
        for [fate, opened, ended, is_deleted, day, count, latest] in groups {
            let fate = *usize::try_from(fate - 1)
                .ok()
                .and_then(|fate| FATES.get(fate))
                .ok_or("no such fate")
                .or_bug()?;
            let opened = Time::from_micros(opened);
            let ended = Time::from_micros(ended);
            let count = count.unsigned_abs();
            let key = || {
                Ok::<_, crate::Error>(
                    self.sample_keys(changes, &format!("_everwas_fate = '{fate}'"))?
                        .into_iter()
                        .next()
                        .unwrap_or_default(),
                )
            };
            match fate {
                "doubled" => return Err(two_open_versions(&key()?).into()),
                "duplicate" => return Err(AttemptError::Restart(RestartReason::DuplicateKeys)),
                "timeless" => return Err(self.bound.no_time(&key()?).into()),
                "stale" => {
                    summary.stale_rows += count;
                    continue;
                }
                _ => self
                    .bound
                    .history()?
                    .check_time(Time::from_micros(latest))?,
            }
            if opened == STORED {
                summary.deleted += count;
            } else {
                summary.counts.entry(opened).or_default().opened += count;
                summary.noted[0].extend(
                    Some(opened).filter(|time| !fold.is_first || Some(time) != fold.times.first()),
                );
            }
            if fate != "open" {
                let counts = summary.counts.entry(ended).or_default();
                *(if is_deleted == 0 {
                    &mut counts.closed
                } else {
                    &mut counts.deleted
                }) += count;
                summary.noted[usize::from(fate == "dropped")].insert(ended);
            }
            if fate == "dropped" {
                summary
                    .uncovered_days
                    .extend((is_deleted != 0).then(|| Time::from_micros(day * DAY)));
            } else {
                summary.written += count;
            }
        }
        Ok(summary)
    }
}
