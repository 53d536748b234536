//! Writes what a pass over snapshots decided: versions to their files, and entries to the journal.

use std::iter::repeat;

use arrow::array::RecordBatch;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::history::Ending;
use everwas_rules::time::Time;
use everwas_table::journal::Action;
use everwas_table::{Deletions, Role, Select, Sink, Store, WritePartition, journal};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::slot::{OpenFiles, Origin};
use crate::schema::bound::BoundModel;

/// The end of an open version, which is yet to be written.
#[derive(Clone, Copy)]
pub(super) struct VersionEnd {
    pub origin: Origin,
    pub at: Time,
    pub ending: Ending,
    snapshot: u32,
}

impl VersionEnd {
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a run has fewer than 2^24 snapshots"
    )]
    pub(super) fn new(origin: Origin, at: Time, ending: Ending, snapshot: usize) -> Self {
        Self {
            origin,
            at,
            ending,
            snapshot: snapshot as u32,
        }
    }
}

/// Versions that this run opened from one chunk of rows, and that a later snapshot may still end.
pub(super) struct HeldVersions {
    /// The origin of that chunk's first row.
    pub first_origin: Origin,
    /// The row that each version came from, rising.
    pub rows: Vec<u32>,
    pub versions: RecordBatch,
}

/// Writes versions together with their journal entries.
pub(in crate::backend::local) struct VersionWriter<'a> {
    pub bound: &'a BoundModel,
    pub sink: &'a Sink<'a>,
    /// The times of the run's snapshots.
    pub times: &'a [Time],
    /// Whether the first of `times` is the table's first snapshot.
    pub is_first: bool,
}

impl VersionWriter<'_> {
    pub(super) fn keep_open(&self, versions: &RecordBatch) -> Result<()> {
        self.bound.store(self.sink, Role::Open, 0, versions)
    }

    /// Notes in the journal that these versions opened. Those of the table's first snapshot get no
    /// entry, so the journal grows with the changes alone.
    pub(super) fn note_opened(&self, versions: &RecordBatch, snapshot: usize) -> Result<()> {
        if self.is_first && snapshot == 0 {
            return Ok(());
        }
        self.note(
            versions,
            vec![self.times[snapshot].micros(); versions.num_rows()],
            Action::Opened,
        )
    }

    /// Puts `new` open versions in the place of `old` ones. To the journal, the old were dropped
    /// and the new opened.
    pub(in crate::backend::local) fn swap(
        &self,
        old: &RecordBatch,
        new: &RecordBatch,
        snapshot: usize,
    ) -> Result<()> {
        self.note(
            old,
            vec![self.times[snapshot].micros(); old.num_rows()],
            Action::Dropped,
        )?;
        self.note_opened(new, snapshot)?;
        self.keep_open(new)
    }

    /// Writes a journal entry for each version. `times` are those of their batches.
    fn note(&self, versions: &RecordBatch, times: Vec<i64>, action: Action) -> Result<()> {
        // A dropped version is in no data file, so the journal keeps all of it for a repair to
        // bring back.
        let whole_rows = action == Action::Dropped;
        let noted = rows::select(versions, &self.bound.journal_columns(whole_rows))?;
        self.sink.push(
            WritePartition::Journal { whole_rows },
            &journal::entries(&noted, times, repeat(action))?,
        )
    }

    /// Writes versions that were open, each as its end says, or still open if it has none.
    fn settle(&self, versions: &RecordBatch, ends: &[Option<&VersionEnd>]) -> Result<()> {
        for ending in [
            None,
            Some(Ending::Changed),
            Some(Ending::Deleted),
            Some(Ending::Dropped),
        ] {
            let is_chosen = |end: Option<&VersionEnd>| end.map(|end| end.ending) == ending;
            if !ends.iter().copied().any(is_chosen) {
                continue;
            }
            let chosen = rows::filter(versions, |row| is_chosen(ends[row]))?;
            let ends = || ends.iter().filter(|end| is_chosen(**end)).flatten();
            let noted_at = ends()
                .map(|end| self.times[end.snapshot as usize].micros())
                .collect();
            match ending {
                None => self.keep_open(&chosen)?,
                Some(Ending::Dropped) => self.note(&chosen, noted_at, Action::Dropped)?,
                Some(ending) => {
                    let closed = self.bound.close(
                        self.sink,
                        &chosen,
                        ends().map(|end| end.at.micros()).collect(),
                        ending,
                    )?;
                    self.note(&closed, noted_at, Action::Closed)?;
                }
            }
        }
        Ok(())
    }

    /// Writes the held versions, closed if they are among `ends`, which are by rising origin.
    pub(super) fn settle_held(&self, held: Vec<HeldVersions>, ends: Vec<VersionEnd>) -> Result<()> {
        held.into_par_iter().try_for_each(move |held| {
            let origins = held
                .rows
                .iter()
                .map(|row| held.first_origin + u64::from(*row));
            self.settle(&held.versions, &match_up(origins, &ends))
        })
    }

    /// Fetches the stored versions that end, deletes their rows, and writes them again as closed.
    pub(super) fn settle_stored(
        &self,
        store: &Store,
        open: &OpenFiles<'_>,
        mut ends: Vec<VersionEnd>,
        deletions: &Deletions,
    ) -> Result<()> {
        ends.par_sort_unstable_by_key(|end| end.origin);
        open.files.par_iter().try_for_each(|(first, file)| {
            let from = ends.partition_point(|end| end.origin < *first);
            let to = ends.partition_point(|end| end.origin < first + file.rows);
            let ends = &ends[from..to];
            if ends.is_empty() {
                return Ok(());
            }
            let positions =
                RoaringTreemap::from_sorted_iter(ends.iter().map(|end| end.origin - first))
                    .or_bug()?;
            file.open(store)?
                .read(&self.bound.table, Select::Only(&positions), |chunk| {
                    let origins = chunk.positions.iter().map(|position| first + position);
                    self.settle(&chunk.batch, &match_up(origins, ends))
                })?;
            deletions.add(file, positions);
            Ok(())
        })
    }
}

/// The end of each of these origins, if it has one. Both rise.
fn match_up(
    origins: impl Iterator<Item = Origin>,
    ends: &[VersionEnd],
) -> Vec<Option<&VersionEnd>> {
    let mut origins = origins.peekable();
    let first = origins.peek().copied().unwrap_or(0);
    let mut ends = ends[ends.partition_point(|end| end.origin < first)..]
        .iter()
        .peekable();
    origins
        .map(|origin| ends.next_if(|end| end.origin == origin))
        .collect()
}
