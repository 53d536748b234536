//! The guard of a change feed against mass deletes.
//!
//! A feed's history depends on the events' own times, so its batch is the events of one day in
//! UTC, whichever files and runs bring them. A day is judged by the keys that were open just before
//! its first delete. Events that come after those cannot make it look better.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, Result};
use everwas_rules::guards::{KeyCounts, USUAL_BATCHES};
use everwas_rules::time::{DAY, Time};
use everwas_table::{DataFile, Draft, Role};

use super::samples::{Samples, is_from};
use super::{DELETE_OPTION, count_rows, files_of_events, hint};
use crate::backend::cuts::Cuts;
use crate::backend::files::files_since;
use crate::backend::steps::DayOfDeletes;
use crate::kinds::work::Work;
use crate::words::counted;

/// Refuses a draft in which a day's events have come to delete too many keys.
pub(in crate::kinds) fn check_deletes(work: Work<'_>, draft: &Draft<'_>) -> Result<()> {
    let limits = work.context.model.limits;
    let end = work.context.bound.history()?.to.name();
    let mut written = files_since(&draft.base.files, draft);
    written.retain(|file| is_ended(file));
    let first_end = written
        .iter()
        .map(|file| *file.time_range(end).start())
        .min();
    let Some(first_end) = first_end.filter(|_| !work.context.options.force) else {
        return Ok(());
    };

    let since = first_end.max(Time::EPOCH).start_of_day();
    let mut days = deletes(work, since, draft, &draft.files)?;
    days.retain(|_, day| limits.may_refuse_deletes(day.keys));
    if days.is_empty() {
        return Ok(());
    }
    let applied = deletes(work, since, draft, &draft.base.files)?;
    let open = open_keys(work, &days, draft)?;
    // What is usual can only raise the limit, so it is worked out only for these days.
    days.retain(|day, deletes| limits.deletes_too_many(key_counts(open[day], deletes.keys), &[]));
    let usual = days_before(work, days.keys().copied(), draft)?;

    for (day, deletes) in days {
        let recent = usual.range(month_before(day)..day);
        let earlier: Vec<_> = recent.map(|(_, keys)| *keys).collect();
        let mut keys = key_counts(open[&day], deletes.keys);
        let old = applied.get(&day).map_or(0, |old| old.keys);
        // Deletes that were forced through are not judged again, but further ones are.
        if limits.deletes_too_many(key_counts(keys.open, old), &earlier) {
            keys = key_counts(
                keys.open.saturating_sub(old),
                keys.deleted.saturating_sub(old),
            );
        }
        if limits.deletes_too_many(keys, &earlier) {
            return Err(refusal(work, day, keys, written, draft)?);
        }
    }
    Ok(())
}

fn is_ended(file: &DataFile) -> bool {
    file.role() == Some(Role::Ended)
}

fn key_counts(open: u64, deleted: u64) -> KeyCounts {
    KeyCounts {
        open,
        deleted,
        changed: 0,
    }
}

/// The first of the days that show what is usual for `day`.
#[expect(clippy::cast_possible_wrap, reason = "it is a small constant")]
fn month_before(day: Time) -> Time {
    day.plus_micros(-(USUAL_BATCHES as i64) * DAY)
}

/// The deletes that `files` hold for each day from `since` on.
fn deletes(
    work: Work<'_>,
    since: Time,
    draft: &Draft<'_>,
    files: &[DataFile],
) -> Result<BTreeMap<Time, DayOfDeletes>> {
    let bound = work.context.bound;
    let versions = bound.history()?;
    let is_wanted = |file: &&DataFile| is_ended(file) && versions.may_end_from(file, since);
    let files: Vec<_> = files.iter().filter(is_wanted).collect();
    work.backend.deletes_by_day(bound, since, draft, &files)
}

/// For each day, how many keys were open just before its first delete.
fn open_keys(
    work: Work<'_>,
    days: &BTreeMap<Time, DayOfDeletes>,
    draft: &Draft<'_>,
) -> Result<BTreeMap<Time, u64>> {
    let versions = work.context.bound.history()?;
    let firsts = || days.values().map(|day| day.first);
    let closed = draft
        .files
        .iter()
        .filter(|file| file.role() != Some(Role::Open));
    let starts = count_rows(
        work,
        &Cuts::new(&versions.from, firsts()),
        draft,
        &draft.files,
    )?;
    let ends = count_rows(work, &Cuts::new(&versions.to, firsts()), draft, closed)?;

    let mut by_day = BTreeMap::new();
    let mut open: u64 = 0;
    let mut stretch = Time::MIN;
    for (day, deletes) in days {
        open += starts.get(&stretch).unwrap_or(&0);
        open = open.saturating_sub(ends.get(&stretch).copied().unwrap_or(0));
        by_day.insert(*day, open);
        stretch = deletes.first;
    }
    Ok(by_day)
}

/// What the month before each of `days` did. The table's first day is left out, and so is any on
/// which nothing happened.
fn days_before(
    work: Work<'_>,
    days: impl Iterator<Item = Time>,
    draft: &Draft<'_>,
) -> Result<BTreeMap<Time, KeyCounts>> {
    let mut wanted = BTreeSet::new();
    for day in days {
        let month =
            std::iter::successors(Some(month_before(day)), |day| Some(day.plus_micros(DAY)));
        wanted.extend(month.take_while(|earlier| *earlier <= day));
    }
    let Some(since) = wanted.first().copied() else {
        return Ok(BTreeMap::new());
    };
    let cuts = Cuts::new(&work.context.bound.history()?.from, wanted);
    let starts = count_rows(work, &cuts, draft, &draft.files)?;
    let deletes = deletes(work, since, draft, &draft.files)?;
    let open = open_keys(work, &deletes, draft)?;

    // With no deletes, the share is zero whatever was open.
    let mut by_day: BTreeMap<_, _> = starts.keys().map(|day| (*day, key_counts(1, 0))).collect();
    by_day.extend(
        deletes
            .iter()
            .map(|(day, deletes)| (*day, key_counts(open[day], deletes.keys))),
    );
    by_day.pop_first();
    Ok(by_day)
}

fn refusal(
    work: Work<'_>,
    day: Time,
    keys: KeyCounts,
    files: Vec<&DataFile>,
    draft: &Draft<'_>,
) -> Result<Error> {
    let context = work.context;
    let end = &context.bound.history()?.to;
    let is_that_day = format!(
        "{} AND NOT {}",
        is_from(end, day),
        is_from(end, day.plus_micros(DAY))
    );
    let samples = Samples {
        context,
        draft,
        files,
    };
    Ok(Error::refused(format!(
        "the events of {}{} would delete {} of {}{}",
        day.day_text(),
        files_of_events(work, day..day.plus_micros(DAY)),
        keys.deleted,
        counted(keys.open, "open key"),
        samples.keys(&is_that_day),
    ))
    .with_hint(hint(
        "leave them out: take their file out of the source, or filter them out in the query",
        Some(DELETE_OPTION),
    )))
}
