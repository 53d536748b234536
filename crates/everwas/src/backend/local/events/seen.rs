//! Tells which rows of a feed's driving source are new, whatever the query now makes of the old
//! ones.
//!
//! The table keeps a hash of each row that it has applied. A row that is later than all of those is
//! new without a look. The others are looked for among the hashes of their range of time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::rows::{self, hash, times};
use everwas_rules::time::Time;
use everwas_source::FILE_NAME;
use everwas_sql::{Driver, Marker, Query, ROW_FILE_TIME, ROW_TIME};
use everwas_table::seen::{self, SeenRow};
use everwas_table::{Draft, FILE_ROWS, SeenFile, Sink, Store};
use parking_lot::Mutex;

use crate::attempt::column_sets;
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::backend::checksum;
use crate::backend::steps::NO_TIME;
use crate::keys::encoded::HashPartition;
use crate::schema::lookup::names_of;

/// The memory that a row takes while it is looked for.
const BYTES_PER_ROW: u64 = 96;

/// What a look through some files has found.
#[derive(Default)]
pub(super) struct Arrivals {
    /// For each driving source, which of its rows to apply.
    marks: Vec<Marks>,
    /// How many rows are to be applied, and how many are not.
    pub new_rows: u64,
    pub old_rows: u64,
    /// The files that have a row which was never seen.
    pub fresh_files: BTreeSet<usize>,
    /// In a restatement, the times at which the source has fewer rows than were applied.
    pub lost: BTreeSet<Time>,
}

/// The rows of one driving source to apply, each with the number of the run that first read it.
struct Marks {
    identity: Identity,
    /// Every row after this time is new.
    horizon: Time,
    /// The run that reads them now.
    run: u64,
    /// The earlier rows to apply, by their identity.
    earlier: HashMap<u64, u64>,
}

/// What makes two rows the same one.
#[derive(Clone, PartialEq)]
struct Identity {
    columns: Schema,
    /// False for rows that were given their times in another way than now.
    has_time: bool,
    has_file_time: bool,
}

impl Identity {
    fn of(&self, row: &SeenRow) -> u64 {
        let time = if self.has_time { row.time.micros() } else { 0 };
        let file_time = if self.has_file_time { row.file_time } else { 0 };
        hash::mix(hash::mix(row.hash ^ time.cast_unsigned()) ^ file_time.cast_unsigned())
    }

    /// An entry for each of the source's rows in `chunk`.
    fn entries(&self, chunk: &RecordBatch, run: u64) -> Result<Vec<SeenRow>> {
        let hashes = checksum::row_hashes(chunk, &self.columns)?;
        let times = times::micros(rows::column(chunk, ROW_TIME)?)?;
        let file_times = times::micros(rows::column(chunk, ROW_FILE_TIME)?)?;
        let entry = |(row, hash): (usize, u64)| SeenRow {
            time: Time::from_micros(times[row]),
            hash,
            file_time: file_times[row],
            run,
        };
        Ok(hashes.into_iter().enumerate().map(entry).collect())
    }
}

impl Marks {
    /// A row with no time is let through, so that the run fails unless the query leaves it out.
    fn is_plainly_new(&self, row: &SeenRow) -> bool {
        row.time > self.horizon || row.time == NO_TIME
    }

    fn of(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        let mark = |row: SeenRow| {
            if self.is_plainly_new(&row) {
                return Some(self.run.cast_signed());
            }
            self.earlier
                .get(&self.identity.of(&row))
                .map(|run| run.cast_signed())
        };
        let marks: Int64Array = self
            .identity
            .entries(chunk, self.run)?
            .into_iter()
            .map(mark)
            .collect();
        Ok(Arc::new(marks))
    }
}

impl Arrivals {
    /// Finds the new rows of `files` and, with `restate_from`, all those from that time on. It
    /// records them in the draft.
    pub(super) fn find(
        context: &RunContext<'_>,
        driver: &Driver,
        files: &[usize],
        restate_from: Option<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Self> {
        let mut arrivals = Self::default();
        for source in 0..driver.sources.len() {
            let own = files
                .iter()
                .copied()
                .filter(|file| driver.files[*file].source == source);
            let search = Search::new(context, driver, source, own.collect(), restate_from, draft);
            search
                .run(&mut arrivals, draft)
                .map_err(AttemptError::of_source_rows)?;
        }
        Ok(arrivals)
    }

    /// The model's query, with the run that first read each row to apply as its mark.
    pub(super) fn into_query(self, context: &RunContext<'_>) -> Result<Query> {
        let columns: Vec<_> = self
            .marks
            .iter()
            .flat_map(|marks| names_of(&marks.identity.columns))
            .collect();
        let marker: Marker = Arc::new(move |source, chunk| self.marks[source].of(chunk));
        context.query.marked(&columns, &marker)
    }
}

/// A look through some files of one driving source.
struct Search<'a> {
    context: &'a RunContext<'a>,
    driver: &'a Driver,
    source: usize,
    files: Vec<usize>,
    restate_from: Option<Time>,
    marks: Marks,
    /// The files of entries, grouped by how their rows were hashed.
    recorded: Vec<(Identity, Vec<SeenFile>)>,
}

