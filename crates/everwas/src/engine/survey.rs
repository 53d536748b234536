//! Finds out which batches the source holds, reading only the files that are new or changed.

use std::collections::{BTreeMap, BTreeSet};

use everwas_rules::batches::{Backlog, Drift, Tally};
use everwas_rules::time::Time;
use parking_lot::Mutex;

use super::feed::Supply;
use super::job::{Job, listed};
use crate::error::{Error, OrBug, Result};
use crate::rows::times;
use crate::source::SourceFile;
use crate::table::{BatchRecord, Contents, FileRecord, SourceRecord};

/// Which of the query's files hold how many rows of which batch.
///
/// A query that does not work row by row counts as one file, which is never known.
#[derive(Default)]
pub(super) struct Holdings(BTreeMap<Time, Vec<(usize, u64)>>);

impl Holdings {
    /// One batch of about `rows` rows, in these files.
    pub(super) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        let counts = std::iter::once(rows).chain(std::iter::repeat(0));
        Self([(time, files.into_iter().zip(counts).collect())].into())
    }

    pub(super) fn files(&self, time: Time) -> impl Iterator<Item = usize> {
        self.0.get(&time).into_iter().flatten().map(|(file, _)| *file)
    }

    pub(super) fn rows(&self, time: Time) -> u64 {
        self.0.get(&time).into_iter().flatten().map(|(_, rows)| rows).sum()
    }
}

pub(super) fn files(job: &Job<'_>) -> Vec<SourceFile> {
    let whole = || vec![SourceFile { name: String::new(), signature: String::new() }];
    job.query.files().map_or_else(whole, <[SourceFile]>::to_vec)
}

impl SourceRecord {
    pub(super) fn knows(&self, file: &SourceFile) -> bool {
        !file.name.is_empty() && self.files.get(&file.name).is_some_and(|record| record.signature == file.signature)
    }

    /// A record of `files`, which hold these rows.
    pub(super) fn new(
        job: &Job<'_>,
        files: &[SourceFile],
        rows: impl IntoIterator<Item = BTreeMap<Time, u64>>,
    ) -> Self {
        let record = |(file, rows): (&SourceFile, _)| {
            (file.name.clone(), FileRecord { signature: file.signature.clone(), rows })
        };
        Self {
            query: job.query.fingerprint(),
            columns: job.query.source_columns(),
            files: files.iter().zip(rows).map(record).collect(),
        }
    }
}

pub(super) struct Survey {
    pub holdings: Holdings,
    pub backlog: Backlog,
    /// Whether `contents` learnt something that saves the next run work or a warning.
    pub has_news: bool,
}

