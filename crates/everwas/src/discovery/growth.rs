//! Decides what to do with an applied batch that has new rows. No stored row may be lost by it, or
//! get other values.

use std::collections::HashSet;

use arrow::datatypes::{FieldRef, Schema};
use everwas_core::error::Error;
use everwas_core::warning::WarningCode;
use everwas_rules::batches::{BatchStats, Drift};
use everwas_rules::model::{Growth, Stores};
use everwas_rules::time::Time;
use everwas_source::FILE_NAME;
use everwas_table::{BatchRecord, Draft};

use super::left_out::with_rows;
use super::results;
use super::search::{Finding, Search};
use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::column_sets;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::StoredComparison;
use crate::schema::lookup::{position, position_now, without};
use crate::words::{counted, listed};

/// How the new rows get into the table.
pub(super) enum Way {
    /// The query gives what it gave, so they are the old rows in another form.
    Same,
    /// The query gives none of them, or only such as the table has.
    Nothing,
    /// The batch is taken back, and applied again.
    Redo,
    /// The rows of the new files are added to those that the table has.
    Add,
    /// Like `Add`, for the rows that equal no stored one in these columns.
    AddMissing(Schema),
}

pub(super) fn decide(
    search: &Search<'_>,
    draft: &Draft<'_>,
    time: Time,
    finding: &Finding,
) -> AttemptResult<Way> {
    let context = search.context;
    let record = &draft.state.contents.batches[&time];
    let growth = context.model.kind.traits().growth;
    let is_row_wise = context.is_row_wise();
    let has_same_basis = search.has_same_basis(record);
    let is_only_added_to = finding.old_files.is_empty() && !finding.may_overlap;

    if is_row_wise && !finding.may_overlap && !finding.may_be_correction {
        let new_rows = search.batch_files.narrowed(&[time], &finding.new_files);
        if with_rows(search, &new_rows, &[time])?.is_empty() {
            return Ok(Way::Nothing);
        }
    }
    if !finding.keeps_all && gives_the_same(search, draft, time, record)? {
        return Ok(Way::Same);
    }
    if finding.drift == Drift::Grown {
        // The old rows of a query that sums them up are meant to change.
        if has_same_basis && (is_only_added_to || (finding.keeps_all && !is_row_wise)) {
            return Ok(Way::Redo);
        }
        if is_only_added_to && is_row_wise && growth != Growth::Replaced {
            return Ok(Way::Add);
        }
        let missing = missing_rows(search, draft, time, record)?;
        if missing == 0 {
            return Ok(Way::Redo);
        }
        let is_respelt =
            columns_of(search, draft, time, record) != columns_given(search, draft, record);
        if !has_same_basis || is_respelt {
            return Err(other_values(search, time, missing).into());
        }
    }

    let mut may_overlap = finding.may_overlap || !is_row_wise;
    let mut is_sure = is_row_wise && (has_same_basis || !may_overlap);
    match growth {
        Growth::Replaced => return Err(lost_rows(search, time, finding, false).into()),
        Growth::Upserted => {}
        Growth::Appended if !is_row_wise => {}
        Growth::Appended if finding.is_repetitive => (is_sure, may_overlap) = (false, false),
        Growth::Appended => {
            // Samples miss a few repeated rows, and rows that are only spelt in another way.
            let new_rows = search.batch_files.narrowed(&[time], &finding.new_files);
            let new = compare_stored(search, draft, time, record, &new_rows)?;
            if new.is_all_stored() {
                return Ok(Way::Nothing);
            }
            is_sure &= !finding.may_be_correction && (may_overlap || new.matched == 0);
            may_overlap |= new.matched > 0;
        }
    }
    if !(is_sure || context.options.force) {
        return Err(lost_rows(search, time, finding, true).into());
    }
    if growth != Growth::Appended || !may_overlap {
        return Ok(Way::Add);
    }
    if (!finding.keeps_all || finding.drift == Drift::Grown) && !context.options.force {
        let message = format!(
            "{}; the table keeps both, and `{}` would replace the batch",
            exchange_text(search, time, finding),
            context.restate_command(time, true)
        );
        context.warn(WarningCode::BatchAltered, message);
    }
    Ok(Way::AddMissing(columns_of(search, draft, time, record)))
}

/// Whether the query is known to give for a batch just the rows that were applied.
fn gives_the_same(
    search: &Search<'_>,
    draft: &Draft<'_>,
    time: Time,
    record: &BatchRecord,
) -> AttemptResult<bool> {
    // A checksum leaves out what comes from the names of files.
    if record.applied.checksum.is_some() && !search.context.file_names_matter() {
        let now = results::summarize(search, &draft.state.contents, [time])?;
        let is_same = |now: &BatchStats| {
            now.rows == record.applied.rows && now.values() == record.applied.values()
        };
        return Ok(now.get(&time).is_some_and(is_same));
    }
    if search.context.model.kind.traits().growth != Growth::Appended {
        return Ok(false);
    }
    let all = compare_stored(search, draft, time, record, &search.batch_files)?;
    Ok(all.missing == 0 && all.is_all_stored())
}

