//! [`SnapshotRules::step`] as Spark SQL: each key's rows are gathered, sorted by batch, and folded
//! into its versions.
//!
//! A key's stored open version takes part as a row of a batch before all others.
//! `tests/it/properties` plays random histories on both engines to keep this the same as the rules.
//!
//! | In `state` | Holds |
//! | --- | --- |
//! | `event` | The place among the key's rows of its open version, or NULL if it has none |
//! | `start`, `opened`, `mark` | That version's start, the batch that opened it, its change token |
//! | `last_end` | The end of the key's last closed version |
//! | `done` | The versions that have ended so far |

use everwas_rules::history::{ReinsertAt, SnapshotRules};
use everwas_rules::time::Time;
use everwas_spark::text;
use everwas_spark::text::list;

/// The batch time that a stored version is given, so that it sorts before all snapshots.
pub(super) const STORED: Time = Time::MIN;

const VERSION: &str = "STRUCT<event: INT, start: BIGINT, opened: BIGINT, finish: BIGINT, ended: \
                       BIGINT, is_deleted: BOOLEAN>";

/// The rules and the snapshots of a run, from which the fold's SQL is written.
pub(super) struct Fold<'a> {
    pub rules: SnapshotRules,
    /// The snapshots' times, rising.
    pub times: &'a [Time],
    /// Whether the first of `times` is the table's first snapshot.
    pub is_first: bool,
}

