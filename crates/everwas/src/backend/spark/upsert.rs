//! `INCREMENTAL_BY_UNIQUE_KEY` and `INCREMENTAL_BY_PARTITION` on the cluster.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::text::list;
use everwas_spark::{cast, text};
use everwas_table::{Draft, Masks, Role, Written};

use super::stored::{LANE, lane};
use super::{BATCH, MARK, Spark, mark};
use crate::attempt::context::Setback;
use crate::backend::local::batches::Supply;
use crate::backend::local::upsert::OWN_FILES;
use crate::report::Counts;
use crate::run::Outcome;

impl Spark<'_> {
    /// Takes back the batches of `redo` and applies those of `times`. Also counts the keys that
    /// fall back to an older batch.
    pub(crate) fn claim(
        self,
        supply: Supply<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> Result<(Outcome, u64)> {
        let job = supply.job;
        let shape = self.shape;
        let is_keyed = self.shape.has_unique_key;
        let times: Vec<_> = times
            .iter()
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let feed = if is_keyed {
            self.unique_feed(supply, &times)?
        } else {
            self.feed(supply, &times)?
        };
        let files: Vec<_> = draft.files.iter().collect();
        let stored = self.cluster.view(
            "stored",
            &self.live_rows(draft.store(), &shape.table, &files)?,
        )?;
        let keys = self.key_items()?;
        let mark = mark(&shape.marker)?;
        let rows = &feed.rows;

        let is_redone = if redo.is_empty() {
            "false".into()
        } else {
            format!(
                "{MARK} IN ({})",
                list(redo.iter().map(|time| text::time(*time)))
            )
        };
        let wins = match (shape.ingest, is_keyed) {
            (Some(_), _) => "kept IS NULL OR newest > kept",
            (None, true) => "NOT given <=> kept",
            (None, false) => "true",
        };
        let repeats = match (is_keyed, times.len()) {
            (false, _) => "false",
            (true, ..=1) => "count(batch) > 1",
            (true, _) => "count(batch) > count(DISTINCT batch)",
        };
        let decided = self.cluster.keep(
            "decided",
            &format!(
                "SELECT * FROM (SELECT {key_list}, IF({wins}, newest, NULL) AS winner, taken_back \
                 IS NOT NULL AS is_taken_back, is_repeated,
  taken_back IS NOT NULL AND NOT coalesce(greatest(kept, newest) >= taken_back, false) AS is_hole
FROM (SELECT {key_list}, max(batch) AS newest, max(IF(batch IS NULL, NULL, {MARK})) AS given, \
                 {repeats} AS is_repeated,
    max(IF(batch IS NULL AND NOT {is_redone}, {MARK}, NULL)) AS kept, max(IF(batch IS NULL AND \
                 {is_redone}, {MARK}, NULL)) AS taken_back
  FROM (SELECT {keys}, {BATCH} AS batch, {mark} AS {MARK} FROM {rows} UNION ALL SELECT {keys}, \
                 NULL, {mark} FROM {stored})
  GROUP BY {key_list}))
WHERE winner IS NOT NULL OR is_taken_back OR is_repeated",
                key_list = self.key_list(),
            ),
        )?;
        let counts = format!(
            "SELECT count_if(is_repeated), count_if(is_hole), count(winner), count(*) FROM \
             {decided}"
        );
        let [repeated, holes, winners, doomed] = self
            .cluster
            .numbers(&counts)?
            .first()
            .copied()
            .unwrap_or_default()
            .map(i64::unsigned_abs);
        if repeated > 0 {
            return Err(job.tactics.raise(Setback::DuplicateKeys));
        }

        let decided_of = |rows: &str, more: &str| {
            let same = self.same_key("given", "decided");
            format!(
                "(SELECT *, {keys} FROM {rows}) AS given LEFT SEMI JOIN {decided} AS decided ON \
                 {same}{more}"
            )
        };
        let mut written = Written::default();
        let mut added = BTreeMap::new();
        if self.needs(winners) {
            let won = decided_of(rows, &format!(" AND {BATCH} = decided.winner"));
            let columns = text::columns(&shape.table);
            added = self
                .cluster
                .numbers(&format!("SELECT {BATCH}, count(*) FROM {won} GROUP BY 1"))?
                .into_iter()
                .map(<(i64, i64)>::from)
                .collect();
            written = if is_keyed {
                self.store(
                    draft,
                    Role::Rows,
                    &format!("SELECT /*+ REBALANCE */ {columns} FROM {won}"),
                )?
            } else {
                let names = self.key_names();
                let hash = cast::hash(names.iter().map(String::as_str).zip(shape.key_types()));
                let group = if winners <= OWN_FILES {
                    hash
                } else {
                    format!("pmod({hash}, {OWN_FILES})")
                };
                self.store_lanes(
                    draft,
                    &format!(
                        "SELECT {columns}, {} AS {LANE} FROM {won}",
                        lane(Role::Rows, Some(&group))
                    ),
                )?
            };
        }
        let has_doomed = self.needs(doomed.min(draft.live_rows()));
        let masks = if has_doomed {
            self.masks(
                &format!("SELECT * FROM {}", decided_of(&stored, "")),
                &files,
            )?
        } else {
            Masks::default()
        };

        if is_keyed {
            job.warn_of_null_keys(feed.null_keys);
        }
        let counts = feed.batches.iter().map(|batch| {
            let added = added
                .get(&batch.time.micros())
                .map_or(0, |rows: &i64| rows.unsigned_abs());
            Counts::default()
                .with_added(added)
                .with_unchanged(batch.rows.saturating_sub(added))
        });
        let mut outcome = Outcome::new(feed.finish(supply)?, counts);
        outcome.counts.removed = masks.rows();
        draft.apply(masks, written)?;
        Ok((outcome, holes))
    }
}
