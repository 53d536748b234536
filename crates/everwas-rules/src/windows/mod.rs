//! Which range of time each batch owns, when every batch delivers the last few days again.

mod planner;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chrono_tz::Tz;

pub use self::planner::{
    Batch, ParseTimeZoneError, PlanError, PlanOptions, TimeZone, Watermark, Window, plan,
};
use crate::time::{DAY, Grain, Time};

/// The options of `INCREMENTAL_BY_INGEST_WINDOW` that place batches.
#[derive(Clone, Copy, Debug)]
pub struct WindowRules {
    /// How many days before its own time a batch starts.
    pub period_days: u32,
    /// Whose calendar says on which day a batch was ingested.
    pub time_zone: Tz,
    /// The oldest batch has no start.
    pub first_batch_is_full: bool,
    /// A batch starts at its earliest row inside its window.
    pub start_at_first_row: bool,
}

impl WindowRules {
    /// The rules for an ingest column that is a date, which is the same day in every zone.
    #[must_use]
    pub fn for_dated_batches(self) -> Self {
        Self {
            time_zone: chrono_tz::UTC,
            ..self
        }
    }

    /// Where the window of the batch ingested at `batch` starts, for a time column of this grain.
    pub fn start(&self, batch: Time, grain: Grain) -> Time {
        planner::days_before(self.end(batch, grain), self.period_days)
    }

    /// The batch's time as the time column would hold it.
    fn end(self, batch: Time, grain: Grain) -> Time {
        if grain == Grain::Date {
            planner::day_in(batch, self.time_zone)
        } else {
            batch
        }
    }

    /// The range that each batch owns, given where each starts. A batch that later ones cover in
    /// full is left out, as is one with no start, which is how a batch with no row in its window
    /// stands under `start_at_first_row`.
    pub fn owners(
        &self,
        starts: &BTreeMap<Time, Option<Time>>,
    ) -> BTreeMap<Time, RangeInclusive<Time>> {
        let full = starts.keys().next().filter(|_| self.first_batch_is_full);
        let batches = starts.iter().rev().filter_map(|(time, start)| {
            let start = if Some(time) == full {
                Time::MIN
            } else {
                (*start)?
            };
            Some((Batch::new(*time, start, Time::MAX), start))
        });
        planner::tile(batches, 1)
            .into_iter()
            .map(|window| (window.ingest_time, window.min..=window.max))
            .collect()
    }

    /// The times between two neighbouring batches that are in the window of neither.
    pub fn gap(&self, earlier: Time, later: Time, grain: Grain) -> Option<RangeInclusive<Time>> {
        let step = if grain == Grain::Date { DAY } else { 1 };
        let gap = self.end(earlier, grain).plus_micros(step)
            ..=self.start(later, grain).plus_micros(-step);
        (!gap.is_empty()).then_some(gap)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const RULES: WindowRules = WindowRules {
        period_days: 2,
        time_zone: chrono_tz::UTC,
        first_batch_is_full: false,
        start_at_first_row: false,
    };

    fn day(day: i64) -> Time {
        Time::from_micros(day * DAY)
    }

    #[test]
    fn the_planner_skips_a_batch_that_a_newer_one_covers() {
        let batches = [(10, 8, 10), (12, 10, 12), (11, 10, 11)]
            .map(|(at, min, max)| Batch::new(day(at), day(min), day(max)));
        let windows = plan(&batches, PlanOptions::new(2)).unwrap();
        let ranges: Vec<_> = windows
            .iter()
            .map(|window| (window.ingest_time, window.min, window.max))
            .collect();
        assert_eq!(
            ranges,
            [(day(12), day(10), day(12)), (day(10), day(8), day(9))]
        );
    }

    #[test]
    fn dates_need_a_step_of_whole_days() {
        let options = PlanOptions {
            step: Duration::from_hours(36),
            ..PlanOptions::new(2)
        };
        assert_eq!(plan(&[], options), Err(PlanError::StepIsNotWholeDays));
        assert_eq!(
            plan(
                &[],
                PlanOptions {
                    watermark: Watermark::Timestamp,
                    ..options
                }
            ),
            Ok(vec![])
        );
    }

    #[test]
    fn owned_ranges_touch_and_never_overlap() {
        let starts = [(10, Some(8)), (11, Some(11)), (12, Some(10)), (13, None)];
        let starts = starts
            .map(|(batch, start)| (day(batch), start.map(day)))
            .into();
        let last_of_nine = day(10).plus_micros(-1);
        assert_eq!(
            RULES.owners(&starts),
            [
                (day(10), day(8)..=last_of_nine),
                (day(12), day(10)..=Time::MAX)
            ]
            .into()
        );
        let full = WindowRules {
            first_batch_is_full: true,
            ..RULES
        };
        assert_eq!(full.owners(&starts)[&day(10)], Time::MIN..=last_of_nine);
    }

    #[test]
    fn the_ingest_day_is_the_zones() {
        let tokyo = WindowRules {
            time_zone: chrono_tz::Asia::Tokyo,
            ..RULES
        };
        let evening = day(10).plus_micros(DAY * 5 / 6);
        assert_eq!(tokyo.start(evening, Grain::Date), day(9));
        assert_eq!(
            tokyo.start(evening, Grain::Timestamp),
            evening.plus_micros(-2 * DAY)
        );
    }

    #[test]
    fn a_gap_is_the_days_in_no_window() {
        assert_eq!(RULES.gap(day(10), day(13), Grain::Date), None);
        assert_eq!(
            RULES.gap(day(10), day(15), Grain::Date),
            Some(day(11)..=day(12))
        );
        assert_eq!(RULES.gap(day(10), day(12), Grain::Timestamp), None);
    }
}
