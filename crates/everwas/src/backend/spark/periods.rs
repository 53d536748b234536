//! The kinds that append batches or overwrite periods of time, on the cluster.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;
use everwas_core::error::{OrBug, Result};
use everwas_rules::batches::BatchStats;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::text;
use everwas_spark::text::{joined, list, name};
use everwas_table::{DataFile, Deletions, Draft, Role, Written};

use super::stored::{WRITE_PARTITION, write_partition};
use super::{BATCH, Spark};
use crate::backend::local::batches::BatchSource;
use crate::kinds::OLD_DAYS_PER_FILE;
use crate::kinds::window::{BatchWindow, WindowLoad};

/// The values of a column from one to another, both included.
pub(crate) struct Period {
    pub column: usize,
    /// Each has one value.
    pub bounds: [ArrayRef; 2],
}

/// The number of the day of these microseconds.
fn day(micros: &str) -> String {
    format!("({} div {DAY}L)", text::cut(micros, Grain::Date))
}

/// The lane of a row by its time. Each day has its own, unless it `is_old`.
fn day_partition(micros: &str, is_old: &str) -> String {
    let day = day(micros);
    write_partition(
        Role::Rows,
        Some(&format!(
            "IF({is_old}, concat('old', floor({day} / {OLD_DAYS_PER_FILE})), CAST({day} AS \
             STRING))"
        )),
    )
}

