//! Finds the stored rows of a range of time on the cluster, and loads the query's.

use arrow::array::{ArrayRef, Datum as _, Scalar};
use datafusion::common::ScalarValue;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_spark::text;
use everwas_spark::text::name;
use everwas_table::{DataFile, Deletions, Draft, Role};

use super::scopes::SCOPE;
use super::steps::SparkSteps;
use super::stored::{WRITE_PARTITION, write_partition};
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::files::OLD_DAYS_PER_FILE;
use crate::backend::period::Period;
use crate::backend::steps::{Clearing, PeriodLoad, Removed};

/// SQL for the number of the day, from 1970, that these microseconds are in.
pub(super) fn day(micros: &str) -> String {
    format!("({} div {DAY}L)", text::cut(micros, Grain::Date))
}

/// SQL for a row's write partition, by its time. Each day has its own, but old days share one.
pub(super) fn day_partition(micros: &str, is_old: &str) -> String {
    let day = day(micros);
    write_partition(
        Role::Rows,
        Some(&format!(
            "IF({is_old}, concat('old', floor({day} / {OLD_DAYS_PER_FILE})), CAST({day} AS \
             STRING))"
        )),
    )
}

impl SparkSteps<'_> {
    /// The rows of these files that are to be cleared, and what each scope loses.
    pub(super) fn find_times(
        self,
        Clearing {
            scopes,
            column,
            ranges,
        }: Clearing<'_>,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, Vec<Removed>)> {
        let mut removed = vec![Removed::default(); scopes.len()];
        let mut cleared = Vec::new();
        for (scope, ranges) in ranges.iter().enumerate() {
            for range in ranges {
                let [first, last] = [*range.start(), *range.end()].map(text::time);
                cleared.push(vec![scope.to_string(), first, last]);
            }
        }
        if cleared.is_empty() || !self.needs(files.len() as u64) {
            return Ok((Deletions::default(), removed));
        }
        let time = self.micros(column);
        let columns = scopes.columns(self.bound, &self.bound.data.fields()[column]);
        let names = ["_everwas_cleared", "_everwas_first", "_everwas_last"];
        let rows = format!(
            "SELECT * FROM ({}) LEFT SEMI JOIN {}
ON {SCOPE} = _everwas_cleared AND {time} BETWEEN _everwas_first AND _everwas_last",
            self.numbered(&self.live_rows(draft.store(), &columns, files)?, scopes)?,
            text::values("cleared", &names, cleared)
        );
        let days = self.cluster.numbers(&format!(
            "SELECT {SCOPE}, {}, count(*) FROM ({rows}) GROUP BY 1, 2",
            day(&time)
        ))?;
        let deletions = if self.needs(days.len() as u64) {
            self.deletions(&rows, files)?
        } else {
            Deletions::default()
        };
        for [scope, day, rows] in days {
            let removed = &mut removed[usize::try_from(scope).or_bug()?];
            removed.rows += rows.unsigned_abs();
            removed.days.insert(Time::from_micros(day * DAY));
        }
        Ok((deletions, removed))
    }

    fn is_inside(self, period: &Period) -> Result<String> {
        let literal = |bound: &Scalar<ArrayRef>| {
            let (values, _) = bound.get();
            text::literal(&ScalarValue::try_from_array(values, 0).or_bug()?)
        };
        Ok(format!(
            "{} BETWEEN {} AND {}",
            name(self.bound.data.field(period.column).name()),
            literal(&period.first)?,
            literal(&period.last)?
        ))
    }

    /// The draft's rows inside a period.
    pub(super) fn find_period(self, period: &Period, draft: &Draft<'_>) -> Result<Deletions> {
        let files: Vec<_> = draft.files.iter().collect();
        let schema = self.bound.data.project(&[period.column]).or_bug()?;
        let rows = self.live_rows(draft.store(), &schema, &files)?;
        self.deletions(
            &format!("SELECT * FROM ({rows}) WHERE {}", self.is_inside(period)?),
            &files,
        )
    }

    pub(super) fn load_period(
        self,
        source: BatchSource<'_>,
        period: &Period,
        recent: Time,
        draft: &Draft<'_>,
    ) -> AttemptResult<PeriodLoad> {
        let view = self.batch_view(source, &[source.context.time])?;
        let rows = &view.rows;
        let value = name(self.bound.data.field(period.column).name());
        let grain = times::grain(self.bound.data.field(period.column).data_type());
        let partition_sql = if grain.is_some() {
            day_partition(
                &self.micros(period.column),
                &format!("{} < {}", self.micros(period.column), text::time(recent)),
            )
        } else {
            let spelling = format!("translate(CAST({value} AS STRING), '123456789', '000000000')");
            // One value of each spelling is enough to check.
            let samples = self.cluster.collect(&format!(
                "SELECT min({value}) FROM {rows} GROUP BY {spelling} LIMIT 10"
            ))?;
            for values in samples.columns() {
                period.check_spelling(values)?;
            }
            write_partition(Role::Rows, None)
        };
        let nulls = self
            .cluster
            .count(&format!("SELECT count_if({value} IS NULL) FROM {rows}"))?;
        let columns = text::columns(&self.bound.table);
        let is_inside = self.is_inside(period)?;
        let written = self.store_partitioned(
            draft,
            &format!(
                "SELECT {columns}, {partition_sql} AS {WRITE_PARTITION}\nFROM {rows} WHERE \
                 {is_inside}"
            ),
        )?;
        view.finish(source)?;
        Ok(PeriodLoad {
            written,
            null_rows: nulls,
        })
    }
}
