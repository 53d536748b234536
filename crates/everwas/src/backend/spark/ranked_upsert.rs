//! An upsert with `sequence_by` or `delete_when` on the cluster: each key's greatest new row meets its
//! stored row, or the delete that the journal remembers.

use std::collections::BTreeSet;

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::text::{self, list};
use everwas_spark::{FILE, ROW};
use everwas_table::journal::{self, Action};
use everwas_table::{Deletions, Draft, Role, Written};

use super::steps::{BATCH, SparkSteps, WHOLE, row_hash, token};
use super::stored::store_entries;
use crate::attempt::batches::BatchSource;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::{conflict, same_rank};
use crate::backend::steps::Upserted;
use crate::report::Counts;

impl SparkSteps<'_> {
    pub(super) fn ranked_upsert(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        let view = self.batch_view(source, times)?;
        self.require_sequence(&view.rows)?;
        let files: Vec<_> = draft.files.iter().collect();
        let remembered: Vec<_> = draft.state.contents.journal.iter().collect();
        let columns = journal::schema(&self.bound.table);
        let entries = self.entries(draft.store(), &columns, &remembered)?;
        let entries = self.cluster.view("remembered", &entries)?;
        let stored = self.live_rows(draft.store(), &self.bound.table, &files)?;
        let contest = self.contest(source, &view.rows, &stored, &entries, redo)?;
        let decided = self.cluster.keep("decided", &contest)?;
        self.check_ties(source, &decided)?;

        let counts = view.batches.iter();
        let mut counts: Vec<_> = counts
            .map(|batch| Counts::default().with_unchanged(batch.rows))
            .collect();
        let mut delete_times = BTreeSet::new();
        let [mut replaced, mut outdated, mut keys_to_restore] = [0; 3];
        for [batch, sums @ ..] in self.cluster.numbers::<7>(&format!(
            "SELECT batch, count_if(wins AND NOT is_delete), count_if(wins AND is_delete),
  count_if(wins AND is_delete AND goes AND NOT was_delete AND NOT is_taken_back),
  count_if(goes AND NOT was_delete), count_if(goes AND was_delete), count_if(is_hole)
FROM {decided} GROUP BY 1"
        ))? {
            let [added, deletes, deleted, rows, entries, holes] = sums.map(i64::unsigned_abs);
            replaced += rows;
            outdated += entries;
            keys_to_restore += holes;
            let batch = Time::from_micros(batch);
            delete_times.extend((deletes > 0).then_some(batch));
            if let Ok(number) = times.binary_search(&batch) {
                let counts = &mut counts[number];
                counts.added += added;
                counts.deleted += deleted;
                counts.unchanged -= added + deleted;
            }
        }

        let mut written = Written::default();
        if self.needs(counts.iter().map(|it| it.added).sum()) {
            let rows = "WHERE wins AND NOT is_delete";
            let rows = format!("SELECT /*+ REBALANCE */ row.* FROM {decided} {rows}");
            written += self.store(draft, Role::Rows, &rows)?;
        }
        let mut deletes = format!(
            "SELECT row.*, timestamp_micros(batch) AS _everwas_time, {}Y AS _everwas_action FROM \
             {decided} WHERE wins AND is_delete",
            Action::Delete as i8
        );
        if outdated > 0 {
            delete_times.extend(remembered.iter().flat_map(|file| [file.first, file.last]));
            deletes = format!(
                "{deletes}\nUNION ALL SELECT {} FROM (SELECT *, {} FROM {entries}) AS entry
LEFT ANTI JOIN {decided} AS decided ON {} AND decided.goes",
                text::columns(&columns),
                self.key_items()?,
                self.same_key("entry", "decided")
            );
        }
        if self.needs(delete_times.len() as u64) {
            let span = (delete_times.first(), delete_times.last());
            let span = (
                span.0.copied().unwrap_or_default(),
                span.1.copied().unwrap_or_default(),
            );
            written += store_entries(self.cluster, draft, &deletes, true, span, None)?;
        }
        let deletions = if self.needs(replaced) {
            let rows = format!("SELECT * FROM {decided} WHERE goes AND NOT was_delete");
            self.deletions(&rows, &files)?
        } else {
            Deletions::default()
        };

        source.context.warn_of_null_keys(view.null_keys);
        let mut outcome = Outcome::new(view.finish(source)?, counts);
        outcome.counts.removed = deletions.rows();
        if outdated > 0 {
            draft.state.contents.journal.clear();
        }
        draft.apply(deletions, written)?;
        Ok(Upserted {
            outcome,
            keys_to_restore,
        })
    }

    /// A query with a row for each key that changes or is at fault. It says whether the greatest of
    /// the key's new `rows` wins, and whether what is stored goes.
    fn contest(
        self,
        source: BatchSource<'_>,
        rows: &str,
        stored: &str,
        entries: &str,
        redo: &BTreeSet<Time>,
    ) -> Result<String> {
        let bound = self.bound;
        let batch = bound
            .ingest
            .map_or_else(|| "0L".to_owned(), |it| self.micros(it));
        let compared = format!(
            "{}, named_struct('sequence', {}, 'batch', {batch}) AS place, {} AS rank, {} AS mark",
            self.key_items()?,
            self.sequence()?,
            self.rank()?,
            token(&bound.detector)?
        );
        let at_a_tie = match bound.ingest {
            Some(_) if source.batch_files.is_addition => "new.rank >= old.rank",
            Some(_) => "false",
            // Each run is a later batch, and its row wins unless that changes nothing.
            None => "IF(was_delete, NOT is_delete, is_delete OR new.mark <> old.mark)",
        };
        let redone = list(redo.iter().copied().chain([Time::MIN]).map(text::time));
        let key_list = self.key_list();
        let window = format!("PARTITION BY {key_list} ORDER BY place DESC, rank DESC, hash");
        let keys = self.key_names().into_iter();
        let keys = list(keys.map(|key| format!("coalesce(new.{key}, old.{key}) AS {key}")));
        Ok(format!(
            "SELECT * FROM (SELECT *, batch IS NOT NULL AND (was_delete IS NULL OR goes) AS wins FROM (
SELECT {keys}, row, batch, is_delete, is_tied, was_delete, is_taken_back, {FILE}, {ROW},
  CASE WHEN is_taken_back THEN true WHEN batch IS NULL OR was_delete IS NULL THEN false
    WHEN new.place <> old.place THEN new.place > old.place ELSE {at_a_tie} END AS goes,
  is_taken_back AND NOT coalesce(new.place >= old.place, false) AS is_hole
FROM (SELECT * FROM (SELECT *, row_number() OVER ({window}) AS number,
      (max(struct(place, rank, hash)) OVER ({window} {WHOLE})).hash <> hash AS is_tied
    FROM (SELECT {compared}, struct({columns}) AS row, {BATCH} AS batch, {is_delete} AS is_delete,
      {hash} AS hash FROM {rows})) WHERE number = 1) AS new
FULL JOIN (SELECT *, place.batch IN ({redone}) AS is_taken_back FROM (
    SELECT {compared}, false AS was_delete, {FILE}, {ROW} FROM ({stored})
    UNION ALL SELECT {compared}, true, NULL, NULL FROM {entries})) AS old ON {same}))
WHERE wins OR goes OR is_tied",
            columns = text::columns(&bound.table),
            is_delete = self.is_delete()?,
            hash = row_hash(bound.data.fields()),
            same = self.same_key("new", "old"),
        ))
    }

    /// Fails if a key's greatest new row has an equal with other values.
    fn check_ties(self, source: BatchSource<'_>, decided: &str) -> Result<()> {
        let ties = format!("SELECT batch, count(*) FROM {decided} WHERE is_tied GROUP BY 1");
        let Some([time, count]) = self.cluster.numbers(&ties)?.into_iter().min() else {
            return Ok(());
        };
        let tied = format!("(SELECT row.* FROM {decided} WHERE is_tied AND batch = {time}L)");
        Err(conflict(
            source.context,
            &source.context.batch_name(Time::from_micros(time)),
            same_rank(self.bound),
            usize::try_from(count).or_bug()?,
            self.sample_keys(&tied, "true")?,
        ))
    }
}