impl Spark<'_> {
    /// Reads the batches of `times`, which rise, and writes the rows of those that are `kept`.
    pub(crate) fn add_batches(
        self,
        source: BatchSource<'_>,
        times: &[Time],
        kept: &[Time],
        draft: &Draft<'_>,
    ) -> Result<(Vec<(Time, BatchStats)>, Written)> {
        if times.is_empty() {
            return Ok(Default::default());
        }
        let view = self.view(source, times)?;
        let mut written = Written::default();
        if self.needs(
            view.batches
                .iter()
                .filter(|batch| kept.contains(&batch.time))
                .map(|batch| batch.rows)
                .sum(),
        ) {
            let columns = text::columns(&self.bound.table);
            let kept = list(kept.iter().map(|time| text::time(*time)));
            written = self.store(
                draft,
                Role::Rows,
                &format!(
                    "SELECT {columns} FROM {} WHERE {BATCH} IN ({kept})",
                    view.rows
                ),
            )?;
        }
        Ok((view.finish(source)?, written))
    }

    /// The rows of these files whose time `column` is in one of `ranges`, and the days that they
    /// are of.
    pub(crate) fn find_times(
        self,
        column: usize,
        ranges: &[RangeInclusive<Time>],
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, Vec<Time>)> {
        if ranges.is_empty() || !self.needs(files.len() as u64) {
            return Ok(Default::default());
        }
        let time = self.micros(column);
        let schema = self.bound.data.project(&[column]).or_bug()?;
        let inside = ranges.iter().map(|range| {
            format!(
                "{time} BETWEEN {} AND {}",
                text::time(*range.start()),
                text::time(*range.end())
            )
        });
        let rows = format!(
            "SELECT * FROM ({}) WHERE {}",
            self.live_rows(draft.store(), &schema, files)?,
            joined(inside, " OR ")
        );
        let days = self
            .cluster
            .numbers(&format!("SELECT DISTINCT {} FROM ({rows})", day(&time)))?;
        let deletions = if self.needs(days.len() as u64) {
            self.deletions(&rows, files)?
        } else {
            Deletions::default()
        };
        Ok((
            deletions,
            days.iter()
                .map(|[day]| Time::from_micros(day * DAY))
                .collect(),
        ))
    }

    /// Each batch's earliest row that is not before the start that comes with it.
    pub(crate) fn first_rows(
        self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> Result<Vec<(Time, Option<Time>)>> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.view(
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
    pub(crate) fn load_windows(
        self,
        source: BatchSource<'_>,
        column: usize,
        windows: &[BatchWindow],
        draft: &Draft<'_>,
    ) -> Result<WindowLoad> {
        let mut loaded = WindowLoad {
            added: vec![0; windows.len()],
            ..WindowLoad::default()
        };
        if windows.is_empty() {
            return Ok(loaded);
        }
        let view = self.view(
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
        for [batch, place, day, count] in self.cluster.numbers(&format!(
            "SELECT {BATCH}, CASE WHEN {time} IS NULL THEN 0 WHEN {time} < _everwas_earliest THEN \
             1 WHEN {is_owned} THEN 2 ELSE 3 END,
  IF({time} >= _everwas_earliest, {}, 0L), count(*) FROM {rows} GROUP BY 1, 2, 3",
            day(&time)
        ))? {
            let day = Time::from_micros(day * DAY);
            let count = count.unsigned_abs();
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
                _ => drop(loaded.overwritten.insert(day)),
            }
        }
        if self.needs(filled.len() as u64) {
            let columns = text::columns(&self.bound.table);
            let write_partitions = day_partition(&time, &format!("{time} < _everwas_start"));
            loaded.written = self.store_partitioned(
                draft,
                &format!("SELECT {columns}, {write_partitions} AS {WRITE_PARTITION}\nFROM {rows} WHERE {is_owned}"),
            )?;
        }
        Ok(WindowLoad {
            batch_stats: view.finish(source)?,
            filled,
            ..loaded
        })
    }

    /// Writes the live rows of these files again, with those of each day of the column `days` by
    /// themselves.
    pub(crate) fn merge_days(
        self,
        draft: &Draft<'_>,
        files: &[DataFile],
        days: Option<&str>,
    ) -> Result<Written> {
        if files.is_empty() {
            return Ok(Written::default());
        }
        let rows = self.live_rows(
            draft.store(),
            &self.bound.table,
            &files.iter().collect::<Vec<_>>(),
        )?;
        let group =
            days.map(|column| format!("coalesce({}, 0L)", day(&text::micros(&name(column)))));
        let columns = text::columns(&self.bound.table);
        let write_partitions = write_partition(Role::Rows, group.as_deref());
        self.store_partitioned(
            draft,
            &format!("SELECT {columns}, {write_partitions} AS {WRITE_PARTITION} FROM ({rows})"),
        )
    }

    fn is_inside(self, period: &Period) -> Result<String> {
        let [first, last] = period
            .bounds
            .each_ref()
            .map(|bound| text::literal(&ScalarValue::try_from_array(bound, 0).or_bug()?));
        Ok(format!(
            "{} BETWEEN {} AND {}",
            name(self.bound.data.field(period.column).name()),
            first?,
            last?
        ))
    }

    /// The draft's rows inside a period.
    pub(crate) fn find_period(self, period: &Period, draft: &Draft<'_>) -> Result<Deletions> {
        let files: Vec<_> = draft.files.iter().collect();
        let schema = self.bound.data.project(&[period.column]).or_bug()?;
        let rows = self.live_rows(draft.store(), &schema, &files)?;
        self.deletions(
            &format!("SELECT * FROM ({rows}) WHERE {}", self.is_inside(period)?),
            &files,
        )
    }

    /// Writes the query's rows inside a period. Days from `recent` on get files of their own, if
    /// the column holds times. `check` sees one value of each spelling. Also gives the number of
    /// rows with no time.
    pub(crate) fn load_period(
        self,
        source: BatchSource<'_>,
        period: &Period,
        recent: Option<Time>,
        check: impl Fn(&RecordBatch) -> Result<()>,
        draft: &Draft<'_>,
    ) -> Result<(Written, u64)> {
        let view = self.view(source, &[source.context.time])?;
        let rows = &view.rows;
        let value = name(self.bound.data.field(period.column).name());
        let write_partitions = if let Some(recent) = recent {
            day_partition(
                &self.micros(period.column),
                &format!("{} < {}", self.micros(period.column), text::time(recent)),
            )
        } else {
            let spelling = format!("translate(CAST({value} AS STRING), '123456789', '000000000')");
            check(&self.cluster.collect(&format!(
                "SELECT min({value}) FROM {rows} GROUP BY {spelling} LIMIT 10"
            ))?)?;
            write_partition(Role::Rows, None)
        };
        let nulls = self
            .cluster
            .count(&format!("SELECT count_if({value} IS NULL) FROM {rows}"))?;
        let columns = text::columns(&self.bound.table);
        let is_inside = self.is_inside(period)?;
        let written = self.store_partitioned(
            draft,
            &format!("SELECT {columns}, {write_partitions} AS {WRITE_PARTITION}\nFROM {rows} WHERE {is_inside}"),
        )?;
        view.finish(source)?;
        Ok((written, nulls))
    }
}
