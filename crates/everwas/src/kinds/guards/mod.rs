//! Judges each batch against the table as it stands just before that batch.
//!
//! The limits are in [`everwas_rules::guards`]. The files here find the numbers that they need,
//! also for a batch that is late or shares its run with others, and word the refusals. What only a
//! refusal needs, such as [`samples`] of keys, is gathered once a guard has tripped.

pub(super) mod feed;
pub(super) mod future;
pub(super) mod ranges;
mod samples;
pub(super) mod snapshots;
pub(super) mod upserts;
pub(super) mod windows;

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft};

use super::work::Work;
use crate::backend::cuts::{Cuts, RowsByStretch, add_up};
use crate::backend::scopes::Scopes;
use crate::backend::steps::Replacement;
use crate::report::Counts;
use crate::words::{counted, listed};

const DELETE_OPTION: &str = "max_delete_fraction";

/// Whether the guards judge this batch. A repair applies an intact one again unjudged.
pub(super) fn judges(work: Work<'_>, time: Time) -> bool {
    !work.context.options.force && !work.plan.is_intact(time)
}

/// Refuses a batch that puts too few rows in the place of those that it removes.
pub(super) fn check_replacement(work: Work<'_>, time: Time, rows: Replacement) -> Result<()> {
    match loss(work, rows) {
        Some(loss) if judges(work, time) => Err(refusal(work, time, &loss, Some(DELETE_OPTION))),
        Some(_) | None => Ok(()),
    }
}

/// Refuses a repair that leaves far fewer rows than it takes back.
pub(super) fn check_repair(work: Work<'_>, Counts { added, removed, .. }: Counts) -> Result<()> {
    let context = work.context;
    if context.options.force || !context.model.limits.removes_too_many(added, removed) {
        return Ok(());
    }
    let batches: BTreeSet<_> = work.plan.redo.iter().chain(&work.plan.apply).collect();
    let batches = listed(batches);
    Err(Error::refused(format!(
        "the run would remove {} and add only {added}, for the batches of {batches}",
        counted(removed, "row")
    ))
    .with_hint(hint(
        "put those batches back as they were, or mend the query",
        Some(DELETE_OPTION),
    )))
}

/// What is wrong with a replacement, if anything, in words that follow a batch's name.
fn loss(work: Work<'_>, Replacement { added, removed }: Replacement) -> Option<String> {
    let limits = work.context.model.limits;
    let rows = || counted(removed, "row");
    if limits.removes_too_many(added, removed) && added > 0 {
        Some(format!("would remove {} and add only {added}", rows()))
    } else if added == 0
        && (limits.empties_too_many(removed) || limits.removes_too_many(0, removed))
    {
        Some(format!("would remove {} and add no rows", rows()))
    } else {
        None
    }
}

/// The error for a batch. `fault` follows its name, and `option` is what sets the guard's limit.
fn refusal(work: Work<'_>, time: Time, fault: &str, option: Option<&str>) -> Error {
    let context = work.context;
    let way_out = if context.model.ingest_column.is_some() {
        "leave the batch out: take its file out of the source, or filter it out in the query"
    } else {
        "leave it out: put a whole export in the place of this one, or mend the query"
    };
    let batch = context.batch_name(time);
    let files = files_of(work, time);
    Error::refused(format!("{batch}{files} {fault}")).with_hint(hint(way_out, option))
}

/// Both ways on from a refusal.
fn hint(way_out: &str, option: Option<&str>) -> String {
    let ways = format!("if that is right, pass `--force`; if not, {way_out}");
    match option {
        Some(option) => {
            format!("{ways}; `{option}` sets the share that is allowed, and 1 allows all")
        }
        None => ways,
    }
}

/// The files of a batch in brackets, after a space. Nothing if they are not known.
fn files_of(work: Work<'_>, time: Time) -> String {
    in_brackets(work, work.plan.batch_files.files(time))
}

/// Like [`files_of`], for the files that this run of a feed read and that have an event of `times`.
fn files_of_events(work: Work<'_>, times: impl RangeBounds<Time> + Clone) -> String {
    let context = work.context;
    let read = work.plan.applied_files();
    let has_events = |file: &usize| {
        let source = context.files()[*file].source;
        let rows = context.driver().and_then(|_| {
            let rows = work.backend.count_source_rows(context, source, &[*file]);
            rows.ok()?.remove(file)
        });
        rows.is_some_and(|rows| rows.range(times.clone()).next().is_some())
    };
    in_brackets(work, read.into_iter().filter(has_events))
}

fn in_brackets(work: Work<'_>, files: impl Iterator<Item = usize>) -> String {
    let all = work.context.files();
    let named = files
        .map(|file| &all[file])
        .filter(|file| !file.name.is_empty());
    match listed(named.map(|file| format!("`{}`", file.name))) {
        names if names.is_empty() => names,
        names => format!(" ({names})"),
    }
}

/// Counts the rows of `files` in each stretch. Only a file that straddles a cut is read.
fn count_rows<'a>(
    work: Work<'_>,
    cuts: &Cuts,
    draft: &Draft<'_>,
    files: impl IntoIterator<Item = &'a DataFile>,
) -> Result<RowsByStretch> {
    let mut counts = RowsByStretch::new();
    let mut straddling = Vec::new();
    for file in files {
        match cuts.stretch_of_file(file) {
            Some(start) => add_up(&mut counts, [(start, file.live_rows())]),
            None => straddling.push(file),
        }
    }
    let bound = work.context.bound;
    let read = (work.backend).count_by_stretch(bound, cuts, &Scopes::WHOLE, draft, &straddling)?;
    add_up(&mut counts, read.into_iter().flatten());
    Ok(counts)
}
