//! Loads the rows of batches' windows on the cluster.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use everwas_core::error::OrBug;
use everwas_core::rows;
use everwas_core::types::convert;
use everwas_rules::time::{DAY, Time};
use everwas_spark::text::{self, list};
use everwas_table::Draft;

use super::counts::stretch;
use super::periods::{day, day_partition};
use super::scopes::SCOPE;
use super::steps::{BATCH, SparkSteps};
use super::stored::WRITE_PARTITION;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::too_many_scopes;
use crate::backend::scopes::MAX_SCOPES;
use crate::backend::steps::{BatchWindow, ScopeLoad, ScopeRows, Survey, WindowLoad, WindowRequest};

impl SparkSteps<'_> {
    pub(super) fn survey(
        self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Survey> {
        let mut survey = Survey::new();
        if starts.is_empty() {
            return Ok(survey);
        }
        let batches: Vec<_> = starts.iter().map(|(time, _)| *time).collect();
        let view = self.batch_view(source, &batches)?;
        let windows = starts.iter();
        let windows = windows.map(|it| vec![text::time(it.0), text::time(it.1)]);
        let time = self.micros(column);
        let mut items = vec![
            BATCH.to_owned(),
            self.scope_digest()?,
            format!("min(IF({time} >= _everwas_start, {time}, NULL))"),
        ];
        for part in &self.bound.scope {
            items.push(format!("first({})", part.on_spark()?));
        }
        let found = self.cluster.collect(&format!(
            "SELECT {} FROM {} JOIN {} USING ({BATCH})\nWHERE {time} IS NOT NULL GROUP BY 1, 2 LIMIT {}",
            list(items),
            view.rows,
            text::values("windows", &[BATCH, "_everwas_start"], windows),
            (MAX_SCOPES * starts.len() + 1).min(i32::MAX as usize)
        ))?;
        let [batches, digests, firsts, parts @ ..] = found.columns() else {
            return Ok(survey);
        };
        let digests = convert(digests, &DataType::Utf8).or_bug()?;
        let mut counts = BTreeMap::<_, usize>::new();
        for (row, first) in firsts.as_primitive::<Int64Type>().iter().enumerate() {
            let batch = Time::from_micros(batches.as_primitive::<Int64Type>().value(row));
            *counts.entry(batch).or_default() += 1;
            let scope = ScopeRows {
                label: rows::text::key(parts, row),
                first: first.map(Time::from_micros),
            };
            survey.insert(
                (batch, digests.as_string::<i32>().value(row).to_owned()),
                scope,
            );
        }
        if counts.values().any(|count| *count > MAX_SCOPES) {
            return Err(too_many_scopes().into());
        }
        Ok(survey)
    }

    /// Writes the rows that their batch owns, each day to its own files.
    pub(super) fn load_windows(
        self,
        source: BatchSource<'_>,
        request: &WindowRequest<'_>,
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad> {
        let mut loaded = WindowLoad {
            scopes: vec![ScopeLoad::default(); request.scopes.len()],
            ..WindowLoad::default()
        };
        if request.times.is_empty() {
            return Ok(loaded);
        }
        let view = self.batch_view(source, &request.times)?;
        let row = |((batch, scope), window): (&(Time, usize), &BatchWindow)| {
            let owned = window.owned.clone().unwrap_or(Time::MAX..=Time::MIN);
            let times = [
                *batch,
                window.start,
                window.earliest,
                *owned.start(),
                *owned.end(),
            ];
            [scope.to_string()]
                .into_iter()
                .chain(times.map(text::time))
                .collect()
        };
        let names = [
            SCOPE,
            BATCH,
            "_everwas_start",
            "_everwas_earliest",
            "_everwas_first",
            "_everwas_last",
        ];
        let time = self.micros(request.column);
        // The first row joins nothing. It is there as a list of values cannot be empty.
        let none = ["-1"]
            .into_iter()
            .chain(["0L"; 5])
            .map(str::to_owned)
            .collect();
        let windows = [none].into_iter().chain(request.windows.iter().map(row));
        let rows = format!(
            "({}) LEFT JOIN {} USING ({SCOPE}, {BATCH})",
            self.numbered(&format!("SELECT * FROM {}", view.rows), request.scopes)?,
            text::values("windows", &names, windows)
        );
        let is_owned = format!(
            "{time} >= _everwas_earliest AND {time} BETWEEN _everwas_first AND _everwas_last"
        );
        for [batch, scope, place, day, start, count] in self.cluster.numbers(&format!(
            "SELECT {BATCH}, {SCOPE}, CASE WHEN {time} IS NULL THEN 0 WHEN {time} < _everwas_earliest \
             THEN 1 WHEN {is_owned} THEN 2 WHEN _everwas_start IS NOT NULL THEN 3 ELSE 4 END,
  IF({time} >= _everwas_earliest, {}, 0L), {}, count(*) FROM {rows} GROUP BY 1, 2, 3, 4, 5",
            day(&time),
            stretch(&request.cuts)
        ))? {
            let [batch, day, start] = [batch, day * DAY, start].map(Time::from_micros);
            let count = count.unsigned_abs();
            // The numbers are those of the `CASE` above.
            match place {
                0 => loaded.null_rows += count,
                1 => loaded.early_rows += count,
                2 | 3 => {
                    let scope = &mut loaded.scopes[usize::try_from(scope).or_bug()?];
                    scope.add(batch, day, start, place == 2, count);
                }
                _ => {}
            }
        }
        if self.needs(loaded.scopes.iter().map(|it| it.filled.len() as u64).sum()) {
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
            ..loaded
        })
    }
}
