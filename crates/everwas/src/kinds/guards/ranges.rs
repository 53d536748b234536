//! The guard of a range of time that is read again, as after its source was purged.
//!
//! Each day is judged by itself, or each unit if that is longer. So neither the rows of a new day
//! nor those of a whole one make up for a day that is lost.

use std::collections::HashMap;
use std::iter::successors;

use arrow::datatypes::FieldRef;
use everwas_core::error::{Error, Result};
use everwas_rules::intervals::{Interval, IntervalUnit};
use everwas_rules::time::{DAY, Time};
use everwas_table::{DataFile, Draft};

use super::{DELETE_OPTION, count_rows, hint, loss};
use crate::backend::cuts::{Cuts, RowsByStretch};
use crate::backend::files::files_since;
use crate::backend::period::resolution;
use crate::backend::steps::Replacement;
use crate::kinds::work::Work;
use crate::report::TimeRange;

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
    for (start, end) in [(start, end)].into_iter().chain(days) {
        let within = |rows: &RowsByStretch| rows.range(start..end).map(|(_, rows)| rows).sum();
        let rows = Replacement {
            added: within(&new),
            removed: within(&old),
        };
        if let Some(loss) = loss(work, rows) {
            let range = TimeRange::from(Interval { start, end });
            let way_out = "put the source's rows for that time back, or leave that time out with \
                           a shorter `lookback` or a later `--from`";
            return Err(Error::refused(format!("reading {range} again {loss}"))
                .with_hint(hint(way_out, Some(DELETE_OPTION))));
        }
    }
    Ok(())
}
