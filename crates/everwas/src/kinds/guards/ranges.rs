//! The guard of a range of time that is read again, as after its source was purged.
//!
//! Each day is judged by itself, or each unit if that is longer. So neither the rows of a new day
//! nor those of a whole one make up for a day that is lost.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::iter::successors;

use arrow::array::AsArray;
use arrow::datatypes::{FieldRef, Int64Type};
use everwas_core::error::{Error, Result};
use everwas_core::rows::times;
use everwas_rules::intervals::{Interval, IntervalUnit, shared};
use everwas_rules::names::{self, TableName};
use everwas_rules::time::{DAY, Time};
use everwas_sql::Session;
use everwas_sql::validity::table_sql;
use everwas_table::{DataFile, Draft};

use super::{DELETE_OPTION, count_rows, hint, loss};
use crate::backend::cuts::{Cuts, RowsByStretch, add_up};
use crate::backend::files::files_since;
use crate::backend::period::resolution;
use crate::backend::steps::Replacement;
use crate::kinds::work::Work;
use crate::report::TimeRange;
use crate::schema::lookup::position;
use crate::words::counted;

/// Refuses a draft that has lost too many of the rows that the files `before` had for `interval`.
pub(in crate::kinds) fn check(
    work: Work<'_>,
    interval: Interval,
    column: &FieldRef,
    format: &str,
    before: &[DataFile],
    draft: &Draft<'_>,
) -> Result<()> {
    let read_end = draft.state.contents.intervals.last().map(|(_, end)| *end);
    let end = match read_end {
        Some(end) if end > interval.start => end.min(interval.end),
        Some(_) | None => interval.end,
    };
    let resolution = resolution(column.data_type(), format);
    let start = resolution.floor(interval.start);
    let end = resolution.ceil(end);
    let units = [
        IntervalUnit::Micros(DAY),
        work.context.model.schedule.unit(),
        resolution,
    ];
    let next = |time: &Time| {
        let next = units
            .iter()
            .fold(time.plus_micros(1), |time, unit| unit.ceil(time));
        (*time < end).then_some(next.min(end))
    };
    let bounds: Vec<_> = successors(Some(start), next).collect();

    let cuts = Cuts::new(column, bounds.iter().copied()).written_as(format);
    let left: HashMap<_, _> = draft
        .files
        .iter()
        .map(|file| (file.path(), file.live_rows()))
        .collect();
    let has_lost_rows = |file: &&DataFile| left.get(file.path()) != Some(&file.live_rows());
    let old = count_rows(work, &cuts, draft, before.iter().filter(has_lost_rows))?;
    let new = count_rows(work, &cuts, draft, files_since(before, draft))?;
    let days = bounds
        .iter()
        .zip(&bounds[1..])
        .map(|(start, end)| (*start, *end));
    let source_days = OnceCell::new();
    for (number, (start, end)) in [(start, end)].into_iter().chain(days).enumerate() {
        let within = |rows: &RowsByStretch| rows.range(start..end).map(|(_, rows)| rows).sum();
        let rows = Replacement {
            added: within(&new),
            removed: within(&old),
        };
        let range = Interval { start, end };
        let is_followed = !shared(&[range], &work.context.upstream.ranges).is_empty();
        let fault = match is_followed {
            true if number == 0 => None,
            true => unexplained(work, column, range, rows, &source_days),
            false => loss(work, rows),
        };
        if let Some(loss) = fault {
            let range = TimeRange::from(range);
            let way_out = "put the source's rows for that time back, or leave that time out with \
                           a shorter `lookback` or a later `--from`";
            return Err(Error::refused(format!("reading {range} again {loss}"))
                .with_hint(hint(way_out, Some(DELETE_OPTION))));
        }
    }
    Ok(())
}

/// What is wrong with a range that is read again because a parent has changed it.
///
/// Nobody has asked for that run, so it may lose no row that its own source has lost. The parent's
/// change has passed that model's guards, and explains any other loss.
fn unexplained(
    work: Work<'_>,
    column: &FieldRef,
    range: Interval,
    rows: Replacement,
    source_days: &OnceCell<RowsByStretch>,
) -> Option<String> {
    let context = work.context;
    let is_model = |name: &String| context.upstream.models.contains(name);
    let column = position(&context.query.schema(), column.name())?;
    let origins = context.query.origins([column]);
    if rows.added >= rows.removed || context.query.source_names().iter().all(is_model) {
        return None;
    }
    if !origins.is_empty() && origins.iter().all(|(source, _)| is_model(source)) {
        return loss(work, rows);
    }
    let days = source_days.get_or_init(|| {
        let mut days = RowsByStretch::new();
        for (source, name) in origins
            .iter()
            .filter(|_| !context.query.time_shape(column).is_computed)
        {
            // A source that cannot be counted explains nothing.
            let _ = count_days(context.session, source, name, &mut days);
        }
        days
    });
    let left: u64 = days
        .range(range.start.start_of_day()..range.end)
        .map(|(_, rows)| rows)
        .sum();
    let lost = counted(rows.removed - rows.added, "row");
    (left < rows.removed).then(|| format!("would lose {lost}, perhaps as its source was purged"))
}

/// Adds how many rows `source` has of each day in `column`.
fn count_days(
    session: &Session,
    source: &str,
    column: &str,
    days: &mut RowsByStretch,
) -> Result<()> {
    let sql = format!(
        "SELECT CAST(TRY_CAST({} AS TIMESTAMP) AS DATE) AS day, count(*) AS n FROM {} GROUP BY 1",
        names::quoted(column),
        table_sql(&TableName::from_dotted(source))
    );
    session.plan_sql(&sql)?.read_in_order(&mut |chunk| {
        let counts = chunk.column(1).as_primitive::<Int64Type>().values();
        let found = times::micros(chunk.column(0))?;
        add_up(
            days,
            found
                .iter()
                .zip(counts)
                .map(|(day, rows)| (Time::from_micros(*day), rows.unsigned_abs())),
        );
        Ok(())
    })
}
