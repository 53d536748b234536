//! The rows of a query over histories, for all times at once.

use std::collections::BTreeSet;
use std::iter::empty;

use datafusion::common::tree_node::TreeNodeRecursion;
use everwas_core::error::Result;
use everwas_rules::names;
use everwas_rules::time::{Grain, Time};
use everwas_source::Source;

use super::{PreparedPlan, Query};
use crate::planner::is_repeatable;
use crate::session::fingerprint;
use crate::timeline::Timeline;

/// What the history of a query depends on.
pub struct TimelineInputs {
    /// The histories whose versions count only within their own spans.
    pub histories: BTreeSet<String>,
    /// The fingerprint of all else. `None` if nothing tells when that changes.
    pub basis: Option<String>,
}

impl Query {
    /// This query with two more columns: the start and the end of a span in which it gives each row.
    /// Times before `since`, which must be after 1970, are left out.
    pub fn timeline(&self, since: Option<Time>, grain: Grain) -> Result<Self> {
        let timeline = Timeline::new(&self.resolved.histories, since, grain);
        let prepared = PreparedPlan::rewritten(&self.state, &self.resolved, |it| timeline.of(&it))?;
        Ok(self.with_plans(self.resolved.clone(), prepared))
    }

    /// What its [`timeline`](Self::timeline) depends on.
    pub fn timeline_inputs(&self) -> TimelineInputs {
        let read = self.influences(0..self.schema().fields().len());
        // A version's end tells of later times, so closing it changes the rows of earlier ones.
        let is_timed = |source: &Source| {
            self.resolved.histories.get(&source.name).is_some_and(|it| {
                let ends = [&it.current_flag_name, &it.close_reason_name];
                let mut ends = ends.into_iter().flatten().chain([&it.valid_to_name]);
                let is_read = |end: &String| {
                    (read.iter()).any(|(of, column)| *of == source.name && names::same(column, end))
                };
                !ends.any(is_read)
            })
        };
        let mut histories = BTreeSet::new();
        let mut parts = vec![self.fingerprint()];
        let mut is_known = !self.resolved.reads_clock && self.is_repeatable();
        for source in self.sources() {
            parts.push(format!("{} {}", source.name, source.columns_json()));
            if is_timed(source) {
                histories.insert(source.name.clone());
            } else if let Some(files) = source.files() {
                is_known &= files.iter().all(|file| !file.signature.is_empty());
                parts.extend(
                    files
                        .iter()
                        .map(|it| format!("{} {}", it.name, it.signature)),
                );
            } else {
                is_known = false;
            }
        }
        TimelineInputs {
            histories,
            basis: is_known.then(|| fingerprint::of(&parts.join("\n"), empty())),
        }
    }

    fn is_repeatable(&self) -> bool {
        let end = self.resolved.plan.apply_with_subqueries(|node| {
            Ok(if node.expressions().iter().all(is_repeatable) {
                TreeNodeRecursion::Continue
            } else {
                TreeNodeRecursion::Stop
            })
        });
        end.is_ok_and(|end| end == TreeNodeRecursion::Continue)
    }
}