/// Surveys the source and records it in `contents`. Batches from `quiet_from` on get no warning.
pub(super) fn survey(job: &Job<'_>, contents: &mut Contents, quiet_from: Time) -> Result<Survey> {
    let files = files(job);
    let before = std::mem::take(&mut contents.source);
    let is_edited = before.query != job.query.fingerprint();
    let unread: Vec<_> = (0..files.len()).filter(|file| is_edited || !before.knows(&files[*file])).collect();
    let mut counted = count(job, &files, &unread)?;
    let known = |file: &SourceFile| before.files.get(&file.name).map(|record| record.rows.clone()).unwrap_or_default();
    let rows = files.iter().enumerate().map(|(index, file)| counted.remove(&index).unwrap_or_else(|| known(file)));
    contents.source = SourceRecord::new(job, &files, rows);

    let mut holdings = Holdings::default();
    for (index, file) in files.iter().enumerate() {
        for (time, rows) in &contents.source.files[&file.name].rows {
            holdings.0.entry(*time).or_default().push((index, *rows));
        }
    }
    let is_empty = |file: &&SourceFile| {
        !file.name.is_empty() && !before.knows(file) && contents.source.files[&file.name].rows.is_empty()
    };
    if let Some(empty) = Some(listed(files.iter().filter(is_empty).map(|file| format!("`{}`", file.name))))
        .filter(|list| !list.is_empty())
    {
        job.warn(format!("the query gives no rows for {empty}, and a batch with no rows changes nothing"));
    }
    if is_edited {
        recount(job, &before, &holdings, &files, contents)?;
    }

    // Only a batch with as many rows as before needs its values compared.
    let unread: BTreeSet<_> = unread.into_iter().collect();
    let is_suspect = |(time, record): &(&Time, &BatchRecord)| {
        holdings.rows(**time) == record.applied.rows
            && **time < quiet_from
            && holdings.files(**time).any(|file| unread.contains(&file))
    };
    let feed = Supply { job, holdings: &holdings, forgotten: None }
        .feed(contents.batches.iter().filter(is_suspect).map(|(time, _)| *time));
    feed.read_all(|_, _| Ok(()))?;
    let mut tallies: BTreeMap<_, _> = feed.finish(&holdings)?.into_iter().collect();

    let mut backlog = Backlog(holdings.0.keys().map(|time| (*time, None)).collect());
    let mut differing = Vec::new();
    for (time, record) in &mut contents.batches {
        let rows = holdings.rows(*time);
        let now = tallies.remove(time).or_else(|| record.noticed.clone().filter(|noticed| noticed.rows == rows));
        let now = now.unwrap_or(Tally { rows, checksum: None });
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
    warn_of_drift(job, &differing);
    let has_news = is_edited || !differing.is_empty() || unread.iter().any(|file| !files[*file].name.is_empty());
    Ok(Survey { holdings, backlog, has_news })
}

/// The rows of each batch in each of the `unread` files.
fn count(job: &Job<'_>, files: &[SourceFile], unread: &[usize]) -> Result<BTreeMap<usize, BTreeMap<Time, u64>>> {
    let column = job.shape.ingest.ok_or("a survey needs an ingest column").or_bug()?;
    let source = job.columns.source(column).ok_or("the query lacks the ingest column").or_bug()?;
    let counts = Mutex::new(unread.iter().map(|file| (*file, BTreeMap::new())).collect::<BTreeMap<_, _>>());
    job.query.read(job.query.files().map(|_| unread), Some(&[source]), &|file, batch| {
        let file = file.unwrap_or(0);
        let values = job.columns.conform_column(column, batch.column(0), job.tactics)?;
        if values.null_count() > 0 {
            let place = Some(&files[file].name)
                .filter(|name| !name.is_empty())
                .map(|name| format!(" of `{name}`"))
                .unwrap_or_default();
            return Err(Error::input(format!(
                "the ingest column `{}` is NULL in some rows{place}",
                job.shape.data.field(column).name()
            ))
            .with_hint(
                "every row must belong to a batch; for `_file_time`, the file's name needs a date such as 2024-03-01",
            ));
        }
        let mut here = BTreeMap::<Time, u64>::new();
        for same in times::micros(&values)?.chunk_by(|a, b| a == b) {
            *here.entry(Time::from_micros(same[0])).or_default() += same.len() as u64;
        }
        let mut counts = counts.lock();
        for (time, rows) in here {
            *counts.entry(file).or_default().entry(time).or_default() += rows;
        }
        Ok(())
    })?;
    Ok(counts.into_inner())
}

/// An edit to the query changes what it gives for batches that were applied long ago. That is no news from the source,
/// so each record is set to what the new query gives for the files that the old one read.
fn recount(
    job: &Job<'_>,
    before: &SourceRecord,
    holdings: &Holdings,
    files: &[SourceFile],
    contents: &mut Contents,
) -> Result<()> {
    let rows_before = |file: usize, time: &Time| before.files.get(&files[file].name)?.rows.get(time).copied();
    let kept: Vec<_> = (0..files.len()).filter(|file| before.knows(&files[*file])).collect();
    let times_in = |record: &SourceRecord| -> BTreeSet<Time> {
        kept.iter().flat_map(|file| record.files[&files[*file].name].rows.keys().copied()).collect()
    };
    let (old, new) = (times_in(before), times_in(&contents.source));
    if let (Some(left), Some(came), false) =
        (old.difference(&new).next(), new.difference(&old).next(), job.engine.options.allow_missing)
    {
        let from = left.min(came);
        return Err(Error::project(format!(
            "the edited query gives rows that were applied other batch times, such as {came} for {left}"
        ))
        .with_hint(format!(
            "put the ingest column back, or load them afresh with `everwas restate {} --from '{from}' --allow-missing`",
            job.model.name
        )));
    }

    let mut unsure = Vec::new();
    for (time, record) in contents.batches.iter_mut().filter(|(time, _)| holdings.rows(**time) > 0) {
        let read_before: Vec<_> =
            holdings.0[time].iter().filter_map(|(file, now)| Some((*file, rows_before(*file, time)?, *now))).collect();
        let rows = if read_before.is_empty() {
            holdings.rows(*time)
        } else {
            read_before.iter().fold(record.applied.rows, |rows, (_, then, now)| (rows + now).saturating_sub(*then))
        };
        if rows > record.applied.rows && !read_before.iter().any(|(file, ..)| before.knows(&files[*file])) {
            unsure.push(*time);
        }
        record.applied = Tally { rows, checksum: None };
        record.noticed = None;
    }
    if let Some(first) = unsure.first() {
        job.warn(format!(
            "the edited query gives more rows for the batches of {}, which were applied before and stay as they are; `everwas restate {} --from '{first}'` would load them again",
            listed(&unsure),
            job.model.name
        ));
    }
    Ok(())
}

fn warn_of_drift(job: &Job<'_>, differing: &[(Time, Drift)]) {
    for (drift, what, flag) in [(Drift::Shrunk, "fewer rows", " --allow-missing"), (Drift::Altered, "other values", "")]
    {
        let times: Vec<_> = differing.iter().filter(|(_, found)| *found == drift).map(|(time, _)| *time).collect();
        if let Some(first) = times.first() {
            job.warn(format!(
                "the source now has {what} for the batch of {}; the table keeps what was applied, and `everwas restate {} --from '{first}'{flag}` would take the new rows",
                listed(&times),
                job.model.name
            ));
        }
    }
}
