//! Stops a run in which two files of one batch are two exports of the same thing, rather than two
//! parts of one.

use std::collections::BTreeMap;

use everwas_core::error::Error;
use everwas_rules::digest::{self, Digest};
use everwas_rules::model::Delivery;
use everwas_rules::time::Time;
use everwas_table::Part;

use super::digests::{self, Rows};
use super::search::Search;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;

/// Whether the run looks. It does not if `dedupe_by` says which row holds, and a row that one file
/// lacks means nothing.
fn is_checked(context: &RunContext<'_>) -> bool {
    let delivery = context
        .model
        .kind
        .history()
        .map(|history| &history.delivery);
    let deletes =
        matches!(delivery, Some(Delivery::Snapshots(rules)) if rules.invalidate_hard_deletes);
    !context.options.force && (context.bound.dedupe_by.is_none() || deletes)
}

/// Compares the keys of each batch's files. Only a run that has found or expects duplicate keys
/// needs to.
pub(super) fn check_keys(
    search: &Search<'_>,
    times: impl Iterator<Item = Time>,
) -> AttemptResult<()> {
    let Search {
        backend, context, ..
    } = *search;
    if !(is_checked(context)
        && context.bound.has_unique_key
        && context.expects_duplicates()
        && context.is_row_wise())
    {
        return Ok(());
    }
    for time in times {
        let counts: BTreeMap<_, _> = search.batch_files.counts(time).collect();
        if counts
            .keys()
            .filter(|file| context.files()[**file].loose.is_some())
            .count()
            < 2
        {
            continue;
        }
        let keys: Vec<_> = backend
            .digest_keys(search.source(), time)?
            .into_iter()
            .collect();
        let digests: Vec<_> = keys.iter().map(|(_, digested)| &digested.digest).collect();
        for pair in digest::overlapping(&digests) {
            let part = |place: usize| {
                let ((file, time), _) = keys[place];
                Rows {
                    file,
                    time,
                    count: counts[&file],
                }
            };
            let pair = [part(pair.0), part(pair.1)];
            // Files that each have several batches may repeat one, and equal rows count once.
            check_pair(backend, context, pair, "keys", |first, second| {
                !first.is_same(second)
            })?;
        }
    }
    Ok(())
}

/// Compares the rows of a batch's files, as its new record has them. That finds what [`check_keys`]
/// cannot, as in a table with no key.
pub(super) fn check_rows(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    time: Time,
    parts: &[(usize, Part)],
) -> AttemptResult<()> {
    let has_key = context.bound.has_unique_key;
    if parts.len() < 2 || !is_checked(context) || context.file_names_matter() {
        return Ok(());
    }
    let digests: Vec<_> = parts.iter().map(|(_, part)| &part.digest).collect();
    for (first, second) in digest::overlapping(&digests) {
        let pair = [first, second].map(|place| Rows {
            file: parts[place].0,
            time,
            count: digests[place].rows,
        });
        // The columns that the query does not read may tell the rows apart.
        let are_exports = |first: &Digest, second: &Digest| {
            !(digest::overlapping(&[first, second]).is_empty() || has_key && first.is_same(second))
        };
        check_pair(backend, context, pair, "rows", are_exports)?;
    }
    Ok(())
}

/// Fails if two files of one source pass `are_exports`, given the digests of their whole rows.
fn check_pair(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    pair: [Rows; 2],
    what: &str,
    are_exports: impl Fn(&Digest, &Digest) -> bool,
) -> AttemptResult<()> {
    let [first, second] = pair.map(|part| &context.files()[part.file]);
    if first.source != second.source || first.loose.is_none() {
        return Ok(());
    }
    let whole = digests::of_whole_rows(backend, context, pair)?;
    let [first_rows, second_rows] = pair.map(|part| &whole[&(part.file, part.time)]);
    if !are_exports(first_rows, second_rows) {
        return Ok(());
    }
    let time = pair[0].time;
    Err(Error::refused(format!(
        "`{}` and `{}` mostly hold the same {what}, so they are two exports of {time}, not two \
         parts of one",
        first.name, second.name
    ))
    .with_hint(format!(
        "take out the one that does not hold, and if that was applied, run `{}`; or give them \
         different times; or pass `--force` to load both as one batch",
        context.restate_command(time, true)
    ))
    .into())
}
