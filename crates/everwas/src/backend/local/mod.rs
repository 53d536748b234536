//! The steps of a run that touch rows, on this machine's cores.

mod append;
mod backfill;
mod batches;
mod counts;
pub(crate) mod dedupe;
mod differences;
mod events;
mod open_days;
mod partitioned;
mod periods;
mod ranked_upsert;
mod rewind;
mod rewrite;
mod snapshots;
mod source_rows;
mod stored_batch;
mod timeline;
mod upsert;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use everwas_core::error::{Error, Result};
use everwas_rules::batches::BatchStats;
use everwas_rules::history::SnapshotRules;
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_spark::Lease;
use everwas_sql::Query;
use everwas_table::storage::TableLocation;
use everwas_table::{DataFile, Deletions, Draft, Forgotten, JournalFile, Table, Written};

use self::rewrite::Rewriter;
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
use crate::attempt::budget::Budget;
use crate::attempt::context::RunContext;
use crate::attempt::outcome::{Effect, Outcome};
use crate::attempt::restart::AttemptResult;
use crate::schema::bound::BoundModel;
use crate::schema::widen::Conversion;

/// The back end of the embedded engine.
pub(crate) struct LocalBackend {
    pub budget: Budget,
}

impl LocalBackend {
    fn rewriter<'a>(&self, bound: &'a BoundModel) -> Rewriter<'a> {
        Rewriter {
            bound,
            memory: self.budget.sink,
        }
    }
}

impl Backend for LocalBackend {
    fn hash_tag(&self) -> &'static str {
        ""
    }

    fn count_source_rows(
        &self,
        context: &RunContext<'_>,
        source: usize,
        files: &[usize],
    ) -> Result<RowsByFile> {
        source_rows::count(context, source, files)
    }

    fn digest_source_rows(
        &self,
        context: &RunContext<'_>,
        request: &DigestRequest<'_>,
    ) -> Result<Digests> {
        source_rows::digest(context, request)
    }

    fn count_batches(
        &self,
        context: &RunContext<'_>,
        files: Option<&[usize]>,
        sought: &[Time],
    ) -> AttemptResult<BTreeMap<Time, u64>> {
        batches::count(context, files, sought)
    }

    fn summarize_batches(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        columns: &Schema,
    ) -> AttemptResult<Vec<(Time, BatchStats)>> {
        batches::summarize(source, times, columns)
    }

    fn digest_keys(&self, source: BatchSource<'_>, time: Time) -> AttemptResult<Digests> {
        batches::digest_keys(source, time)
    }

    fn compare_stored(
        &self,
        source: BatchSource<'_>,
        time: Time,
        columns: &Schema,
        adds: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<StoredComparison> {
        stored_batch::compare(source, time, columns, adds, draft)
    }

    fn append(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        kept: &[Time],
        draft: &Draft<'_>,
    ) -> AttemptResult<Appended> {
        append::append(source, times, kept, draft)
    }

    fn upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        upsert::upsert(source, times, redo, draft)
    }

    fn ranked_upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted> {
        ranked_upsert::upsert(source, times, redo, draft)
    }

    fn find_times(
        &self,
        bound: &BoundModel,
        clearing: Clearing<'_>,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, Vec<Removed>)> {
        periods::find_times(bound, clearing, draft, files)
    }

    fn count_by_stretch(
        &self,
        bound: &BoundModel,
        cuts: &Cuts,
        scopes: &Scopes,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<Vec<RowsByStretch>> {
        counts::by_stretch(bound, cuts, scopes, draft.store(), files)
    }

    fn replaced_partitions(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &Draft<'_>,
    ) -> AttemptResult<Vec<Replacement>> {
        counts::replaced_partitions(source, times, redo, draft)
    }

    fn deletes_by_day(
        &self,
        bound: &BoundModel,
        since: Time,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<BTreeMap<Time, DayOfDeletes>> {
        counts::deletes_by_day(bound.history()?, since, draft.store(), files)
    }

    fn find_period(
        &self,
        bound: &BoundModel,
        period: &Period,
        draft: &Draft<'_>,
    ) -> Result<Deletions> {
        periods::find_period(bound, period, draft)
    }

    fn load_period(
        &self,
        source: BatchSource<'_>,
        period: &Period,
        recent: Time,
        draft: &Draft<'_>,
    ) -> AttemptResult<PeriodLoad> {
        periods::load_period(source, period, recent, draft)
    }

    fn survey(
        &self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Survey> {
        window::survey(source, column, starts)
    }

    fn load_windows(
        &self,
        source: BatchSource<'_>,
        request: &WindowRequest<'_>,
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad> {
        window::load_windows(source, request, draft)
    }

    fn apply_snapshots(
        &self,
        source: BatchSource<'_>,
        rules: SnapshotRules,
        times: &[Time],
        is_first: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<SnapshotPass> {
        snapshots::apply(source, rules, times, is_first, draft)
    }

    fn apply_events(
        &self,
        source: BatchSource<'_>,
        feed: &FeedPlan,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        events::apply(source, feed, draft)
    }

    fn apply_timeline(
        &self,
        source: BatchSource<'_>,
        timeline: &Query,
        since: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome> {
        timeline::apply(source, timeline, since, draft)
    }

    fn differences(
        &self,
        diff: &RowDiff,
        sides: &[Vec<DataFile>; 2],
        draft: &Draft<'_>,
    ) -> Result<(Effect, Written)> {
        differences::of_files(self.budget, diff, sides, draft)
    }

    fn backfill(
        &self,
        source: BatchSource<'_>,
        fill: Fill<'_>,
        time: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<bool> {
        backfill::backfill(source, fill, time, draft)
    }

    fn rewind(
        &self,
        context: &RunContext<'_>,
        from: Time,
        entries: &[&JournalFile],
        draft: &Draft<'_>,
    ) -> AttemptResult<(Deletions, Written)> {
        rewind::rewind(context, from, entries, draft)
    }

    fn rewrite(
        &self,
        bound: &BoundModel,
        files: &[DataFile],
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.rewriter(bound).rewrite(files, draft)
    }

    fn merge_days(
        &self,
        bound: &BoundModel,
        files: &[DataFile],
        days: Option<&str>,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.rewriter(bound).merge_days(files, days, draft)
    }

    fn merge_journal(
        &self,
        bound: &BoundModel,
        files: &[JournalFile],
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.rewriter(bound).merge_journal(files, draft)
    }

    fn widen(
        &self,
        bound: &BoundModel,
        conversion: Conversion<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        self.rewriter(bound).widen(conversion, draft)
    }

    fn erase(
        &self,
        bound: &BoundModel,
        forgotten: &Forgotten,
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        self.rewriter(bound).erase(forgotten, draft)
    }

    fn damaged_files(&self, table: &Table) -> Result<Vec<Error>> {
        table.damaged_files(true)
    }

    fn work_in(&self, _: &TableLocation) -> Option<Lease<'_>> {
        None
    }

    fn unregistered_name(&self, _: &TableName, _: &TableLocation) -> Result<Option<TableName>> {
        Ok(None)
    }

    fn register(&self, _: &TableName, _: &TableLocation) -> Result<()> {
        Err(Error::internal("the embedded engine has no catalog"))
    }

    fn fetch_limit(&self) -> Option<usize> {
        None
    }
}
