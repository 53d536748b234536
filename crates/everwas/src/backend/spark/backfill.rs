//! Changes open versions in place on the cluster: fills in new columns, or respells text.

use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::cast::Style;
use everwas_spark::text;
use everwas_spark::text::{joined, list, name};
use everwas_table::journal::Action;
use everwas_table::{Deletions, Draft, Role, Written};

use super::rewrite::as_if_widened;
use super::steps::{SparkSteps, TOKEN, token};
use super::stored::store_entries;
use super::versions::VersionSpan;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Fill;
use crate::schema::spelling::Respelling;

impl SparkSteps<'_> {
    /// Fills columns from the snapshot of this time. Returns false if that has no value in any of
    /// them.
    pub(super) fn backfill(
        self,
        source: BatchSource<'_>,
        fill: Fill<'_>,
        time: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<bool> {
        let new = &fill.columns();
        let view = self.unique_batch_view(source, &[time])?;
        let table = &self.bound.table;
        let has_value = joined(
            new.iter()
                .map(|column| format!("{} IS NOT NULL", name(column))),
            " OR ",
        );
        let fillers = format!(
            "(SELECT * FROM {} WHERE ({has_value}) AND NOT {})",
            view.rows,
            self.is_delete()?
        );
        let any = self
            .cluster
            .collect(&format!("SELECT 1 FROM {fillers} LIMIT 1"))?;
        if !self.needs(any.num_rows() as u64) {
            return Ok(false);
        }
        self.require_unique(source.context, &view)?;
        let versions = self.bound.history()?;
        let open: Vec<_> = draft
            .files
            .iter()
            .filter(|file| versions.may_hold_open(file))
            .collect();
        let keys = self.key_items()?;
        let token = token(&fill.alike(&self.bound.detector))?;
        let conditions = self.conditions(source, fill)?;
        let (filled, count, _) = self.cluster.keep_counted(
            "filled",
            &format!(
                "SELECT stored.*, fillers._everwas_new FROM (SELECT *, {keys}, {token} AS {TOKEN} \
                 FROM ({}) WHERE {}) AS stored
JOIN (SELECT {keys}, {token} AS {TOKEN}, struct({}) AS _everwas_new FROM {fillers}) AS fillers
ON {} AND stored.{TOKEN} = fillers.{TOKEN} AND ({})",
                self.live_rows(draft.store(), table, &open)?,
                self.is_open()?,
                list(new.iter().map(|column| name(column))),
                self.same_key("stored", "fillers"),
                joined(conditions.iter().cloned(), " OR ")
            ),
            draft.store(),
        )?;
        let mut deletions = Deletions::default();
        let mut written = Written::default();
        if self.needs(count) {
            let item = |column: &String| {
                let own = name(column);
                match new.iter().position(|new| new == column) {
                    Some(at) => {
                        format!("IF({}, _everwas_new.{own}, {own}) AS {own}", conditions[at])
                    }
                    None => own,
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
                    VersionSpan::reopened(&start),
                    &text::time(time),
                    action,
                )?;
                written += store_entries(
                    self.cluster,
                    draft,
                    &format!("SELECT {entry} FROM {filled}"),
                    whole_rows,
                    (time, time),
                    None,
                )?;
            }
            deletions =
                self.copied_rows(draft.store(), &format!("SELECT * FROM {filled}"), &open)?;
        }
        view.finish(source)?;
        draft.apply(deletions, written)?;
        Ok(true)
    }

    /// For each column of `fill`, the condition under which a version takes the snapshot's value.
    fn conditions(self, source: BatchSource<'_>, fill: Fill<'_>) -> Result<Vec<String>> {
        let Fill::Spelling(columns) = fill else {
            return Ok(vec!["true".to_owned(); fill.columns().len()]);
        };
        let mut sources = source.context.query.sources().iter();
        let zone = sources.find_map(|it| it.settings().time_zone);
        let style = Style {
            zone: zone.map(|zone| zone.0.name()),
            ..Style::default()
        };
        let condition = |Respelling { column, was, .. }: &Respelling| {
            let own = name(column);
            let cell = format!("_everwas_new.{own}");
            let now = self.bound.data.field_with_name(column).or_bug()?;
            let meant = |text, style| as_if_widened(text, now.data_type(), was, style);
            Ok(format!(
                "({own} <> {cell} AND {} = {})",
                meant(&own, Style::default())?,
                meant(&cell, style)?
            ))
        };
        columns.iter().map(condition).collect()
    }
}
