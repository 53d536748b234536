//! Stops a run in which two files of one batch are two exports of the same thing, rather than two
//! parts of one.

use everwas_core::error::Error;
use everwas_rules::digest;
use everwas_rules::model::Delivery;
use everwas_rules::time::Time;
use everwas_table::Part;
use parking_lot::Mutex;

use super::digests::{self, Rows};
use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::Backend;

/// Whether the run looks. It does not if `dedupe_by` or `sequence_by` says which row holds, and a
/// row that one file lacks means nothing.
fn is_checked(context: &RunContext<'_>) -> bool {
    let delivery = context
        .model
        .kind
        .history()
        .map(|history| &history.delivery);
    let deletes =
        matches!(delivery, Some(Delivery::Snapshots(rules)) if rules.invalidate_hard_deletes);
    let is_ranked = context.bound.dedupe_by.is_some() || !context.bound.sequence.is_empty();
    !context.options.force && (!is_ranked || deletes)
}

/// Whether the keys of a batch's files must be compared. Only a run that has found or expects
/// duplicates needs to.
fn checks_keys(context: &RunContext<'_>) -> bool {
    is_checked(context) && context.bound.has_unique_key && context.expects_duplicates()
}

/// Compares the keys of each batch's files.
pub(super) fn check_keys(
    backend: &dyn Backend,
    source: BatchSource<'_>,
    times: impl Iterator<Item = Time>,
) -> AttemptResult<()> {
    let context = source.context;
    if !(checks_keys(context) && context.is_row_wise()) {
        return Ok(());
    }
    for time in times {
        let files = source.batch_files.files(time);
        if files
            .filter(|file| context.files()[*file].loose.is_some())
            .count()
            < 2
        {
            continue;
        }
        let keys: Vec<_> = backend.digest_keys(source, time)?.into_iter().collect();
        let digests: Vec<_> = keys.iter().map(|(_, digested)| &digested.digest).collect();
        let rows_of = |file: usize| {
            let batch_files = &source.batch_files.narrowed(&[time], &[file]);
            backend.summarize_batches(
                BatchSource {
                    batch_files,
                    ..source
                },
                &[time],
                &context.steady_columns(),
            )
        };
        for (first, second) in digest::overlapping(&digests) {
            let pair = [first, second].map(|place| keys[place].0.0);
            // Files that each have several batches may repeat one, and equal rows count once.
            if are_siblings(context, pair) && rows_of(pair[0])? != rows_of(pair[1])? {
                return Err(refusal(context, time, pair, "keys").into());
            }
        }
    }
    Ok(())
}

/// Like [`check_keys`], for a model with no ingest column. Its one batch is in all the files of the
/// source that gives its key.
pub(super) fn check_keys_of_run(
    backend: &dyn Backend,
    context: &RunContext<'_>,
) -> AttemptResult<()> {
    let Some(column) = context
        .bound
        .key_columns
        .first()
        .filter(|_| checks_keys(context))
    else {
        return Ok(());
    };
    let query = &context.query.driven_by(column.name())?;
    let context = &RunContext {
        query,
        progress: &|_| {},
        warnings: Mutex::default(),
        ..*context
    };
    let mut batch_files = BatchFiles::default();
    let rows = query.estimated_rows().unwrap_or(0) / context.files().len().max(1) as u64;
    for file in 0..context.files().len() {
        batch_files.add(context.time, file, rows);
    }
    let source = BatchSource {
        context,
        batch_files: &batch_files,
        forgotten: None,
    };
    check_keys(backend, source, [context.time].into_iter())
}

/// Compares the rows of a batch's files, as its new record has them. That finds what [`check_keys`]
/// cannot, as in a table with no key.
pub(super) fn check_rows(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    time: Time,
    parts: &[(usize, Part)],
) -> AttemptResult<()> {
    if parts.len() < 2 || !is_checked(context) || context.file_names_matter() {
        return Ok(());
    }
    let digests: Vec<_> = parts.iter().map(|(_, part)| &part.digest).collect();
    for (first, second) in digest::overlapping(&digests) {
        let pair = [first, second].map(|place| parts[place].0);
        if !are_siblings(context, pair) {
            continue;
        }
        // The columns that the query does not read may tell the rows apart.
        let rows = [first, second].map(|place| Rows {
            file: parts[place].0,
            time,
            count: digests[place].rows,
        });
        let whole = digests::of_whole_rows(backend, context, rows)?;
        let whole = pair.map(|file| &whole[&(file, time)]);
        let count_once = context.bound.has_unique_key && whole[0].is_same(whole[1]);
        if !count_once && !digest::overlapping(&whole).is_empty() {
            return Err(refusal(context, time, pair, "rows").into());
        }
    }
    Ok(())
}

/// Whether two files lie in the folder of one source.
fn are_siblings(context: &RunContext<'_>, pair: [usize; 2]) -> bool {
    let [first, second] = pair.map(|file| &context.files()[file]);
    first.source == second.source && first.loose.is_some()
}

fn refusal(context: &RunContext<'_>, time: Time, pair: [usize; 2], what: &str) -> Error {
    let [first, second] = pair.map(|file| &context.files()[file].name);
    let (of_time, way) = match context.model.ingest_column {
        Some(_) => (
            format!(" of {time}"),
            format!(
                ", and if that was applied, run `{}`; or give them different times",
                context.restate_command(time, true)
            ),
        ),
        None => (
            String::new(),
            "; or give the model an `ingest_column` and each file its date".to_owned(),
        ),
    };
    Error::refused(format!(
        "`{first}` and `{second}` mostly hold the same {what}, so they are two exports{of_time}, \
         not two parts of one"
    ))
    .with_hint(format!(
        "take out the one that does not hold{way}; or pass `--force` to load both as one batch"
    ))
}
