//! [`everwas_rules::events::fold`] as window functions: turns each key's events into versions, and
//! compares those with the stored ones.
//!
//! Every frame starts at a key's first or last event, as Spark takes quadratic time over any other.

use arrow::datatypes::FieldRef;
use everwas_core::error::Result;
use everwas_rules::history::Ending;
use everwas_rules::time::Grain;
use everwas_spark::text::{list, name, string};

use super::truncates::Truncates;
use super::{Feed, layered};
use crate::backend::spark::steps::{BEFORE, SO_FAR, row_hash, token};
use crate::schema::versions::reason;

/// A query for the rows of `rows` and `item`, which reads the fields of the struct `row` as columns.
fn with_item(rows: &str, row: &str, item: &str) -> String {
    format!(
        "SELECT _everwas_all.*, {item} FROM (SELECT struct(*) AS _everwas_all, {row}.* FROM ({rows}))"
    )
}

impl Feed<'_> {
    /// A struct of the data's columns, each with the SQL that `value` gives for it and its place.
    fn row(self, value: impl Fn(usize, &FieldRef, String) -> String) -> String {
        let fields = self.steps.bound.data.fields().iter().enumerate();
        let item = |(place, field): (usize, &FieldRef)| {
            let column = name(field.name());
            format!("{} AS {column}", value(place, field, column.clone()))
        };
        format!("struct({})", list(fields.map(item)))
    }

    /// A query for the events whose versions must be worked out again. `number` counts a key's events,
    /// `effect` is when one takes effect, and `filled` is its row with the values that are as before.
    fn line_up(self, settled: &str, truncates: Option<&Truncates>) -> String {
        let bound = self.steps.bound;
        let keys = self.steps.key_list();
        // Earlier events that are not at hand may have put off a version's start.
        let mut events = format!(
            "SELECT /*+ REPARTITION({keys}) */ {keys}, row, identity, first_changed, place, \
             is_delete, mask, origin, version, is_correction,
  time AS own_time, IF(NOT version.has_past, greatest(time, version.start), time) AS time
FROM {settled} WHERE is_winner"
        );
        let mut order = format!("PARTITION BY {keys} ORDER BY place");
        if let Some(truncates) = truncates {
            events = self.among_truncates(&events, truncates);
            order += ", origin <> 'truncate', time";
        }
        let filled = self.row(|place, field, column| {
            if !self.rules.is_derived || bound.key_columns.contains(field) {
                return format!("row.{column}");
            }
            format!(
                "(last(IF(NOT is_delete AND substr(mask, {}, 1) = '1', NULL, named_struct('value', \
                 IF(is_delete, NULL, row.{column}))), true) OVER ({order} {SO_FAR})).value",
                place + 1
            )
        });
        let cut = self.cut("effect");
        let layers = [
            format!(
                "row_number() OVER ({order}) AS number, max(time) OVER ({order} {SO_FAR}) AS effect,
  {filled} AS filled"
            ),
            format!(
                "max(IF(place < first_changed, {cut}, NULL)) OVER (PARTITION BY {keys}) AS edge"
            ),
            // The versions before the last that no change can hide or drop stay as they are.
            format!(
                "max(IF(version IS NOT NULL AND {cut} < edge, number, 0)) OVER (PARTITION BY {keys}) \
                 AS first_number"
            ),
        ];
        let events = format!("SELECT * FROM ({events}) WHERE first_changed IS NOT NULL");
        format!(
            "SELECT * FROM ({}) WHERE number >= first_number",
            layered(&events, &layers)
        )
    }

    /// A query for the events of [`Self::line_up`]. One that `has_version` has its `start`, its
    /// `finish`, and its row as `wanted`.
    fn versions(self, events: &str) -> Result<String> {
        let bound = self.steps.bound;
        let keys = self.steps.key_list();
        let order = format!("PARTITION BY {keys} ORDER BY number");
        let start = self.cut("effect");
        // By date, an event that was dropped on the same day may be what came between two versions.
        let is_first = match self.grain {
            Grain::Timestamp => "true".to_owned(),
            Grain::Date => format!("{} < start", self.cut("earlier_effect")),
        };
        let overwritten = &bound.overwritten.columns.fields()[..];
        let wanted = self.row(|_, field, column| {
            if overwritten.contains(field) {
                format!(
                    "max_by(filled.{column}, IF(is_hidden, NULL, number)) OVER (PARTITION BY {keys}, \
                     changes)"
                )
            } else {
                format!("filled.{column}")
            }
        });
        let layers = [
            format!(
                "{start} AS start, lead(effect) OVER ({order}) <=> effect AS is_hidden, lag(effect) \
                 OVER ({order}) AS earlier_effect,
  last(version, true) OVER ({order} {BEFORE}) AS earlier, IF(is_delete, NULL, mark) AS state"
            ),
            // Two stored versions that touch were once found to differ, so they stay apart.
            format!(
                "NOT is_hidden AND (NOT state <=> (last(IF(is_hidden, NULL, struct(state)), true) OVER \
                 ({order} {BEFORE})).state
  OR coalesce(earlier.mark = version.mark AND earlier.finish = version.start AND {is_first}, false)) \
                 AS is_change"
            ),
            format!(
                "count_if(is_change) OVER ({order} {SO_FAR}) AS changes,
  last(IF(is_change, struct(start, is_delete), NULL), true) OVER ({order} DESC {BEFORE}) AS next"
            ),
            format!(
                "is_change AND NOT is_delete AND coalesce(next.start > start, true) AS has_version,
  next.start AS finish, coalesce(next.is_delete, false) AS is_ended, {wanted} AS wanted"
            ),
        ];
        let mark = format!("{} AS mark", token(&bound.detector)?);
        Ok(layered(&with_item(events, "filled", &mark), &layers))
    }

    /// A query for the events that need anything written: a version, a journal entry with this
    /// `action`, or the deletion of their stored version.
    pub(super) fn fold(self, settled: &str, truncates: Option<&Truncates>) -> Result<String> {
        let versions = self.versions(&self.line_up(settled, truncates))?;
        let is_derived = self.rules.is_derived;
        let identity = format!(
            "{} AS wanted_identity",
            row_hash(self.steps.bound.given.fields())
        );
        let says = match self.steps.bound.history()?.reason {
            Some(_) => format!(
                " AND (finish IS NULL OR version.reason <=> IF(is_ended, {}, {}))",
                string(reason(Ending::Deleted)),
                string(reason(Ending::Changed))
            ),
            None => String::new(),
        };
        let layers = [
            format!(
                "has_version AND version.start <=> start AS is_same_start, version.finish <=> \
                 finish{says} AS is_same_end,
  {is_derived} AND wanted_identity <> identity AS differs"
            ),
            format!(
                "has_version AND NOT (is_same_start AND is_same_end AND NOT ({is_derived} AND \
                 wanted_identity <> version.identity)) AS is_written,
  CASE WHEN origin NOT IN ('new', 'version') THEN NULL
    WHEN NOT has_version THEN IF(is_delete, 'delete', 'quiet')
    WHEN origin = 'version' THEN IF(differs, 'overwritten', NULL)
    WHEN differs OR ({is_derived} AND (mask IS NOT NULL OR is_correction)) THEN 'quiet' END AS action"
            ),
            "version IS NOT NULL AND (is_written OR NOT has_version) AS is_displaced".to_owned(),
        ];
        Ok(format!(
            "SELECT IF(action IS NULL, NULL, row) AS row, own_time AS time, IF(is_delete, NULL, mask) \
             AS mask, origin, action,
  IF(is_written, wanted, NULL) AS wanted, start, finish, is_ended, is_written, is_same_start, \
             is_same_end, version, is_displaced
FROM ({})\nWHERE is_written OR is_displaced OR action IS NOT NULL",
            layered(&with_item(&versions, "wanted", &identity), &layers)
        ))
    }
}
