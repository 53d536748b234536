//! Takes a history back to how it stood before a batch, by undoing what its journal lists.
//!
//! A key and a start name one version. The first journal entry of a version from that batch on
//! tells how it stood before: if it was opened it did not exist, and if it was closed or dropped it
//! was open. Versions with no such entry stay as they are.
//!
//! # Example
//!
//! Rewinding one key to before the batch of 3 March:
//!
//! | Version's start | Entries from 3 March on | What the rewind does |
//! | --- | --- | --- |
//! | 1 March | Closed on 3 March | Deletes the row, and writes it again as open |
//! | 3 March | Opened on 3 March, closed on 5 March | Deletes the row |
//! | 5 March | Opened on 5 March | Deletes the row |
//!
//! A dropped version is in no data file, so it comes back from its entry, which has the whole row.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_rules::time::Time;
use everwas_table::journal::Action;
use everwas_table::{
    DataFile, Deletions, Draft, JournalFile, Role, Select, Sink, Written, journal,
};
use rayon::prelude::*;

use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::lacks_versions;
use crate::backend::files::is_affected;
use crate::keys::encoded::{HashPartition, Keys};
use crate::keys::growing::GrowingKeyTable;

/// When a journal entry happened, as a tuple that sorts: the batch's time, the run, and the action.
type Moment = (i64, u32, i8);

pub(super) fn rewind(
    context: &RunContext<'_>,
    from: Time,
    entries: &[&JournalFile],
    draft: &Draft<'_>,
) -> AttemptResult<(Deletions, Written)> {
    let count: u64 = entries.iter().map(|file| file.rows).sum();
    let sink = context.sink(draft);
    let deletions = Deletions::default();
    // A version is named by its key and its start, so allow for the longer encoding.
    let key_length = context.bound.key_length() + 18;
    let per_entry = GrowingKeyTable::<Option<Moment>>::bytes_per_key(key_length) as u64;
    for partition in HashPartition::all(context.partitions(count * per_entry)) {
        let rewind = Rewind {
            context,
            draft,
            from,
            first_entries: GrowingKeyTable::new(partition, 0),
            sink: &sink,
            reopened: 0.into(),
        };
        rewind.run(entries, &deletions)?;
    }
    Ok((deletions, sink.finish()?))
}

/// The rewind of one hash partition of the versions.
struct Rewind<'a> {
    context: &'a RunContext<'a>,
    draft: &'a Draft<'a>,
    from: Time,
    /// The first entry of each version that has any from `from` on.
    first_entries: GrowingKeyTable<Option<Moment>>,
    sink: &'a Sink<'a>,
    reopened: AtomicU64,
}

