//! Auto-compaction: merges small files and rewrites those with many deleted rows, as a part of a
//! run.
//!
//! Small files fall into tiers by the number of digits in their count of rows, and the files of a
//! tier are merged once there are ten. So a table has few small files, and a row is written again
//! once for each tier that it rises through.

use std::collections::{BTreeMap, HashSet};

use everwas_core::error::Result;
use everwas_rules::model::Stores;
use everwas_table::{DataFile, Deletions, Draft, FILE_ROWS, JournalFile, Role};
use tracing::info_span;

use crate::backend::Backend;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::bound::BoundModel;

/// A file is rewritten once one row in this many is deleted.
const DELETED_ONE_IN: u64 = 5;
/// How many files fill a tier, and how many times larger those of the next are.
const TIER_FILES: usize = 10;
const SMALL_ROWS: u64 = FILE_ROWS / 4;
const SMALL_BYTES: u64 = 8 << 20;
/// One run merges about this much of one group at most, and leaves any backlog to the next.
const MERGED_BYTES: u64 = 128 << 20;

/// Compacts the files and the journal, if the run has changed them.
pub(super) fn run(
    engine: &Engine<'_>,
    model: &ProjectModel,
    bound: &BoundModel,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let backend = engine.backend.as_ref();
    let changes_table = draft.changes_table();
    if !changes_table && draft.state.contents.journal == draft.base.state.contents.journal {
        return Ok(());
    }
    let _span = info_span!("auto_compaction").entered();
    if changes_table {
        purge(
            backend,
            bound,
            draft,
            engine.uses_deletion_vectors(model, draft.base),
        )?;
        merge_data(backend, bound, day_column(model, bound), draft)?;
    }
    merge_journal(backend, bound, draft)?;
    merge_known(backend, bound, draft)
}

/// The column whose days must stay in files of their own. A window drops whole days, which then
/// costs nothing.
pub(crate) fn day_column<'a>(model: &ProjectModel, bound: &'a BoundModel) -> Option<&'a str> {
    if model.definition.kind.traits().stores != Stores::RowsByDay {
        return None;
    }
    Some(bound.data.field(bound.row_time?).name())
}

/// Writes the rows of `files`, which were taken out of the draft, to as few files as their roles
/// and `days` allow.
pub(crate) fn merge_files(
    backend: &dyn Backend,
    bound: &BoundModel,
    files: &[DataFile],
    days: Option<&str>,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let written = if bound.has_unique_key {
        backend.rewrite(bound, files, draft)?
    } else {
        backend.merge_days(bound, files, days, draft)?
    };
    draft.apply_merge(files, written)
}

/// Rewrites files with many deleted rows or, without `uses_deletion_vectors`, with any.
fn purge(
    backend: &dyn Backend,
    bound: &BoundModel,
    draft: &mut Draft<'_>,
    uses_deletion_vectors: bool,
) -> Result<()> {
    let chosen = if uses_deletion_vectors {
        most_deleted(draft)
    } else {
        draft
            .files
            .iter()
            .filter(|file| file.deleted_rows() > 0)
            .collect()
    };
    let chosen: HashSet<_> = chosen.iter().map(|file| file.path().to_owned()).collect();
    let files = draft.take_files(|file| chosen.contains(file.path()));
    let written = backend.rewrite(bound, &files, draft)?;
    draft.apply(Deletions::default(), written)
}

fn merge_data(
    backend: &dyn Backend,
    bound: &BoundModel,
    days: Option<&str>,
    draft: &mut Draft<'_>,
) -> Result<()> {
    // The files that this run wrote wait, as the next may well replace them.
    let stored: HashSet<_> = draft.base.files.iter().map(DataFile::path).collect();
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in draft
        .files
        .iter()
        .filter(|file| stored.contains(file.path()))
    {
        let span = days.map(|column| file.time_range(column).into_inner());
        let span = span.map(|(first, last)| (first.start_of_day(), last.start_of_day()));
        // Another engine's file may mix roles or days, and is left to `compact`.
        if let Some(role) = file.role()
            && span.is_none_or(|(first, last)| first == last)
        {
            groups.entry((role, span)).or_default().push(Candidate {
                path: file.path(),
                rows: file.live_rows(),
                bytes: file.size(),
            });
        }
    }
    let chosen: HashSet<_> = groups.into_values().flat_map(due).collect();
    let files = draft.take_files(|file| chosen.contains(file.path()));
    merge_files(backend, bound, &files, days, draft)
}

fn merge_journal(backend: &dyn Backend, bound: &BoundModel, draft: &mut Draft<'_>) -> Result<()> {
    for whole_rows in [false, true] {
        let journal = &mut draft.state.contents.journal;
        let chosen = due_entries(journal.iter(), whole_rows);
        let files: Vec<_> = journal
            .extract_if(.., |file| chosen.contains(&file.path))
            .collect();
        let written = backend.merge_journal(bound, &files, draft)?;
        draft.apply(Deletions::default(), written)?;
    }
    Ok(())
}

