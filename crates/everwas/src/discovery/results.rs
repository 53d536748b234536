//! Compares batches with their records by the query's rows. That is all that a table can go by if
//! the query has no driving source, or if the record is from before it had one.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::Error;
use everwas_rules::batches::{BatchStats, Drift, Exchange};
use everwas_rules::time::Time;
use everwas_source::file_stem;
use everwas_table::{BatchRecord, Contents};

use super::known::is_known;
use super::search::{Finding, Search};
use crate::attempt::column_sets;
use crate::attempt::restart::AttemptResult;
use crate::words::listed;

/// What the query gives now for these applied batches. A batch has a checksum if that can be
/// compared with its record's.
pub(super) fn summarize(
    search: &Search<'_>,
    contents: &Contents,
    times: impl IntoIterator<Item = Time>,
) -> AttemptResult<BTreeMap<Time, BatchStats>> {
    let mut by_columns = BTreeMap::<_, Vec<Time>>::new();
    for time in times {
        let checksum = contents.batches[&time].applied.checksum.as_ref();
        let key =
            checksum.and_then(|checksum| checksum.types.strip_prefix(search.backend.hash_tag()));
        by_columns
            .entry(key.filter(|key| contents.column_sets.contains_key(*key)))
            .or_default()
            .push(time);
    }
    let mut all = BTreeMap::new();
    for (key, times) in by_columns {
        if let Some(columns) = key.and_then(|key| column_sets::find(contents, key)) {
            all.extend(
                search
                    .backend
                    .summarize_batches(search.source(), &times, &columns)?,
            );
            continue;
        }
        let files = search.source().files_to_read(&times);
        let counts = search
            .backend
            .count_batches(search.context, files.as_deref(), &[])?;
        let stats = |time: Time| BatchStats {
            rows: counts.get(&time).copied().unwrap_or(0),
            checksum: None,
        };
        all.extend(times.into_iter().map(|time| (time, stats(time))));
    }
    Ok(all)
}

/// The finding for each of these applied batches, with what the query gives for it now.
pub(super) fn compare(
    search: &Search<'_>,
    contents: &mut Contents,
    times: &[Time],
) -> AttemptResult<Vec<(Time, Finding, BatchStats)>> {
    let context = search.context;
    let is_edited = search.before.query != context.query.fingerprint();
    // Format 1 did not list the files of a query with a lookup.
    let may_be_lookup =
        search.before.is_whole() && context.driver().is_some() && context.may_have_lookups();
    let mut findings = Vec::new();
    let mut unsure = Vec::new();
    for time in times {
        let record = &contents.batches[time];
        if !search.batch_files.has(*time) {
            findings.push((*time, Finding::of(Drift::Left), BatchStats::default()));
        } else if has_same_files(search, *time, record) {
            findings.push((*time, Finding::recognised(), BatchStats::default()));
        } else {
            unsure.push(*time);
        }
    }

    let mut grown_by_edit = Vec::new();
    for (time, now) in summarize(search, contents, unsure)? {
        let Some(record) = contents.batches.get_mut(&time) else {
            continue;
        };
        let mut finding = judge(search, time, record, &now);
        if (is_edited || may_be_lookup)
            && finding.drift != Drift::Same
            && time < search.restated_from
        {
            if now.rows > record.applied.rows {
                grown_by_edit.push(time);
            }
            // From now on the batch is known by what the edited query gives.
            let applied = std::mem::replace(&mut record.applied, now.clone());
            record.before_edit.get_or_insert(
                applied
                    .checksum
                    .map(|checksum| checksum.values)
                    .unwrap_or_default(),
            );
            finding = Finding::of(Drift::Same);
        }
        if finding.drift == Drift::Same {
            finding.needs_record = context.driver().is_some();
        }
        findings.push((time, finding, now));
    }
    if let Some(first) = grown_by_edit.first()
        && !context.options.force
    {
        let (query, cause) = if is_edited {
            ("edited query", "the edit")
        } else {
            ("query", "a lookup")
        };
        let error = Error::refused(format!(
            "the {query} gives more rows for the batches of {}, and nothing tells whether the \
             source has got them since they were applied",
            listed(&grown_by_edit)
        ));
        let restate = context.restate_command(*first, false);
        return Err(error
            .with_hint(format!(
                "load them with `{restate}`, or pass `--force` if {cause} is the only cause, and \
                 they stay as they are"
            ))
            .into());
    }
    Ok(findings)
}

/// Whether a batch of format 1 is in just the files that it was read from, and those have not
/// changed.
fn has_same_files(search: &Search<'_>, time: Time, record: &BatchRecord) -> bool {
    let files = search.context.files();
    let own = || search.batch_files.files(time).map(|file| &files[file]);
    let read: BTreeSet<_> = record.files.iter().collect();
    let names: BTreeSet<_> = own().map(|file| &file.name).collect();
    record.noticed.is_none()
        && read == names
        && own().all(|file| is_known(search.before, &file.name, &file.signature))
}

fn judge(search: &Search<'_>, time: Time, record: &BatchRecord, now: &BatchStats) -> Finding {
    let applied = &record.applied;
    if now.rows == applied.rows && (now.checksum.is_none() || now.values() == applied.values()) {
        return Finding::of(Drift::Same);
    }
    if now.rows == 0 {
        return Finding::of(Drift::Left);
    }
    let is_dated = search
        .context
        .driver()
        .is_some_and(|driver| driver.is_dated);
    let is_read_again = |file: usize| {
        let file = &search.context.files()[file];
        let is_it = |name: &String| name.is_empty() || file_stem(name) == file_stem(&file.name);
        file.loose.is_none() || record.files.is_empty() || record.files.iter().any(is_it)
    };
    let exchange = Exchange {
        rows_before: applied.rows,
        rows_now: now.rows,
        keeps_all: None,
        has_new_rows: true,
        is_in_place: search.batch_files.files(time).all(is_read_again),
        is_overwritten_by_deliveries: !is_dated && search.holds_only_latest(time),
        lacks_other_files: false,
    };
    Finding {
        new_files: search.batch_files.files(time).collect(),
        may_overlap: true,
        keeps_all: false,
        may_be_correction: now.rows <= applied.rows,
        has_lost_rows: now.rows < applied.rows,
        ..Finding::of(exchange.drift())
    }
}
