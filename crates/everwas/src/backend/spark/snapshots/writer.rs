//! Writes the changes: versions to their files, and entries to the journal.

use everwas_core::error::{OrBug, Result};
use everwas_spark::text::list;
use everwas_spark::{FILE, text};
use everwas_table::journal::Action;
use everwas_table::{DataFile, Deletions, Draft, Role, Written};

use super::fold::{Fold, STORED};
use super::summary::ChangeSummary;
use crate::backend::spark::steps::SparkSteps;
use crate::backend::spark::stored::{
    WRITE_PARTITION, gathered, store_entries, store_gathered_entries, write_partition,
};
use crate::backend::spark::versions::VersionSpan;

pub(super) const IS_VERSION: &str =
    "_everwas_fate IN ('open', 'superseded', 'ended', 'dropped', 'overwritten')";

impl SparkSteps<'_> {
    /// Writes the changes to the data files and the journal. Also gives the rows to delete, which
    /// are the stored versions that ended.
    pub(super) fn write(
        self,
        fold: &Fold<'_>,
        changes: &str,
        summary: &ChangeSummary,
        is_load: bool,
        draft: &Draft<'_>,
        open: &[&DataFile],
    ) -> Result<(Deletions, Written)> {
        let cluster = self.cluster;
        let span = VersionSpan {
            start: "_everwas_start",
            end: "_everwas_end",
            is_deleted: "_everwas_is_deleted",
            is_stored: &format!("{FILE} IS NOT NULL"),
        };
        let versions = || self.write_versions(changes, span, summary, is_load, draft);
        let entries = || self.write_entries(fold, changes, span, summary, is_load, draft);
        let ended = || {
            if !self.needs(summary.deleted) {
                return Ok(Deletions::default());
            }
            let stored = text::time(STORED);
            let rows = format!("SELECT * FROM {changes} WHERE _everwas_opened = {stored}");
            self.copied_rows(draft.store(), &rows, open)
        };
        let (mut written, (entries, deletions)) =
            cluster.both(versions, || cluster.both(entries, ended))?;
        written += entries;
        if deletions.rows() != summary.deleted {
            return Err("Spark named other rows to delete than it had ended").or_bug();
        }
        Ok((deletions, written))
    }

    fn write_versions(
        self,
        changes: &str,
        span: VersionSpan<'_>,
        summary: &ChangeSummary,
        is_load: bool,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        let version = self.version(&self.bound.table, span)?;
        let mut written = Written::default();
        if is_load && summary.written > 0 {
            written += self.store(
                draft,
                Role::Open,
                &format!("SELECT {version} FROM {changes}"),
            )?;
        } else if self.needs(summary.written) {
            let open = write_partition(Role::Open, None);
            let superseded = write_partition(Role::Superseded, None);
            let ended = write_partition(Role::Ended, None);
            let partition_sql = format!(
                "CASE _everwas_fate WHEN 'open' THEN {open} WHEN 'ended' THEN {ended} ELSE \
                 {superseded} END"
            );
            let rows = format!(
                "SELECT {version}, {partition_sql} AS {WRITE_PARTITION}\nFROM {changes} WHERE \
                 _everwas_fate IN ('open', 'superseded', 'ended')"
            );
            written += self.store_gathered(draft, &gathered(&rows, summary.written))?;
        }
        Ok(written)
    }

    fn write_entries(
        self,
        fold: &Fold<'_>,
        changes: &str,
        span: VersionSpan<'_>,
        summary: &ChangeSummary,
        is_load: bool,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        let as_opened = VersionSpan {
            end: "NULL",
            ..span
        };
        // A version of the table's first snapshot has no entry for its opening.
        let mut unnoted = vec![text::time(STORED)];
        if fold.is_first
            && let Some(first) = fold.times.first()
        {
            unnoted.push(text::time(*first));
        }
        let unnoted = list(unnoted);
        let short = format!(
            "SELECT {} FROM {changes} WHERE {IS_VERSION} AND _everwas_opened NOT IN \
             ({unnoted})\nUNION ALL SELECT {} FROM {changes} WHERE _everwas_fate IN \
             ('superseded', 'ended')",
            self.entry(false, as_opened, "_everwas_opened", Action::Opened)?,
            self.entry(false, span, "_everwas_ended", Action::Closed)?,
        );
        let dropped = self.entry(true, as_opened, "_everwas_ended", Action::Dropped)?;
        let whole = format!(
            "SELECT {dropped} FROM {changes} WHERE _everwas_fate IN ('dropped', 'overwritten')"
        );
        let mut written = Written::default();
        for (whole_rows, entries, counts) in [
            (false, short, &summary.short_entries),
            (true, whole, &summary.whole_entries),
        ] {
            let count = counts.values().sum();
            if self.needs(count) {
                let first = counts.keys().next().copied().unwrap_or_default();
                let last = counts.keys().next_back().copied().unwrap_or_default();
                let (cluster, times) = (self.cluster, (first, last));
                // The rows of a load are not kept.
                written += if is_load {
                    store_entries(cluster, draft, &entries, whole_rows, times, None)?
                } else {
                    let entries = gathered(&entries, count);
                    store_gathered_entries(cluster, draft, &entries, whole_rows, times, None)?
                };
            }
        }
        Ok(written)
    }
}
