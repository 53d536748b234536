//! [`SnapshotRules::step`] as Spark SQL: each key's rows are gathered, sorted by batch, and folded
//! into its versions.
//!
//! A key's stored open version takes part as a row of a batch before all others.
//! `tests/it/properties` plays random histories on both engines to keep this the same as the rules.
//!
//! | In `state` | Holds |
//! | --- | --- |
//! | `event` | The place among the key's rows of its open version, or NULL if it has none |
//! | `latest` | The place of the row that gave that version its overwritten values |
//! | `start`, `opened`, `mark` | Its start, the batch that opened or overwrote it, its change token |
//! | `last_end` | The end of the key's last closed version |
//! | `done` | The versions that have ended so far |

use everwas_rules::history::{ReinsertAt, SnapshotRules};
use everwas_rules::time::Time;
use everwas_spark::text;
use everwas_spark::text::list;

/// The batch time that a stored version is given, so that it sorts before all snapshots.
pub(super) const STORED: Time = Time::MIN;

/// The column that lists the times of the snapshots that speak for a row's scope, rising.
pub(super) const SPEAKERS: &str = "_everwas_speakers";

/// The type of a version. `event` and `latest` are places among its key's rows. The `cause` of its end
/// is `changed`, `missing`, `flagged` or `overwritten`.
pub(super) const VERSION: &str = "STRUCT<event: INT, latest: INT, start: BIGINT, opened: BIGINT, finish: BIGINT, \
                       ended: BIGINT, cause: STRING>";

