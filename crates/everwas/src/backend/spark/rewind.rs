//! Takes a history back to how it stood before a batch, on the cluster.
//!
//! A key and a start name one version, and its first journal entry from that batch on tells how it
//! stood before. One query picks those first entries. Every stored version that has one is deleted.
//! It is written again as open if the entry closed it, and a dropped version comes back from the
//! entry itself, which has the whole row.
//!
//! For example, a rewind to before 3 March finds that a key's version of 1 March was first closed,
//! and its version of 3 March first opened. Both rows are deleted, and that of 1 March is written
//! again as open. `backend/local/rewind.rs` does the same on this machine.

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::{FILE, ROW, text};
use everwas_table::journal::Action;
use everwas_table::{Deletions, Draft, JournalFile, Role, Written, journal};

use super::steps::SparkSteps;
use super::versions::VersionSpan;
use crate::backend::errors::lacks_versions;
use crate::backend::files::is_affected;

impl SparkSteps<'_> {
    /// Deletes the versions that have entries from `from` on, and opens again those that were open
    /// before.
    pub(super) fn rewind(
        self,
        from: Time,
        files: &[&JournalFile],
        draft: &Draft<'_>,
    ) -> Result<(Deletions, Written)> {
        if files.is_empty() {
            return Ok(Default::default());
        }
        let table = &self.bound.table;
        let versions = self.bound.history()?;
        let start = self.start()?;
        let keys = self.key_items()?;
        let columns = text::columns(table);
        let closed = Action::Closed as i8;
        let dropped = Action::Dropped as i8;
        let opened = Action::Opened as i8;
        let entries = self.entries(draft.store(), &journal::schema(table), files)?;
        let entries = format!(
            "SELECT *, {keys} FROM ({entries}) WHERE unix_micros(_everwas_time) >= {}",
            text::time(from)
        );
        let entries = self.cluster.view("entries", &entries)?;
        let firsts = self.cluster.keep(
            "first_entries",
            &format!(
                "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY {}, {start}
  ORDER BY _everwas_time, _everwas_run, _everwas_action) AS _everwas_place FROM {entries}) WHERE \
                 _everwas_place = 1",
                self.key_list()
            ),
        )?;
        let never = text::time(Time::MAX);
        let end = text::micros(&text::name(versions.to.name()));
        let earliest = self.cluster.numbers(&format!(
            "SELECT coalesce(min(IF(_everwas_action = {opened}, {start}, NULL)), {never}),
  coalesce(min(IF({}, NULL, {end})), {never}) FROM {entries}",
            self.is_open()?
        ))?;
        let [first_start, first_end] = earliest
            .first()
            .copied()
            .unwrap_or_default()
            .map(Time::from_micros);

        let affected: Vec<_> = draft
            .files
            .iter()
            .filter(|file| is_affected(versions, file, first_start, first_end))
            .collect();
        let stored = self.live_rows(draft.store(), table, &affected)?;
        let found = self.cluster.keep(
            "taken_back",
            &format!(
                "SELECT stored.*, firsts._everwas_action FROM (SELECT *, {keys}, {start} AS \
                 _everwas_start FROM ({stored})) AS stored
JOIN (SELECT {}, {start} AS _everwas_start, _everwas_action FROM {firsts}) AS firsts
ON {} AND stored._everwas_start = firsts._everwas_start",
                self.key_list(),
                self.same_key("stored", "firsts")
            ),
        )?;
        let count =
            |rows: &str| format!("(SELECT count(*) FROM {rows} WHERE _everwas_action = {closed})");
        if self
            .cluster
            .numbers(&format!("SELECT {} <> {}", count(&firsts), count(&found)))?
            == [[1]]
        {
            return Err(lacks_versions(draft.store()));
        }
        let reopened = format!(
            "SELECT /*+ REBALANCE */ {} FROM (SELECT {columns} FROM {found} WHERE _everwas_action \
             = {closed}
UNION ALL SELECT {columns} FROM {firsts} WHERE _everwas_action = {dropped})",
            self.version(table, VersionSpan::reopened(&start))?
        );
        Ok((
            self.copied_rows(
                draft.store(),
                &format!("SELECT {FILE}, {ROW} FROM {found}"),
                &affected,
            )?,
            self.store(draft, Role::Open, &reopened)?,
        ))
    }
}
