//! Writes what was decided of a feed's events: versions, journal entries and deletions.

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::{FILE, ROW};
use everwas_table::journal::{Action, UNCHANGED};
use everwas_table::{Deletions, Draft, Written};

use super::Feed;
use super::truncates::Truncates;
use crate::backend::spark::stored::store_entries;
use crate::backend::spark::versions::VersionSpan;
use crate::report::Counts;

/// What a run does to a draft.
pub(super) struct EventChanges {
    /// All but `unchanged`.
    pub counts: Counts,
    /// How many of the new events are written as versions.
    pub stored: u64,
    pub deletions: Deletions,
    pub written: Written,
}

impl Feed<'_> {
    pub(super) fn write(
        self,
        settled: &str,
        decided: &str,
        truncates: Option<&Truncates>,
        draft: &Draft<'_>,
    ) -> Result<EventChanges> {
        let steps = self.steps;
        let found = steps.cluster.numbers::<9>(&format!(
            "SELECT count_if(is_written), count_if(is_written AND origin = 'new'),
  count_if(is_written AND NOT is_same_start), count_if(is_written AND is_same_start AND is_same_end),
  count_if(has_ended AND NOT is_ended), count_if(has_ended AND is_ended),
  count_if(is_displaced AND NOT is_same_start), count_if(is_displaced),
  (SELECT count_if(is_displaced) FROM {settled})
FROM (SELECT *, is_written AND finish IS NOT NULL AND NOT (is_same_start AND is_same_end) AS has_ended \
             FROM {decided})"
        ))?;
        let found = found.first().copied().unwrap_or_default();
        let [
            versions,
            stored,
            opened,
            updated,
            closed,
            deleted,
            moved,
            displaced,
            beaten,
        ] = found.map(i64::unsigned_abs);

        let mut written = self.note(settled, decided, truncates, draft)?;
        if steps.needs(versions) {
            written += self.store(decided, draft)?;
        }
        let mut deletions = Deletions::default();
        if steps.needs(displaced + beaten) {
            let rows = format!(
                "SELECT version.file AS {FILE}, version.position AS {ROW} FROM {decided} WHERE \
                 is_displaced
UNION ALL SELECT stored.file, stored.position FROM {settled} WHERE is_displaced"
            );
            let files: Vec<_> = draft.files.iter().collect();
            deletions = steps.copied_rows(draft.store(), &rows, &files)?;
        }
        if deletions.rows() != displaced + beaten {
            return Err("Spark named other rows to delete than it had displaced").or_bug();
        }
        let mut counts = Counts::default();
        counts.opened = opened;
        counts.updated = updated;
        counts.closed = closed;
        counts.deleted = deleted;
        counts.removed = moved + beaten;
        Ok(EventChanges {
            counts,
            stored,
            deletions,
            written,
        })
    }

    fn store(self, decided: &str, draft: &Draft<'_>) -> Result<Written> {
        let rows = format!(
            "SELECT wanted.*, start AS _everwas_start, finish AS _everwas_end, is_ended AS \
             _everwas_is_deleted FROM {decided} WHERE is_written"
        );
        self.steps.store_versions(&rows, draft)
    }

    /// Puts events into the journal, each at its own time.
    fn note(
        self,
        settled: &str,
        decided: &str,
        truncates: Option<&Truncates>,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        let steps = self.steps;
        let mut noted = format!(
            "SELECT row, time, mask, CASE action WHEN 'delete' THEN {}Y WHEN 'quiet' THEN {}Y ELSE {}Y \
             END AS action FROM {decided} WHERE action IS NOT NULL
UNION ALL SELECT row, time, IF(is_delete, NULL, mask), {}Y FROM {settled} WHERE is_loser",
            Action::Delete as i8,
            Action::Quiet as i8,
            Action::Overwritten as i8,
            Action::Replaced as i8
        );
        if let Some(Truncates { records, .. }) = truncates {
            noted = format!(
                "{noted}\nUNION ALL SELECT row, time, NULL, {}Y FROM {records} WHERE is_fresh",
                Action::Truncate as i8
            );
        }
        let span = format!("SELECT count(*), min(time), max(time) FROM ({noted})");
        let [count, first, last] = steps.cluster.numbers(&span)?.pop().unwrap_or_default();
        if !steps.needs(count.unsigned_abs()) {
            return Ok(Written::default());
        }
        let span = VersionSpan {
            start: &self.cut("_everwas_own_time"),
            end: "NULL",
            is_deleted: "false",
            is_stored: "false",
        };
        let entries = format!(
            "SELECT {}, timestamp_micros(_everwas_own_time) AS _everwas_time, _everwas_action
FROM (SELECT row.*, mask AS {UNCHANGED}, time AS _everwas_own_time, action AS _everwas_action FROM \
             ({noted}))",
            steps.version(&steps.bound.journal_columns(true), span)?
        );
        let span = (Time::from_micros(first), Time::from_micros(last));
        store_entries(steps.cluster, draft, &entries, true, span, None)
    }
}
