//! Fills new columns into open versions on the cluster.

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::text;
use everwas_spark::text::{joined, list, name};
use everwas_table::journal::Action;
use everwas_table::{Draft, Masks, Role};

use super::versions::Span;
use super::{MARK, Spark, mark};
use crate::backend::local::batches::Supply;

impl Spark<'_> {
    /// Fills the `new` columns from the snapshot of this time. False if that has no value in any of
    /// them.
    pub(crate) fn backfill(
        self,
        supply: Supply<'_>,
        new: &[String],
        time: Time,
        draft: &mut Draft<'_>,
    ) -> Result<bool> {
        let feed = self.unique_feed(supply, &[time])?;
        let table = &self.shape.table;
        let has_value = joined(
            new.iter()
                .map(|column| format!("{} IS NOT NULL", name(column))),
            " OR ",
        );
        let fillers = format!("(SELECT * FROM {} WHERE {has_value})", feed.rows);
        if !self.needs(
            self.cluster
                .collect(&format!("SELECT 1 FROM {fillers} LIMIT 1"))?
                .num_rows() as u64,
        ) {
            return Ok(false);
        }
        self.require_unique(supply.job, &feed)?;
        let versions = self.shape.history()?;
        let open: Vec<_> = draft
            .files
            .iter()
            .filter(|file| versions.may_hold_open(file))
            .collect();
        let keys = self.key_items()?;
        let mark = mark(&self.shape.marker.without(new))?;
        let (filled, count, _) = self.cluster.keep_counted(
            "filled",
            &format!(
                "SELECT stored.*, fillers._everwas_new FROM (SELECT *, {keys}, {mark} AS {MARK} \
                 FROM ({}) WHERE {}) AS stored
JOIN (SELECT {keys}, {mark} AS {MARK}, struct({}) AS _everwas_new FROM {fillers}) AS fillers
ON {} AND stored.{MARK} = fillers.{MARK}",
                self.live_rows(draft.store(), table, &open)?,
                self.is_open()?,
                list(new.iter().map(|column| name(column))),
                self.same_key("stored", "fillers")
            ),
            draft.store(),
        )?;
        let mut masks = Masks::default();
        let mut written = everwas_table::Written::default();
        if self.needs(count) {
            let item = |column: &String| {
                if new.contains(column) {
                    format!("_everwas_new.{}", name(column))
                } else {
                    name(column)
                }
            };
            let after = format!(
                "SELECT /*+ REBALANCE */ {} FROM {filled}",
                list(table.fields().iter().map(|it| item(it.name())))
            );
            written += self.store(draft, Role::Open, &after)?;
            // To the journal, the old versions were dropped and the new ones opened.
            let start = self.start()?;
            for (whole_rows, action) in [(true, Action::Dropped), (false, Action::Opened)] {
                let entry = self.entry(
                    whole_rows,
                    Span::reopened(&start),
                    &text::time(time),
                    action,
                )?;
                written += self.store_entries(
                    draft,
                    &format!("SELECT {entry} FROM {filled}"),
                    whole_rows,
                    (time, time),
                    None,
                )?;
            }
            masks = self.masks(&format!("SELECT * FROM {filled}"), &open)?;
        }
        feed.finish(supply)?;
        draft.apply(masks, written)?;
        Ok(true)
    }
}
