//! The truncates of a feed. Each is a delete of every key, before the other events of its place.

use std::collections::BTreeSet;

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_table::{Draft, JournalFile};

use super::Feed;
use super::records::Origin;
use crate::backend::spark::steps::{SO_FAR, WHOLE};

/// The truncates that count after a run.
pub(super) struct Truncates {
    /// A view with a row for each, stored or new. It says whether the journal lacks it.
    pub records: String,
    /// A view of one row. `truncates` lists their places and the times at which they take effect, and
    /// `first_truncate` is the first place at which one comes or goes. `last_time` and
    /// `last_sequence` are the greatest among those that were stored.
    pub summary: String,
    /// The times of those that the journal lacks.
    pub fresh: BTreeSet<Time>,
    /// The times of those that are taken back, and do not come again.
    pub unreplaced: BTreeSet<Time>,
}

impl Truncates {
    pub(super) fn have_changed(&self) -> bool {
        !(self.fresh.is_empty() && self.unreplaced.is_empty())
    }
}

impl Feed<'_> {
    /// Settles the rows of the query `new` with the stored truncates. `None` if there are neither.
    pub(super) fn truncates(self, new: &str, draft: &Draft<'_>) -> Result<Option<Truncates>> {
        let steps = self.steps;
        let contents = &draft.state.contents;
        let times = &contents.feed.truncates;
        if steps.bound.truncate_when.is_none() && times.is_empty() {
            return Ok(None);
        }
        let has_any = |file: &&JournalFile| times.range(file.first..=file.last).next().is_some();
        let files: Vec<_> = contents.journal.iter().filter(has_any).collect();
        let bare = steps.only(&steps.bound.order_columns())?;
        let records = format!(
            "SELECT *, is_new AND NOT is_kept AS is_fresh FROM (
SELECT place, time, first(row) AS row, max(IF(origin = 'new', NULL, sequence)) AS sequence,
  bool_or(origin = 'new') AS is_new, bool_or(origin <> 'new') AS is_stored,
  bool_or(origin <> 'new' AND time < {}) AS is_kept
FROM ({}\nUNION ALL SELECT * FROM ({}) WHERE origin = 'truncate') GROUP BY place, time)",
            self.restated_from(),
            self.record(&format!("SELECT {bare} FROM ({new})"), Origin::NEW)?,
            self.entries(draft, &files)?
        );
        let records = steps.cluster.keep("truncates", &records)?;
        let found = format!("SELECT time, is_kept, is_new FROM {records}");
        let found = steps.cluster.numbers(&found)?;
        if !steps.needs(found.len() as u64) {
            return Ok(None);
        }
        let changed = |is_new| {
            let chosen = found
                .iter()
                .filter(|[_, kept, new]| *kept == 0 && (*new != 0) == is_new);
            chosen.map(|[time, ..]| Time::from_micros(*time)).collect()
        };
        let summary = format!(
            "SELECT array_sort(collect_list(IF(is_kept OR is_new, struct(place, effect), NULL))) AS \
             truncates,
  min(IF(is_kept, NULL, place)) AS first_truncate,
  max(IF(is_stored, time, NULL)) AS last_time, max(sequence) AS last_sequence
FROM (SELECT *, max(IF(is_kept OR is_new, time, NULL)) OVER (ORDER BY place, time {SO_FAR}) AS effect
  FROM {records})"
        );
        Ok(Some(Truncates {
            summary: steps.cluster.view("all_truncates", &summary)?,
            records,
            fresh: changed(true),
            unreplaced: changed(false),
        }))
    }

    /// A query for `events`, with a copy of some of them as a delete for each truncate that can matter
    /// to their key. Between two events those are the first, which ends a version, and the last, before
    /// which no later event takes effect. A key whose past is not at hand has outlived them all.
    pub(super) fn among_truncates(self, events: &str, truncates: &Truncates) -> String {
        let keys = self.steps.key_list();
        let order = format!("PARTITION BY {keys} ORDER BY place");
        let ends = |all: &str| {
            format!("IF(size({all}) > 1, array({all}[0], element_at({all}, -1)), {all})")
        };
        format!(
            "SELECT {keys}, row, identity, first_changed,
  coalesce(item.place, place) AS place, coalesce(item.effect, time) AS time,
  item IS NOT NULL OR is_delete AS is_delete, IF(item IS NULL, mask, NULL) AS mask,
  IF(item IS NULL, origin, 'truncate') AS origin, IF(item IS NULL, version, NULL) AS version,
  item IS NULL AND is_correction AS is_correction, IF(item IS NULL, own_time, NULL) AS own_time
FROM (SELECT *, explode(concat({}, array(NULL), {})) AS item
FROM (SELECT *, filter(truncates, it -> has_past AND it.place <= place AND NOT coalesce(it.place <= \
             earlier, false)) AS before,
    filter(truncates, it -> has_past AND later IS NULL AND it.place > place) AS after
FROM (SELECT * EXCEPT (first_changed), least(first_changed, first_truncate) AS first_changed,
    lag(place) OVER ({order}) AS earlier, lead(place) OVER ({order}) AS later,
    bool_and(coalesce(version.has_past, true)) OVER ({order} {WHOLE}) AS has_past
FROM ({events}) CROSS JOIN {})))",
            ends("before"),
            ends("after"),
            truncates.summary
        )
    }
}
