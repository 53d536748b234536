//! Counts the changes of a run, and turns its faults into errors.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::text;
use everwas_spark::text::{list, string};

use super::fate::Fate;
use super::fold::{Fold, STORED};
use crate::attempt::outcome::Effect;
use crate::attempt::restart::{AttemptResult, RestartReason};
use crate::backend::errors::two_open_versions;
use crate::backend::spark::steps::SparkSteps;
use crate::report::Counts;

/// The changes of a run, counted.
#[derive(Default)]
pub(super) struct ChangeSummary {
    pub counts: BTreeMap<Time, Counts>,
    /// How many rows of each snapshot have deleted their key.
    pub flagged: BTreeMap<Time, u64>,
    pub effect: Effect,
    pub stale_rows: u64,
    pub uncovered_days: BTreeSet<Time>,
    /// How many rows go to data files.
    pub written: u64,
    /// How many stored rows are deleted.
    pub deleted: u64,
    /// The new journal entries that hold only a key and a span.
    pub short_entries: NewEntries,
    /// The new journal entries that hold a whole row.
    pub whole_entries: NewEntries,
}

/// How many entries the journal gets for each batch time.
pub(super) type NewEntries = BTreeMap<Time, u64>;

impl SparkSteps<'_> {
    /// Counts the changes. It fails, or restarts the run, if any is a fault.
    pub(super) fn summarize(self, fold: &Fold<'_>, changes: &str) -> AttemptResult<ChangeSummary> {
        let mut groups = self.cluster.numbers(&format!(
            "SELECT array_position(array({}), _everwas_fate), _everwas_opened, _everwas_ended, \
             _everwas_is_deleted,
  _everwas_is_flagged, _everwas_is_updated,
  IF(_everwas_fate = 'dropped', {} div {DAY}L, 0L), count(*),
  max(greatest(IF(_everwas_opened = {stored}, NULL, _everwas_start), _everwas_end, {stored})),
  min(_everwas_start), min(_everwas_end)
FROM {changes} GROUP BY 1, 2, 3, 4, 5, 6, 7",
            list(Fate::ALL.map(|fate| string(fate.name()))),
            text::cut("_everwas_end", Grain::Date),
            stored = text::time(STORED),
        ))?;
        // This puts the faults first.
        groups.sort_unstable();
        let mut summary = ChangeSummary::default();
        for [
            fate,
            opened,
            ended,
            is_deleted,
            is_flagged,
            is_updated,
            day,
            count,
            latest,
            first_start,
            first_end,
        ] in groups
        {
            let fate = Fate::at_position(fate).ok_or("no such fate").or_bug()?;
            let opened = Time::from_micros(opened);
            let ended = Time::from_micros(ended);
            let is_deleted = is_deleted != 0;
            let count = count.unsigned_abs();
            let key = || self.key_with_fate(changes, fate);
            match fate {
                Fate::Doubled => return Err(two_open_versions(&key()?).into()),
                Fate::Duplicate => return Err(RestartReason::DuplicateKeys.into()),
                Fate::Timeless => return Err(self.bound.no_time(&key()?).into()),
                Fate::Stale => {
                    summary.stale_rows += count;
                    continue;
                }
                Fate::Open | Fate::Superseded | Fate::Ended | Fate::Dropped | Fate::Overwritten => {
                    self.bound
                        .history()?
                        .check_time(Time::from_micros(latest))?;
                }
            }

            let effect = &mut summary.effect;
            let first_start = Time::from_micros(first_start);
            if fate == Fate::Dropped || (opened != STORED && is_updated == 0) {
                effect.from = effect.from.min(first_start);
            }
            if fate == Fate::Overwritten {
                effect.overwritten = effect.overwritten.min(first_start);
            } else if matches!(fate, Fate::Superseded | Fate::Ended) {
                effect.from = effect.from.min(Time::from_micros(first_end));
            }
            if opened == STORED {
                summary.deleted += count;
            } else {
                let counts = summary.counts.entry(opened).or_default();
                if is_updated == 0 {
                    counts.opened += count;
                } else {
                    counts.updated += count;
                }
                // A version of the table's first snapshot has no entry for its opening.
                let is_first_snapshot = fold.is_first && Some(&opened) == fold.times.first();
                if !is_first_snapshot {
                    *summary.short_entries.entry(opened).or_default() += count;
                }
            }

            if fate == Fate::Open {
                summary.written += count;
                continue;
            }
            if fate == Fate::Overwritten {
                *summary.whole_entries.entry(ended).or_default() += count;
                continue;
            }
            if is_flagged != 0 {
                *summary.flagged.entry(ended).or_default() += count;
            }
            let counts = summary.counts.entry(ended).or_default();
            if is_deleted {
                counts.deleted += count;
            } else {
                counts.closed += count;
            }
            if fate == Fate::Dropped {
                *summary.whole_entries.entry(ended).or_default() += count;
                if is_deleted {
                    summary.uncovered_days.insert(Time::from_micros(day * DAY));
                }
            } else {
                *summary.short_entries.entry(ended).or_default() += count;
                summary.written += count;
            }
        }
        Ok(summary)
    }

    /// One key that has this fate, as messages show it.
    fn key_with_fate(self, changes: &str, fate: Fate) -> Result<String> {
        let fate = fate.name();
        let keys = self.sample_keys(changes, &format!("_everwas_fate = '{fate}'"))?;
        Ok(keys.into_iter().next().unwrap_or_default())
    }
}
