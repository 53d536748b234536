//! The batches that are not applied: those that the query gives no rows for, and those from before
//! the table's start.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::warning::WarningCode;
use everwas_rules::batches::{BatchStats, Drift};
use everwas_rules::time::Time;
use everwas_table::Contents;

use super::known::{has_other_basis, is_known};
use super::parts::{self, Comparison};
use super::search::Search;
use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::restart::AttemptResult;
use crate::words::listed;

/// The batches that have not been applied, and that have something new.
pub(super) struct Unapplied {
    /// Those to apply.
    pub new: Vec<Time>,
    /// Those to record as left out.
    pub left_out: Vec<Time>,
}

/// Sorts the batches that the table has no record of applying.
///
/// One that was left out stays out, whatever becomes of the query and its lookups, until its rows
/// change or it is restated. The exception is one that is later than all applied batches, since
/// applying it changes no past.
pub(super) fn unapplied(search: &Search<'_>, contents: &mut Contents) -> AttemptResult<Unapplied> {
    let context = search.context;
    let batch_files = &search.batch_files;
    contents.left_out.retain(|time, _| batch_files.has(*time));
    let recorded = std::mem::take(&mut contents.left_out);
    let comparisons = recorded
        .into_iter()
        .map(|(time, parts)| Comparison::new(search, time, parts, None));
    let mut unchanged = BTreeSet::new();
    for compared in parts::compare(search, contents, comparisons.collect())? {
        let is_renamed = context.file_names_matter()
            && batch_files
                .files(compared.time)
                .any(|file| search.is_unread[file]);
        if compared.finding.drift == Drift::Same && !is_renamed {
            unchanged.insert(compared.time);
        }
        contents.left_out.insert(compared.time, compared.parts);
    }

    let newest = contents.batches.keys().next_back().copied();
    let has_other_basis = has_other_basis(context, search.before);
    let mut candidates = Vec::new();
    let mut left_out = Vec::new();
    for time in batch_files
        .times()
        .filter(|time| !contents.batches.contains_key(time))
    {
        let has_next_turn = Some(time) > newest && has_other_basis && batch_files.rows(time) > 0;
        if time >= search.restated_from || has_next_turn {
            candidates.push(time);
        } else if was_passed_over_in_format_1(search, time, newest) {
            left_out.push(time);
        } else if !unchanged.contains(&time) {
            candidates.push(time);
        }
    }

    let new = with_rows(search, batch_files, &candidates)?;
    candidates.retain(|time| new.binary_search(time).is_err() && !unchanged.contains(time));
    let unheard_of: Vec<_> = candidates
        .iter()
        .filter(|time| !contents.left_out.contains_key(time))
        .collect();
    if !unheard_of.is_empty() {
        let files: BTreeSet<_> = unheard_of
            .iter()
            .flat_map(|time| batch_files.files(**time))
            .collect();
        context.warn(
            WarningCode::NoRows,
            format!(
                "the query gives no rows for {} in {}, so that is no batch",
                listed(unheard_of),
                search.names(files)
            ),
        );
    }
    left_out.extend(candidates);
    Ok(Unapplied { new, left_out })
}

/// Whether a release of format 1 read a batch's files, and took them for no batch. It kept no
/// record of that.
fn was_passed_over_in_format_1(search: &Search<'_>, time: Time, newest: Option<Time>) -> bool {
    let before = search.before;
    if before.counts_source_rows() || search.context.driver().is_none() {
        return false;
    }
    let mut files = search
        .batch_files
        .files(time)
        .map(|file| &search.context.files()[file]);
    let is_old_and_empty = search.batch_files.rows(time) == 0 && Some(time) < newest;
    files.all(|file| is_known(before, &file.name, &file.signature))
        || (before.is_whole() && is_old_and_empty)
}

/// Those of `times` that are batches: the query gives a row for them, or their files have none.
pub(super) fn with_rows(
    search: &Search<'_>,
    batch_files: &BatchFiles,
    times: &[Time],
) -> AttemptResult<Vec<Time>> {
    let mut times = times.to_vec();
    let sought: Vec<_> = times
        .iter()
        .copied()
        .filter(|time| batch_files.rows(*time) > 0)
        .collect();
    if sought.is_empty()
        || search
            .context
            .driver()
            .is_none_or(|driver| driver.keeps_rows)
    {
        return Ok(times);
    }
    let files = BatchSource {
        batch_files,
        ..search.source()
    }
    .files_to_read(&sought);
    let found = search
        .backend
        .count_batches(search.context, files.as_deref(), &sought)?;
    times.retain(|time| found.contains_key(time) || batch_files.rows(*time) == 0);
    Ok(times)
}

/// Leaves out the batches up to `until`, as none can be placed inside an imported history.
pub(super) fn before_import(search: &mut Search<'_>, until: Time) {
    let mut seen = BTreeMap::<Time, u64>::new();
    for (time, rows) in search
        .before
        .files
        .values()
        .flat_map(|file| file.rows.range(..=until))
    {
        *seen.entry(*time).or_default() += rows;
    }
    let batch_files = &mut search.batch_files;
    let is_news = |time: &Time| {
        *time <= until && batch_files.rows(*time) > seen.get(time).copied().unwrap_or(0)
    };
    let news = listed(batch_files.times().filter(is_news));
    batch_files.keep_after(until);
    if !news.is_empty() {
        search.context.warn(
            WarningCode::BeforeImport,
            format!(
                "the batches of {news} are left out, as the history up to {until} was imported"
            ),
        );
    }
}

/// Records the batches from before the table's last run as applied, and returns them.
///
/// A history that gains an ingest column has had runs of its own. Those batches are older than what
/// it holds, and cannot be placed among those runs.
pub(super) fn before_last_run(search: &Search<'_>, contents: &mut Contents) -> Vec<Time> {
    let Some(last_run) = contents.batches.keys().next_back().copied() else {
        return Vec::new();
    };
    let older: Vec<_> = search
        .batch_files
        .times()
        .filter(|time| *time <= last_run)
        .collect();
    for time in &older {
        contents.batches.entry(*time).or_default().applied = BatchStats {
            rows: search.batch_files.rows(*time),
            checksum: None,
        };
    }
    if let Some(first) = older.first() {
        search.context.warn(
            WarningCode::BatchBeforeLastRun,
            format!(
                "the batches of {} are left out, as they are not after the last run without an \
                 ingest column, at {last_run}; `{}` would load them in place of such runs",
                listed(&older),
                search.context.restate_command(*first, true)
            ),
        );
    }
    older
}
