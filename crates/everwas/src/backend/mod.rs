//! The steps of a run that touch rows.
//!
//! Which batches to apply, the guards, the audits and the commit are the same code wherever a run
//! works. [`Backend`] has the rest, and two sides implement it in files of the same names:
//! [`local`] on this machine, and [`spark`] on a cluster. The other modules here hold what both
//! sides must agree on.

pub(crate) mod checksum;
pub(crate) mod cuts;
pub(crate) mod differences;
pub(crate) mod errors;
pub(crate) mod feeds;
pub(crate) mod files;
pub(crate) mod local;
pub(crate) mod period;
pub(crate) mod scopes;
pub(crate) mod spark;
pub(crate) mod steps;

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

use self::cuts::{Cuts, RowsByStretch};
use self::differences::RowDiff;
use self::period::Period;
use self::scopes::Scopes;
use self::steps::{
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

/// Where rows are read, compared and written.
///
/// A method is called once for a step, never for a row. No method has a default, so a step that one
/// side lacks does not compile: that side must do it, or refuse it by name. Lists of batch times
/// always rise. No method commits.
pub(crate) trait Backend: Sync {
    /// Starts the names of the column sets that it has hashed. The back ends have different hash
    /// functions, so what one hashed the other cannot compare.
    fn hash_tag(&self) -> &'static str;

    /// Counts the rows of each batch in these files of one driving source, whatever the query makes
    /// of them.
    fn count_source_rows(
        &self,
        context: &RunContext<'_>,
        source: usize,
        files: &[usize],
    ) -> Result<RowsByFile>;

    /// Works out digests of a driving source's rows as they were delivered.
    fn digest_source_rows(
        &self,
        context: &RunContext<'_>,
        request: &DigestRequest<'_>,
    ) -> Result<Digests>;

    /// Counts the query's rows of each batch. If some batches are `sought`, it may stop once it has
    /// a row of each.
    fn count_batches(
        &self,
        context: &RunContext<'_>,
        files: Option<&[usize]>,
        sought: &[Time],
    ) -> AttemptResult<BTreeMap<Time, u64>>;

    /// Reads these batches only to work out their checksums over `columns`.
    fn summarize_batches(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        columns: &Schema,
    ) -> AttemptResult<Vec<(Time, BatchStats)>>;

    /// Works out a digest of the keys that each file of a batch gives.
    fn digest_keys(&self, source: BatchSource<'_>, time: Time) -> AttemptResult<Digests>;

    /// Compares the table's rows of a batch with the query's, by `columns` of the table. With
    /// `adds`, it writes those that the table lacks.
    fn compare_stored(
        &self,
        source: BatchSource<'_>,
        time: Time,
        columns: &Schema,
        adds: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<StoredComparison>;

    /// Reads the batches of `times`, and writes the rows of those that are also in `kept`.
    fn append(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        kept: &[Time],
        draft: &Draft<'_>,
    ) -> AttemptResult<Appended>;

    /// Takes back the batches of `redo`, and gives each key or partition the rows of the newest
    /// batch that has it.
    fn upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted>;

    /// Takes back the batches of `redo`, and gives each key its greatest row by sequence and batch. If
    /// that is a delete, the key leaves the table and the journal remembers it.
    fn ranked_upsert(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Upserted>;

    /// Finds the rows of `files` that are to be cleared, and counts them for each scope.
    fn find_times(
        &self,
        bound: &BoundModel,
        clearing: Clearing<'_>,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<(Deletions, Vec<Removed>)>;

    /// Counts the live rows of `files` in each scope and stretch of time.
    fn count_by_stretch(
        &self,
        bound: &BoundModel,
        cuts: &Cuts,
        scopes: &Scopes,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<Vec<RowsByStretch>>;

    /// Counts the rows of each of these batches, and those that its partitions had just before it:
    /// in an earlier one of them, or in the draft without the batches of `redo`.
    fn replaced_partitions(
        &self,
        source: BatchSource<'_>,
        times: &[Time],
        redo: &BTreeSet<Time>,
        draft: &Draft<'_>,
    ) -> AttemptResult<Vec<Replacement>>;

    /// Sums up the deletes of each day from `since` on. `files` hold only versions that were
    /// deleted.
    fn deletes_by_day(
        &self,
        bound: &BoundModel,
        since: Time,
        draft: &Draft<'_>,
        files: &[&DataFile],
    ) -> Result<BTreeMap<Time, DayOfDeletes>>;

    /// Finds the draft's rows inside a period.
    fn find_period(
        &self,
        bound: &BoundModel,
        period: &Period,
        draft: &Draft<'_>,
    ) -> Result<Deletions>;

    /// Writes the query's rows inside a period. The days from `recent` on get files of their own.
    fn load_period(
        &self,
        source: BatchSource<'_>,
        period: &Period,
        recent: Time,
        draft: &Draft<'_>,
    ) -> AttemptResult<PeriodLoad>;

    /// Takes each batch with the start of its window, and finds the scopes in which it has a time in
    /// `column`.
    fn survey(
        &self,
        source: BatchSource<'_>,
        column: usize,
        starts: &[(Time, Time)],
    ) -> AttemptResult<Survey>;

    /// Writes the rows whose time their batch owns, each day to files of its own.
    fn load_windows(
        &self,
        source: BatchSource<'_>,
        request: &WindowRequest<'_>,
        draft: &Draft<'_>,
    ) -> AttemptResult<WindowLoad>;

    /// Works out the versions that these snapshots open and close. `is_first` says that the table
    /// has had no snapshot before.
    fn apply_snapshots(
        &self,
        source: BatchSource<'_>,
        rules: SnapshotRules,
        times: &[Time],
        is_first: bool,
        draft: &Draft<'_>,
    ) -> AttemptResult<SnapshotPass>;

    /// Puts the query's events into their keys' histories.
    fn apply_events(
        &self,
        source: BatchSource<'_>,
        feed: &FeedPlan,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome>;

    /// Makes the versions from `since` on those of `timeline`, which has the query's columns, a start
    /// and an end.
    fn apply_timeline(
        &self,
        source: BatchSource<'_>,
        timeline: &Query,
        since: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<Outcome>;

    /// Compares the rows that went with those that came, and writes what differs.
    fn differences(
        &self,
        diff: &RowDiff,
        sides: &[Vec<DataFile>; 2],
        draft: &Draft<'_>,
    ) -> Result<(Effect, Written)>;

    /// Gives some columns of the open versions the values of the snapshot of `time`. Returns false
    /// if that has no value in any of them.
    fn backfill(
        &self,
        source: BatchSource<'_>,
        fill: Fill<'_>,
        time: Time,
        draft: &mut Draft<'_>,
    ) -> AttemptResult<bool>;

    /// Takes back the journal's `entries` from `from` on: gives the versions to delete, and those
    /// that are open again.
    fn rewind(
        &self,
        context: &RunContext<'_>,
        from: Time,
        entries: &[&JournalFile],
        draft: &Draft<'_>,
    ) -> AttemptResult<(Deletions, Written)>;

    /// Writes the live rows of `files` again. Files of keys are merged, and any other file's rows
    /// stay by themselves.
    fn rewrite(&self, bound: &BoundModel, files: &[DataFile], draft: &Draft<'_>)
    -> Result<Written>;

    /// Merges `files` of a table that has no key. With a column of `days`, each day stays by
    /// itself.
    fn merge_days(
        &self,
        bound: &BoundModel,
        files: &[DataFile],
        days: Option<&str>,
        draft: &Draft<'_>,
    ) -> Result<Written>;

    /// Merges journal `files` that have the same columns. Their entries keep their order, and those
    /// that a rewind has taken back are left out.
    fn merge_journal(
        &self,
        bound: &BoundModel,
        files: &[JournalFile],
        draft: &Draft<'_>,
    ) -> Result<Written>;

    /// Writes every data file and journal file again, with wider or renamed columns. Delta readers expect one
    /// name and type for a column in all files.
    fn widen(
        &self,
        bound: &BoundModel,
        conversion: Conversion<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<()>;

    /// Writes every file that holds a `forgotten` key again, without that key.
    fn erase(&self, bound: &BoundModel, forgotten: &Forgotten, draft: &mut Draft<'_>)
    -> Result<()>;

    /// Reads every file of a table, and gives an error for each that is missing or damaged.
    fn damaged_files(&self, table: &Table) -> Result<Vec<Error>>;

    /// Lets the steps keep scratch files in this table's folder, until the lease is dropped.
    fn work_in(&self, location: &TableLocation) -> Option<Lease<'_>>;

    /// The name that a model's table should have in a catalog, and does not have yet. Fails if
    /// another table has it.
    fn unregistered_name(
        &self,
        model: &TableName,
        location: &TableLocation,
    ) -> Result<Option<TableName>>;

    /// Enters a table in the catalog, under a name that [`Self::unregistered_name`] gave.
    fn register(&self, name: &TableName, location: &TableLocation) -> Result<()>;

    /// The most rows that a command should fetch from a query to look at them itself, if there is a
    /// limit.
    fn fetch_limit(&self) -> Option<usize>;
}