/// Rows that may have been seen before.
#[derive(Default)]
struct Candidates {
    /// Each row, with the position of its file.
    rows: Vec<(usize, SeenRow)>,
    /// For each group of [`Search::recorded`], each row's identity there.
    identities: Vec<Vec<u64>>,
}

impl<'a> Search<'a> {
    fn new(
        context: &'a RunContext<'a>,
        driver: &'a Driver,
        source: usize,
        files: Vec<usize>,
        restate_from: Option<Time>,
        draft: &Draft<'_>,
    ) -> Self {
        let mut columns = driver.sources[source].read_columns();
        if context.file_names_matter() {
            columns = Schema::clone(&rows::extended(&columns, FILE_NAME, DataType::Utf8View));
        }
        let identity = Identity {
            columns,
            has_time: true,
            has_file_time: driver.reads_file_time,
        };
        let contents = &draft.state.contents;
        let mut horizon = Time::MIN;
        let mut recorded = Vec::<(Identity, Vec<SeenFile>)>::new();
        for seen in contents
            .seen
            .iter()
            .filter(|seen| is_of(driver, source, seen))
        {
            let theirs = Identity {
                columns: column_sets::find(contents, &seen.columns).unwrap_or_else(Schema::empty),
                has_time: seen.times == driver.times,
                ..identity
            };
            horizon = horizon.max(if theirs.has_time {
                seen.file.last
            } else {
                Time::MAX
            });
            match recorded.iter_mut().find(|(known, _)| *known == theirs) {
                Some((_, files)) => files.push(seen.clone()),
                None => recorded.push((theirs, vec![seen.clone()])),
            }
        }
        let marks = Marks {
            identity,
            horizon,
            run: draft.run_number(),
            earlier: HashMap::new(),
        };
        Self {
            context,
            driver,
            source,
            files,
            restate_from,
            marks,
            recorded,
        }
    }

    fn run(mut self, arrivals: &mut Arrivals, draft: &mut Draft<'_>) -> Result<()> {
        if self.files.is_empty() && self.restate_from.is_none() {
            arrivals.marks.push(self.marks);
            return Ok(());
        }
        let columns =
            column_sets::register(&mut draft.state.contents, &self.marks.identity.columns);
        let mut files = std::mem::take(&mut draft.state.contents.seen);
        let sink = self.context.sink(draft);
        let before = arrivals.new_rows;
        let expected = self.context.query.estimated_rows().unwrap_or(0) * self.files.len() as u64
            / self.driver.files.len().max(1) as u64;
        let bytes = if self.recorded.is_empty() {
            0
        } else {
            expected * BYTES_PER_ROW
        };
        for partition in HashPartition::all(self.context.partitions(bytes)) {
            let candidates = self.read(partition, &sink, arrivals)?;
            self.settle(candidates, partition, draft.store(), &sink, arrivals)?;
        }

        let is_own = |seen: &SeenFile| {
            is_of(self.driver, self.source, seen) && seen.times == self.driver.times
        };
        if let Some(from) = self.restate_from {
            files.retain(|seen| !is_own(seen) || seen.file.first < from);
            for seen in files.iter_mut().filter(|seen| is_own(seen)) {
                seen.file.last = seen.file.last.min(from.plus_micros(-1));
            }
        }
        // The new file takes in each earlier one that is no larger, so few remain, and an entry is
        // written again only when its file doubles.
        let mut rows = arrivals.new_rows - before;
        while let Some(last) = files
            .iter()
            .rposition(|seen| is_own(seen) && seen.columns == columns)
            && files[last].file.rows <= rows.min(FILE_ROWS.saturating_sub(rows))
        {
            rows += files[last].file.rows;
            files
                .remove(last)
                .read(draft.store(), |entries| seen::write(&sink, &entries))?;
        }
        let written = sink.finish()?;
        draft.state.contents.seen = files;
        draft.add_seen(written, |file| SeenFile {
            file,
            source: self.driver.sources[self.source].name().to_owned(),
            columns: columns.clone(),
            times: self.driver.times.clone(),
        })?;
        arrivals.marks.push(self.marks);
        Ok(())
    }

