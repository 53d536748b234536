//! Checks that a history can place a late batch. That means applying every later one again, which
//! must give what it gave before.

use everwas_core::error::Error;
use everwas_rules::batches::{Backlog, Drift};
use everwas_rules::time::Time;
use everwas_table::Contents;

use super::results;
use super::search::Search;
use crate::attempt::restart::AttemptResult;
use crate::words::listed;

pub(super) fn check(
    search: &Search<'_>,
    backlog: &Backlog,
    contents: &Contents,
    late: Time,
) -> AttemptResult<()> {
    let later = |drifts: &[Drift]| -> Vec<Time> {
        let drifted = backlog.with(|drift| drift.is_some_and(|drift| drifts.contains(&drift)));
        drifted
            .filter(|time| (late..search.restated_from).contains(time))
            .collect()
    };
    let refuse = |found: &[Time], what: &str, allow_missing| {
        if found.is_empty() {
            return Ok(());
        }
        let how = if backlog.0[&late].is_some() {
            "has grown"
        } else {
            "came late"
        };
        let restate = search.context.restate_command(late, allow_missing);
        Err(Error::refused(format!(
            "the batch of {late} {how}, and placing it needs every later batch, but that of {} \
             {what}",
            listed(found)
        ))
        .with_hint(format!(
            "put that back as it was, take the batch of {late} out again, or go on with what the \
             query gives now: `{restate}`"
        )))
    };
    refuse(
        &later(&[Drift::Left, Drift::Shrunk]),
        "has shrunk or left the source",
        true,
    )?;
    refuse(
        &later(&[Drift::Altered]),
        "has other values than when it was applied",
        false,
    )?;

    let mut unsure = later(&[Drift::Same]);
    unsure.retain(|time| {
        !search.context.is_row_wise() || !search.has_same_basis(&contents.batches[time])
    });
    let mut differing = Vec::new();
    for (time, now) in results::summarize(search, contents, unsure)? {
        let record = &contents.batches[&time];
        let is_same = now.rows == record.applied.rows
            && match (now.checksum, &record.applied.checksum) {
                (Some(now), Some(then)) => {
                    now.values == *record.before_edit.as_ref().unwrap_or(&then.values)
                }
                // The other engine made the checksum. Format 1 kept no basis, and is trusted unless
                // it noted an edit.
                _ => {
                    record.before_edit.is_none()
                        && (record.basis.is_none() || search.has_same_basis(record))
                }
            };
        if !is_same {
            differing.push(time);
        }
    }
    Ok(refuse(
        &differing,
        "would get other values, as it was applied before an edit to the query or a change in \
         what else that reads",
        false,
    )?)
}
