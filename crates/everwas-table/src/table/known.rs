//! Which entries lead from a history as it is back to what it held after an earlier entry of its log.
//!
//! Each change of a version has an entry that opens, closes or drops it. Those of an ordinary run of
//! snapshots are the journal's. All others are in the [`Known`](super::revisions::Known) files, and so
//! are the journal's once a repair has cut them off. Run numbers only rise, so those of the entries
//! tell which entry of the log made them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::datatypes::{Schema, SchemaRef};
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::StructType;
use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::model::KindName;
use everwas_rules::time::Time;

use super::Table;
use super::draft::Draft;
use super::log_entry::{Counts, LogEntry, Operation};
use super::revisions::{Cause, KnownFile, Layout, Revision};
use super::state::State;
use crate::delta::columns;

/// A choice of entries.
#[derive(Default)]
pub struct Recall {
    /// The entry of the log that they lead back to. Zero is before the first.
    pub run: u64,
    /// Whether they start from the table's rows. If not, it has been empty since, and they start there.
    pub starts_from_rows: bool,
    /// The run numbers of the entries, each with the entry of the log that made them.
    pub orders: Vec<(RangeInclusive<u64>, u64)>,
    /// The entries from before the first revision count from this batch time on.
    pub unrevised_from: Option<Time>,
    /// The files that may hold any of them.
    pub files: Vec<KnownFile>,
}

impl Table {
    /// The entries that lead back to what the history held at `time`. Fails if it cannot tell.
    pub fn recall(&self, time: Time) -> Result<Recall> {
        let state = &self.state;
        let done = state.log.iter().take_while(|it| it.execution_time <= time);
        let run = done.last().map_or(0, |entry| entry.run);
        let mut recall = Recall {
            run,
            ..Recall::default()
        };
        if run == 0 {
            return Ok(recall);
        }
        let unrevised = unrevised(state);
        let earliest = earliest_run(state, unrevised).max(state.known.since);
        if run < earliest {
            return Err(self.cannot_tell(time, earliest));
        }
        let (earlier, later) = unrevised.split_at(unrevised.partition_point(|it| it.run <= run));
        if !later.is_empty()
            && earlier
                .iter()
                .all(|it| it.counts.opened + it.counts.added == 0)
        {
            return Ok(recall);
        }
        recall.unrevised_from = later.iter().filter_map(batch_times).map(|it| it.0).min();
        let mut revisions = orders(state).filter(|(revision, _)| revision.run > run);
        recall.starts_from_rows = revisions.all(|(revision, orders)| {
            recall
                .orders
                .extend((!revision.was_empty).then_some((orders, revision.run)));
            !revision.was_empty
        });
        Ok(self.with_files(recall))
    }

    /// The entries of all that changed the history's past.
    pub fn repairs(&self) -> Recall {
        let repairs = orders(&self.state).filter(|(it, _)| it.cause != Cause::News);
        let repairs = repairs.filter(|(it, _)| !it.was_empty && it.run > self.state.known.since);
        self.with_files(Recall {
            run: self.state.last_run(),
            orders: repairs.map(|(it, orders)| (orders, it.run)).collect(),
            ..Recall::default()
        })
    }

    fn with_files(&self, mut recall: Recall) -> Recall {
        let state = &self.state;
        recall.orders.retain(|(orders, _)| !orders.is_empty());
        let first = recall.orders.first().map(|(orders, _)| *orders.start());
        let journal = state
            .contents
            .journal
            .iter()
            .filter(|_| has_snapshots(state));
        let journal = journal.map(|file| KnownFile {
            file: file.clone(),
            layout: None,
        });
        // Of a file that is among both, the journal has less.
        let files: BTreeMap<_, _> = journal
            .chain(state.known.files.iter().cloned())
            .map(|known| (known.file.path.clone(), known))
            .collect();
        let is_needed = |KnownFile { file, .. }: &KnownFile| {
            first.is_some_and(|first| file.run >= first)
                || recall.unrevised_from.is_some_and(|from| file.last >= from)
        };
        recall.files = files.into_values().filter(is_needed).collect();
        recall
    }

    fn cannot_tell(&self, time: Time, earliest: u64) -> Error {
        let until = self.state.log.iter().take_while(|it| it.run <= earliest);
        let since = until.map(|it| it.execution_time).fold(time, Time::max);
        let reason = if earliest == self.state.known.since {
            "it had another key or other validity columns then"
        } else {
            "an earlier release of everwas did not keep that"
        };
        Error::refused(format!(
            "`{}` cannot tell what was known at {time}, as {reason}",
            self.store
        ))
        .with_hint(format!("the earliest time that it can tell of is {since}"))
    }
}

