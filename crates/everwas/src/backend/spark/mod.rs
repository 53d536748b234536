//! The steps of a run that touch rows, as Spark SQL.
//!
//! Each step has Spark write Parquet files and name the positions of rows to delete, and gives the
//! draft just what the local step does. Spark never commits.

mod append;
mod backfill;
mod batches;
mod checksums;
mod counts;
mod dedupe;
mod differences;
mod erased;
mod events;
mod fit;
mod options;
mod periods;
mod ranked_upsert;
mod rewind;
mod rewrite;
mod scopes;
mod snapshots;
mod source_rows;
mod steps;
mod stored;
mod stored_batch;
mod timeline;
mod upsert;
mod versions;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use everwas_core::error::{Error, Result};
use everwas_rules::batches::BatchStats;
use everwas_rules::history::SnapshotRules;
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_spark::{Cluster, Lease, unsupported};
use everwas_sql::Query;
use everwas_table::storage::TableLocation;
use everwas_table::{DataFile, Deletions, Draft, Forgotten, JournalFile, Table, Written};

use self::steps::SparkSteps;
use super::Backend;
use super::cuts::{Cuts, RowsByStretch};
use super::differences::RowDiff;
use super::period::Period;
use super::scopes::Scopes;
use super::steps::{
    Appended, Clearing, DayOfDeletes, DigestRequest, Digests, Fill, PeriodLoad, Removed,
    Replacement, RowsByFile, SnapshotPass, StoredComparison, Survey, Upserted, WindowLoad,
    WindowRequest,
};
use crate::attempt::batches::{BatchSource, FeedPlan};
use crate::attempt::context::RunContext;
use crate::attempt::outcome::{Effect, Outcome};
use crate::attempt::restart::AttemptResult;
use crate::schema::bound::BoundModel;
use crate::schema::widen::Conversion;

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
    fn hash_tag(&self) -> &'static str {
        batches::HASH_TAG
    }

    fn count_source_rows(
        &self,
        context: &RunContext<'_>,
        source: usize,
        files: &[usize],
    ) -> Result<RowsByFile> {
        self.steps(context.bound)
            .count_source_rows(context, source, files)
    }

    fn digest_source_rows(
        &self,
        context: &RunContext<'_>,
        request: &DigestRequest<'_>,
    ) -> Result<Digests> {
        self.steps(context.bound)
            .digest_source_rows(context, request)
    }

    fn count_batches(
        &self,
        context: &RunContext<'_>,
        files: Option<&[usize]>,
        _: &[Time],
    ) -> AttemptResult<BTreeMap<Time, u64>> {
        self.steps(context.bound).count(context, files)
    }

    fn summarize_batches(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        columns: &Schema,
    ) -> AttemptResult<Vec<(Time, BatchStats)>> {
        self.steps(source.context.bound)
            .summarize_batches(source, times, columns)
    }

    fn digest_keys(&self, source: BatchSource<'_>, time: Time) -> AttemptResult<Digests> {
        self.steps(source.context.bound).digest_keys(source, time)
    }

    fn compare_stored(
        &self,
        source: BatchSource<'_>,
        time: Time,
        columns: &Schema,
        adds: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<StoredComparison> {
        self.steps(source.context.bound)
            .compare_stored(source, time, columns, adds, draft)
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

    fn ranked_upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        self.steps(source.context.bound)
            .ranked_upsert(source, times, redo, draft)
    }

    fn find_times(
        &self,
        bound: &BoundModel,
        clearing: Clearing<'_>,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, Vec<Removed>)> {
        self.steps(bound).find_times(clearing, draft, files)
    }

    fn count_by_stretch(
        &self,
        bound: &BoundModel,
        cuts: &Cuts,
        scopes: &Scopes,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<Vec<RowsByStretch>> {
        self.steps(bound)
            .count_by_stretch(cuts, scopes, draft, files)
    }

    fn replaced_partitions(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &Draft<'_>,
    ) -> AttemptResult<Vec<Replacement>> {
        self.steps(source.context.bound)
            .replaced_partitions(source, times, redo, draft)
    }

    fn deletes_by_day(
        &self,
        bound: &BoundModel,
        since: Time,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<BTreeMap<Time, DayOfDeletes>> {
        self.steps(bound).deletes_by_day(since, draft, files)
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

    fn survey(
        &self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Survey> {
        self.steps(source.context.bound)
            .survey(source, column, starts)
    }

    fn load_windows(
        &self,
        source: BatchSource<'_>,
        request: &WindowRequest<'_>,
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad> {
        self.steps(source.context.bound)
            .load_windows(source, request, draft)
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

    fn apply_events(
        &self,
        source: BatchSource<'_>,
        feed: &FeedPlan,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        self.steps(source.context.bound).events(source, feed, draft)
    }

    fn apply_timeline(
        &self,
        source: BatchSource<'_>,
        timeline: &Query,
        since: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        self.steps(source.context.bound)
            .timeline(source, timeline, since, draft)
    }

    fn differences(
        &self,
        diff: &RowDiff,
        sides: &[Vec<DataFile>; 2],
        draft: &Draft<'_>,
    ) -> Result<(Effect, Written)> {
        differences::of_files(&self.cluster, diff, sides, draft)
    }

    fn backfill(
        &self,
        source: BatchSource<'_>,
        fill: Fill<'_>,
        time: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<bool> {
        self.steps(source.context.bound)
            .backfill(source, fill, time, draft)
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
        self.steps(bound)
            .rewrite(draft, files, &bound.table, Conversion::NONE)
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

    fn merge_journal(
        &self,
        bound: &BoundModel,
        files: &[JournalFile],
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.steps(bound)
            .rewrite_entries(draft, files, &bound.table, Conversion::NONE)
    }

    fn widen(
        &self,
        bound: &BoundModel,
        conversion: Conversion<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        self.steps(bound).widen(conversion, draft)
    }

    fn erase(&self, _: &BoundModel, _: &Forgotten, _: &mut Draft<'_>) -> Result<()> {
        Err(unsupported("`forget`"))
    }

    fn damaged_files(&self, table: &Table) -> Result<Vec<Error>> {
        // This machine reads only the footers, and Spark the rest.
        let mut damaged = table.damaged_files(false)?;
        if damaged.is_empty() {
            damaged = checksums::damaged_files(&self.cluster, table)?;
        }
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
