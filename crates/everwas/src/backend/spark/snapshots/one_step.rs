//! The [fold](super::fold) for a single snapshot, in which each key takes at most one step.
//!
//! Spark interprets the fold's functions on arrays, and compiles this. A key's stored version and its
//! new row see each other through a window, work out the same step, and each give their own version.

use everwas_rules::time::Time;
use everwas_spark::text;

use super::fold::{Fold, SPEAKERS, STORED, VERSION, cause};

impl Fold<'_> {
    /// Each version that `rows` make in the snapshot of this `time`, as [`Self::changes`] needs it.
    pub(super) fn one_step(&self, time: Time, rows: &str, keys: &str) -> String {
        let (stored, batch) = (text::time(STORED), text::time(time));
        let lacking = match self.scope_from {
            _ if !self.rules.invalidate_hard_deletes => "NULL".to_owned(),
            Some(_) => format!("get(event.row.{SPEAKERS}, 0)"),
            None => batch.clone(),
        };
        let (old_row, row) = if self.overwrites {
            (
                ", event.row",
                "IF(version.event = version.latest, event.row, state.row)",
            )
        } else {
            ("", "event.row")
        };
        let sides = format!(
            "SELECT event,
      first(IF(event.batch = {stored}, struct(0 AS event, event.time AS start, event.mark, \
             event.values{old_row}), NULL), true) OVER key AS old,
      first(IF(event.batch = {batch}, struct(event.time, event.mark, event.values, event.is_delete), \
             NULL), true) OVER key AS new,
      count(IF(event.batch = {stored}, 1, NULL)) OVER key > 1 AS is_doubled,
      count(IF(event.batch = {batch}, 1, NULL)) OVER key > 1 AS is_duplicate,
      max(last_end) OVER key AS last_end
    FROM ({rows}) WINDOW key AS (PARTITION BY {keys})"
        );
        let states = format!(
            "SELECT *, struct(old.*, last_end) AS state FROM ({sides}) WHERE event IS NOT NULL"
        );
        let steps = format!(
            "SELECT *, struct(new.time, new.mark, IF(new IS NULL, {lacking}, {batch}) AS batch,
      {} AS cause) AS step FROM ({states})",
            cause("new IS NULL", "new", "state.values")
        );
        // The stored row has the place 0, and the new row 1. A new row that is stale or at fault gives a
        // version too, so that its fate is counted.
        let version = |fields: &str| format!("array(CAST(struct({fields}) AS {VERSION}))");
        format!(
            "SELECT version, {row} AS row, event.row AS latest, event.time, is_doubled, is_duplicate
  FROM (SELECT *, explode(CASE
    WHEN event.batch = {stored} THEN {old}
    WHEN moment IS NOT NULL AND step.cause <> 'flagged' OR {is_stale} OR is_duplicate OR event.time \
             IS NULL
      THEN {new} END) AS version
  FROM (SELECT *, {moment} AS moment FROM ({steps})))",
            old = version(&format!(
                "0, 0, event.time, {stored}, moment, step.batch, step.cause"
            )),
            new = version(&format!(
                "IF(step.cause = 'overwritten', 0, 1), 1, moment, {batch}, NULL, NULL, NULL"
            )),
            is_stale = self.is_stale(),
            moment = self.moment(),
        )
    }
}
