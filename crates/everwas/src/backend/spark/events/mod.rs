//! Applies change events on the cluster, as `backend/local/events` does on this machine.
//!
//! 1. [`gather`] finds the keys that a run touches, and the [`records`] of their events.
//! 2. [`rivals`] picks one event for each key and place in the order.
//! 3. [`fold`] puts the [`truncates`] among those, gives them the values that are "as before", and
//!    compares the versions that they give with the stored ones.
//! 4. [`writer`] writes what differs.
//!
//! Steps 2 and 3 are window functions over each key's events. A user's columns travel in the struct
//! `row`, so that no name of theirs can clash. `tests/it/properties` plays random feeds on both engines
//! to keep the two the same.
//!
//! Spark's hashes differ from this machine's, so it adds nothing to the record of source rows. It
//! knows an event that it reads again by its values.

mod fold;
mod gather;
mod records;
mod rivals;
mod truncates;
mod writer;

use std::collections::BTreeSet;

use everwas_core::error::Result;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::{text, unsupported};
use everwas_table::Draft;

use super::options::meets;
use super::steps::SparkSteps;
use crate::attempt::batches::{BatchSource, FeedPlan};
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::check_not_purged;
use crate::backend::feeds::{self, FeedRules};

/// What the steps for a feed share.
#[derive(Clone, Copy)]
struct Feed<'a> {
    steps: SparkSteps<'a>,
    context: &'a RunContext<'a>,
    rules: FeedRules,
    grain: Grain,
}

/// The events that a run has read, without the truncates.
struct NewEvents {
    /// A view of their rows.
    rows: String,
    count: u64,
    first: Time,
    last: Time,
}

/// A query for the rows of `rows` and more columns. Each of `layers` is a `SELECT` list, which may use
/// the columns of those before it.
fn layered(rows: &str, layers: &[String]) -> String {
    let add = |query, items| format!("SELECT *, {items}\nFROM ({query})");
    layers.iter().fold(rows.to_owned(), add)
}

impl SparkSteps<'_> {
    pub(super) fn events(
        self,
        source: BatchSource<'_>,
        plan: &FeedPlan,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        let context = source.context;
        let feed = Feed {
            steps: self,
            context,
            rules: FeedRules::new(plan, &draft.state.contents),
            grain: self.bound.history()?.grain,
        };
        let view = self.batch_view(source, &[context.now])?;
        let is_truncate = meets(self.bound.truncate_when.as_ref())?;
        // A truncate counts even if it has the key of one that is forgotten.
        let checked = format!(
            "(SELECT * FROM {} WHERE NOT {is_truncate} UNION ALL SELECT * FROM {} WHERE \
             {is_truncate})",
            view.rows, view.all_rows
        );
        let checked = if view.rows == view.all_rows {
            &view.rows
        } else {
            &checked
        };
        self.require_sequence(checked)?;
        let new = feed.look_at(checked, &is_truncate)?;
        let new_truncates = format!("SELECT * FROM {checked} WHERE {is_truncate}");
        let truncates = feed.truncates(&new_truncates, draft)?;

        let records = feed.gather(&new, truncates.as_ref(), draft)?;
        let settled = self.cluster.keep("settled", &feed.settle(&records))?;
        // An event that was read with another query or other lookups is not known by its values.
        let edited = draft.state.contents.feed.edited_after;
        let doubts_before = plan.doubts_before.max(edited.map(|it| it.plus_micros(1)));
        let mut unreplaced = feed.check_rivals(&settled, doubts_before)?;
        unreplaced.extend(truncates.iter().flat_map(|it| &it.unreplaced));
        check_not_purged(context, &unreplaced)?;
        let decided = feed.fold(&settled, truncates.as_ref())?;
        let decided = self.cluster.keep("decided", &decided)?;
        let changes = feed.write(&settled, &decided, truncates.as_ref(), draft)?;
        let mut counts = changes.counts;
        counts.unchanged =
            (new.count - changes.stored).saturating_sub(counts.deleted + counts.updated);

        if let Some(from) = plan.restate_from {
            draft.cut_journal(from);
            let seen = &mut draft.state.contents.seen;
            seen.retain(|seen| seen.file.first < from);
            for seen in seen {
                seen.file.last = seen.file.last.min(from.plus_micros(-1));
            }
        }
        let contents = &mut draft.state.contents;
        let fresh = truncates.map_or_else(BTreeSet::new, |it| it.fresh);
        contents.feed.truncates.extend(fresh);
        contents.has_seen_all = false;
        if new.count > 0 {
            contents.feed.unseen_until = contents.feed.unseen_until.max(Some(new.last));
        }
        draft.apply(changes.deletions, changes.written)?;
        Ok(Outcome {
            fresh_files: source.batch_files.files(context.now).collect(),
            is_unnoted: true,
            ..Outcome::new(view.finish(source)?, [counts])
        })
    }
}

impl Feed<'_> {
    /// Checks the times of `rows`, and warns of what is odd about the events among them.
    fn look_at(self, rows: &str, is_truncate: &str) -> Result<NewEvents> {
        let steps = self.steps;
        let time = steps.row_time();
        let nulls = steps
            .key_parts()?
            .into_iter()
            .map(|it| format!("{it} IS NULL"));
        let found = steps.cluster.numbers(&format!(
            "SELECT count_if({time} IS NULL), coalesce(min({time}), {never}), coalesce(max({time}), \
             0L), count_if(NOT {is_truncate}),\n  count_if(NOT {is_truncate} AND ({})), \
             count_if(NOT {is_truncate} AND {time} > {}) FROM {rows}",
            text::joined(nulls, " OR "),
            text::time(self.context.now.plus_micros(DAY)),
            never = text::time(Time::MAX),
        ))?;
        let [timeless, first, last, counts @ ..]: [i64; 6] =
            found.first().copied().unwrap_or_default();
        let [count, null_keys, future_rows] = counts.map(i64::unsigned_abs);
        if timeless > 0 {
            let keys = steps.sample_keys(rows, &format!("{time} IS NULL"))?;
            return Err(steps.bound.no_time(keys.first().map_or("", String::as_str)));
        }
        let (first, last) = (Time::from_micros(first), Time::from_micros(last));
        if let Some(until) = self.rules.imported_until.filter(|until| first <= *until) {
            return Err(unsupported(format_args!(
                "an event that is no later than the imported history, which ends at {until},"
            )));
        }
        steps.bound.history()?.check_time(last)?;
        self.context.warn_of_null_keys(null_keys);
        feeds::warn_of_future(self.context, future_rows);
        let events = format!("SELECT * FROM {rows} WHERE NOT {is_truncate}");
        Ok(NewEvents {
            rows: steps.cluster.view("events", &events)?,
            count,
            first,
            last,
        })
    }

    fn cut(self, micros: &str) -> String {
        text::cut(micros, self.grain)
    }

    fn restated_from(self) -> String {
        text::time(self.rules.restated_from)
    }
}
