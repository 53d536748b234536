//! Finds out which batches the source holds, reading only the files that are new or changed.

pub(crate) mod edits;
pub(crate) mod imported;
pub(crate) mod plan;

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::{hash, times};
use everwas_rules::batches::{Backlog, BatchStats, Drift};
use everwas_rules::time::Time;
use everwas_source::SourceFile;
use everwas_table::{BatchRecord, Contents, FileRecord, SourceRecord};
use parking_lot::Mutex;

use crate::attempt::context::{RunContext, listed};
use crate::backend::local::batches::{BatchSource, SPARK};

/// Which of the query's files hold how many rows of which batch.
///
/// A query that does not work row by row counts as one file, which is never known.
#[derive(Default)]
pub(crate) struct BatchFiles(BTreeMap<Time, Vec<(usize, u64)>>);

impl BatchFiles {
    /// One batch of about `rows` rows, in these files.
    pub(crate) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        let counts = std::iter::once(rows).chain(std::iter::repeat(0));
        Self([(time, files.into_iter().zip(counts).collect())].into())
    }

    pub(crate) fn files(&self, time: Time) -> impl Iterator<Item = usize> {
        self.counts(time).map(|(file, _)| file)
    }

    /// The files of a batch, each with its number of the batch's rows.
    pub(crate) fn counts(&self, time: Time) -> impl Iterator<Item = (usize, u64)> {
        self.0.get(&time).into_iter().flatten().copied()
    }

    pub(crate) fn rows(&self, time: Time) -> u64 {
        self.counts(time).map(|(_, rows)| rows).sum()
    }
}

pub(crate) fn files(context: &RunContext<'_>) -> Vec<SourceFile> {
    let whole = || {
        vec![SourceFile {
            name: String::new(),
            signature: String::new(),
        }]
    };
    context
        .query
        .files()
        .map_or_else(whole, <[SourceFile]>::to_vec)
}

pub(crate) struct Discovery {
    pub batch_files: BatchFiles,
    pub backlog: Backlog,
    /// Whether `contents` learnt something that saves the next run work or a warning.
    pub has_news: bool,
}

