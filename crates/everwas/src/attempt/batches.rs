//! Where the rows of each batch are.

use std::collections::{BTreeMap, BTreeSet};

use everwas_rules::digest::Digest;
use everwas_rules::time::Time;
use everwas_table::Forgotten;
use parking_lot::Mutex;

use super::context::RunContext;

/// Which files of the driving source hold how many rows of which batch. A file is named by its
/// position in [`RunContext::files`].
#[derive(Default)]
pub(crate) struct BatchFiles {
    parts: BTreeMap<Time, Vec<(usize, u64)>>,
    /// The files that are never read, as they are copies of others.
    pub copies: BTreeSet<usize>,
    /// Whether the rows join those that the table has of the same batch, and win over them.
    pub is_addition: bool,
    /// The files whose digests are worth working out while they are read.
    pub undigested: BTreeSet<usize>,
    /// The digests of what has been read of those.
    pub digests: Mutex<BTreeMap<usize, Digest>>,
}

impl BatchFiles {
    /// One batch of about `rows` rows, in these files.
    pub(crate) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        let counts = std::iter::once(rows).chain(std::iter::repeat(0));
        Self {
            parts: [(time, files.into_iter().zip(counts).collect())].into(),
            ..Self::default()
        }
    }

    /// Only these batches, and only their rows in `files`.
    pub(crate) fn narrowed(&self, times: &[Time], files: &[usize]) -> Self {
        let parts = |time: &Time| {
            (
                *time,
                self.counts(*time)
                    .filter(|(file, _)| files.contains(file))
                    .collect(),
            )
        };
        Self {
            parts: times.iter().map(parts).collect(),
            copies: self.copies.clone(),
            ..Self::default()
        }
    }

    /// Notes that `file` holds this many rows of the batch of `time`.
    pub(crate) fn add(&mut self, time: Time, file: usize, rows: u64) {
        self.parts.entry(time).or_default().push((file, rows));
    }

    /// Leaves out the batches up to and including `time`.
    pub(crate) fn keep_after(&mut self, time: Time) {
        self.parts.retain(|batch, _| *batch > time);
    }

    /// The batches' times, oldest first.
    pub(crate) fn times(&self) -> impl Iterator<Item = Time> {
        self.parts.keys().copied()
    }

    /// Whether the source has the batch, if only as a dated file with no rows.
    pub(crate) fn has(&self, time: Time) -> bool {
        self.parts.contains_key(&time)
    }

    pub(crate) fn files(&self, time: Time) -> impl Iterator<Item = usize> {
        self.counts(time).map(|(file, _)| file)
    }

    /// The files of a batch, each with its number of the batch's rows.
    pub(crate) fn counts(&self, time: Time) -> impl Iterator<Item = (usize, u64)> {
        self.parts.get(&time).into_iter().flatten().copied()
    }

    /// How many rows a batch has in the source. The query may give another number.
    pub(crate) fn rows(&self, time: Time) -> u64 {
        self.counts(time).map(|(_, rows)| rows).sum()
    }
}

/// All that a back end needs to read batches.
#[derive(Clone, Copy)]
pub(crate) struct BatchSource<'a> {
    pub context: &'a RunContext<'a>,
    pub batch_files: &'a BatchFiles,
    /// The keys that `forget` has erased. Their rows are left out.
    pub forgotten: Option<&'a Forgotten>,
}

impl BatchSource<'_> {
    /// About how many rows the largest of these batches has.
    pub(crate) fn largest(&self, times: &[Time]) -> u64 {
        times
            .iter()
            .map(|time| self.batch_files.rows(*time))
            .max()
            .unwrap_or(0)
    }

    /// The files that the query must read to give these batches, rising. `None` if there is no
    /// driving source to choose from.
    pub(crate) fn files_to_read(&self, times: &[Time]) -> Option<Vec<usize>> {
        let driver = self.context.driver()?;
        let files: BTreeSet<_> = if driver.is_row_wise {
            times
                .iter()
                .flat_map(|time| self.batch_files.files(*time))
                .collect()
        } else {
            (0..driver.files.len())
                .filter(|file| !self.batch_files.copies.contains(file))
                .collect()
        };
        Some(files.into_iter().collect())
    }
}

/// What a run of a change feed does besides applying the new events.
#[derive(Default)]
pub(crate) struct FeedPlan {
    /// The time from which the events are taken back and applied again.
    pub restate_from: Option<Time>,
    /// The files whose events a release of format 1 applied, without a record of their rows.
    pub unrecorded: Vec<usize>,
    /// Before this time, an event that differs from a stored one may be that one, read by an edited
    /// query or with changed lookups.
    pub doubts_before: Option<Time>,
}
