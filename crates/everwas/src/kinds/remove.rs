//! Takes ranges of time out of a table, for the kinds that overwrite them.

use std::ops::RangeInclusive;

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft, Written};

use super::work::Work;
use crate::backend::period::first_reaching;
use crate::backend::scopes::Scopes;
use crate::backend::steps::{Clearing, Removed};

/// Takes out the rows whose time `column` is in one of `ranges`, which rise and do not overlap.
/// Returns their number.
pub(super) fn remove_times(
    work: Work<'_>,
    column: usize,
    ranges: Vec<RangeInclusive<Time>>,
    draft: &mut Draft<'_>,
) -> Result<u64> {
    let clearing = Clearing {
        scopes: &Scopes::WHOLE,
        column,
        ranges: &[ranges],
    };
    Ok(clear(work, clearing, draft)?[0].rows)
}

/// Takes out some times of each scope, and says what each has lost.
pub(super) fn clear(
    work: Work<'_>,
    clearing: Clearing<'_>,
    draft: &mut Draft<'_>,
) -> Result<Vec<Removed>> {
    let bound = work.context.bound;
    let name = bound.data.field(clearing.column).name();

    // Without scopes, a file that lies inside one range and one day is dropped unread.
    let dropped = draft.take_files(|file| {
        let (first, last) = file.time_range(name).into_inner();
        clearing.scopes.is_whole()
            && first.start_of_day() == last.start_of_day()
            && first_reaching(&clearing.ranges[0], first)
                .is_some_and(|range| range.contains(&first) && range.contains(&last))
    });

    let is_reached = |file: &&DataFile| {
        let (first, last) = file.time_range(name).into_inner();
        let mut nearest = (clearing.ranges.iter()).filter_map(|it| first_reaching(it, first));
        nearest.any(|range| *range.start() <= last)
    };
    let reached: Vec<_> = draft.files.iter().filter(is_reached).collect();
    let (deletions, mut removed) = work.backend.find_times(bound, clearing, draft, &reached)?;
    for file in dropped {
        removed[0].rows += file.live_rows();
        removed[0]
            .days
            .insert(file.time_range(name).start().start_of_day());
    }
    draft.apply(deletions, Written::default())?;
    Ok(removed)
}
