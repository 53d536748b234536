//! Notes in the draft what a run has applied, and what it has left out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use everwas_rules::batches::BatchStats;
use everwas_rules::digest::Digest;
use everwas_rules::model::RunRecord;
use everwas_rules::time::Time;
use everwas_table::{BatchRecord, Contents, Draft, Part};

use super::digests::{self, Rows};
use super::exports;
use super::plan::BatchPlan;
use super::search::basis;
use crate::attempt::column_sets;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::{Applied, Outcome};
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;
use crate::report::BatchReport;

/// The parts of each batch, each with the position of its file.
type PartsByBatch = BTreeMap<Time, Vec<(usize, Part)>>;

/// Records the outcome of a plan, and returns the batches to report. `is_changed` says whether the
/// draft differs from the table.
pub(crate) fn record(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    plan: &BatchPlan,
    outcome: Outcome,
    is_changed: bool,
    draft: &mut Draft<'_>,
) -> AttemptResult<Vec<BatchReport>> {
    let contents = &mut draft.state.contents;
    if context.model.ingest_column.is_none() {
        contents.batches.retain(|time, _| !plan.redo.contains(time));
        if is_changed {
            record_run(context, outcome, contents);
        }
        return Ok(Vec::new());
    }

    let times = outcome
        .batches
        .keys()
        .chain(&plan.recognised)
        .chain(&plan.left_out);
    let mut parts = present_parts(backend, context, plan, &times.copied().collect(), contents)?;
    for time in outcome
        .batches
        .keys()
        .filter(|time| !plan.is_intact(**time))
    {
        exports::check_rows(
            backend,
            context,
            *time,
            parts.get(time).map_or(&[], Vec::as_slice),
        )?;
    }
    let mut take_parts = |time: &Time| -> Vec<Part> {
        parts
            .remove(time)
            .into_iter()
            .flatten()
            .map(|(_, part)| part)
            .collect()
    };

    contents.batches.retain(|time, _| !plan.redo.contains(time));
    let basis = basis(context);
    let mut reports = Vec::new();
    for (time, applied) in outcome.batches {
        let Applied {
            stats,
            counts,
            start,
            replaced,
            windows,
            scopes,
            supplied,
        } = applied;
        reports.push(BatchReport {
            time,
            rows: stats.rows,
            counts,
            supplied,
            scopes,
        });
        contents.left_out.remove(&time);
        let record = contents.batches.entry(time).or_default();
        if plan.is_added_to(time) {
            record.applied = BatchStats {
                rows: record.applied.rows + stats.rows,
                checksum: None,
            };
            record.counts += counts;
            // Its rows are now of two runs, so their basis is known only if both had the same.
            record.basis.take_if(|then| *then != basis);
            keep_purged(record, take_parts(&time));
            if context.driver().is_none() {
                record.applied = stats;
            }
        } else {
            *record = BatchRecord {
                applied: stats,
                parts: take_parts(&time),
                basis: Some(basis.clone()),
                start,
                replaced,
                scopes: windows,
                counts,
                ..BatchRecord::default()
            };
        }
    }
    for time in &plan.recognised {
        let present = take_parts(time);
        if let Some(record) = contents
            .batches
            .get_mut(time)
            .filter(|_| !present.is_empty())
        {
            if plan.is_intact(*time) {
                record.parts.clear();
            }
            keep_purged(record, present);
        }
    }
    for time in &plan.left_out {
        contents.left_out.insert(*time, take_parts(time));
    }
    Ok(reports)
}

/// Records the run of a model with no ingest column as a batch, if its kind keeps such a record.
fn record_run(context: &RunContext<'_>, outcome: Outcome, contents: &mut Contents) {
    for (time, applied) in outcome.batches {
        let mut counts = applied.counts;
        match context.model.kind.traits().run_record {
            RunRecord::Nothing | RunRecord::SourceFiles => continue,
            RunRecord::LastRun => contents.batches.clear(),
            // Runs with one execution time count as one batch.
            RunRecord::EachRun => {
                counts += contents
                    .batches
                    .get(&time)
                    .map(|earlier| earlier.counts)
                    .unwrap_or_default();
            }
        }
        let record = BatchRecord {
            applied: applied.stats,
            replaced: applied.replaced,
            counts,
            ..BatchRecord::default()
        };
        contents.batches.insert(time, record);
    }
}

/// Gives a record its `present` parts. Those that the source no longer has stay, as the table still
/// has their rows.
fn keep_purged(record: &mut BatchRecord, present: Vec<Part>) {
    let rows = present.iter().map(|part| part.digest.rows).sum();
    record.parts.retain(|part| !present.contains(part));
    for part in &mut record.parts {
        part.purged = true;
    }
    record.noticed = (!record.parts.is_empty()).then_some(BatchStats {
        rows,
        checksum: None,
    });
    record.parts.extend(present);
    record.files.clear();
}

/// The parts that the source has of these batches. A digest is taken from the batch's record, or
/// from the reading of its file, before a pass is made for it.
fn present_parts(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    plan: &BatchPlan,
    times: &BTreeSet<Time>,
    contents: &mut Contents,
) -> AttemptResult<PartsByBatch> {
    let mut all = PartsByBatch::new();
    let Some(driver) = context.driver().filter(|_| !times.is_empty()) else {
        return Ok(all);
    };
    let columns = |source: usize| driver.sources[source].read_columns();
    let mut key_of = |source| {
        format!(
            "{}{}",
            backend.hash_tag(),
            column_sets::register(contents, &columns(source))
        )
    };
    let keys: Vec<_> = (0..driver.sources.len()).map(&mut key_of).collect();
    let read = plan.batch_files.digests.lock();
    let mut unread = Vec::new();
    for time in times {
        let recorded = contents
            .batches
            .get(time)
            .into_iter()
            .flat_map(|record| &record.parts);
        let recorded: HashMap<_, _> = recorded
            .map(|part| ((&part.file, &part.signature), part))
            .collect();
        for (index, count) in plan.batch_files.counts(*time) {
            let file = &driver.files[index];
            let known = recorded.get(&(&file.name, &file.signature));
            let mut part = Part {
                file: file.name.clone(),
                signature: file.signature.clone(),
                columns: keys[file.source].clone(),
                digest: Digest {
                    rows: count,
                    ..Digest::default()
                },
                purged: false,
            };
            if let Some(known) = known.filter(|known| {
                !file.signature.is_empty()
                    && known.digest.rows == count
                    && !plan.redo.contains(time)
            }) {
                part = Part::clone(known);
            } else if let Some(digest) = read.get(&index).filter(|digest| digest.rows == count) {
                part.digest = digest.clone();
            } else if file.loose.is_none() && plan.left_out.contains(time) {
                // A query may leave out years of a table, and has not read them either.
                part.columns.clear();
            } else if count > 0 {
                unread.push(Rows {
                    file: index,
                    time: *time,
                    count,
                });
            }
            all.entry(*time).or_default().push((index, part));
        }
    }
    let mut fetched = digests::fetch(backend, context, unread, columns, &HashSet::new())?;
    for (time, parts) in &mut all {
        for (file, part) in parts {
            if let Some(digested) = fetched.remove(&(*file, *time)) {
                part.digest = digested.digest;
            }
        }
    }
    Ok(all)
}
