//! Finds out which batches the source holds, reading only the files that are new or changed.

use std::collections::BTreeMap;

use everwas_core::warning::WarningCode;
use everwas_rules::batches::{Backlog, BatchStats, Drift};
use everwas_rules::time::Time;
use everwas_table::{Contents, SourceRecord};

use super::edits;
use super::record::{is_known, source_record};
use super::warnings::{warn_of_drift, warn_of_other_engine, warn_of_purged_parts};
use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;
use crate::words::listed;

/// What the source holds, and how that differs from what the table has applied.
pub(super) struct Discovery {
    pub batch_files: BatchFiles,
    pub backlog: Backlog,
    /// Whether the table learnt something that saves the next run work or a warning.
    pub has_news: bool,
}

/// Looks through the source, and records what it finds in `contents`. Batches from `quiet_from` on
/// are about to be restated, so they get no warning.
pub(super) fn discover(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    contents: &mut Contents,
    quiet_from: Time,
) -> AttemptResult<Discovery> {
    let files = context.files();
    let before = std::mem::take(&mut contents.source);
    let is_edited = before.query != context.query.fingerprint();
    let unread: Vec<_> = (0..files.len())
        .filter(|file| is_edited || !is_known(&before, &files[*file]))
        .collect();
    let mut counted = backend.count_batches(context, &unread)?;
    let rows = files.iter().enumerate().map(|(index, file)| {
        let recorded = || Some(before.files.get(&file.name)?.rows.clone());
        counted.remove(&index).or_else(recorded).unwrap_or_default()
    });
    contents.source = source_record(context, &files, rows);

    let mut batch_files = BatchFiles::default();
    let mut empty_files = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let rows = &contents.source.files[&file.name].rows;
        for (time, rows) in rows {
            batch_files.add(*time, index, *rows);
        }
        if rows.is_empty() && !file.is_whole_query() && !is_known(&before, file) {
            empty_files.push(format!("`{}`", file.name));
        }
    }
    if !empty_files.is_empty() {
        let empty = listed(empty_files);
        context.warn(
            WarningCode::NoRows,
            format!(
                "the query gives no rows for {empty}, and a batch with no rows changes nothing"
            ),
        );
    }
    let has_left_out = match contents.imported_until {
        Some(until) => leave_out_imported(context, until, &before, &mut batch_files),
        None => false,
    };
    if before.is_blank() {
        pass_over_older(context, &batch_files, contents);
    } else if is_edited {
        edits::check_times(context, &before, &contents.source, &files)?;
        edits::recount(context, &before, &batch_files, &files, contents);
    }

    let source = BatchSource {
        context,
        batch_files: &batch_files,
        forgotten: None,
    };
    let suspects = suspects(&batch_files, &unread, contents, quiet_from);
    let mut batch_stats = BTreeMap::new();
    for summary in backend.summarize_batches(source, &suspects)? {
        // An edit that only adds or widens columns leaves the batch fit to be applied again.
        let has_widened = !context.strategy.widenings.is_empty();
        if is_edited && let Some(record) = contents.batches.get_mut(&summary.time) {
            record
                .before_edit
                .take_if(|old| *old == summary.old_checksum || has_widened);
        }
        batch_stats.insert(summary.time, summary.stats);
    }
    let has_switched = warn_of_other_engine(context, &batch_stats, contents);

    let (backlog, differing) = compare(&batch_files, batch_stats, contents, quiet_from);
    warn_of_drift(context, &differing);
    warn_of_purged_parts(context, &backlog, contents);
    let has_new_files = unread.iter().any(|file| !files[*file].is_whole_query());
    let has_news =
        is_edited || has_left_out || has_switched || !differing.is_empty() || has_new_files;
    Ok(Discovery {
        batch_files,
        backlog,
        has_news,
    })
}

/// The applied batches whose values must be compared: those with as many rows as before, in a file
/// that has changed. `unread` rises.
fn suspects(
    batch_files: &BatchFiles,
    unread: &[usize],
    contents: &Contents,
    quiet_from: Time,
) -> Vec<Time> {
    let mut suspects = Vec::new();
    for (time, record) in contents.batches.range(..quiet_from) {
        let is_unread = |file| unread.binary_search(&file).is_ok();
        if batch_files.rows(*time) == record.applied.rows && batch_files.files(*time).any(is_unread)
        {
            suspects.push(*time);
        }
    }
    suspects
}

/// Compares each applied batch with the source's. Also gives those that have shrunk or been altered
/// since a run last warned of them.
fn compare(
    batch_files: &BatchFiles,
    mut batch_stats: BTreeMap<Time, BatchStats>,
    contents: &mut Contents,
    quiet_from: Time,
) -> (Backlog, Vec<(Time, Drift)>) {
    let mut backlog = Backlog(batch_files.times().map(|time| (time, None)).collect());
    let mut differing = Vec::new();
    for (time, record) in &mut contents.batches {
        let rows = batch_files.rows(*time);
        let now = match (batch_stats.remove(time), &record.noticed) {
            (Some(stats), _) => stats,
            (None, Some(noticed)) if noticed.rows == rows => noticed.clone(),
            (None, _) => BatchStats {
                rows,
                checksum: None,
            },
        };
        let drift = record.applied.drift(&now);
        backlog.0.insert(*time, Some(drift));
        let noticed = matches!(drift, Drift::Shrunk | Drift::Altered).then(|| now.clone());
        if noticed.is_some() && noticed != record.noticed && *time < quiet_from {
            differing.push((*time, drift));
        }
        record.noticed = noticed;
        if drift == Drift::Same && now.checksum.is_some() {
            record.applied = now;
        }
    }
    (backlog, differing)
}

/// Leaves out the batches up to `until`, as none can be placed inside an imported history. Returns
/// whether any of them is new or has grown.
fn leave_out_imported(
    context: &RunContext<'_>,
    until: Time,
    before: &SourceRecord,
    batch_files: &mut BatchFiles,
) -> bool {
    let mut seen = BTreeMap::<Time, u64>::new();
    for (time, rows) in before
        .files
        .values()
        .flat_map(|file| file.rows.range(..=until))
    {
        *seen.entry(*time).or_default() += rows;
    }
    let is_news = |time: &Time| {
        *time <= until && batch_files.rows(*time) > seen.get(time).copied().unwrap_or(0)
    };
    let news = listed(batch_files.times().filter(is_news));
    batch_files.keep_after(until);
    if !news.is_empty() {
        context.warn(
            WarningCode::BeforeImport,
            format!(
                "the batches of {news} are left out, as the history up to {until} was imported"
            ),
        );
    }
    !news.is_empty()
}

/// Records the batches from before the table's last run as applied.
///
/// A history that gains an ingest column has had runs of its own. Those batches are older than what
/// it holds, and cannot be placed among those runs.
fn pass_over_older(context: &RunContext<'_>, batch_files: &BatchFiles, contents: &mut Contents) {
    let Some(last_run) = contents.batches.keys().next_back().copied() else {
        return;
    };
    let older: Vec<_> = batch_files
        .times()
        .filter(|time| *time <= last_run)
        .collect();
    for time in &older {
        contents.batches.entry(*time).or_default().applied = BatchStats {
            rows: batch_files.rows(*time),
            checksum: None,
        };
    }
    if let Some(first) = older.first() {
        context.warn(
            WarningCode::BatchBeforeLastRun,
            format!(
                "the batches of {} are left out, as they are not after the last run without an \
                 ingest column, at {last_run}; `everwas restate {} --from '{first}' \
                 --allow-missing` would load them in place of such runs",
                listed(&older),
                context.model.name
            ),
        );
    }
}
