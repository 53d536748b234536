//! Tells an edit to the query from news in the source.
//!
//! An edit changes what the query gives for batches that were applied long ago. They must not look
//! new or grown for that.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_core::warning::WarningCode;
use everwas_rules::batches::BatchStats;
use everwas_rules::time::Time;
use everwas_source::SourceFile;
use everwas_table::{Contents, SourceRecord};

use super::record::is_known;
use crate::attempt::batches::BatchFiles;
use crate::attempt::context::RunContext;
use crate::words::listed;

/// Fails if rows that were applied now have other batch times, as they would be applied a second
/// time.
pub(super) fn check_times(
    context: &RunContext<'_>,
    before: &SourceRecord,
    now: &SourceRecord,
    files: &[SourceFile],
) -> Result<()> {
    // A file that has changed may well hold other batches, so it counts only if the ingest column's
    // SQL changed too.
    let is_comparable = |file: &&SourceFile| {
        is_known(before, file)
            || (before.ingest != now.ingest && before.files.contains_key(&file.name))
    };
    let times_in = |record: &SourceRecord| -> BTreeSet<Time> {
        files
            .iter()
            .filter(is_comparable)
            .flat_map(|file| record.files[&file.name].rows.keys().copied())
            .collect()
    };
    let old = times_in(before);
    let new = times_in(now);
    match (old.difference(&new).next(), new.difference(&old).next()) {
        (Some(left), Some(came)) if !context.options.allow_missing => {
            let restate = format!(
                "everwas restate {} --from '{}' --allow-missing",
                context.model.name,
                left.min(came)
            );
            Err(Error::project(format!(
                "the edited query moves rows that were applied to other batch times, such as from \
                 {left} to {came}"
            ))
            .with_hint(format!(
                "put the ingest column back, or load them afresh with `{restate}`"
            )))
        }
        _ => Ok(()),
    }
}

/// Sets each batch's record to what the edited query gives for the files that the old query read.
pub(super) fn recount(
    context: &RunContext<'_>,
    before: &SourceRecord,
    batch_files: &BatchFiles,
    files: &[SourceFile],
    contents: &mut Contents,
) {
    // Where a file has changed as well, fewer rows may be a loss, so they are not put down to the
    // edit.
    let is_the_edits_doing = |file: &SourceFile| is_known(before, file) || file.is_whole_query();
    let mut unsure = Vec::new();
    for (time, record) in &mut contents.batches {
        if batch_files.rows(*time) == 0 {
            continue;
        }
        // The batch's files that the old query read too, each with its rows then and now.
        let mut read_before = Vec::new();
        for (file, now) in batch_files.counts(*time) {
            let file = &files[file];
            let recorded = before.files.get(&file.name);
            if let Some(&then) = recorded.and_then(|recorded| recorded.rows.get(time)) {
                let now = if is_the_edits_doing(file) {
                    now
                } else {
                    now.max(then)
                };
                read_before.push((file, then, now));
            }
        }

        let mut rows = record.applied.rows;
        if read_before.is_empty() {
            rows = rows.max(batch_files.rows(*time));
        }
        for (_, then, now) in &read_before {
            rows = (rows + now).saturating_sub(*then);
        }
        if rows > record.applied.rows
            && !read_before.iter().any(|(file, ..)| is_known(before, file))
        {
            unsure.push(*time);
        }
        let applied = std::mem::replace(
            &mut record.applied,
            BatchStats {
                rows,
                checksum: None,
            },
        );
        // After several edits, the checksum to keep is the one from before the first.
        if record.before_edit.is_none() {
            record.before_edit = applied.checksum.map(|checksum| checksum.values);
        }
        record.noticed = None;
    }
    if let Some(first) = unsure.first() {
        context.warn(
            WarningCode::EditGivesMoreRows,
            format!(
                "the edited query gives more rows for the batches of {}, which were applied \
                 before and stay as they are; `everwas restate {} --from '{first}'` would load \
                 them again",
                listed(&unsure),
                context.model.name
            ),
        );
    }
}
