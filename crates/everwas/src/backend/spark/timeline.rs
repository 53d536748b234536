//! Makes the history of a query agree with that query's rows for all times, on the cluster.
//!
//! It does what `backend/local/timeline.rs` does. Window functions join each key's pieces into
//! versions, and a full join compares those with the stored ones.

use everwas_core::error::{OrBug, Result};
use everwas_rules::history::Ending;
use everwas_rules::time::Time;
use everwas_spark::text::{name, string};
use everwas_spark::{FILE, ROW, text};
use everwas_sql::Query;
use everwas_table::{DataFile, Deletions, Draft, Written};

use super::fit::MISFIT;
use super::steps::{SO_FAR, SparkSteps, token};
use crate::attempt::batches::BatchSource;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::two_rows_at_once;
use crate::report::Counts;
use crate::schema::versions::reason;

impl SparkSteps<'_> {
    pub(super) fn timeline(
        self,
        source: BatchSource<'_>,
        timeline: &Query,
        since: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        let versions = self.bound.history()?;
        let reaches =
            |it: &&DataFile| versions.may_hold_open(it) || versions.may_end_from(it, since);
        let files: Vec<_> = draft.files.iter().filter(reaches).collect();
        let stored = format!(
            "SELECT * FROM (SELECT *, {} AS _everwas_start, IF({}, {}, {}) AS _everwas_end FROM ({})) \
             WHERE _everwas_end >= {}",
            self.start()?,
            self.is_open()?,
            text::time(Time::MAX),
            text::micros(&name(versions.to.name())),
            self.live_rows(draft.store(), &self.bound.table, &files)?,
            text::time(since)
        );
        let stored = self.cluster.view("stored", &stored)?;
        let pieces = self.pieces(source, timeline)?;
        let wanted = self.joined_pieces(&pieces, &stored, since)?;
        let decided = self
            .cluster
            .keep("decided", &self.compared(&wanted, &stored)?)?;

        let found = self.cluster.numbers::<9>(&format!(
            "SELECT count_if(is_doubled), min(IF(is_doubled, start, NULL)), count_if(is_written), count_if(is_displaced),
  count_if(is_written AND NOT is_displaced), count_if(is_written AND is_followed),
  count_if(is_written AND NOT is_followed AND finish IS NOT NULL), count_if(NOT is_written AND NOT is_displaced),
  max(IF(is_written, coalesce(finish, start), NULL)) FROM {decided}"
        ))?;
        let [doubled, first_doubled, counts @ .., latest] =
            found.first().copied().unwrap_or_default();
        if doubled > 0 {
            let rows = format!(
                "(SELECT row.* FROM {decided} WHERE is_doubled AND start = {first_doubled}L)"
            );
            let key = self
                .sample_keys(&rows, "true")?
                .into_iter()
                .next()
                .unwrap_or_default();
            return Err(two_rows_at_once(&key, Time::from_micros(first_doubled)).into());
        }
        versions.check_time(Time::from_micros(latest))?;
        let [to_write, displaced, opened, closed, deleted, unchanged] =
            counts.map(i64::unsigned_abs);

        let mut written = Written::default();
        if self.needs(to_write) {
            written = self.store_decided(&decided, draft)?;
        }
        let mut deletions = Deletions::default();
        if self.needs(displaced) {
            let rows = format!("SELECT {FILE}, {ROW} FROM {decided} WHERE is_displaced");
            deletions = self.copied_rows(draft.store(), &rows, &files)?;
        }
        if deletions.rows() != displaced {
            Err("Spark named other rows to delete than it had displaced").or_bug()?;
        }
        draft.apply(deletions, written)?;
        let mut counts = Counts::default()
            .with_opened(opened)
            .with_closed(closed)
            .with_unchanged(unchanged);
        counts.deleted = deleted;
        counts.removed = displaced - (to_write - opened);
        Ok(Outcome {
            is_unnoted: true,
            ..Outcome::of_counts(counts)
        })
    }

    /// A query for the rows of `timeline` in the table's types, with `_everwas_start` and `_everwas_end`.
    fn pieces(self, source: BatchSource<'_>, timeline: &Query) -> AttemptResult<String> {
        let context = source.context;
        let query = self
            .cluster
            .view("query", &timeline.on_spark(self.cluster, None)?)?;
        let first = context.query.schema().fields().len();
        let [start, end] = [first, first + 1].map(|it| text::micros(&Query::column_on_spark(it)));
        let pieces = format!(
            "SELECT {}, {start} AS _everwas_start, coalesce({end}, {}) AS _everwas_end FROM {query}",
            self.fitted(context, 0..self.bound.data.fields().len())?,
            text::time(Time::MAX)
        );
        let pieces = self.cluster.keep("pieces", &pieces)?;
        timeline.check_files(None)?;
        let is_forgotten = source
            .forgotten
            .map(|it| self.is_forgotten(it))
            .transpose()?;
        let is_kept = format!("NOT {}", is_forgotten.as_deref().unwrap_or("false"));
        let nulls = self
            .key_parts()?
            .into_iter()
            .map(|it| format!("{it} IS NULL"));
        let found = self.cluster.numbers(&format!(
            "SELECT max({MISFIT}), count_if(({}) AND {is_kept}) FROM {pieces}",
            text::joined(nulls, " OR ")
        ))?;
        let [misfit, null_keys] = found.first().copied().unwrap_or_default();
        self.check_fit(context, &query, misfit)?;
        context.warn_of_null_keys(null_keys.unsigned_abs());
        Ok(format!("SELECT * FROM {pieces} WHERE {is_kept}"))
    }

    /// A query for the versions that the keys should have.
    fn joined_pieces(self, pieces: &str, stored: &str, since: Time) -> Result<String> {
        let items = format!(
            "struct({}) AS row, {}, {} AS token, _everwas_start AS start",
            text::columns(&self.bound.data),
            self.key_items()?,
            token(&self.bound.detector)?
        );
        let since = text::time(since);
        let key = self.key_list();
        let forwards = format!("OVER (PARTITION BY {key} ORDER BY start, finish)");
        // A frame that reaches forwards takes quadratic time, so the ends are sought backwards.
        Ok(format!(
            "SELECT * FROM (SELECT *, last(IF(is_followed AND next_token = token, NULL, struct(finish, is_followed)), true)
    OVER (PARTITION BY {key} ORDER BY start DESC, finish DESC {SO_FAR}) AS ending
  FROM (SELECT *, lag(finish) {forwards} AS last_finish, lag(token) {forwards} AS last_token,
      lead(start) {forwards} <=> finish AS is_followed, lead(token) {forwards} AS next_token
    FROM (SELECT {items}, _everwas_end AS finish FROM ({pieces})
      UNION ALL SELECT {items}, {since} FROM {stored} WHERE _everwas_start < {since})))
WHERE NOT (last_finish <=> start AND last_token <=> token)"
        ))
    }

    /// A query that says which of the `wanted` versions to write, and which stored ones to take out.
    fn compared(self, wanted: &str, stored: &str) -> Result<String> {
        let never = text::time(Time::MAX);
        let [changed, deleted] = [Ending::Changed, Ending::Deleted].map(|it| string(reason(it)));
        let (said, ends_so) = match &self.bound.history()?.reason {
            Some(field) => (
                name(field.name()),
                format!(
                    "(old.finish = {never} OR old.said <=> IF(new.ending.is_followed, {changed}, {deleted}))"
                ),
            ),
            None => ("0".to_owned(), "true".to_owned()),
        };
        let is_kept = format!("coalesce(old.finish = new.ending.finish AND {ends_so}, false)");
        Ok(format!(
            "SELECT new.row, new.start, nullif(new.ending.finish, {never}) AS finish, new.ending.is_followed,
  new.last_finish > new.start AS is_doubled, old.{FILE}, old.{ROW},
  new.start IS NOT NULL AND NOT {is_kept} AS is_written, old.start IS NOT NULL AND NOT {is_kept} AS is_displaced
FROM ({wanted}) AS new
FULL JOIN (SELECT {}, {} AS token, _everwas_start AS start, _everwas_end AS finish, {said} AS said, {FILE}, {ROW}
  FROM {stored}) AS old ON {} AND old.start = new.start AND old.token = new.token",
            self.key_items()?,
            token(&self.bound.detector)?,
            self.same_key("old", "new")
        ))
    }

    fn store_decided(self, decided: &str, draft: &Draft<'_>) -> Result<Written> {
        let rows = format!(
            "SELECT row.*, start AS _everwas_start, finish AS _everwas_end, NOT is_followed AS \
             _everwas_is_deleted FROM {decided} WHERE is_written"
        );
        self.store_versions(&rows, draft)
    }
}
