//! What a period overwrite warns of.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use everwas_core::warning::WarningCode;
use everwas_rules::time::{Grain, Time};

use super::scope::{Placing, ScopeWindows, time_range};
use crate::attempt::context::RunContext;
use crate::backend::steps::{Removed, ScopeLoad, WindowLoad};
use crate::discovery::plan::BatchPlan;
use crate::words::listed;

/// The times that have gone wrong in any scope, as messages show them.
#[derive(Default)]
pub(super) struct Findings {
    emptied: Vec<String>,
    gaps: Vec<String>,
}

fn in_scope(time: impl std::fmt::Display, label: Option<&str>) -> String {
    let scope = label.map(|it| format!(" for {it}"));
    format!("{time}{}", scope.unwrap_or_default())
}

impl Findings {
    /// Adds the days that had rows in the table or in a batch, and now have none.
    pub(super) fn add_emptied(
        &mut self,
        label: Option<&str>,
        removed: &Removed,
        loaded: &ScopeLoad,
        cleared: &[RangeInclusive<Time>],
    ) {
        let is_cleared = |day: &&Time| {
            let last = Grain::Date.last_instant(**day);
            (cleared.iter()).any(|range| range.contains(day) && range.contains(&last))
        };
        let had_rows: BTreeSet<_> = &removed.days | &loaded.overwritten;
        let emptied = had_rows.difference(&loaded.filled).filter(is_cleared);
        self.emptied
            .extend(emptied.map(|day| in_scope(day.day_text(), label)));
    }

    /// Adds the times beside a planned batch that are in no window.
    pub(super) fn add_gaps(
        &mut self,
        label: Option<&str>,
        Placing { rules, grain }: Placing,
        scope: &ScopeWindows,
        plan: &BatchPlan,
    ) {
        let is_new = |time: &Time| plan.apply.binary_search(time).is_ok();
        let neighbours = scope.starts.keys().zip(scope.starts.keys().skip(1));
        let neighbours = neighbours.filter(|(earlier, later)| is_new(earlier) || is_new(later));
        for gap in neighbours.filter_map(|(earlier, later)| rules.gap(*earlier, *later, grain)) {
            let gap = time_range(&(*gap.start()..=grain.last_instant(*gap.end())));
            self.gaps.push(in_scope(gap, label));
        }
    }

    /// Warns of those, and of the rows that were ignored for their time `column`.
    pub(super) fn warn(self, context: &RunContext<'_>, column: usize, loaded: &WindowLoad) {
        let name = context.bound.data.field(column).name();
        context.warn_of_rows(
            WarningCode::BeforeWindow,
            loaded.early_rows,
            format_args!("ignored, because `{name}` is before the start of the batch's window"),
        );
        context.warn_of_rows(
            WarningCode::NullTime,
            loaded.null_rows,
            format_args!("ignored, because `{name}` is NULL"),
        );
        if !self.emptied.is_empty() {
            let days = listed(self.emptied);
            context.warn(
                WarningCode::DayEmptied,
                format!(
                    "{days} had rows and is now empty, because the batch that owns it has none for it"
                ),
            );
        }
        if !self.gaps.is_empty() {
            let gaps = listed(self.gaps);
            context.warn(
                WarningCode::WindowGap,
                format!(
                    "no batch's window covers {gaps}; a batch that arrives late for that time will \
                     be put in its place"
                ),
            );
        }
    }
}
