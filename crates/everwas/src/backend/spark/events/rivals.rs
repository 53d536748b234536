//! Picks the one event that counts among the records of a key that have one place in the order.
//!
//! The `holder` is the stored event that has counted so far, and `best` the greatest new one that the
//! table does not know. `backend/local/events/rivals.rs` gives the reasons for the rules.

use std::collections::BTreeSet;

use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::time::Time;
use everwas_spark::text;

use super::{Feed, layered};
use crate::backend::errors::{doubted_corrections, tied_events};
use crate::backend::spark::steps::WHOLE;

impl Feed<'_> {
    /// A query for the `records` of the keys that change, with what becomes of each. A winner has the
    /// stored `version` that it opened, if any.
    pub(super) fn settle(self, records: &str) -> String {
        let keys = self.steps.key_list();
        let restated = self.restated_from();
        let place = format!("PARTITION BY {keys}, place");
        let alike = format!("{place}, identity ORDER BY origin <> 'new'");
        let claims = format!("{place} ORDER BY claim NULLS LAST, identity, run");
        // A derived version may have other values than its event.
        let version_claim = if self.rules.is_derived { 3 } else { 0 };
        let layers = [
            format!(
                "bool_or(origin = 'replaced') OVER ({alike} {WHOLE}) AS is_replaced,
  bool_or(origin = 'journal') OVER ({alike} {WHOLE}) AS is_noted, row_number() OVER ({alike}) AS copy,
  min(IF(origin = 'overwritten', run, NULL)) OVER ({place}) AS oldest"
            ),
            format!(
                "CASE WHEN origin = 'version' THEN {version_claim} WHEN origin = 'journal' THEN \
                 IF(is_replaced, 4, 1)
  WHEN origin = 'overwritten' AND run = oldest AND NOT is_replaced THEN 2 END AS claim"
            ),
            format!(
                "claim IS NOT NULL AND row_number() OVER ({claims}) = 1 AS is_holder,
  first(IF(claim IS NULL, NULL, struct(identity, time, rank))) OVER ({claims} {WHOLE}) AS holder,
  first(IF(origin = 'version', struct(stored.*, identity, has_past), NULL), true) OVER ({claims} \
                 {WHOLE}) AS held_version,
  bool_or(origin = 'new') OVER ({claims} {WHOLE}) AS has_new"
            ),
            format!(
                "identity <=> holder.identity AS has_held, coalesce(holder.time < {restated}, false) \
                 AS holder_stands"
            ),
            format!(
                "origin = 'new' AND copy = 1 AND (time >= {restated} OR NOT (has_held OR is_noted OR \
                 is_replaced)) AS is_fresh"
            ),
            format!(
                "max(IF(is_fresh, struct(rank, has_held, identity, is_replaced), NULL)) OVER \
                 ({place}) AS best"
            ),
            "best IS NOT NULL AND NOT (holder_stands AND (holder.rank > best.rank OR (holder.rank = \
             best.rank AND best.is_replaced))) AS best_wins"
                .to_owned(),
            "best_wins OR (holder IS NOT NULL AND NOT holder_stands) AS is_changed,
  IF(best_wins, is_fresh AND identity = best.identity, is_holder AND holder_stands) AS is_winner,
  best IS NOT NULL AND (is_fresh OR (is_holder AND holder_stands))
    AND identity <> IF(best_wins, best.identity, holder.identity) AS is_loser"
                .to_owned(),
        ];
        let spread = format!("SELECT /*+ REPARTITION({keys}) */ * FROM ({records})");
        format!(
            "SELECT * FROM (SELECT {keys}, row, time, is_delete, mask, place, identity, origin, \
             stored, is_winner, is_loser,
  IF(is_changed, NULL, held_version) AS version, origin = 'version' AND is_changed AS is_displaced,
  is_winner AND best_wins AND holder_stands AS is_correction,
  is_loser AND is_fresh AND best_wins AND rank = best.rank AND NOT (best.has_held AND is_replaced) \
             AS is_tied,
  is_holder AND NOT holder_stands AND NOT has_new AS is_unreplaced,
  min(IF(is_changed, place, NULL)) OVER (PARTITION BY {keys}) AS first_changed
FROM ({}))\nWHERE is_winner OR is_loser OR is_displaced OR is_unreplaced",
            layered(&spread, &layers)
        )
    }

    /// Fails on events that tie, and on corrections that may be none. Returns some times of events
    /// that are taken back with no new one in their place.
    pub(super) fn check_rivals(
        self,
        settled: &str,
        doubts_before: Option<Time>,
    ) -> Result<BTreeSet<Time>> {
        let steps = self.steps;
        let doubts_before = doubts_before.filter(|_| !self.context.options.force);
        let is_doubted = format!(
            "is_correction AND time < {}",
            text::time(doubts_before.unwrap_or(Time::MIN))
        );
        let found = steps.cluster.numbers(&format!(
            "SELECT count(DISTINCT IF(is_tied, struct({}, place), NULL)), count_if({is_doubted}), \
             count_if(is_unreplaced) FROM {settled}",
            steps.key_list()
        ))?;
        let [ties, doubted, unreplaced] = found.first().copied().unwrap_or_default();
        if ties > 0 {
            let examples = self.examples(settled, "is_tied")?.into_iter();
            let examples = examples.map(|(key, time)| format!("{key} at {time}"));
            let count = usize::try_from(ties).or_bug()?;
            return Err(tied_events(self.context, count, examples.collect()));
        }
        if doubted > 0
            && let Some((key, time)) = self.examples(settled, &is_doubted)?.first()
        {
            let count = doubted.unsigned_abs();
            return Err(doubted_corrections(self.context, count, key, *time));
        }
        if unreplaced == 0 {
            return Ok(BTreeSet::new());
        }
        let times = steps.cluster.numbers(&format!(
            "SELECT DISTINCT time FROM {settled} WHERE is_unreplaced ORDER BY 1 LIMIT 10000"
        ))?;
        Ok(times.iter().map(|[it]| Time::from_micros(*it)).collect())
    }

    /// The keys and times of the first few records that meet a condition.
    fn examples(self, settled: &str, condition: &str) -> Result<Vec<(String, Time)>> {
        let keys = self.steps.key_list();
        let found = self.steps.cluster.collect(&format!(
            "SELECT DISTINCT timestamp_micros(time) AS moment, {keys} FROM {settled} WHERE \
             {condition} ORDER BY moment, {keys} LIMIT 5"
        ))?;
        let Some((times, keys)) = found.columns().split_first() else {
            return Ok(Vec::new());
        };
        let times = rows::times::micros(times)?;
        let example =
            |(row, time): (usize, &i64)| (rows::text::key(keys, row), Time::from_micros(*time));
        Ok(times.iter().enumerate().map(example).collect())
    }
}
