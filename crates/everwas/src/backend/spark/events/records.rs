//! A new or stored event as a record, with the key's columns and these:
//!
//! | Column | Holds |
//! | --- | --- |
//! | `row`, `time`, `is_delete`, `mask` | The event, and which of its values are "as before" |
//! | `place`, `sequence`, `rank` | Its place in the order, its `sequence_by` and its `dedupe_by` |
//! | `identity` | A hash of the columns that the query gives |
//! | `origin` | `new`, `version`, or the journal's `journal`, `overwritten`, `replaced`, `truncate` |
//! | `run` | The run that wrote a journal entry |
//! | `stored` | A version's change token, span and position |

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::text::{self, name};
use everwas_spark::{FILE, ROW};
use everwas_table::journal::{self, Action};
use everwas_table::{DataFile, Draft, JournalFile};

use super::Feed;
use crate::backend::spark::steps::{row_hash, token};

/// The columns of a record that depend on where it comes from, each as SQL.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub name: &'a str,
    pub is_delete: &'a str,
    pub mask: &'a str,
    pub run: &'a str,
    pub stored: &'a str,
}

impl Origin<'_> {
    pub(super) const NEW: Self = Self {
        name: "'new'",
        is_delete: "false",
        mask: "CAST(NULL AS STRING)",
        run: "0L",
        stored: "NULL",
    };
}

impl Feed<'_> {
    /// A query for a record of each row of the query `rows`.
    pub(super) fn record(self, rows: &str, origin: Origin<'_>) -> Result<String> {
        let steps = self.steps;
        let time = steps.row_time();
        let sequence = steps.sequence()?;
        let place = if steps.bound.sequence.is_empty() {
            time.clone()
        } else {
            let is_sequenced = format!("{time} >= {}", text::time(self.rules.sequenced_from));
            format!(
                "named_struct('time', IF({is_sequenced}, {}, {time}), 'sequence', \
                 IF({is_sequenced}, {sequence}, NULL))",
                text::time(Time::MAX)
            )
        };
        let Origin {
            name: origin,
            is_delete,
            mask,
            run,
            stored,
        } = origin;
        Ok(format!(
            "SELECT {}, struct({}) AS row, {time} AS time, {is_delete} AS is_delete, {mask} AS mask,
  {place} AS place, {sequence} AS sequence, {} AS rank, {} AS identity,
  {origin} AS origin, {run} AS run, {stored} AS stored\nFROM ({rows})",
            steps.key_items()?,
            text::columns(&steps.bound.data),
            steps.rank()?,
            row_hash(steps.bound.given.fields()),
        ))
    }

    /// A query for the records of the entries of these journal files.
    pub(super) fn entries(self, draft: &Draft<'_>, files: &[&JournalFile]) -> Result<String> {
        let bound = self.steps.bound;
        let columns = journal::schema(&bound.with_masks(&bound.data));
        let origin = format!(
            "CASE _everwas_action WHEN {} THEN 'replaced' WHEN {} THEN 'overwritten' WHEN {} THEN \
             'truncate' ELSE 'journal' END",
            Action::Replaced as i8,
            Action::Overwritten as i8,
            Action::Truncate as i8
        );
        let origin = Origin {
            name: &origin,
            // An edit to `delete_when` leaves the stored events as they were read.
            is_delete: &format!("_everwas_action = {}", Action::Delete as i8),
            mask: journal::UNCHANGED,
            run: "_everwas_run",
            ..Origin::NEW
        };
        self.record(&self.steps.entries(draft.store(), &columns, files)?, origin)
    }

    /// A query for the records of the versions in the chosen files, and of the events in the journal's
    /// files that reach `since`.
    pub(super) fn stored(
        self,
        draft: &Draft<'_>,
        is_chosen: impl Fn(&DataFile) -> bool,
        since: Time,
    ) -> Result<String> {
        let steps = self.steps;
        let bound = steps.bound;
        let columns = bound.history()?;
        let reason = columns.reason.as_ref();
        let stored = format!(
            "named_struct('mark', {}, 'start', {}, 'finish', IF({}, NULL, {}), 'reason', {}, 'file', \
             {FILE}, 'position', {ROW})",
            token(&bound.detector)?,
            steps.start()?,
            steps.is_open()?,
            text::micros(&name(columns.to.name())),
            reason.map_or_else(|| Origin::NEW.mask.to_owned(), |it| name(it.name()))
        );
        let origin = Origin {
            name: "'version'",
            stored: &stored,
            ..Origin::NEW
        };
        let files: Vec<_> = draft.files.iter().filter(|it| is_chosen(it)).collect();
        let journal = draft.state.contents.journal.iter();
        let journal: Vec<_> = journal.filter(|file| file.last >= since).collect();
        Ok(format!(
            "{}\nUNION ALL SELECT * FROM ({}) WHERE origin <> 'truncate'",
            self.record(
                &steps.live_rows(draft.store(), &bound.table, &files)?,
                origin
            )?,
            self.entries(draft, &journal)?
        ))
    }
}