/// Surveys the source and records it in `contents`. Batches from `quiet_from` on get no warning.
pub(crate) fn discover(
    context: &RunContext<'_>,
    contents: &mut Contents,
    quiet_from: Time,
) -> Result<Discovery> {
    let files = files(context);
    let before = std::mem::take(&mut contents.source);
    let is_edited = before.query != context.query.fingerprint();
    let unread: Vec<_> = (0..files.len())
        .filter(|file| is_edited || !is_known(&before, &files[*file]))
        .collect();
    let mut counted = count(context, &files, &unread)?;
    let known = |file: &SourceFile| {
        before
            .files
            .get(&file.name)
            .map(|record| record.rows.clone())
            .unwrap_or_default()
    };
    let rows = files
        .iter()
        .enumerate()
        .map(|(index, file)| counted.remove(&index).unwrap_or_else(|| known(file)));
    contents.source = source_record(context, &files, rows);

    let mut batch_files = BatchFiles::default();
    for (index, file) in files.iter().enumerate() {
        for (time, rows) in &contents.source.files[&file.name].rows {
            batch_files.0.entry(*time).or_default().push((index, *rows));
        }
    }
    let is_empty = |file: &&SourceFile| {
        !file.is_whole_query()
            && !is_known(&before, file)
            && contents.source.files[&file.name].rows.is_empty()
    };
    if let Some(empty) = Some(listed(
        files
            .iter()
            .filter(is_empty)
            .map(|file| format!("`{}`", file.name)),
    ))
    .filter(|list| !list.is_empty())
    {
        context.warn(format!(
            "the query gives no rows for {empty}, and a batch with no rows changes nothing"
        ));
    }
    let has_left_out = contents
        .imported_until
        .is_some_and(|until| leave_out_imported(context, until, &before, &mut batch_files));
    if before.is_blank() {
        pass_over_older(context, &batch_files, contents);
    } else if is_edited {
        edits::check_times(context, &before, &contents.source, &files)?;
        edits::recount(context, &before, &batch_files, &files, contents);
    }

    // Only a batch with as many rows as before needs its values compared.
    let unread: BTreeSet<_> = unread.into_iter().collect();
    let is_suspect = |(time, record): &(&Time, &BatchRecord)| {
        batch_files.rows(**time) == record.applied.rows
            && **time < quiet_from
            && batch_files.files(**time).any(|file| unread.contains(&file))
    };
    let suspects: Vec<_> = contents
        .batches
        .iter()
        .filter(is_suspect)
        .map(|(time, _)| *time)
        .collect();
    let mut batch_stats = BTreeMap::new();
    for (time, stats, old_checksum) in (BatchSource {
        context,
        batch_files: &batch_files,
        forgotten: None,
    })
    .stats(&suspects)?
    {
        // An edit that only adds or widens columns leaves the batch fit to be applied again.
        let is_as_applied = |old: &mut String| {
            is_edited && (*old == old_checksum || !context.strategy.widenings.is_empty())
        };
        contents
            .batches
            .entry(time)
            .and_modify(|record| drop(record.before_edit.take_if(is_as_applied)));
        batch_stats.insert(time, stats);
    }
    let has_switched = warn_of_other_engine(context, &batch_stats, contents);

    let mut backlog = Backlog(batch_files.0.keys().map(|time| (*time, None)).collect());
    let mut differing = Vec::new();
    for (time, record) in &mut contents.batches {
        let rows = batch_files.rows(*time);
        let now = batch_stats.remove(time).or_else(|| {
            record
                .noticed
                .clone()
                .filter(|noticed| noticed.rows == rows)
        });
        let now = now.unwrap_or(BatchStats {
            rows,
            checksum: None,
        });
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
    warn_of_drift(context, &differing);
    warn_of_purged_parts(context, &backlog, contents);
    let has_news = is_edited
        || has_left_out
        || has_switched
        || !differing.is_empty()
        || unread.iter().any(|file| !files[*file].is_whole_query());
    Ok(Discovery {
        batch_files,
        backlog,
        has_news,
    })
}

/// The rows of each batch in each of the `unread` files.
fn count(
    context: &RunContext<'_>,
    files: &[SourceFile],
    unread: &[usize],
) -> Result<BTreeMap<usize, BTreeMap<Time, u64>>> {
    if let Some(spark) = context.spark() {
        return spark.count(context, files, unread);
    }
    let column = context
        .bound
        .ingest
        .ok_or("a survey needs an ingest column")
        .or_bug()?;
    let source = context
        .columns
        .source(column)
        .ok_or("the query lacks the ingest column")
        .or_bug()?;
    let counts = Mutex::new(
        unread
            .iter()
            .map(|file| (*file, BTreeMap::new()))
            .collect::<BTreeMap<_, _>>(),
    );
    context.query.read(
        context.query.files().map(|_| unread),
        Some(&[source]),
        &|file, batch| {
            let file = file.unwrap_or(0);
            let values =
                context
                    .columns
                    .conform_column(column, batch.column(0), context.strategy)?;
            if values.null_count() > 0 {
                return Err(no_batch(context, column, &files[file]));
            }
            let mut here = BTreeMap::<Time, u64>::new();
            if let Some(time) = times::sole(&values)? {
                here.insert(time, values.len() as u64);
            } else {
                for same in times::micros(&values)?.chunk_by(|a, b| a == b) {
                    *here.entry(Time::from_micros(same[0])).or_default() += same.len() as u64;
                }
            }
            let mut counts = counts.lock();
            for (time, rows) in here {
                *counts.entry(file).or_default().entry(time).or_default() += rows;
            }
            Ok(())
        },
    )?;
    Ok(counts.into_inner())
}

/// The error for rows of `file` in which the ingest `column` is NULL.
pub(crate) fn no_batch(context: &RunContext<'_>, column: usize, file: &SourceFile) -> Error {
    let place = if file.is_whole_query() {
        String::new()
    } else {
        format!(" of `{}`", file.name)
    };
    Error::input(format!(
        "the ingest column `{}` is NULL in some rows{place}",
        context.bound.data.field(column).name()
    ))
    .with_hint(
        "every row must belong to a batch; for `_file_time`, the file's name needs a date such as \
         2024-03-01",
    )
}

/// The two engines' checksums do not compare. True if some of `batch_stats` are of batches that the
/// other last summed up.
fn warn_of_other_engine(
    context: &RunContext<'_>,
    batch_stats: &BTreeMap<Time, BatchStats>,
    contents: &Contents,
) -> bool {
    let is_sparks = |stats: &BatchStats| {
        stats
            .checksum
            .as_ref()
            .map(|checksum| checksum.types.starts_with(SPARK))
    };
    let differs = |time: &&Time| {
        is_sparks(&contents.batches[time].applied)
            .is_some_and(|then| Some(then) != is_sparks(&batch_stats[time]))
    };
    let times: Vec<_> = batch_stats.keys().filter(differs).collect();
    if let Some(first) = times.first() {
        context.warn(format!(
            "the batches of {} have as many rows as the other engine saw, but their values cannot \
             be compared; if they have changed since, `everwas restate {} --from '{first}'`",
            listed(&times),
            context.model.name
        ));
    }
    !times.is_empty()
}

/// Batches cannot be placed inside an imported history. True if any of those left out is new or has
/// grown.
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
    let is_news = |time: &&Time| {
        **time <= until && batch_files.rows(**time) > seen.get(time).copied().unwrap_or(0)
    };
    let news = listed(batch_files.0.keys().filter(is_news));
    batch_files.0.retain(|time, _| *time > until);
    if !news.is_empty() {
        context.warn(format!(
            "the batches of {news} are left out, as the history up to {until} was imported"
        ));
    }
    !news.is_empty()
}

