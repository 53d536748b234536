//! Applies snapshots on the cluster, all of them in one pass.
//!
//! 1. [`changes`] finds the keys for which anything happens. This is the one shuffle of all the
//!    keys, and it moves only each row's key, batch and change token.
//! 2. Just those keys' rows are fetched. [`fold`] turns each key's rows into its versions, and
//!    gives each version a [`fate`].
//! 3. [`summary`] counts the versions by fate, and fails on a fault.
//! 4. [`writer`] writes the data files and the journal, and finds the stored rows to delete.
//!
//! One snapshot into an empty table skips the first two steps, as each row opens a version.
//!
//! # Example
//!
//! The table has the open versions `a = 1` and `b = 1`. Monday's snapshot has `a = 1` and `b = 2`,
//! and Tuesday's has only `a = 1`. Step 1 leaves out `a`, which has its stored token in both. The
//! rows of `b` fold into:
//!
//! | Version | Fate | What is written |
//! | --- | --- | --- |
//! | `b = 1`, until Monday | Superseded | The stored row is deleted, and written again as closed |
//! | `b = 2`, Monday to Tuesday | Ended, if deletes are tracked | A new row, already closed |

mod fold;

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::{OrBug, Result};
use everwas_rules::history::SnapshotRules;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::text::{list, name, string};
use everwas_spark::{FILE, ROW, cast, text};
use everwas_table::journal::Action;
use everwas_table::{DataFile, Deletions, Draft, Role, Written};

use self::fold::{Fold, STORED};
use super::batches::BatchView;
use super::steps::{BATCH, SparkSteps, TOKEN, token};
use super::stored::{WRITE_PARTITION, write_partition};
use super::versions::VersionSpan;
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::errors::two_open_versions;
use crate::backend::files::may_hold_last_end;
use crate::backend::steps::SnapshotPass;
use crate::report::Counts;

/// Up to this size, the hashes of the changed keys go to every executor, and the rows need no
/// shuffle to be picked out.
const BROADCAST_BYTES: u64 = 32 << 20;

/// What can become of a version or a row, with the faults first.
const FATES: [&str; 8] = [
    "doubled",
    "duplicate",
    "timeless",
    "stale",
    "open",
    "superseded",
    "ended",
    "dropped",
];
const IS_VERSION: &str = "_everwas_fate IN ('open', 'superseded', 'ended', 'dropped')";

/// The changes of a run, counted.
#[derive(Default)]
struct ChangeSummary {
    counts: BTreeMap<Time, Counts>,
    stale_rows: u64,
    uncovered_days: BTreeSet<Time>,
    /// How many rows go to data files.
    written: u64,
    deleted: u64,
    /// The batch times of the new journal entries that hold only a key and a span.
    noted: [BTreeSet<Time>; 2],
}

