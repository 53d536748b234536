//! Auto-compaction: merges small files and rewrites those with many deleted rows, as a part of a
//! run.
//!
//! It keeps the files that every run must read few and mostly live, at a cost in proportion to the
//! run's own.

use std::collections::HashSet;

use everwas_core::error::Result;
use everwas_table::{DataFile, Deletions, Draft, FILE_ROWS, Role};
use tracing::info_span;

use crate::backend::Backend;
use crate::schema::bound::BoundModel;

/// A file is rewritten once one row in this many is deleted.
const DELETED_ONE_IN: u64 = 5;
/// Small files are merged once there are more than this many.
const SMALL_FILES: usize = 8;
const SMALL_ROWS: u64 = FILE_ROWS / 4;

/// Compacts the draft. Without `uses_deletion_vectors`, it rewrites every file that has deleted
/// rows.
pub(super) fn run(
    backend: &dyn Backend,
    bound: &BoundModel,
    draft: &mut Draft<'_>,
    uses_deletion_vectors: bool,
) -> Result<()> {
    let _span = info_span!("auto_compaction").entered();
    let to_purge = if uses_deletion_vectors {
        most_deleted(draft)
    } else {
        draft
            .files
            .iter()
            .filter(|file| file.deleted_rows() > 0)
            .collect()
    };
    let mut chosen: HashSet<_> = to_purge.iter().map(|file| file.path().to_owned()).collect();

    let is_small = |file: &&DataFile| {
        is_read_by_runs(file) && file.live_rows() < SMALL_ROWS && file.size() < 8 << 20
    };
    let mut small: Vec<_> = draft.files.iter().filter(is_small).collect();
    if bound.has_unique_key && small.len() > SMALL_FILES {
        // Take the smallest files, and no more than make one file that is not small.
        small.sort_by_key(|file| file.live_rows());
        let mut rows = 0;
        for file in small {
            if rows >= SMALL_ROWS {
                break;
            }
            rows += file.live_rows();
            chosen.insert(file.path().to_owned());
        }
    }

    let files = draft.take_files(|file| chosen.contains(file.path()));
    let written = backend.rewrite(bound, &files, draft)?;
    draft.apply(Deletions::default(), written)
}

/// Whether every run reads this file. Files of closed versions are left alone: no run reads them
/// whole, and none may rewrite them.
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