/// A history that gains an ingest column has had runs of its own. The batches from before the last
/// of them are older than what it holds and cannot be placed among those runs, so they count as
/// applied.
fn pass_over_older(context: &RunContext<'_>, batch_files: &BatchFiles, contents: &mut Contents) {
    let Some(last_run) = contents.batches.keys().next_back().copied() else {
        return;
    };
    let older: Vec<_> = batch_files
        .0
        .range(..=last_run)
        .map(|(time, _)| *time)
        .collect();
    for time in &older {
        contents.batches.entry(*time).or_default().applied = BatchStats {
            rows: batch_files.rows(*time),
            checksum: None,
        };
    }
    if let Some(first) = older.first() {
        context.warn(format!(
            "the batches of {} are left out, as they are not after the last run without an ingest \
             column, at {last_run}; `everwas restate {} --from '{first}' --allow-missing` would \
             load them in place of such runs",
            listed(&older),
            context.model.name
        ));
    }
}

/// The table keeps no more of a grown batch than the source has now, which is a loss if a part of
/// it was purged.
fn warn_of_purged_parts(context: &RunContext<'_>, backlog: &Backlog, contents: &Contents) {
    for time in backlog.with(|drift| drift == Some(Drift::Grown)) {
        let gone = contents.batches[&time]
            .files
            .iter()
            .filter(|name| !contents.source.files.contains_key(*name));
        let gone = listed(gone.map(|name| format!("`{name}`")));
        if !gone.is_empty() {
            context.warn(format!(
                "the batch of {time} has grown but has lost {gone}, and what the source has now \
                 replaces all its rows; if that was purged rather than replaced, `everwas undo` \
                 this run and put it back"
            ));
        }
    }
}

fn warn_of_drift(context: &RunContext<'_>, differing: &[(Time, Drift)]) {
    for (drift, what, flag) in [
        (Drift::Shrunk, "fewer rows", " --allow-missing"),
        (Drift::Altered, "other values", ""),
    ] {
        let times: Vec<_> = differing
            .iter()
            .filter(|(_, found)| *found == drift)
            .map(|(time, _)| *time)
            .collect();
        if let Some(first) = times.first() {
            context.warn(format!(
                "the source now has {what} for the batch of {}; the table keeps what was applied, \
                 and `everwas restate {} --from '{first}'{flag}` would take the new rows",
                listed(&times),
                context.model.name
            ));
        }
    }
}

/// Whether an earlier run has read `file` as it is now.
pub(crate) fn is_known(record: &SourceRecord, file: &SourceFile) -> bool {
    let recorded = record.files.get(&file.name);
    !file.is_whole_query() && recorded.is_some_and(|recorded| recorded.signature == file.signature)
}

/// A record of `files`, which hold these numbers of rows of each batch.
pub(crate) fn source_record(
    context: &RunContext<'_>,
    files: &[SourceFile],
    rows: impl IntoIterator<Item = BTreeMap<Time, u64>>,
) -> SourceRecord {
    let record = |(file, rows): (&SourceFile, _)| {
        (
            file.name.clone(),
            FileRecord {
                signature: file.signature.clone(),
                rows,
            },
        )
    };
    SourceRecord {
        query: context.query.fingerprint(),
        ingest: hash::fingerprint(context.model.ingest_sql()),
        columns: context.query.source_columns(),
        files: files.iter().zip(rows).map(record).collect(),
    }
}
