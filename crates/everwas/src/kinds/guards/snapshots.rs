//! The guards of a history of snapshots: against mass deletes, mass changes and empty snapshots.

use everwas_core::error::Error;
use everwas_rules::guards::{KeyCounts, USUAL_BATCHES};
use everwas_rules::time::Time;
use everwas_table::{DataFile, Draft, Role};

use super::samples::Samples;
use super::{DELETE_OPTION, judges, refusal};
use crate::attempt::outcome::Outcome;
use crate::backend::files::files_since;
use crate::backend::steps::SnapshotPass;
use crate::kinds::work::Work;
use crate::report::Counts;
use crate::words::counted;

/// A snapshot that a guard refuses.
pub(in crate::kinds) struct Refused {
    /// Its place among the snapshots of its pass.
    pub number: usize,
    time: Time,
    keys: KeyCounts,
    fault: Fault,
}

enum Fault {
    NoRows,
    Deletes,
    Changes,
}

/// The first snapshot of a pass that a guard refuses. `done` is what the run's earlier passes did.
pub(in crate::kinds) fn first_refused(
    work: Work<'_>,
    passed: &SnapshotPass,
    done: &Outcome,
    draft: &Draft<'_>,
) -> Option<Refused> {
    let limits = work.context.model.limits;
    let records = draft.state.contents.batches.iter();
    let recorded = records.filter(|(time, _)| !work.plan.redo.contains(time));
    let before: Vec<_> = recorded
        .map(|(_, record)| (record.counts, record.replaced))
        .chain(done.batches.values().map(|it| (it.counts, it.replaced)))
        .collect();
    let mut earlier = with_open_keys(
        before.get(1..).unwrap_or_default(),
        *passed.open_before.first()?,
    );

    let batches = passed.outcome.batches.iter().zip(&passed.open_before);
    for (number, ((time, batch), open)) in batches.enumerate() {
        let keys = key_counts(batch.counts, *open);
        let deletes_too_many = limits.deletes_too_many(keys, &earlier);
        let fault = if batch.stats.rows == 0
            && (deletes_too_many || limits.empties_too_many(keys.deleted))
        {
            Some(Fault::NoRows)
        } else if deletes_too_many {
            Some(Fault::Deletes)
        } else if limits.changes_too_many(keys, &earlier) {
            Some(Fault::Changes)
        } else {
            None
        };
        if let Some(fault) = fault
            && judges(work, *time)
        {
            return Some(Refused {
                number,
                time: *time,
                keys,
                fault,
            });
        }
        let is_first = number == 0 && before.is_empty();
        if !is_first {
            earlier.push(keys);
        }
    }
    None
}

/// The last of these batches, each with the keys that were open before it. That number is recorded
/// only with scopes, and is otherwise worked back from the `open` keys after the last.
fn with_open_keys(batches: &[(Counts, Option<u64>)], mut open: u64) -> Vec<KeyCounts> {
    let mut recent = Vec::new();
    for (counts, in_scopes) in batches.iter().rev().take(USUAL_BATCHES) {
        open = (open + counts.closed + counts.deleted).saturating_sub(counts.opened);
        recent.push(key_counts(*counts, in_scopes.unwrap_or(open)));
    }
    recent.reverse();
    recent
}

fn key_counts(counts: Counts, open: u64) -> KeyCounts {
    KeyCounts {
        open,
        deleted: counts.deleted,
        changed: counts.opened,
    }
}

impl Refused {
    /// The error. The snapshot must be all that the draft has had since its files were `before`.
    pub(in crate::kinds) fn error(
        &self,
        work: Work<'_>,
        before: &[DataFile],
        draft: &Draft<'_>,
    ) -> Error {
        let written = |role| {
            let mut files = files_since(before, draft);
            files.retain(|file| file.role() == Some(role));
            files
        };
        let samples = |role| Samples {
            context: work.context,
            draft,
            files: written(role),
        };
        let KeyCounts {
            open,
            deleted,
            changed,
        } = self.keys;
        let mut open = counted(open, "open key");
        if !work.context.bound.scope.is_empty() {
            open.push_str(" in its scopes");
        }
        let deletes = || {
            let keys = samples(Role::Ended).keys("true");
            format!("would delete {deleted} of {open}{keys}")
        };
        let (fault, option) = match self.fault {
            Fault::NoRows => (format!("has no rows, and {}", deletes()), DELETE_OPTION),
            Fault::Deletes => (deletes(), DELETE_OPTION),
            Fault::Changes => {
                let opened = samples(Role::Open);
                let keys = opened.keys("true");
                let columns = opened.changed_columns(&written(Role::Superseded));
                let changed = counted(changed, "key");
                let fault =
                    format!("would change or add {changed} in a history of {open}{keys}{columns}");
                (fault, "max_change_fraction")
            }
        };
        refusal(work, self.time, &fault, Some(option))
    }
}
