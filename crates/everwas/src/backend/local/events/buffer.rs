//! The new events of one hash partition, together with the stored events that they affect.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, RecordBatch};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::CHUNK_ROWS;
use everwas_rules::history::ChangeToken;
use everwas_rules::time::Time;
use everwas_table::journal;

use crate::schema::bound::BoundModel;

/// The memory that an event takes besides its row.
pub(super) const BYTES_PER_EVENT: usize = 2 * size_of::<EventRecord>() + 32;

/// Where an event was found. Events with one key and place are sorted in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EventOrigin {
    Version,
    /// A version's row before it was overwritten, from the journal.
    Overwritten,
    Journal,
    Replaced,
    New,
}

/// An event's place in the order. Of the events of a key with one place, only one counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Time(Time),
    /// The rank of its sequence among all in the buffer.
    Sequence(usize),
}

/// One event, new or stored, and where its row is in the [`EventBuffer`].
#[derive(Clone, Copy)]
pub(super) struct EventRecord {
    /// A number that stands for the key. It is zero for a truncate.
    pub key: u32,
    pub place: Place,
    /// Its own time.
    pub time: Time,
    pub origin: EventOrigin,
    pub is_delete: bool,
    /// Whether the buffer has all the events of its key.
    pub has_past: bool,
    /// The number of the run that wrote a journal entry, or that first read a new event if a
    /// restatement needs that.
    pub run: u32,
    pub token: ChangeToken,
    /// A hash of the columns that the query gives.
    pub identity: u64,
    pub chunk: u32,
    pub row: u32,
}

/// The events of one hash partition, in memory.
#[derive(Default)]
pub(super) struct EventBuffer {
    pub chunks: Vec<RecordBatch>,
    /// Sorted by key, place, origin, identity and run.
    pub records: Vec<EventRecord>,
    /// The truncates, both stored and new, in no order.
    pub truncates: Vec<EventRecord>,
    pub null_keys: u64,
    /// For each chunk of stored versions, the number of its file in the draft and its rows'
    /// positions.
    pub positions: HashMap<u32, (usize, Vec<u64>)>,
}

impl EventBuffer {
    /// The records in portions for threads to take, with no key split between two.
    pub(super) fn portions(&self) -> Vec<&[EventRecord]> {
        let mut portions = Vec::new();
        let mut rest = self.records.as_slice();
        while let Some(last) = rest.get(CHUNK_ROWS).or(rest.last()) {
            let portion;
            (portion, rest) = rest.split_at(rest.partition_point(|record| record.key <= last.key));
            portions.push(portion);
        }
        portions
    }

    pub(super) fn chunk_of(&self, record: &EventRecord) -> &RecordBatch {
        &self.chunks[record.chunk as usize]
    }

    /// A stored version's file and its position there. `None` for any other event.
    pub(super) fn position(&self, record: &EventRecord) -> Option<(usize, u64)> {
        self.positions
            .get(&record.chunk)
            .map(|(file, positions)| (*file, positions[record.row as usize]))
    }

    /// Which of an event's values mean "as before", if any do. A chunk that has masks ends in them.
    pub(super) fn mask(&self, record: &EventRecord) -> Option<&str> {
        let chunk = self.chunk_of(record);
        let masks = chunk.columns().last()?.as_string_view_opt()?;
        let row = record.row as usize;
        let has_masks = chunk.schema_ref().fields().last()?.name() == journal::UNCHANGED;
        (has_masks && masks.is_valid(row) && !record.is_delete).then(|| masks.value(row))
    }

    /// The rows of these records, with the columns of `bound.data`.
    pub(super) fn rows<'a>(
        &self,
        bound: &BoundModel,
        records: impl IntoIterator<Item = &'a EventRecord>,
    ) -> Result<RecordBatch> {
        let places = records.into_iter().map(|it| (it.chunk, it.row));
        rows::pick(&self.chunks, &bound.data, places)
    }
}
