//! `INCREMENTAL_BY_INGEST_WINDOW`: each range of time belongs to the newest batch whose window reaches back to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;

use arrow::array::RecordBatch;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_rules::windows::WindowRules;
use parking_lot::Mutex;

use super::{add, remove_times};
use crate::engine::agenda::Agenda;
use crate::engine::feed::Supply;
use crate::engine::job::{Job, listed};
use crate::engine::run::Outcome;
use crate::error::{OrBug, Result};
use crate::report::{Counts, TimeRange};
use crate::rows::{self, times};
use crate::table::{Draft, Masks, Role, Sink};

type Owners = BTreeMap<Time, RangeInclusive<Time>>;

pub(super) fn apply(supply: Supply<'_>, rules: WindowRules, agenda: &Agenda, draft: &mut Draft<'_>) -> Result<Outcome> {
    let job = supply.job;
    let column = job.shape.row_time.ok_or("a window needs a time column").or_bug()?;
    let grain = times::grain(job.shape.data.field(column).data_type()).unwrap_or_default();
    let is_dated = job
        .shape
        .ingest
        .is_some_and(|ingest| times::grain(job.shape.data.field(ingest).data_type()) == Some(Grain::Date));
    let rules = if is_dated { rules.for_dated_batches() } else { rules };
    let mut starts: BTreeMap<_, _> =
        draft.state.contents.batches.iter().map(|(time, record)| (*time, record.start)).collect();
    let before = rules.owners(&starts);
    starts.retain(|time, _| !agenda.redo.contains(time));
    starts.extend(new_starts(supply, rules, column, grain, &agenda.apply)?);
    let after = rules.owners(&starts);

    // When a later batch is taken back, an older one owns more than it did, and its rows for that are in the source alone.
    let has_gained = |time: &Time| {
        before.get(time).is_none_or(|old| after[time].start() < old.start() || after[time].end() > old.end())
    };
    let gainers = after.keys().copied().filter(|time| agenda.apply.binary_search(time).is_err() && has_gained(time));
    let (refilled, lost): (Vec<_>, Vec<_>) = gainers.partition(|time| agenda.is_intact(*time));
    if !lost.is_empty() {
        job.warn(format!("the batch of {} now owns days that it had lost to later batches, but the source no longer has it as it was, so they are empty; `everwas undo` can go back to before they were overwritten", listed(&lost)));
    }
    let feed = supply.feed(agenda.apply.iter().copied().chain(refilled));
    let cleared = cleared(&before, &after, &feed.times);
    let had_rows = Mutex::new(BTreeSet::new());
    let removed = remove_times(job, column, &cleared, draft, |day| _ = had_rows.lock().insert(day))?;

    let sink = job.sink(draft);
    let full = starts.keys().next().filter(|_| rules.first_batch_is_full);
    let loader = Loader {
        job,
        sink: &sink,
        column,
        had_rows,
        filled: Mutex::default(),
        early_rows: 0.into(),
        null_rows: 0.into(),
    };
    let counts = Mutex::new(vec![Counts::default(); feed.times.len()]);
    feed.read_all(|number, batch| {
        let time = &feed.times[number];
        let added = loader.load(&batch, rules.start(*time, grain), Some(time) == full, after.get(time))?;
        counts.lock()[number].added += added;
        Ok(())
    })?;
    loader.warn(&cleared);
    warn_of_gaps(job, rules, grain, &starts, agenda);
    let written = sink.finish()?;
    draft.apply(Masks::default(), written)?;

    let mut outcome = Outcome::new(feed.finish(supply.holdings)?, counts.into_inner());
    outcome.counts.removed = removed;
    for (time, applied) in &mut outcome.batches {
        (applied.start, applied.supplied) = (starts[time], after.get(time).map(time_range));
    }
    Ok(outcome)
}

/// Where each of these batches starts.
fn new_starts(
    supply: Supply<'_>,
    rules: WindowRules,
    column: usize,
    grain: Grain,
    batches: &[Time],
) -> Result<Vec<(Time, Option<Time>)>> {
    if !rules.start_at_first_row {
        return Ok(batches.iter().map(|time| (*time, Some(rules.start(*time, grain)))).collect());
    }
    let firsts: Mutex<Vec<_>> = Mutex::new(batches.iter().map(|time| (*time, None)).collect());
    supply.feed(batches.iter().copied()).read_all(|number, batch| {
        let start = rules.start(batches[number], grain);
        let first = times::micros(batch.column(column))?
            .iter()
            .copied()
            .map(Time::from_micros)
            .filter(|time| *time >= start)
            .min();
        let (_, known) = &mut firsts.lock()[number];
        *known = first.into_iter().chain(*known).min();
        Ok(())
    })?;
    Ok(firsts.into_inner())
}

