//! The queries that find which versions open and end.

use everwas_core::error::Result;
use everwas_spark::text::{list, name};
use everwas_spark::{FILE, ROW, text};
use everwas_table::{DataFile, Draft};

use super::fold::{Fold, SPEAKERS, STORED};
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::spark::batches::BatchView;
use crate::backend::spark::steps::{BATCH, SparkSteps, row_hash, token};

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
    pub(super) fn overwritten_values(self) -> String {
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
        let Some(changed) = self.changed_keys(fold, view, stored, open, draft.store())? else {
            return Ok(None);
        };
        let keys = self.key_items()?;
        let token = token(&self.bound.detector)?;
        let speakers = match fold.scope_from {
            Some(_) => format!(", {SPEAKERS}"),
            None => String::new(),
        };
        let row = self.payload(true)? + &speakers;
        // If the events were made before the union, Spark would copy each of them field by field.
        let mut rows = format!(
            "
      SELECT {keys}, named_struct('batch', {BATCH}, 'time', _everwas_time, 'mark', {token},
        'values', {values}, 'is_delete', _everwas_is_delete, 'row', struct({row})) AS event,
        CAST(NULL AS BIGINT) AS last_end
      FROM (SELECT {BATCH}, {time} AS _everwas_time, {is_delete} AS _everwas_is_delete, \
             {new_row}{speakers} FROM {new_rows}
        UNION ALL SELECT {stored_batch}, {start}, false, {row} FROM {stored_rows})",
            values = self.overwritten_values(),
            time = self.row_time(),
            is_delete = self.is_delete()?,
            new_row = self.payload(false)?,
            new_rows = changed.rows_of(&view.rows),
            stored_batch = text::time(STORED),
            start = self.start()?,
            stored_rows = changed.rows_of(stored),
        );
        if !closed.is_empty() {
            let to = self.bound.history()?.to.clone();
            let end = text::micros(&name(to.name()));
            let ends = self.live_rows(draft.store(), &self.bound.keyed([to]), closed)?;
            rows = format!(
                "{rows}\n      UNION ALL SELECT {keys}, NULL, {end} FROM {} WHERE NOT {}",
                changed.rows_of(&format!("({ends})")),
                self.is_open()?
            );
        }
        let changes = fold.changes(&rows, &self.key_list(), &self.overwritten_row(fold)?);
        Ok(Some(self.cluster.keep("changes", &changes)?))
    }
}
