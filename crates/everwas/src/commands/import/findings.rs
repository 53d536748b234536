//! What an import learns of the old table's rows, and the refusals that follow from it.

use everwas_core::error::{Error, Result};
use everwas_rules::import::{Change, FAR_FUTURE, Row};
use everwas_rules::time::Time;

use super::Import;
use super::options::Repair;
use crate::report::{Counts, TimeRange};
use crate::words::counted;

/// How many rows a refusal names.
const EXAMPLES: usize = 8;

/// The counts and faults of the rows that have been mended so far.
#[derive(Default)]
pub(super) struct Findings {
    may_repair: bool,
    pub counts: Counts,
    pub last_change: Option<Time>,
    /// How many rows have a fault.
    faults: u64,
    /// The rows that have a fault: all if they may be mended, and otherwise the first few.
    repairs: Vec<Repair>,
    /// The first few keys that have different rows with the same times, each with that start.
    pub ties: Vec<(String, Time)>,
    /// The first few keys whose last version ends in the future, each with that end.
    pub late_deletes: Vec<(String, Time)>,
    pub corrected_rows: u64,
    pub future_rows: u64,
    pub null_keys: u64,
    pub redated_rows: u64,
}

impl Findings {
    pub(super) fn new(may_repair: bool, corrected_rows: u64) -> Self {
        Self {
            may_repair,
            corrected_rows,
            ..Self::default()
        }
    }

    /// Notes a time at which the old tool saw a change. One after `limit` would keep all runs out
    /// for too long.
    pub(super) fn note_time(&mut self, time: Time, limit: Time) {
        if (Time::EPOCH..=limit).contains(&time) {
            self.last_change = self.last_change.max(Some(time));
        }
    }

    pub(super) fn note_change(&mut self, key: &str, row: &Row<()>, change: &Change) {
        let before = TimeRange {
            from: row.from,
            to: row.to.filter(|to| *to < FAR_FUTURE),
        };
        let after = change.span.map(|(from, to)| TimeRange {
            from: Some(from),
            to,
        });
        self.faults += 1;
        self.repairs.push(Repair {
            key: key.to_owned(),
            fault: change.fault,
            before,
            after,
        });
    }

    pub(super) fn add(&mut self, other: Self) {
        self.counts += other.counts;
        self.last_change = self.last_change.max(other.last_change);
        self.faults += other.faults;
        self.future_rows += other.future_rows;
        self.null_keys += other.null_keys;
        self.redated_rows += other.redated_rows;
        self.repairs.extend(other.repairs);
        if !self.may_repair {
            sort(&mut self.repairs);
            self.repairs.truncate(EXAMPLES);
        }
        for (keys, more) in [
            (&mut self.ties, other.ties),
            (&mut self.late_deletes, other.late_deletes),
        ] {
            keys.extend(more);
            keys.sort_unstable();
            keys.truncate(EXAMPLES);
        }
    }

    pub(super) fn is_refused(&self) -> bool {
        (self.faults > 0 && !self.may_repair)
            || !self.ties.is_empty()
            || !self.late_deletes.is_empty()
    }

    /// Fails unless the rows give a history.
    pub(super) fn refuse(&self, import: &Import<'_>, label: &str) -> Result<()> {
        if let Some((key, end)) = self.late_deletes.first() {
            return Err(Error::input(format!(
                "in `{label}`, the last row of key {key} ends in the future, at {end}"
            ))
            .with_hint(format!(
                "if that is how open rows end, pass `--valid-to-current '{end}'`; if it is a real \
                 end, pass an `--execution-time` after it"
            )));
        }
        if !self.ties.is_empty() {
            let keys: Vec<_> = self
                .ties
                .iter()
                .map(|(key, from)| format!("key {key} from {from}"))
                .collect();
            let remedy = if import.history.key.dedupe_by.is_some() {
                "make `dedupe_by` tell them apart"
            } else {
                "add `dedupe_by EXPR`"
            };
            return Err(Error::input(format!(
                "`{label}` has different rows with one key, start and end, such as {}",
                keys.join(", ")
            ))
            .with_hint(format!(
                "check the `unique_key`, or {remedy} so that `--repair` keeps the row with the \
                 greatest value"
            )));
        }
        if self.is_refused() {
            let lines: Vec<_> = self.repairs.iter().map(Repair::problem).collect();
            let more = if self.faults > lines.len() as u64 {
                "\n  ..."
            } else {
                ""
            };
            let rows = counted(self.faults, "row");
            let lines = lines.join("\n  ");
            return Err(Error::input(format!(
                "`{label}` has {rows} that a history cannot hold:\n  {lines}{more}"
            ))
            .with_hint(
                "check the `unique_key`; if it is right, `--repair` counts equal rows once, ends \
                 each version where the next starts, leaves out those that hold for no time, and \
                 lists each change",
            ));
        }
        if let Some(column) = &import.history.updated_at
            && self.redated_rows > 0
            && !self.may_repair
        {
            let column = &column.text;
            return Err(Error::input(format!(
                "`{label}` has {} whose `{column}` is not the version's start, as it must be in a \
                 change feed",
                counted(self.redated_rows, "row")
            ))
            .with_hint(
                "check `updated_at_name`; if it is right, `--rename` the old column to keep its \
                 values apart, or pass `--repair` to replace them with the starts",
            ));
        }
        if self.counts.opened == 0 {
            return Err(
                Error::input(format!("`{label}` has no version to import")).with_hint(
                    "check the export; with no history to carry on, `everwas run` starts one",
                ),
            );
        }
        Ok(())
    }

    pub(super) fn into_repairs(mut self) -> Vec<Repair> {
        sort(&mut self.repairs);
        self.repairs
    }
}

/// Sorts by key and start. Shorter keys come first, which puts whole numbers in order.
fn sort(repairs: &mut [Repair]) {
    fn order(repair: &Repair) -> impl Ord {
        (
            repair.key.len(),
            &repair.key,
            repair.before.from,
            repair.before.to,
            repair.fault,
        )
    }
    repairs.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
}