/// All of time, but for what a batch that is not `loaded` owned before and still owns.
fn cleared(before: &Owners, after: &Owners, loaded: &[Time]) -> Vec<RangeInclusive<Time>> {
    let kept = after.iter().filter(|(time, _)| loaded.binary_search(time).is_err()).filter_map(|(time, new)| {
        let old = before.get(time)?;
        Some(*old.start().max(new.start())..=*old.end().min(new.end())).filter(|both| !both.is_empty())
    });
    let (mut cleared, mut next) = (Vec::new(), Time::MIN);
    for kept in kept {
        cleared.extend((next < *kept.start()).then(|| next..=kept.start().plus_micros(-1)));
        next = kept.end().plus_micros(1);
    }
    cleared.extend((next < Time::MAX).then_some(next..=Time::MAX));
    cleared
}

fn time_range(range: &RangeInclusive<Time>) -> TimeRange {
    TimeRange {
        from: Some(*range.start()).filter(|from| *from != Time::MIN),
        to: Some(range.end().plus_micros(1)).filter(|to| *to != Time::MAX),
    }
}

fn warn_of_gaps(
    job: &Job<'_>,
    rules: WindowRules,
    grain: Grain,
    starts: &BTreeMap<Time, Option<Time>>,
    agenda: &Agenda,
) {
    let is_new = |time: &Time| agenda.apply.binary_search(time).is_ok();
    let neighbours =
        starts.keys().zip(starts.keys().skip(1)).filter(|(earlier, later)| is_new(earlier) || is_new(later));
    let gaps = neighbours.filter_map(|(earlier, later)| rules.gap(*earlier, *later, grain));
    let gaps = listed(gaps.map(|gap| time_range(&(*gap.start()..=grain.last_instant(*gap.end())))));
    if !gaps.is_empty() {
        job.warn(format!(
            "no batch's window covers {gaps}; a batch that arrives late for that time will be put in its place"
        ));
    }
}

struct Loader<'a> {
    job: &'a Job<'a>,
    sink: &'a Sink<'a>,
    column: usize,
    /// The days that had rows, in the table or in a batch that a later one overwrites.
    had_rows: Mutex<BTreeSet<Time>>,
    filled: Mutex<BTreeSet<Time>>,
    early_rows: AtomicU64,
    null_rows: AtomicU64,
}

impl Loader<'_> {
    /// Writes the rows that their batch owns, each day to its own files, and returns their number.
    fn load(
        &self,
        batch: &RecordBatch,
        start: Time,
        is_full: bool,
        owned: Option<&RangeInclusive<Time>>,
    ) -> Result<u64> {
        // A full first batch reaches back years that no later batch overwrites, so those days share files.
        const OLD_DAYS_PER_FILE: i64 = 64;
        let micros = times::micros(batch.column(self.column))?;
        let nulls = batch.column(self.column).null_count();
        let earliest = if is_full { Time::MIN.plus_micros(1) } else { start };
        let is_owned = |time: Time| time >= earliest && owned.is_some_and(|owned| owned.contains(&time));
        add(&self.null_rows, nulls);
        add(&self.early_rows, micros.iter().filter(|time| **time < earliest.micros()).count() - nulls);

        let (mut days, mut last) = ([BTreeSet::new(), BTreeSet::new()], [None; 16]);
        for time in micros.iter().map(|time| Time::from_micros(*time)).filter(|time| *time >= earliest) {
            // A batch has few days, so this remembers nearly all that are in the sets already.
            let seen = (time.micros().div_euclid(DAY), is_owned(time));
            if last[usize::from(seen.0.to_le_bytes()[0] % 16)].replace(seen) != Some(seen) {
                days[usize::from(seen.1)].insert(time.start_of_day());
            }
        }
        let [overwritten, filled] = days;
        self.had_rows.lock().extend(overwritten);
        self.filled.lock().extend(filled);

        let group = |time: Time| {
            let day = time.micros().div_euclid(DAY);
            if time < start { i64::MIN / 2 + day.div_euclid(OLD_DAYS_PER_FILE) } else { day }
        };
        let parts =
            rows::split(batch, |row| Some(Time::from_micros(micros[row])).filter(|time| is_owned(*time)).map(group))?;
        parts.iter().try_fold(0, |added, (group, part)| {
            self.job.shape.store(self.sink, Role::Rows, *group, part)?;
            Ok(added + part.num_rows() as u64)
        })
    }

    fn warn(self, cleared: &[RangeInclusive<Time>]) {
        let (job, name) = (self.job, self.job.shape.data.field(self.column).name());
        job.warn_of_rows(
            &self.early_rows,
            format_args!("ignored, because `{name}` is before the start of the batch's window"),
        );
        job.warn_of_rows(&self.null_rows, format_args!("ignored, because `{name}` is NULL"));
        let is_cleared = |day: &&Time| {
            cleared.iter().any(|range| range.contains(day) && range.contains(&Grain::Date.last_instant(**day)))
        };
        let (had_rows, filled) = (self.had_rows.into_inner(), self.filled.into_inner());
        let emptied = listed(had_rows.difference(&filled).filter(is_cleared).map(|day| day.day_text()));
        if !emptied.is_empty() {
            job.warn(format!("{emptied} had rows and is now empty, because the batch that owns it has none for it"));
        }
    }
}
