//! Finds out which batches each file of the driving source holds, reading only the files that are
//! new or changed.

use std::collections::BTreeMap;

use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_rules::time::Time;
use everwas_source::signature::has_same_bytes;
use everwas_sql::{Driver, DriverFile};
use everwas_table::{FileRecord, SourceRecord};

use super::copies;
use super::known::{is_known, source_record};
use super::search::Search;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::backend::steps::{NO_TIME, RowsByFile};

/// Fills in the search's batches and unread files, and returns the new record of the source.
pub(super) fn list(search: &mut Search<'_>) -> AttemptResult<SourceRecord> {
    let Search {
        context, before, ..
    } = *search;
    let files = context.files();
    let mut now = source_record(context);
    let is_counted = |file: &DriverFile| {
        before.times == now.times && is_known(before, &file.name, &file.signature)
    };
    search.is_unread = files.iter().map(|file| !is_counted(file)).collect();

    let mut rows = match context.driver() {
        Some(driver) => count(search, driver)?,
        None => [(0, search.backend.count_batches(context, None, &[])?)].into(),
    };
    for (index, file) in files.iter().enumerate() {
        if !search.is_unread[index] {
            rows.insert(index, before.files[&file.name].rows.clone());
        }
    }
    let copies = copies::find(search, &rows)?;
    for (index, file) in files.iter().enumerate() {
        let record = now.files.entry(file.name.clone()).or_default();
        record.rows = rows.remove(&index).unwrap_or_default();
        record.copy_of = copies
            .get(&index)
            .map(|original| files[*original].name.clone());
        if record.copy_of.is_none() {
            for (time, rows) in &record.rows {
                search.batch_files.add(*time, index, *rows);
            }
        }
    }
    search.batch_files.copies = copies.into_keys().collect();
    check_times(search, &now)?;
    Ok(now)
}

/// Counts each batch's rows in the unread files. A dated file with no rows is a batch with no rows.
fn count(search: &Search<'_>, driver: &Driver) -> AttemptResult<RowsByFile> {
    let Search {
        backend, context, ..
    } = *search;
    let unread = || (0..driver.files.len()).filter(|file| search.is_unread[*file]);
    let mut rows = RowsByFile::new();
    for source in 0..driver.sources.len() {
        let own: Vec<_> = unread()
            .filter(|file| driver.files[*file].source == source)
            .collect();
        if !own.is_empty() {
            rows.extend(
                backend
                    .count_source_rows(context, source, &own)
                    .map_err(AttemptError::of_source_rows)?,
            );
        }
    }

    // Rows with no time are a fault, unless the query leaves them out. Reading its result tells.
    let is_empty = |file: &usize| !rows.contains_key(file) && driver.files[*file].loose.is_some();
    let empty: Vec<_> = unread().filter(is_empty).collect();
    let timeless: Vec<_> = rows
        .iter_mut()
        .filter_map(|(file, rows)| rows.remove(&NO_TIME).map(|_| *file))
        .collect();
    if driver.is_row_wise {
        for file in timeless {
            backend.count_batches(context, Some(&[file]), &[])?;
        }
    } else if !timeless.is_empty() {
        backend.count_batches(context, None, &[])?;
    }

    let dated = context.query.times_of_files(&empty)?;
    let is_new = |file: &usize| {
        !is_known(
            search.before,
            &driver.files[*file].name,
            &driver.files[*file].signature,
        )
    };
    let undated = search.names(
        empty
            .into_iter()
            .filter(|file| !dated.contains_key(file) && is_new(file)),
    );
    if !undated.is_empty() {
        context.warn(
            WarningCode::NoRows,
            format!("there are no rows in {undated}, and the query gives no batch time for that"),
        );
    }
    rows.extend(
        dated
            .into_iter()
            .map(|(file, time)| (file, [(time, 0)].into())),
    );
    Ok(rows)
}

/// Fails if rows that were applied now have other batch times, as they would be applied a second
/// time.
fn check_times(search: &Search<'_>, now: &SourceRecord) -> Result<()> {
    let Search {
        context, before, ..
    } = *search;
    if !search.is_unread.contains(&true) {
        return Ok(());
    }
    let is_edited = before.ingest != now.ingest;
    let moves: Vec<_> = if before.is_whole() || now.is_whole() {
        let times_in = |record: &SourceRecord| {
            let times = record.files.values().flat_map(|file| file.rows.keys());
            times.map(|time| (*time, 1)).collect()
        };
        let moved = first_move(&times_in(before), &times_in(now));
        moved.filter(|_| is_edited).into_iter().collect()
    } else {
        // A count of the query's rows and one of the source's have only their times in common.
        let are_alike = before.counts_source_rows() && now.counts_source_rows();
        let most = if are_alike { u64::MAX } else { 1 };
        let counts = |file: &FileRecord| {
            let rows = file.rows.iter();
            rows.map(|(time, rows)| (*time, most.min(*rows))).collect()
        };
        // A file that has changed may well hold other batches, so it counts only if the ingest
        // column's SQL changed too.
        let moved = |(name, then): (&String, &FileRecord)| {
            let now = now.files.get(name)?;
            let is_comparable = is_edited || has_same_bytes(&then.signature, &now.signature);
            (is_comparable && then.rows != now.rows)
                .then(|| first_move(&counts(then), &counts(now)))?
        };
        before.files.iter().filter_map(moved).collect()
    };
    let earliest = moves.into_iter().min_by_key(|(left, came)| *left.min(came));
    let is_restated = |time| context.options.allow_missing && time >= search.restated_from;
    let Some((left, came)) = earliest.filter(|(left, came)| !is_restated(*left.min(came))) else {
        return Ok(());
    };
    Err(Error::project(format!(
        "an edit moves rows that were applied to other batch times, such as from {left} to {came}"
    ))
    .with_hint(format!(
        "put the ingest column and the source's settings back, or load them afresh with `{}`",
        context.restate_command(left.min(came), true)
    )))
}

/// The first time that has lost rows and the first that has gained some, if there are both.
fn first_move(then: &BTreeMap<Time, u64>, now: &BTreeMap<Time, u64>) -> Option<(Time, Time)> {
    let first_above = |more: &BTreeMap<Time, u64>, fewer: &BTreeMap<Time, u64>| {
        let is_above = |time: &Time| more[time] > fewer.get(time).copied().unwrap_or(0);
        more.keys().copied().find(is_above)
    };
    first_above(then, now).zip(first_above(now, then))
}
