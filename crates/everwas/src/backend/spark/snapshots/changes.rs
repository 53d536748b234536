//! The queries that find which versions open and end.

use everwas_core::error::{Error, Result};
use everwas_spark::text::{list, name};
use everwas_spark::{FILE, ROW, cast, text};
use everwas_table::{DataFile, Draft};

use super::fold::{Fold, SPEAKERS, STORED};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::spark::batches::BatchView;
use crate::backend::spark::steps::{BATCH, SparkSteps, TOKEN, row_hash, token};

/// Up to this size, the hashes of the changed keys go to every executor, and the rows need no
/// shuffle to be picked out.
const BROADCAST_BYTES: u64 = 32 << 20;

impl SparkSteps<'_> {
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

    /// A `SELECT` list of a version's [payload](Self::payload), from its own `row` and from the
    /// `latest` that overwrote it.
    fn overwritten_row(self, fold: &Fold<'_>) -> Result<String> {
        let overwritten = &self.bound.overwritten.columns.fields()[..];
        if overwritten.is_empty() {
            return Ok("row.*".to_owned());
        }
        let version_key = &self.bound.history()?.version_key;
        let fields = self.bound.data.fields().iter().chain(version_key);
        let item = |field| {
            let from = if overwritten.contains(field) {
                "latest"
            } else {
                "row"
            };
            format!("{from}.{}", name(field.name()))
        };
        let speakers = fold.scope_from.map(|place| match place {
            "latest" => format!("latest.{SPEAKERS}"),
            _ => format!("row.{SPEAKERS}"),
        });
        let position = [FILE, ROW].map(|column| format!("row.{column}"));
        Ok(list(fields.map(item).chain(position).chain(speakers)))
    }

    /// A hash of a row's overwritten values.
    fn overwritten_values(self) -> String {
        if self.bound.overwritten.is_empty() {
            return "0L".to_owned();
        }
        row_hash(self.bound.overwritten.columns.fields())
    }

    /// One snapshot into an empty table: each row opens a version, so nothing needs gathering.
    pub(super) fn first_load(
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
             _everwas_is_deleted,
  false AS _everwas_is_flagged, false AS _everwas_is_updated FROM {rows} WHERE {time} IS NULL OR NOT {}",
            self.payload(false)?,
            fold.first_start(&time, BATCH),
            self.is_delete()?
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
        let mut token = token(&self.bound.detector)?;
        if !self.bound.overwritten.is_empty() {
            token = format!("xxhash64({token}, {})", self.overwritten_values());
        }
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
        let may_lack = match fold.scope_from {
            _ if !fold.rules.invalidate_hard_deletes => "true".to_owned(),
            Some(_) => format!("{SPEAKERS} IS NULL"),
            None => "false".to_owned(),
        };
        // A row that has no time or deletes gets no change token, so its key is not left out.
        // Without the hint, Spark would first group each task's rows, whose keys all differ.
        Ok(format!(
            "SELECT {key_hash} AS key_hash FROM (SELECT /*+ REPARTITION({key_list}) */ * FROM (
  SELECT {keys}, {BATCH} AS batch, IF({time} IS NULL OR {is_delete}, NULL, {token}) AS {TOKEN},
    false AS may_lack FROM {rows}
  UNION ALL SELECT {keys}, NULL, {token}, {may_lack} FROM {stored}))
GROUP BY {key_list}
HAVING NOT (count(*) = count(batch) + 1 AND count({TOKEN}) = count(*) AND min({TOKEN}) = \
             max({TOKEN}) AND ({is_in_all} OR count(batch) = 0 AND bool_or(may_lack)))",
            is_delete = self.is_delete()?,
            rows = view.rows,
            key_list = self.key_list(),
        ))
    }

    /// A view of the versions that open or end, and of the rows that are at fault. `None` if there
    /// are none.
    pub(super) fn changes(
        self,
        fold: &Fold<'_>,
        view: &BatchView,
        stored: &str,
        open: &[&DataFile],
        draft: &Draft<'_>,
        closed: &[&DataFile],
    ) -> Result<Option<String>> {
        let keys = self.key_items()?;
        let token = token(&self.bound.detector)?;
        let names = self.key_names();
        let event = |batch: &str, time: &str, is_stored| {
            let mut row = self.payload(is_stored)?;
            if fold.scope_from.is_some() {
                row = format!("{row}, {SPEAKERS}");
            }
            let is_delete = if is_stored {
                "false".to_owned()
            } else {
                self.is_delete()?
            };
            let values = self.overwritten_values();
            Ok::<_, Error>(format!(
                "named_struct('batch', {batch}, 'time', {time}, 'mark', {token}, 'values', {values}, \
                 'is_delete', {is_delete}, 'row', \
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
        if !open.is_empty() || self.cluster.is_scripted() {
            // Another key with the same hash only goes through the fold for nothing.
            let key_hash = cast::hash(names.iter().map(String::as_str).zip(self.bound.key_types()));
            let (changed, changed_keys, bytes) = self.cluster.keep_counted(
                "changed_keys",
                &self.changed_keys(fold, view, stored, &key_hash)?,
                draft.store(),
            )?;
            if !self.needs(changed_keys) {
                return Ok(None);
            }
            let stored_rows: u64 = open.iter().map(|file| file.live_rows()).sum();
            let is_small = bytes <= BROADCAST_BYTES;
            // A large join shuffles all the rows once more, which does not pay if most keys change.
            if is_small || changed_keys < stored_rows / 2 {
                let hint = if is_small {
                    "/*+ BROADCAST(changed) */ "
                } else {
                    ""
                };
                rows = format!(
                    "SELECT {hint}* FROM ({rows})\n      LEFT SEMI JOIN {changed} AS changed ON \
                     {key_hash} = changed.key_hash"
                );
            }
        }
        let changes = fold.changes(&rows, &self.key_list(), &self.overwritten_row(fold)?);
        Ok(Some(self.cluster.keep("changes", &changes)?))
    }
}
