//! `INCREMENTAL_BY_UNIQUE_KEY` and `INCREMENTAL_BY_PARTITION` on the cluster.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::text::list;
use everwas_spark::{cast, text};
use everwas_table::{Deletions, Draft, Role, Written};

use super::steps::{BATCH, SparkSteps, TOKEN, token};
use super::stored::{WRITE_PARTITION, write_partition};
use crate::attempt::batches::BatchSource;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::files::OWN_FILES;
use crate::backend::steps::Upserted;
use crate::report::Counts;

impl SparkSteps<'_> {
    /// Takes back the batches of `redo` and applies those of `times`. Also counts the keys that
    /// fall back to an older batch.
    pub(super) fn upsert(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        let context = source.context;
        let bound = self.bound;
        let is_keyed = self.bound.has_unique_key;
        let is_addition = source.batch_files.is_addition;
        let mut view = self.batch_view(source, times)?;
        if is_addition && bound.dedupe_by.is_some() {
            // A stored row of the same batch may rank higher.
            let columns = text::columns(&bound.data);
            let mut all = vec![format!("SELECT {columns}, {BATCH} FROM {}", view.rows)];
            for time in times {
                all.push(format!(
                    "SELECT {columns}, {} FROM {}",
                    text::time(*time),
                    self.stored_batch(draft, *time)?
                ));
            }
            view.rows = self.cluster.view("rows", &all.join("\nUNION ALL\n"))?;
        }
        if is_keyed {
            view = self.settled(context, view)?;
        }
        let files: Vec<_> = draft.files.iter().collect();
        let stored = self.cluster.view(
            "stored",
            &self.live_rows(draft.store(), &bound.table, &files)?,
        )?;
        let keys = self.key_items()?;
        let rows = &view.rows;
        let decided = self.pick_winners(rows, &stored, times.len(), redo, is_addition)?;
        let counts = format!(
            "SELECT count_if(is_repeated), count_if(is_hole), count(winner), count(*) FROM \
             {decided}"
        );
        let [repeated, keys_to_restore, winners, to_delete] = self
            .cluster
            .numbers(&counts)?
            .first()
            .copied()
            .unwrap_or_default()
            .map(i64::unsigned_abs);
        if repeated > 0 {
            return Err(AttemptError::Restart(RestartReason::DuplicateKeys));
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
            added = self
                .cluster
                .numbers(&format!("SELECT {BATCH}, count(*) FROM {won} GROUP BY 1"))?
                .into_iter()
                .map(<(i64, i64)>::from)
                .collect();
            written = self.store_winners(draft, &won, winners)?;
        }
        let has_deletions = self.needs(to_delete.min(draft.live_rows()));
        let deletions = if has_deletions {
            self.deletions(
                &format!("SELECT * FROM {}", decided_of(&stored, "")),
                &files,
            )?
        } else {
            Deletions::default()
        };

        if is_keyed {
            context.warn_of_null_keys(view.null_keys);
        }
        let counts = view.batches.iter().map(|batch| {
            let added = added
                .get(&batch.time.micros())
                .map_or(0, |rows: &i64| rows.unsigned_abs());
            Counts::default()
                .with_added(added)
                .with_unchanged(batch.rows.saturating_sub(added))
        });
        let mut outcome = Outcome::new(view.finish(source)?, counts);
        outcome.counts.removed = deletions.rows();
        draft.apply(deletions, written)?;
        Ok(Upserted {
            outcome,
            keys_to_restore,
        })
    }

    /// A view with one row for each key that changes: the batch that wins it, whether its stored
    /// rows are taken back, and whether an older batch must restore it.
    ///
    /// In the SQL, `kept` is the change token of a key's stored rows unless their batch is taken
    /// back, and `given` is that of its new rows.
    fn pick_winners(
        self,
        rows: &str,
        stored: &str,
        batch_count: usize,
        redo: &BTreeSet<Time>,
        is_addition: bool,
    ) -> Result<String> {
        let is_keyed = self.bound.has_unique_key;
        let keys = self.key_items()?;
        let token = token(&self.bound.detector)?;

        let is_redone = if redo.is_empty() {
            "false".into()
        } else {
            format!(
                "{TOKEN} IN ({})",
                list(redo.iter().map(|time| text::time(*time)))
            )
        };
        let wins = match (self.bound.ingest, is_keyed) {
            (Some(_), _) if is_addition => "kept IS NULL OR newest >= kept",
            (Some(_), _) => "kept IS NULL OR newest > kept",
            (None, true) => "NOT given <=> kept",
            (None, false) => "true",
        };
        let repeats = match (is_keyed, batch_count) {
            (false, _) => "false",
            (true, ..=1) => "count(batch) > 1",
            (true, _) => "count(batch) > count(DISTINCT batch)",
        };
        self.cluster.keep(
            "decided",
            &format!(
                "SELECT * FROM (SELECT {key_list}, IF({wins}, newest, NULL) AS winner, taken_back \
                 IS NOT NULL AS is_taken_back, is_repeated,
  taken_back IS NOT NULL AND NOT coalesce(greatest(kept, newest) >= taken_back, false) AS is_hole
FROM (SELECT {key_list}, max(batch) AS newest, max(IF(batch IS NULL, NULL, {TOKEN})) AS given, \
                 {repeats} AS is_repeated,
    max(IF(batch IS NULL AND NOT {is_redone}, {TOKEN}, NULL)) AS kept, max(IF(batch IS NULL AND \
                 {is_redone}, {TOKEN}, NULL)) AS taken_back
  FROM (SELECT {keys}, {BATCH} AS batch, {token} AS {TOKEN} FROM {rows} UNION ALL SELECT {keys}, \
                 NULL, {token} FROM {stored})
  GROUP BY {key_list}))
WHERE winner IS NOT NULL OR is_taken_back OR is_repeated",
                key_list = self.key_list(),
            ),
        )
    }

    /// Writes the rows of `won`. Each of the `winners` partitions gets files of its own, up to a
    /// limit.
    fn store_winners(self, draft: &Draft<'_>, won: &str, winners: u64) -> Result<Written> {
        let columns = text::columns(&self.bound.table);
        if self.bound.has_unique_key {
            self.store(
                draft,
                Role::Rows,
                &format!("SELECT /*+ REBALANCE */ {columns} FROM {won}"),
            )
        } else {
            let names = self.key_names();
            let hash = cast::hash(names.iter().map(String::as_str).zip(self.bound.key_types()));
            let group = if winners <= OWN_FILES {
                hash
            } else {
                format!("pmod({hash}, {OWN_FILES})")
            };
            self.store_partitioned(
                draft,
                &format!(
                    "SELECT {columns}, {} AS {WRITE_PARTITION} FROM {won}",
                    write_partition(Role::Rows, Some(&group))
                ),
            )
        }
    }
}
