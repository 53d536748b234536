//! Warns of batches that the source no longer has as they were applied.

use std::collections::BTreeMap;

use everwas_core::warning::WarningCode;
use everwas_rules::batches::{Backlog, BatchStats, Drift};
use everwas_rules::time::Time;
use everwas_table::Contents;

use crate::attempt::context::RunContext;
use crate::backend::checksum::SPARK;
use crate::words::listed;

/// Warns of batches that the other engine last summed up, as the two engines' checksums do not
/// compare. Returns whether `batch_stats` has any.
pub(super) fn warn_of_other_engine(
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
        context.warn(
            WarningCode::BatchNotComparable,
            format!(
                "the batches of {} have as many rows as the other engine saw, but their values \
                 cannot be compared; if they have changed since, `everwas restate {} --from \
                 '{first}'`",
                listed(&times),
                context.model.name
            ),
        );
    }
    !times.is_empty()
}

/// Warns if a grown batch has also lost files. The table keeps no more of it than the source has
/// now, which is a loss if a part of it was purged.
pub(super) fn warn_of_purged_parts(
    context: &RunContext<'_>,
    backlog: &Backlog,
    contents: &Contents,
) {
    for time in backlog.with(|drift| drift == Some(Drift::Grown)) {
        let gone = contents.batches[&time]
            .files
            .iter()
            .filter(|name| !contents.source.files.contains_key(*name));
        let gone = listed(gone.map(|name| format!("`{name}`")));
        if !gone.is_empty() {
            context.warn(
                WarningCode::BatchLostFiles,
                format!(
                    "the batch of {time} has grown but has lost {gone}, and what the source has \
                     now replaces all its rows; if that was purged rather than replaced, `everwas \
                     undo` this run and put it back"
                ),
            );
        }
    }
}

/// Warns of the batches that have shrunk or been altered in the source.
pub(super) fn warn_of_drift(context: &RunContext<'_>, differing: &[(Time, Drift)]) {
    for (drift, code, what, flag) in [
        (
            Drift::Shrunk,
            WarningCode::BatchShrunk,
            "fewer rows",
            " --allow-missing",
        ),
        (
            Drift::Altered,
            WarningCode::BatchAltered,
            "other values",
            "",
        ),
    ] {
        let times: Vec<_> = differing
            .iter()
            .filter(|(_, found)| *found == drift)
            .map(|(time, _)| *time)
            .collect();
        if let Some(first) = times.first() {
            context.warn(
                code,
                format!(
                    "the source now has {what} for the batch of {}; the table keeps what was \
                     applied, and `everwas restate {} --from '{first}'{flag}` would take the new \
                     rows",
                    listed(&times),
                    context.model.name
                ),
            );
        }
    }
}
