//! The steps of a run that touch rows, as Spark SQL.
//!
//! Each step has Spark write Parquet files and name the positions of rows to delete, and gives the
//! draft just what the local step does. Spark never commits.

mod append;
mod backfill;
mod batches;
mod dedupe;
mod erased;
mod fit;
mod periods;
mod rewind;
mod rewrite;
mod snapshots;
mod steps;
mod stored;
mod upsert;
mod versions;
mod window;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::history::SnapshotRules;
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_spark::{Cluster, Lease, unsupported};
use everwas_table::storage::TableLocation;
use everwas_table::{DataFile, Deletions, Draft, Forgotten, JournalFile, Table, Written};

use self::steps::SparkSteps;
use super::Backend;
use super::period::Period;
use super::steps::{
    Appended, BatchSummary, BatchWindow, PeriodLoad, RowsByFile, SnapshotPass, Upserted, WindowLoad,
};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;
use crate::schema::bound::BoundModel;
use crate::schema::widen::Widening;

/// No more rows than this are fetched from a cluster to be looked at.
const FETCH_LIMIT: usize = 20_000;

/// The back end of a run on Spark.
pub(crate) struct SparkBackend {
    pub cluster: Arc<Cluster>,
    /// The catalog that holds the tables whose names have two parts.
    pub catalog: Option<String>,
}

impl SparkBackend {
    fn steps<'a>(&'a self, bound: &'a BoundModel) -> SparkSteps<'a> {
        SparkSteps {
            cluster: &self.cluster,
            bound,
        }
    }
}

impl Backend for SparkBackend {
    fn count_batches(
        &self,
        context: &RunContext<'_>,
        unread: &[usize],
    ) -> AttemptResult<RowsByFile> {
        self.steps(context.bound).count(context, unread)
    }

    fn summarize_batches(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
    ) -> AttemptResult<Vec<BatchSummary>> {
        self.steps(source.context.bound)
            .summarize_batches(source, times)
    }

    fn append(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        kept: &[Time],
        draft: &Draft<'_>,
    ) -> AttemptResult<Appended> {
        self.steps(source.context.bound)
            .append(source, times, kept, draft)
    }

    fn upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        self.steps(source.context.bound)
            .upsert(source, times, redo, draft)
    }

    fn find_times(
        &self,
        bound: &BoundModel,
        column: usize,
        ranges: &[RangeInclusive<Time>],
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, BTreeSet<Time>)> {
        self.steps(bound).find_times(column, ranges, draft, files)
    }

    fn find_period(
        &self,
        bound: &BoundModel,
        period: &Period,
        draft: &Draft<'_>,
    ) -> Result<Deletions> {
        self.steps(bound).find_period(period, draft)
    }

    fn load_period(
        &self,
        source: BatchSource<'_>,
        period: &Period,
        recent: Time,
        draft: &Draft<'_>,
    ) -> AttemptResult<PeriodLoad> {
        self.steps(source.context.bound)
            .load_period(source, period, recent, draft)
    }

    fn first_rows(
        &self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Vec<(Time, Option<Time>)>> {
        self.steps(source.context.bound)
            .first_rows(source, column, starts)
    }

    fn load_windows(
        &self,
        source: BatchSource<'_>,
        column: usize,
        windows: &[BatchWindow],
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad> {
        self.steps(source.context.bound)
            .load_windows(source, column, windows, draft)
    }

    fn apply_snapshots(
        &self,
        source: BatchSource<'_>,
        rules: SnapshotRules,
        times: &[Time],
        is_first: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<SnapshotPass> {
        self.steps(source.context.bound)
            .snapshots(source, rules, times, is_first, draft)
    }

    fn apply_events(&self, _: BatchSource<'_>, _: &mut Draft<'_>) -> AttemptResult<Outcome> {
        Err(unsupported("`SCD_TYPE_2_BY_EVENT`").into())
    }

    fn backfill(
        &self,
        source: BatchSource<'_>,
        new: &[String],
        time: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<bool> {
        self.steps(source.context.bound)
            .backfill(source, new, time, draft)
    }

    fn rewind(
        &self,
        context: &RunContext<'_>,
        from: Time,
        entries: &[&JournalFile],
        draft: &Draft<'_>,
    ) -> AttemptResult<(Deletions, Written)> {
        Ok(self.steps(context.bound).rewind(from, entries, draft)?)
    }

    fn rewrite(
        &self,
        bound: &BoundModel,
        files: &[DataFile],
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.steps(bound).rewrite(draft, files, &bound.table, &[])
    }

    fn merge_days(
        &self,
        bound: &BoundModel,
        files: &[DataFile],
        days: Option<&str>,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.steps(bound).merge_days(draft, files, days)
    }

    fn widen(
        &self,
        bound: &BoundModel,
        widenings: &[Widening],
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        self.steps(bound).widen(widenings, draft)
    }

    fn erase(&self, _: &BoundModel, _: &Forgotten, _: &mut Draft<'_>) -> Result<()> {
        Err(unsupported("`forget`"))
    }

    fn damaged_files(&self, table: &Table) -> Result<Vec<Error>> {
        // This machine reads only the footers, and Spark decodes the rows.
        let damaged = table.damaged_files(false)?;
        if damaged.is_empty() {
            stored::read_all(&self.cluster, table)?;
        }
        Ok(damaged)
    }

    fn work_in(&self, location: &TableLocation) -> Option<Lease<'_>> {
        Some(self.cluster.work_in(location))
    }

    fn unregistered_name(
        &self,
        model: &TableName,
        location: &TableLocation,
    ) -> Result<Option<TableName>> {
        let name = match (model.parts(), &self.catalog) {
            ([schema, table], Some(catalog)) => TableName::new([catalog, schema, table]),
            ([catalog, _, _], _) if self.cluster.has_catalog(catalog)? => model.clone(),
            _ => return Ok(None),
        };
        let is_registered = self
            .cluster
            .is_registered(&name, &location.url_to_read(""))?;
        // A plan writes to an overlay, and must leave the catalog as it is.
        Ok((!is_registered && !location.is_overlaid()).then_some(name))
    }

    fn register(&self, name: &TableName, location: &TableLocation) -> Result<()> {
        self.cluster.register(name, &location.url_to_read(""))
    }

    fn fetch_limit(&self) -> Option<usize> {
        Some(FETCH_LIMIT)
    }
}
