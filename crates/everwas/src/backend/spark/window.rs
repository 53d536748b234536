//! Loads the rows of batches' windows on the cluster.

use std::collections::BTreeSet;

use everwas_core::error::OrBug;
use everwas_rules::time::{DAY, Time};
use everwas_spark::text;
use everwas_table::Draft;

use super::counts::stretch;
use super::periods::{day, day_partition};
use super::steps::{BATCH, SparkSteps};
use super::stored::WRITE_PARTITION;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::cuts::{Cuts, add_up};
use crate::backend::steps::{BatchWindow, WindowLoad};

impl SparkSteps<'_> {
    /// Each batch's earliest row that is not before the start that comes with it.
    pub(super) fn first_rows(
        self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Vec<(Time, Option<Time>)>> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.batch_view(
            source,
            &starts.iter().map(|(time, _)| *time).collect::<Vec<_>>(),
        )?;
        let windows = text::values(
            "windows",
            &["batch", "start"],
            starts
                .iter()
                .map(|it| vec![text::time(it.0), text::time(it.1)]),
        );
        let firsts = self.cluster.numbers(&format!(
            "SELECT batch, min(time) FROM (SELECT {BATCH} AS batch, {} AS time FROM {}) JOIN \
             {windows} USING (batch)
WHERE time >= start GROUP BY 1",
            self.micros(column),
            view.rows
        ))?;
        let first = |time: Time| {
            firsts
                .iter()
                .find(|[batch, _]| *batch == time.micros())
                .map(|[_, first]| Time::from_micros(*first))
        };
        Ok(starts
            .iter()
            .map(|(time, _)| (*time, first(*time)))
            .collect())
    }

    /// Writes the rows that their batch owns, each day to its own files.
    pub(super) fn load_windows(
        self,
        source: BatchSource<'_>,
        column: usize,
        windows: &[BatchWindow],
        cuts: &Cuts,
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad> {
        let mut loaded = WindowLoad {
            added: vec![0; windows.len()],
            ..WindowLoad::default()
        };
        if windows.is_empty() {
            return Ok(loaded);
        }
        let view = self.batch_view(
            source,
            &windows
                .iter()
                .map(|window| window.batch)
                .collect::<Vec<_>>(),
        )?;
        let row = |window: &BatchWindow| {
            let owned = window.owned.clone().unwrap_or(Time::MAX..=Time::MIN);
            [
                window.batch,
                window.start,
                window.earliest,
                *owned.start(),
                *owned.end(),
            ]
            .map(text::time)
            .to_vec()
        };
        let names = [
            BATCH,
            "_everwas_start",
            "_everwas_earliest",
            "_everwas_first",
            "_everwas_last",
        ];
        let time = self.micros(column);
        let bounds = text::values("windows", &names, windows.iter().map(row));
        let rows = format!("{} JOIN {bounds} USING ({BATCH})", view.rows);
        let is_owned = format!(
            "{time} >= _everwas_earliest AND {time} BETWEEN _everwas_first AND _everwas_last"
        );
        let mut filled = BTreeSet::new();
        for [batch, place, day, start, count] in self.cluster.numbers(&format!(
            "SELECT {BATCH}, CASE WHEN {time} IS NULL THEN 0 WHEN {time} < _everwas_earliest THEN \
             1 WHEN {is_owned} THEN 2 ELSE 3 END,
  IF({time} >= _everwas_earliest, {}, 0L), {}, count(*) FROM {rows} GROUP BY 1, 2, 3, 4",
            day(&time),
            stretch(cuts)
        ))? {
            let day = Time::from_micros(day * DAY);
            let count = count.unsigned_abs();
            // The numbers are those of the `CASE` above.
            if place >= 2 {
                let delivered = loaded
                    .delivered
                    .entry(Time::from_micros(batch))
                    .or_default();
                add_up(delivered, [(Time::from_micros(start), count)]);
            }
            match place {
                0 => loaded.null_rows += count,
                1 => loaded.early_rows += count,
                2 => {
                    let number = windows
                        .iter()
                        .position(|window| window.batch.micros() == batch)
                        .ok_or("no such batch")
                        .or_bug()?;
                    loaded.added[number] += count;
                    filled.insert(day);
                }
                _ => {
                    loaded.overwritten.insert(day);
                }
            }
        }
        if self.needs(filled.len() as u64) {
            let columns = text::columns(&self.bound.table);
            let partition_sql = day_partition(&time, &format!("{time} < _everwas_start"));
            loaded.written = self.store_partitioned(
                draft,
                &format!(
                    "SELECT {columns}, {partition_sql} AS {WRITE_PARTITION}\nFROM {rows} WHERE \
                     {is_owned}"
                ),
            )?;
        }
        Ok(WindowLoad {
            batch_stats: view.finish(source)?,
            filled,
            ..loaded
        })
    }
}
