//! Takes ranges of time out of a table, for the kinds that overwrite them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft, Written};

use super::work::Work;
use crate::backend::period::first_reaching;

/// What [`remove_times`] took out.
pub(super) struct Removed {
    pub rows: u64,
    /// The days that lost rows.
    pub days: BTreeSet<Time>,
}

/// Takes out the rows whose time `column` is in one of `ranges`, which rise and do not overlap.
pub(super) fn remove_times(
    work: Work<'_>,
    column: usize,
    ranges: &[RangeInclusive<Time>],
    draft: &mut Draft<'_>,
) -> Result<Removed> {
    let bound = work.context.bound;
    let name = bound.data.field(column).name();
    let before = draft.live_rows();

    // A file that lies inside one range and one day is dropped unread.
    let mut days = BTreeSet::new();
    draft.files.retain(|file| {
        let (first, last) = file.time_range(name).into_inner();
        let is_inside = first.start_of_day() == last.start_of_day()
            && first_reaching(ranges, first)
                .is_some_and(|range| range.contains(&first) && range.contains(&last));
        if is_inside {
            days.insert(first.start_of_day());
        }
        !is_inside
    });

    let is_reached = |file: &&DataFile| {
        let (first, last) = file.time_range(name).into_inner();
        first_reaching(ranges, first).is_some_and(|range| *range.start() <= last)
    };
    let reached: Vec<_> = draft.files.iter().filter(is_reached).collect();
    let (deletions, more_days) = work
        .backend
        .find_times(bound, column, ranges, draft, &reached)?;
    days.extend(more_days);
    draft.apply(deletions, Written::default())?;
    Ok(Removed {
        rows: before - draft.live_rows(),
        days,
    })
}
