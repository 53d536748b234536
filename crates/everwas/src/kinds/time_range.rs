//! `INCREMENTAL_BY_TIME_RANGE`: the rows of a range of time replace those that it had.

use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::warning::WarningCode;
use everwas_rules::model::Fragment;
use everwas_rules::names;
use everwas_rules::time::DAY;
use everwas_table::{Deletions, Draft, Written};

use super::guards;
use super::remove::remove_times;
use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::period::Period;
use crate::backend::steps::PeriodLoad;
use crate::report::Counts;
use crate::schema::bound::BoundModel;
use crate::schema::lookup::position;

/// Later runs rewrite the files of the days that they read again. So the last days get a file each,
/// and older ones share.
const RECENT_DAYS: i64 = 8;

pub(super) fn apply(
    work: Work<'_>,
    time_column: &Fragment,
    format: &str,
    draft: &mut Draft<'_>,
) -> AttemptResult<Outcome> {
    let Work {
        backend,
        context,
        source,
        ..
    } = work;
    let bound = context.bound;
    let interval = context
        .interval
        .ok_or("a time range needs an interval")
        .or_bug()?;
    let column = find_column(bound, &time_column.text)?;
    let period = Period::new(interval, &bound.data, column, format)?;

    let files = draft.files.clone();
    let before = draft.live_rows();
    if let Some(grain) = times::grain(bound.data.field(column).data_type()) {
        let range = grain.cut(interval.start)..=grain.last_instant(interval.last());
        remove_times(work, column, vec![range], draft)?;
    } else {
        // The statistics of text or numbers do not say which times a file holds.
        let deletions = backend.find_period(bound, &period, draft)?;
        draft.apply(deletions, Written::default())?;
    }
    let removed = before - draft.live_rows();

    let recent = interval.end.start_of_day().plus_micros(-RECENT_DAYS * DAY);
    let PeriodLoad { written, null_rows } = backend.load_period(source, &period, recent, draft)?;
    let added = written.rows();
    draft.apply(Deletions::default(), written)?;

    let field = &bound.data.fields()[column];
    if removed > 0 && !context.options.force {
        guards::ranges::check(work, interval, field, format, &files, draft)?;
    }
    let name = field.name();
    context.warn_of_rows(
        WarningCode::NullTime,
        null_rows,
        format_args!("ignored, because `{name}` is NULL"),
    );
    Ok(Outcome::of_counts(
        Counts::default().with_added(added).with_removed(removed),
    ))
}

/// The position of the time column in the data. The query must still give it.
fn find_column(bound: &BoundModel, name: &str) -> Result<usize> {
    if position(&bound.given, name).is_some()
        && let Some(column) = position(&bound.data, name)
    {
        return Ok(column);
    }
    let known = bound
        .given
        .fields()
        .iter()
        .map(|field| field.name().as_str());
    Err(Error::project(format!(
        "`time_column` is `{name}`, but the query has no such column"
    ))
    .with_hint(names::suggestion(name, "query's columns", known)))
}