fn has_snapshots(state: &State) -> bool {
    let kinds = [KindName::ByTime, KindName::ByColumn].map(KindName::as_str);
    let frozen = state.contents.frozen.as_ref();
    frozen.is_some_and(|frozen| kinds.contains(&frozen.kind.as_str()))
}

/// Each revision, with the run numbers of its entries.
fn orders(state: &State) -> impl Iterator<Item = (&Revision, RangeInclusive<u64>)> {
    let revisions = state.revisions.iter();
    revisions.scan(state.known.first_order, |last, revision| {
        let next = std::mem::replace(last, revision.order) + 1;
        let first = if revision.is_net {
            revision.order
        } else {
            next
        };
        Some((revision, first..=revision.order))
    })
}

/// The entries of the log from before the first revision.
fn unrevised(state: &State) -> &[LogEntry] {
    let first = state.revisions.first().map_or(u64::MAX, |it| it.run);
    &state.log[..state.log.partition_point(|entry| entry.run < first)]
}

/// The earliest of the `unrevised` entries that the journal leads back to. Its entries have the times
/// of their batches, which tell the runs apart for as long as those came in order.
fn earliest_run(state: &State, unrevised: &[LogEntry]) -> u64 {
    let last = unrevised.last().map_or(0, |entry| entry.run);
    if !has_snapshots(state) || !state.contents.intervals.is_empty() {
        return last;
    }
    let mut earliest = 0;
    let mut newest = None;
    for entry in unrevised {
        let times = batch_times(entry);
        let is_in_order = times.is_none_or(|(first, _)| Some(first) > newest);
        match entry.operation {
            Operation::Forget => {}
            Operation::Run if is_in_order && entry.counts.removed == 0 => {}
            Operation::Run | Operation::Restate | Operation::Import => earliest = entry.run,
            // They may have left it empty, and a first snapshot has no entries.
            Operation::Undo | Operation::Redo => earliest = entry.run + 1,
        }
        newest = newest.max(times.map(|(_, last)| last));
    }
    earliest.min(last)
}

/// The first and the last batch of a run. Without an ingest column, the run is its own batch.
fn batch_times(entry: &LogEntry) -> Option<(Time, Time)> {
    let is_batch = matches!(entry.operation, Operation::Run | Operation::Restate)
        && entry.counts != Counts::default();
    let own = is_batch.then_some((entry.execution_time, entry.execution_time));
    entry.first_batch.zip(entry.last_batch).or(own)
}

/// Whether `wider` has the columns of `narrower`, and any others after them.
pub fn extends(wider: &Schema, narrower: &Schema) -> bool {
    wider.fields().starts_with(narrower.fields())
}

impl Layout {
    /// The columns, under the names that its files have for them.
    pub fn columns(&self) -> Result<SchemaRef> {
        let declared: StructType = serde_json::from_value(self.schema.clone()).or_bug()?;
        columns::stored(&declared).or_bug()
    }
}

impl Draft<'_> {
    /// Notes that the known files so far have the table's columns, unless the draft only adds to
    /// those. Files that come later have the draft's.
    pub fn close_layout(&mut self) -> Result<()> {
        let (before, after) = (&self.base.schema, &self.schema);
        let known = &mut self.state.known;
        if extends(after, before) {
            return Ok(());
        }
        let names = |schema: &Schema| -> Vec<String> {
            (schema.fields().iter().map(|it| it.name().clone())).collect()
        };
        let declared: StructType = before.as_ref().try_into_kernel().or_bug()?;
        for file in &mut known.files {
            file.layout.get_or_insert(known.layouts.len());
        }
        known.layouts.push(Layout {
            until: self.base.state.last_run(),
            schema: serde_json::to_value(declared).or_bug()?,
            names: names(before),
        });
        // A column keeps its place through renames, unless the table starts afresh.
        if self.base.state.contents.frozen.is_some() && self.state.contents.frozen.is_some() {
            let renames: BTreeMap<_, _> = names(before).into_iter().zip(names(after)).collect();
            let listed = known.layouts.iter_mut().flat_map(|it| &mut it.names);
            for name in listed.chain(&mut known.key_columns) {
                if let Some(new) = renames.get(name) {
                    name.clone_from(new);
                }
            }
        }
        Ok(())
    }
}
