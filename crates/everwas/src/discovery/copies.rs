//! Finds the files that are copies of others, packed or not.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use everwas_core::warning::WarningCode;
use everwas_rules::time::Time;

use super::digests::{self, Rows};
use super::known::is_known;
use super::search::Search;
use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::RowsByFile;
use crate::words::listed;

/// For each file that is a copy, its original.
pub(super) fn find(
    search: &mut Search<'_>,
    rows: &RowsByFile,
) -> AttemptResult<BTreeMap<usize, usize>> {
    let mut copies = known_copies(search);
    let suspects = suspects(search, rows, &copies);
    if suspects.is_empty() {
        return Ok(copies);
    }

    let context = search.context;
    let files = context.files();
    let parts_of = |file: usize| {
        rows[&file].iter().map(move |(time, count)| Rows {
            file,
            time: *time,
            count: *count,
        })
    };
    let parts = suspects.iter().flatten().copied().flat_map(parts_of);
    let digests = digests::of_whole_rows(search.backend, context, parts)?;
    let mut found = Vec::new();
    for mut group in suspects {
        // The original is one that the table knows, or else has the shortest name.
        group.sort_by_key(|file| (search.is_unread[*file], files[*file].name.len()));
        let mut originals = BTreeMap::new();
        for file in group {
            let sums: Vec<_> = parts_of(file)
                .map(|part| digests[&(file, part.time)].sum)
                .collect();
            let content = (sums, results_if_names_matter(search, file, &rows[&file])?);
            let original = *originals.entry(content).or_insert(file);
            if original != file && !was_applied(search, file) {
                copies.insert(file, original);
                found.push(format!(
                    "`{}` is a copy of `{}`",
                    files[file].name, files[original].name
                ));
            }
        }
    }
    if !found.is_empty() {
        context.warn(
            WarningCode::FileCopied,
            format!("{}; a copy's rows count once", listed(found)),
        );
    }
    Ok(copies)
}

/// Whether a file that has not changed has been taken for an original before.
fn was_applied(search: &Search<'_>, file: usize) -> bool {
    let file = &search.context.files()[file];
    is_known(search.before, &file.name, &file.signature)
        && search.before.files[&file.name].copy_of.is_none()
}

/// The copies that an earlier run found. One whose original has gone or changed counts as unread
/// again.
fn known_copies(search: &mut Search<'_>) -> BTreeMap<usize, usize> {
    let files = search.context.files();
    let unchanged = files
        .iter()
        .enumerate()
        .filter(|(index, _)| !search.is_unread[*index]);
    let unchanged: HashMap<_, _> = unchanged.map(|(index, file)| (&file.name, index)).collect();
    let mut copies = BTreeMap::new();
    for (name, file) in &unchanged {
        if let Some(original) = &search.before.files[*name].copy_of {
            match unchanged.get(original) {
                Some(original) => drop(copies.insert(*file, *original)),
                None => search.is_unread[*file] = true,
            }
        }
    }
    copies
}

/// The groups of files that may be equal, as they have the same `_file_time` and as many rows of
/// each batch.
fn suspects(
    search: &Search<'_>,
    rows: &RowsByFile,
    copies: &BTreeMap<usize, usize>,
) -> Vec<Vec<usize>> {
    let files = search.context.files();
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, rows) in rows {
        let file = &files[*index];
        if let Some(loose) = file.loose
            && !copies.contains_key(index)
            && rows.values().any(|rows| *rows > 0)
        {
            alike
                .entry((file.source, loose.time, rows))
                .or_default()
                .push(*index);
        }
    }

    let is_unread = |file: &usize| search.is_unread[*file];
    let extension = |file: &usize| Path::new(&files[*file].name).extension();
    let mut suspects = Vec::new();
    for group in alike
        .into_values()
        .filter(|group| group.iter().any(is_unread))
    {
        // The parts of a new export often have equal numbers of rows, but seldom equal sizes too.
        let is_one_export = group
            .iter()
            .all(|file| is_unread(file) && extension(file) == extension(&group[0]));
        let mut by_size = BTreeMap::<_, Vec<usize>>::new();
        for file in group {
            let size = files[file]
                .loose
                .filter(|_| is_one_export)
                .map(|loose| loose.size);
            by_size.entry(size).or_default().push(file);
        }
        suspects.extend(by_size.into_values().filter(|same| same.len() > 1));
    }
    suspects
}

/// The checksums of the query's rows for one file, if its name has a say in them, as when a region
/// is cut from it.
fn results_if_names_matter(
    search: &Search<'_>,
    file: usize,
    rows: &BTreeMap<Time, u64>,
) -> AttemptResult<Vec<String>> {
    let context = search.context;
    if !context.file_names_matter() {
        return Ok(Vec::new());
    }
    if !context.is_row_wise() {
        return Ok(vec![context.files()[file].name.clone()]);
    }
    let mut batch_files = BatchFiles::default();
    for (time, rows) in rows {
        batch_files.add(*time, file, *rows);
    }
    let times: Vec<_> = batch_files.times().collect();
    let source = BatchSource {
        batch_files: &batch_files,
        ..search.source()
    };
    let stats = search
        .backend
        .summarize_batches(source, &times, &context.bound.given)?;
    Ok(stats
        .into_iter()
        .filter_map(|(_, stats)| Some(stats.checksum?.values))
        .collect())
}