impl SparkSteps<'_> {
    pub(super) fn snapshots(
        self,
        source: BatchSource<'_>,
        rules: SnapshotRules,
        times: &[Time],
        is_first: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<SnapshotPass> {
        let context = source.context;
        let versions = self.bound.history()?;
        let fold = Fold {
            rules,
            times,
            is_first,
        };
        let view = self.unique_batch_view(source, times)?;
        let open: Vec<_> = draft
            .files
            .iter()
            .filter(|file| versions.may_hold_open(file))
            .collect();
        let is_relevant = may_hold_last_end(
            context,
            draft,
            rules.grain.cut(times.first().copied().unwrap_or_default()),
        )?;
        let closed: Vec<_> = draft
            .files
            .iter()
            .filter(|file| is_relevant(file))
            .collect();

        let is_load =
            open.is_empty() && closed.is_empty() && times.len() == 1 && !self.cluster.is_scripted();
        let (changes, mut open_keys) = if is_load {
            (Some(self.first_load(context, &fold, &view)?), 0)
        } else {
            let stored = self.live_rows(draft.store(), &self.bound.table, &open)?;
            let stored = self.cluster.view(
                "open",
                &format!("SELECT * FROM ({stored}) WHERE {}", self.is_open()?),
            )?;
            (
                self.changes(&fold, &view, &stored, !open.is_empty(), draft, &closed)?,
                self.count_open(&stored, &open)?,
            )
        };
        let mut summary = ChangeSummary::default();
        let mut deletions = Deletions::default();
        let mut written = Written::default();
        if let Some(changes) = changes {
            summary = self.summarize(&fold, &changes)?;
            (deletions, written) = self.write(&fold, &changes, &summary, is_load, draft, &open)?;
        }

        let mut counts = Vec::new();
        let mut open_before = Vec::new();
        for batch in &view.batches {
            let own = summary.counts.get(&batch.time).copied().unwrap_or_default();
            open_before.push(open_keys);
            open_keys = (open_keys + own.opened).saturating_sub(own.closed + own.deleted);
            counts.push(own.with_unchanged(batch.rows.saturating_sub(own.opened)));
        }
        Ok(SnapshotPass {
            outcome: Outcome::new(view.finish(source)?, counts),
            open_before,
            uncovered_days: summary.uncovered_days,
            null_keys: view.null_keys,
            stale_rows: summary.stale_rows,
            future_rows: view.future_rows,
            deletions,
            written,
        })
    }

    /// How many keys are open. Only a file that another program wrote needs a query.
    fn count_open(self, stored: &str, files: &[&DataFile]) -> Result<u64> {
        if files.iter().all(|file| file.role().is_some()) {
            return Ok(files.iter().map(|file| file.live_rows()).sum());
        }
        self.cluster
            .count(&format!("SELECT count(*) FROM {stored}"))
    }

    /// The columns that a change carries besides its span, for a row that is stored or is new.
    fn payload(self, is_stored: bool) -> Result<String> {
        let version_key = self
            .bound
            .history()?
            .version_key
            .iter()
            .map(|field| (name(field.name()), "STRING"));
        let stored_only =
            version_key.chain([(FILE.to_owned(), "STRING"), (ROW.to_owned(), "BIGINT")]);
        let item = |(column, to)| {
            if is_stored {
                column
            } else {
                format!("CAST(NULL AS {to}) AS {column}")
            }
        };
        Ok(format!(
            "{}, {}",
            text::columns(&self.bound.data),
            list(stored_only.map(item))
        ))
    }

    /// One snapshot into an empty table: each row opens a version, so nothing needs gathering.
    fn first_load(
        self,
        context: &RunContext<'_>,
        fold: &Fold<'_>,
        view: &BatchView,
    ) -> AttemptResult<String> {
        let rows = &view.rows;
        let time = self.row_time();
        self.require_unique(context, view)?;
        let changes = format!(
            "SELECT {}, IF({time} IS NULL, 'timeless', 'open') AS _everwas_fate, {} AS \
             _everwas_start, {BATCH} AS _everwas_opened,
  CAST(NULL AS BIGINT) AS _everwas_end, CAST(NULL AS BIGINT) AS _everwas_ended, false AS \
             _everwas_is_deleted FROM {rows}",
            self.payload(false)?,
            fold.first_start(&time, BATCH)
        );
        Ok(self.cluster.view("changes", &changes)?)
    }

    /// A query for the hashes of the keys that change. A key is left out if every snapshot has one
    /// row for it, with the change token of its one open version.
    fn changed_keys(
        self,
        fold: &Fold<'_>,
        view: &BatchView,
        stored: &str,
        key_hash: &str,
    ) -> Result<String> {
        let keys = self.key_items()?;
        let token = token(&self.bound.detector)?;
        let time = self.row_time();
        let count = fold.times.len();
        let times = list(fold.times.iter().map(|time| text::time(*time)));
        let is_in_all = match count {
            1 => "count(batch) = 1".to_owned(),
            _ => format!(
                "count(batch) = {count} AND bit_xor(IF(batch IS NULL, 0L, xxhash64(batch))) = \
                 aggregate(array({times}), 0L, (bits, time) -> bits ^ xxhash64(time))"
            ),
        };
        let is_kept = if fold.rules.invalidate_hard_deletes {
            ""
        } else {
            " OR count(batch) = 0"
        };
        // A row with no time gets no change token, so its key is not left out.
        Ok(format!(
            "SELECT {key_hash} AS key_hash FROM (
  SELECT {keys}, {BATCH} AS batch, IF({time} IS NULL, NULL, {token}) AS {TOKEN} FROM {rows}
  UNION ALL SELECT {keys}, NULL, {token} FROM {stored})
GROUP BY {key_list}
HAVING NOT (count(*) = count(batch) + 1 AND count({TOKEN}) = count(*) AND min({TOKEN}) = \
             max({TOKEN}) AND ({is_in_all}{is_kept}))",
            rows = view.rows,
            key_list = self.key_list(),
        ))
    }

    /// A view of the versions that open or end, and of the rows that are at fault. `None` if there
    /// are none.
    fn changes(
        self,
        fold: &Fold<'_>,
        view: &BatchView,
        stored: &str,
        has_open: bool,
        draft: &Draft<'_>,
        closed: &[&DataFile],
    ) -> Result<Option<String>> {
        let keys = self.key_items()?;
        let token = token(&self.bound.detector)?;
        let names = self.key_names();
        let event = |batch: &str, time: &str, is_stored| {
            let row = self.payload(is_stored)?;
            Ok::<_, crate::Error>(format!(
                "named_struct('batch', {batch}, 'time', {time}, 'mark', {token}, 'row', \
                 struct({row})) AS event"
            ))
        };
        let mut rows = format!(
            "\n      SELECT {keys}, {}, CAST(NULL AS BIGINT) AS last_end FROM {}\n      UNION ALL \
             SELECT {keys}, {}, NULL FROM {stored}",
            event(BATCH, &self.row_time(), false)?,
            view.rows,
            event(&text::time(STORED), &self.start()?, true)?,
        );
        if !closed.is_empty() {
            let to = self.bound.history()?.to.clone();
            let end = text::micros(&name(to.name()));
            let ends = self.live_rows(draft.store(), &self.bound.keyed([to]), closed)?;
            rows = format!(
                "{rows}\n      UNION ALL SELECT {keys}, NULL, {end} FROM ({ends}) WHERE NOT {}",
                self.is_open()?
            );
        }
        if has_open || self.cluster.is_scripted() {
            // Another key with the same hash only goes through the fold for nothing.
            let key_hash = cast::hash(names.iter().map(String::as_str).zip(self.bound.key_types()));
            let (changed, rows_kept, bytes) = self.cluster.keep_counted(
                "changed_keys",
                &self.changed_keys(fold, view, stored, &key_hash)?,
                draft.store(),
            )?;
            if !self.needs(rows_kept) {
                return Ok(None);
            }
            let hint = if bytes <= BROADCAST_BYTES {
                "/*+ BROADCAST(changed) */ "
            } else {
                ""
            };
            rows = format!(
                "SELECT {hint}* FROM ({rows})\n      LEFT SEMI JOIN {changed} AS changed ON \
                 {key_hash} = changed.key_hash"
            );
        }
        Ok(Some(
            self.cluster
                .keep("changes", &fold.changes(&rows, &self.key_list()))?,
        ))
    }

    /// Counts the changes. It fails, or restarts the run, if any is a fault.
    fn summarize(self, fold: &Fold<'_>, changes: &str) -> AttemptResult<ChangeSummary> {
        let mut groups = self.cluster.numbers(&format!(
            "SELECT array_position(array({}), _everwas_fate), _everwas_opened, _everwas_ended, \
             _everwas_is_deleted,
  IF(_everwas_fate = 'dropped', {} div {DAY}L, 0L), count(*),
  max(greatest(IF(_everwas_opened = {stored}, NULL, _everwas_start), _everwas_end, {stored}))
FROM {changes} GROUP BY 1, 2, 3, 4, 5",
            list(FATES.map(string)),
            text::cut("_everwas_end", Grain::Date),
            stored = text::time(STORED),
        ))?;
        groups.sort_unstable();
        let mut summary = ChangeSummary::default();
        for [fate, opened, ended, is_deleted, day, count, latest] in groups {
            let fate = *usize::try_from(fate - 1)
                .ok()
                .and_then(|fate| FATES.get(fate))
                .ok_or("no such fate")
                .or_bug()?;
            let opened = Time::from_micros(opened);
            let ended = Time::from_micros(ended);
            let count = count.unsigned_abs();
            let key = || {
                Ok::<_, crate::Error>(
                    self.sample_keys(changes, &format!("_everwas_fate = '{fate}'"))?
                        .into_iter()
                        .next()
                        .unwrap_or_default(),
                )
            };
            match fate {
                "doubled" => return Err(two_open_versions(&key()?).into()),
                "duplicate" => return Err(AttemptError::Restart(RestartReason::DuplicateKeys)),
                "timeless" => return Err(self.bound.no_time(&key()?).into()),
                "stale" => {
                    summary.stale_rows += count;
                    continue;
                }
                _ => self
                    .bound
                    .history()?
                    .check_time(Time::from_micros(latest))?,
            }
            if opened == STORED {
                summary.deleted += count;
            } else {
                summary.counts.entry(opened).or_default().opened += count;
                summary.noted[0].extend(
                    Some(opened).filter(|time| !fold.is_first || Some(time) != fold.times.first()),
                );
            }
            if fate != "open" {
                let counts = summary.counts.entry(ended).or_default();
                *(if is_deleted == 0 {
                    &mut counts.closed
                } else {
                    &mut counts.deleted
                }) += count;
                summary.noted[usize::from(fate == "dropped")].insert(ended);
            }
            if fate == "dropped" {
                summary
                    .uncovered_days
                    .extend((is_deleted != 0).then(|| Time::from_micros(day * DAY)));
            } else {
                summary.written += count;
            }
        }
        Ok(summary)
    }

    /// Writes the changes to the data files and the journal. Also gives the rows to delete, which
    /// are the stored versions that ended.
    fn write(
        self,
        fold: &Fold<'_>,
        changes: &str,
        summary: &ChangeSummary,
        is_load: bool,
        draft: &Draft<'_>,
        open: &[&DataFile],
    ) -> Result<(Deletions, Written)> {
        let is_stored = format!("_everwas_opened = {}", text::time(STORED));
        let span = VersionSpan {
            start: "_everwas_start",
            end: "_everwas_end",
            is_deleted: "_everwas_is_deleted",
            is_stored: &is_stored,
        };
        let as_opened = VersionSpan {
            end: "NULL",
            ..span
        };
        let version = self.version(&self.bound.table, span)?;
        let mut written = Written::default();
        if is_load && summary.written > 0 {
            written += self.store(
                draft,
                Role::Open,
                &format!("SELECT {version} FROM {changes}"),
            )?;
        } else if self.needs(summary.written) {
            let [open, superseded, ended] =
                [Role::Open, Role::Superseded, Role::Ended].map(|role| write_partition(role, None));
            let partition_sql = format!(
                "CASE _everwas_fate WHEN 'open' THEN {open} WHEN 'ended' THEN {ended} ELSE \
                 {superseded} END"
            );
            let rows = format!(
                "SELECT {version}, {partition_sql} AS {WRITE_PARTITION}\nFROM {changes} WHERE \
                 _everwas_fate IN ('open', 'superseded', 'ended')"
            );
            written += self.store_partitioned(draft, &rows)?;
        }

        // A version of the table's first snapshot has no entry for its opening.
        let unnoted = list(
            [STORED]
                .iter()
                .chain(fold.times.first().filter(|_| fold.is_first))
                .map(|time| text::time(*time)),
        );
        let short = format!(
            "SELECT {} FROM {changes} WHERE {IS_VERSION} AND _everwas_opened NOT IN \
             ({unnoted})\nUNION ALL SELECT {} FROM {changes} WHERE _everwas_fate IN \
             ('superseded', 'ended')",
            self.entry(false, as_opened, "_everwas_opened", Action::Opened)?,
            self.entry(false, span, "_everwas_ended", Action::Closed)?,
        );
        let dropped = self.entry(true, as_opened, "_everwas_ended", Action::Dropped)?;
        let whole = format!("SELECT {dropped} FROM {changes} WHERE _everwas_fate = 'dropped'");
        for (whole_rows, entries, times) in [
            (false, short, &summary.noted[0]),
            (true, whole, &summary.noted[1]),
        ] {
            if self.needs(times.len() as u64) {
                let [first, last] =
                    [times.first(), times.last()].map(|time| time.copied().unwrap_or_default());
                written += self.store_entries(draft, &entries, whole_rows, (first, last), None)?;
            }
        }
        let ended = format!("SELECT * FROM {changes} WHERE {is_stored}");
        let deletions = if self.needs(summary.deleted) {
            self.deletions(&ended, open)?
        } else {
            Deletions::default()
        };
        if deletions.rows() != summary.deleted {
            return Err("Spark named other rows to mask than it had ended").or_bug();
        }
        Ok((deletions, written))
    }
}
