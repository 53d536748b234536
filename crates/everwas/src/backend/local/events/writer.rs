//! Writes what was decided of some keys' events: versions, journal entries and deletions.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::CHUNK_ROWS;
use everwas_table::journal::{self, Action};
use everwas_table::{Deletions, Draft, Sink, WritePartition};

use super::buffer::{EventBuffer, EventRecord};
use super::changes::NewVersions;
use crate::schema::bound::BoundModel;

pub(super) struct EventWriter<'a> {
    pub bound: &'a BoundModel,
    pub buffer: &'a EventBuffer,
    pub sink: &'a Sink<'a>,
}

impl EventWriter<'_> {
    /// Writes versions, and returns them as they were stored.
    pub(super) fn store(
        &self,
        NewVersions { spans, rows }: &NewVersions,
    ) -> Result<Vec<RecordBatch>> {
        let span = |row: usize| Some((spans[row].from, spans[row].end));
        self.bound.store_versions(self.sink, rows, span)
    }

    /// Puts events into the journal, each at its own time.
    pub(super) fn note(&self, noted: &[(&EventRecord, Action)]) -> Result<()> {
        let bound = self.bound;
        let grain = bound.history()?.grain;
        for noted in noted.chunks(CHUNK_ROWS) {
            let records = || noted.iter().map(|(record, _)| *record);
            let starts = records().map(|it| grain.cut(it.time).micros()).collect();
            let events = bound.opened(&self.buffer.rows(bound, records())?, starts)?;
            let mut columns = rows::select(&events, &bound.table)?.columns().to_vec();
            let masks: StringViewArray = records().map(|it| self.buffer.mask(it)).collect();
            columns.push(Arc::new(masks));
            let events = rows::batch(&bound.journal_columns(true), columns, noted.len())?;
            let times = records().map(|it| it.time.micros()).collect();
            self.sink.push(
                WritePartition::Journal { whole_rows: true },
                &journal::entries(&events, times, noted.iter().map(|(_, action)| *action))?,
            )?;
        }
        Ok(())
    }

    pub(super) fn delete(&self, versions: &[&EventRecord], draft: &Draft<'_>, into: &Deletions) {
        let positions = versions.iter().filter_map(|it| self.buffer.position(it));
        into.add_among(&draft.files, positions);
    }
}