/// Compares the batch's stored rows with those that the query gives for `batch_files`.
fn compare_stored(
    search: &Search<'_>,
    draft: &Draft<'_>,
    time: Time,
    record: &BatchRecord,
    batch_files: &BatchFiles,
) -> AttemptResult<StoredComparison> {
    let source = BatchSource {
        batch_files,
        ..search.source()
    };
    let columns = columns_of(search, draft, time, record);
    search
        .backend
        .compare_stored(source, time, &columns, false, draft)
}

/// How many of the batch's stored rows the query no longer gives.
fn missing_rows(
    search: &Search<'_>,
    draft: &Draft<'_>,
    time: Time,
    record: &BatchRecord,
) -> AttemptResult<u64> {
    // A table that takes the query's columns has no rows to compare once those change.
    if search.context.model.kind.traits().stores == Stores::NewestBatch
        && draft.schema != draft.base.schema
    {
        return Ok(0);
    }
    Ok(compare_stored(search, draft, time, record, &search.batch_files)?.missing)
}

/// The columns in which the batch's rows are compared. One that has become text since counts by its
/// values, as the stored rows need not have the export's spelling.
fn columns_of(search: &Search<'_>, draft: &Draft<'_>, time: Time, record: &BatchRecord) -> Schema {
    let contents = &draft.state.contents;
    let as_before = |field: &FieldRef| {
        let widened = contents.widened_to_text.get(field.name());
        let was = widened
            .filter(|it| it.until.is_none_or(|until| time <= until))
            .and_then(|it| column_sets::type_before_text(contents, it));
        let data_type = was.unwrap_or_else(|| field.data_type().clone());
        field.as_ref().clone().with_data_type(data_type)
    };
    let given = columns_given(search, draft, record);
    Schema::new(given.fields().iter().map(as_before).collect::<Vec<_>>())
}

/// The table's columns that the query gave when it made this record. Those that come from the
/// names of files count only if the names matter.
fn columns_given(search: &Search<'_>, draft: &Draft<'_>, record: &BatchRecord) -> Schema {
    let context = search.context;
    let basis = record.basis.as_ref();
    let Some(then) =
        basis.and_then(|basis| column_sets::find(&draft.state.contents, &basis.columns))
    else {
        return without(&context.steady_columns(), &context.columns.new);
    };
    let is_from_name = |name: &str| {
        let origins = context
            .query
            .origins(position(&context.query.schema(), name));
        let is_stored = position(&draft.base.schema, name).is_some();
        is_stored && origins.iter().any(|(_, column)| column == FILE_NAME)
    };
    let names_matter = context.file_names_matter();
    let data = &context.bound.data;
    let had: HashSet<_> = then
        .fields()
        .iter()
        .filter_map(|it| position_now(data, it))
        .collect();
    let fields = data.fields().iter().enumerate();
    let fields =
        fields.filter(|(at, it)| had.contains(at) || (names_matter && is_from_name(it.name())));
    Schema::new(fields.map(|(_, field)| field.clone()).collect::<Vec<_>>())
}

fn other_values(search: &Search<'_>, time: Time, missing: u64) -> Error {
    Error::refused(format!(
        "the batch of {time} has grown, but the query no longer gives {} that the table has of \
         it, as after an edit or a change in a lookup",
        counted(missing, "row")
    ))
    .with_hint(format!(
        "put the query and its lookups back for one run, take the new rows out again, or go on \
         with what the query gives now: `{}`",
        search.context.restate_command(time, false)
    ))
}

/// Says that a batch has gained and lost rows. The files of a table are not the user's business.
fn exchange_text(search: &Search<'_>, time: Time, finding: &Finding) -> String {
    let files = search.context.files();
    let are_loose = finding
        .new_files
        .iter()
        .all(|file| files[*file].loose.is_some());
    let place = |names: String| {
        if are_loose && !names.is_empty() {
            format!(" in {names}")
        } else {
            String::new()
        }
    };
    let new = place(search.names(finding.new_files.iter().copied()));
    let old = place(listed(
        finding.old_files.iter().map(|name| format!("`{name}`")),
    ));
    format!(
        "the batch of {time} has new rows{new}, while earlier rows{old} have changed or left the \
         source"
    )
}

fn lost_rows(search: &Search<'_>, time: Time, finding: &Finding, can_add: bool) -> Error {
    let restate = search.context.restate_command(time, true);
    let add = if can_add {
        "pass `--force` to add the new rows and keep the earlier ones, "
    } else {
        ""
    };
    Error::refused(exchange_text(search, time, finding)).with_hint(format!(
        "put those back, {add}or replace the batch with what the source has now: `{restate}`"
    ))
}