/// Merges the files that tell what a history held earlier. Those of earlier columns get no more company.
fn merge_known(backend: &dyn Backend, bound: &BoundModel, draft: &mut Draft<'_>) -> Result<()> {
    for whole_rows in [false, true] {
        let known = &mut draft.state.known.files;
        let current = known.iter().filter(|it| it.layout.is_none());
        let chosen = due_entries(current.map(|it| &it.file), whole_rows);
        let files = known.extract_if(.., |it| chosen.contains(&it.file.path));
        let files: Vec<_> = files.map(|it| it.file).collect();
        let written = backend.merge_journal(bound, &files, draft)?;
        draft.apply(Deletions::default(), written.into_known())?;
    }
    Ok(())
}

fn due_entries<'a>(
    files: impl Iterator<Item = &'a JournalFile>,
    whole_rows: bool,
) -> HashSet<String> {
    let alike = files.filter(|file| file.whole_rows == whole_rows);
    due(alike.map(|file| Candidate {
        path: &file.path,
        rows: file.rows,
        bytes: file.size,
    }))
}

/// A file that may be merged with others of its group.
struct Candidate<'a> {
    path: &'a str,
    rows: u64,
    bytes: u64,
}

/// The paths of the files of one group to merge now: those of the lowest tier that is full, and
/// of each higher one that the merged file would fill.
fn due<'a>(group: impl IntoIterator<Item = Candidate<'a>>) -> HashSet<String> {
    let tier_of = |rows: u64| rows.max(1).ilog(TIER_FILES as u64);
    let mut tiers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in group {
        if file.rows < SMALL_ROWS && file.bytes < SMALL_BYTES {
            tiers.entry(tier_of(file.rows)).or_default().push(file);
        }
    }
    let mut chosen = HashSet::new();
    let mut rows = 0;
    let mut bytes = 0;
    for (tier, files) in tiers {
        let gains_one = !chosen.is_empty() && tier_of(rows) == tier;
        let is_next = chosen.is_empty() || gains_one;
        if !is_next || files.len() + usize::from(gains_one) < TIER_FILES {
            continue;
        }
        for file in files {
            if bytes >= MERGED_BYTES {
                return chosen;
            }
            rows += file.rows;
            bytes += file.bytes;
            chosen.insert(file.path.to_owned());
        }
    }
    chosen
}

/// Whether every run reads this file. No run reads files of closed versions whole.
fn is_read_by_runs(file: &DataFile) -> bool {
    matches!(file.role(), Some(Role::Open | Role::Rows))
}

/// The files with the greatest share of deleted rows.
///
/// Files that were written together reach the threshold together. So one run takes only as many as
/// make up for the rows that it deleted, and the next runs do the rest.
fn most_deleted<'a>(draft: &'a Draft<'_>) -> Vec<&'a DataFile> {
    let deleted = |files: &[DataFile]| {
        files
            .iter()
            .filter(|file| is_read_by_runs(file))
            .map(DataFile::deleted_rows)
            .sum::<u64>()
    };
    let mut to_make_up = deleted(&draft.files)
        .saturating_sub(deleted(&draft.base.files))
        .max(1);
    let is_much_deleted = |file: &&DataFile| {
        is_read_by_runs(file) && file.deleted_rows() * DELETED_ONE_IN >= file.rows
    };
    let mut candidates: Vec<_> = draft.files.iter().filter(is_much_deleted).collect();
    candidates.sort_by_key(|file| file.live_rows() * 1000 / file.rows.max(1));

    let mut chosen = Vec::new();
    for file in candidates {
        if to_make_up == 0 {
            break;
        }
        to_make_up = to_make_up.saturating_sub(file.deleted_rows());
        chosen.push(file);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_stay_few_and_each_row_is_merged_once_a_tier() {
        let mut files: Vec<(String, u64)> = Vec::new();
        let mut merged_rows = 0;
        for run in 0..10_000 {
            let chosen = due(files.iter().map(|(path, rows)| Candidate {
                path,
                rows: *rows,
                bytes: *rows,
            }));
            let taken = files.extract_if(.., |(path, _)| chosen.contains(path));
            let rows: u64 = taken.map(|(_, rows)| rows).sum();
            if rows > 0 {
                files.push((format!("merged {run}"), rows));
            }
            merged_rows += rows;
            files.push((format!("new {run}"), 1));
            assert!(files.len() <= 37, "{} files after run {run}", files.len());
        }
        assert!(merged_rows <= 30_000, "{merged_rows}");
    }
}
