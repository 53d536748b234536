//! Writes what a pass over snapshots decided: versions to their files, and entries to the journal.

use std::iter::repeat;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::history::Ending;
use everwas_rules::time::Time;
use everwas_table::journal::Action;
use everwas_table::{Deletions, Role, Select, Sink, Store, WritePartition, journal};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::slot::{OpenFiles, Origin};
use crate::attempt::outcome::Effect;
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

/// New values for the overwritten columns of an open version, which are yet to be written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Overwrite {
    origin: Origin,
    snapshot: u32,
    /// The chunk and the row that have the values.
    place: (u32, u32),
}

/// The overwrites of one hash partition. The list is sorted before they are written.
#[derive(Default)]
pub(super) struct Overwrites {
    pub list: Vec<Overwrite>,
    values: Vec<RecordBatch>,
}

impl Overwrites {
    /// Adds those of one snapshot. `values` has a row for each of `origins`.
    pub(super) fn add(&mut self, snapshot: usize, origins: &[Origin], values: RecordBatch) {
        let chunk = rows::number(self.values.len());
        let overwrite = |(origin, row): (&Origin, u32)| Overwrite {
            origin: *origin,
            snapshot: rows::number(snapshot),
            place: (chunk, row),
        };
        self.list.extend(origins.iter().zip(0..).map(overwrite));
        self.values.push(values);
    }

    fn within(&self, origins: Range<Origin>) -> &[Overwrite] {
        let place = |origin| self.list.partition_point(|it| it.origin < origin);
        &self.list[place(origins.start)..place(origins.end)]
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

impl HeldVersions {
    fn origins(&self) -> impl Iterator<Item = Origin> {
        (self.rows.iter()).map(|row| self.first_origin + u64::from(*row))
    }
}

/// Writes versions together with their journal entries.
pub(in crate::backend::local) struct VersionWriter<'a> {
    pub bound: &'a BoundModel,
    pub sink: &'a Sink<'a>,
    /// The times of the run's snapshots.
    pub times: &'a [Time],
    /// Whether the first of `times` is the table's first snapshot.
    pub is_first: bool,
    pub effect: Mutex<Effect>,
}

impl VersionWriter<'_> {
    fn first_start(&self, versions: &RecordBatch) -> Result<Time> {
        let starts = self.bound.history()?.starts(versions)?;
        Ok(starts
            .iter()
            .min()
            .map_or(Time::MAX, |it| Time::from_micros(*it)))
    }

    fn changes_from(&self, time: Time) {
        let from = &mut self.effect.lock().from;
        *from = time.min(*from);
    }

    pub(super) fn keep_open(&self, versions: &RecordBatch) -> Result<()> {
        self.bound.store(self.sink, Role::Open, 0, versions)
    }

