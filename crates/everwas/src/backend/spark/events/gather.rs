//! Gathers the new events and, for their keys, the stored ones from where their history may change.

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::text::{self, joined, list, name, string};
use everwas_table::{DataFile, Draft};

use super::records::Origin;
use super::truncates::Truncates;
use super::{Feed, NewEvents};
use crate::schema::unchanged::{Holder, UnchangedColumn};

impl Feed<'_> {
    /// SQL for a new event's mask, and for whether that needs more than the open version tells.
    fn mask(self) -> Result<(String, String)> {
        let bound = self.steps.bound;
        let unchanged = bound.unchanged.as_ref().ok_or("no feed").or_bug()?;
        let placeholder = string(&unchanged.placeholder);
        let is_unchanged = |column: &UnchangedColumn| {
            let value = name(&column.name);
            let is_placeholder = match column.holder {
                Some(Holder::Text) => format!("{value} = {placeholder}"),
                Some(Holder::Bytes) => format!("{value} = CAST({placeholder} AS BINARY)"),
                Some(Holder::List) => format!("{value} = array({placeholder})"),
                None => "false".to_owned(),
            };
            format!("IF({value} IS NULL, {}, {is_placeholder})", column.if_null)
        };
        let mut digits = vec!["'0'".to_owned(); bound.data.fields().len()];
        let mut needs_past = vec!["false".to_owned()];
        for column in &unchanged.columns {
            digits[column.place] = format!("IF({}, '1', '0')", is_unchanged(column));
            if !bound.is_current(&bound.data.fields()[column.place]) {
                needs_past.push(format!("substr(mask, {}, 1) = '1'", column.place + 1));
            }
        }
        let mask = if unchanged.columns.is_empty() {
            Origin::NEW.mask.to_owned()
        } else {
            format!(
                "nullif(trim(TRAILING '0' FROM concat({})), '')",
                list(digits)
            )
        };
        Ok((mask, joined(needs_past, " OR ")))
    }

    /// A query for the keys that the run touches, each with the time `since` which its history may
    /// change. `backend/local/events/gather.rs` says when that is the least time.
    fn reach(
        self,
        (new, first): (&str, Time),
        needs_past: &str,
        truncates: Option<&Truncates>,
        draft: &Draft<'_>,
    ) -> Result<String> {
        let steps = self.steps;
        let keys = steps.key_list();
        let least = text::time(Time::MIN);
        let mut touched = format!(
            "SELECT {keys}, IF({needs_past}, {least}, {}) AS since, sequence FROM {new}",
            self.cut("time")
        );
        let restated = match truncates {
            Some(truncates) if truncates.have_changed() => Time::MIN,
            _ => self.rules.restated_from,
        };
        if restated != Time::MAX {
            let since = if restated == Time::MIN {
                restated
            } else {
                self.grain.cut(restated)
            };
            touched = format!(
                "{touched}\nUNION ALL SELECT {keys}, {}, NULL FROM ({}) WHERE time >= {}",
                text::time(since),
                self.stored(draft, |_| true, restated)?,
                text::time(restated)
            );
        }
        let touched = format!(
            "SELECT {keys}, min(since) AS since, min(sequence) AS least FROM ({touched}) GROUP BY \
             {keys}"
        );
        if !self.rules.is_derived {
            return Ok(touched);
        }

        let is_sequenced = !steps.bound.sequence.is_empty();
        let since = if is_sequenced {
            Time::MIN
        } else {
            self.grain.cut(first).min(restated)
        };
        let versions = steps.bound.history()?;
        let stored = self.stored(draft, |file| versions.may_hold_open(file), since)?;
        let is_late = |time: &str, sequence: &str| {
            format!("{time} >= since OR ({is_sequenced} AND {sequence} >= least)")
        };
        let mut late = is_late("stored.time", "stored.sequence");
        let mut more = String::new();
        if let Some(truncates) = truncates {
            late = format!("{late} OR {}", is_late("last_time", "last_sequence"));
            more = format!(" CROSS JOIN {}", truncates.summary);
        }
        let keys = list(steps.key_names().iter().map(|key| format!("touched.{key}")));
        Ok(format!(
            "SELECT {keys}, min(IF({late}, {least}, since)) AS since
FROM ({touched}) AS touched{more}\nLEFT JOIN ({stored}) AS stored ON {} GROUP BY {keys}",
            steps.same_key("touched", "stored")
        ))
    }

    /// A query for all the records that the run needs. `has_past` says that a stored one's key has
    /// all its events among them.
    pub(super) fn gather(
        self,
        new: &NewEvents,
        truncates: Option<&Truncates>,
        draft: &Draft<'_>,
    ) -> Result<String> {
        let steps = self.steps;
        let (mask, needs_past) = self.mask()?;
        let origin = Origin {
            is_delete: &steps.is_delete()?,
            mask: &mask,
            ..Origin::NEW
        };
        let records = self.record(&format!("SELECT * FROM {}", new.rows), origin)?;
        let records = steps.cluster.view("new", &records)?;
        let reach = self.reach((&records, new.first), &needs_past, truncates, draft)?;
        // The imported versions that have ended stay as they are.
        let floor = self
            .rules
            .imported_until
            .map_or(Time::MIN, |it| it.plus_micros(1));
        let reach = format!(
            "SELECT {}, greatest(since, {}) AS since FROM ({reach})",
            steps.key_list(),
            text::time(floor)
        );
        let reach = steps.cluster.keep("reach", &reach)?;
        let never = text::time(Time::MAX);
        let first = format!("SELECT coalesce(min(since), {never}) FROM {reach}");
        let [first] = steps.cluster.numbers(&first)?.pop().unwrap_or_default();
        let first = Time::from_micros(first);
        let versions = steps.bound.history()?;
        let may_change =
            |file: &DataFile| versions.may_hold_open(file) || versions.may_end_from(file, first);
        Ok(format!(
            "SELECT *, true AS has_past FROM {records}
UNION ALL SELECT found.*, since <= {} FROM ({}) AS found JOIN {reach} AS reach
ON {} AND IF(origin = 'version', coalesce(stored.finish, {never}), time) >= since",
            text::time(floor),
            self.stored(draft, may_change, first)?,
            steps.same_key("found", "reach")
        ))
    }
}
