//! Counts rows for the guards on the cluster.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_rules::time::Time;
use everwas_spark::text;
use everwas_spark::text::{list, name, string};
use everwas_table::{DataFile, Draft};

use super::periods::day;
use super::scopes::SCOPE;
use super::steps::{BATCH, SparkSteps, token};
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::cuts::{Cuts, RowsByStretch};
use crate::backend::scopes::Scopes;
use crate::backend::steps::{DayOfDeletes, Replacement};

/// SQL for the start of the stretch that a row lies in, in microseconds.
pub(super) fn stretch(cuts: &Cuts) -> String {
    let column = name(cuts.field.name());
    if let Some(texts) = &cuts.texts {
        let bounds: Vec<_> = texts.iter().map(|text| string(text)).collect();
        search(&format!("CAST({column} AS STRING)"), &bounds, &cuts.starts)
    } else {
        let bounds: Vec<_> = cuts.starts.iter().copied().map(text::time).collect();
        search(&text::micros(&column), &bounds, &cuts.starts)
    }
}

/// A binary search for `value` among `bounds`, which gives one of `starts`.
fn search(value: &str, bounds: &[String], starts: &[Time]) -> String {
    if let [start] = starts {
        return text::time(*start);
    }
    let middle = starts.len() / 2;
    let before = search(value, &bounds[..middle], &starts[..middle]);
    let after = search(value, &bounds[middle..], &starts[middle..]);
    format!("IF({value} < {}, {before}, {after})", bounds[middle])
}

impl SparkSteps<'_> {
    pub(super) fn count_by_stretch(
        self,
        cuts: &Cuts,
        scopes: &Scopes,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<Vec<RowsByStretch>> {
        let mut totals = vec![RowsByStretch::new(); scopes.len()];
        if files.is_empty() {
            return Ok(totals);
        }
        let columns = scopes.columns(self.bound, &cuts.field);
        let rows = self.live_rows(draft.store(), &columns, files)?;
        for [scope, start, rows] in self.cluster.numbers(&format!(
            "SELECT {SCOPE}, {}, count(*) FROM ({}) WHERE {SCOPE} IS NOT NULL AND {} IS NOT NULL GROUP BY 1, 2",
            stretch(cuts),
            self.numbered(&rows, scopes)?,
            name(cuts.field.name())
        ))? {
            let total = &mut totals[usize::try_from(scope).or_bug()?];
            total.insert(Time::from_micros(start), rows.unsigned_abs());
        }
        Ok(totals)
    }

    pub(super) fn deletes_by_day(
        self,
        since: Time,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<BTreeMap<Time, DayOfDeletes>> {
        if files.is_empty() {
            return Ok(BTreeMap::new());
        }
        let versions = self.bound.history()?;
        let end = text::micros(&name(versions.to.name()));
        let deletes = format!(
            "SELECT {} AS start, {end} AS finish, {} AS day FROM ({}) WHERE NOT {} AND {end} >= {}",
            self.start()?,
            day(&end),
            self.live_rows(draft.store(), &Schema::new(versions.span()), files)?,
            self.is_open()?,
            text::time(since)
        );
        let deletes = self.cluster.view("deletes", &deletes)?;
        let days = self.cluster.numbers(&format!(
            "SELECT earliest, count_if(start < earliest) FROM {deletes}
JOIN (SELECT day, min(finish) AS earliest FROM {deletes} GROUP BY 1) USING (day) GROUP BY 1"
        ))?;
        let of_day = |[first, keys]: [i64; 2]| {
            let (first, keys) = (Time::from_micros(first), keys.unsigned_abs());
            (first.start_of_day(), DayOfDeletes { first, keys })
        };
        Ok(days.into_iter().map(of_day).collect())
    }

    pub(super) fn replaced_partitions(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &Draft<'_>,
    ) -> AttemptResult<Vec<Replacement>> {
        let given = self.batch_view(source, times)?.rows;
        let files: Vec<_> = draft.files.iter().collect();
        let stored = self.live_rows(draft.store(), &self.bound.table, &files)?;
        let keys = self.key_items()?;
        let key_list = self.key_list();
        let batch = token(&self.bound.detector)?;
        let left_out = list(times.iter().chain(redo).copied().map(text::time));
        let counts = self.cluster.numbers(&format!(
            "SELECT batch, sum(added), sum(removed) FROM (
  SELECT batch, added, coalesce(lag(added) OVER (PARTITION BY {key_list} ORDER BY batch), 0L) AS \
             removed
  FROM (SELECT {key_list}, batch, count(*) AS added
    FROM (SELECT {keys}, {BATCH} AS batch FROM {given}
      UNION ALL SELECT {keys}, {batch} FROM ({stored}) WHERE {batch} NOT IN ({left_out}))
    GROUP BY {key_list}, batch))
GROUP BY 1"
        ))?;
        let mut by_batch = BTreeMap::new();
        for [batch, added, removed] in counts {
            let replacement = Replacement {
                added: added.unsigned_abs(),
                removed: removed.unsigned_abs(),
            };
            by_batch.insert(Time::from_micros(batch), replacement);
        }
        let of = |time| by_batch.get(time).copied().unwrap_or_default();
        Ok(times.iter().map(of).collect())
    }
}
