//! Finds out how each applied batch stands, and warns once of those that the source has corrected.

use std::collections::BTreeMap;

use everwas_core::warning::WarningCode;
use everwas_rules::batches::Drift;
use everwas_rules::time::Time;
use everwas_table::Draft;

use super::parts::{self, Comparison};
use super::search::{Finding, Search};
use super::{left_out, results};
use crate::attempt::column_sets;
use crate::attempt::restart::AttemptResult;
use crate::schema::lookup::without;
use crate::words::listed;

/// The finding for each applied batch. It brings their records up to date with the files' names.
pub(super) fn find(
    search: &Search<'_>,
    draft: &mut Draft<'_>,
) -> AttemptResult<BTreeMap<Time, Finding>> {
    let context = search.context;
    let contents = &mut draft.state.contents;
    column_sets::register(contents, &context.steady_columns());
    if !search.before.counts_source_rows() {
        // Format 1 did not store the columns of its checksums. The newest are the table's.
        column_sets::register(
            contents,
            &without(&context.bound.given, &context.columns.new),
        );
    }

    let mut findings = BTreeMap::new();
    if search.before.is_blank() {
        let older = left_out::before_last_run(search, contents);
        findings.extend(older.into_iter().map(|time| (time, Finding::recognised())));
    }
    let mut by_parts = Vec::new();
    let mut by_results = Vec::new();
    for (time, record) in contents
        .batches
        .iter_mut()
        .filter(|(time, _)| !findings.contains_key(time))
    {
        if context.driver().is_some() && !record.parts.is_empty() {
            by_parts.push(Comparison::new(
                search,
                *time,
                std::mem::take(&mut record.parts),
                record.noticed.clone(),
            ));
        } else {
            by_results.push(*time);
        }
    }

    let mut found = results::compare(search, contents, &by_results)?;
    let mut unsure = Vec::new();
    for mut compared in parts::compare(search, contents, by_parts)? {
        if compared.is_unsure {
            unsure.push(compared.time);
            compared.finding = Finding::recognised();
        }
        contents.batches.entry(compared.time).or_default().parts = compared.parts;
        found.push((compared.time, compared.finding, compared.now));
    }

    let mut unheard_of = BTreeMap::new();
    for (time, finding, now) in found {
        let record = contents.batches.entry(time).or_default();
        let noticed = matches!(finding.drift, Drift::Shrunk | Drift::Altered).then_some(now);
        if noticed.is_some() && noticed != record.noticed && time < search.restated_from {
            unheard_of.insert(time, finding.drift);
        }
        record.noticed = noticed;
        findings.insert(time, finding);
    }
    warn(search, &unheard_of, &unsure);
    Ok(findings)
}

fn warn(search: &Search<'_>, differing: &BTreeMap<Time, Drift>, unsure: &[Time]) {
    let context = search.context;
    for (drift, code, what) in [
        (Drift::Shrunk, WarningCode::BatchShrunk, "fewer rows"),
        (Drift::Altered, WarningCode::BatchAltered, "other values"),
    ] {
        let times: Vec<_> = differing
            .keys()
            .filter(|time| differing[time] == drift)
            .collect();
        if let Some(first) = times.first() {
            let restate = context.restate_command(**first, drift == Drift::Shrunk);
            context.warn(
                code,
                format!(
                    "the source now has {what} for the batch of {}; the table keeps what was \
                     applied, and `{restate}` would take the new rows",
                    listed(&times)
                ),
            );
        }
    }
    if let Some(first) = unsure
        .first()
        .filter(|first| **first < search.restated_from)
    {
        context.warn(
            WarningCode::BatchNotComparable,
            format!(
                "the files of the batches of {} have changed and have as many rows as before, but \
                 their values cannot be compared, as when the other engine read them; if those \
                 were corrected, run `{}`",
                listed(unsure),
                context.restate_command(*first, false)
            ),
        );
    }
}