/// The rules and the snapshots of a run, from which the fold's SQL is written.
pub(super) struct Fold<'a> {
    pub rules: SnapshotRules,
    /// The snapshots' times, rising.
    pub times: &'a [Time],
    /// Whether the first of `times` is the table's first snapshot.
    pub is_first: bool,
    /// With `scope_by`, which of a version's rows gives its scope: `event` or `latest`.
    pub scope_from: Option<&'static str>,
    /// Whether the model has `overwrite_columns`.
    pub overwrites: bool,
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

    pub(super) fn is_stale(&self) -> &'static str {
        if self.rules.by_time {
            "(step.cause = 'changed' AND step.mark < state.mark)"
        } else {
            "false"
        }
    }

    /// When a step ends the open version or opens one. NULL if it does neither.
    pub(super) fn moment(&self) -> String {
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
        WHEN step.batch IS NULL OR (state.event IS NULL AND step.cause <> 'changed') THEN NULL
        WHEN step.cause = 'missing' THEN greatest({batch}, state.start)
        WHEN state.event IS NULL THEN IF(state.last_end IS NULL, {first}, greatest(state.last_end, \
             {returned}))
        WHEN step.cause = 'overwritten' THEN state.start
        WHEN step.cause = 'changed' AND step.mark = state.mark OR {is_stale} THEN NULL
        WHEN {own} > state.start THEN {own}
        ELSE greatest({batch}, state.start) END",
            stored = text::time(STORED),
            first = self.first_start("step.time", "step.batch"),
            is_stale = self.is_stale(),
        )
    }

    /// The places of a key's rows, each followed by its negative less one if a later snapshot may lack
    /// the key and so delete it.
    fn turns(&self) -> &'static str {
        if self.rules.invalidate_hard_deletes {
            "flatten(transform(events, (seen, at) -> array(at, -1 - at)))"
        } else {
            "transform(events, (seen, at) -> at)"
        }
    }

    /// The step of a `turn`. One for a missing key has the first snapshot that speaks for the open
    /// version and lacks the key, if there is one before the key's next row.
    fn step(&self) -> String {
        let speakers = match self.scope_from {
            Some(place) => format!("get(events, state.{place}).row.{SPEAKERS}"),
            None => format!(
                "array({})",
                list(self.times.iter().copied().map(text::time))
            ),
        };
        let lacking = format!(
            "get(filter({speakers}, batch -> batch > events[-1 - turn].batch
          AND NOT coalesce(batch >= get(events, -turn).batch, false)), 0)"
        );
        let seen = "get(events, turn)";
        format!(
            "named_struct('event', turn, 'time', {seen}.time, 'mark', {seen}.mark,
      'batch', IF(turn >= 0, {seen}.batch, {lacking}),
      'cause', {})",
            cause("turn < 0", seen, "get(events, state.latest).values")
        )
    }

    /// The versions of the key whose rows are `events` and whose last closed version ends at
    /// `last_end`. A row that is ignored as stale gives one with no start.
    fn versions(&self) -> String {
        let state = |[event, latest, start, opened, mark, last_end, done]: [&str; 7]| {
            format!(
                "named_struct('event', {event}, 'latest', {latest}, 'start', {start}, 'opened', \
                 {opened}, 'mark', {mark}, 'last_end', {last_end}, 'done', {done})"
            )
        };
        let add =
            |fields: &str| format!("array_append(state.done, CAST(struct({fields}) AS {VERSION}))");
        let (nowhere, none) = ("CAST(NULL AS INT)", "CAST(NULL AS BIGINT)");
        let nothing = format!("CAST(array() AS ARRAY<{VERSION}>)");
        let stale = format!(
            "IF({}, {}, state.done)",
            self.is_stale(),
            add("step.event, step.event, NULL, step.batch, NULL, NULL, NULL")
        );
        let open = "state.event, state.latest, state.start, state.opened";
        let ended = add(&format!("{open}, moment, step.batch, step.cause"));
        let is_gone = "step.cause IN ('missing', 'flagged')";
        format!(
            "aggregate(
    {turns},
    {unseen},
    (state, turn) -> transform(array({step}), step -> transform(array({moment}), moment -> IF(moment \
             IS NULL,
      {unchanged},
      {changed}))[0])[0],
    state -> IF(state.event IS NULL, state.done, {still_open}))",
            turns = self.turns(),
            unseen = state([nowhere, nowhere, none, none, none, "last_end", &nothing]),
            step = self.step(),
            moment = self.moment(),
            unchanged = state([
                "state.event",
                "state.latest",
                "state.start",
                "state.opened",
                "state.mark",
                "state.last_end",
                &stale
            ]),
            changed = state([
                &format!("CASE WHEN {is_gone} THEN NULL WHEN step.cause = 'overwritten' THEN state.event \
                     ELSE step.event END"),
                &format!("IF({is_gone}, NULL, step.event)"),
                "moment",
                "step.batch",
                "step.mark",
                "IF(state.event IS NOT NULL AND moment > state.start, moment, state.last_end)",
                &format!("IF(state.event IS NULL, state.done, {ended})")
            ]),
            still_open = add(&format!("{open}, NULL, NULL, NULL")),
        )
    }

    /// Each version that `rows` make, as [`Self::changes`] needs it.
    fn folded(&self, rows: &str, keys: &str) -> String {
        let is_duplicate = "size(array_distinct(events.batch)) < size(events)";
        format!(
            "SELECT version, events[version.event].row AS row, events[version.latest].row AS latest,
    events[version.event].time AS time, get(events, 1).batch = {stored} AS is_doubled, \
             {is_duplicate} AS is_duplicate
  FROM (SELECT events, explode(IF({is_duplicate} OR exists(events, seen -> seen.time IS NULL),
    transform(events, (seen, at) -> CAST(struct(at, at, NULL, seen.batch, NULL, NULL, NULL) AS \
             {VERSION})),
    {versions})) AS version
  FROM (SELECT array_sort(collect_list(event), (a, b) -> CASE WHEN a.batch < b.batch THEN -1 WHEN \
             a.batch > b.batch THEN 1 ELSE 0 END) AS events,
      max(last_end) AS last_end
    FROM ({rows}) GROUP BY {keys}))",
            stored = text::time(STORED),
            versions = self.versions(),
        )
    }

    /// A query for the changes that `rows` make, each with its [fate](super::fate::Fate).
    ///
    /// `rows` has the columns `keys`, `event` and `last_end`. `event` is a struct of `batch`, `time`,
    /// the change token as `mark`, a hash of the overwritten `values`, `is_delete`, and `row`.
    /// `columns` picks the fields of a version's own `row` and of its `latest`.
    pub(super) fn changes(&self, rows: &str, keys: &str, columns: &str) -> String {
        let versions = match self.times {
            [time] => self.one_step(*time, rows, keys),
            _ => self.folded(rows, keys),
        };
        format!(
            "SELECT {columns}, _everwas_fate, version.start AS _everwas_start, version.opened AS \
             _everwas_opened,
  version.finish AS _everwas_end, version.ended AS _everwas_ended,
  coalesce(version.cause IN ('missing', 'flagged'), false) AS _everwas_is_deleted,
  version.cause <=> 'flagged' AS _everwas_is_flagged, version.latest <> version.event AS \
             _everwas_is_updated
FROM (SELECT version, row, latest, CASE
    WHEN is_doubled THEN 'doubled'
    WHEN is_duplicate THEN 'duplicate'
    WHEN time IS NULL THEN 'timeless'
    WHEN version.start IS NULL THEN 'stale'
    WHEN version.finish IS NULL THEN 'open'
    WHEN version.cause = 'overwritten' THEN 'overwritten'
    WHEN version.finish <= version.start THEN 'dropped'
    ELSE IF(version.cause = 'changed', 'superseded', 'ended') END AS _everwas_fate
  FROM ({versions}))
WHERE _everwas_fate <> 'open' OR version.opened <> {}",
            text::time(STORED),
        )
    }
}

/// SQL for the `cause` of a step. `seen` is its row, and `values` are those of the open version.
pub(super) fn cause(is_missing: &str, seen: &str, values: &str) -> String {
    format!(
        "CASE WHEN {is_missing} THEN 'missing' WHEN {seen}.is_delete THEN 'flagged'
        WHEN {seen}.mark = state.mark AND {seen}.values <> {values} THEN 'overwritten' ELSE 'changed' END"
    )
}
