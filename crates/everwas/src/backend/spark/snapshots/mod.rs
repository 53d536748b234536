//! Applies snapshots on the cluster, all of them in one pass.
//!
//! 1. [`changed_keys`] finds the keys for which anything happens.
//! 2. [`changes`] fetches those keys' rows, or all rows if most keys of a large table change.
//!    [`fold`] turns each key's rows into its versions, and gives each version a [`fate`]. A
//!    single snapshot takes the shorter way of [`one_step`].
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

mod changed_keys;
mod changes;
mod fate;
mod fold;
mod one_step;
mod scopes;
mod summary;
mod writer;

use everwas_core::error::Result;
use everwas_rules::history::SnapshotRules;
use everwas_rules::time::Time;
use everwas_table::{DataFile, Deletions, Draft, Written};

use self::fold::Fold;
use self::summary::ChangeSummary;
use super::steps::SparkSteps;
use crate::attempt::batches::BatchSource;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::backend::files::may_hold_last_end;
use crate::backend::steps::SnapshotPass;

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
            scope_from: match self.bound.scope.as_slice() {
                [] => None,
                _ if self.bound.is_scope_overwritten() => Some("latest"),
                _ => Some("event"),
            },
            overwrites: !self.bound.overwritten.is_empty(),
        };
        let mut view = self.unique_batch_view(source, times)?;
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

        // A script shows the general steps, even for an empty table.
        let is_load =
            open.is_empty() && closed.is_empty() && times.len() == 1 && !self.cluster.is_scripted();
        let changes;
        let mut open_keys;
        let mut in_scopes = None;
        if is_load {
            changes = Some(self.first_load(context, &fold, &view)?);
            open_keys = 0;
        } else {
            let stored = self.live_rows(draft.store(), &self.bound.table, &open)?;
            let mut stored = self.cluster.view(
                "open",
                &format!("SELECT * FROM ({stored}) WHERE {}", self.is_open()?),
            )?;
            if fold.scope_from.is_some() {
                stored = self.with_speakers(&mut view, &stored)?;
            }
            changes = self.changes(&fold, &view, &stored, &open, draft, &closed)?;
            if fold.scope_from.is_some() {
                in_scopes = Some(self.open_in_scopes(&stored, changes.as_deref())?);
            }
            open_keys = self.count_open(&stored, &open)?;
        }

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
            open_before.push(match &in_scopes {
                Some(open) => open.get(&batch.time).copied().unwrap_or(0),
                None => open_keys,
            });
            open_keys = (open_keys + own.opened).saturating_sub(own.closed + own.deleted);
            let flagged = summary.flagged.get(&batch.time).copied().unwrap_or(0);
            let changing = own.opened + own.updated + flagged;
            counts.push(own.with_unchanged(batch.rows.saturating_sub(changing)));
        }
        Ok(SnapshotPass {
            lines: None,
            outcome: Outcome {
                effect: summary.effect,
                ..Outcome::new(view.finish(source)?, counts)
            },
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
}