    /// Notes in the journal that these versions opened. Those of the table's first snapshot get no
    /// entry, so the journal grows with the changes alone.
    pub(super) fn note_opened(&self, versions: &RecordBatch, snapshot: usize) -> Result<()> {
        if self.is_first && snapshot == 0 {
            return Ok(());
        }
        self.changes_from(self.first_start(versions)?);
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

    /// `versions` after all their overwrites. To the journal, each of those drops the version and
    /// opens it again.
    fn overwrite(
        &self,
        mut versions: RecordBatch,
        origins: &[Origin],
        all: &Overwrites,
    ) -> Result<RecordBatch> {
        let own = origins.iter().map(|origin| all.within(*origin..origin + 1));
        let mut waiting: Vec<_> = own.zip(0..).filter(|(own, _)| !own.is_empty()).collect();
        while !waiting.is_empty() {
            let due: Vec<u32> = waiting.iter().map(|(_, row)| *row).collect();
            let next = || waiting.iter().map(|(own, _)| own[0]);
            let times = || next().map(|it| self.times[it.snapshot as usize].micros());
            let columns = &self.bound.overwritten.columns;
            let values = rows::pick(&all.values, columns, next().map(|it| it.place))?;
            let old = rows::take(&versions, &due)?;
            let new = rows::overlay(&old, &values)?;
            let overwritten = self.first_start(&old)?;
            *self.effect.lock() += Effect {
                overwritten,
                ..Effect::default()
            };
            self.note(&old, times().collect(), Action::Dropped)?;
            self.note(&new, times().collect(), Action::Opened)?;

            let mut picks: Vec<_> = rows::numbers(origins.len()).map(|row| (0, row)).collect();
            for (row, place) in due.into_iter().zip(0..) {
                picks[row as usize] = (1, place);
            }
            let values = rows::pick(&[versions.clone(), new], columns, picks)?;
            versions = rows::overlay(&versions, &values)?;
            waiting.retain_mut(|(own, _)| own.split_off_first().is_some() && !own.is_empty());
        }
        Ok(versions)
    }

    /// Writes versions that were open, each after its overwrites and as its end says, or still open
    /// if it has none. All three lists are by rising origin.
    fn settle(
        &self,
        versions: RecordBatch,
        origins: &[Origin],
        ends: &[VersionEnd],
        overwrites: &Overwrites,
    ) -> Result<()> {
        let versions = &self.overwrite(versions, origins, overwrites)?;
        let ends = match_up(origins.iter().copied(), ends);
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
                Some(Ending::Dropped) => {
                    self.changes_from(self.first_start(&chosen)?);
                    self.note(&chosen, noted_at, Action::Dropped)?;
                }
                Some(ending) => {
                    self.changes_from(ends().map(|end| end.at).fold(Time::MAX, Time::min));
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
    pub(super) fn settle_held(
        &self,
        mut held: Vec<HeldVersions>,
        ends: &[VersionEnd],
        overwrites: &Overwrites,
    ) -> Result<()> {
        // A chunk of a later snapshot opens few versions, so those of many are written together.
        held.sort_unstable_by_key(|it| it.first_origin);
        let mut groups: Vec<Vec<_>> = Vec::new();
        let mut count = 0;
        for held in held {
            count += held.rows.len();
            if let Some(group) = groups.last_mut().filter(|_| count <= rows::CHUNK_ROWS) {
                group.push(held);
            } else {
                count = held.rows.len();
                groups.push(vec![held]);
            }
        }
        groups.into_par_iter().try_for_each(|group| {
            let origins: Vec<_> = group.iter().flat_map(HeldVersions::origins).collect();
            let chunks = group.iter().map(|it| &it.versions);
            let versions = concat_batches(group[0].versions.schema_ref(), chunks).or_bug()?;
            self.settle(versions, &origins, ends, overwrites)
        })
    }

    /// Fetches the stored versions that end or are overwritten, deletes their rows, and writes them
    /// again.
    pub(super) fn settle_stored(
        &self,
        store: &Store,
        open: &OpenFiles<'_>,
        mut ends: Vec<VersionEnd>,
        overwrites: &Overwrites,
        deletions: &Deletions,
    ) -> Result<()> {
        ends.par_sort_unstable_by_key(|end| end.origin);
        open.try_for_each(|_, first, file| {
            let from = ends.partition_point(|end| end.origin < first);
            let to = ends.partition_point(|end| end.origin < first + file.rows);
            let ends = &ends[from..to];
            let overwritten = overwrites.within(first..first + file.rows);
            let mut positions: RoaringTreemap = ends.iter().map(|end| end.origin - first).collect();
            positions.extend(overwritten.iter().map(|it| it.origin - first));
            if positions.is_empty() {
                return Ok(());
            }
            file.open(store)?
                .read(&self.bound.table, Select::Only(&positions), |chunk| {
                    let origins: Vec<_> = chunk.positions.iter().map(|at| first + at).collect();
                    self.settle(chunk.batch, &origins, ends, overwrites)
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