impl Fold<'_> {
    fn cut(&self, micros: &str) -> String {
        text::cut(micros, self.rules.grain)
    }

    /// The start of a key's first version, given its row's own time and its batch's.
    pub(super) fn first_start(&self, time: &str, batch: &str) -> String {
        if self.rules.never_from_epoch {
            return self.cut(time);
        }
        if self.rules.by_time {
            return "0L".to_owned();
        }
        match self.times.first() {
            Some(first) if self.is_first => {
                format!(
                    "IF({batch} = {}, 0L, {})",
                    text::time(*first),
                    self.cut(time)
                )
            }
            Some(_) | None => self.cut(time),
        }
    }

    fn is_stale(&self) -> &'static str {
        if self.rules.by_time {
            "step.mark < state.mark"
        } else {
            "false"
        }
    }

    /// When a step ends the open version or opens one. NULL if it does neither.
    fn moment(&self) -> String {
        let own = self.cut("step.time");
        let batch = self.cut("step.batch");
        let returned = if self.rules.reinsert_at == ReinsertAt::UpdatedAt {
            &own
        } else {
            &batch
        };
        format!(
            "CASE
        WHEN step.batch = {stored} THEN step.time
        WHEN step.is_missing THEN greatest({batch}, state.start)
        WHEN state.event IS NULL THEN IF(state.last_end IS NULL, {first}, greatest(state.last_end, \
             {returned}))
        WHEN step.mark = state.mark OR {is_stale} THEN NULL
        WHEN {own} > state.start THEN {own}
        ELSE greatest({batch}, state.start) END",
            stored = text::time(STORED),
            first = self.first_start("step.time", "step.batch"),
            is_stale = self.is_stale(),
        )
    }

    /// One step for each row, and another if the next snapshot lacks the key and that deletes it.
    fn steps(&self) -> String {
        let step = |batch: &str, is_missing| {
            format!(
                "named_struct('event', at, 'batch', {batch}, 'time', seen.time, 'mark', \
                 seen.mark, 'is_missing', {is_missing})"
            )
        };
        if !self.rules.invalidate_hard_deletes {
            return format!(
                "transform(events, (seen, at) -> {})",
                step("seen.batch", false)
            );
        }
        let times = format!(
            "array({})",
            list(self.times.iter().map(|time| text::time(*time)))
        );
        // `array_position` counts from 1, and gives 0 for a stored version. `get` counts from 0.
        let next = format!("get({times}, CAST(array_position({times}, seen.batch) AS INT))");
        format!(
            "flatten(transform(events, (seen, at) -> filter(
      array({}, {}),
      step -> NOT step.is_missing OR (step.batch IS NOT NULL AND NOT step.batch <=> get(events, at \
             + 1).batch))))",
            step("seen.batch", false),
            step(&next, true)
        )
    }

    /// The versions of the key whose rows are `events` and whose last closed version ends at
    /// `last_end`. A row that is ignored as stale gives one with no start.
    fn versions(&self) -> String {
        let state = |event, start, opened, token, last_end, done| {
            format!(
                "named_struct('event', {event}, 'start', {start}, 'opened', {opened}, 'mark', \
                 {token}, 'last_end', {last_end}, 'done', {done})"
            )
        };
        let add =
            |fields: &str| format!("array_append(state.done, CAST(struct({fields}) AS {VERSION}))");
        let none = "CAST(NULL AS BIGINT)";
        let nothing = format!("CAST(array() AS ARRAY<{VERSION}>)");
        let stale = format!(
            "IF({}, {}, state.done)",
            self.is_stale(),
            add("step.event, NULL, step.batch, NULL, NULL, false")
        );
        let ended =
            add("state.event, state.start, state.opened, moment, step.batch, step.is_missing");
        let ended = format!("IF(state.event IS NULL, state.done, {ended})");
        let last_end =
            "IF(state.event IS NOT NULL AND moment > state.start, moment, state.last_end)";
        format!(
            "aggregate(
    {steps},
    {unseen},
    (state, step) -> transform(array({moment}), moment -> IF(moment IS NULL,
      {unchanged},
      {changed}))[0],
    state -> IF(state.event IS NULL, state.done, {still_open}))",
            steps = self.steps(),
            unseen = state("CAST(NULL AS INT)", none, none, none, "last_end", &nothing),
            moment = self.moment(),
            unchanged = state(
                "state.event",
                "state.start",
                "state.opened",
                "state.mark",
                "state.last_end",
                &stale
            ),
            changed = state(
                "IF(step.is_missing, NULL, step.event)",
                "moment",
                "step.batch",
                "step.mark",
                last_end,
                &ended
            ),
            still_open = add("state.event, state.start, state.opened, NULL, NULL, false"),
        )
    }

    /// A query for the changes that `rows` make, each with its [fate](super::fate::Fate).
    ///
    /// `rows` has the columns `keys`, then `event`, and then `last_end`. `event` is a struct of
    /// `batch`, `time`, the change token as `mark`, and `row`.
    pub(super) fn changes(&self, rows: &str, keys: &str) -> String {
        let stored = text::time(STORED);
        format!(
            "SELECT row.*, _everwas_fate, version.start AS _everwas_start, version.opened AS \
             _everwas_opened,
  version.finish AS _everwas_end, version.ended AS _everwas_ended, version.is_deleted AS \
             _everwas_is_deleted
FROM (SELECT version, events[version.event].row AS row, CASE
    WHEN get(events, 1).batch = {stored} THEN 'doubled'
    WHEN size(array_distinct(events.batch)) < size(events) THEN 'duplicate'
    WHEN events[version.event].time IS NULL THEN 'timeless'
    WHEN version.start IS NULL THEN 'stale'
    WHEN version.finish IS NULL THEN 'open'
    WHEN version.finish <= version.start THEN 'dropped'
    ELSE IF(version.is_deleted, 'ended', 'superseded') END AS _everwas_fate
  FROM (SELECT events, explode(IF(size(array_distinct(events.batch)) < size(events) OR \
             exists(events, seen -> seen.time IS NULL),
    transform(events, (seen, at) -> CAST(struct(at, NULL, seen.batch, NULL, NULL, false) AS \
             {VERSION})),
    {versions})) AS version
  FROM (SELECT array_sort(collect_list(event), (a, b) -> CASE WHEN a.batch < b.batch THEN -1 WHEN \
             a.batch > b.batch THEN 1 ELSE 0 END) AS events,
      max(last_end) AS last_end
    FROM ({rows}) GROUP BY {keys})))
WHERE _everwas_fate <> 'open' OR version.opened <> {stored}",
            versions = self.versions(),
        )
    }
}
