//! Which rows share a file, and which files a step must read. Both back ends decide alike.

use std::collections::HashSet;

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::{DAY, Time};
use everwas_table::{DataFile, Draft, Role};

use crate::attempt::context::RunContext;
use crate::schema::bound::BoundModel;
use crate::schema::versions::VersionColumns;

/// This many partitions of a run get files of their own, so that replacing one later drops whole
/// files.
pub(super) const OWN_FILES: u64 = 1000;

/// Days that no later batch will overwrite share files, this many to one.
pub(super) const OLD_DAYS_PER_FILE: i64 = 64;

/// The group of files that a day's rows go to. Days count from 1970.
pub(super) fn file_group(day: i64, is_old: bool) -> i64 {
    if is_old {
        i64::MIN / 2 + day.div_euclid(OLD_DAYS_PER_FILE)
    } else {
        day
    }
}

/// A test for the files that may hold a closed version whose end matters to snapshots from `first`
/// on.
pub(super) fn may_hold_last_end<'a>(
    context: &'a RunContext<'_>,
    draft: &'a Draft<'_>,
    first: Time,
) -> Result<impl Fn(&DataFile) -> bool + Sync + use<'a>> {
    // With no time of its own, a row opens at the snapshot's time whether its key is new or has
    // returned.
    let versions = context.bound.history()?;
    let returns_matter = context.bound.row_time.is_some();
    let uncovered_days = &draft.state.contents.uncovered_days;
    let is_uncovered = move |file: &DataFile| {
        let ends = file.time_range(versions.to.name());
        uncovered_days
            .range(ends.start().plus_micros(1 - DAY)..)
            .next()
            .is_some_and(|day| day <= ends.end())
    };
    Ok(move |file: &DataFile| match file.role() {
        _ if versions.may_end_from(file, first) => true,
        Some(Role::Open) => false,
        Some(Role::Superseded) => returns_matter && is_uncovered(file),
        _ => returns_matter,
    })
}

/// Whether a file may hold a version to take back, given the earliest start that was opened and the
/// earliest end.
pub(super) fn is_affected(
    versions: &VersionColumns,
    file: &DataFile,
    first_start: Time,
    first_end: Time,
) -> bool {
    let starts_late = *file.time_range(versions.from.name()).end() >= first_start;
    (versions.may_hold_open(file) && starts_late) || versions.may_end_from(file, first_end)
}

/// The files that may hold rows of the batch of `time`, and the position of the ingest column.
pub(super) fn holding_batch<'a>(
    bound: &BoundModel,
    draft: &'a Draft<'_>,
    time: Time,
) -> Result<(Vec<&'a DataFile>, usize)> {
    let column = bound
        .ingest
        .ok_or("batches need an ingest column")
        .or_bug()?;
    let name = bound.data.field(column).name();
    let files = draft
        .files
        .iter()
        .filter(|file| file.time_range(name).contains(&time));
    Ok((files.collect(), column))
}

/// The draft's files that are not among `before`.
pub(crate) fn files_since<'a>(before: &[DataFile], draft: &'a Draft<'_>) -> Vec<&'a DataFile> {
    let old: HashSet<_> = before.iter().map(DataFile::path).collect();
    let is_new = |file: &&DataFile| !old.contains(file.path());
    draft.files.iter().filter(is_new).collect()
}