impl Rewind<'_> {
    fn run(&self, entries: &[&JournalFile], deletions: &Deletions) -> AttemptResult<()> {
        let versions = self.context.bound.history()?;
        let first_start = AtomicI64::new(i64::MAX);
        let first_end = AtomicI64::new(i64::MAX);
        // Find each version's first entry, and the earliest times that tell which files to read.
        entries.par_iter().try_for_each(|file| {
            self.read_entries(file, false, |records, moments| {
                self.first_entries
                    .upsert(&self.version_keys(records)?, |row, first| {
                        *first = Some(first.map_or(moments[row], |first| first.min(moments[row])));
                    });
                let starts = versions.starts(records)?;
                let end = versions.ends(records)?;
                let opened =
                    (0..records.num_rows()).filter(|row| moments[*row].2 == Action::Opened as i8);
                if let Some(start) = opened.map(|row| starts[row]).min() {
                    first_start.fetch_min(start, Ordering::Relaxed);
                }
                let earliest_end = (0..records.num_rows()).filter_map(end).min();
                first_end.fetch_min(
                    earliest_end.unwrap_or(Time::MAX).micros(),
                    Ordering::Relaxed,
                );
                self.context
                    .check_memory(self.first_entries.partition(), self.first_entries.bytes())
            })
        })?;

        let first_start = Time::from_micros(first_start.into_inner());
        let first_end = Time::from_micros(first_end.into_inner());
        let may_be_affected =
            |file: &&DataFile| is_affected(versions, file, first_start, first_end);
        self.draft
            .files
            .par_iter()
            .filter(may_be_affected)
            .try_for_each(|file| self.take_back(file, deletions))?;
        // Dropped versions are in no data file, and come back from their entries.
        entries
            .par_iter()
            .filter(|file| file.whole_rows)
            .try_for_each(|file| {
                self.read_entries(file, true, |records, moments| {
                    let mut is_first = vec![false; records.num_rows()];
                    self.first_entries
                        .find(&self.version_keys(records)?, |row, first| {
                            is_first[row] = *first == Some(moments[row]);
                        });
                    Ok(self.reopen(&rows::filter(records, |row| is_first[row])?)?)
                })
            })?;

        // Every version that was open before must have been found and opened again.
        let was_open = |first: &mut Option<Moment>| match first {
            Some((_, _, action)) if *action != Action::Opened as i8 => Some(()),
            Some(_) | None => None,
        };
        let expected = self.first_entries.scan(was_open).len() as u64;
        if expected != self.reopened.load(Ordering::Relaxed) {
            return Err(lacks_versions(self.draft.store()).into());
        }
        Ok(())
    }

    /// Calls `each` with the entries to take back, and when each happened.
    fn read_entries(
        &self,
        file: &JournalFile,
        whole_rows: bool,
        each: impl Fn(&RecordBatch, &[Moment]) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let columns = journal::schema(&self.context.bound.journal_columns(whole_rows));
        let narrow = |run: i64| u32::try_from(run).unwrap_or(u32::MAX);
        file.open(self.draft.store())?
            .read(&journal::with_run(&columns), Select::All, |chunk| {
                let times = journal::times(&chunk.batch)?;
                let records = rows::filter(&chunk.batch, |row| {
                    (self.from..=file.last).contains(&Time::from_micros(times[row]))
                })?;
                let moments: Vec<_> = journal::times(&records)?
                    .iter()
                    .zip(file.runs(&records)?)
                    .zip(journal::actions(&records)?)
                    .map(|((time, run), action)| (*time, narrow(run), *action))
                    .collect();
                each(&records, &moments)
            })
    }

    /// What names each version: its key and its start.
    fn version_keys(&self, records: &RecordBatch) -> Result<Keys> {
        let starts = rows::column(records, self.context.bound.history()?.from.name())?;
        Keys::new(&[self.context.bound.key_parts(records)?, vec![starts.clone()]].concat())
    }

    /// Deletes the file's versions that have entries, and opens again those that were only closed.
    fn take_back(&self, file: &DataFile, deletions: &Deletions) -> Result<()> {
        let bound = self.context.bound;
        let store = self.draft.store();
        let reader = file.open(store)?;
        let closed = Deletions::default();
        reader.read(
            &bound.keyed([bound.history()?.from.clone()]),
            file.live(store)?,
            |chunk| {
                let mut found = Vec::new();
                self.first_entries
                    .find(&self.version_keys(&chunk.batch)?, |row, first| {
                        found.push((chunk.positions[row], first.map(|first| first.2)));
                    });
                found.sort_unstable();
                deletions.add(file, found.iter().map(|(position, _)| *position));
                closed.add(
                    file,
                    found
                        .iter()
                        .filter(|(_, action)| *action == Some(Action::Closed as i8))
                        .map(|(position, _)| *position),
                );
                Ok::<_, Error>(())
            },
        )?;
        reader.read(&bound.table, Select::Only(&closed.of(file)), |chunk| {
            self.reopen(&chunk.batch)
        })
    }

    /// Writes these versions as open.
    fn reopen(&self, versions: &RecordBatch) -> Result<()> {
        self.reopened
            .fetch_add(versions.num_rows() as u64, Ordering::Relaxed);
        self.context.bound.store(
            self.sink,
            Role::Open,
            0,
            &self.context.bound.ended(versions, None)?,
        )
    }
}
