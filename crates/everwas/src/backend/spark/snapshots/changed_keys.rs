//! Finds the keys for which anything happens. Every key is shuffled for it, so each row brings
//! only its key, its change token and a weight.
//!
//! A snapshot's row weighs 1, and an open version far more. So the sum of a key's weights counts
//! both. With two snapshots:
//!
//! | The key has | Sum | Left out |
//! | --- | --- | --- |
//! | An open version and two rows | [`OPEN`] + 2, or [`LASTING`] + 2 | If the tokens agree, and the batches differ |
//! | Only an open version, which no snapshot can delete | [`LASTING`] | Yes |
//! | Anything else, or a row that deletes or has no time | Another | No |

use everwas_core::error::Result;
use everwas_spark::text::list;
use everwas_spark::{cast, text};
use everwas_table::{DataFile, Store};

use super::fold::{Fold, SPEAKERS};
use crate::backend::spark::batches::BatchView;
use crate::backend::spark::steps::{BATCH, SparkSteps, token};

/// The weight of an open version. It is more than all the rows of one key weigh.
const OPEN: u64 = 2_000_000_000_000;
/// The weight of an open version that stays open if the snapshots lack its key. Any two open versions
/// weigh more.
const LASTING: u64 = 3_000_000_000_000;

/// How many keys a task groups. Left to itself, Spark gives each about a million, which is slower.
const TASK_KEYS: u64 = 1 << 18;
/// The default of `spark.shuffle.sort.bypassMergeThreshold`, past which a shuffle sorts its rows. If
/// more tasks are needed, the cluster's settings decide how many.
const MAX_TASKS: u64 = 200;

/// Up to this size, the hashes of the changed keys go to every executor, and the rows need no
/// shuffle to be picked out.
const BROADCAST_BYTES: u64 = 32 << 20;

/// The keys whose rows go through the fold. One that has not changed, such as one with the hash of a
/// changed key, gives nothing there.
pub(super) enum ChangedKeys {
    All,
    /// Those that pass a semi join.
    Joined {
        hint: &'static str,
        join: String,
    },
}

impl ChangedKeys {
    /// These keys' rows of `table`, for a `FROM` clause.
    ///
    /// Each table is joined before anything is made of its rows. Otherwise Spark fetches every value of
    /// a row only to drop it.
    pub(super) fn rows_of(&self, table: &str) -> String {
        match self {
            Self::All => table.to_owned(),
            Self::Joined { hint, join } => format!("(SELECT {hint}* FROM {table} {join})"),
        }
    }
}

impl SparkSteps<'_> {
    /// The keys that change, or `None` if none does. `stored` has the live rows of the `open` files.
    pub(super) fn changed_keys(
        self,
        fold: &Fold<'_>,
        view: &BatchView,
        stored: &str,
        open: &[&DataFile],
        store: &Store,
    ) -> Result<Option<ChangedKeys>> {
        if open.is_empty() && !self.cluster.is_scripted() {
            return Ok(Some(ChangedKeys::All));
        }
        let stored_rows = open.iter().map(|file| file.live_rows()).sum();
        let hashes = self.changed_hashes(fold, view, stored, stored_rows)?;
        let (hashes, count, bytes) = self.cluster.keep_counted("changed_keys", &hashes, store)?;
        if !self.needs(count) {
            return Ok(None);
        }
        let hint = if bytes <= BROADCAST_BYTES {
            "/*+ BROADCAST(_everwas_changed) */ "
        } else if count < stored_rows / 2 {
            ""
        } else {
            // A large join shuffles all the rows once more, which does not pay if most keys change.
            return Ok(Some(ChangedKeys::All));
        };
        let join = format!(
            "LEFT SEMI JOIN {hashes} AS _everwas_changed ON {} = _everwas_key_hash",
            self.key_hash(&self.key_parts()?)
        );
        Ok(Some(ChangedKeys::Joined { hint, join }))
    }

    fn key_hash(self, parts: &[String]) -> String {
        cast::hash(parts.iter().map(String::as_str).zip(self.bound.key_types()))
    }

    /// A query for the hash of each key that changes. The module's table says which are left out.
    fn changed_hashes(
        self,
        fold: &Fold<'_>,
        view: &BatchView,
        stored: &str,
        stored_rows: u64,
    ) -> Result<String> {
        let (keys, key_list) = (self.key_items()?, self.key_list());
        // A hash is never NULL, which `min` and `max` would pass over.
        let token = format!(
            "xxhash64({}, {})",
            token(&self.bound.detector)?,
            self.overwritten_values()
        );
        let count = fold.times.len() as u64;
        let open = match fold.scope_from {
            _ if !fold.rules.invalidate_hard_deletes => format!("{LASTING}L"),
            Some(_) => format!("IF({SPEAKERS} IS NULL, {LASTING}L, {OPEN}L)"),
            None => format!("{OPEN}L"),
        };
        // A row that deletes or has no time weighs too much for its key to be left out.
        let heavy = count + 1;
        let rows = format!(
            "SELECT {keys}, {token} AS token, {BATCH} AS batch,
    IF({time} IS NULL OR {is_delete}, {heavy}L, 1L) AS weight FROM {rows}
  UNION ALL SELECT {keys}, {token}, NULL, {open} FROM {stored}",
            time = self.row_time(),
            is_delete = self.is_delete()?,
            rows = view.rows,
        );
        let mut is_in_all = format!("sum(weight) IN ({}L, {}L)", OPEN + count, LASTING + count);
        if count > 1 {
            // A second row in one snapshot weighs as much as a row in another.
            is_in_all = format!(
                "{is_in_all} AND bit_xor(IF(batch IS NULL, 0L, xxhash64(batch))) = \
                 aggregate(array({}), 0L, (bits, time) -> bits ^ xxhash64(time))",
                list(fold.times.iter().copied().map(text::time))
            );
        }
        let batch_rows = view.batches.iter().map(|batch| batch.rows);
        let tasks = match batch_rows.fold(stored_rows, u64::max).div_ceil(TASK_KEYS) {
            tasks @ 1..=MAX_TASKS => format!("{tasks}, "),
            _ => String::new(),
        };
        // Without `REPARTITION`, Spark would first group each task's rows, whose keys all differ.
        // Without `REBALANCE`, each task would write a file for its few keys.
        Ok(format!(
            "-- The weights count each key's rows, in ones, and its open versions, in trillions.
SELECT /*+ REBALANCE */ {} AS _everwas_key_hash
FROM (SELECT /*+ REPARTITION({tasks}{key_list}) */ * FROM (
  {rows}))
GROUP BY {key_list}
HAVING NOT (sum(weight) = {LASTING}L OR ({is_in_all} AND min(token) = max(token)))",
            self.key_hash(&self.key_names())
        ))
    }
}