    /// Reads the rows whose times are in `partition`. It records those that are plainly new, and
    /// gives the others.
    fn read(
        &self,
        partition: HashPartition,
        sink: &Sink<'_>,
        arrivals: &mut Arrivals,
    ) -> Result<Candidates> {
        let identities = self.recorded.iter().map(|(identity, _)| identity);
        let columns: Vec<_> = identities
            .clone()
            .chain([&self.marks.identity])
            .flat_map(|identity| names_of(&identity.columns))
            .collect();
        let query = self.context.query.source_rows(self.source, &columns)?;
        let candidates = Mutex::new(Candidates {
            rows: Vec::new(),
            identities: vec![Vec::new(); self.recorded.len()],
        });
        let arrivals = Mutex::new(arrivals);
        query.read(Some(&self.files), None, &|file, chunk| {
            let file = file.unwrap_or(0);
            self.context.options.stop.check()?;
            let entries = self.marks.identity.entries(&chunk, self.marks.run)?;
            let own = (0..entries.len()).filter(|row| holds(partition, entries[*row].time));
            let (new, unsure): (Vec<_>, Vec<_>) =
                own.partition(|row| self.marks.is_plainly_new(&entries[*row]));
            if !new.is_empty() {
                let mut arrivals = arrivals.lock();
                arrivals.new_rows += new.len() as u64;
                arrivals.fresh_files.insert(file);
            }
            let timed = new
                .iter()
                .map(|row| entries[*row])
                .filter(|entry| entry.time != NO_TIME);
            seen::write(sink, &timed.collect::<Vec<_>>())?;
            if unsure.is_empty() {
                return Ok(());
            }
            let mut found = Vec::new();
            for identity in identities.clone() {
                let theirs = identity.entries(&chunk, 0)?;
                found.push(
                    unsure
                        .iter()
                        .map(|row| identity.of(&theirs[*row]))
                        .collect::<Vec<_>>(),
                );
            }
            let mut candidates = candidates.lock();
            candidates
                .rows
                .extend(unsure.iter().map(|row| (file, entries[*row])));
            for (all, here) in candidates.identities.iter_mut().zip(found) {
                all.extend(here);
            }
            Ok::<_, Error>(())
        })?;

        Ok(candidates.into_inner())
    }

    /// Looks for the candidates among the table's entries, and marks and records those to apply.
    fn settle(
        &mut self,
        candidates: Candidates,
        partition: HashPartition,
        store: &Store,
        sink: &Sink<'_>,
        arrivals: &mut Arrivals,
    ) -> Result<()> {
        let restated_from = self.restate_from.unwrap_or(Time::MAX);
        let times = || candidates.rows.iter().map(|(_, row)| row.time);
        let first = times().min().unwrap_or(Time::MAX).min(restated_from);
        let last = if self.restate_from.is_some() {
            Time::MAX
        } else {
            times().max().unwrap_or(Time::MIN)
        };

        let mut first_runs = vec![None; candidates.rows.len()];
        let missing = Mutex::new(BTreeSet::new());
        for ((identity, files), sought) in self.recorded.iter().zip(&candidates.identities) {
            let runs: HashMap<_, _> = sought
                .iter()
                .map(|id| (*id, AtomicU64::new(u64::MAX)))
                .collect();
            let is_reached = |seen: &&SeenFile| {
                !identity.has_time || (seen.file.first <= last && first <= seen.file.last)
            };
            for seen in files.iter().filter(is_reached) {
                seen.read(store, |entries| {
                    for entry in entries {
                        let id = identity.of(&entry);
                        if let Some(run) = runs.get(&id) {
                            run.fetch_min(entry.run, Ordering::Relaxed);
                        } else if entry.time >= restated_from
                            && identity.has_time
                            && holds(partition, entry.time)
                        {
                            missing.lock().insert((entry.time, id));
                        }
                    }
                    Ok(())
                })?;
            }
            for (first_run, id) in first_runs.iter_mut().zip(sought) {
                let run = runs[id].load(Ordering::Relaxed);
                *first_run = first_run.or((run != u64::MAX).then_some(run));
            }
        }

        // A row that was corrected in place has gone, but another of its time has come.
        let mut shortfall = BTreeMap::<Time, i64>::new();
        for (time, _) in missing.into_inner() {
            *shortfall.entry(time).or_default() += 1;
        }
        let mut entries = Vec::new();
        for ((file, mut row), first_run) in candidates.rows.into_iter().zip(first_runs) {
            if first_run.is_some() && row.time < restated_from {
                arrivals.old_rows += 1;
                continue;
            }
            arrivals.new_rows += 1;
            row.run = first_run.unwrap_or(row.run);
            if self
                .marks
                .earlier
                .insert(self.marks.identity.of(&row), row.run)
                .is_none()
            {
                entries.push(row);
                if first_run.is_none() {
                    arrivals.fresh_files.insert(file);
                    shortfall.entry(row.time).and_modify(|rows| *rows -= 1);
                }
            }
        }
        arrivals.lost.extend(
            shortfall
                .into_iter()
                .filter(|(_, rows)| *rows > 0)
                .map(|(time, _)| time),
        );
        entries
            .chunks(rows::CHUNK_ROWS)
            .try_for_each(|entries| seen::write(sink, entries))
    }
}

/// Whether the entries may be of this driving source. It may have had another name.
fn is_of(driver: &Driver, source: usize, seen: &SeenFile) -> bool {
    let named = driver
        .sources
        .iter()
        .position(|known| known.name() == seen.source);
    named.is_none_or(|named| named == source)
}

fn holds(partition: HashPartition, time: Time) -> bool {
    partition.count == 1
        || HashPartition::of(hash::mix(time.micros().cast_unsigned()), partition.count)
            == partition.number
}
